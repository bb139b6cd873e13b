//! Attention in which each token has its own list of pages of keys.
//!
//! A token's keys are taken in blocks that start at fixed places, and each block's softmax starts afresh and is merged in
//! order. Its bits therefore depend on neither the other tokens nor the threads.

use std::ops::Range;

use axlane_simd::Isa;
use axlane_threads::{Pool, SharedMut, is_interrupted};

use super::{
    MaskedRows,
    cached::Cached,
    softmax::{RowState, Weigh},
};
use axlane_contract::{
    Error, Strides, WeightType, ensure,
    layout::{LINE, Shared, check_len, extent, pieces},
    micro::{MAX_MR, MAX_NR, Microkernels, Panels, Tile},
    pack::{self, Source},
    tasks::{run_tasks, useful_threads},
};

const PAGE: usize = PagedAttention::PAGE;
const BLOCK_PAGES: usize = 4;
const BLOCK: usize = BLOCK_PAGES * PAGE;
/// The queries that share a block while it is in L2.
const TASK_ROWS: usize = 192;
/// Up to this many tokens, threads share a token's blocks, since the heads alone would leave threads idle.
const FEW_TOKENS: usize = 16;
/// Up to this many queries, 16-bit pages are widened in registers.
const FEW_ROWS: usize = 48;

/// The sizes of `softmax(scale * q . k + bias) . v` over pages. The output is dense `[tokens, heads, value_depth]`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PagedSpec {
    /// The number of tokens, each with one query for each head.
    pub tokens: usize,
    /// The heads of the queries, and those of the keys. Each of the latter serves a run of the former.
    pub heads: [usize; 2],
    /// The width of a key, and of a value.
    pub depths: [usize; 2],
    /// The pages that there are, and those that a token lists.
    pub pages: [usize; 2],
    /// The queries' strides from token to token, and from head to head.
    pub q: [usize; 2],
    /// The same of a bias, which has a value for each key of the listed pages.
    pub bias: Option<[usize; 2]>,
    /// The factor of the dot products.
    pub scale: f32,
    /// Whether a query that sees no key gives zeros, and not NaN.
    pub zeroes_masked_rows: bool,
    /// Whether the pages hold `f16`, and not `f32`.
    pub has_halves: bool,
}

/// What [`PagedAttention`] reads.
#[derive(Clone, Copy, Debug)]
pub struct Paged<'a> {
    /// The queries.
    pub q: &'a [f32],
    /// The bytes of dense `[pages, key heads, depth, PAGE]`, aligned to their type.
    pub keys: &'a [u8],
    /// Those of `[pages, key heads, PAGE, value depth]`.
    pub values: &'a [u8],
    /// For each token, its pages. A negative one counts from the end.
    pub table: &'a [i64],
    /// For each token, how many of those keys it sees. The others have no effect.
    pub lengths: &'a [i64],
    /// Empty unless it was planned for.
    pub bias: &'a [f32],
}

/// Planned attention over pages. Neighbouring tokens that list the same pages read them together.
#[derive(Clone, Debug)]
pub struct PagedAttention {
    isa: Isa,
    kernels: &'static Microkernels,
    spec: PagedSpec,
    threads: usize,
    /// Into how many results a token's blocks go before the last merge: one, or one each.
    parts: usize,
    /// All results. Each is an unnormalised output, its largest score and its sum.
    results_len: usize,
    /// One thread's: staged pages, a widened page, and a tile's queries, scores and results.
    scratch: [usize; 5],
}

impl PagedAttention {
    /// The keys in a page.
    pub const PAGE: usize = MAX_NR;

