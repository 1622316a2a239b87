//! Queueing sends, and writing their envelopes in order.

use super::outbound::{Occasion, Outlet, Stalled};
use super::peer::Courtesies;
use super::request::{Debt, Flags, Phase};
use super::{Engine, State};
use crate::collections::some;
use crate::link::{Link, Method, Methods, Offer};
use crate::wire::{Credit, Form, Frame, HEADER_BYTES, Header, MORE};
use crate::{Buffer, Error, Outgoing, Platform, Status};

/// Why the send queue has stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Queue {
    Empty,
    OutOfCredit,
}

impl<P: Platform> Engine<P> {
    #[inline(never)]
    pub(super) fn enqueue(&mut self, index: u32, to: &Outgoing<'_>) -> Result<(), Error> {
        let state = &mut self.state;
        state.check_send(index, to)?;
        let request = &mut state.requests[index];
        let (length, is_on_device) = (request.buffer().length(), request.buffer().is_on_device());
        request.status = Status::eager(to.peer, to.context, to.tag, length);
        request.status.failure = to.failure;
        (request.phase, request.flags) = (Phase::Queued, Flags::MATCHED);
        request.flags.set(Flags::SYNCHRONOUS, to.synchronous);
        request.flags.set(Flags::ON_DEVICE, is_on_device);
        if let Some(description) = to.description {
            let described = state.describe(index);
            state.descriptions[described]
                .description
                .assign(description);
        }
        state.count(index);
        if state.has_operations() {
            let (link, state) = self.split(to.peer.slot);
            state.queue_in_channels(link, index);
        }
        let state = &mut self.state;
        let peer = &mut state.peers[to.peer.slot];
        peer.queue.push(state.requests.records_mut(), index);
        peer.holder.unshown.get_or_insert(index);
        state.activate(to.peer.slot);
        self.give_turn(to.peer.slot, Occasion::Send);
        Ok(())
    }
}

impl<P: Platform> State<P> {
    fn check_send(&mut self, index: u32, to: &Outgoing<'_>) -> Result<(), Error> {
        if self.is_closing {
            return Err(Error::Closing);
        }
        self.peers.get(to.peer)?.refusal().map_or(Ok(()), Err)?;
        let request = &self.requests[index];
        if let Some(description) = to.description {
            description.check(request.buffer().length())?;
            self.reserve_description()?;
        }
        self.submit(index)
    }

    /// Takes a send out of its peer's queue.
    pub(super) fn dequeue(&mut self, index: u32) {
        let request = &self.requests[index];
        let peer = &mut self.peers[request.slot()];
        if peer.holder.unshown == Some(index) {
            peer.holder.unshown = some(request.line.next);
        }
        peer.queue.remove(self.requests.records_mut(), index);
        self.unshow(index);
        self.activate(self.requests[index].slot());
    }

    /// Writes queued sends, oldest first, for as long as credit lasts.
    pub(super) fn write_queue(&mut self, outlet: &mut Outlet<'_, P>) -> Result<Queue, Stalled> {
        let slot = outlet.slot;
        if self.peers[slot].owes_cut {
            outlet.write(&Frame::Cut)?;
            self.peers[slot].owes_cut = false;
        }
        while let Some(index) = self.peers[slot].queue.first() {
            let (peer, request) = (&self.peers[slot], &self.requests[index]);
            if self.is_early(index) {
                if !self.write_early(outlet, index)? {
                    break;
                }
            } else if request.phase == Phase::Flowing {
                self.write_more(outlet, index)?;
            } else if !peer.has(Courtesies::GOT_HELLO) {
                break;
            } else if peer.holder.is_frozen && request.has(Flags::SHOWN)
                || peer.credit.messages == 0
                || !self.write_envelope(outlet, index)?
            {
                return Ok(Queue::OutOfCredit);
            }
        }
        Ok(Queue::Empty)
    }

    /// Writes the first frame of a send, or says that the credit does not cover it.
    fn write_envelope(&mut self, outlet: &mut Outlet<'_, P>, index: u32) -> Result<bool, Stalled> {
        let (peer, request) = (&self.peers[outlet.slot], &self.requests[index]);
        let length = request.status.length;
        let description_bytes = self.description_bytes(index) as u64;
        let eager_cost = Credit::cost(length.saturating_add(description_bytes));
        let offer = self.offer(outlet, index);
        // One copy out of a buffer that the receiver can read beats two through the link.
        let is_eager = length <= peer.terms.small_bytes_max.into()
            && !offer.methods.contains(Methods::READ)
            && eager_cost.blocks <= peer.blocks_max
            && !request.has(Flags::SYNCHRONOUS | Flags::ON_DEVICE | Flags::CANCELLING);

        let announce_cost = Credit::cost(description_bytes + offer.token.len() as u64);
        let cost = if is_eager { eager_cost } else { announce_cost };
        if !peer.credit.covers(cost) {
            return Ok(false);
        }
        if is_eager {
            self.write_eager(outlet, index)?;
        } else {
            let fill = |room: &mut [u8]| room.copy_from_slice(&offer.token);
            self.write_header(
                outlet,
                index,
                Form::Announce,
                offer.methods,
                offer.token.len(),
                fill,
            )?;
            self.requests[index].offered = offer.methods;
            self.requests[index]
                .flags
                .set(Flags::OFFERED, !offer.token.is_empty());
            self.announce(index);
        }
        self.peers[outlet.slot].credit.spend(cost);
        self.counters.sent(length);
        Ok(true)
    }

