//! Divides one move between its two sides: the sender claims units from the front, the receiver
//! from the back, and either finishes alone if the other is busy.
//!
//! One word holds both ends and a generation. The receiver owns the word: it opens a move, and
//! retires it by changing the generation, which is how the sender learns that it is over.

use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::Word;

const END_BITS: u32 = 22;
/// As a front, it says that the sender has taken its buffer back.
const VOID: u32 = (1 << END_BITS) - 1;
pub(crate) const UNITS_MAX: u32 = VOID - 1;
pub(crate) const GENERATIONS: u32 = 1 << (63 - 2 * END_BITS);
const PINNED: u64 = 1 << 63;

#[derive(Clone, Copy)]
struct Ends {
    is_pinned: bool,
    generation: u32,
    front: u32,
    back: u32,
}

impl Ends {
    fn unpack(word: u64) -> Self {
        let (front, back) = ((word >> END_BITS) as u32 & VOID, word as u32 & VOID);
        Self {
            is_pinned: word & PINNED != 0,
            generation: (word >> (2 * END_BITS)) as u32 % GENERATIONS,
            front,
            back,
        }
    }

    fn pack(self) -> u64 {
        (u64::from(self.generation) << END_BITS | u64::from(self.front)) << END_BITS
            | u64::from(self.back)
            | (PINNED * u64::from(self.is_pinned))
    }
}

/// One move's two words.
pub(crate) struct Claims<'a, W> {
    pub ends: &'a W,
    /// How many units the sender has written into the receiver's buffer.
    pub written: &'a W,
    pub generation: u32,
}

impl<W: Word> Claims<'_, W> {
    /// Changes the ends of this generation, and returns the old ones.
    fn change(&self, change: impl Fn(Ends) -> Option<Ends>) -> Option<Ends> {
        let changed = self.ends.update(|word| {
            let ends = Some(Ends::unpack(word)).filter(|ends| ends.generation == self.generation);
            change(ends?).map(Ends::pack)
        });
        changed.ok().map(Ends::unpack)
    }

    pub fn open(&self, units: u32) {
        self.written.store(0, Release);
        self.ends.store(
            Ends {
                is_pinned: false,
                generation: self.generation,
                front: 0,
                back: units,
            }
            .pack(),
            Release,
        );
    }

    /// The sender claims up to `count` units from `front`, where its last claim ended.
    pub fn claim_front(&self, front: u32, count: u32) -> Option<Range<u32>> {
        let end = |ends: Ends| ends.back.min(front + count);
        let is_open = |ends: Ends| ends.front == front && front < ends.back;
        let old = self.change(|ends| {
            is_open(ends).then(|| Ends {
                front: end(ends),
                ..ends
            })
        })?;
        Some(front..end(old))
    }

    /// The receiver claims up to `count` units before `back`, where its last claim began.
    pub fn claim_back(&self, back: u32, count: u32) -> Option<Range<u32>> {
        let start = |ends: Ends| ends.front.max(back.saturating_sub(count));
        let is_open = |ends: Ends| ends.back == back && ends.front < back;
        let old = self.change(|ends| {
            is_open(ends).then(|| Ends {
                back: start(ends),
                ..ends
            })
        })?;
        Some(start(old)..back)
    }

    /// Where the sender's claims end, unless the move is void or retired.
    pub fn front(&self) -> Option<u32> {
        let ends = Ends::unpack(self.ends.load(Acquire));
        (ends.generation == self.generation && ends.front != VOID).then_some(ends.front)
    }

    /// The receiver is about to read units that it has not claimed, so the sender must keep its
    /// buffer until the move is retired. It fails once no units are left.
    pub fn pin(&self) -> bool {
        let pinned = |ends| Ends {
            is_pinned: true,
            ..ends
        };
        self.change(|ends| (ends.front < ends.back).then(|| pinned(ends)))
            .is_some()
    }

    pub fn is_pinned(&self) -> bool {
        Ends::unpack(self.ends.load(Acquire)).is_pinned
    }

    pub fn unclaimed(&self) -> u32 {
        let ends = Ends::unpack(self.ends.load(Acquire));
        if ends.generation == self.generation {
            ends.back.saturating_sub(ends.front)
        } else {
            0
        }
    }

    pub fn report_written(&self, units: u32) {
        self.written.store(units.into(), Release);
    }

    pub fn has_written(&self, units: u32) -> bool {
        self.written.load(Acquire) == u64::from(units)
    }

    /// The receiver stops further claims, and learns how many units the sender may be writing.
    pub fn close(&self) -> Option<u32> {
        let old = self.change(|ends| {
            Some(Ends {
                back: ends.front,
                ..ends
            })
        })?;
        (old.front != VOID).then_some(old.front)
    }

    /// The sender, which is not writing, takes its buffer back.
    pub fn void(&self) {
        self.change(|ends| {
            Some(Ends {
                front: VOID,
                back: 0,
                ..ends
            })
        });
    }

    /// The receiver ends the move, unless the sender has made what it read worthless.
    pub fn retire(&self) -> bool {
        let generation = (self.generation + 1) % GENERATIONS;
        let retired = Ends {
            is_pinned: false,
            generation,
            front: 0,
            back: 0,
        };
        self.change(|ends| (ends.front != VOID).then_some(retired))
            .is_some()
    }

    pub fn is_retired(&self) -> bool {
        Ends::unpack(self.ends.load(Acquire)).generation != self.generation
    }
}
