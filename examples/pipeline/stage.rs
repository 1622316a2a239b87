//! One process's share of the model, as a compiled graph.

use std::fmt;
use std::ops::Range;

use anyhow::{Result, ensure};
use tensorway::flow::{Meta, Place};
use tensorway::graph::{Graph, Report, parameter, sizes};
use tensorway::{DType, Flow, Tensor};

use crate::files::Files;
use crate::model::{Model, Window};
use crate::weights::Weights;

/// The most tokens of one run. A longer prompt takes several.
pub const CHUNK_TOKENS: u32 = 128;

pub struct Stage {
    pub place: Place,
    graph: Graph,
    layers: Range<u32>,
    /// What it takes for one token.
    input: Meta,
    /// How many tokens it has seen.
    position: u32,
}

pub fn check_count(stages: u32, model: &Model) -> Result<()> {
    let layers = model.layers;
    ensure!(
        stages <= layers,
        "{stages} stages cannot share {layers} layers"
    );
    Ok(())
}

impl Stage {
    /// The first stage takes tokens, and the last gives the likeliest next one. Activations go between.
    pub fn compile(
        flow: &Flow,
        place: Place,
        files: &Files,
        [rank, ranks]: [u32; 2],
        context: u32,
    ) -> Result<Self> {
        let Model {
            layers,
            width,
            parts,
            ..
        } = &files.model;
        check_count(ranks, &files.model)?;
        let border = |rank: u32| (u64::from(*layers) * u64::from(rank) / u64::from(ranks)) as u32;
        let layers = border(rank)..border(rank + 1);
        let mut window = Window {
            position: parameter(0, context)?,
            length: parameter(1, CHUNK_TOKENS.min(context))?,
            context,
            caches: Vec::new(),
        };
        let (input, one) = match rank {
            0 => (
                flow.input(place, DType::U32, &[window.length])?,
                Meta::vector(DType::U32, 1),
            ),
            _ => (
                flow.input(place, DType::F32, &sizes![window.length, *width])?,
                Meta::new(DType::F32, &[1, *width])?,
            ),
        };
        let output = Weights::lend(&files.weights, flow, place, |weights| {
            let mut x = input.clone();
            if rank == 0 {
                x = parts.embed(weights, &window, &x)?;
            }
            for index in layers.clone() {
                x = parts.layer(weights, &mut window, index, &x)?;
            }
            if rank + 1 == ranks {
                x = parts
                    .scores(weights, &x.slice(0, window.length - 1, 1)?)?
                    .argmax(1)?;
            }
            Ok(x)
        })?;
        let mut builder = Graph::builder().inputs([&input]).outputs([&output]);
        for (before, after) in window.caches {
            builder = builder.state(&before, &after);
        }
        let graph = builder.compile()?;
        // The host's copies of weights that have gone to a device.
        flow.trim();
        Ok(Self {
            place,
            graph,
            layers,
            input: one,
            position: 0,
        })
    }

    /// Its output for the next tokens. The input need not have landed, only its envelope.
    pub fn run(&mut self, input: Tensor) -> Result<Tensor> {
        let length = input
            .meta()?
            .shape()
            .first()
            .map_or(Ok(0), |&it| it.try_into())?;
        let [output] = self.graph.run([input], &[self.position, length])?;
        self.position += length;
        Ok(output)
    }

    /// Times each kernel on one token.
    pub fn profile(&mut self, flow: &Flow) -> Result<Report> {
        let input = flow.full(self.place, self.input.dtype(), self.input.shape(), 0.0)?;
        Ok(self.graph.profile([input], &[self.position, 1])?)
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (memory, Range { start, end }) = (self.graph.memory(), &self.layers);
        write!(
            f,
            "layers {start} to {} in {} kernels, with {} bytes planned for a peak of {} live",
            end - 1,
            self.graph.steps(),
            memory.planned_bytes,
            memory.live_bytes
        )
    }
}
