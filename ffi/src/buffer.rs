//! Buffers that are set up once and posted many times, and layouts over the caller's memory.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::num::NonZeroU32;

use tensorway::cuda::Pointer;
use tensorway::{Allocation, DeviceLease, Lease, Mappable, Memory, Region, Scattered};

use crate::arguments::{array, region, required, unknown_flags};
use crate::counts::{Held, Tally, release};
use crate::cuda::{pointer, tw_cuda_stream};
use crate::dlpack::{Deleter, Tensor};
use crate::endpoint::tw_endpoint;
use crate::error::{Outcome, call, invalid, tw_result};
use crate::handles::{Handles, Object};
use crate::memory::GpuPool;

/// A layout, a lease or a tensor. It belongs to no endpoint, and posting it takes constant time.
/// Many sends can use it at once, or one receive.
pub type tw_buffer = u64;

/// In tw_memory: the memory is only sent from.
pub const TW_READ_ONLY: u32 = 1 << 4;
/// In tw_memory: the memory is an NVIDIA GPU's, and `stream` is set.
pub const TW_CUDA: u32 = 1 << 7;

static BUFFERS: Handles<Shared, { 1 << 20 }> = Handles::new();

/// The caller's memory that a layout lies in. It stays valid while any request uses the layout.
#[repr(C)]
pub struct tw_memory {
    /// Its start.
    pub data: *mut c_void,
    /// Its size, which the layout is checked against.
    pub bytes: usize,
    /// What a layout counts in. A message that ends inside an element is an error.
    pub element_bytes: u32,
    /// TW_READ_ONLY and TW_CUDA.
    pub flags: u32,
    /// With TW_CUDA, the stream that works on it, which exists whenever the layout is posted.
    pub stream: tw_cuda_stream,
}

/// Consecutive elements.
#[repr(C)]
pub struct tw_run {
    /// The index of the first.
    pub start: usize,
    /// How many there are.
    pub count: usize,
}

/// The caller's memory.
#[derive(Debug)]
pub(crate) enum Foreign {
    Host(Region),
    Gpu(Pointer),
}

// SAFETY: it is the one inside it.
unsafe impl Memory for Foreign {
    unsafe fn region(&mut self) -> Region {
        // SAFETY: the caller's.
        unsafe {
            match self {
                Self::Host(region) => region.region(),
                Self::Gpu(pointer) => pointer.region(),
            }
        }
    }

    fn allocation(&self, index: usize) -> Option<Allocation<'_>> {
        match self {
            Self::Host(_) => None,
            Self::Gpu(pointer) => pointer.allocation(index),
        }
    }
}

/// What keeps a buffer's bytes and lists alive.
pub(crate) enum Owner {
    Plain(Foreign),
    Layout(Scattered<Foreign>),
    Lease(Lease<u8>),
    GpuLease(DeviceLease<Pointer>, GpuPool),
    /// Another buffer that is no alias, with the stream of this pointer.
    Alias(Held, Pointer),
    Allocation(Mappable<u8>),
}

/// What a handle, its requests and its exported tensors share.
pub(crate) struct Shared {
    region: Region,
    /// Names its GPU and stream, if it has them.
    pub gpu: Option<Pointer>,
    pub tally: Tally,
    pub owner: Owner,
    pub tensor: Option<Tensor>,
    _deleter: Option<Deleter>,
}

// SAFETY: only its tally changes once it is made, and the header says who may touch the bytes.
// DLPack lets a deleter run on any thread.
unsafe impl Sync for Shared {}
// SAFETY: as above.
unsafe impl Send for Shared {}

impl Object for Shared {
    const NAME: &str = "buffer";
    const KIND: u8 = 2;
}

impl Held {
    pub fn find(buffer: tw_buffer) -> Outcome<Self> {
        Ok(Self::new(&*BUFFERS.get(buffer)?))
    }

    /// # Safety
    ///
    /// This is a call on `endpoint`, and the result is posted there or dropped in the call.
    #[inline(always)]
    pub unsafe fn to_post(buffer: tw_buffer, endpoint: tw_endpoint) -> Outcome<Self> {
        // SAFETY: the caller's, and the header forbids a release during this call.
        Ok(unsafe { Self::for_request(&*BUFFERS.get(buffer)?, endpoint) })
    }

    #[inline]
    pub fn tensor(&self) -> Option<&Tensor> {
        self.tensor.as_ref()
    }
}

// SAFETY: it keeps the owner alive, and the caller vouches for its own memory.
unsafe impl Memory for Held {
    #[inline]
    unsafe fn region(&mut self) -> Region {
        const { assert!(!std::mem::needs_drop::<Region>()) };
        // SAFETY: a region is only addresses.
        unsafe { std::ptr::read(&self.region) }
    }

    fn allocation(&self, index: usize) -> Option<Allocation<'_>> {
        self.gpu.as_ref()?.allocation(index)
    }
}

