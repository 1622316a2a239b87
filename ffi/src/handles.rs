//! Tables that turn objects into numbers, so that a stale handle is found without following it.

use std::mem::ManuallyDrop;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::error::tw_result::{TW_ERROR_BUSY, TW_ERROR_FULL, TW_ERROR_HANDLE};
use crate::error::{Outcome, Stop, fail};

/// A handle is a generation, a kind and an index, from the top down.
const GENERATION: u64 = 1 << 32;
const KIND_SHIFT: u32 = 24;
/// In a slot's handle, above every kind: calls on its object are refused for now.
const BARRED: u64 = 1 << 31;

/// What C has handles to.
pub(crate) trait Object: Send + Sync {
    const NAME: &str;
    /// Differs for each type, and is not zero.
    const KIND: u8;
}

/// Finding an object takes two loads and no lock. A new table is all zeros, so a static one takes
/// no room in the library, and no memory until it is used.
pub(crate) struct Handles<T, const CAPACITY: usize> {
    slots: [Slot<T>; CAPACITY],
    free: Mutex<Free>,
}

struct Slot<T> {
    /// While it is free, its next generation and the rest of the free list.
    handle: AtomicU64,
    /// From [`Arc::into_raw`], or null while it is free.
    object: AtomicPtr<T>,
}

struct Free {
    /// One more than the index of the slot that was freed last, or zero.
    first: u32,
    /// How many slots have ever been used.
    used: u32,
}

impl<T: Object, const CAPACITY: usize> Handles<T, CAPACITY> {
    pub const fn new() -> Self {
        const { assert!(CAPACITY.is_power_of_two() && CAPACITY < 1 << KIND_SHIFT) };
        Self {
            slots: [const {
                Slot {
                    handle: AtomicU64::new(0),
                    object: AtomicPtr::new(std::ptr::null_mut()),
                }
            }; CAPACITY],
            free: Mutex::new(Free { first: 0, used: 0 }),
        }
    }

    fn free(&self) -> MutexGuard<'_, Free> {
        self.free.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `make` runs only once there is room, so what it would take over stays with a refused caller.
    pub fn insert(&self, make: impl FnOnce() -> T) -> Outcome<u64> {
        let mut free = self.free();
        let index = free.first.checked_sub(1).unwrap_or(free.used);
        let Some(slot) = self.slots.get(index as usize) else {
            let message = format_args!("all {CAPACITY} {} handles are in use", T::NAME);
            return Err(fail(TW_ERROR_FULL, message));
        };
        let object = Arc::into_raw(Arc::new(make()));
        let vacancy = slot.handle.load(Relaxed);
        free.used = free.used.max(index + 1);
        free.first = vacancy as u32;
        let handle =
            vacancy & !(GENERATION - 1) | u64::from(T::KIND) << KIND_SHIFT | u64::from(index);
        slot.handle.store(handle, Relaxed);
        slot.object.store(object.cast_mut(), Release);
        Ok(handle)
    }

    /// The object, which is not removed by another thread while the result is in use.
    #[inline(always)]
    pub fn get(&self, handle: u64) -> Outcome<ManuallyDrop<Arc<T>>> {
        let slot = &self.slots[handle as usize % CAPACITY];
        let object = slot.object.load(Acquire);
        if slot.handle.load(Relaxed) != handle || object.is_null() {
            return Err(slot.refuse(handle));
        }
        // SAFETY: the slot holds a count, and this is not dropped. The header forbids a release
        // during another call on the same handle.
        Ok(ManuallyDrop::new(unsafe { Arc::from_raw(object) }))
    }

    /// Refuses every call on a live handle while `body` runs, which costs other calls no check.
    pub fn bar_during(&self, handle: u64, body: impl FnOnce()) {
        let slot = &self.slots[handle as usize % CAPACITY];
        slot.handle.store(handle | BARRED, Relaxed);
        body();
        slot.handle.store(handle, Relaxed);
    }

    pub fn remove(&self, handle: u64) -> Outcome<Arc<T>> {
        let mut free = self.free();
        let object = self.get(handle)?;
        let index = handle as usize % CAPACITY;
        let generation = (handle & !(GENERATION - 1)).wrapping_add(GENERATION);
        let slot = &self.slots[index];
        slot.object.store(std::ptr::null_mut(), Relaxed);
        slot.handle
            .store(generation | u64::from(free.first), Relaxed);
        free.first = index as u32 + 1;
        Ok(ManuallyDrop::into_inner(object))
    }
}

impl<T: Object> Slot<T> {
    #[cold]
    #[inline(never)]
    fn refuse(&self, handle: u64) -> Stop {
        let name = T::NAME;
        if self.handle.load(Relaxed) == handle | BARRED {
            let message = format_args!("the {name} cannot be used inside this callback");
            return fail(TW_ERROR_BUSY, message);
        }
        let message = format_args!("the {name} handle is zero, released, or of another kind");
        fail(TW_ERROR_HANDLE, message)
    }
}
