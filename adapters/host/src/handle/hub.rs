//! The lock around a shared endpoint, and the wakers of those who wait on it.

use std::io;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use super::driver::{Driver, Duty};
use crate::{Endpoint, Pending, RequestId, Sleep};

/// How many polls a waiting task makes before it lets other tasks run.
const POLLS_PER_TURN: u32 = 96;
/// How many wakers are taken out of the lock at a time.
const WAKE_BATCH: usize = 8;
/// A task shares its thread with others, so it polls for at most this long without progress.
const TASK_SPIN_MAX: Duration = Duration::from_micros(50);

pub(super) struct Hub {
    state: Mutex<State>,
    /// How many threads wait for the lock. Those that only poll make way for them.
    contenders: AtomicU32,
    pub driver: Driver,
}

pub(super) struct State {
    pub endpoint: Endpoint,
    /// By request slot.
    wakers: Vec<Option<Waker>>,
    /// Those who wait for an event or for the completion queue.
    listeners: Vec<Waker>,
    /// Wakers that are due, and wait for the lock to be let go.
    due: Vec<Waker>,
    events_seen: u64,
    /// Claims whose futures were dropped after they had matched.
    pub orphans: Vec<Pending>,
    pub duty: Duty,
    /// Whether anybody has polled since the driver last looked.
    pub was_polled: bool,
}

/// What a waiting future is woken for.
#[derive(Clone, Copy)]
pub(super) enum Interest {
    Request(RequestId),
    News,
}

/// How long a future has polled in vain.
#[derive(Default)]
pub(super) struct Patience {
    idle_since: Option<Instant>,
    /// It has left a waker, so it is woken only when its time has come, or by mistake.
    has_parked: bool,
}

/// A shared endpoint, locked. Letting go wakes the tasks whose requests have finished meanwhile.
pub struct Guard<'a> {
    hub: &'a Hub,
    /// Empty only while it is dropped.
    state: Option<MutexGuard<'a, State>>,
}

impl Hub {
    pub fn new(endpoint: Endpoint) -> io::Result<Self> {
        let driver = Driver::new(&endpoint)?;
        let slots = endpoint.limits().requests as usize;
        let state = State {
            events_seen: endpoint.engine.events_reported(),
            endpoint,
            wakers: Vec::with_capacity(slots),
            listeners: Vec::new(),
            due: Vec::with_capacity(slots),
            orphans: Vec::new(),
            duty: Duty::Absent,
            was_polled: false,
        };
        Ok(Self {
            state: Mutex::new(state),
            contenders: AtomicU32::new(0),
            driver,
        })
    }

