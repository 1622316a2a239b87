//! The handle to a tensor that may not exist yet.

use std::mem::take;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::Instant;

use tensorway_core::dataflow::Compute;

use super::store::Note;
use super::{Chain, Element, Failure, Flow, Meta, Promise, Recipe, Shared, Storage, Value, kernel};
use crate::platform::Host;
use crate::{Error, Status};

/// A tensor that is pending, ready or failed. Its metadata may be known before its data.
///
/// Clones are the same tensor. A call that needs what is not known yet waits for it, and runs the
/// flow meanwhile. In async code, `.await` the tensor first.
pub struct Tensor {
    pub(super) shared: Rc<Shared>,
    /// Void only once the flow has taken it over.
    pub(super) value: Value,
}

impl Tensor {
    /// The flow that it belongs to.
    #[inline(always)]
    pub fn flow(&self) -> &Flow {
        Flow::of(&self.shared)
    }

    /// What [the pending list](Flow::pending) calls it. Clones have the same number, and a later
    /// tensor may have it again.
    #[inline]
    pub fn number(&self) -> u32 {
        self.value.slot()
    }

    /// How many handles, recipes, ops and sends refer to it.
    #[cfg(feature = "graph")]
    pub(crate) fn holders(&self) -> u32 {
        self.value.references()
    }

    /// Whether it is ready now.
    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        self.value.is_ready()
    }

    /// Whether it is neither ready nor failed.
    #[inline(always)]
    pub fn is_pending(&self) -> bool {
        self.value.is_pending()
    }

    /// Why it has failed, if it has by now.
    pub fn failure(&self) -> Option<Failure> {
        self.value.failure()
    }

    /// Its dtype, shape and place, if they are known by now.
    #[inline(always)]
    pub fn try_meta(&self) -> Option<Meta> {
        self.value.meta()
    }

    /// Waits for its dtype, shape and place, and not for its data.
    #[inline(always)]
    pub fn meta(&self) -> Result<Meta, Failure> {
        self.await_meta()?;
        Ok(self.value.meta().expect("it has been waited for"))
    }

    #[inline(always)]
    pub(super) fn await_meta(&self) -> Result<(), Failure> {
        if self.value.is_described() {
            return Ok(());
        }
        std::hint::cold_path();
        self.flow().await_value(&self.value, true, None)
    }

    /// [`meta`](Self::meta), which ends with [`Error::TimedOut`] at the deadline.
    pub fn meta_until(&self, deadline: impl Into<Option<Instant>>) -> Result<Meta, Failure> {
        self.flow()
            .await_value(&self.value, true, deadline.into())?;
        self.meta()
    }

    #[inline(always)]
    pub(super) fn check_same_meta(&self, other: &Self) -> Result<(), Failure> {
        match self.value.has_meta_of(&other.value) {
            true => Ok(()),
            false => self.compare_meta(other),
        }
    }

    #[cold]
    #[inline(never)]
    fn compare_meta(&self, other: &Self) -> Result<(), Failure> {
        match (self.meta()?, other.meta()?) {
            (ours, theirs) if ours == theirs => Ok(()),
            (ours, theirs) => Err(Host::mismatch(&ours, &theirs)),
        }
    }

    /// Waits until it is ready or has failed.
    ///
    /// If it is still [pending](Self::is_pending) after an error, only the wait has ended: nothing
    /// that is under way could make it ready, or a peer has died that an any-source receive might
    /// have heard from.
    #[inline(always)]
    pub fn wait(&self) -> Result<(), Failure> {
        self.wait_until(None)
    }

    /// [`wait`](Self::wait), which also ends with [`Error::TimedOut`] at the deadline.
    #[inline(always)]
    pub fn wait_until(&self, deadline: impl Into<Option<Instant>>) -> Result<(), Failure> {
        if self.is_ready() {
            return Ok(());
        }
        self.flow().await_value(&self.value, false, deadline.into())
    }

    /// Waits for it, and copies its elements.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>, Failure> {
        self.as_slice().map(<[T]>::to_vec)
    }

    /// Waits for a tensor of one element, and gives that.
    #[inline(always)]
    pub fn item<T: Element>(&self) -> Result<T, Failure> {
        match *self.as_slice()? {
            [element] => Ok(element),
            _ => Err(Failure::fixed(
                "the tensor does not have exactly one element",
            )),
        }
    }

    /// Waits for it, and gives its bytes, for another thread or for a device's kernel. Keep them
    /// until that has ended, because the flow reuses a buffer that nothing holds.
    pub fn storage(&self) -> Result<Storage, Failure> {
        self.wait()?;
        match self.value.data_clone() {
            Some(storage) => Ok(storage),
            _ if self.meta()?.bytes() == 0 => self.flow().allocate(&self.meta()?),
            _ => Err(Failure::reused()),
        }
    }

    /// Takes the bytes out of a tensor that is ready, if nothing else can see them. The tensor cannot
    /// be read afterwards.
    #[cfg(feature = "graph")]
    pub(crate) fn take_storage(&mut self) -> Option<Storage> {
        let data = self.value.data().filter(|_| self.value.is_sole());
        data.filter(|data| super::access::is_sole(data))?.take()
    }

    /// The source and tag of the message, for a receive whose envelope has come.
    pub fn status(&self) -> Option<Status> {
        self.with_envelope(|note| note.status)?
    }

    /// The name or header that the sender gave, for a receive whose envelope has come.
    pub fn header(&self) -> Option<Vec<u8>> {
        self.with_envelope(|note| note.status.map(|_| note.header.clone()))?
    }

    fn with_envelope<T>(&self, read: impl FnOnce(&Note) -> T) -> Option<T> {
        (self.value.is_received()).then(|| read(&self.shared.graph.store.note(self.number())))
    }

    /// The same tensor, but not before `chain` is ready, and failed if that fails.
    pub fn after(mut self, chain: &Chain) -> Result<Self, Error> {
        self.flow().check_owns(&chain.0)?;
        self.demand();
        chain.0.demand();
        let (flow, mut chain) = (Flow::of(&self.shared), chain.0.clone());
        let inputs = [&mut self.value, &mut chain.value];
        let value = flow.change(|graph| graph.after(inputs.into_iter(), false));
        Ok(flow.handle(value?))
    }

    /// The same elements in another shape, with no copy.
    pub fn reinterpret(self, shape: &[u64]) -> Result<Self, Error> {
        let shape = Meta::EMPTY.with_shape(shape)?;
        let view = kernel("reinterpret", |inputs, results| {
            results[0].store(inputs[0].storage()?)
        });
        self.apply(view.with_shapes(move |inputs, results| {
            let had = inputs[0].meta()?;
            match had.with_shape(shape.shape())? {
                meta if meta.elements() == had.elements() => results.describe(0, meta),
                meta => Err(format!("{had} cannot be seen as {meta}").into()),
            }
        }))
    }

    /// A range of its outermost dimension, with no copy.
    pub fn rows(self, rows: std::ops::Range<u64>) -> Result<Self, Error> {
        let (start, end) = (rows.start, rows.end);
        let view = kernel("rows", move |inputs, results| {
            let (meta, storage) = (inputs[0].meta()?, inputs[0].storage()?);
            let row_bytes = meta.bytes() / meta.shape()[0].max(1);
            results[0].store(storage.view(start * row_bytes..end * row_bytes)?)
        });
        self.apply(view.with_shapes(move |inputs, results| {
            let had = inputs[0].meta()?;
            let mut shape = smallvec::SmallVec::<[u64; 8]>::from_slice(had.shape());
            match shape.first_mut() {
                Some(count) if start <= end && end <= *count => *count = end - start,
                _ => return Err(format!("{had} has no rows {start}..{end}").into()),
            }
            results.describe(0, had.with_shape(&shape)?)
        }))
    }

    /// The recipe of a [lazy](Flow::lazy) tensor that nothing has needed yet.
    pub fn recipe(&self) -> Option<Rc<dyn Recipe>> {
        let store = self.value.is_lazy().then_some(&self.shared.graph.store)?;
        store.note(self.number()).recipe.clone()
    }

    /// Takes over the computing of such a tensor: gives its recipe, and the right to settle it.
    pub fn take_recipe(&self) -> Option<(Rc<dyn Recipe>, Promise)> {
        self.flow().take_recipe(&self.value)
    }

    /// Starts to compute it, if it is lazy.
    #[inline(always)]
    pub fn demand(&self) {
        self.flow().demand(&self.value);
    }

    #[inline(always)]
    pub(super) fn release(&mut self) {
        if !self.value.is_void() {
            self.shared.graph.release(take(&mut self.value));
            self.flow().catch_up();
        }
    }
}

