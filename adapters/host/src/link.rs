//! Links that a program brings itself. See [`Endpoint::add_link`](crate::Endpoint::add_link).

use std::any::Any;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

/// How a link with moves reads and writes the [`Buffer`]s that it is given.
pub use tensorway_core::Buffer as Contents;
pub use tensorway_core::Time;
pub use tensorway_core::link::{
    FRAME_BYTES_MIN, Link, LinkEvent, Methods, Move, Offer, Progress, Terms, Token,
};

use crate::{Buffer, MemoryKind, Method, RequestId};

/// How long a sleep lasts at most, while a link has no descriptor that could end it.
const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// A [`Link`] from outside this crate, with what an endpoint needs to sleep on it and report on it.
/// It is offered no [`Method::Direct`] move, so device memory is staged over it.
///
/// # Safety
///
/// Each move hands back the very buffer that it was given, which may be a borrowed slice. A link
/// with frames alone is given none, and has nothing to uphold.
#[allow(unsafe_code)]
pub unsafe trait ForeignLink: Link<Buffer> + Any + Send {
    /// What [`Paths::link`](crate::Paths::link) says.
    fn name(&self) -> &'static str {
        "foreign"
    }

    /// A descriptor that is readable when a sleeping endpoint should poll. It is asked for once,
    /// and stays open as long as the link. With none, sleeps end every millisecond.
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Arms the descriptor for frames, for room that was refused, and for losses. One more poll
    /// follows before the sleep, so nothing that came earlier is missed.
    fn prepare_sleep(&mut self) {}

    /// The method that large messages take between two kinds of memory, for the path report.
    fn method(&self, _slot: u32, _from: MemoryKind, _to: MemoryKind) -> Method {
        Method::Chunks
    }
}

/// Which of an endpoint's foreign links. They count from 0, in the order in which they were added.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkIndex(pub u32);

/// Keeps the dynamic calls out of line, so that the built-in links' code does not grow by them.
pub(crate) struct Foreign {
    pub link: Box<dyn ForeignLink>,
    has_descriptor: bool,
    /// The timer that its last poll asked for.
    timer: Option<Duration>,
}

impl Foreign {
    pub fn new(link: Box<dyn ForeignLink>) -> Self {
        Self {
            has_descriptor: link.descriptor().is_some(),
            link,
            timer: None,
        }
    }

    pub fn wake_at(&self) -> Option<Instant> {
        let interval = (!self.has_descriptor).then_some(POLL_INTERVAL);
        let sleep = self.timer.into_iter().chain(interval).min()?;
        Instant::now().checked_add(sleep)
    }
}

macro_rules! out_of_line {
    ($(fn $method:ident($this:ident: $receiver:ty $(, $name:ident: $type:ty)*) $(-> $result:ty)?;)*) => {$(
        #[cold]
        #[inline(never)]
        fn $method($this: $receiver $(, $name: $type)*) $(-> $result)? {
            $this.link.$method($($name),*)
        }
    )*};
}

impl Link<Buffer> for Foreign {
    #[cold]
    #[inline(never)]
    fn poll(&mut self, now: Time) -> Progress {
        let progress = self.link.poll(now);
        self.timer = match progress {
            Progress::Idle { wake_at } => {
                wake_at.map(|time| Duration::from_nanos(time.0.saturating_sub(now.0)))
            }
            Progress::Busy => None,
        };
        progress
    }

    out_of_line! {
        fn terms(self: &Self) -> Terms;
        fn is_loop(self: &Self, slot: u32) -> bool;
        fn next_ready(self: &mut Self) -> Option<u32>;
        fn next_event(self: &mut Self) -> Option<LinkEvent<Buffer>>;
        fn peek(self: &mut Self, slot: u32) -> Option<&[u8]>;
        fn consume(self: &mut Self, slot: u32);
        fn lend(self: &mut Self, slot: u32, length: usize) -> Option<&mut [u8]>;
        fn commit(self: &mut Self, slot: u32, length: usize);
        fn write_fragments(self: &mut Self, slot: u32, head: &[u8], buffer: &Buffer, range: Range<u64>) -> u64;
        fn gathers(self: &Self) -> bool;
        fn gathered(self: &Self, slot: u32) -> Option<u64>;
        fn flush(self: &mut Self, slot: u32) -> u64;
        fn is_flushed(self: &Self, slot: u32) -> bool;
        fn close(self: &mut Self, slot: u32);
        fn offer(self: &mut Self, slot: u32, buffer: &Buffer) -> Offer;
        fn revoke(self: &mut Self, slot: u32, buffer: &Buffer) -> bool;
        fn methods(self: &Self, slot: u32, offer: &Offer, buffer: &Buffer, length: u64) -> Methods;
        fn accept(self: &mut Self, slot: u32, part: Move<Buffer>, offer: &Offer) -> Result<Token, Buffer>;
        fn start(self: &mut Self, slot: u32, part: Move<Buffer>, token: &Token) -> Result<(), Buffer>;
        fn moved(self: &Self, slot: u32, id: RequestId) -> u64;
        fn abort(self: &mut Self, slot: u32, id: RequestId);
    }
}
