//! Any [`Memory`], held with no allocation and given back as its own type.

use std::any::TypeId;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::Range;

use tensorway_core::device::{DeviceId, Piece, Residence};
use tensorway_shm::{Addressable, Target, View};

use super::memory::Home;
use super::{Allocation, Memory, Region};
use crate::Layout;

type Room = MaybeUninit<[usize; 4]>;

struct Owner {
    type_id: TypeId,
    name: fn() -> &'static str,
    drop: Option<unsafe fn(*mut Room)>,
    allocation: unsafe fn(&Room, usize) -> Option<Allocation<'_>>,
}

impl Owner {
    #[inline(always)]
    fn of<M: Memory>() -> &'static Self {
        &const {
            // SAFETY: it is called once, on room that holds an `M`.
            let drop = |room: *mut Room| unsafe { room.cast::<M>().drop_in_place() };
            Self {
                type_id: TypeId::of::<M>(),
                name: std::any::type_name::<M>,
                drop: if std::mem::needs_drop::<M>() {
                    Some(drop)
                } else {
                    None
                },
                // SAFETY: it is called on room that holds an `M`.
                allocation: |room, index| unsafe { &*room.as_ptr().cast::<M>() }.allocation(index),
            }
        }
    }
}

/// A posted buffer whose type is no longer known, as the completion queue returns it.
pub struct Buffer {
    region: Region,
    owner: &'static Owner,
    room: Room,
}

impl Buffer {
    /// Holds `memory`, as a [`Hosted`](crate::device::Hosted) device does to lend a slot.
    #[inline(always)]
    pub fn new<M: Memory>(memory: M) -> Self {
        const {
            let fits = size_of::<M>() <= size_of::<Room>() && align_of::<M>() <= align_of::<Room>();
            assert!(fits, "a Memory is at most four words");
        }
        let owner = Owner::of::<M>();
        let mut room = Room::uninit();
        // SAFETY: an `M` fits. Its region stays valid as the room moves, and the room is not an `M`
        // to the compiler, so moving it asserts nothing about the bytes.
        let region = unsafe {
            let owner = (*room.as_mut_ptr().cast::<MaybeUninit<M>>()).write(memory);
            owner.region()
        };
        Self {
            region,
            owner,
            room,
        }
    }

    /// Whether it was posted as an `M`.
    #[inline(always)]
    pub fn is<M: Memory>(&self) -> bool {
        std::ptr::eq(self.owner, Owner::of::<M>()) || self.owner.type_id == TypeId::of::<M>()
    }

    /// The buffer as it was posted, or itself again if that was not as an `M`.
    #[inline(always)]
    pub fn downcast<M: Memory>(self) -> Result<M, Self> {
        if self.is::<M>() {
            Ok(self.restore())
        } else {
            Err(self)
        }
    }

    /// The buffer of a request that is known to have been posted with an `M`.
    #[inline(always)]
    pub(crate) fn restore<M: Memory>(self) -> M {
        // A buffer that unwinding might drop would have to stay in memory.
        let buffer = ManuallyDrop::new(self);
        assert!(buffer.is::<M>(), "a request's handle has its buffer's type");
        // SAFETY: the room holds an `M`, which is not dropped here.
        unsafe { buffer.room.as_ptr().cast::<M>().read() }
    }
}

/// What a device needs to find the bytes.
impl Buffer {
    /// What the offsets of its [`layout`](Self::layout) count from, wrapping.
    pub fn address(&self) -> u64 {
        self.region.view.base().addr() as u64
    }

