//! The one way in which requests end: their work stops, they wait their turn, and they finish.

use super::State;
use super::request::{Flags, Kind, Phase, Request};
use crate::collections::{NONE, some};
use crate::{Error, Platform};

impl<P: Platform> State<P> {
    /// Decides a request's outcome, and stops all work on it. An `error` replaces any that was
    /// known from the envelope.
    pub(crate) fn end(&mut self, index: u32, error: Option<Error>) {
        self.stop(index, error);
        self.settle(index);
    }

    /// All of [`end`](Self::end) but the finishing.
    pub(crate) fn stop(&mut self, index: u32, error: Option<Error>) {
        let request = &mut self.requests[index];
        request.flags.insert(Flags::ELABORATE);
        request.error = error.or(request.error);
        match (
            core::mem::replace(&mut request.phase, Phase::Ending),
            request.kind,
        ) {
            (Phase::Posted, _) => self.unpost(index),
            (Phase::Queued | Phase::Flowing, Kind::Send) => self.dequeue(index),
            (Phase::Flowing, _) => self.discard_inflow(self.requests[index].slot()),
            _ => {}
        }
        if self.requests[index].has(Flags::COUNTED) {
            self.set_work(index, None);
        }
        self.drop_message_of(index);
    }

    /// Finishes an ending request if nothing holds it back, and then those that waited for it.
    pub(crate) fn settle(&mut self, index: u32) {
        if self.has_operation(index) {
            return self.drive(index);
        }
        let is_ready = |request: &Request<P::Buffer>| {
            request.phase == Phase::Ending
                && (request.debt, request.work) == (None, None)
                && !request.has(Flags::LENT)
        };
        let request = &self.requests[index];
        if !is_ready(request) {
            return;
        }
        if !request.has(Flags::ORDERED) {
            return self.finish(index);
        }
        let slot = request.slot();
        while let Some(first) = self.peers[slot].order.first()
            && is_ready(&self.requests[first])
        {
            self.peers[slot]
                .order
                .remove(self.requests.records_mut(), first);
            self.finish(first);
        }
    }

    #[inline(always)]
    pub(crate) fn finish(&mut self, index: u32) {
        let request = &mut self.requests[index];
        request.phase = Phase::Finished;
        if request.has(Flags::COUNTED | Flags::DETACHED | Flags::WATCHED) {
            self.hand_over(index);
        }
    }

    #[inline(never)]
    pub(crate) fn hand_over(&mut self, index: u32) {
        let request = &mut self.requests[index];
        if request.has(Flags::COUNTED) {
            request.flags.remove(Flags::COUNTED | Flags::ORDERED);
            let peer = &mut self.peers[request.slot()];
            *peer.unfinished(request.kind) -= 1;
            peer.delivered_any |= request.kind == Kind::Send && request.error.is_none();
            // With nothing more to tell, it is collected as quickly as a plain message.
            if request.error.is_none() && request.described == NONE {
                request.flags.remove(Flags::ELABORATE | Flags::SYNCHRONOUS);
                request.moved = 0;
            }
        }
        if request.has(Flags::DETACHED) {
            self.free(index);
        } else if request.has(Flags::WATCHED) {
            let list = request.finished_list();
            self.finished[list].push(self.requests.records_mut(), index);
        }
    }

    /// Frees a finished request that is in no list, and drops its buffer.
    pub(crate) fn free(&mut self, index: u32) {
        self.release(index);
        self.requests[index].buffer = None;
    }

    /// Frees a record, but leaves its buffer for the caller to take at once.
    pub(crate) fn release(&mut self, index: u32) {
        self.drop_description_of(index);
        let request = self.requests.release(index);
        (request.error, request.moved) = (None, 0);
        request.retire();
    }

    #[inline]
    pub(crate) fn drop_description_of(&mut self, index: u32) {
        if let Some(described) = some(self.requests[index].described) {
            self.requests[index].described = NONE;
            self.descriptions.release(described);
        }
    }
}
