//! Loom's locks and threads, and an alarm that sleeps on a condition variable.

use std::io;
use std::sync::Arc;
use std::task::Wake;
use std::time::Instant;

pub use loom::sync::MutexGuard as Locked;
use loom::sync::{Condvar, Mutex};
pub use loom::thread;

use crate::endpoint::{Endpoint, Outside};

pub struct Lock<T>(Mutex<T>);

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    pub fn lock(&self) -> Locked<'_, T> {
        self.0.lock().unwrap()
    }

    pub fn is_contended(&self) -> bool {
        false
    }

    /// Loom tries every thread next anyway.
    pub fn make_way(&self) {}
}

/// A flag that one thread waits for.
#[derive(Default)]
pub struct Signal(Mutex<bool>, Condvar);

impl Signal {
    pub fn set(&self) {
        *self.0.lock().unwrap() = true;
        self.1.notify_one();
    }

    pub fn wait(&self) {
        let mut is_set = self.0.lock().unwrap();
        while !std::mem::take(&mut *is_set) {
            is_set = self.1.wait(is_set).unwrap();
        }
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.set();
    }
}

pub struct Alarm(Arc<Outside>);

impl Alarm {
    pub fn new(endpoint: &Endpoint) -> io::Result<Self> {
        Ok(Self(Arc::clone(&endpoint.registry)))
    }

    pub fn ring(&self) {
        self.0.change(|it| it.has_rung = true);
    }

    /// A sleep with a limit may end at any moment.
    pub fn sleep(&self, until: Option<Instant>) -> bool {
        let mut news = self.0.news.lock().unwrap();
        while until.is_none() && !news.has_rung && !news.is_readable {
            news = self.0.changed.wait(news).unwrap();
        }
        std::mem::take(&mut news.has_rung) || news.is_readable
    }
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.ring();
    }
}
