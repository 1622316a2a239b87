//! The buffers that a flow recycles, and what else it keeps beside the core's records.

mod binding;

use std::cell::{Cell, RefCell, RefMut};
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::{Arc, PoisonError, Weak};

use super::deferred::Work;
use super::{Failure, Meta, Place, Recipe, Settings, Storage};
use crate::buffer::storage::{Idle, Returns, TINY_BYTES};
use crate::{Error, Mappable, Status};

const LINE_BYTES: u64 = 64;
/// Four sizes for each doubling, so that a buffer wastes under a quarter.
const SIZES: usize = 4 * 42;
const PLACES_MAX: usize = 1 + tensorway_core::device::DEVICES_MAX;
const BYTES_MAX: u64 = 1 << 47;

/// Makes memory on a device, for [`Flow::add_place`](super::Flow::add_place).
pub trait Allocator: Send + 'static {
    /// New memory of at least `bytes`, which is a multiple of 16. The flow reuses it for later
    /// tensors, so nothing may touch it once its storage has been dropped.
    fn allocate(&mut self, bytes: u64) -> Result<Storage, Failure>;
}

impl<F: FnMut(u64) -> Result<Storage, Failure> + Send + 'static> Allocator for F {
    fn allocate(&mut self, bytes: u64) -> Result<Storage, Failure> {
        self(bytes)
    }
}

/// Host memory, which peers can map if that saves a copy.
struct Heap {
    is_mappable: bool,
}

impl Allocator for Heap {
    fn allocate(&mut self, bytes: u64) -> Result<Storage, Failure> {
        let refused = |why: &dyn fmt::Display| format!("{bytes} bytes cannot be allocated: {why}");
        let is_moved = bytes > tensorway_shm::MAPPABLE_SMALL_BYTES_MAX.into();
        if self.is_mappable && is_moved {
            let memory = Mappable::<u8>::zeroed(bytes as usize);
            return Storage::new(memory.map_err(|error| refused(&error))?);
        }
        let (mut lines, count) = (Vec::new(), bytes.div_ceil(LINE_BYTES) as usize);
        (lines.try_reserve_exact(count)).map_err(|_| refused(&"the system is out of memory"))?;
        tensorway_shm::prefer_huge_pages(lines.spare_capacity_mut());
        lines.resize(count, Line([0; _]));
        Storage::new(lines)
    }
}

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct Line([u8; LINE_BYTES as usize]);

/// What may run a caller's code when it is dropped, and so waits until the graph has changed.
#[expect(dead_code, reason = "it is only held, and then dropped")]
pub(super) enum Doomed {
    Storage(Storage),
    Recipe(Rc<dyn Recipe>),
    Work(Work),
}

/// What few values need, by their slots.
#[derive(Default)]
pub(super) struct Note {
    /// The last op that kept it to finish later.
    pub op: &'static str,
    /// The last message that it received.
    pub status: Option<Status>,
    pub header: Vec<u8>,
    pub recipe: Option<Rc<dyn Recipe>>,
}

pub(crate) struct Store {
    /// Whether something is doomed, or a task is parked.
    pub(super) needs_follow_up: Cell<bool>,
    /// The idle blocks of each size, for one place after another.
    shelves: Box<[Cell<Option<Idle>>]>,
    returns: Arc<Returns>,
    /// The same, as blocks refer to it.
    address: Weak<Returns>,
    allocators: RefCell<Vec<Box<dyn Allocator>>>,
    idle_bytes_max: u64,
    receive_bytes_max: u64,
    /// At least the bytes of all blocks, so that most allocations need not count the idle ones.
    made_bytes: Cell<u64>,
    /// How many blocks have ever been allocated.
    pub(super) allocations: Cell<u64>,
    pub(super) doomed: RefCell<Vec<Doomed>>,
    /// The slots of awaited values that have changed.
    pub(super) changed: RefCell<Vec<u32>>,
    notes: RefCell<Vec<Note>>,
}

/// Which size serves `bytes`, and how many that has.
#[inline(always)]
fn size_for(bytes: u64) -> (usize, u64) {
    if bytes <= TINY_BYTES {
        return (0, TINY_BYTES);
    } else if bytes <= LINE_BYTES {
        return (1, LINE_BYTES);
    }
    let bytes = bytes.min(BYTES_MAX);
    let shift = (bytes - 1).ilog2() - 2;
    let quarters = ((bytes - 1) >> shift) + 1;
    (
        4 * shift as usize + quarters as usize - 19,
        quarters << shift,
    )
}

impl Store {
    pub(super) fn new(settings: &Settings, is_mappable: bool) -> Self {
        let returns = Arc::default();
        Self {
            needs_follow_up: Cell::new(false),
            shelves: (0..PLACES_MAX * SIZES).map(|_| Cell::new(None)).collect(),
            address: Arc::downgrade(&returns),
            returns,
            allocators: RefCell::new(vec![Box::new(Heap { is_mappable })]),
            idle_bytes_max: settings.idle_bytes,
            receive_bytes_max: settings.receive_bytes,
            made_bytes: Cell::new(0),
            allocations: Cell::new(0),
            doomed: RefCell::default(),
            changed: RefCell::default(),
            notes: RefCell::default(),
        }
    }

