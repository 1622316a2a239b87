//! A tensor's bytes: counted, shared among threads, and written only by a sole owner.

use std::any::Any;
use std::cell::Cell;
use std::mem::{ManuallyDrop, forget};
use std::ops::Range;
use std::sync::{Mutex, PoisonError, Weak};

use bytemuck::Pod;
use triomphe::Arc;

use super::memory::Home;
use super::{Allocation, Memory, Region};
use crate::flow::Failure;

/// The bytes that a block can hold by itself.
pub(crate) const TINY_BYTES: u64 = 16;

/// Where a flow's blocks go when their last reference is dropped outside it.
pub(crate) type Returns = Mutex<Vec<Idle>>;

/// The bytes of a [`Tensor`](crate::Tensor), on the host or on a device. Unlike a tensor it can go
/// to other threads. Clones are the same bytes, which can be changed only while there is no clone.
#[derive(Clone)]
pub struct Storage(ManuallyDrop<Arc<Block>>);

/// A storage in a flow's own request, where nothing can clone it, so that a receive may write it.
pub(crate) struct Carried(pub Storage);

/// A block that nothing uses. Dropping it frees it.
pub(crate) struct Idle(Arc<Block>);

/// What an op touches comes first. The cells change only while nothing else refers to the block.
#[repr(C)]
struct Block {
    start: *mut u8,
    bytes: Cell<usize>,
    /// The next block on its shelf, while it is idle.
    below: Cell<Option<Idle>>,
    returns: Weak<Returns>,
    /// Its list among the idle blocks of the flow that it `returns` to.
    shelf: u32,
    home: Home,
    is_writable: bool,
    is_view: bool,
    owner: Owner,
    /// How many bytes the owner has from `start`.
    capacity: usize,
}

// SAFETY: the owner is `Send` and `Sync`, and the bytes are written only through a sole reference.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

trait Shareable: Memory + Any + Sync {}
impl<M: Memory + Sync> Shareable for M {}

enum Owner {
    Memory(Box<dyn Shareable>),
    /// Never a view itself, so that dropping a view of a view does not recurse.
    Whole(Storage),
    /// The bytes themselves, so that a scalar takes one allocation and no more cache lines.
    Itself(Cell<[u64; 2]>),
}

impl Block {
    fn new(start: *mut u8, bytes: usize, owner: Owner) -> Self {
        Self {
            start,
            bytes: Cell::new(bytes),
            below: Cell::new(None),
            returns: Weak::new(),
            shelf: 0,
            home: Home::HOST,
            is_writable: true,
            is_view: matches!(owner, Owner::Whole(_)),
            owner,
            capacity: bytes,
        }
    }
}

impl Storage {
    /// Takes over contiguous memory, with no copy.
    pub fn new<M: Memory + Sync>(memory: M) -> Result<Self, Failure> {
        Self::owning(Box::new(memory), true)
    }

    /// [`new`](Self::new) for memory that others can still see, so that no op writes it.
    pub fn read_only<M: Memory + Sync>(memory: M) -> Result<Self, Failure> {
        Self::owning(Box::new(memory), false)
    }

    fn owning(mut owner: Box<dyn Shareable>, may_write: bool) -> Result<Self, Failure> {
        // SAFETY: the block keeps the owner, and only dereferences it.
        let region = unsafe { owner.region() };
        if region.is_scattered {
            return Err("a tensor's memory must be contiguous".into());
        }
        let start = match region.view.base() {
            // Foreign code may give no bytes no address, and a slice must have one.
            start if start.is_null() && region.home == Home::HOST => std::ptr::dangling_mut(),
            start => start,
        };
        Ok(Self::of(Block {
            home: region.home,
            is_writable: region.is_writable && may_write,
            ..Block::new(start, region.view.length() as usize, Owner::Memory(owner))
        }))
    }

    fn of(block: Block) -> Self {
        Self(ManuallyDrop::new(Arc::new(block)))
    }

    /// How many bytes it has. Its [`memory`](Self::memory) may have more.
    #[inline]
    pub fn bytes(&self) -> u64 {
        self.0.bytes.get() as u64
    }

    /// Where its bytes start on their device: a CUDA address, or an offset in a wgpu buffer.
    #[inline]
    pub fn address(&self) -> u64 {
        self.0.start.addr() as u64
    }

