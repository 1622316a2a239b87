//! How a process learns which peers have news, and is woken for it.
//!
//! Each process has one bell word, which all its peers map. A peer rings it after publishing
//! anything, unless the listener has said that it is *watching* that peer. So a busy connection
//! pays one cached load a message, and an idle one costs its listener nothing.
//!
//! To stop watching, the listener clears the flag, makes a barrier, and looks once more. The ringer
//! needs a barrier too, between publishing and reading the flag. `membarrier` lets the listener
//! make it on the ringer's behalf.

use std::sync::atomic::Ordering::Relaxed;

use super::Word;

const SLEEPING: u64 = 1 << 63;

/// Peers whose slots are equal modulo this share a bit.
pub(crate) const BITS: u32 = 63;

/// Rings for the listener's `slot`, and says whether the listener must be woken.
#[inline]
pub(crate) fn ring(bell: &impl Word, slot: u32) -> bool {
    bell.update(|old| Some(old | 1 << (slot % BITS))) == Ok(SLEEPING)
}

/// Takes the bits of the peers that have rung. If there are any, the listener counts as awake.
#[inline]
pub(crate) fn answer(bell: &impl Word) -> u64 {
    if bell.load(Relaxed) & !SLEEPING == 0 {
        0
    } else {
        wake(bell)
    }
}

/// Asks to be woken by the next ring. The listener must `answer` once more before it sleeps.
pub(crate) fn doze(bell: &impl Word) {
    let _ = bell.update(|old| Some(old | SLEEPING));
}

/// Withdraws the request to be woken, and takes the bits of the peers that have rung.
pub(crate) fn wake(bell: &impl Word) -> u64 {
    bell.update(|_| Some(0)).unwrap_or(0) & !SLEEPING
}
