//! A queue's hash index: each key's entries form a ring, and each bucket chains the rings' heads.
//!
//! It grows by linear hashing, one bucket at a time, so no insertion rehashes the table.

use super::{Key, Node, Queue};
use crate::collections::{NONE, some};
use crate::{Platform, Table};

/// In place of a chain link: the entry is not the oldest of its key.
const NOT_HEAD: u32 = NONE - 1;
/// A chain link is an entry's id with its class in this many low bits.
const CLASS_BITS: u32 = 3;

/// An entry's place in the index, for one class.
#[derive(Clone, Copy, Default)]
pub(super) struct Filing {
    older: u32,
    newer: u32,
    chain: u32,
    hash: u32,
}

fn link(id: u32, class: usize) -> u32 {
    id << CLASS_BITS | class as u32
}

fn unlink(link: u32) -> (u32, usize) {
    (link >> CLASS_BITS, (link % (1 << CLASS_BITS)) as usize)
}

impl<P: Platform, const CLASSES: usize> Queue<P, CLASSES> {
    #[inline(always)]
    fn filing(&mut self, (id, class): (u32, usize)) -> &mut Filing {
        &mut self.nodes.items_mut()[id as usize].filings[class]
    }

    /// There is at least one bucket.
    #[inline(always)]
    fn bucket(&self, hash: u32) -> usize {
        let count = self.buckets.items().len();
        let mask = usize::MAX >> count.leading_zeros();
        let bucket = hash as usize & mask;
        core::hint::select_unpredictable(bucket < count, bucket, bucket & mask >> 1)
    }

    /// The oldest filed entry under `key`, which is of `class`.
    #[inline(always)]
    pub(super) fn head(&self, key: Key, class: usize) -> Option<u32> {
        if self.keys == 0 {
            None
        } else {
            self.find(key, key.hash(self.seed), class)
        }
    }

    #[inline(always)]
    fn find(&self, key: Key, hash: u32, class: usize) -> Option<u32> {
        let mut next = self.buckets.items()[self.bucket(hash)];
        loop {
            let (id, its_class) = unlink(some(next)?);
            let node = self.node(id);
            let filing = &node.filings[its_class];
            if filing.hash == hash && its_class == class && node.key.filed(class, node.stamp) == key
            {
                return Some(id);
            }
            next = filing.chain;
        }
    }

    /// Prefetches the bucket of `key`, and returns it. The index is not empty.
    #[inline(always)]
    pub(super) fn prefetch_bucket(&self, key: Key) -> usize {
        let bucket = self.bucket(key.hash(self.seed));
        self.buckets.prefetch(bucket, 1);
        bucket
    }

    /// Prefetches the first entry of a bucket, which is most likely the one sought, and returns it.
    #[inline(always)]
    pub fn prefetch_entry(&self, bucket: usize) -> u32 {
        let (id, _) = unlink(self.buckets.items()[bucket]);
        self.nodes.prefetch(id as usize, size_of::<Node<CLASSES>>());
        id
    }

    /// The entries that share a key with `head`, oldest first.
    pub(super) fn fifo(&self, head: u32, class: usize) -> impl Iterator<Item = u32> {
        core::iter::successors(Some(head), move |&id| {
            Some(self.node(id).filings[class].newer).filter(|&newer| newer != head)
        })
    }

    #[inline(always)]
    pub(super) fn file(&mut self, id: u32, class: usize) {
        while self.buckets.items().len() <= 4 * self.keys && self.split() {}
        let key = self.key(id).filed(class, self.stamp(id));
        let hash = key.hash(self.seed);
        *self.filing((id, class)) = match self.find(key, hash, class) {
            Some(head) => {
                let older = core::mem::replace(&mut self.filing((head, class)).older, id);
                self.filing((older, class)).newer = id;
                Filing {
                    older,
                    newer: head,
                    chain: NOT_HEAD,
                    hash,
                }
            }
            None => {
                self.keys += 1;
                Filing {
                    older: id,
                    newer: id,
                    chain: self.prepend(hash, link(id, class)),
                    hash,
                }
            }
        };
    }

    #[inline(always)]
    pub(super) fn unfile(&mut self, id: u32, class: usize) {
        let Filing {
            older,
            newer,
            chain,
            hash,
        } = *self.filing((id, class));
        if newer != id {
            self.filing((older, class)).newer = newer;
            self.filing((newer, class)).older = older;
        }
        if chain == NOT_HEAD {
            return;
        }
        let heir = if newer == id {
            self.keys -= 1;
            chain
        } else {
            self.filing((newer, class)).chain = chain;
            link(newer, class)
        };
        let bucket = self.bucket(hash);
        let mut at = self.buckets.items()[bucket];
        if at == link(id, class) {
            self.buckets.items_mut()[bucket] = heir;
            return;
        }
        while self.filing(unlink(at)).chain != link(id, class) {
            at = self.filing(unlink(at)).chain;
        }
        self.filing(unlink(at)).chain = heir;
    }

    /// Puts `head` first in its bucket, and returns what it now precedes.
    #[inline(always)]
    fn prepend(&mut self, hash: u32, head: u32) -> u32 {
        let bucket = self.bucket(hash);
        core::mem::replace(&mut self.buckets.items_mut()[bucket], head)
    }

    /// Adds a bucket, if there is room, and moves into it the keys that now belong there.
    #[cold]
    fn split(&mut self) -> bool {
        let count = self.buckets.items().len();
        if self.buckets.push(NONE).is_err() {
            return false;
        }
        let parent = count.checked_ilog2().map_or(0, |bit| count - (1 << bit));
        let mut next = core::mem::replace(&mut self.buckets.items_mut()[parent], NONE);
        while let Some(head) = some(next) {
            let Filing { chain, hash, .. } = *self.filing(unlink(head));
            self.filing(unlink(head)).chain = self.prepend(hash, head);
            next = chain;
        }
        true
    }
}
