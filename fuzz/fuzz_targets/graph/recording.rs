//! Draws ops that are likely to suit their inputs, and keeps those that do.

use tensorway_core::graph::{Binary, Graph, Node, Op, Parameters, Reduction, Shape, Size, Unary};
use tensorway_core::{DType, Meta, Place};
use tensorway_simulator::Choices;

const NODES_MAX: usize = 48;
const ELEMENTS_MAX: u64 = 128;
const PARAMETER_MAX: u32 = 3;

#[derive(Default)]
pub struct Recording {
    /// Every node is within its bounds with these.
    pub parameters: Parameters,
    nodes: Vec<Node>,
    edges: Vec<u32>,
    edge_ends: Vec<u32>,
    outputs: Vec<u32>,
}

impl Recording {
    pub fn draw(input: &mut Choices) -> Self {
        let mut recording = Self {
            parameters: [(); _].map(|()| input.below(PARAMETER_MAX as usize + 2) as u32),
            ..Self::default()
        };
        let first = Meta::new(DType::F32, &[2, 4]).expect("it has few dimensions");
        recording.add(Op::Input(first.into()), &[]);
        while !input.is_spent() && recording.nodes.len() < NODES_MAX {
            if let Some(node) = recording.grow(input).filter(|_| input.one_in(8)) {
                recording.outputs.push(node);
            }
        }
        let last = recording.nodes.len() as u32 - 1;
        if !recording.outputs.contains(&last) {
            recording.outputs.push(last);
        }
        recording
    }

    pub fn graph(&self) -> Graph<'_> {
        Graph {
            nodes: &self.nodes,
            edges: &self.edges,
            edge_ends: &self.edge_ends,
            outputs: &self.outputs,
        }
    }

    /// Counts back from the last, so that small numbers make chains.
    fn earlier(&self, input: &mut Choices) -> u32 {
        (self.nodes.len() - 1 - input.below(self.nodes.len())) as u32
    }

    fn grow(&mut self, input: &mut Choices) -> Option<u32> {
        let [x, y] = [(); 2].map(|()| self.earlier(input));
        let like = *self.nodes[x as usize].shape();
        let (axis, flag) = (input.below(4), input.one_in(2));
        let op = match input.below(18) {
            0 => return self.add(Op::Input(shape(&like, input)?), &[]),
            1 => {
                let value = input.pick(&[1.0, -2.0, 0.5]);
                return self.add(Op::Constant(shape(&like, input)?, value), &[]);
            }
            2 => return self.add(Op::Binary(input.pick(&Binary::ALL)), &[x, y]),
            3 => return self.add(Op::Matmul, &[x, y]),
            4 => return self.add(Op::Gather { axis }, &[x, y]),
            5 => return self.add(Op::Custom(shape(&like, input)?, 7), &[x, y][..axis % 3]),
            6 => return self.add(Op::Concat { axis }, &[x, y, x][..input.below(4)]),
            7 => {
                let start = size(input);
                return self.add(Op::Write { axis, start }, &[x, y]);
            }
            8 => Op::Unary(input.pick(&Unary::ALL)),
            9 => Op::Cast(input.pick(&DType::ALL)),
            10 => Op::Softmax {
                scale: 0.5 + axis as f32,
                is_causal: flag,
            },
            11 => Op::Normalize {
                epsilon: 0.5 + axis as f32,
                is_centered: flag,
            },
            12 => Op::Rope {
                base: input.pick(&[100.0, 0.0]),
                is_interleaved: flag,
                position: size(input),
            },
            13 => {
                use Reduction::*;
                let reduction = input.pick(&[Sum, Mean, Max, ArgMax]);
                Op::Reduce { reduction, axis }
            }
            14 => Op::Reshape(shape(&like, input)?),
            15 => {
                let mut axes = std::array::from_fn(|axis| axis as u8);
                axes.swap(axis, input.below(4));
                Op::Permute(axes)
            }
            16 => Op::Slice {
                axis,
                start: size(input),
                length: size(input),
            },
            _ => Op::Broadcast(shape(&like, input)?),
        };
        self.add(op, &[x])
    }

    fn add(&mut self, op: Op, inputs: &[u32]) -> Option<u32> {
        let shapes = Vec::from_iter(inputs.iter().map(|&it| *self.nodes[it as usize].shape()));
        let names_op = |error: &dyn ToString| assert!(error.to_string().starts_with(op.name()));
        let node = Node::new(op, &shapes).map_err(|it| names_op(&it)).ok()?;
        let bounds = node.shape().sizes().iter().map(|it| it.bound().max(1));
        (bounds.product::<u64>() <= ELEMENTS_MAX).then_some(())?;
        self.nodes.push(node);
        self.edges.extend(inputs);
        self.edge_ends.push(self.edges.len() as u32);
        // Those that the op does not name are zero in a real run.
        let mut named = self.parameters;
        let count = self.nodes.iter().map(|it| it.op().parameters()).max()?;
        named[count..].fill(0);
        let checked = self.graph().check(&self.parameters);
        assert_eq!(checked, self.graph().check(&named));
        if let Err(error) = checked {
            names_op(&error);
            self.nodes.pop();
            self.edge_ends.pop();
            self.edges.truncate(self.edges.len() - inputs.len());
            return None;
        }
        Some(self.nodes.len() as u32 - 1)
    }
}

fn size(input: &mut Choices) -> Size {
    let parameter = |index| Size::parameter(index, PARAMETER_MAX).expect("it is one of the first");
    match input.below(16) {
        fixed @ 0..9 => Size::from(fixed as u64),
        9 | 10 => parameter(0),
        11 => parameter(1),
        12 => parameter(0) + parameter(input.below(4)),
        13 => parameter(0) + 1,
        14 => parameter(1) - 1,
        _ => Size::from(u64::MAX >> input.below(64)),
    }
}

/// The shape `like`, with some changes.
fn shape(like: &Shape, input: &mut Choices) -> Option<Shape> {
    let (mut like, mut sizes) = (*like, like.sizes().to_vec());
    for _ in 0..input.below(4) {
        let axis = input.below(sizes.len() + 1);
        match input.below(8) {
            0 => like.dtype = input.pick(&DType::ALL),
            1 => like.place = Place(input.below(2) as u8),
            2 | 3 => sizes.insert(axis, size(input)),
            _ if axis == sizes.len() => {}
            4 | 5 => sizes[axis] = size(input),
            _ => _ = sizes.remove(axis),
        }
    }
    like.with_sizes(sizes)
}
