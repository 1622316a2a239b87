//! The objects that handles stand for.

use crate::abi::Handle;

/// A handle's upper half counts the uses of its slot from 1. So a stale handle is found out, and
/// none equals a predefined one.
const GENERATION: Handle = 1 << 32;

pub struct Table<T> {
    slots: Vec<Slot<T>>,
    /// The first free slot, or the length.
    free: u32,
}

struct Slot<T> {
    handle: Handle,
    value: Option<T>,
    next_free: u32,
}

impl<T> Table<T> {
    pub fn new() -> Self {
        Self {
            slots: Vec::new(),
            free: 0,
        }
    }

    /// One that holds `capacity` values without moving, if there is the memory.
    pub fn with_capacity(capacity: usize) -> Option<Self> {
        let mut table = Self::new();
        table.slots.try_reserve_exact(capacity).ok()?;
        Some(table)
    }

    /// The handle that the next value gets.
    #[inline]
    pub fn next_handle(&mut self) -> Handle {
        if self.free as usize >= self.slots.len() {
            self.grow();
        }
        self.slots[self.free as usize].handle
    }

    pub fn insert(&mut self, value: T) -> Handle {
        self.insert_with(|| value)
    }

    /// Makes the value in its place. Copying one that has just been written would stall.
    #[inline(always)]
    pub fn insert_with(&mut self, make: impl FnOnce() -> T) -> Handle {
        let handle = self.next_handle();
        let slot = &mut self.slots[self.free as usize];
        self.free = slot.next_free;
        slot.value.get_or_insert_with(make);
        handle
    }

    #[cold]
    fn grow(&mut self) {
        self.slots.push(Slot {
            handle: GENERATION | Handle::from(self.free),
            value: None,
            next_free: self.free + 1,
        });
    }

    #[inline]
    pub fn get(&self, handle: Handle) -> Option<&T> {
        let slot = self.slots.get(handle as u32 as usize)?;
        slot.value.as_ref().filter(|_| slot.handle == handle)
    }

    #[inline]
    pub fn get_mut(&mut self, handle: Handle) -> Option<&mut T> {
        let slot = self.slots.get_mut(handle as u32 as usize)?;
        slot.value.as_mut().filter(|_| slot.handle == handle)
    }

    pub fn remove(&mut self, handle: Handle) -> Option<T> {
        self.vacate(handle)?.take()
    }

    /// Drops the value in its place.
    #[inline(always)]
    pub fn discard(&mut self, handle: Handle) {
        if let Some(value) = self.vacate(handle) {
            *value = None;
        }
    }

    /// Frees a slot, which the caller must empty.
    #[inline(always)]
    fn vacate(&mut self, handle: Handle) -> Option<&mut Option<T>> {
        self.get(handle)?;
        let index = handle as u32;
        let slot = &mut self.slots[index as usize];
        slot.handle = (handle.checked_add(GENERATION)).unwrap_or(GENERATION | Handle::from(index));
        slot.next_free = std::mem::replace(&mut self.free, index);
        Some(&mut slot.value)
    }
}
