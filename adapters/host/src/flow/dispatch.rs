//! Admitting an op, and calling its shape function and its kernel.

use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};

use smallvec::SmallVec;
use tensorway_core::dataflow::Readiness;

use super::access::{array_of, arrays_of, drop_each};
use super::{Chain, Failure, Flow, Op, Outline, Promise, Tensor};
use crate::{Error, Refused};

/// Any number of tensors. Up to four need no allocation.
pub type Tensors = SmallVec<[Tensor; 4]>;
type Promises = SmallVec<[Promise; 4]>;

/// How an op is ordered among effects.
#[derive(Debug)]
pub enum Order<'a> {
    /// Only by its inputs.
    Any,
    /// It waits for this chain too.
    After(&'a Chain),
    /// It waits for this chain, and replaces it with one that is ready when its kernel has returned
    /// and all its results are ready.
    Effect(&'a mut Chain),
}

impl Flow {
    /// Runs an op now if its inputs are ready, and otherwise once they are, and gives its results.
    /// A failed input, a shape error or a kernel's error fails those.
    ///
    /// It takes the inputs over, so that the op can reuse their buffers: clone those that are still
    /// needed. An op that waits needs no allocation if it is at most four words.
    #[inline(always)]
    pub fn dispatch<const N: usize, const R: usize>(
        &self,
        op: impl Op,
        mut inputs: [Tensor; N],
    ) -> Result<[Tensor; R], Error> {
        // Branching here lets the compiler drop every later test of the readiness.
        let results = match self.admit(&inputs, R, false)? {
            Readiness::Ready => self.start(op, Readiness::Ready, &mut inputs),
            readiness => self.start(op, readiness, &mut inputs),
        };
        drop_each(inputs);
        Ok(ManuallyDrop::into_inner(results))
    }

    /// [`dispatch`](Self::dispatch), which hands the op and its inputs back if it is refused.
    #[inline(always)]
    pub fn try_dispatch<O: Op, const N: usize, const R: usize>(
        &self,
        op: O,
        mut inputs: [Tensor; N],
    ) -> Result<[Tensor; R], Refused<(O, [Tensor; N])>> {
        match self.admit(&inputs, R, false) {
            Ok(readiness) => Ok(ManuallyDrop::into_inner(self.start(
                op,
                readiness,
                &mut inputs,
            ))),
            Err(reason) => Err(Refused {
                buffer: (op, inputs),
                reason,
            }),
        }
    }

    /// [`dispatch`](Self::dispatch) for an op that has an effect, or must follow one.
    pub fn dispatch_in_order<const N: usize, const R: usize>(
        &self,
        order: Order<'_>,
        op: impl Op,
        inputs: [Tensor; N],
    ) -> Result<[Tensor; R], Error> {
        let results = self.dispatch_list(order, op, inputs.into_iter().collect(), R);
        let mut results = results.map_err(|refused| refused.reason)?.into_iter();
        Ok(Holder::gather(|| results.next()))
    }

    /// The general form: any order, counts that are known only at run time, and a refusal that
    /// hands the op and its inputs back.
    pub fn dispatch_list<O: Op>(
        &self,
        order: Order<'_>,
        op: O,
        mut inputs: Tensors,
        results: usize,
    ) -> Result<Tensors, Refused<(O, Tensors)>> {
        let (count, has_effect) = (inputs.len(), matches!(order, Order::Effect(_)));
        match &order {
            Order::Any => {}
            Order::After(chain) => inputs.push(chain.0.clone()),
            Order::Effect(chain) => inputs.push(chain.0.clone()),
        }
        let readiness = match self.admit(&inputs, results, has_effect) {
            Ok(readiness) => readiness,
            Err(reason) => {
                inputs.truncate(count);
                let buffer = (op, inputs);
                return Err(Refused { buffer, reason });
            }
        };
        let name = op.name();
        let (results, mut promises): (Tensors, Promises) =
            (0..results).map(|_| self.result(name)).unzip();
        let follows_chain = inputs.len() > count;
        if let Order::Effect(chain) = order {
            let values = results.iter().map(|result| &result.value);
            let (next, returned) = self.change(|graph| graph.effect(values));
            promises.push(Promise::new(self, returned, name));
            chain.0 = self.handle(next);
        }
        let op = Ordered {
            op,
            follows_chain,
            has_effect,
        };
        self.launch(op, readiness, &mut inputs, &mut promises);
        Ok(results)
    }

    /// Says how far the inputs are, if there is room for the op.
    #[inline(always)]
    fn admit(
        &self,
        inputs: &[Tensor],
        results: usize,
        has_effect: bool,
    ) -> Result<Readiness, Error> {
        let mut readiness = Readiness::Ready;
        for input in inputs {
            self.check_owns(input)?;
            if !input.is_ready() {
                input.demand();
                readiness = readiness.max(input.value.readiness());
            }
        }
        (self.0.graph).check_dispatch(readiness, inputs.len(), results, has_effect)?;
        Ok(readiness)
    }

    #[inline(always)]
    fn result(&self, op: &'static str) -> (Tensor, Promise) {
        let (value, promise) = self.0.graph.result();
        (self.handle(value), Promise::new(self, promise, op))
    }

    /// Results that unwinding might drop would have to stay in memory.
    #[inline(always)]
    fn start<const N: usize, const R: usize>(
        &self,
        op: impl Op,
        readiness: Readiness,
        inputs: &mut [Tensor; N],
    ) -> ManuallyDrop<[Tensor; R]> {
        let name = op.name();
        let (results, mut promises) = arrays_of(
            #[inline(always)]
            || self.result(name),
        );
        let results = ManuallyDrop::new(results);
        self.launch(op, readiness, inputs, &mut promises);
        results
    }

    #[inline(always)]
    fn launch<O: Op, I: Inputs, P: Holder<Promise>>(
        &self,
        op: O,
        readiness: Readiness,
        inputs: &mut I,
        promises: &mut P,
    ) {
        if readiness == Readiness::Ready {
            return execute::<false, _>(op, false, inputs, promises);
        } else if !readiness.is_pending() {
            std::hint::cold_path();
            return conclude(promises, inputs.as_mut().iter().find_map(Tensor::failure));
        } else if readiness == Readiness::Unknown {
            return self.defer(Some(op), false, inputs, promises);
        }
        // Only this copy has its address taken, so in the other cases the op stays in registers.
        let mut op = Some(op);
        match op.as_mut().and_then(
            #[inline(always)]
            |op| plan::<false, _>(op, inputs, promises),
        ) {
            None => self.defer(op, true, inputs, promises),
            failure => conclude(promises, failure),
        }
    }
}

#[inline(always)]
fn guarded(op: &'static str, call: impl FnOnce() -> Result<(), Failure>) -> Option<Failure> {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(())) => None,
        Ok(Err(failure)) => Some(failure.within(op)),
        Err(payload) => Some(Failure::of_panic(payload).within(op)),
    }
}

