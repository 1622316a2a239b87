//! Rule B1, and leaks: what an endpoint takes from the allocator and from the system.

#[allow(unsafe_code)]
mod counting;
mod mappable;
mod messages;
mod reconnections;
#[path = "../support/mod.rs"]
mod support;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Descriptors, mappings and mappable memory are the process's, so the tests take turns.
fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}
