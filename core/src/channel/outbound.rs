//! The channels' part of a peer's turn: announcing chunks, granting them, and writing their bytes.

use super::Channels;
use super::frames::{Opening, Pair, Range, Signal};
use super::records::{CALLING, Contact};
use super::tables::{Channel, Event, Stage, Step};
use crate::collections::some;
use crate::device::{Code, Device, Direction, Slot};
use crate::link::{Link, Method, Move, Offer, Token};
use crate::protocol::State;
use crate::protocol::outbound::{Outlet, Stalled};
use crate::protocol::peer::Work;
use crate::protocol::request::Phase;
use crate::wire::{DATA_BYTES, FIELDS_BYTES_MAX, Frame, Grant};
use crate::{Buffer, Platform};

impl<P: Platform> Outlet<'_, P> {
    pub(super) fn signal(&mut self, signal: Signal, body: &[u8]) -> Result<(), Stalled> {
        self.write_after(&signal.encode(), body.len(), |room| {
            room.copy_from_slice(body)
        })
    }
}

impl<P: Platform> State<P> {
    /// Has an operation attended to on its peer's next turn.
    pub(super) fn call(&mut self, index: u32) {
        let (channels, slot) = (&mut *self.channels, self.requests[index].slot());
        if !core::mem::replace(&mut channels.operations[index].is_calling, true) {
            let calling = &mut channels.contacts[slot].calling;
            calling.push(channels.operations.records_mut(), index);
        }
        self.activate(slot);
    }

    pub(super) fn stop_calling(&mut self, index: u32) {
        let channels = &mut *self.channels;
        if core::mem::take(&mut channels.operations[index].is_calling) {
            let calling = &mut channels.contacts[self.requests[index].slot()].calling;
            calling.remove(channels.operations.records_mut(), index);
        }
    }

    #[inline(always)]
    fn contact(&self, slot: u32) -> Option<&Contact> {
        Channels::<P>::EXIST.then(|| self.channels.contacts.get(slot))?
    }

    /// Asks the link to let go of failed chunks. It needs no room, so it comes first in a turn.
    #[inline(always)]
    pub(crate) fn stop_chunks(&mut self, outlet: &mut Outlet<'_, P>) {
        if self.contact(outlet.slot).is_some_and(|it| it.has_stops) {
            self.stop_all_chunks(outlet);
        }
    }

    #[inline(never)]
    fn stop_all_chunks(&mut self, outlet: &mut Outlet<'_, P>) {
        let slot = outlet.slot;
        let is_stopping = |step| matches!(step, Step::Revoking | Step::Aborting);
        // From the start each time, because an operation that finishes may take others with it.
        while let Some(which) = {
            let channels = &*self.channels;
            let later = |&index: &u32| some(channels.operations[index].links[CALLING].next);
            core::iter::successors(channels.contacts[slot].calling.first(), later)
                .find_map(|index| channels.find_chunk(index, |it| is_stopping(it.step)))
        } {
            let event = match &self.channels.chunks[which].part {
                Some(part) if outlet.link.revoke(slot, part) => Event::Voided,
                Some(_) => Event::Asked,
                None => {
                    outlet.link.abort(slot, self.move_id(which));
                    Event::Asked
                }
            };
            self.step_and_drive(which, event);
            outlet.has_acted = true;
        }
        self.channels.contacts[slot].has_stops = false;
    }

    /// Writes the channels' frames. They follow the debts, so that a failure is heard of first.
    #[inline(always)]
    pub(crate) fn write_signals(&mut self, outlet: &mut Outlet<'_, P>) -> Result<(), Stalled> {
        match self.contact(outlet.slot) {
            Some(it) if it.owing != 0 || !it.calling.is_empty() => self.attend_all(outlet),
            _ => Ok(()),
        }
    }

    #[inline(never)]
    fn attend_all(&mut self, outlet: &mut Outlet<'_, P>) -> Result<(), Stalled> {
        self.write_routes(outlet)?;
        while let Some(index) = self.channels.contacts[outlet.slot].calling.first() {
            let operation = &self.channels.operations[index];
            match (operation.stage, operation.direction) {
                (Stage::Ending, _) => {}
                (_, Direction::Send) if operation.is_early => {}
                (_, Direction::Send) => self.announce_chunks(outlet, index)?,
                (Stage::Agreeing, Direction::Receive) => self.write_opening(outlet, index)?,
                (_, Direction::Receive) => self.grant_taken_chunks(outlet, index)?,
            }
            self.stop_calling(index);
        }
        Ok(())
    }

