//! Arithmetic on [`Tensor`](crate::Tensor)s, which is recorded, fused, planned and run as one op.
//!
//! ```
//! use tensorway::Flow;
//!
//! let flow = Flow::new()?;
//! let x = flow.tensor(&[1, 2], &[1.0_f32, 2.0])?;
//! let weight = flow.tensor(&[2, 2], &[1.0_f32, -1.0, 1.0, -1.0])?;
//! let y = x.matmul(&weight)?.add(1.0)?.relu()?;
//! assert_eq!(y.as_slice::<f32>()?, [4.0, 0.0]);
//! # Ok::<(), tensorway::flow::Failure>(())
//! ```
//!
//! A wait, an op or a send resolves a lazy tensor. A [`Graph`] is compiled once, and run many times.

mod backend;
mod compiled;
#[allow(unsafe_code)]
mod cpu;
mod elementwise;
mod held;
mod inspect;
mod launch;
mod lazy;
mod ops;
mod program;
mod recording;
mod views;
#[cfg(feature = "wgpu")]
mod wgpu;

pub(crate) use backend::Backends;
pub use backend::{Backend, Binding};
pub use compiled::{Builder, Footprint, Graph};
pub use elementwise::Operand;
pub use inspect::{Report, StepReport};
pub use tensorway_core::graph::{
    Binary, GraphError, Op, Options, PARAMETERS_MAX, Reduction, Runner, Shape, Size, Unary,
};
pub use tensorway_cpu::CpuOp;
#[cfg(feature = "wgpu")]
pub use tensorway_wgpu::graph::{GraphCounters, Tuning, WgpuRunner, WgslOp};

use crate::flow::Failure;
pub use crate::sizes;

/// Parameter `index` of a [run](Graph::run), as a length or a position of at most `bound`.
pub fn parameter(index: usize, bound: u32) -> Result<Size, Failure> {
    let beyond = || format!("there is no parameter {index}: a graph has {PARAMETERS_MAX}").into();
    Size::parameter(index, bound).ok_or_else(beyond)
}

/// An array of [`Size`]s, from any mixture of those and numbers.
#[macro_export]
#[doc(hidden)]
macro_rules! sizes {
    () => { [$crate::graph::Size::from(0); 0] };
    ($($size:expr),+ $(,)?) => { [$($crate::graph::Size::from($size)),+] };
}

impl From<GraphError> for Failure {
    fn from(error: GraphError) -> Self {
        Self::new(error)
    }
}
