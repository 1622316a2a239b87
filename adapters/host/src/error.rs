//! What can go wrong in making and ending connections. Requests fail with [`Error`].

use rustix::io::Errno;

use crate::{BootstrapError, Error, Pending};

/// Why an endpoint or a connection was not made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// The environment, an address or a handshake is at fault, or some of a job's ranks never came.
    #[error(transparent)]
    Bootstrap(#[from] BootstrapError),
    /// A limit is at fault, or a peer was lost while it connected.
    #[error(transparent)]
    Engine(#[from] Error),
    /// The system refused something.
    #[error("the endpoint cannot be set up: {}{}", .0, remedy(.0))]
    System(#[from] std::io::Error),
    /// An endpoint outside a job needs a key to listen or connect.
    #[error("listening and connecting need a key that both sides know: set Config::key")]
    NoKey,
    /// [`Config::table_memory`](crate::Config::table_memory) is too small.
    #[error("the tables need {needed} bytes, and the memory given for them has {given}")]
    TableMemory {
        /// What the limits call for.
        needed: u64,
        /// What is left of the block.
        given: u64,
    },
    /// A foreign link's largest frame has only this many bytes.
    #[error("a link must carry frames of {min} bytes, and this one's have at most {0}",
        min = crate::link::FRAME_BYTES_MIN)]
    SmallFrames(usize),
    /// A foreign link's descriptor is closed, or of a kind that cannot be waited on.
    #[error("the link's descriptor cannot be waited on: {0}")]
    LinkDescriptor(std::io::Error),
    /// A descriptor is neither a terminal nor a stream socket, or the system refused to set it up.
    #[error("the stream cannot be used: {0}")]
    Stream(std::io::Error),
    /// No foreign link has this index.
    #[error("no link with index {0} has been added")]
    NoLink(u32),
    /// A device cannot be used, for this reason.
    #[error("the device cannot be added: {0}")]
    Device(String),
    /// A GPU cannot be used.
    #[cfg(feature = "cuda-any-version")]
    #[error(transparent)]
    Cuda(#[from] crate::cuda::Error),
    /// An RDMA setting is invalid, or the link was set to verbs and cannot be had.
    #[error("the verbs link cannot be used: {0}")]
    Rdma(String),
    /// A forked child used its copy of an endpoint.
    #[error("the endpoint belongs to the process that forked this one: make a new one")]
    Forked,
}

fn remedy(error: &std::io::Error) -> &'static str {
    match Errno::from_io_error(error) {
        Some(Errno::MFILE | Errno::NFILE) => "; close some or raise the limit (ulimit -n)",
        Some(Errno::AGAIN) => "; under mlockall, raise the limit on locked memory (ulimit -l)",
        _ if error.kind() == std::io::ErrorKind::OutOfMemory => {
            "; lower the limits in its configuration, or raise the process's (ulimit -v, -d)"
        }
        _ => "",
    }
}

/// Why a close cannot vouch that every completed send was delivered.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CloseError {
    /// A peer was lost, or closed, without confirming all that was sent to it. The cause is
    /// [`Disconnected`](crate::Cause::Disconnected) only if this side cut off every such peer itself.
    #[error("messages may not have been delivered: {0}")]
    Undelivered(Error),
    /// The deadline came before every peer had answered.
    #[error("messages may not have been delivered: {} peers did not answer in time{}", peers.len(),
        pending.first().map(|first| format!(" ({first})")).unwrap_or_default())]
    TimedOut {
        /// The peers that had not answered.
        peers: Vec<crate::Peer>,
        /// The requests that were still under way.
        pending: Vec<Pending>,
    },
}
