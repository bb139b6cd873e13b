//! Sharing a long run of keys among tasks, where one query for each head would leave threads idle.
//!
//! Each part of the keys gives its own attention, with the maximum and the sum of its softmax, and those are merged.

use std::ops::Range;

use super::{AttentionSpec, HeadStrides};
use axlane_contract::layout::LINE;

/// With fewer keys, merging costs more than it evens out.
const MIN_KEYS: usize = 512;
/// Keys are split until there are about this many tasks. The threads have no say, so they do not change the bits.
const TASKS: usize = 32;

#[derive(Clone, Copy, Debug)]
pub(super) struct Split {
    pub parts: usize,
    /// The values in one part's results. A row is the output's, then the maximum and the sum.
    pub part_len: usize,
    /// The layout of the merged output.
    out: HeadStrides,
}

impl Split {
    /// If it pays, points `spec`'s output at the results of one part.
    pub(super) fn plan(spec: &mut AttentionSpec, key_block: usize) -> Option<Self> {
        let heads = spec.batch.checked_mul(spec.heads).filter(|&heads| heads > 0 && spec.keys >= MIN_KEYS)?;
        let parts = Some(spec.keys.div_ceil(key_block).min(TASKS / heads)).filter(|&parts| parts > 1)?;
        let row = (spec.value_depth + 2).next_multiple_of(LINE);
        let part_len =
            (heads * parts).checked_mul(spec.queries)?.checked_mul(row).filter(|&len| len < 1 << 24)? / parts;
        let out = std::mem::replace(&mut spec.out, HeadStrides::dense(spec.heads, spec.queries, row));
        Some(Self { parts, part_len, out })
    }

    /// A part is whole blocks of keys.
    pub(super) fn keys(&self, part: usize, keys: usize, key_block: usize) -> Range<usize> {
        let edge = |part: usize| (keys.div_ceil(key_block) * part / self.parts * key_block).min(keys);
        edge(part)..edge(part + 1)
    }

    /// Weighs each part's row by its share of the whole softmax.
    pub(super) fn merge(&self, spec: &AttentionSpec, results: &[f32], out: &mut [f32]) {
        let width = spec.value_depth;
        for index in 0..self.part_len / spec.out.row {
            let (head, query) = (index / spec.queries, index % spec.queries);
            let out = &mut out[self.out.offset(head / spec.heads, head % spec.heads, query)..][..width];
            let row = |part: usize| &results[part * self.part_len + index * spec.out.row..][..width + 2];
            let rows = || (0..self.parts).map(row);
            let max = rows().map(|row| row[width]).fold(f32::MIN, f32::max);
            let weight = |row: &[f32]| row[width + 1] * (row[width] - max).exp();
            let total: f32 = rows().map(weight).sum();
            out.fill(0.0);
            for row in rows() {
                let share = if spec.masked_rows.zeroes(total) { 0.0 } else { weight(row) / total };
                out.iter_mut().zip(row).for_each(|(out, value)| *out += share * value);
            }
        }
    }
}
