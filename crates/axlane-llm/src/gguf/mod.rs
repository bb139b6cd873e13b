//! A GGUF file's tokenizer and sampling settings.

mod merging;
pub(crate) mod vocabulary;

use axlane_gguf::{Array, File, Value};
use axlane_ir::Program;
use axlane_models::{Checkpoint, Fields, gguf::fields};
pub(crate) use merging::Merging;
pub(crate) use vocabulary::Vocabulary;

use crate::error::Result;

/// The keys of `generation_config.json`, and GGUF's.
pub(crate) const GENERATION: [(&str, &str); 5] = [
    ("temperature", "general.sampling.temp"),
    ("top_k", "general.sampling.top_k"),
    ("top_p", "general.sampling.top_p"),
    ("min_p", "general.sampling.min_p"),
    ("repetition_penalty", "general.sampling.penalty_repeat"),
];

/// The model in a GGUF file as transformers would call it: from `input_ids` and `attention_mask`, both
/// `i64[batch, time]`, to `logits: f32[batch, time, vocab]`. The file needs no tokenizer.
///
/// Positions count from the start of each row, and no token sees one whose mask is 0.
pub fn gguf_program(file: &File) -> Result<Program> {
    Ok(Checkpoint::from_gguf(file)?.program()?)
}

/// What `generation_config.json` would say.
pub(crate) fn generation(file: &File) -> Fields {
    let mut settings = fields(file).translated(GENERATION.map(|(theirs, key)| (theirs, key.to_owned())));
    if let Some(Array::I32(tokens)) = array(file, "tokenizer.ggml.suppress_tokens") {
        settings.set("suppress_tokens", tokens.clone());
    }
    settings
}

fn array<'a>(file: &'a File, key: &str) -> Option<&'a Array> {
    if let Value::Array(array) = file.get(key)? { Some(array) } else { None }
}
