//! One process's end of all its connections.

pub mod bindings;
mod blocking;
mod closing;
mod connect;
mod devices;
mod foreign;
mod manners;
mod posting;
mod ranks;
pub(crate) mod rdma;
mod trace;
mod wait;

use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Instant;

use rustix::event::epoll::{self, EventData, EventFlags};
use tensorway_bootstrap::Mesh;
use tensorway_core::link::Loopback;
use tensorway_core::{Engine, LinkId, Reserve, Time};
use tensorway_shm::{ShmLink, check_room};
use tensorway_tcp::TcpLink;

use crate::config::LOOPBACK_BYTES;
use crate::device::Timer;
use crate::platform::{AnyLink, Host};
use crate::request::Registry;
use crate::{
    Buffer, Config, Counters, Error, Event, Limit, Limits, Member, Paths, Peer, Pending,
    SetupError, Transport,
};
use connect::{Connector, FOREVER};
pub(crate) use devices::place;
use manners::Manners;
pub(crate) use manners::TASK_SPIN_MAX;
pub use posting::Queued;
pub use wait::Sleep;
pub(crate) use wait::sleep_on;

/// Sends and receives messages for one owner, with no lock and no thread.
///
/// Work is done inside its calls: a blocking call or a [`wait`](Self::wait) advances every request,
/// and [`poll`](Self::poll) does so without blocking. End with [`close`](Self::close), which says
/// whether everything was delivered. Dropping it flushes for up to a second, and says nothing.
pub struct Endpoint {
    pub(crate) engine: Engine<Host>,
    shm: LinkId,
    tcp: LinkId,
    rdma: rdma::Rdma,
    foreign: Vec<LinkId>,
    /// Made with the first stream.
    streams: Option<LinkId>,
    /// Made with the first device that has no descriptor.
    timer: Option<Timer>,
    /// The job's peers by rank. Outside a job there is only this process.
    ranks: Vec<Peer>,
    rank: u32,
    pub(crate) config: Config,
    connector: Connector,
    pub(crate) registry: Registry,
    /// Readable when the link or the connector is.
    epoll: OwnedFd,
    now: Time,
    /// Polls since the clock was read.
    polls: u32,
    /// Whether it is prepared for sleep.
    pub(crate) is_asleep: bool,
    /// How many of the engine's events have been traced.
    events_traced: u64,
    manners: Manners,
}

impl Endpoint {
    /// Joins the job that `tensorway run`, `mpiexec`, `srun` or `torchrun` has started, or that the
    /// environment describes, and waits for all its ranks. Otherwise the job is this process alone.
    pub fn join() -> Result<Self, SetupError> {
        Self::join_with(Config::default())
    }

    /// [`join`](Self::join) with other settings.
    pub fn join_with(config: Config) -> Result<Self, SetupError> {
        match Member::from_env()? {
            Some(member) => Self::join_as(&member, config),
            None => Self::new(config),
        }
    }

    /// Joins a [`Job`](crate::Job) that the program starts itself, or one at [`Member::at`].
    pub fn join_as(member: &Member, mut config: Config) -> Result<Self, SetupError> {
        config.limits.peers = config.limits.peers.max(member.size());
        check_room(0)?;
        let started = Instant::now();
        let [timeout, silence] =
            [config.connect_timeout, config.silence_timeout].map(|it| it.min(FOREVER));
        let mesh = Mesh::form(member, &config.wiring, timeout, silence)?;
        config.key = Some(mesh.key().clone());
        let mut endpoint = Self::assemble(config, Some((member, &mesh)))?;
        endpoint.meet(mesh, started)?;
        Ok(endpoint)
    }

    /// An endpoint outside any job, which gets its peers by [`listen`](Self::listen) and
    /// [`connect`](Self::connect).
    pub fn new(config: Config) -> Result<Self, SetupError> {
        Self::assemble(config, None)
    }

    fn assemble(mut config: Config, job: Option<(&Member, &Mesh)>) -> Result<Self, SetupError> {
        let (member, mesh) = job.unzip();
        config.wiring.link = match mesh {
            Some(mesh) => mesh.link(),
            None => config.wiring.or_from_env()?.link,
        };
        let mut source = config.table_source()?;
        let storage = source.storage(config.limits)?;
        let queue = source.reserve(LOOPBACK_BYTES);
        let queue = queue.ok_or(std::io::Error::from(std::io::ErrorKind::OutOfMemory))?;
        check_room(0)?;
        let mut engine = Engine::new(storage, RandomState::new().hash_one(()));
        let (rank, size) = member.map_or((0, 1), |member| (member.rank(), member.size()));
        let connector = Connector::new(config.key.clone(), member.map(Member::rank))?;
        let (link, epoll) = (
            ShmLink::new(config.limits.peers)?,
            epoll::create(epoll::CreateFlags::CLOEXEC),
        );
        let epoll = epoll.map_err(std::io::Error::from)?;
        check_room(config.list_bytes())?;
        let tcp = TcpLink::new(config.limits.peers, config.silence_timeout)?;
        for descriptor in [link.as_fd(), tcp.as_fd(), connector.as_fd()] {
            epoll::add(&epoll, descriptor, EventData::new_u64(0), EventFlags::IN)
                .map_err(std::io::Error::from)?;
        }
        let too_few = Error::BadLimit(Limit::Links);
        let shm = engine.add_link(AnyLink::Shm(link)).or(Err(too_few))?;
        let tcp = engine.add_link(AnyLink::Tcp(tcp)).or(Err(too_few))?;
        let loopback = engine.add_link(AnyLink::Loopback(Loopback::new(queue)));
        let loopback = loopback.or(Err(too_few))?;
        let ranks = (0..size).map(|other| match mesh.map(|mesh| mesh.transport(other)) {
            _ if other == rank => engine.add_peer(loopback),
            Some(Transport::Tcp) => engine.add_peer(tcp),
            _ => engine.add_peer(shm),
        });
        let mut endpoint = Self {
            ranks: ranks.collect::<Result<_, _>>()?,
            engine,
            shm,
            tcp,
            rdma: Default::default(),
            foreign: Vec::new(),
            streams: None,
            timer: None,
            rank,
            registry: Registry::new(config.limits.requests),
            config,
            connector,
            epoll,
            now: Time(0),
            polls: 0,
            is_asleep: false,
            events_traced: 0,
            manners: Manners::default(),
        };
        endpoint.prepare_rdma()?;
        while endpoint.poll() {}
        Ok(endpoint)
    }

