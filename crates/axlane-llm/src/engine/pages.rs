//! The keys and values of all requests, in pages that texts which start alike share.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    hash::{BuildHasher, RandomState},
};

use axlane_ir::PAGE;
use axlane_models::layers::CacheNames;
use axlane_runtime::{Donated, Kept};
use axlane_tensor::{DType, Tensor};

use super::request::Request;
use crate::{Config, error::Result};

/// Stands for all the tokens before a page. Its key is random, so nobody can make two texts collide.
type Prefix = [u64; 2];

#[derive(Default)]
struct Page {
    users: usize,
    /// What comes before it, and its own tokens, if others may find it.
    content: Option<(Prefix, Vec<u32>)>,
    /// When its last user left, or 0 if it holds nothing of use.
    idle_since: u64,
}

/// The pages of all the layers with one window.
struct Pool {
    window: Option<usize>,
    tensors: Vec<(CacheNames, Kept)>,
    pages: Vec<Page>,
    following: HashMap<Prefix, Vec<usize>>,
    idle: BTreeSet<(u64, usize)>,
    clock: u64,
    most_pages: Option<usize>,
}

/// A request's pages.
pub(super) struct Held {
    /// For each pool: how many pages have left the window, and the later ones.
    pages: Vec<(usize, VecDeque<usize>)>,
    /// That of each whole page of its tokens, and of the next. Empty if its keys are of no use to others.
    prefixes: Vec<Prefix>,
    /// Whether its text was past the length at which the rotation changes.
    is_turned: bool,
}

pub(super) struct PagedCache {
    pools: Vec<Pool>,
    keys: [RandomState; 2],
    config: Config,
}

impl PagedCache {
    pub(super) fn new(config: &Config, dtype: DType, most_tokens: Option<usize>) -> Result<Self> {
        let mut pools = Vec::new();
        for window in BTreeSet::from_iter(config.windows.iter().copied()) {
            let (groups, dim, mut tensors) = (config.key_value_heads, config.head_dim, Vec::new());
            for layer in (0..config.layers).filter(|&layer| config.windows[layer] == window) {
                for (names, shape) in
                    CacheNames::of_layer(layer).into_iter().zip([[0, groups, dim, PAGE], [0, groups, PAGE, dim]])
                {
                    tensors.push((names, Kept::zeros(dtype, &shape)?));
                }
            }
            let ((pages, following, idle), most_pages) =
                (Default::default(), most_tokens.map(|tokens| tokens.div_ceil(PAGE)));
            pools.push(Pool { window, tensors, pages, following, idle, clock: 0, most_pages });
        }
        Ok(Self { pools, keys: Default::default(), config: config.clone() })
    }

    /// Forgets everything. No request may hold a page.
    pub(super) fn clear(&mut self) {
        let (dtype, most_pages) = (self.pools[0].tensors[0].1.outline().dtype(), self.pools[0].most_pages);
        *self = Self::new(&self.config, dtype, most_pages.map(|pages| pages * PAGE)).expect("it takes no memory");
    }

    fn is_turned(&self, request: &Request) -> bool {
        self.config.rotation_changes_after.is_some_and(|limit| request.tokens.len() > limit)
    }

    /// The length of the text that settles how the token `at` is rotated.
    pub(super) fn turning_length(&self, request: &Request, at: usize) -> usize {
        if self.config.rotation_changes_after.is_some() { request.tokens.len() } else { request.prompt_len.max(at + 1) }
    }

    pub(super) fn release_if_turned(&mut self, request: &mut Request) {
        if request.held.as_ref().is_some_and(|held| held.is_turned != self.is_turned(request)) {
            self.release(request);
        }
    }

    fn extend_prefixes(&self, prefixes: &mut Vec<Prefix>, tokens: &[u32]) {
        for page in tokens.chunks_exact(PAGE).skip(prefixes.len().saturating_sub(1)) {
            let Some(&before) = prefixes.last() else { return };
            prefixes.push(self.keys.each_ref().map(|key| key.hash_one((before, page))));
        }
    }

