//! Flows: making, running and ending one.

mod call;
#[cfg(feature = "graph")]
mod graph;
mod op;
mod table;
mod tensor;

use std::cell::{Cell, RefCell};
use std::ffi::{CString, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::time::Instant;

use tensorway::Flow;
use tensorway::flow::{Capacity, Failure, Settings};

use crate::arguments::{
    give, read_or_default, required, unknown_flags, unknown_setting, write_sized,
};
use crate::endpoint::{self, Rest, tw_endpoint};
use crate::error::tw_result::{TW_ERROR_BUSY, TW_ERROR_HANDLE, TW_ERROR_SYSTEM};
use crate::error::{Outcome, Stop, call, fail, invalid, tw_result};
use crate::handles::{Handles, Object};
use crate::report::keep;
use crate::time::{Deadline, origin, timeout_ms_of, tw_deadline};
use table::Table;

/// Tensors, the ops that wait for them, and perhaps an endpoint. One thread at a time uses it, and
/// ops may use it from their callbacks.
pub type tw_flow = u64;

/// In tw_flow_config: large tensors stay out of mappable memory, and so move with two copies.
pub const TW_NOT_MAPPABLE: u32 = 1 << 8;

static FLOWS: Handles<State, { 1 << 14 }> = Handles::new();

/// A flow's settings. Start from tw_flow_config_init().
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tw_flow_config {
    /// `sizeof(tw_flow_config)`.
    pub struct_size: usize,
    /// How many bytes of unused buffers may stay when one of another size has to be allocated.
    pub idle_bytes: u64,
    /// The largest tensor that a receive accepts, unless it expects that one.
    pub receive_bytes: u64,
    /// Tensors and chains that a handle or an op refers to.
    pub values: u32,
    /// Ops that wait.
    pub ops: u32,
    /// The inputs of ops and sends that wait.
    pub inputs: u32,
    /// Receives and sends that have not ended.
    pub transfers: u32,
    /// TW_NOT_MAPPABLE.
    pub flags: u32,
    /// Zero.
    pub reserved: u32,
}

impl tw_flow_config {
    fn defaults(struct_size: usize) -> Self {
        let settings = Settings::default();
        Self {
            struct_size,
            idle_bytes: settings.idle_bytes,
            receive_bytes: settings.receive_bytes,
            values: settings.capacity.values,
            ops: settings.capacity.ops,
            inputs: settings.capacity.inputs,
            transfers: settings.capacity.transfers,
            flags: 0,
            reserved: 0,
        }
    }

    fn settings(self) -> Outcome<Settings> {
        if self.flags & !TW_NOT_MAPPABLE != 0 {
            return Err(unknown_flags(self.flags));
        } else if self.reserved != 0 {
            return Err(unknown_setting("config"));
        }
        let mut settings = Settings::default();
        settings.capacity = Capacity {
            values: self.values,
            ops: self.ops,
            inputs: self.inputs,
            transfers: self.transfers,
        };
        settings.idle_bytes = self.idle_bytes;
        settings.receive_bytes = self.receive_bytes;
        settings.mappable = self.flags & TW_NOT_MAPPABLE == 0;
        Ok(settings)
    }
}

struct State {
    flow: Flow,
    table: Table,
    /// How many calls are inside it.
    depth: Cell<u32>,
    origin: Instant,
    /// What this layer kept beside the endpoint, unless that is lent.
    rest: Cell<Option<Rest>>,
    report: RefCell<CString>,
    /// The place of the device that `tw_flow_add_wgpu` has opened.
    #[cfg(feature = "wgpu")]
    wgpu: Cell<Option<tensorway::flow::Place>>,
}

// SAFETY: the header lets one thread at a time use a flow, and all its tensors are in its table.
unsafe impl Send for State {}
// SAFETY: as above.
unsafe impl Sync for State {}

impl Object for State {
    const NAME: &str = "flow";
    const KIND: u8 = 5;
}

impl State {
    #[inline]
    fn deadline(&self, deadline: tw_deadline) -> Deadline {
        Deadline(self.origin, deadline)
    }

    /// Gives a text that lasts until the next.
    fn give_text(&self, output: Option<&mut MaybeUninit<*const c_char>>, text: String) -> Outcome {
        required(output, "text")?.write(keep(&mut self.report.borrow_mut(), text));
        Ok(())
    }
}

/// Runs the body of an exported function that takes a flow.
#[inline(always)]
fn with_flow(handle: tw_flow, body: impl FnOnce(&State) -> Outcome) -> tw_result {
    struct Inside<'a>(&'a Cell<u32>);
    impl Drop for Inside<'_> {
        #[inline(always)]
        fn drop(&mut self) {
            self.0.update(|depth| depth - 1);
        }
    }
    call(
        #[inline(always)]
        || {
            let state = FLOWS.get(handle)?;
            state.depth.update(|depth| depth + 1);
            let _inside = Inside(&state.depth);
            body(&state)
        },
    )
}

