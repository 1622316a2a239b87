//! What only the shared-memory link promises.

pub mod garbage;
pub mod system;

/// A frame and two, a small message, whole units, a turn, full pieces, the bulk ring, and stores
/// that bypass the caches. The lane is among the short lengths that every link tries.
pub const BOUNDARIES: &[usize] = &[
    (16 << 10) + 64,
    (32 << 10) + 64,
    64 << 10,
    256 << 10,
    96 << 10,
    128 << 10,
    512 << 10,
    1 << 20,
    2 << 20,
    8 << 20,
];
