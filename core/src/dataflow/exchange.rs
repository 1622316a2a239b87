//! Receives as values and sends as ops: the records of both, and what moves them on.

use core::fmt;

use heapless::Vec;

use super::records::{Edge, Maker};
use super::{Compute, Flow, Promise, Value};
use crate::collections::{Linked, Links, List, NONE, Slab};
use crate::storage::table;
use crate::{
    Description, Engine, Error, Limit, Meta, Pattern, Peer, Place, RequestId, Reserve,
    StaticTables, Status, Table,
};

/// More would not shorten the search for an earlier send, unless thousands wait.
const BUCKETS_MAX: u32 = 1 << 10;

/// What an [`Exchange`] asks of a flow's [store](Compute::Store): buffers, and words for failures.
pub trait Carrier<P: Compute> {
    /// Checks metadata that only a peer has declared, before anything is allocated for it.
    fn admit(&self, _meta: &Meta) -> Result<(), P::Failure> {
        Ok(())
    }

    /// A buffer of exactly the bytes of a tensor whose envelope has come.
    fn allocate(&self, engine: &Engine<P>, meta: &Meta) -> Result<P::Buffer, P::Failure>;

    /// A host buffer of exactly `bytes`, if one is cheap to set aside for a message that has not come.
    /// A small message that turns out to have that length then needs one copy and not two.
    fn spare(&self, _bytes: u64) -> Option<P::Buffer> {
        None
    }

    /// A buffer with a value's bytes, or with none.
    fn buffer(&self, engine: &Engine<P>, data: Option<P::Data>) -> P::Buffer;

    /// The data in a buffer that any of those gave.
    fn data(&self, buffer: P::Buffer) -> Option<P::Data>;

    /// Shown the envelope of the message that the value in `slot` receives.
    fn note(&self, _slot: u32, _status: &Status, _header: &[u8]) {}

    /// Puts a failure into words for a peer, and gives its code. Words that do not fit are cut.
    fn explain(failure: &P::Failure, words: &mut dyn fmt::Write) -> u32;

    /// The failure that a peer has sent. Its words may hold anything.
    fn reported(peer: Peer, code: u32, words: &[u8]) -> P::Failure;
}

/// What a receive or a send waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransferWait {
    /// The value in this slot, to send it.
    Value(u32),
    /// An earlier send to the same peer, context and tag.
    Turn,
    /// A request slot of the engine.
    Room,
    /// Whatever this request of the engine waits for.
    Request(RequestId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Free,
    /// A receive with no envelope yet.
    Claiming,
    Receiving,
    /// A send whose value is pending.
    Awaiting,
    /// A send that can go once those before it have.
    Behind,
    /// A send in the queue for the engine.
    Queued,
    Sending,
}

/// Where a send goes. Sends with the same lane leave in the order in which they were dispatched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Lane {
    pub peer: Peer,
    pub context: u32,
    pub tag: u64,
}

pub(super) struct Transfer<P: Compute> {
    pub links: Links,
    pub stage: Stage,
    pub place: Place,
    pub is_synchronous: bool,
    /// Whether an earlier send in its lane has yet to be posted.
    pub is_behind: bool,
    /// A receive's tensor, or a send's chain.
    pub result: Promise<P>,
    pub input: Value<P>,
    /// The edge by which it waits for its input.
    pub edge: Option<&'static Edge<P>>,
    /// The next send in its lane, and the last send of the next lane in its bucket.
    pub successor: u32,
    pub neighbour: u32,
    pub request: RequestId,
    pub lane: Lane,
    pub header: Option<P::Header>,
    /// What it sends instead of a value.
    pub failure: Option<P::Failure>,
}

impl<P: Compute> Default for Transfer<P> {
    fn default() -> Self {
        Self {
            links: Links::default(),
            stage: Stage::Free,
            place: Place::HOST,
            is_synchronous: false,
            is_behind: false,
            result: Promise::default(),
            input: Value::default(),
            edge: None,
            successor: NONE,
            neighbour: NONE,
            request: RequestId::from_bits(0),
            lane: Lane {
                peer: Peer::from_bits(0),
                context: 0,
                tag: 0,
            },
            header: None,
            failure: None,
        }
    }
}

impl<P: Compute> Linked<0> for Transfer<P> {
    #[inline(always)]
    fn links(&mut self) -> &mut Links {
        &mut self.links
    }
}

