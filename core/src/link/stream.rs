//! Frames over a reliable byte stream, such as a socket or a UART.
//!
//! The stream is a series of *records*, each a [`Header`] and a body. Two kinds of record hold
//! frames, and the others are the link's own. Nothing here does I/O: a link fills an [`Inbox`] from
//! its stream, and empties an [`Outbox`] into it. [`Serial`](super::Serial) is such a link.

use core::ops::Range;

use crate::Violation;

/// The size of a [`Header`] in the stream.
pub const HEADER_BYTES: usize = 4;
/// The most that a record adds to a frame.
pub const OVERHEAD_BYTES: usize = HEADER_BYTES + 1;
/// The longest body that a header can give.
pub const BODY_BYTES_MAX: usize = (1 << 24) - 1;
/// The first kind that a link may use for records of its own.
pub const LINK_KINDS: u8 = 2;
/// The kind of a link's record that has no body, and says that its writer has closed the connection
/// and has not died.
pub const GOODBYE: u8 = LINK_KINDS + 2;
/// The kind of a record that is passed over, and is no longer than a frame. Before any other, two
/// ends may use such records to agree on a better link than this stream.
pub const NOTE: u8 = u8::MAX;

const FRAME: u8 = 0;
/// A frame, and then a byte that is zero if its writer has taken it back.
const TENTATIVE: u8 = 1;

/// The start of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// What the body holds.
    pub kind: u8,
    /// The body's length, up to [`BODY_BYTES_MAX`].
    pub length: usize,
}

impl Header {
    /// That of a frame, for a link that writes one past its [`Outbox`].
    #[inline]
    pub fn of_frame(length: usize) -> Self {
        Self {
            kind: FRAME,
            length,
        }
    }

    /// Its bytes in the stream.
    #[inline]
    pub fn encode(self) -> [u8; HEADER_BYTES] {
        debug_assert!(self.length <= BODY_BYTES_MAX);
        (self.length as u32 | u32::from(self.kind) << 24).to_le_bytes()
    }

    /// The header that these bytes of a stream stand for.
    #[inline]
    pub fn decode(bytes: [u8; HEADER_BYTES]) -> Self {
        Self {
            kind: bytes[3],
            length: u32::from_le_bytes(bytes) as usize & BODY_BYTES_MAX,
        }
    }
}

/// What is at the front of an [`Inbox`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Front {
    /// Nothing whole yet.
    Incomplete,
    /// A whole frame, which [`Inbox::frame`] gives.
    Frame,
    /// One of the link's own records, of which only the header need have arrived. The link reads
    /// it with [`Inbox::bytes`] and [`Inbox::skip`].
    Link(Header),
}

/// Bytes that wait in `storage`, oldest first.
#[derive(Debug)]
struct Window<S> {
    storage: S,
    held: Range<usize>,
}

impl<S: AsRef<[u8]> + AsMut<[u8]>> Window<S> {
    #[inline]
    fn bytes(&self) -> &[u8] {
        &self.storage.as_ref()[self.held.clone()]
    }

    #[inline]
    fn skip(&mut self, count: usize) {
        assert!(count <= self.held.len());
        self.held.start += count;
        if self.held.is_empty() {
            self.held = 0..0;
        }
    }

    /// The room after the bytes, which are moved to the start if that gives the `wanted` room.
    #[inline]
    fn room(&mut self, wanted: usize) -> &mut [u8] {
        let storage = self.storage.as_mut();
        if storage.len() - self.held.end < wanted && storage.len() - self.held.len() >= wanted {
            storage.copy_within(self.held.clone(), 0);
            self.held = 0..self.held.len();
        }
        &mut storage[self.held.end..]
    }
}

/// Finds the frames in bytes that arrive in any portions, and hold anything.
#[derive(Debug)]
pub struct Inbox<S> {
    window: Window<S>,
    frame_bytes_max: usize,
    /// The lengths of the frame at the front and of its record, once it has been found.
    found: Option<(usize, usize)>,
}

impl<S: AsRef<[u8]> + AsMut<[u8]>> Inbox<S> {
    /// Keeps what has arrived in `storage`.
    ///
    /// # Panics
    ///
    /// If `storage` is shorter than the longest frame and [`OVERHEAD_BYTES`].
    pub fn new(storage: S, frame_bytes_max: usize) -> Self {
        assert!(storage.as_ref().len() >= frame_bytes_max + OVERHEAD_BYTES);
        let held = 0..0;
        Self {
            window: Window { storage, held },
            frame_bytes_max,
            found: None,
        }
    }

    /// Where the stream's next bytes go. It is not empty while a frame is incomplete.
    #[inline]
    pub fn room(&mut self) -> &mut [u8] {
        let longest = self.frame_bytes_max + OVERHEAD_BYTES;
        self.window
            .room(longest.saturating_sub(self.window.held.len()))
    }

    /// Takes in the first `count` bytes of the room.
    #[inline]
    pub fn fill(&mut self, count: usize) {
        self.window.held.end += count;
    }

