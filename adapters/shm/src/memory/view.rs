//! Where a host buffer's bytes are.

use std::num::NonZeroUsize;
use std::ops::Range;
use std::ptr::NonNull;

use tensorway_core::Buffer;
use tensorway_core::layout::{Layout, Row};

use super::copy::{STREAM_BYTES_MIN, Stores, copy, copy_arrived, prefetch_to_read, stream_through};
use super::plan::own_layout;
use super::strips::{Strip, copy_strips, strips};
use super::{Arenas, Place, Plan};

/// Set in the address of a view's plan if the host cannot reach its bytes. Such a view then leaves
/// the path of contiguous memory by the test that is made anyway.
const OUT_OF_REACH: NonZeroUsize = NonZeroUsize::MIN;

/// A message of this length is unlikely to be in the cache.
const COLD_BYTES_MIN: u64 = 4 << 20;
/// Shorter runs cost more to find twice than to miss, and the copy of longer ones fetches ahead itself.
const SHORT_BYTES: Range<u64> = 64..STREAM_BYTES_MIN as u64;
const PART_BYTES: usize = 4096;

/// The addresses of a message's bytes. It owns nothing.
#[derive(Debug)]
pub struct View {
    base: *mut u8,
    length: u64,
    plan: Option<NonNull<u64>>,
}

// SAFETY: whoever makes a view vouches for its memory on whichever thread it is used.
unsafe impl Send for View {}

/// The right to write a view's bytes, without the right to replace the view.
#[derive(Debug)]
pub struct Target<'a>(pub(super) &'a View);

/// A buffer that the shared-memory link can move.
pub trait Addressable: Buffer {
    /// Where its bytes are.
    fn view(&self) -> &View;

    /// Where its bytes are, to write them. Called only on writable buffers.
    fn target(&mut self) -> Target<'_>;

    /// Whether it is only borrowed, so that this side must be able to take it back at any time.
    /// Peers never write such a buffer, and read it only in ways that can be revoked.
    fn is_borrowed(&self) -> bool;
}

impl View {
    /// `length` message bytes, from `base` or where `plan` puts them.
    ///
    /// # Safety
    ///
    /// While the view is in use, the plan lives, and the bytes are valid and not written by anything
    /// else. If it is written to, they are writable and not read by anything else either. The plan
    /// covers `length` bytes. They are all in mappable memory, or none are.
    #[inline]
    pub unsafe fn new(base: *mut u8, length: u64, plan: Option<&Plan>) -> Self {
        Self {
            base,
            length,
            plan: plan.map(|plan| plan.start),
        }
    }

    /// The same addresses in a device's memory. Any use of its bytes panics.
    #[inline]
    pub fn out_of_reach(self) -> Self {
        let tagged = self.plan.map(|plan| plan.map_addr(|it| it | OUT_OF_REACH));
        Self {
            plan: tagged.or(Some(NonNull::without_provenance(OUT_OF_REACH))),
            ..self
        }
    }

    #[inline]
    fn is_in_reach(&self) -> bool {
        self.plan
            .is_none_or(|plan| plan.addr().get() & OUT_OF_REACH.get() == 0)
    }

