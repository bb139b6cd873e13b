//! Writes a tiny random model, so that tests need no download.

use std::{fs, io, path::Path};

use axlane_tensor::{Constant, DType, Tensor, safetensors};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Map, Value, json};

use axlane_models::{Checkpoint, FAMILIES, Fields};

/// The special tokens, which are numbered from 256 on, after one token for each byte.
pub const SPECIAL_TOKENS: [&str; 3] = ["<|begin|>", "<|turn|>", "<|end|>"];

const TEMPLATE: &str = "{{ bos_token }}{% for message in messages %}\
    {{ '<|turn|>' + message.role + '\n' + message.content + eos_token + '\n' }}{% endfor %}\
    {% if add_generation_prompt %}{{ '<|turn|>assistant\n' }}{% endif %}";

/// A Llama of two layers of width 16, with 4 query heads, 2 key heads, a tied head and a context of 512 tokens.
///
/// Its tokenizer gives each byte its own value as a token, and starts a text with `<|begin|>`. Its chat template writes
/// a turn as `<|turn|>ROLE\nCONTENT<|end|>\n`.
#[derive(Clone, Debug)]
pub struct TinyModel {
    config: Map<String, Value>,
    dtype: DType,
    shards: usize,
}

impl Default for TinyModel {
    fn default() -> Self {
        Self::new()
    }
}

impl TinyModel {
    /// The model, with `bf16` weights in one file.
    pub fn new() -> Self {
        Self { config: Map::new(), dtype: DType::BF16, shards: 1 }.config(json!({
            "model_type": "llama", "vocab_size": 259, "hidden_size": 16, "intermediate_size": 24,
            "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 512,
            "rms_norm_eps": 1e-5, "tie_word_embeddings": true, "bos_token_id": 256, "eos_token_id": 258,
        }))
    }

    /// Sets the keys of this object in `config.json`. The weights follow them.
    #[must_use]
    pub fn config(mut self, keys: Value) -> Self {
        self.config.extend(keys.as_object().expect("an object").clone());
        self
    }

    /// The weights' element type.
    #[must_use]
    pub fn dtype(self, dtype: DType) -> Self {
        Self { dtype, ..self }
    }

    /// The number of weight files.
    #[must_use]
    pub fn shards(self, shards: usize) -> Self {
        Self { shards, ..self }
    }

    /// The weights, which are the same every time.
    pub fn weights(&self) -> io::Result<Vec<(String, Constant)>> {
        let described = Checkpoint::describe(FAMILIES, Fields::new("config.json".as_ref(), self.config.clone()));
        let mut random = ChaCha8Rng::seed_from_u64(0);
        let draw = |(name, shape): (String, Vec<usize>)| {
            let centre = if name.ends_with("norm.weight") { 1.0 } else { 0.0 };
            let values: Vec<_> = (0..shape.iter().product()).map(|_| centre + random.random_range(-0.5..0.5)).collect();
            Ok((name, Tensor::from_f64(self.dtype, &shape, &values).map_err(io::Error::other)?.into()))
        };
        let mut shapes = described.and_then(|model| model.shapes()).map_err(io::Error::other)?;
        // Stored fixtures depend on the values, and so on this order: a layer's norms come after its projections.
        for layer in shapes.chunk_by_mut(|a, b| a.0.split('.').nth(2) == b.0.split('.').nth(2)) {
            layer.sort_by_key(|(name, _)| name.ends_with("layernorm.weight"));
        }
        shapes.into_iter().map(draw).collect()
    }

    /// Writes the model's files into `folder`, which is made if need be.
    pub fn write(&self, folder: &Path) -> io::Result<()> {
        fs::create_dir_all(folder)?;
        let write = |name: &str, content: Value| fs::write(folder.join(name), content.to_string());
        write("config.json", self.config.clone().into())?;
        write("tokenizer.json", tokenizer())?;
        let [bos, _, eos] = SPECIAL_TOKENS;
        write("tokenizer_config.json", json!({"bos_token": bos, "eos_token": eos, "chat_template": TEMPLATE}))?;

        let (weights, mut places) = (self.weights()?, Map::new());
        for (index, shard) in weights.chunks(weights.len().div_ceil(self.shards)).enumerate() {
            let file = if self.shards > 1 { format!("model-{index}.safetensors") } else { "model.safetensors".into() };
            let tensors: Vec<_> = shard.iter().map(|(name, tensor)| (&name[..], tensor)).collect();
            safetensors::save(&folder.join(&file), &tensors, &[("format", "pt")]).map_err(io::Error::other)?;
            places.extend(shard.iter().map(|(name, _)| (name.clone(), json!(file))));
        }
        if self.shards > 1 {
            write("model.safetensors.index.json", json!({"metadata": {}, "weight_map": places}))?;
        }
        Ok(())
    }
}

fn tokenizer() -> Value {
    // Byte-level tokenizers spell a visible byte as itself, and the others as the characters from 256 on.
    let mut stand_ins = '\u{100}'..;
    let mut spell = |byte: u8| match byte {
        b'!'..=b'~' | 0xa1..=0xac | 0xae..=0xff => char::from(byte),
        _ => stand_ins.next().expect("there are more"),
    };
    let vocab: Map<_, _> = (0..=255).map(|byte| (spell(byte).to_string(), json!(byte))).collect();
    let added = |(id, content)| {
        json!({"id": id, "content": content, "special": true,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false})
    };
    let bytes = json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false});
    let (begin, text) = (SPECIAL_TOKENS[0], json!({"Sequence": {"id": "A", "type_id": 0}}));
    json!({
        "version": "1.0",
        "added_tokens": Vec::from_iter((256u32..).zip(SPECIAL_TOKENS).map(added)),
        "pre_tokenizer": bytes,
        "decoder": bytes,
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [{"SpecialToken": {"id": begin, "type_id": 0}}, text],
            "pair": [text, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": {begin: {"id": begin, "ids": [256], "tokens": [begin]}},
        },
        "model": {"type": "BPE", "vocab": vocab, "merges": []},
    })
}
