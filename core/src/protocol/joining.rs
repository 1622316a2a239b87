//! Adding peers, and their first frames.

use super::peer::{Courtesies, Life, PeerState};
use super::{Engine, LinkId, State};
use crate::link::Link;
use crate::wire::{Credit, VERSION};
use crate::{Error, Event, Limit, Peer, Platform, Table, Violation};

impl<P: Platform> Engine<P> {
    /// Adds a peer that `link` will reach, now or later, in the slot of the handle returned. Slots
    /// are given out in order from 0, and then those of lost peers are reused.
    pub fn add_peer(&mut self, link: LinkId) -> Result<Peer, Error> {
        let terms = self.link(link).terms();
        let state = &mut self.state;
        if state.is_closing {
            return Err(Error::Closing);
        }
        let full = Error::Full {
            limit: Limit::Peers,
            capacity: state.limits.peers,
        };
        let peers = &mut state.peers.0;
        let mut handle = Peer {
            slot: peers.items().len() as u32,
            generation: 0,
        };
        if handle.slot < state.limits.peers {
            peers
                .push(PeerState::new(handle, link, terms))
                .or(Err(full))?;
        } else {
            let vacant = peers.items_mut().iter_mut().filter(|peer| {
                matches!(peer.life, Life::Lost(_))
                    && !peer.is_transferring()
                    && peer.stored.messages == 0
            });
            let peer = vacant
                .min_by_key(|peer| peer.handle.generation)
                .ok_or(full)?;
            handle = Peer {
                generation: peer.handle.generation.wrapping_add(1),
                ..peer.handle
            };
            state.untold_deaths -= u32::from(peer.death_untold);
            *peer = PeerState::new(handle, link, terms);
        }
        state.activate(handle.slot);
        Ok(handle)
    }

    /// Has another link reach a peer, and says whether it could: only until the first frame to or
    /// from the peer, which neither link may have reported closed.
    pub fn reroute(&mut self, peer: Peer, link: LinkId) -> bool {
        let terms = self.link(link).terms();
        let is_unspoken = |it: &PeerState| it.life == Life::Open && it.courtesies.is_empty();
        let can = self.state.peers.get(peer).is_ok_and(is_unspoken);
        if can {
            let fresh = PeerState::new(peer, link, terms);
            let state = &mut self.state.peers[peer.slot];
            (state.link, state.terms) = (link, terms);
            if !self.state.is_closing {
                state.express_bytes_end = fresh.express_bytes_end;
            }
            self.state.activate(peer.slot);
        }
        can
    }

    /// Keeps a peer that has no connection yet from costing polls any time. A send to it undoes
    /// this. Call [`unpark`](Self::unpark) when its link has connected, or nobody greets it.
    pub fn park(&mut self, peer: Peer) {
        if self.state.peers.get(peer).is_ok() {
            self.state.deactivate(peer.slot);
        }
    }

    /// Gives a [parked](Self::park) peer its turns again.
    pub fn unpark(&mut self, peer: Peer) {
        if self.state.peers.get(peer).is_ok() {
            self.state.activate(peer.slot);
        }
    }

    /// Whether a send to a peer is unfinished, or a posted request could take a message from it.
    pub fn is_awaited(&self, peer: Peer) -> bool {
        let is_awaited = |peer: &PeerState| {
            peer.sending > 0 || peer.posted > 0 || self.state.posted.has_any_source()
        };
        self.state.peers.get(peer).is_ok_and(is_awaited)
    }

    /// Whether a peer's first frame has arrived, or why it is gone.
    pub fn has_joined(&self, peer: Peer) -> Result<bool, Error> {
        let peer = self.state.peers.get(peer)?;
        peer.loss().map_or(Ok(peer.has(Courtesies::GOT_HELLO)), Err)
    }

    /// Whether a peer's first frame has arrived, even if it has been lost since.
    pub fn has_ever_joined(&self, peer: Peer) -> bool {
        self.state
            .peers
            .get(peer)
            .is_ok_and(|peer| peer.has(Courtesies::GOT_HELLO))
    }

    /// Every peer that is connected, or is being connected.
    pub fn peers(&self) -> impl Iterator<Item = Peer> {
        let peers = self.state.peers.all().iter();
        peers
            .filter(|peer| peer.loss().is_none())
            .map(|peer| peer.handle)
    }
}

impl<P: Platform> State<P> {
    pub(super) fn handle_hello(
        &mut self,
        slot: u32,
        version: u32,
        credit: Credit,
        has_channels: bool,
    ) -> Result<(), Violation> {
        if version != VERSION {
            return Err(Violation::Version);
        }
        let peer = &mut self.peers[slot];
        peer.courtesies.insert(Courtesies::GOT_HELLO);
        peer.courtesies.set(Courtesies::HAS_CHANNELS, has_channels);
        (peer.credit, peer.blocks_max) = (credit, credit.blocks);
        let handle = peer.handle;
        self.report(Event::Joined(handle));
        self.activate(slot);
        Ok(())
    }
}
