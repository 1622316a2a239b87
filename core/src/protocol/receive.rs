//! Posting receives, and what a receive does once it has matched.

use core::mem::ManuallyDrop;

use super::inflow::Target;
use super::peer::Work;
use super::request::{Debt, Flags, Kind, Phase};
use super::{Engine, State};
use crate::channel::Channels;
use crate::collections::some;
use crate::link::Methods;
use crate::matching::Key;
use crate::{Buffer, Error, Pattern, Platform, Refused, RequestId};

/// Whether `length` bytes can be copied into `buffer` now, and no error comes of it.
#[inline(always)]
pub(super) fn takes_plainly(buffer: &impl Buffer, length: u64) -> bool {
    !buffer.is_on_device() && buffer.element_bytes() == 1 && length <= buffer.length()
}

impl<P: Platform> Engine<P> {
    /// Posts a receive, which takes the oldest message that fits and that no earlier receive takes.
    #[inline(always)]
    pub fn receive(
        &mut self,
        from: Pattern,
        buffer: P::Buffer,
    ) -> Result<RequestId, Refused<P::Buffer>> {
        self.post_with(
            Kind::Receive,
            buffer,
            #[inline(always)]
            |engine, index| engine.start_receive(index, &from),
        )
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn start_receive(&mut self, index: u32, from: &Pattern) -> Result<(), Error> {
        let state = &mut self.state;
        state.check_target(state.requests[index].buffer())?;
        let (key, found) = state.find_stored(*from)?;
        state.submit(index)?;
        state.recall_scout_if_taken(key);
        self.post(index, key, found);
        Ok(())
    }

    /// Puts `buffer` in a new record, and takes it out again if `start` refuses. This much is
    /// inlined, so that a buffer goes from the caller's registers to its record with no copy between.
    #[inline(always)]
    pub(super) fn post_with(
        &mut self,
        kind: Kind,
        buffer: P::Buffer,
        start: impl FnOnce(&mut Self, u32) -> Result<(), Error>,
    ) -> Result<RequestId, Refused<P::Buffer>> {
        // A buffer that unwinding might drop would have to stay in memory.
        let buffer = ManuallyDrop::new(buffer);
        if let Err(reason) = self.state.reserve() {
            return Err(Refused {
                buffer: ManuallyDrop::into_inner(buffer),
                reason,
            });
        }
        let id = self.state.open(kind);
        let vacant = &mut self.state.requests[id.slot].buffer;
        core::mem::forget(vacant.replace(ManuallyDrop::into_inner(buffer)));
        match start(self, id.slot) {
            Ok(()) => Ok(id),
            Err(reason) => {
                self.state.release(id.slot);
                Err(Refused {
                    buffer: self.state.requests[id.slot].take_buffer(),
                    reason,
                })
            }
        }
    }

    #[inline(never)]
    fn take_stored(&mut self, index: u32, message: u32) {
        let state = &mut self.state;
        let slot = state.messages[message].status.peer.slot;
        state.arrived.remove(message);
        if state.deliver(index, message) {
            state.drop_message(message);
        } else {
            state.bind(index, message);
        }
        self.flush_if_active(slot);
    }

    /// Gives a new request the stored message that it found, or leaves it in the matcher.
    #[inline(always)]
    pub(super) fn post(&mut self, index: u32, key: Key, found: Option<u32>) {
        let state = &mut self.state;

        match found {
            Some(message) => self.take_stored(index, message),
            None => {
                state.posted.push(index, key);
                if let Some(slot) = key.source() {
                    state.peers[slot].posted += 1;
                }
            }
        }
    }
}

impl<P: Platform> State<P> {
    #[inline(always)]
    pub(super) fn check_target(&self, buffer: &P::Buffer) -> Result<(), Error> {
        if buffer.is_writable() {
            Ok(())
        } else {
            Err(Error::ReadOnly)
        }
    }

    /// Checks that a pattern can be posted, and finds the oldest stored message that fits it.
    #[inline(always)]
    pub(super) fn find_stored(&mut self, pattern: Pattern) -> Result<(Key, Option<u32>), Error> {
        if self.is_closing {
            return Err(Error::Closing);
        }
        let source = pattern
            .source
            .map(|peer| self.peers.get(peer))
            .transpose()?;
        let key = Key::pattern(
            pattern.context,
            pattern.source.map(|peer| peer.slot),
            pattern.tag,
        );
        match self.arrived.oldest(key) {
            None if let Some(loss) = source.and_then(|peer| peer.loss()) => Err(loss),
            found => Ok((key, found)),
        }
    }

    /// Takes a request out of the matcher. Its next phase is for the caller to set.
    #[inline(always)]
    pub(super) fn unpost(&mut self, index: u32) {
        if let Some(slot) = self.posted.queue.key(index).source() {
            self.peers[slot].posted -= 1;
        }
        if self.requests[index].has(Flags::PINNED) {
            self.unpin(index);
        }
        self.posted.remove(index);
    }

    /// The fast path: finishes a new receive with a whole, plain message that fits it, or says `false`.
    #[inline(always)]
    fn deliver(&mut self, index: u32, stored: u32) -> bool {
        let (request, message) = (&mut self.requests[index], &self.messages[stored]);
        let Some(buffer) = &mut request.buffer else {
            return false;
        };
        let is_simple = message.description_bytes == 0
            && message.is_whole()
            && message.status.failure.is_none()
            && self.peers[message.status.peer.slot].order.is_empty()
            && takes_plainly(buffer, message.status.length);
        if is_simple {
            if message.is_tiny {
                buffer.write(0, &message.tiny[..message.status.length as usize]);
            }
            let write = |offset: usize, piece: &[u8]| buffer.write(offset as u64, piece);
            self.blocks
                .read(&message.chain, message.chain.bytes(), write);
            (request.status, request.phase, request.flags) =
                (message.status, Phase::Finished, Flags::MATCHED);
        }
        is_simple
    }

