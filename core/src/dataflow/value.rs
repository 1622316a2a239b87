//! Making, reading and releasing values.

use core::cell::Cell;
use core::fmt;

use super::records::{Maker, MetaRecord, ValueRecord, cloned};
use super::{Compute, Flow, Readiness, Store};
use crate::{Error, Meta};

/// One counted reference to a tensor or a chain. It cannot be copied, so it is never stale: get
/// another with [`retain`](Self::retain), and give each back with [`Flow::release`].
///
/// The default is *void*, as is one that has been taken. Using a void handle panics.
#[must_use = "release it, or its slot stays in use"]
pub struct Value<P: Compute>(pub(super) Option<&'static ValueRecord<P>>);

/// The one right to settle a pending value, and a reference to it.
#[must_use = "finish, fail or forward it, or its value stays pending"]
pub struct Promise<P: Compute>(pub(super) Value<P>);

impl<P: Compute> Default for Value<P> {
    #[inline(always)]
    fn default() -> Self {
        Self(None)
    }
}

impl<P: Compute> Default for Promise<P> {
    #[inline(always)]
    fn default() -> Self {
        Self(Value(None))
    }
}

impl<P: Compute> fmt::Debug for Value<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slot = self.0.map(|record| record.slot);
        f.debug_tuple("Value").field(&slot).finish()
    }
}

impl<P: Compute> Value<P> {
    #[inline(always)]
    pub(super) fn record(&self) -> &'static ValueRecord<P> {
        self.0.expect("the handle is void")
    }

    /// Its place in the flow's table, which a later value may reuse.
    #[inline(always)]
    pub fn slot(&self) -> u32 {
        self.record().slot
    }

    /// Whether it refers to nothing.
    #[inline(always)]
    pub const fn is_void(&self) -> bool {
        self.0.is_none()
    }

    /// How many references it has.
    pub fn references(&self) -> u32 {
        self.record().references.get()
    }

    /// Another reference to it.
    #[inline(always)]
    pub fn retain(&self) -> Self {
        let references = &self.record().references;
        let more = references.get().checked_add(1);
        references.set(more.expect("references have leaked"));
        Self(self.0)
    }

    /// How far it is. The greatest of these for an op's inputs is how far they all are.
    #[inline(always)]
    pub fn readiness(&self) -> Readiness {
        self.record().state.get()
    }

    /// Whether it is ready.
    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        self.readiness() == Readiness::Ready
    }

    /// Whether it is neither ready nor failed.
    #[inline(always)]
    pub fn is_pending(&self) -> bool {
        self.readiness().is_pending()
    }

    /// Whether it is [lazy](Flow::lazy), and has not been demanded.
    #[inline(always)]
    pub fn is_lazy(&self) -> bool {
        self.record().maker.get() == Maker::Recipe
    }

    /// Whether it is a receive whose envelope has come.
    pub fn is_received(&self) -> bool {
        self.record().maker.get() == Maker::Message
    }

    /// Whether no other handle, op or send refers to it. Its data may then be changed or taken,
    /// unless that has clones.
    #[inline(always)]
    pub fn is_sole(&self) -> bool {
        self.record().references.get() == 1
    }

    /// Why it has failed, if it has.
    pub fn failure(&self) -> Option<P::Failure> {
        cloned(&self.record().failure)
    }

    /// Its metadata, if that is known. Once it is, it stays, even if the data fails.
    #[inline(always)]
    pub fn meta(&self) -> Option<Meta> {
        self.record().meta.get().map(|known| known.meta.get())
    }

    /// Whether its metadata is known.
    #[inline(always)]
    pub fn is_described(&self) -> bool {
        self.record().meta.get().is_some()
    }

    /// Whether both have metadata, and the same.
    #[inline(always)]
    pub fn has_meta_of(&self, other: &Self) -> bool {
        match (self.record().meta.get(), other.record().meta.get()) {
            (Some(ours), Some(theirs)) => ours.equals(theirs),
            _ => false,
        }
    }

    /// Its data, if it is ready. A tensor with no bytes may have none.
    #[inline(always)]
    pub fn data(&self) -> Option<&Cell<Option<P::Data>>> {
        self.is_ready().then_some(&self.record().data)
    }

    /// A clone of its data, if it is ready.
    pub fn data_clone(&self) -> Option<P::Data> {
        cloned(self.data()?)
    }

    /// The data of one that is ready: moved out of it if it [is sole](Self::is_sole), or else cloned.
    #[inline]
    pub fn share(&mut self) -> Option<P::Data> {
        match self.is_sole() {
            true => self.data()?.take(),
            false => self.data_clone(),
        }
    }

    /// Has the store [notified](Store::notify), once, when its metadata or its data settles.
    pub fn watch(&self) {
        self.record().is_watched.set(self.is_pending());
    }

    /// Turns a lazy value into a placeholder.
    pub fn demand(&self) -> Option<Promise<P>> {
        self.is_lazy().then(|| {
            self.record().maker.set(Maker::Caller);
            Promise(self.retain())
        })
    }
}

