//! The verbs link is made for the first TCP connection, so a job on one host opens no NIC. A peer
//! stays with the TCP link, unattached, until its test transfers have passed.

use std::os::fd::{AsFd, OwnedFd};

use tensorway_core::LinkId;
use tensorway_verbs::{Outcome, VerbsLink};

use crate::device::{Device, DeviceId};
use crate::platform::AnyLink;
use crate::{BootstrapError, Buffer, Cause, Config, Endpoint, Paths, Peer, RdmaCounts};
use crate::{SetupError, Transport};

const SWEEP_INTERVAL_NS: u64 = 250_000_000;

#[derive(Default)]
pub(crate) struct Rdma {
    /// Once it has been tried: the link, or why there is none.
    link: Option<Result<LinkId, String>>,
    /// The peers whose set-ups are under way.
    proposed: Vec<Peer>,
    /// Why each of these slots' last connection uses TCP.
    declined: Vec<(Peer, String)>,
    /// When to look for freed device memory again.
    sweep_at: u64,
}

fn open(peers: u32, config: &Config) -> Result<VerbsLink<Buffer>, String> {
    let pinned = 2 * u64::from(peers) * tensorway_verbs::PEER_BYTES as u64;
    tensorway_shm::check_room(bytes(peers) - pinned).map_err(|it| it.to_string())?;
    VerbsLink::new(peers, &config.rdma.or_from_env()?, config.silence_timeout)
}

pub(crate) fn availability() -> Result<String, String> {
    let config = Config::default();
    Ok(open(1, &config)?.ports()?.join(", "))
}

pub(crate) fn bytes(peers: u32) -> u64 {
    VerbsLink::<Buffer>::bytes(peers)
}

impl Rdma {
    fn link<'a>(&self, endpoint: &'a Endpoint) -> Option<&'a VerbsLink<Buffer>> {
        match endpoint.engine.link(*self.link.as_ref()?.as_ref().ok()?) {
            AnyLink::Verbs(link) => Some(link),
            _ => unreachable!("the id is that of the verbs link"),
        }
    }

    pub fn counts(&self, endpoint: &Endpoint) -> RdmaCounts {
        self.link(endpoint)
            .map(VerbsLink::counts)
            .unwrap_or_default()
    }

    /// The paths to a peer that is connected by one of the two links.
    pub fn paths(&self, endpoint: &Endpoint, peer: Peer) -> Paths {
        if let Some(report) = self.link(endpoint).and_then(|it| it.report(peer.slot())) {
            return Paths::verbs(peer, report);
        }
        let declined = self.declined.iter().find(|it| it.0 == peer).map(|it| &it.1);
        let reason = declined.or(self.link.as_ref().and_then(|it| it.as_ref().err()));
        let mut paths = Paths::tcp(peer);
        paths
            .notes
            .extend(reason.map(|it| format!("RDMA is not used: {it}")));
        paths
    }
}

impl Endpoint {
    pub(crate) fn verbs(&mut self) -> Option<&mut VerbsLink<Buffer>> {
        match self
            .engine
            .link_mut(*self.rdma.link.as_ref()?.as_ref().ok()?)
        {
            AnyLink::Verbs(link) => Some(link),
            _ => unreachable!("the id is that of the verbs link"),
        }
    }

    fn requires_rdma(&self) -> bool {
        self.config.wiring.link == Some(Transport::Verbs)
    }

    /// Refuses settings that are invalid, and a machine that cannot give the link that is required.
    pub(crate) fn prepare_rdma(&mut self) -> Result<(), SetupError> {
        self.config.rdma.or_from_env().map_err(SetupError::Rdma)?;
        if self.requires_rdma() {
            self.make_verbs().map_err(SetupError::Rdma)?;
            self.verbs()
                .map(|it| it.ports())
                .transpose()
                .map_err(SetupError::Rdma)?;
        }
        Ok(())
    }

