//! Choosing the cheapest way to do a contraction: which operand is on the left, what is copied first, and the kernel.
//!
//! The choice fixes the order of each sum, so the thread count has no part in it.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::{
    columns::Columns,
    direct::Direct,
    dots::DotLoops,
    nest::{self, A, B, Loop, Nest, OUT},
    permute::Permutation,
    products::ProductLoops,
};
use crate::micro::Microkernels;

/// A route without copies that costs at most this many times the bare arithmetic ends the search.
const GOOD_ENOUGH: f32 = 1.3;

#[derive(Clone, Debug)]
pub(super) enum Kernel {
    Products(ProductLoops),
    Dots(DotLoops),
    Columns(Columns),
    Direct(Direct),
}

impl Kernel {
    /// The most terms that it adds one after another in `f32`. A product cuts its own sums.
    pub(super) fn longest_chain(&self, lanes: usize) -> usize {
        match self {
            Self::Products(_) => 0,
            Self::Dots(loops) => loops.part_depth.div_ceil(lanes),
            Self::Columns(loops) => loops.part_terms(),
            Self::Direct(loops) => loops.depth.size,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Route {
    /// Whether the caller's right operand is A.
    pub swapped: bool,
    /// The copies of A and B into scratch, and of the result out of it.
    pub copies: [Option<Permutation>; 3],
    pub kernel: Kernel,
    cost: f32,
}

/// What an axis is to a matrix product, in the order of a dense result.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Batch,
    Row,
    Col,
    Sum,
}

fn role(axis: &Loop) -> Role {
    match axis.strides {
        [_, _, 0] => Role::Sum,
        [_, 0, _] => Role::Row,
        [0, _, _] => Role::Col,
        _ => Role::Batch,
    }
}

impl Route {
    /// `kept` is in the output's order. No size is 0.
    pub(super) fn cheapest(kernels: &Microkernels, kept: &[Loop], summed: &[Loop]) -> Self {
        let arithmetic = nest::steps(kept) as f32 * nest::steps(summed) as f32 / (2 * kernels.lanes()) as f32;
        if let Some(columns) = Columns::new(kept, summed) {
            return Self {
                swapped: false,
                copies: Default::default(),
                kernel: Kernel::Columns(columns),
                cost: arithmetic,
            };
        }
        let mut best: Option<Self> = None;
        let least_costs = [A, B, OUT].map(|operand| least_copy_cost(kept, summed, operand));
        for copied in 0..8 {
            let copied = [A, B, OUT].map(|operand| copied >> operand & 1 == 1);
            for (swapped, leader) in [(false, A), (true, A), (false, B), (true, B)] {
                let sources = if swapped { [B, A, OUT] } else { [A, B, OUT] };
                let copying: f32 =
                    (0..3).filter(|&operand| copied[operand]).map(|operand| least_costs[sources[operand]]).sum();
                let bound = best.as_ref().map_or(f32::INFINITY, |best| best.cost);
                if leader == B && summed.len() <= 1 || arithmetic + copying >= bound {
                    continue;
                }
                let mut axes: Nest = kept.iter().chain(summed).copied().collect();
                if swapped {
                    axes.iter_mut().for_each(|axis| axis.strides.swap(A, B));
                }
                axes[kept.len()..].sort_by_key(|axis| Reverse((axis.strides[leader], axis.strides[1 - leader])));
                best = Self::new(kernels, axes, swapped, copied, bound).or(best);
            }
            if best.as_ref().is_some_and(|best| best.cost <= 300.0 + GOOD_ENOUGH * arithmetic) {
                break;
            }
        }
        best.expect("copying both operands makes any sum one loop")
    }

    /// The route with these copies, if there is one that costs less than `bound`.
    fn new(kernels: &Microkernels, mut axes: Nest, swapped: bool, copied: [bool; 3], bound: f32) -> Option<Self> {
        if copied[OUT] {
            axes.sort_by_key(role);
        }
        let copies = [A, B, OUT].map(|operand| copied[operand].then(|| make_dense(&mut axes, operand)));
        let copying: f32 = copies.iter().flatten().map(Permutation::cost).sum();
        let with_role = |summed: bool| axes.iter().copied().filter(move |axis| (role(axis) == Role::Sum) == summed);
        let depth = match nest::fold(with_role(true))[..] {
            [] if copying < bound => Loop::ONCE,
            [depth] if copying < bound => depth,
            _ => return None,
        };
        let kept = nest::fold(with_role(false));
        let direct = Direct::new(kept.clone(), depth);
        let options = [
            ProductLoops::new(kept.clone(), depth).map(|loops| (loops.cost(kernels), Kernel::Products(loops))),
            DotLoops::new(kept, depth, kernels.lanes()).map(|loops| (loops.cost(kernels.lanes()), Kernel::Dots(loops))),
            Some((direct.cost(kernels.lanes()), Kernel::Direct(direct))),
        ];
        let (cost, kernel) = options.into_iter().flatten().min_by(|left, right| left.0.total_cmp(&right.0))?;
        let cost = (cost + copying).min(f32::MAX);
        (cost < bound).then_some(Self { swapped, copies, kernel, cost })
    }
}

/// A lower bound on the cycles that copying an operand takes. Infinite for a matrix that needs no copy.
fn least_copy_cost(kept: &[Loop], summed: &[Loop], operand: usize) -> f32 {
    let axes = || kept.iter().chain(summed).filter(|axis| axis.strides[operand] != 0);
    let single = |wanted| axes().filter(|axis| role(axis) == wanted).count() <= 1;
    let matrix = summed.len() <= 1 && single(Role::Row) && single(Role::Col);
    if matrix && axes().any(|axis| axis.strides[operand] == 1 && role(axis) != Role::Batch && axis.size >= 16) {
        return f32::INFINITY;
    }
    200.0 + 0.6 * axes().map(|axis| axis.size as f32).product::<f32>()
}

/// Gives an operand dense strides under which the axes of each role fold into one, and returns the copy that takes.
fn make_dense(axes: &mut Nest, operand: usize) -> Permutation {
    // A summed axis along which the operand is broadcast is spelled out, or the sum would not fold.
    let present = |axis: &Loop| axis.strides[operand] != 0 || operand != OUT && role(axis) == Role::Sum;
    let mut order: SmallVec<[usize; 8]> = (0..axes.len()).filter(|&index| present(&axes[index])).collect();
    // The role that is contiguous in the source stays last, which spares a transposition.
    let adjacent = axes.iter().find(|axis| axis.strides[operand] == 1 && axis.size >= 8).map(role);
    let last = match (operand, adjacent) {
        (OUT, _) => Role::Col,
        (_, Some(role)) if role != Role::Batch => role,
        _ => Role::Sum,
    };
    order.sort_by_key(|&index| (role(&axes[index]) == last, role(&axes[index])));
    let (old, mut stride) = (axes.clone(), 1);
    for &index in order.iter().rev() {
        axes[index].strides[operand] = stride;
        stride *= axes[index].size;
    }
    Permutation::new(order.iter().map(|&index| {
        let (size, outside, scratch) = (old[index].size, old[index].strides[operand], axes[index].strides[operand]);
        if operand == OUT { (size, scratch, outside) } else { (size, outside, scratch) }
    }))
}
