//! A link to one peer over a reliable byte stream: each frame follows its 16-bit length.

use heapless::Vec;
use tensorway_core::link::{FRAME_BYTES_MIN, Link, LinkEvent, Progress, Terms};
use tensorway_core::{Cause, Time, Violation};

use crate::uart::Uart;

const PREFIX_BYTES: usize = size_of::<u16>();
const SLOT: u32 = 0;

/// Room for one frame and its length.
pub type Frame = Vec<u8, { PREFIX_BYTES + FRAME_BYTES_MIN }>;

/// Holds one frame in each direction. Both are borrowed, so that it is small on the stack.
pub struct Serial {
    uart: Uart,
    incoming: &'static mut Frame,
    outgoing: &'static mut Frame,
    /// How many bytes at the end of `outgoing` are still to be written.
    unwritten: usize,
    is_ready: bool,
    is_open: bool,
    unreported: Option<Cause>,
}

impl Serial {
    pub fn new(uart: Uart, [incoming, outgoing]: &'static mut [Frame; 2]) -> Self {
        Self {
            uart,
            incoming,
            outgoing,
            unwritten: 0,
            is_ready: false,
            is_open: true,
            unreported: None,
        }
    }

    fn frame(&self) -> Option<&[u8]> {
        let (&length, frame) = self.incoming.split_first_chunk()?;
        (self.is_open && frame.len() == usize::from(u16::from_le_bytes(length))).then_some(frame)
    }

    fn end(&mut self, cause: Cause) {
        if core::mem::take(&mut self.is_open) {
            self.unreported = Some(cause);
        }
    }
}

impl<B> Link<B> for Serial {
    fn terms(&self) -> Terms {
        Terms {
            frame_bytes_max: FRAME_BYTES_MIN,
            small_bytes_max: 256,
        }
    }

    fn poll(&mut self, _: Time) -> Progress {
        while self.unwritten > 0
            && self
                .uart
                .write(self.outgoing[self.outgoing.len() - self.unwritten])
        {
            self.unwritten -= 1;
        }
        while self.is_open
            && self.frame().is_none()
            && let Some(byte) = self.uart.read()
        {
            if self.incoming.push(byte).is_err() {
                self.end(Cause::Protocol(Violation::Malformed));
            }
        }
        self.is_ready = self.frame().is_some();
        if self.unwritten > 0 {
            Progress::Busy
        } else {
            Progress::IDLE
        }
    }

    fn next_ready(&mut self) -> Option<u32> {
        core::mem::take(&mut self.is_ready).then_some(SLOT)
    }

    fn next_event(&mut self) -> Option<LinkEvent<B>> {
        self.unreported
            .take()
            .map(|cause| LinkEvent::Closed { slot: SLOT, cause })
    }

    fn peek(&mut self, _: u32) -> Option<&[u8]> {
        self.frame()
    }

    fn consume(&mut self, _: u32) {
        self.incoming.clear();
    }

    fn lend(&mut self, _: u32, length: usize) -> Option<&mut [u8]> {
        if !self.is_open || self.unwritten > 0 {
            return None;
        }
        self.outgoing.resize(PREFIX_BYTES + length, 0).ok()?;
        let (prefix, room) = self.outgoing.split_first_chunk_mut()?;
        *prefix = (length as u16).to_le_bytes();
        Some(room)
    }

    fn commit(&mut self, _: u32, length: usize) {
        self.unwritten = PREFIX_BYTES + length;
    }

    fn is_flushed(&self, _: u32) -> bool {
        self.unwritten == 0
    }

    fn close(&mut self, _: u32) {
        self.end(Cause::Disconnected);
    }
}
