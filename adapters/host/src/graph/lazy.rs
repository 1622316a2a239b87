//! Tensors that only record how they are computed, and the op that resolves them.

use std::any::Any;
use std::cell::RefCell;
use std::rc::Rc;

use smallvec::SmallVec;
use tensorway_core::graph::Node;

use super::launch::{Instance, Launch};
use super::program::Program;
use super::recording::Recorder;
use super::{Op, Options, Shape, Size};
use crate::flow::{Failure, Flow, Order, Place, Promise, Recipe, Tensor};
use crate::{DType, Error};

pub(super) struct Lazy {
    pub node: Node,
    pub inputs: SmallVec<[Tensor; 2]>,
    pub custom: Option<Rc<dyn Any>>,
    pub name: RefCell<String>,
}

impl Lazy {
    /// The recipe of a tensor that a graph op has made, and that nothing has needed yet.
    pub fn of(tensor: &Tensor) -> Option<Rc<Self>> {
        (tensor.recipe()? as Rc<dyn Any>).downcast().ok()
    }
}

impl Recipe for Lazy {
    fn realize(self: Rc<Self>, promise: &mut Promise) -> Result<(), Failure> {
        let mut recorder = Recorder::default();
        recorder.add_recipe(self);
        let result = resolve(recorder, promise.flow(), Options::default())?;
        result.into_iter().for_each(|it| promise.forward(it));
        Ok(())
    }
}

/// Computes what the recorder has been given. Gives the result of a bare recipe.
fn resolve(
    mut recorder: Recorder,
    flow: &Flow,
    options: Options,
) -> Result<Option<Tensor>, Failure> {
    recorder.explore()?;
    let independent = recorder.independent();
    if !independent.is_empty() {
        let outputs = std::mem::take(&mut recorder).into_outputs();
        for tensor in independent {
            let mut alone = Recorder::default();
            // The outputs need it, so their own resolve meets the same error.
            let _ = (alone.want_lazy(&tensor)).and_then(|()| launch(alone, flow, options));
        }
        for output in outputs {
            match output {
                Ok(tensor) => recorder.want_lazy(&tensor)?,
                Err(recipe) => recorder.add_recipe(recipe),
            }
        }
    }
    launch(recorder, flow, options)
}

/// [`resolve`] as one op.
fn launch(
    mut recorder: Recorder,
    flow: &Flow,
    options: Options,
) -> Result<Option<Tensor>, Failure> {
    if recorder.is_empty() {
        return Ok(None);
    }
    recorder.explore()?;
    recorder.want_held();
    let (recording, tensors) = recorder.finish(&Default::default())?;
    if recording.parameters > 0 {
        return Err("a tensor that depends on a parameter can only be compiled, and run".into());
    }
    let leaves = Vec::from_iter(recording.leaves());
    let program = Program::new(flow, Rc::new(recording), options)?;
    let tensor = |&node: &u32| tensors[node as usize].clone();
    let outputs = Vec::from_iter(program.recording.outputs.iter().map(tensor));
    let inputs = leaves.iter().filter_map(tensor).collect();
    let taken = outputs.iter().map(|it| it.as_ref()?.take_recipe());
    let promises = Vec::from_iter(taken.map(|it| it.map(|(_, promise)| promise)));
    // With the recipes gone, the op may be all that still sees an input.
    drop((tensors, outputs));

    let instance = Instance::new(Rc::new(program), leaves, Vec::new(), Vec::new());
    let launch = Launch::new(Rc::new(instance), Default::default());
    let results = match flow.dispatch_list(Order::Any, launch, inputs, promises.len()) {
        Ok(results) => results,
        Err(refused) => {
            (promises.into_iter().flatten()).for_each(|mut it| it.fail(refused.reason));
            return Err(refused.into());
        }
    };
    let mut unnamed = None;
    for (promise, result) in promises.into_iter().zip(results) {
        match promise {
            Some(promise) => promise.fulfil(result),
            None => unnamed = Some(result),
        }
    }
    Ok(unnamed)
}

