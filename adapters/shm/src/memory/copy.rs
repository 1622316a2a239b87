//! Copy loops for contiguous and evenly spaced runs. On x86-64 the vector code is chosen at run
//! time, and other processors use `memcpy`.

/// How a copy writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stores {
    Cached,
    /// Past the caches, for more data than they hold.
    Streaming,
}

pub(super) use vector::{finish, prefetch_to_read, prefetch_to_write, stream};

/// From this length a string move beats vector stores into lines that another core has read.
const STRING_BYTES_MIN: usize = 2048;
/// Up to this length a loop fetches another core's lines sooner than a string move does.
const LOOP_BYTES_MAX: usize = 16 << 10;
/// Shorter runs are not worth aligning for streaming stores.
pub(super) const STREAM_BYTES_MIN: usize = 512;

/// Starts to bring `bytes` from `start` into the cache. Any address is harmless.
#[inline(always)]
pub fn prefetch(start: *const u8, bytes: usize) {
    let last = bytes.saturating_sub(1);
    for offset in (0..last).step_by(64).chain([last]) {
        prefetch_to_write(start.wrapping_add(offset));
    }
}

/// The instructions that large copies use on this processor.
pub fn copy_kernel() -> &'static str {
    vector::name()
}

/// `copy_from_slice`, tuned for the lengths of messages and for lines that another core has.
#[inline(always)]
pub fn copy_bytes(into: &mut [u8], from: &[u8]) {
    assert_eq!(into.len(), from.len());
    // SAFETY: they are slices of that length, and one is exclusive.
    unsafe { copy(into.as_mut_ptr(), from.as_ptr(), from.len()) }
}

/// # Safety
///
/// Both ranges are valid, and apart.
#[inline(always)]
pub(super) unsafe fn copy(to: *mut u8, from: *const u8, bytes: usize) {
    // SAFETY: the caller's.
    unsafe {
        match bytes {
            8..=16 => ends::<8>(to, from, bytes),
            4..8 => ends::<4>(to, from, bytes),
            17..=32 => ends::<16>(to, from, bytes),
            33..=64 => ends::<32>(to, from, bytes),
            STRING_BYTES_MIN.. => vector::copy_lines(to, from, bytes),
            _ => to.copy_from_nonoverlapping(from, bytes),
        }
    }
}

/// Covers `N..=2 * N` bytes with two moves, which saves a call.
#[inline(always)]
unsafe fn ends<const N: usize>(to: *mut u8, from: *const u8, bytes: usize) {
    // SAFETY: both moves are within the caller's ranges.
    unsafe {
        to.copy_from_nonoverlapping(from, N);
        to.add(bytes - N)
            .copy_from_nonoverlapping(from.add(bytes - N), N);
    }
}

/// Copies `count` runs, given each side's first address and stride. The way to copy one is chosen
/// once, so that the loads of many short runs are under way together.
///
/// # Safety
///
/// As for [`copy`], for each run.
#[inline(never)]
pub(super) unsafe fn copy_grid(
    to: (*mut u8, usize),
    from: (*const u8, usize),
    bytes: usize,
    count: usize,
) {
    let runs = (0..count).map(|index| {
        (
            to.0.wrapping_add(index.wrapping_mul(to.1)),
            from.0.wrapping_add(index.wrapping_mul(from.1)),
        )
    });
    // SAFETY: the caller's.
    unsafe {
        match bytes {
            1 => runs.for_each(|(to, from)| to.copy_from_nonoverlapping(from, 1)),
            2..=4 => runs.for_each(|(to, from)| ends::<2>(to, from, bytes)),
            5..=8 => runs.for_each(|(to, from)| ends::<4>(to, from, bytes)),
            9..=16 => runs.for_each(|(to, from)| ends::<8>(to, from, bytes)),
            17..=32 => runs.for_each(|(to, from)| ends::<16>(to, from, bytes)),
            33..=64 => runs.for_each(|(to, from)| ends::<32>(to, from, bytes)),
            65..=128 => runs.for_each(|(to, from)| ends::<64>(to, from, bytes)),
            _ => runs.for_each(|(to, from)| copy(to, from, bytes)),
        }
    }
}

/// [`copy`], from lines that another core has just written.
///
/// # Safety
///
/// As for [`copy`].
#[inline(always)]
pub(super) unsafe fn copy_arrived(to: *mut u8, from: *const u8, bytes: usize) {
    // SAFETY: the caller's.
    unsafe {
        match bytes {
            STRING_BYTES_MIN..=LOOP_BYTES_MAX => vector::load_lines(to, from, bytes),
            _ => copy(to, from, bytes),
        }
    }
}

/// Has `gather` put together each part of `into` in the nearest cache, and streams it from there.
pub(super) fn stream_through(into: &mut [u8], mut gather: impl FnMut(usize, &mut [u8])) {
    const PART_BYTES: usize = 4096;
    let mut scratch = [0; PART_BYTES];
    for (index, part) in into.chunks_mut(PART_BYTES).enumerate() {
        let scratch = &mut scratch[..part.len()];
        gather(index * PART_BYTES, scratch);
        if part.len() < STREAM_BYTES_MIN {
            part.copy_from_slice(scratch);
        } else {
            // SAFETY: they are separate slices of that length.
            unsafe {
                vector::stream(
                    part.as_mut_ptr(),
                    scratch.as_ptr(),
                    part.len(),
                    scratch.as_ptr(),
                )
            };
        }
    }
    vector::finish();
}

