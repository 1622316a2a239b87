//! Arguments that are pointers. Only a C caller can make them.

use std::cell::Cell;
use std::ffi::c_int;

use crate::abi::Handle;
use crate::failure::{Result, fail};

/// A pointer to one value, which may be null, and may alias another argument.
pub type Out<'a, T> = Option<&'a Cell<T>>;

#[inline]
pub fn required<T>(pointer: Option<T>) -> Result<T> {
    pointer.ok_or_else(|| fail!(ERR_ARG, "a pointer that is needed is null"))
}

/// A pointer to as many values as another argument says.
#[repr(transparent)]
pub struct Array<T>(*const T);

impl<T> Array<T> {
    /// The values, or none if the pointer is null. `count` is the one that the standard names.
    #[inline]
    pub fn optional(&self, count: u64) -> &[T] {
        if self.0.is_null() {
            return &[];
        }
        // SAFETY: the program passes an array that long. Those that are written hold cells.
        unsafe { std::slice::from_raw_parts(self.0, count as usize) }
    }

    #[inline]
    pub fn required(&self, count: u64) -> Result<&[T]> {
        required((count == 0 || !self.0.is_null()).then(|| self.optional(count)))
    }
}

impl Array<Cell<u8>> {
    /// Writes a C string into an array of `capacity` bytes, and gives its length.
    pub fn write_text(&self, text: &[u8], capacity: usize) -> Result<c_int> {
        let text = &text[..text.len().min(capacity - 1)];
        let cells = self.required(text.len() as u64 + 1)?;
        for (cell, &byte) in cells.iter().zip(text.iter().chain(&[0])) {
            cell.set(byte);
        }
        Ok(text.len() as c_int)
    }
}

/// `MPI_Comm_errhandler_function`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Callback(unsafe extern "C" fn(*mut Handle, *mut c_int, ...));

impl Callback {
    pub fn address(self) -> Handle {
        self.0 as usize as Handle
    }

    pub fn call(self, mut communicator: Handle, mut code: c_int) {
        // SAFETY: the program gave it as a function of this type.
        unsafe { (self.0)(&mut communicator, &mut code) }
    }
}
