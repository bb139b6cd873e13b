//! Reductions and contractions: each element of the result combines a box of terms.

use std::cmp::Ordering;

use axlane_ir::{BinaryFn, Contraction, Reduction};
use axlane_tensor::{TensorView, TensorViewMut};
use axlane_threads::is_interrupted;

use crate::{
    Result,
    lines::arg_extreme,
    number::{BLOCK, Number, Pairwise, load, store},
    walk::{Run, Walk, count, strides},
};

/// An operand, with a walk along the result's axes and one along the combined axes.
struct Factor<'a> {
    tensor: TensorView<'a>,
    kept: Walk,
    combined: Walk,
}

struct Fold<'a, N> {
    /// Each term is the product of one element of each.
    factors: Vec<Factor<'a>>,
    term_count: usize,
    identity: N,
    combine: Pairwise<N>,
    average: bool,
}

impl<N: Number> Fold<'_, N> {
    fn run(mut self, result: &mut TensorViewMut) -> Result<()> {
        let multiply = N::pairwise(BinaryFn::Mul)?;
        let across_terms = self.cost(|factor| &factor.combined) < self.cost(|factor| &factor.kept);
        let [mut totals, mut terms, mut other] = [[self.identity; BLOCK]; 3];
        let mut places = [Run::new(0, 0); 2];
        let (mut done, result_count) = (0, count(result.shape()));
        // A block holds either many terms of one result, or one term of many results.
        while done < result_count {
            let width = if across_terms { 1 } else { self.run_length(|factor| &factor.kept) };
            self.factors.iter_mut().zip(&mut places).for_each(|(factor, place)| *place = factor.kept.take(width));
            let lanes = if across_terms { self.term_count.clamp(1, BLOCK) } else { width };
            totals[..lanes].fill(self.identity);
            let mut left = self.term_count;
            while left > 0 {
                if is_interrupted(BLOCK) {
                    bail!("interrupted");
                }
                let depth = if across_terms { self.run_length(|factor| &factor.combined) } else { 1 };
                let blocks = [&mut terms[..depth * width], &mut other[..depth * width]];
                for ((factor, place), block) in self.factors.iter_mut().zip(places).zip(blocks) {
                    let along = factor.combined.take(depth);
                    let run = if across_terms { along.shifted(place.start) } else { place.shifted(along.start) };
                    load(factor.tensor, run, block);
                }
                if self.factors.len() == 2 {
                    multiply(&mut terms[..depth * width], &other);
                }
                (self.combine)(&mut totals[..depth * width], &terms);
                left -= depth;
            }
            self.finish(&mut totals[..lanes], width);
            store(result, Run::new(done, 1), &totals[..width]);
            done += width;
        }
        Ok(())
    }

    /// Combines partial totals until `width` remain.
    fn finish(&self, mut totals: &mut [N], width: usize) {
        while totals.len() > width {
            let (front, back) = totals.split_at_mut(totals.len().div_ceil(2));
            (self.combine)(front, back);
            totals = front;
        }
        if self.average {
            totals.iter_mut().for_each(|total| *total = total.mean(self.term_count));
        }
    }

    fn run_length(&self, walk: for<'f> fn(&'f Factor) -> &'f Walk) -> usize {
        self.factors.iter().map(|factor| walk(factor).run_length()).fold(BLOCK, usize::min)
    }

    /// Roughly the time per term with blocks along these walks: short runs and strided reads are slow.
    fn cost(&self, walk: for<'f> fn(&'f Factor) -> &'f Walk) -> usize {
        let strided = self.factors.iter().filter(|factor| walk(factor).step() > 1).count();
        BLOCK / self.run_length(walk).max(1) + 16 * strided
    }
}

pub(crate) fn reduce<N: Number>(
    x: TensorView,
    reduction: Reduction,
    axes: &[usize],
    result: &mut TensorViewMut,
) -> Result<()> {
    let [least, greatest] = N::limits(x.dtype());
    let (function, identity) = match reduction {
        Reduction::Sum | Reduction::Mean => (BinaryFn::Add, 0.into()),
        Reduction::Product => (BinaryFn::Mul, 1.into()),
        Reduction::Max => (BinaryFn::Max, least),
        Reduction::Min => (BinaryFn::Min, greatest),
        Reduction::ArgMax | Reduction::ArgMin => {
            let wanted = if reduction == Reduction::ArgMax { Ordering::Greater } else { Ordering::Less };
            arg_extreme::<N>(x, axes[0], wanted, result.as_mut_slice()?);
            return Ok(());
        }
        other => bail!("the evaluator has no {}", other.name()),
    };
    let (shape, strides) = (x.shape(), strides(x.shape()));
    let [kept, combined] = [false, true].map(|wanted| {
        let chosen = (0..shape.len()).filter(|axis| axes.contains(axis) == wanted);
        Walk::new(0, chosen.map(|axis| (shape[axis], strides[axis])))
    });
    let (factors, combine) = (vec![Factor { tensor: x, kept, combined }], N::pairwise(function)?);
    let term_count = axes.iter().map(|&axis| shape[axis]).product();
    Fold { factors, term_count, identity, combine, average: reduction == Reduction::Mean }.run(result)
}

pub(crate) fn contract<N: Number>(
    operands: &[TensorView],
    labels: &Contraction,
    result: &mut TensorViewMut,
) -> Result<()> {
    let sized = |labels: &[u8], shape: &[usize]| labels.iter().copied().zip(shape.iter().copied()).collect::<Vec<_>>();
    let (kept, mut summed) = (sized(&labels.out, result.shape()), sized(&labels.lhs, operands[0].shape()));
    summed.retain(|(label, _)| !labels.out.contains(label));
    let factor = |(&tensor, own): (_, &Vec<u8>)| {
        let strides = strides(TensorView::shape(&tensor));
        let stride = |label| own.iter().position(|&other| other == label).map_or(0, |axis| strides[axis]);
        let walk = |axes: &[(u8, usize)]| Walk::new(0, axes.iter().map(|&(label, size)| (size, stride(label))));
        Factor { tensor, kept: walk(&kept), combined: walk(&summed) }
    };
    let factors = operands.iter().zip([&labels.lhs, &labels.rhs]).map(factor).collect();
    let (term_count, combine) = (summed.iter().map(|&(_, size)| size).product(), N::pairwise(BinaryFn::Add)?);
    Fold { factors, term_count, identity: 0.into(), combine, average: false }.run(result)
}
