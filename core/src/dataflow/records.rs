//! The records of values and their metadata, of ops, and of the edges by which ops wait for values.

use core::cell::Cell;

use super::Compute;
use super::pool::{Link, Queue, Queued, Record};
use crate::Meta;

/// In the order in which they keep an op from running.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Readiness {
    /// Its data is there.
    Ready,
    /// It is pending, and its metadata is known.
    Described,
    /// It is pending, and so is its metadata.
    Unknown,
    /// It will never be ready.
    Failed,
}

impl Readiness {
    /// Whether it is neither ready nor failed.
    #[inline(always)]
    pub fn is_pending(self) -> bool {
        matches!(self, Self::Described | Self::Unknown)
    }
}

/// Who settles a pending value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Maker {
    /// Whoever holds its promise, unless it is cancelled first.
    Caller,
    /// Nobody, until it is demanded.
    Recipe,
    /// The waiting op in `producer`.
    Op,
    /// A kernel that has started.
    Kernel,
    /// The receive or the send in `transfer`.
    Transfer,
    /// The same, for a receive whose envelope has come.
    Message,
}

/// The fields that every op touches come first.
#[repr(C)]
pub(super) struct ValueRecord<P: Compute> {
    pub references: Cell<u32>,
    pub state: Cell<Readiness>,
    pub maker: Cell<Maker>,
    pub is_watched: Cell<bool>,
    pub is_chain: Cell<bool>,
    pub meta: Link<MetaRecord>,
    /// A pending value has the buffer that was chosen for it here.
    pub data: Cell<Option<P::Data>>,
    /// Its op's next result.
    pub next: Link<Self>,
    /// The edges that wait for it. There are none once it has settled.
    pub waiters: Queue<Edge<P>>,
    pub producer: Link<OpRecord<P>>,
    pub failure: Cell<Option<P::Failure>>,
    pub transfer: Cell<u32>,
    pub slot: u32,
    pub older: Option<&'static Self>,
}

impl<P: Compute> ValueRecord<P> {
    #[inline(always)]
    pub fn refer_to(&self, known: &'static MetaRecord) {
        known.references.update(|count| count + 1);
        self.meta.set(Some(known));
    }
}

impl<P: Compute> Record for ValueRecord<P> {
    fn new(slot: u32, older: Option<&'static Self>) -> Self {
        Self {
            references: Cell::new(0),
            state: Cell::new(Readiness::Unknown),
            maker: Cell::new(Maker::Caller),
            is_watched: Cell::new(false),
            is_chain: Cell::new(false),
            meta: Cell::new(None),
            data: Cell::new(None),
            next: Cell::new(None),
            waiters: Queue::new(),
            producer: Cell::new(None),
            failure: Cell::new(None),
            transfer: Cell::new(0),
            slot,
            older,
        }
    }

    #[inline(always)]
    fn next(&self) -> &Link<Self> {
        &self.next
    }
}

/// Values with the same metadata share it, so that passing it on copies nothing.
#[repr(C)]
pub(super) struct MetaRecord {
    pub references: Cell<usize>,
    pub meta: Cell<Meta>,
    next: Link<Self>,
}

impl Record for MetaRecord {
    fn new(_: u32, _: Option<&'static Self>) -> Self {
        Self {
            references: Cell::new(1),
            meta: Cell::new(Meta::EMPTY),
            next: Cell::new(None),
        }
    }

    #[inline(always)]
    fn next(&self) -> &Link<Self> {
        &self.next
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Free,
    Waiting,
    /// In the queue of ops that are due.
    Due,
    /// Its shape function is running.
    Planning,
    /// Among the chores.
    Ending,
}

#[repr(C)]
pub(super) struct OpRecord<P: Compute> {
    next: Link<Self>,
    previous: Link<Self>,
    /// How many of its inputs are pending, and how many of those have no metadata.
    pub missing: Cell<u32>,
    pub unknown: Cell<u32>,
    pub first_edge: Link<Edge<P>>,
    pub first_result: Link<ValueRecord<P>>,
    pub stage: Cell<Stage>,
    pub is_planned: Cell<bool>,
    /// It has no work: its one result is its first input, or a chain, once all inputs are ready.
    pub is_relay: Cell<bool>,
    pub work: Cell<Option<P::Work>>,
    /// The first cause for which it will not run.
    pub failure: Cell<Option<P::Failure>>,
    pub older: Option<&'static Self>,
}

impl<P: Compute> Record for OpRecord<P> {
    fn new(_: u32, older: Option<&'static Self>) -> Self {
        Self {
            next: Cell::new(None),
            previous: Cell::new(None),
            missing: Cell::new(0),
            unknown: Cell::new(0),
            first_edge: Cell::new(None),
            first_result: Cell::new(None),
            stage: Cell::new(Stage::Free),
            is_planned: Cell::new(false),
            is_relay: Cell::new(false),
            work: Cell::new(None),
            failure: Cell::new(None),
            older,
        }
    }

    #[inline(always)]
    fn next(&self) -> &Link<Self> {
        &self.next
    }
}

impl<P: Compute> Queued for OpRecord<P> {
    #[inline(always)]
    fn previous(&self) -> &Link<Self> {
        &self.previous
    }
}

/// One input of an op or a send, and a reference to it. It is among the value's waiters for as long
/// as that is pending.
pub(super) struct Edge<P: Compute> {
    next: Link<Self>,
    previous: Link<Self>,
    pub value: Link<ValueRecord<P>>,
    /// None for a send, which is `transfer`.
    pub op: Link<OpRecord<P>>,
    /// Its op's next input.
    pub sibling: Link<Self>,
    pub transfer: Cell<u32>,
}

impl<P: Compute> Record for Edge<P> {
    fn new(_: u32, _: Option<&'static Self>) -> Self {
        Self {
            next: Cell::new(None),
            previous: Cell::new(None),
            value: Cell::new(None),
            op: Cell::new(None),
            sibling: Cell::new(None),
            transfer: Cell::new(0),
        }
    }

    #[inline(always)]
    fn next(&self) -> &Link<Self> {
        &self.next
    }
}

impl<P: Compute> Queued for Edge<P> {
    #[inline(always)]
    fn previous(&self) -> &Link<Self> {
        &self.previous
    }
}

/// A clone of what a cell holds.
pub(super) fn cloned<T: Clone>(cell: &Cell<Option<T>>) -> Option<T> {
    let held = cell.take();
    let clone = held.clone();
    cell.set(held);
    clone
}
