//! Any [`Memory`], held with no allocation and given back as its own type.

use std::any::TypeId;
use std::mem::{ManuallyDrop, MaybeUninit};

use tensorway_shm::{Addressable, View};

use super::{Memory, Region};

type Room = MaybeUninit<[usize; 4]>;

struct Owner {
    type_id: TypeId,
    name: fn() -> &'static str,
    drop: unsafe fn(*mut Room),
}

/// A posted buffer whose type is no longer known, as the completion queue returns it.
pub struct Buffer {
    region: Region,
    owner: &'static Owner,
    room: Room,
}

impl Buffer {
    #[inline]
    pub(crate) fn new<M: Memory>(memory: M) -> Self {
        const {
            let fits = size_of::<M>() <= size_of::<Room>() && align_of::<M>() <= align_of::<Room>();
            assert!(fits, "a Memory is at most four words");
        }
        let owner = &const {
            // SAFETY: it is called once, on room that holds an `M`.
            let drop = |room: *mut Room| unsafe { room.cast::<M>().drop_in_place() };
            Owner {
                type_id: TypeId::of::<M>(),
                name: std::any::type_name::<M>,
                drop,
            }
        };
        let mut room = Room::uninit();
        // SAFETY: an `M` fits. Its region stays valid as the room moves, and the room is not an `M`
        // to the compiler, so moving it asserts nothing about the bytes.
        let region =
            unsafe { (*room.as_mut_ptr().cast::<MaybeUninit<M>>()).write(memory) }.region();
        Self {
            region,
            owner,
            room,
        }
    }

    /// Whether it was posted as an `M`.
    #[inline]
    pub fn is<M: Memory>(&self) -> bool {
        self.owner.type_id == TypeId::of::<M>()
    }

    /// The buffer as it was posted, or itself again if that was not as an `M`.
    #[inline]
    pub fn downcast<M: Memory>(self) -> Result<M, Self> {
        if !self.is::<M>() {
            return Err(self);
        }
        // SAFETY: the room holds an `M`, which is not dropped here.
        Ok(unsafe { ManuallyDrop::new(self).room.as_ptr().cast::<M>().read() })
    }

    /// The buffer of a request that is known to have been posted with an `M`.
    #[inline]
    pub(crate) fn restore<M: Memory>(self) -> M {
        self.downcast()
            .expect("a request's handle has its buffer's type")
    }
}

impl Drop for Buffer {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the room holds the owner's type, and is not used again.
        unsafe { (self.owner.drop)(&mut self.room) }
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
    #[inline]
    fn length(&self) -> u64 {
        self.region.view.length()
    }

    #[inline]
    fn read(&self, position: u64, into: &mut [u8]) {
        self.region.view.read(position, into);
    }

    #[inline]
    fn write(&mut self, position: u64, from: &[u8]) {
        self.view_mut().write(position, from);
    }

    #[inline]
    fn is_writable(&self) -> bool {
        self.region.is_writable
    }

    #[inline]
    fn element_bytes(&self) -> u32 {
        if self.region.is_scattered {
            self.region.element_bytes
        } else {
            1
        }
    }
}

impl Addressable for Buffer {
    #[inline]
    fn view(&self) -> &View {
        &self.region.view
    }

    #[inline]
    fn view_mut(&mut self) -> &mut View {
        assert!(self.region.is_writable, "a read-only buffer was written to");
        &mut self.region.view
    }

    #[inline]
    fn is_borrowed(&self) -> bool {
        self.region.is_borrowed
    }
}
