//! Graphs that are compiled once, and run on new inputs and parameters.

use std::collections::HashSet;
use std::rc::Rc;

use tensorway_core::graph::Parameters;

use super::launch::{Instance, Launch};
use super::lazy::Lazy;
use super::program::Program;
use super::recording::Recorder;
use super::{Op, Options, PARAMETERS_MAX};
use crate::flow::{Chain, Failure, Flow, Order, Tensor, Tensors, kernel};

/// Says what a [`Graph`] takes, gives and keeps.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Builder {
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
    states: Vec<(Tensor, Tensor)>,
    options: Options,
}

impl Builder {
    /// Adds [stand-ins](Flow::input), which each run replaces with its own tensors.
    pub fn inputs<'a>(mut self, inputs: impl IntoIterator<Item = &'a Tensor>) -> Self {
        self.inputs.extend(inputs.into_iter().cloned());
        self
    }

    /// Adds results. Only the outermost dimension of each may depend on a parameter.
    pub fn outputs<'a>(mut self, outputs: impl IntoIterator<Item = &'a Tensor>) -> Self {
        self.outputs.extend(outputs.into_iter().cloned());
        self
    }

    /// Adds a persistent tensor, such as a KV cache. The first run reads `first`, and each later one
    /// reads in its place what the run before made of `next`.
    pub fn state(mut self, first: &Tensor, next: &Tensor) -> Self {
        self.states.push((first.clone(), next.clone()));
        self
    }

    /// Turns fusion or the reuse of memory off.
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// The ops that the outputs and the states need, in Graphviz's language.
    pub fn draw(&self) -> Result<String, Failure> {
        Ok(self.record()?.draw())
    }

    fn results(&self) -> impl Iterator<Item = &Tensor> {
        (self.outputs.iter()).chain(self.states.iter().map(|it| &it.1))
    }

    fn flow(&self) -> Result<&Flow, Failure> {
        let first = self.results().next();
        Ok(first.ok_or("a graph needs an output or a state")?.flow())
    }

    fn record(&self) -> Result<Recorder, Failure> {
        let (flow, mut recorder) = (self.flow()?, Recorder::default());
        for result in self.results() {
            flow.check_owns(result)?;
            recorder.want(result)?;
        }
        for leaf in (self.inputs.iter()).chain(self.states.iter().map(|it| &it.0)) {
            flow.check_owns(leaf)?;
            recorder.add(leaf)?;
        }
        recorder.explore()?;
        Ok(recorder)
    }

    /// Plans and compiles the lazy ops that lead to the outputs and the states. Every other tensor
    /// that those read, such as a weight, is kept as it is, and may still be pending.
    pub fn compile(self) -> Result<Graph, Failure> {
        let is_stand_in = |it| Lazy::of(it).is_some_and(|it| matches!(it.node.op(), Op::Input(_)));
        if let Some(index) = self.inputs.iter().position(|it| !is_stand_in(it)) {
            return Err(format!("input {index} is no stand-in; make it with `Flow::input`").into());
        }
        for (index, (first, next)) in self.states.iter().enumerate() {
            let (shape, becomes) = (first.shape()?, next.shape()?);
            if shape != becomes {
                return Err(format!("state {index} is {shape}, and would become {becomes}").into());
            }
            first.flow().resolve(&[first], self.options)?;
        }
        let (flow, mut recorder) = (self.flow()?, self.record()?);
        let leaves = self.inputs.iter().chain(self.states.iter().map(|it| &it.0));
        let leaves = leaves.map(|it| recorder.add(it));
        let mut arguments = leaves.collect::<Result<Vec<_>, _>>()?;
        let listed = HashSet::from_iter(arguments.iter().copied());
        if listed.len() < arguments.len() {
            return Err("a tensor is listed twice among the inputs and the states".into());
        }
        let (recording, tensors) = recorder.finish(&listed)?;
        let with_tensor = |node: u32| Some((node, tensors[node as usize].clone()?));
        let constants = recording.leaves().filter(|it| !listed.contains(it));
        let constants = constants.filter_map(with_tensor).collect();
        let states = arguments
            .drain(self.inputs.len()..)
            .filter_map(with_tensor)
            .collect();
        let program = Rc::new(Program::new(flow, Rc::new(recording), self.options)?);
        Graph::new(flow, Instance::new(program, arguments, states, constants))
    }
}

/// What a graph's intermediates take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Footprint {
    /// The one block that they all share.
    pub planned_bytes: u64,
    /// The most that are live at once, which no plan can beat.
    pub live_bytes: u64,
}

/// A compiled graph. A run plans and compiles nothing, and is one op of the flow.
pub struct Graph {
    pub(super) instance: Rc<Instance>,
    /// Ready when the kept tensors are, and with states when the runs so far have ended.
    pub(super) chain: Tensor,
}

impl Graph {
    /// Starts to describe one.
    pub fn builder() -> Builder {
        Builder::default()
    }

    fn new(flow: &Flow, instance: Instance) -> Result<Self, Failure> {
        let states = instance.states.borrow().clone();
        let kept = instance.constants.iter().cloned().chain(states);
        let chain = flow.join(kept.map(|it| it.1))?.into();
        let instance = Rc::new(instance);
        Ok(Self { instance, chain })
    }

