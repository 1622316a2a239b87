//! Tensors, placeholders and chains, and receiving and sending them.

use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;

use tensorway::flow::{Failure, Meta, Place, Storage};
use tensorway::{DType, Refused, Tensor};

use super::{State, refusal, tw_flow, with_flow};
use crate::arguments::{array, c_string, required};
use crate::buffer::tw_buffer;
use crate::counts::Held;
use crate::error::{AGAIN, Outcome, invalid, tw_result};
use crate::message::{
    TW_DIMENSIONS_MAX, read_dtype, read_outgoing, read_pattern, tw_outgoing, tw_pattern, tw_status,
};
use crate::time::tw_deadline;

/// One reference to a tensor of a flow, which is pending, ready or failed. A chain is a tensor with
/// no bytes. Release each handle, unless a call has taken it over.
pub type tw_tensor = u64;

/// The right to settle a placeholder. Fulfilling or failing it spends the handle.
pub type tw_promise = u64;

/// A tensor's dtype, shape and place. Its elements are contiguous.
#[repr(C)]
pub struct tw_meta {
    /// A tw_dtype.
    pub dtype: u32,
    /// How many entries of the shape are used. None is a scalar.
    pub dimensions: u32,
    /// The dimensions, outermost first.
    pub shape: [u64; TW_DIMENSIONS_MAX],
    /// Zero for the host, or from tw_flow_add_cuda() or tw_flow_add_wgpu().
    pub place: u32,
}

/// A tensor's bytes.
#[repr(C)]
pub struct tw_span {
    /// A pointer, or a device's address. An input's bytes must not be written.
    pub data: *mut c_void,
    /// How many there are.
    pub bytes: usize,
}

pub(super) fn read_place(place: u32) -> Outcome<Place> {
    let number = place.try_into();
    number
        .map(Place)
        .map_err(|_| invalid(format_args!("{place} is not a place")))
}

pub(super) fn read_meta(meta: Option<&tw_meta>) -> Outcome<Meta> {
    let meta = required(meta, "meta")?;
    let too_many = tensorway::Error::TooManyDimensions(meta.dimensions as usize);
    let shape = meta.shape.get(..meta.dimensions as usize).ok_or(too_many)?;
    Ok(Meta::new(read_dtype(meta.dtype)?, shape)?.on(read_place(meta.place)?))
}

impl From<Meta> for tw_meta {
    fn from(meta: Meta) -> Self {
        Self {
            dtype: meta.dtype() as u32,
            dimensions: meta.shape().len() as u32,
            shape: std::array::from_fn(|at| meta.shape().get(at).copied().unwrap_or(0)),
            place: meta.place().0.into(),
        }
    }
}

impl tw_span {
    #[inline(always)]
    pub(super) fn of(bytes: *const [u8]) -> Self {
        let (data, bytes) = (bytes.cast_mut().cast(), bytes.len());
        Self { data, bytes }
    }

    #[cold]
    #[inline(never)]
    pub(super) fn on_device(storage: Result<Storage, Failure>) -> Outcome<Self> {
        let storage = storage?;
        let (data, bytes) = (storage.as_ptr().cast(), storage.bytes() as usize);
        Ok(Self { data, bytes })
    }

    /// Waits for a tensor, and gives its bytes.
    #[inline(always)]
    pub(super) fn read(tensor: &Tensor, dtype: u32) -> Outcome<Self> {
        tensor.wait()?;
        match is_on_host(|| tensor.meta(), dtype)? {
            true => Ok(Self::of(tensor.as_bytes()?)),
            false => Self::on_device(tensor.storage()),
        }
    }
}

/// Also checks that the tensor holds `dtype`, unless that is zero.
#[inline(always)]
pub(super) fn is_on_host(meta: impl Fn() -> Result<Meta, Failure>, dtype: u32) -> Outcome<bool> {
    #[cold]
    #[inline(never)]
    fn refuse(meta: impl Fn() -> Result<Meta, Failure>, dtype: u32) -> Outcome<bool> {
        let (meta, dtype) = (meta()?, read_dtype(dtype)?);
        Err(invalid(format_args!(
            "a tensor of {meta} was used as {dtype}"
        )))
    }
    match meta()? {
        known
            if dtype == 0
                || DType::ALL
                    .get(dtype as usize - 1)
                    .is_some_and(|&it| known.holds(it)) =>
        {
            Ok(known.place() == Place::HOST)
        }
        _ => refuse(meta, dtype),
    }
}

/// Words in another encoding are no reason to lose a failure and its code.
///
/// # Safety
///
/// As for [`c_string`].
pub(super) unsafe fn read_failure(code: u32, words: *const c_char) -> Outcome<Failure> {
    // SAFETY: the caller's.
    let words = unsafe { c_string(words, "words") }?.to_string_lossy();
    Ok(Failure::new(words).with_code(code))
}

impl State {
    /// Another reference, so that the table is free while ops run.
    #[inline(always)]
    pub(super) fn tensor(&self, handle: tw_tensor) -> Outcome<Tensor> {
        self.table.tensors.with(handle, Tensor::clone)
    }

