//! Making connections by address, and handing sockets to their links.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use tensorway_bootstrap::{Introduction, Mesh, Outcome, Switchboard};
use tensorway_core::LinkId;

use super::Endpoint;
use crate::{Address, BootstrapError, Cause, Error, Key, Peer, SetupError, Transport};

/// Stands in for a timeout too long to add to the clock.
pub(super) const FOREVER: Duration = Duration::from_secs(1 << 32);

pub(super) struct Connector {
    switchboard: Switchboard,
    has_key: bool,
    listening: Vec<Address>,
    /// The peers that this side has dialled, and that have no socket yet.
    dialling: Vec<Peer>,
    /// The connections to the job's ranks that are still to be made.
    pub mesh: Option<Mesh>,
    /// Why the last dial failed.
    failure: Option<(Peer, BootstrapError)>,
}

impl Connector {
    pub fn new(key: Option<Key>, rank: Option<u32>) -> Result<Self, SetupError> {
        Ok(Self {
            has_key: key.is_some(),
            switchboard: Switchboard::new(key.unwrap_or_else(Key::random), Introduction { rank })?,
            listening: Vec::new(),
            dialling: Vec::new(),
            mesh: None,
            failure: None,
        })
    }

    /// What the handshake has to say about a peer's loss, or else the engine's `error`.
    pub fn explain(&mut self, peer: Peer, error: Error) -> SetupError {
        let failure = self.failure.take_if(|it| it.0 == peer);
        failure.map_or(error.into(), |it| it.1.into())
    }
}

impl AsFd for Connector {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.switchboard.as_fd()
    }
}

impl Endpoint {
    /// Accepts connections at `address` from processes that know the key, and at an `shm` address
    /// only from this user's. Each shows as an [`Event::Joined`](crate::Event::Joined).
    pub fn listen(&mut self, address: &Address) -> Result<(), SetupError> {
        let bound = self.switchboard()?.listen(address)?;
        self.connector.listening.push(bound);
        Ok(())
    }

    /// The addresses that [`listen`](Self::listen) has bound, in order: each with a number for its
    /// host's name, and with the port that the system chose for port 0.
    pub fn listening(&self) -> &[Address] {
        &self.connector.listening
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
        let peer = self.engine.add_peer(self.link_for(address.transport()))?;
        self.dial(peer, address);
        Ok(peer)
    }

    /// Ends a connection without the peer's help, drops the messages from it that nobody has
    /// claimed, and frees its slot. Call it on a lost peer too, once its messages are of no use.
    ///
    /// Its requests end with [`Cause::Disconnected`]. One whose [`Mappable`](crate::Mappable)
    /// buffer the peer is writing at that moment ends when the peer has finished that part, or exits.
    pub fn disconnect(&mut self, peer: Peer) -> Result<(), Error> {
        self.withdraw_proposal(peer);
        self.engine.disconnect(peer)?;
        self.connector.dialling.retain(|&other| other != peer);
        if let Ok(switchboard) = self.switchboard() {
            switchboard.hang_up(peer.to_bits());
            if let Some(mesh) = &mut self.connector.mesh
                && self.ranks.get(peer.slot() as usize) == Some(&peer)
            {
                mesh.give_up(peer.slot());
            }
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

    pub(super) fn connect_deadline(&self) -> Instant {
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
            Err(_) if self.engine.has_ever_joined(peer) => Some(Ok(())),
            Err(error) => Some(Err(self.connector.explain(peer, error))),
        }
    }

    /// When there will be connections to make even if no descriptor is readable.
    pub(super) fn connector_wake_at(&self) -> Option<Instant> {
        let Connector {
            switchboard, mesh, ..
        } = &self.connector;
        let is_due = self.wanted_ranks().next().is_some() || self.has_proposal_to_settle();
        let times = [
            is_due.then(Instant::now),
            switchboard.wake_at(),
            mesh.as_ref().and_then(Mesh::wake_at),
        ];
        times.into_iter().flatten().min()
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
        let mut any = self.connect_ranks();
        while let Some(outcome) = self.connector.switchboard.poll(Instant::now()) {
            any = true;
            match outcome {
                Outcome::Connected {
                    socket,
                    ticket: Some(ticket),
                    ..
                } => {
                    if let Some(peer) = self.stop_dialling(ticket) {
                        self.attach(peer, socket, true);
                    }
                }
                Outcome::Connected {
                    socket,
                    transport,
                    ticket: None,
                    ..
                } => self.admit(socket, transport),
                Outcome::Failed { ticket, error } => {
                    match ticket.and_then(|ticket| self.stop_dialling(ticket)) {
                        Some(peer) => self.fail_dial(peer, error),
                        None => tracing::warn!(%error, "a connection was not made"),
                    }
                }
            }
        }
        self.settle_proposals() || any
    }

    fn stop_dialling(&mut self, ticket: u64) -> Option<Peer> {
        let index = self
            .connector
            .dialling
            .iter()
            .position(|peer| peer.to_bits() == ticket)?;
        Some(self.connector.dialling.swap_remove(index))
    }

    fn admit(&mut self, socket: OwnedFd, transport: Transport) {
        match self.engine.add_peer(self.link_for(transport)) {
            Ok(peer) => self.attach(peer, socket, false),
            Err(error) => {
                tracing::warn!(%error, "a peer was turned away");
                match transport {
                    Transport::Shm => tensorway_shm::refuse(socket),
                    Transport::Tcp | Transport::Verbs => tensorway_tcp::refuse(socket),
                }
            }
        }
    }

    fn link_for(&self, transport: Transport) -> LinkId {
        match transport {
            Transport::Shm => self.shm,
            Transport::Tcp | Transport::Verbs => self.tcp,
        }
    }

    pub(super) fn attach(&mut self, peer: Peer, socket: OwnedFd, is_dialer: bool) {
        if self.engine.link_of(peer) != Ok(self.tcp) {
            self.shm().attach(peer.slot(), socket, is_dialer);
        } else if tensorway_shm::check_room(tensorway_tcp::PEER_BYTES as u64).is_ok() {
            self.attach_remote(peer, socket);
        } else {
            tensorway_tcp::hang_up(socket);
            self.fail(peer, Cause::System(Errno::NOMEM.raw_os_error()));
        }
    }

    /// Ends a peer that has no socket.
    pub(super) fn fail(&mut self, peer: Peer, cause: Cause) {
        if self.engine.link_of(peer) == Ok(self.tcp) {
            self.tcp().fail(peer.slot(), cause);
        } else {
            self.shm().fail(peer.slot(), cause);
        }
    }

    pub(super) fn fail_dial(&mut self, peer: Peer, error: BootstrapError) {
        let cause = match error {
            BootstrapError::TooManyOpenFiles { .. } => Cause::System(Errno::MFILE.raw_os_error()),
            _ => Cause::Unreachable,
        };
        self.fail_explained(peer, cause, error);
    }

    /// Requests end with `cause`, and a call that waits for the connection with `error`.
    pub(super) fn fail_explained(&mut self, peer: Peer, cause: Cause, error: BootstrapError) {
        tracing::warn!(%error, "a connection was not made");
        self.fail(peer, cause);
        self.connector.failure = Some((peer, error));
    }
}
