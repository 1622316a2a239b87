//! The suite's only unsafe code.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::process::Pid;
use tensorway::{Memory, Region};

use super::{Held, Outcome};

// SAFETY: each variant's own region is valid while it is only moved.
unsafe impl Memory for Held {
    unsafe fn region(&mut self) -> Region {
        // SAFETY: the caller's.
        unsafe {
            match self {
                Self::Ordinary(bytes) => bytes.region(),
                Self::Mappable(bytes) => bytes.region(),
            }
        }
    }
}

/// Runs `child` in a forked copy of this process, on its copy of `state`.
pub fn fork<T>(state: T, child: impl FnOnce(T) -> Outcome) -> (T, Pid) {
    // SAFETY: a rank has one thread, so the copy holds no lock.
    let id = unsafe { libc::fork() };
    assert!(id >= 0, "fork failed");
    if let Some(id) = Pid::from_raw(id) {
        return (state, id);
    }
    let outcome = catch_unwind(AssertUnwindSafe(|| child(state).unwrap()));
    std::process::exit(outcome.is_err().into())
}

/// Anonymous memory whose pages can be replaced by others at the same addresses.
#[cfg(feature = "verbs")]
pub struct Pages {
    bytes: &'static mut [u8],
    registration: Option<tensorway::Registration>,
}

#[cfg(feature = "verbs")]
impl Pages {
    /// Zeros, with no registration.
    pub fn new(length: usize) -> Self {
        let bytes = Self::map(std::ptr::null_mut(), length, rustix::mm::MapFlags::empty());
        let registration = None;
        Self {
            bytes,
            registration,
        }
    }

    fn map(at: *mut u8, length: usize, flags: rustix::mm::MapFlags) -> &'static mut [u8] {
        use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
        let (access, flags) = (
            ProtFlags::READ | ProtFlags::WRITE,
            flags | MapFlags::PRIVATE,
        );
        // SAFETY: the addresses are new, or are the caller's own. They are never unmapped.
        unsafe {
            let start = mmap_anonymous(at.cast(), length, access, flags).unwrap();
            std::slice::from_raw_parts_mut(start.cast(), length)
        }
    }

    /// Gives it fresh pages, which hold zeros.
    pub fn replace(&mut self, is_registered: bool) -> &mut [u8] {
        self.registration = None;
        let (start, length) = (self.bytes.as_mut_ptr(), self.bytes.len());
        self.bytes = Self::map(start, length, rustix::mm::MapFlags::FIXED);
        // SAFETY: it ends before the pages are replaced.
        let register = || unsafe { tensorway::Registration::new(start, length) }.unwrap();
        self.registration = is_registered.then(register);
        self.bytes
    }
}

/// Zeros with a registration, which a test drops while a request has them.
#[cfg(feature = "verbs")]
pub fn registered_zeros(length: usize) -> (Vec<u8>, tensorway::Registration) {
    let bytes = vec![0; length];
    // SAFETY: the test ends it before the vector is freed.
    let registration = unsafe { tensorway::Registration::new(bytes.as_ptr(), length) };
    (bytes, registration.unwrap())
}
