//! The keys and values of the tokens so far.

use axlane_ir::Program;
use axlane_models::layers::CacheNames;
use axlane_runtime::Donated;
use axlane_tensor::{DType, Tensor};

use crate::{Config, error::Result};

/// The fewest slots that a cache grows by.
const BUCKET: usize = 128;

struct Part {
    names: CacheNames,
    /// `[1, group, slot, dim]`.
    tensor: Tensor,
    /// It grows no further than this. Tokens then take the slots of those that have left the window.
    most_slots: usize,
}

/// It has spare slots, so that its shapes, and with them the plan, seldom change.
pub(crate) struct Cache {
    parts: Vec<Part>,
    tokens: usize,
}

impl Cache {
    /// An empty cache of the types that `step` takes, for at most `chunk` tokens at a time.
    ///
    /// It has room for a prompt and the start of an answer, so that a short text never waits for it to grow.
    pub(crate) fn new(config: &Config, step: &Program, chunk: usize, prompt_len: usize) -> Result<Self> {
        let mut cache = Self { parts: Vec::new(), tokens: 0 };
        for (layer, &window) in config.windows.iter().enumerate() {
            for names in CacheNames::of_layer(layer) {
                let ty = step.find(&names.input).map(|input| step.type_of(input));
                let shape = [1, config.key_value_heads, 0, config.head_dim];
                let tensor = Tensor::zeros(ty.map_or(DType::F32, |ty| ty.dtype), &shape)?;
                // An edited program may want a slot for every position.
                let slots = ty.and_then(|ty| ty.axes.get(2)?.size.as_symbol());
                let window = window.filter(|_| slots.is_some_and(|slots| slots.name() == CacheNames::slots(window)));
                let most_slots = window.map_or(usize::MAX, |window| window.saturating_add(chunk - 1));
                cache.parts.push(Part { names, tensor, most_slots });
            }
        }
        cache.reserve(config.context_length.min(prompt_len + BUCKET)).map(|()| cache)
    }

    /// Makes room for this many tokens. Growing by a share of the size keeps the copying per token constant.
    pub(crate) fn reserve(&mut self, tokens: usize) -> Result<()> {
        if tokens <= self.tokens {
            return Ok(());
        }
        self.tokens = tokens.next_multiple_of(BUCKET.max(tokens.next_power_of_two() / 8));
        for Part { tensor, most_slots, .. } in
            self.parts.iter_mut().filter(|part| part.tensor.shape()[2] < part.most_slots)
        {
            let (groups, dim) = (tensor.shape()[1], tensor.shape()[3]);
            let mut larger = Tensor::zeros(tensor.dtype(), &[1, groups, self.tokens.min(*most_slots), dim])?;
            let (old_bytes, new_bytes) = (tensor.bytes().len() / groups, larger.bytes().len() / groups);
            for (group, target) in larger.bytes_mut().chunks_exact_mut(new_bytes).enumerate() {
                target[..old_bytes].copy_from_slice(&tensor.bytes()[group * old_bytes..][..old_bytes]);
            }
            *tensor = larger;
        }
        Ok(())
    }

    pub(crate) fn donate(&mut self) -> Vec<Donated<'_>> {
        self.parts
            .iter_mut()
            .map(|Part { names, tensor, .. }| Donated::new(&names.input, &names.output, tensor))
            .collect()
    }
}
