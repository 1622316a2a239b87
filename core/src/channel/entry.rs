//! How requests come into a channel, and what they wait for there.

use super::records::Operation;
use super::tables::{Channel, Stage, Step};
use crate::collections::some;
use crate::device::{Direction, Residence};
use crate::link::{Method, Methods};
use crate::protocol::State;
use crate::protocol::peer::Courtesies;
use crate::protocol::request::Flags;
use crate::{Platform, Wait};

/// A transfer is cut into at least this many chunks, so that its copies overlap with the link.
const OVERLAP: u64 = 4;
/// A shorter chunk would spend more time on calls and frames than it saves.
const CHUNK_BYTES_MIN: u64 = 256 << 10;

impl<P: Platform> State<P> {
    /// Gives a request its operation.
    pub(super) fn add_operation(&mut self, index: u32, residence: Option<Residence>) {
        let direction = self.requests[index].direction();
        *self.channels.operations.reach(index) = Operation {
            stage: Stage::Submitted,
            direction,
            residence,
            channel: Channel::staged(direction),
            ..Operation::default()
        };
        self.channels.live += 1;
    }

    /// Whether a request's message is one of those that finish in the order of matching.
    pub(super) fn is_small(&self, index: u32) -> bool {
        let request = &self.requests[index];
        request.status.length <= self.peers[request.slot()].terms.small_bytes_max.into()
    }

    /// Whether an operation's bytes are few enough to share a slot.
    pub(super) fn is_packed(&self, index: u32) -> bool {
        self.channels.operations[index].device().is_some_and(|id| {
            self.requests[index].total <= self.channels.terms(id).small_bytes_max as u64
        })
    }

    /// Notes that a device receive has matched, which is when a small one takes its turn.
    #[inline(never)]
    pub(crate) fn match_on_device(&mut self, index: u32) {
        self.channels.contacts.reach(self.requests[index].slot());
        if self.is_small(index) {
            self.enter(index);
        }
    }

    /// Starts a device receive from a stored message, or goes on once that is whole.
    #[inline(never)]
    pub(crate) fn unload_to_device(&mut self, index: u32) {
        let request = &self.requests[index];
        if self.messages[request.message].is_whole() {
            self.channels.operations[index].announced = request.total;
        }
        self.start(index, false);
    }

    /// Whether either end of a matched receive is on a device, and this side has channels.
    #[inline(always)]
    pub(crate) fn involves_device(&self, index: u32) -> bool {
        let request = &self.requests[index];
        (request.has(Flags::ON_DEVICE) || request.status.method == Method::Staged)
            && self.has_channels()
    }

    /// Starts a receive of an announced message if it belongs in a channel, and says whether it does.
    #[inline(never)]
    pub(crate) fn receive_in_channel(&mut self, index: u32) -> bool {
        let request = &self.requests[index];
        let (slot, total) = (request.slot(), request.total);
        let peer = &self.peers[slot];
        let (from_device, to_device) = (
            request.status.method == Method::Staged,
            request.has(Flags::ON_DEVICE),
        );
        // Opening costs a round trip. It buys moves, or it keeps a slot from waiting for a kernel.
        let is_opened = peer.has(Courtesies::HAS_CHANNELS)
            && match (from_device, to_device) {
                (true, true) => true,
                (true, false) => total > peer.terms.small_bytes_max.into(),
                (false, true) => request.offered != Methods::empty() && !self.is_packed(index),
                (false, false) => false,
            };
        if !to_device {
            if !is_opened {
                return false;
            }
            self.add_operation(index, None);
        }
        self.drop_message_of(index);
        self.requests[index].status.method = Method::Staged;
        if !is_opened {
            self.channels.operations[index].announced = total;
        }
        self.start(index, is_opened);
        true
    }

    /// Notes a grant for a device send whose receiver takes plain chunks.
    #[inline(never)]
    pub(crate) fn grant_plainly(&mut self, index: u32) {
        self.requests[index].status.method = Method::Staged;
        self.offer_frames(index);
        self.start(index, false);
    }

    /// Lets a matched operation go ahead.
    pub(super) fn start(&mut self, index: u32, is_opened: bool) {
        let (channels, request) = (&mut *self.channels, &self.requests[index]);
        channels.contacts.reach(request.slot());
        let operation = &mut channels.operations[index];
        (operation.is_matched, operation.is_opened) = (true, is_opened);
        self.drive(index);
    }

    /// The length of an operation's chunks, in slots that take `slot_bytes`.
    pub(super) fn chunk_bytes(&self, index: u32, slot_bytes: u64) -> u64 {
        let operation = &self.channels.operations[index];
        let part = self.requests[index].total.div_ceil(OVERLAP);
        let overlapping = match operation.channel {
            Channel::StagedReceive if operation.is_opened => u64::MAX,
            _ if self.is_packed(index) => u64::MAX,
            Channel::StagedSend | Channel::StagedReceive => part.next_multiple_of(CHUNK_BYTES_MIN),
            // A copy within device memory takes less time than the call that starts it.
            _ => u64::MAX,
        };
        match operation.channel {
            Channel::StagedSend => overlapping.min(operation.chunk_bytes_max).min(slot_bytes),
            _ => overlapping.min(slot_bytes),
        }
    }

    /// What a request waits for, if that is a matter of its channel.
    pub(crate) fn waits_in_channel(&self, index: u32) -> Option<Wait> {
        let channels = &*self.channels;
        let operation = &channels.operations[index];
        let is_copied = channels.find_chunk(index, |chunk| chunk.step == Step::Copying);
        let is_behind = some(operation.before).is_some() && operation.direction == Direction::Send;
        Some(match operation.stage {
            _ if is_copied.is_some() => Wait::Device,
            Stage::Submitted if operation.is_matched => Wait::Stream,
            Stage::Waiting if is_behind => Wait::Turn,
            Stage::Queued => Wait::Slot,
            Stage::Ending if !operation.chunks.is_empty() => Wait::Release,
            _ => return None,
        })
    }
}
