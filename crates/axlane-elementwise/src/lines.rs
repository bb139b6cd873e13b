//! Searches, sorts and running sums along the middle axis of dense `f32` values.

use axlane_simd::{Bits, Isa, Mask, Simd, SimdOp, Vector, prefetch};
use axlane_threads::Pool;

use crate::lanes::MAX_LANES;
use crate::tasks::{for_each_piece, task_len};

/// The elements, or the columns, that one loop takes.
const BLOCK: usize = 256;
/// Candidates that may gather before the worst are dropped, beyond twice those wanted.
const SLACK: usize = 64;
/// Adjacent values are passed over this many at a time, if none is a candidate.
const GLANCE: usize = 16;
const ELEMENT_NANOS: f32 = 0.4;

/// Lines of `len` values that lie `inner` apart, in an array `[_, len, inner]`.
///
/// Its methods panic if a slice does not fit, or `len` is 0 or above `u32::MAX`. NaN ranks above every number.
#[derive(Clone, Copy, Debug)]
pub struct Lines {
    /// The values in a line.
    pub len: usize,
    /// The size of the last axis.
    pub inner: usize,
    /// The level.
    pub isa: Isa,
}

impl Lines {
    /// The position of each line's first largest value, or its first least one, unless it has a NaN.
    pub fn extremes(self, values: &[f32], wants_least: bool, out: &mut [i64], pool: &Pool) {
        let (Self { len, inner, isa }, sign) = (self, u32::from(wants_least) << 31);
        assert!(values.len() == out.len() * len && (1..=u32::MAX as usize).contains(&len));
        let task_len = task_len(out.len(), len as f32 * ELEMENT_NANOS, inner.min(BLOCK));
        for_each_piece(pool, out, task_len, |first, out| isa.dispatch(Search { values, len, inner, sign, first, out }));
    }

    /// The keys that [`first_places`](Self::first_places) needs room for.
    pub fn room(self, wanted: usize) -> usize {
        self.len.min(2 * wanted + SLACK)
    }

    /// The first `wanted` positions of each line in a stable sort, as `[_, wanted, inner]`. It uses the pool if there
    /// is room for each thread.
    pub fn first_places(
        self,
        values: &[f32],
        descending: bool,
        wanted: usize,
        out: &mut [i64],
        room: &mut [u64],
        pool: &Pool,
    ) {
        let (Self { len, inner, isa }, each) = (self, self.room(wanted));
        assert!(values.len() * wanted == out.len() * len && (1..=u32::MAX as usize).contains(&len));
        let pool = if room.len() >= pool.threads() * each { pool } else { Pool::serial() };
        let planes = task_len(values.len() / (len * inner), (len * inner) as f32 * ELEMENT_NANOS, 1);
        pool.for_each_chunk_with(out, planes * wanted * inner, room, each, |task, out, room| {
            let values = values[task * planes * len * inner..].chunks_exact(len * inner);
            for (lines, places) in values.zip(out.chunks_exact_mut(wanted * inner)) {
                for column in 0..inner {
                    let (values, candidates) = (&lines[column..], &mut room[..each]);
                    let least = isa.dispatch(Least { values, stride: inner, descending, wanted, candidates });
                    let places = places[column..].iter_mut().step_by(inner);
                    places.zip(least).for_each(|(place, &key)| *place = i64::from(key as u32));
                }
            }
        });
    }

    /// The sum of each value and those before it in its line, kept in `f64`.
    pub fn running_sums(self, values: &[f32], out: &mut [f32], pool: &Pool) {
        assert!(values.len() == out.len());
        let task_len = task_len(out.len(), ELEMENT_NANOS, self.len * self.inner);
        for_each_piece(pool, out, task_len, |start, out| self.isa.dispatch(RunningSums(self, &values[start..], out)));
    }
}

struct RunningSums<'a>(Lines, &'a [f32], &'a mut [f32]);

impl SimdOp for RunningSums<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        let Self(Lines { len, inner, .. }, values, out) = self;
        let add = |total: &mut f64, value: f32| {
            *total += f64::from(value);
            *total as f32
        };
        let mut totals = [0.0; 4 * BLOCK];
        for (values, out) in values.chunks_exact(len * inner).zip(out.chunks_exact_mut(len * inner)) {
            if inner == 1 {
                let mut total = 0.0;
                out.iter_mut().zip(values).for_each(|(out, &value)| *out = add(&mut total, value));
                continue;
            }
            for first in (0..inner).step_by(totals.len()) {
                let totals = &mut totals[..(4 * BLOCK).min(inner - first)];
                totals.fill(0.0);
                // Four rows at a time load and store the totals less often.
                let (width, fours) = (totals.len(), len / 4 * 4 * inner);
                for (values, out) in values.chunks_exact(4 * inner).zip(out.chunks_exact_mut(4 * inner)) {
                    let rows = [0, 1, 2, 3].map(|row| row * inner + first..row * inner + first + width);
                    let [a, b, c, d] = rows.clone().map(|row| &values[row]);
                    let [w, x, y, z] = out.get_disjoint_mut(rows).expect("rows do not overlap");
                    add_four_rows(totals, [a, b, c, d], w, x, y, z);
                }
                let (values, out) = (&values[fours..], &mut out[fours..]);
                for (values, out) in values.chunks(inner).zip(out.chunks_mut(inner)) {
                    let (values, out) = (&values[first..], &mut out[first..]);
                    out.iter_mut()
                        .zip(values)
                        .zip(&mut *totals)
                        .for_each(|((out, &value), total)| *out = add(total, value));
                }
            }
        }
    }
}