    fn write_opening(&mut self, outlet: &mut Outlet<'_, P>, index: u32) -> Result<(), Stalled> {
        outlet.reserve(FIELDS_BYTES_MAX)?;
        let gate = self.offer_gate(outlet.link, index);
        let (device, request) = (
            self.channels.operations[index].device(),
            &self.requests[index],
        );
        let mut opening = Opening {
            send: request.remote,
            receive: self.id(index),
            total: request.total,
            chunk_bytes_max: u32::MAX,
            device,
            gate,
        };
        let mut identity: &[u8] = &[];
        if let Some(attached) = device.map(|id| self.channels.attached(id)) {
            let slot_bytes = attached.terms.staging.slot_bytes;
            opening.chunk_bytes_max = slot_bytes.try_into().unwrap_or(u32::MAX);
            identity = &attached.identity;
        }
        outlet.signal(Signal::Open(opening), identity)?;
        self.channels.operations[index].is_agreed = true;
        self.drive(index);
        Ok(())
    }

    /// Tells the receiver of filled chunks in order, within a send and after its predecessor's,
    /// however their copies ended. The receiver takes its slots, and finishes, in that order.
    fn announce_chunks(&mut self, outlet: &mut Outlet<'_, P>, index: u32) -> Result<(), Stalled> {
        let before = some(self.channels.operations[index].before);
        if before.is_some_and(|before| !self.has_announced_all(before)) {
            return Ok(());
        }
        while let position = self.channels.operations[index].announced
            && let Some(which) = (self.channels).find_chunk(index, |it| {
                (it.position, it.step) == (position, Step::Filled)
            })
        {
            let (operation, chunk) = (
                &self.channels.operations[index],
                &self.channels.chunks[which],
            );
            let (receive, length) = (self.requests[index].remote, chunk.length);
            let range = Range {
                receive,
                position,
                length,
            };
            let mut event = Event::Told;
            if let (Channel::OutboxSend, Some((from, slot)), Some(to)) = (
                chunk.channel,
                self.channels.loads[chunk.load].place,
                operation.target,
            ) {
                outlet.signal(
                    Signal::Placed(range, Pair { from, to }, slot.index() as u8),
                    &[],
                )?;
                self.channels.route(outlet.slot, from).placed[slot.index() as usize] = Some(which);
            } else if let (Channel::DirectSend, Some(gate)) = (chunk.channel, operation.own_gate) {
                outlet.signal(Signal::Direct(range, gate), &[])?;
            } else if operation.is_opened {
                outlet.reserve(FIELDS_BYTES_MAX)?;
                let offer = self.offer_chunk(outlet, which);
                // Room was reserved, so this fails only on a link that has closed.
                outlet.signal(Signal::Ready(range, offer.methods), &offer.token)?;
                if !offer.token.is_empty() {
                    event = Event::Offered;
                }
            }
            self.channels.operations[index].announced += length;
            self.step(which, event);
            self.offer_frames(index);
            self.call_successor(index);
        }
        Ok(())
    }

    fn has_announced_all(&self, index: u32) -> bool {
        let operation = &self.channels.operations[index];
        operation.stage == Stage::Ending || operation.announced == self.requests[index].total
    }

    /// Lets the send after this one announce its chunks, once this one has no more to announce.
    pub(super) fn call_successor(&mut self, index: u32) {
        let operation = &self.channels.operations[index];
        if let Some(after) = some(operation.after)
            && operation.direction == Direction::Send
            && self.has_announced_all(index)
        {
            self.call(after);
        }
    }

    /// A chunk's bytes as a buffer for the link. A slot that is shared is not lent.
    fn lend_chunk(&mut self, which: u32) -> Option<P::Buffer> {
        let chunk = &self.channels.chunks[which];
        let (index, position, offset) = (chunk.operation, chunk.position, chunk.offset);
        let length = usize::try_from(chunk.length).ok()?;
        match self.channels.loads[chunk.load].place {
            _ if self.is_packed(index) => None,
            Some((device, slot)) => {
                let part = (self.channels.device(device)).lend(slot, offset..offset + length)?;
                // A link lets its peer write all of it, and safe code may have made it.
                let is_fit = part.length() == length as u64
                    && !part.is_on_device()
                    && (part.is_writable() || matches!(slot, Slot::Send(_)));
                is_fit.then_some(part)
            }
            None => P::part(self.requests[index].buffer(), position, length),
        }
    }

    fn offer_chunk(&mut self, outlet: &mut Outlet<'_, P>, which: u32) -> Offer {
        let is_long = self.channels.chunks[which].length > outlet.frame_bytes_max as u64;
        let part = is_long.then(|| self.lend_chunk(which)).flatten();
        let offer = part
            .as_ref()
            .map(|part| outlet.link.offer(outlet.slot, part));
        let (offer, chunk) = (offer.unwrap_or_default(), &mut self.channels.chunks[which]);
        (chunk.part, chunk.offered) = (part, offer.methods);
        offer
    }

