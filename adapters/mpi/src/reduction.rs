//! The predefined operations, on packed elements.

use std::num::Wrapping;
use std::ops::{Add, BitAnd, BitOr, BitXor, Mul, Sub};

use bytemuck::{Pod, bytes_of, pod_read_unaligned};

use crate::abi::{self, Handle};

/// Combines each element of the second list into that of the first.
pub type Combine = fn(&mut [u8], &[u8]);
/// How a datatype carries out an operation, if it has that one.
pub type Operations = fn(Handle) -> Option<Combine>;

/// An operation on one datatype.
#[derive(Clone, Copy)]
pub struct Reduction {
    pub combine: Combine,
    pub element_bytes: u64,
}

fn each<T: Pod>(total: &mut [u8], part: &[u8], combine: impl Fn(T, T) -> T) {
    let totals = total.chunks_exact_mut(size_of::<T>());
    for (total, part) in totals.zip(part.chunks_exact(size_of::<T>())) {
        let combined = combine(pod_read_unaligned(total), pod_read_unaligned(part));
        total.copy_from_slice(bytes_of(&combined));
    }
}

pub fn none(_: Handle) -> Option<Combine> {
    None
}

fn arithmetic<T>(operation: Handle) -> Option<Combine>
where
    T: Pod + PartialOrd + Add<Output = T> + Mul<Output = T>,
{
    Some(match operation {
        abi::SUM => |total, part| each(total, part, T::add),
        abi::PROD => |total, part| each(total, part, T::mul),
        abi::MIN => |total, part| each::<T>(total, part, |a, b| if b < a { b } else { a }),
        abi::MAX => |total, part| each::<T>(total, part, |a, b| if b > a { b } else { a }),
        _ => return None,
    })
}

pub const FLOAT: Operations = arithmetic::<f32>;
pub const DOUBLE: Operations = arithmetic::<f64>;

pub fn bitwise(operation: Handle) -> Option<Combine> {
    Some(match operation {
        abi::BAND => |total, part| each(total, part, u8::bitand),
        abi::BOR => |total, part| each(total, part, u8::bitor),
        abi::BXOR => |total, part| each(total, part, u8::bitxor),
        _ => return None,
    })
}

pub fn logical<T: Pod + PartialEq + From<bool>>(operation: Handle) -> Option<Combine> {
    fn truths<T: Pod + PartialEq + From<bool>>(a: &mut [u8], b: &[u8], by: fn(bool, bool) -> bool) {
        each::<T>(a, b, |a, b| by(a != T::zeroed(), b != T::zeroed()).into());
    }
    Some(match operation {
        abi::LAND => |total, part| truths::<T>(total, part, bool::bitand),
        abi::LOR => |total, part| truths::<T>(total, part, bool::bitor),
        abi::LXOR => |total, part| truths::<T>(total, part, bool::bitxor),
        _ => return None,
    })
}

pub fn integer<T: Pod + PartialOrd + From<bool>>(operation: Handle) -> Option<Combine>
where
    Wrapping<T>: Add<Output = Wrapping<T>> + Mul<Output = Wrapping<T>>,
{
    arithmetic::<Wrapping<T>>(operation)
        .or(bitwise(operation))
        .or(logical::<T>(operation))
}

pub fn complex<T>(operation: Handle) -> Option<Combine>
where
    T: Pod + Add<Output = T> + Sub<Output = T> + Mul<Output = T>,
{
    Some(match operation {
        abi::SUM => |total, part| each(total, part, T::add),
        abi::PROD => |total, part| {
            each::<[T; 2]>(total, part, |[a, b], [c, d]| [a * c - b * d, a * d + b * c]);
        },
        _ => return None,
    })
}

/// For a `T` with an `int` after it, of which the lowest wins a tie.
pub fn located<T: Pod + PartialOrd>(operation: Handle) -> Option<Combine> {
    fn choose<T: Pod + PartialOrd>(total: &mut [u8], part: &[u8], is_better: fn(&T, &T) -> bool) {
        let read = |pair: &[u8]| -> (T, i32) {
            let (value, index) = pair.split_at(size_of::<T>());
            (pod_read_unaligned(value), pod_read_unaligned(index))
        };
        let bytes = size_of::<T>() + size_of::<i32>();
        for (total, part) in total.chunks_exact_mut(bytes).zip(part.chunks_exact(bytes)) {
            let (old, new) = (read(total), read(part));
            if is_better(&new.0, &old.0) || new.0 == old.0 && new.1 < old.1 {
                total.copy_from_slice(part);
            }
        }
    }
    Some(match operation {
        abi::MINLOC => |total, part| choose(total, part, T::lt),
        abi::MAXLOC => |total, part| choose(total, part, T::gt),
        _ => return None,
    })
}
