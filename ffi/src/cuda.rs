//! NVIDIA GPUs, and pointers into their memory.

use std::ffi::c_void;
use std::mem::MaybeUninit;

use tensorway::cuda::{Config, Error, Pointer, Stream};

use crate::arguments::{read_or_default, write_sized};
use crate::buffer::{Owner, register, tw_buffer};
use crate::counts::Held;
use crate::endpoint::{tw_endpoint, with_endpoint};
use crate::error::tw_result::{TW_ERROR_DEVICE, TW_ERROR_HANDLE, TW_ERROR_UNSUPPORTED};
use crate::error::{Outcome, Stop, call, fail, invalid, tw_result};
use crate::message::{tw_outgoing, tw_pattern};
use crate::request::tw_request;

/// A cudaStream_t or CUstream in its GPU's primary context. Null is the legacy default stream.
/// A request follows the work that the stream was given before the request was posted.
pub type tw_cuda_stream = *mut c_void;

/// The sizes of a GPU's pools. Start from tw_cuda_config_init().
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tw_cuda_config {
    /// `sizeof(tw_cuda_config)`.
    pub struct_size: usize,
    /// The longest chunk that goes straight to another process's GPU memory.
    pub outbox_slot_bytes: usize,
    /// The slots of an outbox, up to 8. With 0, all that is sent passes through the host.
    pub outbox_slots: u32,
    /// The outboxes that are allocated at once. Each peer that is sent to on this host takes one.
    pub outboxes: u32,
    /// The host slots of each direction that are pinned at once.
    pub pinned_slots: u32,
    /// How many requests can be waiting for earlier work on their streams.
    pub events: u32,
}

impl tw_cuda_config {
    fn defaults(struct_size: usize) -> Self {
        let config = Config::default();
        Self {
            struct_size,
            outbox_slot_bytes: config.outbox_slot_bytes,
            outbox_slots: config.outbox_slots,
            outboxes: config.outboxes,
            pinned_slots: config.pinned_slots,
            events: config.events,
        }
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        match error {
            Error::NoDriver(_) => fail(TW_ERROR_UNSUPPORTED, error),
            Error::Driver(_) => fail(TW_ERROR_DEVICE, error),
            _ => invalid(error),
        }
    }
}

/// # Safety
///
/// As for [`Pointer::new`] and [`Stream::from_raw`].
pub(crate) unsafe fn pointer(
    data: *const c_void,
    bytes: usize,
    stream: tw_cuda_stream,
    is_writable: bool,
) -> Outcome<Pointer> {
    // SAFETY: the caller's.
    let pointer =
        unsafe { Pointer::new::<u8>(data.addr() as u64, bytes, Stream::from_raw(stream)) }?;
    Ok(if is_writable {
        pointer
    } else {
        pointer.read_only()
    })
}

/// Fills in the default sizes. `size` is `sizeof *config`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_cuda_config_init(
    config: *mut MaybeUninit<tw_cuda_config>,
    size: usize,
) -> tw_result {
    // SAFETY: the caller has given its size.
    call(|| unsafe { write_sized(config, size, tw_cuda_config::defaults(size)) })
}

/// Sets up the GPU with this number, so that its memory can be posted. `config` may be null.
/// It may wait for kernels that are running, as tw_endpoint_destroy() then may. No other call does,
/// and none changes the thread's current context. With no driver it is TW_ERROR_UNSUPPORTED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_add_cuda(
    endpoint: tw_endpoint,
    ordinal: u32,
    config: *const tw_cuda_config,
) -> tw_result {
    with_endpoint(endpoint, |it| {
        // SAFETY: the header's conventions, and any bytes are valid as its fields.
        let given = unsafe { read_or_default(config, tw_cuda_config::defaults(0)) }?;
        let config = Config {
            pinned_slots: given.pinned_slots,
            outbox_slot_bytes: given.outbox_slot_bytes,
            outbox_slots: given.outbox_slots,
            outboxes: given.outboxes,
            events: given.events,
        };
        it.endpoint.add_cuda_with(ordinal as usize, &config)?;
        Ok(())
    })
}

/// tw_post_send() from GPU memory. Until the request is collected, later work does not write it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_post_send_cuda(
    endpoint: tw_endpoint,
    to: Option<&tw_outgoing>,
    data: *const c_void,
    bytes: usize,
    stream: tw_cuda_stream,
    request: Option<&mut MaybeUninit<tw_request>>,
) -> tw_result {
    with_endpoint(endpoint, |it| {
        // SAFETY: the header's conventions, and the caller keeps the memory.
        unsafe { it.post_bytes(to, pointer(data, bytes, stream, false)?, request) }
    })
}

/// tw_post_receive() into GPU memory. Work that is queued once it has finished sees the message, on
/// any stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_post_receive_cuda(
    endpoint: tw_endpoint,
    from: Option<&tw_pattern>,
    data: *mut c_void,
    bytes: usize,
    stream: tw_cuda_stream,
    request: Option<&mut MaybeUninit<tw_request>>,
) -> tw_result {
    with_endpoint(endpoint, |it| {
        // SAFETY: the caller keeps the memory.
        unsafe { it.post_receive(from, pointer(data, bytes, stream, true)?, request) }
    })
}

/// Makes a second buffer for the bytes of one in GPU memory, whose requests follow `stream`
/// instead. It takes constant time, and keeps the first's memory alive.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_buffer_on_stream(
    original: tw_buffer,
    stream: tw_cuda_stream,
    buffer: Option<&mut MaybeUninit<tw_buffer>>,
) -> tw_result {
    call(|| {
        let mut held = Held::find(original)?;
        // A chain of aliases would keep them all, and dropping it would recurse.
        if let Owner::Alias(original, _) = &held.owner {
            held = original.clone();
        }
        let on_host = || fail(TW_ERROR_HANDLE, "the buffer is not in a GPU's memory");
        // SAFETY: the caller keeps the stream.
        let pointer = held
            .gpu
            .ok_or_else(on_host)?
            .on(unsafe { Stream::from_raw(stream) })?;
        let tensor = held.tensor.clone();
        register(Owner::Alias(held, pointer), tensor, || None, buffer)
    })
}
