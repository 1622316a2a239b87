//! A request's record: opening it, naming it, and the lists that it waits in.

use super::{State, peer::Work};
use crate::collections::{Linked, Links, NONE};
use crate::device::Direction;
use crate::link::Methods;
use crate::wire::Plain;
use crate::{Description, Error, Limit, Platform, RequestId, Status};

/// The thread of a peer's send queue, its order of completion, and the engine's finished list.
pub(crate) const LINE: usize = 0;
/// The thread of a peer's [`Work`] lists.
pub(crate) const WORK: usize = 1;
/// The thread of a peer's list of requests that owe it a frame.
pub(crate) const OWING: usize = 2;

/// What a request was posted as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Kind {
    Send,
    Receive,
    Probe,
    Claim,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Free,
    /// In the matcher, with no message yet.
    Posted,
    /// A send in its peer's queue, waiting for credit or room.
    Queued,
    /// The fragments of its eager message are under way.
    Flowing,
    /// A send that the receiver knows of, and has not granted.
    Announced,
    /// A claim whose envelope the caller has, and must receive or reject.
    Claimed,
    /// A matched receive that waits for the link to accept its move.
    Accepting,
    /// Its granted bytes travel in frames.
    Chunking,
    /// The link has its buffer, and moves the bytes.
    Moving,
    /// A device receive that copies from a stored message.
    Unloading,
    /// Its outcome is known, but it owes a frame, its buffer is lent, its frames have yet to leave,
    /// or it waits for its turn.
    Ending,
    /// Waiting to be collected.
    Finished,
}

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub(crate) struct Flags: u16 {
        /// `status` describes a real message.
        const MATCHED = 1;
        const SYNCHRONOUS = 1 << 1;
        const ON_DEVICE = 1 << 2;
        /// A queued send that is in the shown matcher.
        const SHOWN = 1 << 3;
        /// The peer's link may read the buffer by itself.
        const OFFERED = 1 << 4;
        /// The link has the buffer, or a device or a link may touch it for a chunk.
        const LENT = 1 << 5;
        const CANCELLING = 1 << 6;
        /// The caller may take the buffer before the request has finished.
        const ABANDONED = 1 << 7;
        /// Nobody will collect it.
        const DETACHED = 1 << 8;
        /// It joins the finished list when it finishes.
        const WATCHED = 1 << 9;
        /// It is in its peer's order of completion.
        const ORDERED = 1 << 10;
        /// It counts among its peer's unfinished requests.
        const COUNTED = 1 << 11;
        /// A peer's question cursor may rest on it.
        const PINNED = 1 << 12;
        /// It is watched for a waker, and not for the completion queue.
        const SIGNALS = 1 << 13;
        /// It is the engine's own probe, which no caller's handle may name.
        const SCOUT = 1 << 14;
        /// It has used fields beyond those of a plain small message, which must be reset.
        const ELABORATE = 1 << 15;
    }
}

/// The frame that a request owes its peer. Each supersedes those that a request can owe earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Debt {
    Take,
    Grant,
    Cancel,
    Reject,
    Abort,
}

/// A plain small message touches only the fields up to `status`, so they are kept together.
#[repr(C)]
pub(crate) struct Request<B> {
    pub(crate) generation: u32,
    pub(crate) phase: Phase,
    pub(crate) kind: Kind,
    pub(crate) flags: Flags,
    pub(crate) line: Links,
    pub(crate) buffer: Option<B>,
    pub(crate) status: Status,
    pub(crate) error: Option<Error>,
    /// Its links in the threads after [`LINE`].
    links: [Links; 2],
    pub(crate) debt: Option<Debt>,
    pub(crate) work: Option<Work>,
    pub(crate) offered: Methods,
    /// Its record in the table of descriptions, if any.
    pub(crate) described: u32,
    /// The stored message that it has matched and still needs, if any.
    pub(crate) message: u32,
    /// The last search in which this shown send was a hit.
    pub(crate) hit_in: u32,
    /// The request on the other side.
    pub(crate) remote: RequestId,
    /// The bytes to move in all, those that have been granted, and those that have moved. A send
    /// that waits for a flush keeps its link's mark in `window`, and a claim has moved those that
    /// are in its spare buffer.
    pub(crate) total: u64,
    pub(crate) window: u64,
    pub(crate) moved: u64,
    pub(crate) token: u64,
}

