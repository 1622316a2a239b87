//! The link's own records in the stream, and its sizes.

use std::collections::VecDeque;
use std::ops::Range;

pub use tensorway_core::link::stream::GOODBYE;
use tensorway_core::link::stream::{HEADER_BYTES, Header, LINK_KINDS};
use tensorway_core::link::{LinkEvent, Move, Token};

use crate::Vectored;

/// The largest message that travels with its envelope. Beyond it, the round trip for a grant adds
/// about a tenth to the latency, or less.
pub const SMALL_BYTES_MAX: u32 = 512 << 10;
/// A message of 64 KiB fits one frame, with its description. The receiver of a longer one copies
/// each frame while the next is on its way.
pub const FRAME_BYTES_MAX: usize = 65 << 10;
pub const INBOX_BYTES: usize = 256 << 10;
/// A full outbox is one write, and each write ends in a short segment that costs as much as a whole.
pub const OUTBOX_BYTES: usize = 512 << 10;
/// The most of a large message that a frame waits behind in this process.
pub const PIECE_BYTES_MAX: usize = 1 << 20;
/// How many moves may be under way in each direction.
pub const SEATS: usize = 32;

/// A ticket, and the move's next bytes.
pub const PIECE: u8 = LINK_KINDS;
/// A ticket, and a byte that is zero if the move was given up inside its last piece.
pub const END: u8 = LINK_KINDS + 1;
/// The writer has no slot for this connection.
pub const FULL: u8 = LINK_KINDS + 3;

pub const TICKET_BYTES: usize = size_of::<u64>();
/// A header and a ticket.
pub const LEAD_BYTES: usize = HEADER_BYTES + TICKET_BYTES;
pub const END_BYTES: usize = LEAD_BYTES + 1;

pub type Events<B> = VecDeque<LinkEvent<B>>;

/// Names a move on one connection, once only. The receiver chooses it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Ticket(u64);

impl Ticket {
    pub fn new(serial: u64, seat: usize) -> Self {
        Self(serial * SEATS as u64 + seat as u64)
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        Some(Self(u64::from_le_bytes(bytes.try_into().ok()?)))
    }

    pub fn token(self) -> Token {
        self.0.to_le_bytes().into_iter().collect()
    }

    pub fn seat(self) -> usize {
        self.0 as usize % SEATS
    }

    /// The start of a record that has `length` bytes after this ticket.
    pub fn lead(self, kind: u8, length: usize) -> [u8; LEAD_BYTES] {
        let (mut lead, length) = ([0; LEAD_BYTES], TICKET_BYTES + length);
        lead[..HEADER_BYTES].copy_from_slice(&Header { kind, length }.encode());
        lead[HEADER_BYTES..].copy_from_slice(&self.0.to_le_bytes());
        lead
    }
}

/// A record with no body.
pub fn notice(kind: u8) -> [u8; HEADER_BYTES] {
    Header { kind, length: 0 }.encode()
}

/// Whether the runs of `range` are so short that packing them beats listing them for the kernel.
pub fn is_fine(buffer: &impl Vectored, range: Range<u64>) -> bool {
    const SAMPLE: usize = 16;
    const RUN_BYTES_MIN: u64 = 1024;
    let length = range.end - range.start;
    let covered: usize = buffer.runs(range).take(SAMPLE).map(|run| run.1).sum();
    (covered as u64) < length.min(SAMPLE as u64 * RUN_BYTES_MIN)
}

/// One side of a move.
pub struct Seated<B> {
    pub part: Move<B>,
    pub ticket: Ticket,
    pub moved: u64,
    /// Whether its buffer [`is_fine`].
    pub is_fine: bool,
}

impl<B: Vectored> Seated<B> {
    pub fn new(part: Move<B>, ticket: Ticket) -> Self {
        Self {
            is_fine: is_fine(&part.buffer, 0..part.length),
            part,
            ticket,
            moved: 0,
        }
    }

    pub fn rest(&self) -> u64 {
        self.part.length - self.moved
    }

    pub fn report(self, finished: bool, events: &mut Events<B>) {
        let Move { id, buffer, .. } = self.part;
        events.push_back(LinkEvent::Moved {
            id,
            buffer,
            finished,
        });
    }
}
