//! The mappable allocator.
//!
//! A process has two arenas, each one sparse memfd that a peer receives once, when it connects. So
//! sharing a buffer takes no system call, and an address says whether it is mappable. Peers can
//! write the arena of data. They can only read the arena of plans, because a plan steers this
//! process's own writes.

use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::ptr::NonNull;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};
use std::sync::{Mutex, MutexGuard, PoisonError};

use range_alloc::RangeAllocator;
use rustix::fs::{FallocateFlags, SealFlags};
use rustix::mm::{MprotectFlags, ProtFlags};
use rustix::process::Resource;

use super::mapping::{ForkGuard, HUGE_PAGE_BYTES, Mapping, create_file};
use crate::Identities;

pub(super) const LINE_BYTES: usize = 64;
/// Blocks of this size or more are whole pages, and go back to the system when they are freed.
pub(super) const LARGE_BYTES: usize = 256 << 10;

pub(crate) struct Arena {
    pub file: OwnedFd,
    mapping: Mapping,
    heap: Mutex<Heap>,
    /// Whether freed pages can be punched out of the file.
    can_release: bool,
}

struct Heap {
    ranges: RangeAllocator<usize>,
    /// The arena is inaccessible from here on, so that `mlockall` does not back it.
    accessible: usize,
    /// The blocks of a page or more, by their addresses.
    identities: Identities,
}

pub(crate) struct Arenas {
    pub data: Arena,
    pub plans: Arena,
    guard: ForkGuard,
}

impl Arenas {
    /// This process's arenas. A forked child leaves its parent's alone, and makes its own.
    pub fn get() -> io::Result<&'static Self> {
        // No lock, since a fork could leave it held.
        static CURRENT: AtomicPtr<Arenas> = AtomicPtr::new(std::ptr::null_mut());
        let current = CURRENT.load(Acquire);
        // SAFETY: what is published is never freed.
        if let Some(arenas) = unsafe { current.as_ref() }.filter(|it| !it.guard.is_child()) {
            return Ok(arenas);
        }
        let made = Box::into_raw(Box::new(Self::new()?));
        if CURRENT
            .compare_exchange(current, made, AcqRel, Acquire)
            .is_err()
        {
            // SAFETY: another thread won, so this box was never published.
            drop(unsafe { Box::from_raw(made) });
        }
        Self::get()
    }

    fn new() -> io::Result<Self> {
        let system = rustix::system::sysinfo();
        let limit = |resource| {
            rustix::process::getrlimit(resource)
                .current
                .unwrap_or(u64::MAX)
        };
        // Twice the memory leaves room for fragmentation, and costs only addresses.
        let bytes = (2 * system.totalram * u64::from(system.mem_unit))
            .min(limit(Resource::As) / 4)
            .min(limit(Resource::Fsize)) as usize;
        Ok(Self {
            data: Arena::new("tensorway-data", bytes, SealFlags::empty())?,
            plans: Arena::new("tensorway-plans", bytes / 16, SealFlags::FUTURE_WRITE)?,
            guard: ForkGuard::new()?,
        })
    }

    /// Frees a block of one of the arenas, unless it belongs to a parent process.
    pub(super) fn free(&self, arena: &Arena, start: NonNull<u8>, bytes: usize) {
        if !self.guard.is_child() {
            arena.free(start, bytes);
        }
    }
}

impl Arena {
    fn new(name: &str, bytes: usize, seals: SealFlags) -> io::Result<Self> {
        let bytes = bytes - bytes % HUGE_PAGE_BYTES;
        if bytes == 0 {
            return Err(io::Error::other(
                "the limit on file size or on addresses (ulimit -f, -v) is too low",
            ));
        }
        let file = create_file(name, bytes)?;
        let mapping = Mapping::shared(&file, bytes, ProtFlags::empty())?;
        rustix::fs::fcntl_add_seals(&file, seals | SealFlags::SEAL)?;
        let heap = Mutex::new(Heap {
            ranges: RangeAllocator::new(0..bytes),
            accessible: 0,
            identities: Identities::new(),
        });
        Ok(Self {
            file,
            mapping,
            heap,
            can_release: seals.is_empty(),
        })
    }

