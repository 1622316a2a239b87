//! Up to four vectors by a matrix, as in decoding. Each weight is read once, as it is stored.

use std::array::from_fn;

use crate::elements::Stored;
use crate::raw::{Simd, prefetch, vectorized};

/// The most vectors of one product. Their sums fill the registers.
pub(crate) const VECTORS_MAX: usize = 4;
/// Far enough to cover memory's latency, and to cross pages, where the hardware's prefetcher stops.
const AHEAD_BYTES: usize = 2048;

/// `x` and `into` hold `count` rows each. One of the `strides`, of the matrix's rows and of its
/// columns, is 1.
pub(crate) fn product<T: Stored>(
    count: usize,
    x: &[f32],
    matrix: &[T],
    strides: [usize; 2],
    into: &mut [f32],
) {
    match count {
        1 => product_of::<T, 1, 4>(x, matrix, strides, into),
        2 => product_of::<T, 2, 4>(x, matrix, strides, into),
        3 => product_of::<T, 3, 3>(x, matrix, strides, into),
        _ => product_of::<T, VECTORS_MAX, 2>(x, matrix, strides, into),
    }
}

/// `M` vectors, with `N` lines of the matrix read side by side. Several keep more of memory busy.
fn product_of<T: Stored, const M: usize, const N: usize>(
    x: &[f32],
    matrix: &[T],
    strides: [usize; 2],
    into: &mut [f32],
) {
    let (depth, mut rows) = (x.len() / M, into.chunks_exact_mut(into.len() / M));
    let x: [_; M] = from_fn(|it| &x[it * depth..][..depth]);
    let into = from_fn(|_| rows.next().expect("there is a row for each vector"));
    vectorized(
        #[inline(always)]
        |simd| match strides {
            [1, stride] => by_columns::<T, M, N>(x, matrix, stride, into, simd),
            [stride, _] => by_rows::<T, M, N>(x, matrix, stride, into, simd),
        },
    );
}

#[inline(always)]
fn read<T: Stored>(eight: &[T; 8], simd: Simd) -> [f32; 8] {
    prefetch(eight.as_ptr().wrapping_byte_add(AHEAD_BYTES).cast());
    T::widen_eight(eight, simd)
}

/// The first `count` eights of each line. With one count, the loops over them check no bounds.
#[inline(always)]
fn eights<T, const N: usize>(lines: [&[T]; N], count: usize) -> [&[[T; 8]]; N] {
    let mut all = [&[][..]; N];
    for (eights, line) in all.iter_mut().zip(lines) {
        *eights = &line.as_chunks().0[..count];
    }
    all
}

#[inline(always)]
fn by_columns<T: Stored, const M: usize, const N: usize>(
    x: [&[f32]; M],
    matrix: &[T],
    stride: usize,
    mut into: [&mut [f32]; M],
    simd: Simd,
) {
    // Each stream goes through its own share of the matrix, and so is as long as it can be.
    let (share, width) = (into[0].len() / N, into[0].len());
    let column = |index: usize| &matrix[index * stride..][..x[0].len()];
    for first in 0..share {
        let sums = dots::<T, M, N>(x, from_fn(|it| column(first + it * share)), simd);
        for (into, sums) in into.iter_mut().zip(sums) {
            for (stream, sum) in sums.into_iter().enumerate() {
                into[first + stream * share] = sum;
            }
        }
    }
    for index in share * N..width {
        for (into, [sum]) in into.iter_mut().zip(dots(x, [column(index)], simd)) {
            into[index] = sum;
        }
    }
}

#[inline(always)]
fn dots<T: Stored, const M: usize, const N: usize>(
    x: [&[f32]; M],
    lines: [&[T]; N],
    simd: Simd,
) -> [[f32; N]; M] {
    let count = x[0].len() / 8;
    let (lefts, rights) = (eights(x, count), eights(lines, count));
    let mut sums = [[[0.0; 8]; N]; M];
    for index in 0..count {
        for (line, right) in rights.iter().enumerate() {
            let weights = read(&right[index], simd);
            for (sums, left) in sums.iter_mut().zip(lefts) {
                sums[line] = simd.mul_add_eight(weights, left[index], sums[line]);
            }
        }
    }
    let mut totals = [[0.0; N]; M];
    for ((totals, sums), x) in totals.iter_mut().zip(sums).zip(x) {
        for ((total, sum), line) in totals.iter_mut().zip(sums).zip(lines) {
            let halves: [f32; 4] = from_fn(|it| sum[it] + sum[it + 4]);
            *total = (halves[0] + halves[2]) + (halves[1] + halves[3]);
            for (x, weight) in x[8 * count..].iter().zip(&line[8 * count..]) {
                *total += x * weight.widen();
            }
        }
    }
    totals
}

#[inline(always)]
fn by_rows<T: Stored, const M: usize, const N: usize>(
    x: [&[f32]; M],
    matrix: &[T],
    stride: usize,
    mut into: [&mut [f32]; M],
    simd: Simd,
) {
    into.iter_mut().for_each(|it| it.fill(0.0));
    let (share, width) = (x[0].len() / N, into[0].len());
    let row = |index: usize| &matrix[index * stride..][..width];
    for first in 0..share {
        let indices: [_; N] = from_fn(|it| first + it * share);
        add_rows(
            x.map(|x| indices.map(|it| x[it])),
            indices.map(row),
            &mut into,
            simd,
        );
    }
    for index in share * N..x[0].len() {
        add_rows(x.map(|x| [x[index]]), [row(index)], &mut into, simd);
    }
}

#[inline(always)]
fn add_rows<T: Stored, const M: usize, const N: usize>(
    factors: [[f32; N]; M],
    rows: [&[T]; N],
    into: &mut [&mut [f32]; M],
    simd: Simd,
) {
    let count = into[0].len() / 8;
    let rights = eights(rows, count);
    let mut sums = into
        .each_mut()
        .map(|it| &mut it.as_chunks_mut::<8>().0[..count]);
    for index in 0..count {
        let mut weights = [[0.0; 8]; N];
        for (weights, right) in weights.iter_mut().zip(rights) {
            *weights = read(&right[index], simd);
        }
        for (sums, factors) in sums.iter_mut().zip(factors) {
            let mut sum = sums[index];
            for (weights, factor) in weights.into_iter().zip(factors) {
                sum = simd.mul_add_eight(weights, [factor; 8], sum);
            }
            sums[index] = sum;
        }
    }
    for (into, factors) in into.iter_mut().zip(factors) {
        for (index, into) in into.iter_mut().enumerate().skip(8 * count) {
            for (factor, row) in factors.into_iter().zip(rows) {
                *into += factor * row[index].widen();
            }
        }
    }
}
