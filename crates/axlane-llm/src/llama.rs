//! The model of "LLaMA: Open and Efficient Foundation Language Models", with Llama 2's grouped key heads.

use axlane_ir::{DType, Reduction, UnaryFn, Var};

use crate::{
    layers::{Modules, Result, Sequence},
    weights::{EMBEDDINGS, HEAD},
};

impl Modules<'_> {
    /// From `tokens[batch, time]` to the residual stream `[batch, time, embed]` after the last layer.
    fn layers(&self, tokens: Var, sequence: &mut Sequence<'_>) -> Result<Var> {
        let b = self.b;
        let embeddings = self.bank(EMBEDDINGS, &["vocab", "embed"])?;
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
        let heads = |name, axis, count| self.split_heads(self.linear(&module(name), x, "embed", "heads")?, axis, count);
        let q = sequence.rotate(heads("q_proj", "head", self.config.heads)?)?;
        let k = sequence.rotate(heads("k_proj", "group", self.config.key_value_heads)?)?;
        let v = heads("v_proj", "group", self.config.key_value_heads)?;
        self.linear(&module("o_proj"), self.merge_heads(sequence.attend(layer, q, k, v)?)?, "heads", "embed")
    }

    /// SwiGLU: `down(silu(gate(x)) * up(x))`.
    fn feed_forward(&self, layer: usize, x: Var) -> Result<Var> {
        let module = |name: &str| format!("model.layers.{layer}.mlp.{name}");
        let gate = self.b.map(UnaryFn::Silu, self.linear(&module("gate_proj"), x, "embed", "inner")?)?;
        let up = self.linear(&module("up_proj"), x, "embed", "inner")?;
        self.linear(&module("down_proj"), self.b.mul(gate, up)?, "inner", "embed")
    }

    /// `[vocab, embed]`: the head's own weights, or else the embeddings.
    fn head(&self) -> Result<Var> {
        if self.weights.contains_key(HEAD) {
            return self.weight(HEAD, &["vocab", "embed"]);
        }
        self.b.cast(self.b.value(EMBEDDINGS)?, DType::F32)
    }

    fn logits(&self, x: Var) -> Result<Var> {
        self.b.node("lm_head").contract(self.rms_norm("model.norm", x)?, self.head()?, "embed")
    }

    /// The last layer's result for sequences that start at position 0.
    fn whole_sequences(&self) -> Result<Var> {
        let tokens = self.b.input("tokens", "i64[batch, time]")?;
        self.layers(tokens, &mut Sequence::new(self.b, self.config, self.b.positions(tokens, "time")?, false)?)
    }

    pub(crate) fn write_logits(&self) -> Result<()> {
        self.b.output("logits", self.logits(self.whole_sequences()?)?)
    }

    pub(crate) fn write_loss(&self) -> Result<()> {
        let x = self.rms_norm("model.norm", self.whole_sequences()?)?;
        let targets = self.b.input("targets", "i64[batch, time]")?;
        let losses = self.b.node("lm_head").projected_cross_entropy(x, self.head()?, targets, "embed")?;
        self.b.output("loss", self.b.reduce(Reduction::Sum, losses, ["batch", "time"])?)
    }

    pub(crate) fn write_step(&self) -> Result<()> {
        let b = self.b;
        let (tokens, positions) = (b.input("tokens", "i64[batch, time]")?, b.input("positions", "i64[time]")?);
        let x = self.layers(tokens, &mut Sequence::new(b, self.config, positions, true)?)?;
        let time = b.size(x, "time")?;
        b.output("logits", self.logits(b.slice(x, "time", &time - 1, time, 1)?)?)
    }
}
