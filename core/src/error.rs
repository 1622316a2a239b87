//! Everything that can go wrong, other than a fault in the engine itself.

use core::fmt;

use crate::dataflow::ARGUMENTS_MAX;
use crate::{DIMENSIONS_MAX, HEADER_BYTES_MAX, Peer, device};

/// Why a call was refused, or why a request failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// A local table is full.
    Full {
        /// The limit to raise.
        limit: Limit,
        /// Its present value.
        capacity: u32,
    },
    /// A limit is zero where it may not be, too large, or more than the storage can hold.
    BadLimit(Limit),
    /// The peer is gone, and its slot serves another.
    StalePeer(Peer),
    /// The peer is known, but has not connected yet.
    NotConnected(Peer),
    /// The request was collected already, or is not of the kind that the call takes.
    StaleRequest,
    /// A read-only buffer was given to a receive.
    ReadOnly,
    /// A buffer is on a device that the engine does not have.
    NoDevice,
    /// The device cannot use the buffer, for this reason.
    Unfit(&'static str),
    /// The engine is closing, and takes no new requests.
    Closing,
    /// A shape has more than [`DIMENSIONS_MAX`] dimensions.
    TooManyDimensions(usize),
    /// An op has more than [`ARGUMENTS_MAX`] inputs, or results.
    TooManyArguments(usize),
    /// A header has more than [`HEADER_BYTES_MAX`] bytes.
    HeaderTooLong(usize),
    /// A tensor's dtype and shape do not give its buffer's length.
    ShapeMismatch {
        /// The bytes that dtype and shape give, saturated.
        described: u64,
        /// The buffer's bytes.
        length: u64,
    },
    /// The message was longer than the buffer, which holds its start.
    Truncated {
        /// The message's bytes.
        length: u64,
        /// The buffer's bytes.
        capacity: u64,
    },
    /// The message ended inside an element of a typed, scattered buffer.
    SplitElement {
        /// The message's bytes.
        length: u64,
        /// The size of an element.
        element_bytes: u32,
    },
    /// The sender marked the message as failed, with this code.
    Failed(u32),
    /// The receiver claimed the message and rejected it.
    Rejected,
    /// A wait reached its deadline. The engine has no clock, so only the layers above it say this.
    TimedOut,
    /// The request was withdrawn, and left no trace.
    Cancelled,
    /// This side took its buffer back before the peer had answered, so the peer's request may
    /// have failed or completed.
    Abandoned,
    /// The peer gave up its side of the transfer.
    Aborted(Peer),
    /// The connection to the peer is over.
    PeerLost {
        /// Which peer.
        peer: Peer,
        /// Why.
        cause: Cause,
    },
    /// A device copy failed, with the device's own code.
    Device(u32),
    /// A tensor or a chain was given to a dataflow that did not make it.
    OtherFlow,
    /// A dataflow that has no endpoint was asked to receive or to send.
    NoEndpoint,
    /// Whoever had promised a value gave it no data.
    Unfulfilled,
}

/// A field of [`Limits`](crate::Limits) or of [`Capacity`](crate::dataflow::Capacity), or a
/// device's supply of marks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Limit {
    Peers,
    Links,
    Requests,
    Descriptions,
    UnexpectedMessages,
    UnexpectedBytes,
    Devices,
    Marks,
    Values,
    Ops,
    Inputs,
    Transfers,
}

/// Why a connection ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// The peer closed in good order.
    Closed,
    /// The peer's process ended without closing.
    Died,
    /// This side disconnected the peer.
    Disconnected,
    /// The peer hung up without closing.
    HungUp,
    /// The peer's host has stopped answering.
    Silent,
    /// No connection could be made: nothing answered, or it did not pass the handshake.
    Unreachable,
    /// The peer has no slot for another connection.
    Full,
    /// This process is a forked child, and the connection is its parent's.
    Forked,
    /// The peer broke the protocol.
    Protocol(Violation),
    /// RDMA is required, and one end may not lock the memory for it.
    Memlock,
    /// The operating system refused something that the connection needs, with this error number.
    System(i32),
}

/// How a peer broke the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    /// It speaks another version of the wire format.
    Version,
    /// It sent bytes that make no sense.
    Malformed,
    /// It sent more than its credit allows.
    Overdrawn,
    /// It sent a frame that nothing called for.
    OutOfTurn,
}

