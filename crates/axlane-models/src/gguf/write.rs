//! A checkpoint's settings and weights as GGUF has them.

use std::io;

use axlane_gguf::{Entry, File, Value, threads::Pool};
use axlane_tensor::{Constant, DType, Encoding, Tensor};
use serde_json::Map;

use super::{Architecture, names};
use crate::{
    Checkpoint, Config, Fields,
    error::{Error, Result},
    layers::{Rope, Scaling},
    store,
};

/// A decoder in GGUF's terms, without its tokenizer.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Converted {
    /// Its architecture and settings.
    pub metadata: Vec<(String, Value)>,
    /// Its tensors, layer by layer.
    pub tensors: Vec<Matrix>,
    /// The ways in which llama.cpp's model will differ. Each is a sentence for its user.
    pub differences: Vec<String>,
}

/// One tensor of a [`Converted`] model.
#[derive(Debug)]
#[non_exhaustive]
pub struct Matrix {
    /// GGUF's name for it.
    pub name: String,
    /// transformers'.
    pub source: String,
    /// As `f32`, in any encoding.
    pub values: Constant,
    /// Which of its rows goes in each place, if they are to be written in another order.
    pub order: Option<Vec<usize>>,
}

fn inexpressible(what: impl std::fmt::Display) -> Error {
    Error::Request(format!("a GGUF file for llama.cpp cannot express {what}"))
}

impl Checkpoint {
    /// Refuses what GGUF or llama.cpp has no way to say. Any adapter is left out.
    pub fn to_gguf(&self) -> Result<Converted> {
        let (Some(architecture), Some(config)) = (self.family.gguf, &self.config) else {
            return Err(inexpressible(format!("a model of the type {}", self.family.model_type)));
        };
        let mut converted = Converted::default();
        converted.describe(&architecture, config, &self.settings)?;
        let mut weights = Vec::from_iter(&self.weights);
        weights.sort_by_key(|(name, _)| name.split('.').find_map(|part| part.parse::<usize>().ok()));
        for (source, weight) in weights {
            let (name, shape) = (architecture.tensor_name(source), weight.shape());
            if name.ends_with(']') {
                return Err(Error::Request("quantising a mixture of experts is not implemented".into()));
            }
            let mut values = weight.widened().expect("a checkpoint's weights are floats");
            let mut order = architecture.row_places(config, source, shape[0]).map(inverse);
            if let Some(order) = order.take_if(|_| shape.len() == 1) {
                // A bias has rows of one value.
                values = values.reshaped(&[shape[0], 1])?.with_rows_in(&order).reshaped(shape)?;
            } else if architecture.offset_of(source) != 0.0 {
                values = store::shifted(weight, architecture.offset_of(source))?;
            } else if let (&[rows, columns], true) = (shape, architecture.is_transposed && name.starts_with("blk.")) {
                let plain = values.to_tensor()?;
                let plain = plain.as_slice::<f32>()?;
                let turned = Vec::from_iter((0..plain.len()).map(|at| plain[at % rows * columns + at / rows]));
                values = Tensor::from_slice(&[columns, rows], &turned)?.into();
            }
            converted.tensors.push(Matrix { name, source: source.clone(), values, order });
        }
        Ok(converted)
    }
}

impl Converted {
    fn describe(&mut self, architecture: &Architecture, config: &Config, settings: &Fields) -> Result<()> {
        if !architecture.has_head_dim && config.heads * config.head_dim != config.hidden_size {
            return Err(inexpressible(format!(
                "a {} whose `head_dim` is not `hidden_size` over `num_attention_heads`",
                config.model_type
            )));
        }
        for (key, implied) in (architecture.implied)(settings)?.as_object().into_iter().flatten() {
            if settings.only(key, implied.clone()).is_err() {
                return Err(inexpressible(format!("a {} whose `{key}` is not {implied}", config.model_type)));
            }
        }
        let has_window = architecture.has_window();
        let window = config.windows.iter().flatten().copied().min().filter(|_| !has_window);
        self.differences.extend(window.map(|window| {
            format!("llama.cpp has no `sliding_window` for this model, so the file's context is its {window} tokens")
        }));
        let sizes = [
            config.vocab_size,
            window.unwrap_or(config.context_length),
            config.hidden_size,
            config.intermediate_size,
            config.layers,
            config.heads,
            config.key_value_heads,
            config.head_dim,
        ];
        let mut own = Vec::from_iter(names::SIZES.iter().zip(sizes).map(|(names, size)| (names.1, count(size))));
        own.push(("attention.value_length", count(config.head_dim)));
        let is_new = |names: &&(&str, &str)| {
            settings.value(names.0).is_some() && names::SIZES.iter().all(|size| size.1 != names.1)
        };
        for &(theirs, key) in architecture.counts.iter().filter(is_new) {
            own.push((key, count(settings.count(theirs, None)?)));
        }
        let reals = [&[architecture.epsilon], architecture.reals].concat();
        for (theirs, key) in reals.into_iter().filter(|names| settings.value(names.0).is_some()) {
            own.push((key, Value::F32(settings.positive(theirs, None)? as f32)));
        }
        if !architecture.is_transposed {
            if has_window && Rope::by_kind(settings, config.head_dim)?[1].scaling != Scaling::Linear(1.0) {
                return Err(inexpressible("a scaled rotary embedding in the layers with a window"));
            }
            own.extend(self.describe_rope(architecture, &Rope::main(settings, config.head_dim)?)?);
        }
        self.metadata.push(("general.architecture".into(), Value::Text(architecture.name.into())));
        self.metadata.extend(own.into_iter().map(|(key, value)| (format!("{}.{key}", architecture.name), value)));
        Ok(())
    }

