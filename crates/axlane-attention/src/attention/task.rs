//! One task of attention: some queries of one head, against one block of keys after another.

use std::{ops::Range, slice};

use axlane_threads::is_interrupted;

use super::{
    Attention, HeadStrides, MaskedRows, Masks,
    cached::Cached,
    masks::{IsTame, visible_keys},
    softmax::{ROW_STATE_LEN, RowState, ScaleRows, Weigh},
};
use axlane_contract::{
    Strides, WeightType,
    dot::Dots,
    layout::{LINE, pieces, span},
    micro::{MAX_MR, Panels, Tile},
    pack::{self, Source},
};

/// Keys that are scored between two rounds of prefetching, and how many rounds ahead those fetch keys.
const FETCHED_KEYS: usize = 8;
const ROUNDS_AHEAD: usize = 2;

#[derive(Clone, Copy)]
pub(super) struct Operands<'a> {
    pub q: *const f32,
    pub k: Cached,
    pub v: Cached,
    pub masks: Masks<'a>,
    pub out: *mut f32,
}

/// The keys from `first` on, and their values.
struct KeyBlock {
    first: usize,
    /// The keys as columns, if they are packed.
    keys: Option<Panels>,
    values: Panels,
}

impl Attention {
    /// # Safety
    /// The operands must cover the plan's sizes, and nothing else may use the task's rows of the output meanwhile.
    pub(super) unsafe fn run_task(&self, task: usize, part: usize, whole: &Operands<'_>, scratch: &mut [f32]) {
        let spec = &self.spec;
        let per_head = spec.queries.div_ceil(self.task_queries);
        let queries = span(task % per_head * self.task_queries, self.task_queries, spec.queries);
        let (batch, head) = (task / per_head / spec.heads, task / per_head % spec.heads);
        let kv_head = head / (spec.heads / spec.kv_heads);
        let corner = |mask: Option<HeadStrides>| mask.map_or(0, |mask| mask.offset(batch, head, queries.start));
        let part_start = self.split.map_or(0, |split| part * split.part_len);
        let operands = Operands {
            q: whole.q.wrapping_add(spec.q.offset(batch, head, queries.start)),
            k: whole.k.at(spec.k.offset(batch, kv_head, 0)),
            v: whole.v.at(spec.v.offset(batch, kv_head, 0)),
            masks: Masks {
                bias: whole.masks.bias.and_then(|bias| bias.get(corner(spec.bias)..)),
                shown: whole.masks.shown.and_then(|shown| shown.get(corner(spec.shown)..)),
                lengths: None,
            },
            out: whole.out.wrapping_add(part_start).wrapping_add(spec.out.offset(batch, head, queries.start)),
        };
        let (packing, scratch) = scratch.split_at_mut(self.scratch[..3].iter().sum());
        let (scores, states) = scratch.split_at_mut(self.scratch[3]);
        let states = bytemuck::cast_slice_mut(&mut states[..queries.len() * ROW_STATE_LEN]);
        if is_interrupted(queries.len() * spec.keys) {
            return;
        }
        let length = whole.masks.length(batch, spec.keys);
        let own = self.split.map_or(0..spec.keys, |split| split.keys(part, spec.keys, self.key_block));
        let own = own.start.min(length)..own.end.min(length);
        self.start_rows(queries.start, operands.masks.bias, length, &own, states);

        // Even a hidden key passes on a NaN, through a sum with its bias or a product with its weight of zero.
        let skips = states.iter().any(|state| (state.end_key - state.first_key) as usize != own.len());
        // SAFETY: these queries and keys exist.
        let is_tame = skips && unsafe { self.is_tame(&operands, queries.len(), &own) };
        let must_visit = skips && !is_tame;
        if must_visit {
            self.start_rows(queries.start, None, length, &own, states);
        }
        let keys_seen = |states: &[RowState]| if must_visit { own.clone() } else { self.keys_seen(states) };

        // Blocks and tiles lie where they would for any other division into tasks, so the bits are the same.
        let needed = keys_seen(states);
        for block in pieces(needed.start - needed.start % self.key_block..needed.end, self.key_block) {
            let keys = block.start.max(needed.start)..block.end;
            if is_interrupted(states.len() * keys.len() * (spec.depth + spec.value_depth)) {
                return;
            }
            // SAFETY: these keys exist, and the rows are the task's.
            unsafe {
                let block = self.key_block(&operands, keys.clone(), packing);
                for rows in pieces(0..states.len(), self.kernels.mr()) {
                    let seen = keys_seen(&states[rows.clone()]);
                    let here = seen.start.max(keys.start)..seen.end.min(keys.end);
                    if !here.is_empty() {
                        self.attend(&operands, &block, (rows.start, &mut states[rows]), here, seen, scores);
                    }
                }
            }
        }
        // Whether an empty part makes NaN is for the merge to say.
        let makes_nan = spec.masked_rows == MaskedRows::Nan && spec.keys > 0 && self.split.is_none();
        for (row, state) in states.iter().enumerate() {
            let out = operands.out.wrapping_add(row * spec.out.row);
            // SAFETY: the row is the task's, these values exist, and a row of a part's results has room for two more.
            unsafe {
                if state.sum == 0.0 || spec.masked_rows.zeroes(state.sum) {
                    let out = slice::from_raw_parts_mut(out, spec.value_depth);
                    out.fill(if makes_nan { f32::NAN } else { 0.0 });
                    for key in if is_tame { 0..0 } else { own.clone() } {
                        out.iter_mut().enumerate().for_each(|(col, out)| *out += 0.0 * operands.v.value(key, col));
                    }
                }
                if self.split.is_some() {
                    *out.add(spec.value_depth).cast() = [state.max, state.sum];
                }
            }
        }
    }

