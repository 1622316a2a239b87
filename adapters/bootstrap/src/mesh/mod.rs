//! One rank's connections to the others of its job, from the meeting until each is made.

mod departures;
mod leaving;
mod pairing;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use crate::meeting::{Call, ROLL_CALL, Roster};
use crate::socket::{disconnect, new_epoll, watch};
use crate::{Address, Error, Key, Member, Socket, Transport, Wiring};
use leaving::Presence;

/// What became of the connection to one rank.
#[derive(Debug)]
pub enum Fate {
    /// It was made, and both ends use this one.
    Connected {
        /// As in [`Outcome::Connected`](crate::Outcome::Connected).
        socket: OwnedFd,
        /// Whether this end dialled.
        is_dialer: bool,
    },
    /// The rank closed in good order before there was one.
    Closed,
    /// The rank ended without closing before there was one.
    Died,
    /// It cannot be made.
    Failed(Error),
}

/// A connection that is under way.
#[derive(Debug)]
enum Attempt {
    /// The other rank is to dial.
    Expected,
    Dialling,
    /// The handshake is done, and the other rank has yet to say whether it takes this connection.
    Offered(Socket),
    /// Nobody listens there any more. Word that it has closed may come until then.
    Vanished {
        until: Instant,
        error: Error,
    },
}

/// Connects one rank to the others. Each of them has one [`Fate`], unless it is given up.
///
/// Ranks that share memory connect at once. TCP connections wait for [`connect`](Self::connect)
/// at either end, unless [`Wiring::connect_at_join`] is set. Call [`poll`](Self::poll) until it
/// gives `None` whenever the descriptor is readable or [`wake_at`](Self::wake_at) has come.
pub struct Mesh {
    member: Member,
    roster: Roster,
    epoll: OwnedFd,
    /// How long a host may leave a dial unanswered.
    silence: Duration,
    dormant: BTreeSet<u32>,
    attempts: BTreeMap<u32, Attempt>,
    /// The ranks that would not learn of this one's close from a connection, and may still run.
    strangers: BTreeSet<u32>,
    /// The ranks that are known to have closed.
    closed: BTreeSet<u32>,
    fates: VecDeque<(u32, Fate)>,
    /// Why the last caller was turned away.
    refusal: Option<Error>,
    /// Since when a caller has waited for a descriptor.
    starved_since: Option<Instant>,
    roll_call_at: Option<Instant>,
    presence: Presence,
    /// A time in the past, to wake at while something waits in a queue.
    created: Instant,
}

impl Mesh {
    /// Meets the job's other ranks, which blocks for up to `timeout`, and starts to connect.
    /// What `wiring` leaves unset comes from the environment. A dial fails if its host has been
    /// silent for `silence`, but waits for as long as it takes for a rank that does not poll.
    pub fn form(
        member: &Member,
        wiring: &Wiring,
        timeout: Duration,
        silence: Duration,
    ) -> Result<Self, Error> {
        let created = Instant::now();
        let call = Call {
            member,
            wiring: wiring.or_from_env()?,
            timeout,
            deadline: created + timeout,
        };
        let mut mesh = Self {
            member: member.clone(),
            roster: call.meet()?,
            epoll: new_epoll()?,
            silence,
            dormant: BTreeSet::new(),
            attempts: BTreeMap::new(),
            strangers: BTreeSet::new(),
            closed: BTreeSet::new(),
            fates: VecDeque::new(),
            refusal: None,
            starved_since: None,
            roll_call_at: Some(created + ROLL_CALL),
            presence: Presence::Staying,
            created,
        };
        mesh.start(Instant::now() + timeout).map(|()| mesh)
    }

    fn start(&mut self, deadline: Instant) -> Result<(), Error> {
        let (me, size) = (self.member.rank(), self.member.size());
        watch(&self.epoll, &self.roster.switchboard, 0)?;
        if let Some(lines) = &self.roster.lines {
            watch(&self.epoll, lines, 0)?;
        }
        if (me + 1..size).any(|rank| self.transport(rank) == Transport::Shm) {
            self.roster.switchboard.listen(&self.shm_address(me))?;
        }
        for rank in (0..size).filter(|&rank| rank != me) {
            match self.transport(rank) {
                Transport::Tcp if self.roster.lines.is_some() => drop(self.dormant.insert(rank)),
                _ if rank > me => drop(self.attempts.insert(rank, Attempt::Expected)),
                Transport::Tcp | Transport::Verbs => self.dial(rank),
                Transport::Shm => {
                    self.attempts.insert(rank, Attempt::Dialling);
                    let address = self.shm_address(rank);
                    self.roster
                        .switchboard
                        .dial(&address, rank.into(), deadline);
                }
            }
        }
        self.strangers.clone_from(&self.dormant);
        Ok(())
    }

