//! The elementwise functions, as loops with no branches or calls, which the compiler vectorizes.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI, LOG2_E};

use bytemuck::{Pod, cast};
use half::{bf16, f16};
use tensorway_core::DType;
use tensorway_core::graph::{Binary, Unary};

use crate::elements::Stored;
use crate::raw::{Simd, vectorized};

/// The second operand of a binary function.
#[derive(Clone, Copy)]
pub(crate) enum Lanes<'a> {
    Each(&'a [f32]),
    All(f32),
}

#[inline(always)]
fn map<T: Pod, U: Pod>(x: &[f32], into: &mut [f32], function: impl Fn(T) -> U) {
    for (into, &x) in into.iter_mut().zip(x) {
        *into = cast(function(cast(x)));
    }
}

#[inline(always)]
fn zip<T: Pod>(x: &[f32], y: Lanes<'_>, into: &mut [f32], function: impl Fn(T, T) -> T) {
    match y {
        Lanes::All(y) => map(x, into, |x| function(x, cast(y))),
        Lanes::Each(y) => {
            for ((into, &x), &y) in into.iter_mut().zip(x).zip(y) {
                *into = cast(function(cast(x), cast(y)));
            }
        }
    }
}

/// [`map`] for a function that is too long to be inlined by choice.
#[inline(always)]
fn map_long(x: &[f32], into: &mut [f32], function: Unary, simd: Simd) {
    for (into, &x) in into.iter_mut().zip(x) {
        *into = match function {
            Unary::Exp => exp(x, simd),
            Unary::Tanh => tanh(x, simd),
            Unary::Sigmoid => sigmoid(x, simd),
            Unary::Erf => erf(x, simd),
            Unary::Gelu => gated(x, 0.5 * erfc(-x * FRAC_1_SQRT_2, simd)),
            // (1 + tanh u) / 2 is the sigmoid of 2u, which does not cancel.
            Unary::GeluTanh => gated(
                x,
                sigmoid(1.595_769_2 * x * (1.0 + 0.044_715 * x * x), simd),
            ),
            _ => gated(x, sigmoid(x, simd)),
        };
    }
}

pub(crate) fn unary(function: Unary, dtype: DType, x: &[f32], into: &mut [f32]) {
    vectorized(
        #[inline(always)]
        |simd| match (function, dtype) {
            (Unary::Neg, DType::I32 | DType::U32) => map(x, into, i32::wrapping_neg),
            (Unary::Abs, DType::I32) => map(x, into, i32::wrapping_abs),
            (Unary::Relu, DType::I32) => map(x, into, |x: i32| x.max(0)),
            (_, DType::U32) => into.copy_from_slice(x),
            (Unary::Neg, _) => map(x, into, |x: f32| -x),
            (Unary::Abs, _) => map(x, into, f32::abs),
            (Unary::Relu, _) => map(x, into, |x: f32| if x < 0.0 { 0.0 } else { x }),
            (Unary::Recip, _) => map(x, into, f32::recip),
            (Unary::Sqrt, _) => map(x, into, f32::sqrt),
            (Unary::Rsqrt, _) => map(x, into, |x: f32| x.sqrt().recip()),
            (Unary::Log, _) => map(x, into, f32::ln),
            (Unary::Sin, _) => map(x, into, f32::sin),
            (Unary::Cos, _) => map(x, into, f32::cos),
            (Unary::Floor, _) => map(x, into, f32::floor),
            (Unary::Exp, _) => map_long(x, into, Unary::Exp, simd),
            (Unary::Tanh, _) => map_long(x, into, Unary::Tanh, simd),
            (Unary::Sigmoid, _) => map_long(x, into, Unary::Sigmoid, simd),
            (Unary::Erf, _) => map_long(x, into, Unary::Erf, simd),
            (Unary::Gelu, _) => map_long(x, into, Unary::Gelu, simd),
            (Unary::GeluTanh, _) => map_long(x, into, Unary::GeluTanh, simd),
            (Unary::Silu, _) => map_long(x, into, Unary::Silu, simd),
        },
    );
}

pub(crate) fn binary(function: Binary, dtype: DType, x: &[f32], y: Lanes<'_>, into: &mut [f32]) {
    use DType::{F32, I32};
    let quotient = |x: i32, y: i32| x.checked_div(y).unwrap_or(x);
    vectorized(
        #[inline(always)]
        |_| match (function, dtype) {
            (Binary::Add, F32) => zip(x, y, into, |x: f32, y| x + y),
            (Binary::Sub, F32) => zip(x, y, into, |x: f32, y| x - y),
            (Binary::Mul, F32) => zip(x, y, into, |x: f32, y| x * y),
            (Binary::Div, F32) => zip(x, y, into, |x: f32, y| x / y),
            (Binary::Minimum, F32) => zip(x, y, into, |x: f32, y| -greater(-x, -y)),
            (Binary::Maximum, F32) => zip(x, y, into, greater),
            (Binary::Less, F32) => zip(x, y, into, |x: f32, y| (x < y).into()),
            (Binary::Equal, F32) => zip(x, y, into, |x: f32, y| (x == y).into()),
            (Binary::Pow, _) => zip(x, y, into, f32::powf),
            (Binary::Div, I32) => zip(x, y, into, quotient),
            (Binary::Minimum, I32) => zip(x, y, into, i32::min),
            (Binary::Maximum, I32) => zip(x, y, into, i32::max),
            (Binary::Less, I32) => zip(x, y, into, |x: i32, y| (x < y).into()),
            (Binary::Add, _) => zip(x, y, into, u32::wrapping_add),
            (Binary::Sub, _) => zip(x, y, into, u32::wrapping_sub),
            (Binary::Mul, _) => zip(x, y, into, u32::wrapping_mul),
            (Binary::Div, _) => zip(x, y, into, |x: u32, y| x / y.max(1)),
            (Binary::Minimum, _) => zip(x, y, into, u32::min),
            (Binary::Maximum, _) => zip(x, y, into, u32::max),
            (Binary::Less, _) => zip(x, y, into, |x: u32, y| (x < y).into()),
            (Binary::Equal, _) => zip(x, y, into, |x: u32, y| (x == y).into()),
        },
    );
}

