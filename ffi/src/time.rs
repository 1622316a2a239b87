//! Deadlines and timeouts, between C's numbers and Rust's instants.

use std::ffi::c_int;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use tensorway::Sleep;

/// Nanoseconds on CLOCK_MONOTONIC.
pub type tw_deadline = u64;

/// The deadline that never comes.
pub const TW_FOREVER: tw_deadline = u64::MAX;

/// It is converted only by a call that has to wait, which a small send does not.
#[derive(Clone, Copy)]
pub(crate) struct Deadline(pub Instant, pub tw_deadline);

impl From<Deadline> for Option<Instant> {
    #[inline]
    fn from(Deadline(origin, deadline): Deadline) -> Self {
        if deadline == TW_FOREVER {
            return None;
        }
        origin.checked_add(Duration::from_nanos(deadline))
    }
}

/// When CLOCK_MONOTONIC was zero.
pub(crate) fn origin() -> Instant {
    // Each reading is late by the time between its two clocks, so the earliest is the best.
    let origin = || {
        let elapsed = Duration::from_nanos(tw_now());
        Instant::now() - elapsed
    };
    origin().min(origin())
}

/// A sleep's length as poll(2) takes it.
pub(crate) fn timeout_ms_of(sleep: Sleep) -> c_int {
    match sleep {
        Sleep::No => 0,
        Sleep::Indefinitely => -1,
        Sleep::Until(time) => {
            let left = time.saturating_duration_since(Instant::now()).as_nanos();
            left.div_ceil(1_000_000).try_into().unwrap_or(c_int::MAX)
        }
    }
}

/// The present time, to add a timeout to.
#[unsafe(no_mangle)]
pub extern "C" fn tw_now() -> tw_deadline {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}
