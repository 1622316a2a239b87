//! Which connections a poll looks at, and what it does for them besides reading their frames.

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use rustix::event::{Timespec, epoll};
use rustix::thread::{MembarrierCommand, membarrier};
use tensorway_core::{Cause, Time};

use super::{Port, ShmLink};
use crate::connection::{Connection, Stage};
use crate::memory::Addressable;
use crate::sync::bell;

/// How often a process that never sleeps asks the kernel about its peers, and drops the idle ones
/// from those that it polls.
const TICK_NS: u64 = 2_000_000;
/// Far longer than a processor keeps a store to itself.
const STORES_SETTLE: std::time::Duration = std::time::Duration::from_millis(10);

impl<B: Addressable> ShmLink<B> {
    pub(super) fn start_polling(&mut self, slot: u32) {
        if let Some(connection) = self.connection(slot)
            && !std::mem::replace(&mut connection.is_polled, true)
        {
            self.polled.push(slot);
        }
    }

    pub(super) fn heed(&mut self, mut rung: u64) {
        while rung != 0 {
            for slot in
                (rung.trailing_zeros()..self.ports.len() as u32).step_by(bell::BITS as usize)
            {
                self.start_polling(slot);
            }
            rung &= rung - 1;
        }
    }

    /// Has the chosen peers ring again. Whatever they sent before is visible once this returns.
    pub(super) fn unwatch(&mut self, is_chosen: impl Fn(&Connection<B>) -> bool) {
        let mut needs_barrier = false;
        for &slot in &self.polled {
            if let Port::Connected(connection) = &mut self.ports[slot as usize]
                && is_chosen(connection)
            {
                connection.activity = 0;
                if connection.is_watched {
                    connection.set_watched(false);
                    needs_barrier = true;
                }
            }
        }
        if needs_barrier {
            fence(SeqCst);
            if self.me.has_membarrier && membarrier(MembarrierCommand::GlobalExpedited).is_err() {
                // A sandbox that was entered since. Peers make no fence, so from now on they always
                // ring, and time has to stand in for this last barrier.
                self.watch_after = u32::MAX;
                std::thread::sleep(STORES_SETTLE);
            }
        }
    }

    #[cold]
    pub(super) fn tick(&mut self, now: Time) {
        self.next_tick = Time(now.0 + TICK_NS);
        self.unwatch(|connection| connection.activity == 0);
        self.polled.retain(|&slot| {
            let Port::Connected(connection) = &mut self.ports[slot as usize] else {
                return false;
            };
            connection.is_polled = connection.is_watched
                || connection.peek().is_some()
                || connection.stage != Stage::Open
                || connection.shared.has_peer_closed()
                || !connection.moves.is_empty();
            connection.activity = 0;
            connection.is_polled
        });
        let mut space = [MaybeUninit::uninit(); 64];
        let Ok((ready, _)) = epoll::wait(&self.epoll, &mut space, Some(&Timespec::default()))
        else {
            return;
        };
        for slot in ready
            .iter()
            .filter_map(|event| u32::try_from(event.data.u64()).ok())
        {
            if let Some(connection) = self.connection(slot) {
                connection.check_for_exit();
                self.start_polling(slot);
            } else {
                self.finish_greeting(slot);
            }
        }
    }

    /// Does what a connection needs besides its frames, and says whether to poll again at once.
    #[inline(never)]
    pub(super) fn attend(&mut self, slot: u32) -> bool {
        let Port::Connected(connection) = &mut self.ports[slot as usize] else {
            return false;
        };
        if connection.stage == Stage::Open && connection.shared.has_peer_closed() {
            connection.stage = Stage::Deserted(Cause::HungUp);
        }
        let advanced = match connection.stage {
            Stage::Open | Stage::Deserted(_) => {
                if connection.stage != Stage::Open {
                    connection.moves.stop_claiming();
                }
                connection
                    .moves
                    .advance(&mut connection.shared, &mut self.events)
            }
            Stage::Broken(cause) => Err(cause),
            Stage::Draining => {
                self.drain(slot);
                return false;
            }
        };
        match (advanced, connection.stage) {
            (Ok(true), _) => connection.activity = connection.activity.wrapping_add(1),
            (Ok(false), Stage::Deserted(cause)) if connection.peek().is_none() => {
                self.end(slot, cause)
            }
            (Ok(false), _) => return self.is_dozing && connection.moves.may_pull(),
            (Err(cause), _) => self.end(slot, cause),
        }
        true
    }
}
