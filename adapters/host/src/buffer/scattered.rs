//! Strided, uneven and paged parts of owned memory, as one message.

use std::ops::{DerefMut, Range};

use tensorway_core::layout::Layout;
use tensorway_shm::Plan;

use super::memory::{Home, regions_of};
use super::{Allocation, Memory, Region};

/// Why a layout was not made. The memory comes back in it.
#[derive(Debug, thiserror::Error)]
#[error("{reason}")]
pub struct LayoutError<M> {
    /// What the call was given.
    pub allocations: Vec<M>,
    /// What is wrong.
    pub reason: String,
}

/// Parts of one or more allocations, sent or received as one message with no packing pass.
///
/// Each side of a message has its own layout, and only the total length has to agree. Offsets,
/// strides and lengths count elements. The layout is checked once, here, and posting it then takes
/// constant time. The allocations may be a device's.
#[derive(Debug)]
pub struct Scattered<M>(Box<Inner<M>>);

#[derive(Debug)]
struct Inner<M> {
    allocations: Vec<M>,
    region: Region,
    /// What `region` points to.
    _plan: Plan,
}

/// What a layout needs to know about the allocations.
struct Extents {
    starts: Vec<u64>,
    /// The shortest one's length, in elements.
    len: usize,
    element: u64,
}

/// A layout that is within the allocations.
struct Laid {
    plan: std::io::Result<Plan>,
    base: u64,
    /// Its length in elements.
    count: usize,
}

impl Extents {
    fn strided(self, offset: usize, shape: &[usize], strides: &[isize]) -> Result<Laid, String> {
        let (len, element) = (self.len, self.element);
        if shape.len() != strides.len() {
            let (dimensions, strides) = (shape.len(), strides.len());
            return Err(format!("{dimensions} dimensions have {strides} strides"));
        }
        let count = shape.iter().copied().fold(1, usize::saturating_mul);
        let (mut low, mut high) = (offset as i128, offset as i128);
        for (&count, &stride) in shape.iter().zip(strides) {
            let reach = (count as i128 - 1) * stride as i128;
            (low, high) = (
                low.saturating_add(reach.min(0)),
                high.saturating_add(reach.max(0)),
            );
        }
        if count > 0 && (low < 0 || high >= len as i128) {
            return Err(format!("the view spans elements {low} to {high}, of {len}"));
        }
        let mut dimensions: Vec<[u64; 2]> = std::iter::zip(shape, strides)
            .filter(|&(&count, _)| count != 1)
            .map(|(&count, &stride)| [count as u64, (stride as u64).wrapping_mul(element)])
            .collect();
        let mut run_bytes = element;
        while let Some([count, _]) = dimensions.pop_if(|&mut [_, stride]| stride == run_bytes) {
            run_bytes = run_bytes.saturating_mul(count);
        }
        let layout = match dimensions[..] {
            [] => Layout::Contiguous,
            ref dimensions => Layout::Strided {
                run_bytes,
                dimensions,
            },
        };
        let base = self.starts[0].wrapping_add((offset as u64).wrapping_mul(element));
        let plan = Plan::new(layout);
        Ok(Laid { plan, base, count })
    }

    fn runs(self, ranges: impl IntoIterator<Item = Range<usize>>) -> Result<Laid, String> {
        let (len, element, base) = (self.len, self.element, self.starts[0]);
        let (mut runs, mut count) = (Vec::new(), 0_usize);
        for range in ranges {
            if range.start > range.end || range.end > len {
                return Err(format!("the run {range:?} is not within {len} elements"));
            }
            count = count.saturating_add(range.len());
            runs.push([
                range.start as u64 * element,
                (count as u64).saturating_mul(element),
            ]);
        }
        let plan = Plan::new(Layout::Runs {
            runs: &runs,
            extent: 0,
        });
        Ok(Laid { plan, base, count })
    }

    fn pages(self, page_len: usize, pages: &[u64], slice: Range<usize>) -> Result<Laid, String> {
        let (len, element, starts) = (self.len, self.element, self.starts);
        if slice.start > slice.end || slice.end > page_len {
            return Err(format!(
                "the slice {slice:?} is not within a page of {page_len}"
            ));
        }
        let page_count = len.checked_div(page_len).unwrap_or(0) as u64;
        if let Some(page) = pages.iter().find(|&&page| page >= page_count) {
            return Err(format!(
                "there is no page {page} in an allocation of {page_count}"
            ));
        }
        let bytes = |elements: usize| (elements as u64).wrapping_mul(element);
        let origins: Vec<u64> = starts
            .iter()
            .map(|start| start.wrapping_add(bytes(slice.start)))
            .collect();
        let (page_bytes, slice_bytes) = (bytes(page_len), bytes(slice.len()));
        let layout = Layout::Pages {
            origins: &origins,
            pages,
            page_bytes,
            slice_bytes,
        };
        let slices = origins.len().saturating_mul(pages.len());
        Ok(Laid {
            plan: Plan::new(layout),
            base: 0,
            count: slices.saturating_mul(slice.len()),
        })
    }
}

