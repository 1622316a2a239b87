//! A paged pool that is set up once, and leases disjoint pages to many requests at a time.

use std::io;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytemuck::Pod;
use tensorway_core::layout::Layout;
use tensorway_shm::{Mappable, Plan};

use super::memory::{Home, regions_of};
use super::{Allocation, LayoutError, Memory, Region};

/// Why pages were not leased. Nothing has changed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LeaseError {
    /// There are too few free pages.
    #[error("{wanted} pages are wanted, and {free} are free")]
    Exhausted {
        /// How many were asked for.
        wanted: usize,
        /// How many there are.
        free: usize,
    },
    /// A page is leased already, is listed twice, or does not exist.
    #[error("page {0} is in use, or is not in the pool")]
    Unavailable(u64),
    /// The page list could not be stored.
    #[error(transparent)]
    System(#[from] io::Error),
}

/// Mappable memory in layers of equal pages, such as a KV cache. Clones are the same pool.
///
/// A page number names one page in every layer. A [`Lease`] has its pages to itself, so safe code
/// can post many at once, with no copy and no heap allocation.
#[derive(Debug)]
pub struct Pool<T, M = Mappable<T>>(Arc<Inner<M>>, PhantomData<T>);

/// A [`Pool`] whose layers are the program's own device memory. See [`Pool::on_device`].
pub type DevicePool<M> = Pool<OnDevice, M>;
/// Some of a [`DevicePool`]'s pages.
pub type DeviceLease<M> = Lease<OnDevice, M>;

/// Stands for elements that the host cannot reach.
#[derive(Debug)]
pub enum OnDevice {}

#[derive(Debug)]
struct Inner<M> {
    /// Host memory is reached only through `origins`, because leases write to it while it is shared.
    allocations: Vec<M>,
    home: Home,
    /// The address of each layer.
    origins: Box<[u64]>,
    page_len: usize,
    element_bytes: u32,
    free: Mutex<FreePages>,
}

/// A stack from which any page can also be picked in constant time.
#[derive(Debug)]
struct FreePages {
    /// Every page, the free ones first.
    pages: Box<[u64]>,
    /// Each page's index in `pages`.
    places: Box<[usize]>,
    count: usize,
}

/// Collects without aborting, for a count that the caller has chosen.
fn list<T>(items: impl ExactSizeIterator<Item = T>) -> io::Result<Box<[T]>> {
    let mut list = Vec::new();
    list.try_reserve_exact(items.len())?;
    list.extend(items);
    Ok(list.into())
}

impl FreePages {
    fn all(count: usize) -> io::Result<Mutex<Self>> {
        Ok(Mutex::new(Self {
            pages: list((0..count).map(|page| page as u64))?,
            places: list(0..count)?,
            count,
        }))
    }

    fn put_at(&mut self, page: u64, place: usize) {
        let old = self.places[page as usize];
        self.pages.swap(old, place);
        self.places.swap(page as usize, self.pages[old] as usize);
    }

    fn take(&mut self, page: u64) -> bool {
        let is_free = self
            .places
            .get(page as usize)
            .is_some_and(|&place| place < self.count);
        if is_free {
            self.count -= 1;
            self.put_at(page, self.count);
        }
        is_free
    }

    fn give_back(&mut self, pages: &[u64]) {
        for &page in pages {
            self.put_at(page, self.count);
            self.count += 1;
        }
    }
}

impl<M> Inner<M> {
    fn page_bytes(&self) -> u64 {
        self.page_len as u64 * u64::from(self.element_bytes)
    }

