//! Graphs that are compiled once: running them, their states, and looking inside.

use std::ffi::{CString, c_char, c_void};
use std::mem::MaybeUninit;

use tensorway::graph::{Graph, StepReport};

use super::{State, make, read_options, refusal, tw_flow, tw_tensor, with_flow};
use crate::arguments::{array, read_sized, required, unknown_flags, unknown_setting, write_sized};
use crate::error::{Outcome, invalid, tw_result};
use crate::flow::op::arrays;
use crate::flow::tensor::tw_meta;

/// A compiled graph of one flow. A run plans and compiles nothing.
pub type tw_graph = u64;

/// For tw_graph_inspect(): each op runs by itself, and its result is copied to the host.
pub const TW_DEBUG: u32 = 1 << 13;

/// A persistent tensor of a graph, such as a KV cache.
#[repr(C)]
pub struct tw_state {
    /// What the first run reads. Release it before that run, which otherwise works on a copy.
    pub first: tw_tensor,
    /// What a run makes of it, for the next to read.
    pub next: tw_tensor,
}

/// What a graph takes, gives and keeps. Any other tensor that it reads is a constant.
#[repr(C)]
pub struct tw_graph_config {
    /// `sizeof(tw_graph_config)`.
    pub struct_size: usize,
    /// Stand-ins from tw_input().
    pub inputs: *const tw_tensor,
    /// How many there are.
    pub input_count: usize,
    /// Only the outermost dimension of each may depend on a parameter.
    pub outputs: *const tw_tensor,
    /// How many there are.
    pub output_count: usize,
    /// Runs with states follow one another in the order of the calls.
    pub states: *const tw_state,
    /// How many there are.
    pub state_count: usize,
    /// TW_NO_FUSION and TW_NO_REUSE.
    pub flags: u32,
    /// Zero.
    pub reserved: u32,
}

/// What a graph's plan takes. Inputs, outputs, states and constants have memory of their own.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tw_plan {
    /// The one block that all intermediates share.
    pub planned_bytes: u64,
    /// The most of them that are live at once, which no plan can beat.
    pub live_bytes: u64,
    /// How many kernels a run launches.
    pub steps: u64,
    /// How many outputs it gives.
    pub outputs: u64,
}

/// What one step of a graph did.
#[repr(C)]
pub struct tw_step {
    /// What its result was named, or empty.
    pub name: *const c_char,
    /// As in "matmul add gelu".
    pub ops: *const c_char,
    /// What it wrote. For a concat or a write, that is one part.
    pub meta: tw_meta,
    /// From its start until the device said that it had ended.
    pub nanoseconds: u64,
    /// With TW_DEBUG, a copy on the host of what it wrote, and otherwise zero. Retain it to keep it.
    pub result: tw_tensor,
}

impl State {
    /// The graph is out of the table meanwhile, since a wait may run ops that use that.
    fn with_graph<T>(
        &self,
        handle: tw_graph,
        body: impl FnOnce(&mut Graph) -> Outcome<T>,
    ) -> Outcome<T> {
        let mut graph = self.table.graphs.take(handle)?;
        let outcome = body(&mut graph);
        self.table.graphs.restore(handle, graph);
        outcome
    }

    fn show(&self, step: StepReport, visit: impl FnOnce(&tw_step)) {
        let [name, ops] = [step.name, step.ops].map(|it| CString::new(it).unwrap_or_default());
        let result = step.result.map_or(0, |it| self.table.tensors.insert(it));
        visit(&tw_step {
            name: name.as_ptr(),
            ops: ops.as_ptr(),
            meta: step.meta.into(),
            nanoseconds: step.time.as_nanos() as u64,
            result,
        });
        self.table.tensors.discard(result);
    }
}

/// Plans and compiles the lazy ops that lead to the outputs and the states. All handles stay the
/// caller's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_graph_compile(
    flow: tw_flow,
    config: *const tw_graph_config,
    graph: Option<&mut MaybeUninit<tw_graph>>,
) -> tw_result {
    with_flow(flow, |it| {
        let output = required(graph, "graph")?;
        // SAFETY: the header's conventions, and a struct of zeros is valid.
        let (config, inputs, outputs, states) = unsafe {
            let config: tw_graph_config = read_sized(config, std::mem::zeroed(), "config")?;
            let inputs = it.tensors(config.inputs, config.input_count, "inputs")?;
            let outputs = it.tensors(config.outputs, config.output_count, "outputs")?;
            let states = array(config.states, config.state_count, "states")?;
            (config, inputs, outputs, states)
        };
        if config.reserved != 0 {
            return Err(unknown_setting("config"));
        }
        let mut builder = Graph::builder().inputs(&inputs).outputs(&outputs);
        for state in states {
            builder = builder.state(&it.tensor(state.first)?, &it.tensor(state.next)?);
        }
        let compiled = builder.options(read_options(config.flags)?).compile();
        output.write(it.table.graphs.insert(compiled.map_err(refusal)?));
        Ok(())
    })
}

