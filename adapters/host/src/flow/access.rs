//! What the compiler cannot check, which is mostly how long a flow's tables and a tensor's bytes last.

use std::any::Any;
use std::cell::Cell;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::rc::Rc;

use tensorway_core::dataflow::Arena;

use super::store::check_bytes;
use super::{Element, Failure, Flow, Op, Promise, Shared, Storage, Tensor, element};
use crate::Error;

/// The memory of one flow's records.
#[derive(Default)]
pub(super) struct Tables(Vec<Box<dyn Any>>);

impl Arena for Tables {
    fn lend<T: 'static>(&mut self, count: usize) -> Option<&'static mut [MaybeUninit<T>]> {
        let mut table = Vec::<T>::new();
        table.try_reserve_exact(count).ok()?;
        tensorway_shm::prefer_huge_pages(table.spare_capacity_mut());
        let room = std::ptr::slice_from_raw_parts_mut(table.as_mut_ptr().cast(), count);
        self.0.push(Box::new(table));
        // SAFETY: the vector is never used again, and is the last part of `Shared` to be dropped.
        // References to records are only in `Shared`, and in handles that keep it alive.
        Some(unsafe { &mut *room })
    }
}

impl Flow {
    /// The flow that a handle belongs to. It is never dropped through this.
    #[inline(always)]
    pub(super) fn of(shared: &Rc<Shared>) -> &Self {
        // SAFETY: a flow is a transparent wrapper of that type.
        unsafe { &*std::ptr::from_ref(shared).cast() }
    }
}

/// `std::array::from_fn`, but sure to be inlined. An array that a call returns is copied, and copying
/// one that has just been written stalls the core.
#[inline(always)]
pub(super) fn array_of<T, const N: usize>(mut make: impl FnMut(usize) -> T) -> [T; N] {
    let mut array = MaybeUninit::<[T; N]>::uninit();
    for at in 0..N {
        // SAFETY: it is within the array.
        unsafe { array.as_mut_ptr().cast::<T>().add(at).write(make(at)) };
    }
    // SAFETY: every element has been written.
    unsafe { array.assume_init() }
}

/// [`array_of`] for two arrays at once.
#[inline(always)]
pub(super) fn arrays_of<A, B, const N: usize>(
    mut make: impl FnMut() -> (A, B),
) -> ([A; N], [B; N]) {
    let mut seconds = MaybeUninit::<[B; N]>::uninit();
    let firsts = array_of(
        #[inline(always)]
        |at| {
            let (first, second) = make();
            // SAFETY: it is within the array.
            unsafe { seconds.as_mut_ptr().cast::<B>().add(at).write(second) };
            first
        },
    );
    // SAFETY: every element has been written.
    (firsts, unsafe { seconds.assume_init() })
}

/// Drops tensors in line. The compiler's own code for that is a loop of calls.
#[inline(always)]
pub(super) fn drop_each<const N: usize>(tensors: [Tensor; N]) {
    for tensor in ManuallyDrop::new(tensors).iter_mut() {
        tensor.release();
        // SAFETY: this is all that is left of the tensor, which is not used again.
        drop(unsafe { std::ptr::read(&tensor.shared) });
    }
}

/// Whether a cell holds bytes that nothing else can see.
#[inline(always)]
pub(super) fn is_sole(data: &Cell<Option<Storage>>) -> bool {
    // SAFETY: nothing changes the cell during this call.
    unsafe { &*data.as_ptr() }
        .as_ref()
        .is_some_and(Storage::is_sole)
}

/// Whether a cell holds nothing.
#[inline(always)]
pub(super) fn is_vacant(data: &Cell<Option<Storage>>) -> bool {
    // SAFETY: nothing changes the cell during this call.
    unsafe { &*data.as_ptr() }.is_none()
}

impl Tensor {
    /// Dispatches an op with this as its one input, and gives its one result.
    #[inline(always)]
    pub fn apply(self, op: impl Op) -> Result<Self, Error> {
        // SAFETY: the count is not given back, and the flow lives for as long as the call uses it:
        // through the input until the result has been made, and then through that.
        let shared = ManuallyDrop::new(unsafe { std::ptr::read(&self.shared) });
        let [result] = Flow::of(&shared).dispatch(op, [self])?;
        Ok(result)
    }

