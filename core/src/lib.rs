//! The part of Tensorway that decides everything: matching, flow control, transfers and failure.
//!
//! It has no allocator, clock, threads or I/O. An embedder names its tables, buffers, links and
//! devices in a [`Platform`], builds an [`Engine`] on a [`Storage`], and calls [`Engine::poll`].
//! Programs on Linux use the `tensorway` crate, which does that for them.

#![no_std]
#![forbid(unsafe_code)]

pub mod channel;
mod collections;
pub mod dataflow;
mod description;
pub mod device;
mod error;
#[cfg(feature = "graph")]
pub mod graph;
#[cfg(feature = "critical-section")]
mod guarded;
pub mod layout;
pub mod link;
mod matching;
mod message;
mod platform;
mod protocol;
mod storage;
mod tensor;
mod wire;

pub use collections::BLOCK_BYTES;
pub use description::{Description, HEADER_BYTES_MAX};
pub use device::NoDevice;
pub use error::{Cause, Error, Limit, Refused, Violation};
#[cfg(feature = "critical-section")]
pub use guarded::Guarded;
/// The version whose types are in this API, as in [`StaticTables`] and [`link::Token`].
pub use heapless;
pub use message::{Completion, Envelope, Event, Outgoing, Pattern, Peer, RequestId, Status};
pub use platform::{Buffer, Platform, Table, Time};
pub use protocol::{CloseState, Counters, Engine, Kind, LinkId, Pending, Wait};
pub use storage::{FixedStorage, Limits, Reserve, StaticTables, Storage};
pub use tensor::{DIMENSIONS_MAX, DType, Meta, Place};
