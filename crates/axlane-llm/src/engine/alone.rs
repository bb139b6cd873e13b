//! Steps of an edited program, which reads one text at a time: with a cache of its own, or all of it for each token.

use std::time::Instant;

use axlane_ir::Program;
use axlane_models::layers::CacheNames;
use axlane_runtime::{Donated, Kept};
use axlane_tensor::{DType, Tensor, TensorView};

use super::{Shared, request::Request, schedule::PROMPT_CHUNK};
use crate::{
    Config,
    error::{Error, Result},
};

/// The fewest slots that a cache grows by.
const BUCKET: usize = 128;

pub(super) fn step(shared: &Shared, request: &mut Request) {
    let start = Instant::now();
    let outcome = read(shared, request).and_then(|outputs| {
        request.time += start.elapsed();
        if request.cached == request.tokens.len() {
            let wrong = "the step program's first output besides the cache must be the last position's logits";
            let logits = outputs.into_iter().next().filter(|logits| logits.shape() == [1, 1, shared.config.vocab_size]);
            request.advance(shared, logits.ok_or_else(|| Error::Request(wrong.to_owned()))?.as_mut_slice()?);
        }
        Ok(())
    });
    outcome.unwrap_or_else(|error| request.end(Err(error)));
}

/// Runs the program on the next of a request's tokens.
fn read(Shared { session, config, .. }: &Shared, request: &mut Request) -> Result<Vec<Tensor>> {
    let (Request { tokens, cached, own_cache, prompt_len, .. }, program) = (request, session.program());
    let ids = |tokens: &[u32]| Vec::from_iter(tokens.iter().map(|&token| i64::from(token)));
    if program.find("input_ids").is_some() {
        let (shape, values) = ([1, tokens.len()], [ids(tokens), vec![1; tokens.len()]]);
        let [ids, mask] = values.each_ref().map(|values| TensorView::from_slice(&shape, values));
        *cached = tokens.len();
        return Ok(session.run(&[("input_ids", ids?), ("attention_mask", mask?)])?);
    }
    if config.rotation_changes_after == Some(*cached) && *cached + 1 == tokens.len() && tokens.len() > *prompt_len {
        (*own_cache, *cached) = (None, 0);
    }
    let cache = match own_cache {
        Some(cache) => cache,
        None => own_cache.insert(Cache::new(config, program, PROMPT_CHUNK, tokens.len())?),
    };
    let (end, length) = (tokens.len().min(*cached + PROMPT_CHUNK), [tokens.len() as i64]);
    cache.reserve(end)?;
    let (chunk, positions) = (ids(&tokens[*cached..end]), Vec::from_iter(*cached as i64..end as i64));
    let shape = [1, chunk.len()];
    let inputs = [
        ("tokens", TensorView::from_slice(&shape, &chunk)?),
        ("positions", TensorView::from_slice(&shape[1..], &positions)?),
        ("length", TensorView::from_slice(&[], &length)?),
    ];
    *cached = end;
    Ok(session.run_donating(&inputs[..2 + usize::from(program.find("length").is_some())], &mut cache.donate())?)
}

struct Part {
    names: CacheNames,
    /// `[1, group, slot, dim]`.
    tensor: Kept,
    /// It grows no further than this. Tokens then take the slots of those that have left the window.
    most_slots: usize,
}

/// It has spare slots, so that its shapes, and with them the plan, seldom change.
pub(super) struct Cache {
    parts: Vec<Part>,
    tokens: usize,
}

impl Cache {
    /// An empty cache of the types that `step` takes, for at most `chunk` tokens at a time.
    ///
    /// It has room for a prompt and the start of an answer, so that a short text never waits for it to grow.
    fn new(config: &Config, step: &Program, chunk: usize, prompt_len: usize) -> Result<Self> {
        let mut cache = Self { parts: Vec::new(), tokens: 0 };
        for (layer, &window) in config.windows.iter().enumerate() {
            for names in CacheNames::of_layer(layer) {
                let ty = step.find(&names.input).map(|input| step.type_of(input));
                let shape = [1, config.key_value_heads, 0, config.head_dim];
                let tensor = Kept::zeros(ty.map_or(DType::F32, |ty| ty.dtype), &shape)?;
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
    fn reserve(&mut self, tokens: usize) -> Result<()> {
        if tokens <= self.tokens {
            return Ok(());
        }
        self.tokens = tokens.next_multiple_of(BUCKET.max(tokens.next_power_of_two() / 8));
        for Part { tensor, most_slots, .. } in
            self.parts.iter_mut().filter(|part| part.tensor.outline().shape()[2] < part.most_slots)
        {
            let tensor = tensor.tensor_mut()?;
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

    fn donate(&mut self) -> Vec<Donated<'_>> {
        self.parts
            .iter_mut()
            .map(|Part { names, tensor, .. }| Donated::kept(&names.input, &names.output, tensor))
            .collect()
    }
}
