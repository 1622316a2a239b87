//! The link: its connections, which of them are polled, and sleeping.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::thread::{MembarrierCommand, membarrier};
use tensorway_core::link::{Link, LinkEvent, Methods, Move, Offer, Progress, Step, Terms, Token};
use tensorway_core::{Cause, RequestId, Time};

use crate::connection::{Connection, Reach, Stage, system};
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

/// How often a process that never sleeps asks the kernel about its peers, and drops the idle ones
/// from those that it polls.
const TICK_NS: u64 = 2_000_000;
/// A peer is watched after this many frames. One that sends less between sleeps rings each time,
/// which is cheaper than the barrier that ends a watch.
const WATCH_AFTER: u32 = 4;
/// Far longer than a processor keeps a store to itself.
const STORES_SETTLE: std::time::Duration = std::time::Duration::from_millis(10);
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

    /// Connects the peer in `slot` over a sequenced-packet Unix socket whose other end is trusted,
    /// and is given to that peer's link. Exactly one of the two `makes_memory`. A failure, now or
    /// later, closes the connection.
    pub fn attach(&mut self, slot: u32, socket: OwnedFd, makes_memory: bool) {
        let greeting = Greeting::send(socket, &self.me, slot, makes_memory)
            .and_then(|greeting| self.register(&greeting.socket, slot).map(|()| greeting));
        match greeting {
            Ok(greeting) => {
                self.ports[slot as usize] = Port::Greeting(greeting);
                self.finish_greeting(slot);
            }
            Err(error) => self.end(slot, system(error)),
        }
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

    fn register(&self, descriptor: &OwnedFd, slot: u32) -> io::Result<()> {
        let flags = EventFlags::IN | EventFlags::RDHUP | EventFlags::ET;
        Ok(epoll::add(
            &self.epoll,
            descriptor,
            EventData::new_u64(slot.into()),
            flags,
        )?)
    }

    fn start_polling(&mut self, slot: u32) {
        if let Some(connection) = self.connection(slot)
            && !std::mem::replace(&mut connection.is_polled, true)
        {
            self.polled.push(slot);
        }
    }

    fn heed(&mut self, mut rung: u64) {
        while rung != 0 {
            for slot in
                (rung.trailing_zeros()..self.ports.len() as u32).step_by(bell::BITS as usize)
            {
                self.start_polling(slot);
            }
            rung &= rung - 1;
        }
    }

    /// Has the chosen peers ring again. Whatever they sent before is visible once this returns.
    fn unwatch(&mut self, is_chosen: impl Fn(&Connection<B>) -> bool) {
        let mut needs_barrier = false;
        for &slot in &self.polled {
            if let Port::Connected(connection) = &mut self.ports[slot as usize]
                && is_chosen(connection)
            {
                connection.activity = 0;
                if connection.is_watched {
                    connection.set_watched(false);
                    needs_barrier = true;
                }
            }
        }
        if needs_barrier {
            fence(SeqCst);
            if self.me.has_membarrier && membarrier(MembarrierCommand::GlobalExpedited).is_err() {
                // A sandbox that was entered since. Peers make no fence, so from now on they always
                // ring, and time has to stand in for this last barrier.
                self.watch_after = u32::MAX;
                std::thread::sleep(STORES_SETTLE);
            }
        }
    }

    #[cold]
    fn tick(&mut self, now: Time) {
        self.next_tick = Time(now.0 + TICK_NS);
        self.unwatch(|connection| connection.activity == 0);
        self.polled.retain(|&slot| {
            let Port::Connected(connection) = &mut self.ports[slot as usize] else {
                return false;
            };
            connection.is_polled = connection.is_watched
                || connection.peek().is_some()
                || connection.stage != Stage::Open
                || connection.shared.has_peer_closed()
                || !connection.moves.is_empty();
            connection.activity = 0;
            connection.is_polled
        });
        let mut space = [MaybeUninit::uninit(); 64];
        let Ok((ready, _)) = epoll::wait(&self.epoll, &mut space, Some(&Timespec::default()))
        else {
            return;
        };
        for slot in ready
            .iter()
            .filter_map(|event| u32::try_from(event.data.u64()).ok())
        {
            if let Some(connection) = self.connection(slot) {
                connection.check_for_exit();
                self.start_polling(slot);
            } else {
                self.finish_greeting(slot);
            }
        }
    }

    fn finish_greeting(&mut self, slot: u32) {
        let Port::Greeting(greeting) = &self.ports[slot as usize] else {
            return;
        };
        let packet = match greeting.receive() {
            Ok(None) => return,
            Ok(Some(packet)) => packet,
            Err(cause) => return self.end(slot, cause),
        };
        let Port::Greeting(greeting) =
            std::mem::replace(&mut self.ports[slot as usize], Port::Vacant)
        else {
            return;
        };
        let connection = greeting
            .finish(packet, &self.me)
            .and_then(|mut connection| {
                connection
                    .process
                    .iter()
                    .try_for_each(|it| self.register(it, slot))
                    .map_err(system)?;
                connection.check_for_exit();
                Ok(connection)
            });
        match connection {
            Ok(connection) => {
                self.ports[slot as usize] = Port::Connected(Box::new(connection));
                self.start_polling(slot);
            }
            Err(cause) => self.end(slot, cause),
        }
    }

    /// Reports a connection's end, and ends the moves whose buffers are safe.
    #[cold]
    fn end(&mut self, slot: u32, cause: Cause) {
        let is_forked = self.is_forked();
        let is_reported = |event: &LinkEvent<B>| matches!(event, LinkEvent::Closed { slot: its, .. } if *its == slot);
        let port = &mut self.ports[slot as usize];
        if matches!(port, Port::Connected(it) if it.stage == Stage::Draining) && !is_forked
            || self.events.iter().any(is_reported)
        {
            return;
        }
        match port {
            Port::Connected(connection) if is_forked => {
                if connection.stage != Stage::Draining {
                    self.events.push_back(LinkEvent::Closed { slot, cause });
                }
                connection.moves.forsake(&mut self.events);
                self.vacate(slot);
            }
            Port::Connected(connection) => {
                connection.announce_close();
                self.events.push_back(LinkEvent::Closed { slot, cause });
                connection
                    .moves
                    .abort(&connection.shared, &mut self.events, None);
                self.start_polling(slot);
                self.drain(slot);
            }
            _ => {
                self.events.push_back(LinkEvent::Closed { slot, cause });
                self.vacate(slot);
            }
        }
    }

    /// Lets go of an ended connection once the peer is writing none of this side's buffers.
    fn drain(&mut self, slot: u32) {
        let Port::Connected(connection) = &mut self.ports[slot as usize] else {
            return;
        };
        let is_peer_gone = connection.has_exited || connection.shared.has_peer_closed();
        connection
            .moves
            .reap(&connection.shared, &mut self.events, is_peer_gone);
        if connection.moves.is_empty() {
            self.vacate(slot);
        }
    }

    fn vacate(&mut self, slot: u32) {
        let (socket, process) =
            match std::mem::replace(&mut self.ports[slot as usize], Port::Vacant) {
                Port::Vacant => return,
                Port::Greeting(greeting) => (greeting.socket, None),
                Port::Connected(connection) => (connection.socket, connection.process),
            };
        if let Some(index) = self.polled.iter().position(|&polled| polled == slot) {
            self.polled.remove(index);
            self.named -= usize::from(index < self.named);
        }
        // Other processes hold these too, so closing them would neither unregister nor hang up.
        if !self.is_forked() {
            let _ = rustix::net::shutdown(&socket, rustix::net::Shutdown::Both);
            for descriptor in process.iter().chain([&socket]) {
                let _ = epoll::delete(&self.epoll, descriptor);
            }
        }
    }

    /// Does what a connection needs besides its frames, and says whether to poll again at once.
    #[inline(never)]
    fn attend(&mut self, slot: u32) -> bool {
        let Port::Connected(connection) = &mut self.ports[slot as usize] else {
            return false;
        };
        if connection.stage == Stage::Open && connection.shared.has_peer_closed() {
            connection.stage = Stage::Deserted(Cause::HungUp);
        }
        let advanced = match connection.stage {
            Stage::Open | Stage::Deserted(_) => {
                if connection.stage != Stage::Open {
                    connection.moves.stop_claiming();
                }
                connection
                    .moves
                    .advance(&mut connection.shared, &mut self.events)
            }
            Stage::Broken(cause) => Err(cause),
            Stage::Draining => {
                self.drain(slot);
                return false;
            }
        };
        match (advanced, connection.stage) {
            (Ok(true), _) => connection.activity = connection.activity.wrapping_add(1),
            (Ok(false), Stage::Deserted(cause)) if connection.peek().is_none() => {
                self.end(slot, cause)
            }
            (Ok(false), _) => return self.is_dozing && connection.moves.may_pull(),
            (Err(cause), _) => self.end(slot, cause),
        }
        true
    }

    #[cold]
    fn end_all(&mut self, cause: Cause) {
        for slot in 0..self.ports.len() as u32 {
            if !matches!(self.ports[slot as usize], Port::Vacant) {
                self.end(slot, cause);
            }
        }
    }
}

