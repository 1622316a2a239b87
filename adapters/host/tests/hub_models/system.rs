//! Loom's locks and threads, and an alarm that sleeps on a condition variable.

use std::io;
use std::sync::Arc;
use std::task::Wake;
use std::time::{Duration, Instant};

pub use loom::sync::MutexGuard as Locked;
use loom::sync::{Condvar, Mutex};
pub use loom::thread;

use crate::endpoint::{Endpoint, Outside};

pub const REST_INTERVAL: Duration = Duration::from_secs(3600);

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

    /// A short sleep may end at any moment. A rest is too long for anybody to rely on its end.
    pub fn sleep(&self, until: Option<Instant>) -> bool {
        let mut news = self.0.news.lock().unwrap();
        let is_long = until.is_none_or(|it| it > Instant::now() + REST_INTERVAL / 2);
        while is_long && !news.has_rung && !news.is_readable {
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
