//! Buffers that know who may touch them.

use std::cell::{Cell, Ref, RefCell};
use std::rc::Rc;

use tensorway_core::Buffer;
use tensorway_core::link::Methods;

/// What a receive's buffer holds before anything is written to it.
pub const UNTOUCHED: u8 = 0xa5;

/// What kind of memory a buffer is.
#[derive(Clone, Copy, Debug)]
pub struct Traits {
    /// Whether the host panics if it touches the bytes.
    pub is_on_device: bool,
    /// See [`Buffer::element_bytes`].
    pub element_bytes: u32,
    /// The methods by which a link can reach it.
    pub methods: Methods,
}

impl Traits {
    /// Contiguous host memory that every method reaches.
    pub const HOST: Self = Self {
        is_on_device: false,
        element_bytes: 1,
        methods: Methods::all(),
    };
    /// Memory that only the device reaches.
    pub const DEVICE: Self = Self {
        is_on_device: true,
        ..Self::HOST
    };
}

/// The bytes behind a [`Memory`]. Links and devices keep hold of them, as hardware keeps addresses.
#[derive(Debug)]
pub struct Allocation {
    bytes: RefCell<Vec<u8>>,
    pub(crate) traits: Traits,
    is_released: Cell<bool>,
    pub(crate) has_failed_copy: Cell<bool>,
}

impl Allocation {
    /// Whether its [`Memory`] has been dropped, after which nothing may touch it.
    pub fn is_released(&self) -> bool {
        self.is_released.get()
    }

    /// What it holds now.
    pub fn bytes(&self) -> Ref<'_, [u8]> {
        Ref::map(self.bytes.borrow(), Vec::as_slice)
    }

    pub(crate) fn read(&self, position: usize, into: &mut [u8]) {
        assert!(
            !self.is_released(),
            "a buffer was read after it had been given back"
        );
        into.copy_from_slice(&self.bytes.borrow()[position..][..into.len()]);
    }

    pub(crate) fn write(&self, position: usize, from: &[u8]) {
        assert!(
            !self.is_released(),
            "a buffer was written after it had been given back"
        );
        self.bytes.borrow_mut()[position..][..from.len()].copy_from_slice(from);
    }
}

/// The one owner of an [`Allocation`]. It cannot be cloned, so it comes back at most once.
#[derive(Debug)]
pub struct Memory {
    allocation: Rc<Allocation>,
    is_writable: bool,
}

impl Memory {
    /// A read-only buffer to send.
    pub fn holding(bytes: impl Into<Vec<u8>>, traits: Traits) -> Self {
        let allocation = Rc::new(Allocation {
            bytes: RefCell::new(bytes.into()),
            traits,
            is_released: Cell::new(false),
            has_failed_copy: Cell::new(false),
        });
        Self {
            allocation,
            is_writable: false,
        }
    }

    /// A buffer to receive into, filled with [`UNTOUCHED`].
    pub fn blank(length: usize, traits: Traits) -> Self {
        let mut memory = Self::holding(vec![UNTOUCHED; length], traits);
        memory.is_writable = true;
        memory
    }

    /// Its bytes, which outlive it.
    pub fn allocation(&self) -> Rc<Allocation> {
        Rc::clone(&self.allocation)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.allocation.is_released.set(true);
    }
}

impl Buffer for Memory {
    fn length(&self) -> u64 {
        self.allocation.bytes().len() as u64
    }

    fn read(&self, position: u64, into: &mut [u8]) {
        assert!(!self.is_on_device(), "the host read device memory");
        self.allocation.read(position as usize, into);
    }

    fn write(&mut self, position: u64, from: &[u8]) {
        assert!(!self.is_on_device(), "the host wrote device memory");
        assert!(self.is_writable, "a read-only buffer was written");
        self.allocation.write(position as usize, from);
    }

    fn is_writable(&self) -> bool {
        self.is_writable
    }

    fn is_on_device(&self) -> bool {
        self.allocation.traits.is_on_device
    }

    fn element_bytes(&self) -> u32 {
        self.allocation.traits.element_bytes
    }
}
