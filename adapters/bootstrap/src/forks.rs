//! Sockets that a forked child does not keep.
//!
//! A peer learns of a death when the last descriptor of the socket closes, so a child that kept its
//! copy would hide its parent's.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

/// Linux's default ceiling on descriptor numbers.
const DESCRIPTORS_MAX: usize = 1 << 20;

/// A bit for each descriptor that is a [`Socket`]. A fork handler can take no lock.
static HELD: [AtomicU64; DESCRIPTORS_MAX / 64] = [const { AtomicU64::new(0) }; _];
static WORDS_USED: AtomicUsize = AtomicUsize::new(0);
static FORKS: AtomicU32 = AtomicU32::new(0);
/// What a child gets in each socket's place, so that the number stays its owner's.
static PLACEHOLDER: OnceLock<OwnedFd> = OnceLock::new();

extern "C" fn after_fork_in_child() {
    FORKS.fetch_add(1, Relaxed);
    let Some(placeholder) = PLACEHOLDER.get() else {
        return;
    };
    for (index, word) in HELD[..WORDS_USED.load(SeqCst)].iter().enumerate() {
        let mut bits = word.load(SeqCst);
        while bits != 0 {
            let number = index as i32 * 64 + bits.trailing_zeros() as i32;
            // SAFETY: a `Socket` owns the number, and still owns an open descriptor afterwards.
            unsafe { libc::dup3(placeholder.as_raw_fd(), number, libc::O_CLOEXEC) };
            bits &= bits - 1;
        }
    }
}

/// Tells the process that made it from that process's forked children.
#[derive(Clone, Copy)]
pub struct Lineage(u32);

impl Lineage {
    /// This process's. From the first call on, a forked child keeps no [`Socket`].
    pub fn new() -> io::Result<Self> {
        static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
        // A failure is not kept, because a shortage of descriptors or of memory may pass.
        if PLACEHOLDER.get().is_none() {
            let flags = rustix::event::EventfdFlags::CLOEXEC;
            let _ = PLACEHOLDER.set(rustix::event::eventfd(0, flags)?);
        }
        if !IS_INSTALLED.load(SeqCst) {
            // SAFETY: the handler uses only atomics and a call that is safe after a fork. If two
            // threads install it at once, running it twice does no harm.
            match unsafe { libc::pthread_atfork(None, None, Some(after_fork_in_child)) } {
                0 => IS_INSTALLED.store(true, SeqCst),
                number => return Err(io::Error::from_raw_os_error(number)),
            }
        }
        Ok(Self(FORKS.load(Relaxed)))
    }

    /// Whether this process is a forked child of the one that made it.
    #[inline(always)]
    pub fn is_child(self) -> bool {
        FORKS.load(Relaxed) != self.0
    }
}

/// A socket that a forked child does not keep, once the process has made a [`Lineage`].
#[derive(Debug)]
pub struct Socket {
    /// First, so that it is dropped while the number is still this socket's.
    _entry: Entry,
    descriptor: OwnedFd,
}

/// A bit in `HELD`, by its word and its mask.
#[derive(Debug)]
struct Entry(Option<(usize, u64)>);

impl From<OwnedFd> for Socket {
    fn from(descriptor: OwnedFd) -> Self {
        let number = descriptor.as_raw_fd() as usize;
        let place = (number < DESCRIPTORS_MAX).then_some((number / 64, 1 << (number % 64)));
        if let Some((index, bit)) = place {
            WORDS_USED.fetch_max(index + 1, SeqCst);
            HELD[index].fetch_or(bit, SeqCst);
        }
        Self {
            _entry: Entry(place),
            descriptor,
        }
    }
}

impl From<Socket> for OwnedFd {
    fn from(socket: Socket) -> Self {
        socket.descriptor
    }
}

impl AsFd for Socket {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        if let Some((index, bit)) = self.0 {
            HELD[index].fetch_and(!bit, SeqCst);
        }
    }
}
