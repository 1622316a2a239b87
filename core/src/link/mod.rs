//! What the engine asks of a link: ordered frames and, if it can do better, moves.
//!
//! One link serves all its peers, which it knows by their slot ([`Peer::slot`](crate::Peer::slot)).
//! It never sees a tag or a credit. A link with frames alone is complete.

mod loopback;
mod serial;
pub mod stream;

use core::fmt;
use core::ops::Range;
use core::task::Poll;

pub use loopback::Loopback;
pub use serial::{ByteStream, SERIAL_ROOM_BYTES_MIN, SERIAL_TERMS, Serial};

use crate::device::{Device, Obstacle};
use crate::{Cause, RequestId, Time};

/// Every link carries frames of at least this many bytes.
pub const FRAME_BYTES_MIN: usize = 768;

/// The most that a link may say to its other end about one buffer.
pub const TOKEN_BYTES_MAX: usize = 64;

/// What a link says to its other end about a buffer. The engine carries it unread.
pub type Token = heapless::Vec<u8, TOKEN_BYTES_MAX>;

/// The sizes that suit a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    /// The largest frame, at least [`FRAME_BYTES_MIN`].
    pub frame_bytes_max: usize,
    /// The largest message that travels with its envelope, in as many frames as it takes.
    pub small_bytes_max: u32,
}

/// How a message's bytes travel, from the least preferred way to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Method {
    /// With the envelope, before the message is matched.
    Eager,
    /// In frames, once the receiver has granted them.
    Chunks,
    /// Through the link's own buffers, with both sides copying at once.
    Pipelined,
    /// The sender writes into the receiver's buffer.
    Write,
    /// The receiver reads from the sender's buffer.
    Read,
    /// Each side reaches the other's buffer, and they share the one copy.
    Shared,
    /// In chunks through slots of host memory, because one end or both are on a device.
    Staged,
    /// By a NIC, straight from or into device memory.
    Direct,
    /// In chunks through device memory that the sender has exported.
    Outbox,
    /// By one device copy, within one engine.
    Local,
}

impl Method {
    /// Every method, in order of rising preference.
    pub const ALL: [Self; 10] = [
        Self::Eager,
        Self::Chunks,
        Self::Pipelined,
        Self::Write,
        Self::Read,
        Self::Shared,
        Self::Staged,
        Self::Direct,
        Self::Outbox,
        Self::Local,
    ];
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Eager => "eager",
            Self::Chunks => "chunks",
            Self::Pipelined => "pipelined",
            Self::Write => "write",
            Self::Read => "read",
            Self::Shared => "shared",
            Self::Staged => "staged",
            Self::Direct => "direct",
            Self::Outbox => "outbox",
            Self::Local => "local",
        })
    }
}

bitflags::bitflags! {
    /// The methods that a link carries out itself, as moves.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Methods: u8 {
        /// [`Method::Pipelined`].
        const PIPELINED = 1 << Method::Pipelined as u8;
        /// [`Method::Write`].
        const WRITE = 1 << Method::Write as u8;
        /// [`Method::Read`].
        const READ = 1 << Method::Read as u8;
        /// [`Method::Shared`].
        const SHARED = 1 << Method::Shared as u8;
    }
}

impl Methods {
    /// Whether the set holds `method`.
    pub fn has(self, method: Method) -> bool {
        u16::from(self.bits()) & (1 << method as u8) != 0
    }

    /// The most preferred of them, or [`Method::Chunks`], which needs only frames.
    pub(crate) fn best(self) -> Method {
        let mut methods = Method::ALL.into_iter();
        methods.rfind(|&m| self.has(m)).unwrap_or(Method::Chunks)
    }
}

/// How the sender's link could move a buffer. It travels with the announcement.
///
/// The offer of a send that was held back for lack of credit arrives with an empty token, and
/// without [`Methods::READ`] and [`Methods::SHARED`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Offer {
    /// What the sender's end can do.
    pub methods: Methods,
    /// What the receiver's end needs to reach the buffer.
    pub token: Token,
}

/// What a link says to its other end about a buffer that is ready for a [`Method::Direct`] move, such
/// as the port that reaches it. The engine carries it unread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gate(pub u32);

/// One side's part in moving the first `length` bytes of a buffer.
#[derive(Debug)]
pub struct Move<B> {
    /// Names the move in [`Link::abort`] and [`LinkEvent::Moved`].
    pub id: RequestId,
    /// The method that the receiver's engine chose.
    pub method: Method,
    /// Above zero, and within both sides' buffers unless the peer lies.
    pub length: u64,
    /// This side's buffer, in host memory unless the move is direct. The link owns it until the move ends.
    pub buffer: B,
}