    unsafe fn is_tame(&self, operands: &Operands<'_>, queries: usize, keys: &Range<usize>) -> bool {
        let queries = IsTame { start: operands.q, stride: self.spec.q.row, rows: 0..queries, width: self.spec.depth };
        // SAFETY: the caller vouches for the keys.
        self.isa.dispatch(queries)
            && [operands.k, operands.v].iter().all(|rows| unsafe { rows.is_tame(self.isa, keys.clone()) })
    }

    /// Gives each row those of `own`, a part of the first `length` keys, that the causal limit and `bias` leave it.
    fn start_rows(
        &self,
        first_query: usize,
        bias: Option<&[f32]>,
        length: usize,
        own: &Range<usize>,
        states: &mut [RowState],
    ) {
        let spec = &self.spec;
        let mut previous = (usize::MAX, 0, 0..0);
        for (row, state) in states.iter_mut().enumerate() {
            let end = spec.causal.map_or(length, |offset| {
                ((first_query + row) * self.causal_step + 1).saturating_add_signed(offset).min(length)
            });
            let start = spec.bias.map_or(0, |strides| row.wrapping_mul(strides.row));
            if (start, end) != (previous.0, previous.1) {
                let keys = bias.filter(|_| end > 0).map_or(0..end, |bias| visible_keys(&bias[start..][..end]));
                let keys = keys.start.max(own.start)..keys.end.min(own.end);
                previous = (start, end, if keys.is_empty() { 0..0 } else { keys });
            }
            let (first_key, end_key) = (previous.2.start as u32, previous.2.end as u32);
            *state = RowState { first_key, end_key, max: f32::NEG_INFINITY, sum: 0.0 };
        }
    }

    /// The keys that any of the rows sees, widened to start a panel.
    fn keys_seen(&self, states: &[RowState]) -> Range<usize> {
        let seeing = states.iter().filter(|state| state.first_key < state.end_key);
        let (first, end) =
            seeing.fold((u32::MAX, 0), |(first, end), row| (first.min(row.first_key), end.max(row.end_key)));
        first.min(end) as usize & !(self.kernels.nr() - 1)..end as usize
    }

    unsafe fn key_block(&self, operands: &Operands<'_>, keys: Range<usize>, scratch: &mut [f32]) -> KeyBlock {
        let (key_scratch, scratch) = scratch.split_at_mut(self.scratch[0]);
        let (value_scratch, wide) = scratch.split_at_mut(self.scratch[1]);
        let ([k, v], nr) = ([operands.k, operands.v].map(|all| all.starting_at_row(keys.start)), self.kernels.nr());
        let mut block = KeyBlock { first: keys.start, keys: None, values: v.as_panels(nr) };
        // SAFETY: the caller vouches for the keys and the values.
        unsafe {
            if !key_scratch.is_empty() {
                let Cached { start, stride, width, .. } = k.widened(self.isa, keys.len(), wide);
                let source =
                    Source { start: start.cast(), strides: Strides::col_major(stride), rows: width, cols: keys.len() };
                block.keys = Some(pack::panels(self.isa, source, nr, key_scratch));
            }
            if !value_scratch.is_empty() {
                let Cached { start, stride, width, .. } = v.widened(self.isa, keys.len(), wide);
                let source =
                    Source { start: start.cast(), strides: Strides::row_major(stride), rows: keys.len(), cols: width };
                block.values = pack::panels(self.isa, source, nr, value_scratch);
            }
        }
        block
    }

