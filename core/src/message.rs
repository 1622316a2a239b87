//! The values that callers exchange with the engine: handles, addresses and results.

use core::fmt;

use crate::link::Method;
use crate::{Cause, Description, Error};

macro_rules! handle {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name {
            pub(crate) slot: u32,
            pub(crate) generation: u32,
        }

        impl $name {
            /// Its place in the engine's table, which a later handle may reuse.
            pub const fn slot(self) -> u32 {
                self.slot
            }

            /// The handle as a number, to keep in foreign code.
            pub const fn to_bits(self) -> u64 {
                (self.generation as u64) << 32 | self.slot as u64
            }

            /// The inverse of [`to_bits`](Self::to_bits). Other numbers give stale handles.
            pub const fn from_bits(bits: u64) -> Self {
                Self { slot: bits as u32, generation: (bits >> 32) as u32 }
            }
        }
    };
}

handle! {
    /// One connection to another engine. A peer that comes back gets a new handle.
    Peer
}

handle! {
    /// A posted operation, until it is collected.
    RequestId
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.generation {
            0 => write!(f, "peer {}", self.slot),
            generation => write!(f, "peer {}.{generation}", self.slot),
        }
    }
}

/// Where a message goes, and what its envelope says. `(peer, tag)` converts into one.
#[derive(Clone, Copy, Debug)]
pub struct Outgoing<'a> {
    /// The receiver.
    pub peer: Peer,
    /// Messages match only within a context. Contexts need no opening.
    pub context: u32,
    /// What receives select by.
    pub tag: u64,
    /// Whether the send completes only once a receive has matched it.
    pub synchronous: bool,
    /// A code that marks the message as failed.
    pub failure: Option<u32>,
    /// What the receiver can learn before it chooses a buffer.
    pub description: Option<&'a Description>,
}

impl<'a> Outgoing<'a> {
    /// A plain message in context 0.
    pub const fn new(peer: Peer, tag: u64) -> Self {
        Self {
            peer,
            context: 0,
            tag,
            synchronous: false,
            failure: None,
            description: None,
        }
    }

    /// The same in another context.
    pub const fn context(self, context: u32) -> Self {
        Self { context, ..self }
    }

    /// The same, completing only once a receive has matched it.
    pub const fn synchronous(self) -> Self {
        Self {
            synchronous: true,
            ..self
        }
    }

    /// The same, marked as failed: its receive ends with [`Error::Failed`].
    pub const fn failed(self, code: u32) -> Self {
        Self {
            failure: Some(code),
            ..self
        }
    }

    /// The same, with a dtype, shape or name.
    pub const fn described(self, description: &'a Description) -> Self {
        Self {
            description: Some(description),
            ..self
        }
    }
}

impl From<(Peer, u64)> for Outgoing<'_> {
    fn from((peer, tag): (Peer, u64)) -> Self {
        Self::new(peer, tag)
    }
}

/// Which messages a receive, probe or claim takes. `(peer, tag)` and `peer` convert into one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pattern {
    /// The one context to look in.
    pub context: u32,
    /// The sender, or any.
    pub source: Option<Peer>,
    /// The tag, or any.
    pub tag: Option<u64>,
}

impl Pattern {
    /// Every message in context 0.
    pub const ANY: Self = Self {
        context: 0,
        source: None,
        tag: None,
    };

    /// The same in another context.
    pub const fn context(self, context: u32) -> Self {
        Self { context, ..self }
    }

    /// The same from one sender.
    pub const fn source(self, peer: Peer) -> Self {
        Self {
            source: Some(peer),
            ..self
        }
    }

    /// The same with one tag.
    pub const fn tag(self, tag: u64) -> Self {
        Self {
            tag: Some(tag),
            ..self
        }
    }
}

impl From<(Peer, u64)> for Pattern {
    fn from((peer, tag): (Peer, u64)) -> Self {
        Self::ANY.source(peer).tag(tag)
    }
}

impl From<Peer> for Pattern {
    fn from(peer: Peer) -> Self {
        Self::ANY.source(peer)
    }
}

/// The message that a request sent or matched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    /// The other side.
    pub peer: Peer,
    /// The message's context.
    pub context: u32,
    /// The message's tag.
    pub tag: u64,
    /// The bytes that the sender gave, even if fewer fitted.
    pub length: u64,
    /// The code with which the sender marked it as failed.
    pub failure: Option<u32>,
    /// How the bytes travelled. Until they are granted, a large message says `Chunks`.
    pub method: Method,
}

impl Status {
    /// What a record holds before it has a message.
    pub(crate) const BLANK: Self = Self::eager(Peer::from_bits(0), 0, 0, 0);

    #[inline(always)]
    pub(crate) const fn eager(peer: Peer, context: u32, tag: u64, length: u64) -> Self {
        Self {
            peer,
            context,
            tag,
            length,
            failure: None,
            method: Method::Eager,
        }
    }
}

/// What a probe or a claim learns about a message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Envelope {
    /// Its source, tag and length.
    pub status: Status,
    /// Its dtype, shape and name; empty if the sender gave none.
    pub description: Description,
}

/// A send or a receive that has ended, with its buffer.
#[derive(Debug)]
#[must_use = "the request may have failed"]
pub struct Completion<B> {
    /// The buffer that was posted. Nothing else touches it any more.
    pub buffer: B,
    /// The message, unless this is a receive that never matched.
    pub status: Option<Status>,
    /// Why the request failed, if it did.
    pub error: Option<Error>,
}

impl<B> Completion<B> {
    /// The status of a request that succeeded, or why it failed.
    #[inline]
    pub fn result(&self) -> Result<Status, Error> {
        match self.error {
            Some(error) => Err(error),
            None => self.status.ok_or(Error::Cancelled),
        }
    }

    /// The buffer and status of a request that succeeded. A failure drops the buffer.
    #[inline]
    pub fn into_result(self) -> Result<(B, Status), Error> {
        self.result().map(|status| (self.buffer, status))
    }
}

/// A change in who is connected.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The peer's first frame has arrived.
    Joined(Peer),
    /// The connection is over. Messages that had arrived can still be received.
    Lost(Peer, Cause),
}