/// Something that a link reports once.
#[derive(Debug)]
pub enum LinkEvent<B> {
    /// A move has ended, and nothing touches its buffer any more. A move that did not finish was
    /// aborted by this side's engine, or follows its peer's [`Closed`](Self::Closed) event.
    Moved {
        /// The move's [`Move::id`].
        id: RequestId,
        /// The move's buffer.
        buffer: B,
        /// Whether this side did its whole part. At the receiver, every byte is in the buffer.
        finished: bool,
    },
    /// The connection is over, and no offered buffer is read through it any more.
    ///
    /// Unless this side closed it, every frame that the peer committed has been consumed, and
    /// every move whose bytes had all left the peer has finished. The other moves end after this
    /// event, as soon as their buffers are safe; then the slot may be used again.
    Closed {
        /// The peer's slot.
        slot: u32,
        /// Why. The engine keeps its own cause when it asked for the close.
        cause: Cause,
    },
}

/// Whether a poll left anything to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Work was done or is ready: poll again before sleeping.
    Busy,
    /// Nothing happens until a peer or a device acts, or until the time given.
    Idle {
        /// When to poll again even if nothing has signalled.
        wake_at: Option<Time>,
    },
}

impl Progress {
    /// Idle, with no timer.
    pub const IDLE: Self = Self::Idle { wake_at: None };

    /// The more urgent of two.
    #[inline]
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Busy, _) | (_, Self::Busy) => Self::Busy,
            (Self::Idle { wake_at: a }, Self::Idle { wake_at: b }) => Self::Idle {
                wake_at: a.zip(b).map(|(a, b)| a.min(b)).or(a).or(b),
            },
        }
    }
}

/// What to do with a frame that [`Link::read_each`] has shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Consume it, and go on.
    Next,
    /// Consume it, and stop.
    Last,
    /// Leave it, and stop.
    Leave,
}

/// Carries frames to and from peers, reliably and in order.
///
/// In each poll the engine calls [`poll`](Self::poll), reads frames from each peer that
/// [`next_ready`](Self::next_ready) names, takes every [`next_event`](Self::next_event), and
/// writes. It may also write between polls. No method blocks.
///
/// A move goes: the sender's [`offer`](Self::offer), the receiver's [`methods`](Self::methods)
/// and [`accept`](Self::accept), the sender's [`start`](Self::start), and one
/// [`LinkEvent::Moved`] on each side. Frames and tokens come from the peer and may hold anything;
/// a link that finds one invalid closes the connection with [`Cause::Protocol`].
pub trait Link<B> {
    /// The sizes to use with this link's peers.
    fn terms(&self) -> Terms;

    /// Whether a poll may pass it by, because it has nothing to do or to report.
    fn is_dormant(&self) -> bool {
        false
    }

    /// Whether the peer in `slot` is this very engine.
    fn is_loop(&self, _slot: u32) -> bool {
        false
    }

    /// Does a bounded amount of the link's own work, and starts a round of `next_ready`.
    fn poll(&mut self, now: Time) -> Progress;

    /// Names each peer that may have frames, once a round, until its frames are all consumed.
    fn next_ready(&mut self) -> Option<u32>;

    /// Reports moves and connections that have ended.
    fn next_event(&mut self) -> Option<LinkEvent<B>>;

    /// The oldest unconsumed frame from a peer.
    fn peek(&mut self, slot: u32) -> Option<&[u8]>;

    /// Discards the frame that `peek` has just returned.
    fn consume(&mut self, slot: u32);

    /// Lends room for a frame of exactly `length` bytes, which is above zero. There is none while
    /// the link is full, not yet connected, or closed. Room that is not committed is lent again,
    /// and if it was up to [`FRAME_BYTES_MIN`], then also for any shorter frame.
    fn lend(&mut self, slot: u32, length: usize) -> Option<&mut [u8]>;

    /// Sends the frame that was written into the room just lent.
    fn commit(&mut self, slot: u32, length: usize);

    /// Shows `visit` each frame in turn, and does as it says. A link overrides this only to be faster.
    #[inline(always)]
    fn read_each(&mut self, slot: u32, mut visit: impl FnMut(&[u8]) -> Step)
    where
        Self: Sized,
    {
        while let Some(step) = self.peek(slot).map(&mut visit) {
            if step != Step::Leave {
                self.consume(slot);
            }
            if step != Step::Next {
                break;
            }
        }
    }

    /// Lends room to `fill` and commits it, or says `false`. A link overrides this only to be faster.
    #[inline(always)]
    fn write(&mut self, slot: u32, length: usize, fill: impl FnOnce(&mut [u8])) -> bool
    where
        Self: Sized,
    {
        self.lend(slot, length)
            .map(fill)
            .map(|()| self.commit(slot, length))
            .is_some()
    }

