//! Tensorway's link between hosts, over reliable connections of InfiniBand and RoCE v2.
//!
//! Two ends that hold an authenticated TCP socket set their queue pairs up over it, and keep it
//! only to learn of a death. If no test transfer succeeds, the socket is handed back for TCP.
//! Frames are written into a ring at the peer, and large messages go from buffer to buffer by sends
//! and receives, so no peer is ever given a key to a user's memory. Nothing is encrypted.
//!
//! The link needs the feature `verbs`. Without it there are only the settings and the sizes.

// What chooses ports and reads a peer's ring needs no library, so it is built and tested either way.
#![cfg_attr(not(feature = "verbs"), allow(dead_code))]

#[cfg(feature = "verbs")]
mod connection;
mod counts;
#[cfg(feature = "verbs")]
mod frames;
mod inbox;
#[cfg(feature = "verbs")]
mod link;
#[cfg(feature = "verbs")]
mod memlock;
#[cfg(feature = "verbs")]
mod memory;
#[cfg(feature = "verbs")]
mod moves;
#[cfg(feature = "verbs")]
mod nics;
mod ports;
mod record;
#[cfg(feature = "verbs")]
mod registrations;
mod settings;
#[cfg(feature = "verbs")]
mod setup;
#[cfg(feature = "verbs")]
#[allow(unsafe_code)]
mod system;
mod topology;

pub use counts::Counts;
#[cfg(feature = "verbs")]
pub use link::{Outcome, Report, VerbsLink};
#[cfg(feature = "verbs")]
pub use memlock::blames_memlock;
#[cfg(feature = "verbs")]
pub use memory::{Allocation, Registrable};
pub use settings::Settings;

/// The largest message that travels with its envelope.
pub const SMALL_BYTES_MAX: u32 = 64 << 10;
/// Memory with no identity is registered for a message of this length, and copied for a shorter one.
pub const PIN_BYTES_MIN: u32 = 256 << 10;
/// The memory that a connection locks: two rings, the slots for packing, and about this much more
/// for its queues, depending on the NIC.
pub const PEER_BYTES: usize = 2 * RING_BYTES + 2 * SLOTS * SLOT_BYTES as usize + (384 << 10);

const RING_BYTES: usize = 256 << 10;
/// Each direction has this many slots, through which pieces with short runs are packed.
const SLOTS: usize = 4;
const SLOT_BYTES: u32 = 64 << 10;