/// `IS_DEFERRED` gives each of its callers a copy of the closure, which is then sure to be inlined.
#[inline(always)]
pub(super) fn plan<const IS_DEFERRED: bool, O: Op>(
    op: &mut O,
    inputs: &mut impl Holder<Tensor>,
    results: &mut impl Holder<Promise>,
) -> Option<Failure> {
    guarded(
        op.name(),
        #[inline(always)]
        || op.shapes(inputs.as_mut(), Outline(results.as_mut())),
    )
}

#[inline(always)]
pub(super) fn execute<const IS_DEFERRED: bool, O: Op>(
    mut op: O,
    is_planned: bool,
    inputs: &mut impl Holder<Tensor>,
    results: &mut impl Holder<Promise>,
) {
    let failure = guarded(
        op.name(),
        #[inline(always)]
        || {
            if !is_planned {
                op.shapes(inputs.as_mut(), Outline(results.as_mut()))?;
            }
            op.run(inputs.as_mut(), results.as_mut())
        },
    );
    conclude(results, failure);
}

#[inline(always)]
pub(super) fn conclude(results: &mut impl Holder<Promise>, failure: Option<Failure>) {
    for result in results.as_mut() {
        result.conclude(failure.as_ref());
    }
}

/// An op's inputs while it runs.
pub(super) trait Inputs: Holder<Tensor> {
    fn release(self);
}

impl<const N: usize> Inputs for [Tensor; N] {
    #[inline(always)]
    fn release(self) {
        drop_each(self);
    }
}

impl Inputs for Tensors {
    #[inline(always)]
    fn release(self) {}
}

/// An op's inputs or results while it runs.
pub(super) trait Holder<T>: AsMut<[T]> + 'static {
    fn gather(next: impl FnMut() -> Option<T>) -> Self;
}

impl<T: 'static, const N: usize> Holder<T> for [T; N] {
    #[inline(always)]
    fn gather(mut next: impl FnMut() -> Option<T>) -> Self {
        array_of(
            #[inline(always)]
            |_| next().expect("an op keeps as many arguments as it was given"),
        )
    }
}

impl<T: 'static> Holder<T> for SmallVec<[T; 4]> {
    #[inline]
    fn gather(next: impl FnMut() -> Option<T>) -> Self {
        std::iter::from_fn(next).collect()
    }
}

/// Hides an op's chains, which are its last input and its last result, from it.
struct Ordered<O> {
    op: O,
    follows_chain: bool,
    has_effect: bool,
}

impl<O: Op> Op for Ordered<O> {
    fn name(&self) -> &'static str {
        self.op.name()
    }

    fn shapes(&mut self, inputs: &[Tensor], Outline(results): Outline<'_>) -> Result<(), Failure> {
        let inputs = &inputs[..inputs.len() - usize::from(self.follows_chain)];
        let results = &results[..results.len() - usize::from(self.has_effect)];
        self.op.shapes(inputs, Outline(results))
    }

    fn run(self, inputs: &mut [Tensor], results: &mut [Promise]) -> Result<(), Failure> {
        let own_inputs = inputs.len() - usize::from(self.follows_chain);
        let own_results = results.len() - usize::from(self.has_effect);
        (self.op).run(&mut inputs[..own_inputs], &mut results[..own_results])
    }
}
