//! How a wait shares its core, judged by how long its yields take.

use std::time::{Duration, Instant};

/// How long a wait keeps its core before it offers it to others.
const SPIN_ALONE: Duration = Duration::from_micros(20);
/// A task shares its thread with others, so it polls for at most this long without progress.
pub const TASK_SPIN_MAX: Duration = Duration::from_micros(50);
/// A yield that takes longer than this has let another process run.
const YIELD_EMPTY: Duration = Duration::from_micros(1);
/// The scheduler may pass over a runnable process, so it takes this many empty yields to end a crowd.
const CROWD_MEMORY: u32 = 64;
/// A yield that takes longer than this has gone to a process that keeps its core. Sleeping is then
/// better, because the scheduler gives a woken process the core back at once.
const YIELD_LOST: Duration = Duration::from_micros(700);
const NO_YIELDS_MAX: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Manners {
    /// Above zero while other processes wait in turn, as when there are more ranks than cores.
    crowd: u32,
    no_yields_until: Option<Instant>,
    /// It doubles with each lost yield in a row, so that a passing busy spell costs little.
    no_yields_for: Duration,
}

impl Manners {
    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.crowd > 0
    }

    fn may_yield(&self, now: Instant) -> bool {
        self.no_yields_until.is_none_or(|until| now >= until)
    }

    /// A wait that may not yield must not hold its core for long, since its peer may need it.
    pub fn is_time_to_sleep(&self, now: Instant, idle: Duration, spin: Duration) -> bool {
        !idle.is_zero() && (idle >= spin || idle >= SPIN_ALONE && !self.may_yield(now))
    }

    /// Offers the core to others, if that is due.
    pub fn give_way(&mut self, now: Instant, idle: Duration) {
        if idle < SPIN_ALONE && !self.is_crowded() || !self.may_yield(now) {
            return;
        }
        std::thread::yield_now();
        let away = now.elapsed();
        if away >= YIELD_LOST {
            self.no_yields_until = Some(now + away + self.no_yields_for);
            self.no_yields_for = (2 * self.no_yields_for).clamp(YIELD_LOST, NO_YIELDS_MAX);
        } else if away >= YIELD_EMPTY {
            (self.crowd, self.no_yields_for) = (CROWD_MEMORY, Duration::ZERO);
        } else {
            self.crowd = self.crowd.saturating_sub(1);
        }
    }
}
