//! Runs that go one step at a time, to time each or to read back what it wrote.

use std::fmt;
use std::rc::Rc;
use std::task::Poll;
use std::time::{Duration, Instant};

use tensorway_core::graph::{Parameters, View};

use super::backend::Binding;
use super::launch::Instance;
use super::program::Program;
use super::{Graph, Options};
use crate::DType;
use crate::flow::{Failure, Flow, Meta, Place, Tensor, Tensors};

/// What one step did.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StepReport {
    /// What its result was [named](Tensor::named), or nothing.
    pub name: String,
    /// As in `matmul add gelu`.
    pub ops: String,
    /// What it wrote. For a concat or a write, that is one part.
    pub meta: Meta,
    /// From its start until the device said that it had ended.
    pub time: Duration,
    /// In a debug run, a copy on the host of what it wrote.
    pub result: Option<Tensor>,
}

/// The steps of a run, in order. It displays as a table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Report {
    /// One for each kernel that was launched.
    pub steps: Vec<StepReport>,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (number, step) in self.steps.iter().enumerate() {
            let (time, meta) = (step.time.as_secs_f64() * 1e6, step.meta.to_string());
            write!(f, "{number:4} {time:10.1} µs  {meta:24} {}", step.ops)?;
            match step.name.is_empty() {
                true => writeln!(f)?,
                false => writeln!(f, " {:?}", step.name)?,
            }
        }
        Ok(())
    }
}

impl Graph {
    /// Runs every op by itself, with no fusion, and reads back each result. It waits for the inputs
    /// and for earlier runs, and changes no state.
    pub fn debug(
        &self,
        inputs: impl IntoIterator<Item = Tensor>,
        parameters: &[u32],
    ) -> Result<Report, Failure> {
        let recording = Rc::clone(&self.instance.program.recording);
        let (fusion, reuse) = (false, true);
        let program = Program::new(self.chain.flow(), recording, Options { fusion, reuse })?;
        self.inspect(
            Rc::new(program),
            inputs.into_iter().collect(),
            parameters,
            true,
        )
    }

    /// Times each step of the graph's own plan. It waits as [`debug`](Self::debug) does.
    pub fn profile(
        &self,
        inputs: impl IntoIterator<Item = Tensor>,
        parameters: &[u32],
    ) -> Result<Report, Failure> {
        let (program, inputs) = (&self.instance.program, Tensors::from_iter(inputs));
        // A first run also pays for the driver's compiler, and for memory that is touched anew.
        self.inspect(Rc::clone(program), inputs.clone(), parameters, false)?;
        self.inspect(Rc::clone(program), inputs, parameters, false)
    }

    fn inspect(
        &self,
        program: Rc<Program>,
        mut inputs: Tensors,
        parameters: &[u32],
        reads_back: bool,
    ) -> Result<Report, Failure> {
        let (flow, own) = (self.chain.flow(), &self.instance);
        flow.join(inputs.iter().chain([&self.chain]).cloned())?
            .wait()?;
        let parameters = self.check(&inputs, parameters)?;
        // These are second handles, so the run copies what it would overwrite.
        let (states, constants) = (own.states.borrow().clone(), own.constants.clone());
        let instance = Instance::new(
            Rc::clone(&program),
            own.arguments.clone(),
            states,
            constants,
        );
        let (plan, bindings) = (
            program.plan(),
            instance.bind(flow, &mut inputs, &parameters)?,
        );
        let steps = plan.steps.iter().enumerate().map(|(number, step)| {
            let start = Instant::now();
            let ticket = program.start(parameters, &bindings, number..number + 1)?;
            loop {
                match program.kernels.borrow_mut().poll(ticket) {
                    Poll::Ready(outcome) => break outcome?,
                    Poll::Pending => std::thread::yield_now(),
                }
            }
            let time = start.elapsed();
            let read = || read_back(flow, &program, &bindings, &step.output, &parameters);
            Ok(StepReport {
                name: program.recording.names[step.node as usize].clone(),
                ops: plan.describe(step).to_string(),
                meta: step.output.shape.at(&parameters),
                time,
                result: reads_back.then(read).transpose()?,
            })
        });
        let steps = steps.collect::<Result<_, Failure>>()?;
        Ok(Report { steps })
    }
}

fn read_back(
    flow: &Flow,
    program: &Program,
    bindings: &[Binding],
    view: &View,
    parameters: &Parameters,
) -> Result<Tensor, Failure> {
    let buffer = program.plan().buffer(view);
    let whole = &bindings[buffer.binding as usize];
    let part = whole.view(buffer.offset..whole.bytes().min(buffer.offset + buffer.bytes))?;
    let bytes = flow.download(
        Meta::vector(DType::U8, part.bytes()).on(program.place),
        part,
    )?;
    let (from, meta) = (bytes.as_bytes()?, view.shape.at(parameters).on(Place::HOST));
    let (strided, size) = (view.at(parameters), meta.dtype().bytes() as usize);
    let mut result = flow.allocate(&meta)?;
    for (index, element) in (0..).zip(result.as_mut_slice::<u8>()?.chunks_mut(size)) {
        element.copy_from_slice(&from[strided.locate(index) as usize * size..][..size]);
    }
    flow.wrap(meta, result)
}
