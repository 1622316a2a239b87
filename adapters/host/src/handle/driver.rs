//! The thread that works and sleeps for a shared endpoint while nobody else polls it.
//!
//! It always waits on the endpoint's descriptor, which peers signal only while the endpoint is
//! prepared for sleep. A caller's poll ends that preparation. Renewing it after each poll would put
//! a system call into every message, so while callers poll the driver *stands by*: it looks at
//! intervals, and takes over once they have stopped.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags};

use super::hub::{Hub, State};
use crate::endpoint::sleep_on;
use crate::{Endpoint, Sleep};

const STANDBY_INTERVAL: Duration = Duration::from_micros(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Duty {
    Absent,
    /// It will look at the endpoint soon, whatever happens.
    Alert,
    /// It relies on the endpoint's preparation for sleep.
    Asleep,
    Stopping,
}

pub(super) struct Driver {
    endpoint: OwnedFd,
    alarm: OwnedFd,
    thread: Mutex<Option<JoinHandle<()>>>,
    /// A forked child has no such thread, and may have the lock held for good.
    process: u32,
}

impl Driver {
    pub fn new(endpoint: &Endpoint) -> io::Result<Self> {
        Ok(Self {
            endpoint: endpoint.as_fd().try_clone_to_owned()?,
            alarm: rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?,
            thread: Mutex::new(None),
            process: std::process::id(),
        })
    }

    /// Ends its sleep, or its next one. This takes no lock.
    pub fn ring(&self) {
        let _ = rustix::io::write(&self.alarm, &1_u64.to_ne_bytes());
    }

    /// Says whether something other than the time has ended the sleep.
    fn sleep(&self, until: Option<Instant>) -> bool {
        let mut descriptors =
            [&self.endpoint, &self.alarm].map(|it| PollFd::new(it, PollFlags::IN));
        sleep_on(&mut descriptors, until);
        if !descriptors[1].revents().is_empty() {
            let _ = rustix::io::read(&self.alarm, &mut [0; 8]);
        }
        descriptors.iter().any(|it| !it.revents().is_empty())
    }
}

impl Hub {
    pub fn start_driver(self: &Arc<Self>) -> io::Result<()> {
        self.spawn_driver(self.lock().state())
    }

    pub(super) fn spawn_driver(self: &Arc<Self>, state: &mut State) -> io::Result<()> {
        let hub = Arc::clone(self);
        let thread = std::thread::Builder::new()
            .name("tensorway".into())
            .spawn(move || hub.drive())?;
        *self
            .driver
            .thread
            .lock()
            .unwrap_or_else(PoisonError::into_inner) = Some(thread);
        state.duty = Duty::Alert;
        Ok(())
    }

    pub fn stop_driver(&self) {
        let thread = self
            .driver
            .thread
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take();
        let Some(thread) = thread else { return };
        if self.driver.process != std::process::id() {
            return std::mem::forget(thread);
        }
        self.lock().state().duty = Duty::Stopping;
        self.driver.ring();
        // A waker that the driver wakes may drop the last handle.
        if thread.thread().id() != std::thread::current().id() {
            let _ = thread.join();
        }
    }

    /// Has the driver take over now.
    pub(super) fn rouse_driver(&self, state: &mut State) {
        state.duty = Duty::Alert;
        self.driver.ring();
    }

    /// Makes sure that the driver does not sleep through what a caller has just done.
    #[inline]
    pub(super) fn keep_driver_informed(&self, state: &mut State) {
        if state.duty == Duty::Asleep && !state.endpoint.can_sleep_on() {
            self.rouse_driver(state);
        }
    }

    fn drive(&self) {
        let mut is_called = true;
        let mut busy_at = None;
        loop {
            let mut guard = self.lock();
            let state = guard.state();
            if state.duty == Duty::Stopping {
                return;
            }
            state.duty = Duty::Alert;
            let is_attended = std::mem::take(&mut state.was_polled) && !state.endpoint.is_asleep;
            let sleep = if is_attended {
                // Whatever has signalled must be taken, or the descriptor stays readable.
                if is_called {
                    state.endpoint.poll_after_signal();
                }
                Sleep::Until(Instant::now() + STANDBY_INTERVAL)
            } else if state.endpoint.poll() {
                busy_at = Some(Instant::now());
                Sleep::No
            } else if state.endpoint.engine.is_transferring()
                && busy_at.is_some_and(|at| at.elapsed() < state.endpoint.config.spin)
            {
                Sleep::No
            } else {
                let sleep = state.endpoint.prepare_sleep();
                if sleep != Sleep::No {
                    state.duty = Duty::Asleep;
                }
                sleep
            };
            drop(guard);
            match sleep {
                Sleep::No => self.make_way(),
                Sleep::Indefinitely => is_called = self.driver.sleep(None),
                Sleep::Until(time) => is_called = self.driver.sleep(Some(time)),
            }
        }
    }
}
