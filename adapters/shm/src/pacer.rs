//! Keeps a ring's cache lines on the right core. None of this changes what is sent.
//!
//! A store to a line that the reader holds stalls every store behind it for a whole line transfer,
//! and the reader holds them all: from the last lap, from its prefetcher, and from polling. So the
//! writer takes lines before it needs them, and the reader does not follow it too closely.

use crate::memory::{Segment, prefetch};
use crate::pair::Frames;
use crate::sync::Span;
use crate::sync::ring::{HEADER_BYTES, Reader, Writer};

const LINE_BYTES: u64 = 64;
/// Longer frames are copied in whole lines, which the processor writes without owning them first.
const SMALL_FRAME_BYTES: u64 = 2048;
/// A first frame shorter than this is taken for the start of a burst.
const OPENING_FRAME_BYTES: u64 = 512;
/// After this many bursts in a row that were no more than their opening, the next is not expected to be.
const LONE_BURSTS_MAX: u8 = 4;
/// How far ahead a writer takes lines, and how far ahead it takes them back from the prefetcher.
const OWNED_LINES: u64 = 24;
const RETAKEN_LINES: u64 = 4;
/// The most that one idle poll warms.
const WARM_STEP_BYTES: u64 = 4 << 10;
/// How much of a frame is fetched while the engine matches it.
const FETCHED_BYTES: usize = 4 << 10;
const BACKLOG_FRAMES: u32 = 64;
const READ_AHEAD_BYTES: u64 = 1024;
/// About one line transfer.
const CAUGHT_UP_PAUSES: u32 = 20;

/// A *burst* is what this side writes between two reads.
#[derive(Default)]
pub(crate) struct Pacer {
    /// Where the burst under way began.
    burst_start: Option<u64>,
    lone_bursts: u8,
    /// The positions that a burst like the last one would need, and that have not been warmed.
    cold: std::ops::Range<u64>,
    /// Whether this side has read small frames from the ring, and then found no more.
    has_caught_up: bool,
}

impl Pacer {
    /// Notes a read of `frames`. If it ended for lack of more, `bytes` of the ring were read.
    #[inline(always)]
    pub fn note_read(&mut self, frames: u32, bytes: u64) {
        self.burst_start = None;
        self.has_caught_up = bytes > 0 && bytes < u64::from(frames) * SMALL_FRAME_BYTES;
    }

    /// Has the lines of a frame that has just been seen on their way, all at once.
    #[inline(always)]
    pub fn fetch(frame: &[u8]) {
        if frame.len() + HEADER_BYTES > LINE_BYTES as usize {
            prefetch(frame.as_ptr(), frame.len().min(FETCHED_BYTES));
        }
    }

    /// Fetches ahead once this many `frames` in a row show that the writer is far in front.
    #[inline(always)]
    pub fn read_ahead(pair: &Segment, reader: &Reader<Frames>, frames: u32) {
        if frames > BACKLOG_FRAMES {
            pair.prefetch_to_read(reader.offset(reader.position + READ_AHEAD_BYTES));
        }
    }

    /// Lets a writer that this side has caught up with get ahead again.
    #[inline(always)]
    pub fn hold_back(&mut self) {
        if self.has_caught_up {
            self.has_caught_up = false;
            (0..CAUGHT_UP_PAUSES).for_each(|_| std::hint::spin_loop());
        }
    }

    /// Has the lines of a long frame's header, and of the next, on their way during its copy.
    #[inline(always)]
    pub fn own_ends(pair: &Segment, writer: &Writer<Frames>, span: Span) {
        let is_in_ring = span.offset >= writer.offset(0);
        if span.length as u64 >= SMALL_FRAME_BYTES && is_in_ring {
            pair.prefetch_to_write(writer.offset(writer.position));
            pair.prefetch_to_write(span.offset + span.length + 7);
        }
    }

    /// Notes a write, by which the writer may have moved on from `from`. The peer may be about to
    /// answer it, so this side no longer holds back.
    #[inline(always)]
    pub fn note_written(&mut self, pair: &Segment, writer: &Writer<Frames>, from: u64) {
        self.has_caught_up = false;
        if from ^ writer.position >= LINE_BYTES {
            self.own_ahead(pair, writer, from);
        }
    }

    #[inline(always)]
    fn own_ahead(&mut self, pair: &Segment, writer: &Writer<Frames>, from: u64) {
        let own = |line: u64| pair.prefetch_to_write(writer.offset(line * LINE_BYTES));
        let (to, next) = (writer.position, writer.position / LINE_BYTES + 1);
        match self.burst_start {
            None if to - from < OPENING_FRAME_BYTES && self.lone_bursts < LONE_BURSTS_MAX => {
                self.lone_bursts += 1;
                (next..next + OWNED_LINES).for_each(own);
            }
            Some(_) if to - from < SMALL_FRAME_BYTES => {
                self.lone_bursts = 0;
                for line in from / LINE_BYTES + 1..next {
                    own(line + RETAKEN_LINES);
                    own(line + OWNED_LINES);
                }
            }
            _ => {}
        }
        self.cold.end = to + (to - *self.burst_start.get_or_insert(from));
    }

    /// Uses idle time to take the lines that the next burst will probably need.
    #[inline(always)]
    pub fn warm(&mut self, pair: &mut Segment, writer: &mut Writer<Frames>) {
        if !self.cold.is_empty() {
            self.warm_step(pair, writer);
        }
    }

    #[inline(never)]
    fn warm_step(&mut self, pair: &mut Segment, writer: &mut Writer<Frames>) {
        // The reader polls the writer's own line.
        let start = self
            .cold
            .start
            .max(writer.position + 1)
            .next_multiple_of(LINE_BYTES);
        let end = self
            .cold
            .end
            .min(start + WARM_STEP_BYTES)
            .next_multiple_of(LINE_BYTES);
        match writer.free_span(pair.words(), start..end) {
            Some(span) => {
                pair.bytes_mut(span).fill(0);
                self.cold.start = start + span.length as u64;
            }
            None => self.cold.end = 0,
        }
    }
}
