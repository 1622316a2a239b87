//! Registering ops, and dispatching them.

use std::ffi::c_char;
use std::mem::{ManuallyDrop, MaybeUninit, forget};

use tensorway::flow::{Chain, Failure, Op, Order, Outline, Promise, Tensors, same_shape};
use tensorway::{Refused, Tensor};

use super::call::{Arguments, tw_call};
use super::tensor::tw_tensor;
use super::{State, tw_flow, with_flow};
use crate::arguments::{array, array_mut, read_sized, required, text, unknown_flags};
use crate::error::{Outcome, Stop, call, last_failure, tw_result};
use crate::handles::{Handles, Object};

/// A kind of op. It lasts as long as the process, and serves every flow and thread.
pub type tw_op = u64;

/// In tw_op_table: all inputs must have the same metadata, and all results get it.
pub const TW_SAME_SHAPE: u32 = 1 << 9;
/// For tw_dispatch_in_order(): the op has an effect, so later ones must wait for it.
pub const TW_EFFECT: u32 = 1 << 10;

static OPS: Handles<Registered, { 1 << 16 }> = Handles::new();

/// What one dispatch of an op is told: any bytes, or a pointer to more. They are copied.
#[repr(C)]
pub struct tw_attributes {
    /// The bytes.
    pub words: [u64; 3],
}

/// A shape function or a kernel. Anything but TW_OK fails the results with this thread's last
/// error, so return what tw_fail() or a call that failed has returned.
pub type tw_op_function =
    Option<unsafe extern "C" fn(attributes: *mut tw_attributes, call: *mut tw_call) -> i32>;

/// What an op does.
#[repr(C)]
pub struct tw_op_table {
    /// `sizeof(tw_op_table)`.
    pub struct_size: usize,
    /// What failures and the pending list call it. It is copied.
    pub name: *const c_char,
    /// Describes the results, as soon as the inputs' metadata is known. It may be null.
    pub shapes: tw_op_function,
    /// The kernel, which runs at most once, when all inputs are ready.
    pub run: tw_op_function,
    /// Called once for each dispatch that was accepted, whether its kernel ran or not. It may be null.
    pub destroy: Option<unsafe extern "C" fn(attributes: *mut tw_attributes)>,
    /// TW_SAME_SHAPE.
    pub flags: u32,
}

struct Registered {
    name: &'static str,
    shapes: tw_op_function,
    run: Function,
    destroy: Option<unsafe extern "C" fn(*mut tw_attributes)>,
    is_same_shape: bool,
}

impl Object for Registered {
    const NAME: &str = "op";
    const KIND: u8 = 6;
}

type Function = unsafe extern "C" fn(*mut tw_attributes, *mut tw_call) -> i32;

/// Four words, so that it waits in its record. Nothing takes its address, so that it is never copied
/// through memory, which would stall the core.
#[derive(Clone, Copy)]
struct Foreign {
    kind: &'static Registered,
    words: [u64; 3],
}

/// A wider load would stall on the caller's separate stores.
#[inline(always)]
fn words_of(attributes: &tw_attributes) -> [u64; 3] {
    // SAFETY: it is a reference.
    let word = |at| unsafe { std::ptr::read_volatile(&attributes.words[at]) };
    [word(0), word(1), word(2)]
}

#[inline(always)]
fn find(op: tw_op) -> Outcome<&'static Registered> {
    // SAFETY: an op is never removed from its table.
    Ok(unsafe { &*std::sync::Arc::as_ptr(&*OPS.get(op)?) })
}

impl Foreign {
    #[inline(always)]
    fn new((kind, attributes): Request<'_>) -> Self {
        let words = attributes.map_or([0; _], words_of);
        Self { kind, words }
    }

    #[inline(always)]
    fn invoke(&mut self, function: Function, mut arguments: Arguments<'_>) -> Result<(), Failure> {
        let mut attributes = tw_attributes { words: self.words };
        // SAFETY: whoever registered the function has vouched for it.
        let returned = unsafe { function(&mut attributes, (&raw mut arguments).cast()) };
        self.words = words_of(&attributes);
        match returned {
            0 => Ok(()),
            _ => Err(last_failure(returned)),
        }
    }
}

