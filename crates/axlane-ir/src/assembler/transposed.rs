//! The transpose of a convolution, as ordinary ones.
//!
//! With a stride, only every so many taps reach one position. Each such phase is a small filter of its own, so one dense
//! convolution gives many phases as channels, and no zeros between the elements are multiplied. Phases with different
//! numbers of taps take different convolutions: a tap that is not there must not pass on a NaN as a weight of zero would.

use crate::{Assembler, Axis, Dim, Op, Value, Window, error::Result};

/// Adjacent phases of one axis that have the same number of taps.
struct Phases {
    first: usize,
    count: usize,
    window: Window,
}

impl Assembler {
    /// Spreads each element of `x` over a window of the result, through `filters[channels of x, channels of a group of
    /// the result, taps...]`. The result starts after each window's first padding, and has these `lengths`.
    ///
    /// `zero` is a scalar of the operands' element type.
    pub fn transposed_conv(
        &mut self,
        [mut x, filters, zero]: [Value; 3],
        windows: &[Window],
        groups: usize,
        lengths: &[Dim],
    ) -> Result<Value> {
        let (rank, types) = (windows.len() + 2, [x, filters].map(|operand| self.type_of(operand).clone()));
        let fits = types.iter().all(|ty| ty.rank() == rank) && lengths.len() == windows.len();
        ensure!(fits, "expected batch, channels and {} spatial axes, found {} and {}", rank - 2, types[0], types[1]);
        // Becomes [groups, inputs, outputs, taps, phases, taps, phases, ...].
        let mut bank = self.split(filters, 0, &[groups.into(), types[1].size(0).floor_div(groups)])?;
        let (mut classes, mut strides, mut skipped) = (Vec::new(), Vec::new(), Vec::new());
        for (number, (window, length)) in windows.iter().zip(lengths).enumerate() {
            let (axis, tap_axis) = (2 + number, 3 + 2 * number);
            let (mut stride, mut phases) = (window.stride, vec![(0, 1, window.size.clone())]);
            match window.size.as_size().filter(|&size| size > 0 && window.dilation == 1) {
                Some(size) => {
                    let (taps, longer) = (size / stride, size % stride);
                    let both = [(0, longer, taps + 1), (longer, stride - longer, taps)].into_iter();
                    let present = both.filter(|&(_, count, taps)| count > 0 && taps > 0);
                    phases = present.map(|(first, count, taps)| (first, count, taps.into())).collect();
                }
                None => (x, stride) = (self.dilate(x, axis, stride as u64, zero)?, 1),
            }
            let (most, count) = (phases[0].2.clone(), phases.iter().map(|phases| phases.1).sum::<usize>());
            bank = self.extend(bank, tap_axis, &most * count, zero)?;
            bank = self.split(bank, tap_axis, &[most, count.into()])?;

            // Only the positions that are kept are computed, or one if none is: a window must fit.
            let (start, reach) = (&window.padding[0], |taps: &Dim| (taps - 1) * window.dilation);
            let first = start.floor_div(stride).at_most(reach(&phases[phases.len() - 1].2));
            let after = ((start + length.at_least(1)).ceil_div(stride) - self.type_of(x).size(axis)).at_least(0);
            let class = |(first_phase, count, taps): (usize, usize, Dim)| {
                let padding = [reach(&taps) - &first, after.clone()];
                Phases {
                    first: first_phase,
                    count,
                    window: Window { dilation: window.dilation, padding, ..Window::new(taps) },
                }
            };
            classes.push(phases.into_iter().map(class).collect::<Vec<_>>());
            skipped.push(start - first * stride);
            strides.push(stride);
        }
        let mut y = self.convolve_phases(x, bank, &classes, &mut Vec::new(), groups)?;
        for (number, stride) in strides.into_iter().enumerate() {
            y = self.extend(y, 2 + 2 * number, stride.into(), zero)?;
        }
        let axes = self.type_of(y).axes.clone();
        let merged = axes[1..].chunks(2).map(|pair| Axis::from(&pair[0].size * &pair[1].size));
        y = self.reshape(y, [axes[0].clone()].into_iter().chain(merged))?;
        y = self.permute(y, &[0, rank - 1].into_iter().chain(1..rank - 1).collect::<Vec<_>>())?;
        (2..).zip(skipped).zip(lengths).try_fold(y, |y, ((axis, start), length)| self.slice(y, axis, start, length))
    }

    /// Gives `[batch, positions, phases, positions, phases, ..., groups, outputs]`. `windows` are those of the axes whose
    /// phases `bank` is already cut down to.
    fn convolve_phases(
        &mut self,
        x: Value,
        bank: Value,
        classes: &[Vec<Phases>],
        windows: &mut Vec<Window>,
        groups: usize,
    ) -> Result<Value> {
        let spatial = windows.len();
        if let Some(class) = classes.get(spatial) {
            let mut parts = Vec::new();
            for Phases { first, count, window } in class {
                let taps = self.slice(bank, 3 + 2 * spatial, 0, &window.size)?;
                let part = self.slice(taps, 4 + 2 * spatial, *first, *count)?;
                windows.push(window.clone());
                parts.push(self.convolve_phases(x, part, classes, windows, groups)?);
                windows.pop();
            }
            return self.concat(&parts, 2 + 2 * spatial);
        }
        let tap_axes = (0..spatial).map(|number| 3 + 2 * number);
        let order = [0].into_iter().chain(tap_axes.clone().map(|axis| axis + 1)).chain([2, 1]).chain(tap_axes);
        let bank = self.permute(bank, &order.collect::<Vec<_>>())?;
        let sizes: Vec<_> = self.type_of(bank).sizes().cloned().collect();
        let (channels, rest) = sizes.split_at(spatial + 2);
        let leading = [channels.iter().product(), rest[0].clone()];
        // Reversing the taps as one axis reverses them along each, in a single copy.
        let bank = self.reshape(bank, leading.iter().cloned().chain([rest[1..].iter().product()]))?;
        let bank = self.reverse(bank, 2)?;
        let bank = self.reshape(bank, leading.iter().chain(&rest[1..]).cloned())?;
        let y = self.apply(Op::Conv { windows: windows.clone(), groups }, &[x, bank])?;
        let y = self.split(y, 1, channels)?;
        let pairs = (0..spatial).flat_map(|number| [spatial + 3 + number, 2 + number]);
        self.permute(y, &[0].into_iter().chain(pairs).chain([1, spatial + 2]).collect::<Vec<_>>())
    }
}
