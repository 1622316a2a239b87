//! Values that become ready later, and ops that run when their inputs have.
//!
//! A [`Flow`] counts references, wakes waiters and orders ops. It never runs one while a value
//! changes: an op whose time has come joins a queue, which the owner empties.
//!
//! | To | Use |
//! |---|---|
//! | Make and settle values | [`Flow::placeholder`], [`Flow::describe`], [`Flow::finish`], [`Flow::fail`], [`Flow::forward`] |
//! | Run ops that borrow the flow, as firmware does | [`Kernel`], [`Flow::dispatch`], [`Flow::run_next`] |
//! | Run ops in a way of one's own | [`Value::readiness`], [`Flow::defer`], [`Flow::next_step`], [`Flow::conclude`] |
//! | Receive and send values | [`Exchange`] |
//!
//! An op owns its inputs and its results, and a value owns nothing but its data. So releasing never
//! cascades, and waking and failing go through queues: nothing here recurses.

mod exchange;
mod inbound;
mod kernel;
mod op;
mod outbound;
mod pool;
mod records;
mod report;
mod settle;
mod value;

use core::mem::MaybeUninit;

use crate::{Error, Limit, Meta, Platform};
pub use exchange::{Carrier, Exchange, FixedExchange, TransferWait};
pub use kernel::{ARGUMENTS_MAX, Kernel};
pub use op::{Arguments, Step};
use pool::{Pool, Queue, Record, Room};
pub use records::Readiness;
use records::{Edge, MetaRecord, OpRecord, ValueRecord};
pub use report::{Awaited, Job, Source};
pub use value::{Promise, Value};

/// Names the types that a [`Flow`] is built from, besides its platform's.
pub trait Compute: Platform + Sized {
    /// A value's bytes. A clone is another reference to the same ones.
    type Data: Clone + 'static;
    /// Why a value failed.
    type Failure: Clone + From<Error> + 'static;
    /// An op with its attributes, while it waits.
    type Work: 'static;
    /// Takes back what the flow no longer needs.
    type Store: Store<Self>;
    /// The name under which a value is sent.
    type Header: AsRef<[u8]> + 'static;

    /// The failure of a value that turned out to be other than what was declared.
    fn mismatch(declared: &Meta, given: &Meta) -> Self::Failure;
}

/// Where data and ops go when a [`Flow`] lets go of them. By default they are dropped.
///
/// It is called in the midst of a change, so it must not use the flow.
pub trait Store<P: Compute> {
    /// Takes the data of a value that nothing refers to any more.
    fn discard(&self, _data: P::Data) {}

    /// Takes an op that will never run.
    fn skip(&self, _work: P::Work) {}

    /// Says that a [lazy](Flow::lazy) value will never be demanded.
    fn forget(&self, _slot: u32) {}

    /// Says that the metadata or the data of a [watched](Value::watch) value has settled.
    fn notify(&self, _slot: u32) {}
}

/// How much of everything a dataflow has. Nothing grows past these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capacity {
    /// Tensors and chains, for as long as a handle or an op refers to them.
    pub values: u32,
    /// Ops that wait. One that runs at once takes no slot.
    pub ops: u32,
    /// The inputs of all ops and sends that wait.
    pub inputs: u32,
    /// Receives and sends that have not ended.
    pub transfers: u32,
}

impl Capacity {
    /// The most memory that the tables of a flow and its [`Exchange`] take. Pages are touched only
    /// as records are first used.
    pub fn bytes<P: Compute>(&self) -> u64 {
        let size = |count: u32, bytes: usize| u64::from(count) * bytes as u64;
        size(
            self.values,
            size_of::<ValueRecord<P>>() + size_of::<MetaRecord>(),
        ) + size(1, size_of::<MetaRecord>())
            + size(self.ops, size_of::<OpRecord<P>>())
            + size(self.inputs, size_of::<Edge<P>>())
            + Exchange::<P>::bytes(self.transfers)
    }
}

/// Lends a [`Flow`] its memory, once, at start-up.
pub trait Arena {
    /// Room for `count` records, if there is memory for it.
    fn lend<T: 'static>(&mut self, count: usize) -> Option<&'static mut [MaybeUninit<T>]>;
}

/// The values and the waiting ops of one thread. Each call takes only handles that it has given.
pub struct Flow<P: Compute> {
    values: Pool<ValueRecord<P>>,
    /// As many as values, each of which refers to at most one.
    metas: Pool<MetaRecord>,
    ops: Pool<OpRecord<P>>,
    edges: Pool<Edge<P>>,
    /// Ops whose shape function or kernel can run, oldest first.
    due: Queue<OpRecord<P>>,
    /// Ops that need no caller's code to end: relays, and those that have failed. It is empty
    /// between calls.
    chores: Queue<OpRecord<P>>,
    /// The edges of sends whose values have settled.
    notices: Queue<Edge<P>>,
    /// What chains share.
    empty: &'static MetaRecord,
    /// The embedder's own state, which gets what the flow lets go of.
    pub store: P::Store,
}

