//! Small device sends that are staged before they are matched, and travel with their envelopes.
//!
//! Such a send holds a slot, and its place in the peer's queue. So it must be sure of its credit,
//! and it must not keep a send from other memory waiting. If either stops being true it is
//! *recalled*, and is announced like a large one. It takes one frame, so that a device's error
//! never leaves half a message, which a receiver would drop with no trace.

use super::tables::{Event, Stage, Step};
use crate::Platform;
use crate::collections::some;
use crate::device::Code;
use crate::link::{Link, Methods};
use crate::protocol::State;
use crate::protocol::outbound::{Outlet, Stalled};
use crate::protocol::request::Flags;
use crate::wire::{Credit, Form, HEADER_BYTES, Plain};

impl<P: Platform> State<P> {
    #[inline(always)]
    pub(crate) fn is_early(&self, index: u32) -> bool {
        self.has_operation(index) && self.channels.operations[index].is_early
    }

    /// Decides whether a send that is about to join its peer's queue is early.
    #[inline(never)]
    pub(crate) fn queue_in_channels(&mut self, link: &P::Link, index: u32) {
        let (slot, length) = (
            self.requests[index].slot(),
            self.requests[index].status.length,
        );
        let has_operation = self.has_operation(index);
        let device = has_operation.then(|| self.channels.operations[index].device());
        if self.channels.contacts.reach(slot).early_device != device.flatten() {
            self.recall_early(slot);
        }
        if !has_operation {
            return;
        }
        self.requests[index].total = length;
        self.channels.contacts[slot].is_loop = link.is_loop(slot);
        let bytes = length.saturating_add(self.description_bytes(index) as u64);
        let cost = Credit::cost(bytes);
        let mut promised = self.channels.contacts[slot].promised;
        promised.add(cost);
        let peer = &self.peers[slot];
        let is_early = self.is_small(index)
            && self.is_packed(index)
            && bytes <= (peer.terms.frame_bytes_max - HEADER_BYTES) as u64
            && self.channels.operations[index].mark.is_none()
            && !self.requests[index].has(Flags::SYNCHRONOUS)
            && peer.queue.last().is_none_or(|last| self.is_early(last))
            && peer.credit.covers(promised)
            && !self.channels.contacts[slot].is_loop;
        if is_early {
            let contact = &mut self.channels.contacts[slot];
            (contact.promised, contact.early_device) = (promised, device.flatten());
            let operation = &mut self.channels.operations[index];
            (operation.is_early, operation.promised) = (true, cost);
            self.drive(index);
        }
    }

    /// Has a peer's early sends announced instead.
    #[inline(never)]
    pub(crate) fn recall_early(&mut self, slot: u32) {
        let mut next = self.peers[slot].queue.first();
        let has_any = |state: &Self| {
            let contact = state.channels.contacts.get(slot);
            contact.is_some_and(|contact| contact.promised.messages > 0)
        };
        while let Some(index) = next.filter(|_| has_any(self)) {
            next = some(self.requests[index].line.next);
            if self.is_early(index) {
                self.channels.operations[index].is_early = false;
                self.drive(index);
            }
        }
    }

    pub(super) fn break_promise(&mut self, index: u32) {
        let promised = core::mem::take(&mut self.channels.operations[index].promised);
        if promised.messages > 0 {
            let contact = &mut self.channels.contacts[self.requests[index].slot()];
            contact.promised.spend(promised);
        }
    }

    /// Writes the early send at the head of a queue, or says that it is not staged yet.
    #[inline(never)]
    pub(crate) fn write_early(
        &mut self,
        outlet: &mut Outlet<'_, P>,
        index: u32,
    ) -> Result<bool, Stalled> {
        let operation = &self.channels.operations[index];
        let (cost, chunk) = (operation.promised, operation.chunks.first());
        let is_filled = |chunk| self.channels.chunks[chunk].step == Step::Filled;
        if operation.stage != Stage::Draining || !chunk.is_none_or(is_filled) {
            return Ok(false);
        }
        if !self.peers[outlet.slot].credit.covers(cost) {
            // A send that was recalled has spent what this one counted on.
            self.recall_early(outlet.slot);
        } else if let Err(code) = self.write_with_envelope(outlet, index, chunk)? {
            self.fail(index, code);
        } else {
            let peer = &mut self.peers[outlet.slot];
            peer.credit.spend(cost);
            peer.eager_sent += 1;
            self.counters.sent(self.requests[index].total);
            self.break_promise(index);
            self.tell_chunks(index, Event::Passed);
            self.end_written(outlet, index);
        }
        Ok(true)
    }

    fn write_with_envelope(
        &mut self,
        outlet: &mut Outlet<'_, P>,
        index: u32,
        chunk: Option<u32>,
    ) -> Result<Result<(), Code>, Stalled> {
        let request = &self.requests[index];
        let (plain, length) = (request.plain(), request.total as usize);
        let start = plain.map_or(HEADER_BYTES + self.description_bytes(index), Plain::bytes);
        outlet.try_write(start + length, |room| {
            match plain {
                Some(plain) => plain.encode(room, |_| {}),
                None => self.encode_header(index, Form::Eager, Methods::empty(), room, |_| {}),
            }
            chunk.map_or(Ok(()), |chunk| self.read_chunk(chunk, &mut room[start..]))
        })
    }
}