/// A failure that is nothing but words says that the call's arguments do not suit it.
fn refusal(failure: Failure) -> Stop {
    match (failure.error(), failure.op(), failure.code()) {
        (None, None, 0) => invalid(failure),
        _ => failure.into(),
    }
}

fn remove(handle: tw_flow) -> Outcome<State> {
    let busy = || fail(TW_ERROR_BUSY, "the flow is inside another call");
    if FLOWS.get(handle)?.depth.get() > 0 {
        return Err(busy());
    }
    Arc::into_inner(FLOWS.remove(handle)?).ok_or_else(busy)
}

/// Fills in the default settings. `size` is `sizeof *config`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_flow_config_init(
    config: *mut MaybeUninit<tw_flow_config>,
    size: usize,
) -> tw_result {
    // SAFETY: the caller has given its size.
    call(|| unsafe { write_sized(config, size, tw_flow_config::defaults(size)) })
}

/// Makes a flow. Unless `endpoint` is zero it takes that over, and spends its handle, also if the
/// result is TW_ERROR_SYSTEM. Its peers' handles stay good. `config` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_flow_new(
    endpoint: tw_endpoint,
    config: *const tw_flow_config,
    flow: Option<&mut MaybeUninit<tw_flow>>,
) -> tw_result {
    call(|| {
        let output = required(flow, "flow")?;
        // SAFETY: the header's conventions, and any bytes are valid as its fields.
        let given = unsafe { read_or_default(config, tw_flow_config::defaults(0)) }?;
        let settings = given.settings()?;
        let parts = (endpoint != 0).then(|| endpoint::take_over(endpoint));
        let (endpoint, rest) = parts.transpose()?.unzip();
        let refused = |why| {
            fail(
                TW_ERROR_SYSTEM,
                format_args!("the flow cannot be set up: {why}"),
            )
        };
        let state = State {
            flow: Flow::with_settings(endpoint, settings).map_err(refused)?,
            table: Table::new(),
            depth: Cell::new(0),
            origin: origin(),
            rest: Cell::new(rest),
            report: RefCell::default(),
            #[cfg(feature = "wgpu")]
            wgpu: Cell::new(None),
        };
        output.write(FLOWS.insert(|| state)?);
        Ok(())
    })
}

/// Waits for all ops and sends, closes the endpoint, and destroys the flow whatever came of that.
/// With an endpoint it gives up after 30 s, so call tw_flow_wait_all() first for longer work.
#[unsafe(no_mangle)]
pub extern "C" fn tw_flow_close(flow: tw_flow) -> tw_result {
    // While it is still in the table, so that the ops that run meanwhile can use it.
    let closed = with_flow(flow, |it| match it.depth.get() {
        1 => Ok(it.flow.close_in_place()?),
        _ => remove(flow).map(drop),
    });
    if closed != TW_ERROR_BUSY && closed != TW_ERROR_HANDLE {
        tw_flow_destroy(flow);
    }
    closed
}

/// Cancels what has not started, and frees a flow with its tensors and its endpoint.
#[unsafe(no_mangle)]
pub extern "C" fn tw_flow_destroy(flow: tw_flow) -> tw_result {
    call(|| remove(flow).map(drop))
}