    /// # Safety
    ///
    /// As for [`array`].
    pub(super) unsafe fn tensors(
        &self,
        handles: *const tw_tensor,
        count: usize,
        name: &str,
    ) -> Outcome<Vec<Tensor>> {
        // SAFETY: the caller's.
        let handles = unsafe { array(handles, count, name) }?.iter();
        handles.map(|&handle| self.tensor(handle)).collect()
    }
}

/// Runs the body of an exported function that makes one tensor.
#[inline(always)]
pub(super) fn make(
    flow: tw_flow,
    output: Option<&mut MaybeUninit<tw_tensor>>,
    body: impl FnOnce(&State) -> Outcome<Tensor>,
) -> tw_result {
    with_flow(flow, |it| {
        let output = required(output, "the output")?;
        output.write(it.table.tensors.insert(body(it)?));
        Ok(())
    })
}

/// Makes a tensor on the host with a copy of as many bytes as `meta` calls for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_tensor_copy(
    flow: tw_flow,
    meta: Option<&tw_meta>,
    data: *const c_void,
    tensor: Option<&mut MaybeUninit<tw_tensor>>,
) -> tw_result {
    make(flow, tensor, |it| {
        let meta = read_meta(meta)?;
        let mut storage = it.flow.allocate(&meta)?;
        // SAFETY: the header's conventions.
        let bytes = unsafe { array(data.cast::<u8>(), meta.bytes() as usize, "data") }?;
        storage.as_mut_slice()?.copy_from_slice(bytes);
        Ok(it.flow.wrap(meta, storage)?)
    })
}

/// Makes a tensor of a contiguous buffer's bytes, with no copy. It keeps the buffer alive, and no op
/// writes it. Neither may the caller, while the tensor or an op on it lasts.
#[unsafe(no_mangle)]
pub extern "C" fn tw_tensor_wrap(
    flow: tw_flow,
    meta: Option<&tw_meta>,
    buffer: tw_buffer,
    tensor: Option<&mut MaybeUninit<tw_tensor>>,
) -> tw_result {
    make(flow, tensor, |it| {
        let meta = read_meta(meta)?;
        let storage = Storage::read_only(Held::find(buffer)?).map_err(refusal)?;
        it.flow.wrap(meta, storage).map_err(refusal)
    })
}

/// Gives another handle to a tensor, as for an input that is still needed after its op.
#[unsafe(no_mangle)]
pub extern "C" fn tw_tensor_retain(
    flow: tw_flow,
    tensor: tw_tensor,
    another: Option<&mut MaybeUninit<tw_tensor>>,
) -> tw_result {
    make(flow, another, |it| it.tensor(tensor))
}

/// Spends a handle. The op that makes the tensor runs all the same.
#[unsafe(no_mangle)]
pub extern "C" fn tw_tensor_release(flow: tw_flow, tensor: tw_tensor) -> tw_result {
    with_flow(flow, |it| it.table.tensors.remove(tensor).map(drop))
}

/// Says, with no work done, whether a tensor is ready (TW_OK), is pending (TW_AGAIN), or has failed.
/// A failure that is not the library's own is TW_ERROR_FAILED, with its words and its code.
#[unsafe(no_mangle)]
pub extern "C" fn tw_tensor_test(flow: tw_flow, tensor: tw_tensor) -> tw_result {
    with_flow(flow, |it| match it.tensor(tensor)? {
        tensor if tensor.is_pending() => Err(AGAIN),
        tensor => Ok(tensor.wait()?),
    })
}

/// Runs the flow until a tensor is ready or has failed. If tw_tensor_test() gives TW_AGAIN after an
/// error, only the wait has ended.
#[unsafe(no_mangle)]
pub extern "C" fn tw_tensor_wait(
    flow: tw_flow,
    tensor: tw_tensor,
    deadline: tw_deadline,
) -> tw_result {
    with_flow(flow, |it| {
        Ok(it.tensor(tensor)?.wait_until(it.deadline(deadline))?)
    })
}

/// Waits for a tensor's metadata, and not for its data.
#[unsafe(no_mangle)]
pub extern "C" fn tw_tensor_meta(
    flow: tw_flow,
    tensor: tw_tensor,
    deadline: tw_deadline,
    meta: Option<&mut MaybeUninit<tw_meta>>,
) -> tw_result {
    with_flow(flow, |it| {
        required(meta, "meta")?.write(it.tensor(tensor)?.meta_until(it.deadline(deadline))?.into());
        Ok(())
    })
}

/// Waits for a tensor, and gives its bytes, which last as long as the handle. Unless `dtype` is
/// TW_DTYPE_NONE, the tensor must have that one.
#[unsafe(no_mangle)]
pub extern "C" fn tw_tensor_read(
    flow: tw_flow,
    tensor: tw_tensor,
    dtype: u32,
    span: Option<&mut MaybeUninit<tw_span>>,
) -> tw_result {
    with_flow(flow, |it| {
        required(span, "span")?.write(tw_span::read(&it.tensor(tensor)?, dtype)?);
        Ok(())
    })
}