    /// Where its bytes start on the host.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.0.start
    }

    /// Whether only a device can reach its bytes.
    #[inline]
    pub fn is_on_device(&self) -> bool {
        self.0.home != Home::HOST
    }

    /// Whether its bytes may be written: nothing else can see them, and they are not read-only.
    #[inline(always)]
    pub fn is_sole(&self) -> bool {
        self.0.is_unique() && self.0.is_writable && (!self.0.is_view || self.whole().0.is_unique())
    }

    /// What it is a view of, or else itself.
    #[cold]
    fn whole(&self) -> &Self {
        match &self.0.owner {
            Owner::Whole(whole) => whole,
            _ => self,
        }
    }

    /// The memory that it was made from, if that is an `M`. A view gives all of it.
    pub fn memory<M: Memory>(&self) -> Option<&M> {
        (self.owner()? as &dyn Any).downcast_ref()
    }

    fn owner(&self) -> Option<&dyn Shareable> {
        match &self.whole().0.owner {
            Owner::Memory(memory) => Some(&**memory),
            _ => None,
        }
    }

    /// Some of its bytes, with no copy.
    pub fn view(&self, range: Range<u64>) -> Result<Self, Failure> {
        if range.start > range.end || range.end > self.bytes() {
            let bytes = self.bytes();
            return Err(format!("bytes {range:?} are not within the {bytes} there are").into());
        }
        let start = self.0.start.wrapping_add(range.start as usize);
        let owner = Owner::Whole(self.whole().clone());
        Ok(Self::of(Block {
            home: self.0.home,
            is_writable: self.0.is_writable,
            ..Block::new(start, (range.end - range.start) as usize, owner)
        }))
    }

    /// Its bytes as elements, if they are on the host.
    #[inline(always)]
    pub fn as_slice<T: Pod>(&self) -> Result<&[T], Failure> {
        // SAFETY: the owner keeps the bytes valid, and they are written only through `&mut Self`.
        self.elements().map(|elements| unsafe { &*elements })
    }

    /// Its bytes as elements to change, if they are on the host and it [`is_sole`](Self::is_sole).
    #[inline(always)]
    pub fn as_mut_slice<T: Pod>(&mut self) -> Result<&mut [T], Failure> {
        if !self.is_sole() {
            return Err(Failure::fixed("the bytes are shared, or read-only"));
        }
        // SAFETY: the bytes are valid and writable, and nothing else reaches them.
        self.elements().map(|elements| unsafe { &mut *elements })
    }

    /// Its elements, if [`as_mut_slice`](Self::as_mut_slice) would give them.
    #[inline(always)]
    pub(crate) fn sole_elements<T: Pod>(&self) -> Option<*mut [T]> {
        self.whole_elements().filter(|_| self.is_sole())
    }

    #[inline(always)]
    fn whole_elements<T: Pod>(&self) -> Option<*mut [T]> {
        let (start, bytes) = (self.0.start.cast::<T>(), self.0.bytes.get());
        let is_fit =
            !self.is_on_device() && start.is_aligned() && bytes.is_multiple_of(size_of::<T>());
        is_fit.then(|| std::ptr::slice_from_raw_parts_mut(start, bytes / size_of::<T>().max(1)))
    }

    #[inline(always)]
    fn elements<T: Pod>(&self) -> Result<*mut [T], Failure> {
        match self.whole_elements() {
            Some(elements) => Ok(elements),
            None => self
                .check_empty()
                .map(|()| std::ptr::slice_from_raw_parts_mut(std::ptr::dangling_mut(), 0)),
        }
    }

    #[cold]
    #[inline(never)]
    fn check_empty(&self) -> Result<(), Failure> {
        match self.bytes() {
            _ if self.is_on_device() => Err("the bytes are on a device, not on the host".into()),
            0 => Ok(()),
            _ => Err("the bytes are not whole, aligned elements".into()),
        }
    }

    #[inline(always)]
    fn into_block(self) -> Arc<Block> {
        let mut storage = ManuallyDrop::new(self);
        // SAFETY: the storage is not used again, nor dropped.
        unsafe { ManuallyDrop::take(&mut storage.0) }
    }

    /// The block, if it belongs to the flow with these `returns` and this was its last reference.
    #[inline(always)]
    pub(crate) fn into_idle(self, returns: &Weak<Returns>) -> Result<Idle, Self> {
        if self.0.returns.ptr_eq(returns) && self.0.is_unique() {
            Ok(Idle(self.into_block()))
        } else {
            Err(self)
        }
    }

    /// Makes new memory of at least `bytes` one of a flow's blocks, if it can be written.
    pub(crate) fn adopt(self, bytes: u64, shelf: u32, returns: Weak<Returns>) -> Option<Idle> {
        // Views of a view hold only the whole, so they would not keep it from being reused.
        let is_fit = matches!(self.0.owner, Owner::Memory(_)) && self.bytes() >= bytes;
        let mut block = (is_fit && self.is_sole()).then(|| self.into_block())?;
        let fields = Arc::get_mut(&mut block)?;
        (fields.shelf, fields.returns) = (shelf, returns);
        Some(Idle(block))
    }
}

