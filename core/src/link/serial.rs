//! The link to one peer over a byte stream, such as a UART.

use super::stream::{Front, GOODBYE, HEADER_BYTES, Header, Inbox, OVERHEAD_BYTES, Outbox};
use super::{FRAME_BYTES_MIN, Link, LinkEvent, Progress, Terms};
use crate::{Cause, Time, Violation};

/// The least room that a [`Serial`] needs in each direction: for a frame, and a goodbye after it.
pub const SERIAL_ROOM_BYTES_MIN: usize = FRAME_BYTES_MIN + OVERHEAD_BYTES + HEADER_BYTES;

/// A [`Serial`]'s frames are as short as a link's can be, so its two ends have no size to agree on.
pub const SERIAL_TERMS: Terms = Terms {
    frame_bytes_max: FRAME_BYTES_MIN,
    small_bytes_max: 16 << 10,
};

/// Carries bytes both ways, in order and with none lost. Neither method blocks.
pub trait ByteStream {
    /// Fills the start of `into` with bytes that have arrived, and says how many, or why no more will.
    fn read(&mut self, into: &mut [u8]) -> Result<usize, Cause>;

    /// Takes as many of the first bytes of `from` as it has room for, and says how many.
    fn write(&mut self, from: &[u8]) -> Result<usize, Cause>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Life {
    Open,
    /// Writing has failed. What the peer wrote before is still read.
    Mute(Cause),
    /// It is over, and the engine has yet to be told.
    Ending(Cause),
    Ended,
}

/// One connection over a [`ByteStream`], in the [records](super::stream) that TCP uses.
///
/// Poll the engine when the stream has bytes, and when it has room again. A send finishes when the
/// stream has taken all of it. After a close, poll on until the link [`is_spent`](Self::is_spent).
pub struct Serial<T, S> {
    stream: T,
    inbox: Inbox<S>,
    outbox: Outbox<S>,
    slot: u32,
    life: Life,
    is_named: bool,
}

impl<T: ByteStream, S: AsRef<[u8]> + AsMut<[u8]>> Serial<T, S> {
    /// Reaches the peer in `slot`, which is 0 for an engine's first. More room saves calls of `stream`.
    ///
    /// # Panics
    ///
    /// If either room is shorter than [`SERIAL_ROOM_BYTES_MIN`].
    pub fn new(stream: T, slot: u32, [incoming, outgoing]: [S; 2]) -> Self {
        assert!(incoming.as_ref().len().min(outgoing.as_ref().len()) >= SERIAL_ROOM_BYTES_MIN);
        Self {
            stream,
            inbox: Inbox::new(incoming, SERIAL_TERMS.frame_bytes_max),
            outbox: Outbox::new(outgoing),
            slot,
            life: Life::Open,
            is_named: false,
        }
    }

    /// Its peer's slot.
    pub fn slot(&self) -> u32 {
        self.slot
    }

    /// Whether its end has been reported, and it has nothing more to write.
    pub fn is_spent(&self) -> bool {
        self.life == Life::Ended && self.outbox.bytes().is_empty()
    }

    fn is_over(&self) -> bool {
        matches!(self.life, Life::Ending(_) | Life::Ended)
    }

    /// Ends the connection from this side. The goodbye follows the frames that wait.
    fn hang_up(&mut self, cause: Cause) {
        if self.life == Life::Open {
            let (kind, length) = (GOODBYE, 0);
            let room = self.outbox.append(HEADER_BYTES);
            room.copy_from_slice(&Header { kind, length }.encode());
        }
        if !self.is_over() {
            self.life = Life::Ending(cause);
        }
    }

    /// Ends a connection whose peer reads no more.
    fn lose(&mut self, cause: Cause) {
        self.outbox.discard();
        if !self.is_over() {
            self.life = Life::Ending(cause);
        }
    }

    fn has_frame(&mut self) -> bool {
        if self.is_over() {
            return false;
        }
        match self.inbox.front() {
            Ok(Front::Frame) => return true,
            Ok(Front::Incomplete) => {}
            Ok(Front::Link(Header { kind: GOODBYE, .. })) => self.lose(Cause::HungUp),
            Ok(Front::Link(_)) | Err(_) => self.hang_up(Cause::Protocol(Violation::Malformed)),
        }
        false
    }

    /// Says whether any bytes came.
    fn read(&mut self) -> bool {
        if self.is_over() {
            // A peer that is closing too makes room for this side's last bytes only if it can write.
            self.inbox.skip(self.inbox.bytes().len());
        }
        match (self.stream.read(self.inbox.room()), self.life) {
            (Ok(count @ 1..), _) => {
                self.inbox.fill(count);
                return true;
            }
            (_, Life::Mute(cause)) | (Err(cause), _) => self.lose(cause),
            (Ok(_), _) => {}
        }
        false
    }

    /// Says whether any bytes left, or none ever will.
    fn write(&mut self) -> bool {
        if self.outbox.bytes().is_empty() {
            return false;
        }
        match self.stream.write(self.outbox.bytes()) {
            Ok(0) => return false,
            Ok(count) => self.outbox.advance(count),
            Err(cause) if self.life == Life::Open => {
                self.outbox.discard();
                self.life = Life::Mute(cause);
            }
            Err(cause) => self.lose(cause),
        }
        true
    }
}

impl<B, T: ByteStream, S: AsRef<[u8]> + AsMut<[u8]>> Link<B> for Serial<T, S> {
    fn terms(&self) -> Terms {
        SERIAL_TERMS
    }

    fn is_dormant(&self) -> bool {
        self.is_spent()
    }

    fn poll(&mut self, _: Time) -> Progress {
        self.is_named = false;
        // Reading is first, so that the peer cannot have left because of bytes whose sends the
        // engine has not seen finish.
        if !self.is_spent() && (self.has_frame() || self.read()) | self.write() {
            Progress::Busy
        } else {
            Progress::IDLE
        }
    }

    fn next_ready(&mut self) -> Option<u32> {
        (!core::mem::replace(&mut self.is_named, true) && self.has_frame()).then_some(self.slot)
    }

    fn next_event(&mut self) -> Option<LinkEvent<B>> {
        let (Life::Ending(cause), slot) = (self.life, self.slot) else {
            return None;
        };
        self.life = Life::Ended;
        Some(LinkEvent::Closed { slot, cause })
    }

    fn peek(&mut self, _: u32) -> Option<&[u8]> {
        self.has_frame().then(|| self.inbox.frame())?
    }

    fn consume(&mut self, _: u32) {
        self.inbox.consume();
    }

    fn lend(&mut self, _: u32, length: usize) -> Option<&mut [u8]> {
        let needed = length + OVERHEAD_BYTES + HEADER_BYTES;
        if !self.outbox.has_room(needed) {
            self.write();
        }
        let has_room = self.life == Life::Open && self.outbox.has_room(needed);
        has_room.then(|| self.outbox.lend(length))?
    }

    fn commit(&mut self, _: u32, length: usize) {
        self.outbox.commit(length);
    }

    fn gathers(&self) -> bool {
        true
    }

    fn gathered(&self, _: u32) -> Option<u64> {
        (!self.outbox.bytes().is_empty()).then(|| self.outbox.committed())
    }

    fn flush(&mut self, _: u32) -> u64 {
        self.write();
        self.outbox.sent()
    }

    fn is_flushed(&self, _: u32) -> bool {
        self.outbox.bytes().is_empty()
    }

    fn close(&mut self, _: u32) {
        self.hang_up(Cause::Disconnected);
        self.write();
    }
}