impl<B: Addressable> Link<B> for ShmLink<B> {
    fn terms(&self) -> Terms {
        Terms {
            frame_bytes_max: Frames::FRAME_BYTES_MAX,
            small_bytes_max: SMALL_BYTES_MAX,
        }
    }

    #[inline(always)]
    fn poll(&mut self, now: Time) -> Progress {
        if self.is_forked() {
            self.end_all(Cause::Forked);
            return Progress::IDLE;
        }
        if now >= self.next_tick {
            self.tick(now);
        }
        let rung = bell::answer(&self.me.bell.words()[0]);
        if rung != 0 {
            self.heed(rung);
        }
        // Taking the bell's bits ends a preparation for sleep, so the caller must not sleep now.
        let mut is_busy = rung != 0;
        // Backwards, because a connection may leave the list.
        for index in (0..self.polled.len()).rev() {
            let slot = self.polled[index];
            let Port::Connected(connection) = &mut self.ports[slot as usize] else {
                continue;
            };
            if !connection.is_watched && connection.activity >= self.watch_after {
                connection.set_watched(true);
                is_busy = true;
            }
            if connection.needs_attention() {
                is_busy |= self.attend(slot);
            }
        }
        self.named = 0;
        if is_busy {
            Progress::Busy
        } else {
            Progress::IDLE
        }
    }

