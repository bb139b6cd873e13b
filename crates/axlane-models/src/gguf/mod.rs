//! How GGUF files hold the families' settings and weights.

mod names;
mod read;
mod write;

use std::path::Path;

use axlane_gguf::{File, Value};
use axlane_tensor::SharedBytes;
pub(crate) use read::read;
use serde_json::json;
pub use write::{Converted, Matrix, write_description};

use crate::{
    Fields,
    error::{Error, Result},
};

/// transformers' name for something, and GGUF's.
type Names = (&'static str, &'static str);

/// A family as one value of `general.architecture`. Start from [`USUAL`](Self::USUAL).
#[derive(Clone, Copy, Debug)]
pub struct Architecture {
    /// That value.
    pub name: &'static str,
    /// The module whose numbered parts GGUF calls `blk`.
    pub layers: &'static str,
    /// The modules that are not named as Llama's and Qwen3's are. Those in a layer are given from there.
    pub modules: &'static [Names],
    /// The setting of the norms' epsilon.
    pub epsilon: Names,
    /// Further settings that are whole numbers.
    pub counts: &'static [Names],
    /// Further settings that are floats.
    pub reals: &'static [Names],
    /// The settings that llama.cpp takes for granted, as an object.
    pub implied: fn(&Fields) -> Result<serde_json::Value>,
    /// Whether a head's width may be other than the model's over the count of heads.
    pub has_head_dim: bool,
    /// Whether rotary embedding may be `longrope`.
    pub has_long_rope: bool,
    /// Whether the elements that turn together lie side by side, where transformers has them half a head apart.
    pub rotates_neighbours: bool,
    /// Whether transformers stores a layer's matrices the other way round.
    pub is_transposed: bool,
    /// What the gains of norms exceed transformers' by.
    pub norm_offset: f64,
}

impl Architecture {
    fn has_window(&self) -> bool {
        self.counts.iter().any(|names| names.0 == "sliding_window")
    }

    /// Named and stored as Qwen3 is.
    pub const USUAL: Self = Self {
        name: "",
        layers: "model.layers",
        modules: &[],
        epsilon: ("rms_norm_eps", "attention.layer_norm_rms_epsilon"),
        counts: &[],
        reals: &[],
        implied: |_| Ok(json!({"hidden_act": "silu"})),
        has_head_dim: true,
        has_long_rope: false,
        rotates_neighbours: false,
        is_transposed: false,
        norm_offset: 0.0,
    };
}

/// The GGUF file with these bytes.
pub fn open(bytes: SharedBytes, path: &Path) -> Result<File> {
    if !axlane_gguf::is_gguf(path, &bytes) {
        return Err(Error::file(path, "expected a folder of config.json and safetensors, or a GGUF file"));
    }
    Ok(File::from_bytes(bytes, path)?)
}

/// A file's settings under transformers' keys. It needs no weights.
pub fn settings(file: &File) -> Result<Fields> {
    Ok(read(file)?.0)
}

/// The metadata under its own keys. An array is only described, which is enough to refuse it.
pub fn fields(file: &File) -> Fields {
    let json = |value: &Value| match (value, value.as_usize(), value.as_f64()) {
        (Value::Bool(flag), ..) => (*flag).into(),
        (Value::Text(text), ..) => text.as_str().into(),
        (_, Some(count), _) => count.into(),
        (.., Some(number)) if number.is_finite() => number.into(),
        _ => value.to_string().into(),
    };
    Fields::new(file.path(), file.metadata().iter().map(|(key, value)| (key.clone(), json(value))).collect())
}
