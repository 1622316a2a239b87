//! The predefined datatypes of C and C++, as 64-bit Linux lays them out.

use std::ffi::c_char;

use crate::abi::{self, Handle};
use crate::reduction::{
    DOUBLE, FLOAT, Operations, bitwise, complex, integer, located, logical, none,
};

/// The ABI keeps this many handles for datatypes, from `MPI_DATATYPE_NULL`.
pub const HANDLES: usize = 256;
pub const INT: Handle = 0x209;

/// Handle, size, alignment and operations.
pub const BASIC: [(Handle, u8, u8, Operations); 36] = [
    (0x201, 8, 8, integer::<i64>),    // MPI_AINT
    (0x202, 8, 8, integer::<i64>),    // MPI_COUNT
    (0x203, 8, 8, integer::<i64>),    // MPI_OFFSET
    (0x207, 1, 1, none),              // MPI_PACKED
    (0x208, 2, 2, integer::<i16>),    // MPI_SHORT
    (0x209, 4, 4, integer::<i32>),    // MPI_INT
    (0x20a, 8, 8, integer::<i64>),    // MPI_LONG
    (0x20b, 8, 8, integer::<i64>),    // MPI_LONG_LONG
    (0x20c, 2, 2, integer::<u16>),    // MPI_UNSIGNED_SHORT
    (0x20d, 4, 4, integer::<u32>),    // MPI_UNSIGNED
    (0x20e, 8, 8, integer::<u64>),    // MPI_UNSIGNED_LONG
    (0x20f, 8, 8, integer::<u64>),    // MPI_UNSIGNED_LONG_LONG
    (0x210, 4, 4, FLOAT),             // MPI_FLOAT
    (0x212, 8, 4, complex::<f32>),    // MPI_C_FLOAT_COMPLEX
    (0x213, 8, 4, complex::<f32>),    // MPI_CXX_FLOAT_COMPLEX
    (0x214, 8, 8, DOUBLE),            // MPI_DOUBLE
    (0x216, 16, 8, complex::<f64>),   // MPI_C_DOUBLE_COMPLEX
    (0x217, 16, 8, complex::<f64>),   // MPI_CXX_DOUBLE_COMPLEX
    (0x220, 16, 16, none),            // MPI_LONG_DOUBLE
    (0x224, 32, 16, none),            // MPI_C_LONG_DOUBLE_COMPLEX
    (0x225, 32, 16, none),            // MPI_CXX_LONG_DOUBLE_COMPLEX
    (0x238, 1, 1, logical::<u8>),     // MPI_C_BOOL
    (0x239, 1, 1, logical::<u8>),     // MPI_CXX_BOOL
    (0x23c, 4, 4, none),              // MPI_WCHAR
    (0x240, 1, 1, integer::<i8>),     // MPI_INT8_T
    (0x241, 1, 1, integer::<u8>),     // MPI_UINT8_T
    (0x243, 1, 1, integer::<c_char>), // MPI_CHAR
    (0x244, 1, 1, integer::<i8>),     // MPI_SIGNED_CHAR
    (0x245, 1, 1, integer::<u8>),     // MPI_UNSIGNED_CHAR
    (0x247, 1, 1, bitwise),           // MPI_BYTE
    (0x248, 2, 2, integer::<i16>),    // MPI_INT16_T
    (0x249, 2, 2, integer::<u16>),    // MPI_UINT16_T
    (0x250, 4, 4, integer::<i32>),    // MPI_INT32_T
    (0x251, 4, 4, integer::<u32>),    // MPI_UINT32_T
    (0x258, 8, 8, integer::<i64>),    // MPI_INT64_T
    (0x259, 8, 8, integer::<u64>),    // MPI_UINT64_T
];

/// The structs of a value and an `int`: handle, the value's handle, and operations.
pub const PAIRS: [(Handle, Handle, Operations); 6] = [
    (0x228, 0x210, located::<f32>), // MPI_FLOAT_INT
    (0x229, 0x214, located::<f64>), // MPI_DOUBLE_INT
    (0x22a, 0x20a, located::<i64>), // MPI_LONG_INT
    (0x22b, 0x209, located::<i32>), // MPI_2INT
    (0x22c, 0x208, located::<i16>), // MPI_SHORT_INT
    (0x22d, 0x220, none),           // MPI_LONG_DOUBLE_INT
];

static SIZES: [u8; HANDLES] = {
    let (mut sizes, mut row) = ([0; HANDLES], 0);
    while row < BASIC.len() {
        sizes[index(BASIC[row].0)] = BASIC[row].1;
        row += 1;
    }
    sizes
};

/// Below [`HANDLES`] for a predefined datatype.
#[inline]
pub const fn index(handle: Handle) -> usize {
    handle.wrapping_sub(abi::DATATYPE_NULL) as usize
}

/// The size of a basic datatype, in one load.
#[inline]
pub fn basic_size(handle: Handle) -> Option<u64> {
    let size = *SIZES.get(index(handle))?;
    (size > 0).then_some(size.into())
}
