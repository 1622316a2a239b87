//! What the engine can say about itself: counters, and what each request waits for.

use core::fmt;

use super::peer::{Courtesies, Life};
use super::request::{Flags, Kind, Phase};
use super::{Engine, State};
use crate::link::Link;
use crate::{Error, Pattern, Platform, RequestId};

/// Totals since the engine was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Messages whose envelopes have gone out.
    pub messages_sent: u64,
    /// The lengths of those messages.
    pub bytes_sent: u64,
    /// Messages whose envelopes have come in.
    pub messages_received: u64,
    /// The lengths of those messages.
    pub bytes_received: u64,
    /// Messages that came before their receives.
    pub unexpected: u64,
    /// Sends that had no credit, and were shown to a receiver that asked.
    pub held: u64,
    /// Transfers that a link carried out as moves, in either direction.
    pub moves: u64,
    /// Joins and losses that were dropped because nobody collected them.
    pub events_dropped: u64,
}

impl Counters {
    #[inline]
    pub(crate) fn sent(&mut self, bytes: u64) {
        self.messages_sent += 1;
        self.bytes_sent = self.bytes_sent.wrapping_add(bytes);
    }

    #[inline]
    pub(super) fn received(&mut self, bytes: u64) {
        self.messages_received += 1;
        self.bytes_received = self.bytes_received.wrapping_add(bytes);
    }
}

/// What a request waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wait {
    /// Its peer to connect.
    Connection,
    /// Credit: the peer stores as many unreceived messages from this side as it may.
    Credit,
    /// Room in the link, which the peer makes by polling.
    Room,
    /// A message that fits.
    Message,
    /// The peer to post a receive that fits.
    Receive,
    /// The peer to answer a cancellation.
    Withdrawal,
    /// Its bytes to move.
    Transfer,
    /// The work that its stream had when it was posted.
    Stream,
    /// A staging or outbox slot.
    Slot,
    /// A device copy.
    Device,
    /// Messages that were matched before it.
    Turn,
    /// The peer or the link to stop touching its buffer.
    Release,
    /// The caller to receive or reject the message that it claimed.
    Decision,
    /// The caller to collect it.
    Collection,
}

/// A request that has not been collected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pending {
    /// Which request.
    pub id: RequestId,
    /// What it was posted as.
    pub kind: Kind,
    /// Its context, peer and tag. Only an unmatched request leaves any of them open.
    pub pattern: Pattern,
    /// Its message's length, once it has one.
    pub length: Option<u64>,
    /// What it waits for.
    pub waits_for: Wait,
}

impl<P: Platform> Engine<P> {
    /// Totals since the engine was made.
    pub fn counters(&self) -> Counters {
        self.state.counters
    }

    /// Every request that has not been collected, with what it waits for.
    pub fn pending(&self) -> impl Iterator<Item = Pending> {
        let state = &self.state;
        (0..state.requests.records().len() as u32).filter_map(|index| state.pending(index))
    }

    /// How many of a request's bytes have moved so far.
    pub fn moved(&self, id: RequestId) -> Result<u64, Error> {
        let request = &self.state.requests[self.state.owned(id)?];
        if request.phase == Phase::Finished && request.error.is_none() && request.buffer.is_some() {
            return Ok(request.status.length);
        }
        let own = (request.phase == Phase::Moving).then_some(id);
        let Some(id) = own.or(self.state.direct_move(id.slot)) else {
            return Ok(request.moved);
        };
        Ok(self
            .link(self.state.peers[request.slot()].link)
            .moved(request.slot(), id))
    }

    /// Whether any send or matched receive is unfinished.
    pub fn is_transferring(&self) -> bool {
        self.state
            .peers
            .all()
            .iter()
            .any(|peer| peer.is_transferring())
    }

    /// Whether a request with a description would find room.
    pub fn has_room(&self) -> bool {
        !self.state.requests.is_full() && !self.state.descriptions.is_full()
    }