    /// Where its bytes are.
    pub fn layout(&self) -> Layout<'_> {
        self.region.view.layout()
    }

    /// The device memory that holds the bytes of one origin of [`Layout::Pages`]. Any other layout
    /// has only allocation 0.
    pub fn allocation(&self, index: usize) -> Option<Allocation<'_>> {
        // SAFETY: the room holds the owner's type.
        unsafe { (self.owner.allocation)(&self.room, index) }
    }

    /// The runs of a piece in order, each as its [`allocation`](Self::allocation)'s index and its
    /// addresses. A device that can copy a whole row at once walks the layout itself.
    pub fn runs_of(&self, piece: Piece) -> impl Iterator<Item = (usize, Range<u64>)> {
        let (layout, base, mut position) = (self.layout(), self.address(), piece.position);
        let rows = layout.walk(position, piece.length as u64);
        rows.flat_map(move |row| {
            let index = match layout {
                Layout::Pages {
                    pages, slice_bytes, ..
                } => position / slice_bytes / pages.len() as u64,
                _ => 0,
            };
            position += row.count * row.bytes;
            (0..row.count).map(move |run| {
                let offset = row.offset.wrapping_add(run.wrapping_mul(row.stride));
                let start = base.wrapping_add(offset);
                (index as usize, start..start + row.bytes)
            })
        })
    }

    /// Notes the device that holds it, and the unit inside which a message to it must not end.
    pub(crate) fn place(&mut self, device: DeviceId, unit_bytes: u32) {
        self.region.home = Home::on(device);
        if !tensorway_core::Buffer::element_bytes(self).is_multiple_of(unit_bytes) {
            (self.region.is_scattered, self.region.element_bytes) = (true, unit_bytes);
        }
    }

    /// Some bytes of a contiguous host buffer, for a link that hands them back before it goes.
    pub(crate) fn part(&self, position: u64, length: usize) -> Option<Self> {
        let whole = &self.region;
        let end = position.checked_add(length as u64)?;
        let is_plain = whole.home == Home::HOST && self.layout() == Layout::Contiguous;
        (is_plain && end <= whole.view.length()).then(|| {
            let start = whole.view.base().wrapping_add(position as usize);
            Self::new(Region {
                is_borrowed: whole.is_borrowed,
                // SAFETY: it is within the buffer, which the engine keeps, and whose bytes there it
                // leaves alone, while a link has the part.
                ..unsafe { Region::new(start, length, whole.is_writable) }
            })
        })
    }
}

impl Drop for Buffer {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(drop) = self.owner.drop {
            // SAFETY: the room holds the owner's type, and is not used again.
            unsafe { drop(&mut self.room) }
        }
    }
}

impl std::fmt::Debug for Buffer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "Buffer({} bytes in {})",
            self.region.view.length(),
            (self.owner.name)()
        )
    }
}

impl tensorway_core::Buffer for Buffer {
    #[inline(always)]
    fn length(&self) -> u64 {
        self.region.view.length()
    }

    #[inline(always)]
    fn read(&self, position: u64, into: &mut [u8]) {
        self.region.view.read(position, into);
    }

    #[inline(always)]
    fn write(&mut self, position: u64, from: &[u8]) {
        self.target().write(position, from);
    }

    #[inline(always)]
    fn copy(into: &mut [u8], from: &[u8]) {
        tensorway_shm::copy_bytes(into, from);
    }

    #[inline(always)]
    fn prefetch(&self) {
        tensorway_shm::prefetch(self.region.view.base(), 1);
    }

    #[inline(always)]
    fn is_writable(&self) -> bool {
        self.region.is_writable
    }

    fn residence(&self) -> Option<Residence> {
        let device = self.region.home.device()?;
        let stream = self.allocation(0).map_or(0, |it| it.stream);
        Some(Residence { device, stream })
    }

    #[inline(always)]
    fn is_on_device(&self) -> bool {
        self.region.home != Home::HOST
    }

    #[inline(always)]
    fn element_bytes(&self) -> u32 {
        if self.region.is_scattered {
            self.region.element_bytes
        } else {
            1
        }
    }
}

impl Addressable for Buffer {
    #[inline(always)]
    fn view(&self) -> &View {
        &self.region.view
    }

    #[inline(always)]
    fn target(&mut self) -> Target<'_> {
        assert!(self.region.is_writable, "a read-only buffer was written to");
        self.region.view.target()
    }

    #[inline(always)]
    fn is_borrowed(&self) -> bool {
        self.region.is_borrowed
    }
}

// SAFETY: the runs are those of the view, which is valid for as long as the buffer is held.
unsafe impl tensorway_tcp::Vectored for Buffer {
    #[inline]
    fn runs(&self, range: Range<u64>) -> impl Iterator<Item = (*mut u8, usize)> {
        self.region.view.runs(range)
    }
}
