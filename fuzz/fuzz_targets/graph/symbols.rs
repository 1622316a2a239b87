//! What ops mean, on symbols: an element is a hash of all that it was computed from.

use std::hash::{Hash, Hasher};

use tensorway_core::graph::{Graph, Kernel, Op, Operation, Parameters};
use tensorway_core::{DType, Meta};

/// Cheap, and with no comparison for the fuzzer to trace.
struct Mixer(u64);

impl Hasher for Mixer {
    fn write(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&it| self.write_u64(it.into()));
    }

    fn write_u64(&mut self, word: u64) {
        self.0 = ((self.0 ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)).rotate_left(29);
    }

    fn write_usize(&mut self, word: usize) {
        self.write_u64(word as u64);
    }

    fn finish(&self) -> u64 {
        self.0 >> 3 | 1 << 61
    }
}

/// Never zero. The two highest bits are left to [`round`].
fn symbol(parts: impl Hash) -> u64 {
    let mut mixer = Mixer(1);
    parts.hash(&mut mixer);
    mixer.finish()
}

/// What `dtype` can hold of a value. A bit marks the result, so that rounding it again does nothing.
pub fn round(dtype: DType, value: u64) -> u64 {
    let mark = match dtype {
        DType::F16 => 1 << 62,
        DType::BF16 => 1 << 63,
        _ => return value,
    };
    match value & mark {
        0 => symbol(value) | mark,
        _ => value,
    }
}

fn fold(values: impl Iterator<Item = u64>) -> u64 {
    values.fold(1, |sum, value| symbol((sum, value)))
}

pub struct Array {
    sizes: Vec<u64>,
    /// How many 16-bit cells an element takes.
    pub width: usize,
    pub values: Vec<u64>,
}

impl Array {
    pub fn of(meta: &Meta, values: Vec<u64>) -> Self {
        Self {
            sizes: meta.shape().to_vec(),
            width: meta.dtype().bytes() as usize / 2,
            values,
        }
    }

    fn new(meta: &Meta, mut value: impl FnMut(&mut [u64]) -> u64) -> Self {
        let sizes = meta.shape();
        let mut index = vec![0; sizes.len()];
        let values = (0..sizes.iter().product()).map(|mut number: u64| {
            for (place, size) in index.iter_mut().zip(sizes).rev() {
                (*place, number) = (number % size, number / size);
            }
            value(&mut index)
        });
        Self::of(meta, values.collect())
    }

    /// It broadcasts.
    fn at(&self, index: &[u64]) -> u64 {
        let places = index[index.len() - self.sizes.len()..].iter();
        let places = places.zip(&self.sizes);
        self.values[places.fold(0, |sum, (place, size)| sum * size + place % size) as usize]
    }

    /// The elements at `index`, with each place along the axis that is `back` from the last.
    fn line(&self, index: &[u64], back: usize) -> u64 {
        let (mut index, axis) = (index.to_vec(), index.len() - 1 - back);
        fold((0..self.sizes[self.sizes.len() - 1 - back]).map(|place| {
            index[axis] = place;
            self.at(&index)
        }))
    }
}

/// An instruction on the symbols of its operands.
pub fn compute(operation: Operation, dtype: DType, operands: [u64; 2]) -> u64 {
    let [x, y] = operands;
    match operation {
        Operation::Constant(bits) => symbol((bits, dtype)),
        Operation::Unary(function, _) => symbol((function, dtype, x)),
        Operation::Binary(function, ..) => symbol((function, dtype, x, y)),
        Operation::Cast(_) => symbol((dtype, x)),
        Operation::Round(narrow, _) => round(narrow, x),
        Operation::Head | Operation::Load(_) => x,
    }
}

/// What a kernel gives for each element, unless it is a gather.
pub fn head(kernel: Kernel, meta: &Meta, inputs: &[&Array], parameters: &Parameters) -> Array {
    let of_row = |index: &[u64], number: f32, flag: bool| {
        let row = inputs[0].line(index, 0);
        symbol((kernel.name(), number.to_bits(), flag, row, index))
    };
    Array::new(meta, |index| match kernel {
        Kernel::Map | Kernel::Gather { .. } => 0,
        Kernel::Matmul => symbol((inputs[0].line(index, 0), inputs[1].line(index, 1))),
        Kernel::Reduce(it) => symbol((it, inputs[0].line(&[index, &[0][..]].concat(), 0))),
        Kernel::Custom(_) => symbol((index, fold(inputs.iter().flat_map(|it| it.values.clone())))),
        Kernel::Softmax { scale, is_causal } => of_row(index, scale, is_causal),
        Kernel::Normalize {
            epsilon,
            is_centered,
        } => of_row(index, epsilon, is_centered),
        Kernel::Rope {
            base,
            is_interleaved,
            position,
        } => symbol((of_row(index, base, is_interleaved), position.at(parameters))),
    })
}

