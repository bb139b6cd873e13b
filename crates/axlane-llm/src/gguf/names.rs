//! GGUF's names for transformers' tensors and settings, and its order of rows.

use crate::Config;

/// What divides each rotary frequency.
pub(crate) const ROPE_DIVISORS: &str = "rope_freqs.weight";

/// transformers' keys and GGUF's, which follow the architecture's name and a dot.
pub(crate) const SETTINGS: [(&str, &str); 11] = [
    ("vocab_size", "vocab_size"),
    ("max_position_embeddings", "context_length"),
    ("hidden_size", "embedding_length"),
    ("intermediate_size", "feed_forward_length"),
    ("num_hidden_layers", "block_count"),
    ("num_attention_heads", "attention.head_count"),
    ("num_key_value_heads", "attention.head_count_kv"),
    ("head_dim", "attention.key_length"),
    ("rms_norm_eps", "attention.layer_norm_rms_epsilon"),
    ("sliding_window", "attention.sliding_window"),
    ("rope_theta", "rope.freq_base"),
];

/// The keys of `generation_config.json`, and GGUF's.
pub(crate) const GENERATION: [(&str, &str); 5] = [
    ("temperature", "general.sampling.temp"),
    ("top_k", "general.sampling.top_k"),
    ("top_p", "general.sampling.top_p"),
    ("min_p", "general.sampling.min_p"),
    ("repetition_penalty", "general.sampling.penalty_repeat"),
];

const MODULES: [(&str, &str); 12] = [
    ("model.embed_tokens", "token_embd"),
    ("model.norm", "output_norm"),
    ("lm_head", "output"),
    ("input_layernorm", "attn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("post_attention_layernorm", "ffn_norm"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
];

/// The value of `general.architecture`. Mistral is a Llama there.
pub(crate) fn architecture(config: &Config) -> &'static str {
    if config.model_type == "qwen2" { "qwen2" } else { "llama" }
}

/// GGUF's name for one of the model's weights: `blk.0.attn_q.bias` for `model.layers.0.self_attn.q_proj.bias`.
pub(crate) fn tensor(name: &str) -> String {
    let (block, rest) = match name.strip_prefix("model.layers.").and_then(|rest| rest.split_once('.')) {
        Some((layer, rest)) => (format!("blk.{layer}."), rest),
        None => (String::new(), name),
    };
    let renamed = |(theirs, own): &(&str, &str)| Some(format!("{block}{own}{}", rest.strip_prefix(theirs)?));
    MODULES.iter().find_map(renamed).expect("every module of the model is listed")
}

/// For each of the `rows` of a weight or bias in transformers' order, its place in a GGUF file, if that is another.
///
/// transformers rotates element `i` of a head with `i + head_dim / 2`. GGUF's Llama has those two side by side.
pub(crate) fn row_places(config: &Config, name: &str, rows: usize) -> Option<Vec<usize>> {
    let is_rotated = name.contains(".q_proj.") || name.contains(".k_proj.");
    let (dim, half) = (config.head_dim, config.head_dim / 2);
    let place = |row: usize| row / dim * dim + row % half * 2 + row % dim / half;
    (is_rotated && architecture(config) == "llama").then(|| (0..rows).map(place).collect())
}
