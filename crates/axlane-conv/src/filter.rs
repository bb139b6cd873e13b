//! Filters as a model stores them.

use std::ops::Range;

use axlane_contract::micro::pack_columns;
use axlane_simd::Isa;

use crate::error::{Error, check_len};

const VALUE: usize = size_of::<f32>();

/// A borrowed filter in OIHW order: `[output channel][input channel of its group][row][column]`.
#[derive(Clone, Copy, Debug)]
pub struct Filter<'a> {
    bytes: &'a [u8],
    scale: Option<&'a [f32]>,
}

impl<'a> Filter<'a> {
    /// A filter of these values.
    pub fn new(values: &'a [f32]) -> Self {
        const { assert!(cfg!(target_endian = "little"), "values are read as little-endian bytes") };
        Self::from_le_bytes(bytemuck::cast_slice(values))
    }

    /// A filter of little-endian `f32` values at any alignment.
    pub fn from_le_bytes(bytes: &'a [u8]) -> Self {
        Self { bytes, scale: None }
    }

    /// Multiplies each output channel's weights by its factor, as folding a batch normalisation does.
    #[must_use]
    pub fn scaled(self, scale: &'a [f32]) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Checks that there are `depth` weights for each of `channels` output channels.
    pub(crate) fn matrix(self, isa: Isa, channels: usize, depth: usize) -> Result<Matrix<'a>, Error> {
        let (values, stray) = self.bytes.as_chunks();
        check_len("filter", channels * depth, values.len())?;
        check_len("filter, as bytes,", values.len() * VALUE, values.len() * VALUE + stray.len())?;
        self.scale.map_or(Ok(()), |scale| check_len("scale", channels, scale.len()))?;
        Ok(Matrix { isa, values, depth, scale: self.scale })
    }
}

/// A checked filter: a row of `depth` weights for each output channel.
pub(crate) struct Matrix<'a> {
    isa: Isa,
    values: &'a [[u8; VALUE]],
    depth: usize,
    scale: Option<&'a [f32]>,
}

impl Matrix<'_> {
    /// Fills each row of `target`, `width` values long, with one weight of each of `channels`: number `first`, then
    /// `first + step`, and so on. The rest of each row is left alone.
    pub(crate) fn transpose(
        &self,
        channels: Range<usize>,
        first: usize,
        step: usize,
        width: usize,
        target: &mut [f32],
    ) {
        /// Rows that are finished before the next are begun, so that they stay in L1.
        const BAND: usize = 256;
        for (band, target) in target.chunks_mut(BAND * width).enumerate() {
            let (first, mut channel) = (first + band * BAND * step, channels.start);
            if step == 1 && !channels.is_empty() {
                let runs = self.values[channel * self.depth + first..].as_flattened();
                pack_columns(self.isa, runs, [channels.len(), self.depth], target, width);
                if let Some(scale) = self.scale.map(|scale| &scale[channels.clone()]) {
                    for row in target.chunks_exact_mut(width) {
                        row.iter_mut().zip(scale).for_each(|(weight, scale)| *weight *= scale);
                    }
                }
                continue;
            }
            while channel < channels.end {
                let lane = channel - channels.start;
                channel += match channels.end - channel {
                    4.. => self.copy::<4>(channel, first, step, lane, width, target),
                    _ => self.copy::<1>(channel, first, step, lane, width, target),
                };
            }
        }
    }

    /// Transposes `N` channels, and returns `N`.
    #[inline(always)]
    fn copy<const N: usize>(
        &self,
        channel: usize,
        first: usize,
        step: usize,
        lane: usize,
        width: usize,
        target: &mut [f32],
    ) -> usize {
        let span = (target.len() / width - 1) * step + 1;
        let sources: [_; N] = std::array::from_fn(|n| &self.values[(channel + n) * self.depth + first..][..span]);
        let scales: [f32; N] = std::array::from_fn(|n| self.scale.map_or(1.0, |scale| scale[channel + n]));
        for (row, at) in target.chunks_exact_mut(width).zip((0..span).step_by(step)) {
            let values: [f32; N] = std::array::from_fn(|n| f32::from_le_bytes(sources[n][at]) * scales[n]);
            row[lane..lane + N].copy_from_slice(&values);
        }
        N
    }
}
