//! Convolution and pooling, a block of adjacent windows at a time.

use std::ops::Range;

use axlane_ir::{BinaryFn, PoolKind, Window};
use axlane_tensor::{TensorView, TensorViewMut};
use axlane_threads::is_interrupted;

use crate::{
    Result,
    number::{BLOCK, Number, blocks, load, store},
    operation::fixed,
    walk::{Run, count},
};

/// One spatial axis. Places are counted from the start of the padding.
struct Slide {
    taps: usize,
    stride: usize,
    dilation: usize,
    data: Range<usize>,
    padded: usize,
    windows: usize,
}

/// The `i` below `limit` for which `first + i * step` lies in `span`.
fn within(first: usize, step: usize, limit: usize, span: &Range<usize>) -> Range<usize> {
    let before = |place: usize| place.saturating_sub(first).div_ceil(step).min(limit);
    before(span.start)..before(span.end)
}

impl Slide {
    fn taps_on(&self, window: usize, span: &Range<usize>) -> Range<usize> {
        within(window * self.stride, self.dilation, self.taps, span)
    }
}

struct Geometry(Vec<Slide>);

/// Windows that differ only along the last axis.
struct Row<'a> {
    /// The window along each of the other axes.
    leading: &'a [usize],
    windows: Range<usize>,
}

impl Geometry {
    fn new(windows: &[Window], x: &[usize], result: &[usize]) -> Result<Self> {
        let mut slides = Vec::new();
        for ((window, &length), &windows) in windows.iter().zip(&x[2..]).zip(&result[2..]) {
            let (taps, before, after) = (fixed(&window.size)?, fixed(&window.padding[0])?, fixed(&window.padding[1])?);
            let (data, padded) = (before..before + length, before + length + after);
            slides.push(Slide { taps, stride: window.stride, dilation: window.dilation, data, padded, windows });
        }
        if slides.is_empty() {
            slides.push(Slide { taps: 1, stride: 1, dilation: 1, data: 0..1, padded: 1, windows: 1 });
        }
        Ok(Self(slides))
    }

    /// Calls `visit(plane, row, offset in the result)` for every block of the result, each of which takes about `work`.
    fn for_each_row(&self, planes: usize, work: usize, visit: &mut dyn FnMut(usize, &Row, usize)) -> Result<()> {
        let (others, width) = (&self.0[..self.0.len() - 1], self.0[self.0.len() - 1].windows);
        let mut leading = vec![0; others.len()];
        for index in 0..planes * others.iter().map(|slide| slide.windows).product::<usize>() {
            let mut plane = index;
            for (window, slide) in leading.iter_mut().zip(others).rev() {
                (*window, plane) = (plane % slide.windows, plane / slide.windows);
            }
            for windows in blocks(width) {
                if is_interrupted(work) {
                    bail!("interrupted");
                }
                let offset = index * width + windows.start;
                visit(plane, &Row { leading: &leading, windows }, offset);
            }
        }
        Ok(())
    }

    /// Calls `visit(tap, run within a plane, lanes)` for each tap, with the lanes of `row` in which it meets data.
    fn for_each_tap(&self, row: &Row, visit: &mut dyn FnMut(usize, Run, Range<usize>)) {
        self.descend(0, row, (0, 0), visit);
    }

    fn descend(&self, axis: usize, row: &Row, outer: (usize, usize), visit: &mut dyn FnMut(usize, Run, Range<usize>)) {
        let slide = &self.0[axis];
        let extend = |tap: usize, window: usize| {
            let place = window * slide.stride + tap * slide.dilation - slide.data.start;
            // A pool's taps need not be countable, and it ignores their numbers.
            (outer.0.wrapping_mul(slide.taps).wrapping_add(tap), outer.1 * slide.data.len() + place)
        };
        if let Some(&window) = row.leading.get(axis) {
            let taps = slide.taps_on(window, &slide.data);
            return taps.for_each(|tap| self.descend(axis + 1, row, extend(tap, window), visit));
        }
        // The last window meets the data with the earliest taps. Taps that no window uses are never visited.
        let mut next = 0;
        for window in row.windows.clone().rev() {
            let taps = slide.taps_on(window, &slide.data);
            for tap in taps.start.max(next)..taps.end {
                let first = row.windows.start * slide.stride + tap * slide.dilation;
                let lanes = within(first, slide.stride, row.windows.len(), &slide.data);
                let (tap, place) = extend(tap, row.windows.start + lanes.start);
                visit(tap, Run::new(place, slide.stride), lanes);
            }
            next = taps.end;
        }
    }