impl Op for Foreign {
    #[inline(always)]
    fn name(&self) -> &'static str {
        self.kind.name
    }

    #[inline(always)]
    fn shapes(&mut self, inputs: &[Tensor], results: Outline<'_>) -> Result<(), Failure> {
        if self.kind.is_same_shape {
            same_shape(inputs, results)?;
        }
        match self.kind.shapes {
            Some(shapes) => self.invoke(shapes, Arguments::Shapes(inputs, results)),
            None => Ok(()),
        }
    }

    #[inline(always)]
    fn run(mut self, inputs: &mut [Tensor], results: &mut [Promise]) -> Result<(), Failure> {
        self.invoke(self.kind.run, Arguments::Kernel(inputs, results))
    }
}

/// An op whose attributes are destroyed with it.
struct Owned(Foreign);

impl Op for Owned {
    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn shapes(&mut self, inputs: &[Tensor], results: Outline<'_>) -> Result<(), Failure> {
        self.0.shapes(inputs, results)
    }

    fn run(mut self, inputs: &mut [Tensor], results: &mut [Promise]) -> Result<(), Failure> {
        (self.0).invoke(self.0.kind.run, Arguments::Kernel(inputs, results))
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        if let Some(destroy) = self.0.kind.destroy {
            // SAFETY: whoever registered the function has vouched for it.
            unsafe {
                destroy(&mut tw_attributes {
                    words: self.0.words,
                })
            }
        }
    }
}

/// Registers a kind of op.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_op_register(
    table: *const tw_op_table,
    op: Option<&mut MaybeUninit<tw_op>>,
) -> tw_result {
    call(|| {
        // SAFETY: the header's conventions, and a table of zeros is valid.
        let table: tw_op_table = unsafe { read_sized(table, std::mem::zeroed(), "table") }?;
        // SAFETY: the header's conventions.
        let name = unsafe { text(table.name, "name") }?;
        let (run, output) = (required(table.run, "run")?, required(op, "op")?);
        if table.flags & !TW_SAME_SHAPE != 0 {
            return Err(unknown_flags(table.flags));
        }
        output.write(OPS.insert(|| Registered {
            name: name.to_owned().leak(),
            shapes: table.shapes,
            run,
            destroy: table.destroy,
            is_same_shape: table.flags != 0,
        })?);
        Ok(())
    })
}

type Request<'a> = (&'static Registered, Option<&'a tw_attributes>);
/// The handles of an op's inputs, and room for those of its results.
type Arrays<'a> = (&'a [tw_tensor], &'a mut [MaybeUninit<tw_tensor>]);

/// # Safety
///
/// As for [`array`] and [`array_mut`].
#[inline(always)]
pub(super) unsafe fn arrays<'a>(
    (inputs, input_count): (*const tw_tensor, usize),
    (results, result_count): (*mut MaybeUninit<tw_tensor>, usize),
) -> Outcome<Arrays<'a>> {
    // SAFETY: the caller's.
    unsafe {
        let inputs = array(inputs, input_count, "inputs")?;
        Ok((inputs, array_mut(results, result_count, "results")?))
    }
}

impl State {
    /// Gives a refused caller its inputs back.
    #[cold]
    #[inline(never)]
    fn undo(
        &self,
        handles: &[tw_tensor],
        inputs: impl IntoIterator<Item = Tensor>,
        why: Stop,
    ) -> Outcome {
        for (&handle, input) in handles.iter().zip(inputs) {
            self.table.tensors.restore(handle, input);
        }
        Err(why)
    }

    /// The common case, which needs no list. The result takes the first input's slot.
    #[inline(always)]
    fn dispatch_few<const N: usize>(
        &self,
        op: Foreign,
        handles: &[tw_tensor; N],
        inputs: [Tensor; N],
        result: &mut MaybeUninit<tw_tensor>,
    ) -> Outcome {
        match self.flow.try_dispatch(op, inputs) {
            Ok([tensor]) => {
                result.write(self.table.tensors.replace(handles[0], tensor));
                for &handle in &handles[1..] {
                    self.table.tensors.spend(handle);
                }
                Ok(())
            }
            Err(Refused { buffer, reason }) => self.undo(handles, buffer.1, reason.into()),
        }
    }

    #[inline(never)]
    fn dispatch_one(
        &self,
        request: Request<'_>,
        handle: tw_tensor,
        result: &mut MaybeUninit<tw_tensor>,
    ) -> Outcome {
        let input = self.table.tensors.take(handle)?;
        self.dispatch_few(Foreign::new(request), &[handle], [input], result)
    }

