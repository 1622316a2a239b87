//! Listens, dials and runs many handshakes at once, with no thread and no blocking.

mod dial;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{Timespec, epoll};

use crate::connection::{Connection, Verdict};
use crate::handshake::{Handshake, Role};
use crate::socket::{disconnect, new_epoll, unwatch, watch};
use crate::{Address, Error, Introduction, Key, Lineage, Socket, Transport, socket};
use dial::Dial;

/// How many accepted connections may be waiting to prove themselves.
const CALLERS_MAX: usize = 256;
/// Bounds the sockets served, and the connections taken from each listener, in one round.
const BATCH_MAX: usize = 32;
/// How long a listener rests after `accept` has failed. It stays readable, so it would spin.
const LISTENER_REST: Duration = Duration::from_millis(100);

/// How a dial or an incoming connection ended.
#[derive(Debug)]
pub enum Outcome {
    /// The peer holds our key. On a Unix socket, it also runs as our user.
    Connected {
        /// A non-blocking, close-on-exec socket, unread beyond the handshake.
        socket: OwnedFd,
        /// Its kind: `SOCK_SEQPACKET`, or TCP with `TCP_NODELAY`.
        transport: Transport,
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

impl Outcome {
    fn ticket(&self) -> Option<u64> {
        let (Self::Connected { ticket, .. } | Self::Failed { ticket, .. }) = self;
        *ticket
    }
}

/// Names a listener, a caller or a dial to epoll. Tokens only grow, so the least is the oldest.
type Token = u64;

#[derive(Debug)]
struct Listener {
    address: Address,
    socket: Socket,
    resting_until: Option<Instant>,
    /// Set from a failed `accept` to the next good one, so that a shortage is reported once.
    failing: bool,
}

/// Makes authenticated connections.
///
/// Call [`poll`](Self::poll) until it gives `None` whenever the descriptor is readable or the time
/// from [`wake_at`](Self::wake_at) has come. Every dial ends in one [`Outcome`] unless it is hung
/// up. An incoming connection that closes or stays silent ends in none: it has no time limit, since
/// it may be a real peer that is busy, but the oldest makes way when 256 are waiting.
///
/// A forked child keeps none of its sockets, and may drop its copy.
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
    /// The ranks that have left a farewell.
    farewells: BTreeSet<u32>,
    /// A time in the past, to wake at while outcomes wait in the queue.
    created: Instant,
}

impl Switchboard {
    /// A switchboard that admits holders of `key` and introduces itself as `me`.
    pub fn new(key: Key, me: Introduction) -> Result<Self, Error> {
        Lineage::new().map_err(|cause| Error::system("prepare for forks", cause))?;
        Ok(Self {
            key,
            me,
            epoll: new_epoll()?,
            last_token: 0,
            listeners: BTreeMap::new(),
            callers: BTreeMap::new(),
            dials: BTreeMap::new(),
            outcomes: VecDeque::new(),
            farewells: BTreeSet::new(),
            created: Instant::now(),
        })
    }

    pub(crate) fn key(&self) -> &Key {
        &self.key
    }

    /// Whether a caller waits that could not be accepted.
    pub(crate) fn is_failing(&self) -> bool {
        self.listeners.values().any(|it| it.failing)
    }

    pub(crate) fn take_farewell(&mut self) -> Option<u32> {
        self.farewells.pop_first()
    }

    /// Accepts connections at `address`, as well as at those given before. Gives the address as it
    /// was bound: with a number for a host's name, and the chosen port for port 0.
    pub fn listen(&mut self, address: &Address) -> Result<Address, Error> {
        let (socket, address) = socket::listen(address)?;
        let listener = Listener {
            address: address.clone(),
            socket,
            resting_until: None,
            failing: false,
        };
        let token = self.new_token();
        watch(&self.epoll, &listener.socket, token)?;
        self.listeners.insert(token, listener);
        Ok(address)
    }

    /// Accepts no more connections at the bound `address`. Handshakes that have begun go on.
    pub fn stop_listening(&mut self, address: &Address) {
        for (_, listener) in self
            .listeners
            .extract_if(.., |_, it| it.address == *address)
        {
            disconnect(&self.epoll, &listener.socket);
        }
    }

    /// Accepts no more connections, and ends the incoming ones that have not proved themselves.
    pub(crate) fn stop_listening_everywhere(&mut self) {
        for listener in std::mem::take(&mut self.listeners).into_values() {
            disconnect(&self.epoll, listener.socket);
        }
        for caller in std::mem::take(&mut self.callers).into_values() {
            disconnect(&self.epoll, caller);
        }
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
        let dials = self.dials.values().filter_map(Dial::wake_at);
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
        let due = self
            .dials
            .extract_if(.., |_, dial| dial.wake_at().is_some_and(|time| time <= now));
        for (token, dial) in due.take(BATCH_MAX).collect::<Vec<_>>() {
            self.advance_dial(token, dial, now);
        }
    }

    fn accept_callers(&mut self, token: Token, now: Instant) {
        for _ in 0..BATCH_MAX {
            let Some(listener) = self.listeners.get_mut(&token) else {
                return;
            };
            let transport = listener.address.transport();
            match socket::accept(&listener.socket) {
                Ok(None) => return,
                Ok(Some(socket)) => {
                    listener.failing = false;
                    self.admit(socket, transport);
                }
                // The kernel looks for a descriptor before it looks for a caller.
                Err(_) if !socket::wait(&[listener.socket.as_fd()], self.created) => return,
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

    fn admit(&mut self, socket: Socket, transport: Transport) {
        let token = self.new_token();
        let caller = match self.open(socket, transport, Role::Acceptor, token) {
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

    fn open(
        &self,
        socket: Socket,
        transport: Transport,
        role: Role,
        token: Token,
    ) -> Result<Connection, Error> {
        let connection = Connection::open(
            socket,
            transport,
            Handshake::new(self.key.clone(), role, self.me),
        )?;
        watch(&self.epoll, &connection, token)?;
        Ok(connection)
    }

    fn conclude(&mut self, connection: Connection, verdict: Verdict, ticket: Option<u64>) {
        match verdict {
            Verdict::Trusted(peer) => {
                unwatch(&self.epoll, &connection);
                self.outcomes.push_back(Outcome::Connected {
                    transport: connection.transport,
                    socket: connection.into_socket(),
                    peer,
                    ticket,
                });
            }
            Verdict::Farewell(rank) => {
                disconnect(&self.epoll, &connection);
                self.farewells.insert(rank);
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
