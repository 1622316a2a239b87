//! Finds the earliest receive for a message and the oldest message for a receive, in constant time.
//!
//! Both sides are a [`Queue`] in order of entry. Traffic that matches in order is served from the
//! head of the queue and is never hashed. Anything else uses a hash index, which is built on demand,
//! for each class of wildcard on its own.

mod index;
mod key;
mod queue;

pub(crate) use key::Key;
pub(crate) use queue::{Node, Queue};

use crate::Platform;
use key::{TICKET_CLASS, WILDCARD_CLASSES};

/// Messages that no receive has taken, reachable by any pattern and by ticket.
pub(crate) type Arrived<P> = Queue<P, { TICKET_CLASS + 1 }>;
pub(crate) type ArrivedNode = Node<{ TICKET_CLASS + 1 }>;

/// Held sends that their receiver has been shown, reachable by one tag or any.
pub(crate) type Shown<P> = Queue<P, 2>;
pub(crate) type ShownNode = Node<2>;

pub(crate) type PostedNode = Node<1>;

/// Beyond this many receives, they are indexed this many at a time as they are posted, so that no
/// arrival has a long backlog to index.
const UNINDEXED_MAX: u32 = 256;
const DEEP: u32 = 1024;

/// Receives, probes and claims that no message has matched, each under its own pattern.
pub(crate) struct Posted<P: Platform> {
    pub queue: Queue<P, 1>,
    /// How many there are of each wildcard class.
    counts: [u32; WILDCARD_CLASSES],
    /// The posting number of the next one.
    pub next_number: u64,
}

impl<P: Platform> Posted<P> {
    pub fn new(queue: Queue<P, 1>) -> Self {
        Self {
            queue,
            counts: [0; WILDCARD_CLASSES],
            next_number: 0,
        }
    }

    #[inline(always)]
    pub fn push(&mut self, id: u32, pattern: Key) {
        self.queue.push(id, pattern, self.next_number);
        self.next_number += 1;
        self.counts[pattern.class()] += 1;
        if self.queue.len() > UNINDEXED_MAX && self.next_number.is_multiple_of(UNINDEXED_MAX.into())
        {
            self.queue.index(0);
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, id: u32) -> Key {
        let pattern = self.queue.key(id);
        self.counts[pattern.class()] -= 1;
        self.queue.remove(id);
        pattern
    }

    #[inline(always)]
    pub fn has_any_source(&self) -> bool {
        self.counts[2] + self.counts[3] > 0
    }

    /// Whether there are so many receives that their records are unlikely to be cached.
    #[inline(always)]
    pub fn is_deep(&self) -> bool {
        self.queue.len() > DEEP && self.queue.keys > 0
    }

    /// For a deep queue, prefetches each message's bucket in the most used class, and returns it.
    #[inline(always)]
    pub fn prefetcher(&self) -> impl Fn(Key) -> usize {
        let class = (0..WILDCARD_CLASSES)
            .max_by_key(|&class| self.counts[class])
            .unwrap_or(0);
        move |message| self.queue.prefetch_bucket(message.widened(class))
    }

    /// The earliest receive that takes `message`.
    #[inline(always)]
    pub fn earliest(&mut self, message: Key) -> Option<u32> {
        match self.queue.scan(|pattern| pattern.fits(message)) {
            Ok(found) => found,
            Err(queue::TooLong) => self.earliest_indexed(message),
        }
    }

    #[inline(never)]
    fn earliest_indexed(&mut self, message: Key) -> Option<u32> {
        self.queue.index(0);
        (0..WILDCARD_CLASSES)
            .filter(|&class| self.counts[class] > 0)
            .filter_map(|class| self.queue.head(message.widened(class), 0))
            .min_by_key(|&id| self.queue.stamp(id))
    }
}

impl<P: Platform, const CLASSES: usize> Queue<P, CLASSES> {
    /// The oldest message that `pattern` takes.
    #[inline(always)]
    pub fn oldest(&mut self, pattern: Key) -> Option<u32> {
        match self.scan(|message| pattern.fits(message)) {
            Ok(found) => found,
            Err(queue::TooLong) => self.oldest_indexed(pattern),
        }
    }

    #[inline(never)]
    fn oldest_indexed(&mut self, pattern: Key) -> Option<u32> {
        self.index(pattern.class());
        self.head(pattern, pattern.class())
    }

    /// The oldest message that `pattern` takes and `wanted` accepts.
    #[inline(never)]
    pub fn oldest_where(&mut self, pattern: Key, wanted: impl Fn(u32) -> bool) -> Option<u32> {
        let oldest = self.oldest_indexed(pattern)?;
        self.fifo(oldest, pattern.class()).find(|&id| wanted(id))
    }

    /// The message from `source` that was entered with `ticket` as its stamp.
    pub fn by_ticket(&mut self, source: u32, ticket: u64) -> Option<u32> {
        self.index(TICKET_CLASS);
        self.head(Key::ticket(source, ticket), TICKET_CLASS)
    }
}
