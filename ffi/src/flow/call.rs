//! What a shape function and a kernel can do, and how a kernel finishes later.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex, PoisonError};

use tensorway::Tensor;
use tensorway::flow::{Failure, Outline, Promise, RemotePromise, Storage, finish_when};

use super::tensor::{is_on_host, read_failure, read_meta, tw_meta, tw_span};
use crate::arguments::{give, required};
use crate::error::{Outcome, Stop, call, invalid, last_failure, tw_result};
use crate::handles::{Handles, Object};

/// An op's inputs and results, for as long as its shape function or its kernel runs.
pub struct tw_call {
    _opaque: (),
}

/// The right to settle a result from any thread. Finishing or failing it spends the handle.
pub type tw_remote = u64;

static REMOTES: Handles<Remote, { 1 << 20 }> = Handles::new();

/// The inputs go first, so that their buffers are free by the time that the flow wakes.
struct Remote {
    _inputs: Vec<Storage>,
    promise: Mutex<RemotePromise>,
}

impl Object for Remote {
    const NAME: &str = "remote";
    const KIND: u8 = 7;
}

/// What a `tw_call` is.
pub(super) enum Arguments<'a> {
    Shapes(&'a [Tensor], Outline<'a>),
    Kernel(&'a mut [Tensor], &'a mut [Promise]),
}

impl Arguments<'_> {
    #[inline(always)]
    fn inputs(&self) -> &[Tensor] {
        match self {
            Self::Shapes(inputs, _) => inputs,
            Self::Kernel(inputs, _) => inputs,
        }
    }

    #[inline(always)]
    fn of_kernel(&mut self) -> Outcome<(&mut [Tensor], &mut [Promise])> {
        match self {
            Self::Kernel(inputs, results) => Ok((inputs, results)),
            Self::Shapes(..) => Err(invalid("only a kernel can do that, and no shape function")),
        }
    }

    #[inline(always)]
    fn result(&mut self, index: usize) -> Outcome<&mut Promise> {
        self.of_kernel()?
            .1
            .get_mut(index)
            .ok_or_else(|| missing("result", index))
    }
}

#[cold]
#[inline(never)]
fn missing(what: &str, index: usize) -> Stop {
    invalid(format_args!("the op was dispatched with no {what} {index}"))
}

/// Runs the body of an exported function that takes a call.
///
/// # Safety
///
/// `given` is null, or was lent to a callback that is still running.
#[inline(always)]
unsafe fn with_call(
    given: *mut tw_call,
    body: impl FnOnce(&mut Arguments<'_>) -> Outcome,
) -> tw_result {
    // SAFETY: the caller's.
    let arguments = unsafe { given.cast::<Arguments<'_>>().as_mut() };
    call(
        #[inline(always)]
        || body(required(arguments, "call")?),
    )
}

#[inline(always)]
fn span_of(result: &mut Promise, dtype: u32) -> Outcome<tw_span> {
    match is_on_host(|| result.meta(), dtype)? {
        true => Ok(tw_span::of(std::ptr::from_mut(result.bytes()?))),
        false => tw_span::on_device(result.storage()),
    }
}

/// Makes a failure in the caller's own words this thread's last error, for a callback to return.
/// Peers get its code, and the first 512 bytes of its words.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_fail(code: u32, words: *const c_char) -> tw_result {
    // SAFETY: the header's conventions.
    call(|| Err(unsafe { read_failure(code, words) }?.into()))
}

/// How many inputs and results the op was dispatched with. Either pointer may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_call_counts(
    call: *mut tw_call,
    inputs: Option<&mut MaybeUninit<usize>>,
    results: Option<&mut MaybeUninit<usize>>,
) -> tw_result {
    let body = |it: &mut Arguments<'_>| {
        give(inputs, it.inputs().len());
        give(
            results,
            match it {
                Arguments::Shapes(_, results) => results.count(),
                Arguments::Kernel(_, results) => results.len(),
            },
        );
        Ok(())
    };
    // SAFETY: the header's conventions.
    unsafe { with_call(call, body) }
}

/// An input's metadata.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_call_meta(
    call: *mut tw_call,
    input: usize,
    meta: Option<&mut MaybeUninit<tw_meta>>,
) -> tw_result {
    let body = |it: &mut Arguments<'_>| {
        let tensor = it
            .inputs()
            .get(input)
            .ok_or_else(|| missing("input", input))?;
        required(meta, "meta")?.write(tensor.meta()?.into());
        Ok(())
    };
    // SAFETY: the header's conventions.
    unsafe { with_call(call, body) }
}

/// Gives a result its metadata. In a shape function, `allocates` also chooses its buffer now.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_call_describe(
    call: *mut tw_call,
    result: usize,
    meta: Option<&tw_meta>,
    allocates: bool,
) -> tw_result {
    let body = |it: &mut Arguments<'_>| {
        let meta = read_meta(meta)?;
        let Arguments::Shapes(_, results) = it else {
            return Ok(it.result(result)?.describe(meta)?);
        };
        results.describe(result, meta)?;
        if allocates {
            results.allocate(result)?;
        }
        Ok(())
    };
    // SAFETY: the header's conventions.
    unsafe { with_call(call, body) }
}