impl<B> Default for Request<B> {
    fn default() -> Self {
        Self {
            generation: 0,
            phase: Phase::Free,
            kind: Kind::Send,
            flags: Flags::empty(),
            line: Links::default(),
            links: Default::default(),
            buffer: None,
            status: Status::BLANK,
            error: None,
            debt: None,
            work: None,
            offered: Methods::empty(),
            described: NONE,
            message: NONE,
            hit_in: 0,
            remote: RequestId::from_bits(0),
            total: 0,
            window: 0,
            moved: 0,
            token: 0,
        }
    }
}

impl<B, const THREAD: usize> Linked<THREAD> for Request<B> {
    #[inline(always)]
    fn links(&mut self) -> &mut Links {
        if THREAD == LINE {
            &mut self.line
        } else {
            &mut self.links[THREAD - 1]
        }
    }
}

impl<B> Request<B> {
    /// How much of the record a plain small message touches.
    pub(crate) const PLAIN_BYTES: usize = core::mem::offset_of!(Self, error);

    #[inline(always)]
    pub(crate) fn has(&self, flags: Flags) -> bool {
        self.flags.intersects(flags)
    }

    /// Which of the engine's finished lists it joins, if it is watched.
    #[inline]
    pub(crate) fn finished_list(&self) -> usize {
        self.has(Flags::SIGNALS).into()
    }

    /// Its peer's slot, once it is matched.
    #[inline]
    pub(crate) fn slot(&self) -> u32 {
        self.status.peer.slot
    }

    #[inline(always)]
    pub(crate) fn buffer_mut(&mut self) -> &mut B {
        self.buffer
            .as_mut()
            .expect("a request that moves bytes has its buffer")
    }

    #[inline(always)]
    pub(crate) fn buffer(&self) -> &B {
        self.buffer
            .as_ref()
            .expect("a request that moves bytes has its buffer")
    }

    /// Its envelope as a plain frame has it, if a send has no more to say than that.
    #[inline]
    pub(crate) fn plain(&self) -> Option<Plain> {
        let Status { context, tag, .. } = self.status;
        let is_plain = self.status.failure.is_none() && self.described == NONE;
        is_plain.then_some(Plain { context, tag })
    }

    pub(crate) fn direction(&self) -> Direction {
        match self.kind {
            Kind::Send => Direction::Send,
            _ => Direction::Receive,
        }
    }

    pub(crate) fn can_be_taken(&self) -> bool {
        let is_let_go = self.has(Flags::ABANDONED) && !self.has(Flags::LENT | Flags::OFFERED);
        self.phase == Phase::Finished || is_let_go
    }

    /// Makes its handles stale.
    #[inline(always)]
    pub(crate) fn retire(&mut self) {
        self.phase = Phase::Free;
        self.generation = self.generation.wrapping_add(1);
    }

    #[inline(always)]
    pub(crate) fn take_buffer(&mut self) -> B {
        self.buffer
            .take()
            .expect("a request that moves bytes has its buffer")
    }

    pub(crate) fn lend(&mut self) -> B {
        self.flags.insert(Flags::LENT);
        self.take_buffer()
    }

    pub(crate) fn restore(&mut self, buffer: B) {
        self.flags.remove(Flags::LENT);
        self.buffer = Some(buffer);
    }
}

/// A description that waits to be sent or collected.
#[derive(Default)]
pub(crate) struct Described {
    links: Links,
    pub(crate) description: Description,
}

impl Linked<0> for Described {
    fn links(&mut self) -> &mut Links {
        &mut self.links
    }
}