/// The source and tag of a receive whose envelope has come, or else TW_AGAIN.
#[unsafe(no_mangle)]
pub extern "C" fn tw_tensor_status(
    flow: tw_flow,
    tensor: tw_tensor,
    status: Option<&mut MaybeUninit<tw_status>>,
) -> tw_result {
    with_flow(flow, |it| {
        required(status, "status")?.write(it.tensor(tensor)?.status().ok_or(AGAIN)?.into());
        Ok(())
    })
}

/// Cancels the op, the placeholder, the receive or the send that makes a tensor, unless that has
/// started. All that depends on it fails too.
#[unsafe(no_mangle)]
pub extern "C" fn tw_tensor_cancel(flow: tw_flow, tensor: tw_tensor) -> tw_result {
    with_flow(flow, |it| it.tensor(tensor).map(|tensor| tensor.cancel()))
}

/// Makes a tensor that is known later, and the right to say what it is.
#[unsafe(no_mangle)]
pub extern "C" fn tw_placeholder(
    flow: tw_flow,
    tensor: Option<&mut MaybeUninit<tw_tensor>>,
    promise: Option<&mut MaybeUninit<tw_promise>>,
) -> tw_result {
    make(flow, tensor, |it| {
        let (output, (tensor, promise)) = (required(promise, "promise")?, it.flow.placeholder()?);
        output.write(it.table.promises.insert(promise));
        Ok(tensor)
    })
}

/// Gives a placeholder its metadata ahead of its data.
#[unsafe(no_mangle)]
pub extern "C" fn tw_promise_describe(
    flow: tw_flow,
    promise: tw_promise,
    meta: Option<&tw_meta>,
) -> tw_result {
    with_flow(flow, |it| {
        let (meta, taken) = (read_meta(meta)?, it.table.promises.take(promise)?);
        let described = taken.describe(meta);
        it.table.promises.restore(promise, taken);
        Ok(described?)
    })
}

/// Has a placeholder become whatever `tensor` is or will be. It takes both handles over.
#[unsafe(no_mangle)]
pub extern "C" fn tw_promise_fulfil(
    flow: tw_flow,
    promise: tw_promise,
    tensor: tw_tensor,
) -> tw_result {
    with_flow(flow, |it| {
        it.table.tensors.with(tensor, |_| ())?;
        let promise = it.table.promises.remove(promise)?;
        it.table
            .tensors
            .remove(tensor)
            .map(|tensor| promise.fulfil(tensor))
    })
}

/// Fails a placeholder, and spends the promise.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_promise_fail(
    flow: tw_flow,
    promise: tw_promise,
    code: u32,
    words: *const c_char,
) -> tw_result {
    with_flow(flow, |it| {
        // SAFETY: the header's conventions.
        let failure = unsafe { read_failure(code, words) }?;
        it.table
            .promises
            .remove(promise)
            .map(|mut promise| promise.fail(failure))
    })
}

/// Makes a chain that is ready when all these tensors or chains are, whose handles stay the
/// caller's. With none it is ready, for a sequence of effects to start from.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_chain(
    flow: tw_flow,
    tensors: *const tw_tensor,
    count: usize,
    chain: Option<&mut MaybeUninit<tw_tensor>>,
) -> tw_result {
    make(flow, chain, |it| {
        // SAFETY: the header's conventions.
        let all = unsafe { it.tensors(tensors, count, "tensors") }?;
        let chain = match count {
            0 => it.flow.chain(),
            _ => it.flow.join(all),
        };
        Ok(chain?.into())
    })
}

/// The tensor that the next message from `from` holds, in `place`. Its metadata comes with the
/// envelope. With `expected`, which may be null, that is known now, and any other message fails it.
#[unsafe(no_mangle)]
pub extern "C" fn tw_flow_receive(
    flow: tw_flow,
    from: Option<&tw_pattern>,
    place: u32,
    expected: Option<&tw_meta>,
    tensor: Option<&mut MaybeUninit<tw_tensor>>,
) -> tw_result {
    make(flow, tensor, |it| {
        let (from, place) = (read_pattern(from)?, read_place(place)?);
        Ok(match expected {
            Some(_) => it.flow.receive_as(read_meta(expected)?.on(place), from),
            None => it.flow.receive_on(place, from),
        }?)
    })
}

/// Sends a tensor once it has settled, or else its failure, and takes its handle over. Sends to one
/// peer, context and tag keep their order. The chain is ready when the send has finished.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_flow_send(
    flow: tw_flow,
    to: Option<&tw_outgoing>,
    tensor: tw_tensor,
    chain: Option<&mut MaybeUninit<tw_tensor>>,
) -> tw_result {
    make(flow, chain, |it| {
        let (tensors, mut room) = (&it.table.tensors, None);
        // SAFETY: the header's conventions.
        let to = unsafe { read_outgoing(to, None, &mut room) }?;
        match it.flow.try_send(to, tensors.take(tensor)?) {
            Ok(chain) => {
                tensors.spend(tensor);
                Ok(chain.into())
            }
            Err(Refused { buffer, reason }) => {
                tensors.restore(tensor, buffer);
                Err(reason.into())
            }
        }
    })
}
