//! The thread that works and sleeps for a shared endpoint while nobody else polls it.
//!
//! It always waits on the endpoint's descriptor, which peers signal only while the endpoint is
//! prepared for sleep. A caller's poll ends that preparation. Renewing it after each poll would put
//! a system call into every message, so while callers poll the driver *stands by*: it looks at
//! intervals, and takes over once they have stopped. It looks rarely while nobody relies on it.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::hub::{Hub, State};
use super::system::{REST_INTERVAL, thread};
use crate::Sleep;

const STANDBY_INTERVAL: Duration = Duration::from_micros(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Duty {
    Absent,
    /// It will look at the endpoint soon, whatever happens.
    Alert,
    /// It stands by with no future parked, and must be roused for one.
    Resting,
    /// It relies on the endpoint's preparation for this sleep.
    Asleep(Sleep),
    Stopping,
}

impl Hub {
    /// Starts the driver, unless that has been done.
    pub fn start_driver(self: &Arc<Self>, state: &mut State) -> io::Result<()> {
        if state.duty == Duty::Absent {
            let (hub, builder) = (Arc::clone(self), thread::Builder::new());
            let driver = builder.name("tensorway".into()).spawn(move || hub.drive());
            (state.driver, state.duty) = (Some(driver?), Duty::Alert);
        }
        Ok(())
    }

    pub fn stop_driver(&self) {
        let mut guard = self.lock();
        let state = guard.state();
        let Some(driver) = state.driver.take() else {
            return;
        };
        state.duty = Duty::Stopping;
        drop(guard);
        self.alarm.ring();
        // A waker that the driver wakes may drop the last handle.
        if driver.thread().id() != thread::current().id() {
            let _ = driver.join();
        }
    }

    /// Has the driver look at the endpoint now.
    pub fn rouse_driver(&self, state: &mut State) {
        state.duty = Duty::Alert;
        self.alarm.ring();
    }

    /// Makes sure that the driver does not sleep through what a caller has just done.
    #[inline]
    pub fn keep_driver_informed(&self, state: &mut State) {
        if let Duty::Asleep(sleep) = state.duty
            && !state.endpoint.can_sleep_on(sleep)
        {
            state.was_polled |= !state.endpoint.is_asleep;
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
                let mut interval = STANDBY_INTERVAL;
                if is_called {
                    state.endpoint.poll_after_signal();
                } else if !state.wants_progress && state.wakers.is_empty() {
                    (state.duty, interval) = (Duty::Resting, REST_INTERVAL);
                }
                Sleep::Until(Instant::now() + interval)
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
                    state.duty = Duty::Asleep(sleep);
                }
                sleep
            };
            drop(guard);
            match sleep {
                Sleep::No => self.state.make_way(),
                Sleep::Indefinitely => is_called = self.alarm.sleep(None),
                Sleep::Until(time) => is_called = self.alarm.sleep(Some(time)),
            }
        }
    }
}
