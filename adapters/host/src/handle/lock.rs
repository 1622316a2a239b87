//! A lock that is let go with a plain store. A mutex needs a locked instruction for that too, to
//! find its sleepers, and each costs a third of a small message. Here waiters look for themselves.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use spin::mutex::{SpinMutex, SpinMutexGuard};

/// Few holders keep the lock for longer than this, so a waiter only yields at first.
const YIELD_FOR: Duration = Duration::from_micros(100);
const NAP_MAX: Duration = Duration::from_millis(2);

pub type Locked<'a, T> = SpinMutexGuard<'a, T>;

pub struct Lock<T> {
    value: SpinMutex<T>,
    /// How many waits have begun, and how many have ended.
    arrived: AtomicU32,
    served: AtomicU32,
}

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        Self {
            value: SpinMutex::new(value),
            arrived: AtomicU32::new(0),
            served: AtomicU32::new(0),
        }
    }

    #[inline]
    pub fn lock(&self) -> Locked<'_, T> {
        self.value.try_lock().unwrap_or_else(|| self.contend())
    }

    #[cold]
    fn contend(&self) -> Locked<'_, T> {
        self.arrived.fetch_add(1, Relaxed);
        let locked = retry(|| self.value.try_lock());
        self.served.fetch_add(1, Relaxed);
        locked
    }

    #[inline]
    pub fn is_contended(&self) -> bool {
        self.arrived.load(Relaxed) != self.served.load(Relaxed)
    }

    /// Lets a waiter have the lock first. A thread that only polls calls this between its turns.
    pub fn make_way(&self) {
        let served = self.served.load(Relaxed);
        if self.is_contended() {
            retry(|| (self.served.load(Relaxed) != served || !self.is_contended()).then_some(()));
        }
    }
}

/// Nobody wakes a waiter, because on a shared core it would preempt the holder and wait again.
fn retry<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        match start.elapsed() {
            waited if waited < YIELD_FOR => std::thread::yield_now(),
            waited => std::thread::sleep(NAP_MAX.min(waited / 8)),
        }
        if let Some(value) = attempt() {
            return value;
        }
    }
}
