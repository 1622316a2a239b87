//! Everything that touches raw memory. The rest of the crate is safe code.

mod arena;
mod copy;
mod mappable;
mod mapping;
mod plan;
mod remote;
mod strips;
mod view;

pub(crate) use arena::Arenas;
pub use arena::identify;
pub(crate) use copy::Stores;
pub use copy::{copy_bytes, copy_kernel, prefetch};
pub use mappable::Mappable;
pub(crate) use mapping::{ForkGuard, Segment};
pub use mapping::{check_room, prefer_huge_pages};
pub use plan::Plan;
pub(crate) use remote::{Place, Remote, RemoteArena, peer_process};
pub use view::{Addressable, Target, View};
