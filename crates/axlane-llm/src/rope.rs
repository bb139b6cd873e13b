//! The frequencies of rotary position embedding.

use std::f64::consts::TAU;

use serde_json::Map;

use crate::{error::Result, files::Fields};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rope {
    base: f64,
    scaling: Scaling,
    /// One more for each pair's frequency, or none. A GGUF file stores Llama 3's scaling so.
    pub(crate) divisors: Vec<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Scaling {
    /// Every frequency is divided by this.
    Linear(f64),
    /// Waves that turn fewer than `low` times in the original context are slowed by `factor`, those that turn more than
    /// `high` times stay, and those between are blended.
    Llama3 { factor: f64, low: f64, high: f64, original_context: f64 },
}

impl Rope {
    /// Reads `rope_theta` with `rope_scaling`, or the newer `rope_parameters` that holds both.
    pub(crate) fn parse(file: &Fields, context_length: usize) -> Result<Self> {
        let older = file.object("rope_scaling")?.filter(|older| !older.map.is_empty());
        let rope = older.or(file.object("rope_parameters")?).unwrap_or_else(|| Fields::new(file.path(), Map::new()));
        if let Some((key, _)) = rope.map.iter().find(|(_, value)| value.is_object()) {
            return Err(rope.refuse(key, "settings for each kind of layer are not implemented"));
        }
        for fields in [&rope, file] {
            if fields.positive("partial_rotary_factor", Some(1.0))? != 1.0 {
                return Err(fields.refuse("partial_rotary_factor", "only 1 is implemented"));
            }
        }
        let base = rope.positive("rope_theta", Some(file.positive("rope_theta", Some(10_000.0))?))?;
        let type_key = if rope.value("rope_type").is_some() { "rope_type" } else { "type" };
        let scaling = match rope.text(type_key)?.as_deref() {
            None | Some("default") => Scaling::Linear(1.0),
            Some("linear") => Scaling::Linear(rope.positive("factor", None)?),
            Some("llama3") => {
                const ORIGINAL: &str = "original_max_position_embeddings";
                let original_context =
                    file.positive(ORIGINAL, Some(rope.positive(ORIGINAL, Some(context_length as f64))?))?;
                let (low, high) = (rope.positive("low_freq_factor", None)?, rope.positive("high_freq_factor", None)?);
                if high < low {
                    return Err(rope.refuse("high_freq_factor", "expected at least low_freq_factor"));
                }
                Scaling::Llama3 { factor: rope.positive("factor", None)?, low, high, original_context }
            }
            Some(_) => return Err(rope.refuse(type_key, "only default, linear and llama3 are implemented")),
        };
        Ok(Self { base, scaling, divisors: Vec::new() })
    }

    /// As GGUF has it: the base, what divides every frequency, and if they differ, what divides each pair's.
    pub(crate) fn parts(&self, head_dim: usize) -> (f32, f32, Option<Vec<f32>>) {
        if let (Scaling::Linear(factor), []) = (self.scaling, &self.divisors[..]) {
            return (self.base as f32, factor as f32, None);
        }
        let plain = Self { base: self.base, scaling: Scaling::Linear(1.0), divisors: Vec::new() };
        let pairs = plain.frequencies(head_dim).into_iter().zip(self.frequencies(head_dim)).take(head_dim / 2);
        (self.base as f32, 1.0, Some(pairs.map(|(plain, scaled)| plain / scaled).collect()))
    }

    /// The angle that one position adds to each element of a head. Element `i` pairs with `i + head_dim / 2`.
    pub(crate) fn frequencies(&self, head_dim: usize) -> Vec<f32> {
        let frequency = |element: usize| {
            // In f32, as the models were trained: far into a sequence, the last bit of a frequency shows.
            let exponent = (2 * (element % (head_dim / 2))) as f32 / head_dim as f32;
            let plain = f64::from((self.base as f32).powf(exponent).recip());
            match self.scaling {
                Scaling::Linear(factor) => plain / factor,
                Scaling::Llama3 { factor, low, high, original_context } => {
                    let turns = original_context * plain / TAU;
                    let kept = if turns >= high { 1.0 } else { ((turns - low) / (high - low)).max(0.0) };
                    (1.0 - kept) * plain / factor + kept * plain
                }
            }
        };
        let divisor = |element: usize| self.divisors.get(element % (head_dim / 2)).unwrap_or(&1.0);
        (0..head_dim).map(|element| (frequency(element) / divisor(element)) as f32).collect()
    }
}
