//! The kernels that work on one row at a time.

use crate::CpuError;
use crate::elements::number;
use crate::functions::{exp, greater};
use crate::raw::vectorized;
use crate::step::{Launch, Operand};

/// How much of a row a reduction or a gather has in scratch memory at a time.
pub(crate) const PIECE: usize = 1024;

/// Folds in several lanes, which vectorizes and loses less to rounding.
#[inline(always)]
fn fold(row: &[f32], start: f32, term: impl Fn(f32) -> f32, join: impl Fn(f32, f32) -> f32) -> f32 {
    let (mut lanes, (chunks, rest)) = ([start; 32], row.as_chunks::<32>());
    for chunk in chunks {
        for (lane, &x) in lanes.iter_mut().zip(chunk) {
            *lane = join(*lane, term(x));
        }
    }
    let lanes = lanes.into_iter().take(32 * chunks.len());
    lanes.chain(rest.iter().map(|&x| term(x))).fold(start, join)
}

/// The pieces are added as `f64`, so that a long row is as accurate as a short one.
#[inline(always)]
pub(crate) fn sum(row: &[f32], term: impl Fn(f32) -> f32) -> f64 {
    let mut total = 0.0;
    for piece in row.chunks(PIECE) {
        total += f64::from(fold(piece, 0.0, &term, |x, y| x + y));
    }
    total
}

#[inline(always)]
pub(crate) fn greatest(row: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    fold(row, f32::NEG_INFINITY, term, greater)
}

impl Launch<'_, '_> {
    /// Has `change` turn each row of the first input, with its number, into the kernel's values.
    fn each_row(&mut self, scratch: &mut [f32], mut change: impl FnMut(usize, &mut [f32])) {
        let [rows, width] = self.rows();
        let lanes = &mut scratch[..width];
        for row in 0..rows {
            self.inputs[0].load(self.memory, self.inputs[0].row(row), 0, lanes);
            change(row, lanes);
            self.finish(row, 0..width, lanes);
        }
    }

    pub fn softmax(&mut self, scale: f32, is_causal: bool, scratch: &mut [f32]) {
        let height = if is_causal { self.output.axis(1)[0] } else { 1 };
        // Scaling before the subtraction could overflow.
        let (sign, scale) = (scale.signum(), scale.abs());
        self.each_row(scratch, |row, lanes| {
            let seen = (lanes.len() + row % height + 1).saturating_sub(height);
            let (seen, hidden) = lanes.split_at_mut(seen);
            hidden.fill(0.0);
            vectorized(
                #[inline(always)]
                |simd| {
                    let most = greatest(seen, |x| x * sign);
                    for x in seen.iter_mut() {
                        *x = exp((*x * sign - most) * scale, simd);
                    }
                    let factor = sum(seen, |x| x).recip() as f32;
                    seen.iter_mut().for_each(|x| *x *= factor);
                },
            );
        });
    }

    pub fn normalize(&mut self, epsilon: f32, is_centered: bool, scratch: &mut [f32]) {
        self.each_row(scratch, |_, lanes| {
            vectorized(
                #[inline(always)]
                |_| {
                    let count = lanes.len() as f64;
                    let total = if is_centered { sum(lanes, |x| x) } else { 0.0 };
                    let mean = (total / count) as f32;
                    let variance = sum(lanes, |x| (x - mean) * (x - mean)) / count;
                    let factor = (variance + f64::from(epsilon)).sqrt().recip() as f32;
                    lanes.iter_mut().for_each(|x| *x = (*x - mean) * factor);
                },
            );
        });
    }

    pub fn rope(&mut self, base: f32, is_interleaved: bool, position: i64, scratch: &mut [f32]) {
        let (height, width) = (self.output.axis(1)[0], self.output.axis(0)[0]);
        let (turns, scratch) = scratch.split_at_mut(width);
        let turns = turns.as_chunks_mut::<2>().0;
        let ratio = f64::from(base).powf(-2.0 / width as f64);
        self.each_row(scratch, |row, lanes| {
            // With one token, all heads turn alike.
            if row == 0 || height > 1 {
                let (token, mut frequency) = ((position + (row % height) as i64) as f32, 1.0);
                for turn in turns.iter_mut() {
                    *turn = (token * frequency as f32).sin_cos().into();
                    frequency *= ratio;
                }
            }
            for (pair, &[sin, cos]) in turns.iter().enumerate() {
                let (first, second) = match is_interleaved {
                    true => (2 * pair, 2 * pair + 1),
                    false => (pair, pair + width / 2),
                };
                let (x, y) = (lanes[first], lanes[second]);
                (lanes[first], lanes[second]) = (x * cos - y * sin, y * cos + x * sin);
            }
        });
    }

    /// Has `fill` give the kernel's values for each piece of each row, by its row and first column.
    pub fn each_piece(
        &mut self,
        scratch: &mut [f32],
        mut fill: impl FnMut(&Self, usize, usize, &mut [f32]) -> Result<(), CpuError>,
    ) -> Result<(), CpuError> {
        let [rows, width] = self.rows();
        for row in 0..rows {
            for column in (0..width).step_by(PIECE) {
                let lanes = &mut scratch[..PIECE.min(width - column)];
                fill(self, row, column, lanes)?;
                self.finish(row, column..column + lanes.len(), lanes);
            }
        }
        Ok(())
    }

    pub fn gather(&mut self, rows: i64, stride: u64, scratch: &mut [f32]) -> Result<(), CpuError> {
        let (picks, scratch) = scratch.split_at_mut(PIECE);
        self.each_piece(scratch, |launch, row, column, lanes| {
            let [table, indices]: [&Operand; 2] = [&launch.inputs[0], &launch.inputs[1]];
            // One index picks either the whole row or one element of it.
            let span = if indices.axis(0)[1] == 0 {
                lanes.len()
            } else {
                1
            };
            let (picks, start) = (&mut picks[..lanes.len() / span], table.row(row));
            indices.load(launch.memory, indices.row(row), column, picks);
            for (column, (lanes, &pick)) in (column..).zip(lanes.chunks_mut(span).zip(&*picks)) {
                let index = number(pick, indices.view.dtype) as i64;
                if !(0..rows).contains(&index) {
                    return Err(CpuError::BadIndex { index, rows });
                }
                let start = start + index as usize * stride as usize;
                table.load(launch.memory, start, column, lanes);
            }
            Ok(())
        })
    }
}