    /// A small message in one frame is not worth a move, and device memory is staged in chunks.
    pub(super) fn offer(&self, outlet: &mut Outlet<'_, P>, index: u32) -> Offer {
        let request = &self.requests[index];
        let small_bytes_max = self.peers[outlet.slot].terms.small_bytes_max.into();
        let is_small =
            request.status.length <= (outlet.frame_bytes_max as u64).min(small_bytes_max);
        match &request.buffer {
            Some(buffer) if !is_small && !request.has(Flags::ON_DEVICE | Flags::ABANDONED) => {
                outlet.link.offer(outlet.slot, buffer)
            }
            _ => Offer::default(),
        }
    }

    /// Turns a queued send into one that the receiver knows of and has yet to grant.
    pub(super) fn announce(&mut self, index: u32) {
        self.dequeue(index);
        self.set_work(index, None);
        self.drop_description_of(index);
        let request = &mut self.requests[index];
        (request.phase, request.status.method) = (Phase::Announced, Method::Chunks);
        if request.has(Flags::CANCELLING) {
            self.set_debt(index, Some(Debt::Cancel));
        }
    }

    fn write_eager(&mut self, outlet: &mut Outlet<'_, P>, index: u32) -> Result<(), Stalled> {
        let request = &self.requests[index];
        let length = request.status.length as usize;
        let fill = |room: &mut [u8]| request.buffer().read(0, room);
        let written = if let Some(plain) = request.plain()
            && length <= outlet.frame_bytes_max - plain.bytes()
        {
            outlet.write_raw(plain.bytes() + length, |room| plain.encode(room, fill))?;
            length
        } else {
            let room = outlet.payload_bytes_max(HEADER_BYTES + self.description_bytes(index));
            self.write_header(
                outlet,
                index,
                Form::Eager,
                Methods::empty(),
                length.min(room),
                fill,
            )?;
            length.min(room)
        };
        self.peers[outlet.slot].eager_sent += 1;
        self.unshow(index);
        self.requests[index].phase = Phase::Flowing;
        self.advance_eager(outlet, index, written);
        Ok(())
    }

    fn write_more(&mut self, outlet: &mut Outlet<'_, P>, index: u32) -> Result<(), Stalled> {
        let request = &mut self.requests[index];
        let (position, rest) = (request.moved, request.status.length - request.moved);
        let buffer = request.buffer_mut();
        let mut bytes = outlet.write_fragments(&MORE, buffer, position..position + rest);
        if bytes == 0 {
            bytes = (rest as usize).min(outlet.payload_bytes_max(MORE.len()));
            outlet.write_after(&MORE, bytes, |room| buffer.read(position, room))?;
        }
        self.advance_eager(outlet, index, bytes);
        Ok(())
    }

    fn advance_eager(&mut self, outlet: &Outlet<'_, P>, index: u32, bytes: usize) {
        let request = &mut self.requests[index];
        request.moved += bytes as u64;
        if request.moved == request.status.length {
            self.end_written(outlet, index);
        }
    }

    pub(crate) fn description_bytes(&self, index: u32) -> usize {
        let described = some(self.requests[index].described);
        described.map_or(0, |described| {
            self.descriptions[described].description.encoded_bytes()
        })
    }

    /// Writes a send's full envelope, followed by `body_bytes` from `fill`.
    pub(super) fn write_header(
        &self,
        outlet: &mut Outlet<'_, P>,
        index: u32,
        form: Form,
        methods: Methods,
        body_bytes: usize,
        fill: impl FnOnce(&mut [u8]),
    ) -> Result<(), Stalled> {
        let bytes = HEADER_BYTES + self.description_bytes(index) + body_bytes;
        outlet.write_raw(bytes, |room| {
            self.encode_header(index, form, methods, room, fill)
        })
    }

    /// Puts a send's full envelope into `room`, after `fill` has put in what follows it.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn encode_header(
        &self,
        index: u32,
        form: Form,
        methods: Methods,
        room: &mut [u8],
        fill: impl FnOnce(&mut [u8]),
    ) {
        let request = &self.requests[index];
        let Status {
            context,
            tag,
            length,
            failure,
            ..
        } = request.status;
        let (send, bytes) = (self.id(index), self.description_bytes(index));
        let description_bytes = bytes as u16;
        let header = Header {
            form,
            context,
            tag,
            length,
            send,
            failure,
            methods,
            is_on_device: request.has(Flags::ON_DEVICE),
            description_bytes,
        };
        let described = some(request.described);
        let description = described.map(|it| &self.descriptions[it].description);
        header.write(description, room, fill);
    }
}