    /// Where its bytes are, from its [`base`](Self::base).
    #[inline]
    pub fn layout(&self) -> Layout<'_> {
        let untag = |plan: NonNull<u64>| plan.as_ptr().map_addr(|it| it & !OUT_OF_REACH.get());
        let plan = self.plan.map(untag).and_then(NonNull::new);
        // SAFETY: the plan lives while the view is in use.
        plan.map_or(Layout::Contiguous, |plan| unsafe { own_layout(plan) })
    }

    /// The address that its offsets count from.
    pub fn base(&self) -> *mut u8 {
        self.base
    }

    /// How many message bytes it holds.
    #[inline]
    pub fn length(&self) -> u64 {
        self.length
    }

    /// Copies bytes out.
    ///
    /// # Panics
    ///
    /// If they go past its length.
    #[inline(always)]
    pub fn read(&self, position: u64, into: &mut [u8]) {
        if self.plan.is_some() {
            return self.read_with(position, into, Stores::Cached);
        }
        // SAFETY: the range is within the view, and `into` is exclusive.
        unsafe {
            copy(
                into.as_mut_ptr(),
                self.address(position, into.len()),
                into.len(),
            )
        }
    }

    /// Its bytes, to write them.
    #[inline(always)]
    pub fn target(&mut self) -> Target<'_> {
        Target(self)
    }

    #[inline(always)]
    fn address(&self, position: u64, bytes: usize) -> *mut u8 {
        assert!(position <= self.length && bytes as u64 <= self.length - position);
        self.base.wrapping_add(position as usize)
    }

    #[inline(never)]
    pub(crate) fn read_with(&self, position: u64, into: &mut [u8], stores: Stores) {
        self.in_parts(position, into.len(), |position, part| {
            let (sources, into) = (
                self.strips(position..position + part.len() as u64),
                &mut into[part],
            );
            // SAFETY: the runs are within the view, and `into` is exclusive.
            unsafe {
                copy_strips(
                    Strip::single(into.as_mut_ptr(), into.len()),
                    sources,
                    stores,
                )
            };
        });
    }

    /// Has `copy` take the `bytes` from `position`. If they are short runs that no prefetcher can
    /// predict, it takes them in parts, and the runs of the part after each are fetched meanwhile.
    #[inline(always)]
    fn in_parts(&self, position: u64, bytes: usize, mut copy: impl FnMut(u64, Range<usize>)) {
        let is_cold =
            self.length >= COLD_BYTES_MIN && SHORT_BYTES.contains(&self.listed_run_bytes());
        let part_bytes = if is_cold { PART_BYTES } else { bytes.max(1) };
        for start in (0..bytes).step_by(part_bytes) {
            let part = start..bytes.min(start + part_bytes);
            if is_cold {
                let ahead = |at: usize| self.length.min(position + (at + PART_BYTES) as u64);
                for (run, bytes) in self.runs(ahead(part.start)..ahead(part.end)) {
                    (0..bytes)
                        .step_by(64)
                        .for_each(|at| prefetch_to_read(run.wrapping_add(at)));
                }
            }
            copy(position + start as u64, part);
        }
    }

    /// The mean length of its runs, if they come from a list.
    fn listed_run_bytes(&self) -> u64 {
        match self.layout() {
            Layout::Pages { slice_bytes, .. } => slice_bytes,
            Layout::Runs {
                runs: all @ [.., [_, end]],
                ..
            } => end / all.len() as u64,
            _ => 0,
        }
    }

    /// The address and length of each run of the bytes in `range`.
    ///
    /// # Panics
    ///
    /// If they go past its length.
    #[inline]
    pub fn runs(&self, range: Range<u64>) -> impl Iterator<Item = (*mut u8, usize)> {
        self.strips(range).flat_map(Strip::runs)
    }

    #[inline]
    pub(super) fn strips(&self, range: Range<u64>) -> impl Iterator<Item = Strip> {
        assert!(range.start <= range.end && range.end <= self.length);
        assert!(self.is_in_reach(), "the host cannot reach device memory");
        let layout = self.layout();
        let locate = |row: Row| Some(self.base.wrapping_add(row.offset as usize));
        strips(layout.walk(range.start, range.end - range.start), locate)
    }

    pub(crate) fn is_scattered(&self) -> bool {
        self.plan.is_some()
    }

    /// Copies bytes out with streaming stores, even if its runs are too short for them.
    pub(crate) fn stream_gathered(&self, position: u64, into: &mut [u8]) {
        let first = self
            .runs(position..self.length)
            .take(2)
            .map(|(_, bytes)| bytes)
            .max();
        if first.is_none_or(|bytes| bytes >= STREAM_BYTES_MIN) {
            return self.read_with(position, into, Stores::Streaming);
        }
        stream_through(into, |offset, part| {
            self.read_with(position + offset as u64, part, Stores::Cached)
        });
    }

    /// Whether its bytes are in mappable memory.
    pub fn is_mappable(&self) -> bool {
        self.is_in_reach() && Arenas::get().is_ok_and(|arenas| self.is_in(arenas))
    }

    pub(crate) fn is_in(&self, arenas: &Arenas) -> bool {
        let first = self.runs(0..self.length.min(1)).next();
        first.is_some_and(|(start, bytes)| arenas.data.contains(start, bytes))
    }

    pub(crate) fn place(&self) -> Place {
        let plan = self.plan.map_or(0, |plan| plan.addr().get() as u64);
        Place {
            base: self.base.expose_provenance() as u64,
            plan,
        }
    }
}

impl Target<'_> {
    /// Copies bytes in.
    ///
    /// # Panics
    ///
    /// If they go past its length.
    #[inline(always)]
    pub fn write(self, position: u64, from: &[u8]) {
        if self.0.plan.is_some() {
            return self.write_with(position, from, Stores::Cached);
        }
        // SAFETY: the range is within the view, which nothing else reads.
        unsafe {
            copy_arrived(
                self.0.address(position, from.len()),
                from.as_ptr(),
                from.len(),
            )
        }
    }

    #[inline(never)]
    pub(crate) fn write_with(self, position: u64, from: &[u8], stores: Stores) {
        self.0.in_parts(position, from.len(), |position, part| {
            let (targets, from) = (
                self.0.strips(position..position + part.len() as u64),
                &from[part],
            );
            // SAFETY: the runs are within the view, which nothing else reads; `from` is only read.
            unsafe {
                copy_strips(
                    targets,
                    Strip::single(from.as_ptr().cast_mut(), from.len()),
                    stores,
                )
            };
        });
    }
}
