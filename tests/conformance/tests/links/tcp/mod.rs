//! What only the TCP link promises.

pub mod hosts;
pub mod stream;

/// A small message and a frame, a packed piece, the outbox, a piece, a turn, and the kernel's buffers.
pub const BOUNDARIES: &[usize] = &[
    64 << 10,
    65 << 10,
    128 << 10,
    256 << 10,
    512 << 10,
    1 << 20,
    8 << 20,
];
