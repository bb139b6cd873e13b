//! The model of "LLaMA: Open and Efficient Foundation Language Models", with Llama 2's grouped key heads.

use axlane_ir::{DType, Reduction, UnaryFn, Var};

use crate::{
    checkpoint::{EMBEDDINGS, HEAD},
    layers::{Modules, Result, Sequence},
};

impl Modules<'_> {
    /// From `tokens[batch, time]` to the residual stream `[batch, time, embed]` after the last layer.
    fn layers(&self, tokens: Var, sequence: &mut Sequence<'_>) -> Result<Var> {
        let b = self.b;
        let embeddings = self.bank(EMBEDDINGS, &[("vocab", self.config.vocab_size), self.embed()])?;
        let mut x = b.name(b.cast(b.gather(embeddings, "vocab", tokens)?, DType::F32)?, "model.embed_tokens")?;
        for index in 0..self.config.layers {
            let layer = format!("model.layers.{index}");
            let normal = self.rms_norm(&format!("{layer}.input_layernorm"), x)?;
            x = b.add(x, self.attention(index, normal, sequence)?)?;
            let normal = self.rms_norm(&format!("{layer}.post_attention_layernorm"), x)?;
            x = b.add(x, self.feed_forward(index, normal)?)?;
            b.name(x, &layer)?;
        }
        Ok(x)
    }

    /// Causal self-attention with rotary positions.
    fn attention(&self, layer: usize, x: Var, sequence: &mut Sequence<'_>) -> Result<Var> {
        let module = |name: &str| format!("model.layers.{layer}.self_attn.{name}");
        let (width, biases) = (|count: usize| ("heads", count * self.config.head_dim), self.config.biases);
        let heads = |name, axis, count| {
            let x = self.linear(&module(name), x, [self.embed(), width(count)], biases.query_key_value)?;
            self.split_heads(x, axis, count)
        };
        let q = sequence.rotate(heads("q_proj", "head", self.config.heads)?)?;
        let k = sequence.rotate(heads("k_proj", "group", self.config.key_value_heads)?)?;
        let v = heads("v_proj", "group", self.config.key_value_heads)?;
        let mixed = self.merge_heads(sequence.attend(layer, q, k, v)?)?;
        self.linear(&module("o_proj"), mixed, [width(self.config.heads), self.embed()], biases.attention_output)
    }

    /// SwiGLU: `down(silu(gate(x)) * up(x))`.
    fn feed_forward(&self, layer: usize, x: Var) -> Result<Var> {
        let (embed, inner) = (self.embed(), ("inner", self.config.intermediate_size));
        let linear = |name: &str, x, axes| {
            self.linear(&format!("model.layers.{layer}.mlp.{name}"), x, axes, self.config.biases.feed_forward)
        };
        let gate = self.b.map(UnaryFn::Silu, linear("gate_proj", x, [embed, inner])?)?;
        let up = linear("up_proj", x, [embed, inner])?;
        linear("down_proj", self.b.mul(gate, up)?, [inner, embed])
    }

    /// `[vocab, embed]`: the head's own weights, or else the embeddings.
    fn head(&self) -> Result<Var> {
        if !self.config.tied_head {
            return self.weight(HEAD, &[("vocab", self.config.vocab_size), self.embed()]);
        }
        self.b.cast(self.b.value(EMBEDDINGS)?, DType::F32)
    }

    fn logits(&self, x: Var) -> Result<Var> {
        self.b.node("lm_head").contract(self.rms_norm("model.norm", x)?, self.head()?, "embed")
    }

    /// The last layer's result for sequences that start at position 0.
    fn whole_sequences(&self) -> Result<Var> {
        let tokens = self.b.input("tokens", "i64[batch, time]")?;
        self.layers(tokens, &mut Sequence::new(self.b, self.config, self.b.positions(tokens, "time")?, None)?)
    }

    pub(crate) fn write_logits(&self) -> Result<()> {
        self.b.output("logits", self.logits(self.whole_sequences()?)?)
    }

    /// With the inputs of transformers' model.
    pub(crate) fn write_masked_logits(&self) -> Result<()> {
        let b = self.b;
        let (tokens, mask) =
            (b.input("input_ids", "i64[batch, time]")?, b.input("attention_mask", "i64[batch, time]")?);
        let mut sequence = Sequence::new(b, self.config, b.positions(tokens, "time")?, None)?.with_attention_mask(mask);
        b.output("logits", self.logits(self.layers(tokens, &mut sequence)?)?)
    }

    pub(crate) fn write_loss(&self) -> Result<()> {
        let x = self.rms_norm("model.norm", self.whole_sequences()?)?;
        let targets = self.b.input("targets", "i64[batch, time]")?;
        let losses = self.b.node("lm_head").projected_cross_entropy(x, self.head()?, targets, "embed")?;
        self.b.output("loss", self.b.reduce(Reduction::Sum, losses, ["batch", "time"])?)
    }

    pub(crate) fn write_step(&self, cache: DType) -> Result<()> {
        let b = self.b;
        let (tokens, positions) = (b.input("tokens", "i64[batch, time]")?, b.input("positions", "i64[time]")?);
        let x = self.layers(tokens, &mut Sequence::new(b, self.config, positions, Some(cache))?)?;
        let time = b.size(x, "time")?;
        b.output("logits", self.logits(b.slice(x, "time", &time - 1, time, 1)?)?)
    }
}
