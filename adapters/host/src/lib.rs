//! Moves tensors between processes, with MPI-grade matching, in memory that is fixed at start-up.
//!
//! An [`Endpoint`] is one process's end of all its connections. Under `tensorway run -n 2` this
//! program sends three numbers from rank 0 to rank 1; alone, it sends them to itself.
//!
//! ```
#![doc = include_str!("../examples/first.rs")]
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Send and receive slices, blocking | [`Endpoint::send`], [`Endpoint::receive`] |
//! | Hand a buffer over and go on | [`Endpoint::post_send`], [`Endpoint::post_receive`], [`Endpoint::wait`] |
//! | Learn a tensor's name and shape first | [`Endpoint::claim`], [`Description`] |
//! | Copy large messages only once | [`Mappable`] |
//! | Keep memory registered for RDMA | [`Registered`], [`Registration`] |
//! | Move strided or paged data | [`Scattered`] |
//! | Lease pages of a KV cache | [`Pool`] |
//! | Send from and receive into a GPU's memory | [`device`] |
//! | Share among threads, or await | [`Handle`] |
//! | Run work when its data lands | [`Flow`], [`Tensor`] |
//! | Compute on tensors | `graph`, with the feature of that name |
//! | Let peers come and go | [`Endpoint::listen`], [`Endpoint::connect`], [`Event`] |
//! | Run in an event loop | [`Endpoint::prepare_sleep`], [`Endpoint::next_completion`] |
//! | Reach a board on a serial port | [`Endpoint::add_stream`] |
//! | Bring a link, or the tables' memory | [`Endpoint::add_link`], [`TableMemory`] |

mod availability;
mod bell;
#[allow(unsafe_code)]
mod buffer;
mod config;
pub mod device;
mod endpoint;
mod error;
pub mod flow;
#[cfg(feature = "graph")]
pub mod graph;
mod handle;
pub mod link;
mod paths;
mod platform;
mod request;
mod streams;
#[allow(unsafe_code)]
mod tables;

pub use availability::{Availability, devices, links};
pub use buffer::{
    Allocation, Buffer, DeviceLease, DevicePool, LayoutError, Lease, LeaseError, Memory, OnDevice,
    Pool, Region, Registered, Registration, Scattered,
};
pub use bytemuck::Pod;
pub use bytes::Bytes;
pub use config::{Config, Footprint};
pub use device::Staging;
#[cfg(feature = "cuda-any-version")]
pub use device::cuda;
#[doc(hidden)]
pub use endpoint::bindings;
pub use endpoint::{Endpoint, Queued, Sleep};
pub use error::{CloseError, SetupError};
pub use flow::{Flow, Tensor};
pub use handle::{Guard, Handle, Transfer};
pub use paths::{MemoryKind, Path, Paths};
pub use request::{Claim, Request};
pub use tables::TableMemory;
pub use tensorway_bootstrap::{
    Address, Error as BootstrapError, Job, Key, Member, Obituary, Transport, Wiring,
};
pub use tensorway_core::layout::Layout;
pub use tensorway_core::link::Method;
pub use tensorway_core::{
    Cause, Completion, Counters, DIMENSIONS_MAX, DType, Description, Envelope, Error, Event,
    HEADER_BYTES_MAX, Kind, Limit, Limits, Outgoing, Pattern, Peer, Pending, Refused, RequestId,
    Status, Violation, Wait,
};
pub use tensorway_shm::Mappable;
pub use tensorway_verbs::{Counts as RdmaCounts, Settings as RdmaSettings};
#[cfg(feature = "wgpu")]
pub use tensorway_wgpu::{WgpuSlice, wgpu};
