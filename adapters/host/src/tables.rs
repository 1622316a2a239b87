//! Where the engine's tables live: on the heap, or in a block that the caller supplies.

use std::alloc::{self, Layout};
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, PoisonError};

use tensorway_core::{Error, Limits, Reserve, Storage, Table};

use crate::SetupError;
use crate::platform::Host;

/// Each table in a block starts on cache lines of its own.
const TABLE_ALIGNMENT: usize = 128;
/// What aligning every table can waste, wherever a block starts.
pub(crate) const PADDING_BYTES: usize = 32 * TABLE_ALIGNMENT;

/// A block of the caller's memory, for [`Config::table_memory`](crate::Config::table_memory).
///
/// An endpoint takes [`Footprint::table_bytes`](crate::Footprint::table_bytes) from it for good,
/// and touches them only as its tables fill. Clones are the same block, so a larger one can serve
/// several endpoints.
#[derive(Clone, Debug)]
pub struct TableMemory(Arc<Mutex<Span>>);

/// Bytes that nothing else uses.
#[derive(Debug)]
pub(crate) struct Span {
    start: NonNull<u8>,
    bytes: usize,
}

// SAFETY: it is the only way to its bytes.
unsafe impl Send for Span {}

impl TableMemory {
    /// A block that is never freed. It needs no alignment, and may hold anything.
    pub fn new(block: &'static mut [MaybeUninit<u8>]) -> Self {
        let bytes = block.len();
        // SAFETY: the borrow is exclusive, and never ends.
        unsafe { Self::from_raw(NonNull::from(block).cast(), bytes) }
    }

    /// A block that the caller frees.
    ///
    /// # Safety
    ///
    /// The bytes are writable, and nothing else uses them, until every endpoint that is made from
    /// this value or a clone of it has been dropped.
    pub unsafe fn from_raw(start: NonNull<u8>, bytes: usize) -> Self {
        Self(Arc::new(Mutex::new(Span { start, bytes })))
    }

    pub(crate) fn take(&self, needed: u64) -> Result<Span, SetupError> {
        let mut rest = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let given = rest.bytes as u64;
        let taken = usize::try_from(needed).ok().and_then(|it| rest.split(it));
        taken.ok_or(SetupError::TableMemory { needed, given })
    }
}

impl Span {
    fn split(&mut self, bytes: usize) -> Option<Self> {
        let start = self.start;
        self.bytes = self.bytes.checked_sub(bytes)?;
        // SAFETY: the span had that many bytes.
        self.start = unsafe { start.add(bytes) };
        Some(Self { start, bytes })
    }

    fn carve(&mut self, layout: Layout) -> Option<NonNull<u8>> {
        self.split(self.start.align_offset(layout.align().max(TABLE_ALIGNMENT)))?;
        Some(self.split(layout.size())?.start)
    }
}

/// Where tables come from.
pub(crate) enum Source {
    Heap,
    Block(Span),
}

impl Source {
    /// An engine's tables. It tells a limit that is invalid from one that there is no memory for.
    pub fn storage(&mut self, limits: Limits) -> Result<Storage<Host>, SetupError> {
        struct Watched<'a>(&'a mut Source, bool);

        impl Reserve<Host> for Watched<'_> {
            fn reserve<T: 'static>(&mut self, capacity: usize) -> Option<Reserved<T>> {
                let table = self.0.reserve(capacity);
                self.1 = table.is_none();
                table
            }
        }

        let mut watched = Watched(self, false);
        Storage::reserve(limits, &mut watched).map_err(|error| match error {
            Error::BadLimit(limit) if watched.1 => {
                let words = format!("out of memory for the table that {limit} calls for");
                std::io::Error::new(std::io::ErrorKind::OutOfMemory, words).into()
            }
            error => error.into(),
        })
    }
}

impl Reserve<Host> for Source {
    fn reserve<T: 'static>(&mut self, capacity: usize) -> Option<Reserved<T>> {
        let layout = Layout::array::<T>(capacity).ok()?;
        let (start, is_on_heap) = match self {
            _ if layout.size() == 0 => (NonNull::<T>::dangling(), false),
            // SAFETY: the size is not zero.
            Self::Heap => (NonNull::new(unsafe { alloc::alloc(layout) })?.cast(), true),
            Self::Block(span) => (span.carve(layout)?.cast(), false),
        };
        if is_on_heap {
            let table = NonNull::slice_from_raw_parts(start.cast::<MaybeUninit<T>>(), capacity);
            // SAFETY: the memory has just been allocated, and nothing else reaches it.
            tensorway_shm::prefer_huge_pages(unsafe { &mut *table.as_ptr() });
        }
        Some(Reserved {
            start,
            length: 0,
            capacity,
            is_on_heap,
        })
    }
}

/// A vector that never reallocates. Only dropping it asks whose memory it is in.
pub(crate) struct Reserved<T> {
    start: NonNull<T>,
    length: usize,
    capacity: usize,
    is_on_heap: bool,
}

// SAFETY: it owns its items, as a vector does.
unsafe impl<T: Send> Send for Reserved<T> {}
// SAFETY: as above.
unsafe impl<T: Sync> Sync for Reserved<T> {}

impl<T> Table<T> for Reserved<T> {
    const PREFETCHES: bool = true;

    #[inline(always)]
    fn prefetch(&self, index: usize, bytes: usize) {
        tensorway_shm::prefetch(self.start.as_ptr().wrapping_add(index).cast(), bytes);
    }

    #[inline]
    fn items(&self) -> &[T] {
        // SAFETY: that many have been pushed.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.length) }
    }

    #[inline]
    fn items_mut(&mut self) -> &mut [T] {
        // SAFETY: that many have been pushed, and only this table reaches them.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.length) }
    }

    fn capacity(&self) -> usize {
        self.capacity
    }

    fn push(&mut self, item: T) -> Result<(), T> {
        if self.length == self.capacity {
            return Err(item);
        }
        // SAFETY: the place is within the capacity, and holds no item yet.
        unsafe { self.start.add(self.length).write(item) };
        self.length += 1;
        Ok(())
    }
}

impl<T> Drop for Reserved<T> {
    fn drop(&mut self) {
        if self.is_on_heap {
            // SAFETY: the global allocator gave this memory for an array of `capacity` items.
            drop(unsafe { Vec::from_raw_parts(self.start.as_ptr(), self.length, self.capacity) });
        } else {
            // SAFETY: the items are not used again.
            unsafe { std::ptr::drop_in_place(self.items_mut()) };
        }
    }
}
