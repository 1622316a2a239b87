//! Lists, slabs and byte chains over the embedder's tables. Records refer to each other by index.
//!
//! Their busy methods are always inlined, except on bare metal, where flash counts for more than speed.

mod blocks;
mod list;
mod slab;
mod spread;

pub use blocks::BLOCK_BYTES;
pub(crate) use blocks::{Block, Blocks, Chain, blocks_for};
pub(crate) use list::{Linked, Links, List};
pub(crate) use slab::Slab;
pub(crate) use spread::Spread;

/// The index of no record.
pub(crate) const NONE: u32 = u32::MAX;

#[inline]
pub(crate) fn some(index: u32) -> Option<u32> {
    (index != NONE).then_some(index)
}