    /// Gives a request what the cache has of its tokens, and pages for the rest. Says whether there was room.
    pub(super) fn admit(&mut self, request: &mut Request) -> Result<bool> {
        let (is_turned, tokens) = (self.is_turned(request), &request.tokens);
        let shares = request.settings.reuses_prefix
            && self.config.rotation_grows_after.is_none_or(|limit| tokens.len() <= limit);
        let mut prefixes = Vec::from_iter(shares.then_some([is_turned.into(); 2]));
        // The last token is read in any case, for its logits.
        let known = &tokens[..tokens.len() - 1];
        self.extend_prefixes(&mut prefixes, known);
        let found = Vec::from_iter(self.pools.iter().map(|pool| pool.find(&prefixes, known)));
        let reach = |page: usize| {
            let end = page * PAGE + found.iter().map(|found| found[page].1).min()?;
            let is_whole = |(pool, found): (&Pool, &Vec<_>)| {
                found[pool.first_page(end).min(page)..page].iter().all(|&(_, count)| count == PAGE)
            };
            (end > page * PAGE && self.pools.iter().zip(&found).all(is_whole)).then_some(end)
        };
        let cached = (0..prefixes.len()).rev().find_map(reach).unwrap_or(0);

        let share = |(pool, found): (&mut Pool, &Vec<(usize, usize)>)| {
            let first = pool.first_page(cached);
            (first, found[first..cached / PAGE].iter().map(|&(page, _)| pool.take(page)).collect())
        };
        let pages = self.pools.iter_mut().zip(&found).map(share).collect();
        (request.held, request.cached) = (Some(Held { pages, prefixes, is_turned }), cached - cached % PAGE);
        let (length, held) = (request.tokens.len(), request.held.as_mut().expect("it was just set"));
        for ((pool, (first, pages)), found) in self.pools.iter_mut().zip(&mut held.pages).zip(&found) {
            // A window takes its pages as it moves.
            let wanted = if pool.window.is_some() { cached + 1 } else { length }.div_ceil(PAGE);
            if !pool.extend(pages, wanted - *first)? {
                self.release(request);
                return Ok(false);
            } else if cached % PAGE > 0 {
                // Even a page that has just been given to this request still has its old values.
                pool.copy(found[cached / PAGE].0, pages[cached / PAGE - *first])?;
            }
        }
        request.cached = cached;
        if request.tokens.len() == request.prompt_len {
            request.reused = cached;
        }
        Ok(true)
    }

    /// Makes room for a request's first `tokens`. Says whether there was any.
    pub(super) fn reserve(&mut self, request: &mut Request, tokens: usize) -> Result<bool> {
        for (pool, (first, pages)) in
            self.pools.iter_mut().zip(request.held.iter_mut().flat_map(|held| &mut held.pages))
        {
            if !pool.extend(pages, tokens.div_ceil(PAGE).saturating_sub(*first))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Lets others find the pages that a request has filled, and gives up those that have left a window.
    pub(super) fn note_progress(&mut self, request: &mut Request) {
        self.publish(request, request.cached - request.cached % PAGE);
        for (pool, (first, pages)) in
            self.pools.iter_mut().zip(request.held.iter_mut().flat_map(|held| &mut held.pages))
        {
            let kept = pool.first_page(request.cached);
            pages.drain(..kept - std::mem::replace(first, kept)).for_each(|page| pool.give_back(page));
        }
    }

    fn publish(&mut self, request: &mut Request, tokens: usize) {
        let Some(Held { pages, prefixes, .. }) = &mut request.held else { return };
        let tokens = &request.tokens[..tokens.min(self.config.rotation_grows_after.unwrap_or(usize::MAX))];
        self.extend_prefixes(prefixes, tokens);
        for (pool, (first, pages)) in self.pools.iter_mut().zip(pages) {
            for ((&before, own), &page) in prefixes.iter().zip(tokens.chunks(PAGE)).skip(*first).zip(&*pages) {
                pool.publish(page, before, own);
            }
        }
    }

    /// Takes a request's pages. They keep their values until others need the room.
    pub(super) fn release(&mut self, request: &mut Request) {
        self.publish(request, request.cached);
        for (pool, (_, pages)) in self.pools.iter_mut().zip(request.held.take().into_iter().flat_map(|held| held.pages))
        {
            // The end of a text is the least likely to be of use, and so goes first.
            pages.into_iter().rev().for_each(|page| pool.give_back(page));
        }
        request.cached = 0;
    }

    /// The inputs that say which pages each token reads, and how many of their keys.
    pub(super) fn tables(&self, tokens: &[(&Request, usize)]) -> Result<Vec<(String, Tensor)>> {
        let mut inputs = Vec::new();
        for (index, pool) in self.pools.iter().enumerate() {
            let longest = tokens.iter().map(|&(_, at)| at / PAGE + 1 - pool.first_page(at)).max().unwrap_or(0);
            // Each new width takes a new plan.
            let listed = longest.next_power_of_two().max(4);
            let (mut table, mut lengths) = (vec![0; tokens.len() * listed], Vec::new());
            for (&(request, at), row) in tokens.iter().zip(table.chunks_mut(listed)) {
                let ((first, pages), start) =
                    (&request.held.as_ref().expect("it has a share").pages[index], pool.first_page(at));
                row.iter_mut().zip(pages.range(start - first..)).for_each(|(cell, &page)| *cell = page as i64);
                lengths.push((at + 1 - start * PAGE) as i64);
            }
            let tensors =
                [Tensor::from_slice(&[tokens.len(), listed], &table)?, Tensor::from_slice(&[tokens.len()], &lengths)?];
            inputs.extend(CacheNames::of_pages(pool.window).into_iter().zip(tensors));
        }
        Ok(inputs)
    }

    pub(super) fn donate(&mut self) -> Vec<Donated<'_>> {
        let tensors = self.pools.iter_mut().flat_map(|pool| &mut pool.tensors);
        tensors.map(|(names, tensor)| Donated::kept(&names.input, &names.output, tensor)).collect()
    }
}

impl Pool {
    /// The first page that the token at this position sees.
    fn first_page(&self, position: usize) -> usize {
        self.window.map_or(0, |window| (position + 1).saturating_sub(window) / PAGE)
    }

