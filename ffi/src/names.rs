//! Handles for what an endpoint's own tables hold: peers, requests, claims and links.

use tensorway::link::LinkIndex;
use tensorway::{Peer, RequestId};

use crate::connection::tw_peer;

/// No slot has this bit, so flipping it makes zero a handle of no peer.
const PEER_MARK: u64 = 1 << 31;

#[inline]
pub(crate) fn name_peer(peer: Peer) -> tw_peer {
    peer.to_bits() ^ PEER_MARK
}

#[inline]
pub(crate) fn find_peer(peer: tw_peer) -> Peer {
    Peer::from_bits(peer ^ PEER_MARK)
}

/// Turns one endpoint's ids into handles and back. The engine checks an id's slot and generation,
/// so scrambling both makes it refuse zero, claims for requests, and other endpoints' handles too.
#[derive(Clone, Copy)]
pub(crate) struct Names(u64);

impl Names {
    /// No slot has any of these bits.
    const REQUEST: u64 = 1 << 31;
    const CLAIM: u64 = 1 << 30;
    const LINK: u64 = 1 << 29;

    pub fn new(serial: u32) -> Self {
        Self(u64::from(serial.wrapping_mul(0x9e37_79b9)) << 32 | Self::REQUEST)
    }

    #[inline]
    pub fn of_claims(self) -> Self {
        Self(self.0 | Self::CLAIM)
    }

    #[inline]
    pub fn name(self, id: RequestId) -> u64 {
        id.to_bits() ^ self.0
    }

    #[inline]
    pub fn find(self, handle: u64) -> RequestId {
        RequestId::from_bits(handle ^ self.0)
    }

    pub fn name_link(self, index: LinkIndex) -> u64 {
        u64::from(index.0) ^ self.0 ^ Self::LINK
    }

    pub fn find_link(self, handle: u64) -> Option<LinkIndex> {
        (handle ^ self.0 ^ Self::LINK)
            .try_into()
            .ok()
            .map(LinkIndex)
    }
}
