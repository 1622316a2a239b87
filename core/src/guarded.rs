//! Shares an engine between a main loop and interrupt handlers.

use core::cell::RefCell;

use critical_section::Mutex;

use crate::{Engine, Platform};

/// A place for an engine in a static. Each use runs inside one critical section.
pub struct Guarded<P: Platform>(Mutex<RefCell<Option<Engine<P>>>>);

impl<P: Platform> Guarded<P> {
    /// An empty place.
    pub const fn new() -> Self {
        Self(Mutex::new(RefCell::new(None)))
    }

    /// Puts `engine` in, and drops any that was there.
    ///
    /// # Panics
    ///
    /// If it is called from inside [`with`](Self::with).
    pub fn install(&self, engine: Engine<P>) {
        critical_section::with(|section| *self.0.borrow_ref_mut(section) = Some(engine));
    }

    /// Runs `action` on the engine, unless there is none or this is called from inside itself.
    pub fn with<R>(&self, action: impl FnOnce(&mut Engine<P>) -> R) -> Option<R> {
        critical_section::with(|section| {
            self.0
                .borrow(section)
                .try_borrow_mut()
                .ok()?
                .as_mut()
                .map(action)
        })
    }
}

impl<P: Platform> Default for Guarded<P> {
    fn default() -> Self {
        Self::new()
    }
}
