//! What an endpoint is built with.

use std::time::Duration;

use tensorway_core::Limits;
use tensorway_shm::{PAIR_BYTES, ShmLink};
use tensorway_tcp::TcpLink;

use crate::endpoint::rdma;
use crate::platform::Host;
use crate::tables::{PADDING_BYTES, Source};
use crate::{Buffer, Key, RdmaSettings, RequestId, SetupError, Staging, TableMemory, Wiring};

/// The queue of frames to oneself.
pub(crate) const LOOPBACK_BYTES: usize = tensorway_shm::SMALL_BYTES_MAX as usize;

/// An endpoint's settings. Start from the default, and change fields.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Config {
    /// The sizes of the tables. In a job, `peers` is raised to the job's size.
    pub limits: Limits,
    /// The secret that peers must know to connect. In a job, the job's key is used instead.
    pub key: Option<Key>,
    /// Which links a job uses, at which interface, and when it connects. What is left unset here
    /// comes from `TENSORWAY_LINK`, `TENSORWAY_INTERFACE` and `TENSORWAY_CONNECT`.
    pub wiring: Wiring,
    /// Which RDMA ports are used, and how.
    pub rdma: RdmaSettings,
    /// How long to wait for a job's other ranks, or for an address to answer.
    pub connect_timeout: Duration,
    /// How long [`Endpoint::close`](crate::Endpoint::close) waits for peers.
    pub close_timeout: Duration,
    /// How long a remote peer's host may give no answer before the peer is lost. A peer that only
    /// does not poll is never lost, because its kernel answers for it. The least is 4 s.
    pub silence_timeout: Duration,
    /// How long a wait polls before it sleeps.
    pub spin: Duration,
    /// The host memory that device transfers pass through.
    pub staging: Staging,
    /// Where the engine's tables go, instead of the heap. In a job, size it for `peers` of at
    /// least the job's size.
    pub table_memory: Option<TableMemory>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            limits: Limits {
                peers: 64,
                links: 6,
                devices: 16,
                requests: 1 << 17,
                descriptions: 1 << 15,
                unexpected_messages: 1 << 14,
                unexpected_bytes: 16 << 20,
            },
            key: None,
            wiring: Wiring::default(),
            rdma: RdmaSettings::default(),
            connect_timeout: Duration::from_secs(60),
            close_timeout: Duration::from_secs(30),
            silence_timeout: Duration::from_secs(20),
            staging: Staging::default(),
            table_memory: None,
            spin: Duration::from_micros(200),
        }
    }
}

/// The most memory that an endpoint takes, whatever its traffic. It is reserved as addresses at
/// start-up, and backed only as it is first used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Footprint {
    /// Tables in this process.
    pub private_bytes: u64,
    /// The part of those that [`Config::table_memory`] holds. The rest is on the heap.
    pub table_bytes: u64,
    /// Rings that this process shares with one connected peer.
    pub shared_bytes_per_peer: u64,
    /// The part of the private bytes that is taken only when a peer connects over TCP.
    pub tcp_bytes_per_peer: u64,
    /// The part that is taken, and locked, only when a peer connects over RDMA. It is zero without
    /// the feature `verbs`.
    pub rdma_bytes_per_peer: u64,
    /// The private and the shared bytes, with every peer connected.
    pub total_bytes: u64,
    /// The staging slots of each device that is added, which come on top of the total.
    pub staging_bytes_per_device: u64,
}

impl Config {
    /// The default settings with a key, as [`Endpoint::new`](crate::Endpoint::new) needs to listen
    /// and connect.
    pub fn with_key(key: Key) -> Self {
        Self {
            key: Some(key),
            ..Self::default()
        }
    }

    pub(crate) fn table_source(&self) -> Result<Source, SetupError> {
        match &self.table_memory {
            Some(block) => block.take(self.footprint().table_bytes).map(Source::Block),
            None => Ok(Source::Heap),
        }
    }

    fn dropped_bytes(&self) -> u64 {
        u64::from(self.limits.requests) * size_of::<RequestId>() as u64
    }

    /// What an endpoint allocates after its tables and its shared-memory link, before any connection.
    pub(crate) fn list_bytes(&self) -> u64 {
        let peers = self.limits.peers;
        let buffers = 2 * u64::from(peers) * tensorway_tcp::PEER_BYTES as u64;
        TcpLink::<Buffer>::bytes(peers) - buffers + self.dropped_bytes()
    }

    /// The memory that these limits call for.
    pub fn footprint(&self) -> Footprint {
        let peers = self.limits.peers;
        let links =
            ShmLink::<Buffer>::bytes(peers) + TcpLink::<Buffer>::bytes(peers) + rdma::bytes(peers);
        let extra = (LOOPBACK_BYTES + PADDING_BYTES) as u64;
        let table_bytes = self.limits.bytes::<Host>().saturating_add(extra);
        let private_bytes = table_bytes.saturating_add(links + self.dropped_bytes());
        let shared_bytes_per_peer = PAIR_BYTES as u64;
        let shared_bytes = shared_bytes_per_peer * u64::from(peers.saturating_sub(1));
        let pool = self.staging_pool();
        Footprint {
            private_bytes,
            table_bytes,
            shared_bytes_per_peer,
            tcp_bytes_per_peer: tensorway_tcp::PEER_BYTES as u64,
            rdma_bytes_per_peer: if cfg!(feature = "verbs") {
                tensorway_verbs::PEER_BYTES as u64
            } else {
                0
            },
            total_bytes: private_bytes.saturating_add(shared_bytes),
            staging_bytes_per_device: 2 * u64::from(pool.slots) * pool.slot_bytes as u64,
        }
    }
}
