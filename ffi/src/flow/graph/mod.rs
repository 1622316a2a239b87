//! Graphs: lazy tensors, their shapes, and resolving them.

mod compiled;
mod ops;
mod wgpu;

use std::ffi::c_char;
use std::mem::MaybeUninit;

use tensorway::flow::Failure;
use tensorway::graph::{Op, Options, Shape, Size};
use tensorway::{Error, Tensor};

use super::tensor::{make, read_place, tw_tensor};
use super::{State, refusal, tw_flow, with_flow};
use crate::arguments::{required, text, unknown_flags};
use crate::error::{Outcome, tw_result};
use crate::message::{TW_DIMENSIONS_MAX, read_dtype};

/// How many parameters a run of a graph can have.
pub const TW_PARAMETERS_MAX: usize = 4;
/// For a graph: each op is a step of its own.
pub const TW_NO_FUSION: u32 = 1 << 11;
/// For a graph: no op runs in place, and intermediates share no memory.
pub const TW_NO_REUSE: u32 = 1 << 12;

/// A length or a position: `constant`, plus each of a run's parameters times its factor.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tw_extent {
    /// All that a fixed one needs.
    pub constant: i64,
    /// One for each parameter.
    pub factors: [u16; TW_PARAMETERS_MAX],
    /// The most that it can be, which memory is planned for. It is read only if it has a factor.
    pub bound: u64,
}

/// A tw_meta whose dimensions may depend on parameters.
#[repr(C)]
pub struct tw_shape {
    /// A tw_dtype. Graphs take F32, F16, BF16, I32 and U32.
    pub dtype: u32,
    /// How many of the sizes are used. None is a scalar.
    pub dimensions: u32,
    /// The dimensions, outermost first.
    pub sizes: [tw_extent; TW_DIMENSIONS_MAX],
    /// As in tw_meta.
    pub place: u32,
}

impl From<tw_extent> for Size {
    fn from(extent: tw_extent) -> Self {
        Self::from_terms(extent.constant, extent.factors, extent.bound)
    }
}

impl From<Size> for tw_extent {
    fn from(size: Size) -> Self {
        let ((constant, factors), bound) = (size.terms(), size.bound());
        Self {
            constant,
            factors,
            bound,
        }
    }
}

impl From<Shape> for tw_shape {
    fn from(shape: Shape) -> Self {
        let size = |axis| shape.sizes().get(axis).copied().unwrap_or_default();
        Self {
            dtype: shape.dtype as u32,
            dimensions: shape.rank() as u32,
            sizes: std::array::from_fn(|axis| size(axis).into()),
            place: shape.place.0.into(),
        }
    }
}

fn read_shape(shape: Option<&tw_shape>) -> Outcome<Shape> {
    let shape = required(shape, "shape")?;
    let scalar = Shape::scalar(read_dtype(shape.dtype)?, read_place(shape.place)?);
    let rank = shape.dimensions as usize;
    let sizes = shape.sizes.get(..rank);
    let shape = sizes.and_then(|sizes| scalar.with_sizes(sizes.iter().map(|&it| it.into())));
    Ok(shape.ok_or(Error::TooManyDimensions(rank))?)
}

fn read_options(flags: u32) -> Outcome<Options> {
    if flags & !(TW_NO_FUSION | TW_NO_REUSE) != 0 {
        return Err(unknown_flags(flags));
    }
    Ok(Options {
        fusion: flags & TW_NO_FUSION == 0,
        reuse: flags & TW_NO_REUSE == 0,
    })
}

type Recorded = Outcome<Result<Tensor, Failure>>;

impl State {
    /// Makes a tensor from others, whose handles are spent if that works.
    fn derive(
        &self,
        handles: &[tw_tensor],
        body: impl FnOnce(&[&Tensor]) -> Recorded,
    ) -> Outcome<Tensor> {
        let inputs = handles.iter().map(|&it| self.tensor(it));
        let inputs = inputs.collect::<Outcome<Vec<_>>>()?;
        let made = body(&Vec::from_iter(&inputs))?.map_err(|failure| {
            match inputs
                .iter()
                .any(|it| it.failure().as_ref() == Some(&failure))
            {
                true => failure.into(),
                false => refusal(failure),
            }
        })?;
        handles
            .iter()
            .for_each(|&it| self.table.tensors.discard(it));
        Ok(made)
    }
}

