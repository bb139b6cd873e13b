//! One task of attention: some queries of one head, against one block of keys after another.

use std::{ops::Range, slice};

use axlane_simd::prefetch;

use super::{
    Attention, MaskedRows,
    softmax::{ROW_STATE_LEN, RowState, ScaleRows, Weigh},
    visible::visible_keys,
};
use crate::{
    Strides,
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
    pub k: *const f32,
    pub v: *const f32,
    pub bias: &'a [f32],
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
        let bias_start = spec.bias.map_or(0, |bias| bias.offset(batch, head, queries.start));
        let part_start = self.split.map_or(0, |split| part * split.part_len);
        let operands = Operands {
            q: whole.q.wrapping_add(spec.q.offset(batch, head, queries.start)),
            k: whole.k.wrapping_add(spec.k.offset(batch, kv_head, 0)),
            v: whole.v.wrapping_add(spec.v.offset(batch, kv_head, 0)),
            bias: whole.bias.get(bias_start..).unwrap_or_default(),
            out: whole.out.wrapping_add(part_start).wrapping_add(spec.out.offset(batch, head, queries.start)),
        };
        let (key_scratch, scratch) = scratch.split_at_mut(self.scratch[0]);
        let (value_scratch, scratch) = scratch.split_at_mut(self.scratch[1]);
        let (scores, states) = scratch.split_at_mut(self.scratch[2]);
        let states = bytemuck::cast_slice_mut(&mut states[..queries.len() * ROW_STATE_LEN]);
        self.start_rows(queries.start, operands.bias, states);
        if let Some(split) = self.split {
            let keys = split.keys(part, spec.keys, self.key_block);
            for state in &mut *states {
                let (first, end) = (state.first_key.max(keys.start as u32), state.end_key.min(keys.end as u32));
                (state.first_key, state.end_key) = if first < end { (first, end) } else { (0, 0) };
            }
        }

        // Blocks and tiles lie where they would for any other division into tasks, so the bits are the same.
        let needed = self.keys_seen(states);
        for block in pieces(needed.start - needed.start % self.key_block..needed.end, self.key_block) {
            let keys = block.start.max(needed.start)..block.end;
            // SAFETY: these keys exist, and the rows are the task's.
            unsafe {
                let block = self.key_block(&operands, keys.clone(), key_scratch, value_scratch);
                for rows in pieces(0..states.len(), self.kernels.mr()) {
                    let seen = self.keys_seen(&states[rows.clone()]);
                    let here = seen.start.max(keys.start)..seen.end.min(keys.end);
                    if !here.is_empty() {
                        self.attend(&operands, &block, (rows.start, &mut states[rows]), here, seen, scores);
                    }
                }
            }
        }
        let nothing = if spec.masked_rows == MaskedRows::Nan && spec.keys > 0 { f32::NAN } else { 0.0 };
        for (row, _) in states.iter().enumerate().filter(|(_, state)| state.sum == 0.0) {
            // SAFETY: the row is the task's.
            unsafe { slice::from_raw_parts_mut(operands.out.add(row * spec.out.row), spec.value_depth) }.fill(nothing);
        }
        for (row, state) in states.iter().enumerate().filter(|_| self.split.is_some()) {
            // SAFETY: a row of a part's results has room for these after its values.
            unsafe { *operands.out.add(row * spec.out.row + spec.value_depth).cast() = [state.max, state.sum] };
        }
    }

    fn start_rows(&self, first_query: usize, bias: &[f32], states: &mut [RowState]) {
        let spec = &self.spec;
        let mut previous = (usize::MAX, 0, 0..0);
        for (row, state) in states.iter_mut().enumerate() {
            let end = spec.causal.map_or(spec.keys, |offset| {
                ((first_query + row) * self.causal_step + 1).saturating_add_signed(offset).min(spec.keys)
            });
            let start = spec.bias.map_or(0, |strides| row.wrapping_mul(strides.row));
            if (start, end) != (previous.0, previous.1) {
                let keys = if spec.bias.is_some() && end > 0 { visible_keys(&bias[start..][..end]) } else { 0..end };
                previous = (start, end, keys);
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

    unsafe fn key_block(
        &self,
        operands: &Operands<'_>,
        keys: Range<usize>,
        key_scratch: &mut [f32],
        value_scratch: &mut [f32],
    ) -> KeyBlock {
        let (spec, nr) = (&self.spec, self.kernels.nr());
        let (k, v) =
            (operands.k.wrapping_add(keys.start * spec.k.row), operands.v.wrapping_add(keys.start * spec.v.row));
        let mut block = KeyBlock { first: keys.start, keys: None, values: Panels::f32(v, nr, spec.v.row) };
        if !key_scratch.is_empty() {
            let source =
                Source { start: k, strides: Strides::col_major(spec.k.row), rows: spec.depth, cols: keys.len() };
            // SAFETY: the caller vouches for the keys.
            block.keys = Some(unsafe { pack::panels(self.isa, source, nr, key_scratch) });
        }
        if !value_scratch.is_empty() {
            let source =
                Source { start: v, strides: Strides::row_major(spec.v.row), rows: keys.len(), cols: spec.value_depth };
            // SAFETY: the caller vouches for the values.
            block.values = unsafe { pack::panels(self.isa, source, nr, value_scratch) };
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
                b: operands.k.wrapping_add(keys.start.wrapping_mul(spec.k.row)),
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
                    prefetch_row(operands.k, key + ROUNDS_AHEAD * FETCHED_KEYS, spec.k.row, spec.depth);
                    prefetch_row(operands.v, key, spec.v.row, spec.value_depth);
                }
                let (b, out) =
                    (dots.b.wrapping_add(some.start.wrapping_mul(spec.k.row)), dots.out.wrapping_add(some.start));
                // SAFETY: the caller vouches for the queries and keys, and the scores hold a block.
                unsafe { Dots { b, out, cols: some.len(), ..dots }.all_pairs(self.isa) };
            }
        }

        let bias = spec.bias.map(|strides| (&operands.bias[first_row * strides.row + keys.start..], strides.row));
        let weigh = Weigh { scores, stride, first_key: keys.start, keys: keys.len(), scale: spec.scale, bias, states };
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
        tile.b =
            Panels { start: values.start.wrapping_add(skipped * values.depth_stride * size_of::<f32>()), ..values };
        (tile.c, tile.c_row_stride) = (out, spec.out.row);
        // SAFETY: the caller vouches for the rows; the values are packed, or a whole number of vectors wide.
        unsafe { self.kernels.run(&tile) };
        if keys.end == seen.end {
            let mut inverses = [0.0; MAX_MR];
            inverses.iter_mut().zip(&*states).for_each(|(inverse, state)| *inverse = state.sum.recip());
            scale(&inverses[..rows]);
        }
    }
}

fn prefetch_row(matrix: *const f32, row: usize, row_stride: usize, width: usize) {
    let start = matrix.wrapping_add(row.wrapping_mul(row_stride));
    (0..width).step_by(LINE).for_each(|col| prefetch(start.wrapping_add(col)));
}
