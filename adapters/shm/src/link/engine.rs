//! What the engine calls.

use tensorway_core::link::{Link, LinkEvent, Methods, Move, Offer, Progress, Step, Terms, Token};
use tensorway_core::{Cause, RequestId, Time};

use super::{Port, SMALL_BYTES_MAX, ShmLink};
use crate::connection::Stage;
use crate::memory::Addressable;
use crate::moves;
use crate::pair::Frames;
use crate::sync::bell;
use crate::sync::ring::Shape;

impl<B: Addressable> Link<B> for ShmLink<B> {
    fn terms(&self) -> Terms {
        Terms {
            frame_bytes_max: Frames::FRAME_BYTES_MAX,
            small_bytes_max: SMALL_BYTES_MAX,
        }
    }

    #[inline(always)]
    fn poll(&mut self, now: Time) -> Progress {
        if self.is_forked() {
            self.end_all(Cause::Forked);
            return Progress::IDLE;
        }
        if now >= self.next_tick {
            self.tick(now);
        }
        let rung = bell::answer(&self.me.bell.words()[0]);
        if rung != 0 {
            self.heed(rung);
        }
        // Taking the bell's bits ends a preparation for sleep, so the caller must not sleep now.
        let mut is_busy = rung != 0;
        // Backwards, because a connection may leave the list.
        for index in (0..self.polled.len()).rev() {
            let slot = self.polled[index];
            let Port::Connected(connection) = &mut self.ports[slot as usize] else {
                continue;
            };
            if !connection.is_watched && connection.activity >= self.watch_after {
                connection.set_watched(true);
                is_busy = true;
            }
            if connection.needs_attention() {
                is_busy |= self.attend(slot);
            }
        }
        self.named = 0;
        if is_busy {
            Progress::Busy
        } else {
            Progress::IDLE
        }
    }

    #[inline(always)]
    fn next_ready(&mut self) -> Option<u32> {
        while let Some(&slot) = self.polled.get(self.named) {
            self.named += 1;
            let Port::Connected(connection) = &mut self.ports[slot as usize] else {
                continue;
            };
            if connection.has_frames(!self.is_crowded) {
                return Some(slot);
            }
            if let Stage::Broken(cause) = connection.stage {
                self.end(slot, cause);
            }
        }
        None
    }

    #[inline(always)]
    fn next_event(&mut self) -> Option<LinkEvent<B>> {
        self.events.pop_front()
    }

    #[inline(always)]
    fn peek(&mut self, slot: u32) -> Option<&[u8]> {
        let Port::Connected(connection) = &mut self.ports[slot as usize] else {
            return None;
        };
        connection.peek()
    }

    #[inline(always)]
    fn consume(&mut self, slot: u32) {
        if let Port::Connected(connection) = &mut self.ports[slot as usize] {
            connection.consume();
        }
    }

    #[inline(always)]
    fn lend(&mut self, slot: u32, length: usize) -> Option<&mut [u8]> {
        self.connection(slot)?.lend(length)
    }

    #[inline(always)]
    fn commit(&mut self, slot: u32, length: usize) {
        if let Port::Connected(connection) = &mut self.ports[slot as usize] {
            connection.commit(length);
        }
    }

    #[inline(always)]
    fn read_each(&mut self, slot: u32, visit: impl FnMut(&[u8]) -> Step) {
        if let Port::Connected(connection) = &mut self.ports[slot as usize] {
            connection.read_each(visit);
        }
    }

    #[inline(always)]
    fn write(&mut self, slot: u32, length: usize, fill: impl FnOnce(&mut [u8])) -> bool {
        let Some(connection) = self.connection(slot) else {
            return false;
        };
        let Some(room) = connection.lend(length) else {
            return false;
        };
        fill(room);
        connection.commit(length);
        true
    }

    fn close(&mut self, slot: u32) {
        self.end(slot, Cause::Disconnected);
    }

    fn offer(&mut self, slot: u32, buffer: &B) -> Offer {
        let arenas = self.me.arenas;
        self.connection(slot)
            .map(|it| moves::offer(&it.shared, buffer, arenas))
            .unwrap_or_default()
    }

    fn revoke(&mut self, slot: u32, buffer: &B) -> bool {
        let arenas = self.me.arenas;
        self.connection(slot)
            .is_none_or(|it| moves::revoke(&it.shared, buffer, arenas))
    }

    fn methods(&self, _: u32, offer: &Offer, buffer: &B, length: u64) -> Methods {
        moves::methods(offer, buffer, self.me.arenas, length)
    }

    fn accept(&mut self, slot: u32, part: Move<B>, offer: &Offer) -> Result<Token, B> {
        self.start_polling(slot);
        match self.connection(slot).filter(|it| it.stage == Stage::Open) {
            Some(connection) => connection.moves.accept(&connection.shared, part, offer),
            None => Err(part.buffer),
        }
    }

    fn start(&mut self, slot: u32, part: Move<B>, token: &Token) -> Result<(), B> {
        match &mut self.ports[slot as usize] {
            Port::Connected(connection) => {
                connection
                    .moves
                    .start(&connection.shared, part, token, &mut self.events)
            }
            _ => Err(part.buffer),
        }
    }

    fn moved(&self, slot: u32, id: RequestId) -> u64 {
        match &self.ports[slot as usize] {
            Port::Connected(connection) => connection.moves.moved(&connection.shared, id),
            _ => 0,
        }
    }

    fn abort(&mut self, slot: u32, id: RequestId) {
        if let Port::Connected(connection) = &mut self.ports[slot as usize]
            && !self.guard.is_child()
        {
            connection
                .moves
                .abort(&connection.shared, &mut self.events, Some(id));
        }
    }
}