/// The rows of the result are parameters of their own, which tells the compiler that they do not overlap.
#[inline(always)]
fn add_four_rows(totals: &mut [f64], rows: [&[f32]; 4], w: &mut [f32], x: &mut [f32], y: &mut [f32], z: &mut [f32]) {
    let len = totals.len();
    let (a, b, c, d) = (&rows[0][..len], &rows[1][..len], &rows[2][..len], &rows[3][..len]);
    let (w, x, y, z) = (&mut w[..len], &mut x[..len], &mut y[..len], &mut z[..len]);
    for at in 0..len {
        let first = totals[at] + f64::from(a[at]);
        let second = first + f64::from(b[at]);
        let third = second + f64::from(c[at]);
        totals[at] = third + f64::from(d[at]);
        (w[at], x[at], y[at], z[at]) = (first as f32, second as f32, third as f32, totals[at] as f32);
    }
}

/// Orders as the value does after `sign` has flipped it, with NaN largest and the zeros equal.
#[inline(always)]
fn rank(value: f32, sign: u32) -> i32 {
    let bits = (f32::from_bits(value.to_bits() ^ sign) + 0.0).to_bits() as i32;
    if value.is_nan() { i32::MAX } else { bits ^ (bits >> 31 & i32::MAX) }
}

#[inline(always)]
fn flipped<S: Simd>(simd: S, values: &[f32], sign: u32) -> S::F32 {
    (simd.load(values).to_bits() ^ simd.splat_bits(sign)).to_float_bits()
}

#[inline(always)]
fn highest_rank<S: Simd>(simd: S, block: &[f32], sign: u32) -> i32 {
    let (mut vectors, mut highest) = (block.chunks_exact(S::LANES), simd.splat(f32::NEG_INFINITY));
    let mut are_numbers = highest.eq(highest);
    for vector in &mut vectors {
        let vector = flipped(simd, vector, sign);
        (highest, are_numbers) = (highest.at_least(vector), are_numbers & vector.eq(vector));
    }
    let highest = if are_numbers.all() { rank(highest.max_lane(), 0) } else { i32::MAX };
    vectors.remainder().iter().fold(highest, |highest, &value| highest.max(rank(value, sign)))
}

/// For values `[_, len, inner]`, the results from number `first` on.
struct Search<'a> {
    values: &'a [f32],
    len: usize,
    inner: usize,
    sign: u32,
    first: usize,
    out: &'a mut [i64],
}

impl SimdOp for Search<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { values, len, inner, sign, mut first, mut out } = self;
        if inner == 1 {
            for (line, out) in values[first * len..].chunks_exact(len).zip(out) {
                let (mut best, mut start) = (i32::MIN, 0);
                for (number, block) in line.chunks(BLOCK).enumerate() {
                    let highest = highest_rank(simd, block, sign);
                    if highest > best {
                        (best, start) = (highest, number * BLOCK);
                    }
                }
                *out = (start + line[start..].iter().take_while(|&&value| rank(value, sign) != best).count()) as i64;
            }
            return;
        }
        while let Some(out) =
            out.split_off_mut(..out.len().min(inner - first % inner).min(BLOCK)).filter(|out| !out.is_empty())
        {
            let values = &values[first / inner * len * inner + first % inner..];
            first += out.len();
            if search_numbers(simd, values, [len, inner], sign, out) {
                continue;
            }
            let (mut best, mut places) = ([i32::MIN; BLOCK], [0; BLOCK]);
            let rows = values.chunks(inner).take(len);
            for (row, place) in rows.zip(0u32..) {
                for ((best, held), &value) in best.iter_mut().zip(&mut places).zip(&row[..out.len()]) {
                    let rank = rank(value, sign);
                    (*best, *held) = (rank.max(*best), if rank > *best { place } else { *held });
                }
            }
            out.iter_mut().zip(places).for_each(|(out, place)| *out = place.into());
        }
    }
}

