//! One task: some blocks of the queries that share a key head, against all the keys that they see.

use std::{ops::Range, slice};

use axlane_threads::is_interrupted;

use super::{AttentionBackward, rows::Differentiate};
use crate::{HeadStrides, MaskedRows, Masks};
use axlane_contract::{
    Strides,
    layout::{pieces, span},
    micro::{Panels, Tile},
    pack::{self, Source},
};

/// A product takes this many rows and columns of its right operand at a time, so that they stay in L2.
const CACHE_BLOCK: usize = 256;

#[derive(Clone, Copy)]
pub(super) struct Operands<'a> {
    /// The queries, keys, values and the output's cotangent.
    pub inputs: [*const f32; 4],
    pub masks: Masks<'a>,
    pub results: [*mut f32; 3],
    pub partials: *mut f32,
}

/// For some rows of a product, the number of columns and the part of the depth that a causal mask leaves.
type Needed<'a> = dyn Fn(&Range<usize>) -> (usize, Range<usize>) + 'a;

/// A matrix that a task writes.
#[derive(Clone, Copy)]
struct Rows {
    start: *mut f32,
    stride: usize,
    width: usize,
}

impl Rows {
    /// # Safety
    /// The row must exist, and belong to the calling task.
    unsafe fn row<'a>(self, row: usize) -> &'a mut [f32] {
        // An empty row of an empty result may have any address.
        let start = if self.width == 0 { std::ptr::dangling_mut() } else { self.start.wrapping_add(row * self.stride) };
        // SAFETY: the caller vouches for the row.
        unsafe { slice::from_raw_parts_mut(start, self.width) }
    }
}

/// What a task keeps from one block of queries to the next.
struct KeyHead<'a> {
    /// The keys and the values as columns, and the keys as rows.
    packed: [Panels; 3],
    /// The cotangents of the keys and the values.
    sums: [Rows; 2],
    scores: &'a mut [f32],
    cotangents: &'a mut [f32],
    block: &'a mut [f32],
}

impl AttentionBackward {
    /// # Safety
    /// The operands must cover the plan's sizes, and no other task may have the same `key_head` and `part`.
    pub(super) unsafe fn run_task(
        &self,
        key_head: usize,
        part: usize,
        operands: &Operands<'_>,
        mut scratch: &mut [f32],
    ) {
        let (spec, nr) = (&self.spec, self.kernels.nr());
        let (batch, kv_head) = (key_head / spec.kv_heads, key_head % spec.kv_heads);
        if is_interrupted(spec.keys * spec.depth) {
            return;
        }
        let [key_columns, value_columns, key_rows, scores, cotangents, block] =
            self.scratch.map(|len| scratch.split_off_mut(..len).expect("the scratch has the planned length"));
        let k = operands.inputs[1].wrapping_add(spec.k.offset(batch, kv_head, 0));
        let v = operands.inputs[2].wrapping_add(spec.v.offset(batch, kv_head, 0));
        let columns =
            |start, stride, rows| Source { start, strides: Strides::col_major(stride), rows, cols: spec.keys };
        let sources = [
            (columns(k, spec.k.row, spec.depth), key_columns),
            (columns(v, spec.v.row, spec.value_depth), value_columns),
            (Source { start: k, strides: Strides::row_major(spec.k.row), rows: spec.keys, cols: spec.depth }, key_rows),
        ];
        // SAFETY: the caller vouches for this head's keys and values.
        let packed = sources.map(|(source, scratch)| unsafe { pack::panels(self.isa, source, nr, scratch) });
        let mut keys = KeyHead { packed, sums: self.sums(key_head, part, operands), scores, cotangents, block };
        let fill = |sums: [Rows; 2], value| {
            // SAFETY: the sums are this task's.
            sums.iter().for_each(|sums| (0..spec.keys).for_each(|key| unsafe { sums.row(key) }.fill(value)));
        };
        fill(keys.sums, 0.0);

        // The blocks are dealt out in turn, since under a causal mask the later ones take longer.
        let (group, per_head, mut is_defined) =
            (spec.heads / spec.kv_heads, spec.queries.div_ceil(self.query_block), true);
        for index in (part..group * per_head).step_by(self.parts) {
            let queries = span(index / group * self.query_block, self.query_block, spec.queries);
            if is_interrupted(queries.len() * spec.keys * 2 * (spec.depth + spec.value_depth)) {
                return;
            }
            // SAFETY: these queries exist, and are this task's.
            is_defined &=
                unsafe { self.add_block(operands, &mut keys, [batch, kv_head * group + index % group], queries) };
        }
        if !is_defined {
            fill(keys.sums, f32::NAN);
        }
    }