    #[inline]
    fn shm(&mut self) -> &mut ShmLink<Buffer> {
        match self.engine.link_mut(self.shm) {
            AnyLink::Shm(link) => link,
            _ => unreachable!("the id is that of the shared-memory link"),
        }
    }

    fn tcp(&mut self) -> &mut TcpLink<Buffer> {
        match self.engine.link_mut(self.tcp) {
            AnyLink::Tcp(link) => link,
            _ => unreachable!("the id is that of the TCP link"),
        }
    }

    /// Has the endpoint's descriptor cover another.
    pub(crate) fn watch(&self, descriptor: BorrowedFd<'_>) -> std::io::Result<()> {
        let (data, flags) = (EventData::new_u64(0), EventFlags::IN);
        Ok(epoll::add(&self.epoll, descriptor, data, flags)?)
    }

    /// The settings in force.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// This process's rank in its job.
    pub fn rank(&self) -> u32 {
        self.rank
    }

    /// How many ranks the job has.
    pub fn size(&self) -> u32 {
        self.ranks.len() as u32
    }

    /// The peer that has `rank` in the job. Its [`slot`](Peer::slot) is that rank.
    ///
    /// # Panics
    ///
    /// If the job has no such rank.
    #[inline]
    pub fn peer(&self, rank: u32) -> Peer {
        let peer = self.ranks.get(rank as usize).copied();
        peer.unwrap_or_else(|| panic!("there is no rank {rank} in a job of {}", self.size()))
    }

    /// This process as a peer, for messages to itself.
    pub fn me(&self) -> Peer {
        self.peer(self.rank)
    }

    /// Every other process that is connected, or is being connected.
    pub fn peers(&self) -> impl Iterator<Item = Peer> {
        self.engine.peers().filter(|&peer| peer != self.me())
    }

    /// The oldest join or loss that a poll has found. Up to four for each peer slot are kept.
    pub fn next_event(&mut self) -> Option<Event> {
        let me = self.me();
        std::iter::from_fn(|| self.engine.next_event())
            .find(|&(Event::Joined(peer) | Event::Lost(peer, _))| peer != me)
    }

    /// The limits in force.
    pub fn limits(&self) -> Limits {
        self.engine.limits()
    }

    /// Totals since the endpoint was made.
    pub fn counters(&self) -> Counters {
        self.engine.counters()
    }

    /// What the endpoint has asked of its RDMA devices.
    pub fn rdma_counts(&self) -> crate::RdmaCounts {
        self.rdma.counts(self)
    }

    /// Every request that has not been collected, with what it waits for.
    pub fn pending(&self) -> impl Iterator<Item = Pending> {
        self.engine.pending()
    }

    /// How messages travel to and from a connected peer, and why not faster.
    pub fn paths(&self, peer: Peer) -> Result<Paths, Error> {
        let mut paths = self.host_paths(peer)?;
        let devices = Vec::from_iter(self.attached().map(|(id, it)| (id, it.hosted().name())));
        paths.add_devices(&devices, self.engine.device_paths(peer));
        Ok(paths)
    }

    fn host_paths(&self, peer: Peer) -> Result<Paths, Error> {
        self.engine.has_joined(peer)?;
        match self.engine.link(self.engine.link_of(peer)?) {
            AnyLink::Shm(link) => {
                let reach = link.reach(peer.slot()).ok_or(Error::NotConnected(peer))?;
                Ok(Paths::shm(peer, reach))
            }
            AnyLink::Tcp(link) if link.is_attached(peer.slot()) => Ok(self.rdma.paths(self, peer)),
            AnyLink::Tcp(_) => Err(Error::NotConnected(peer)),
            #[cfg(feature = "verbs")]
            AnyLink::Verbs(_) => Ok(self.rdma.paths(self, peer)),
            AnyLink::Loopback(_) => Ok(Paths::loopback(peer)),
            AnyLink::Foreign(foreign) => Ok(Paths::foreign(peer, &*foreign.link)),
        }
    }
}

/// Readable when there is something to [`poll`](Endpoint::poll) for, after
/// [`prepare_sleep`](Endpoint::prepare_sleep).
impl AsFd for Endpoint {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}

impl std::fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Endpoint(rank {} of {})", self.rank, self.size())
    }
}
