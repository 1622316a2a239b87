//! The engine: its state, and the poll that drives it.
//!
//! A frame that arrives only changes records. Whatever it calls for is noted in them, and written
//! when the link has room, so incoming frames can always be drained.

mod arrival;
mod ask;
mod batch;
mod cancel;
mod closing;
mod collect;
mod ending;
mod events;
mod express;
mod gather;
mod hold;
mod inbound;
mod inflow;
mod joining;
mod loss;
pub(crate) mod outbound;
pub(crate) mod peer;
mod pending;
mod probe;
mod receive;
pub(crate) mod request;
mod scout;
mod send;
mod store;
mod transfer;

pub use closing::CloseState;
pub(crate) use peer::PeerState;
pub use pending::{Counters, Pending, Wait};
pub use request::Kind;
pub(crate) use request::{Described, Request};
pub(crate) use store::Message;

use crate::channel::KeptChannels;
use crate::collections::{Blocks, List, Slab};
use crate::link::{Link, LinkEvent, Progress};
use crate::matching::{Arrived, Posted, Queue, Shown};
use crate::{Error, Limit, Limits, Peer, Platform, Storage, Table, Time};
use events::Events;
use outbound::Occasion;
use peer::Peers;
use scout::Scout;

/// One of an engine's links.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkId(u32);

/// Sends and receives tagged messages for one owner.
///
/// The owner posts requests, calls [`poll`](Self::poll) until they finish, and collects each
/// exactly once, which gives its buffer back. Posting may write to a link but never reads from
/// one. After any call, poll until [`Progress::Idle`] before sleeping. No caller's code runs
/// inside the engine, other than the [`Platform`]'s.
pub struct Engine<P: Platform> {
    links: P::Table<P::Link>,
    pub(crate) state: State<P>,
}

/// All of the engine but its links, so that it can change while a link lends a frame.
pub(crate) struct State<P: Platform> {
    pub(crate) limits: Limits,
    /// Before the requests, because a device that is dropped waits for the copies on their buffers.
    pub(crate) channels: KeptChannels<P>,
    pub(crate) peers: Peers<P>,
    /// Peers that may have something to write.
    active: List,
    events: Events<P>,
    pub(crate) requests: Slab<P, Request<P::Buffer>>,
    /// Watched requests that have finished, in that order: those with tokens, and those that signal.
    finished: [List<{ request::LINE }>; 2],
    descriptions: Slab<P, Described>,
    pub(crate) messages: Slab<P, Message>,
    pub(crate) blocks: Blocks<P>,
    posted: Posted<P>,
    arrived: Arrived<P>,
    shown: Shown<P>,
    scout: Scout,
    pub(crate) counters: Counters,
    is_closing: bool,
    untold_deaths: u32,
    undelivered: Option<Error>,
}

impl<P: Platform> Engine<P> {
    /// An engine with no links, devices or peers. Peers should not be able to guess `seed`.
    pub fn new(storage: Storage<P>, seed: u64) -> Self {
        let limits = storage.limits;
        let state = State {
            limits,
            channels: storage.channels,
            peers: Peers(storage.peers),
            active: List::default(),
            events: Events::new(storage.events),
            requests: Slab::new(storage.requests, limits.requests),
            finished: Default::default(),
            descriptions: Slab::new(storage.descriptions, limits.descriptions),
            messages: Slab::new(storage.messages, limits.messages() as u32),
            blocks: Blocks(Slab::new(storage.blocks, limits.blocks() as u32)),
            posted: Posted::new(Queue::new(storage.posted, storage.posted_buckets, seed)),
            arrived: Queue::new(storage.arrived, storage.arrived_buckets, seed),
            shown: Queue::new(storage.shown, storage.shown_buckets, seed),
            scout: Scout::new(seed),
            counters: Counters::default(),
            is_closing: false,
            untold_deaths: 0,
            undelivered: None,
        };
        Self {
            links: storage.links,
            state,
        }
    }

    /// The limits that it was built with.
    pub fn limits(&self) -> Limits {
        self.state.limits
    }

    /// Adds a link, which has no peers yet.
    pub fn add_link(&mut self, link: P::Link) -> Result<LinkId, Error> {
        let id = LinkId(self.links.items().len() as u32);
        self.check_room_for_link()?;
        let pushed = self.links.push(link);
        pushed.map(|()| id).or(Err(Error::BadLimit(Limit::Links)))
    }

    /// Whether [`add_link`](Self::add_link) would take another.
    pub fn check_room_for_link(&self) -> Result<(), Error> {
        let (limit, capacity) = (Limit::Links, self.state.limits.links);
        let has_room = self.links.items().len() < capacity as usize;
        has_room
            .then_some(())
            .ok_or(Error::Full { limit, capacity })
    }

    /// The link that reaches a peer.
    pub fn link_of(&self, peer: Peer) -> Result<LinkId, Error> {
        Ok(self.state.peers.get(peer)?.link)
    }

    /// One of this engine's links.
    #[inline]
    pub fn link(&self, id: LinkId) -> &P::Link {
        &self.links.items()[id.0 as usize]
    }

    /// One of this engine's links, to connect peers or to prepare a sleep.
    #[inline]
    pub fn link_mut(&mut self, id: LinkId) -> &mut P::Link {
        &mut self.links.items_mut()[id.0 as usize]
    }

    /// Reads, matches, copies and writes, for a bounded time for each ready peer. Losing a peer
    /// also takes one pass over the tables.
    #[inline]
    pub fn poll(&mut self, now: Time) -> Progress {
        let mut progress = Progress::IDLE;
        let mut is_busy = false;
        let links = self.links.items_mut().iter_mut();
        for link in links.filter(|link| !link.is_dormant()) {
            progress = progress.and(link.poll(now));
            while let Some(slot) = link.next_ready() {
                is_busy |= self.state.read_frames(link, slot);
            }
            is_busy |= self.state.take_link_events(link);
        }
        if self.state.has_operations() {
            is_busy |= self.state.poll_channels();
        }
        let mut next = self.state.active_after(None);
        while let Some(slot) = next {
            next = self.state.active_after(Some(slot));
            is_busy |= self.give_turn(slot, Occasion::Poll);
        }
        if is_busy { Progress::Busy } else { progress }
    }

    /// The link of the peer in `slot`, and the state beside it.
    #[inline(always)]
    fn split(&mut self, slot: u32) -> (&mut P::Link, &mut State<P>) {
        let link = self.state.peers[slot].link;
        (
            &mut self.links.items_mut()[link.0 as usize],
            &mut self.state,
        )
    }
}

impl<P: Platform> State<P> {
    #[inline(always)]
    pub(crate) fn take_link_events(&mut self, link: &mut P::Link) -> bool {
        let mut any = false;
        while let Some(event) = link.next_event() {
            any = true;
            self.handle_link_event(event);
        }
        any
    }

    #[inline(never)]
    fn handle_link_event(&mut self, event: LinkEvent<P::Buffer>) {
        match event {
            LinkEvent::Moved {
                id,
                buffer,
                finished,
            } => match self.is_chunk_move(id) {
                true => self.handle_chunk_moved(id, buffer, finished),
                false => self.handle_moved(id, buffer, finished),
            },
            LinkEvent::Closed { slot, cause } => self.handle_closed(slot, cause),
        }
    }
}
