//! A device that touches no byte until it is told to, and then in any order.

use std::collections::{BTreeMap, VecDeque};

use tensorway_core::{Buffer, Copied, Device, Direction, Staging};

use crate::Memory;

/// The code of a copy that was made to fail.
pub const FAILED_COPY: u32 = 700;

struct Started {
    staging: Staging,
    buffer: Memory,
    position: usize,
    length: usize,
}

/// Panics if a slot is touched, or used again, between a copy's start and its report.
pub struct LateDevice {
    slot_bytes: usize,
    slots: BTreeMap<Staging, Vec<u8>>,
    started: Vec<Started>,
    ended: VecDeque<Copied<Memory>>,
}

impl LateDevice {
    /// A device whose staging slots have `slot_bytes` each.
    pub fn new(slot_bytes: usize) -> Self {
        Self {
            slot_bytes,
            slots: BTreeMap::new(),
            started: Vec::new(),
            ended: VecDeque::new(),
        }
    }

    /// How many copies have been started and not carried out.
    pub fn copies(&self) -> usize {
        self.started.len()
    }

    /// Carries out one of those copies, or makes it fail.
    pub fn end_copy(&mut self, which: usize, fails: bool) {
        let Started {
            staging,
            buffer,
            position,
            length,
        } = self.started.remove(which);
        let (allocation, slot) = (buffer.allocation(), &mut self.slot(staging)[..length]);
        match staging.direction {
            _ if fails => allocation.has_failed_copy.set(true),
            Direction::Send => allocation.read(position, slot),
            Direction::Receive => allocation.write(position, slot),
        }
        let result = if fails { Err(FAILED_COPY) } else { Ok(()) };
        self.ended.push_back(Copied {
            staging,
            buffer,
            result,
        });
    }

    fn assert_free(&self, staging: Staging) {
        let is_busy = self.started.iter().any(|copy| copy.staging == staging)
            || self.ended.iter().any(|copy| copy.staging == staging);
        assert!(!is_busy, "{staging:?} was used during a copy");
    }
}

impl Device<Memory> for LateDevice {
    fn slot_bytes(&self) -> usize {
        self.slot_bytes
    }

    fn slot(&mut self, staging: Staging) -> &mut [u8] {
        self.assert_free(staging);
        self.slots
            .entry(staging)
            .or_insert_with(|| vec![0; self.slot_bytes])
    }

    fn start_copy(&mut self, staging: Staging, buffer: Memory, position: u64, length: usize) {
        self.assert_free(staging);
        assert!(buffer.is_on_device(), "host memory was given to the device");
        self.started.push(Started {
            staging,
            buffer,
            position: position as usize,
            length,
        });
    }

    fn next_copied(&mut self) -> Option<Copied<Memory>> {
        self.ended.pop_front()
    }
}
