//! Counting a buffer's requests with no locked instruction, which would cost more than all the rest
//! of a call's way through this layer.
//!
//! A buffer that is posted often gets a *home*: one endpoint, whose calls never overlap, and which so
//! can keep a tally of its requests with plain loads and stores. The handle's count stands for them
//! all. Releasing the handle turns the tally into ordinary counts, and pays for the barrier that
//! this needs, because the home may be collecting on another thread.

use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, compiler_fence};
use std::sync::{Arc, LazyLock};

use rustix::thread::{MembarrierCommand, membarrier};

use crate::buffer::Shared;

/// A buffer that is made for a few messages would lose more at its release than a home saves.
const POSTS_BEFORE_HOME: u32 = 64;
/// In the tally's word: the home is ending a request, and may not have seen a release.
const ENDING: usize = 1;
const REQUEST: usize = 2;

static HAS_BARRIER: LazyLock<bool> =
    LazyLock::new(|| membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok());

#[derive(Default)]
pub(crate) struct Tally {
    /// The endpoint's handle, or zero.
    home: AtomicU64,
    /// Only the home writes it.
    word: AtomicUsize,
    is_released: AtomicBool,
    /// Threads may overwrite each other's increments, which only delays the home.
    posts: AtomicU32,
}

/// Keeps a buffer alive.
pub(crate) struct Held {
    shared: ManuallyDrop<Arc<Shared>>,
    is_in_tally: bool,
}

impl Held {
    pub fn new(shared: &Arc<Shared>) -> Self {
        Self {
            shared: ManuallyDrop::new(Arc::clone(shared)),
            is_in_tally: false,
        }
    }

    /// # Safety
    ///
    /// `shared` is the handle's count. This call and the result's drop are inside calls on
    /// `endpoint`, and [`release`] does not overlap this call.
    #[inline(always)]
    pub unsafe fn for_request(shared: &Arc<Shared>, endpoint: u64) -> Self {
        let tally = &shared.tally;
        let is_in_tally = tally.home.load(Relaxed) == endpoint;
        if is_in_tally {
            tally
                .word
                .store(tally.word.load(Relaxed) + REQUEST, Relaxed);
        } else {
            count_away_from_home(shared, endpoint);
        }
        Self {
            // SAFETY: either way it has just been counted.
            shared: ManuallyDrop::new(unsafe { std::ptr::read(shared) }),
            is_in_tally,
        }
    }
}

#[inline(never)]
fn count_away_from_home(shared: &Arc<Shared>, endpoint: u64) {
    std::mem::forget(Arc::clone(shared));
    let Tally { home, posts, .. } = &shared.tally;
    match posts.load(Relaxed) {
        few @ ..POSTS_BEFORE_HOME => posts.store(few + 1, Relaxed),
        _ if home.load(Relaxed) != 0 || !*HAS_BARRIER => {}
        _ => _ = home.compare_exchange(0, endpoint, Relaxed, Relaxed),
    }
}

impl Clone for Held {
    fn clone(&self) -> Self {
        Self::new(&self.shared)
    }
}

impl Deref for Held {
    type Target = Shared;

    #[inline(always)]
    fn deref(&self) -> &Shared {
        &self.shared
    }
}

impl Drop for Held {
    #[inline(always)]
    fn drop(&mut self) {
        if self.is_in_tally {
            let Tally {
                word, is_released, ..
            } = &self.shared.tally;
            let before = word.load(Relaxed);
            word.store(before | ENDING, Relaxed);
            // The releaser's barrier orders the two for the processor.
            compiler_fence(SeqCst);
            if !is_released.load(Acquire) {
                // The buffer may be gone as soon as this is stored.
                return word.store(before - REQUEST, Release);
            }
            word.store(before, Release);
        }
        // SAFETY: it has an ordinary count, of its own or from the release, and is not used again.
        unsafe { ManuallyDrop::drop(&mut self.shared) }
    }
}

/// Drops the count of a handle that has been spent, so that its tally can only fall.
pub(crate) fn release(shared: Arc<Shared>) {
    let tally = &shared.tally;
    let before = tally.word.load(Acquire) / REQUEST;
    if before == 0 {
        return;
    }
    // The home may drop these as soon as it sees the flag, so they come first.
    (0..before).for_each(|_| std::mem::forget(Arc::clone(&shared)));
    tally.is_released.store(true, Release);
    membarrier(MembarrierCommand::PrivateExpedited).expect("the process has registered for it");
    let left = loop {
        match tally.word.load(Acquire) {
            word if word & ENDING == 0 => break word / REQUEST,
            _ => std::thread::yield_now(),
        }
    };
    for _ in left..before {
        // SAFETY: this count was added above, for a request that ended without seeing the flag.
        drop(unsafe { std::ptr::read(&shared) });
    }
}
