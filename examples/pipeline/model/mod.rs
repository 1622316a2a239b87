//! What the two families of models have in common.

mod gpt2;
mod llama;

use anyhow::{Result, ensure};
use serde::Deserialize;
use tensorway::graph::{Size, sizes};
use tensorway::{DType, Tensor};

use crate::weights::Weights;

/// A model's dimensions, and how its parts are recorded.
pub struct Model {
    pub layers: u32,
    pub width: u64,
    /// The most tokens of a text.
    pub positions: u64,
    pub parts: Box<dyn Parts>,
}

/// Activations are `f32[tokens, width]`, whatever the weights are stored as.
pub trait Parts {
    fn embed(&self, weights: &Weights<'_>, window: &Window, tokens: &Tensor) -> Result<Tensor>;
    fn layer(
        &self,
        weights: &Weights<'_>,
        window: &mut Window,
        index: u32,
        x: &Tensor,
    ) -> Result<Tensor>;
    /// A score for each token of the vocabulary.
    fn scores(&self, weights: &Weights<'_>, x: &Tensor) -> Result<Tensor>;
}

/// Read apart from the rest, since the errors of a tagged enum do not say where they are.
#[derive(Deserialize)]
struct Kind {
    model_type: Family,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Family {
    Gpt2,
    Llama,
}

impl Model {
    /// Reads a config.json.
    pub fn parse(config: &str) -> Result<Self> {
        let model = match serde_json::from_str::<Kind>(config)?.model_type {
            Family::Gpt2 => serde_json::from_str::<gpt2::Gpt2>(config)?.into_model()?,
            Family::Llama => serde_json::from_str::<llama::Llama>(config)?.into_model()?,
        };
        ensure!(model.layers > 0, "the model has no layers");
        Ok(model)
    }
}

/// The tokens of one run, and the caches of those before them.
pub struct Window {
    pub position: Size,
    pub length: Size,
    /// How many tokens a cache holds.
    pub context: u32,
    /// Each cache before and after a run.
    pub caches: Vec<(Tensor, Tensor)>,
}

impl Window {
    /// Turns `[tokens, groups * heads * width]` into `[groups, heads, tokens, width]`.
    fn split(&self, x: &Tensor, groups: u64, heads: u64, width: u64) -> Result<Tensor> {
        Ok(x.reshape(&sizes![self.length, groups, heads, width])?
            .permute(&[1, 2, 0, 3])?)
    }

    /// Adds keys or values to a new cache, and gives all so far.
    fn remember(&mut self, new: &Tensor) -> Result<Tensor> {
        let shape = new.meta()?;
        let whole = [shape.shape()[0], 1, self.context.into(), shape.shape()[3]];
        let before = new.flow().full(shape.place(), DType::F32, &whole, 0.0)?;
        let after = before.write(2, self.position, new)?;
        let all = after.slice(2, 0, self.position + self.length)?;
        self.caches.push((before, after));
        Ok(all)
    }

    /// Causal attention of [split](Self::split) tensors. The heads of a group share keys and values.
    fn attend(&mut self, queries: &Tensor, keys: &Tensor, values: &Tensor) -> Result<Tensor> {
        let (keys, values, shape) = (
            self.remember(keys)?,
            self.remember(values)?,
            queries.meta()?,
        );
        let [groups, heads, width] = [0, 1, 3].map(|axis| shape.shape()[axis]);
        let scores = queries.matmul(&keys.transpose()?)?;
        let mixed = scores
            .causal_softmax((width as f32).sqrt().recip())?
            .matmul(&values)?;
        Ok(mixed
            .permute(&[2, 0, 1, 3])?
            .reshape(&sizes![self.length, groups * heads * width])?)
    }
}
