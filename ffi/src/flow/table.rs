//! Turns one flow's tensors, promises and graphs into numbers, with no lock and no allocation.

use std::cell::{Cell, RefCell};
use std::hash::{BuildHasher, RandomState};
use std::mem::{ManuallyDrop, forget};

use tensorway::Tensor;
use tensorway::flow::Promise;

use crate::error::tw_result::TW_ERROR_HANDLE;
use crate::error::{Outcome, Stop, fail};

/// A handle is a stamp above an index. The two lowest bits of a stamp tell the kinds apart, and each
/// table starts at a random one, so that another's handles are stale here.
pub(super) struct Table {
    pub tensors: Slots<Tensor>,
    pub promises: Slots<Promise>,
    #[cfg(feature = "graph")]
    pub graphs: Slots<tensorway::graph::Graph>,
}

pub(super) struct Slots<T> {
    slots: RefCell<Vec<Slot<T>>>,
    /// The slot that was freed last, or more than any index.
    free: Cell<u32>,
    stamp: Cell<u64>,
}

struct Slot<T> {
    /// While it is free, the next free slot.
    handle: u64,
    item: Option<T>,
}

impl<T> Slot<T> {
    /// Word by word, since a wider load would stall on the stores that have just filled it.
    #[inline(always)]
    fn take(&mut self) -> Option<T> {
        // SAFETY: it is a reference, and the copy that stays behind is forgotten.
        let item = unsafe { std::ptr::read_volatile(&self.item) };
        forget(self.item.take());
        item
    }
}

const STAMP_STEP: u64 = 4 << 32;

impl Table {
    pub fn new() -> Self {
        let stamp = RandomState::new().hash_one(()) << 34;
        Self {
            tensors: Slots::new(stamp | 1 << 32),
            promises: Slots::new(stamp),
            #[cfg(feature = "graph")]
            graphs: Slots::new(stamp | 2 << 32),
        }
    }
}

impl<T> Slots<T> {
    fn new(stamp: u64) -> Self {
        Self {
            slots: RefCell::default(),
            free: Cell::new(u32::MAX),
            stamp: Cell::new(stamp),
        }
    }

    #[inline(always)]
    pub fn insert(&self, item: T) -> u64 {
        let item = ManuallyDrop::new(item);
        let mut slots = self.slots.borrow_mut();
        let index = match self.free.get() as usize {
            index if index < slots.len() => index,
            _ => grow(&mut slots),
        };
        self.free.set(slots[index].handle as u32);
        self.fill(&mut slots[index], index as u32, item)
    }

    /// Spends the handle of an item that has been taken, and gives its slot to another.
    #[inline(always)]
    pub fn replace(&self, handle: u64, item: T) -> u64 {
        let (index, item) = (index_of(handle), ManuallyDrop::new(item));
        self.fill(&mut self.slots.borrow_mut()[index as usize], index, item)
    }

    /// An item that unwinding might drop would have to stay in memory.
    #[inline(always)]
    fn fill(&self, slot: &mut Slot<T>, index: u32, item: ManuallyDrop<T>) -> u64 {
        self.stamp.update(|stamp| stamp.wrapping_add(STAMP_STEP));
        // No handle may be zero.
        slot.handle = self.stamp.get() | u64::from(index + 1);
        forget(slot.item.replace(ManuallyDrop::into_inner(item)));
        slot.handle
    }

    #[inline(always)]
    fn with_slot<U>(
        &self,
        handle: u64,
        visit: impl FnOnce(&mut Slot<T>) -> Option<U>,
    ) -> Option<U> {
        let mut slots = self.slots.borrow_mut();
        let slot = slots.get_mut(index_of(handle) as usize);
        slot.filter(|slot| slot.handle == handle).and_then(visit)
    }

    /// Shows an item to a function that runs no callback.
    #[inline(always)]
    pub fn with<U>(&self, handle: u64, show: impl FnOnce(&T) -> U) -> Outcome<U> {
        self.with_slot(handle, |slot| slot.item.as_ref().map(show))
            .ok_or_else(stale)
    }

    /// Takes an item out, and keeps its handle for [`restore`](Self::restore) or [`spend`](Self::spend).
    #[inline(always)]
    pub fn take(&self, handle: u64) -> Outcome<T> {
        self.with_slot(handle, Slot::take).ok_or_else(stale)
    }

    #[cold]
    pub fn restore(&self, handle: u64, item: T) {
        self.slots.borrow_mut()[index_of(handle) as usize].item = Some(item);
    }

    #[inline(always)]
    pub fn spend(&self, handle: u64) {
        let next = self.free.replace(index_of(handle));
        self.slots.borrow_mut()[index_of(handle) as usize].handle = next.into();
    }

    #[inline(always)]
    pub fn remove(&self, handle: u64) -> Outcome<T> {
        let item = self.take(handle)?;
        self.spend(handle);
        Ok(item)
    }

    /// Drops an item, unless its handle has been spent already.
    pub fn discard(&self, handle: u64) {
        if let Some(_item) = self.with_slot(handle, Slot::take) {
            self.spend(handle);
        }
    }
}

#[inline(always)]
fn index_of(handle: u64) -> u32 {
    (handle as u32).wrapping_sub(1)
}

#[cold]
#[inline(never)]
fn grow<T>(slots: &mut Vec<Slot<T>>) -> usize {
    let (handle, item) = (u32::MAX.into(), None);
    slots.push(Slot { handle, item });
    slots.len() - 1
}

#[cold]
#[inline(never)]
fn stale() -> Stop {
    let message =
        "the tensor, promise or graph handle is zero, spent, of another kind, or another flow's";
    fail(TW_ERROR_HANDLE, message)
}