/// An input's bytes, in a kernel. Unless `dtype` is TW_DTYPE_NONE, the input must have that one.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_call_input(
    call: *mut tw_call,
    input: usize,
    dtype: u32,
    span: Option<&mut MaybeUninit<tw_span>>,
) -> tw_result {
    let body = |it: &mut Arguments<'_>| {
        let tensor = it
            .of_kernel()?
            .0
            .get(input)
            .ok_or_else(|| missing("input", input))?;
        required(span, "span")?.write(tw_span::read(tensor, dtype)?);
        Ok(())
    };
    // SAFETY: the header's conventions.
    unsafe { with_call(call, body) }
}

/// A described result's bytes, for the kernel to write. They hold anything until it has.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_call_result(
    call: *mut tw_call,
    result: usize,
    dtype: u32,
    span: Option<&mut MaybeUninit<tw_span>>,
) -> tw_result {
    let body = |it: &mut Arguments<'_>| {
        required(span, "span")?.write(span_of(it.result(result)?, dtype)?);
        Ok(())
    };
    // SAFETY: the header's conventions.
    unsafe { with_call(call, body) }
}

/// tw_call_result() for bytes on the host that start as an input's: its own if nothing else can see
/// them, and otherwise a copy. The input cannot be read afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_call_update(
    call: *mut tw_call,
    result: usize,
    input: usize,
    dtype: u32,
    span: Option<&mut MaybeUninit<tw_span>>,
) -> tw_result {
    let body = |it: &mut Arguments<'_>| {
        let ((inputs, results), output) = (it.of_kernel()?, required(span, "span")?);
        let tensor = inputs
            .get_mut(input)
            .ok_or_else(|| missing("input", input))?;
        let promise = results
            .get_mut(result)
            .ok_or_else(|| missing("result", result))?;
        is_on_host(|| tensor.meta(), dtype)?;
        output.write(tw_span::of(std::ptr::from_mut(
            promise.update_bytes(tensor)?,
        )));
        Ok(())
    };
    // SAFETY: the header's conventions.
    unsafe { with_call(call, body) }
}

/// Fails one result, and leaves the others to the kernel.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_call_fail(
    call: *mut tw_call,
    result: usize,
    code: u32,
    words: *const c_char,
) -> tw_result {
    let body = |it: &mut Arguments<'_>| {
        // SAFETY: the header's conventions.
        let failure = unsafe { read_failure(code, words) }?;
        it.result(result)?.fail(failure);
        Ok(())
    };
    // SAFETY: the header's conventions.
    unsafe { with_call(call, body) }
}

/// Keeps a result beyond its kernel, for another thread or a stream's callback to settle, which
/// wakes the flow. The bytes that the kernel has been given stay good until then.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_call_later(
    call: *mut tw_call,
    result: usize,
    remote: Option<&mut MaybeUninit<tw_remote>>,
) -> tw_result {
    let body = |it: &mut Arguments<'_>| {
        let output = required(remote, "remote")?;
        let promise = Mutex::new(it.result(result)?.remote()?);
        let _inputs = it
            .inputs()
            .iter()
            .filter_map(|it| it.storage().ok())
            .collect();
        output.write(REMOTES.insert(|| Remote { _inputs, promise })?);
        Ok(())
    };
    // SAFETY: the header's conventions.
    unsafe { with_call(call, body) }
}

fn settle(remote: tw_remote, outcome: Result<(), Failure>) -> Outcome {
    if let Some(Remote { _inputs, promise }) = Arc::into_inner(REMOTES.remove(remote)?) {
        drop(_inputs);
        (promise.into_inner().unwrap_or_else(PoisonError::into_inner)).settle(outcome);
    }
    Ok(())
}

/// Makes a result that was kept for later ready. Any thread may call it.
#[unsafe(no_mangle)]
pub extern "C" fn tw_remote_finish(remote: tw_remote) -> tw_result {
    call(|| settle(remote, Ok(())))
}

/// Fails it instead.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_remote_fail(
    remote: tw_remote,
    code: u32,
    words: *const c_char,
) -> tw_result {
    // SAFETY: the header's conventions.
    call(|| settle(remote, Err(unsafe { read_failure(code, words) }?)))
}

struct Context(*mut c_void, Option<unsafe extern "C" fn(*mut c_void)>);

impl Drop for Context {
    fn drop(&mut self) {
        if let Some(destroy) = self.1 {
            // SAFETY: whoever gave the function has vouched for it.
            unsafe { destroy(self.0) }
        }
    }
}

/// Keeps a kernel's unsettled results, and all its bytes, for work that has to be asked whether it
/// has ended, as a CUDA event does. The flow calls `has_ended` until that gives TW_OK or an error,
/// and not TW_AGAIN. `destroy` may be null. It comes last, also if the flow goes first, and must then
/// wait for the work.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_call_finish_when(
    call: *mut tw_call,
    has_ended: Option<unsafe extern "C" fn(context: *mut c_void) -> i32>,
    destroy: Option<unsafe extern "C" fn(context: *mut c_void)>,
    context: *mut c_void,
) -> tw_result {
    let body = |it: &mut Arguments<'_>| {
        let (has_ended, (inputs, results)) = (required(has_ended, "has_ended")?, it.of_kernel()?);
        if results.iter().all(Promise::is_spent) {
            return Err(invalid("the op has no result left to finish later"));
        }
        let context = Context(context, destroy);
        Ok(finish_when(inputs, results, move || {
            let Context(context, _) = &context;
            // SAFETY: whoever gave the function has vouched for it.
            match unsafe { has_ended(*context) } {
                returned @ (0 | 1) => Ok(returned == 0),
                returned => Err(last_failure(returned)),
            }
        })?)
    };
    // SAFETY: the header's conventions.
    unsafe { with_call(call, body) }
}