/// Joins one [`Flow`] to one [`Engine`], which every call is given again.
///
/// It has the engine [signal](Engine::signal) its requests, so nothing else may use that queue.
/// After a poll of the engine, and after ops have run, call [`advance`](Self::advance).
pub struct Exchange<P: Compute> {
    pub(super) transfers: Slab<P, Transfer<P>>,
    capacity: u32,
    /// The last send of each lane that has any which are not posted, by the lane's hash.
    pub(super) buckets: P::Table<u32>,
    /// Sends that wait only for the engine, oldest first.
    pub(super) queue: List,
    /// How many sends are not posted yet, and how many have not ended.
    pub(super) unposted: u32,
    pub(super) sends: u32,
    /// How many receives have no envelope yet.
    pub(super) claims: u32,
    /// Whether the last envelope came ahead of its bytes.
    pub(super) was_large: bool,
    /// The last message's length, and how many receives hold a spare buffer.
    pub(super) last_bytes: u64,
    pub(super) spares: u32,
    /// Kept here because it is too large for a firmware's stack, and slow to clear.
    pub(super) description: Description,
}

impl<P: Compute> Exchange<P> {
    /// An exchange for so many receives and sends at a time.
    pub fn reserve(transfers: u32, from: &mut impl Reserve<P>) -> Result<Self, Error> {
        let buckets = (Limit::Transfers, transfers.min(BUCKETS_MAX).into());
        let records = table(from, (Limit::Transfers, transfers.into()), 1)?;
        Ok(Self::new(transfers, records, table(from, buckets, 1)?))
    }

    fn new(capacity: u32, records: P::Table<Transfer<P>>, mut buckets: P::Table<u32>) -> Self {
        while buckets.push(NONE).is_ok() {}
        Self {
            transfers: Slab::new(records, capacity),
            capacity,
            buckets,
            queue: List::default(),
            unposted: 0,
            sends: 0,
            claims: 0,
            was_large: false,
            last_bytes: 0,
            spares: 0,
            description: Description::default(),
        }
    }

    pub(super) fn bytes(transfers: u32) -> u64 {
        u64::from(transfers) * size_of::<Transfer<P>>() as u64
            + u64::from(transfers.min(BUCKETS_MAX)) * size_of::<u32>() as u64
    }

    /// How many receives and sends have not ended.
    #[inline]
    pub fn transfers(&self) -> u32 {
        self.capacity - self.transfers.spare()
    }

    /// How many of those are sends.
    pub fn sends(&self) -> u32 {
        self.sends
    }

    /// Whether any transfer waits for the engine, and not just for the flow.
    #[inline]
    pub fn awaits_engine(&self) -> bool {
        self.transfers() > self.unposted || self.is_stalled()
    }

    /// Whether polling the engine between two ops is likely to let bytes move while the second runs.
    /// For small messages it would only cost a cache miss.
    #[inline]
    pub fn is_worth_polling(&self) -> bool {
        self.transfers() > self.unposted + self.claims || self.was_large && self.claims > 0
    }

    /// Whether a send waits for one of the engine's request slots.
    #[inline]
    pub fn is_stalled(&self) -> bool {
        !self.queue.is_empty()
    }

    /// What the transfer with a number waits for, and where it goes if it is a send.
    pub fn waits_for(&self, number: u32) -> Option<(Option<Pattern>, TransferWait)> {
        let transfer = self.transfers.records().get(number as usize)?;
        let Lane { peer, context, tag } = transfer.lane;
        let to = Some(Pattern::from((peer, tag)).context(context));
        Some(match transfer.stage {
            Stage::Free => return None,
            Stage::Claiming | Stage::Receiving => (None, TransferWait::Request(transfer.request)),
            Stage::Awaiting => (to, TransferWait::Value(transfer.edge?.value.get()?.slot)),
            Stage::Behind => (to, TransferWait::Turn),
            Stage::Queued => (to, TransferWait::Room),
            Stage::Sending => (to, TransferWait::Request(transfer.request)),
        })
    }

    #[inline]
    pub(super) fn check_room(&self) -> Result<(), Error> {
        let (limit, capacity) = (Limit::Transfers, self.capacity);
        match self.transfers.is_full() {
            true => Err(Error::Full { limit, capacity }),
            false => Ok(()),
        }
    }

    #[inline]
    pub(super) fn open(&mut self, result: Promise<P>) -> u32 {
        let number = self.transfers.take();
        result.0.record().transfer.set(number);
        self.transfers[number].result = result;
        number
    }

    /// Frees a transfer, and settles its result.
    #[inline]
    pub(super) fn end(&mut self, flow: &Flow<P>, number: u32, failure: Option<P::Failure>) {
        let transfer = self.transfers.release(number);
        transfer.stage = Stage::Free;
        flow.conclude(&mut transfer.result, failure.as_ref());
    }
}

impl<P: Compute<Store: Carrier<P>>> Exchange<P> {
    /// Settles the values whose messages have come, and posts the sends whose values have settled.
    /// It runs no op, and says whether anything changed.
    #[inline]
    pub fn advance(&mut self, flow: &Flow<P>, engine: &mut Engine<P>) -> bool {
        let mut is_busy = false;
        loop {
            if let Some(number) = engine.next_signalled_token() {
                self.follow(flow, engine, number as u32);
            } else if let Some(edge) = flow.notices.pop() {
                self.take_input(flow, edge);
            } else if !self.is_stalled() || !self.post_next(flow, engine) {
                return is_busy;
            }
            is_busy = true;
        }
    }

