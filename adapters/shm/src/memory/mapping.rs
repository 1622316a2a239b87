//! Sealed memfds and their mappings.

use std::io;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{MemfdFlags, SealFlags};
use rustix::mm::{Advice, MapFlags, MremapFlags, ProtFlags};

use crate::sync::Span;

/// With these, no holder of the file can make another's access fault.
pub(super) const FIXED_SIZE: SealFlags = SealFlags::SHRINK.union(SealFlags::GROW);
pub(super) const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

pub(super) const HUGE_PAGE_BYTES: usize = 2 << 20;

/// Asks for huge pages in a table, past its first few hundred kilobytes. Deep queues are looked up
/// at random, and would miss the TLB each time; shallow ones stay as cheap as they were.
pub fn prefer_huge_pages<T>(table: &mut [MaybeUninit<T>]) {
    let Range { start, end } = table.as_mut_ptr_range();
    let first = start
        .cast::<u8>()
        .map_addr(|start| (start + (256 << 10)).next_multiple_of(HUGE_PAGE_BYTES));
    let bytes = end.addr().saturating_sub(first.addr()) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
    // SAFETY: the range is within the table, and the advice changes no contents.
    let _ = unsafe { rustix::mm::madvise(first.cast(), bytes, Advice::LinuxHugepage) };
}

/// Fails unless the process can allocate `bytes`, and a megabyte of small things besides. An
/// allocation that failed would abort it.
pub fn check_room(bytes: u64) -> io::Result<()> {
    let bytes = usize::try_from(bytes.saturating_add(1 << 20)).unwrap_or(usize::MAX);
    let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
    // SAFETY: the kernel chooses the address, so nothing is replaced.
    let start = unsafe { rustix::mm::mmap_anonymous(null_mut(), bytes, READ_WRITE, flags) }?.cast();
    drop(Mapping { start, bytes });
    Ok(())
}

/// A file of `bytes` zeros, none of them backed yet.
pub(super) fn create_file(name: &str, bytes: usize) -> io::Result<OwnedFd> {
    let file = rustix::fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    rustix::fs::ftruncate(&file, bytes as u64)?;
    rustix::fs::fcntl_add_seals(&file, FIXED_SIZE)?;
    Ok(file)
}

/// The size of a peer's file, which must be sealed at that size.
pub(super) fn sealed_bytes(file: impl AsFd) -> io::Result<usize> {
    if !rustix::fs::fcntl_get_seals(&file)?.contains(FIXED_SIZE) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    Ok(rustix::fs::fstat(&file)?.st_size as usize)
}

pub(super) struct Mapping {
    pub start: *mut u8,
    pub bytes: usize,
}

// SAFETY: a mapping belongs to the process, not to a thread, and this type never accesses it.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Addresses with no memory behind them. They start at a huge page, as a file's offsets do, or
    /// the file's huge pages could not be mapped as such.
    fn reserve(bytes: usize) -> io::Result<Self> {
        let bytes = bytes.next_multiple_of(rustix::param::page_size());
        let (access, flags) = (ProtFlags::empty(), MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let wide: *mut u8 = unsafe {
            rustix::mm::mmap_anonymous(null_mut(), bytes + HUGE_PAGE_BYTES, access, flags)
        }?
        .cast();
        let before = wide.align_offset(HUGE_PAGE_BYTES);
        let start = wide.wrapping_add(before);
        drop(Self {
            start: wide,
            bytes: before,
        });
        drop(Self {
            start: start.wrapping_add(bytes),
            bytes: HUGE_PAGE_BYTES - before,
        });
        Ok(Self { start, bytes })
    }

    pub fn shared(file: impl AsFd, bytes: usize, access: ProtFlags) -> io::Result<Self> {
        // A failure may already have freed the reserved addresses, so they are not unmapped then.
        let reserved = ManuallyDrop::new(Self::reserve(bytes)?);
        let (start, flags) = (reserved.start.cast(), MapFlags::SHARED | MapFlags::FIXED);
        // SAFETY: it replaces only the addresses just reserved.
        unsafe { rustix::mm::mmap(start, bytes, access, flags, file, 0) }?;
        let mapping = Self {
            start: start.cast(),
            bytes,
        };
        // A core dump would make the kernel back every page of a sparse file.
        // SAFETY: the advice changes no contents.
        unsafe { rustix::mm::madvise(start, bytes, Advice::LinuxDontDump) }?;

        Ok(mapping)
    }

    /// Maps more of the file, elsewhere.
    pub fn grow(&mut self, bytes: usize) -> io::Result<()> {
        let larger = ManuallyDrop::new(Self::reserve(bytes)?);
        let (from, to) = (self.start.cast(), larger.start.cast());
        // SAFETY: it replaces only the addresses just reserved, and `&mut self` means that nothing
        // borrows from the old ones.
        unsafe { rustix::mm::mremap_fixed(from, self.bytes, bytes, MremapFlags::MAYMOVE, to) }?;
        (self.start, self.bytes) = (larger.start, bytes);
        Ok(())
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this mapping, and nothing borrows from it any more.
        let _ = unsafe { rustix::mm::munmap(self.start.cast(), self.bytes) };
    }
}

