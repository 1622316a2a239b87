//! The right to say what a pending tensor is.

use std::cell::Cell;
use std::mem::{forget, take};
use std::rc::Rc;

use tensorway_core::dataflow::{self, Store as _};

use super::access::{is_sole, is_vacant};
use super::store::check_fit;
use super::{Element, Failure, Flow, Meta, Shared, Storage, Tensor};
use crate::Error;
use crate::platform::Host;

pub(super) type Inner = dataflow::Promise<Host>;

/// The right to settle a placeholder or an op's result, once. Dropping it unsettled fails that.
///
/// | To give the tensor | Use |
/// |---|---|
/// | New elements | [`elements`](Self::elements) |
/// | An input's elements, changed in place | [`update`](Self::update), [`reuse`](Self::reuse) |
/// | Memory from elsewhere | [`store`](Self::store) |
/// | Another tensor's fate | [`forward`](Self::forward), [`fulfil`](Self::fulfil) |
///
/// After the first three it is ready when its kernel returns, or else at [`finish`](Self::finish).
#[must_use = "dropping a promise fails its tensor"]
pub struct Promise {
    pub(super) shared: Rc<Shared>,
    /// Void once it is settled, or has moved on.
    pub(super) inner: Inner,
    /// The op whose result it is, or nothing.
    pub(super) op: &'static str,
}

impl Promise {
    #[inline(always)]
    pub(super) fn new(flow: &Flow, inner: Inner, op: &'static str) -> Self {
        let shared = Rc::clone(&flow.0);
        Self { shared, inner, op }
    }

    /// The flow that it belongs to.
    #[inline(always)]
    pub fn flow(&self) -> &Flow {
        Flow::of(&self.shared)
    }

    /// Whether it has been settled, or moved on by [`later`](Self::later) or [`remote`](Self::remote).
    #[inline(always)]
    pub fn is_spent(&self) -> bool {
        self.inner.value().is_void()
    }

    #[inline(always)]
    pub(super) fn unspent(&self) -> Result<&Inner, Failure> {
        match self.is_spent() {
            true => Err(Failure::fixed("the result has been settled or moved on")),
            false => Ok(&self.inner),
        }
    }

    /// The tensor's metadata, if it has been described.
    #[inline(always)]
    pub fn meta(&self) -> Result<Meta, Failure> {
        match self.unspent()?.value().meta() {
            Some(meta) => Ok(meta),
            None => Err(self.undescribed()),
        }
    }

    #[cold]
    #[inline(never)]
    fn undescribed(&self) -> Failure {
        let cancelled = self.inner.value().failure();
        cancelled.unwrap_or_else(|| Failure::fixed("the result must be described first"))
    }

    /// Gives the tensor its dtype, shape and place, so that the shape functions that wait for those
    /// can run. It is an error if it has others already.
    #[inline(always)]
    pub fn describe(&self, meta: Meta) -> Result<(), Failure> {
        let described = self.shared.graph.describe(self.unspent()?, &meta);
        self.flow().catch_up();
        described
    }

    /// [`describe`](Self::describe) with the metadata of another tensor, which is faster.
    #[inline(always)]
    pub fn describe_as(&self, other: &Tensor) -> Result<(), Failure> {
        self.flow().check_owns(other)?;
        other.await_meta()?;
        let described = self.shared.graph.describe_as(self.unspent()?, &other.value);
        self.flow().catch_up();
        described
    }

    /// The storage that the tensor will have, which is allocated if there is none yet.
    #[inline(always)]
    pub(super) fn allocate(&self) -> Result<&Cell<Option<Storage>>, Failure> {
        let draft = self.unspent()?.draft();
        if is_vacant(draft) {
            let meta = self.meta()?;
            let storage = self.shared.graph.store.storage(meta.place(), meta.bytes());
            forget(draft.replace(Some(storage?)));
        }
        Ok(draft)
    }

    #[inline(always)]
    fn put(&self, storage: Option<Storage>) {
        if let Some(earlier) = self.inner.draft().replace(storage) {
            self.discard(earlier);
        }
    }

    #[cold]
    #[inline(never)]
    fn discard(&self, storage: Storage) {
        self.flow().change(|graph| graph.store.discard(storage));
    }

    /// The memory of the result, for a device's kernel to write. Its metadata must be known.
    pub fn storage(&mut self) -> Result<Storage, Failure> {
        let storage = self.allocate()?.take();
        self.put(storage.clone());
        storage.ok_or_else(Failure::reused)
    }

    /// Gives the tensor the bytes of `storage`. Its metadata must be known, and call for as many.
    #[inline]
    pub fn store(&mut self, storage: Storage) -> Result<(), Failure> {
        check_fit(&self.meta()?, &storage)?;
        self.put(Some(storage));
        Ok(())
    }

