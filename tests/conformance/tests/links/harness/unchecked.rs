//! The suite's only unsafe code.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::process::Pid;
use tensorway::{Memory, Region};

use super::{Held, Outcome};

// SAFETY: each variant's own region is valid while it is only moved.
unsafe impl Memory for Held {
    unsafe fn region(&mut self) -> Region {
        // SAFETY: the caller's.
        unsafe {
            match self {
                Self::Ordinary(bytes) => bytes.region(),
                Self::Mappable(bytes) => bytes.region(),
            }
        }
    }
}

/// Runs `child` in a forked copy of this process, on its copy of `state`.
pub fn fork<T>(state: T, child: impl FnOnce(T) -> Outcome) -> (T, Pid) {
    // SAFETY: a rank has one thread, so the copy holds no lock.
    let id = unsafe { libc::fork() };
    assert!(id >= 0, "fork failed");
    if let Some(id) = Pid::from_raw(id) {
        return (state, id);
    }
    let outcome = catch_unwind(AssertUnwindSafe(|| child(state).unwrap()));
    std::process::exit(outcome.is_err().into())
}