    /// Like [`write`](Self::write), for a frame that leaves this process in the call or never
    /// arrives. A link that gathers frames declines, unless it overrides this.
    #[inline(always)]
    fn write_through(&mut self, slot: u32, length: usize, fill: impl FnOnce(&mut [u8])) -> bool
    where
        Self: Sized,
    {
        !self.gathers() && self.write(slot, length, fill)
    }

    /// Sends the start of `range` of `buffer` in frames that are each `head` and the next bytes, and
    /// says how many of the bytes that was. A link that gathers overrides this only to save copying
    /// them into lent room, which is where the rest goes.
    #[inline(always)]
    fn write_fragments(
        &mut self,
        _slot: u32,
        _head: &[u8],
        _buffer: &B,
        _range: Range<u64>,
    ) -> u64 {
        0
    }

    /// Whether it lets committed frames wait, to write many at once.
    #[inline(always)]
    fn gathers(&self) -> bool {
        false
    }

    /// If committed frames wait in this process to be written together, the mark that
    /// [`flush`](Self::flush) gives once they have all left. Their sends finish only then.
    #[inline(always)]
    fn gathered(&self, _slot: u32) -> Option<u64> {
        None
    }

    /// Writes what it can of the gathered frames, and gives the mark up to which they have left.
    /// Marks only rise during a connection. A poll of the link is not idle while it could write.
    #[inline(always)]
    fn flush(&mut self, _slot: u32) -> u64 {
        u64::MAX
    }

    /// Whether every committed frame would reach the peer if this process ended now.
    fn is_flushed(&self, _slot: u32) -> bool {
        true
    }

    /// Ends a connection, made or not, without the peer's help. Committed frames still reach a
    /// peer that reads on. One [`LinkEvent::Closed`] follows, whoever ended it first.
    fn close(&mut self, slot: u32);

    /// Says how `buffer` could be moved. With a token, the peer may read the buffer from now until
    /// its move ends, it is revoked or the connection closes. An offer may also never be sent.
    fn offer(&mut self, _slot: u32, _buffer: &B) -> Offer {
        Offer::default()
    }

    /// Makes the offer of `buffer` void at once, if the link can, and says whether it could.
    fn revoke(&mut self, _slot: u32, _buffer: &B) -> bool {
        false
    }

    /// The offered methods by which `length` bytes could reach `buffer`.
    fn methods(&self, _slot: u32, _offer: &Offer, _buffer: &B, _length: u64) -> Methods {
        Methods::empty()
    }

    /// Starts the receiver's part of a move, and gives the token for the sender's `start`. A link
    /// that has too many moves under way hands the buffer back, and is asked again in later polls.
    fn accept(&mut self, _slot: u32, part: Move<B>, _offer: &Offer) -> Result<Token, B> {
        Err(part.buffer)
    }

    /// Starts the sender's part of a move, by a method that this link offered. It has room for
    /// whatever the other end accepted, provided that its events are taken after each call, as
    /// the engine does. It hands the buffer back if the token is invalid.
    fn start(&mut self, _slot: u32, part: Move<B>, _token: &Token) -> Result<(), B> {
        Err(part.buffer)
    }

    /// Makes the first `length` bytes of `buffer` ready for a [`Method::Direct`] move. A buffer that
    /// is not in host memory comes with the `device` that [`expose`](Device::expose)s it.
    ///
    /// The engine asks once to choose a path, and again right before the `accept` or the `start` of
    /// such a move. The token of the offer that `accept` is given is then the sender's gate.
    fn gate(
        &mut self,
        _slot: u32,
        _buffer: &B,
        _length: u64,
        _device: Option<&mut dyn Device<B>>,
    ) -> Result<Gate, Obstacle> {
        Err(Obstacle::NoRdma)
    }

    /// Whether bytes can go from a gate of this side to one of the peer's, which may hold anything.
    /// While the link is finding out, it is asked again in each poll.
    fn bridge(&mut self, _slot: u32, _own: Gate, _theirs: Gate) -> Poll<Result<(), Obstacle>> {
        Poll::Ready(Err(Obstacle::NoRdma))
    }

    /// How many of a move's bytes this side knows to have moved.
    fn moved(&self, _slot: u32, _id: RequestId) -> u64 {
        0
    }

    /// Ends a move as soon as its buffer is safe. The other end's move may finish, or wait until
    /// its own engine aborts it.
    fn abort(&mut self, _slot: u32, _id: RequestId) {}
}