impl MetaRecord {
    #[inline(always)]
    pub fn equals(&self, other: &Self) -> bool {
        core::ptr::eq(self, other) || self.meta == other.meta
    }
}

impl<P: Compute> Promise<P> {
    /// The value that it settles.
    #[inline(always)]
    pub const fn value(&self) -> &Value<P> {
        &self.0
    }

    /// The data that the value will have when it is [finished](Flow::finish). Nothing else reaches
    /// that until then.
    #[inline(always)]
    pub fn draft(&self) -> &Cell<Option<P::Data>> {
        &self.0.record().data
    }

    /// The data of `input`, if that is ready and sole, and this value has [its very
    /// metadata](Flow::describe_as). It is the quick test for running in place.
    #[inline(always)]
    pub fn reusable<'a>(&self, input: &'a Value<P>) -> Option<&'a Cell<Option<P::Data>>> {
        let (ours, its) = (self.0.0?.meta.get()?, input.0?.meta.get()?);
        input
            .data()
            .filter(|_| core::ptr::eq(ours, its) && input.is_sole())
    }

    /// Whether [`Flow::finish`] would make the value ready.
    #[inline(always)]
    pub fn can_finish(&self) -> bool {
        let data = self.draft().take();
        let has_data = data.is_some();
        core::mem::forget(self.draft().replace(data));
        self.0.readiness() == Readiness::Described
            && (has_data || self.0.meta().is_some_and(|meta| meta.bytes() == 0))
    }
}

impl<P: Compute> Flow<P> {
    /// A pending value, and the right to settle it.
    #[inline(always)]
    pub fn placeholder(&self) -> Result<(Value<P>, Promise<P>), Error> {
        self.check_room(1, 0, 0)?;
        Ok(self.open(Maker::Caller))
    }

    /// A pending result for a kernel, in room that has been [checked](Self::check_room).
    #[inline(always)]
    pub fn result(&self) -> (Value<P>, Promise<P>) {
        self.open(Maker::Kernel)
    }

    #[inline(always)]
    pub(super) fn open(&self, maker: Maker) -> (Value<P>, Promise<P>) {
        let record = Some(self.pending(maker, 2));
        (Value(record), Promise(Value(record)))
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn pending(&self, maker: Maker, references: u32) -> &'static ValueRecord<P> {
        let record = self.values.take();
        record.references.set(references);
        record.state.set(Readiness::Unknown);
        record.maker.set(maker);
        record.is_watched.set(false);
        record.is_chain.set(false);
        record
    }

    #[inline]
    pub(super) fn open_chain(&self, maker: Maker) -> (Value<P>, Promise<P>) {
        let (chain, promise) = self.open(maker);
        chain.record().is_chain.set(true);
        self.adopt(chain.record(), self.empty);
        (chain, promise)
    }

    /// A tensor that nothing computes until it is [demanded](Value::demand). An op that is
    /// dispatched with it waits, and does not demand it.
    pub fn lazy(&self, meta: &Meta) -> Result<Value<P>, Error> {
        self.check_room(1, 0, 0)?;
        let value = Value(Some(self.pending(Maker::Recipe, 1)));
        let _ = self.learn(value.record(), meta);
        Ok(value)
    }

    /// A chain that is ready, for a sequence of effects to start from.
    pub fn chain(&self) -> Result<Value<P>, Error> {
        self.check_room(1, 0, 0)?;
        let (chain, promise) = self.open_chain(Maker::Caller);
        self.finish(promise);
        Ok(chain)
    }

    /// Gives a reference back. The op that makes a pending value runs all the same.
    #[cfg_attr(not(target_os = "none"), inline(always))]
    pub fn release(&self, value: Value<P>) {
        let record = value.record();
        let references = record.references.get() - 1;
        record.references.set(references);
        if references == 0 {
            self.free(record);
        }
    }

    #[cfg_attr(not(target_os = "none"), inline(always))]
    fn free(&self, record: &'static ValueRecord<P>) {
        if record.state.get() != Readiness::Ready {
            self.free_unready(record);
        }
        if let Some(known) = record.meta.take() {
            known.references.update(|count| count - 1);
            if known.references.get() == 0 {
                self.metas.release(known);
            }
        }
        self.values.release(record);
        if let Some(data) = record.data.take() {
            self.store.discard(data);
        }
    }

    #[cold]
    #[inline(never)]
    fn free_unready(&self, record: &ValueRecord<P>) {
        record.failure.set(None);
        if record.maker.replace(Maker::Caller) == Maker::Recipe {
            self.store.forget(record.slot);
        }
    }

    /// Drops the data, failures and ops that are still in the tables, which never drop any
    /// themselves. Nothing may be used afterwards.
    pub fn clear(&self) {
        for value in self.all_values() {
            drop((value.data.take(), value.failure.take()));
        }
        for op in self.all_ops() {
            drop((op.work.take(), op.failure.take()));
        }
    }
}