/// Searches down adjacent columns in registers. Gives up if there are few of them, or one holds a NaN.
#[inline(always)]
fn search_numbers<S: Simd>(simd: S, values: &[f32], [len, inner]: [usize; 2], sign: u32, out: &mut [i64]) -> bool {
    const VECTORS: usize = 4;
    let width = VECTORS * S::LANES;
    let Some(last) = out.len().checked_sub(width) else { return false };
    let mut are_numbers = simd.zero().eq(simd.zero());
    for first in (0..out.len()).step_by(width).map(|first| first.min(last)) {
        let (mut best, mut places) = ([simd.splat(f32::NEG_INFINITY); VECTORS], [simd.zero(); VECTORS]);
        for place in 0..len {
            let row = &values[place * inner + first..][..width];
            for vector in 0..VECTORS {
                if (vector * S::LANES).is_multiple_of(16) {
                    prefetch(row.as_ptr().wrapping_add(vector * S::LANES + 4 * width));
                }
                let value = flipped(simd, &row[vector * S::LANES..], sign);
                let place = simd.splat_bits(place as u32).to_float_bits();
                places[vector] = S::F32::select(best[vector].lt(value), place, places[vector]);
                (best[vector], are_numbers) = (best[vector].at_least(value), are_numbers & value.eq(value));
            }
        }
        let mut lanes = [0.0; VECTORS * MAX_LANES];
        (0..VECTORS).for_each(|vector| places[vector].store(&mut lanes[vector * S::LANES..]));
        out[first..][..width].iter_mut().zip(lanes).for_each(|(out, place)| *out = place.to_bits().into());
    }
    are_numbers.all()
}

/// The `wanted` first of every `stride`th value, in order. Each is a key, with its position in the low half.
struct Least<'a> {
    values: &'a [f32],
    stride: usize,
    descending: bool,
    wanted: usize,
    /// Room for all the keys, or for more than are wanted.
    candidates: &'a mut [u64],
}

impl<'a> SimdOp for Least<'a> {
    type Output = &'a [u64];

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> &'a [u64] {
        let Self { values, stride, descending, wanted, candidates } = self;
        let flip = if descending { u32::MAX >> 1 } else { 1 << 31 };
        let key = |order: u32, position: usize| u64::from(order) << 32 | position as u64;
        let (mut count, mut bound, sign) = (0, u64::MAX, u32::from(!descending) << 31);
        let signed = |value: f32| f32::from_bits(value.to_bits() ^ sign);
        // No value loses to a NaN, so nothing is passed over until there is a bound.
        let mut to_beat = if stride == 1 { first_bound(simd, values, sign, wanted) } else { f32::NAN };
        for (run, start) in values.chunks(GLANCE * stride).zip((0..).step_by(GLANCE)) {
            if stride == 1 && run.len() == GLANCE {
                let mut loses = flipped(simd, run, sign).le(simd.splat(to_beat));
                for vector in 1..GLANCE / S::LANES {
                    loses = loses & flipped(simd, &run[vector * S::LANES..], sign).le(simd.splat(to_beat));
                }
                if loses.all() {
                    continue;
                }
            }
            for (&value, position) in run.iter().step_by(stride).zip(start..) {
                if signed(value) <= to_beat {
                    continue;
                }
                let key = key(rank(value, 0) as u32 ^ flip, position);
                if key <= bound {
                    if count == candidates.len() {
                        (count, bound) = (wanted, keep_least(candidates, wanted));
                        to_beat = signed(values[bound as u32 as usize * stride]);
                    }
                    candidates[count] = key;
                    count += 1;
                }
            }
        }
        keep_least(&mut candidates[..count], wanted);
        candidates[..wanted].sort_unstable();
        &candidates[..wanted]
    }
}

/// A value that at least `wanted` others beat, found among the largest of each column of a block; or else NaN.
#[inline(always)]
fn first_bound<S: Simd>(simd: S, values: &[f32], sign: u32, wanted: usize) -> f32 {
    if 2 * wanted > BLOCK || values.len() < 4 * BLOCK {
        return f32::NAN;
    }
    let mut largest = [f32::NEG_INFINITY; BLOCK];
    for block in values.as_chunks::<BLOCK>().0 {
        for (largest, values) in largest.chunks_exact_mut(S::LANES).zip(block.chunks_exact(S::LANES)) {
            simd.load(largest).at_least(flipped(simd, values, sign)).store(largest);
        }
    }
    let least = *largest.select_nth_unstable_by(BLOCK - wanted, f32::total_cmp).1;
    if least == f32::NEG_INFINITY { f32::NAN } else { least.next_down() }
}

/// Moves the `wanted` least keys to the front, and gives the greatest of them.
fn keep_least(keys: &mut [u64], wanted: usize) -> u64 {
    *keys.select_nth_unstable(wanted - 1).1
}
