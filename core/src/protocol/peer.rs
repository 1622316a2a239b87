//! What the engine keeps for each peer.

use core::ops::{Index, IndexMut};

use super::ask::Asker;
use super::hold::Holder;
use super::inflow::Inflow;
use super::request::{Kind, LINE, OWING, WORK};
use super::{LinkId, State};
use crate::collections::{Linked, Links, List, some};
use crate::link::Terms;
use crate::wire::{Credit, PLAIN_BYTES_MAX};
use crate::{Cause, Error, Peer, Platform, Table};

/// The lists in which requests wait for their peer's turn at the link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Work {
    /// Receives that wait for the link to accept a move.
    Accept,
    /// Sends with granted chunks to write.
    Chunk,
    /// Shown sends that wait for leave to be withdrawn.
    Retract,
    /// Sends whose frames are all written, and have yet to leave the link.
    Flush,
}

bitflags::bitflags! {
    /// Which of the frames that open and close a connection have passed.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(crate) struct Courtesies: u8 {
        const SENT_HELLO = 1;
        const GOT_HELLO = 1 << 1;
        const SENT_LEAVING = 1 << 2;
        const GOT_LEAVING = 1 << 3;
        const SENT_BYE = 1 << 4;
        const GOT_BYE = 1 << 5;
        /// Its `Hello` said that it takes the frames of the device channels.
        const HAS_CHANNELS = 1 << 6;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Life {
    Open,
    /// The link has been told to close, and has not yet said that it has.
    Closing(Cause),
    Lost(Cause),
}

pub(crate) struct PeerState {
    pub(crate) handle: Peer,
    pub(crate) link: LinkId,
    pub(crate) terms: Terms,
    /// Messages shorter than this fit one plain frame. Zero once this side is closing.
    pub(crate) express_bytes_end: u32,
    pub(crate) life: Life,
    pub(crate) courtesies: Courtesies,
    /// Whether it is in the engine's list of peers that have something to write.
    pub(crate) is_active: bool,
    links: Links,

    /// What this side may still send without a match. Zero whenever sends are not welcome.
    pub(crate) credit: Credit,
    /// All the room for bytes that the peer has.
    pub(crate) blocks_max: u32,
    /// Sends that have not gone out, oldest first.
    pub(crate) queue: List<LINE>,
    /// The eager message under way has lost its buffer, and the peer has yet to hear.
    pub(crate) owes_cut: bool,
    /// Alternates, so that neither envelopes nor chunks keep the link to themselves. A turn that
    /// found no room does not count, or the one after an idle poll could write after all.
    pub(crate) chunks_first: bool,
    pub(super) holder: Holder,

    /// Room that the peer's stored messages take.
    pub(crate) stored: Credit,
    /// Room that has come free, and that the peer has not been given back.
    pub(crate) freed: Credit,
    /// How many posted receives name it.
    pub(crate) posted: u32,
    pub(super) inflow: Option<Inflow>,
    /// Small receives into host memory, which finish in this order.
    pub(crate) order: List<LINE>,
    /// Stored messages whose withdrawal has yet to be confirmed.
    pub(crate) withdrawn: List,
    pub(super) asker: Asker,

    pub(crate) owing: List<OWING>,
    pub(crate) work: [List<WORK>; 4],
    pub(crate) sending: u32,
    pub(crate) receiving: u32,

    /// Eager messages written, read, and read by the peer when it said goodbye.
    pub(crate) eager_sent: u64,
    pub(crate) eager_read: u64,
    pub(crate) eager_confirmed: u64,
    /// Whether a send that took the slow path has completed.
    pub(crate) delivered_any: bool,
    /// It died, and neither an event nor a wait has said so.
    pub(crate) death_untold: bool,
    /// The caller wants none of its messages any more.
    pub(crate) is_forgotten: bool,
}

impl PeerState {
    pub(crate) fn new(handle: Peer, link: LinkId, terms: Terms) -> Self {
        Self {
            handle,
            link,
            terms,
            express_bytes_end: (terms.frame_bytes_max - PLAIN_BYTES_MAX)
                .min(terms.small_bytes_max.min(1 << 30) as usize)
                as u32
                + 1,
            life: Life::Open,
            courtesies: Courtesies::empty(),
            is_active: false,
            links: Links::default(),
            credit: Credit::default(),
            blocks_max: 0,
            queue: List::default(),
            owes_cut: false,
            chunks_first: false,
            holder: Holder::default(),
            stored: Credit::default(),
            freed: Credit::default(),
            posted: 0,
            inflow: None,
            order: List::default(),
            withdrawn: List::default(),
            asker: Asker::default(),
            owing: List::default(),
            work: Default::default(),
            sending: 0,
            receiving: 0,
            eager_sent: 0,
            eager_read: 0,
            eager_confirmed: 0,
            delivered_any: false,
            death_untold: false,
            is_forgotten: false,
        }
    }

    pub(crate) fn unfinished(&mut self, kind: Kind) -> &mut u32 {
        if kind == Kind::Send {
            &mut self.sending
        } else {
            &mut self.receiving
        }
    }

    /// Whether any send to it or matched receive from it is unfinished.
    #[inline]
    pub(crate) fn is_transferring(&self) -> bool {
        self.sending + self.receiving > 0
    }

    #[inline]
    pub(crate) fn has(&self, courtesies: Courtesies) -> bool {
        self.courtesies.intersects(courtesies)
    }

    /// Why nothing more will come from it, if that is so.
    #[inline]
    pub(crate) fn loss(&self) -> Option<Error> {
        match self.life {
            Life::Open => None,
            Life::Closing(cause) | Life::Lost(cause) => Some(Error::PeerLost {
                peer: self.handle,
                cause,
            }),
        }
    }

    /// Why nothing more may be sent to it, if that is so.
    pub(crate) fn refusal(&self) -> Option<Error> {
        let left = self.has(Courtesies::GOT_LEAVING | Courtesies::GOT_BYE);
        self.loss().or(left.then_some(Error::PeerLost {
            peer: self.handle,
            cause: Cause::Closed,
        }))
    }
}

impl Linked<0> for PeerState {
    fn links(&mut self) -> &mut Links {
        &mut self.links
    }
}

/// The peers, by slot.
pub(crate) struct Peers<P: Platform>(pub P::Table<PeerState>);

impl<P: Platform> Peers<P> {
    /// Every one that has ever had a slot, in the order of those.
    #[inline]
    pub fn all(&self) -> &[PeerState] {
        self.0.items()
    }

    #[inline]
    pub fn get(&self, peer: Peer) -> Result<&PeerState, Error> {
        let state = self.0.items().get(peer.slot as usize);
        state
            .filter(|state| state.handle == peer)
            .ok_or(Error::StalePeer(peer))
    }
}

impl<P: Platform> Index<u32> for Peers<P> {
    type Output = PeerState;

    #[inline]
    fn index(&self, slot: u32) -> &PeerState {
        &self.0.items()[slot as usize]
    }
}

impl<P: Platform> IndexMut<u32> for Peers<P> {
    #[inline]
    fn index_mut(&mut self, slot: u32) -> &mut PeerState {
        &mut self.0.items_mut()[slot as usize]
    }
}

impl<P: Platform> State<P> {
    /// Has the next poll look for something to write to a peer.
    #[inline]
    pub(crate) fn activate(&mut self, slot: u32) {
        let peer = &mut self.peers[slot];
        if !peer.is_active && peer.life == Life::Open {
            peer.is_active = true;
            self.active.push(self.peers.0.items_mut(), slot);
        }
    }

    pub(crate) fn deactivate(&mut self, slot: u32) {
        if core::mem::take(&mut self.peers[slot].is_active) {
            self.active.remove(self.peers.0.items_mut(), slot);
        }
    }

    /// The active peer after `slot`, or the first one.
    #[inline]
    pub(crate) fn active_after(&self, slot: Option<u32>) -> Option<u32> {
        slot.map_or(self.active.first(), |slot| {
            some(self.peers[slot].links.next)
        })
    }
}
