//! The types that own a message's bytes.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;
use bytes::Bytes;
use tensorway_core::device::DeviceId;
use tensorway_shm::{Mappable, Plan, View};

/// Owns bytes that a request can use until it hands the owner back.
///
/// Implemented for `Vec<T>`, `Box<[T]>` and [`Mappable<T>`], which can also be received into, for
/// `Arc<[T]>`, `Arc<Vec<T>>`, `Arc<Mappable<T>>`, `&'static [T]` and [`Bytes`], of which many sends
/// can hold clones at once, and for [`Scattered`](crate::Scattered). `T` is any [`Pod`].
/// The [`device`](crate::device) module has the owners of device memory.
///
/// An owner is stored in the request, and is at most four words. Box a larger one.
///
/// # Safety
///
/// The region stays valid, as [`Region::new`] describes, while the owner is only moved or
/// dereferenced.
/// So its bytes are not inside the owner itself.
pub unsafe trait Memory: Send + 'static {
    /// Where the bytes are. It is called each time that the owner is posted.
    ///
    /// # Safety
    ///
    /// The region is used only while the owner lives, and is itself left alone.
    unsafe fn region(&mut self) -> Region;

    /// For a region [on a device](Region::on_device), what that device knows it by. An owner of one
    /// allocation ignores `index`, which counts the origins of [`Layout::Pages`](crate::Layout).
    fn allocation(&self, _index: usize) -> Option<Allocation<'_>> {
        None
    }
}

/// Device memory, as its owner shows it to a device.
#[derive(Clone, Copy, Debug)]
pub struct Allocation<'a> {
    /// Of a type that the device recognises.
    pub handle: &'a dyn Any,
    /// Names the stream whose earlier work a transfer follows. A transfer also waits for the streams
    /// of earlier ones with the same number.
    pub stream: u64,
}

/// Whose memory a region is, in the one byte that a [`Region`] has to spare.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Home(u8);

impl Home {
    pub const HOST: Self = Self(0);
    /// Posting finds the device. No engine has one with this id, so it refuses what is left so.
    pub const UNKNOWN_DEVICE: Self = Self(u8::MAX);

    pub fn on(device: DeviceId) -> Self {
        Self(device.0 + 1)
    }

    pub fn device(self) -> Option<DeviceId> {
        self.0.checked_sub(1).map(DeviceId)
    }
}

/// The addresses of a message's bytes. Posted by itself, it stands for memory that foreign code owns.
#[derive(Debug)]
pub struct Region {
    pub(super) view: View,
    pub(super) element_bytes: u32,
    pub(super) is_writable: bool,
    pub(super) is_scattered: bool,
    pub(super) is_borrowed: bool,
    pub(super) home: Home,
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
            home: Home::HOST,
        }
    }

    /// `bytes` bytes of a device's memory, from what the device calls `address`. Its owner names the
    /// device through [`Memory::allocation`]. The host never touches them.
    ///
    /// # Safety
    ///
    /// As for [`new`](Self::new), as far as the device needs that to be sound.
    #[inline]
    pub unsafe fn on_device(address: u64, bytes: u64, is_writable: bool) -> Self {
        let start = std::ptr::without_provenance_mut(address as usize);
        // SAFETY: it is put out of the host's reach.
        unsafe { Self::new(start, bytes as usize, is_writable) }.at(Home::UNKNOWN_DEVICE)
    }

    #[inline]
    pub(super) fn at(self, home: Home) -> Self {
        let view = match home {
            Home::HOST => self.view,
            _ => self.view.out_of_reach(),
        };
        Self { view, home, ..self }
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
    #[doc(hidden)]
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
            home: Home::HOST,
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

// SAFETY: it is the owner inside it.
unsafe impl<M: Memory + ?Sized> Memory for Box<M> {
    #[inline]
    unsafe fn region(&mut self) -> Region {
        // SAFETY: the caller's.
        unsafe { M::region(self) }
    }

    fn allocation(&self, index: usize) -> Option<Allocation<'_>> {
        M::allocation(self, index)
    }
}

/// So that a refusal of a boxed owner is an error like any other.
impl fmt::Debug for dyn Memory + Sync {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memory").finish_non_exhaustive()
    }
}

/// The regions of contiguous allocations of one kind. There is at least one.
///
/// # Safety
///
/// As for [`Memory::region`].
pub(super) unsafe fn regions_of<M: Memory>(allocations: &mut [M]) -> Result<Vec<Region>, String> {
    // SAFETY: the caller's.
    let regions = allocations.iter_mut().map(|it| unsafe { it.region() });
    let regions: Vec<Region> = regions.collect();
    let first = regions.first().ok_or("there are no allocations")?;
    let kind = |it: &Region| (it.element_bytes, it.view.is_mappable(), it.home);
    if regions
        .iter()
        .any(|region| region.is_scattered || kind(region) != kind(first))
    {
        return Err("the allocations must be contiguous, and all of one kind".into());
    }
    let stream = |memory: &M| memory.allocation(0).map(|it| it.stream);
    if allocations
        .iter()
        .any(|it| stream(it) != stream(&allocations[0]))
    {
        return Err("the allocations must all be on one stream".into());
    }
    // A GPU takes every origin for an address of its own, and other devices number streams too.
    #[cfg(feature = "cuda-any-version")]
    {
        let location = |memory: &M| memory.allocation(0).and_then(super::cuda::location_of);
        if (allocations.iter()).any(|it| location(it) != location(&allocations[0])) {
            return Err("the allocations must all be on one device".into());
        }
    }
    Ok(regions)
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