    /// Gives a stored message to the receive or claim that has matched it.
    #[inline(never)]
    pub(super) fn bind(&mut self, index: u32, stored: u32) {
        let (request, message) = (&mut self.requests[index], &mut self.messages[stored]);
        message.owner = index;
        request.message = stored;
        (request.status, request.remote, request.offered) =
            (message.status, message.send, message.offered);
        request.flags.insert(Flags::MATCHED);
        if request.kind == Kind::Claim {
            let description = &mut self.descriptions[request.described].description;
            message.describe(&self.blocks, description);
            self.finish(index);
        } else {
            self.fetch(index);
        }
    }

    /// Starts to bring a matched message's bytes into a receive's buffer.
    #[inline(never)]
    pub(super) fn fetch(&mut self, index: u32) {
        if let Some(stored) = some(self.requests[index].message) {
            let message = &mut self.messages[stored];
            let description_bytes = core::mem::take(&mut message.description_bytes);
            self.blocks
                .skip(&mut message.chain, description_bytes.into());
            if core::mem::take(&mut message.is_tiny) {
                self.blocks.append(
                    &mut message.chain,
                    &message.tiny[..message.status.length as usize],
                );
            }
        }
        let request = &self.requests[index];
        let peer = request.status.peer;
        let message = some(request.message).map(|stored| &self.messages[stored]);
        let loss = self.peers.get(peer).map_or_else(Some, |peer| peer.loss());
        let obstacle = match message {
            Some(message) if message.is_whole() => None,
            Some(message) if message.is_cut => loss.or(Some(Error::Aborted(peer))),
            _ => loss,
        };
        if obstacle.is_some() {
            self.requests[index].phase = Phase::Ending;
            return self.end(index, obstacle);
        }
        if message.is_some_and(|message| message.is_eager()) {
            self.unload(index);
        } else {
            self.request_bytes(index);
        }
    }

    /// Receives an eager message from the store, whole or still arriving.
    fn unload(&mut self, index: u32) {
        self.begin(index, Phase::Unloading);
        if self.has_operation(index) && self.requests[index].total > 0 {
            return self.unload_to_device(index);
        }
        let request = &mut self.requests[index];
        let (slot, message) = (request.slot(), &self.messages[request.message]);
        request.moved = request.total.min(message.chain.bytes() as u64);
        let (length, buffer) = (request.moved as usize, request.buffer_mut());
        self.blocks.read(&message.chain, length, |offset, piece| {
            buffer.write(offset as u64, piece)
        });
        let is_whole = message.is_whole() || request.has(Flags::ON_DEVICE);
        match &mut self.peers[slot].inflow {
            Some(inflow) if !is_whole => {
                inflow.target = Target::Receive(index);
                request.phase = Phase::Flowing;
                self.drop_message_of(index);
            }
            _ => self.end(index, None),
        }
    }

    /// Has an announced or held message granted.
    fn request_bytes(&mut self, index: u32) {
        self.begin(index, Phase::Chunking);
        if self.requests[index].total == 0 {
            self.grant_chunks(index, 0);
            return self.end(index, None);
        }
        if self.involves_device(index) && self.receive_in_channel(index) {
            return;
        }
        let request = &mut self.requests[index];
        if request.offered == Methods::empty() {
            let total = request.total;
            self.grant_chunks(index, total);
        } else {
            request.phase = Phase::Accepting;
            self.set_work(index, Some(Work::Accept));
        }
    }

    pub(super) fn grant_chunks(&mut self, index: u32, window: u64) {
        let request = &mut self.requests[index];
        (request.phase, request.window) = (Phase::Chunking, window);
        self.drop_message_of(index);
        self.set_debt(index, Some(Debt::Grant));
    }

    /// Settles what a matched receive's status implies: how much fits, how it will end if all
    /// goes well, and which receives finish before it.
    pub(super) fn begin(&mut self, index: u32, phase: Phase) {
        let request = &mut self.requests[index];
        let length = request.status.length;
        let buffer = request.buffer_mut();
        let (capacity, element_bytes) = (buffer.length(), buffer.element_bytes());
        let is_on_device = buffer.is_on_device();
        request.error = match request.status.failure {
            Some(code) => Some(Error::Failed(code)),
            None if length > capacity => Some(Error::Truncated { length, capacity }),
            None if element_bytes > 1 && !length.is_multiple_of(element_bytes.into()) => {
                Some(Error::SplitElement {
                    length,
                    element_bytes,
                })
            }
            None => None,
        };
        (request.phase, request.total, request.window) = (phase, length.min(capacity), 0);
        request.flags.insert(Flags::MATCHED);
        request.flags.set(Flags::ON_DEVICE, is_on_device);
        if is_on_device && Channels::<P>::EXIST {
            self.match_on_device(index);
        } else if length <= self.peers[request.slot()].terms.small_bytes_max.into() {
            request.flags.insert(Flags::ORDERED);
            let order = &mut self.peers[request.slot()].order;
            order.push(self.requests.records_mut(), index);
        }
        self.count(index);
    }
}
