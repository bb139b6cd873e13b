//! Which tokens each step reads.

use std::{ops::Range, time::Instant};

use axlane_tensor::{Tensor, TensorView};

use super::{Shared, Stop, alone, lock, pages::PagedCache, request::Request};
use crate::error::{Error, Result};

/// The tokens of prompts in a step, which bounds the intermediates; and in one that others wait on for their next token.
pub(super) const PROMPT_CHUNK: usize = 256;
const SHARED_CHUNK: usize = 64;

pub(super) struct Schedule {
    /// The oldest first.
    requests: Vec<Request>,
    /// `None` for a program that reads one text at a time.
    cache: Option<PagedCache>,
    most_requests: usize,
}

/// A request, and those of its tokens that a step reads.
type Share = (usize, Range<usize>);

impl Schedule {
    pub(super) fn new(cache: Option<PagedCache>, most_requests: usize) -> Self {
        Self { requests: Vec::new(), cache, most_requests }
    }

    pub(super) fn step(&mut self, shared: &Shared) -> bool {
        for mut request in std::mem::take(&mut *lock(&shared.arrivals)) {
            if request.settings.max_tokens == 0 {
                request.end(Ok(Stop::MaxTokens));
            }
            self.requests.push(request);
        }
        let had_any = !self.requests.is_empty();
        self.drop_finished();
        let count = self.requests.len().min(self.most_requests);
        match &mut self.cache {
            _ if count == 0 => {}
            Some(cache) => together(shared, cache, &mut self.requests, count),
            None => self.requests[..count].iter_mut().for_each(|request| alone::step(shared, request)),
        }
        self.drop_finished();
        had_any
    }

    /// After a step that panicked, nothing that it touched can be trusted.
    pub(super) fn abandon(&mut self) {
        self.requests
            .drain(..)
            .for_each(|mut request| request.end(Err(Error::Step("a step of the engine panicked".into()))));
        self.cache.iter_mut().for_each(PagedCache::clear);
    }

    fn drop_finished(&mut self) {
        for mut request in self.requests.extract_if(.., |request| request.is_over()) {
            self.cache.iter_mut().for_each(|cache| cache.release(&mut request));
        }
    }
}

/// A step for the first `count` requests.
fn together(shared: &Shared, cache: &mut PagedCache, requests: &mut [Request], count: usize) {
    let (start, mut shares) = (Instant::now(), Vec::new());
    let outcome = deal(cache, &mut requests[..count], &mut shares).and_then(|()| run(shared, cache, requests, &shares));
    let time = start.elapsed();
    requests.iter_mut().for_each(|request| request.time += time);
    match outcome {
        Ok(mut logits) => {
            let mut rows = logits.as_mut_slice().into_iter().flat_map(|all| all.chunks_mut(shared.config.vocab_size));
            for (index, tokens) in shares {
                let request = &mut requests[index];
                request.cached = tokens.end;
                cache.note_progress(request);
                if let Some(logits) = (tokens.end == request.tokens.len()).then(|| rows.next()).flatten() {
                    request.advance(shared, logits);
                }
            }
        }
        Err(error) => {
            // A run that fails may have emptied the cache. The requests that it was not for read their tokens again.
            requests.iter_mut().for_each(|request| cache.release(request));
            cache.clear();
            let (message, mut error) = (error.to_string(), Some(error));
            for index in shares.iter().map(|share| share.0).chain(shares.is_empty().then_some(0)) {
                requests[index].end(Err(error.take().unwrap_or_else(|| Error::Step(message.clone()))));
            }
        }
    }
}

/// Every request that is writing gets its token, and the prompts share a chunk. Each then holds the pages for its share.
fn deal(cache: &mut PagedCache, requests: &mut [Request], shares: &mut Vec<Share>) -> Result<()> {
    let is_writing = |request: &Request| request.held.is_some() && request.cached + 1 == request.tokens.len();
    requests.iter_mut().for_each(|request| cache.release_if_turned(request));
    let mut left = if requests.iter().any(is_writing) { SHARED_CHUNK } else { PROMPT_CHUNK };
    let (mut is_full, mut has_prompt) = (false, false);
    for index in 0..requests.len() {
        let (request, younger) = requests[index..].split_first_mut().expect("the index is in range");
        if request.held.is_none() && (is_full || left == 0 || !cache.admit(request)?) {
            // No younger one may take the room that it waits for.
            is_full = true;
            continue;
        }
        // The oldest prompt leaves half for the others, so that a long one does not hold up short ones.
        let is_shared = !has_prompt && younger.iter().any(|other| !is_writing(other));
        let most = if is_writing(request) { 1 } else { left >> usize::from(is_shared) };
        let tokens = request.cached..request.tokens.len().min(request.cached + most);
        let mut holders = younger.iter_mut().rev().filter(|other| other.held.is_some());
        while !cache.reserve(request, tokens.end)? {
            // Reading its tokens again later gives the same bits.
            is_full = true;
            let Some(youngest) = holders.next() else {
                cache.release(request);
                break;
            };
            cache.release(youngest);
        }
        if request.held.is_some() && !tokens.is_empty() {
            if !is_writing(request) {
                (left, has_prompt) = (left - tokens.len(), true);
            }
            shares.push((index, tokens));
        }
    }
    Ok(())
}

/// Gives the logits after each share that reaches the end of its request.
fn run(shared: &Shared, cache: &mut PagedCache, requests: &[Request], shares: &[Share]) -> Result<Tensor> {
    // The program picks its last tokens.
    let all = shares.iter().flat_map(|(index, tokens)| tokens.clone().map(move |at| (&requests[*index], at)));
    let (picked, mut order): (Vec<_>, Vec<_>) = all.partition(|(request, at)| at + 1 == request.tokens.len());
    order.extend(&picked);
    let column = |value: &dyn Fn(&Request, usize) -> usize| {
        Vec::from_iter(order.iter().map(|&(request, at)| value(request, at) as i64))
    };
    let (tokens, positions) = (column(&|request, at| request.tokens[at] as usize), column(&|_, at| at));
    let (lengths, marks) = (column(&|request, at| cache.turning_length(request, at)), vec![true; picked.len()]);
    let (shape, picks, tables) = ([1, order.len()], [picked.len()], cache.tables(&order)?);
    let mut inputs = vec![
        ("tokens", TensorView::from_slice(&shape, &tokens)?),
        ("positions", TensorView::from_slice(&shape[1..], &positions)?),
        ("picked", TensorView::from_slice(&picks, &marks)?),
    ];
    if shared.session.program().find("length").is_some() {
        inputs.push(("length", TensorView::from_slice(&shape[1..], &lengths)?));
    }
    inputs.extend(tables.iter().map(|(name, table)| (&**name, table.view())));
    Ok(shared.session.run_donating(&inputs, &mut cache.donate())?.remove(0))
}