impl<M: Memory> Scattered<M> {
    /// A view of `shape` whose first element is at `offset`, as in NumPy. Strides may be negative.
    pub fn strided(
        memory: M,
        offset: usize,
        shape: &[usize],
        strides: &[isize],
    ) -> Result<Self, LayoutError<M>> {
        Self::new(vec![memory], |it| it.strided(offset, shape, strides))
    }

    /// The given ranges, in the given order.
    pub fn runs(
        memory: M,
        ranges: impl IntoIterator<Item = Range<usize>>,
    ) -> Result<Self, LayoutError<M>> {
        Self::new(vec![memory], |it| it.runs(ranges))
    }

    /// For each allocation in turn, the same `slice` of each listed page of `page_len` elements.
    pub fn pages(
        allocations: Vec<M>,
        page_len: usize,
        pages: &[u64],
        slice: Range<usize>,
    ) -> Result<Self, LayoutError<M>> {
        Self::new(allocations, |it| it.pages(page_len, pages, slice))
    }

    fn new(
        mut allocations: Vec<M>,
        lay_out: impl FnOnce(Extents) -> Result<Laid, String>,
    ) -> Result<Self, LayoutError<M>> {
        match Self::plan(&mut allocations, lay_out) {
            Ok((region, _plan)) => Ok(Self(Box::new(Inner {
                allocations,
                region,
                _plan,
            }))),
            Err(reason) => Err(LayoutError {
                allocations,
                reason,
            }),
        }
    }

    fn plan(
        allocations: &mut [M],
        lay_out: impl FnOnce(Extents) -> Result<Laid, String>,
    ) -> Result<(Region, Plan), String> {
        // SAFETY: these regions are only looked at, and the one made of them is kept with its owners.
        let regions = unsafe { regions_of(allocations) }?;
        let first = &regions[0];
        let element = u64::from(first.element_bytes.max(1));
        let len = regions
            .iter()
            .map(|it| it.view.length() / element)
            .min()
            .unwrap_or(0) as usize;
        let starts = regions
            .iter()
            .map(|region| region.view.base().expose_provenance() as u64);
        let Laid { plan, base, count } = lay_out(Extents {
            starts: starts.collect(),
            len,
            element,
        })?;
        let bytes = (count as u64)
            .checked_mul(element)
            .filter(|_| count < usize::MAX);
        let bytes = bytes.ok_or("the layout has more than 2^64 bytes")?;
        let plan = plan.map_err(|error| error.to_string())?;
        let base = std::ptr::with_exposed_provenance_mut(base as usize);
        let is_writable = regions.iter().all(|region| region.is_writable);
        // SAFETY: each layout has checked that it is within the allocations, which are of one kind.
        // They and the plan are kept beside the region, and nobody can move or resize them.
        let region = unsafe { Region::scattered(base, bytes, &plan, element as u32, is_writable) };
        Ok((region.at(first.home), plan))
    }

    /// The memory underneath.
    pub fn allocations(&self) -> &[M] {
        &self.0.allocations
    }

    /// The elements of one allocation, to change.
    pub fn elements_mut<T>(&mut self, allocation: usize) -> &mut [T]
    where
        M: DerefMut<Target = [T]>,
    {
        &mut self.0.allocations[allocation]
    }

    /// Gives the memory back.
    pub fn into_allocations(self) -> Vec<M> {
        self.0.allocations
    }
}

// SAFETY: a shared reference reaches the allocations, and never goes through the region.
unsafe impl<M: Sync> Sync for Scattered<M> {}

// SAFETY: see `plan`.
unsafe impl<M: Memory> Memory for Scattered<M> {
    #[inline]
    unsafe fn region(&mut self) -> Region {
        if self.0.region.home != Home::HOST {
            // An owner of device memory may have to order its stream each time that it is posted.
            // SAFETY: the regions are not used.
            (self.0.allocations.iter_mut()).for_each(|it| _ = unsafe { it.region() });
        }
        self.0.region.alias()
    }

    fn allocation(&self, index: usize) -> Option<Allocation<'_>> {
        self.0.allocations.get(index)?.allocation(0)
    }
}
