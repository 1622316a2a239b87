//! Makes random graphs, with what each node must be and how far rounding could take it from that.

use fastrand::Rng;
use tensorway::DType::{self, BF16, F16, F32, I32, U32};
use tensorway::flow::Place;
use tensorway::graph::{Binary, Op, Reduction, Shape, Size, Unary, parameter};
use tensorway::{Flow, Tensor};

use crate::array::{precision, stored};
use crate::reference::{apply, is_integer};
use crate::{Array, Outcome};

pub const RUNS: usize = 2;
/// For each run the reference is computed once as it is, and then again with noise in every op.
const COPIES: usize = 4;
const DTYPES: [DType; 10] = [F32, F32, F32, F32, F32, F32, F16, BF16, I32, U32];

pub struct Node {
    pub op: Op,
    pub inputs: Vec<usize>,
    pub shape: Shape,
    tensor: Tensor,
    /// Whether no rounding has touched it, so that a function with a jump may read it.
    is_exact: bool,
    arrays: Vec<Array>,
}

impl Node {
    pub fn expected(&self, run: usize) -> &Array {
        &self.arrays[run * COPIES]
    }

    /// How far the noise has moved any element.
    pub fn spread(&self, run: usize) -> f64 {
        let noisy = self.arrays[run * COPIES..][..COPIES].iter();
        let pairs = noisy.flat_map(|it| it.values.iter().zip(&self.expected(run).values));
        pairs.map(|(x, y)| (x - y).abs()).fold(0.0, f64::max)
    }
}

pub struct Generator<'a> {
    pub nodes: Vec<Node>,
    pub parameters: [[u32; 4]; RUNS],
    pub rng: Rng,
    flow: &'a Flow,
    place: Place,
    /// A length and a position.
    varying: [Size; 2],
}

impl<'a> Generator<'a> {
    pub fn new(flow: &'a Flow, place: Place, seed: u64, has_parameters: bool) -> Outcome<Self> {
        let mut rng = Rng::with_seed(seed);
        let mut generator = Self {
            nodes: Vec::new(),
            parameters: [1, 0].map(|least| [rng.u32(least..5), rng.u32(..3), 0, 0]),
            rng,
            flow,
            place,
            varying: match has_parameters {
                true => [parameter(0, 4)?, parameter(1, 2)?],
                false => [3.into(), 1.into()],
            },
        };
        while generator.nodes.is_empty() {
            let mut sizes =
                Vec::from_iter((0..generator.rng.usize(1..4)).map(|_| generator.fixed()));
            sizes.insert(0, generator.varying[0]);
            generator.leaf(F32, &sizes[usize::from(seed.is_multiple_of(3))..]);
        }
        for _ in 0..generator.rng.usize(5..60) {
            let count = generator.nodes.len();
            if generator.grow().is_none() {
                generator.nodes.truncate(count);
            }
        }
        Ok(generator)
    }

    fn fixed(&mut self) -> Size {
        self.pick(&[1, 2, 2, 3, 4, 6, 8, 18]).into()
    }

    fn pick<T: Copy>(&mut self, all: &[T]) -> T {
        all[self.rng.usize(..all.len())]
    }

    fn shape(&self, dtype: DType, sizes: &[Size]) -> Option<Shape> {
        Shape::scalar(dtype, self.place).with_sizes(sizes.iter().copied())
    }

    /// An input with these sizes, permuted from one whose outermost dimension is that which varies.
    fn leaf(&mut self, dtype: DType, sizes: &[Size]) -> Option<usize> {
        let (mut sizes, mut axes) = (sizes.to_vec(), [0, 1, 2, 3, 4, 5, 6, 7]);
        let varying = sizes.iter().position(|it| !it.is_fixed());
        let axis = varying.unwrap_or(self.rng.usize(..sizes.len().max(1)));
        if axis > 0 {
            sizes.swap(0, axis);
            axes.swap(0, axis);
        }
        let input = self.add(Op::Input(self.shape(dtype, &sizes)?), &[])?;
        if axis > 0 {
            self.add(Op::Permute(axes), &[input])
        } else {
            Some(input)
        }
    }

    /// An earlier node of that shape, or else a new one.
    fn partner(&mut self, dtype: DType, sizes: &[Size]) -> Option<usize> {
        let shape = self.shape(dtype, sizes)?;
        let like =
            Vec::from_iter((0..self.nodes.len()).filter(|&it| self.nodes[it].shape == shape));
        match self.rng.u8(..6) {
            0 => {
                let value = self.pick(&[1.0, 2.0, 0.3]);
                self.add(Op::Constant(shape, value), &[])
            }
            1..5 if !like.is_empty() => Some(self.pick(&like)),
            _ => self.leaf(dtype, sizes),
        }
    }

