//! The report of how messages travel to and from one peer.

use std::fmt;

use tensorway_shm::{MAPPABLE_SMALL_BYTES_MAX, Reach, SMALL_BYTES_MAX};

use crate::device::{DeviceId, Obstacle};
use crate::link::ForeignLink;
use crate::{Method, Peer};

/// Where a buffer's bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryKind {
    /// Ordinary memory, and any slice that a blocking call borrows.
    Ordinary,
    /// A posted [`Mappable`](crate::Mappable).
    Mappable,
    /// The memory of one of this endpoint's devices, with the name of its kind.
    Device(DeviceId, &'static str),
    /// The memory of one of the peer's devices, by the id that it has there.
    PeerDevice(DeviceId),
}

/// How large messages go from one kind of memory to another.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Path {
    /// The sender's memory.
    pub from: MemoryKind,
    /// The receiver's memory.
    pub to: MemoryKind,
    /// Messages longer than this take the path.
    pub above_bytes: u32,
    /// The method that is taken.
    pub method: Method,
    /// Why a faster one is not, unless this is the fastest.
    pub why_not_faster: Option<&'static str>,
}

/// How messages travel between this process and one peer. Each request's
/// [`Status::method`](crate::Status::method) says what it took.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Paths {
    /// The peer.
    pub peer: Peer,
    /// The link that reaches it.
    pub link: &'static str,
    /// Messages up to this length travel with their envelopes, unless a path starts sooner.
    pub small_bytes_max: u32,
    /// The paths of longer ones. That from a device to one of the peer's is found by trying, so it
    /// is listed once a large message has taken it. Over RDMA that holds for each path with a device.
    pub large: Vec<Path>,
    /// What the system has refused, and what that costs.
    pub notes: Vec<String>,
}