    /// Looks at the next record, past notes and frames that were taken back.
    #[inline]
    pub fn front(&mut self) -> Result<Front, Violation> {
        while self.found.is_none() {
            let Some((&header, body)) = self.window.bytes().split_first_chunk() else {
                return Ok(Front::Incomplete);
            };
            let header = Header::decode(header);
            if (LINK_KINDS..NOTE).contains(&header.kind) {
                return Ok(Front::Link(header));
            }
            let is_tentative = header.kind == TENTATIVE;
            let length = header.length.saturating_sub(is_tentative.into());
            if !(1..=self.frame_bytes_max).contains(&length) {
                return Err(Violation::Malformed);
            }
            if body.len() < header.length {
                return Ok(Front::Incomplete);
            }
            if header.kind == NOTE || is_tentative && body[length] == 0 {
                self.window.skip(HEADER_BYTES + header.length);
            } else {
                self.found = Some((length, HEADER_BYTES + header.length));
            }
        }
        Ok(Front::Frame)
    }

    /// The frame that [`front`](Self::front) has found.
    #[inline]
    pub fn frame(&self) -> Option<&[u8]> {
        let (length, _) = self.found?;
        Some(&self.window.bytes()[HEADER_BYTES..][..length])
    }

    /// Discards that frame.
    #[inline]
    pub fn consume(&mut self) {
        if let Some((_, record_bytes)) = self.found.take() {
            self.window.skip(record_bytes);
        }
    }

    /// All that has arrived and has not been discarded.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.window.bytes()
    }

    /// Discards the first `count` of those bytes, which are part of a link's own record.
    #[inline]
    pub fn skip(&mut self, count: usize) {
        self.found = None;
        self.window.skip(count);
    }
}

/// Gathers records until the stream takes them. A *mark* counts its bytes from the first ever.
#[derive(Debug)]
pub struct Outbox<S> {
    window: Window<S>,
    sent: u64,
}

impl<S: AsRef<[u8]> + AsMut<[u8]>> Outbox<S> {
    /// Keeps what has not been sent in `storage`.
    pub fn new(storage: S) -> Self {
        let held = 0..0;
        Self {
            window: Window { storage, held },
            sent: 0,
        }
    }

    /// Whether `count` more bytes fit.
    #[inline]
    pub fn has_room(&self, count: usize) -> bool {
        self.window.storage.as_ref().len() - self.window.held.len() >= count
    }

    /// Lends room for a frame, if it fits with [`OVERHEAD_BYTES`].
    #[inline]
    pub fn lend(&mut self, length: usize) -> Option<&mut [u8]> {
        let room = self.window.room(length + OVERHEAD_BYTES);
        Some(&mut room.get_mut(..length + OVERHEAD_BYTES)?[HEADER_BYTES..][..length])
    }

    /// Adds the frame that was written into the room just lent.
    #[inline]
    pub fn commit(&mut self, length: usize) {
        self.seal(FRAME, length);
    }

    /// Adds that frame so that it can be [taken back](Self::take_back) until its last byte is sent.
    #[inline]
    pub fn commit_tentatively(&mut self, length: usize) {
        self.window.room(0)[HEADER_BYTES + length] = 1;
        self.seal(TENTATIVE, length + 1);
    }

    /// Takes back the tentative frame of `length` bytes that was added last, and is not all sent.
    pub fn take_back(&mut self, length: usize) {
        if self.bytes().len() >= length + OVERHEAD_BYTES {
            self.window.held.end -= length + OVERHEAD_BYTES;
        } else {
            self.clear_byte(self.committed() - 1);
        }
    }

    #[inline]
    fn seal(&mut self, kind: u8, length: usize) {
        self.window.room(0)[..HEADER_BYTES].copy_from_slice(&Header { kind, length }.encode());
        self.window.held.end += HEADER_BYTES + length;
    }

    /// Adds `count` bytes of a link's own record, for the caller to fill.
    ///
    /// # Panics
    ///
    /// If there is no room.
    pub fn append(&mut self, count: usize) -> &mut [u8] {
        assert!(self.window.room(count).len() >= count);
        let start = self.window.held.end;
        self.window.held.end += count;
        &mut self.window.storage.as_mut()[start..][..count]
    }

    /// Zeroes the byte after `mark`, which has not been sent.
    pub fn clear_byte(&mut self, mark: u64) {
        let held = &mut self.window.storage.as_mut()[self.window.held.clone()];
        held[(mark - self.sent) as usize] = 0;
    }

    /// What the stream has yet to take.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.window.bytes()
    }

    /// Notes that the stream has taken the first `count` of those bytes.
    #[inline]
    pub fn advance(&mut self, count: usize) {
        self.window.skip(count);
        self.sent += count as u64;
    }

    /// Forgets those bytes, which the stream will never take.
    pub fn discard(&mut self) {
        self.window.held = 0..0;
    }

    /// The mark up to which the stream has taken the bytes.
    #[inline]
    pub fn sent(&self) -> u64 {
        self.sent
    }

    /// The mark after the last record.
    #[inline]
    pub fn committed(&self) -> u64 {
        self.sent + self.window.held.len() as u64
    }
}