    /// Plans for a pool of `threads`.
    ///
    /// # Errors
    /// If the heads do not divide, a size is 0, or one overflows.
    pub fn new(isa: Isa, spec: PagedSpec, threads: usize) -> Result<Self, Error> {
        let PagedSpec { tokens, heads: [heads, kv_heads], depths: [depth, width], pages: [_, listed], .. } = spec;
        ensure!(![heads, depth, width, listed].contains(&0), "attention over pages needs heads, depths and pages");
        ensure!(heads.is_multiple_of(kv_heads), "{heads} query heads cannot be shared evenly by {kv_heads} key heads");
        let (widest, parts) = (depth.max(width), if tokens <= FEW_TOKENS { listed.div_ceil(BLOCK_PAGES) } else { 1 });
        let product = |sizes: [usize; 4]| {
            sizes.into_iter().try_fold(1usize, usize::checked_mul).filter(|&len| (len as u64) < 1 << 48)
        };
        let sizes =
            product([listed, PAGE, heads, widest]).and(product([parts, tokens, heads, width.saturating_add(2)]));
        let results_len = sizes.filter(|_| listed < 1 << 24).ok_or(Error::TooLarge("attention over pages"))?;
        let page = PAGE * widest.next_multiple_of(MAX_NR);
        let scratch = [2 * BLOCK_PAGES * page, page, MAX_MR * depth, MAX_MR * (BLOCK + LINE), MAX_MR * (width + 2)];
        let (kernels, scratch) = (Microkernels::of(isa), scratch.map(|len| len.next_multiple_of(LINE)));
        let threads = useful_threads(tokens.saturating_mul(listed * PAGE * heads * widest / kernels.lanes()), threads);
        Ok(Self { isa, kernels, spec, threads, parts, results_len: results_len.next_multiple_of(LINE), scratch })
    }

    /// The number of values that [`run`](Self::run) needs as scratch.
    pub fn scratch_len(&self) -> usize {
        self.results_len + self.threads * self.scratch.iter().sum::<usize>()
    }

    /// The operation, the pages' type and the level, such as `paged_attention_f16_avx2`.
    pub fn kernel_name(&self) -> String {
        format!("paged_attention_{}_{}", self.element().name(), self.isa)
    }

    fn element(&self) -> WeightType {
        if self.spec.has_halves { WeightType::F16 } else { WeightType::F32 }
    }

    /// Writes the attention of each token and head to `out`.
    ///
    /// # Errors
    /// If the table names a page that does not exist.
    ///
    /// # Panics
    /// If a slice is shorter than the plan needs or misaligned, or the pool has more threads than were planned for.
    #[track_caller]
    pub fn run(&self, pool: &Pool, given: Paged<'_>, out: &mut [f32], scratch: &mut [f32]) -> Result<(), Error> {
        let PagedSpec { tokens, heads: [heads, kv_heads], depths: [depth, width], pages: [pages, listed], .. } =
            self.spec;
        let size = self.element().size();
        for (name, bytes, depth) in [("the keys", given.keys, depth), ("the values", given.values, width)] {
            check_len(name, bytes.len() / size, pages.saturating_mul(kv_heads * PAGE * depth));
            assert!(bytes.as_ptr().addr().is_multiple_of(size) || bytes.is_empty(), "{name} are misaligned");
        }
        check_len(
            "the queries",
            given.q.len(),
            extent("q", [(tokens, self.spec.q[0]), (heads, self.spec.q[1]), (depth, 1)])?,
        );
        let (table, lengths) = (&given.table[..tokens * listed], &given.lengths[..tokens]);
        if let Some(page) = table.iter().find(|page| !(-(pages as i64)..pages as i64).contains(page)) {
            return Err(Error::Invalid(format!("index {page} is out of range for axis 0 of size {pages}")));
        }
        let length = |token: usize| lengths[token].clamp(0, (listed * PAGE) as i64) as usize;

        // Tokens, and blocks of their keys.
        let (mut jobs, mut start) = (Vec::new(), 0);
        let rows = Vec::from_iter(table.chunks(listed));
        for run in rows.chunk_by(|a, b| a == b).flat_map(|run| run.chunks(TASK_ROWS.div_ceil(heads / kv_heads))) {
            let tokens = start..start + run.len();
            let blocks = tokens.clone().map(length).max().unwrap_or(0).div_ceil(BLOCK);
            jobs.extend(
                pieces(0..blocks, blocks.div_ceil(self.threads.min(self.parts)).max(1))
                    .map(|blocks| (tokens.clone(), blocks)),
            );
            start = tokens.end;
        }
        let (results, scratch) = scratch.split_at_mut(self.results_len);
        let shared = SharedMut::new(&mut *results);
        // SAFETY: tasks only read the operands.
        let operands = unsafe { Shared::new(given) };
        run_tasks(pool, self.threads, jobs.len() * kv_heads, scratch, self.scratch.iter().sum(), &|task, scratch| {
            // The later tokens of a text see more, and go first.
            let (tokens, blocks) = jobs[jobs.len() - 1 - task / kv_heads].clone();
            for block in blocks {
                // SAFETY: every extent and page was checked above, and no other task has these tokens, heads and parts.
                unsafe {
                    self.attend(operands.get(), (tokens.clone(), task % kv_heads, block), &length, shared, scratch)
                }
            }
        });

        let masked_rows = if self.spec.zeroes_masked_rows { MaskedRows::Zero } else { MaskedRows::Nan };
        let results = results.chunks_exact_mut(self.parts * (width + 2));
        for (row, (out, results)) in out[..tokens * heads * width].chunks_exact_mut(width).zip(results).enumerate() {
            let (blocks, (total, later)) = (length(row / heads).div_ceil(BLOCK), results.split_at_mut(width + 2));
            if blocks == 0 {
                total.fill(0.0);
            }
            later.chunks_exact(width + 2).take(blocks.saturating_sub(1)).for_each(|part| merge(total, part));
            let factor = if masked_rows.zeroes(total[width + 1]) { 0.0 } else { total[width + 1].recip() };
            out.iter_mut().zip(&*total).for_each(|(out, value)| *out = value * factor);
        }
        Ok(())
    }