impl Flow {
    /// Starts to compute several lazy tensors as one op. It skips those that are not lazy.
    pub fn resolve(&self, tensors: &[&Tensor], options: Options) -> Result<(), Failure> {
        let mut recorder = Recorder::default();
        for tensor in tensors {
            self.check_owns(tensor)?;
            recorder.want_lazy(tensor)?;
        }
        resolve(recorder, self, options).map(drop)
    }

    /// Stands in for an [input](super::Builder::inputs) of a graph. Only its outermost dimension may
    /// depend on a parameter.
    pub fn input(
        &self,
        place: Place,
        dtype: DType,
        sizes: &[impl Into<Size> + Copy],
    ) -> Result<Tensor, Failure> {
        self.record(Op::Input(shape(place, dtype, sizes)?), &[])
    }

    /// A lazy tensor with one value throughout. Elementwise ops read it from no memory.
    pub fn full(
        &self,
        place: Place,
        dtype: DType,
        sizes: &[impl Into<Size> + Copy],
        value: f64,
    ) -> Result<Tensor, Failure> {
        self.record(Op::Constant(shape(place, dtype, sizes)?, value), &[])
    }

    /// Records any op but a [custom](Self::custom) one. The methods of [`Tensor`] call this.
    pub fn record(&self, op: Op, inputs: &[&Tensor]) -> Result<Tensor, Failure> {
        match op {
            Op::Custom(..) => Err("a custom op is recorded with `Flow::custom`".into()),
            _ => self.record_with(op, inputs, None),
        }
    }

    /// Records an op that the back end of the result's place knows, such as a [`CpuOp`](super::CpuOp).
    pub fn custom(
        &self,
        op: Rc<dyn Any>,
        inputs: &[&Tensor],
        result: Shape,
    ) -> Result<Tensor, Failure> {
        self.record_with(Op::Custom(result, 0), inputs, Some(op))
    }

    fn record_with(
        &self,
        op: Op,
        inputs: &[&Tensor],
        custom: Option<Rc<dyn Any>>,
    ) -> Result<Tensor, Failure> {
        inputs.iter().try_for_each(|it| self.check_owns(it))?;
        let shapes = inputs.iter().map(|it| it.shape());
        let node = Node::new(op, &shapes.collect::<Result<SmallVec<[_; 2]>, _>>()?)?;
        let lazy = Lazy {
            node,
            inputs: inputs.iter().copied().cloned().collect(),
            custom,
            name: RefCell::default(),
        };
        Ok(self.lazy(node.shape().bound(), Rc::new(lazy))?)
    }
}

impl Tensor {
    /// Its [`meta`](Self::meta), with the dimensions that depend on parameters as such. `meta` has
    /// their bounds.
    pub fn shape(&self) -> Result<Shape, Failure> {
        match Lazy::of(self) {
            Some(lazy) => Ok(*lazy.node.shape()),
            None => Ok(self.meta()?.into()),
        }
    }

    /// The same tensor, with a name for drawings and reports.
    pub fn named(&self, name: impl Into<String>) -> Result<Self, Failure> {
        let named = match Lazy::of(self) {
            Some(_) => self.clone(),
            None => self.record(Op::Reshape(self.shape()?))?,
        };
        if let Some(lazy) = Lazy::of(&named) {
            lazy.name.replace(name.into());
        }
        Ok(named)
    }

    /// Records an op with this as its one input.
    pub(super) fn record(&self, op: Op) -> Result<Self, Failure> {
        self.flow().record(op, &[self])
    }
}

pub(super) fn shape(
    place: Place,
    dtype: DType,
    sizes: &[impl Into<Size> + Copy],
) -> Result<Shape, Error> {
    let shape = Shape::scalar(dtype, place).with_sizes(sizes.iter().map(|&it| it.into()));
    shape.ok_or(Error::TooManyDimensions(sizes.len()))
}
