//! The protocols that two processes run over shared words. They deal in offsets and never touch a
//! payload, so they are safe code, and loom can check them.

pub(crate) mod bell;
pub(crate) mod channel;
pub(crate) mod claims;
#[cfg(test)]
mod models;
pub(crate) mod ring;

use std::sync::atomic::{AtomicU64, Ordering};

/// A shared 64-bit word: the processor's, or loom's.
pub(crate) trait Word {
    fn load(&self, order: Ordering) -> u64;
    fn store(&self, value: u64, order: Ordering);
    /// Replaces the value with what `change` makes of it, if anything, and returns the old one.
    fn update(&self, change: impl FnMut(u64) -> Option<u64>) -> Result<u64, u64>;
}

impl Word for AtomicU64 {
    #[inline]
    fn load(&self, order: Ordering) -> u64 {
        self.load(order)
    }

    #[inline]
    fn store(&self, value: u64, order: Ordering) {
        self.store(value, order);
    }

    #[inline]
    fn update(&self, change: impl FnMut(u64) -> Option<u64>) -> Result<u64, u64> {
        self.fetch_update(Ordering::AcqRel, Ordering::Acquire, change)
    }
}

/// The peer has written something that no correct peer would.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Garbled;

/// Where a frame is, in bytes from the start of the shared words.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Span {
    pub offset: usize,
    pub length: usize,
}
