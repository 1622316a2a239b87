//! One token through a GPT-2 block with a KV cache, at positions after a hundred earlier tokens.

use anyhow::Result;
use burn_tensor::Tensor as Theirs;
use burn_tensor::activation::{gelu_approximate, softmax};
use burn_tensor::module::{layer_norm, linear};
use tensorway::graph::{Graph, parameter};
use tensorway::{DType, Tensor};

use crate::{Devices, Look, compare, ours_on_host, theirs_on_host};

const HEAD: usize = 64;
const CONTEXT: usize = 128;
const EARLIER: usize = 100;
const POSITIONS: usize = 8;
const EPSILON: f32 = 1e-5;

struct Block<Matrix, Vector, Cache> {
    /// Queries with keys and values, the projection, and the two of the feed-forward network.
    linears: Vec<(Matrix, Vector)>,
    norms: Vec<(Vector, Vector)>,
    caches: Vec<Cache>,
}

pub fn time(devices: &Devices, width: usize) -> Result<()> {
    let mut ours = Block {
        linears: vec![],
        norms: vec![],
        caches: vec![],
    };
    let mut theirs = Block {
        linears: vec![],
        norms: vec![],
        caches: vec![],
    };
    for [rows, columns] in [[1, 3], [1, 1], [1, 4], [4, 1]].map(|it| it.map(|it| it * width)) {
        let (weight, bias) = (
            devices.random([rows, columns], 0.05)?,
            devices.random([columns], 0.1)?,
        );
        ours.linears.push((weight.0, bias.0));
        theirs.linears.push((weight.1, bias.1));
    }
    for _ in 0..2 {
        let (weight, bias) = (devices.random([width], 1.0)?, devices.random([width], 0.1)?);
        let cache = devices.random([width / HEAD, CONTEXT, HEAD], 1.0)?;
        ours.norms.push((weight.0, bias.0));
        theirs.norms.push((weight.1, bias.1));
        ours.caches.push(cache.0);
        theirs.caches.push(cache.1);
    }
    let (x, their_x) = devices.random([1, width], 1.0)?;
    let mut graph = ours.compile(devices, width as u64)?;
    let mut ours = |number, look: Look<'_>| {
        let [y] = graph.run([x.clone()], &[(EARLIER + number) as u32])?;
        ours_on_host(&y, look)
    };
    let mut theirs = |number, look: Look<'_>| {
        theirs_on_host(theirs.step(their_x.clone(), EARLIER + number), look)
    };
    compare(
        &format!("A block of width {width}"),
        POSITIONS,
        [&mut ours, &mut theirs],
    )
}

impl Block<Tensor, Tensor, Tensor> {
    fn compile(self, devices: &Devices, width: u64) -> Result<Graph> {
        let (head, position) = (HEAD as u64, parameter(0, CONTEXT as u32 - 1)?);
        let linear = |at: usize, x: &Tensor| x.linear(&self.linears[at].0, &self.linears[at].1);
        let norm =
            |at: usize, x: &Tensor| x.layer_norm(&self.norms[at].0, &self.norms[at].1, EPSILON);
        let input = devices.flow.input(devices.place, DType::F32, &[1, width])?;
        let all = linear(0, &norm(0, &input)?)?;
        let third = |at: u64| {
            all.slice(1, at * width, width)?
                .reshape(&[width / head, 1, head])
        };
        let keys = self.caches[0].write(1, position, &third(1)?)?;
        let values = self.caches[1].write(1, position, &third(2)?)?;
        let scores = third(0)?.matmul(&keys.slice(1, 0, position + 1)?.transpose()?)?;
        let mixed = scores
            .softmax((HEAD as f32).sqrt().recip())?
            .matmul(&values.slice(1, 0, position + 1)?)?;
        let x = input.add(&linear(1, &mixed.reshape(&[1, width])?)?)?;
        let y = x.add(&linear(3, &linear(2, &norm(1, &x)?)?.gelu_tanh()?)?)?;
        let builder = Graph::builder().inputs([&input]).outputs([&y]);
        Ok(builder
            .state(&self.caches[0], &keys)
            .state(&self.caches[1], &values)
            .compile()?)
    }
}

impl Block<Theirs<2>, Theirs<1>, Theirs<3>> {
    fn step(&mut self, input: Theirs<2>, position: usize) -> Theirs<2> {
        let width = input.dims()[1];
        let heads = width / HEAD;
        let linear = |at: usize, x| {
            linear(
                x,
                self.linears[at].0.clone(),
                Some(self.linears[at].1.clone()),
            )
        };
        let norm = |at: usize, x| {
            layer_norm(
                x,
                self.norms[at].0.clone(),
                Some(self.norms[at].1.clone()),
                EPSILON.into(),
            )
        };
        let all: Theirs<2> = linear(0, norm(0, input.clone()));
        let third = |at: usize| {
            all.clone()
                .narrow(1, at * width, width)
                .reshape([heads, 1, HEAD])
        };
        // Each cache is moved, so that burn can write it in place.
        let row = [0..heads, position..position + 1, 0..HEAD];
        let written = self
            .caches
            .drain(..)
            .zip(1..)
            .map(|(it, at)| it.slice_assign(row.clone(), third(at)));
        self.caches = written.collect();
        let seen = |at: usize| self.caches[at].clone().narrow(1, 0, position + 1);
        let scores = third(0).matmul(seen(0).transpose()) / (HEAD as f32).sqrt();
        let mixed = softmax(scores, 2).matmul(seen(1));
        let x = input + linear(1, mixed.reshape([1, width]));
        x.clone() + linear(3, gelu_approximate(linear(2, norm(1, x))))
    }
}
