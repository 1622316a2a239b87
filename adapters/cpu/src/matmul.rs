//! Matrix products, tile by tile, so that a program finds each tile in the cache.

use bytemuck::cast_slice;
use half::{bf16, f16};
use tensorway_core::DType;
use tensorway_core::graph::View;

use crate::raw::{Matrix, Memory, multiply};
use crate::step::{Launch, Operand};
use crate::vectors::VECTORS_MAX;
use crate::{elements, vectors};

/// The most rows, and otherwise the most elements, of a tile of the product.
const ROWS_MAX: usize = 256;
const TILE_MAX: usize = 64 << 10;
/// Up to this many rows, reading the second matrix once for every few is quicker than packing it.
const FEW_ROWS: usize = 32;
/// The most columns and the most depth of what is widened from 16 bits at a time.
const PANEL_MAX: [usize; 2] = [256, 512];

/// Room for a tile, and for what is widened or made contiguous of each input.
pub(crate) fn scratch_floats(inputs: &[View]) -> usize {
    let [left, right] = [0, 1].map(|it| inputs[it].shape.bound());
    let size = |shape: &[u64], from_last: usize| shape[shape.len() - 1 - from_last] as usize;
    let (m, k, n) = (
        size(left.shape(), 1),
        size(left.shape(), 0),
        size(right.shape(), 0),
    );
    let panel = |dtype, width: usize| match dtype {
        DType::F32 => 0,
        _ => width * k.min(PANEL_MAX[1]),
    };
    let panels = panel(left.dtype(), m.min(ROWS_MAX)) + panel(right.dtype(), n.min(PANEL_MAX[0]));
    m.saturating_mul(n).min(TILE_MAX) + panels.max(k * m.min(VECTORS_MAX))
}

/// Some rows and columns of one matrix of a batch.
#[derive(Clone, Copy)]
struct Part<'a> {
    bytes: &'a [u8],
    dtype: DType,
    start: usize,
    strides: [usize; 2],
}

impl<'a> Part<'a> {
    fn of(operand: &Operand, memory: &'a Memory<'_>, batch: usize) -> Self {
        Self {
            bytes: operand.read(memory),
            dtype: operand.view.dtype,
            start: operand.start(batch, 2),
            strides: [operand.axis(1)[1], operand.axis(0)[1]],
        }
    }

    fn from(mut self, row: usize, column: usize) -> Self {
        self.start += row * self.strides[0] + column * self.strides[1];
        self
    }

    /// Its first elements as `f32`, in the start of `scratch` unless they are that already.
    fn widen<'s>(self, sizes: [usize; 2], scratch: &mut &'s mut [f32]) -> Matrix<'s>
    where
        'a: 's,
    {
        if self.dtype == DType::F32 {
            return Matrix(&cast_slice(self.bytes)[self.start..], self.strides);
        }
        let panel = scratch.split_off_mut(..sizes[0] * sizes[1]);
        let panel = panel.expect("the scratch memory was sized for it");
        let inner = usize::from(self.strides[0] != 1);
        for (line, lanes) in panel.chunks_mut(sizes[inner]).enumerate() {
            let start = self.start + line * self.strides[1 - inner];
            elements::load(self.bytes, self.dtype, [start, self.strides[inner]], lanes);
        }
        let mut strides = [sizes[inner]; 2];
        strides[inner] = 1;
        Matrix(panel, strides)
    }
}

impl Launch<'_, '_> {
    /// Whether an input's rows or its columns are contiguous.
    fn has_lines(&self, input: usize) -> bool {
        [0, 1].iter().any(|&it| self.inputs[input].axis(it)[1] == 1)
    }

    pub fn matmul(&mut self, scratch: &mut [f32]) {
        // A matrix by a column is a row by that matrix transposed.
        if self.output.axis(0)[0] == 1 && self.output.axis(1)[0] > 1 && self.has_lines(0) {
            let last = self.output.view.rank - 1;
            self.swap_axes(last - 1, last);
            self.inputs.swap(0, 1);
        }
        let (m, k, [rows, n]) = (
            self.output.axis(1)[0],
            self.inputs[0].axis(0)[0],
            self.rows(),
        );
        let is_vector = m <= FEW_ROWS && self.has_lines(1);
        let height = m.min(if is_vector { VECTORS_MAX } else { ROWS_MAX });
        let width = match is_vector || self.inputs[1].view.dtype == DType::F32 {
            true => n.min(TILE_MAX / height),
            false => n.min(PANEL_MAX[0]),
        };
        let (tile, scratch) = scratch.split_at_mut(height * width);
        for (batch, row) in
            (0..rows / m).flat_map(|it| (0..m).step_by(height).map(move |row| (it, row)))
        {
            for column in (0..n).step_by(width) {
                let sizes @ [height, _, width] = [height.min(m - row), k, width.min(n - column)];
                let [left, right] = [0, 1].map(|it| Part::of(&self.inputs[it], self.memory, batch));
                let (left, right) = (left.from(row, 0), right.from(0, column));
                let tile = &mut tile[..height * width];
                match is_vector {
                    _ if k == 0 => tile.fill(0.0),
                    true => vector_product(k, left, right, &mut scratch[..height * k], tile),
                    false => matrix_product(sizes, left, right, scratch, tile),
                }
                for (row, lanes) in (batch * m + row..).zip(tile.chunks(width)) {
                    self.finish(row, column..column + width, lanes);
                }
            }
        }
    }
}

fn vector_product(k: usize, left: Part<'_>, right: Part<'_>, x: &mut [f32], into: &mut [f32]) {
    for (row, lanes) in x.chunks_mut(k).enumerate() {
        let walk = [left.from(row, 0).start, left.strides[1]];
        elements::load(left.bytes, left.dtype, walk, lanes);
    }
    let rows = x.len() / k;
    let Part {
        bytes,
        start,
        strides,
        ..
    } = right;
    match right.dtype {
        DType::F16 => vectors::product::<f16>(rows, x, &cast_slice(bytes)[start..], strides, into),
        DType::BF16 => {
            vectors::product::<bf16>(rows, x, &cast_slice(bytes)[start..], strides, into)
        }
        _ => vectors::product::<f32>(rows, x, &cast_slice(bytes)[start..], strides, into),
    }
}

fn matrix_product(
    [m, k, n]: [usize; 3],
    left: Part<'_>,
    right: Part<'_>,
    scratch: &mut [f32],
    into: &mut [f32],
) {
    let is_wide = [left.dtype, right.dtype] == [DType::F32; 2];
    let depth = if is_wide { k } else { PANEL_MAX[1] };
    for done in (0..k).step_by(depth) {
        let (depth, mut scratch) = (depth.min(k - done), &mut *scratch);
        let left = left.from(0, done).widen([m, depth], &mut scratch);
        let right = right.from(done, 0).widen([depth, n], &mut scratch);
        multiply([m, depth, n], [left, right], into, done > 0);
    }
}
