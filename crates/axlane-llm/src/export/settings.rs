//! A model's configuration as metadata.

use axlane_gguf::{Array, Value};

use super::{Export, inexpressible};
use crate::{Config, error::Result, files::Fields, gguf::names};

impl Export {
    pub(super) fn describe_model(&mut self, config: &Config) -> Result<()> {
        let (architecture, (base, factor, divisors)) =
            (names::architecture(config), config.rope.parts(config.head_dim));
        if architecture == "qwen2" && config.heads * config.head_dim != config.hidden_size {
            return Err(inexpressible("a Qwen2 whose `head_dim` is not `hidden_size` over `num_attention_heads`"));
        } else if architecture == "qwen2" && divisors.is_some() {
            return Err(inexpressible("a Qwen2 whose `rope_type` is llama3"));
        }
        let window = config.windows.iter().flatten().copied().min();
        self.differences.extend(window.map(|window| {
            format!("llama.cpp has no `sliding_window` for this model, so the file's context is its {window} tokens")
        }));

        let count = |count: usize| Value::U32(count as u32);
        let shared = [
            ("vocab_size", count(config.vocab_size)),
            ("max_position_embeddings", count(window.unwrap_or(config.context_length))),
            ("hidden_size", count(config.hidden_size)),
            ("intermediate_size", count(config.intermediate_size)),
            ("num_hidden_layers", count(config.layers)),
            ("num_attention_heads", count(config.heads)),
            ("num_key_value_heads", count(config.key_value_heads)),
            ("head_dim", count(config.head_dim)),
            ("rms_norm_eps", Value::F32(config.norm_epsilon as f32)),
            ("rope_theta", Value::F32(base)),
        ];
        let renamed = |theirs| names::SETTINGS.iter().find(|names| names.0 == theirs).expect("it is listed").1;
        let mut settings = Vec::from(shared.map(|(theirs, value)| (renamed(theirs), value)));
        settings.extend(["attention.value_length", "rope.dimension_count"].map(|key| (key, count(config.head_dim))));
        if factor != 1.0 {
            settings.push(("rope.scaling.type", Value::Text("linear".into())));
            settings.push(("rope.scaling.factor", Value::F32(factor)));
        }
        self.set("general.architecture", Value::Text(architecture.into()));
        settings.into_iter().for_each(|(key, value)| self.set(format!("{architecture}.{key}"), value));
        divisors.map_or(Ok(()), |divisors| self.add_vector(names::ROPE_DIVISORS, &divisors))
    }

    pub(super) fn describe_sampling(&mut self, generation: &Fields) -> Result<()> {
        for (theirs, key) in names::GENERATION {
            let value = match theirs {
                "top_k" => generation.get(theirs, "a whole number")?.map(Value::I32),
                _ => generation.get(theirs, "a number")?.map(Value::F32),
            };
            self.metadata.extend(value.map(|value| (key.to_owned(), value)));
        }
        if let Some(tokens) = generation.get("suppress_tokens", "a list of tokens")? {
            self.set("tokenizer.ggml.suppress_tokens", Value::Array(Array::I32(tokens)));
        }
        Ok(())
    }
}
