//! Whether a filter suits Winograd's algorithms, judged from what packing notes of it.
//!
//! A tile's [guard](super::guard) weighs the input channels once for all outputs. That speaks for an output only if it
//! has a fair share of every channel, so pruned and block-diagonal filters do not suit. Nor do whole numbers, whose sums
//! should be exact. A channel that is dead for all outputs, as weight decay leaves some, does no harm.

use axlane_contract::micro::has_fraction;
use axlane_simd::{Simd, Vector};

use crate::FilterKey;
use crate::panels::Columns;

/// A channel is dead if its largest kernel is below this share of the filter's largest.
const DEAD: f32 = 1.0 / (1 << 12) as f32;
/// A kernel is missing if it is below this share of what the sizes of its input and its output lead one to expect.
const MISSING: f32 = 1.0 / (1 << 10) as f32;
/// An output is pruned if this share of its kernels have a tap that is zero.
const PRUNED: f32 = 0.125;
/// Even a channel without weights must count enough for the guard to see it overflow the transforms.
const LEAST_IMPORTANCE: f32 = 1e-18;

/// For each panel, a row of its outputs for each input and then two more: see [`note`].
pub(super) fn notes_len(key: &FilterKey, nr: usize) -> usize {
    (key.group_inputs + 2) * nr
}

/// Notes the sizes of a vector of kernels, and counts those that have a zero and those that have a fraction.
#[inline(always)]
pub(super) fn note<S: Simd>(simd: S, taps: &[S::F32; 9], size: &mut [f32], counts: [&mut [f32]; 2]) {
    let (mut sum, mut least) = (taps[0].abs(), taps[0].abs());
    for tap in &taps[1..] {
        (sum, least) = (sum + tap.abs(), least.at_most(tap.abs()));
    }
    sum.store(size);
    let found = [least.eq(simd.zero()) & least.lt(sum), has_fraction(taps[4])];
    for (count, found) in counts.into_iter().zip(found) {
        (simd.load(count) + S::F32::select(found, simd.splat(1.0), simd.zero())).store(count);
    }
}

/// What the guard needs to know of a filter that suits.
#[derive(Debug)]
pub(crate) struct Screened {
    /// How much each input channel counts towards the size of a pixel, up to 1.
    pub(super) importances: Vec<f32>,
    /// The largest size of a pixel at which nothing can overflow.
    pub(super) limit: f32,
}

/// `None` if the filter does not suit.
pub(super) fn screen(key: &FilterKey, notes: &[f32]) -> Option<Screened> {
    let (columns, depth) = (Columns::new(key), key.group_inputs);
    let nr = columns.nr;
    let panels = || {
        notes.chunks_exact(notes_len(key, nr)).enumerate().map(|(panel, notes)| {
            let outputs = columns.channels(panel..panel + 1);
            (outputs.start / key.group_outputs * depth, outputs.len(), notes)
        })
    };
    // The bits of sizes are ordered as they are, with NaN last.
    let largest = |sizes: &[f32]| f32::from_bits(sizes.iter().map(|size| size.to_bits()).max().unwrap_or(0));
    let mut peaks = vec![0.0; key.groups * depth];
    for (first_input, outputs, notes) in panels() {
        for (peak, sizes) in peaks[first_input..][..depth].iter_mut().zip(notes.chunks_exact(nr)) {
            *peak = largest(&[*peak, largest(&sizes[..outputs])]);
        }
    }
    let top = Some(largest(&peaks)).filter(|top| top.is_normal())?;

    for (first_input, outputs, notes) in panels() {
        // For each output: the least and the sum of its shares of the live inputs, and its least and largest kernel.
        let [mut least, mut total, mut floor, mut peak] =
            [f32::MAX, 0.0, f32::MAX, 0.0].map(|start| vec![start; outputs]);
        let mut live = 0.0;
        let inputs = peaks[first_input..][..depth].iter().zip(notes.chunks_exact(nr));
        for (&input_peak, sizes) in inputs.filter(|(peak, _)| **peak > 0.0) {
            for ((floor, peak), &size) in floor.iter_mut().zip(&mut peak).zip(sizes) {
                (*floor, *peak) = (floor.min(size), peak.max(size));
            }
            if input_peak >= DEAD * top {
                let scale = input_peak.recip();
                for ((least, total), &size) in least.iter_mut().zip(&mut total).zip(sizes) {
                    (*least, *total) = (least.min(size * scale), *total + size * scale);
                }
                live += 1.0;
            }
        }
        let (holed, fractional) = notes[depth * nr..].split_at(nr);
        let has_structure = |output: usize| {
            let misses = peak[output] >= DEAD * top && least[output] * live < MISSING * total[output];
            let has_zeros = floor[output] == 0.0 || holed[output] >= PRUNED * depth as f32;
            misses || peak[output] > 0.0 && (has_zeros || fractional[output] == 0.0)
        };
        if (0..outputs).any(has_structure) {
            return None;
        }
    }
    let importances = peaks.into_iter().map(|peak| (peak / top).max(LEAST_IMPORTANCE)).collect();
    Some(Screened { importances, limit: (1e33 / top).min(1e36 * LEAST_IMPORTANCE) })
}
