//! The part of Tensorway that decides everything: matching, flow control, transfers and failure.
//!
//! It has no allocator, clock, threads or I/O. An embedder names its tables, buffers, links and
//! device in a [`Platform`], builds an [`Engine`] on a [`Storage`], and calls [`Engine::poll`].
//! Programs on Linux use the `tensorway` crate, which does that for them.

#![no_std]
#![forbid(unsafe_code)]

mod error;
pub mod layout;
pub mod link;
mod message;
mod platform;
mod tensor;

pub use error::{Cause, Error, Limit, Refused, Violation};
pub use message::{Completion, Envelope, Event, Outgoing, Pattern, Peer, RequestId, Status};
pub use platform::{Buffer, Copied, Device, Direction, NoDevice, Platform, Staging, Table, Time};
pub use tensor::{DIMENSIONS_MAX, DType, Description, HEADER_BYTES_MAX};
