//! Frames in both directions: a ring each way, and a lane for requests and replies.
//!
//! The lane is one cache line, half for each direction. A reply that is written into the line which
//! has just brought the request crosses a quarter sooner than one in a line of its own. A tiny
//! frame takes the lane when the peer has acknowledged the last one, and says at which position of
//! the ring it belongs. Every frame carries the acknowledgement, so that costs no write.

use std::sync::atomic::Ordering::{Acquire, Release};

use super::ring::{HEADER_BYTES, Reader, Shape, Site, Writer};
use super::{Garbled, Span, Word};

pub(crate) const HALF_LANE_BYTES: usize = 32;
const LANE_FRAME_BYTES_MAX: usize = HALF_LANE_BYTES - HEADER_BYTES;

/// A lane header is a length, two bits and a ring position.
const TURN: u64 = 1 << 8;
const ACKNOWLEDGED: u64 = 1 << 9;
const POSITION_SHIFT: u32 = 16;

/// Where one direction is.
#[derive(Clone, Copy)]
pub(crate) struct Way {
    pub lane: usize,
    pub ring: Site,
}

pub(crate) struct Channel<S> {
    pub writer: Writer<S>,
    pub reader: Reader<S>,
    lane_out: usize,
    lane_in: usize,
    /// Each flips with every lane frame: those sent, those acknowledged, and those consumed.
    sent: bool,
    acknowledged: bool,
    consumed: bool,
    /// The frame last peeked at: its length in the ring, or zero for the lane.
    peeked: usize,
}

impl<S: Shape> Channel<S> {
    pub fn new(outgoing: Way, incoming: Way) -> Self {
        Self {
            writer: Writer::new(outgoing.ring),
            reader: Reader::new(incoming.ring),
            lane_out: outgoing.lane,
            lane_in: incoming.lane,
            sent: false,
            acknowledged: false,
            consumed: false,
            peeked: 0,
        }
    }

    #[inline(always)]
    fn takes_lane(&self, length: usize) -> bool {
        length <= LANE_FRAME_BYTES_MAX && self.sent == self.acknowledged
    }

    #[inline(always)]
    pub fn reserve(&mut self, words: &[impl Word], length: usize) -> Option<Span> {
        if self.takes_lane(length) {
            return Some(Span {
                offset: self.lane_out + HEADER_BYTES,
                length,
            });
        }
        self.writer.reserve(words, length)
    }

    #[inline(always)]
    pub fn publish(&mut self, words: &[impl Word], length: usize) {
        if !self.takes_lane(length) {
            return self.writer.publish(words, length, self.consumed.into());
        }
        self.sent = !self.sent;
        let bits = (TURN * u64::from(self.sent)) | (ACKNOWLEDGED * u64::from(self.consumed));
        let header = length as u64 | bits | self.writer.position << POSITION_SHIFT;
        words[self.lane_out / 8].store(header, Release);
    }

    #[inline(always)]
    pub fn peek(&mut self, words: &[impl Word]) -> Result<Option<Span>, Garbled> {
        // The ring comes first: having seen a frame there, this side also sees any lane frame that
        // was sent before it.
        let (in_ring, mark) = self.reader.glance(words);
        let lane = words[self.lane_in / 8].load(Acquire);
        let is_new = (lane & TURN != 0) != self.consumed;
        if is_new
            && (lane >> POSITION_SHIFT) << POSITION_SHIFT == self.reader.position << POSITION_SHIFT
        {
            let length = lane as u8 as usize;
            if length > LANE_FRAME_BYTES_MAX {
                return Err(Garbled);
            }
            (self.peeked, self.acknowledged) = (0, lane & ACKNOWLEDGED != 0);
            return Ok(Some(Span {
                offset: self.lane_in + HEADER_BYTES,
                length,
            }));
        }
        let Some(span) = Reader::<S>::check(in_ring)? else {
            return Ok(None);
        };
        (self.peeked, self.acknowledged) = (span.length, mark != 0);
        Ok(Some(span))
    }

    /// Passes the frame last peeked at, and says whether room went back to the writer.
    #[inline(always)]
    pub fn consume(&mut self, words: &[impl Word]) -> bool {
        match self.peeked {
            0 => {
                self.consumed = !self.consumed;
                false
            }
            length => self.reader.consume(words, length),
        }
    }
}
