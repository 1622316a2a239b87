//! What the firmware does for its host, whose test includes this file too.
//!
//! | The host sends | It gets back |
//! |---|---|
//! | Two `i32` tensors of one shape, tagged [`LEFT`] and [`RIGHT`] | Their [`SUM`] and its [`PEAK`], or two failures |
//! | Any message in the context [`INSPECTION`] | With its tag: the [`Facts`], and then as many bytes of the [`pattern`] as it had |

pub const LEFT: u64 = 1;
pub const RIGHT: u64 = 2;
pub const SUM: u64 = 3;
pub const PEAK: u64 = 4;
/// The most bytes of a tensor.
pub const BLOCK_BYTES: usize = 1024;

/// The codes of the firmware's own failures.
pub const OVERFLOW: u32 = 1;
pub const UNFIT: u32 = 2;

/// Too large for the short form of a header.
pub const INSPECTION: u32 = 0xfeed_f00d;
/// How much of a message is received for its digest.
pub const DIGEST_BYTES_MAX: u64 = 24_000;

/// A message's length, the [`digest`] of its start, and its last dimension. Then how many messages
/// have come before their receives, the most bytes of stack that have been used, and its size.
pub type Facts = [u64; 6];

/// That of a message is the wrapping sum of those of its parts.
pub fn digest(start: u64, bytes: &[u8]) -> u64 {
    let terms = (start..).zip(bytes);
    let terms = terms.map(|(position, &byte)| scramble(position << 8 | u64::from(byte)));
    terms.fold(0, u64::wrapping_add)
}

pub fn pattern(position: u64) -> u8 {
    scramble(position) as u8
}

fn scramble(value: u64) -> u64 {
    let product = value.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 32
}
