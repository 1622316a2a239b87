//! Entries in order of entry. An entry has the index of its request or message record.

use super::Key;
use super::index::Filing;
use crate::collections::{Linked, Links, List, NONE, some};
use crate::{Platform, Table};

/// How far a lookup walks before it turns to the index.
const SCAN_MAX: usize = 2;
/// In a larger index, filing prefetches the buckets of so many entries ahead.
const CACHED_BUCKETS_MAX: usize = 1 << 15;
const PREFETCH_LEAD: i32 = 16;

/// The commonest class's filing is next to the key, so that a lookup touches as few lines as it can.
#[repr(C)]
pub(crate) struct Node<const CLASSES: usize> {
    pub(super) key: Key,
    /// A receive's posting number, or a message's ticket.
    pub(super) stamp: u64,
    order: Links,
    /// A bit for each class in which it is filed.
    filed: u8,
    pub(super) filings: [Filing; CLASSES],
}

impl<const CLASSES: usize> Linked<0> for Node<CLASSES> {
    fn links(&mut self) -> &mut Links {
        &mut self.order
    }
}

/// The walk gave up before it found an entry or the end.
pub(super) struct TooLong;

pub(crate) struct Queue<P: Platform, const CLASSES: usize> {
    pub(super) nodes: P::Table<Node<CLASSES>>,
    pub(super) buckets: P::Table<u32>,
    /// How many distinct keys are filed.
    pub(super) keys: usize,
    pub(super) seed: u64,
    order: List,
    len: u32,
    /// For each class, the newest entry that is filed. All older ones are filed too.
    newest_filed: [u32; CLASSES],
}

impl<P: Platform, const CLASSES: usize> Queue<P, CLASSES> {
    pub fn new(nodes: P::Table<Node<CLASSES>>, buckets: P::Table<u32>, seed: u64) -> Self {
        let (order, newest_filed) = (List::default(), [NONE; CLASSES]);
        Self {
            nodes,
            buckets,
            keys: 0,
            seed,
            order,
            len: 0,
            newest_filed,
        }
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn node(&self, id: u32) -> &Node<CLASSES> {
        &self.nodes.items()[id as usize]
    }

    #[inline]
    pub fn len(&self) -> u32 {
        self.len
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn key(&self, id: u32) -> Key {
        self.node(id).key
    }

    #[inline]
    pub fn stamp(&self, id: u32) -> u64 {
        self.node(id).stamp
    }

    pub fn last(&self) -> Option<u32> {
        self.order.last()
    }

    /// The entry after `id`, or the first one.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn after(&self, id: Option<u32>) -> Option<u32> {
        id.map_or(self.order.first(), |id| some(self.node(id).order.next))
    }

    pub fn before(&self, id: u32) -> Option<u32> {
        some(self.node(id).order.previous)
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn push(&mut self, id: u32, key: Key, stamp: u64) {
        if self.nodes.items().len() <= id as usize {
            self.grow(id);
        }
        let nodes = self.nodes.items_mut();
        let node = &mut nodes[id as usize];
        (node.key, node.stamp, node.filed) = (key, stamp, 0);
        self.order.push(nodes, id);
        self.len += 1;
    }

    #[cold]
    fn grow(&mut self, id: u32) {
        while self.nodes.items().len() <= id as usize {
            let (key, order, filings) = (Key::default(), Links::default(), [Filing::default(); _]);
            let pushed = self
                .nodes
                .push(Node {
                    key,
                    stamp: 0,
                    order,
                    filed: 0,
                    filings,
                })
                .is_ok();
            assert!(pushed, "a queue has room for every record");
        }
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn remove(&mut self, id: u32) {
        if self.node(id).filed != 0 {
            self.unindex(id);
        }
        self.order.remove(self.nodes.items_mut(), id);
        self.len -= 1;
    }

    #[inline(never)]
    fn unindex(&mut self, id: u32) {
        let Node {
            mut filed, order, ..
        } = *self.node(id);
        while filed != 0 {
            let class = filed.trailing_zeros() as usize % CLASSES;
            self.unfile(id, class);
            if self.newest_filed[class] == id {
                self.newest_filed[class] = order.previous;
            }
            filed &= filed - 1;
        }
    }

    /// Files in `class` whatever has been entered since the last call.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn index(&mut self, class: usize) {
        if self.newest_filed[class] != self.order.last().unwrap_or(NONE) {
            self.index_backlog(class);
        }
    }

    #[inline(never)]
    fn index_backlog(&mut self, class: usize) {
        let is_large =
            P::Table::<u32>::PREFETCHES && self.buckets.items().len() > CACHED_BUCKETS_MAX;
        let (mut ahead, mut lead) = (
            self.after(some(self.newest_filed[class]))
                .filter(|_| is_large),
            0,
        );
        while let Some(id) = self.after(some(self.newest_filed[class])) {
            while let Some(later) = ahead.filter(|_| lead < PREFETCH_LEAD) {
                self.prefetch_bucket(self.key(later).filed(class, self.stamp(later)));
                (ahead, lead) = (self.after(ahead), lead + 1);
            }
            lead -= 1;
            self.file(id, class);
            self.nodes.items_mut()[id as usize].filed |= 1 << class;
            self.newest_filed[class] = id;
        }
    }

    /// The first entry whose key is `wanted`, if the first few entries settle it.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn scan(&self, wanted: impl Fn(Key) -> bool) -> Result<Option<u32>, TooLong> {
        let mut next = self.order.first();
        for _ in 0..SCAN_MAX {
            match next {
                Some(id) if !wanted(self.key(id)) => next = self.after(next),
                _ => return Ok(next),
            }
        }
        next.map_or(Ok(None), |_| Err(TooLong))
    }
}
