//! Withdrawing requests, and taking buffers back early.

use super::peer::Work;
use super::request::{Debt, Flags, Kind, Phase};
use super::{Engine, State};
use crate::link::Link;
use crate::{Error, Platform, RequestId, Violation};

impl<P: Platform> Engine<P> {
    /// Asks to withdraw a request. It still has to be collected, and ends in one of three ways:
    /// with [`Error::Cancelled`] and no trace, as it would have anyway, or with the loss of its
    /// peer. A send that the peer knows of needs the peer to poll.
    pub fn cancel(&mut self, id: RequestId) -> Result<(), Error> {
        let state = &mut self.state;
        let index = state.owned(id)?;
        let request = &mut state.requests[index];
        let was_cancelling = request.has(Flags::CANCELLING);
        match request.phase {
            Phase::Queued | Phase::Announced if was_cancelling => {}
            Phase::Queued if request.has(Flags::SHOWN) => {
                request.flags.insert(Flags::CANCELLING);
                state.set_work(index, Some(Work::Retract));
            }
            Phase::Posted | Phase::Queued => state.end(index, Some(Error::Cancelled)),
            Phase::Announced => {
                request.flags.insert(Flags::CANCELLING);
                state.set_debt(index, Some(Debt::Cancel));
            }
            _ => {}
        }
        Ok(())
    }

    /// Cancels a send or a receive, and lets [`take`](Self::take) return its buffer as soon as that
    /// is safe, without waiting for the peer's answer. If it then ends with [`Error::Abandoned`], a
    /// receive has lost its message, and a send's message may arrive, fail or vanish.
    pub fn abandon(&mut self, id: RequestId) -> Result<(), Error> {
        self.cancel(id)?;
        let request = &self.state.requests[id.slot];
        if request.phase == Phase::Finished || matches!(request.kind, Kind::Probe | Kind::Claim) {
            return Ok(());
        }
        let (index, slot) = (id.slot, request.slot());
        let (link, state) = self.split(slot);
        let request = &mut state.requests[index];
        request.flags.insert(Flags::ABANDONED);
        match (request.phase, request.kind) {
            (Phase::Announced, _) => {
                if request.has(Flags::OFFERED) && link.revoke(slot, request.buffer_mut()) {
                    request.flags.remove(Flags::OFFERED);
                }
            }
            (Phase::Queued | Phase::Ending, _) => {}
            (Phase::Flowing, Kind::Send) => {
                state.peers[slot].owes_cut = true;
                state.end(index, Some(Error::Abandoned));
            }
            (phase, _) => {
                if phase == Phase::Moving {
                    link.abort(slot, id);
                }
                state.give_up(index, Error::Abandoned);
            }
        }
        self.flush_if_active(slot);
        Ok(())
    }
}

impl<P: Platform> State<P> {
    /// Withdraws an announced message, unless it has been matched.
    pub(super) fn handle_cancel(&mut self, slot: u32, send: RequestId) {
        if let Some(index) = self.arrived.by_ticket(slot, send.to_bits())
            && !self.messages[index].is_eager()
        {
            self.unlist(index);
            self.peers[slot]
                .withdrawn
                .push(self.messages.records_mut(), index);
            self.activate(slot);
        }
    }

    /// Frees a withdrawn message, once its sender has been told or is lost.
    pub(super) fn drop_withdrawn(&mut self, slot: u32, index: u32) {
        self.peers[slot]
            .withdrawn
            .remove(self.messages.records_mut(), index);
        self.drop_message(index);
    }

    /// Ends a send whose message the receiver has dropped.
    pub(super) fn handle_refusal(
        &mut self,
        slot: u32,
        send: RequestId,
        error: Error,
    ) -> Result<(), Violation> {
        if let Some(index) = self.answerable(slot, send)? {
            self.set_debt(index, None);
            self.end(index, Some(error));
        }
        Ok(())
    }
}
