//! wgpu as a place for graphs, and ops in WGSL. Without that feature both calls say so.

use std::any::Any;
use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::rc::Rc;

use tensorway::flow::Place;

use super::{State, make, read_shape, tw_flow, tw_shape, tw_tensor, with_flow};
use crate::arguments::{array, required, text};
use crate::error::tw_result::TW_ERROR_UNSUPPORTED;
use crate::error::{Outcome, fail, tw_result};

#[cfg(feature = "wgpu")]
fn open(state: &State) -> Outcome<Place> {
    if let Some(place) = state.wgpu.get() {
        return Ok(place);
    }
    let opened = tensorway::device::open_wgpu(None);
    let (device, queue) = opened.map_err(|why| fail(TW_ERROR_UNSUPPORTED, why))?;
    let place = state.flow.add_wgpu(&device, &queue)?;
    state.wgpu.set(Some(place));
    Ok(place)
}

#[cfg(feature = "wgpu")]
fn shader(name: &str, source: &str, lanes: u32) -> Outcome<Rc<dyn Any>> {
    use tensorway::graph::WgslOp;
    Ok(Rc::new(match lanes {
        0 => WgslOp::per_element(name, source),
        _ => WgslOp::per_row(name, lanes, source),
    }))
}

#[cfg(not(feature = "wgpu"))]
const ABSENT: &str = "this library was built without wgpu; build it with TENSORWAY_WGPU";

#[cfg(not(feature = "wgpu"))]
fn open(_: &State) -> Outcome<Place> {
    Err(fail(TW_ERROR_UNSUPPORTED, ABSENT))
}

#[cfg(not(feature = "wgpu"))]
fn shader(_: &str, _: &str, _: u32) -> Outcome<Rc<dyn Any>> {
    Err(fail(TW_ERROR_UNSUPPORTED, ABSENT))
}

/// Opens the fastest GPU through wgpu, or the first whose name contains WGPU_ADAPTER_NAME, as a place
/// for graphs, receives and sends. Its tensors have no address, so read them after tw_tensor_to().
/// A later call gives the same place. With no adapter, or in a library that was built without wgpu,
/// it is TW_ERROR_UNSUPPORTED.
#[unsafe(no_mangle)]
pub extern "C" fn tw_flow_add_wgpu(
    flow: tw_flow,
    place: Option<&mut MaybeUninit<u32>>,
) -> tw_result {
    with_flow(flow, |it| {
        required(place, "place")?.write(open(it)?.0.into());
        Ok(())
    })
}

/// Records an op in WGSL, whose result has `shape`. With no `lanes`, `source` declares
/// `fn element(i: u32)`, which returns element i. Otherwise a workgroup of that many runs its
/// `fn row(row: u32, lane: u32)` for each row, which calls `store(i, value)`. Both can call
/// `input0(i)`, `input0_size(axis)` and so on, and `output_size(axis)`. Source that does not compile
/// is an error of resolving or compiling the graph.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_wgsl(
    flow: tw_flow,
    name: *const c_char,
    source: *const c_char,
    lanes: u32,
    inputs: *const tw_tensor,
    count: usize,
    shape: Option<&tw_shape>,
    result: Option<&mut MaybeUninit<tw_tensor>>,
) -> tw_result {
    make(flow, result, |it| {
        // SAFETY: the header's conventions.
        let (name, source) = unsafe { (text(name, "name")?, text(source, "source")?) };
        let (op, shape) = (shader(name, source, lanes)?, read_shape(shape)?);
        // SAFETY: the header's conventions.
        let inputs = unsafe { array(inputs, count, "inputs") }?;
        it.derive(inputs, |inputs| Ok(it.flow.custom(op, inputs, shape)))
    })
}