/// To a 16-bit dtype this only rounds.
pub(crate) fn convert(from: DType, to: DType, x: &[f32], into: &mut [f32]) {
    vectorized(
        #[inline(always)]
        |_| match (from, to) {
            (_, DType::F16) => map(x, into, |x| f16::narrow(x).widen()),
            (_, DType::BF16) => map(x, into, |x| bf16::narrow(x).widen()),
            (DType::F32, DType::I32) => map(x, into, |x: f32| x as i32),
            (DType::F32, DType::U32) => map(x, into, |x: f32| x as u32),
            (DType::I32, DType::F32) => map(x, into, |x: i32| x as f32),
            (DType::U32, DType::F32) => map(x, into, |x: u32| x as f32),
            _ => into.copy_from_slice(x),
        },
    );
}

/// NaN if either is.
#[inline(always)]
pub(crate) fn greater(x: f32, y: f32) -> f32 {
    if y > x || y.is_nan() { y } else { x }
}

/// The coefficients are from the highest power down.
#[inline(always)]
fn polynomial<const N: usize>(x: f32, coefficients: [f32; N], simd: Simd) -> f32 {
    let mut sum = coefficients[0];
    for &coefficient in &coefficients[1..] {
        sum = simd.mul_add(sum, x, coefficient);
    }
    sum
}

/// `2^n e^r`, with `|r| <= ln(2) / 2` and Taylor's series for that.
#[inline(always)]
pub(crate) fn exp(x: f32, simd: Simd) -> f32 {
    /// Adding it leaves a whole number in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    /// The first part has so few bits that its multiples are exact.
    const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];
    let x = x.clamp(-104.0, 89.0);
    let rounded = simd.mul_add(x, LOG2_E, ROUNDER);
    let (whole, n) = (
        rounded - ROUNDER,
        rounded.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32,
    );
    let r = simd.mul_add(whole, -LN_2[1], simd.mul_add(whole, -LN_2[0], x));
    let series = const {
        [
            1. / 5040.,
            1. / 720.,
            1. / 120.,
            1. / 24.,
            1. / 6.,
            0.5,
            1.,
            1.,
        ]
    };
    // In two factors, so that it overflows and underflows as the true value does.
    let power = |n: i32| f32::from_bits((n.wrapping_add(127) as u32) << 23);
    polynomial(r, series, simd) * power(n >> 1) * power(n - (n >> 1))
}

/// A shut gate gives zero, for minus infinity too.
#[inline(always)]
fn gated(x: f32, gate: f32) -> f32 {
    if gate == 0.0 { 0.0 } else { x * gate }
}

#[inline(always)]
fn sigmoid(x: f32, simd: Simd) -> f32 {
    1.0 / (1.0 + exp(-x, simd))
}

#[inline(always)]
fn tanh(x: f32, simd: Simd) -> f32 {
    let series = [62. / 2835., -17. / 315., 2. / 15., -1. / 3., 1.];
    let near = x * polynomial(x * x, series, simd);
    let far = 1.0 - 2.0 / (1.0 + exp(2.0 * x, simd));
    if x.abs() < 0.3 { near } else { far }
}

#[inline(always)]
fn erf(x: f32, simd: Simd) -> f32 {
    let series = [1. / 216., -1. / 42., 1. / 10., -1. / 3., 1.];
    let near = FRAC_2_SQRT_PI * x * polynomial(x * x, series, simd);
    let far = 1.0 - erfc(x, simd);
    if x.abs() < 0.3 { near } else { far }
}

/// The usual Chebyshev fit, whose relative error is 1.2e-7 throughout.
#[inline(always)]
fn erfc(x: f32, simd: Simd) -> f32 {
    const FIT: [f32; 10] = [
        0.170_872_77,
        -0.822_152_26,
        1.488_515_9,
        -1.135_204,
        0.278_868_08,
        -0.186_288_06,
        0.096_784_18,
        0.374_091_95,
        1.000_023_7,
        -1.265_512_2,
    ];
    let t = 1.0 / (1.0 + 0.5 * x.abs());
    let tail = t * exp(polynomial(t, FIT, simd) - x * x, simd);
    if x < 0.0 { 2.0 - tail } else { tail }
}
