//! Listens, dials and runs many handshakes at once, with no thread and no blocking.

use std::collections::{BTreeMap, VecDeque};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{Timespec, epoll};
use rustix::net::{Shutdown, shutdown};

use crate::connection::{self, Connection, Verdict};
use crate::handshake::{Handshake, Role};
use crate::{Address, Error, Introduction, Key};

/// How many accepted connections may be waiting to prove themselves.
const CALLERS_MAX: usize = 256;
/// Bounds the sockets served, and the connections taken from each listener, in one round.
const BATCH_MAX: usize = 32;
const BACK_OFF_MIN: Duration = Duration::from_millis(1);
const BACK_OFF_MAX: Duration = Duration::from_millis(20);
/// How long a listener rests after `accept` has failed. It stays readable, so it would spin.
const LISTENER_REST: Duration = Duration::from_millis(100);

/// How a dial or an incoming connection ended.
#[derive(Debug)]
pub enum Outcome {
    /// The peer runs as our user and holds our key.
    Connected {
        /// A non-blocking, close-on-exec `SOCK_SEQPACKET` socket, unread beyond the handshake.
        socket: OwnedFd,
        /// What the peer says of itself.
        peer: Introduction,
        /// The dial's ticket, or `None` for an accepted connection.
        ticket: Option<u64>,
    },
    /// No connection was made.
    Failed {
        /// The dial's ticket, or `None` for an incoming connection.
        ticket: Option<u64>,
        /// Why not.
        error: Error,
    },
}

/// Names a listener, a caller or a dial to epoll. Tokens only grow, so the least is the oldest.
type Token = u64;

#[derive(Debug)]
struct Listener {
    address: Address,
    socket: OwnedFd,
    resting_until: Option<Instant>,
    /// Set from a failed `accept` to the next good one, so that a shortage is reported once.
    failing: bool,
}

#[derive(Debug)]
struct Dial {
    address: Address,
    ticket: u64,
    deadline: Instant,
    back_off: Duration,
    state: DialState,
}

#[derive(Debug)]
enum DialState {
    RetryAt(Instant),
    Proving(Connection),
}

impl Dial {
    fn wake_at(&self) -> Instant {
        match self.state {
            DialState::RetryAt(time) => time.min(self.deadline),
            DialState::Proving(_) => self.deadline,
        }
    }
}

/// Makes authenticated connections.
///
/// Call [`poll`](Self::poll) until it gives `None` whenever the descriptor is readable or the time
/// from [`wake_at`](Self::wake_at) has come. Every dial ends in one [`Outcome`] unless it is hung
/// up. An incoming connection that closes or stays silent ends in none: it has no time limit, since
/// it may be a real peer that is busy, but the oldest makes way when 256 are waiting.
///
/// Dropping a switchboard only closes descriptors, so a forked child may drop its copy.
#[derive(Debug)]
pub struct Switchboard {
    key: Key,
    me: Introduction,
    epoll: OwnedFd,
    last_token: Token,
    listeners: BTreeMap<Token, Listener>,
    callers: BTreeMap<Token, Connection>,
    dials: BTreeMap<Token, Dial>,
    outcomes: VecDeque<Outcome>,
    /// A time in the past, to wake at while outcomes wait in the queue.
    created: Instant,
}

