//! The types that a simulated engine is built from.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::marker::PhantomData;

use tensorway_core::channel::Transition;
use tensorway_core::device::Devices;
use tensorway_core::link::Link;
use tensorway_core::{Platform, Reserve, Table};

use crate::{Memory, SimulatedDevice, SimulatedLink};

thread_local! {
    static TRANSITIONS: RefCell<BTreeSet<Transition>> = const { RefCell::new(BTreeSet::new()) };
}

/// The rows of the channels' tables that this thread's engines have taken since the last call.
pub fn take_transitions() -> BTreeSet<Transition> {
    TRANSITIONS.take()
}

/// Simulated memory and simulated devices, on links of type `L`.
pub struct Simulated<L = SimulatedLink>(PhantomData<L>);

impl<L: Link<Memory> + 'static> Platform for Simulated<L> {
    type Table<T: 'static> = Bounded<T>;
    type Buffer = Memory;
    type Link = L;
    type Devices = Devices<SimulatedDevice>;

    fn part(buffer: &Memory, position: u64, length: usize) -> Option<Memory> {
        let (allocation, start) = (buffer.allocation(), position as usize);
        assert_eq!(
            allocation.traits.residence, None,
            "a link was lent device memory"
        );
        // A typed buffer stands for a scattered one, which has no parts.
        (allocation.traits.element_bytes == 1).then(|| allocation.part(start..start + length))
    }

    fn observe(transition: Transition) {
        TRANSITIONS.with_borrow_mut(|taken| taken.insert(transition));
    }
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
    /// So that deep queues are matched in batches, as on a host.
    const PREFETCHES: bool = true;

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
