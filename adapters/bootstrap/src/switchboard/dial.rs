//! Outgoing connections: tries, pauses between them, and deadlines.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;
use rustix::net::SocketAddrAny;

use super::{Outcome, Switchboard, Token, disconnect, unwatch, watch_for};
use crate::connection::{Connection, Verdict};
use crate::handshake::Role;
use crate::{Address, Error, Transport, socket};

const BACK_OFF_MIN: Duration = Duration::from_millis(1);
const BACK_OFF_MAX: Duration = Duration::from_millis(20);
/// How long one of a host's addresses may stay silent before the next has its turn.
const TURN: Duration = Duration::from_secs(4);

#[derive(Debug)]
pub(super) struct Dial {
    address: Address,
    /// What the address resolved to. The first is being tried.
    names: Vec<SocketAddrAny>,
    ticket: u64,
    deadline: Instant,
    back_off: Duration,
    state: State,
}

#[derive(Debug)]
enum State {
    RetryAt(Instant),
    Connecting { socket: OwnedFd, until: Instant },
    Proving(Connection),
}

impl Dial {
    pub(super) fn wake_at(&self) -> Instant {
        match self.state {
            State::RetryAt(time) | State::Connecting { until: time, .. } => time.min(self.deadline),
            State::Proving(_) => self.deadline,
        }
    }
}

impl Switchboard {
    /// Connects to `address`, trying now and then again until `deadline` while nobody listens there
    /// or the listener has no room. The outcome carries `ticket`.
    pub fn dial(&mut self, address: &Address, ticket: u64, deadline: Instant) {
        let names = match address.resolve() {
            Ok(names) => names,
            Err(error) => return self.fail(Some(ticket), error),
        };
        let now = Instant::now();
        let dial = Dial {
            address: address.clone(),
            names,
            ticket,
            deadline,
            back_off: BACK_OFF_MIN,
            state: State::RetryAt(now),
        };
        let token = self.new_token();
        self.advance_dial(token, dial, now);
    }

    /// Abandons the dial with this ticket, if there is one. No outcome follows.
    pub fn hang_up(&mut self, ticket: u64) {
        for (_, dial) in self.dials.extract_if(.., |_, dial| dial.ticket == ticket) {
            match dial.state {
                State::RetryAt(_) => {}
                State::Connecting { socket, .. } => disconnect(&self.epoll, socket),
                State::Proving(connection) => disconnect(&self.epoll, connection),
            }
        }
        self.outcomes.retain(|outcome| {
            let (Outcome::Connected { ticket: of, .. } | Outcome::Failed { ticket: of, .. }) =
                outcome;
            *of != Some(ticket)
        });
    }

    pub(super) fn advance_dial(&mut self, token: Token, mut dial: Dial, now: Instant) {
        let state = std::mem::replace(&mut dial.state, State::RetryAt(now));
        let next = match state {
            State::RetryAt(_) => self.try_dial(token, &dial, now),
            State::Connecting { socket, until } => match socket::has_connected(&socket) {
                None if now < until.min(dial.deadline) => {
                    Ok(Some(State::Connecting { socket, until }))
                }
                Some(true) => {
                    unwatch(&self.epoll, &socket);
                    self.greet(socket, Transport::Tcp, token)
                }
                None | Some(false) => {
                    disconnect(&self.epoll, socket);
                    Ok(None)
                }
            },
            State::Proving(mut connection) => match connection.advance() {
                None if now < dial.deadline => Ok(Some(State::Proving(connection))),
                None => {
                    disconnect(&self.epoll, connection);
                    Err(Error::NoAnswer(dial.address.clone()))
                }
                // The listener may have evicted us, which is a full backlog by another name.
                Some(Verdict::Closed) => {
                    disconnect(&self.epoll, connection);
                    Ok(None)
                }
                Some(verdict) => return self.conclude(connection, verdict, Some(dial.ticket)),
            },
        };
        dial.state = match next {
            Ok(Some(state)) => state,
            Ok(None) if now < dial.deadline => {
                let pause = dial.back_off;
                dial.back_off = (pause * 2).min(BACK_OFF_MAX);
                dial.names.rotate_left(1);
                State::RetryAt(now + pause)
            }
            Ok(None) => return self.fail(Some(dial.ticket), Error::NobodyListening(dial.address)),
            Err(error) => return self.fail(Some(dial.ticket), error),
        };
        self.dials.insert(token, dial);
    }

    /// Gives `None` if this try has failed and another may not.
    fn try_dial(&self, token: Token, dial: &Dial, now: Instant) -> Result<Option<State>, Error> {
        let Some(socket) = socket::connect(&dial.names[0])? else {
            return Ok(None);
        };
        if dial.address.transport() == Transport::Shm {
            return self.greet(socket, Transport::Shm, token);
        }
        watch_for(&self.epoll, &socket, token, EventFlags::OUT)?;
        let until = now + TURN;
        Ok(Some(State::Connecting { socket, until }))
    }

    fn greet(
        &self,
        socket: OwnedFd,
        transport: Transport,
        token: Token,
    ) -> Result<Option<State>, Error> {
        let connection = self.open(socket, transport, Role::Dialer, token)?;
        Ok(Some(State::Proving(connection)))
    }
}