    /// Adds the part that `keys` make to a tile of rows, which needs `seen` in all.
    unsafe fn attend(
        &self,
        operands: &Operands<'_>,
        block: &KeyBlock,
        (first_row, states): (usize, &mut [RowState]),
        keys: Range<usize>,
        seen: Range<usize>,
        scores: &mut [f32],
    ) {
        let (spec, lanes, rows) = (&self.spec, self.kernels.lanes(), states.len());
        let (stride, skipped) = (self.key_block + LINE, keys.start - block.first);
        let q = operands.q.wrapping_add(first_row.wrapping_mul(spec.q.row));
        let mut tile = Tile::new();
        tile.rows = rows;
        if let Some(panels) = block.keys {
            (tile.cols, tile.depth) = ((keys.len() + lanes - 1) & !(lanes - 1), spec.depth);
            (tile.a, tile.a_row_stride) = (q, spec.q.row);
            tile.b = Panels { start: panels.start.wrapping_add(skipped * spec.depth * size_of::<f32>()), ..panels };
            (tile.c, tile.c_row_stride) = (scores.as_mut_ptr(), stride);
            // SAFETY: panels and rows of scores are both padded to whole vectors.
            unsafe { self.kernels.run(&tile) };
        } else {
            let dots = Dots {
                a: q,
                a_stride: spec.q.row,
                b: std::ptr::null(),
                b_stride: spec.k.row,
                out: scores.as_mut_ptr(),
                out_strides: Strides::row_major(stride),
                rows,
                cols: keys.len(),
                depth: spec.depth,
            };
            // One query reads a cache that has left the CPU's, and then takes its values column by column.
            let is_cold = self.causal_step == 0 && first_row == 0;
            for some in pieces(0..keys.len(), if is_cold { FETCHED_KEYS } else { keys.len() }) {
                for key in some.clone().filter(|_| is_cold).map(|key| keys.start + key) {
                    operands.k.prefetch_row(key + ROUNDS_AHEAD * FETCHED_KEYS);
                    operands.v.prefetch_row(key);
                }
                let b = operands.k.starting_at_row(keys.start + some.start).start.cast();
                let dots = Dots { b, out: dots.out.wrapping_add(some.start), cols: some.len(), ..dots };
                // SAFETY: the caller vouches for the queries and keys, and the scores hold a block. Halves that are not
                // packed fill whole vectors.
                unsafe {
                    if operands.k.element == WeightType::F32 {
                        dots.all_pairs(self.isa)
                    } else {
                        dots.all_pairs_by_halves(self.isa)
                    }
                }
            }
        }

        let corner = |strides: HeadStrides| first_row * strides.row + keys.start;
        let bias = operands.masks.bias.zip(spec.bias).map(|(bias, strides)| (&bias[corner(strides)..], strides.row));
        let shown = operands.masks.shown.zip(spec.shown).map(|(mask, strides)| (&mask[corner(strides)..], strides.row));
        let (first_key, scale) = (keys.start, spec.scale);
        let weigh = Weigh { scores, stride, first_key, keys: keys.len(), scale, bias, shown, states };
        let shrinking = self.isa.dispatch(weigh);
        let out = operands.out.wrapping_add(first_row.wrapping_mul(spec.out.row));
        let scale =
            |factors| self.isa.dispatch(ScaleRows { out, stride: spec.out.row, width: spec.value_depth, factors });
        tile.accumulate = keys.start > seen.start;
        if tile.accumulate {
            scale(&shrinking[..rows]);
        }
        (tile.cols, tile.depth) = (spec.value_depth, keys.len());
        (tile.a, tile.a_row_stride) = (scores.as_ptr(), stride);
        let values = block.values;
        tile.b = Panels {
            start: values.start.wrapping_add(skipped * values.depth_stride * values.element.size()),
            ..values
        };
        (tile.c, tile.c_row_stride) = (out, spec.out.row);
        // SAFETY: the caller vouches for the rows; the values are packed, or as wide as the kernel reads.
        unsafe { self.kernels.run(&tile) };
        if keys.end == seen.end {
            let mut inverses = [0.0; MAX_MR];
            inverses.iter_mut().zip(&*states).for_each(|(inverse, state)| *inverse = state.sum.recip());
            scale(&inverses[..rows]);
        }
    }
}
