//! The orderly close: `Leaving` and `Bye`, from either side.

use super::outbound::{Outlet, Stalled};
use super::peer::{Courtesies, Life};
use super::request::{Kind, Phase};
use super::{Engine, State};
use crate::link::Link;
use crate::wire::{Credit, Frame};
use crate::{Cause, Error, Platform};

/// How far [`Engine::close`] has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CloseState {
    /// It has not been called.
    Open,
    /// Sends and matched receives are still under way.
    Flushing,
    /// Everything has been handed to the links, and reaches the peers that go on reading.
    Flushed,
    /// Every peer has answered or is lost.
    Closed,
}

impl<P: Platform> Engine<P> {
    /// Starts an orderly close: posted receives are withdrawn, no new request is taken, and sends
    /// go on until they finish. Poll until [`close_state`](Self::close_state) has come far enough.
    pub fn close(&mut self) {
        let state = &mut self.state;
        state.is_closing = true;
        state.recall_scout();
        while let Some(index) = state.posted.queue.after(None) {
            state.end(index, Some(Error::Cancelled));
        }
        for slot in 0..state.peers.all().len() as u32 {
            state.peers[slot].express_bytes_end = 0;
            state.activate(slot);
        }
    }

    /// How far a close has come with the slowest peer.
    pub fn close_state(&self) -> CloseState {
        if !self.state.is_closing {
            return CloseState::Open;
        }
        let states = self.state.peers.all().iter().map(|peer| match peer.life {
            _ if peer.is_transferring() => CloseState::Flushing,
            Life::Lost(_) => CloseState::Closed,
            Life::Open if !peer.has(Courtesies::SENT_BYE) => CloseState::Flushing,
            _ if self.link(peer.link).is_flushed(peer.handle.slot) => CloseState::Flushed,
            _ => CloseState::Flushing,
        });
        states.min().unwrap_or(CloseState::Closed)
    }

    /// The first peer that was lost or closed without confirming every send that completed. One
    /// that this side disconnected is named only if there is no other.
    pub fn undelivered(&self) -> Option<Error> {
        self.state.undelivered
    }
}

impl<P: Platform> State<P> {
    /// The peer will match nothing more, so the sends that it has not granted fail.
    pub(super) fn handle_leaving(&mut self, slot: u32) {
        let peer = &mut self.peers[slot];
        if peer.has(Courtesies::GOT_LEAVING) {
            return;
        }
        peer.courtesies.insert(Courtesies::GOT_LEAVING);
        peer.credit = Credit::default();
        let error = peer.refusal();
        self.for_each_unfinished(slot, |state, index| {
            let request = &state.requests[index];
            let phase = request.phase;
            if request.kind == Kind::Send
                && matches!(phase, Phase::Queued | Phase::Flowing | Phase::Announced)
            {
                state.peers[slot].owes_cut |= phase == Phase::Flowing;
                state.set_debt(index, None);
                state.end(index, error);
            }
        });
    }

    pub(super) fn handle_bye(&mut self, slot: u32, read: u64) {
        self.handle_leaving(slot);
        let peer = &mut self.peers[slot];
        peer.courtesies.insert(Courtesies::GOT_BYE);
        peer.eager_confirmed = read;
        self.activate(slot);
    }

    /// Writes the frames that close a connection, each once nothing depends on what it ends.
    pub(super) fn take_leave(&mut self, outlet: &mut Outlet<'_, P>) -> Result<(), Stalled> {
        let peer = &mut self.peers[outlet.slot];
        if !(self.is_closing || peer.has(Courtesies::GOT_BYE)) || peer.receiving > 0 {
            return Ok(());
        }
        if !peer.has(Courtesies::SENT_LEAVING) {
            outlet.write(&Frame::Leaving)?;
            peer.courtesies.insert(Courtesies::SENT_LEAVING);
        }
        if !peer.has(Courtesies::SENT_BYE) && peer.sending == 0 {
            outlet.write(&Frame::Bye {
                read: peer.eager_read,
            })?;
            peer.courtesies.insert(Courtesies::SENT_BYE);
        }
        if peer
            .courtesies
            .contains(Courtesies::SENT_BYE | Courtesies::GOT_BYE)
        {
            self.hang_up(outlet.link, outlet.slot, Cause::Closed);
            outlet.has_acted = true;
        }
        Ok(())
    }
}
