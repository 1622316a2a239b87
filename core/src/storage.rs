//! The engine's limits, and the tables that they call for.

use core::marker::PhantomData;

use heapless::{Vec, VecView};

use crate::channel::presence::Absent;
use crate::channel::{Channels, KeptChannels};
use crate::collections::{BLOCK_BYTES, Block};
use crate::matching::{ArrivedNode, PostedNode, ShownNode};
use crate::protocol::{Described, Message, PeerState, Request};
use crate::{Error, Event, Limit, NoDevice, Platform};

/// The most records of any one kind, so that an index leaves room for a class beside it.
const RECORDS_MAX: u64 = 1 << 28;
/// A join and a loss for each peer, and as many again for the peers that take over their slots.
const EVENTS_PER_PEER: usize = 4;
const BUCKETS_PER_NODE: usize = 4;

/// How much of everything an engine has. Nothing grows past these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Peers at one time, counting oneself and lost ones whose messages are still stored.
    pub peers: u32,
    /// Link objects.
    pub links: u32,
    /// Devices, up to [`DEVICES_MAX`](crate::device::DEVICES_MAX). With zero, the device channels
    /// take no memory, and a peer's device messages still arrive.
    pub devices: u32,
    /// Sends, receives, probes and claims, from posting until they are collected.
    pub requests: u32,
    /// Probes and claims among those requests, and described sends that do not leave in their call.
    pub descriptions: u32,
    /// For each peer, the messages that are stored before a receive takes them.
    pub unexpected_messages: u32,
    /// For each peer, the bytes of those messages, each rounded up to [`BLOCK_BYTES`].
    pub unexpected_bytes: u32,
}

impl Limits {
    /// The most memory that an engine's tables take under these limits. Links and devices add
    /// their own. Pages are touched only as records are first used.
    pub fn bytes<P: Platform>(&self) -> u64 {
        let size = |count: u64, bytes: usize| count.saturating_mul(bytes as u64);
        let buckets = BUCKETS_PER_NODE * size_of::<u32>();
        let peer = size_of::<PeerState>() + EVENTS_PER_PEER * size_of::<Option<Event>>();
        let nodes = size_of::<PostedNode>() + size_of::<ShownNode>() + 2 * buckets;
        let sizes = [
            size(self.peers.into(), peer),
            size(self.links.into(), size_of::<P::Link>()),
            size(
                self.requests.into(),
                size_of::<Request<P::Buffer>>() + nodes,
            ),
            size(self.descriptions.into(), size_of::<Described>()),
            size(
                self.messages(),
                size_of::<Message>() + size_of::<ArrivedNode>() + buckets,
            ),
            size(self.blocks(), size_of::<Block>()),
        ];
        let channels = Channels::<P>::sizes(self);
        sizes
            .into_iter()
            .chain(channels)
            .fold(0, u64::saturating_add)
    }

    pub(crate) fn blocks_per_peer(&self) -> u32 {
        self.unexpected_bytes / BLOCK_BYTES as u32
    }

    pub(crate) fn messages(&self) -> u64 {
        u64::from(self.peers) * u64::from(self.unexpected_messages)
    }

    pub(crate) fn blocks(&self) -> u64 {
        u64::from(self.peers) * u64::from(self.blocks_per_peer())
    }
}

/// Hands out empty tables, once, at start-up.
pub trait Reserve<P: Platform> {
    /// A table with room for `capacity` entries, if there is memory for it.
    fn reserve<T: 'static>(&mut self, capacity: usize) -> Option<P::Table<T>>;
}

/// Every table of one engine, still empty.
pub struct Storage<P: Platform> {
    pub(crate) limits: Limits,
    pub(crate) peers: P::Table<PeerState>,
    pub(crate) events: P::Table<Option<Event>>,
    pub(crate) links: P::Table<P::Link>,
    pub(crate) requests: P::Table<Request<P::Buffer>>,
    pub(crate) posted: P::Table<PostedNode>,
    pub(crate) posted_buckets: P::Table<u32>,
    pub(crate) shown: P::Table<ShownNode>,
    pub(crate) shown_buckets: P::Table<u32>,
    pub(crate) descriptions: P::Table<Described>,
    pub(crate) messages: P::Table<Message>,
    pub(crate) arrived: P::Table<ArrivedNode>,
    pub(crate) arrived_buckets: P::Table<u32>,
    pub(crate) blocks: P::Table<Block>,
    pub(crate) channels: KeptChannels<P>,
}

/// A table of `each` entries for every one of the `count` records that a limit calls for.
pub(crate) fn table<P: Platform, T: 'static>(
    from: &mut impl Reserve<P>,
    (limit, count): (Limit, u64),
    each: usize,
) -> Result<P::Table<T>, Error> {
    let may_be_zero = !matches!(limit, Limit::Peers | Limit::Links | Limit::Requests);
    let valid = count <= RECORDS_MAX && (count > 0 || may_be_zero);
    let table = valid.then(|| from.reserve(count as usize * each)).flatten();
    table.ok_or(Error::BadLimit(limit))
}

