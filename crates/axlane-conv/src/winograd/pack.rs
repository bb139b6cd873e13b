//! The transform of the filter.

use axlane_contract::micro::MAX_NR;
use axlane_simd::{Simd, SimdOp, Vector};
use axlane_threads::{Pool, SharedMut};

use super::{matrices, side};
use crate::FilterKey;
use crate::filter::Matrix;
use crate::panels::Columns;
use crate::tiling::piece;

const TAPS: usize = 9;
/// Values of each slab that are written in one go: whole cache lines, with their taps still in L1.
const BATCH: usize = 4 * MAX_NR;

pub(crate) fn packed_sizes(key: &FilterKey) -> [usize; 3] {
    let columns = Columns::new(key);
    [side(key.algorithm).pow(2) * key.group_inputs, columns.panels, columns.nr]
}

pub(crate) fn pack(key: &FilterKey, filter: &Matrix<'_>, packed: &mut [f32], pool: &Pool) {
    let (columns, depth, side) = (Columns::new(key), key.group_inputs, side(key.algorithm));
    let (nr, packed) = (columns.nr, SharedMut::new(packed));
    pool.for_each(columns.panels, |panel| {
        let (mut taps, mut transformed) = ([0.0; TAPS * BATCH], [[0.0; BATCH]; 36]);
        for inputs in (0..depth.div_ceil(BATCH / nr)).map(|batch| piece(batch, BATCH / nr, depth)) {
            let taps = &mut taps[..inputs.len() * TAPS * nr];
            filter.transpose(columns.channels(panel..panel + 1), inputs.start * TAPS, 1, nr, taps);
            match side {
                4 => key.isa.dispatch(Filters::<4> { taps, nr, transformed: &mut transformed }),
                _ => key.isa.dispatch(Filters::<6> { taps, nr, transformed: &mut transformed }),
            }
            for (position, values) in transformed[..side * side].iter().enumerate() {
                let first = columns.span(position * depth..(position + 1) * depth, &(panel..panel + 1)).start;
                // SAFETY: this task alone writes this panel.
                let target = unsafe { packed.slice(first + inputs.start * nr..first + inputs.end * nr) };
                target.copy_from_slice(&values[..target.len()]);
            }
        }
    });
}

/// Turns `[input][tap][nr]` into `[position][input][nr]`.
struct Filters<'a, const N: usize> {
    taps: &'a [f32],
    nr: usize,
    transformed: &'a mut [[f32; BATCH]; 36],
}

impl<const N: usize> SimdOp for Filters<'_, N> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { taps, nr, transformed } = self;
        for (input, taps) in taps.chunks_exact(TAPS * nr).enumerate() {
            for lane in (0..nr).step_by(S::LANES) {
                let mut columns = [[simd.zero(); N]; 3];
                for (j, column) in columns.iter_mut().enumerate() {
                    let at = j * nr + lane;
                    let (top, middle, bottom) = (&taps[at..], &taps[at + 3 * nr..], &taps[at + 6 * nr..]);
                    *column = matrices::filter([simd.load(top), simd.load(middle), simd.load(bottom)]);
                }
                for i in 0..N {
                    let row = matrices::filter::<_, N>([columns[0][i], columns[1][i], columns[2][i]]);
                    for (j, value) in row.into_iter().enumerate() {
                        value.store(&mut transformed[i * N + j][input * nr + lane..]);
                    }
                }
            }
        }
    }
}
