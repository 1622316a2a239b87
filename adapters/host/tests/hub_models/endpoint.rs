//! An endpoint reduced to its contract with those who sleep on it: a peer makes the descriptor
//! readable only while a sleep is prepared, and a poll ends that preparation.

use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use loom::sync::{Condvar, Mutex};

use crate::system::Signal;

pub const TASK_SPIN_MAX: Duration = Duration::ZERO;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sleep {
    No,
    Indefinitely,
    Until(Instant),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct RequestId(pub u32);

impl RequestId {
    pub fn slot(self) -> u32 {
        self.0
    }
}

pub struct Pending;

/// What changes without the hub's lock.
#[derive(Default)]
pub struct News {
    /// The requests that the next step finishes.
    ripe: Vec<RequestId>,
    is_dozing: bool,
    pub is_readable: bool,
    pub has_rung: bool,
}

/// The peers, the kernel and the registry of dropped requests.
#[derive(Default)]
pub struct Outside {
    pub news: Mutex<News>,
    pub changed: Condvar,
    /// Set whenever a request finishes.
    pub finished: Signal,
    on_drop: std::sync::Mutex<Option<Waker>>,
}

impl Outside {
    pub fn change(&self, change: impl FnOnce(&mut News)) {
        change(&mut self.news.lock().unwrap());
        self.changed.notify_one();
    }

    pub fn send(&self, id: RequestId) {
        self.change(|news| {
            news.ripe.push(id);
            news.is_readable |= std::mem::take(&mut news.is_dozing);
        });
    }

    pub fn wake_on_drop(&self, waker: Waker) {
        *self.on_drop.lock().unwrap() = Some(waker);
    }

    pub fn drop_request(&self, id: RequestId) {
        self.news.lock().unwrap().ripe.push(id);
        let waker = self.on_drop.lock().unwrap().clone();
        waker.into_iter().for_each(Waker::wake);
    }
}

#[derive(Default)]
pub struct Engine {
    finished: Vec<RequestId>,
    signalling: Vec<RequestId>,
}

impl Engine {
    pub fn take(&mut self, id: RequestId) -> Option<()> {
        self.finished
            .extract_if(.., |it| *it == id)
            .next()
            .map(drop)
    }

    pub fn signal(&mut self, id: RequestId) -> Option<()> {
        (!self.signalling.contains(&id)).then(|| self.signalling.push(id))
    }

    pub fn next_signalled(&mut self) -> Option<RequestId> {
        self.signalling
            .extract_if(.., |id| self.finished.contains(id))
            .next()
    }

    pub fn has_finished(&self) -> bool {
        !self.finished.is_empty()
    }

    pub fn events_reported(&self) -> u64 {
        0
    }

    pub fn has_untold_death(&self) -> bool {
        false
    }

    pub fn awaits_any_source(&self) -> bool {
        false
    }

    pub fn is_transferring(&self) -> bool {
        false
    }
}

pub struct Limits {
    pub requests: u32,
}

/// No spinning, so that nothing depends on the clock.
#[derive(Default)]
pub struct Config {
    pub spin: Duration,
}

pub struct Endpoint {
    pub engine: Engine,
    pub config: Config,
    pub registry: Arc<Outside>,
    pub is_asleep: bool,
    /// Posted work, one item for each step that it takes.
    work: Vec<Option<RequestId>>,
}

impl Endpoint {
    pub fn new(outside: &Arc<Outside>) -> Self {
        Self {
            engine: Engine::default(),
            config: Config::default(),
            registry: Arc::clone(outside),
            is_asleep: false,
            work: Vec::new(),
        }
    }

    pub fn limits(&self) -> Limits {
        Limits { requests: 2 }
    }

    /// Leaves more work than a future's turn or a look after a call does, and tells nobody.
    pub fn post(&mut self, id: RequestId) {
        self.work.extend([Some(id), None, None, None]);
    }

    pub fn step(&mut self) -> bool {
        let mut ripe = std::mem::take(&mut self.registry.news.lock().unwrap().ripe);
        let work = self.work.pop();
        ripe.extend(work.flatten());
        if !ripe.is_empty() {
            self.registry.finished.set();
        }
        self.engine.finished.extend(&ripe);
        work.is_some() || !ripe.is_empty()
    }

    fn end_sleep(&mut self) {
        if std::mem::take(&mut self.is_asleep) {
            let mut news = self.registry.news.lock().unwrap();
            (news.is_dozing, news.is_readable) = (false, false);
        }
    }

    pub fn poll(&mut self) -> bool {
        self.end_sleep();
        self.step()
    }

    pub fn poll_after_signal(&mut self) {
        self.is_asleep = true;
        self.poll();
    }

    pub fn prepare_sleep(&mut self) -> Sleep {
        self.end_sleep();
        self.registry.news.lock().unwrap().is_dozing = true;
        self.is_asleep = true;
        if self.step() {
            self.end_sleep();
            return Sleep::No;
        }
        Sleep::Indefinitely
    }

    pub fn can_sleep_on(&mut self, _: Sleep) -> bool {
        self.is_asleep && !self.step()
    }
}
