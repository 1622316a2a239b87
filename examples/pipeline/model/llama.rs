//! Llama: rotary positions, RMS norm, grouped queries, and weights stored `[outputs, inputs]`.

use std::num::NonZeroU32;

use anyhow::{Result, ensure};
use serde::Deserialize;
use tensorway::{DType, Tensor};

use super::{Model, Parts, Window};
use crate::weights::Weights;

const EMBEDDING: &str = "embed_tokens.weight";

#[derive(Deserialize)]
pub struct Llama {
    num_hidden_layers: u32,
    hidden_size: u64,
    intermediate_size: u64,
    num_attention_heads: NonZeroU32,
    num_key_value_heads: Option<NonZeroU32>,
    head_dim: Option<u32>,
    max_position_embeddings: u64,
    vocab_size: u64,
    rms_norm_eps: f32,
    hidden_act: String,
    rope_theta: Option<f32>,
    rope_scaling: Option<Rope>,
    rope_parameters: Option<Rope>,
    #[serde(default)]
    attention_bias: bool,
    #[serde(default)]
    mlp_bias: bool,
    #[serde(default)]
    tie_word_embeddings: bool,
}

#[derive(Deserialize)]
struct Rope {
    rope_type: Option<String>,
    rope_theta: Option<f32>,
}

impl Llama {
    pub fn into_model(mut self) -> Result<Model> {
        let activation = &self.hidden_act;
        ensure!(
            activation == "silu",
            "the activation {activation:?} is not supported"
        );
        ensure!(
            !self.attention_bias && !self.mlp_bias,
            "biases are not supported"
        );
        for rope in self.rope_scaling.iter().chain(&self.rope_parameters) {
            ensure!(
                rope.rope_type.as_deref() == Some("default"),
                "scaled RoPE is not supported"
            );
            self.rope_theta = rope.rope_theta.or(self.rope_theta);
        }
        Ok(Model {
            layers: self.num_hidden_layers,
            width: self.hidden_size,
            positions: self.max_position_embeddings,
            parts: Box::new(self),
        })
    }

    fn norm(&self, weights: &Weights<'_>, name: &str, x: &Tensor) -> Result<Tensor> {
        let weight = weights.get(&format!("{name}.weight"), &[self.hidden_size])?;
        Ok(x.rms_norm(&weight, self.rms_norm_eps)?)
    }
}

impl Parts for Llama {
    fn embed(&self, weights: &Weights<'_>, _: &Window, tokens: &Tensor) -> Result<Tensor> {
        let words = weights.get(EMBEDDING, &[self.vocab_size, self.hidden_size])?;
        Ok(words.gather(0, tokens)?.cast(DType::F32)?)
    }

    fn layer(
        &self,
        weights: &Weights<'_>,
        window: &mut Window,
        index: u32,
        x: &Tensor,
    ) -> Result<Tensor> {
        let (width, inner) = (self.hidden_size, self.intermediate_size);
        let heads = u64::from(self.num_attention_heads.get());
        let groups = self.num_key_value_heads.map_or(heads, |it| it.get().into());
        let head = self.head_dim.map_or(width / heads, u64::from);
        let linear = |name, x: &Tensor, shape: [u64; 2]| {
            let weight = weights.get(&format!("layers.{index}.{name}.weight"), &shape)?;
            anyhow::Ok(x.matmul(&weight.transpose()?)?)
        };
        let normed = self.norm(weights, &format!("layers.{index}.input_layernorm"), x)?;
        let project = |name, heads: u64| {
            window.split(
                &linear(name, &normed, [heads * head, width])?,
                groups,
                heads / groups,
                head,
            )
        };
        let rotate = |x: Tensor| x.rope(self.rope_theta.unwrap_or(10_000.0), window.position);
        let queries = rotate(project("self_attn.q_proj", heads)?)?;
        let keys = rotate(project("self_attn.k_proj", groups)?)?;
        let values = project("self_attn.v_proj", groups)?;
        let mixed = window.attend(&queries, &keys, &values)?;
        let x = x.add(&linear("self_attn.o_proj", &mixed, [width, heads * head])?)?;

        let normed = self.norm(
            weights,
            &format!("layers.{index}.post_attention_layernorm"),
            &x,
        )?;
        let gate = linear("mlp.gate_proj", &normed, [inner, width])?.silu()?;
        let hidden = gate.mul(&linear("mlp.up_proj", &normed, [inner, width])?)?;
        Ok(x.add(&linear("mlp.down_proj", &hidden, [width, inner])?)?)
    }

    fn scores(&self, weights: &Weights<'_>, x: &Tensor) -> Result<Tensor> {
        let name = if self.tie_word_embeddings {
            EMBEDDING
        } else {
            "lm_head.weight"
        };
        let words = weights.get(name, &[self.vocab_size, self.hidden_size])?;
        Ok(self.norm(weights, "norm", x)?.matmul(&words.transpose()?)?)
    }
}