    /// The handles come in registers, since one load of both would stall on the caller's two stores.
    #[inline(never)]
    fn dispatch_two(
        &self,
        request: Request<'_>,
        handles: (tw_tensor, tw_tensor),
        result: &mut MaybeUninit<tw_tensor>,
    ) -> Outcome {
        let (tensors, op, handles) = (
            &self.table.tensors,
            Foreign::new(request),
            &<[_; 2]>::from(handles),
        );
        let first = ManuallyDrop::new(tensors.take(handles[0])?);
        match tensors.take(handles[1]) {
            Ok(second) => self.dispatch_few(
                op,
                handles,
                [ManuallyDrop::into_inner(first), second],
                result,
            ),
            Err(why) => self.undo(handles, [ManuallyDrop::into_inner(first)], why),
        }
    }

    /// Gives tensors to `start`, which hands them back if it is refused, and its results to the caller.
    #[inline]
    pub(super) fn hand_over(
        &self,
        (handles, results): Arrays<'_>,
        start: impl FnOnce(Tensors, usize) -> Result<Tensors, (Stop, Tensors)>,
    ) -> Outcome {
        let (tensors, mut inputs) = (&self.table.tensors, Tensors::with_capacity(handles.len()));
        for &handle in handles {
            match tensors.take(handle) {
                Ok(input) => inputs.push(input),
                Err(why) => return self.undo(handles, inputs, why),
            }
        }
        match start(inputs, results.len()) {
            Ok(made) => {
                handles.iter().for_each(|&handle| tensors.spend(handle));
                for (result, tensor) in results.iter_mut().zip(made) {
                    result.write(tensors.insert(tensor));
                }
                Ok(())
            }
            Err((why, inputs)) => self.undo(handles, inputs, why),
        }
    }

    #[inline(never)]
    fn dispatch_list(&self, order: Order<'_>, request: Request<'_>, arrays: Arrays<'_>) -> Outcome {
        let op = Foreign::new(request);
        self.hand_over(arrays, |inputs, count| {
            let made = self.flow.dispatch_list(order, Owned(op), inputs, count);
            made.map_err(|Refused { buffer, reason }| {
                forget(buffer.0);
                (reason.into(), buffer.1)
            })
        })
    }
}

/// Runs an op now if its inputs are ready, and otherwise once they are, while the flow is waited on
/// or polled. It takes the inputs' handles over, unless it is refused. What goes wrong in the op
/// fails its results, and not this call. `attributes` may be null. The two arrays do not overlap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_dispatch(
    flow: tw_flow,
    op: tw_op,
    attributes: Option<&tw_attributes>,
    inputs: *const tw_tensor,
    input_count: usize,
    results: *mut MaybeUninit<tw_tensor>,
    result_count: usize,
) -> tw_result {
    with_flow(
        flow,
        #[inline(always)]
        |it| {
            // SAFETY: the header's conventions.
            let arrays = unsafe { arrays((inputs, input_count), (results, result_count)) }?;
            let request = (find(op)?, attributes);
            match (arrays, request.0.destroy) {
                ((&[handle], [result]), None) => it.dispatch_one(request, handle, result),
                ((&[first, second], [result]), None) => {
                    it.dispatch_two(request, (first, second), result)
                }
                (arrays, _) => it.dispatch_list(Order::Any, request, arrays),
            }
        },
    )
}

/// tw_dispatch() for an op that also waits for `*chain`. With TW_EFFECT it takes that handle over,
/// and replaces it with a chain that is ready when its kernel has returned and its results are ready.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_dispatch_in_order(
    flow: tw_flow,
    chain: Option<&mut tw_tensor>,
    flags: u32,
    op: tw_op,
    attributes: Option<&tw_attributes>,
    inputs: *const tw_tensor,
    input_count: usize,
    results: *mut MaybeUninit<tw_tensor>,
    result_count: usize,
) -> tw_result {
    with_flow(flow, |it| {
        // SAFETY: the header's conventions.
        let arrays = unsafe { arrays((inputs, input_count), (results, result_count)) }?;
        let handle = required(chain, "chain")?;
        let mut chain = Chain::from(it.tensor(*handle)?);
        let order = match flags {
            0 => Order::After(&chain),
            TW_EFFECT => Order::Effect(&mut chain),
            _ => return Err(unknown_flags(flags)),
        };
        it.dispatch_list(order, (find(op)?, attributes), arrays)?;
        if flags == TW_EFFECT {
            let old = std::mem::replace(handle, it.table.tensors.insert(chain.into()));
            // It is gone already if it was also an input.
            it.table.tensors.discard(old);
        }
        Ok(())
    })
}
