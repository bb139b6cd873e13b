//! The search for the line, `scale * level + offset`, that passes nearest to a run of values.
//!
//! Rounding and fitting depend on each other, so the search rounds with a spread of trial lines, fits each set of levels
//! by weighted least squares, and keeps the best. It is plain `f32` arithmetic in a fixed order: every CPU gives the
//! same bytes.

use std::array;

/// Values smaller than this are zeros to every encoding, and their squares would underflow.
const NEGLIGIBLE: f32 = 1e-12;

/// Sums are kept in this many parts, so that they can be vectors.
const LANES: usize = 8;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Line {
    pub(super) scale: f32,
    pub(super) offset: f32,
}

/// Values that share a line.
pub(super) struct Run<'a, const N: usize> {
    values: &'a [f32; N],
    /// How much each one's error counts. With equal weights the fit would clip the large values, which matter most.
    weights: [f32; N],
    /// The value of the greatest magnitude.
    peak: f32,
    lowest: f32,
    highest: f32,
}

impl<'a, const N: usize> Run<'a, N> {
    /// For levels from `lowest` to `highest`.
    pub(super) fn new(values: &'a [f32; N], [lowest, highest]: [i8; 2]) -> Self {
        let peak = values.iter().fold(0f32, |peak, &value| if value.abs() > peak.abs() { value } else { peak });
        let unit = peak.abs().max(NEGLIGIBLE).recip();
        let sizes: [f32; N] = array::from_fn(|at| values[at].abs() * unit);
        let typical = (dot(&sizes, &sizes) / N as f32).sqrt();
        let weights = array::from_fn(|at| typical + sizes[at]);
        Self { values, weights, peak, lowest: lowest.into(), highest: highest.into() }
    }

    /// The level nearest to each value.
    #[inline(always)]
    pub(super) fn levels(&self, line: Line) -> [f32; N] {
        // Adding this leaves no bits for a fraction. SSE2 has no instruction that rounds a vector.
        const ROUNDER: f32 = 1.5 * (1 << 23) as f32;
        let inverse = if line.scale == 0.0 { 0.0 } else { line.scale.recip() };
        let mut levels = *self.values;
        for level in &mut levels {
            let exact = (*level - line.offset) * inverse;
            let above = if exact > self.lowest { exact } else { self.lowest };
            *level = (if above < self.highest { above } else { self.highest } + ROUNDER) - ROUNDER;
        }
        levels
    }

    /// The weighted sum of the squared errors, with each value at its nearest level.
    pub(super) fn error(&self, line: Line) -> f32 {
        let mut misses = self.levels(line);
        misses.iter_mut().zip(self.values).for_each(|(miss, value)| *miss = *miss * line.scale + line.offset - value);
        dot(&product(&self.weights, &misses), &misses)
    }

    /// The best line through zero. Its scale has either sign, so the peak can take the longer side of the levels.
    pub(super) fn centred(&self) -> Line {
        if self.peak.abs() < NEGLIGIBLE {
            return Line::default();
        }
        let fit = |peak_level: f32| {
            let levels = self.levels(Line { scale: self.peak / peak_level, offset: 0.0 });
            let weighted = product(&self.weights, &levels);
            let agreement = dot(&weighted, self.values);
            let scale = agreement / dot(&weighted, &levels);
            (Line { scale, offset: 0.0 }, -scale * agreement)
        };
        // Coarser steps than the peak needs often suit the other values by chance, the more so the more levels there are.
        let coarser = (0..=12u8).map(|step| self.lowest + f32::from(step) * 0.25);
        let clipping = (1..=4u8).map(|step| self.lowest - f32::from(step) * 0.25);
        let mirrored = [0.0, 0.4, -0.4].map(|step| self.highest + step);
        best(coarser.chain(clipping).chain(mirrored).map(fit))
    }

    /// The best line whose offset is at most `ceiling`, for levels from 0. Its scale is not negative.
    pub(super) fn shifted(&self, ceiling: f32) -> Line {
        let least = self.values.iter().fold(ceiling, |least, &value| least.min(value));
        // Measured from the least, so that the sums do not cancel.
        let heights: [f32; N] = array::from_fn(|at| self.values[at] - least);
        let span = heights.iter().fold(0f32, |span, &height| span.max(height));
        if span < NEGLIGIBLE {
            return Line { scale: 0.0, offset: least };
        }
        let (w, wy) = (dot(&self.weights, &[1.0; N]), dot(&self.weights, &heights));
        let fit = |trial: Line| {
            let levels = self.levels(trial);
            let weighted = product(&self.weights, &levels);
            let (wl, wll, wly) = (dot(&self.weights, &levels), dot(&weighted, &levels), dot(&weighted, &heights));
            let spread = w * wll - wl * wl;
            let free = if spread > 1e-4 * w * wll { (wll * wy - wl * wly) / spread } else { 0.0 };
            let lift = free.min(ceiling - least);
            let scale = ((wly - lift * wl) / wll).max(0.0);
            let error = scale * (scale * wll + 2.0 * (lift * wl - wly)) + lift * (lift * w - 2.0 * wy);
            (Line { scale, offset: least + lift }, error)
        };
        // How many steps each end of the values lies inside the levels.
        const MARGINS: [f32; 5] = [0.0, -0.25, 0.25, -0.5, 0.5];
        let trial = |index: usize| {
            let (below, above) = (MARGINS[index / MARGINS.len()], MARGINS[index % MARGINS.len()]);
            let scale = span / (self.highest - below - above);
            Line { scale, offset: least - below * scale }
        };
        fit(best((0..MARGINS.len().pow(2)).map(trial).map(fit))).0
    }
}

/// The first choice with the least error.
#[inline(always)]
pub(super) fn best<T>(choices: impl Iterator<Item = (T, f32)>) -> T {
    choices.reduce(|best, other| if other.1 < best.1 { other } else { best }).expect("there is a choice").0
}

#[inline(always)]
fn product<const N: usize>(a: &[f32; N], b: &[f32; N]) -> [f32; N] {
    let mut product = *a;
    product.iter_mut().zip(b).for_each(|(a, b)| *a *= b);
    product
}

#[inline(always)]
fn dot<const N: usize>(a: &[f32; N], b: &[f32; N]) -> f32 {
    let mut sums = [0.0; LANES];
    for (a, b) in a.as_chunks::<LANES>().0.iter().zip(b.as_chunks::<LANES>().0) {
        (0..LANES).for_each(|lane| sums[lane] += a[lane] * b[lane]);
    }
    let halves: [f32; 4] = array::from_fn(|lane| sums[lane] + sums[lane + 4]);
    (halves[0] + halves[2]) + (halves[1] + halves[3])
}
