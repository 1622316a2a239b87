//! An endpoint that exchanges an endless stream of mixed messages with each peer, and checks them.
//!
//! Message 0 is a salt, from which both ends work out the others. A request that is cancelled is
//! posted again, so a cancellation that left a trace would put the stream out of step.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use rustix::event::{PollFd, PollFlags, poll};
use tensorway::{
    Cause, Endpoint, Error, Event, Memory, Outgoing, Peer, Pool, Queued, RequestId, Sleep,
};

use crate::cargo::{self, BYTES_MAX, Cargo, LAYERS, PAGE_BYTES};
use crate::process::Outcome;

/// How many sends, and how many receives, are posted for one peer.
const WINDOW: usize = 5;
const SALT_BYTES: usize = size_of::<u64>();

/// How far a peer is believed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trust {
    /// Every byte is right, and only its loss fails a request.
    Full,
    /// Its requests may end in any way. It can write all mappable memory.
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Side {
    Send,
    Receive,
}

#[derive(Debug)]
pub struct Stream {
    trust: Trust,
    /// This side's, and then the peer's.
    salts: [Option<u64>; 2],
    /// The next number of each side.
    next: [u64; 2],
    /// No message is posted from this number on.
    pub end: u64,
    pub loss: Option<Cause>,
}

struct Posted {
    peer: Peer,
    side: Side,
    number: u64,
    id: RequestId,
    address: usize,
    is_cancelled: bool,
}

#[derive(Debug, Default)]
pub struct Tally {
    pub messages: u64,
    pub bytes: u64,
    pub withdrawn: u64,
    /// Requests that ended with their peer.
    pub interrupted: u64,
    pub violations: u64,
}

pub struct Node {
    pub endpoint: Endpoint,
    pub streams: BTreeMap<Peer, Stream>,
    /// That of the peers who join from now on.
    pub trust: Trust,
    /// Whether the trusted peers' buffers may be mappable.
    pub is_arena_safe: bool,
    pub tally: Tally,
    pub random: Rng,
    pool: Pool<u8>,
    posted: BTreeMap<u64, Posted>,
    tokens: u64,
}

impl Node {
    const PAGES: usize = 2 * 2 * WINDOW * BYTES_MAX / (LAYERS * PAGE_BYTES);

    /// It has pages for two peers at a time.
    pub fn new(endpoint: Endpoint, seed: u64) -> Result<Self> {
        Ok(Self {
            endpoint,
            streams: BTreeMap::new(),
            trust: Trust::Full,
            is_arena_safe: true,
            tally: Tally::default(),
            random: Rng::with_seed(seed),
            pool: Pool::new(LAYERS, Self::PAGES, PAGE_BYTES)?,
            posted: BTreeMap::new(),
            tokens: 0,
        })
    }

    /// Whether every message that may be posted has been, and every buffer is back.
    pub fn is_at_rest(&self) -> bool {
        // A stream may have passed its end before that was set.
        let is_done = |it: &Stream| it.loss.is_none() && it.next.iter().all(|&n| n >= it.end);
        self.posted.is_empty() && self.streams.values().all(is_done)
    }

    pub fn check_rest(&self) -> Outcome {
        ensure!(self.endpoint.pending().next().is_none(), "{}", self.state());
        ensure!(self.pool.free_pages() == Self::PAGES, "pages are lost");
        Ok(())
    }

    pub fn state(&self) -> String {
        let pending = self.endpoint.pending().map(|it| format!("{it}\n"));
        format!(
            "{:?}, and {} buffers are out:\n{}",
            self.streams,
            self.posted.len(),
            String::from_iter(pending)
        )
    }

    /// Posts, cancels, polls and collects. With nothing to do, it may sleep for up to `patience`.
    pub fn step(&mut self, patience: Duration) -> Outcome {
        let mut is_busy = self.endpoint.poll();
        while let Some(event) = self.endpoint.next_event() {
            is_busy = true;
            self.note(event);
        }
        while let Some(queued) = self.endpoint.next_completion() {
            is_busy = true;
            self.collect(queued)?;
        }
        for peer in Vec::from_iter(self.streams.keys().copied()) {
            is_busy |= self.feed(peer, Side::Send)? | self.feed(peer, Side::Receive)?;
            let is_out = self.posted.values().any(|it| it.peer == peer);
            if self.streams[&peer].loss.is_some() && !is_out {
                self.streams.remove(&peer);
                // Its slot is free already if it left no message.
                let _ = self.endpoint.disconnect(peer);
            }
        }
        if is_busy && self.random.u8(..4) == 0 {
            let index = self.random.usize(..4 * WINDOW);
            if let Some(posted) = self.posted.values_mut().nth(index) {
                posted.is_cancelled = true;
                self.endpoint.cancel(posted.id)?;
            }
        }
        if !is_busy && self.random.u8(..16) == 0 {
            self.sleep(patience)?;
        }
        Ok(())
    }

    fn sleep(&mut self, patience: Duration) -> Outcome {
        let timeout = match self.endpoint.prepare_sleep() {
            Sleep::No => return Ok(()),
            Sleep::Indefinitely => patience,
            Sleep::Until(time) => patience.min(time - std::time::Instant::now()),
        };
        let descriptors = &mut [PollFd::new(&self.endpoint, PollFlags::IN)];
        let _ = poll(descriptors, Some(&timeout.try_into()?));
        Ok(())
    }