    fn shm_address(&self, rank: u32) -> Address {
        Address::of_rank(&self.roster.id, rank)
    }

    /// The job's key, for connections by address.
    pub fn key(&self) -> &Key {
        &self.roster.key
    }

    /// The link that a rank has asked for, which holds for all.
    pub fn link(&self) -> Option<Transport> {
        self.roster.link
    }

    /// The kind of socket by which `rank` is reached.
    pub fn transport(&self, rank: u32) -> Transport {
        let group = |rank| self.roster.groups[rank as usize];
        if group(rank) == group(self.member.rank()) {
            Transport::Shm
        } else {
            Transport::Tcp
        }
    }

    /// The ranks whose connections wait for their first use.
    pub fn dormant(&self) -> impl Iterator<Item = u32> {
        self.dormant.iter().copied()
    }

    /// The ranks that have no fate yet, dormant or not.
    pub fn undecided(&self) -> impl Iterator<Item = u32> {
        self.dormant().chain(self.attempts.keys().copied())
    }

    /// Whether it has nothing left to do, for this rank or for others, and may be dropped.
    pub fn is_spent(&self) -> bool {
        self.roster.lines.is_none() && self.attempts.is_empty() && self.fates.is_empty()
    }

    /// Starts to connect to `rank`, if it is dormant.
    pub fn connect(&mut self, rank: u32) {
        if self.dormant.remove(&rank) {
            self.dial(rank);
        }
    }

    /// Stops connecting to `rank`, and says whether it was undecided. It then has no fate.
    pub fn give_up(&mut self, rank: u32) -> bool {
        self.roster.switchboard.hang_up(rank.into());
        let attempt = self.attempts.remove(&rank);
        if let Some(Attempt::Offered(socket)) = &attempt {
            disconnect(&self.epoll, socket);
        }
        self.dormant.remove(&rank) || attempt.is_some()
    }

    /// [`give_up`](Self::give_up), unless `rank` may believe itself connected already. It would
    /// take the end of that connection for a death.
    pub fn give_up_unnoticed(&mut self, rank: u32) -> bool {
        let may_know = matches!(self.attempts.get(&rank), Some(Attempt::Offered(_)))
            || self.roster.switchboard.has_proved(rank.into());
        !may_know && self.give_up(rank)
    }

    /// Why the last caller was turned away, which may be why a rank is missing.
    pub fn take_refusal(&mut self) -> Option<Error> {
        self.refusal.take()
    }

    /// Does a bounded amount of work, and gives the next rank whose fate is decided.
    pub fn poll(&mut self, now: Instant) -> Option<(u32, Fate)> {
        if self.fates.is_empty() {
            self.hear_departures();
            self.pair(now);
            self.end_starvation(now);
            self.hear_farewells();
            self.end_vanished(now);
            self.call_roll(now);
        }
        let (rank, fate) = self.fates.pop_front()?;
        if let Fate::Connected { .. } = fate {
            self.strangers.remove(&rank);
        }
        Some((rank, fate))
    }

    /// When to call [`poll`](Self::poll) even if the descriptor is not readable.
    pub fn wake_at(&self) -> Option<Instant> {
        let has_unread = self.roster.lines.as_ref().is_some_and(|it| it.has_unread());
        let queued = (has_unread || !self.fates.is_empty()).then_some(self.created);
        let verdicts = self.attempts.values().filter_map(|attempt| match attempt {
            Attempt::Vanished { until, .. } => Some(*until),
            _ => None,
        });
        let others = [
            queued,
            self.roll_call_at,
            self.roster.switchboard.wake_at(),
            self.presence.wake_at(),
        ];
        verdicts.chain(others.into_iter().flatten()).min()
    }

    fn decide(&mut self, rank: u32, fate: Fate) {
        if self.give_up(rank) {
            self.fates.push_back((rank, fate));
        }
    }
}

impl AsFd for Mesh {
    /// A level-triggered epoll descriptor, readable while a socket has work for `poll`.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
