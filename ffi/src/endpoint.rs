//! Making, entering, driving and ending an endpoint.

use std::cell::UnsafeCell;
use std::ffi::{CString, c_int};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Instant;

use tensorway::{Config, Endpoint, RequestId};

use crate::arguments::{give, required};
use crate::config::{read_config, tw_config};
use crate::error::tw_result::TW_ERROR_BUSY;
use crate::error::{Outcome, call, fail, tw_result};
use crate::handles::{Handles, Object};
use crate::names::Names;
use crate::time::{Deadline, origin, timeout_ms_of, tw_deadline};

/// One process's end of all its connections. It has no thread: messages move inside its calls.
pub type tw_endpoint = u64;

static ENDPOINTS: Handles<Guarded, { 1 << 14 }> = Handles::new();

/// An endpoint, and what its calls need to convert their arguments.
pub(crate) struct State {
    pub endpoint: Endpoint,
    pub names: Names,
    /// Reused by each wait for any of several requests.
    pub ids: Vec<RequestId>,
    pub texts: Texts,
    /// When CLOCK_MONOTONIC was zero, so that a deadline converts without reading a clock.
    origin: Instant,
}

/// What the reports that have been given point to.
#[derive(Default)]
pub(crate) struct Texts {
    pub link_name: CString,
    pub report: CString,
    pub listening: Vec<CString>,
}

/// What has to last of an endpoint's state while a flow has the endpoint.
pub(crate) struct Rest {
    names: Names,
    texts: Texts,
}

impl State {
    #[inline]
    pub fn deadline(&self, deadline: tw_deadline) -> Deadline {
        Deadline(self.origin, deadline)
    }
}

/// The flag stops a callback from entering its own endpoint. It is no lock, because a locked
/// instruction would cost more than the rest of the layer.
struct Guarded {
    is_entered: AtomicBool,
    state: UnsafeCell<State>,
}

// SAFETY: the header lets one thread at a time use an endpoint, and the state can be sent.
unsafe impl Sync for Guarded where State: Send {}

impl Object for Guarded {
    const NAME: &str = "endpoint";
    const KIND: u8 = 1;
}

impl Guarded {
    fn new(endpoint: Endpoint, Rest { names, texts }: Rest) -> Self {
        let state = State {
            endpoint,
            names,
            ids: Vec::new(),
            texts,
            origin: origin(),
        };
        Self {
            is_entered: AtomicBool::new(false),
            state: UnsafeCell::new(state),
        }
    }

    fn into_parts(self: Arc<Self>) -> (Endpoint, Rest) {
        let guarded = Arc::into_inner(self).expect("its handle has been spent");
        let State {
            endpoint,
            names,
            texts,
            ..
        } = guarded.state.into_inner();
        (endpoint, Rest { names, texts })
    }

    #[inline(always)]
    fn enter(&self) -> Outcome {
        if self.is_entered.load(Acquire) {
            let message = "the endpoint is inside another call, in a callback or on another thread";
            return Err(fail(TW_ERROR_BUSY, message));
        }
        self.is_entered.store(true, Relaxed);
        Ok(())
    }
}

/// A panic leaves an endpoint in no known state. Dropping it while the panic unwinds makes its
/// peers see a death, where they would otherwise wait for ever.
struct DestroyOnUnwind(tw_endpoint);

impl Drop for DestroyOnUnwind {
    fn drop(&mut self) {
        drop(ENDPOINTS.remove(self.0));
    }
}

/// Runs the body of an exported function that takes an endpoint.
#[inline(always)]
pub(crate) fn with_endpoint(
    handle: tw_endpoint,
    body: impl FnOnce(&mut State) -> Outcome,
) -> tw_result {
    call(|| {
        let guarded = ENDPOINTS.get(handle)?;
        guarded.enter()?;
        let on_unwind = DestroyOnUnwind(handle);
        // SAFETY: no other call is inside it.
        let outcome = body(unsafe { &mut *guarded.state.get() });
        std::mem::forget(on_unwind);
        guarded.is_entered.store(false, Release);
        outcome
    })
}

/// [`with_endpoint`] for a function that gives one value, through the argument called `name`.
#[inline(always)]
pub(crate) fn answer<T>(
    handle: tw_endpoint,
    output: Option<&mut MaybeUninit<T>>,
    name: &str,
    body: impl FnOnce(&mut State) -> Outcome<T>,
) -> tw_result {
    with_endpoint(handle, |it| {
        required(output, name)?.write(body(it)?);
        Ok(())
    })
}

/// # Safety
///
/// As for [`read_config`].
pub(crate) unsafe fn create(
    config: *const tw_config,
    output: Option<&mut MaybeUninit<tw_endpoint>>,
    make: impl FnOnce(Config) -> Outcome<Endpoint>,
) -> tw_result {
    static SERIALS: AtomicU32 = AtomicU32::new(1);
    call(|| {
        let output = required(output, "endpoint")?;
        // SAFETY: the caller's.
        let endpoint = make(unsafe { read_config(config) }?)?;
        let rest = Rest {
            names: Names::new(SERIALS.fetch_add(1, Relaxed)),
            texts: Texts::default(),
        };
        output.write(ENDPOINTS.insert(|| Guarded::new(endpoint, rest))?);
        Ok(())
    })
}

/// Spends the handle of an endpoint that is neither inside a call nor lent by a flow.
pub(crate) fn take_over(handle: tw_endpoint) -> Outcome<(Endpoint, Rest)> {
    let guarded = ENDPOINTS.get(handle)?;
    if Arc::strong_count(&guarded) > 1 {
        return Err(fail(TW_ERROR_BUSY, "the endpoint is only lent by its flow"));
    }
    guarded.enter()?;
    ENDPOINTS.remove(handle).map(Guarded::into_parts)
}