    fn note(&mut self, event: Event) {
        let (Event::Joined(peer) | Event::Lost(peer, _)) = event;
        let stream = self.streams.entry(peer).or_insert(Stream {
            trust: self.trust,
            salts: [Some(self.random.u64(..)), None],
            next: [0; 2],
            end: u64::MAX,
            loss: None,
        });
        if let Event::Lost(_, cause) = event {
            stream.loss = Some(cause);
            self.tally.violations += u64::from(matches!(cause, Cause::Protocol(_)));
        }
    }

    /// Posts a few messages, and says whether it could. Receives are late, and in any order.
    fn feed(&mut self, peer: Peer, side: Side) -> Result<bool> {
        let out = self.posted.values();
        let out = out.filter(|it| (it.peer, it.side) == (peer, side)).count();
        let stream = self.streams.get_mut(&peer).context("it has no stream")?;
        let first = stream.next[side as usize];
        let end = stream.salts[side as usize].map_or(1, |_| stream.end);
        let room = (end.saturating_sub(first)).min((WINDOW - out) as u64);
        if room == 0 || stream.loss.is_some() {
            return Ok(false);
        }
        let mut numbers = Vec::from_iter(first..first + self.random.u64(..=room));
        stream.next[side as usize] += numbers.len() as u64;
        self.random.shuffle(&mut numbers);
        for number in numbers {
            let stream = &self.streams[&peer];
            let salt = stream.salts[side as usize].unwrap_or_default();
            let first = salt.to_le_bytes();
            let bytes = match number {
                0 => &first,
                _ => cargo::message(salt, number),
            };
            let is_safe = self.is_arena_safe || stream.trust == Trust::None;
            let pool = Some(&self.pool).filter(|_| is_safe);
            let mut cargo = Cargo::new(bytes.len(), pool, &mut self.random)?;
            if side == Side::Send {
                cargo.for_each_run(|at, run| run.copy_from_slice(&bytes[at..][..run.len()]));
            }
            self.post(peer, side, number, cargo)?;
        }
        Ok(true)
    }

    fn post(&mut self, peer: Peer, side: Side, number: u64, mut cargo: Cargo) -> Outcome {
        let (address, mut to) = (cargo.address(), Outgoing::new(peer, number));
        to.synchronous = self.random.u8(..6) == 0;
        self.tokens += 1;
        let posted = match cargo {
            Cargo::Ordinary(it) => self.enqueue(side, to, it),
            Cargo::Mappable(it) => self.enqueue(side, to, it),
            Cargo::Paged(it) => self.enqueue(side, to, it),
            Cargo::Strided(it) => self.enqueue(side, to, it),
        };
        let id = match posted {
            Err(Error::PeerLost { .. } | Error::StalePeer(_)) => return Ok(()),
            posted => posted?,
        };
        let posted = Posted {
            peer,
            side,
            number,
            id,
            address,
            is_cancelled: false,
        };
        self.posted.insert(self.tokens, posted);
        Ok(())
    }

    fn enqueue<M: Memory>(&mut self, side: Side, to: Outgoing, it: M) -> Result<RequestId, Error> {
        let request = match side {
            Side::Send => self.endpoint.post_send(to, it),
            Side::Receive => self.endpoint.post_receive((to.peer, to.tag), it),
        };
        (self.endpoint).enqueue(request.map_err(|it| it.reason)?, self.tokens)
    }

    fn collect(&mut self, queued: Queued) -> Outcome {
        let posted = self.posted.remove(&queued.token);
        let Posted {
            peer, side, number, ..
        } = *posted.as_ref().context("a buffer came back twice")?;
        let (result, buffer) = (queued.completion.result(), queued.completion.buffer);
        let mut cargo = Cargo::from_buffer(buffer)?;
        let is_own = posted
            .as_ref()
            .is_some_and(|it| it.address == cargo.address());
        ensure!(is_own, "another request's buffer came back");
        let stream = self.streams.get_mut(&peer).context("it has no stream")?;
        match result {
            Err(Error::Cancelled) if posted.is_some_and(|it| it.is_cancelled) => {
                self.tally.withdrawn += 1;
                return self.post(peer, side, number, cargo);
            }
            Err(Error::PeerLost { peer: lost, .. }) if lost == peer => self.tally.interrupted += 1,
            _ if (side, number) == (Side::Receive, 0) => {
                ensure!(result.is_ok() || stream.trust == Trust::None, "{result:?}");
                let mut salt = [0; SALT_BYTES];
                cargo.for_each_run(|_, run| salt.copy_from_slice(run));
                stream.salts[side as usize] = Some(u64::from_le_bytes(salt));
            }
            _ if stream.trust == Trust::None => {}
            Ok(_) if number == 0 => {}
            Ok(status) => {
                let salt = stream.salts[side as usize].context("it has no salt")?;
                let bytes = cargo::message(salt, number);
                let is_right = status.length == bytes.len() as u64 && cargo.holds(bytes);
                ensure!(is_right, "wrong bytes in a {side:?}: {status:?}");
                self.tally.messages += 1;
                self.tally.bytes += status.length;
            }
            Err(error) => bail!("{side:?} {number} of {peer} failed: {error}"),
        }
        Ok(())
    }
}