    /// Where one part sums the cotangents of a head's keys and values: the first in the results, the others in scratch.
    fn sums(&self, key_head: usize, part: usize, operands: &Operands<'_>) -> [Rows; 2] {
        let (spec, widths) = (&self.spec, self.spec.depth + self.spec.value_depth);
        [(1, 0, spec.depth), (2, spec.depth, spec.value_depth)].map(|(result, column, width)| {
            if part == 0 {
                let offset = self.results[result].offset(key_head / spec.kv_heads, key_head % spec.kv_heads, 0);
                return Rows {
                    start: operands.results[result].wrapping_add(offset),
                    stride: self.results[result].row,
                    width,
                };
            }
            let offset = (key_head * (self.parts - 1) + part - 1) * spec.keys * widths + column;
            Rows { start: operands.partials.wrapping_add(offset), stride: widths, width }
        })
    }

    /// # Safety
    /// Every part of `key_head` must be done, and nothing else may use its results meanwhile.
    pub(super) unsafe fn add_parts(&self, key_head: usize, operands: &Operands<'_>) {
        for part in 1..self.parts {
            for (totals, terms) in self.sums(key_head, 0, operands).into_iter().zip(self.sums(key_head, part, operands))
            {
                for key in 0..self.spec.keys {
                    // SAFETY: the caller vouches for both, which lie apart.
                    let (totals, terms) = unsafe { (totals.row(key), terms.row(key)) };
                    totals.iter_mut().zip(terms).for_each(|(total, term)| *total += *term);
                }
            }
        }
    }

    fn keys_seen(&self, query: usize) -> usize {
        self.spec.causal.map_or(self.spec.keys, |offset| (query + 1).saturating_add_signed(offset).min(self.spec.keys))
    }

