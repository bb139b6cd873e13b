//! The keys and values of the tokens so far.

use axlane_runtime::Donated;
use axlane_tensor::{DType, Tensor};

use crate::{Config, error::Result};

/// The fewest slots that a cache grows by.
const BUCKET: usize = 128;

/// What the step program calls one tensor of the cache.
pub(crate) struct Names {
    pub(crate) input: String,
    pub(crate) output: String,
}

/// For one layer's keys, then its values.
pub(crate) fn names(layer: usize) -> [Names; 2] {
    ["keys", "values"]
        .map(|part| Names { input: format!("past.{layer}.{part}"), output: format!("present.{layer}.{part}") })
}

/// Each tensor is `[1, group, slot, dim]`. It has spare slots, so that its shape, and with it the plan, seldom changes.
pub(crate) struct Cache {
    tensors: Vec<(Names, Tensor)>,
    slots: usize,
}

impl Cache {
    /// With room for a prompt and the start of an answer, so that a short text never waits for it to grow.
    pub(crate) fn new(config: &Config, prompt_len: usize) -> Result<Self> {
        let shape = [1, config.key_value_heads, 0, config.head_dim];
        let tensors = (0..config.layers).flat_map(names).map(|names| Ok((names, Tensor::zeros(DType::F32, &shape)?)));
        let mut cache = Self { tensors: tensors.collect::<Result<_>>()?, slots: 0 };
        cache.reserve(config.context_length.min(prompt_len + BUCKET)).map(|()| cache)
    }

    /// Makes room for this many tokens. Growing by a share of the size keeps the copying per token constant.
    pub(crate) fn reserve(&mut self, tokens: usize) -> Result<()> {
        if tokens <= self.slots {
            return Ok(());
        }
        self.slots = tokens.next_multiple_of(BUCKET.max(tokens.next_power_of_two() / 8));
        for (_, tensor) in &mut self.tensors {
            let (groups, dim) = (tensor.shape()[1], tensor.shape()[3]);
            let mut larger = Tensor::zeros(DType::F32, &[1, groups, self.slots, dim])?;
            let (old_bytes, new_bytes) = (tensor.bytes().len() / groups, larger.bytes().len() / groups);
            for (group, target) in larger.bytes_mut().chunks_exact_mut(new_bytes).enumerate() {
                target[..old_bytes].copy_from_slice(&tensor.bytes()[group * old_bytes..][..old_bytes]);
            }
            *tensor = larger;
        }
        Ok(())
    }

    pub(crate) fn donate(&mut self) -> Vec<Donated<'_>> {
        self.tensors.iter_mut().map(|(names, tensor)| Donated::new(&names.input, &names.output, tensor)).collect()
    }
}