    fn make_verbs(&mut self) -> Result<LinkId, String> {
        if let Some(made) = &self.rdma.link {
            return made.clone();
        }
        let made = open(self.config.limits.peers, &self.config).and_then(|link| {
            self.engine
                .check_room_for_link()
                .map_err(|it| it.to_string())?;
            self.watch(link.as_fd()).map_err(|it| it.to_string())?;
            self.engine
                .add_link(AnyLink::Verbs(Box::new(link)))
                .map_err(|it| it.to_string())
        });
        self.rdma.link.insert(made).clone()
    }

    pub(crate) fn attach_remote(&mut self, peer: Peer, socket: OwnedFd) {
        let silence_timeout = self.config.silence_timeout;
        let may_try = self.config.wiring.link != Some(Transport::Tcp)
            && self.make_verbs().is_ok()
            && tensorway_tcp::keep_alive(socket.as_fd(), silence_timeout).is_ok();
        match self.verbs().filter(|_| may_try) {
            Some(link) => {
                link.propose(peer.slot(), socket);
                self.rdma.proposed.push(peer);
            }
            None => self.tcp().attach(peer.slot(), socket),
        }
    }

    /// Gives a socket that is in a set-up to the TCP link, which can say goodbye on it.
    pub(crate) fn withdraw_proposal(&mut self, peer: Peer) {
        if self.rdma.proposed.extract_if(.., |it| *it == peer).count() > 0
            && let Some(socket) = self.verbs().and_then(|it| it.withdraw(peer.slot()))
        {
            self.tcp().attach(peer.slot(), socket.into());
        }
    }

    /// Gives each peer whose set-up has ended to its link, and says whether there were any.
    pub(crate) fn settle_proposals(&mut self) -> bool {
        self.sweep_devices();
        let mut any = false;
        while let Some((slot, outcome)) = self.verbs().and_then(VerbsLink::next_outcome) {
            any = true;
            let peer = self
                .rdma
                .proposed
                .extract_if(.., |it| it.slot() == slot)
                .next();
            let (Some(peer), Some(Ok(link))) = (peer, &self.rdma.link) else {
                unreachable!("each outcome is of one proposal");
            };
            match outcome {
                Outcome::Connected => {
                    assert!(self.engine.reroute(peer, *link), "it had no connection")
                }
                Outcome::Declined {
                    socket,
                    reason: Some(reason),
                } if self.requires_rdma() => {
                    tensorway_tcp::hang_up(socket.into());
                    let cause = match tensorway_verbs::blames_memlock(&reason) {
                        true => Cause::Memlock,
                        false => Cause::Unreachable,
                    };
                    let reason = format!("the link was set to verbs, but {reason}");
                    self.fail_explained(peer, cause, BootstrapError::Refused(reason));
                }
                Outcome::Declined { socket, reason } => {
                    self.tcp().attach(slot, socket.into());
                    self.rdma.declined.retain(|it| it.0.slot() != slot);
                    if let Some(reason) = reason {
                        tracing::warn!(%peer, reason, "RDMA is not used");
                        self.rdma.declined.push((peer, reason));
                    }
                }
            }
        }
        any
    }

    pub(crate) fn has_proposal_to_settle(&self) -> bool {
        self.rdma.link(self).is_some_and(VerbsLink::has_outcome)
    }

    pub(crate) fn prepare_rdma_sleep(&mut self) {
        self.verbs().into_iter().for_each(VerbsLink::prepare_sleep);
    }

    /// Has the NICs let go of device memory that has been freed. No driver tells of that, so it is
    /// asked about each registration, seldom.
    fn sweep_devices(&mut self) {
        if self.now.0 < self.rdma.sweep_at {
            return;
        }
        self.rdma.sweep_at = self.now.0 + SWEEP_INTERVAL_NS;
        for it in self.verbs().map(|it| it.exposed()).unwrap_or_default() {
            let mut ids = (0..self.attached().count() as u8).map(DeviceId);
            if !ids.any(|id| {
                self.engine
                    .device_mut(id)
                    .still_has(it.range.start, it.identity)
            }) {
                self.verbs().into_iter().for_each(|link| link.conceal(&it));
            }
        }
    }

    pub(crate) fn wake_rdma(&mut self) {
        self.verbs().into_iter().for_each(VerbsLink::wake);
    }
}
