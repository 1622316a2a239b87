//! Settling values, and waking or failing what waits for them.

use super::pool::Record;
use super::records::{Maker, MetaRecord, OpRecord, Stage, ValueRecord};
use super::{Compute, Flow, Promise, Readiness, Store, Value};
use crate::{Error, Meta, Refused};

impl<P: Compute> Flow<P> {
    /// Makes a promised value's metadata known. It is an error if other metadata is known already.
    #[inline(always)]
    pub fn describe(&self, promise: &Promise<P>, meta: &Meta) -> Result<(), P::Failure> {
        let described = self.learn(promise.0.record(), meta);
        self.do_chores();
        described
    }

    /// [`describe`](Self::describe) with the metadata of another value, if that has any.
    #[inline(always)]
    pub fn describe_as(&self, promise: &Promise<P>, other: &Value<P>) -> Result<(), P::Failure> {
        let described = self.learn_from(promise.0.record(), other.record());
        self.do_chores();
        described
    }

    /// Makes a promised value ready with its [draft](Promise::draft). It fails instead if it has no
    /// metadata, or lacks data for its bytes. A value that was cancelled stays so.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn finish(&self, promise: Promise<P>) {
        if !promise.can_finish() {
            return self.fail_with(promise, Error::Unfulfilled);
        }
        let record = promise.0.record();
        self.change(record, Readiness::Ready);
        // Before the chores, so that a relay finds the value sole.
        match record.references.get() {
            1 => self.release_last(promise.0),
            references => record.references.set(references - 1),
        }
        self.do_chores();
    }

    #[cold]
    #[inline(never)]
    fn release_last(&self, value: Value<P>) {
        self.release(value);
    }

    #[cold]
    #[inline(never)]
    fn fail_with(&self, promise: Promise<P>, error: Error) {
        self.fail(promise, &error.into());
    }

    /// Fails a promised value, and all that waits for it.
    #[cold]
    #[inline(never)]
    pub fn fail(&self, promise: Promise<P>, failure: &P::Failure) {
        self.break_value(promise.0.record(), failure);
        self.release(promise.0);
        self.do_chores();
    }

    /// Has a promised value become whatever `to` becomes: first its metadata, and then its data.
    /// That takes the room of one op if `to` is pending.
    #[expect(clippy::type_complexity, reason = "it hands both arguments back")]
    pub fn forward(
        &self,
        promise: Promise<P>,
        mut to: Value<P>,
    ) -> Result<(), Refused<(Promise<P>, Value<P>)>> {
        if to.is_pending() && promise.0.is_pending() {
            if let Err(reason) = self.check_room(0, 1, 1) {
                let buffer = (promise, to);
                return Err(Refused { buffer, reason });
            }
            self.relay([to], promise);
            return Ok(());
        }
        match to.failure() {
            Some(failure) => self.break_value(promise.0.record(), &failure),
            None => self.copy(promise.0.record(), &mut to),
        }
        self.release(promise.0);
        self.release(to);
        self.do_chores();
        Ok(())
    }

    /// Fails a value with `cause` if nothing has started to make it. The other results of its op
    /// fail too. Transfers are [the exchange's](super::Exchange::cancel).
    pub fn cancel(&self, value: &Value<P>, cause: &P::Failure) {
        self.stop(value.record(), cause);
        self.do_chores();
    }

    /// Cancels every op that has not started, and every lazy value and placeholder, forwarded or not.
    pub fn cancel_all(&self, cause: &P::Failure) {
        let ops = self.all_ops().filter(|op| op.stage.get() != Stage::Free);
        ops.for_each(|op| self.doom(op, cause));
        let values = self.all_values().filter(|it| it.references.get() > 0);
        values.for_each(|value| self.stop(value, cause));
        self.do_chores();
    }

    fn stop(&self, record: &'static ValueRecord<P>, cause: &P::Failure) {
        match (record.maker.get(), record.producer.get()) {
            _ if !record.state.get().is_pending() => {}
            (Maker::Op, Some(op)) => self.doom(op, cause),
            (Maker::Caller, _) => self.break_value(record, cause),
            (Maker::Recipe, _) => {
                record.maker.set(Maker::Caller);
                self.store.forget(record.slot);
                self.break_value(record, cause);
            }
            _ => {}
        }
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn learn(&self, record: &ValueRecord<P>, meta: &Meta) -> Result<(), P::Failure> {
        if record.state.get() == Readiness::Unknown {
            let known = self.metas.take();
            known.references.set(0);
            known.meta.set(*meta);
            self.adopt(record, known);
            return Ok(());
        }
        match record.meta.get().map(|known| known.meta.get()) {
            Some(known) if known != *meta => Err(P::mismatch(&{ known }, &{ *meta })),
            _ => Ok(()),
        }
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn learn_from(
        &self,
        record: &ValueRecord<P>,
        other: &ValueRecord<P>,
    ) -> Result<(), P::Failure> {
        match other.meta.get() {
            Some(given) if record.state.get() == Readiness::Unknown => self.adopt(record, given),
            Some(given) => return Self::compare(record, given),
            None => {}
        }
        Ok(())
    }

    #[inline(never)]
    fn compare(record: &ValueRecord<P>, given: &MetaRecord) -> Result<(), P::Failure> {
        match record.meta.get().filter(|known| !known.equals(given)) {
            Some(known) => Err(P::mismatch(&known.meta.get(), &given.meta.get())),
            None => Ok(()),
        }
    }

    /// Gives metadata to a value that has none.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn adopt(&self, record: &ValueRecord<P>, known: &'static MetaRecord) {
        record.refer_to(known);
        self.change(record, Readiness::Described);
    }

    /// Gives a pending value the metadata and the data of one that is ready.
    fn copy(&self, record: &ValueRecord<P>, from: &mut Value<P>) {
        if !record.state.get().is_pending() {
            return;
        }
        // With both the metadata and the data at hand, the waiters need only one visit.
        let mut described = 0;
        if let Some(given) = from.record().meta.get().filter(|_| !record.is_chain.get()) {
            if record.state.get() == Readiness::Unknown {
                record.refer_to(given);
                described = 1;
            } else if let Err(failure) = Self::compare(record, given) {
                return self.break_value(record, &failure);
            }
            if let Some(draft) = record.data.replace(from.share()) {
                self.store.discard(draft);
            }
        }
        self.wake(record, Readiness::Ready, |op| {
            op.unknown.update(|count| count - described);
            op.missing.update(|count| count - 1);
            self.review(op);
        });
    }

    #[inline(never)]
    fn break_value(&self, record: &ValueRecord<P>, failure: &P::Failure) {
        if record.state.get().is_pending() {
            record.failure.set(Some(failure.clone()));
            self.wake(record, Readiness::Failed, |op| self.doom(op, failure));
        }
    }

    /// Describes a value or makes it ready. It is described first, so each counts one thing off.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn change(&self, record: &ValueRecord<P>, state: Readiness) {
        self.wake(
            record,
            state,
            #[inline(always)]
            |op| {
                let count = match state {
                    Readiness::Ready => &op.missing,
                    _ => &op.unknown,
                };
                count.update(|count| count - 1);
                if count.get() == 0 {
                    self.review(op);
                }
            },
        );
    }

    /// Gives a value its new state, and tells each op that waits for it. The caller does the chores.
    #[inline(always)]
    fn wake(&self, record: &ValueRecord<P>, state: Readiness, tell: impl Fn(&'static OpRecord<P>)) {
        record.state.set(state);
        if record.is_watched.get() {
            self.notify(record);
        }
        let mut next = record.waiters.first();
        let has_settled = state != Readiness::Described;
        if has_settled {
            record.waiters.clear();
        }
        while let Some(edge) = next {
            next = edge.next().get();
            match edge.op.get() {
                Some(op) => tell(op),
                None if has_settled => self.notices.push(edge),
                None => {}
            }
        }
    }

    #[cold]
    #[inline(never)]
    fn notify(&self, record: &ValueRecord<P>) {
        record.is_watched.set(false);
        self.store.notify(record.slot);
    }

    /// Queues a waiting op if its shape function or its kernel can run.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub(super) fn review(&self, op: &'static OpRecord<P>) {
        if op.stage.get() == Stage::Waiting
            && (op.missing.get() == 0 || !op.is_planned.get() && op.unknown.get() == 0)
        {
            let (stage, queue) = match op.is_relay.get() {
                true => (Stage::Ending, &self.chores),
                false => (Stage::Due, &self.due),
            };
            op.stage.set(stage);
            queue.push(op);
        }
    }

    /// Makes a chore of failing an op. One that is being planned is doomed again afterwards.
    #[cold]
    #[inline(never)]
    pub(super) fn doom(&self, op: &'static OpRecord<P>, cause: &P::Failure) {
        let first = op.failure.take();
        op.failure.set(first.or_else(|| Some(cause.clone())));
        match op.stage.get() {
            Stage::Due => self.due.remove(op),
            Stage::Waiting => {}
            _ => return,
        }
        op.stage.set(Stage::Ending);
        self.chores.push(op);
    }

    #[inline(always)]
    pub(super) fn do_chores(&self) {
        if !self.chores.is_empty() {
            self.drain_chores();
        }
    }

    #[cold]
    #[inline(never)]
    fn drain_chores(&self) {
        while let Some(op) = self.chores.pop() {
            match op.failure.take() {
                None if op.missing.get() > 0 => self.plan_relay(op),
                failure => self.end_chore(op, failure),
            }
        }
    }

    /// Passes metadata on ahead of the data.
    fn plan_relay(&self, op: &'static OpRecord<P>) {
        op.stage.set(Stage::Waiting);
        op.is_planned.set(true);
        let input = op.first_edge.get().and_then(|edge| edge.value.get());
        if let (Some(result), Some(input)) = (op.first_result.get(), input)
            && let Err(failure) = self.learn_from(result, input)
        {
            self.doom(op, &failure);
        }
    }

    fn end_chore(&self, op: &'static OpRecord<P>, failure: Option<P::Failure>) {
        let work = op.work.take();
        let mut arguments = self.retire(op);
        // The inputs go first, since a result may be one of them, and must not wake a freed op.
        let mut first = None;
        while let Some(edge) = arguments.edge
            && let Some(waited) = edge.value.get()
        {
            if waited.state.get().is_pending() {
                waited.waiters.remove(edge);
            }
            match (self.next_input(&mut arguments), &first) {
                (Some(input), Some(_)) => self.release(input),
                (input, _) => first = input,
            }
        }
        while let Some(Promise(result)) = self.next_result(&mut arguments) {
            match (&failure, &mut first) {
                (Some(failure), _) => self.break_value(result.record(), failure),
                (None, Some(first)) => self.copy(result.record(), first),
                (None, None) => self.change(result.record(), Readiness::Ready),
            }
            self.release(result);
        }
        first.into_iter().for_each(|input| self.release(input));
        work.into_iter().for_each(|work| self.store.skip(work));
    }
}