/// Gives `owner` a handle. `take_over` runs only if that succeeds.
pub(crate) fn register(
    mut owner: Owner,
    tensor: Option<Tensor>,
    take_over: impl FnOnce() -> Option<Deleter>,
    buffer: Option<&mut MaybeUninit<tw_buffer>>,
) -> Outcome {
    let (memory, stream): (&mut dyn Memory, _) = match &mut owner {
        Owner::Plain(memory) => (memory, None),
        Owner::Layout(memory) => (memory, None),
        Owner::Lease(memory) => (memory, None),
        Owner::GpuLease(memory, _) => (memory, None),
        Owner::Alias(memory, pointer) => (memory, Some(*pointer)),
        Owner::Allocation(memory) => (memory, None),
    };
    // SAFETY: the region is kept beside its owner, and goes with it.
    let region = unsafe { memory.region() };
    let gpu = stream.or_else(|| memory.allocation(0)?.handle.downcast_ref().copied());
    required(buffer, "buffer")?.write(BUFFERS.insert(|| Shared {
        region,
        gpu,
        tally: Tally::default(),
        owner,
        tensor,
        _deleter: take_over(),
    })?);
    Ok(())
}

impl tw_memory {
    /// # Safety
    ///
    /// It is as its comments say.
    pub(crate) unsafe fn read(&self) -> Outcome<Foreign> {
        if self.flags & !(TW_READ_ONLY | TW_CUDA) != 0 {
            return Err(unknown_flags(self.flags));
        }
        let element_bytes = NonZeroU32::new(self.element_bytes);
        let element_bytes = element_bytes.ok_or_else(|| invalid("`element_bytes` is zero"))?;
        let is_writable = self.flags & TW_READ_ONLY == 0;
        // SAFETY: the caller's.
        Ok(unsafe {
            if self.flags & TW_CUDA != 0 {
                Foreign::Gpu(
                    pointer(self.data, self.bytes, self.stream, is_writable)?
                        .with_element_bytes(element_bytes),
                )
            } else {
                Foreign::Host(
                    region(self.data, self.bytes, is_writable)?.with_element_bytes(element_bytes),
                )
            }
        })
    }
}

impl tw_run {
    fn range(&self) -> std::ops::Range<usize> {
        self.start..self.start.saturating_add(self.count)
    }
}

/// All of `memory`, as one run.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_buffer_whole(
    memory: Option<&tw_memory>,
    buffer: Option<&mut MaybeUninit<tw_buffer>>,
) -> tw_result {
    call(|| {
        // SAFETY: the header's conventions.
        let memory = unsafe { required(memory, "memory")?.read() }?;
        register(Owner::Plain(memory), None, || None, buffer)
    })
}

/// A view of `shape` whose first element is at `offset`. Strides count elements, and may be
/// negative.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_buffer_strided(
    memory: Option<&tw_memory>,
    offset: usize,
    dimensions: usize,
    shape: *const usize,
    strides: *const isize,
    buffer: Option<&mut MaybeUninit<tw_buffer>>,
) -> tw_result {
    call(|| {
        // SAFETY: the header's conventions.
        let (memory, shape, strides) = unsafe {
            (
                required(memory, "memory")?.read()?,
                array(shape, dimensions, "shape")?,
                array(strides, dimensions, "strides")?,
            )
        };
        let layout = Scattered::strided(memory, offset, shape, strides)?;
        register(Owner::Layout(layout), None, || None, buffer)
    })
}

/// The given runs, in the given order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_buffer_runs(
    memory: Option<&tw_memory>,
    runs: *const tw_run,
    run_count: usize,
    buffer: Option<&mut MaybeUninit<tw_buffer>>,
) -> tw_result {
    call(|| {
        // SAFETY: the header's conventions.
        let (memory, runs) = unsafe {
            (
                required(memory, "memory")?.read()?,
                array(runs, run_count, "runs")?,
            )
        };
        let layout = Scattered::runs(memory, runs.iter().map(tw_run::range))?;
        register(Owner::Layout(layout), None, || None, buffer)
    })
}

/// For each allocation in turn, the same `slice` of each listed page. The allocations are of one
/// kind: mappable, ordinary, or on one stream of a GPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_buffer_pages(
    allocations: *const tw_memory,
    allocation_count: usize,
    page_elements: usize,
    pages: *const u64,
    page_count: usize,
    slice: tw_run,
    buffer: Option<&mut MaybeUninit<tw_buffer>>,
) -> tw_result {
    call(|| {
        // SAFETY: the header's conventions.
        let (regions, pages) = unsafe {
            let allocations = array(allocations, allocation_count, "allocations")?;
            let regions: Outcome<_> = allocations.iter().map(|it| it.read()).collect();
            (regions?, array(pages, page_count, "pages")?)
        };
        let layout = Scattered::pages(regions, page_elements, pages, slice.range())?;
        register(Owner::Layout(layout), None, || None, buffer)
    })
}

/// Spends a buffer's handle. The buffer lasts until its requests and exported tensors have ended.
#[unsafe(no_mangle)]
pub extern "C" fn tw_buffer_release(buffer: tw_buffer) -> tw_result {
    call(|| BUFFERS.remove(buffer).map(release))
}
