//! A chain of elementwise ops on two tensors.

use anyhow::Result;
use tensorway::DType;
use tensorway::graph::Graph;

use crate::{Devices, Look, compare, ours_on_host, theirs_on_host};

/// Each link has five ops, and keeps the values small.
pub fn time(devices: &Devices, links: usize, elements: usize) -> Result<()> {
    let ((x, their_x), (y, their_y)) = (
        devices.random([elements], 1.0)?,
        devices.random([elements], 1.0)?,
    );
    let input = devices
        .flow
        .input(devices.place, DType::F32, &[elements as u64])?;
    let link = |z: tensorway::Tensor, _| z.mul(&y)?.add(0.25)?.abs()?.mul(0.9)?.sub(&y);
    let output = (0..links).try_fold(input.clone(), link)?;
    let mut graph = Graph::builder()
        .inputs([&input])
        .outputs([&output])
        .compile()?;
    let mut ours = |_, look: Look<'_>| {
        let [z] = graph.run([x.clone()], &[])?;
        ours_on_host(&z, look)
    };
    let link = |z, _| {
        let product: burn_tensor::Tensor<1> = z * their_y.clone();
        (product + 0.25).abs() * 0.9 - their_y.clone()
    };
    let mut theirs =
        |_, look: Look<'_>| theirs_on_host((0..links).fold(their_x.clone(), link), look);
    compare(
        &format!("{} ops on {elements} elements", 5 * links),
        4,
        [&mut ours, &mut theirs],
    )
}
