//! How often to ask the kernel for news. A system call takes as long as a whole exchange over
//! shared memory, so polls make one only while TCP is in use.

use tensorway_core::Time;

/// For how many polls after its last traffic a connection counts as hot.
const HOT_POLLS: u32 = 512;
/// While one connection is hot, the others are asked about once in this many polls.
const BESIDE_HOT_POLLS: u32 = 32;
/// After this much traffic with no other between, a hot connection is *steady*.
const STEADY_AFTER: u32 = 64;
/// While none is, all are asked about once in this many polls, and whenever the clock has moved.
const COLD_POLLS: u32 = 1024;
/// The least movement of the clock that counts.
const TICK_NS: u64 = 500_000;

#[derive(Default)]
pub struct Pace {
    /// The connection with the last traffic.
    latest: u32,
    /// For how many more polls that one is hot, and for how many another is too.
    heat: u32,
    crowd: u32,
    /// How often that one has had traffic since it became hot.
    streak: u32,
    is_asleep: bool,
    polls_to_survey: u32,
    next_tick: Time,
}

impl Pace {
    #[inline]
    pub fn note_traffic(&mut self, slot: u32) {
        if std::mem::replace(&mut self.latest, slot) != slot {
            (self.crowd, self.streak) = (self.heat, 0);
        }
        self.streak = self.streak.saturating_add(1);
        self.heat = HOT_POLLS;
        self.polls_to_survey = self.polls_to_survey.min(BESIDE_HOT_POLLS);
    }

    /// Has the next poll ask about every connection.
    pub fn hurry(&mut self) {
        self.polls_to_survey = 0;
    }

    /// From now until `is_asleep` is unset, only the kernel's signals can be counted on.
    pub fn set_asleep(&mut self, is_asleep: bool) {
        (self.is_asleep, self.streak) = (is_asleep, 0);
    }

    /// The connection that every poll tries, so that the kernel need not signal its news.
    pub fn steady(&self) -> Option<u32> {
        let is_steady = self.streak >= STEADY_AFTER && self.crowd == 0 && !self.is_asleep;
        is_steady.then_some(self.latest)
    }

    /// Counts a poll that need not ask the kernel anything, or says that this is not one.
    #[inline(always)]
    pub fn skips(&mut self, now: Time) -> bool {
        let skips = self.heat == 0 && self.polls_to_survey > 0 && now < self.next_tick;
        self.polls_to_survey -= u32::from(skips);
        skips
    }

    /// The connection to try directly, or none if this poll should ask about them all.
    pub fn choose(&mut self, now: Time) -> Option<u32> {
        let is_alone = self.heat > 0 && self.crowd == 0;
        (self.heat, self.crowd) = (self.heat.saturating_sub(1), self.crowd.saturating_sub(1));
        if self.heat == 0 {
            self.streak = 0;
        }
        if is_alone && self.polls_to_survey > 0 && now < self.next_tick {
            self.polls_to_survey -= 1;
            return Some(self.latest);
        }
        self.next_tick = Time(now.0 + TICK_NS);
        self.polls_to_survey = match self.heat {
            0 => COLD_POLLS,
            _ => BESIDE_HOT_POLLS,
        };
        None
    }
}
