//! Memory with an identity: mappable allocations, pools of pages, and what the caller registers.

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tensorway::cuda::Pointer;
use tensorway::{DevicePool, Mappable, Pool, Registration};

use crate::arguments::{array, required, write_list};
use crate::buffer::{Foreign, Owner, register, tw_buffer, tw_memory};
use crate::counts::Held;
use crate::error::tw_result::TW_ERROR_HANDLE;
use crate::error::{Outcome, call, fail, invalid, tw_result};
use crate::handles::{Handles, Object};

/// Mappable or GPU memory in layers of equal pages, such as a KV cache. A page number names one
/// page in every layer.
pub type tw_pool = u64;

static POOLS: Handles<AnyPool, { 1 << 14 }> = Handles::new();

#[derive(Clone)]
pub(crate) struct GpuPool {
    pool: DevicePool<Pointer>,
    page_bytes: u64,
}

enum AnyPool {
    Host(Pool<u8>),
    Gpu(GpuPool),
}

impl Object for AnyPool {
    const NAME: &str = "pool";
    const KIND: u8 = 3;
}

/// By address, so that freeing anything else is an error.
fn allocations() -> MutexGuard<'static, BTreeMap<usize, Mappable<u8>>> {
    static ALLOCATIONS: Mutex<BTreeMap<usize, Mappable<u8>>> = Mutex::new(BTreeMap::new());
    ALLOCATIONS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn registrations() -> MutexGuard<'static, BTreeMap<usize, Registration>> {
    static REGISTRATIONS: Mutex<BTreeMap<usize, Registration>> = Mutex::new(BTreeMap::new());
    REGISTRATIONS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn pages_of(owner: &Owner) -> Outcome<(usize, &[u64])> {
    match owner {
        Owner::Lease(lease) => Ok((lease.layers(), lease.pages())),
        Owner::GpuLease(lease, _) => Ok((lease.layers(), lease.pages())),
        Owner::Alias(original, _) => pages_of(&original.owner),
        _ => Err(fail(TW_ERROR_HANDLE, "the buffer is not a lease")),
    }
}

/// The address of a page that a lease has.
fn address_of(owner: &Owner, layer: usize, index: usize) -> usize {
    match owner {
        // The caller may write, which the pool's own pointer allows and this shared one does not.
        Owner::Lease(lease) => lease.page(layer, index).as_ptr().addr(),
        Owner::GpuLease(lease, GpuPool { pool, page_bytes }) => {
            (pool.allocations()[layer].address() + lease.pages()[index] * page_bytes) as usize
        }
        Owner::Alias(original, _) => address_of(&original.owner, layer, index),
        _ => unreachable!("it has pages"),
    }
}

/// Allocates zeros that peers on this host can map. A large message that is posted from or into
/// any part of them is copied only once.
#[unsafe(no_mangle)]
pub extern "C" fn tw_mappable_allocate(
    bytes: usize,
    data: Option<&mut MaybeUninit<*mut c_void>>,
) -> tw_result {
    call(|| {
        let data = required(data, "data")?;
        // Even an empty one needs an address of its own.
        let mut memory = Mappable::<u8>::zeroed(bytes.max(1))?;
        let start = *data.write(memory.as_mut_ptr().cast());
        allocations().insert(start.addr(), memory);
        Ok(())
    })
}

/// Frees what tw_mappable_allocate() gave, once every request that uses it has been collected.
#[unsafe(no_mangle)]
pub extern "C" fn tw_mappable_free(data: *mut c_void) -> tw_result {
    call(|| {
        let memory = allocations().remove(&data.addr());
        let message = "the address is not that of a live mappable allocation";
        memory
            .map(drop)
            .ok_or_else(|| fail(TW_ERROR_HANDLE, message))
    })
}

/// Promises that memory stays mapped until tw_memory_unregister(), so that RDMA registers it once
/// and not for each transfer. It may overlap no other such memory. Mappable memory needs no promise.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_memory_register(data: *const c_void, bytes: usize) -> tw_result {
    call(|| {
        // SAFETY: the caller's promise.
        let registration = unsafe { Registration::new(data.cast(), bytes) }?;
        registrations().insert(data.addr(), registration);
        Ok(())
    })
}

/// Ends what tw_memory_register() promised, once every request that uses it has been collected.
#[unsafe(no_mangle)]
pub extern "C" fn tw_memory_unregister(data: *const c_void) -> tw_result {
    call(|| {
        let registration = registrations().remove(&data.addr());
        let message = "the address is not that of registered memory";
        registration
            .map(drop)
            .ok_or_else(|| fail(TW_ERROR_HANDLE, message))
    })
}

/// Makes a pool of `layers` times `pages` pages of zeros.
#[unsafe(no_mangle)]
pub extern "C" fn tw_pool_new(
    layers: usize,
    pages: usize,
    page_bytes: usize,
    pool: Option<&mut MaybeUninit<tw_pool>>,
) -> tw_result {
    call(|| {
        let output = required(pool, "pool")?;
        let pool = Pool::new(layers, pages, page_bytes)?;
        output.write(POOLS.insert(|| AnyPool::Host(pool))?);
        Ok(())
    })
}