impl<P: Compute> Flow<P> {
    /// An empty flow, with its tables from `from`.
    pub fn reserve(
        capacity: Capacity,
        store: P::Store,
        from: &mut impl Arena,
    ) -> Result<Self, Error> {
        fn room<T>(from: &mut impl Arena, limit: Limit, count: u32) -> Result<Room<T>, Error> {
            from.lend(count as usize).ok_or(Error::BadLimit(limit))
        }
        let metas = room(from, Limit::Values, capacity.values.saturating_add(1))?;
        let (empty, metas) = (metas.split_first_mut()).ok_or(Error::BadLimit(Limit::Values))?;
        let values = room(from, Limit::Values, capacity.values)?;
        let ops = room(from, Limit::Ops, capacity.ops)?;
        let edges = room(from, Limit::Inputs, capacity.inputs)?;
        Ok(Self::new(store, values, metas, empty, ops, edges))
    }

    fn new(
        store: P::Store,
        values: Room<ValueRecord<P>>,
        metas: Room<MetaRecord>,
        empty: &'static mut MaybeUninit<MetaRecord>,
        ops: Room<OpRecord<P>>,
        edges: Room<Edge<P>>,
    ) -> Self {
        Self {
            values: Pool::new(values),
            metas: Pool::new(metas),
            ops: Pool::new(ops),
            edges: Pool::new(edges),
            due: Queue::new(),
            chores: Queue::new(),
            notices: Queue::new(),
            empty: empty.write(MetaRecord::new(0, None)),
            store,
        }
    }

    /// How many values, ops and inputs are in use. Transfers are the exchange's to count.
    #[inline]
    pub fn usage(&self) -> Capacity {
        debug_assert!(self.metas.in_use() <= self.values.in_use());
        Capacity {
            values: self.values.in_use(),
            ops: self.ops.in_use(),
            inputs: self.edges.in_use(),
            transfers: 0,
        }
    }

    /// Checks that this many more values, waiting ops and inputs of theirs fit.
    #[inline(always)]
    pub fn check_room(&self, values: usize, ops: usize, inputs: usize) -> Result<(), Error> {
        let (limit, capacity) = if values > self.values.spare() {
            (Limit::Values, self.values.capacity)
        } else if ops > self.ops.spare() {
            (Limit::Ops, self.ops.capacity)
        } else if inputs > self.edges.spare() {
            (Limit::Inputs, self.edges.capacity)
        } else {
            return Ok(());
        };
        core::hint::cold_path();
        Err(Error::Full { limit, capacity })
    }

    /// Every record ever used, the newest first.
    fn all_values(&self) -> impl Iterator<Item = &'static ValueRecord<P>> + use<P> {
        core::iter::successors(self.values.newest.get(), |value| value.older)
    }

    fn all_ops(&self) -> impl Iterator<Item = &'static OpRecord<P>> + use<P> {
        core::iter::successors(self.ops.newest.get(), |op| op.older)
    }
}

/// A flow's tables at sizes fixed at compile time, for firmware.
pub struct FixedFlow<P: Compute, const VALUES: usize, const OPS: usize, const INPUTS: usize> {
    values: [MaybeUninit<ValueRecord<P>>; VALUES],
    metas: [MaybeUninit<MetaRecord>; VALUES],
    empty: MaybeUninit<MetaRecord>,
    ops: [MaybeUninit<OpRecord<P>>; OPS],
    edges: [MaybeUninit<Edge<P>>; INPUTS],
}

impl<P: Compute, const VALUES: usize, const OPS: usize, const INPUTS: usize>
    FixedFlow<P, VALUES, OPS, INPUTS>
{
    /// Empty tables, to put in a static.
    #[expect(clippy::new_without_default, reason = "only a constant is of use")]
    pub const fn new() -> Self {
        Self {
            values: [const { MaybeUninit::uninit() }; _],
            metas: [const { MaybeUninit::uninit() }; _],
            empty: MaybeUninit::uninit(),
            ops: [const { MaybeUninit::uninit() }; _],
            edges: [const { MaybeUninit::uninit() }; _],
        }
    }

    /// Lends the tables to a flow for good.
    pub fn flow(&'static mut self, store: P::Store) -> Flow<P> {
        let (values, metas, empty) = (&mut self.values, &mut self.metas, &mut self.empty);
        Flow::new(store, values, metas, empty, &mut self.ops, &mut self.edges)
    }
}
