//! Keeping an op whose inputs are not ready, and running it once they are.

use std::marker::PhantomData;
use std::mem::take;

use smallbox::space::S4;
use smallbox::{SmallBox, smallbox};
use tensorway_core::dataflow::{Arguments, Step};

use super::dispatch::{Holder, Inputs, conclude, execute, plan};
use super::{Failure, Flow, Op, Promise, Tensor};
use crate::platform::Host;

/// A waiting op, in its record if it fits.
pub(crate) type Work = SmallBox<dyn Task, Room>;
/// Four words for the op, and one to say that it has run.
type Room = (S4, usize);

pub(crate) trait Task {
    fn name(&self) -> &'static str;
    fn needs_drop(&self) -> bool;
    fn plan(&mut self, flow: &Flow, step: &Step<Host>) -> Option<Failure>;
    fn run(&mut self, flow: &Flow, step: Step<Host>);
}

struct Deferred<O, I, P>(Option<O>, PhantomData<fn(I, P)>);

impl<O: Op, I: Inputs, P: Holder<Promise>> Task for Deferred<O, I, P> {
    fn name(&self) -> &'static str {
        self.0.as_ref().map_or("", O::name)
    }

    fn needs_drop(&self) -> bool {
        std::mem::needs_drop::<O>()
    }

    fn plan(&mut self, flow: &Flow, step: &Step<Host>) -> Option<Failure> {
        let mut arguments = flow.0.graph.start_planning(step);
        let mut inputs: I = flow.inputs(&mut arguments);
        let mut results: P = flow.results(&mut arguments, self.name());
        let failure = plan::<true, _>(self.0.as_mut()?, &mut inputs, &mut results);
        for result in results.as_mut() {
            flow.0.graph.return_result(take(&mut result.inner));
        }
        failure
    }

    fn run(&mut self, flow: &Flow, step: Step<Host>) {
        if let Some(op) = self.0.take() {
            let is_planned = step.is_planned();
            let mut arguments = flow.0.graph.start(step);
            let mut inputs: I = flow.inputs(&mut arguments);
            let mut results: P = flow.results(&mut arguments, op.name());
            execute::<true, _>(op, is_planned, &mut inputs, &mut results);
            inputs.release();
        }
    }
}

impl Flow {
    #[inline(always)]
    pub(super) fn defer<O: Op, I: Inputs, P: Holder<Promise>>(
        &self,
        op: Option<O>,
        is_planned: bool,
        inputs: &mut I,
        promises: &mut P,
    ) {
        let work: Work = smallbox!(Deferred::<O, I, P>(op, PhantomData));
        let values = inputs.as_mut().iter_mut().map(|it| &mut it.value);
        let results = promises.as_mut().iter_mut().map(|it| &mut it.inner);

        // Only a shape function that dispatches can have used up the room.
        if let Err(refused) = self.0.graph.defer(work, is_planned, values, results) {
            conclude(promises, Some(refused.into()));
        }
        self.catch_up();
    }

    /// Runs the shape function or the kernel that has been due for longest, if there is one.
    #[inline(always)]
    pub(super) fn step(&self) -> bool {
        let Some(step) = self.0.graph.next_step() else {
            return false;
        };
        let mut work = step.work().take().expect("an op that is due has work");
        if step.can_run() {
            work.run(self, step);
        } else {
            let failure = work.plan(self, &step);
            step.work().set(Some(work));
            self.change(|graph| graph.planned(step, failure));
        }
        true
    }

    #[inline(always)]
    fn inputs<I: Holder<Tensor>>(&self, arguments: &mut Arguments<Host>) -> I {
        I::gather(
            #[inline(always)]
            || Some(self.handle(self.0.graph.next_input(arguments)?)),
        )
    }

    #[inline(always)]
    fn results<P: Holder<Promise>>(&self, arguments: &mut Arguments<Host>, op: &'static str) -> P {
        P::gather(
            #[inline(always)]
            || Some(Promise::new(self, self.0.graph.next_result(arguments)?, op)),
        )
    }
}
