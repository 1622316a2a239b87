//! GPT-2: learned positions, layer norm, and weights stored `[inputs, outputs]`.

use std::num::NonZeroU64;

use anyhow::{Result, ensure};
use serde::Deserialize;
use tensorway::{DType, Tensor};

use super::{Model, Parts, Window};
use crate::weights::Weights;

#[derive(Deserialize)]
pub struct Gpt2 {
    n_layer: u32,
    n_embd: u32,
    n_head: NonZeroU64,
    n_inner: Option<u32>,
    n_positions: u64,
    vocab_size: u64,
    layer_norm_epsilon: f32,
    activation_function: String,
    scale_attn_weights: Option<bool>,
    #[serde(default)]
    scale_attn_by_inverse_layer_idx: bool,
    tie_word_embeddings: Option<bool>,
}

impl Gpt2 {
    pub fn into_model(self) -> Result<Model> {
        let activation = &self.activation_function;
        ensure!(
            activation == "gelu_new",
            "the activation {activation:?} is not supported"
        );
        ensure!(
            self.scale_attn_weights != Some(false) && !self.scale_attn_by_inverse_layer_idx,
            "only the usual scale of attention is supported"
        );
        Ok(Model {
            layers: self.n_layer,
            width: self.width(),
            positions: self.n_positions,
            parts: Box::new(self),
        })
    }

    fn width(&self) -> u64 {
        self.n_embd.into()
    }

    fn norm(&self, weights: &Weights<'_>, name: &str, x: &Tensor) -> Result<Tensor> {
        let get = |part| weights.get(&format!("{name}.{part}"), &[self.width()]);
        Ok(x.layer_norm(&get("weight")?, &get("bias")?, self.layer_norm_epsilon)?)
    }
}

impl Parts for Gpt2 {
    fn embed(&self, weights: &Weights<'_>, window: &Window, tokens: &Tensor) -> Result<Tensor> {
        let words = weights.get("wte.weight", &[self.vocab_size, self.width()])?;
        let positions = weights.get("wpe.weight", &[self.n_positions, self.width()])?;
        let positions = positions.slice(0, window.position, window.length)?;
        Ok((words.gather(0, tokens)?.cast(DType::F32)?).add(&positions.cast(DType::F32)?)?)
    }

    fn layer(
        &self,
        weights: &Weights<'_>,
        window: &mut Window,
        index: u32,
        x: &Tensor,
    ) -> Result<Tensor> {
        let (width, heads) = (self.width(), self.n_head.get());
        let inner = self.n_inner.map_or(4 * width, u64::from);
        let linear = |name, x: &Tensor, shape: [u64; 2]| {
            let weight = weights.get(&format!("h.{index}.{name}.weight"), &shape)?;
            let bias = weights.get(&format!("h.{index}.{name}.bias"), &shape[1..])?;
            anyhow::Ok(x.linear(&weight, &bias)?)
        };
        let normed = self.norm(weights, &format!("h.{index}.ln_1"), x)?;
        let all = linear("attn.c_attn", &normed, [width, 3 * width])?;
        let third =
            |at: u64| window.split(&all.slice(1, at * width, width)?, heads, 1, width / heads);
        let (queries, keys, values) = (third(0)?, third(1)?, third(2)?);
        let mixed = window.attend(&queries, &keys, &values)?;
        let x = x.add(&linear("attn.c_proj", &mixed, [width, width])?)?;

        let normed = self.norm(weights, &format!("h.{index}.ln_2"), &x)?;
        let hidden = linear("mlp.c_fc", &normed, [width, inner])?.gelu_tanh()?;
        Ok(x.add(&linear("mlp.c_proj", &hidden, [inner, width])?)?)
    }

    fn scores(&self, weights: &Weights<'_>, x: &Tensor) -> Result<Tensor> {
        let is_tied = self.tie_word_embeddings != Some(false);
        let name = if is_tied {
            "wte.weight"
        } else {
            "lm_head.weight"
        };
        let words = weights.get(name, &[self.vocab_size, self.width()])?;
        Ok(self.norm(weights, "ln_f", x)?.matmul(&words.transpose()?)?)
    }
}