/// Memory that another process reads and writes too.
pub(crate) struct Segment(Mapping);

impl Segment {
    pub fn create(name: &str, bytes: usize) -> io::Result<(Self, OwnedFd)> {
        let file = create_file(name, bytes)?;
        rustix::fs::fcntl_add_seals(&file, SealFlags::SEAL)?;
        Ok((Self::open(&file, bytes)?, file))
    }

    pub fn open(file: &OwnedFd, bytes: usize) -> io::Result<Self> {
        if sealed_bytes(file)? != bytes {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Mapping::shared(file, bytes, READ_WRITE).map(Self)
    }

    #[inline(always)]
    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is aligned, cannot shrink, and lives as long as `self`. Atomics may
        // change at any time.
        unsafe { std::slice::from_raw_parts(self.0.start.cast(), self.0.bytes / 8) }
    }

    #[inline(always)]
    fn start_of(&self, Span { offset, length }: Span) -> *mut u8 {
        assert!(offset <= self.0.bytes && length <= self.0.bytes - offset);
        self.0.start.wrapping_add(offset)
    }

    /// Starts to take a cache line from the peer, so that a later store does not wait for it.
    #[inline(always)]
    pub fn prefetch_to_write(&self, offset: usize) {
        super::copy::prefetch_to_write(self.0.start.wrapping_add(offset));
    }

    /// Starts to fetch a cache line, and leaves the peer its copy.
    #[inline(always)]
    pub fn prefetch_to_read(&self, offset: usize) {
        super::copy::prefetch_to_read(self.0.start.wrapping_add(offset));
    }

    /// A frame that the peer has published.
    #[inline(always)]
    pub fn bytes(&self, span: Span) -> &[u8] {
        // SAFETY: the span is in bounds, and the ring's protocol keeps a correct peer out of it. A
        // faulty peer can change the bytes, so readers copy each field out before they check it.
        unsafe { std::slice::from_raw_parts(self.start_of(span), span.length) }
    }

    /// Room that the peer has given back.
    #[inline(always)]
    pub fn bytes_mut(&mut self, span: Span) -> &mut [u8] {
        // SAFETY: as for `bytes`; this side only writes to it.
        unsafe { std::slice::from_raw_parts_mut(self.start_of(span), span.length) }
    }
}

/// Tells a forked child from its parent in one load: the kernel zeroes its page in a child.
pub(crate) struct ForkGuard(Segment);

impl ForkGuard {
    pub fn new() -> io::Result<Self> {
        let bytes = rustix::param::page_size();
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unsafe {
            rustix::mm::mmap_anonymous(null_mut(), bytes, READ_WRITE, MapFlags::PRIVATE)
        }?;
        let page = Segment(Mapping {
            start: start.cast(),
            bytes,
        });
        // SAFETY: the page is this guard's alone, and is read only as an atomic.
        unsafe { rustix::mm::madvise(start, bytes, Advice::LinuxWipeOnFork) }?;
        page.words()[0].store(1, Relaxed);
        Ok(Self(page))
    }

    #[inline(always)]
    pub fn is_child(&self) -> bool {
        // SAFETY: the page is aligned, lives as long as `self`, and is only used as an atomic.
        unsafe { AtomicU64::from_ptr(self.0.0.start.cast()) }.load(Relaxed) == 0
    }
}
