//! What messages are sent from and received into.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicU32};

use tensorway_core::Buffer;

use crate::service::{BLOCK_BYTES, Facts, digest, pattern};

/// The sum takes over the block of one input, and the peak that of the other.
const BLOCKS: usize = 2;

/// Atomic, because the interrupt handler reaches it too.
struct Block {
    holders: AtomicU32,
    bytes: [AtomicU8; BLOCK_BYTES],
}

static POOL: [Block; BLOCKS] = [const {
    Block {
        holders: AtomicU32::new(0),
        bytes: [const { AtomicU8::new(0) }; _],
    }
}; _];

/// A counted reference to the start of a block.
pub struct Data {
    block: &'static Block,
    length: usize,
}

impl Data {
    /// A free block, if there is one and `length` fits.
    pub fn allocate(length: u64) -> Option<Self> {
        let length = usize::try_from(length)
            .ok()
            .filter(|&it| it <= BLOCK_BYTES)?;
        let take = |it: &&Block| it.holders.compare_exchange(0, 1, Relaxed, Relaxed).is_ok();
        POOL.iter().find(take).map(|block| Self { block, length })
    }

    fn bytes(&self) -> &[AtomicU8] {
        &self.block.bytes[..self.length]
    }

    /// Its bytes as `i32`s.
    pub fn elements(&self) -> impl Iterator<Item = Element<'_>> {
        self.bytes().as_chunks().0.iter().map(Element)
    }
}

impl Clone for Data {
    fn clone(&self) -> Self {
        self.block.holders.fetch_add(1, Relaxed);
        Self { ..*self }
    }
}

impl Drop for Data {
    fn drop(&mut self) {
        self.block.holders.fetch_sub(1, Relaxed);
    }
}

pub struct Element<'a>(&'a [AtomicU8; 4]);

impl Element<'_> {
    pub fn get(&self) -> i32 {
        i32::from_le_bytes(self.0.each_ref().map(|byte| byte.load(Relaxed)))
    }

    pub fn set(&self, value: i32) {
        store(self.0, &value.to_le_bytes());
    }
}

fn store(places: &[AtomicU8], bytes: &[u8]) {
    core::iter::zip(places, bytes).for_each(|(place, &byte)| place.store(byte, Relaxed));
}

/// A buffer need not be memory, so a message can be far larger than the RAM.
pub enum Bytes {
    Tensor(Data),
    /// Keeps only a digest of what it receives.
    Digest {
        length: u64,
        sum: u64,
    },
    /// Makes up what it sends.
    Pattern {
        length: u64,
    },
    Facts(Facts),
}

impl Buffer for Bytes {
    fn length(&self) -> u64 {
        match *self {
            Self::Tensor(ref data) => data.length as u64,
            Self::Digest { length, .. } | Self::Pattern { length } => length,
            Self::Facts(_) => size_of::<Facts>() as u64,
        }
    }

    fn read(&self, start: u64, into: &mut [u8]) {
        for (position, byte) in (start..).zip(into) {
            let index = position as usize;
            *byte = match self {
                Self::Tensor(data) => data.bytes()[index].load(Relaxed),
                Self::Facts(facts) => facts[index / 8].to_le_bytes()[index % 8],
                Self::Pattern { .. } | Self::Digest { .. } => pattern(position),
            };
        }
    }

    fn write(&mut self, position: u64, from: &[u8]) {
        match self {
            Self::Tensor(data) => store(&data.bytes()[position as usize..], from),
            Self::Digest { sum, .. } => *sum = sum.wrapping_add(digest(position, from)),
            Self::Pattern { .. } | Self::Facts(_) => unreachable!("it is read-only"),
        }
    }

    fn is_writable(&self) -> bool {
        matches!(self, Self::Tensor(_) | Self::Digest { .. })
    }
}