/// Runs ops and moves messages for a bounded time. `has_worked` may be null.
#[unsafe(no_mangle)]
pub extern "C" fn tw_flow_poll(
    flow: tw_flow,
    has_worked: Option<&mut MaybeUninit<bool>>,
) -> tw_result {
    with_flow(flow, |it| {
        give(has_worked, it.flow.poll());
        Ok(())
    })
}

/// Waits until every op and every send has ended, whether it has failed or not.
#[unsafe(no_mangle)]
pub extern "C" fn tw_flow_wait_all(flow: tw_flow, deadline: tw_deadline) -> tw_result {
    with_flow(flow, |it| Ok(it.flow.wait_all(it.deadline(deadline))?))
}

/// Fails every op, placeholder and receive that has not started with TW_ERROR_CANCELLED.
#[unsafe(no_mangle)]
pub extern "C" fn tw_flow_cancel(flow: tw_flow) -> tw_result {
    with_flow(flow, |it| {
        it.flow.cancel();
        Ok(())
    })
}

/// tw_descriptor() for a flow, which also covers its endpoint.
#[unsafe(no_mangle)]
pub extern "C" fn tw_flow_descriptor(
    flow: tw_flow,
    descriptor: Option<&mut MaybeUninit<c_int>>,
) -> tw_result {
    with_flow(flow, |it| {
        required(descriptor, "descriptor")?.write(it.flow.as_fd().as_raw_fd());
        Ok(())
    })
}

/// tw_prepare_sleep() for a flow. Call tw_flow_poll() after the wait.
#[unsafe(no_mangle)]
pub extern "C" fn tw_flow_prepare_sleep(
    flow: tw_flow,
    timeout_ms: Option<&mut MaybeUninit<c_int>>,
) -> tw_result {
    with_flow(flow, |it| {
        required(timeout_ms, "timeout_ms")?.write(timeout_ms_of(it.flow.prepare_sleep()));
        Ok(())
    })
}

/// Calls `borrow` with a handle to the flow's endpoint, which is good until that returns. Ending
/// that handle is TW_ERROR_BUSY, and so meanwhile is any call on the flow or its tensors.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_flow_with_endpoint(
    flow: tw_flow,
    borrow: Option<unsafe extern "C" fn(context: *mut c_void, endpoint: tw_endpoint)>,
    context: *mut c_void,
) -> tw_result {
    with_flow(flow, |it| {
        let borrow = required(borrow, "borrow")?;
        let rest = it.rest.take().ok_or(tensorway::Error::NoEndpoint)?;
        let lent = it.flow.with_endpoint(|endpoint| {
            endpoint::lend(endpoint, rest, |handle| {
                // SAFETY: whoever gave the function has vouched for it.
                FLOWS.bar_during(flow, || unsafe { borrow(context, handle) });
            })
        });
        let (rest, outcome) = lent.ok_or(tensorway::Error::NoEndpoint)?;
        it.rest.set(Some(rest));
        outcome
    })
}

/// Makes the memory of the GPU with this number a place for tensors, and adds that GPU to the
/// flow's endpoint. A kernel on any stream may use the addresses of tensors there.
#[unsafe(no_mangle)]
pub extern "C" fn tw_flow_add_cuda(
    flow: tw_flow,
    ordinal: u32,
    place: Option<&mut MaybeUninit<u32>>,
) -> tw_result {
    with_flow(flow, |it| {
        let output = required(place, "place")?;
        let count = tensorway::cuda::devices()?.len();
        if ordinal as usize >= count {
            let message = format_args!("there is no GPU {ordinal} among the {count} here");
            return Err(invalid(message));
        }
        output.write(it.flow.add_cuda(ordinal as usize)?.0.into());
        Ok(())
    })
}

/// A line for each op, receive and send that has not ended, with what it waits for. The text lasts
/// until the flow gives another.
#[unsafe(no_mangle)]
pub extern "C" fn tw_flow_describe_pending(
    flow: tw_flow,
    text: Option<&mut MaybeUninit<*const c_char>>,
) -> tw_result {
    with_flow(flow, |it| {
        let lines = it.flow.pending().into_iter().map(|it| format!("{it}\n"));
        it.give_text(text, lines.collect())
    })
}