    /// Takes over the buffer of `input`, if nothing else can see that and it has the right size and
    /// place, and says whether it did. The input cannot be read afterwards.
    ///
    /// A result with no metadata yet gets the input's.
    #[inline(always)]
    pub fn reuse(&mut self, input: &mut Tensor) -> Result<bool, Failure> {
        self.flow().check_owns(input)?;
        input.wait()?;
        let is_fit = self.unspent()?.value().has_meta_of(&input.value) || self.fit(input)?;
        let data = input
            .value
            .data()
            .filter(|_| is_fit && input.value.is_sole());
        let Some(data) = data.filter(|data| is_sole(data)) else {
            return Ok(false);
        };
        self.put(data.take());
        Ok(true)
    }

    /// Whether an input with other metadata than this has a buffer that would do.
    #[inline(never)]
    fn fit(&self, input: &Tensor) -> Result<bool, Failure> {
        match (self.inner.value().meta(), input.value.meta()) {
            (Some(ours), Some(its)) => {
                Ok((ours.bytes(), ours.place()) == (its.bytes(), its.place()))
            }
            _ => self.describe_as(input).map(|()| true),
        }
    }

    /// The elements of the result, which start as those of `input`: its own if they can be
    /// [reused](Self::reuse), and otherwise a copy.
    #[inline(always)]
    pub fn update<T: Element>(&mut self, input: &mut Tensor) -> Result<&mut [T], Failure> {
        self.updated(input, true)
    }

    /// [`update`](Self::update) for the bytes of any dtype.
    #[inline(always)]
    pub fn update_bytes(&mut self, input: &mut Tensor) -> Result<&mut [u8], Failure> {
        self.updated(input, false)
    }

    /// Has the tensor become whatever `tensor` is or will be, with no copy. If that is pending and
    /// no op slot is free, it fails instead.
    #[inline]
    pub fn forward(&mut self, mut tensor: Tensor) {
        if let Err(error) = self.flow().check_owns(&tensor) {
            return self.fail(error);
        } else if self.is_spent() {
            return;
        }
        tensor.demand();
        let (promise, value) = (take(&mut self.inner), take(&mut tensor.value));
        self.flow().change(|graph| {
            if let Err(refused) = graph.forward(promise, value) {
                graph.release(refused.buffer.1);
                graph.fail(refused.buffer.0, &refused.reason.into());
            }
        });
    }

    /// [`forward`](Self::forward), as the promise's last use.
    #[inline]
    pub fn fulfil(mut self, tensor: Tensor) {
        self.forward(tensor);
    }

    /// Fails the tensor, and none of its op's other results.
    #[cold]
    pub fn fail(&mut self, failure: impl Into<Failure>) {
        self.conclude(Some(&failure.into().within(self.op)));
    }

    /// Makes the tensor ready with what has been written to it. One that has not been described has
    /// no bytes, which suits a result that only says that some work has ended.
    #[inline]
    pub fn finish(mut self) {
        if self
            .unspent()
            .is_ok_and(|inner| !inner.value().is_described())
        {
            let _ = self.describe(Meta::EMPTY);
        }
        self.conclude(None);
    }

    /// Keeps the promise beyond its kernel, to settle it on this thread, as from
    /// [`Flow::keep_polling`]. What has been written to it goes along.
    pub fn later(&mut self) -> Self {
        if !self.is_spent() {
            self.shared.graph.store.note(self.inner.value().slot()).op = self.op;
        }
        let inner = take(&mut self.inner);
        Self::new(self.flow(), inner, self.op)
    }

    #[inline(always)]
    pub(super) fn conclude(&mut self, failure: Option<&Failure>) {
        match failure {
            _ if self.is_spent() => {}
            None if self.inner.can_finish() => {
                self.shared.graph.finish(take(&mut self.inner));
                self.flow().catch_up();
            }
            _ => abandon(
                Flow::of(&self.shared),
                take(&mut self.inner),
                self.op,
                failure,
            ),
        }
    }
}

/// Fails a promise, for want of data unless there is another cause.
#[cold]
#[inline(never)]
fn abandon(flow: &Flow, promise: Inner, op: &'static str, failure: Option<&Failure>) {
    let unfulfilled = || Failure::from(Error::Unfulfilled).within(op);
    flow.change(|graph| graph.fail(promise, &failure.cloned().unwrap_or_else(unfulfilled)));
}

impl Drop for Promise {
    #[inline(always)]
    fn drop(&mut self) {
        if !self.is_spent() {
            abandon(Flow::of(&self.shared), take(&mut self.inner), self.op, None);
        }
    }
}

impl std::fmt::Debug for Promise {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Promise").field(&self.meta().ok()).finish()
    }
}