impl<P: Platform> Storage<P> {
    /// Takes the tables that `limits` call for from `from`.
    pub fn reserve(limits: Limits, from: &mut impl Reserve<P>) -> Result<Self, Error> {
        let peers = (Limit::Peers, limits.peers.into());
        let requests = (Limit::Requests, limits.requests.into());
        let messages = (Limit::UnexpectedMessages, limits.messages());
        Ok(Self {
            limits,
            peers: table(from, peers, 1)?,
            events: table(from, peers, EVENTS_PER_PEER)?,
            links: table(from, (Limit::Links, limits.links.into()), 1)?,
            requests: table(from, requests, 1)?,
            posted: table(from, requests, 1)?,
            posted_buckets: table(from, requests, BUCKETS_PER_NODE)?,
            shown: table(from, requests, 1)?,
            shown_buckets: table(from, requests, BUCKETS_PER_NODE)?,
            descriptions: table(from, (Limit::Descriptions, limits.descriptions.into()), 1)?,
            messages: table(from, messages, 1)?,
            arrived: table(from, messages, 1)?,
            arrived_buckets: table(from, messages, BUCKETS_PER_NODE)?,
            blocks: table(from, (Limit::UnexpectedBytes, limits.blocks()), 1)?,
            channels: Channels::reserve(&limits, from)?,
        })
    }
}

/// Tables of sizes fixed at compile time, for firmware with one link and no device. The peers share
/// `MESSAGES` and `BLOCKS` equally, and the engine keeps their last four events.
pub struct FixedStorage<
    P: Platform,
    const PEERS: usize,
    const REQUESTS: usize,
    const DESCRIPTIONS: usize,
    const MESSAGES: usize,
    const BLOCKS: usize,
> {
    peers: Vec<PeerState, PEERS>,
    events: Vec<Option<Event>, EVENTS_PER_PEER>,
    links: Vec<P::Link, 1>,
    requests: Vec<Request<P::Buffer>, REQUESTS>,
    posted: Vec<PostedNode, REQUESTS>,
    posted_buckets: Vec<u32, REQUESTS>,
    shown: Vec<ShownNode, REQUESTS>,
    shown_buckets: Vec<u32, REQUESTS>,
    descriptions: Vec<Described, DESCRIPTIONS>,
    messages: Vec<Message, MESSAGES>,
    arrived: Vec<ArrivedNode, MESSAGES>,
    arrived_buckets: Vec<u32, MESSAGES>,
    blocks: Vec<Block, BLOCKS>,
}

/// A platform table that can be made from a static `heapless` vector.
pub trait StaticTables: Platform<Devices = NoDevice> {
    /// The identity, where `Table<T>` is `&'static mut heapless::VecView<T>`.
    fn table<T>(vector: &'static mut VecView<T>) -> Self::Table<T>;
}

impl<
    P: StaticTables,
    const PEERS: usize,
    const REQUESTS: usize,
    const DESCRIPTIONS: usize,
    const MESSAGES: usize,
    const BLOCKS: usize,
> FixedStorage<P, PEERS, REQUESTS, DESCRIPTIONS, MESSAGES, BLOCKS>
{
    /// Empty tables, to put in a static.
    #[expect(clippy::new_without_default, reason = "only a constant is of use")]
    pub const fn new() -> Self {
        const { assert!(PEERS > 0 && REQUESTS > 0) };
        Self {
            peers: Vec::new(),
            events: Vec::new(),
            links: Vec::new(),
            requests: Vec::new(),
            posted: Vec::new(),
            posted_buckets: Vec::new(),
            shown: Vec::new(),
            shown_buckets: Vec::new(),
            descriptions: Vec::new(),
            messages: Vec::new(),
            arrived: Vec::new(),
            arrived_buckets: Vec::new(),
            blocks: Vec::new(),
        }
    }

    /// Lends the tables to an engine for good.
    pub fn storage(&'static mut self) -> Storage<P> {
        Storage {
            limits: Limits {
                peers: PEERS as u32,
                links: 1,
                devices: 0,
                requests: REQUESTS as u32,
                descriptions: DESCRIPTIONS as u32,
                unexpected_messages: (MESSAGES / PEERS) as u32,
                unexpected_bytes: (BLOCKS / PEERS * BLOCK_BYTES) as u32,
            },
            peers: P::table(&mut self.peers),
            events: P::table(&mut self.events),
            links: P::table(&mut self.links),
            requests: P::table(&mut self.requests),
            posted: P::table(&mut self.posted),
            posted_buckets: P::table(&mut self.posted_buckets),
            shown: P::table(&mut self.shown),
            shown_buckets: P::table(&mut self.shown_buckets),
            descriptions: P::table(&mut self.descriptions),
            messages: P::table(&mut self.messages),
            arrived: P::table(&mut self.arrived),
            arrived_buckets: P::table(&mut self.arrived_buckets),
            blocks: P::table(&mut self.blocks),
            channels: Absent(PhantomData),
        }
    }
}
