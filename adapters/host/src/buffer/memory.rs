//! The types that own a message's bytes.

use std::sync::Arc;

use bytemuck::Pod;
use bytes::Bytes;
use tensorway_shm::{Mappable, Plan, View};

/// Owns bytes that a request can use until it hands the owner back.
///
/// Implemented for `Vec<T>`, `Box<[T]>` and [`Mappable<T>`], which can also be received into, for
/// `Arc<[T]>`, `Arc<Vec<T>>`, `Arc<Mappable<T>>`, `&'static [T]` and [`Bytes`], of which many sends
/// can hold clones at once, and for [`Scattered`](crate::Scattered). `T` is any [`Pod`].
///
/// An owner is stored in the request, and is at most four words. Box a larger one's contents.
///
/// # Safety
///
/// The region stays valid, as [`Region::new`] describes, while the owner is only moved or
/// dereferenced.
/// So its bytes are not inside the owner itself.
pub unsafe trait Memory: Send + 'static {
    /// Where the bytes are.
    ///
    /// # Safety
    ///
    /// The region is used only while the owner lives, and is itself left alone.
    unsafe fn region(&mut self) -> Region;
}

/// The addresses of a message's bytes. Posted by itself, it stands for memory that foreign code owns.
#[derive(Debug)]
pub struct Region {
    pub(super) view: View,
    pub(super) element_bytes: u32,
    pub(super) is_writable: bool,
    pub(super) is_scattered: bool,
    pub(super) is_borrowed: bool,
}

impl Region {
    /// `bytes` bytes from `start`.
    ///
    /// # Safety
    ///
    /// From when it is posted until it comes back, the bytes are valid and nothing else writes them.
    /// If it is writable and posted as a receive, they may hold any values, and nothing else reads
    /// them either.
    #[inline]
    pub unsafe fn new(start: *mut u8, bytes: usize, is_writable: bool) -> Self {
        // SAFETY: the caller's.
        let view = unsafe { View::new(start, bytes as u64, None) };
        Self {
            view,
            element_bytes: 1,
            is_writable,
            is_scattered: false,
            is_borrowed: false,
        }
    }

    /// The same as elements of `element_bytes`, which [`Scattered`](crate::Scattered) counts in.
    #[inline]
    pub fn with_element_bytes(self, element_bytes: std::num::NonZeroU32) -> Self {
        Self {
            element_bytes: element_bytes.get(),
            ..self
        }
    }

    /// `bytes` bytes, where `plan` puts them relative to `base`. A message that ends inside an
    /// element of `element_bytes` is an error.
    ///
    /// # Safety
    ///
    /// As for [`new`](Self::new), and the plan lives as long. It covers `bytes`, which are all in
    /// [`Mappable`] memory, or none are.
    #[inline]
    pub unsafe fn scattered(
        base: *mut u8,
        bytes: u64,
        plan: &Plan,
        element_bytes: u32,
        is_writable: bool,
    ) -> Self {
        // SAFETY: the caller's.
        let view = unsafe { View::new(base, bytes, Some(plan)) };
        Self {
            view,
            element_bytes,
            is_writable,
            is_scattered: true,
            is_borrowed: false,
        }
    }

    /// # Safety
    ///
    /// As for [`new`](Self::new).
    #[inline]
    pub(super) unsafe fn of<T: Pod>(elements: *const [T], is_writable: bool) -> Self {
        let (start, bytes) = (
            elements.cast::<u8>().cast_mut(),
            elements.len() * size_of::<T>(),
        );
        // SAFETY: the caller's; a `Pod` may hold any values.
        Self {
            element_bytes: size_of::<T>() as u32,
            ..unsafe { Self::new(start, bytes, is_writable) }
        }
    }

    /// Another region for the same bytes, of which the caller uses only one at a time.
    #[inline]
    pub(super) fn alias(&self) -> Self {
        // SAFETY: a region owns nothing, and has no destructor.
        unsafe { std::ptr::read(self) }
    }
}

// SAFETY: whoever made it has vouched for it.
unsafe impl Memory for Region {
    #[inline]
    unsafe fn region(&mut self) -> Region {
        self.alias()
    }
}

macro_rules! exclusive {
    ($($owner:ty),*) => {$(
        // SAFETY: it is the only owner of elements that stay put when it moves.
        unsafe impl<T: Pod + Send> Memory for $owner {
            #[inline]
            unsafe fn region(&mut self) -> Region {
                // SAFETY: as above.
                unsafe { Region::of(&raw mut self[..], true) }
            }
        }
    )*};
}

macro_rules! read_only {
    ($($owner:ty),*) => {$(
        // SAFETY: it keeps its elements alive and unchanged, and they stay put when it moves.
        unsafe impl<T: Pod + Send + Sync> Memory for $owner {
            #[inline]
            unsafe fn region(&mut self) -> Region {
                // SAFETY: as above.
                unsafe { Region::of(&self[..], false) }
            }
        }
    )*};
}

exclusive!(Vec<T>, Box<[T]>, Mappable<T>);
read_only!(&'static [T], Arc<[T]>, Arc<Vec<T>>, Arc<Mappable<T>>);

// SAFETY: it keeps its bytes alive and unchanged, and they stay put when it moves.
unsafe impl Memory for Bytes {
    #[inline]
    unsafe fn region(&mut self) -> Region {
        // SAFETY: as above.
        unsafe { Region::of(&self[..], false) }
    }
}