/// Every node by itself, with no views and no shared memory.
pub fn evaluate(graph: &Graph<'_>, parameters: &Parameters) -> Vec<Array> {
    let mut arrays = Vec::<Array>::new();
    for (number, node) in (0..).zip(graph.nodes) {
        let inputs = Vec::from_iter(graph.inputs(number).iter().map(|&it| &arrays[it as usize]));
        let meta = &node.shape().at(parameters);
        let dtype = match meta.dtype() {
            DType::F16 | DType::BF16 => DType::F32,
            other => other,
        };
        let map = |operation| {
            Array::new(meta, |index| {
                let operands = [0, 1].map(|it| inputs.get(it).map_or(0, |it| it.at(index)));
                compute(operation, dtype, operands)
            })
        };
        let run = |kernel| head(kernel, meta, &inputs, parameters);
        let mut array = match *node.op() {
            Op::Input(_) => Array::new(meta, |index| symbol((number, index))),
            Op::Constant(_, value) => map(Operation::Constant(match dtype {
                DType::F32 => (value as f32).to_bits(),
                _ => value as i64 as u32,
            })),
            Op::Unary(function) => map(Operation::Unary(function, 0)),
            Op::Binary(function) => map(Operation::Binary(function, 0, 0)),
            Op::Cast(_) => map(Operation::Cast(0)),
            Op::Broadcast(_) => map(Operation::Load(0)),
            Op::Matmul => run(Kernel::Matmul),
            Op::Custom(_, number) => run(Kernel::Custom(number)),
            Op::Softmax { scale, is_causal } => run(Kernel::Softmax { scale, is_causal }),
            Op::Normalize {
                epsilon,
                is_centered,
            } => run(Kernel::Normalize {
                epsilon,
                is_centered,
            }),
            Op::Rope {
                base,
                is_interleaved,
                position,
            } => run(Kernel::Rope {
                base,
                is_interleaved,
                position,
            }),
            Op::Reshape(_) => Array::of(meta, inputs[0].values.clone()),
            op => Array::new(meta, |index| pick(op, &inputs, index, parameters)),
        };
        (array.values.iter_mut()).for_each(|it| *it = round(meta.dtype(), *it));
        arrays.push(array);
    }
    arrays
}

/// One element of an op that works along an axis.
fn pick(op: Op, inputs: &[&Array], index: &mut [u64], parameters: &Parameters) -> u64 {
    let first = inputs[0];
    match op {
        Op::Reduce { reduction, axis } => {
            let place = [&index[..axis], &[0], &index[axis..]].concat();
            symbol((reduction, first.line(&place, index.len() - axis)))
        }
        Op::Gather { axis } => {
            let (picked, rest) = index[axis..].split_at(inputs[1].sizes.len());
            let row = inputs[1].at(picked).checked_rem(first.sizes[axis]);
            row.map_or(1, |row| first.at(&[&index[..axis], &[row], rest].concat()))
        }
        Op::Concat { axis } => {
            let mut parts = inputs.iter().skip_while(|part| {
                let rest = index[axis].checked_sub(part.sizes[axis]);
                rest.map(|rest| index[axis] = rest).is_some()
            });
            let part = parts.next().expect("the parts fill the result");
            part.at(index)
        }
        Op::Write { axis, start } => {
            let within = index[axis].checked_sub(start.at(parameters) as u64);
            let Some(within) = within.filter(|&it| it < inputs[1].sizes[axis]) else {
                return first.at(index);
            };
            index[axis] = within;
            inputs[1].at(index)
        }
        Op::Permute(axes) => {
            let mut source = index.to_vec();
            (index.iter().zip(axes)).for_each(|(&place, axis)| source[usize::from(axis)] = place);
            first.at(&source)
        }
        Op::Slice { axis, start, .. } => {
            index[axis] += start.at(parameters) as u64;
            first.at(index)
        }
        _ => unreachable!("no other op has an axis"),
    }
}