    /// Writes the cotangents of `queries`, and adds their part to those of the keys and values.
    ///
    /// Gives false if one of them sees no key and so has weights of NaN.
    unsafe fn add_block(
        &self,
        operands: &Operands<'_>,
        keys: &mut KeyHead<'_>,
        [batch, head]: [usize; 2],
        queries: Range<usize>,
    ) -> bool {
        let (spec, stride, rows) = (&self.spec, self.score_stride, queries.len());
        let seen = self.keys_seen(queries.end - 1);
        let padded = seen.next_multiple_of(self.kernels.lanes());
        let [q, g] = [(0, spec.q, spec.depth), (3, spec.out, spec.value_depth)].map(|(input, layout, cols)| {
            let start = operands.inputs[input].wrapping_add(layout.offset(batch, head, queries.start));
            Source { start, strides: Strides::row_major(layout.row), rows, cols }
        });
        let seen_by = |rows: &Range<usize>| self.keys_seen(queries.start + rows.end - 1);
        let scored = |rows: &Range<usize>| (seen_by(rows).next_multiple_of(self.kernels.lanes()), 0..usize::MAX);
        for (a, b, scores) in [(q, keys.packed[0], &mut *keys.scores), (g, keys.packed[1], &mut *keys.cotangents)] {
            // SAFETY: the caller vouches for the queries; panels and rows of scores are both padded to whole vectors.
            unsafe { self.multiply(a, b, Rows { start: scores.as_mut_ptr(), stride, width: padded }, false, &scored) };
        }

        let (mut empty_rows, makes_nan) = (0u64, spec.masked_rows == MaskedRows::Nan && spec.keys > 0);
        for (row, query) in queries.clone().enumerate() {
            let (seen, place) = (self.keys_seen(query), row * stride..row * stride + padded);
            let start =
                |mask: Option<HeadStrides>| mask.filter(|_| seen > 0).map(|mask| mask.offset(batch, head, query));
            let bias = operands.masks.bias.zip(start(spec.bias)).map_or(&[][..], |(bias, at)| &bias[at..][..seen]);
            let shown = operands.masks.shown.zip(start(spec.shown)).map_or(&[][..], |(mask, at)| &mask[at..][..seen]);
            let (scores, cotangents) = (&mut keys.scores[place.clone()], &mut keys.cotangents[place]);
            let (scale, masked_rows) = (spec.scale, spec.masked_rows);
            let step = Differentiate { scores, cotangents, seen, scale, bias, shown, masked_rows };
            empty_rows |= u64::from(!self.isa.dispatch(step) && makes_nan) << row;
        }

        let start = operands.results[0].wrapping_add(self.results[0].offset(batch, head, queries.start));
        let of_queries = Rows { start, stride: self.results[0].row, width: spec.depth };
        let of_products =
            Source { start: keys.cotangents.as_ptr(), strides: Strides::row_major(stride), rows, cols: seen };
        let seeing = |keys: &Range<usize>| {
            let first = spec.causal.map_or(0, |offset| keys.start.saturating_sub_signed(offset));
            (usize::MAX, first.saturating_sub(queries.start)..rows)
        };
        // SAFETY: the scores cover `rows` by `seen`, and the caller vouches for the queries and the results.
        unsafe {
            self.multiply(of_products, keys.packed[2], of_queries, false, &|rows| (usize::MAX, 0..seen_by(rows)));
            for (scores, b, sums) in [(&*keys.cotangents, q, keys.sums[0]), (&*keys.scores, g, keys.sums[1])] {
                let transposed =
                    Source { start: scores.as_ptr(), strides: Strides::col_major(stride), rows: seen, cols: rows };
                self.multiply(
                    transposed,
                    pack::panels(self.isa, b, self.kernels.nr(), keys.block),
                    sums,
                    true,
                    &seeing,
                );
            }
            (0..rows).filter(|row| empty_rows >> row & 1 == 1).for_each(|row| of_queries.row(row).fill(f32::NAN));
        }
        empty_rows == 0
    }

    /// Stores `a` times `b` in `out`, or adds it. The depth that `needed` gives must start at 0 unless it adds.
    unsafe fn multiply(&self, a: Source<f32>, b: Panels, out: Rows, accumulate: bool, needed: &Needed<'_>) {
        let mut tile = Tile::new();
        (tile.a_row_stride, tile.a_depth_stride, tile.c_row_stride) = (a.strides.row, a.strides.col, out.stride);
        for cols in pieces(0..out.width, CACHE_BLOCK) {
            let panel = cols.start / self.kernels.nr() * b.panel_stride;
            // An empty sum still takes one pass, to store its zeros.
            for block in pieces(0..a.cols.max(1), CACHE_BLOCK) {
                tile.accumulate = accumulate || block.start > 0;
                for rows in self.kernels.row_tiles(0..a.rows) {
                    let (end_col, depth) = needed(&rows);
                    let depth = depth.start.max(block.start)..depth.end.min(block.end).min(a.cols);
                    (tile.rows, tile.cols, tile.depth) =
                        (rows.len(), (cols.start..end_col.min(cols.end)).len(), depth.len());
                    if tile.accumulate && depth.is_empty() {
                        continue;
                    }
                    let corner = panel + depth.start * b.depth_stride;
                    tile.a = a.start.wrapping_add(a.strides.offset(rows.start, depth.start));
                    tile.b = Panels { start: b.start.wrapping_add(corner * size_of::<f32>()), ..b };
                    tile.c = out.start.wrapping_add(rows.start * out.stride + cols.start);
                    // SAFETY: the tile lies within the matrices, which the caller vouches for.
                    unsafe { self.kernels.run(&tile) };
                }
            }
        }
    }
}