    fn describe_rope(&mut self, architecture: &Architecture, rope: &Rope) -> Result<Vec<(&'static str, Value)>> {
        const ORIGINAL: &str = "rope.scaling.original_context_length";
        let mut own = vec![("rope.freq_base", Value::F32(rope.base as f32)), ("rope.dimension_count", count(rope.dim))];
        let scaled = |kind: &str, factor: f64| {
            [("rope.scaling.type", Value::Text(kind.into())), ("rope.scaling.factor", Value::F32(factor as f32))]
        };
        let mut add_divisors = |which: usize, divisors: &[f64]| {
            let (name, values) = (names::DIVISORS[which].1, Tensor::from_f64(DType::F32, &[divisors.len()], divisors)?);
            self.tensors.push(Matrix { name: name.into(), source: name.into(), values: values.into(), order: None });
            Ok::<_, Error>(())
        };
        match &rope.scaling {
            Scaling::Linear(1.0) => {}
            Scaling::Linear(factor) => own.extend(scaled("linear", *factor)),
            Scaling::Each(divisors) if architecture.rotates_neighbours => add_divisors(0, divisors)?,
            Scaling::Each(_) => {
                return Err(inexpressible(format!("a {} whose `rope_type` is llama3", architecture.name)));
            }
            &Scaling::Yarn { factor, original, ref divisors } => {
                let usual = rope.yarn(&Fields::new("".as_ref(), Map::new()), factor, original)?;
                if *divisors != usual || (rope.gain - 1.0 - 0.1 * factor.ln()).abs() > 1e-6 {
                    return Err(inexpressible("a YaRN with settings beyond `factor` and the original context"));
                }
                own.extend(scaled("yarn", factor).into_iter().chain([(ORIGINAL, count(original))]));
            }
            Scaling::Long { original, divisors } if architecture.has_long_rope => {
                (1..).zip(divisors).try_for_each(|(which, divisors)| add_divisors(which, divisors))?;
                own.extend([(ORIGINAL, count(*original)), ("rope.scaling.attn_factor", Value::F32(rope.gain as f32))]);
            }
            Scaling::Long { .. } => {
                return Err(inexpressible(format!("a {} whose `rope_type` is longrope", architecture.name)));
            }
            Scaling::Dynamic { .. } => return Err(inexpressible("a `rope_type` that is dynamic")),
        }
        Ok(own)
    }
}

/// Writes a file with the tokenizer and the settings of `file`, and none of its weights.
pub fn write_description(file: &File, out: &mut dyn io::Write) -> io::Result<()> {
    let is_kept = |(key, _): &&(String, Value)| key != "general.alignment" && !key.starts_with("split.");
    let mut metadata = Vec::from_iter(file.metadata().iter().filter(is_kept).cloned());
    let (settings, name) = (super::settings(file), super::fields(file).text("general.architecture"));
    let key = format!("{}.vocab_size", name.map_err(io::Error::other)?.unwrap_or_default());
    let vocab = settings.and_then(|settings| settings.count("vocab_size", None)).map_err(io::Error::other)?;
    metadata.extend(file.get(&key).is_none().then(|| (key, count(vocab))));
    let divisors = file.tensors().iter().filter(|(name, _)| names::DIVISORS.iter().any(|names| names.1 == name));
    let divisors = Vec::from_iter(divisors.map(|(name, values)| Entry::new(name, values.clone(), Encoding::F32)));
    axlane_gguf::write(out, &metadata, &divisors, Pool::serial(), &|_| {})
}

fn count(count: usize) -> Value {
    Value::U32(count as u32)
}

fn inverse(places: Vec<usize>) -> Vec<usize> {
    let mut rows = vec![0; places.len()];
    places.into_iter().enumerate().for_each(|(row, place)| rows[place] = row);
    rows
}
