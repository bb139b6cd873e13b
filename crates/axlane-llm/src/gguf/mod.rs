//! What the keys and tensors of a GGUF file mean.

mod merging;
pub(crate) mod names;
mod settings;
pub(crate) mod vocabulary;

use std::collections::BTreeMap;

use axlane_gguf::{Array, File, Value};
use axlane_ir::Program;
pub(crate) use merging::Merging;
pub(crate) use settings::{config, generation};
pub(crate) use vocabulary::Vocabulary;

use crate::{checkpoint::Checkpoint, error::Result, files::Fields};

/// The model in a GGUF file as transformers would call it: from `input_ids` and `attention_mask`, both
/// `i64[batch, time]`, to `logits: f32[batch, time, vocab]`. The file needs no tokenizer.
///
/// Positions count from the start of each row, and no token sees one whose mask is 0.
pub fn gguf_program(file: &File) -> Result<Program> {
    Ok(Checkpoint::from_gguf(file)?.program(&|model| model.write_masked_logits())?)
}

/// The metadata under its own keys. An array is only described, which is enough to refuse it.
fn fields(file: &File) -> Fields {
    let json = |value: &Value| match (value, value.as_usize(), value.as_f64()) {
        (Value::Bool(flag), ..) => (*flag).into(),
        (Value::Text(text), ..) => text.as_str().into(),
        (_, Some(count), _) => count.into(),
        (.., Some(number)) if number.is_finite() => number.into(),
        _ => value.to_string().into(),
    };
    Fields::new(file.path(), file.metadata().iter().map(|(key, value)| (key.clone(), json(value))).collect())
}

/// Some of the metadata under transformers' keys, from pairs of theirs and GGUF's. Errors still name GGUF's.
fn translated(own: &Fields, keys: impl IntoIterator<Item = (&'static str, String)>) -> Fields {
    let keys = BTreeMap::from_iter(keys);
    let values = keys.iter().filter_map(|(&theirs, key)| Some((theirs.to_owned(), own.value(key)?.clone())));
    Fields::new(own.path(), values.collect()).with_stored_keys(keys)
}

fn array<'a>(file: &'a File, key: &str) -> Option<&'a Array> {
    if let Value::Array(array) = file.get(key)? { Some(array) } else { None }
}
