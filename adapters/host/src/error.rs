//! What can go wrong in making and ending connections. Requests fail with [`Error`].

use std::time::Duration;

use crate::{Error, Pending};

/// Why an endpoint or a connection was not made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// The environment, an address or a handshake is at fault.
    #[error(transparent)]
    Bootstrap(#[from] tensorway_bootstrap::Error),
    /// A limit is at fault, or a peer was lost while it connected.
    #[error(transparent)]
    Engine(#[from] Error),
    /// The system refused something.
    #[error("shared memory cannot be set up: {0}")]
    System(#[from] std::io::Error),
    /// Some of a job's ranks never came.
    #[error("ranks {ranks:?} did not join within {timeout:?}")]
    Missing {
        /// Which ones.
        ranks: Vec<u32>,
        /// How long they were waited for.
        timeout: Duration,
    },
    /// An endpoint outside a job needs a key to listen or connect.
    #[error("listening and connecting need a key that both sides know: set Config::key")]
    NoKey,
    /// A forked child used its copy of an endpoint.
    #[error("the endpoint belongs to the process that forked this one: make a new one")]
    Forked,
}

/// Why a close cannot vouch that every completed send was delivered.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CloseError {
    /// A peer was lost, or closed, without confirming all that was sent to it.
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
