//! A group of ranks, and one process's place in it.

mod environment;

use std::os::fd::OwnedFd;
use std::sync::Arc;

use crate::{Address, Error, Key, Transport, random_bytes, socket};
pub(crate) use environment::number;

/// A fixed number of ranks on this host that share a key and know each other's addresses.
#[derive(Clone, Debug)]
pub struct Job {
    id: Arc<str>,
    size: u32,
    key: Key,
}

/// Tells a job's ranks, for as long as it is kept, not to wait for one that has ended.
#[derive(Debug)]
#[must_use]
pub struct Obituary {
    _socket: OwnedFd,
}

impl Job {
    /// A job of `size` ranks with a random id and, independent of it, a random key.
    pub fn new(size: u32) -> Result<Self, Error> {
        if size == 0 {
            return Err(Error::EmptyJob);
        }
        Ok(Self {
            id: hex::encode(random_bytes::<16>()).into(),
            size,
            key: Key::random(),
        })
    }

    /// What the process with this rank needs in order to take part.
    ///
    /// # Panics
    ///
    /// If `rank` is not below the job's size.
    pub fn member(&self, rank: u32) -> Member {
        let origin = Origin::Local(self.id.clone());
        Member::new(rank, self.size, origin, Some(self.key.clone()))
    }

    /// Makes the ranks that still wait for `rank` fail at once, instead of at their deadlines.
    pub fn announce_end(&self, rank: u32) -> Result<Obituary, Error> {
        let socket = socket::occupy(&obituary_address(&self.id, &self.key, rank))?;
        Ok(Obituary { _socket: socket })
    }
}

/// Made from the key, so that no other user can announce an end.
fn obituary_address(id: &str, key: &Key, rank: u32) -> Address {
    let name = key.derive(format!("end of {id} {rank}").as_bytes());
    Address::local(hex::encode(&name.secret()[..16]))
}

/// How a job's ranks find each other.
#[derive(Clone, Debug)]
pub(crate) enum Origin {
    /// They are on this host, and have the id of a [`Job`].
    Local(Arc<str>),
    /// They meet rank 0 at this address.
    At(Address),
    /// They learn where to meet from their launcher's store.
    Pmi,
}

/// One rank's view of its job.
#[derive(Clone, Debug)]
pub struct Member {
    rank: u32,
    size: u32,
    pub(crate) origin: Origin,
    pub(crate) key: Option<Key>,
}

impl Member {
    fn new(rank: u32, size: u32, origin: Origin, key: Option<Key>) -> Self {
        assert!(rank < size, "a job of size {size} has no rank {rank}");
        Self {
            rank,
            size,
            origin,
            key,
        }
    }

    /// A rank of a job that has no launcher. Rank 0 listens at `address`, and the others dial it.
    /// Only an address that no other host can reach may go without a key.
    ///
    /// # Panics
    ///
    /// If `rank` is not below `size`.
    pub fn at(address: Address, rank: u32, size: u32, key: Option<Key>) -> Self {
        Self::new(rank, size, Origin::At(address), key)
    }

    /// This member's number, from 0.
    pub fn rank(&self) -> u32 {
        self.rank
    }

    /// How many ranks the job has.
    pub fn size(&self) -> u32 {
        self.size
    }

    /// The job's key, unless that is settled only when the ranks meet.
    pub fn key(&self) -> Option<&Key> {
        self.key.as_ref()
    }

    /// Where the given rank of a [`Job`] listens for shared-memory peers while it joins.
    ///
    /// # Panics
    ///
    /// If this is no member of a [`Job`], so that the address is settled only when the ranks meet.
    #[doc(hidden)]
    pub fn address_of(&self, rank: u32) -> Address {
        match &self.origin {
            Origin::Local(id) => Address::of_rank(id, rank),
            Origin::At(_) | Origin::Pmi => panic!("the job's addresses are not known beforehand"),
        }
    }

    /// Those of `ranks` whose end their launcher has announced, as an error if there are any.
    pub(crate) fn check_alive(&self, ranks: impl Iterator<Item = u32>) -> Result<(), Error> {
        let (Origin::Local(id), Some(key)) = (&self.origin, &self.key) else {
            return Ok(());
        };
        let has_ended = |&rank: &u32| socket::is_occupied(&obituary_address(id, key, rank));
        let ranks: Vec<u32> = ranks.filter(has_ended).collect();
        if ranks.is_empty() {
            return Ok(());
        }
        Err(Error::Ended { ranks })
    }
}

/// What a rank asks of its job's connections. If one rank asks for a link or for connecting at once,
/// that holds for all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Wiring {
    /// [`Transport::Tcp`] and [`Transport::Verbs`] force their links, and [`Transport::Shm`] refuses
    /// a job that would need one of them. Otherwise ranks share memory where they can, and try RDMA
    /// before TCP. In a [`Job`], all ranks must force one of the two, or none may.
    pub link: Option<Transport>,
    /// The IP address or network interface at which other hosts reach this rank, if not the one
    /// by which it reaches rank 0.
    pub interface: Option<String>,
    /// Whether TCP connections are made on joining, as shared-memory ones are, and not on first use.
    pub connect_at_join: bool,
}