    fn free(&self) -> MutexGuard<'_, FreePages> {
        self.free.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T: Pod> Pool<T> {
    /// `layers` × `pages` pages of `page_len` zeros.
    pub fn new(layers: usize, pages: usize, page_len: usize) -> io::Result<Self> {
        if [layers, pages, page_len, size_of::<T>()].contains(&0) {
            let message = "a pool needs at least one layer, one page and one byte a page";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let layer_len = pages.saturating_mul(page_len);
        let mut memory = Mappable::<T>::zeroed(layers.saturating_mul(layer_len))?;

        let start = memory.as_mut_ptr().expose_provenance();
        let origins = (0..layers).map(|layer| (start + layer * layer_len * size_of::<T>()) as u64);
        Ok(Self::of(Inner {
            allocations: vec![memory],
            home: Home::HOST,
            origins: list(origins)?,
            page_len,
            element_bytes: size_of::<T>() as u32,
            free: FreePages::all(pages)?,
        }))
    }
}

impl<M: Memory + Sync> DevicePool<M> {
    /// A pool over writable device memory, one allocation for each layer, with as many pages of
    /// `page_len` elements as the shortest holds.
    pub fn on_device(mut layers: Vec<M>, page_len: usize) -> Result<Self, LayoutError<M>> {
        // SAFETY: the regions are only looked at, and the pool keeps their owners.
        let regions = unsafe { regions_of(&mut layers) }.and_then(|regions| {
            if regions[0].home == Home::HOST || regions.iter().any(|it| !it.is_writable) {
                return Err("the layers must be device memory, and writable".into());
            }
            let page_bytes = (page_len as u64).saturating_mul(regions[0].element_bytes.into());
            let pages = |layer: &Region| layer.view.length().checked_div(page_bytes);
            match regions.iter().map(pages).min().flatten() {
                Some(pages @ 1..) => match FreePages::all(pages as usize) {
                    Ok(free) => Ok((regions, free)),
                    Err(error) => Err(format!("{pages} pages cannot be listed: {error}")),
                },
                _ => Err(format!("a layer has no page of {page_len} elements")),
            }
        });
        match regions {
            Ok((regions, free)) => Ok(Self::of(Inner {
                allocations: layers,
                home: regions[0].home,
                origins: Box::from_iter(regions.iter().map(|it| it.view.base().addr() as u64)),
                page_len,
                element_bytes: regions[0].element_bytes,
                free,
            })),
            Err(reason) => Err(LayoutError {
                allocations: layers,
                reason,
            }),
        }
    }

    /// The memory underneath, for the program's kernels.
    pub fn allocations(&self) -> &[M] {
        &self.0.allocations
    }
}

impl<T, M> Pool<T, M> {
    fn of(inner: Inner<M>) -> Self {
        Self(Arc::new(inner), PhantomData)
    }

    /// Leases any `count` pages. They hold whatever their last lease left.
    pub fn lease(&self, count: usize) -> Result<Lease<T, M>, LeaseError> {
        let mut free = self.0.free();
        let exhausted = LeaseError::Exhausted {
            wanted: count,
            free: free.count,
        };
        let rest = free.count.checked_sub(count).ok_or(exhausted)?;
        let lease = self.plan(&free.pages[rest..free.count])?;
        free.count = rest;
        Ok(lease)
    }

    /// Leases the given pages in the given order, for a program that keeps its own page table.
    pub fn lease_pages(&self, pages: &[u64]) -> Result<Lease<T, M>, LeaseError> {
        let mut free = self.0.free();
        let taken = pages.iter().take_while(|&&page| free.take(page)).count();
        let lease = match pages.get(taken) {
            Some(&page) => Err(LeaseError::Unavailable(page)),
            None => self.plan(pages),
        };
        lease.inspect_err(|_| free.give_back(&pages[..taken]))
    }

    fn plan(&self, pages: &[u64]) -> Result<Lease<T, M>, LeaseError> {
        let (origins, page_bytes) = (&self.0.origins, self.0.page_bytes());
        let plan = Plan::new(Layout::Pages {
            origins,
            pages,
            page_bytes,
            slice_bytes: page_bytes,
        })?;
        Ok(Lease {
            pool: Arc::clone(&self.0),
            plan,
            elements: PhantomData,
        })
    }

    /// How many pages are not leased.
    pub fn free_pages(&self) -> usize {
        self.0.free().count
    }
}

impl<T, M> Clone for Pool<T, M> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0), PhantomData)
    }
}

/// Some of a [`Pool`]'s pages, in every layer, until it is dropped.
///
/// As a message it is the first layer's pages in the lease's order, then the second's, and so on.
/// To send it to several peers at once, or to read it meanwhile, post clones of an `Arc` of it.
#[derive(Debug)]
pub struct Lease<T, M = Mappable<T>> {
    pool: Arc<Inner<M>>,
    plan: Plan,
    elements: PhantomData<T>,
}

impl<T, M> Lease<T, M> {
    /// Its page numbers.
    pub fn pages(&self) -> &[u64] {
        match self.plan.layout() {
            Layout::Pages { pages, .. } => pages,
            _ => unreachable!("a lease's plan is a page list"),
        }
    }

    /// How many layers the pool has.
    pub fn layers(&self) -> usize {
        self.pool.origins.len()
    }

    /// # Safety
    ///
    /// The lease outlives the region's use and, if it is writable, is not shared meanwhile.
    unsafe fn region(&self, is_writable: bool) -> Region {
        let (base, element_bytes) = (std::ptr::null_mut(), self.pool.element_bytes);
        let bytes = (self.layers() * self.pages().len()) as u64 * self.pool.page_bytes();
        // SAFETY: the caller's. The plan holds addresses of this lease's pages, of one kind.
        let region =
            unsafe { Region::scattered(base, bytes, &self.plan, element_bytes, is_writable) };
        region.at(self.pool.home)
    }
}

impl<T: Pod> Lease<T> {
    /// In one layer, the page at `index` in [`pages`](Self::pages).
    pub fn page(&self, layer: usize, index: usize) -> &[T] {
        // SAFETY: the page is this lease's alone, and the pool lives as long as the lease.
        unsafe { &*self.locate(layer, index) }
    }

    /// [`page`](Self::page), to change.
    pub fn page_mut(&mut self, layer: usize, index: usize) -> &mut [T] {
        // SAFETY: as for `page`, and the lease is borrowed exclusively.
        unsafe { &mut *self.locate(layer, index) }
    }

    fn locate(&self, layer: usize, index: usize) -> *mut [T] {
        let origin = std::ptr::with_exposed_provenance_mut::<T>(self.pool.origins[layer] as usize);
        let start = origin.wrapping_add(self.pages()[index] as usize * self.pool.page_len);
        std::ptr::slice_from_raw_parts_mut(start, self.pool.page_len)
    }
}

impl<T, M> Drop for Lease<T, M> {
    fn drop(&mut self) {
        self.pool.free().give_back(self.pages());
    }
}

// SAFETY: its pages are its alone, and neither they nor its plan move with it.
unsafe impl<T: Send + Sync + 'static, M: Memory + Sync> Memory for Lease<T, M> {
    unsafe fn region(&mut self) -> Region {
        // SAFETY: as above.
        unsafe { Lease::region(self, true) }
    }

    fn allocation(&self, index: usize) -> Option<Allocation<'_>> {
        self.pool.allocations.get(index)?.allocation(0)
    }
}

// SAFETY: it keeps the lease alive, and nobody can write through a shared one.
unsafe impl<T: Send + Sync + 'static, M: Memory + Sync> Memory for Arc<Lease<T, M>> {
    unsafe fn region(&mut self) -> Region {
        // SAFETY: as above.
        unsafe { Lease::region(self, false) }
    }

    fn allocation(&self, index: usize) -> Option<Allocation<'_>> {
        Lease::allocation(self, index)
    }
}