impl<P: Platform> State<P> {
    /// Checks that there is room for a request.
    #[inline(always)]
    pub(crate) fn reserve(&mut self) -> Result<(), Error> {
        if self.requests.is_full() {
            self.recall_scout();
        }
        let (limit, capacity) = (Limit::Requests, self.limits.requests);
        if self.requests.is_full() {
            Err(Error::Full { limit, capacity })
        } else {
            Ok(())
        }
    }

    /// Checks that there is room for a description.
    pub(crate) fn reserve_description(&mut self) -> Result<(), Error> {
        if self.descriptions.is_full() {
            self.recall_scout();
        }
        let (limit, capacity) = (Limit::Descriptions, self.limits.descriptions);
        if self.descriptions.is_full() {
            Err(Error::Full { limit, capacity })
        } else {
            Ok(())
        }
    }

    /// Takes the record that `reserve` found room for.
    #[inline(always)]
    pub(crate) fn open(&mut self, kind: Kind) -> RequestId {
        let slot = self.requests.take();
        let request = &mut self.requests[slot];
        (request.kind, request.phase, request.flags) = (kind, Phase::Posted, Flags::empty());
        RequestId {
            slot,
            generation: request.generation,
        }
    }

    /// Gives a request the record that `reserve_description` found room for.
    pub(crate) fn describe(&mut self, index: u32) -> u32 {
        let request = &mut self.requests[index];
        request.flags.insert(Flags::ELABORATE);
        request.described = self.descriptions.take();
        request.described
    }

    pub(crate) fn id(&self, index: u32) -> RequestId {
        RequestId {
            slot: index,
            generation: self.requests[index].generation,
        }
    }

    /// The index of a request that the caller still owns.
    #[inline(always)]
    pub(crate) fn owned(&self, id: RequestId) -> Result<u32, Error> {
        let request = self
            .live(id)
            .filter(|request| !request.has(Flags::DETACHED | Flags::SCOUT));
        request.map(|_| id.slot).ok_or(Error::StaleRequest)
    }

    #[inline(always)]
    fn live(&self, id: RequestId) -> Option<&Request<P::Buffer>> {
        let request = self.requests.records().get(id.slot as usize)?;
        (request.generation == id.generation && request.phase != Phase::Free).then_some(request)
    }

    /// The index of an unfinished request that the peer in `slot` has named. A frame may cross its
    /// request's end on the way, so a stale name is no violation.
    pub(crate) fn named(&self, slot: u32, id: RequestId) -> Option<u32> {
        let request = self.live(id)?;
        (request.has(Flags::COUNTED) && request.slot() == slot && request.phase != Phase::Ending)
            .then_some(id.slot)
    }

    /// Counts a request among its peer's unfinished ones, which a close or a loss must end.
    pub(crate) fn count(&mut self, index: u32) {
        let request = &mut self.requests[index];
        if !request.has(Flags::COUNTED) {
            request.flags.insert(Flags::COUNTED);
            *self.peers[request.slot()].unfinished(request.kind) += 1;
        }
    }

    pub(crate) fn set_debt(&mut self, index: u32, debt: Option<Debt>) {
        let slot = self.requests[index].slot();
        let owing = &mut self.peers[slot].owing;
        match (
            core::mem::replace(&mut self.requests[index].debt, debt),
            debt,
        ) {
            (None, Some(_)) => {
                owing.push(self.requests.records_mut(), index);
                self.activate(slot);
            }
            (Some(_), None) => owing.remove(self.requests.records_mut(), index),
            _ => {}
        }
    }

    /// Moves a request to the back of one of its peer's work lists, or out of them.
    pub(crate) fn set_work(&mut self, index: u32, work: Option<Work>) {
        let slot = self.requests[index].slot();
        if let Some(old) = core::mem::replace(&mut self.requests[index].work, work) {
            self.peers[slot].work[old as usize].remove(self.requests.records_mut(), index);
        }
        if let Some(new) = work {
            self.peers[slot].work[new as usize].push(self.requests.records_mut(), index);
            self.activate(slot);
        }
    }
}