impl Flow {
    #[inline(always)]
    pub(crate) fn check_owns(&self, tensor: &Tensor) -> Result<(), Error> {
        match Rc::ptr_eq(&self.0, &tensor.shared) {
            true => Ok(()),
            false => Err(Error::OtherFlow),
        }
    }

    #[inline(always)]
    pub(super) fn demand(&self, value: &Value) {
        if value.is_lazy() {
            self.realize(value);
        }
    }

    fn take_recipe(&self, value: &Value) -> Option<(Rc<dyn Recipe>, Promise)> {
        let promise = Promise::new(self, value.demand()?, "");
        let recipe = self.0.graph.store.note(value.slot()).recipe.take();
        Some((recipe?, promise))
    }

    #[cold]
    #[inline(never)]
    fn realize(&self, value: &Value) {
        if let Some((recipe, mut promise)) = self.take_recipe(value) {
            let outcome = catch_unwind(AssertUnwindSafe(|| recipe.realize(&mut promise)));
            let failure = outcome.map_or_else(|it| Some(Failure::of_panic(it)), Result::err);
            promise.conclude(failure.as_ref());
        }
    }
}

impl Clone for Tensor {
    #[inline(always)]
    fn clone(&self) -> Self {
        self.flow().handle(self.value.retain())
    }
}

impl Drop for Tensor {
    #[inline(always)]
    fn drop(&mut self) {
        self.release();
    }
}

impl std::fmt::Debug for Tensor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Tensor({}", self.number())?;
        if let Some(meta) = self.try_meta() {
            write!(f, ", {meta}")?;
        }
        match self.failure() {
            Some(failure) => write!(f, ", failed: {failure})"),
            None if self.is_ready() => f.write_str(", ready)"),
            None => f.write_str(", pending)"),
        }
    }
}
