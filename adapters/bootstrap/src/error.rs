//! What can go wrong before a link takes over.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use crate::Address;

/// Why a job could not be joined or a connection could not be made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A key of no bytes would let everybody in.
    #[error("the key is empty; give a secret of at least one byte")]
    EmptyKey,
    /// A job was asked for with no ranks.
    #[error("a job needs at least one rank")]
    EmptyJob,
    /// Text could not be read as an [`Address`].
    #[error("{text:?} is not an address: {reason}")]
    InvalidAddress {
        /// What was given.
        text: String,
        /// What is wrong with it.
        reason: &'static str,
    },
    /// One of the variables that describe a job is missing or malformed.
    #[error("the environment variable {variable} {problem}")]
    Environment {
        /// The variable's name.
        variable: &'static str,
        /// What is wrong with it.
        problem: String,
    },
    /// A job that other hosts can reach has no key.
    #[error(
        "a job that meets at {0} needs a key: run `tensorway key FILE`, copy that file to every \
         host, and set TENSORWAY_KEY_FILE to it"
    )]
    NoKey(Address),
    /// The file that should hold a key is not fit for it.
    #[error("the key file {} {problem}; `tensorway key FILE` makes a new one", path.display())]
    KeyFile {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// Some of a job's ranks never came.
    #[error("ranks {ranks:?} did not join within {timeout:?}{}",
        cause.as_ref().map(|cause| format!(" (the last connection that failed: {cause})")).unwrap_or_default())]
    Missing {
        /// Which ones.
        ranks: Vec<u32>,
        /// How long they were waited for.
        timeout: Duration,
        /// Why the last connection failed, if one did.
        cause: Option<Box<Error>>,
    },
    /// Some ranks never came to the launcher's barrier, which does not say which.
    #[error(
        "not all ranks reached the launcher's barrier within {timeout:?}: ranks {unseen:?} \
             did not join, or are on other hosts"
    )]
    Barrier {
        /// The ranks that were not seen on this host.
        unseen: Vec<u32>,
        /// How long they were waited for.
        timeout: Duration,
    },
    /// Some of a job's ranks will never come.
    #[error("ranks {ranks:?} ended before the job had formed")]
    Ended {
        /// Which ones.
        ranks: Vec<u32>,
    },
    /// The ranks do not agree, for this reason.
    #[error("{0}")]
    Refused(String),
    /// The launcher's PMI server did not do its part.
    #[error("the launcher's PMI failed: {0}")]
    Launcher(String),
    /// The interface that was asked for is not there, or is down.
    #[error(
        "this host has no interface or address {wanted:?}; set TENSORWAY_INTERFACE to one of {known}"
    )]
    NoInterface {
        /// What was asked for.
        wanted: String,
        /// What there is.
        known: String,
    },
    /// A job spans hosts, and this one has only a loopback interface.
    #[error("the job spans hosts, but the host of rank 0 has no address that others could reach")]
    NoNetwork,
    /// Somebody listens at the address already.
    #[error("cannot listen at {0}: the address is already in use")]
    AddressInUse(Address),
    /// The address to listen at belongs to none of this host's interfaces.
    #[error("cannot listen at {0}: this host has no such address")]
    NotThisHost(Address),
    /// A host's name could not be looked up.
    #[error("cannot find the host of {address}: {cause}")]
    UnknownHost {
        /// The address that has the name.
        address: Address,
        /// The resolver's error.
        cause: io::Error,
    },
    /// A dial found no listener that had room for it.
    #[error("nobody accepted a connection at {0}")]
    NobodyListening(Address),
    /// A dial reached a listener, which did not finish the handshake in time.
    #[error("the process at {0} did not answer before the deadline; it may not be polling")]
    NoAnswer(Address),
    /// The peer runs under another effective user id.
    #[error("the peer runs as another user: its user id is {theirs} and ours is {ours}")]
    OtherUser {
        /// This process's user id.
        ours: u32,
        /// The peer's user id.
        theirs: u32,
    },
    /// The peer speaks another version of the wire format.
    #[error(
        "the peer speaks wire version {theirs} and we speak {ours}; \
         use the same release of Tensorway on both sides"
    )]
    WrongVersion {
        /// This build's version.
        ours: u32,
        /// The peer's version.
        theirs: u32,
    },
    /// The peer's proof does not fit our key.
    #[error("the peer holds a different key; both sides need the same one")]
    WrongKey,
    /// The peer sent something that is no part of the handshake.
    #[error("the peer does not speak Tensorway's handshake")]
    NotTensorway,
    /// The process or the system has run out of file descriptors.
    #[error("cannot {action}: too many open files; close some or raise the limit (ulimit -n)")]
    TooManyOpenFiles {
        /// What was being done.
        action: &'static str,
    },
    /// The operating system refused for another reason.
    #[error("cannot {action}: {cause}")]
    System {
        /// What was being done.
        action: &'static str,
        /// The operating system's error.
        cause: io::Error,
    },
}

impl Error {
    pub(crate) fn system(action: &'static str, cause: impl Into<io::Error>) -> Self {
        use rustix::io::Errno;
        let cause = cause.into();
        match Errno::from_io_error(&cause) {
            Some(Errno::MFILE | Errno::NFILE) => Self::TooManyOpenFiles { action },
            _ => Self::System { action, cause },
        }
    }
}

/// Logs why a caller was refused, since no call of ours fails for that.
pub(crate) fn turned_away(error: Error) -> Error {
    tracing::warn!(%error, "a caller was turned away");
    error
}
