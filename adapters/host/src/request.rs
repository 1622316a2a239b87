//! Handles to posted requests, and what becomes of those that are dropped.

use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::Waker;

use crate::{Envelope, Error, RequestId};

/// The dropped handles of each live endpoint. A handle holds only its endpoint's number, because a
/// counted reference would put a locked instruction on the path of every message.
static DROPPED: Mutex<Vec<Entry>> = Mutex::new(Vec::new());
/// How many handles have ever been dropped, so that a poll can tell in one load whether to look.
static DROPS: AtomicU64 = AtomicU64::new(0);

/// An endpoint's number, its dropped handles, and whom to tell of another.
type Entry = (u64, Vec<RequestId>, Waker);

fn dropped() -> MutexGuard<'static, Vec<Entry>> {
    DROPPED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An endpoint's entry among those that handles can be dropped to.
pub(crate) struct Registry {
    number: u64,
    drops_seen: u64,
}

impl Registry {
    /// It has room for the handles of all `requests`, so that dropping one never allocates.
    pub fn new(requests: u32) -> Self {
        static NUMBERS: AtomicU64 = AtomicU64::new(1);
        let number = NUMBERS.fetch_add(1, Relaxed);
        let ids = Vec::with_capacity(requests as usize);
        dropped().push((number, ids, Waker::noop().clone()));
        Self {
            number,
            drops_seen: DROPS.load(Acquire),
        }
    }

    /// Has `waker` woken after each drop. It must drop no handle itself.
    pub fn wake_on_drop(&self, waker: Waker) {
        if let Some(entry) = dropped().iter_mut().find(|it| it.0 == self.number) {
            entry.2 = waker;
        }
    }

    #[inline]
    pub fn ticket(&self, id: RequestId) -> Ticket {
        Ticket {
            bits: id.to_bits(),
            endpoint: self.number,
        }
    }

    /// The id in a ticket of this endpoint's that has not been spent.
    #[inline]
    pub fn check(&self, ticket: &Ticket) -> Result<RequestId, Error> {
        if ticket.endpoint == self.number {
            Ok(ticket.id())
        } else {
            Err(Error::StaleRequest)
        }
    }

    #[inline]
    pub fn may_have_dropped(&self) -> bool {
        DROPS.load(Relaxed) != self.drops_seen
    }

    pub fn for_each_dropped(&mut self, mut visit: impl FnMut(RequestId)) {
        self.drops_seen = DROPS.load(Acquire);
        // The lock is let go in between, because dropping a buffer may drop another handle.
        let next = || dropped().iter_mut().find(|it| it.0 == self.number)?.1.pop();
        std::iter::from_fn(next).for_each(&mut visit);
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        dropped().retain(|&(number, ..)| number != self.number);
    }
}

/// The right to collect one request.
#[derive(Debug)]
pub(crate) struct Ticket {
    /// The id as one word: a handle that is written in halves and then moved whole stalls the move.
    bits: u64,
    /// Zero once it is spent.
    endpoint: u64,
}

impl Ticket {
    #[inline]
    fn id(&self) -> RequestId {
        RequestId::from_bits(self.bits)
    }

    #[inline]
    pub fn spend(&mut self) {
        self.endpoint = 0;
    }

    #[inline]
    pub fn is_spent(&self) -> bool {
        self.endpoint == 0
    }

    /// Leaves the request to its endpoint.
    #[cold]
    fn give_up(&mut self) {
        if let Some((_, ids, waker)) = dropped().iter_mut().find(|it| it.0 == self.endpoint) {
            ids.push(self.id());
            DROPS.fetch_add(1, Release);
            waker.wake_by_ref();
        }
        self.spend();
    }
}

impl Drop for Ticket {
    #[inline]
    fn drop(&mut self) {
        if !self.is_spent() {
            self.give_up();
        }
    }
}

/// A send or a receive that has been posted with a buffer of type `M`.
///
/// Dropping it loses nothing: a send goes on, a receive is cancelled unless it has matched, and
/// either way the buffer comes back through [`next_completion`](crate::Endpoint::next_completion).
#[derive(Debug)]
#[must_use = "wait for it, enqueue it or detach it"]
pub struct Request<M> {
    pub(crate) ticket: Ticket,
    memory: PhantomData<fn() -> M>,
}

impl<M> Request<M> {
    #[inline]
    pub(crate) fn new(ticket: Ticket) -> Self {
        Self {
            ticket,
            memory: PhantomData,
        }
    }

    /// Its name in [`cancel`](crate::Endpoint::cancel) and [`pending`](crate::Endpoint::pending).
    #[inline]
    pub fn id(&self) -> RequestId {
        self.ticket.id()
    }
}

/// A message that has been taken out of matching, and has no buffer yet. It dereferences to its
/// [`Envelope`]. Dropping it rejects the message.
#[derive(Debug)]
#[must_use = "dropping a claim rejects its message"]
pub struct Claim {
    pub(crate) ticket: Ticket,
    pub(crate) envelope: Envelope,
}

impl Deref for Claim {
    type Target = Envelope;

    fn deref(&self) -> &Envelope {
        &self.envelope
    }
}