/// A request that was not posted. Nothing has changed.
#[derive(Debug)]
pub struct Refused<B> {
    /// What the call was given.
    pub buffer: B,
    /// Why it was refused.
    pub reason: Error,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Full { limit, capacity } => {
                let remedy = match limit {
                    Limit::Peers => "disconnect peers that are lost or unused",
                    Limit::Devices => "use fewer devices",
                    Limit::Marks => "let the streams catch up",
                    Limit::Values => "drop tensors",
                    Limit::Ops | Limit::Inputs | Limit::Transfers => "wait for earlier results",
                    _ => "collect completions",
                };
                write!(
                    f,
                    "all {capacity} slots are in use; {remedy} or raise {limit}"
                )
            }
            Self::BadLimit(limit) => write!(f, "{limit} is too small, or too large to reserve"),
            Self::StalePeer(peer) => write!(f, "{peer} is gone, and its slot serves another"),
            Self::NotConnected(peer) => write!(f, "{peer} has not connected yet"),
            Self::StaleRequest => f.write_str("the request was collected, or is of another kind"),
            Self::ReadOnly => f.write_str("a read-only buffer cannot be received into"),
            Self::NoDevice => f.write_str("the buffer's device was not added to the endpoint"),
            Self::Unfit(reason) => write!(f, "the device cannot use the buffer: {reason}"),
            Self::Closing => f.write_str("the engine is closing"),
            Self::TooManyDimensions(count) => {
                write!(
                    f,
                    "{count} dimensions are more than the {DIMENSIONS_MAX} allowed"
                )
            }
            Self::TooManyArguments(count) => {
                write!(
                    f,
                    "{count} inputs or results are more than the {ARGUMENTS_MAX} allowed"
                )
            }
            Self::HeaderTooLong(bytes) => {
                write!(
                    f,
                    "a name or header of {bytes} bytes is over the {HEADER_BYTES_MAX} allowed"
                )
            }
            Self::ShapeMismatch { described, length } => {
                write!(
                    f,
                    "dtype and shape give {described} bytes, but the buffer has {length}"
                )
            }
            Self::Truncated { length, capacity } => {
                write!(
                    f,
                    "a message of {length} bytes was cut to its buffer's {capacity}"
                )
            }
            Self::SplitElement {
                length,
                element_bytes,
            } => {
                write!(
                    f,
                    "a message of {length} bytes ends inside an element of {element_bytes}"
                )
            }
            Self::Failed(code) => {
                write!(f, "the sender marked the message as failed (code {code})")
            }
            Self::Rejected => f.write_str("the receiver rejected the message"),
            Self::TimedOut => f.write_str("the deadline passed"),
            Self::Cancelled => f.write_str("the request was cancelled"),
            Self::Abandoned => f.write_str("the buffer was taken back before the peer answered"),
            Self::Aborted(peer) => write!(f, "{peer} gave up its side of the transfer"),
            Self::PeerLost { peer, cause } => write!(f, "{peer} is gone: {cause}"),
            Self::Device(device::LOST) => f.write_str("the device has been lost or destroyed"),
            Self::Device(device::OUT_OF_MEMORY) => f.write_str("the device is out of memory"),
            Self::Device(device::BUFFER_UNUSABLE) => {
                f.write_str("a device buffer was destroyed or mapped while it was posted")
            }
            Self::Device(code) => write!(f, "a device copy failed (code {code})"),
            Self::OtherFlow => f.write_str("the tensor or chain belongs to another flow"),
            Self::NoEndpoint => f.write_str("the flow has no endpoint to receive or send with"),
            Self::Unfulfilled => f.write_str("the result was given no data"),
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Peers => "Limits::peers",
            Self::Links => "Limits::links",
            Self::Requests => "Limits::requests",
            Self::Descriptions => "Limits::descriptions",
            Self::UnexpectedMessages => "Limits::unexpected_messages",
            Self::UnexpectedBytes => "Limits::unexpected_bytes",
            Self::Devices => "Limits::devices",
            Self::Marks => "the device's number of events",
            Self::Values => "Capacity::values",
            Self::Ops => "Capacity::ops",
            Self::Inputs => "Capacity::inputs",
            Self::Transfers => "Capacity::transfers",
        })
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            // `ENOMEM`, `ENFILE` and `EMFILE` have these numbers on every Unix.
            Self::System(12) => "this process is out of memory for the connection (ulimit -v, -d)",
            Self::System(23 | 24) => "this process has too many open files to connect (ulimit -n)",
            Self::System(number) => {
                return write!(f, "the system refused the connection (os error {number})");
            }
            Self::Memlock => "RDMA needs more locked memory than one end may have (ulimit -l)",
            Self::Closed => "it closed its endpoint",
            Self::Died => "its process ended without closing",
            Self::Disconnected => "this side disconnected it",
            Self::Unreachable => "nothing with this key answered at its address",
            Self::Full => "it has no free slot for a peer",
            Self::HungUp => "it hung up",
            Self::Silent => "its host has stopped answering",
            Self::Forked => "the connection belongs to the process that forked this one",
            Self::Protocol(Violation::Version) => "it speaks another wire version",
            Self::Protocol(Violation::Malformed) => "it sent malformed bytes",
            Self::Protocol(Violation::Overdrawn) => "it sent more than its credit allows",
            Self::Protocol(Violation::OutOfTurn) => "it sent a frame out of turn",
        })
    }
}

impl<B> fmt::Display for Refused<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.reason.fmt(f)
    }
}

impl core::error::Error for Error {}

impl<B: fmt::Debug> core::error::Error for Refused<B> {}
