//! A slice in the arena of data.

use std::io;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use bytemuck::Pod;
use rustix::mm::Advice;

use super::arena::{Arenas, LARGE_BYTES, LINE_BYTES};
use super::mapping::HUGE_PAGE_BYTES;

/// A slice in memory that peers on this host can map.
///
/// Between two such buffers a large message is copied once, by both processes together. Any
/// connected peer can read and write all of a process's mappable memory, and a forked child shares
/// it with its parent.
pub struct Mappable<T> {
    start: NonNull<T>,
    len: usize,
    arenas: &'static Arenas,
}

// SAFETY: it owns its elements, as a `Box<[T]>` does.
unsafe impl<T: Send> Send for Mappable<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Mappable<T> {}

impl<T: Pod> Mappable<T> {
    /// `len` zeros. Their pages are backed now, so that no transfer waits for that.
    pub fn zeroed(len: usize) -> io::Result<Self> {
        const { assert!(align_of::<T>() <= LINE_BYTES) };
        let (arenas, bytes) = (Arenas::get()?, len.saturating_mul(size_of::<T>()));
        let (start, is_zero) = arenas.data.allocate(bytes)?;
        let slice = Self {
            start: start.cast(),
            len,
            arenas,
        };
        if bytes >= LARGE_BYTES {
            // SAFETY: the block is whole pages of ours, and nothing uses it yet.
            unsafe { back(start.as_ptr(), bytes) }?;
        }
        if !is_zero {
            // SAFETY: the block is ours, and `bytes` long.
            unsafe { start.write_bytes(0, bytes) };
        }
        Ok(slice)
    }

    /// A copy of `elements`.
    pub fn from_slice(elements: &[T]) -> io::Result<Self> {
        let mut slice = Self::zeroed(elements.len())?;
        slice.copy_from_slice(elements);
        Ok(slice)
    }
}

impl<T> Deref for Mappable<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the block is ours and aligned, and only `Pod` elements can be allocated.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl<T> DerefMut for Mappable<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as for `deref`. A peer writes only while a receive owns this value.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl<T: Pod> AsRef<[u8]> for Mappable<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }
}

impl<T> Drop for Mappable<T> {
    fn drop(&mut self) {
        self.arenas.free(
            &self.arenas.data,
            self.start.cast(),
            self.len * size_of::<T>(),
        );
    }
}

impl<T> std::fmt::Debug for Mappable<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Mappable<{}>[{}]", std::any::type_name::<T>(), self.len)
    }
}

/// Backs a block, with huge pages where the kernel has them: scattered pages would otherwise miss
/// the TLB in both processes.
///
/// # Safety
///
/// The block is whole pages of an arena, and starts at a huge page if it is as long as one.
unsafe fn back(start: *mut u8, bytes: usize) -> io::Result<()> {
    const MADV_COLLAPSE: libc::c_int = 25;
    // SAFETY: the caller's; neither advice changes any contents.
    let populate = |start: *mut u8, bytes| match unsafe {
        rustix::mm::madvise(start.cast(), bytes, Advice::LinuxPopulateWrite)
    } {
        // An old kernel backs pages as they are used.
        Err(rustix::io::Errno::INVAL) => Ok(()),
        populated => populated,
    };
    // SAFETY: as above.
    let _ = unsafe { rustix::mm::madvise(start.cast(), bytes, Advice::LinuxHugepage) };
    for huge in
        (0..bytes / HUGE_PAGE_BYTES).map(|index| start.wrapping_add(index * HUGE_PAGE_BYTES))
    {
        // A collapse needs one page to start from, and fills in the rest.
        populate(huge, 1)?;
        // SAFETY: as above.
        if unsafe { libc::madvise(huge.cast(), HUGE_PAGE_BYTES, MADV_COLLAPSE) } != 0 {
            break;
        }
    }
    Ok(populate(start, bytes)?)
}