    /// Goes on with a transfer whose request has finished.
    #[inline]
    fn follow(&mut self, flow: &Flow<P>, engine: &mut Engine<P>, number: u32) {
        match self
            .transfers
            .records()
            .get(number as usize)
            .map(|it| it.stage)
        {
            Some(Stage::Claiming) => self.accept(flow, engine, number),
            Some(Stage::Receiving) => self.land(flow, engine, number),
            Some(Stage::Sending) => self.sent(flow, engine, number),
            _ => {}
        }
    }

    /// Gives a transfer its stage, and says whether its request has finished. If not, it will signal.
    #[inline]
    pub(super) fn has_ended(&mut self, engine: &mut Engine<P>, number: u32, stage: Stage) -> bool {
        let transfer = &mut self.transfers[number];
        transfer.stage = stage;
        let is_running = engine.is_finished(transfer.request) == Ok(false);
        if is_running {
            engine.signal_with(transfer.request, number.into());
        }
        !is_running
    }

    /// Cancels whatever is to make a value, unless that has started. A receive that has matched goes
    /// on. A send that is not posted yet still sends one message: the failure.
    pub fn cancel(
        &mut self,
        flow: &Flow<P>,
        engine: &mut Engine<P>,
        value: &Value<P>,
        cause: &P::Failure,
    ) {
        let record = value.record();
        if record.maker.get() == Maker::Transfer && value.is_pending() {
            self.stop(flow, engine, record.transfer.get(), cause);
        } else {
            flow.cancel(value, cause);
        }
        self.advance(flow, engine);
    }

    /// [`cancel`](Self::cancel) for everything in the flow.
    pub fn cancel_all(&mut self, flow: &Flow<P>, engine: &mut Engine<P>, cause: &P::Failure) {
        flow.cancel_all(cause);
        for number in 0..self.transfers.records().len() as u32 {
            // A send whose value has settled is as good as started.
            if matches!(
                self.transfers[number].stage,
                Stage::Claiming | Stage::Awaiting
            ) {
                self.stop(flow, engine, number, cause);
            }
        }
        self.advance(flow, engine);
    }

    fn stop(&mut self, flow: &Flow<P>, engine: &mut Engine<P>, number: u32, why: &P::Failure) {
        let transfer = &mut self.transfers[number];
        match transfer.stage {
            Stage::Claiming => {
                transfer.failure = Some(why.clone());
                let _ = engine.cancel(transfer.request);
            }
            Stage::Awaiting => {
                if let Some(edge) = transfer.edge
                    && let Some(waited) = edge.value.get()
                    && waited.state.get().is_pending()
                {
                    transfer.failure = Some(why.clone());
                    waited.waiters.remove(edge);
                    self.take_input(flow, edge);
                }
            }
            Stage::Behind | Stage::Queued if transfer.input.is_ready() => {
                transfer.failure.get_or_insert_with(|| why.clone());
            }
            _ => {}
        }
    }

    /// Fails every transfer, for an engine that is gone with their buffers.
    pub fn abandon(mut self, flow: &Flow<P>, cause: &P::Failure) {
        for number in 0..self.transfers.records().len() as u32 {
            let transfer = &mut self.transfers[number];
            if let Some(edge) = transfer.edge.take() {
                transfer.input = Value(edge.value.get());
                match transfer.input.is_pending() {
                    true => transfer.input.record().waiters.remove(edge),
                    false => flow.notices.remove(edge),
                }
                flow.edges.release(edge);
            }
            if !transfer.input.is_void() {
                flow.release(core::mem::take(&mut transfer.input));
            }
            if transfer.stage != Stage::Free {
                let failure = transfer.failure.take().unwrap_or_else(|| cause.clone());
                self.end(flow, number, Some(failure));
            }
        }
    }
}

/// An exchange's tables at a size fixed at compile time, for firmware.
pub struct FixedExchange<P: Compute, const TRANSFERS: usize> {
    transfers: Vec<Transfer<P>, TRANSFERS>,
    buckets: Vec<u32, 1>,
}

impl<P: Compute + StaticTables, const TRANSFERS: usize> FixedExchange<P, TRANSFERS> {
    /// Empty tables, to put in a static.
    #[expect(clippy::new_without_default, reason = "only a constant is of use")]
    pub const fn new() -> Self {
        Self {
            transfers: Vec::new(),
            buckets: Vec::new(),
        }
    }

    /// Lends the tables to an exchange for good.
    pub fn exchange(&'static mut self) -> Exchange<P> {
        let (transfers, buckets) = (P::table(&mut self.transfers), P::table(&mut self.buckets));
        Exchange::new(TRANSFERS as u32, transfers, buckets)
    }
}
