//! Tensorway's link between processes on one Linux host, and the memory that they can share.
//!
//! Two processes that hold the ends of an authenticated Unix socket pass sealed memfds over it, and
//! from then on use no system call unless one of them sleeps. Nothing is in the file system.

mod connection;
mod identities;
mod link;
#[allow(unsafe_code)]
mod memory;
mod moves;
mod pacer;
mod pair;
mod setup;
mod sync;

pub use connection::Reach;
pub use identities::Identities;
pub use link::{MAPPABLE_SMALL_BYTES_MAX, SMALL_BYTES_MAX, ShmLink};
pub use memory::{
    Addressable, Mappable, Plan, Target, View, check_room, copy_bytes, copy_kernel, identify,
    prefer_huge_pages, prefetch,
};
pub use pair::PAIR_BYTES;
pub use setup::refuse;
