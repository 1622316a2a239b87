//! The types that a simulated engine is built from.

use std::marker::PhantomData;

use tensorway_core::link::Link;
use tensorway_core::{Platform, Reserve, Table};

use crate::{LateDevice, Memory, SimulatedLink};

/// Simulated memory and a simulated device, on links of type `L`.
pub struct Simulated<L = SimulatedLink>(PhantomData<L>);

impl<L: Link<Memory> + 'static> Platform for Simulated<L> {
    type Table<T: 'static> = Bounded<T>;
    type Buffer = Memory;
    type Link = L;
    type Device = LateDevice;
}

/// A table with not one entry more than was asked for.
pub struct Bounded<T> {
    items: Vec<T>,
    capacity: usize,
}

impl<T> Bounded<T> {
    /// An empty table.
    pub fn new(capacity: usize) -> Self {
        Self {
            items: Vec::new(),
            capacity,
        }
    }
}

impl<T> Table<T> for Bounded<T> {
    fn items(&self) -> &[T] {
        &self.items
    }

    fn items_mut(&mut self) -> &mut [T] {
        &mut self.items
    }

    fn capacity(&self) -> usize {
        self.capacity
    }

    fn push(&mut self, item: T) -> Result<(), T> {
        if self.items.len() == self.capacity {
            return Err(item);
        }
        self.items.push(item);
        Ok(())
    }
}

/// Hands out [`Bounded`] tables.
pub struct Heap;

impl<L: Link<Memory> + 'static> Reserve<Simulated<L>> for Heap {
    fn reserve<T: 'static>(&mut self, capacity: usize) -> Option<Bounded<T>> {
        Some(Bounded::new(capacity))
    }
}
