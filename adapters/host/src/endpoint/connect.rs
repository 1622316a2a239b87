//! Making connections: among a job's ranks, and by address.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use tensorway_bootstrap::{Introduction, Outcome, Switchboard};

use super::Endpoint;
use crate::{Address, Cause, Error, Key, Member, Peer, SetupError};

/// Stands in for a timeout too long to add to the clock.
const FOREVER: Duration = Duration::from_secs(1 << 32);

pub(super) struct Connector {
    switchboard: Switchboard,
    has_key: bool,
    listening: Vec<Address>,
    /// The peers that this side has dialled, and that have no socket yet.
    dialling: Vec<Peer>,
    /// The ranks that have yet to dial this one.
    expected: Vec<u32>,
    /// Why the last dial failed.
    failure: Option<(Peer, tensorway_bootstrap::Error)>,
}

impl Connector {
    pub fn new(key: Option<Key>, rank: Option<u32>) -> Result<Self, SetupError> {
        Ok(Self {
            has_key: key.is_some(),
            switchboard: Switchboard::new(key.unwrap_or_else(Key::random), Introduction { rank })?,
            listening: Vec::new(),
            dialling: Vec::new(),
            expected: Vec::new(),
            failure: None,
        })
    }

    pub fn wake_at(&self) -> Option<Instant> {
        self.switchboard.wake_at()
    }
}

impl AsFd for Connector {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.switchboard.as_fd()
    }
}

impl Endpoint {
    /// Accepts connections at `address` from processes of this user that know the key. Each shows
    /// as an [`Event::Joined`](crate::Event::Joined).
    pub fn listen(&mut self, address: &Address) -> Result<(), SetupError> {
        self.switchboard()?.listen(address)?;
        self.connector.listening.push(address.clone());
        Ok(())
    }

    /// Connects to an endpoint that listens at `address`, or that starts to within
    /// [`Config::connect_timeout`](crate::Config::connect_timeout). That endpoint has to poll.
    pub fn connect(&mut self, address: &Address) -> Result<Peer, SetupError> {
        let peer = self.start_connect(address)?;
        let joined = self.run_until(Some(self.connect_deadline()), |it, _| it.joined(peer));
        let joined = joined.unwrap_or(Err(Error::PeerLost {
            peer,
            cause: Cause::Unreachable,
        }
        .into()));
        joined.map(|()| peer).inspect_err(|_| self.forget(peer))
    }

    /// Starts to connect, and returns at once. Requests can be posted to the peer straight away.
    /// It then either joins, or is lost with [`Cause::Unreachable`].
    pub fn start_connect(&mut self, address: &Address) -> Result<Peer, SetupError> {
        self.switchboard()?;
        let peer = self.engine.add_peer(self.shm)?;
        self.dial(peer, address);
        Ok(peer)
    }

    /// Ends a connection without the peer's help, drops the messages from it that nobody has
    /// claimed, and frees its slot. Call it on a lost peer too, once its messages are of no use.
    ///
    /// Its requests end with [`Cause::Disconnected`]. One whose [`Mappable`](crate::Mappable)
    /// buffer the peer is writing at that moment ends when the peer has finished that part, or exits.
    pub fn disconnect(&mut self, peer: Peer) -> Result<(), Error> {
        self.engine.disconnect(peer)?;
        self.connector.dialling.retain(|&other| other != peer);
        if let Ok(switchboard) = self.switchboard() {
            switchboard.hang_up(peer.to_bits());
        }
        self.poll();
        Ok(())
    }

    /// Drops a peer that the caller has never seen.
    pub(crate) fn forget(&mut self, peer: Peer) {
        let _ = self.disconnect(peer);
        self.engine.retract_events(peer);
    }

    fn switchboard(&mut self) -> Result<&mut Switchboard, SetupError> {
        // A child shares its parent's sockets, and the set that they are watched in.
        if self.shm().is_forked() {
            return Err(SetupError::Forked);
        }
        let connector = &mut self.connector;
        let keyed = connector.has_key.then_some(&mut connector.switchboard);
        keyed.ok_or(SetupError::NoKey)
    }

    fn connect_deadline(&self) -> Instant {
        Instant::now() + self.config.connect_timeout.min(FOREVER)
    }

