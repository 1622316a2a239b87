//! The link: its connections, and sleeping.

mod ending;
mod engine;
mod joining;
mod polling;

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::epoll::{self, EventData, EventFlags};
use tensorway_core::link::LinkEvent;
use tensorway_core::{Cause, Time};

use crate::connection::{Connection, Reach};
use crate::memory::{Addressable, ForkGuard, check_room};
use crate::moves::{self, Events};
use crate::pair::{Frames, MOVES_MAX};
use crate::setup::{Greeting, Identity};
use crate::sync::bell;
use crate::sync::ring::Shape;

/// The largest message that travels with its envelope.
pub const SMALL_BYTES_MAX: u32 = 256 << 10;

/// The same for a posted buffer in mappable memory: what fits one frame.
pub const MAPPABLE_SMALL_BYTES_MAX: u32 = Frames::FRAME_BYTES_MAX as u32;

/// A peer is watched after this many frames. One that sends less between sleeps rings each time,
/// which is cheaper than the barrier that ends a watch.
const WATCH_AFTER: u32 = 4;
const ALARM: u64 = u64::MAX;

enum Port<B> {
    Vacant,
    Greeting(Greeting),
    Connected(Box<Connection<B>>),
}

/// Reaches processes on this host through shared memory.
///
/// To sleep: call [`prepare_sleep`](Self::prepare_sleep), poll the engine once more, and if it is
/// idle wait until this link's descriptor is readable. Then call [`wake`](Self::wake).
pub struct ShmLink<B: Addressable> {
    ports: Box<[Port<B>]>,
    /// The slots that each poll looks at. The others ring first.
    polled: Vec<u32>,
    /// How many of them this round has named.
    named: usize,
    events: Events<B>,
    me: Identity,
    guard: ForkGuard,
    epoll: OwnedFd,
    next_tick: Time,
    watch_after: u32,
    /// Whether a sleep has been prepared.
    is_dozing: bool,
    is_crowded: bool,
}

impl<B: Addressable> ShmLink<B> {
    /// A link for peers with slots below `peers`.
    pub fn new(peers: u32) -> io::Result<Self> {
        let (me, epoll) = (
            Identity::new()?,
            epoll::create(epoll::CreateFlags::CLOEXEC)?,
        );
        // Edge-triggered, so that the alarm's count never has to be read.
        epoll::add(
            &epoll,
            &me.alarm,
            EventData::new_u64(ALARM),
            EventFlags::IN | EventFlags::ET,
        )?;
        check_room(Self::bytes(peers))?;
        Ok(Self {
            ports: (0..peers).map(|_| Port::Vacant).collect(),
            polled: Vec::with_capacity(peers as usize),
            named: 0,
            events: Events::with_capacity(Self::events_max(peers)),
            me,
            guard: ForkGuard::new()?,
            epoll,
            next_tick: Time(0),
            watch_after: WATCH_AFTER,
            is_dozing: false,
            is_crowded: false,
        })
    }

    fn events_max(peers: u32) -> usize {
        peers as usize * (2 * MOVES_MAX + 1)
    }

    /// The most private memory that a link for `peers` takes. Each connection also maps
    /// [`PAIR_BYTES`](crate::PAIR_BYTES).
    pub fn bytes(peers: u32) -> u64 {
        let port = size_of::<Port<B>>() + size_of::<u32>() + size_of::<Connection<B>>();
        let events = Self::events_max(peers) * size_of::<LinkEvent<B>>();
        (peers as usize * (port + moves::Moves::<B>::HEAP_BYTES) + events + size_of::<u64>()) as u64
    }

    /// Gives up on the peer in `slot`, which was never attached.
    pub fn fail(&mut self, slot: u32, cause: Cause) {
        self.end(slot, cause);
    }

    /// What was found out about the peer in `slot`, once it is connected.
    pub fn reach(&self, slot: u32) -> Option<Reach> {
        match &self.ports[slot as usize] {
            Port::Connected(connection) => Some(connection.reach()),
            _ => None,
        }
    }

    /// Whether this process is a forked child of the one that made the link.
    #[inline(always)]
    pub fn is_forked(&self) -> bool {
        self.guard.is_child()
    }

    /// Says whether other processes wait for this one's core. A poll then spends no time on making
    /// later ones quicker.
    #[inline]
    pub fn set_crowded(&mut self, is_crowded: bool) {
        self.is_crowded = is_crowded;
    }

    /// Asks every peer to wake this process when it has news.
    pub fn prepare_sleep(&mut self) {
        if !self.is_forked() {
            self.is_dozing = true;
            self.unwatch(|_| true);
            bell::doze(&self.me.bell.words()[0]);
        }
    }

    /// Ends a sleep, or the preparation for one. The next poll asks the kernel what has happened.
    pub fn wake(&mut self, has_slept: bool) {
        if !self.is_forked() {
            self.is_dozing = false;
            self.heed(bell::wake(&self.me.bell.words()[0]));
            if has_slept {
                self.next_tick = Time(0);
            }
        }
    }

    #[inline(always)]
    fn connection(&mut self, slot: u32) -> Option<&mut Connection<B>> {
        match &mut self.ports[slot as usize] {
            Port::Connected(connection) if !self.guard.is_child() => Some(connection),
            _ => None,
        }
    }
}

impl<B: Addressable> AsFd for ShmLink<B> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