    fn grant_taken_chunks(
        &mut self,
        outlet: &mut Outlet<'_, P>,
        index: u32,
    ) -> Result<(), Stalled> {
        let is_staged = self.channels.operations[index].channel == Channel::StagedReceive;
        while let Some(which) =
            (self.channels).find_chunk(index, |it| is_staged && it.step == Step::Taken)
        {
            outlet.reserve(FIELDS_BYTES_MAX)?;
            let window = self.channels.chunks[which].end();
            let (method, token, event) = match self.accept_chunk(outlet, which) {
                Some((method, token)) => (method, token, Event::Started),
                None => (Method::Chunks, Token::new(), Event::Told),
            };
            self.step(which, event);
            // Room was reserved, so this fails only on a link that has closed.
            outlet.write(&Frame::Grant(Grant {
                window,
                ..self.grant(index, method, token)
            }))?;
        }
        Ok(())
    }

    /// Starts a chunk's move if both links can. Otherwise it goes in frames, and waits for no seat.
    fn accept_chunk(&mut self, outlet: &mut Outlet<'_, P>, which: u32) -> Option<(Method, Token)> {
        let (channels, slot) = (&mut *self.channels, outlet.slot);
        let (chunk, offers) = (&channels.chunks[which], &mut channels.contacts[slot].offers);
        let (key, length) = ((chunk.operation, chunk.position), chunk.length);
        let found = offers
            .iter()
            .position(|it| (it.operation, it.position) == key)?;
        let offer = offers.swap_remove(found).offer;
        let buffer = self.lend_chunk(which)?;
        let methods = outlet.link.methods(slot, &offer, &buffer, length) & offer.methods;
        let method = Some(methods.best()).filter(|&it| it != Method::Chunks)?;
        let part = Move {
            id: self.move_id(which),
            method,
            length,
            buffer,
        };
        let token = outlet.link.accept(slot, part, &offer).ok()?;
        self.counters.moves += 1;
        Some((method, token))
    }

    /// A send's first chunk that has granted bytes to write.
    fn writable(&self, index: u32) -> Option<u32> {
        let request = &self.requests[index];
        let chunk = self.channels.find_chunk(index, |it| {
            (it.channel, it.step) == (Channel::StagedSend, Step::Told)
                && it.position + it.passed < request.window
        });
        chunk.filter(|_| request.phase == Phase::Chunking)
    }

    /// Puts a send among those that write chunks, if it has any to write.
    pub(super) fn offer_frames(&mut self, index: u32) {
        if self.requests[index].work.is_none() && self.writable(index).is_some() {
            self.set_work(index, Some(Work::Chunk));
        }
    }

    /// Writes one frame of a send's granted bytes.
    #[inline(never)]
    pub(crate) fn write_staged(
        &mut self,
        outlet: &mut Outlet<'_, P>,
        index: u32,
    ) -> Result<(), Stalled> {
        let which = self
            .writable(index)
            .expect("it is in line only with bytes to write");
        let (chunk, request) = (&self.channels.chunks[which], &self.requests[index]);
        let (position, end) = (chunk.position + chunk.passed, chunk.end());
        let most = outlet.payload_bytes_max(DATA_BYTES) as u64;
        let bytes = (end.min(request.window) - position).min(most);
        let frame = Frame::Data {
            receive: request.remote,
            position,
        };
        let fields = frame.encode();
        let written = outlet.try_write(fields.len() + bytes as usize, |room| {
            let (start, body) = room.split_at_mut(fields.len());
            start.copy_from_slice(&fields);
            self.read_chunk(which, body)
        })?;
        if let Err(code) = written {
            self.fail(index, code);
            // Its abort comes first in the next turn.
            return Err(Stalled);
        }
        self.channels.operations[index].gathered = outlet.link.gathered(outlet.slot);
        if position + bytes == end {
            self.step(which, Event::Passed);
        }
        self.set_work(index, None);
        self.offer_frames(index);
        self.drive(index);
        Ok(())
    }

    /// Copies a chunk's next bytes out.
    pub(super) fn read_chunk(&mut self, which: u32, into: &mut [u8]) -> Result<(), Code> {
        let channels = &mut *self.channels;
        let chunk = &mut channels.chunks[which];
        let (index, position) = (chunk.operation, chunk.position + chunk.passed);
        let offset = chunk.offset + chunk.passed as usize;
        chunk.passed += into.len() as u64;
        match channels.loads[chunk.load].place {
            Some((device, slot)) => channels.device(device).read(slot, offset, into),
            None => {
                self.requests[index].buffer().read(position, into);
                Ok(())
            }
        }
    }
}
