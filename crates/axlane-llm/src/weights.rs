//! A checkpoint's tensors, checked against its configuration.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Component, Path, PathBuf},
};

use axlane_tensor::{Constant, DType, safetensors};

use crate::{
    Config,
    error::{Error, Result},
    files::{Fields, Files},
};

const SINGLE: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
pub(crate) const EMBEDDINGS: &str = "model.embed_tokens.weight";
pub(crate) const HEAD: &str = "lm_head.weight";

/// Tensors by their names in the checkpoint. A head that is tied to the embeddings is absent.
pub(crate) type Weights = BTreeMap<String, Constant>;

/// The name and shape of every tensor that the model reads.
pub(crate) fn shapes(config: &Config) -> Vec<(String, Vec<usize>)> {
    let &Config { vocab_size, hidden_size: embed, intermediate_size: inner, head_dim, biases, .. } = config;
    let (queries, keys) = (config.heads * head_dim, config.key_value_heads * head_dim);
    let mut shapes = vec![(EMBEDDINGS.to_owned(), vec![vocab_size, embed])];
    for layer in 0..config.layers {
        for (module, outputs, inputs, has_bias) in [
            ("self_attn.q_proj", queries, embed, biases.query_key_value),
            ("self_attn.k_proj", keys, embed, biases.query_key_value),
            ("self_attn.v_proj", keys, embed, biases.query_key_value),
            ("self_attn.o_proj", embed, queries, biases.attention_output),
            ("mlp.gate_proj", inner, embed, biases.feed_forward),
            ("mlp.up_proj", inner, embed, biases.feed_forward),
            ("mlp.down_proj", embed, inner, biases.feed_forward),
        ] {
            shapes.push((format!("model.layers.{layer}.{module}.weight"), vec![outputs, inputs]));
            shapes.extend(has_bias.then(|| (format!("model.layers.{layer}.{module}.bias"), vec![outputs])));
        }
        for norm in ["input_layernorm", "post_attention_layernorm"] {
            shapes.push((format!("model.layers.{layer}.{norm}.weight"), vec![embed]));
        }
    }
    shapes.push(("model.norm.weight".to_owned(), vec![embed]));
    shapes.extend((!config.tied_head).then(|| (HEAD.to_owned(), vec![vocab_size, embed])));
    shapes
}

pub(crate) fn load(files: &Files<'_>, config: &Config) -> Result<Weights> {
    let (listing, shards) = locate(files)?;
    let mut stored = Weights::new();
    for shard in &shards {
        let file = safetensors::File::open(shard)?;
        file.hold(axlane_tensor::files::protect(shard));
        // Older checkpoints stored the rotary frequencies, which follow from the configuration.
        for name in file.names().into_iter().filter(|name| !name.ends_with("rotary_emb.inv_freq")) {
            if stored.insert(name.clone(), file.tensor(&name)?).is_some() {
                return Err(Error::file(shard, format!("holds {name:?}, and so does another shard")));
            }
        }
    }
    let mut wanted = shapes(config);
    if config.tied_head
        && let Some(head) = stored.remove(HEAD)
        && *stored.entry(EMBEDDINGS.to_owned()).or_insert_with(|| head.clone()) != head
    {
        // transformers, too, leaves a head untied if it was saved with values of its own.
        wanted.push((HEAD.to_owned(), wanted[0].1.clone()));
        stored.insert(HEAD.to_owned(), head);
    }
    select(stored, wanted).map_err(|problem| Error::file(listing, problem))
}

/// The file that lists the tensors, and the files that hold them.
fn locate(files: &Files<'_>) -> Result<(PathBuf, Vec<PathBuf>)> {
    if let Some(single) = files.find(SINGLE)? {
        return Ok((single.clone(), vec![single]));
    }
    let path = files.find(INDEX)?.ok_or_else(|| files.lacks(&format!("{SINGLE} or {INDEX}")))?;
    let index = Fields::read(&path)?;
    let places: Option<BTreeMap<String, String>> = index.get("weight_map", "a file name for each tensor")?;
    let places = places.ok_or_else(|| index.refuse("weight_map", "expected a file name for each tensor"))?;
    let shard = |name: String| {
        let is_inside = Path::new(&name).components().all(|part| matches!(part, Component::Normal(_)));
        if !is_inside || name.contains(char::is_control) {
            return Err(Error::file(&path, format!("{name:?} is not a file name inside the model's folder")));
        }
        files.require(&name)
    };
    let shards = BTreeSet::from_iter(places.into_values()).into_iter().map(shard).collect::<Result<_>>()?;
    Ok((path, shards))
}

/// A tensor that is left over would be a part of the model that we silently skip.
fn select(mut stored: Weights, wanted: Vec<(String, Vec<usize>)>) -> Result<Weights, String> {
    let mut weights = Weights::new();
    for (name, shape) in wanted {
        let tensor = stored.remove(&name).ok_or_else(|| format!("has no tensor {name:?}"))?;
        if !matches!(tensor.dtype(), DType::F32 | DType::F16 | DType::BF16) {
            return Err(format!("holds {name:?} as {}; expected f32, f16 or bf16", tensor.dtype()));
        }
        if tensor.shape() != shape {
            return Err(format!("{name:?} has the shape {:?}, but config.json implies {shape:?}", tensor.shape()));
        }
        weights.insert(name, tensor);
    }
    match stored.keys().next() {
        Some(name) => Err(format!("holds {name:?}, which the model that config.json describes does not have")),
        None => Ok(weights),
    }
}
