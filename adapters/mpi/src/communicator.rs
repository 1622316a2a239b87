//! Communicators: a context, and a numbering of some of the job's peers.

use std::cell::Cell;
use std::ffi::c_int;
use std::rc::Rc;

use tensorway::{Endpoint, Outgoing, Pattern, Peer};

use crate::abi::{self, Handle, Status};
use crate::failure::{Handler, Result, fail};
use crate::table::Table;

/// One for the program's messages, and the next for collectives.
const CONTEXTS_EACH: u32 = 2;

pub struct Communicator {
    pub handle: Handle,
    pub handler: Cell<Handler>,
    pub context: u32,
    pub rank: c_int,
    pub peers: Vec<Peer>,
    /// The rank here of each rank of the job.
    ranks: Vec<c_int>,
}

impl Communicator {
    fn new(handle: Handle, context: u32, peers: Vec<Peer>, endpoint: &Endpoint) -> Self {
        let mut ranks = vec![abi::UNDEFINED; endpoint.size() as usize];
        for (rank, peer) in (0..).zip(&peers) {
            ranks[peer.slot() as usize] = rank;
        }
        Self {
            handle,
            handler: Cell::new(Handler::Fatal),
            context,
            rank: ranks[endpoint.rank() as usize],
            peers,
            ranks,
        }
    }

    pub fn collective_context(&self) -> u32 {
        self.context + 1
    }

    /// Nothing stands for `MPI_PROC_NULL`.
    #[inline]
    fn peer(&self, rank: c_int) -> Result<Option<Peer>> {
        let size = self.peers.len();
        match self.peers.get(rank as usize) {
            Some(&peer) => Ok(Some(peer)),
            None if rank == abi::PROC_NULL => Ok(None),
            None => Err(fail!(ERR_RANK, "there is no rank {rank} among {size}")),
        }
    }

    /// Where a send goes, unless that is `MPI_PROC_NULL`.
    #[inline]
    pub fn outgoing(&self, rank: c_int, tag: c_int) -> Result<Option<Outgoing<'static>>> {
        let tag = checked_tag(tag)?;
        let peer = self.peer(rank)?;
        Ok(peer.map(|peer| Outgoing::new(peer, tag).context(self.context)))
    }

    /// What a receive takes, unless its source is `MPI_PROC_NULL`.
    #[inline]
    pub fn pattern(&self, rank: c_int, tag: c_int) -> Result<Option<Pattern>> {
        let mut pattern = Pattern::ANY.context(self.context);
        if tag != abi::ANY_TAG {
            pattern = pattern.tag(checked_tag(tag)?);
        }
        if rank == abi::ANY_SOURCE {
            return Ok(Some(pattern));
        }
        Ok(self.peer(rank)?.map(|peer| pattern.source(peer)))
    }

    /// Describes a message in this communicator's ranks.
    #[inline]
    pub fn report(&self, message: &tensorway::Status, status: Option<&Status>) {
        if let Some(status) = status {
            let source = self.ranks[message.peer.slot() as usize];
            status.set(source, message.tag as c_int, message.length);
        }
    }
}

#[inline]
fn checked_tag(tag: c_int) -> Result<u64> {
    u64::try_from(tag).map_err(move |_| fail!(ERR_TAG, "the tag {tag} is negative"))
}

pub struct Communicators {
    pub world: Rc<Communicator>,
    /// `MPI_COMM_SELF`.
    pub own: Rc<Communicator>,
    derived: Table<Rc<Communicator>>,
    /// How many contexts this rank has proposed.
    proposals: u64,
}

impl Communicators {
    pub fn new(endpoint: &Endpoint) -> Self {
        let everyone = (0..endpoint.size()).map(|rank| endpoint.peer(rank));
        let make = |handle, context, peers| Communicator::new(handle, context, peers, endpoint);
        Self {
            world: make(abi::COMM_WORLD, 0, everyone.collect()).into(),
            own: make(abi::COMM_SELF, CONTEXTS_EACH, vec![endpoint.me()]).into(),
            derived: Table::new(),
            proposals: 0,
        }
    }

    #[inline]
    pub fn get(&self, handle: Handle) -> Result<&Rc<Communicator>> {
        match handle {
            abi::COMM_WORLD => Ok(&self.world),
            abi::COMM_SELF => Ok(&self.own),
            _ => (self.derived.get(handle))
                .ok_or_else(move || fail!(ERR_COMM, "{handle:#x} is no communicator")),
        }
    }

    /// A context that no rank has used or will propose, while there are any. Each rank draws on its
    /// own share, so threads that make communicators at the same time cannot get the same one.
    pub fn propose_context(&mut self) -> Option<u32> {
        let number = 2 + self.proposals * self.world.peers.len() as u64 + self.world.rank as u64;
        self.proposals += 1;
        u32::try_from(number).ok()?.checked_mul(CONTEXTS_EACH)
    }

    pub fn add(
        &mut self,
        context: u32,
        peers: Vec<Peer>,
        handler: Handler,
        endpoint: &Endpoint,
    ) -> Handle {
        let made = Communicator::new(self.derived.next_handle(), context, peers, endpoint);
        made.handler.set(handler);
        self.derived.insert(made.into())
    }

    /// Its pending requests keep it alive.
    pub fn free(&mut self, handle: Handle) -> Result {
        let removed = self.derived.remove(handle).map(drop);
        removed.ok_or_else(|| fail!(ERR_COMM, "{handle:#x} is no communicator that can be freed"))
    }
}