    fn divisor(&self, row: &Row, window: usize, with_padding: bool) -> usize {
        let counted = |(slide, &window): (&Slide, _)| {
            slide.taps_on(window, &if with_padding { 0..slide.padded } else { slide.data.clone() }).len()
        };
        self.0.iter().zip(row.leading.iter().chain([&window])).map(counted).fold(1, usize::saturating_mul)
    }
}

pub(crate) fn conv<N: Number>(
    operands: &[TensorView],
    windows: &[Window],
    groups: usize,
    result: &mut TensorViewMut,
) -> Result<()> {
    let (x, filters) = (operands[0], operands[1]);
    let geometry = Geometry::new(windows, x.shape(), result.shape())?;
    let (filter_count, depth) = (filters.shape()[0], filters.shape()[1]);
    let (area, taps) = (count(&x.shape()[2..]), count(&filters.shape()[2..]));
    let [mut totals, mut weights, mut samples] = [[N::from(0); BLOCK]; 3];
    geometry.for_each_row(count(&result.shape()[..2]), BLOCK * depth * taps, &mut |plane, row, offset| {
        let (image, filter) = (plane / filter_count, plane % filter_count);
        let first_plane = (image * groups + filter / (filter_count / groups)) * depth;
        let totals = &mut totals[..row.windows.len()];
        totals.fill(0.into());
        for channels in blocks(depth) {
            geometry.for_each_tap(row, &mut |tap, run, lanes| {
                let first_weight = (filter * depth + channels.start) * taps + tap;
                load(filters, Run::new(first_weight, taps), &mut weights[..channels.len()]);
                for (channel, &weight) in channels.clone().zip(&weights) {
                    load(x, run.shifted(((first_plane + channel) * area) as isize), &mut samples[..lanes.len()]);
                    for (total, &sample) in totals[lanes.clone()].iter_mut().zip(&samples) {
                        *total = total.plus(sample.times(weight));
                    }
                }
            });
        }
        store(result, Run::new(offset, 1), totals);
    })
}

pub(crate) fn pool<N: Number>(
    x: TensorView,
    kind: PoolKind,
    windows: &[Window],
    result: &mut TensorViewMut,
) -> Result<()> {
    let geometry = Geometry::new(windows, x.shape(), result.shape())?;
    let (combine, identity) = match kind {
        PoolKind::Max => (N::pairwise(BinaryFn::Max)?, N::limits(x.dtype())[0]),
        PoolKind::Average | PoolKind::AverageWithPadding => (N::pairwise(BinaryFn::Add)?, 0.into()),
        other => bail!("the evaluator has no {other:?} pool"),
    };
    let area = count(&x.shape()[2..]);
    let [mut totals, mut samples] = [[identity; BLOCK]; 2];
    geometry.for_each_row(count(&result.shape()[..2]), area, &mut |plane, row, offset| {
        let totals = &mut totals[..row.windows.len()];
        totals.fill(identity);
        geometry.for_each_tap(row, &mut |_, run, lanes| {
            load(x, run.shifted((plane * area) as isize), &mut samples[..lanes.len()]);
            combine(&mut totals[lanes], &samples);
        });
        if kind != PoolKind::Max {
            for (total, window) in totals.iter_mut().zip(row.windows.clone()) {
                *total = total.mean(geometry.divisor(row, window, kind == PoolKind::AverageWithPadding));
            }
        }
        store(result, Run::new(offset, 1), totals);
    })
}
