//! The lock around a shared endpoint, and how a future polls and parks under it.

use std::io;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use super::driver::Duty;
use super::system::{Alarm, Lock, Locked, thread};
use super::wakers::{Interest, Wakers};
use crate::endpoint::TASK_SPIN_MAX;
use crate::{Endpoint, Pending, Sleep};

/// How many polls a waiting task makes before it lets other tasks run.
const POLLS_PER_TURN: u32 = 192;
/// After this many waits in a row that ended within a turn, the next lets other tasks run first.
const STREAK_MAX: u32 = 128;
/// How many wakers are taken out of the lock at a time.
const WAKE_BATCH: usize = 8;

pub(super) struct Hub {
    pub state: Lock<State>,
    pub alarm: Arc<Alarm>,
}

pub(super) struct State {
    pub endpoint: Endpoint,
    pub wakers: Wakers,
    /// Claims whose futures were dropped after they had matched.
    pub orphans: Vec<Pending>,
    pub driver: Option<thread::JoinHandle<()>>,
    pub duty: Duty,
    /// Whether the driver is to work for callers who do not wait, too.
    pub wants_progress: bool,
    /// Whether anybody has polled since the driver last looked.
    pub was_polled: bool,
    streak: u32,
}

/// How long a future has polled in vain.
#[derive(Default)]
pub(super) struct Patience {
    idle_since: Option<Instant>,
    /// It has left a waker, so it is woken only when its time has come, or by mistake.
    pub has_parked: bool,
}

/// A shared endpoint, locked. Letting go wakes the tasks whose requests have finished meanwhile.
pub struct Guard<'a> {
    hub: &'a Hub,
    /// Empty only while it is dropped.
    state: Option<Locked<'a, State>>,
}

impl Hub {
    pub fn new(endpoint: Endpoint) -> io::Result<Self> {
        let alarm = Arc::new(Alarm::new(&endpoint)?);
        // Requests and claims are dropped without the lock, because their thread may hold it.
        endpoint.registry.wake_on_drop(Arc::clone(&alarm).into());
        let state = State {
            wakers: Wakers::new(&endpoint)?,
            endpoint,
            orphans: Vec::new(),
            driver: None,
            duty: Duty::Absent,
            wants_progress: false,
            was_polled: false,
            streak: 0,
        };
        Ok(Self {
            state: Lock::new(state),
            alarm,
        })
    }

    #[inline]
    pub fn lock(&self) -> Guard<'_> {
        Guard {
            hub: self,
            state: Some(self.state.lock()),
        }
    }

    /// One poll of a future that waits until `ready` gives a value. The second argument of `ready`
    /// says that this is a good moment for checks that are too slow for every poll.
    #[inline]
    pub fn poll<T>(
        self: &Arc<Self>,
        context: &mut Context<'_>,
        patience: &mut Patience,
        interest: Interest,
        mut ready: impl FnMut(&mut State, bool) -> Option<T>,
    ) -> Poll<T> {
        let mut guard = self.lock();
        let state = guard.state();
        let (mut polls, mut is_busy, mut is_pause) = (0, false, false);
        loop {
            if let Some(value) = ready(state, is_pause) {
                if patience.has_parked {
                    state.wakers.remove(interest, context.waker());
                }
                state.streak += u32::from(polls > 0);
                return Poll::Ready(value);
            }
            if is_pause {
                self.pause(guard, context.waker(), patience, interest, is_busy);
                return Poll::Pending;
            }
            if state.streak >= STREAK_MAX {
                (is_busy, is_pause) = (true, true);
                continue;
            }
            state.was_polled = true;
            is_busy = if polls == 0 {
                state.endpoint.poll()
            } else {
                state.endpoint.step()
            };
            // A busy poll may have copied for a long time.
            polls += if is_busy { POLLS_PER_TURN / 4 } else { 1 };
            is_pause = polls >= POLLS_PER_TURN
                || patience.has_parked
                || state.endpoint.config.spin.is_zero()
                || self.state.is_contended();
        }
    }

    /// Ends a future's turn. It asks for another at once while that is likely to pay.
    #[inline(never)]
    fn pause(
        self: &Arc<Self>,
        mut guard: Guard<'_>,
        waker: &Waker,
        patience: &mut Patience,
        interest: Interest,
        is_busy: bool,
    ) {
        let state = guard.state();
        state.streak = 0;
        let now = Instant::now();
        let idle = now - *patience.idle_since.get_or_insert(now);
        if is_busy {
            patience.idle_since = None;
        }
        let spin = state.endpoint.config.spin.min(TASK_SPIN_MAX);
        let is_eager = !patience.has_parked && (is_busy || idle < spin);
        if !is_eager && self.start_driver(state).is_ok() {
            patience.has_parked = true;
            return self.park(state, interest, waker);
        }
        drop(guard);
        self.state.make_way();
        waker.wake_by_ref();
    }

    /// Leaves a waker, and the sleeping to the driver.
    fn park(&self, state: &mut State, interest: Interest, waker: &Waker) {
        state.wakers.insert(interest, waker);
        if let Interest::Request(id) = interest {
            let _ = state.endpoint.engine.signal(id);
        }
        // Otherwise the driver would stand by for an interval before it took over.
        state.was_polled = false;
        if state.endpoint.prepare_sleep() == Sleep::No || state.duty == Duty::Resting {
            self.rouse_driver(state);
        }
    }

    /// Follows up what the lock's holder has done, and says whether any waker is due.
    #[inline(never)]
    fn review(&self, state: &mut State) -> bool {
        self.keep_driver_informed(state);
        state.wakers.gather(&mut state.endpoint);
        !state.wakers.due.is_empty()
    }

    /// A waker may run anything, so none is woken under the lock.
    #[cold]
    fn wake_due<'a>(&'a self, mut state: Locked<'a, State>) {
        loop {
            let due = &mut state.wakers.due;
            let mut batch = due.drain(due.len().saturating_sub(WAKE_BATCH)..);
            let wakers: [_; WAKE_BATCH] = std::array::from_fn(|_| batch.next());
            drop(batch);
            let is_last = due.is_empty();
            drop(state);
            wakers.into_iter().flatten().for_each(Waker::wake);
            if is_last {
                return;
            }
            state = self.state.lock();
        }
    }
}

impl Guard<'_> {
    #[inline]
    pub(super) fn state(&mut self) -> &mut State {
        self.state.as_mut().expect("the guard is being dropped")
    }
}

impl Drop for Guard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        let Some(mut state) = self.state.take() else {
            return;
        };
        if state.duty != Duty::Absent && self.hub.review(&mut state) {
            self.hub.wake_due(state);
        }
    }
}

impl Deref for Guard<'_> {
    type Target = Endpoint;

    #[inline]
    fn deref(&self) -> &Endpoint {
        &self
            .state
            .as_ref()
            .expect("the guard is being dropped")
            .endpoint
    }
}

impl DerefMut for Guard<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Endpoint {
        &mut self.state().endpoint
    }
}
