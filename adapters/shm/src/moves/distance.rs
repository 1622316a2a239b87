//! Whether the peer's core shares a cache with this one. It can change at any time, as the system
//! or a hypervisor moves either process.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Acquire;
use std::time::{Duration, Instant};

/// A line from a shared cache takes less than this, and one from another die or socket more.
const FAR: Duration = Duration::from_nanos(75);

/// The last three samples, a bit each, so that one interrupt or stray prefetch decides nothing.
#[derive(Default)]
pub(super) struct Distance(u8);

impl Distance {
    /// Times a load of a word that the peer has just written.
    pub fn sample(&mut self, word: &AtomicU64) {
        let start = Instant::now();
        std::hint::black_box(word.load(Acquire));
        let loaded = Instant::now();
        let is_far = loaded - start > loaded.elapsed() + FAR;
        self.0 = (self.0 << 1 | u8::from(is_far)) & 0b111;
    }

    pub fn is_far(&self) -> bool {
        self.0.count_ones() >= 2
    }
}