    pub fn address(&self) -> u64 {
        self.mapping.start.addr() as u64
    }

    #[inline]
    pub fn contains(&self, start: *const u8, bytes: usize) -> bool {
        let offset = start.addr().wrapping_sub(self.mapping.start.addr());
        offset < self.mapping.bytes && bytes <= self.mapping.bytes - offset
    }

    fn heap(&self) -> MutexGuard<'_, Heap> {
        self.heap.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The range that a block of `bytes` takes is this long, and aligned to that.
    fn footprint(bytes: usize) -> (usize, usize) {
        let page = rustix::param::page_size();
        let unit = if bytes >= page { page } else { LINE_BYTES };
        (
            bytes.max(1).next_multiple_of(unit),
            if bytes >= HUGE_PAGE_BYTES {
                HUGE_PAGE_BYTES
            } else {
                unit
            },
        )
    }

    /// A block of unspecified bytes, and whether they are known to be zero.
    pub fn allocate(&self, bytes: usize) -> io::Result<(NonNull<u8>, bool)> {
        let exhausted = || {
            let message = format!("no room for {bytes} bytes of mappable memory");
            io::Error::new(io::ErrorKind::OutOfMemory, message)
        };
        // The arena is twice the machine's memory, and backing more than there is would be fatal.
        if bytes > self.mapping.bytes / 2 {
            return Err(exhausted());
        }
        let (length, alignment) = Self::footprint(bytes);
        let mut heap = self.heap();
        let range = heap
            .ranges
            .allocate_range_aligned(length, alignment)
            .map_err(|_| exhausted())?;
        let is_fresh = range.start >= heap.accessible;
        if range.end > heap.accessible {
            let accessible = range.end.next_multiple_of(HUGE_PAGE_BYTES);
            let access = MprotectFlags::READ | MprotectFlags::WRITE;
            // SAFETY: the range is within the mapping, and only gains access.
            let opened =
                unsafe { rustix::mm::mprotect(self.mapping.start.cast(), accessible, access) };
            opened.inspect_err(|_| heap.ranges.free_range(range.clone()))?;
            heap.accessible = accessible;
        }
        if self.can_release && bytes >= rustix::param::page_size() {
            let base = self.mapping.start.addr();
            heap.identities.insert(base + range.start..base + range.end);
        }
        drop(heap);
        let start =
            NonNull::new(self.mapping.start.wrapping_add(range.start)).ok_or_else(exhausted)?;
        let is_zero = is_fresh || self.release(range);
        Ok((start, is_zero))
    }

    /// Frees a block that `allocate` gave for `bytes`.
    pub fn free(&self, start: NonNull<u8>, bytes: usize) {
        let offset = start.addr().get() - self.mapping.start.addr();
        let range = offset..offset + Self::footprint(bytes).0;
        self.release(range.clone());
        let mut heap = self.heap();
        heap.identities.remove(start.addr().get());
        heap.ranges.free_range(range);
    }

    /// Gives a large range's pages back to the system, and says whether it did.
    fn release(&self, range: Range<usize>) -> bool {
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        self.can_release
            && range.len() >= LARGE_BYTES
            && rustix::fs::fallocate(&self.file, punch, range.start as u64, range.len() as u64)
                .is_ok()
    }
}

/// The addresses and the identity of the block of mappable memory that holds `address`, if it is
/// at least a page long.
pub fn identify(address: usize) -> Option<(Range<usize>, u64)> {
    let data = &Arenas::get().ok()?.data;
    let is_mappable = data.contains(std::ptr::without_provenance(address), 1);
    is_mappable.then(|| data.heap().identities.find(address))?
}
