//! The end of a connection, and what that does to the peer's requests and messages.

use super::peer::{Courtesies, Life, Work};
use super::request::{Flags, Kind, Phase};
use super::{Engine, State};
use crate::link::Link;
use crate::wire::{Credit, Standing};
use crate::{Cause, Error, Event, Peer, Platform};

impl<P: Platform> Engine<P> {
    /// Ends a connection without the peer's help, and drops its unclaimed messages. Its requests
    /// finish in the next polls, except those whose buffers the peer may still be writing.
    pub fn disconnect(&mut self, peer: Peer) -> Result<(), Error> {
        self.state.peers.get(peer)?;
        let (link, state) = self.split(peer.slot);
        state.peers[peer.slot].is_forgotten = true;
        state.hang_up(link, peer.slot, Cause::Disconnected);
        state.drop_messages_from(peer.slot);
        Ok(())
    }
}

impl<P: Platform> State<P> {
    /// Closes a connection from this side. Its requests end when the link has let go.
    #[cold]
    pub(super) fn hang_up(&mut self, link: &mut P::Link, slot: u32, cause: Cause) {
        let peer = &mut self.peers[slot];
        if peer.life == Life::Open {
            (peer.life, peer.credit) = (Life::Closing(cause), Credit::default());
            self.deactivate(slot);
            link.close(slot);
        }
    }

    #[cold]
    pub(super) fn handle_closed(&mut self, slot: u32, cause: Cause) {
        let peer = &mut self.peers[slot];
        let said_bye = peer.has(Courtesies::GOT_BYE);
        let cause = match peer.life {
            Life::Closing(own) => own,
            _ if said_bye => Cause::Closed,
            _ => cause,
        };
        (peer.life, peer.credit) = (Life::Lost(cause), Credit::default());
        peer.asker.standing = Standing::empty();
        let error = Error::PeerLost {
            peer: peer.handle,
            cause,
        };
        let is_confirmed =
            peer.eager_confirmed == peer.eager_sent && (said_bye || !peer.delivered_any);
        if !is_confirmed {
            // The caller knows whom it has cut off, so that must not hide a loss that it did not choose.
            self.undelivered.take_if(|first| {
                cause != Cause::Disconnected
                    && matches!(
                        first,
                        Error::PeerLost {
                            cause: Cause::Disconnected,
                            ..
                        }
                    )
            });
            self.undelivered.get_or_insert(error);
        }
        if !matches!(cause, Cause::Closed | Cause::Disconnected) {
            peer.death_untold = true;
            self.untold_deaths += 1;
        }
        let handle = peer.handle;
        self.report(Event::Lost(handle, cause));
        self.deactivate(slot);
        self.recall_scout();
        self.cut_inflow(slot, error);
        self.fail_requests(slot, error);
        // What is left are claims, which finish before their Take has been written.
        while let Some(index) = self.peers[slot].owing.first() {
            self.set_debt(index, None);
            self.settle(index);
        }
        self.drop_messages_from(slot);
        if self.has_channels() {
            self.close_routes(slot);
        }
    }

    fn fail_requests(&mut self, slot: u32, error: Error) {
        let mut next = self.posted.queue.after(None);
        while let Some(index) = next.filter(|_| self.peers[slot].posted > 0) {
            next = self.posted.queue.after(next);
            if self.posted.queue.key(index).source() == Some(slot) {
                self.end(index, Some(error));
            }
        }
        self.for_each_unfinished(slot, |state, index| {
            let request = &mut state.requests[index];
            request.flags.remove(Flags::OFFERED);
            let has_all_bytes = request.kind == Kind::Receive
                && (request.phase == Phase::Unloading || request.moved == request.total);
            let (phase, work) = (request.phase, request.work);
            state.set_debt(index, None);
            match phase {
                Phase::Ending if work != Some(Work::Flush) => state.settle(index),
                _ if has_all_bytes && phase != Phase::Moving => {}
                _ => state.end(index, Some(error)),
            }
        });
    }

    pub(super) fn for_each_unfinished(&mut self, slot: u32, mut visit: impl FnMut(&mut Self, u32)) {
        for index in 0..self.requests.records().len() as u32 {
            if !self.peers[slot].is_transferring() {
                break;
            }
            let request = &self.requests[index];
            if request.has(Flags::COUNTED) && request.slot() == slot {
                visit(self, index);
            }
        }
    }

    /// Drops a lost peer's messages that nobody will receive. One that cannot be received stays
    /// if a whole one follows it, and fails its receive, so that nothing is skipped in silence.
    fn drop_messages_from(&mut self, slot: u32) {
        while let Some(index) = self.peers[slot].withdrawn.first() {
            self.drop_withdrawn(slot, index);
        }
        self.recall_scout_if_from(slot);
        let mut next = self.arrived.last();
        while let Some(index) = next.filter(|_| self.peers[slot].stored.messages > 0) {
            next = self.arrived.before(index);
            let message = &self.messages[index];
            if message.status.peer.slot != slot {
                continue;
            }
            if message.is_whole() && !self.peers[slot].is_forgotten {
                break;
            }
            self.arrived.remove(index);
            self.drop_message(index);
        }
    }
}
