//! Dials and calls between ranks, of which one connection must remain for each pair.
//!
//! Both ends may dial over TCP at once, so the acceptor follows the handshake with a verdict. If it
//! is dialling too, the higher rank's dial wins. It closes on the loser with no verdict, and the
//! loser dials again until it is called, since a dial is also how it would learn of a death.

use std::os::fd::OwnedFd;
use std::time::Instant;

use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};

use super::{Attempt, Fate, Mesh, Presence};
use crate::error::turned_away;
use crate::socket::{allow_stalls, unwatch, watch};
use crate::{Error, Outcome, Socket, Transport};

const TAKEN: u8 = 1;
/// The acceptor has disconnected the dialer, or has given it up.
const UNWANTED: u8 = 2;

impl Mesh {
    pub(super) fn dial(&mut self, rank: u32) {
        let address = self.roster.directory[rank as usize].into();
        self.attempts.insert(rank, Attempt::Dialling);
        self.roster
            .switchboard
            .dial_patiently(&address, rank.into(), self.silence);
    }

    pub(super) fn pair(&mut self, now: Instant) {
        // Bounded, so that a stream of strangers cannot keep the caller here.
        for _ in 0..self.member.size() {
            match self.roster.switchboard.poll(now) {
                None => break,
                Some(Outcome::Connected {
                    socket,
                    transport,
                    peer,
                    ticket,
                }) => match ticket {
                    Some(rank) => self.offer(rank as u32, socket, transport, peer.rank, now),
                    None => self.answer(socket, transport, peer.rank),
                },
                Some(Outcome::Failed {
                    ticket: Some(rank),
                    error,
                }) => self.miss(rank as u32, error, now),
                Some(Outcome::Failed {
                    ticket: None,
                    error,
                }) => {
                    if let Error::TooManyOpenFiles { .. } = error {
                        self.starved_since = Some(now);
                    }
                    self.refusal = Some(turned_away(error));
                }
            }
        }
        let offered = self
            .attempts
            .extract_if(.., |_, it| matches!(it, Attempt::Offered(_)));
        for (rank, attempt) in offered.collect::<Vec<_>>() {
            if let Attempt::Offered(socket) = attempt {
                self.read_verdict(rank, socket, now);
            }
        }
    }

    /// A rank's dial waits for as long as it takes, so one that there is no descriptor to accept
    /// must be refused: at once while the job forms, and later if the shortage lasts.
    pub(super) fn end_starvation(&mut self, now: Instant) {
        let is_failing = self.roster.switchboard.is_failing();
        self.starved_since = self.starved_since.filter(|_| is_failing);
        let is_forming = || (self.attempts.values()).any(|it| matches!(it, Attempt::Expected));
        if (self.starved_since).is_some_and(|since| now - since >= self.silence || is_forming()) {
            self.roster.switchboard.stop_listening_everywhere();
            for rank in Vec::from_iter(self.undecided()) {
                let action = "accept a rank's connection";
                self.decide(rank, Fate::Failed(Error::TooManyOpenFiles { action }));
            }
        }
    }

    fn offer(
        &mut self,
        rank: u32,
        socket: OwnedFd,
        transport: Transport,
        found: Option<u32>,
        now: Instant,
    ) {
        if found != Some(rank) {
            let reason = format!("another process listens where rank {rank} did");
            return self.miss(rank, Error::Refused(reason), now);
        }
        if transport == Transport::Shm {
            return self.decide(
                rank,
                Fate::Connected {
                    socket,
                    is_dialer: true,
                },
            );
        }
        match watch(&self.epoll, &socket, 0) {
            Ok(()) => drop(self.attempts.insert(rank, Attempt::Offered(socket.into()))),
            Err(error) => self.decide(rank, Fate::Failed(error)),
        }
    }

    fn read_verdict(&mut self, rank: u32, socket: Socket, now: Instant) {
        let mut verdict = [0];
        let read = net::recv(&socket, &mut verdict, RecvFlags::empty());
        if let Err(Errno::AGAIN | Errno::INTR) = read {
            return drop(self.attempts.insert(rank, Attempt::Offered(socket)));
        }
        unwatch(&self.epoll, &socket);
        allow_stalls(&socket);
        let fate = match verdict {
            [TAKEN] => Fate::Connected {
                socket: socket.into(),
                is_dialer: true,
            },
            [UNWANTED] => Fate::Failed(Error::Refused(format!(
                "rank {rank} has disconnected this one"
            ))),
            _ => {
                return match read {
                    Ok(_) | Err(Errno::CONNRESET) => self.dial(rank),
                    Err(cause) => {
                        self.attempts.insert(rank, Attempt::Dialling);
                        self.miss(rank, Error::system("reach the peer's host", cause), now);
                    }
                };
            }
        };
        self.fates.push_back((rank, fate));
    }

    fn answer(&mut self, socket: OwnedFd, transport: Transport, rank: Option<u32>) {
        let is_right = |&rank: &u32| rank < self.member.size() && self.transport(rank) == transport;
        let Some(rank) = rank.filter(is_right) else {
            return;
        };
        let is_wanted = match self.attempts.get(&rank) {
            Some(Attempt::Dialling | Attempt::Offered(_)) if rank < self.member.rank() => return,
            Some(_) => true,
            // A rank that is closing says nothing, and its departure is then the answer.
            None if !matches!(self.presence, Presence::Staying)
                && !self.dormant.contains(&rank) =>
            {
                return;
            }
            None => self.dormant.contains(&rank),
        };
        let verdict = [if is_wanted { TAKEN } else { UNWANTED }];
        if transport == Transport::Shm || net::send(&socket, &verdict, SendFlags::NOSIGNAL).is_ok()
        {
            self.decide(
                rank,
                Fate::Connected {
                    socket,
                    is_dialer: false,
                },
            );
        }
    }
}