impl Paths {
    /// The paths between the two kinds of host memory. `choose` gives each one's method, and why
    /// that is no faster one.
    fn new(
        peer: Peer,
        link: &'static str,
        small_bytes_max: u32,
        choose: impl Fn(MemoryKind, MemoryKind) -> (Method, Option<&'static str>),
    ) -> Self {
        let kinds = [MemoryKind::Ordinary, MemoryKind::Mappable];
        let pairs = kinds
            .into_iter()
            .flat_map(|from| kinds.map(|to| (from, to)));
        let path = |(from, to)| {
            let (method, why_not_faster) = choose(from, to);
            Path {
                from,
                to,
                above_bytes: small_bytes_max,
                method,
                why_not_faster,
            }
        };
        Self {
            peer,
            link,
            small_bytes_max,
            large: pairs.map(path).collect(),
            notes: Vec::new(),
        }
    }

    pub(crate) fn loopback(peer: Peer) -> Self {
        Self::new(peer, "self", SMALL_BYTES_MAX, |_, _| {
            (Method::Chunks, Some("the peer is this process"))
        })
    }

    pub(crate) fn shm(peer: Peer, reach: Reach) -> Self {
        use MemoryKind::Mappable;
        let mut paths = Self::new(peer, "shm", SMALL_BYTES_MAX, |from, to| match (from, to) {
            (Mappable, Mappable) => (Method::Shared, None),
            (Mappable, _) => (Method::Read, Some("the receiver's buffer is not mappable")),
            (_, Mappable) => (Method::Write, Some("the sender's buffer is not mappable")),
            _ => (Method::Pipelined, Some("neither buffer is mappable")),
        });
        for path in paths.large.iter_mut().filter(|it| it.from == Mappable) {
            path.above_bytes = MAPPABLE_SMALL_BYTES_MAX;
        }
        if let Err(number) = reach.cross_process_read {
            let error = std::io::Error::from_raw_os_error(number);
            paths.notes.push(format!(
                "its ordinary memory cannot be read from here, so large messages from there move \
                 only while it polls: {error}"
            ));
        }
        if !reach.has_membarrier {
            let note = "membarrier is unavailable, so each send makes a fence";
            paths.notes.push(note.into());
        }
        paths
    }

    pub(crate) fn tcp(peer: Peer) -> Self {
        let reason = "TCP passes through the kernel's buffers";
        Self::new(peer, "tcp", tensorway_tcp::SMALL_BYTES_MAX, |_, _| {
            (Method::Pipelined, Some(reason))
        })
    }

    #[cfg(feature = "verbs")]
    pub(crate) fn verbs(peer: Peer, report: tensorway_verbs::Report) -> Self {
        const UNKNOWN: &str =
            "ordinary memory is registered for each transfer, or copied below 256 KiB";
        const { assert!(tensorway_verbs::PIN_BYTES_MIN == 256 << 10) };
        let mut paths = Self::new(
            peer,
            "verbs",
            tensorway_verbs::SMALL_BYTES_MAX,
            |from, to| {
                let is_known = [from, to] == [MemoryKind::Mappable; 2];
                (Method::Write, (!is_known).then_some(UNKNOWN))
            },
        );
        paths.notes.push(format!("through {}", report.port));
        let copied = report
            .why_copied
            .map(|it| format!("ordinary memory is always copied: {it}"));
        let shortage = report
            .shortage
            .map(|it| format!("some memory was not registered: {it}"));
        paths.notes.extend(copied.into_iter().chain(shortage));
        paths
    }

    pub(crate) fn foreign(peer: Peer, link: &dyn ForeignLink) -> Self {
        let small_bytes_max = link.terms().small_bytes_max;
        Self::new(peer, link.name(), small_bytes_max, |from, to| {
            match link.method(peer.slot(), from, to) {
                Method::Shared => (Method::Shared, None),
                method => (method, Some("the link offers nothing faster")),
            }
        })
    }

    /// Adds the paths of this endpoint's devices, given those that messages have `taken`.
    pub(crate) fn add_devices(
        &mut self,
        devices: &[(DeviceId, &'static str)],
        taken: impl Iterator<Item = tensorway_core::device::Path>,
    ) {
        // Over RDMA, the ways to and from host memory are found by trying too.
        let (above_bytes, is_fixed) = (self.small_bytes_max, self.link != "verbs");
        let mut add = |from, to, method, why_not_faster| {
            self.large.push(Path {
                from,
                to,
                above_bytes,
                method,
                why_not_faster,
            });
        };
        for &(id, name) in devices.iter().filter(|_| is_fixed) {
            let (device, reason) = (MemoryKind::Device(id, name), "one end is host memory");
            for host in [MemoryKind::Ordinary, MemoryKind::Mappable] {
                add(device, host, Method::Staged, Some(reason));
                add(host, device, Method::Staged, Some(reason));
            }
        }
        for path in taken {
            let own = |id: DeviceId| MemoryKind::Device(id, devices[usize::from(id.0)].1);
            let from = path.from.map_or(MemoryKind::Ordinary, own);
            let to = path.to.map_or(MemoryKind::Ordinary, MemoryKind::PeerDevice);
            add(from, to, path.method, path.obstacle.map(Obstacle::reason));
            if let Some(obstacle) = path.obstacle.filter(|it| it.code().is_some()) {
                self.notes.push(format!("from {from} to {to}, {obstacle}"));
            }
        }
    }
}

impl fmt::Display for MemoryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ordinary => f.pad("ordinary"),
            Self::Mappable => f.pad("mappable"),
            Self::Device(id, name) => f.pad(&format!("{name} device {}", id.0)),
            Self::PeerDevice(id) => f.pad(&format!("its device {}", id.0)),
        }
    }
}

impl fmt::Display for Paths {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} over {}: eager up to {} bytes",
            self.peer, self.link, self.small_bytes_max
        )?;
        for Path {
            from,
            to,
            above_bytes,
            method,
            why_not_faster,
        } in &self.large
        {
            write!(f, "\n  {from} to {to}: {method}")?;
            if *above_bytes != self.small_bytes_max {
                write!(f, " above {above_bytes} bytes")?;
            }
            if let Some(reason) = why_not_faster {
                write!(f, " ({reason})")?;
            }
        }
        self.notes
            .iter()
            .try_for_each(|note| write!(f, "\n  {note}"))
    }
}
