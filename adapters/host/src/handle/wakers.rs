//! The wakers of parked futures. Waking or dropping one may run any code, so both are left until
//! the lock has been let go.

use std::task::Waker;

use crate::{Endpoint, RequestId};

/// What a parked future is woken for. The numbers tell futures apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Interest {
    Request(RequestId),
    Event(u64),
    Completion(u64),
}

pub(super) struct Wakers {
    by_slot: Vec<Option<Waker>>,
    /// How many of those there are.
    requests: usize,
    /// Those who wait for something other than a request.
    listeners: Vec<(Interest, Waker)>,
    pub due: Vec<Waker>,
    events_seen: u64,
}

impl Wakers {
    pub fn new(endpoint: &Endpoint) -> std::io::Result<Self> {
        let slots = endpoint.limits().requests as usize;
        tensorway_shm::check_room(2 * (slots * size_of::<Waker>()) as u64)?;
        Ok(Self {
            by_slot: Vec::with_capacity(slots),
            requests: 0,
            listeners: Vec::new(),
            due: Vec::with_capacity(slots),
            events_seen: endpoint.engine.events_reported(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.requests == 0 && self.listeners.is_empty()
    }

    pub fn insert(&mut self, interest: Interest, waker: &Waker) {
        self.remove(interest, waker);
        if let Interest::Request(id) = interest {
            let (slot, slots) = (id.slot() as usize, &mut self.by_slot);
            slots.resize(slots.len().max(slot + 1), None);
            slots[slot] = Some(waker.clone());
            self.requests += 1;
        } else {
            self.listeners.push((interest, waker.clone()));
        }
    }

    /// Only a clone of the `current` waker is safe to drop here, so any other is woken instead.
    pub fn remove(&mut self, interest: Interest, current: &Waker) {
        let old = self.take(interest);
        self.due.extend(old.filter(|old| !old.will_wake(current)));
    }

    pub fn take(&mut self, interest: Interest) -> Option<Waker> {
        if let Interest::Request(id) = interest {
            let waker = self.by_slot.get_mut(id.slot() as usize)?.take();
            return waker.inspect(|_| self.requests -= 1);
        }
        let index = self.listeners.iter().position(|it| it.0 == interest)?;
        Some(self.listeners.swap_remove(index).1)
    }

    /// Makes every waker due, for news that cannot be traced to one of them.
    #[cold]
    pub fn alert_all(&mut self) {
        let listeners = self.listeners.drain(..).map(|(_, waker)| waker);
        self.due
            .extend(self.by_slot.drain(..).flatten().chain(listeners));
        self.requests = 0;
    }

    /// Makes those due whose time has come.
    #[inline]
    pub fn gather(&mut self, endpoint: &mut Endpoint) {
        let engine = &mut endpoint.engine;
        while let Some(id) = engine.next_signalled() {
            let waker = self.take(Interest::Request(id));
            self.due.extend(waker);
        }
        if engine.events_reported() != self.events_seen {
            self.events_seen = engine.events_reported();
            // Any of them may be an any-source receive, which must hear of a death.
            if engine.has_untold_death() && engine.awaits_any_source() {
                self.alert_all();
            }
            self.alert_listeners(|interest| matches!(interest, Interest::Event(_)));
        }
        if !self.listeners.is_empty() && engine.has_finished() {
            self.alert_listeners(|interest| matches!(interest, Interest::Completion(_)));
        }
    }

    #[inline(never)]
    fn alert_listeners(&mut self, is_due: impl Fn(Interest) -> bool) {
        let due = self.listeners.extract_if(.., |it| is_due(it.0));
        self.due.extend(due.map(|(_, waker)| waker));
    }
}