/// Runs the body of an exported function that records an op.
fn record(
    flow: tw_flow,
    handles: &[tw_tensor],
    result: Option<&mut MaybeUninit<tw_tensor>>,
    body: impl FnOnce(&[&Tensor]) -> Recorded,
) -> tw_result {
    make(flow, result, |it| it.derive(handles, body))
}

/// Makes a lazy tensor with one value throughout. Elementwise ops read it from no memory.
///
/// This call and those down to tw_wgsl() need a library that was built with graphs, as it is by
/// default. A call that records an op gives a lazy tensor, which a wait, a dispatch, a send or
/// tw_resolve() computes. It takes its inputs' handles over, unless it is refused, and a handle may
/// be given twice. It waits for metadata that is not known yet. Shapes or dtypes that do not suit it
/// are TW_ERROR_ARGUMENT.
#[unsafe(no_mangle)]
pub extern "C" fn tw_full(
    flow: tw_flow,
    shape: Option<&tw_shape>,
    value: f64,
    result: Option<&mut MaybeUninit<tw_tensor>>,
) -> tw_result {
    make(flow, result, |it| {
        let op = Op::Constant(read_shape(shape)?, value);
        it.flow.record(op, &[]).map_err(refusal)
    })
}

/// Makes a stand-in for an input of tw_graph_compile(). Only its outermost dimension may depend on a
/// parameter.
#[unsafe(no_mangle)]
pub extern "C" fn tw_input(
    flow: tw_flow,
    shape: Option<&tw_shape>,
    result: Option<&mut MaybeUninit<tw_tensor>>,
) -> tw_result {
    make(flow, result, |it| {
        let op = Op::Input(read_shape(shape)?);
        it.flow.record(op, &[]).map_err(refusal)
    })
}

/// Starts to compute lazy tensors together, and skips those that are not lazy. Their handles stay
/// the caller's. `flags` are TW_NO_FUSION and TW_NO_REUSE.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_resolve(
    flow: tw_flow,
    tensors: *const tw_tensor,
    count: usize,
    flags: u32,
) -> tw_result {
    with_flow(flow, |it| {
        // SAFETY: the header's conventions.
        let tensors = unsafe { it.tensors(tensors, count, "tensors") }?;
        let resolved = (it.flow).resolve(&Vec::from_iter(&tensors), read_options(flags)?);
        resolved.map_err(refusal)
    })
}

/// Gives the same elements on the host, or at a place where graphs run. It takes the handle over,
/// and resolves a lazy tensor that is elsewhere.
#[unsafe(no_mangle)]
pub extern "C" fn tw_tensor_to(
    flow: tw_flow,
    tensor: tw_tensor,
    place: u32,
    result: Option<&mut MaybeUninit<tw_tensor>>,
) -> tw_result {
    record(flow, &[tensor], result, |x| Ok(x[0].to(read_place(place)?)))
}

/// Gives the same tensor with a name for drawings and reports. It takes the handle over.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_tensor_named(
    flow: tw_flow,
    tensor: tw_tensor,
    name: *const c_char,
    result: Option<&mut MaybeUninit<tw_tensor>>,
) -> tw_result {
    record(flow, &[tensor], result, |x| {
        // SAFETY: the header's conventions.
        Ok(x[0].named(unsafe { text(name, "name") }?))
    })
}

/// tw_tensor_meta() with the dimensions that depend on parameters as such, and not as their bounds.
#[unsafe(no_mangle)]
pub extern "C" fn tw_tensor_shape(
    flow: tw_flow,
    tensor: tw_tensor,
    shape: Option<&mut MaybeUninit<tw_shape>>,
) -> tw_result {
    with_flow(flow, |it| {
        required(shape, "shape")?.write(it.tensor(tensor)?.shape()?.into());
        Ok(())
    })
}

/// The lazy ops that lead to a tensor, in Graphviz's language. The text lasts until the flow gives
/// another.
#[unsafe(no_mangle)]
pub extern "C" fn tw_tensor_draw(
    flow: tw_flow,
    tensor: tw_tensor,
    text: Option<&mut MaybeUninit<*const c_char>>,
) -> tw_result {
    with_flow(flow, |it| it.give_text(text, it.tensor(tensor)?.draw()?))
}