impl Switchboard {
    /// A switchboard that admits holders of `key` and introduces itself as `me`.
    pub fn new(key: Key, me: Introduction) -> Result<Self, Error> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)
            .map_err(|cause| Error::system("make an epoll descriptor", cause))?;
        Ok(Self {
            key,
            me,
            epoll,
            last_token: 0,
            listeners: BTreeMap::new(),
            callers: BTreeMap::new(),
            dials: BTreeMap::new(),
            outcomes: VecDeque::new(),
            created: Instant::now(),
        })
    }

    /// Accepts connections at `address`, as well as at those given before.
    pub fn listen(&mut self, address: &Address) -> Result<(), Error> {
        let listener = Listener {
            address: address.clone(),
            socket: connection::listen(address)?,
            resting_until: None,
            failing: false,
        };
        let token = self.new_token();
        watch(&self.epoll, &listener.socket, token)?;
        self.listeners.insert(token, listener);
        Ok(())
    }

    /// Accepts no more connections at `address`. Handshakes that have begun go on.
    pub fn stop_listening(&mut self, address: &Address) {
        for (_, listener) in self
            .listeners
            .extract_if(.., |_, it| it.address == *address)
        {
            disconnect(&self.epoll, &listener.socket);
        }
    }

    /// Connects to `address`, trying now and then again until `deadline` while nobody listens there
    /// or the listener has no room. The outcome carries `ticket`.
    pub fn dial(&mut self, address: &Address, ticket: u64, deadline: Instant) {
        let now = Instant::now();
        let dial = Dial {
            address: address.clone(),
            ticket,
            deadline,
            back_off: BACK_OFF_MIN,
            state: DialState::RetryAt(now),
        };
        let token = self.new_token();
        self.try_dial(token, dial, now);
    }

    /// Abandons the dial with this ticket, if there is one. No outcome follows.
    pub fn hang_up(&mut self, ticket: u64) {
        for (_, dial) in self.dials.extract_if(.., |_, dial| dial.ticket == ticket) {
            if let DialState::Proving(connection) = dial.state {
                disconnect(&self.epoll, &connection);
            }
        }
        self.outcomes.retain(|outcome| {
            let (Outcome::Connected { ticket: of, .. } | Outcome::Failed { ticket: of, .. }) =
                outcome;
            *of != Some(ticket)
        });
    }

    /// Does a bounded amount of work and gives the next outcome. If work is left over after `None`,
    /// the descriptor stays readable.
    pub fn poll(&mut self, now: Instant) -> Option<Outcome> {
        if self.outcomes.is_empty() {
            self.serve_sockets(now);
            self.serve_timers(now);
        }
        self.outcomes.pop_front()
    }

    /// When to call [`poll`](Self::poll) even if the descriptor is not readable.
    pub fn wake_at(&self) -> Option<Instant> {
        let queued = self.outcomes.front().map(|_| self.created);
        let rests = self.listeners.values().filter_map(|it| it.resting_until);
        let dials = self.dials.values().map(Dial::wake_at);
        dials.chain(rests).chain(queued).min()
    }

    fn serve_sockets(&mut self, now: Instant) {
        let mut events = [MaybeUninit::uninit(); BATCH_MAX];
        // With a descriptor of our own only a signal can interrupt this, and nothing is lost then.
        let Ok((ready, _)) = epoll::wait(&self.epoll, &mut events, Some(&Timespec::default()))
        else {
            return;
        };
        for token in ready.iter().map(|event| event.data.u64()) {
            if let Some(dial) = self.dials.remove(&token) {
                self.advance_dial(token, dial, now);
            } else if self.callers.contains_key(&token) {
                self.advance_caller(token);
            } else {
                self.accept_callers(token, now);
            }
        }
    }

    fn serve_timers(&mut self, now: Instant) {
        for (&token, listener) in &mut self.listeners {
            if listener.resting_until.is_some_and(|time| time <= now) {
                let watched = watch(&self.epoll, &listener.socket, token);
                listener.resting_until = watched.err().map(|_| now + LISTENER_REST);
            }
        }
        let due = self.dials.extract_if(.., |_, dial| dial.wake_at() <= now);
        for (token, dial) in due.take(BATCH_MAX).collect::<Vec<_>>() {
            self.advance_dial(token, dial, now);
        }
    }

    fn accept_callers(&mut self, token: Token, now: Instant) {
        for _ in 0..BATCH_MAX {
            let Some(listener) = self.listeners.get_mut(&token) else {
                return;
            };
            match connection::accept(&listener.socket) {
                Ok(None) => return,
                Ok(Some(socket)) => {
                    listener.failing = false;
                    self.admit(socket);
                }
                Err(error) => {
                    unwatch(&self.epoll, &listener.socket);
                    listener.resting_until = Some(now + LISTENER_REST);
                    if !std::mem::replace(&mut listener.failing, true) {
                        self.fail(None, error);
                    }
                    return;
                }
            }
        }
    }

    fn admit(&mut self, socket: OwnedFd) {
        let token = self.new_token();
        let caller = match self.open(socket, Role::Acceptor, token) {
            Ok(caller) => caller,
            Err(error) => return self.fail(None, error),
        };
        if self.callers.len() == CALLERS_MAX
            && let Some(&oldest) = self.callers.keys().next()
        {
            // If its proof has come, it believes itself connected and would not dial again.
            self.advance_caller(oldest);
            if let Some(evicted) = self.callers.remove(&oldest) {
                disconnect(&self.epoll, &evicted);
            }
        }
        self.callers.insert(token, caller);
        self.advance_caller(token);
    }

    fn advance_caller(&mut self, token: Token) {
        if let Some(verdict) = self.callers.get_mut(&token).and_then(Connection::advance)
            && let Some(caller) = self.callers.remove(&token)
        {
            self.conclude(caller, verdict, None);
        }
    }

    fn advance_dial(&mut self, token: Token, mut dial: Dial, now: Instant) {
        let DialState::Proving(mut connection) = dial.state else {
            return self.try_dial(token, dial, now);
        };
        match connection.advance() {
            None if now < dial.deadline => {
                dial.state = DialState::Proving(connection);
                self.dials.insert(token, dial);
            }
            None => {
                let timed_out = Verdict::Failed(Error::NoAnswer(dial.address));
                self.conclude(connection, timed_out, Some(dial.ticket));
            }
            // The listener may have evicted us, which is a full backlog by another name.
            Some(Verdict::Closed) => {
                disconnect(&self.epoll, &connection);
                dial.state = DialState::RetryAt(now);
                self.retry_later(token, dial, now);
            }
            Some(verdict) => self.conclude(connection, verdict, Some(dial.ticket)),
        }
    }

    fn try_dial(&mut self, token: Token, mut dial: Dial, now: Instant) {
        let opened = connection::connect(&dial.address).and_then(|socket| {
            let open = |socket| self.open(socket, Role::Dialer, token);
            socket.map(open).transpose()
        });
        match opened {
            Ok(Some(connection)) => {
                dial.state = DialState::Proving(connection);
                self.dials.insert(token, dial);
            }
            Ok(None) => self.retry_later(token, dial, now),
            Err(error) => self.fail(Some(dial.ticket), error),
        }
    }

    fn retry_later(&mut self, token: Token, mut dial: Dial, now: Instant) {
        if now >= dial.deadline {
            return self.fail(Some(dial.ticket), Error::NobodyListening(dial.address));
        }
        dial.state = DialState::RetryAt(now + dial.back_off);
        dial.back_off = (dial.back_off * 2).min(BACK_OFF_MAX);
        self.dials.insert(token, dial);
    }

    fn open(&self, socket: OwnedFd, role: Role, token: Token) -> Result<Connection, Error> {
        let connection = Connection::open(socket, Handshake::new(self.key.clone(), role, self.me))?;
        watch(&self.epoll, &connection, token)?;
        Ok(connection)
    }

    fn conclude(&mut self, connection: Connection, verdict: Verdict, ticket: Option<u64>) {
        match verdict {
            Verdict::Trusted(peer) => {
                unwatch(&self.epoll, &connection);
                self.outcomes.push_back(Outcome::Connected {
                    socket: connection.into_socket(),
                    peer,
                    ticket,
                });
            }
            Verdict::Closed => disconnect(&self.epoll, &connection),
            Verdict::Failed(error) => {
                disconnect(&self.epoll, &connection);
                self.fail(ticket, error);
            }
        }
    }

    fn fail(&mut self, ticket: Option<u64>, error: Error) {
        self.outcomes.push_back(Outcome::Failed { ticket, error });
    }

    fn new_token(&mut self) -> Token {
        self.last_token += 1;
        self.last_token
    }
}

impl AsFd for Switchboard {
    /// A level-triggered epoll descriptor, readable while a socket has work for `poll`.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

fn watch(epoll: &OwnedFd, socket: impl AsFd, token: Token) -> Result<(), Error> {
    let data = epoll::EventData::new_u64(token);
    epoll::add(epoll, socket, data, epoll::EventFlags::IN)
        .map_err(|cause| Error::system("watch a socket", cause))
}

fn unwatch(epoll: &OwnedFd, socket: impl AsFd) {
    // This fails only for a socket that is not watched, such as a resting listener.
    let _ = epoll::delete(epoll, socket);
}

/// Closing is not enough: a forked child's copy would keep the socket open, and in the epoll set.
fn disconnect(epoll: &OwnedFd, socket: impl AsFd) {
    unwatch(epoll, &socket);
    // This fails only where the connection has ended already.
    let _ = shutdown(socket, Shutdown::Both);
}