    /// Runs it once the inputs are ready, and gives its outputs. It takes the inputs over, so that
    /// it can reuse their memory.
    ///
    /// Runs of a graph with states follow one another in the order of the calls. If one fails, so do
    /// the later ones, until a [`restart`](Self::restart). A call that is refused is no run.
    pub fn run<const N: usize, const R: usize>(
        &mut self,
        inputs: [Tensor; N],
        parameters: &[u32],
    ) -> Result<[Tensor; R], Failure> {
        let count = self.outputs();
        if count != R {
            return Err(format!("the graph has {count} outputs, and not {R}").into());
        }
        let mut outputs = self.run_list(inputs, parameters)?.into_iter();
        Ok(std::array::from_fn(|_| {
            outputs.next().expect("they were counted")
        }))
    }

    /// [`run`](Self::run), with counts that are known only at run time.
    pub fn run_list(
        &mut self,
        inputs: impl IntoIterator<Item = Tensor>,
        parameters: &[u32],
    ) -> Result<Tensors, Failure> {
        let outputs = self.try_run(inputs.into_iter().collect(), parameters);
        outputs.map_err(|(failure, _)| failure)
    }

    /// [`run_list`](Self::run_list), which hands the inputs back if it is refused.
    pub fn try_run(
        &mut self,
        inputs: Tensors,
        parameters: &[u32],
    ) -> Result<Tensors, (Failure, Tensors)> {
        let launch = match self.check(&inputs, parameters) {
            Ok(parameters) => Launch::new(Rc::clone(&self.instance), parameters),
            Err(failure) => return Err((failure, inputs)),
        };
        let count = self.outputs();
        let mut results = self.dispatch(launch, inputs, count.max(1))?;
        results.truncate(count);
        Ok(results)
    }

    /// How many outputs a run gives.
    pub fn outputs(&self) -> usize {
        self.instance.outputs().len()
    }

    fn dispatch(
        &mut self,
        op: impl crate::flow::Op,
        inputs: Tensors,
        results: usize,
    ) -> Result<Tensors, (Failure, Tensors)> {
        let mut chain = Chain::from(self.chain.clone());
        let order = match self.instance.states.borrow().is_empty() {
            true => Order::After(&chain),
            false => Order::Effect(&mut chain),
        };
        let results = (self.chain.flow()).dispatch_list(order, op, inputs, results);
        let results = results.map_err(|it| (it.reason.into(), it.buffer.1))?;
        self.chain = chain.into();
        Ok(results)
    }

    pub(super) fn check(&self, inputs: &[Tensor], given: &[u32]) -> Result<Parameters, Failure> {
        let (recording, arguments) = (&self.instance.program.recording, &self.instance.arguments);
        let (needed, count) = (recording.parameters, given.len());
        if !(needed..=PARAMETERS_MAX).contains(&count) {
            return Err(format!("the graph takes {needed} parameters, and not {count}").into());
        }
        let (needed, count) = (arguments.len(), inputs.len());
        if needed != count {
            return Err(format!("the graph takes {needed} inputs, and not {count}").into());
        }
        let parameters = std::array::from_fn(|it| given.get(it).copied().unwrap_or(0));
        recording.graph().check(&parameters)?;
        self.instance.check(inputs, &parameters)?;
        Ok(parameters)
    }

    /// What a state is after the runs so far. While it is held, the next run works on a copy.
    pub fn state(&mut self, index: usize) -> Result<Tensor, Failure> {
        let instance = Rc::clone(&self.instance);
        let meta = instance.states.borrow().get(index).map(|it| it.1.meta());
        let meta = meta.ok_or_else(|| format!("the graph has no state {index}"))??;
        let read = kernel("state", move |_, results| {
            results[0].store(instance.states.borrow()[index].1.storage()?)
        });
        let read = read.with_shapes(move |_, results| results.describe(0, meta));
        let results = self.dispatch(read, Tensors::new(), 1);
        Ok(results.map_err(|(failure, _)| failure)?.remove(0))
    }

    /// Gives later runs these states, whatever has become of the earlier ones.
    pub fn restart(&mut self, states: impl IntoIterator<Item = Tensor>) -> Result<(), Failure> {
        let (old, given) = (&self.instance, Vec::from_iter(states));
        let leaves = Vec::from_iter(old.states.borrow().iter().map(|it| it.0));
        let expected = Vec::from_iter(leaves.iter().map(|&it| *old.program.shape(it)));
        let shapes = given
            .iter()
            .map(Tensor::shape)
            .collect::<Result<Vec<_>, _>>()?;
        if shapes != expected {
            return Err(format!("the states must be {expected:?}, and are {shapes:?}").into());
        }
        let (program, states) = (Rc::clone(&old.program), leaves.into_iter().zip(given));
        let (arguments, constants) = (old.arguments.clone(), old.constants.clone());
        let instance = Instance::new(program, arguments, states.collect(), constants);
        *self = Self::new(self.chain.flow(), instance)?;
        Ok(())
    }

    /// What its intermediates take. Inputs, outputs, states and weights have memory of their own.
    pub fn memory(&self) -> Footprint {
        let plan = self.instance.program.plan();
        Footprint {
            planned_bytes: plan.arena_bytes,
            live_bytes: plan.live_bytes,
        }
    }

    /// How many kernels a run launches.
    pub fn steps(&self) -> usize {
        self.instance.program.plan().steps.len()
    }

    /// Its ops as they were recorded, in Graphviz's language.
    pub fn draw(&self) -> String {
        self.instance.program.recording.draw(None)
    }

    /// Its steps, with the ops that each has fused and the bytes that it writes, in that language.
    pub fn draw_plan(&self) -> String {
        let program = &self.instance.program;
        program.recording.draw(Some(program.plan()))
    }
}

impl std::fmt::Debug for Graph {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Graph({} steps)", self.steps())
    }
}