/// Spends a graph's handle. The runs that it has been given go on.
#[unsafe(no_mangle)]
pub extern "C" fn tw_graph_release(flow: tw_flow, graph: tw_graph) -> tw_result {
    with_flow(flow, |it| it.table.graphs.remove(graph).map(drop))
}

/// Runs a graph once its inputs are ready, as tw_dispatch() runs an op, and takes their handles over
/// in the same way. A parameter that is out of bounds refuses it. If a run with states fails, so do
/// the later ones, until tw_graph_restart().
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_graph_run(
    flow: tw_flow,
    graph: tw_graph,
    inputs: *const tw_tensor,
    input_count: usize,
    parameters: *const u32,
    parameter_count: usize,
    outputs: *mut MaybeUninit<tw_tensor>,
    output_count: usize,
) -> tw_result {
    with_flow(flow, |it| {
        // SAFETY: the header's conventions.
        let arrays = unsafe { arrays((inputs, input_count), (outputs, output_count)) }?;
        // SAFETY: the header's conventions.
        let parameters = unsafe { array(parameters, parameter_count, "parameters") }?;
        it.with_graph(graph, |graph| match graph.outputs() {
            count if count == output_count => it.hand_over(arrays, |inputs, _| {
                let outputs = graph.try_run(inputs, parameters);
                outputs.map_err(|(failure, inputs)| (refusal(failure), inputs))
            }),
            count => Err(invalid(format_args!(
                "the graph has {count} outputs, and not {output_count}"
            ))),
        })
    })
}

/// What a state is after the runs so far. While it is held, the next run works on a copy.
#[unsafe(no_mangle)]
pub extern "C" fn tw_graph_state(
    flow: tw_flow,
    graph: tw_graph,
    index: usize,
    state: Option<&mut MaybeUninit<tw_tensor>>,
) -> tw_result {
    make(flow, state, |it| {
        it.with_graph(graph, |graph| graph.state(index).map_err(refusal))
    })
}

/// Gives later runs these states, whatever has become of the earlier ones. It takes their handles
/// over, unless it is refused.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_graph_restart(
    flow: tw_flow,
    graph: tw_graph,
    states: *const tw_tensor,
    count: usize,
) -> tw_result {
    with_flow(flow, |it| {
        // SAFETY: the header's conventions.
        let (handles, states) = unsafe {
            (
                array(states, count, "states")?,
                it.tensors(states, count, "states")?,
            )
        };
        it.with_graph(graph, |graph| graph.restart(states).map_err(refusal))?;
        handles
            .iter()
            .for_each(|&handle| it.table.tensors.discard(handle));
        Ok(())
    })
}

/// Gives the figures of a graph's plan. `size` is `sizeof *plan`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_graph_plan(
    flow: tw_flow,
    graph: tw_graph,
    plan: *mut MaybeUninit<tw_plan>,
    size: usize,
) -> tw_result {
    with_flow(flow, |it| {
        let figures = it.table.graphs.with(graph, |graph| tw_plan {
            planned_bytes: graph.memory().planned_bytes,
            live_bytes: graph.memory().live_bytes,
            steps: graph.steps() as u64,
            outputs: graph.outputs() as u64,
        })?;
        // SAFETY: the caller has given its size.
        unsafe { write_sized(plan, size, figures) }
    })
}

/// tw_tensor_draw() of a graph's ops, or of its steps with the bytes that each writes.
#[unsafe(no_mangle)]
pub extern "C" fn tw_graph_draw(
    flow: tw_flow,
    graph: tw_graph,
    is_planned: bool,
    text: Option<&mut MaybeUninit<*const c_char>>,
) -> tw_result {
    let draw = if is_planned {
        Graph::draw_plan
    } else {
        Graph::draw
    };
    with_flow(flow, |it| {
        it.give_text(text, it.table.graphs.with(graph, draw)?)
    })
}

/// Waits for the inputs and for earlier runs, runs a graph one step at a time, and then shows `visit`
/// each step, which lasts until that returns. It changes no state, and the handles stay the caller's.
/// `flags` is zero to time the graph's own plan, or TW_DEBUG.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn tw_graph_inspect(
    flow: tw_flow,
    graph: tw_graph,
    flags: u32,
    inputs: *const tw_tensor,
    input_count: usize,
    parameters: *const u32,
    parameter_count: usize,
    visit: Option<unsafe extern "C" fn(context: *mut c_void, step: *const tw_step)>,
    context: *mut c_void,
) -> tw_result {
    with_flow(flow, |it| {
        let visit = required(visit, "visit")?;
        // SAFETY: the header's conventions.
        let inputs = unsafe { it.tensors(inputs, input_count, "inputs") }?;
        // SAFETY: the header's conventions.
        let parameters = unsafe { array(parameters, parameter_count, "parameters") }?;
        let report = it.with_graph(graph, |graph| match flags {
            0 => graph.profile(inputs, parameters).map_err(refusal),
            TW_DEBUG => graph.debug(inputs, parameters).map_err(refusal),
            _ => Err(unknown_flags(flags)),
        })?;
        for step in report.steps {
            // SAFETY: whoever gave the function has vouched for it.
            it.show(step, |step| unsafe { visit(context, step) });
        }
        Ok(())
    })
}
