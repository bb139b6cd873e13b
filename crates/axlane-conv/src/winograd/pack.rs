//! The transform of the filter.

use axlane_contract::micro::MAX_NR;
use axlane_simd::{Simd, SimdOp, Vector};
use axlane_threads::{Pool, SharedMut};

use super::screen::{self, Screened};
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

/// Gives `None` if the filter turns out not to suit the algorithm.
pub(crate) fn pack(key: &FilterKey, filter: &Matrix<'_>, packed: &mut [f32], pool: &Pool) -> Option<Screened> {
    let (columns, depth, side) = (Columns::new(key), key.group_inputs, side(key.algorithm));
    let (nr, packed) = (columns.nr, SharedMut::new(packed));
    let mut notes = vec![0.0; columns.panels * screen::notes_len(key, nr)];
    pool.for_each_chunk(&mut notes, screen::notes_len(key, nr), |panel, notes| {
        let (sizes, counts) = notes.split_at_mut(depth * nr);
        let (mut taps, mut transformed) = ([0.0; TAPS * BATCH], [[0.0; BATCH]; 36]);
        for inputs in (0..depth.div_ceil(BATCH / nr)).map(|batch| piece(batch, BATCH / nr, depth)) {
            let taps = &mut taps[..inputs.len() * TAPS * nr];
            filter.transpose(columns.channels(panel..panel + 1), inputs.start * TAPS, 1, nr, taps);
            let sizes = &mut sizes[inputs.start * nr..];
            match side {
                4 => key.isa.dispatch(Filters::<4> { taps, nr, transformed: &mut transformed, sizes, counts }),
                _ => key.isa.dispatch(Filters::<6> { taps, nr, transformed: &mut transformed, sizes, counts }),
            }
            for (position, values) in transformed[..side * side].iter().enumerate() {
                let first = columns.span(position * depth..(position + 1) * depth, &(panel..panel + 1)).start;
                // SAFETY: this task alone writes this panel.
                let target = unsafe { packed.slice(first + inputs.start * nr..first + inputs.end * nr) };
                target.copy_from_slice(&values[..target.len()]);
            }
        }
    });
    screen::screen(key, &notes)
}

/// Turns `[input][tap][nr]` into `[position][input][nr]`.
struct Filters<'a, const N: usize> {
    taps: &'a [f32],
    nr: usize,
    transformed: &'a mut [[f32; BATCH]; 36],
    /// The [notes](screen::note) on these inputs, and on all so far.
    sizes: &'a mut [f32],
    counts: &'a mut [f32],
}

impl<const N: usize> SimdOp for Filters<'_, N> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { taps, nr, transformed, sizes, counts } = self;
        let (holed, fractional) = counts.split_at_mut(nr);
        for (input, taps) in taps.chunks_exact(TAPS * nr).enumerate() {
            for lane in (0..nr).step_by(S::LANES) {
                let (mut kernels, mut columns) = ([simd.zero(); TAPS], [[simd.zero(); N]; 3]);
                for (tap, weights) in kernels.iter_mut().enumerate() {
                    *weights = simd.load(&taps[tap * nr + lane..]);
                }
                screen::note(
                    simd,
                    &kernels,
                    &mut sizes[input * nr + lane..],
                    [&mut holed[lane..], &mut fractional[lane..]],
                );
                for (j, column) in columns.iter_mut().enumerate() {
                    *column = matrices::filter([kernels[j], kernels[3 + j], kernels[6 + j]]);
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