    pub(super) fn add_place(&self, allocator: Box<dyn Allocator>) -> Result<Place, Failure> {
        let mut allocators = self.allocators.borrow_mut();
        if allocators.len() == PLACES_MAX {
            return Err(format!("a flow has at most {PLACES_MAX} places").into());
        }
        allocators.push(allocator);
        Ok(Place(allocators.len() as u8 - 1))
    }

    #[inline(always)]
    pub(super) fn storage(&self, place: Place, bytes: u64) -> Result<Storage, Failure> {
        let shelf = usize::from(place.0) * SIZES + size_for(bytes).0;
        let idle = match self.shelves.get(shelf).and_then(Idle::unshelve) {
            Some(idle) => idle,
            None => self.restock(place, shelf, bytes)?,
        };
        Ok(idle.into_storage(bytes))
    }

    #[cold]
    #[inline(never)]
    fn restock(&self, place: Place, shelf: usize, bytes: u64) -> Result<Idle, Failure> {
        let mut allocators = self.allocators.borrow_mut();
        let Some(allocator) = allocators.get_mut(usize::from(place.0)) else {
            return Err(format!("device {} is no place of this flow", place.0).into());
        };
        if bytes >= BYTES_MAX / 2 {
            return Err(format!("a tensor of {bytes} bytes is too large").into());
        }
        self.take_returns();
        if let Some(idle) = Idle::unshelve(&self.shelves[shelf]) {
            return Ok(idle);
        } else if self.made_bytes.get() > self.idle_bytes_max {
            self.trim(self.idle_bytes_max);
        }
        let capacity = size_for(bytes).1;
        if shelf == 0 {
            self.count(capacity);
            return Ok(Idle::tiny(self.address.clone()));
        }
        let made = catch_unwind(AssertUnwindSafe(|| allocator.allocate(capacity)));
        let made = made.unwrap_or_else(|payload| Err(Failure::of_panic(payload)));
        // So that a later try finds the memory that idle buffers hold.
        let storage = made.inspect_err(|_| self.trim(0))?;
        self.count(storage.bytes());
        let idle = storage.adopt(capacity, shelf as u32, self.address.clone());
        idle.ok_or_else(|| {
            "the allocator gave memory that is short, shared, read-only or a view".into()
        })
    }

    fn count(&self, bytes: u64) {
        self.allocations.update(|count| count + 1);
        self.made_bytes.update(|sum| sum.saturating_add(bytes));
    }

    #[inline(always)]
    fn shelve(&self, idle: Idle) {
        let idle = std::mem::ManuallyDrop::new(idle);
        let shelf = &self.shelves[idle.shelf()];
        std::mem::ManuallyDrop::into_inner(idle).shelve(shelf);
    }

    fn take_returns(&self) {
        let mut returned = self.returns.lock().unwrap_or_else(PoisonError::into_inner);
        returned.drain(..).for_each(|idle| self.shelve(idle));
    }

    fn shelves_in_use(&self) -> &[Cell<Option<Idle>>] {
        let places = self
            .allocators
            .try_borrow()
            .map_or(PLACES_MAX, |it| it.len());
        &self.shelves[..places * SIZES]
    }

    /// The bytes of the blocks that wait to be reused.
    pub(super) fn idle_bytes(&self) -> u64 {
        self.shelves_in_use().iter().map(Idle::bytes_on).sum()
    }

    /// Frees idle blocks, the largest first, until they have at most `bytes`.
    pub(super) fn trim(&self, bytes: u64) {
        self.take_returns();
        let mut idle_bytes = self.idle_bytes();
        for shelf in self.shelves_in_use().iter().rev() {
            while idle_bytes > bytes
                && let Some(idle) = Idle::unshelve(shelf)
            {
                idle_bytes -= idle.capacity();
                self.made_bytes
                    .update(|sum| sum.saturating_sub(idle.capacity()));
            }
        }
    }

    #[cold]
    #[inline(never)]
    fn doom(&self, doomed: Doomed) {
        self.doomed.borrow_mut().push(doomed);
        self.needs_follow_up.set(true);
    }

    #[cold]
    #[inline(never)]
    fn doom_storage(&self, storage: Storage) {
        self.doom(Doomed::Storage(storage));
    }

    #[inline]
    pub(super) fn note(&self, slot: u32) -> RefMut<'_, Note> {
        RefMut::map(self.notes.borrow_mut(), |notes| {
            if slot as usize >= notes.len() {
                notes.resize_with(slot as usize + 1, Note::default);
            }
            &mut notes[slot as usize]
        })
    }
}

/// Takes the blocks off their shelves, since dropping a stack of them would recurse.
impl Drop for Store {
    fn drop(&mut self) {
        self.trim(0);
    }
}

/// Checks that `storage` can be the data of a tensor.
#[inline]
pub(super) fn check_fit(meta: &Meta, storage: &Storage) -> Result<(), Failure> {
    if meta.place() == Place::HOST && storage.is_on_device() {
        return Err(Failure::fixed(
            "the memory is on a device, and the tensor's place is the host",
        ));
    }
    check_bytes(meta, storage.bytes())
}

#[inline]
pub(super) fn check_bytes(meta: &Meta, length: u64) -> Result<(), Failure> {
    match meta.bytes() {
        described if described == length => Ok(()),
        described => Err(Error::ShapeMismatch { described, length }.into()),
    }
}
