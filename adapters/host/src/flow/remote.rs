//! Settling a tensor from another thread.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io;
use std::mem::take;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::{Duration, Instant};

use super::promise::Inner;
use super::{Element, Failure, Flow, Meta, Promise, Storage, element};
use crate::Error;
use crate::bell::Bell;

/// How long the task that should run the flow has for it, before all parked tasks are woken.
const GRACE: Duration = Duration::from_millis(50);

/// A [`Promise`] that any thread can settle, which wakes the flow's own. Dropping it unsettled fails
/// its tensor.
#[derive(Debug)]
#[must_use = "dropping a promise fails its tensor"]
pub struct RemotePromise {
    mailbox: Arc<Mailbox>,
    letter: Letter,
}

#[derive(Debug, Default)]
struct Letter {
    /// Its place among the flow's [`Remotes`].
    key: usize,
    op: &'static str,
    draft: Option<(Meta, Storage)>,
    /// Nothing, for a promise that was dropped.
    outcome: Option<Result<(), Failure>>,
}

/// The promises that are with other threads, or in the mailbox.
pub(super) type Remotes = slab::Slab<Inner>;

#[derive(Debug)]
pub(super) struct Mailbox {
    /// A hint that saves the lock.
    has_letters: AtomicBool,
    contents: Mutex<Contents>,
    /// Readable for as long as there are letters.
    bell: Bell,
    /// Tells the alarm's thread that a grace has begun.
    pub reminder: Bell,
}

#[derive(Debug, Default)]
pub(super) struct Contents {
    letters: std::collections::VecDeque<Letter>,
    /// The parked task that runs the flow when something happens.
    pub driver: Option<Waker>,
    /// All parked tasks, by their futures' numbers. A task may keep a future and stop polling it, as
    /// after a `select!`, so no single one can be relied on.
    pub standbys: BTreeMap<u64, Waker>,
    grace_end: Option<Instant>,
}

impl Mailbox {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            has_letters: AtomicBool::new(false),
            contents: Mutex::default(),
            bell: Bell::new()?,
            reminder: Bell::new()?,
        })
    }

    #[inline]
    pub fn has_letters(&self) -> bool {
        self.has_letters.load(Relaxed)
    }

    pub fn lock(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Has the parked task, if there is one, run the flow again.
    pub fn wake_driver(&self) {
        self.relieve_driver().into_iter().for_each(Waker::wake);
    }

    /// Takes the driver. If no task has become the next one after a grace, all are woken.
    pub fn relieve_driver(&self) -> Option<Waker> {
        let mut contents = self.lock();
        if contents.grace_end.is_none() && !contents.standbys.is_empty() {
            contents.grace_end = Some(Instant::now() + GRACE);
            self.reminder.ring();
        }
        contents.driver.take()
    }

    /// Ends a grace whose time has come, and says when one that goes on will end.
    pub fn remind(&self) -> Option<Instant> {
        let (mut contents, now) = (self.lock(), Instant::now());
        if contents.grace_end.take_if(|end| *end <= now).is_none() || contents.driver.is_some() {
            return contents.grace_end;
        }
        let standbys: Vec<_> = contents.standbys.values().cloned().collect();
        drop(contents);
        standbys.into_iter().for_each(Waker::wake);
        None
    }

    fn post(&self, letter: Letter) {
        let mut contents = self.lock();
        contents.letters.push_back(letter);
        if !self.has_letters.swap(true, Relaxed) {
            self.bell.ring();
        }
        drop(contents);
        self.wake_driver();
    }

    fn next_letter(&self) -> Option<Letter> {
        let mut contents = self.lock();
        let letter = contents.letters.pop_front();
        if contents.letters.is_empty() && self.has_letters.swap(false, Relaxed) {
            self.bell.silence();
        }
        letter
    }
}

impl AsFd for Mailbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

impl Promise {
    /// Keeps the promise beyond its kernel, to settle it from any thread. If the tensor has been
    /// described, its memory is allocated and goes along.
    pub fn remote(&mut self) -> Result<RemotePromise, Failure> {
        let meta = self.unspent()?.value().meta();
        let storage = meta
            .map(|_| self.allocate())
            .transpose()?
            .and_then(Cell::take);
        let promise = take(&mut self.later().inner);
        Ok(RemotePromise {
            mailbox: Arc::clone(&self.shared.mailbox),
            letter: Letter {
                key: self.shared.remotes.borrow_mut().insert(promise),
                op: self.op,
                draft: meta.zip(storage),
                outcome: None,
            },
        })
    }
}

impl RemotePromise {
    /// The memory of the result, for a device's kernel to write.
    pub fn storage(&self) -> Result<&Storage, Failure> {
        let draft = self.letter.draft.as_ref().ok_or_else(undescribed)?;
        Ok(&draft.1)
    }

    /// See [`Promise::elements`].
    pub fn elements<T: Element>(&mut self) -> Result<&mut [T], Failure> {
        let (meta, storage) = self.letter.draft.as_mut().ok_or_else(undescribed)?;
        if !meta.holds(T::DTYPE) {
            return Err(element::wrong(meta, T::DTYPE));
        }
        storage.as_mut_slice()
    }

    /// Gives the tensor its metadata, and the bytes of `storage`.
    pub fn store(&mut self, meta: Meta, storage: Storage) {
        self.letter.draft = Some((meta, storage));
    }

    /// See [`Promise::finish`].
    pub fn finish(self) {
        self.settle(Ok(()));
    }

    /// Fails the tensor.
    pub fn fail(self, failure: impl Into<Failure>) {
        self.settle(Err(failure.into()));
    }

    /// Finishes the tensor or fails it, as some work has ended.
    pub fn settle(mut self, outcome: Result<(), Failure>) {
        self.letter.outcome = Some(outcome);
    }
}

fn undescribed() -> Failure {
    Failure::fixed("the result was not described before it left its thread")
}

impl Drop for RemotePromise {
    fn drop(&mut self) {
        self.mailbox.post(take(&mut self.letter));
    }
}

impl Flow {
    /// Settles the tensors that other threads have, and says whether there were any.
    #[inline]
    pub(super) fn read_letters(&self) -> bool {
        let has_letters = self.0.mailbox.has_letters();
        while self.0.mailbox.has_letters()
            && let Some(letter) = self.0.mailbox.next_letter()
        {
            self.read_letter(letter);
        }
        has_letters
    }

    #[inline(never)]
    fn read_letter(&self, letter: Letter) {
        let inner = self.0.remotes.borrow_mut().remove(letter.key);
        let mut promise = Promise::new(self, inner, letter.op);
        let outcome = letter
            .outcome
            .unwrap_or_else(|| Err(Error::Unfulfilled.into()));
        let stored = outcome.and_then(|()| match letter.draft {
            Some((meta, storage)) => promise.describe(meta).and_then(|()| promise.store(storage)),
            None => Ok(()),
        });
        match stored {
            Ok(()) => promise.finish(),
            Err(failure) => promise.fail(failure),
        }
    }
}
