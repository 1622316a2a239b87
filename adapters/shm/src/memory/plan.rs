//! A layout's lists, kept where peers can read them, so that a scattered buffer is offered in
//! constant time and its list is never sent.

use std::io;
use std::ptr::NonNull;

use tensorway_core::layout::Layout;

use super::Arenas;

/// A plan's words are its length, a kind, three numbers, and then its lists.
const HEAD_WORDS: usize = 5;
const CONTIGUOUS: u64 = 0;
const STRIDED: u64 = 1;
const RUNS: u64 = 2;
const PAGES: u64 = 3;

/// An owned, unchanging copy of a [`Layout`].
pub struct Plan {
    pub(super) start: NonNull<u64>,
    arenas: &'static Arenas,
}

// SAFETY: it owns its words, and nothing changes them after `new`.
unsafe impl Send for Plan {}
// SAFETY: as above.
unsafe impl Sync for Plan {}

impl Plan {
    /// Copies a layout's lists.
    pub fn new(layout: Layout<'_>) -> io::Result<Self> {
        let (head, lists): (_, [&[u64]; 2]) = match layout {
            Layout::Contiguous => ([CONTIGUOUS, 0, 0, 0], [&[], &[]]),
            Layout::Strided {
                run_bytes,
                dimensions,
            } => ([STRIDED, run_bytes, 0, 0], [dimensions.as_flattened(), &[]]),
            Layout::Runs { runs, extent } => ([RUNS, extent, 0, 0], [runs.as_flattened(), &[]]),
            Layout::Pages {
                origins,
                pages,
                page_bytes,
                slice_bytes,
            } => (
                [PAGES, page_bytes, slice_bytes, origins.len() as u64],
                [origins, pages],
            ),
        };
        let count = HEAD_WORDS + lists[0].len() + lists[1].len();
        let arenas = Arenas::get()?;
        let start = arenas.plans.allocate(8 * count)?.0.cast::<u64>();
        let mut at = start;
        for part in [&[count as u64][..], &head, lists[0], lists[1]] {
            // SAFETY: the block is ours, aligned, and as long as the parts together.
            unsafe {
                at.as_ptr()
                    .copy_from_nonoverlapping(part.as_ptr(), part.len());
                at = at.add(part.len());
            }
        }
        Ok(Self { start, arenas })
    }

    /// The layout that it was made from.
    pub fn layout(&self) -> Layout<'_> {
        // SAFETY: it points to a plan, which lives as long as `self`.
        unsafe { own_layout(self.start) }
    }
}

impl Drop for Plan {
    fn drop(&mut self) {
        // SAFETY: a plan's first word is its length.
        let count = unsafe { self.start.read() } as usize;
        self.arenas
            .free(&self.arenas.plans, self.start.cast(), 8 * count);
    }
}

impl std::fmt::Debug for Plan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.layout().fmt(f)
    }
}

/// # Safety
///
/// `start` is that of a [`Plan`] which lives for `'a`.
pub(super) unsafe fn own_layout<'a>(start: NonNull<u64>) -> Layout<'a> {
    // SAFETY: a plan's first word is its length, and its words never change.
    let words = unsafe { std::slice::from_raw_parts(start.as_ptr(), start.read() as usize) };
    decode(words).expect("a plan of this process is valid")
}

pub(super) fn decode(words: &[u64]) -> Option<Layout<'_>> {
    let (&[_, kind, a, b, c], lists) = words.split_first_chunk::<HEAD_WORDS>()?;
    Some(match kind {
        CONTIGUOUS => Layout::Contiguous,
        STRIDED => Layout::Strided {
            run_bytes: a,
            dimensions: lists.as_chunks().0,
        },
        RUNS => Layout::Runs {
            runs: lists.as_chunks().0,
            extent: a,
        },
        PAGES => {
            let (origins, pages) = lists.split_at_checked(c.try_into().ok()?)?;
            Layout::Pages {
                origins,
                pages,
                page_bytes: a,
                slice_bytes: b,
            }
        }
        _ => return None,
    })
}