    fn grow(&mut self) -> Option<usize> {
        let count = self.nodes.len();
        let x = if self.rng.u8(..4) == 0 {
            self.rng.usize(..count)
        } else {
            count - 1
        };
        let shape = self.nodes[x].shape;
        let (mut sizes, rank, dtype) = (shape.sizes().to_vec(), shape.rank(), shape.dtype);
        let (axis, flag, fixed) = (self.rng.usize(..rank.max(1)), self.rng.bool(), self.fixed());
        let start = self.pick(&[0.into(), 1.into(), self.varying[1]]);
        let length = self.pick(&[1.into(), 2.into(), self.varying[0]]);
        let (op, other) = match self.rng.u8(..28) {
            0..5 => (Op::Unary(self.pick(&Unary::ALL)), None),
            5..12 => {
                if flag {
                    *sizes.get_mut(axis)? = 1.into();
                    sizes.drain(..self.rng.usize(..=rank));
                }
                let (op, y) = (
                    Op::Binary(self.pick(&Binary::ALL)),
                    self.partner(dtype, &sizes)?,
                );
                let inputs = self.pick(&[[x, y], [y, x]]);
                return self.add(op, &inputs);
            }
            12 => (Op::Cast(self.pick(&DTYPES[4..])), None),
            13 | 14 => {
                let batch = &sizes[self.rng.usize(..=rank.checked_sub(2)?)..rank - 2];
                let (sizes, dtype) = (
                    [batch, &[sizes[rank - 1], fixed]].concat(),
                    self.pick(&DTYPES[..8]),
                );
                (Op::Matmul, Some(self.partner(dtype, &sizes)?))
            }
            15 => (
                Op::Softmax {
                    scale: self.pick(&[1.0, -0.5]),
                    is_causal: flag,
                },
                None,
            ),
            16 => (
                Op::Normalize {
                    epsilon: 0.01,
                    is_centered: flag,
                },
                None,
            ),
            17 => (
                Op::Rope {
                    base: 100.0,
                    is_interleaved: flag,
                    position: start,
                },
                None,
            ),
            18 => {
                use Reduction::*;
                (
                    Op::Reduce {
                        reduction: self.pick(&[Sum, Mean, Max, ArgMax]),
                        axis,
                    },
                    None,
                )
            }
            19 => {
                let rank = self.rng.usize(..3);
                (
                    Op::Gather { axis },
                    Some(self.partner(U32, &[length, 2.into()][..rank])?),
                )
            }
            20..23 => {
                *sizes.get_mut(axis)? = length;
                let op = self.pick(&[Op::Concat { axis }, Op::Write { axis, start }]);
                let part = self.partner(dtype, &sizes)?;
                (
                    op,
                    Some(
                        self.add(Op::Unary(Unary::Abs), &[part])
                            .filter(|_| flag)
                            .unwrap_or(part),
                    ),
                )
            }
            23 | 24 => {
                let size = *sizes.get(axis)?;
                let (count, parts) = match sizes.get(axis + 1) {
                    Some(next) if flag => (2, vec![(size.bound() * next.bound()).into()]),
                    _ if size.is_fixed() => (1, vec![2.into(), (size.bound() / 2).into()]),
                    _ => (1, vec![1.into(), size]),
                };
                sizes.splice(axis..axis + count, parts);
                (Op::Reshape(self.shape(dtype, &sizes)?), None)
            }
            25 => {
                let mut axes = [0, 1, 2, 3, 4, 5, 6, 7];
                self.rng.shuffle(&mut axes[..rank]);
                (Op::Permute(axes), None)
            }
            26 => (
                Op::Slice {
                    axis,
                    start,
                    length,
                },
                None,
            ),
            _ => {
                sizes.insert(0, length);
                (Op::Broadcast(self.shape(dtype, &sizes)?), None)
            }
        };
        self.add(op, &Vec::from_iter([x].into_iter().chain(other)))
    }

    /// Adds a node, unless it is refused, out of range, too large or too sensitive to rounding.
    fn add(&mut self, op: Op, inputs: &[usize]) -> Option<usize> {
        let sources = Vec::from_iter(inputs.iter().map(|&it| &self.nodes[it]));
        let tensors = Vec::from_iter(sources.iter().map(|it| &it.tensor));
        let tensor = self.flow.record(op, &tensors).ok()?;
        let (shape, reads_exact) = (tensor.shape().ok()?, sources.iter().all(|it| it.is_exact));
        let jumps = matches!(
            op,
            Op::Unary(Unary::Floor) | Op::Binary(Binary::Less | Binary::Equal)
        );
        let jumps = jumps || is_integer(shape.dtype);
        ((reads_exact || !jumps) && shape.bound().elements() < 600).then_some(())?;
        let moves = matches!(
            op,
            Op::Input(_)
                | Op::Constant(..)
                | Op::Gather { .. }
                | Op::Concat { .. }
                | Op::Write { .. }
        );
        let rounds = !(jumps || moves || op.is_view());
        let mut arrays = Vec::<Array>::new();
        for copy in 0..RUNS * COPIES {
            let (parameters, is_noisy) = (&self.parameters[copy / COPIES], copy % COPIES > 0);
            let inputs = Vec::from_iter(sources.iter().map(|it| &it.arrays[copy]));
            let sizes = Vec::from_iter(shape.sizes().iter().map(|it| it.at(parameters) as usize));
            let mut array = match op {
                Op::Input(_) if is_noisy => arrays[copy - 1].clone(),
                Op::Input(_) => Array::random(shape.dtype, &sizes, &mut self.rng),
                _ => apply(op, &inputs, parameters)?,
            };
            // A negative number has a power only if rounding leaves the exponent whole.
            let is_power = matches!(op, Op::Binary(Binary::Pow));
            (!is_power || inputs[0].values.iter().all(|&it| it > 0.0)).then_some(())?;
            for value in array.values.iter_mut().filter(|_| is_noisy && rounds) {
                let noise = precision(shape.dtype) * value.abs() + precision(F32);
                *value = stored(*value + if self.rng.bool() { noise } else { -noise }, F32);
            }
            array.values.iter().all(|it| it.abs() < 1e3).then_some(())?;
            arrays.push(array);
        }
        let node = Node {
            op,
            inputs: inputs.to_vec(),
            shape,
            tensor,
            is_exact: reads_exact && !rounds,
            arrays,
        };
        (0..RUNS).all(|run| node.spread(run) < 0.05).then_some(())?;
        self.nodes.push(node);
        Some(self.nodes.len() - 1)
    }
}
