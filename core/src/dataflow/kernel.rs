//! Running ops with their arguments on the stack.

use core::iter::from_fn;
use core::mem::take;

use super::{Compute, Flow, Promise, Readiness, Store, Value};
use crate::{Error, Refused};

/// The most inputs, and the most results, of an op given to [`Flow::dispatch`], counting chains.
pub const ARGUMENTS_MAX: usize = 8;

type Few<T> = heapless::Vec<T, ARGUMENTS_MAX>;

/// An op with its attributes. Several kinds make an enum.
pub trait Kernel<P: Compute> {
    /// [Describes](Flow::describe) the results, as soon as the inputs' metadata is known.
    fn shapes(
        &mut self,
        _flow: &Flow<P>,
        _inputs: &[Value<P>],
        _results: &[Promise<P>],
    ) -> Result<(), P::Failure> {
        Ok(())
    }

    /// Gives each result its [draft](Promise::draft), or takes it to settle it now or later. An error
    /// fails those that it has left. The inputs that it leaves are released.
    fn run(
        self,
        flow: &Flow<P>,
        inputs: &mut [Value<P>],
        results: &mut [Promise<P>],
    ) -> Result<(), P::Failure>;
}

impl<P: Compute<Work: Kernel<P>>> Flow<P> {
    /// Runs an op now if its inputs are ready, and otherwise once they are. Unless it is refused, it
    /// takes `inputs` and fills `results`. A chain that it only waits for is one of its inputs.
    ///
    /// With an `effect`, that chain is its last input, and is replaced by the one that follows it.
    pub fn dispatch(
        &self,
        mut work: P::Work,
        inputs: &mut [Value<P>],
        results: &mut [Value<P>],
        mut effect: Option<&mut Value<P>>,
    ) -> Result<(), Refused<P::Work>> {
        let (has_effect, extra) = (effect.is_some(), usize::from(effect.is_some()));
        let all = inputs.iter().chain(effect.as_deref());
        let readiness = all.fold(Readiness::Ready, |all, it| all.max(it.readiness()));
        let most = inputs.len().max(results.len()) + extra;
        let room = if most > ARGUMENTS_MAX {
            Err(Error::TooManyArguments(most))
        } else {
            self.check_dispatch(readiness, inputs.len() + extra, results.len(), has_effect)
        };
        if let Err(reason) = room {
            let buffer = work;
            return Err(Refused { buffer, reason });
        }
        let all = inputs.iter_mut().chain(effect.as_deref_mut());
        let mut inputs: Few<Value<P>> = all.map(take).collect();
        let mut promises = Few::new();
        for result in &mut *results {
            let promise;
            (*result, promise) = self.result();
            promises.extend([promise]);
        }
        if let Some(chain) = effect {
            let promise;
            (*chain, promise) = self.effect(results.iter());
            promises.extend([promise]);
        }
        let planned = match inputs.iter().find_map(Value::failure) {
            Some(failure) => Err(failure),
            None if readiness == Readiness::Unknown => Ok(()),
            None => work.shapes(self, &inputs, &promises),
        };
        if planned.is_err() || readiness == Readiness::Ready {
            self.execute(work, planned, inputs, promises);
        } else if let Err(Refused { buffer, reason }) = self.defer(
            work,
            readiness == Readiness::Described,
            inputs.iter_mut(),
            promises.iter_mut(),
        ) {
            // The shape function has used up the room.
            self.execute(buffer, Err(reason.into()), inputs, promises);
        }
        Ok(())
    }

    /// Runs the shape function or the kernel that has been due for longest, and says whether there
    /// was one.
    pub fn run_next(&self) -> bool {
        let Some(step) = self.next_step() else {
            return false;
        };
        let mut work = step.work().take().expect("an op that is due has work");
        let is_planned = step.is_planned();
        let (mut arguments, planning) = match step.can_run() {
            true => (self.start(step), None),
            false => (self.start_planning(&step), Some(step)),
        };
        let inputs: Few<Value<P>> = from_fn(|| self.next_input(&mut arguments)).collect();
        let results: Few<Promise<P>> = from_fn(|| self.next_result(&mut arguments)).collect();
        let planned = match is_planned {
            true => Ok(()),
            false => work.shapes(self, &inputs, &results),
        };
        if let Some(step) = planning {
            inputs.into_iter().for_each(|it| self.release(it));
            results.into_iter().for_each(|it| self.return_result(it));
            step.work().set(Some(work));
            self.planned(step, planned.err());
        } else {
            self.execute(work, planned, inputs, results);
        }
        true
    }

    fn execute(
        &self,
        work: P::Work,
        planned: Result<(), P::Failure>,
        mut inputs: Few<Value<P>>,
        mut results: Few<Promise<P>>,
    ) {
        let failure = match planned {
            Ok(()) => work.run(self, &mut inputs, &mut results).err(),
            Err(failure) => {
                self.store.skip(work);
                Some(failure)
            }
        };
        let left = inputs.into_iter().filter(|it| !it.is_void());
        left.for_each(|it| self.release(it));
        for result in &mut results {
            self.conclude(result, failure.as_ref());
        }
    }
}