    #[inline(always)]
    fn next_ready(&mut self) -> Option<u32> {
        while let Some(&slot) = self.polled.get(self.named) {
            self.named += 1;
            let Port::Connected(connection) = &mut self.ports[slot as usize] else {
                continue;
            };
            if connection.has_frames(!self.is_crowded) {
                return Some(slot);
            }
            if let Stage::Broken(cause) = connection.stage {
                self.end(slot, cause);
            }
        }
        None
    }

    #[inline(always)]
    fn next_event(&mut self) -> Option<LinkEvent<B>> {
        self.events.pop_front()
    }

    #[inline(always)]
    fn peek(&mut self, slot: u32) -> Option<&[u8]> {
        let Port::Connected(connection) = &mut self.ports[slot as usize] else {
            return None;
        };
        connection.peek()
    }

    #[inline(always)]
    fn consume(&mut self, slot: u32) {
        if let Port::Connected(connection) = &mut self.ports[slot as usize] {
            connection.consume();
        }
    }

    #[inline(always)]
    fn lend(&mut self, slot: u32, length: usize) -> Option<&mut [u8]> {
        self.connection(slot)?.lend(length)
    }

    #[inline(always)]
    fn commit(&mut self, slot: u32, length: usize) {
        if let Port::Connected(connection) = &mut self.ports[slot as usize] {
            connection.commit(length);
        }
    }

    #[inline(always)]
    fn read_each(&mut self, slot: u32, visit: impl FnMut(&[u8]) -> Step) {
        if let Port::Connected(connection) = &mut self.ports[slot as usize] {
            connection.read_each(visit);
        }
    }

    #[inline(always)]
    fn write(&mut self, slot: u32, length: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        let Some(connection) = self.connection(slot) else {
            return false;
        };
        let Some(room) = connection.lend(length) else {
            return false;
        };
        fill(room);
        connection.commit(length);
        true
    }

    fn close(&mut self, slot: u32) {
        self.end(slot, Cause::Disconnected);
    }

    fn offer(&mut self, slot: u32, buffer: &B) -> Offer {
        let arenas = self.me.arenas;
        self.connection(slot)
            .map(|it| moves::offer(&it.shared, buffer, arenas))
            .unwrap_or_default()
    }

    fn revoke(&mut self, slot: u32, buffer: &B) -> bool {
        let arenas = self.me.arenas;
        self.connection(slot)
            .is_none_or(|it| moves::revoke(&it.shared, buffer, arenas))
    }

    fn methods(&self, _: u32, offer: &Offer, buffer: &B, length: u64) -> Methods {
        moves::methods(offer, buffer, self.me.arenas, length)
    }

    fn accept(&mut self, slot: u32, part: Move<B>, offer: &Offer) -> Result<Token, B> {
        self.start_polling(slot);
        match self.connection(slot).filter(|it| it.stage == Stage::Open) {
            Some(connection) => connection.moves.accept(&connection.shared, part, offer),
            None => Err(part.buffer),
        }
    }

    fn start(&mut self, slot: u32, part: Move<B>, token: &Token) -> Result<(), B> {
        match &mut self.ports[slot as usize] {
            Port::Connected(connection) => {
                connection
                    .moves
                    .start(&connection.shared, part, token, &mut self.events)
            }
            _ => Err(part.buffer),
        }
    }

    fn moved(&self, slot: u32, id: RequestId) -> u64 {
        match &self.ports[slot as usize] {
            Port::Connected(connection) => connection.moves.moved(&connection.shared, id),
            _ => 0,
        }
    }

    fn abort(&mut self, slot: u32, id: RequestId) {
        if let Port::Connected(connection) = &mut self.ports[slot as usize]
            && !self.guard.is_child()
        {
            connection
                .moves
                .abort(&connection.shared, &mut self.events, Some(id));
        }
    }
}

impl<B: Addressable> AsFd for ShmLink<B> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

impl<B: Addressable> Drop for ShmLink<B> {
    fn drop(&mut self) {
        self.end_all(Cause::Disconnected);
    }
}