    /// Adds one block of one key head to the results of some tokens, which list the same pages.
    unsafe fn attend(
        &self,
        given: &Paged<'_>,
        (tokens, kv_head, block): (Range<usize>, usize, usize),
        length: &dyn Fn(usize) -> usize,
        results: SharedMut<'_, f32>,
        scratch: &mut [f32],
    ) {
        let PagedSpec { heads: [heads, kv_heads], depths: [depth, width], pages: [pages, listed], .. } = self.spec;
        let (group, element, nr) = (heads / kv_heads, self.element(), self.kernels.nr());
        let (row_count, seen_by) =
            (tokens.len() * group, |token| length(token).saturating_sub(block * BLOCK).min(BLOCK));
        if is_interrupted(row_count * BLOCK * (depth + width)) {
            return;
        }
        let (staged, scratch) = scratch.split_at_mut(self.scratch[0]);
        let (wide, scratch) = scratch.split_at_mut(self.scratch[1]);
        let (queries, scratch) = scratch.split_at_mut(self.scratch[2]);
        let (scores, parts) = scratch.split_at_mut(self.scratch[3]);

        let listed = &given.table[tokens.start * listed..][..listed][block * BLOCK_PAGES..];
        // Keys, or values, of a page of this block or of the next.
        let matrix = |side: usize, page: usize| {
            let (bytes, rows, width) = [(given.keys, depth, PAGE), (given.values, PAGE, width)][side];
            let page = listed.get(page).map_or(0, |page| page.rem_euclid(pages as i64) as usize);
            (
                Cached { start: bytes.as_ptr(), element, stride: width, width }
                    .at((page * kv_heads + kv_head) * rows * width),
                rows,
            )
        };
        let used = tokens.clone().map(seen_by).max().unwrap_or(0).div_ceil(PAGE);
        let mut panels = [[Panels::f32(std::ptr::null(), 0, 0); BLOCK_PAGES]; 2];
        for (index, staged) in
            staged.chunks_exact_mut(self.scratch[1]).enumerate().filter(|(index, _)| index / 2 < used)
        {
            let (page, rows) = matrix(index % 2, index / 2);
            let is_read = element == WeightType::F32 || (self.kernels.reads(element) && row_count <= FEW_ROWS);
            // SAFETY: the page exists.
            panels[index % 2][index / 2] = unsafe {
                if page.width.is_multiple_of(nr) {
                    if is_read { page } else { page.widened(self.isa, rows, staged) }.as_panels(nr)
                } else {
                    let (start, strides) =
                        (page.widened(self.isa, rows, wide).start.cast(), Strides::row_major(page.width));
                    pack::panels(self.isa, Source { start, strides, rows, cols: page.width }, nr, staged)
                }
            };
        }

        let (stride, place) = (BLOCK + LINE, |row: usize| (tokens.start + row / group, kv_head * group + row % group));
        for rows in pieces(0..row_count, self.kernels.mr()) {
            let mut states = [RowState { first_key: 0, end_key: 0, max: f32::NEG_INFINITY, sum: 0.0 }; MAX_MR];
            for (index, (token, head)) in rows.clone().map(place).enumerate() {
                queries[index * depth..][..depth]
                    .copy_from_slice(&given.q[token * self.spec.q[0] + head * self.spec.q[1]..][..depth]);
                states[index].end_key = seen_by(token) as u32;
            }
            let states = &mut states[..rows.len()];
            let keys = states.iter().map(|state| state.end_key as usize).max().unwrap_or(0);
            let mut tile = Tile::new();
            // The first tile finds the pages cold, and fetches each one's successor.
            tile.prefetch_step = if rows.start == 0 { nr * element.size() } else { 0 };
            let after = |side: usize, page: usize| if page + 1 < used { matrix(side, page + 1) } else { matrix(1 - side, side * used) }.0.start;

            for (page, keys) in pieces(0..keys, PAGE).enumerate() {
                (tile.rows, tile.cols, tile.depth) =
                    (rows.len(), keys.len().next_multiple_of(self.kernels.lanes()), depth);
                (tile.a, tile.a_row_stride, tile.b) = (queries.as_ptr(), depth, panels[0][page]);
                (tile.c, tile.c_row_stride, tile.prefetch) =
                    (scores[keys.start..].as_mut_ptr(), stride, after(0, page));
                // SAFETY: a page and a row of scores are whole panels.
                unsafe { self.kernels.run(&tile) };
            }
            let mut scale = self.spec.scale;
            if let Some([by_token, by_head]) = self.spec.bias {
                for (scores, (token, head)) in scores.chunks_mut(stride).zip(rows.clone().map(place)) {
                    let bias = &given.bias[token * by_token + head * by_head + block * BLOCK..][..keys];
                    scores.iter_mut().zip(bias).for_each(|(score, bias)| *score = *score * scale + bias);
                }
                scale = 1.0;
            }
            self.isa.dispatch(Weigh { scores, stride, first_key: 0, keys, scale, bias: None, shown: None, states });

            for page in 0..keys.div_ceil(PAGE) {
                // A value past a row's length must not meet even a weight of zero.
                let (terms, mut first) =
                    (|state: &RowState| (state.end_key as usize).saturating_sub(page * PAGE).min(PAGE), 0);
                for alike in states.chunk_by(|a, b| terms(a) == terms(b)) {
                    (tile.rows, tile.cols, tile.depth, tile.accumulate) =
                        (alike.len(), width, terms(&alike[0]), page > 0);
                    (tile.a, tile.a_row_stride, tile.b) =
                        (scores[first * stride + page * PAGE..].as_ptr(), stride, panels[1][page]);
                    (tile.c, tile.c_row_stride, tile.prefetch) =
                        (parts[first * (width + 2)..].as_mut_ptr(), width + 2, after(1, page));
                    if tile.depth > 0 {
                        // SAFETY: the values are whole panels, or were packed.
                        unsafe { self.kernels.run(&tile) };
                    }
                    first += alike.len();
                }
            }
            let own = states.iter().zip(parts.chunks_exact_mut(width + 2)).zip(rows.map(place));
            for ((state, part), (token, head)) in own.filter(|((state, _), _)| state.end_key > 0) {
                part[width..].copy_from_slice(&[state.max, state.sum]);
                let start = ((token * heads + head) * self.parts + block % self.parts) * (width + 2);
                // SAFETY: the result is this task's.
                let total = unsafe { results.slice(start..start + width + 2) };
                if block < self.parts { total.copy_from_slice(part) } else { merge(total, part) }
            }
        }
    }
}

/// Each ends in its largest score and its sum.
fn merge(total: &mut [f32], part: &[f32]) {
    let at = part.len() - 2;
    let max = total[at].max(part[at]);
    let [own, other] = [total[at], part[at]].map(|own| if own == max { 1.0 } else { (own - max).exp() });
    total.iter_mut().zip(part).for_each(|(total, part)| *total = *total * own + part * other);
    total[at] = max;
}