/// Gives an endpoint a handle for the time of one call.
pub(crate) fn lend(
    endpoint: &mut Endpoint,
    rest: Rest,
    borrow: impl FnOnce(tw_endpoint),
) -> (Rest, Outcome) {
    // SAFETY: it is written back below, and a panic before that ends the process.
    let mut parts = Some((unsafe { std::ptr::read(endpoint) }, rest));
    let lent = catch_unwind(AssertUnwindSafe(|| {
        let handle = ENDPOINTS.insert(|| {
            let (endpoint, rest) = parts.take().expect("it is made once");
            Guarded::new(endpoint, rest)
        })?;
        // Another count, which marks it as lent, and keeps it if a panic spends its handle.
        let guarded = Arc::clone(&*ENDPOINTS.get(handle)?);
        borrow(handle);
        drop(ENDPOINTS.remove(handle));
        parts = Some(Guarded::into_parts(guarded));
        Ok(())
    }));
    let (Ok(outcome), Some((back, rest))) = (lent, parts) else {
        std::process::abort();
    };
    // SAFETY: the place has been read from, and so holds nothing.
    unsafe { std::ptr::write(endpoint, back) };
    (rest, outcome)
}

/// Joins the job that `tensorway run`, `mpiexec`, `srun` or `torchrun` has started, or that the
/// environment describes, and waits for all its ranks. Otherwise the job is this process alone.
/// `config` may be null, here and wherever an endpoint is made.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_endpoint_join(
    config: *const tw_config,
    endpoint: Option<&mut MaybeUninit<tw_endpoint>>,
) -> tw_result {
    // SAFETY: the header's conventions.
    unsafe { create(config, endpoint, |it| Ok(Endpoint::join_with(it)?)) }
}

/// Makes an endpoint outside any job, which gets its peers from tw_listen(), tw_connect() and
/// tw_add_peer().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_endpoint_new(
    config: *const tw_config,
    endpoint: Option<&mut MaybeUninit<tw_endpoint>>,
) -> tw_result {
    // SAFETY: the header's conventions.
    unsafe { create(config, endpoint, |it| Ok(Endpoint::new(it)?)) }
}

/// Lets pending sends finish, withdraws unmatched receives, and waits until every peer has
/// confirmed what was sent to it. Old requests can still be collected afterwards.
#[unsafe(no_mangle)]
pub extern "C" fn tw_endpoint_close(endpoint: tw_endpoint, deadline: tw_deadline) -> tw_result {
    with_endpoint(endpoint, |it| {
        Ok(it.endpoint.close_in_place(it.deadline(deadline).into())?)
    })
}

/// Frees an endpoint with its requests and links. If it was not closed, it first flushes for up
/// to a second, and says nothing about delivery.
#[unsafe(no_mangle)]
pub extern "C" fn tw_endpoint_destroy(endpoint: tw_endpoint) -> tw_result {
    call(|| take_over(endpoint).map(drop))
}

/// Does a bounded amount of whatever work is ready. `has_worked` may be null.
#[unsafe(no_mangle)]
pub extern "C" fn tw_poll(
    endpoint: tw_endpoint,
    has_worked: Option<&mut MaybeUninit<bool>>,
) -> tw_result {
    with_endpoint(endpoint, |it| {
        give(has_worked, it.endpoint.poll());
        Ok(())
    })
}

/// The one descriptor that an event loop waits on, for reading. The endpoint owns it.
#[unsafe(no_mangle)]
pub extern "C" fn tw_descriptor(
    endpoint: tw_endpoint,
    descriptor: Option<&mut MaybeUninit<c_int>>,
) -> tw_result {
    answer(endpoint, descriptor, "descriptor", |it| {
        Ok(it.endpoint.as_fd().as_raw_fd())
    })
}

/// Call this last before each wait on the descriptor, and tw_poll() after the wait. `timeout_ms`
/// is as poll(2) takes it: -1 for no limit, and 0 if work was done and should be collected first.
#[unsafe(no_mangle)]
pub extern "C" fn tw_prepare_sleep(
    endpoint: tw_endpoint,
    timeout_ms: Option<&mut MaybeUninit<c_int>>,
) -> tw_result {
    answer(endpoint, timeout_ms, "timeout_ms", |it| {
        Ok(timeout_ms_of(it.endpoint.prepare_sleep()))
    })
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;
    use crate::error::tw_error_message;
    use crate::error::tw_result::{TW_ERROR_HANDLE, TW_ERROR_INTERNAL, TW_OK};

    #[test]
    fn a_panic_becomes_an_error_and_destroys_its_endpoint() {
        let mut endpoint = MaybeUninit::new(0);
        // SAFETY: the settings may be null, and the handle has a value either way.
        let endpoint = unsafe {
            assert_eq!(
                tw_endpoint_new(std::ptr::null(), Some(&mut endpoint)),
                TW_OK
            );
            endpoint.assume_init()
        };
        assert_eq!(
            with_endpoint(endpoint, |_| panic!("planted")),
            TW_ERROR_INTERNAL
        );
        // SAFETY: it is a C string until the next error.
        let message = unsafe { CStr::from_ptr(tw_error_message()) };
        assert_eq!(message, c"a fault in Tensorway: planted");
        assert_eq!(tw_poll(endpoint, None), TW_ERROR_HANDLE);
    }
}