    /// Waits for the tensor, and gives its elements, if they are `T`s on the host.
    #[inline(always)]
    pub fn as_slice<T: Element>(&self) -> Result<&[T], Failure> {
        if !self.is_ready() || !self.value.meta().is_some_and(|meta| meta.holds(T::DTYPE)) {
            self.await_elements::<T>()?;
        }
        self.elements()
    }

    #[cold]
    #[inline(never)]
    fn await_elements<T: Element>(&self) -> Result<(), Failure> {
        self.wait()?;
        element::check::<T>(&self.value)
    }

    /// [`as_slice`](Self::as_slice) for the bytes of any dtype.
    #[inline(always)]
    pub fn as_bytes(&self) -> Result<&[u8], Failure> {
        self.wait()?;
        self.elements()
    }

    #[inline(always)]
    fn elements<T: Element>(&self) -> Result<&[T], Failure> {
        // SAFETY: nothing changes the cell during this call.
        let held = self.value.data().map(|data| unsafe { &*data.as_ptr() });
        match held.and_then(Option::as_ref) {
            // SAFETY: the bytes are outside the cell. A ready value keeps its storage while this
            // handle lives, and gives it up only to a sole handle that is borrowed exclusively.
            Some(storage) => Ok(unsafe { &*std::ptr::from_ref(storage.as_slice()?) }),
            None if self.value.meta().is_some_and(|meta| meta.bytes() == 0) => Ok(&[]),
            None => Err(Failure::reused()),
        }
    }
}

impl Promise {
    /// The elements of the result, to write, if they are `T`s on the host. Its metadata must be known.
    /// Until they are written they hold zeros or an earlier tensor's bytes.
    #[inline(always)]
    pub fn elements<T: Element>(&mut self) -> Result<&mut [T], Failure> {
        element::check::<T>(self.unspent()?.value())?;
        self.drafted()
    }

    /// [`elements`](Self::elements) for the bytes of any dtype.
    #[inline(always)]
    pub fn bytes(&mut self) -> Result<&mut [u8], Failure> {
        self.drafted()
    }

    #[inline(always)]
    pub(super) fn updated<T: Element>(
        &mut self,
        input: &mut Tensor,
        is_typed: bool,
    ) -> Result<&mut [T], Failure> {
        if let Some(data) = self.inner.reusable(&input.value)
            && (!is_typed || input.value.meta().is_some_and(|meta| meta.holds(T::DTYPE)))
            && is_vacant(self.inner.draft())
            // SAFETY: nothing changes the cell until this has been read.
            && let Some(storage) = unsafe { &*data.as_ptr() }
            && let Some(elements) = storage.sole_elements()
        {
            std::mem::forget(self.inner.draft().replace(data.take()));
            // SAFETY: the storage is sole, and is now the draft, as in `drafted`.
            return Ok(unsafe { &mut *elements });
        }
        self.reuse_or_copy(input, is_typed)
    }

    /// The whole of an update, for the cases that are not the commonest.
    #[inline(never)]
    fn reuse_or_copy<T: Element>(
        &mut self,
        input: &mut Tensor,
        is_typed: bool,
    ) -> Result<&mut [T], Failure> {
        self.flow().check_owns(input)?;
        input.wait()?;
        if is_typed {
            element::check::<T>(&input.value)?;
        }
        if input.value.is_sole() || !self.unspent()?.value().has_meta_of(&input.value) {
            if is_typed {
                element::check::<T>(self.unspent()?.value())?;
            }
            if self.reuse(input)? {
                return self.drafted();
            }
            check_bytes(&self.meta()?, input.as_bytes()?.len() as u64)?;
        }
        let (from, into) = (input.elements::<T>()?, self.drafted::<T>()?);
        tensorway_shm::copy_bytes(bytemuck::cast_slice_mut(into), bytemuck::cast_slice(from));
        Ok(into)
    }

    #[inline(always)]
    fn drafted<T: Element>(&mut self) -> Result<&mut [T], Failure> {
        let draft = self.allocate()?.as_ptr();
        // SAFETY: only the one promise of a value reaches its draft, which stays in place even if the
        // value is cancelled.
        let storage = unsafe { &mut *draft }
            .as_mut()
            .ok_or_else(Failure::reused)?;
        let elements = std::ptr::from_mut(storage.as_mut_slice()?);
        // SAFETY: as above, and the bytes are outside the cell.
        Ok(unsafe { &mut *elements })
    }
}