#[cfg(target_arch = "x86_64")]
mod vector {
    use std::arch::x86_64::*;

    const LINE: usize = 64;
    /// The processor's own prefetcher stops at each page, and cannot know where the next run is.
    const AHEAD: usize = 4096;

    pub fn name() -> &'static str {
        if is_x86_feature_detected!("avx512f") {
            "AVX-512"
        } else {
            "SSE2"
        }
    }

    /// Copies with streaming stores, and prefetches the run at `next` as this one ends.
    pub unsafe fn stream(to: *mut u8, from: *const u8, bytes: usize, next: *const u8) {
        let head = to.align_offset(LINE);
        let (body, tail) = ((bytes - head) / LINE * LINE, (bytes - head) % LINE);
        // SAFETY: the three parts make up the caller's ranges, and the body's target is aligned.
        unsafe {
            if head + tail > 0 {
                super::copy(to, from, head);
                super::copy(to.add(head + body), from.add(head + body), tail);
            }
            if is_x86_feature_detected!("avx512f") {
                stream_wide(to.add(head), from.add(head), body, next);
            } else {
                for_each_line(from.add(head), body, next, |at| {
                    for at in (head + at..).step_by(16).take(LINE / 16) {
                        _mm_stream_si128(to.add(at).cast(), _mm_loadu_si128(from.add(at).cast()));
                    }
                });
            }
        }
    }

    #[target_feature(enable = "avx512f")]
    unsafe fn stream_wide(to: *mut u8, from: *const u8, bytes: usize, next: *const u8) {
        for_each_line(from, bytes, next, |at| {
            // SAFETY: the caller's; `at` starts a line within the ranges.
            unsafe {
                _mm512_stream_si512(to.add(at).cast(), _mm512_loadu_si512(from.add(at).cast()))
            }
        });
    }

    /// Copies at least one line.
    #[inline]
    pub unsafe fn load_lines(to: *mut u8, from: *const u8, bytes: usize) {
        // SAFETY: the caller's.
        unsafe {
            if is_x86_feature_detected!("avx512f") {
                load_wide(to, from, bytes);
            } else {
                copy_lines(to, from, bytes);
            }
        }
    }

    #[target_feature(enable = "avx512f")]
    unsafe fn load_wide(to: *mut u8, from: *const u8, bytes: usize) {
        // SAFETY: the caller's; each line is within the ranges.
        let line = |at: usize| unsafe {
            _mm512_storeu_si512(to.add(at).cast(), _mm512_loadu_si512(from.add(at).cast()));
            // Or the compiler would make a `memcpy` of the loop.
            std::arch::asm!("", options(nostack, preserves_flags));
        };
        (0..bytes - LINE).step_by(LINE).for_each(line);
        line(bytes - LINE);
    }

    #[inline(always)]
    fn for_each_line(from: *const u8, bytes: usize, next: *const u8, copy: impl Fn(usize)) {
        let turn = bytes.saturating_sub(AHEAD);
        let parts = [
            (0..turn, from.wrapping_add(AHEAD)),
            (turn..bytes, next.wrapping_sub(turn)),
        ];
        for (range, ahead) in parts {
            for at in range.step_by(LINE) {
                // SAFETY: a prefetch of any address is harmless.
                unsafe { _mm_prefetch::<_MM_HINT_T1>(ahead.wrapping_add(at).cast()) };
                copy(at);
            }
        }
    }

    #[inline]
    pub fn prefetch_to_read(address: *const u8) {
        // SAFETY: a prefetch of any address is harmless.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) };
    }

    #[inline]
    pub fn prefetch_to_write(address: *const u8) {
        // SAFETY: a prefetch of any address is harmless, and a processor without this one skips it.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags))
        };
    }

    /// A string move writes whole lines without reading them first.
    #[inline(always)]
    pub unsafe fn copy_lines(to: *mut u8, from: *const u8, bytes: usize) {
        // SAFETY: the caller's; the direction flag is clear, as the ABI has it.
        unsafe {
            if is_x86_feature_detected!("ermsb") {
                std::arch::asm!("rep movsb", inout("rdi") to => _, inout("rsi") from => _, inout("rcx") bytes => _, options(nostack, preserves_flags));
            } else {
                to.copy_from_nonoverlapping(from, bytes);
            }
        }
    }

    /// Orders streaming stores before whatever publishes them.
    pub fn finish() {
        // SAFETY: every x86-64 processor has SSE.
        unsafe { _mm_sfence() };
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod vector {
    pub fn name() -> &'static str {
        "memcpy"
    }

    pub unsafe fn stream(to: *mut u8, from: *const u8, bytes: usize, _next: *const u8) {
        // SAFETY: the caller's.
        unsafe { super::copy(to, from, bytes) }
    }

    pub fn prefetch_to_read(_: *const u8) {}

    pub fn prefetch_to_write(_: *const u8) {}

    pub unsafe fn copy_lines(to: *mut u8, from: *const u8, bytes: usize) {
        // SAFETY: the caller's.
        unsafe { to.copy_from_nonoverlapping(from, bytes) }
    }

    pub use copy_lines as load_lines;

    pub fn finish() {}
}
