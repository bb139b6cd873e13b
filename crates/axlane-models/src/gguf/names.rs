//! GGUF's names for transformers' tensors and settings, and its order of rows.

use axlane_tensor::Constant;

use super::{Architecture, Names};
use crate::{Config, error::Result, store};

/// What divides each rotary frequency: always, in a short sequence, and in a long one.
pub(super) const DIVISORS: [Names; 3] = [
    ("divisors", "rope_freqs.weight"),
    ("short_factor", "rope_factors_short.weight"),
    ("long_factor", "rope_factors_long.weight"),
];

/// GGUF's keys follow the architecture's name and a dot.
pub(super) const SIZES: [Names; 8] = [
    ("vocab_size", "vocab_size"),
    ("max_position_embeddings", "context_length"),
    ("hidden_size", "embedding_length"),
    ("intermediate_size", "feed_forward_length"),
    ("num_hidden_layers", "block_count"),
    ("num_attention_heads", "attention.head_count"),
    ("num_key_value_heads", "attention.head_count_kv"),
    ("head_dim", "attention.key_length"),
];

const MODULES: [Names; 15] = [
    ("model.embed_tokens", "token_embd"),
    ("model.norm", "output_norm"),
    ("lm_head", "output"),
    ("input_layernorm", "attn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("self_attn.q_norm", "attn_q_norm"),
    ("self_attn.k_norm", "attn_k_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("mlp.gate", "ffn_gate_inp"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
];

impl Architecture {
    /// GGUF's name for a weight: `blk.0.attn_q.bias` for `model.layers.0.self_attn.q_proj.bias`. An expert's matrix is
    /// a numbered part of a stack, as in `blk.0.ffn_up_exps.weight[3]`.
    pub(crate) fn tensor_name(&self, name: &str) -> String {
        let in_layer = name.strip_prefix(self.layers).and_then(|rest| rest.strip_prefix('.')?.split_once('.'));
        let (block, rest) = in_layer.map_or((String::new(), name), |(layer, rest)| (format!("blk.{layer}."), rest));
        let (module, kind) = rest.rsplit_once('.').unwrap_or((rest, ""));
        if let Some((expert, matrix)) = module.strip_prefix("mlp.experts.").and_then(|rest| rest.split_once('.')) {
            return format!("{block}ffn_{}_exps.{kind}[{expert}]", matrix.trim_end_matches("_proj"));
        }
        let own = self.modules.iter().chain(&MODULES).find(|names| names.0 == module).map_or(module, |names| names.1);
        format!("{block}{own}.{kind}")
    }

    /// For each of the `rows` of a weight or bias in transformers' order, its place in a GGUF file, if that is another.
    pub(super) fn row_places(&self, config: &Config, name: &str, rows: usize) -> Option<Vec<usize>> {
        let is_rotated = name.contains(".q_proj.") || name.contains(".k_proj.");
        let (dim, half) = (config.head_dim, config.head_dim / 2);
        let place = |row: usize| row / dim * dim + row % half * 2 + row % dim / half;
        (is_rotated && self.rotates_neighbours).then(|| (0..rows).map(place).collect())
    }

    pub(super) fn offset_of(&self, name: &str) -> f64 {
        if name.ends_with("norm.weight") { self.norm_offset } else { 0.0 }
    }

    pub(crate) fn as_in_transformers(&self, config: &Config, name: &str, tensor: Constant) -> Result<Constant> {
        if self.offset_of(name) != 0.0 {
            return store::shifted(&tensor, -self.offset_of(name));
        }
        let shape = tensor.shape();
        let Some(places) = self.row_places(config, name, shape[0]) else { return Ok(tensor) };
        // A bias has rows of one value.
        let ordered = tensor.reshaped(&[shape[0], tensor.element_count() / shape[0]])?.with_rows_in(&places);
        tensor.stored_bytes().release();
        Ok(ordered.reshaped(shape)?)
    }
}
