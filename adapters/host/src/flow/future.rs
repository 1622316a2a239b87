//! Awaiting a tensor. Whichever task is polled runs the whole flow, so no executor is singled out.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use super::alarm::Alarm;
use super::wait::{has_settled, outcome};
use super::{Chain, Failure, Flow, Tensor};
use crate::Sleep;
use crate::endpoint::TASK_SPIN_MAX;

#[derive(Default)]
pub(super) struct Tasks {
    /// By the slot of the awaited value, and a number that tells futures apart.
    parked: BTreeMap<(u32, u64), Waker>,
    numbers: u64,
    /// The slot whose tasks are being woken.
    waking: Option<u32>,
    alarm: Option<Alarm>,
}

impl Tasks {
    pub fn has_parked(&self) -> bool {
        !self.parked.is_empty()
    }
}

/// The future of a [`Tensor`] or a [`Chain`]. Dropping it loses nothing.
///
/// It ends as [`Tensor::wait`] does, except that it goes on waiting for a placeholder.
#[derive(Debug)]
#[must_use = "futures do nothing unless they are awaited"]
pub struct Settled<T> {
    awaited: Tensor,
    wants_only_meta: bool,
    /// Zero until it has parked.
    number: u64,
    idle_since: Option<Instant>,
    output: fn(&Tensor) -> Result<T, Failure>,
}

impl Tensor {
    fn settled<T>(self, output: fn(&Self) -> Result<T, Failure>) -> Settled<T> {
        Settled {
            awaited: self,
            wants_only_meta: false,
            number: 0,
            idle_since: None,
            output,
        }
    }

    /// [`meta`](Self::meta) as a future.
    pub fn described(&self) -> Settled<super::Meta> {
        let mut future = self.clone().settled(Self::meta);
        future.wants_only_meta = true;
        future
    }
}

impl IntoFuture for Tensor {
    type Output = Result<Self, Failure>;
    type IntoFuture = Settled<Self>;

    fn into_future(self) -> Self::IntoFuture {
        self.settled(|tensor| Ok(tensor.clone()))
    }
}

impl IntoFuture for &Tensor {
    type Output = Result<(), Failure>;
    type IntoFuture = Settled<()>;

    fn into_future(self) -> Self::IntoFuture {
        Chain(self.clone()).into_future()
    }
}

impl IntoFuture for Chain {
    type Output = Result<(), Failure>;
    type IntoFuture = Settled<()>;

    fn into_future(self) -> Self::IntoFuture {
        self.0.settled(|_| Ok(()))
    }
}

impl<T> Settled<T> {
    fn unpark(&self) {
        let key = (self.awaited.number(), self.number);
        let shared = &self.awaited.shared;
        let waker = shared.tasks.borrow_mut().parked.remove(&key);
        let standby =
            (self.number > 0).then(|| shared.mailbox.lock().standbys.remove(&self.number));
        drop((waker, standby));
    }

    fn park(&mut self, waker: &Waker) {
        let (flow, waker) = (self.awaited.flow(), waker.clone());
        let mut tasks = flow.0.tasks.borrow_mut();
        if self.number == 0 {
            tasks.numbers += 1;
            self.number = tasks.numbers;
        }
        (flow.0.mailbox.lock().standbys).insert(self.number, waker.clone());
        (tasks.parked).insert((self.awaited.number(), self.number), waker);
        self.awaited.value.watch();
        flow.0.graph.store.needs_follow_up.set(true);
    }
}

impl<T> Future for Settled<T> {
    type Output = Result<T, Failure>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let (flow, value) = (this.awaited.flow(), &this.awaited.value);
        this.unpark();
        if !this.wants_only_meta {
            flow.demand(value);
        }
        let is_done = || has_settled(value, this.wants_only_meta);
        let is_busy = !is_done() && flow.poll_until(is_done);
        let ended = match is_done() {
            true => Some(outcome(value, this.wants_only_meta)),
            false => flow.untold_death().map(Err),
        };
        if let Some(ended) = ended {
            flow.hand_over();
            return Poll::Ready(ended.and_then(|()| (this.output)(&this.awaited)));
        }
        let now = Instant::now();
        if is_busy {
            this.idle_since = None;
        }
        let idle = now - *this.idle_since.get_or_insert(now);
        let is_eager = is_busy || this.number == 0 && idle < flow.spin().min(TASK_SPIN_MAX);
        let has_others = flow.0.tasks.borrow().has_parked();
        if has_others {
            flow.with_alarm(|_| ());
        }
        if is_eager || !flow.leave_driver(context.waker()) {
            drop(has_others.then(|| flow.0.mailbox.relieve_driver()));
            context.waker().wake_by_ref();
        } else {
            this.park(context.waker());
        }
        Poll::Pending
    }
}

impl<T> Drop for Settled<T> {
    fn drop(&mut self) {
        self.unpark();
        self.awaited.flow().hand_over();
    }
}

impl Flow {
    /// Has `waker` woken when anything happens, unless something has already.
    fn leave_driver(&self, waker: &Waker) -> bool {
        let earlier = self.0.mailbox.lock().driver.replace(waker.clone());
        drop(earlier);
        let until = match self.prepare_sleep() {
            Sleep::No => return false,
            Sleep::Indefinitely => None,
            Sleep::Until(time) => Some(time),
        };
        // With neither, only a letter can come, and that wakes the driver by itself.
        if until.is_none() && self.0.post.borrow().is_none() {
            return true;
        }
        self.with_alarm(|alarm| alarm.set(until))
    }

    /// Starts the alarm's thread if there is none, and says whether there is one now.
    fn with_alarm(&self, lend: impl FnOnce(&Alarm)) -> bool {
        let alarm = &mut self.0.tasks.borrow_mut().alarm;
        if alarm.is_none() {
            let (descriptor, mailbox) = (&self.0.descriptor, &self.0.mailbox);
            *alarm = Alarm::start(Arc::clone(descriptor), Arc::clone(mailbox)).ok();
        }
        alarm.as_ref().map(lend).is_some()
    }

    /// Wakes a parked task to be the driver, because the last one may be gone, or its preparation for
    /// sleep may no longer hold.
    #[inline]
    pub(super) fn hand_over(&self) {
        let tasks = self.0.tasks.borrow();
        if let Some(waker) = tasks.parked.values().next().cloned() {
            drop(tasks);
            self.0.mailbox.wake_driver();
            waker.wake();
        }
    }

    /// Wakes one task whose value has changed, and says whether to go on. After the last it wakes
    /// the driver, if there is work for it.
    pub(super) fn wake_next_task(&self) -> bool {
        let mut tasks = self.0.tasks.borrow_mut();
        if let Some(slot) = tasks.waking {
            let next = (tasks
                .parked
                .extract_if((slot, 0)..=(slot, u64::MAX), |_, _| true))
            .next();
            tasks.waking = next.as_ref().map(|_| slot);
            drop(tasks);
            next.into_iter().for_each(|(_, waker)| waker.wake());
            return true;
        }
        tasks.waking = self.0.graph.store.changed.borrow_mut().pop();
        let (goes_on, has_work) = (tasks.waking.is_some(), self.0.graph.has_work());
        drop(tasks);
        if !goes_on && has_work && !self.0.is_running.get() {
            self.0.mailbox.wake_driver();
        }
        goes_on
    }

    /// Ends the thread that sleeps for parked tasks. One that still needs it starts another.
    pub(super) fn stop_alarm(&self) {
        let alarm = self.0.tasks.borrow_mut().alarm.take();
        drop(alarm);
        self.hand_over();
    }
}