    fn dial(&mut self, peer: Peer, address: &Address) {
        let deadline = self.connect_deadline();
        self.connector
            .switchboard
            .dial(address, peer.to_bits(), deadline);
        self.connector.dialling.push(peer);
        self.make_connections();
    }

    /// Whether a peer has joined, or why it never will; nothing while that is open.
    pub(crate) fn joined(&mut self, peer: Peer) -> Option<Result<(), SetupError>> {
        // Handshakes take several turns, and should not each wait for the clock to move.
        self.poll_after_signal();
        match self.engine.has_joined(peer) {
            Ok(has_joined) => has_joined.then_some(Ok(())),
            Err(error) => Some(match self.connector.failure.take_if(|it| it.0 == peer) {
                Some((_, cause)) => Err(cause.into()),
                None if self.engine.has_ever_joined(peer) => Ok(()),
                None => Err(error.into()),
            }),
        }
    }

    /// Connects to every other rank. Each dials those below it.
    pub(super) fn meet(&mut self, member: &Member) -> Result<(), SetupError> {
        let (deadline, timeout) = (self.connect_deadline(), self.config.connect_timeout);
        self.connector.expected = (self.rank + 1..self.size()).collect();
        self.listen(&member.address_of(self.rank))?;
        for rank in 0..self.rank {
            self.dial(self.peer(rank), &member.address_of(rank));
        }
        for rank in 0..self.size() {
            let peer = self.peer(rank);
            let error = match self.run_until(Some(deadline), |it, _| it.joined(peer)) {
                Some(Ok(())) => continue,
                Some(Err(error)) if Instant::now() < deadline => error,
                _ => {
                    let is_missing = |&rank: &u32| !self.engine.has_ever_joined(self.peer(rank));
                    SetupError::Missing {
                        ranks: (0..self.size()).filter(is_missing).collect(),
                        timeout,
                    }
                }
            };
            for rank in 0..self.size() {
                self.forget(self.peer(rank));
            }
            return Err(error);
        }
        self.stop_connecting();
        Ok(())
    }

    pub(super) fn stop_connecting(&mut self) {
        if self.shm().is_forked() {
            return;
        }
        for address in self.connector.listening.drain(..) {
            self.connector.switchboard.stop_listening(&address);
        }
    }

    /// Hands finished handshakes to the link, and says whether there were any.
    pub(super) fn make_connections(&mut self) -> bool {
        if self.shm().is_forked() {
            return false;
        }
        let mut any = false;
        while let Some(outcome) = self.connector.switchboard.poll(Instant::now()) {
            any = true;
            match outcome {
                Outcome::Connected {
                    socket,
                    ticket: Some(ticket),
                    ..
                } => {
                    if let Some(peer) = self.stop_dialling(ticket) {
                        self.shm().attach(peer.slot(), socket, true);
                    }
                }
                Outcome::Connected {
                    socket,
                    peer,
                    ticket: None,
                } => self.admit(socket, peer),
                Outcome::Failed { ticket, error } => {
                    tracing::warn!(%error, "a connection was not made");
                    if let Some(peer) = ticket.and_then(|ticket| self.stop_dialling(ticket)) {
                        self.shm().fail(peer.slot(), Cause::Unreachable);
                        self.connector.failure = Some((peer, error));
                    }
                }
            }
        }
        any
    }

    fn stop_dialling(&mut self, ticket: u64) -> Option<Peer> {
        let index = self
            .connector
            .dialling
            .iter()
            .position(|peer| peer.to_bits() == ticket)?;
        Some(self.connector.dialling.swap_remove(index))
    }

    fn admit(&mut self, socket: OwnedFd, introduction: Introduction) {
        let expected = &mut self.connector.expected;
        let peer = match expected
            .iter()
            .position(|&rank| Some(rank) == introduction.rank)
        {
            Some(index) => Ok(self.ranks[expected.swap_remove(index) as usize]),
            None => self.engine.add_peer(self.shm),
        };
        match peer {
            Ok(peer) => self.shm().attach(peer.slot(), socket, false),
            Err(error) => {
                tracing::warn!(%error, "a peer was turned away");
                tensorway_shm::refuse(socket);
            }
        }
    }
}
