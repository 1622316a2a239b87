//! A doubly linked list whose links are inside its records.

use super::{NONE, some};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Links {
    pub previous: u32,
    pub next: u32,
}

/// A record that can be in one list for each `THREAD`.
pub(crate) trait Linked<const THREAD: usize> {
    fn links(&mut self) -> &mut Links;
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct List<const THREAD: usize = 0> {
    head: u32,
    tail: u32,
}

impl<const THREAD: usize> Default for List<THREAD> {
    fn default() -> Self {
        Self {
            head: NONE,
            tail: NONE,
        }
    }
}

impl<const THREAD: usize> List<THREAD> {
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn first(&self) -> Option<u32> {
        some(self.head)
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn last(&self) -> Option<u32> {
        some(self.tail)
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn is_empty(&self) -> bool {
        self.head == NONE
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn push<T: Linked<THREAD>>(&mut self, records: &mut [T], index: u32) {
        *records[index as usize].links() = Links {
            previous: self.tail,
            next: NONE,
        };
        match self.last() {
            Some(tail) => records[tail as usize].links().next = index,
            None => self.head = index,
        }
        self.tail = index;
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn remove<T: Linked<THREAD>>(&mut self, records: &mut [T], index: u32) {
        let Links { previous, next } = *records[index as usize].links();
        match some(previous) {
            Some(previous) => records[previous as usize].links().next = next,
            None => self.head = next,
        }
        match some(next) {
            Some(next) => records[next as usize].links().previous = previous,
            None => self.tail = previous,
        }
    }
}