    /// After each prefix, the page that has the most of the next tokens, and how many it has.
    fn find(&self, prefixes: &[Prefix], tokens: &[u32]) -> Vec<(usize, usize)> {
        let best = |(index, prefix)| {
            let common = |&page: &usize| {
                let own = self.pages[page].content.iter().flat_map(|content| &content.1);
                (page, own.zip(&tokens[index * PAGE..]).take_while(|(own, wanted)| own == wanted).count())
            };
            self.following.get(prefix).into_iter().flatten().map(common).max_by_key(|found| found.1).unwrap_or((0, 0))
        };
        prefixes.iter().enumerate().map(best).collect()
    }

    fn publish(&mut self, page: usize, before: Prefix, tokens: &[u32]) {
        if self.pages[page].content.is_some() {
            return;
        }
        let others = self.following.entry(before).or_default();
        if !others.iter().any(|&other| self.pages[other].content.as_ref().is_some_and(|own| own.1.starts_with(tokens)))
        {
            others.push(page);
            self.pages[page].content = Some((before, tokens.to_vec()));
        }
    }

    fn take(&mut self, page: usize) -> usize {
        self.idle.remove(&(self.pages[page].idle_since, page));
        self.pages[page].users += 1;
        page
    }

    fn give_back(&mut self, index: usize) {
        let page = &mut self.pages[index];
        (page.users, self.clock) = (page.users - 1, self.clock + 1);
        if page.users == 0 {
            page.idle_since = if page.content.is_some() { self.clock } else { 0 };
            self.idle.insert((page.idle_since, index));
        }
    }

    /// Adds pages of its own until `held` has `count`. Says whether there were enough.
    fn extend(&mut self, held: &mut VecDeque<usize>, count: usize) -> Result<bool> {
        let (wanted, size) = (count.saturating_sub(held.len()), self.pages.len());
        let spare =
            if self.most_pages.is_some() { self.idle.range(..(1, 0)).take(wanted).count() } else { self.idle.len() };
        if spare < wanted {
            // Growing by a share of the size keeps the copying for each token constant.
            self.grow((size + (wanted - spare + 2).max(size / 4)).min(self.most_pages.unwrap_or(usize::MAX)))?;
        }
        if self.idle.len() < wanted {
            return Ok(false);
        }
        for _ in 0..wanted {
            let page = self.idle.first().expect("they were counted").1;
            if let Some((before, _)) = self.pages[page].content.take() {
                let others = self.following.entry(before).or_default();
                others.retain(|&other| other != page);
                if others.is_empty() {
                    self.following.remove(&before);
                }
            }
            held.push_back(self.take(page));
        }
        Ok(true)
    }

    fn grow(&mut self, size: usize) -> Result<()> {
        for (_, tensor) in self.tensors.iter_mut().filter(|(_, tensor)| tensor.outline().shape()[0] < size) {
            tensor.grow(size)?;
        }
        self.idle.extend((self.pages.len()..size).map(|page| (0, page)));
        self.pages.resize_with(size, Page::default);
        Ok(())
    }

    fn copy(&mut self, from: usize, to: usize) -> Result<()> {
        Ok(self.tensors.iter_mut().try_for_each(|(_, tensor)| tensor.copy_row(from, to))?)
    }
}
