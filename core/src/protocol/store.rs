//! Messages that are kept at the receiver, and the credit that pays for their room.

use super::State;
use crate::collections::{BLOCK_BYTES, Blocks, Chain, Linked, Links, NONE, blocks_for, some};
use crate::description::ENCODED_BYTES_MAX;
use crate::link::{Method, Methods, Offer};
use crate::wire::Credit;
use crate::{Description, Platform, RequestId, Status, Violation};

/// A plain payload of up to this length is kept in its record, which saves two cache lines.
pub(super) const TINY_BYTES_MAX: usize = 16;

pub(crate) struct Message {
    links: Links,
    /// Its method is `Eager` if its payload is stored, and otherwise it is only announced.
    pub(super) status: Status,
    pub(super) send: RequestId,
    pub(super) offered: Methods,
    /// The sender will never finish its payload.
    pub(super) is_cut: bool,
    /// Its whole payload is in `tiny`, and its chain is empty.
    pub(super) is_tiny: bool,
    pub(super) tiny: [u8; TINY_BYTES_MAX],
    pub(super) description_bytes: u16,
    /// The description, and then the payload so far or the offer's token.
    pub(crate) chain: Chain,
    /// The credit that it took, besides one message.
    pub(super) blocks: u32,
    /// The request that has matched it. With none, it is in the matcher.
    pub(super) owner: u32,
}

impl Message {
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn new(status: Status, blocks: u32) -> Self {
        Self {
            links: Links::default(),
            status,
            send: RequestId::from_bits(u64::MAX),
            offered: Methods::empty(),
            is_cut: false,
            is_tiny: false,
            tiny: [0; _],
            description_bytes: 0,
            chain: Chain::default(),
            blocks,
            owner: NONE,
        }
    }

    #[inline(always)]
    pub(super) fn cost(&self) -> Credit {
        Credit {
            messages: 1,
            blocks: self.blocks,
        }
    }

    #[inline]
    pub(super) fn is_eager(&self) -> bool {
        self.status.method == Method::Eager
    }

    #[inline]
    pub(super) fn body_bytes(&self) -> usize {
        self.chain.bytes() - usize::from(self.description_bytes)
    }

    /// Whether it can be received with no more help from its sender.
    #[inline]
    pub(crate) fn is_whole(&self) -> bool {
        self.is_tiny || self.is_eager() && self.body_bytes() as u64 == self.status.length
    }

    /// Not inlined, so that only probes and claims pay for its room on the stack.
    #[inline(never)]
    pub(super) fn describe<P: Platform>(&self, blocks: &Blocks<P>, into: &mut Description) {
        let mut room = [0; ENCODED_BYTES_MAX];
        let bytes = &mut room[..self.description_bytes.into()];
        blocks.copy(&self.chain, bytes);
        into.decode(bytes);
    }
}

impl Default for Message {
    fn default() -> Self {
        Self::new(Status::BLANK, 0)
    }
}

impl Linked<0> for Message {
    fn links(&mut self) -> &mut Links {
        &mut self.links
    }
}

impl Credit {
    /// The cost of one message with `bytes` to store.
    #[inline]
    pub(crate) fn cost(bytes: u64) -> Self {
        Self {
            messages: 1,
            blocks: blocks_for(bytes).try_into().unwrap_or(u32::MAX),
        }
    }

    /// [`cost`](Self::cost), for the fast paths.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn small_cost(bytes: u32) -> Self {
        Self {
            messages: 1,
            blocks: u64::from(bytes).div_ceil(BLOCK_BYTES as u64) as u32,
        }
    }

    #[inline]
    pub(crate) fn covers(self, cost: Self) -> bool {
        self.messages >= cost.messages && self.blocks >= cost.blocks
    }

    #[inline]
    pub(crate) fn add(&mut self, more: Self) {
        self.messages = self.messages.saturating_add(more.messages);
        self.blocks = self.blocks.saturating_add(more.blocks);
    }

    #[inline]
    pub(crate) fn spend(&mut self, cost: Self) {
        self.messages -= cost.messages;
        self.blocks -= cost.blocks;
    }
}

impl<P: Platform> State<P> {
    /// The room that each peer has here.
    #[inline]
    pub(super) fn allowance(&self) -> Credit {
        Credit {
            messages: self.limits.unexpected_messages,
            blocks: self.limits.blocks_per_peer(),
        }
    }

    /// Whether enough room has come free to be worth a frame to a sender that is not waiting.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn is_credit_due(&self, slot: u32) -> bool {
        let (freed, allowance) = (self.peers[slot].freed, self.allowance());
        freed.messages > allowance.messages / 4 || freed.blocks > allowance.blocks / 4
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn refund(&mut self, slot: u32, cost: Credit) {
        self.peers[slot].freed.add(cost);
        if self.is_credit_due(slot) {
            self.activate(slot);
        }
    }

    /// Keeps a message that has no bytes yet, if its sender had the credit.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn store(&mut self, message: Message) -> Result<u32, Violation> {
        let (slot, cost) = (message.status.peer.slot, message.cost());
        let mut room = self.allowance();
        room.spend(self.peers[slot].stored);
        if !room.covers(cost) {
            return Err(Violation::Overdrawn);
        }
        self.peers[slot].stored.add(cost);
        let index = self.messages.take();
        self.messages[index] = message;
        Ok(index)
    }

    /// Takes a message that its sender has withdrawn out of matching. The scout may have found it
    /// while it was still held.
    pub(super) fn unlist(&mut self, index: u32) {
        self.recall_scout_if_taken(self.arrived.key(index));
        self.arrived.remove(index);
    }

    /// Frees a message that is in no list and has no owner, and drops any bytes still to come.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn drop_message(&mut self, index: u32) {
        let message = &mut self.messages[index];
        let (slot, cost) = (message.status.peer.slot, message.cost());
        self.blocks.clear(&mut message.chain);
        self.messages.release(index);
        let peer = &mut self.peers[slot];
        peer.stored.spend(cost);
        if let Some(inflow) = &mut peer.inflow {
            inflow.forget(index);
        }
        self.refund(slot, cost);
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(crate) fn drop_message_of(&mut self, request: u32) {
        if let Some(message) = some(self.requests[request].message) {
            self.requests[request].message = NONE;
            self.drop_message(message);
        }
    }

    /// The offer of the announced or held message that a receive has matched.
    pub(super) fn offer_for(&self, request: u32) -> Offer {
        let mut offer = Offer {
            methods: self.requests[request].offered,
            ..Offer::default()
        };
        if let Some(message) = some(self.requests[request].message) {
            let chain = &self.messages[message].chain;
            self.blocks.read(chain, chain.bytes(), |_, piece| {
                let fits = offer.token.extend_from_slice(piece).is_ok();
                debug_assert!(fits);
            });
        }
        offer
    }
}
