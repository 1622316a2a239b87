//! The link's own records in the stream, and its sizes.

use std::collections::VecDeque;

use tensorway_core::link::stream::{HEADER_BYTES, Header, LINK_KINDS};
use tensorway_core::link::{LinkEvent, Move, Token};

/// The largest message that travels with its envelope.
pub const SMALL_BYTES_MAX: u32 = 64 << 10;
/// Any small message fits one frame, with its description.
pub const FRAME_BYTES_MAX: usize = SMALL_BYTES_MAX as usize + 1024;
/// The size of a connection's inbox, and of its outbox.
pub const BOX_BYTES: usize = 256 << 10;
/// The most of a large message that a frame waits behind in this process.
pub const PIECE_BYTES_MAX: usize = 512 << 10;
/// How many moves may be under way in each direction.
pub const SEATS: usize = 32;

/// A ticket, and the move's next bytes.
pub const PIECE: u8 = LINK_KINDS;
/// A ticket, and a byte that is zero if the move was given up inside its last piece.
pub const END: u8 = LINK_KINDS + 1;
/// The writer has closed the connection, and has not died.
pub const GOODBYE: u8 = LINK_KINDS + 2;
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

/// One side of a move.
pub struct Seated<B> {
    pub part: Move<B>,
    pub ticket: Ticket,
    pub moved: u64,
    /// Whether its runs are so short that packing them beats listing them for the kernel.
    pub is_fine: bool,
}

impl<B: crate::Vectored> Seated<B> {
    pub fn new(part: Move<B>, ticket: Ticket) -> Self {
        const SAMPLE: usize = 16;
        const RUN_BYTES_MIN: u64 = 1024;
        let runs = part.buffer.runs(0..part.length).take(SAMPLE);
        let covered: u64 = runs.map(|(_, bytes)| bytes as u64).sum();
        Self {
            is_fine: covered < part.length.min(SAMPLE as u64 * RUN_BYTES_MIN),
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