/// Makes a pool over the caller's GPU memory, which lasts as long as the pool's leases. Each layer
/// has TW_CUDA and the same stream, and the pool has as many pages as the shortest holds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_pool_on_cuda(
    layers: *const tw_memory,
    layer_count: usize,
    page_elements: usize,
    pool: Option<&mut MaybeUninit<tw_pool>>,
) -> tw_result {
    call(|| {
        let output = required(pool, "pool")?;
        // SAFETY: the header's conventions.
        let read = |layer: &tw_memory| match unsafe { layer.read() }? {
            Foreign::Gpu(pointer) => Ok(pointer),
            Foreign::Host(_) => Err(invalid("a layer does not have TW_CUDA")),
        };
        // SAFETY: the header's conventions.
        let layers = unsafe { array(layers, layer_count, "layers") }?;
        let pool = Pool::on_device(
            layers.iter().map(read).collect::<Outcome<_>>()?,
            page_elements,
        )?;
        let page_bytes = page_elements as u64 * u64::from(layers[0].element_bytes);
        output.write(POOLS.insert(|| AnyPool::Gpu(GpuPool { pool, page_bytes }))?);
        Ok(())
    })
}

/// Spends a pool's handle. Its memory lasts as long as its leases.
#[unsafe(no_mangle)]
pub extern "C" fn tw_pool_release(pool: tw_pool) -> tw_result {
    call(|| POOLS.remove(pool).map(drop))
}

/// How many pages are not leased.
#[unsafe(no_mangle)]
pub extern "C" fn tw_pool_free_pages(
    pool: tw_pool,
    count: Option<&mut MaybeUninit<usize>>,
) -> tw_result {
    call(|| {
        required(count, "count")?.write(match &**POOLS.get(pool)? {
            AnyPool::Host(pool) => pool.free_pages(),
            AnyPool::Gpu(it) => it.pool.free_pages(),
        });
        Ok(())
    })
}

/// Leases any `count` pages for as long as the buffer lasts. As a message, a lease is the first
/// layer's pages in the lease's order, then the second's, and so on.
#[unsafe(no_mangle)]
pub extern "C" fn tw_pool_lease(
    pool: tw_pool,
    count: usize,
    buffer: Option<&mut MaybeUninit<tw_buffer>>,
) -> tw_result {
    call(|| {
        let lease = match &**POOLS.get(pool)? {
            AnyPool::Host(pool) => Owner::Lease(pool.lease(count)?),
            AnyPool::Gpu(it) => Owner::GpuLease(it.pool.lease(count)?, it.clone()),
        };
        register(lease, None, || None, buffer)
    })
}

/// Leases the given pages in the given order, for a program that keeps its own page table.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_pool_lease_pages(
    pool: tw_pool,
    pages: *const u64,
    count: usize,
    buffer: Option<&mut MaybeUninit<tw_buffer>>,
) -> tw_result {
    call(|| {
        // SAFETY: the header's conventions.
        let pages = unsafe { array(pages, count, "pages") }?;
        let lease = match &**POOLS.get(pool)? {
            AnyPool::Host(pool) => Owner::Lease(pool.lease_pages(pages)?),
            AnyPool::Gpu(it) => Owner::GpuLease(it.pool.lease_pages(pages)?, it.clone()),
        };
        register(lease, None, || None, buffer)
    })
}

/// Lists up to `capacity` of a lease's page numbers, and counts all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_lease_list_pages(
    lease: tw_buffer,
    list: *mut MaybeUninit<u64>,
    capacity: usize,
    count: Option<&mut MaybeUninit<usize>>,
) -> tw_result {
    call(|| {
        let lease = Held::find(lease)?;
        let (_, pages) = pages_of(&lease.owner)?;
        // SAFETY: the header's conventions.
        unsafe { write_list(pages.iter().copied(), list, capacity, count) }
    })
}

/// In one layer, the address of the page at `index` in a lease's list.
#[unsafe(no_mangle)]
pub extern "C" fn tw_lease_page(
    lease: tw_buffer,
    layer: usize,
    index: usize,
    data: Option<&mut MaybeUninit<*mut c_void>>,
) -> tw_result {
    call(|| {
        let lease = Held::find(lease)?;
        let (layers, pages) =
            pages_of(&lease.owner).map(|(layers, pages)| (layers, pages.len()))?;
        if layer >= layers || index >= pages {
            return Err(invalid(format_args!(
                "the lease has {layers} layers of {pages} pages"
            )));
        }
        let address = address_of(&lease.owner, layer, index);
        required(data, "data")?.write(std::ptr::with_exposed_provenance_mut(address));
        Ok(())
    })
}