    /// Whether any posted receive, probe or claim takes any source.
    pub fn awaits_any_source(&self) -> bool {
        self.state.posted.has_any_source()
    }

    /// One request, if it has not been collected.
    pub fn describe(&self, id: RequestId) -> Option<Pending> {
        self.state.pending(self.state.owned(id).ok()?)
    }
}

impl<P: Platform> State<P> {
    fn pending(&self, index: u32) -> Option<Pending> {
        let request = &self.requests[index];
        let waits_for = self
            .waits_for(index)
            .filter(|_| !request.has(Flags::SCOUT))?;
        let status = request.status;
        let length = request.has(Flags::MATCHED).then_some(status.length);
        let pattern = if length.is_some() {
            Pattern::from((status.peer, status.tag)).context(status.context)
        } else {
            let key = self.posted.queue.key(index);
            let source = key.source().map(|slot| self.peers[slot].handle);
            Pattern {
                context: key.context,
                source,
                tag: key.tag(),
            }
        };
        Some(Pending {
            id: self.id(index),
            kind: request.kind,
            pattern,
            length,
            waits_for,
        })
    }

    fn waits_for(&self, index: u32) -> Option<Wait> {
        if self.has_operation(index)
            && let Some(wait) = self.waits_in_channel(index)
        {
            return Some(wait);
        }
        let request = &self.requests[index];
        let peer = || &self.peers[request.slot()];
        Some(match request.phase {
            Phase::Free => return None,
            Phase::Finished => Wait::Collection,
            Phase::Posted => Wait::Message,
            Phase::Claimed => Wait::Decision,
            Phase::Unloading => Wait::Transfer,
            Phase::Ending if request.has(Flags::LENT) => Wait::Release,
            Phase::Ending if request.debt.is_some() || request.work.is_some() => Wait::Room,
            Phase::Ending => Wait::Turn,
            _ if peer().life != Life::Open => Wait::Release,
            Phase::Queued | Phase::Announced if request.has(Flags::CANCELLING) => Wait::Withdrawal,
            Phase::Queued if !peer().has(Courtesies::GOT_HELLO) => Wait::Connection,
            Phase::Queued if peer().holder.is_out_of_credit => Wait::Credit,
            Phase::Queued => Wait::Room,
            Phase::Announced => Wait::Receive,
            Phase::Flowing | Phase::Accepting | Phase::Chunking | Phase::Moving => Wait::Transfer,
        })
    }
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Connection => "the peer to connect",
            Self::Credit => "credit: the peer must receive earlier messages, or this one",
            Self::Room => "room in the link: the peer must poll",
            Self::Message => "a message",
            Self::Receive => "the peer to post a receive",
            Self::Withdrawal => "the peer to answer its cancellation",
            Self::Transfer => "its bytes to move",
            Self::Stream => "the work that was queued on its stream before it",
            Self::Slot => "a staging slot",
            Self::Device => "a device copy",
            Self::Turn => "messages that were matched before it",
            Self::Release => "the peer to let go of its buffer",
            Self::Decision => "the caller to receive or reject it",
            Self::Collection => "the caller to collect it",
        })
    }
}

impl fmt::Display for Pending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.kind {
            Kind::Send => "send to ",
            Kind::Receive => "receive from ",
            Kind::Probe => "probe of ",
            Kind::Claim => "claim from ",
        })?;
        match self.pattern.source {
            Some(peer) => write!(f, "{peer}, context {}, ", self.pattern.context)?,
            None => write!(f, "any peer, context {}, ", self.pattern.context)?,
        }
        match self.pattern.tag {
            Some(tag) => write!(f, "tag {tag}")?,
            None => f.write_str("any tag")?,
        }
        if let Some(length) = self.length {
            write!(f, ", {length} bytes")?;
        }
        write!(f, ": waits for {}", self.waits_for)
    }
}
