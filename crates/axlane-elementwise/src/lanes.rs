//! Loops over rows that hold at least one vector. They end with a vector that overlaps the one before it.

use axlane_simd::{Isa, Level, Simd, SimdOp, Vector};

/// The lanes of the widest level.
pub(crate) const MAX_LANES: usize = 16;

/// Sums move from `f32` lanes to an `f64` total after this many values, which bounds their error on long rows.
pub(crate) const SUM_BLOCK: usize = 2048;

struct LaneCount;

impl SimdOp for LaneCount {
    type Output = usize;

    #[inline(always)]
    fn run<S: Simd>(self, _: S) -> usize {
        S::LANES
    }
}

/// The widest level, up to `isa`, whose vectors fit in a row of `len`.
#[inline]
pub(crate) fn fitting(isa: Isa, len: usize) -> Isa {
    if len >= MAX_LANES {
        return isa;
    }
    let narrower = [Level::Avx2, Level::Sse2].into_iter().filter_map(|level| Isa::new(level).ok());
    std::iter::once(isa).chain(narrower).find(|isa| isa.dispatch(LaneCount) <= len).unwrap_or(Isa::SCALAR)
}

/// Replaces with `padding` the lanes of a row's last vector that the whole vectors before it have covered.
#[inline(always)]
pub(crate) fn fresh_lanes<S: Simd>(simd: S, last: S::F32, len: usize, padding: f32) -> S::F32 {
    const INDICES: [f32; MAX_LANES] = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
    let covered = simd.load(&INDICES).lt(simd.splat((S::LANES - len % S::LANES) as f32));
    S::F32::select(covered, simd.splat(padding), last)
}

/// Folds `row` into four accumulators and merges them. `step` must leave one unchanged when given `padding`.
#[inline(always)]
pub(crate) fn fold<S: Simd, A: Copy>(
    simd: S,
    row: &[f32],
    padding: f32,
    start: A,
    step: impl Fn(A, S::F32) -> A,
    merge: impl Fn(A, A) -> A,
) -> A {
    let mut total = start;
    let groups = row.chunks_exact(4 * S::LANES);
    let rest = groups.remainder();
    if rest.len() < row.len() {
        let mut parts = [start; 4];
        for group in groups {
            for (index, part) in parts.iter_mut().enumerate() {
                *part = step(*part, simd.load(&group[index * S::LANES..]));
            }
        }
        total = merge(merge(parts[0], parts[1]), merge(parts[2], parts[3]));
    }
    for index in 0..3 {
        let Some(vector) = rest.get(index * S::LANES..(index + 1) * S::LANES) else { break };
        total = step(total, simd.load(vector));
    }
    if !row.len().is_multiple_of(S::LANES) {
        total = step(total, fresh_lanes(simd, simd.load(&row[row.len() - S::LANES..]), row.len(), padding));
    }
    total
}

/// The ranges in which a row of `len` is summed. The last takes the remainder, so none is shorter than a vector.
#[inline(always)]
pub(crate) fn sum_blocks(len: usize) -> impl Iterator<Item = std::ops::Range<usize>> {
    let blocks = (len / SUM_BLOCK).max(1);
    (0..blocks).map(move |block| block * SUM_BLOCK..if block + 1 == blocks { len } else { (block + 1) * SUM_BLOCK })
}

/// Sets each vector of `output` to `compute` of the same lanes of `inputs`, which are at least as long.
#[inline(always)]
pub(crate) fn zip_into<S: Simd, const N: usize>(
    simd: S,
    inputs: [&[f32]; N],
    output: &mut [f32],
    compute: impl Fn([S::F32; N]) -> S::F32,
) {
    let len = output.len();
    assert!(len >= S::LANES && inputs.iter().all(|input| input.len() >= len));
    macro_rules! vector_at {
        ($at:expr) => {{
            let mut vectors = [simd.zero(); N];
            for (vector, input) in vectors.iter_mut().zip(inputs) {
                // SAFETY: the vector ends within `len`, which every slice was checked to hold.
                *vector = unsafe { simd.load_ptr(input.as_ptr().add($at)) };
            }
            // SAFETY: as above.
            unsafe { compute(vectors).store_ptr(output.as_mut_ptr().add($at)) }
        }};
    }
    for index in 0..len / S::LANES {
        vector_at!(index * S::LANES);
    }
    if !len.is_multiple_of(S::LANES) {
        vector_at!(len - S::LANES);
    }
}