impl Idle {
    /// A flow's block of [`TINY_BYTES`] on the host.
    pub fn tiny(returns: Weak<Returns>) -> Self {
        let block = Block::new(
            std::ptr::null_mut(),
            TINY_BYTES as usize,
            Owner::Itself(Cell::default()),
        );
        let block = Arc::new(Block { returns, ..block });
        if let Owner::Itself(bytes) = &block.owner {
            let start = bytes.as_ptr().cast();
            // SAFETY: nothing else has the block yet, and it never moves or is borrowed exclusively.
            unsafe { (*Arc::as_ptr(&block).cast_mut()).start = start };
        }
        Self(block)
    }

    #[inline(always)]
    pub fn shelf(&self) -> usize {
        self.0.shelf as usize
    }

    pub fn capacity(&self) -> u64 {
        self.0.capacity as u64
    }

    /// Puts it on top of a shelf.
    #[inline(always)]
    pub fn shelve(self, shelf: &Cell<Option<Self>>) {
        forget(self.0.below.replace(shelf.take()));
        forget(shelf.replace(Some(self)));
    }

    /// Takes the top of a shelf.
    #[inline(always)]
    pub fn unshelve(shelf: &Cell<Option<Self>>) -> Option<Self> {
        let top = shelf.take()?;
        forget(shelf.replace(top.0.below.take()));
        Some(top)
    }

    /// The bytes of all blocks on a shelf.
    pub fn bytes_on(shelf: &Cell<Option<Self>>) -> u64 {
        // SAFETY: nothing changes the cells during this call.
        let look = |cell: &Cell<Option<Self>>| unsafe { &*cell.as_ptr() }.as_ref();
        let stack = std::iter::successors(look(shelf), |idle| look(&idle.0.below));
        stack.map(Self::capacity).sum()
    }

    /// The block as a storage of `bytes`, or of as many as it has.
    #[inline(always)]
    pub fn into_storage(self, bytes: u64) -> Storage {
        self.0.bytes.set(self.0.capacity.min(bytes as usize));
        Storage(ManuallyDrop::new(self.0))
    }
}

impl Drop for Storage {
    #[inline(never)]
    fn drop(&mut self) {
        // SAFETY: the storage is not used again.
        let block = unsafe { ManuallyDrop::take(&mut self.0) };
        if block.is_unique()
            && let Some(returns) = block.returns.upgrade()
        {
            let mut idle = returns.lock().unwrap_or_else(PoisonError::into_inner);
            idle.push(Idle(block));
        }
    }
}

// SAFETY: the block keeps its owner. The region is read-only, because whatever holds the storage may
// lend it, and a clone could then read bytes that are being written.
unsafe impl Memory for Storage {
    #[inline]
    unsafe fn region(&mut self) -> Region {
        // SAFETY: as above.
        unsafe { Region::new(self.0.start, self.0.bytes.get(), false) }.at(self.0.home)
    }

    fn allocation(&self, index: usize) -> Option<Allocation<'_>> {
        self.owner()?.allocation(index)
    }
}

// SAFETY: the block keeps its owner, whose bytes are written only through the sole reference.
unsafe impl Memory for Carried {
    #[inline]
    unsafe fn region(&mut self) -> Region {
        let block = &self.0.0;
        // SAFETY: as above.
        unsafe { Region::new(block.start, block.bytes.get(), self.0.is_sole()) }.at(block.home)
    }

    fn allocation(&self, index: usize) -> Option<Allocation<'_>> {
        self.0.allocation(index)
    }
}

impl std::fmt::Debug for Storage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Storage({} bytes)", self.bytes())
    }
}