    #[inline]
    pub fn lock(&self) -> Guard<'_> {
        Guard {
            hub: self,
            state: Some(self.lock_state()),
        }
    }

    /// A caller's panic under the lock leaves the endpoint whole, so poison means nothing here.
    #[inline]
    fn lock_state(&self) -> MutexGuard<'_, State> {
        match self.state.try_lock() {
            Ok(state) => state,
            Err(TryLockError::Poisoned(poison)) => poison.into_inner(),
            Err(TryLockError::WouldBlock) => self.contend(),
        }
    }

    #[cold]
    fn contend(&self) -> MutexGuard<'_, State> {
        self.contenders.fetch_add(1, Relaxed);
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        self.contenders.fetch_sub(1, Relaxed);
        state
    }

    pub fn is_contended(&self) -> bool {
        self.contenders.load(Relaxed) > 0
    }

    /// Lets a thread that waits for the lock have it first.
    pub fn make_way(&self) {
        if self.is_contended() {
            std::thread::yield_now();
        }
    }

    /// One poll of a future that waits until `ready` gives a value. The second argument of `ready`
    /// says that this is a good moment for checks that are too slow for every poll.
    pub fn poll<T>(
        self: &Arc<Self>,
        context: &mut Context<'_>,
        patience: &mut Patience,
        interest: Interest,
        mut ready: impl FnMut(&mut State, bool) -> Option<T>,
    ) -> Poll<T> {
        let mut guard = self.lock();
        let state = guard.state();
        let mut is_busy = false;
        for turn in 0..POLLS_PER_TURN {
            if let Some(value) = ready(state, false) {
                state.forget(interest);
                return Poll::Ready(value);
            }
            if is_busy || turn > 0 && (patience.has_parked || self.is_contended()) {
                break;
            }
            state.was_polled = true;
            is_busy = if turn == 0 {
                state.endpoint.poll()
            } else {
                state.endpoint.step()
            };
        }
        if let Some(value) = ready(state, true) {
            state.forget(interest);
            return Poll::Ready(value);
        }
        let now = Instant::now();
        let idle = now - *patience.idle_since.get_or_insert(now);
        if is_busy {
            patience.idle_since = None;
        }
        let is_eager = !patience.has_parked
            && (is_busy || idle < state.endpoint.config.spin.min(TASK_SPIN_MAX));
        if is_eager || !self.park(state, interest, context.waker()) {
            drop(guard);
            self.make_way();
            context.waker().wake_by_ref();
        } else {
            patience.has_parked = true;
        }
        Poll::Pending
    }

    /// Leaves a waker, and the sleeping to the driver. It fails if there can be no driver.
    fn park(self: &Arc<Self>, state: &mut State, interest: Interest, waker: &Waker) -> bool {
        if state.duty == Duty::Absent && self.spawn_driver(state).is_err() {
            return false;
        }
        match interest {
            Interest::Request(id) => {
                let slot = id.slot() as usize;
                state.wakers.resize(state.wakers.len().max(slot + 1), None);
                state.wakers[slot] = Some(waker.clone());
                let _ = state.endpoint.engine.signal(id);
            }
            Interest::News if state.listeners.iter().any(|it| it.will_wake(waker)) => {}
            Interest::News => state.listeners.push(waker.clone()),
        }
        if state.endpoint.prepare_sleep() != Sleep::Indefinitely {
            self.rouse_driver(state);
        }
        true
    }
}

impl State {
    fn forget(&mut self, interest: Interest) {
        if let Interest::Request(id) = interest
            && let Some(waker) = self.wakers.get_mut(id.slot() as usize)
        {
            *waker = None;
        }
    }

    #[inline]
    fn gather_due(&mut self) {
        let engine = &mut self.endpoint.engine;
        while let Some(id) = engine.next_signalled() {
            self.due.extend(
                self.wakers
                    .get_mut(id.slot() as usize)
                    .and_then(Option::take),
            );
        }
        let has_events = engine.events_reported() != self.events_seen;
        self.events_seen = engine.events_reported();
        if has_events || engine.has_finished() {
            self.due.append(&mut self.listeners);
        }
        // Any of them may be an any-source receive, which must hear of a death.
        if has_events && engine.has_untold_death() && engine.awaits_any_source() {
            self.due
                .extend(self.wakers.iter_mut().filter_map(Option::take));
        }
    }
}

impl Guard<'_> {
    #[inline]
    pub(super) fn state(&mut self) -> &mut State {
        self.state.as_mut().expect("the guard is being dropped")
    }

    /// A waker may run anything, so none is woken under the lock.
    #[inline(never)]
    fn wake_due(&mut self) {
        loop {
            let due = &mut self.state().due;
            let mut batch = due.drain(due.len().saturating_sub(WAKE_BATCH)..);
            let wakers: [_; WAKE_BATCH] = std::array::from_fn(|_| batch.next());
            drop(batch);
            let is_last = due.is_empty();
            self.state = None;
            wakers.into_iter().flatten().for_each(Waker::wake);
            if is_last {
                return;
            }
            self.state = Some(self.hub.lock_state());
        }
    }
}

impl Drop for Guard<'_> {
    #[inline]
    fn drop(&mut self) {
        let (hub, state) = (self.hub, self.state());
        if state.duty == Duty::Absent {
            return;
        }
        hub.keep_driver_informed(state);
        state.gather_due();
        if !state.due.is_empty() {
            self.wake_due();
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
