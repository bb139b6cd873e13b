//! Which encoding each tensor gets. The choices are llama.cpp's, so a type's name means the same size in both.

use std::{fmt, str::FromStr};

use axlane_tensor::Encoding;

use crate::{Model, error::Error};

/// A kind of quantised file: one encoding for most matrices, and more bits for those that suffer most.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FileType {
    /// 8.5 bits a weight.
    Q8_0,
    /// 4.5 bits, and more for the head.
    Q4_0,
    /// 4.5 bits, and 6.6 for the head and for the value and down projections of half the layers.
    Q4KM,
    /// The same with 5.5 bits.
    Q5KM,
    /// 6.6 bits.
    Q6K,
}

impl FileType {
    const ALL: [Self; 5] = [Self::Q8_0, Self::Q4_0, Self::Q4KM, Self::Q5KM, Self::Q6K];

    /// Its name, its number in `general.file_type`, and its usual encoding.
    fn facts(self) -> (&'static str, u32, Encoding) {
        match self {
            Self::Q8_0 => ("Q8_0", 7, Encoding::Q8_0),
            Self::Q4_0 => ("Q4_0", 2, Encoding::Q4_0),
            Self::Q4KM => ("Q4_K_M", 15, Encoding::Q4K),
            Self::Q5KM => ("Q5_K_M", 17, Encoding::Q5K),
            Self::Q6K => ("Q6_K", 18, Encoding::Q6K),
        }
    }

    pub(super) fn number(self) -> u32 {
        self.facts().1
    }

    /// For the tensor that GGUF calls `name`.
    pub(super) fn encoding(self, name: &str, shape: &[usize], model: &Model) -> Encoding {
        let (&[_, row_len], false) = (shape, name == "position_embd.weight") else { return Encoding::F32 };
        let wanted = self.wanted(name, model);
        let in_shorter_blocks = match wanted {
            Encoding::Q4K => Encoding::Q5_0,
            Encoding::Q5K => Encoding::Q5_1,
            Encoding::Q6K => Encoding::Q8_0,
            other => other,
        };
        let fits = |encoding: &Encoding| row_len.is_multiple_of(encoding.block_len());
        [wanted, in_shorter_blocks].into_iter().find(fits).unwrap_or(Encoding::F16)
    }

    fn wanted(self, name: &str, model: &Model) -> Encoding {
        let config = model.config();
        let is_head = name == if model.checkpoint().is_tied() { "token_embd.weight" } else { "output.weight" };
        let (layer, layers) = (name.split('.').find_map(|part| part.parse::<usize>().ok()), config.layers);
        // The first and the last eighth of the layers, and every third one between.
        let is_favoured =
            layer.is_some_and(|layer| !(layers / 8..7 * layers / 8).contains(&layer) || (layer - layers / 8) % 3 == 2);
        let (is_values, is_down) = (
            name.ends_with(".attn_v.weight") || name.ends_with(".attn_qkv.weight"),
            name.ends_with(".ffn_down.weight"),
        );
        // The value projections of 70B models are so small a part that more bits cost nothing.
        let is_70b = layers == 80 && (config.key_value_heads < config.heads || config.model_type == "qwen2");
        match self {
            Self::Q8_0 => Encoding::Q8_0,
            _ if is_head => Encoding::Q6K,
            Self::Q4KM | Self::Q5KM if is_favoured && (is_values || is_down) => Encoding::Q6K,
            Self::Q4KM if is_values && is_70b => Encoding::Q5K,
            _ => self.facts().2,
        }
    }
}

impl fmt::Display for FileType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.facts().0)
    }
}

/// llama.cpp's name for it, such as `Q4_K_M`, in either case.
impl FromStr for FileType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let known = Self::ALL.into_iter().find(|known| known.facts().0.eq_ignore_ascii_case(name));
        known.ok_or_else(|| Error::Request(format!("expected one of {}", Self::ALL.map(|x| x.facts().0).join(", "))))
    }
}
