//! How two ranks find each other when their link is not one that a job connects.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketType};
use tensorway::Member;

use super::soon;

/// Two ranks on this host that are to be connected.
#[derive(Debug)]
pub struct Meeting {
    /// A name that both know, and that no other meeting has.
    pub name: String,
    /// Whether this rank is the lower. The other is told the opposite.
    pub is_first: bool,
}

impl Meeting {
    pub(super) fn new(member: &Member, other: u32) -> Self {
        let (low, high) = (member.rank().min(other), member.rank().max(other));
        let mut hasher = DefaultHasher::new();
        member.address_of(low).to_string().hash(&mut hasher);
        Self {
            name: format!("tensorway-conformance-{:x}-{high}", hasher.finish()),
            is_first: low == member.rank(),
        }
    }

    /// A blocking Unix socket to the other rank, of type `STREAM` or `SEQPACKET`: to carry the link's
    /// frames, or to swap its addresses. Both ranks call this once.
    pub fn socket(&self, kind: SocketType) -> Result<OwnedFd> {
        let address = SocketAddrUnix::new_abstract_name(self.name.as_bytes())?;
        let socket = net::socket(AddressFamily::UNIX, kind, None)?;
        if self.is_first {
            net::bind(&socket, &address)?;
            net::listen(&socket, 1)?;
            return Ok(net::accept(&socket)?);
        }
        let deadline = soon();
        loop {
            match net::connect(&socket, &address) {
                Err(Errno::CONNREFUSED) if Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(1));
                }
                connected => return Ok(connected.map(|()| socket)?),
            }
        }
    }
}
