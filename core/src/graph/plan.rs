//! What a device runs: steps, one after another, on strided views of buffers.
//!
//! Every step works in the same way. For each element of its output, the [`Kernel`] gives a value,
//! the step's program of [`Instruction`]s computes on that and on the same element of other inputs,
//! and the last instruction's value is stored. So a copy, a cast, a concat, a write into a cache and
//! a chain of arithmetic are all [`Kernel::Map`], and a bias or an activation is a kernel's program.

use core::ops::Range;

use super::{Binary, Reduction, Size, Unary, View, indices};
use crate::DType;

/// The binding that holds all intermediates.
pub const ARENA: u32 = 0;

/// What gives a step's program its [`Operation::Head`]. It reads the first inputs of the step.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[allow(missing_docs)]
pub enum Kernel {
    /// Nothing: the program does all the work.
    #[default]
    Map,
    /// `[.., m, k]` by `[.., k, n]`. Both have the output's batch dimensions, and any float dtype.
    Matmul,
    /// [`Op::Softmax`](super::Op::Softmax) of an input with the output's sizes.
    Softmax { scale: f32, is_causal: bool },
    /// [`Op::Normalize`](super::Op::Normalize) of an input with the output's sizes.
    Normalize { epsilon: f32, is_centered: bool },
    /// [`Op::Rope`](super::Op::Rope) of an input with the output's sizes.
    Rope {
        base: f32,
        is_interleaved: bool,
        position: Size,
    },
    /// Along the last axis of an input that has the output's dimensions and one more.
    Reduce(Reduction),
    /// Both inputs have the output's sizes. The value is `index * stride` elements past that of
    /// the first, where `index` is that of the second. One outside `0..rows` fails the run.
    Gather { rows: Size, stride: u64 },
    /// The back end's op with that number. It reads all inputs and writes the output itself, and
    /// those are all contiguous from the start of their buffers. There is no program.
    Custom(u32),
}

impl Kernel {
    /// What errors and drawings call it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Map => "map",
            Self::Matmul => "matmul",
            Self::Softmax { .. } => "softmax",
            Self::Normalize { .. } => "normalize",
            Self::Rope { .. } => "rope",
            Self::Reduce(reduction) => reduction.name(),
            Self::Gather { .. } => "gather",
            Self::Custom(_) => "custom",
        }
    }

    /// How many of a step's inputs it reads, unless it is custom.
    pub fn inputs(&self) -> usize {
        match self {
            Self::Map | Self::Custom(_) => 0,
            Self::Matmul | Self::Gather { .. } => 2,
            _ => 1,
        }
    }
}

/// What an instruction computes. Operands are the numbers of earlier instructions of its program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Operation {
    /// The kernel's value.
    #[default]
    Head,
    /// The element of that input of the step, which has the output's sizes.
    Load(u32),
    /// The bits of an `f32`, an `i32` or a `u32`.
    Constant(u32),
    /// Of an operand of the instruction's dtype.
    Unary(Unary, u32),
    /// Of operands of the instruction's dtype.
    Binary(Binary, u32, u32),
    /// [`Op::Cast`](super::Op::Cast) from the operand's dtype.
    Cast(u32),
    /// The nearest value that this 16-bit dtype has, with ties to even.
    Round(DType, u32),
}

/// One 32-bit value for each element of a step's output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Instruction {
    /// What it is.
    pub operation: Operation,
    /// `F32`, `I32` or `U32`. Loads widen 16-bit floats, and the store rounds to them.
    pub dtype: DType,
}

impl Default for Instruction {
    fn default() -> Self {
        let (operation, dtype) = (Operation::Head, DType::F32);
        Self { operation, dtype }
    }
}

/// One launch of a kernel. Any dimension may be zero in a run.
///
/// An input has none of the output's bytes, unless it has exactly those, element for element. That
/// can be so for one that the program loads, and for that of a softmax or a normalization.
#[derive(Clone, Debug, Default)]
pub struct Step {
    /// What comes before the program.
    pub kernel: Kernel,
    /// It may be part of a buffer, whose other bytes must stay as they are.
    pub output: View,
    /// Among the plan's views.
    pub inputs: Range<u32>,
    /// Among the plan's instructions.
    pub program: Range<u32>,
    /// The node whose result it writes.
    pub node: u32,
}

/// What a buffer holds when a run starts. This is for whoever binds the memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    /// Anything.
    #[default]
    Fresh,
    /// The tensor of its node, which is an input.
    Input,
    /// Anything, and it can be the memory of that input buffer if nothing else sees that.
    Reuses(u32),
    /// The bytes of that input buffer: its memory if nothing else sees that, or else a copy.
    Updates(u32),
}

/// A range of one of a run's bindings.
#[derive(Clone, Copy, Debug, Default)]
pub struct Buffer {
    /// [`ARENA`], or a binding that this buffer has to itself.
    pub binding: u32,
    /// In bytes. It has the alignment of the runner's terms, and is zero outside the arena.
    pub offset: u64,
    /// At the bounds. Outside the arena, a binding may have only the bytes that its run needs.
    pub bytes: u64,
    /// What it starts with.
    pub origin: Origin,
    /// The first node that it holds.
    pub node: u32,
}

/// A compiled graph.
#[derive(Clone, Copy, Debug, Default)]
pub struct Plan<'a> {
    /// In the order in which they run.
    pub steps: &'a [Step],
    /// The inputs of all steps.
    pub views: &'a [View],
    /// The programs of all steps.
    pub instructions: &'a [Instruction],
    /// What the views are of.
    pub buffers: &'a [Buffer],
    /// The buffer of each of the graph's outputs.
    pub outputs: &'a [u32],
    /// How many bindings a run has, with the arena.
    pub bindings: u32,
    /// The size of the arena.
    pub arena_bytes: u64,
    /// The most bytes of the arena that are live at once, which no placement can beat.
    pub live_bytes: u64,
}

impl<'a> Plan<'a> {
    /// A step's inputs: its kernel's, and then those that its program loads.
    #[inline]
    pub fn inputs(&self, step: &Step) -> &'a [View] {
        &self.views[indices(&step.inputs)]
    }

    /// A step's program.
    #[inline]
    pub fn program(&self, step: &Step) -> &'a [Instruction] {
        &self.instructions[indices(&step.program)]
    }

    /// The buffer that a view is of.
    #[inline]
    pub fn buffer(&self, view: &View) -> &'a Buffer {
        &self.buffers[view.buffer as usize]
    }
}
