//! The contraction of two tensors over any axes.

mod columns;
mod direct;
mod dots;
mod nest;
mod parts;
mod permute;
mod products;
mod route;

use axlane_simd::Isa;
use axlane_threads::Pool;

use self::{
    nest::{A, B, Loop, Nest, OUT},
    parts::{MAX_CHAIN, Parts},
    permute::Permutation,
    route::{Kernel, Route},
};
use crate::{
    Epilogue, Error,
    gemm::{Operands, Product},
    layout::{LINE, check_len, extent},
    micro::Microkernels,
};

/// An axis of a [`Contraction`], with its stride in each operand. An operand that lacks the axis has stride 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    /// The number of positions.
    pub size: usize,
    /// Elements of the left operand from one position to the next.
    pub lhs: usize,
    /// Elements of the right operand from one position to the next.
    pub rhs: usize,
}

impl Axis {
    /// An axis of this size and these strides.
    pub const fn new(size: usize, lhs: usize, rhs: usize) -> Self {
        Self { size, lhs, rhs }
    }
}

/// A planned sum of products of two strided tensors, written to a dense one.
///
/// ```
/// use axlane_contract::{Axis, Contraction, Epilogue};
/// use axlane_simd::Isa;
/// use axlane_threads::Pool;
///
/// // out[j, i] = sum over k of lhs[i, k] * rhs[j, k]
/// let (lhs, rhs) = ([1.0, 2.0, 3.0, 4.0], [1.0, 0.0, 0.0, 1.0, 1.0, 1.0]);
/// let (i, j, k) = (Axis::new(2, 2, 0), Axis::new(3, 0, 2), Axis::new(2, 1, 1));
/// let plan = Contraction::new(Isa::best(), &[j, i], &[k], 1)?;
/// let (mut out, mut scratch) = ([0.0; 6], vec![0.0; plan.scratch_len()]);
/// plan.run(Pool::serial(), &lhs, &rhs, &Epilogue::new(), &mut out, &mut scratch);
/// assert_eq!(out, [1.0, 3.0, 2.0, 4.0, 3.0, 7.0]);
/// # Ok::<(), axlane_contract::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Contraction {
    isa: Isa,
    /// The lengths of the left operand, the right one and the output.
    lens: [usize; 3],
    last_axis: usize,
    /// `None` if the output or the sum is empty, or the sum is done in parts.
    route: Option<Route>,
    parts: Option<Box<Parts>>,
    product: Option<Product>,
}

impl Contraction {
    /// Plans a contraction for a pool of `threads`. `output` lists the output's axes, outermost first.
    ///
    /// # Errors
    /// If a size overflows.
    pub fn new(isa: Isa, output: &[Axis], summed: &[Axis], threads: usize) -> Result<Self, Error> {
        let all = || output.iter().chain(summed);
        let lens = [
            extent("the left operand", all().map(|axis| (axis.size, axis.lhs)))?,
            extent("the right operand", all().map(|axis| (axis.size, axis.rhs)))?,
            extent("the output", output.iter().map(|axis| (axis.size, 0)))?,
        ];
        let out_len = if lens[OUT] == 0 { 0 } else { output.iter().map(|axis| axis.size).product() };
        let mut route = (lens[A] > 0).then(|| {
            let mut stride = out_len;
            let kept = nest::fold(output.iter().map(|axis| {
                stride /= axis.size;
                Loop { size: axis.size, strides: [axis.lhs, axis.rhs, stride] }
            }));
            let summed: Nest =
                nest::fold(summed.iter().map(|axis| Loop { size: axis.size, strides: [axis.lhs, axis.rhs, 0] }));
            Route::cheapest(Microkernels::of(isa), &kept, &summed)
        });
        let chain = route.as_ref().map_or(0, |route| route.kernel.longest_chain(Microkernels::of(isa).lanes()));
        let parts = route.take_if(|_| chain > MAX_CHAIN).map(|_| Parts::new(isa, output, summed, chain, threads));
        let parts = parts.transpose()?.map(Box::new);
        let product = match &route {
            Some(Route { kernel: Kernel::Products(loops), .. }) => Some(loops.plan(isa, threads)),
            _ => None,
        };
        let last_axis = output.last().map_or(1, |axis| axis.size);
        Ok(Self { isa, lens: [lens[A], lens[B], out_len], last_axis, route, parts, product })
    }

    /// The number of values that [`run`](Self::run) needs as scratch.
    pub fn scratch_len(&self) -> usize {
        let Some(route) = &self.route else { return self.parts.as_ref().map_or(0, |parts| parts.scratch_len()) };
        let kernel = match (&route.kernel, &self.product) {
            (Kernel::Dots(loops), _) => loops.scratch_len(),
            (Kernel::Columns(loops), _) => loops.scratch_len(),
            (_, Some(product)) => product.threads * product.scratch_len,
            _ => 0,
        };
        kernel + route.copies.iter().map(copy_len).sum::<usize>()
    }

    /// The kernel, the type and the level, such as `contract_gemm_f32_avx2`.
    pub fn kernel_name(&self) -> String {
        if let Some(parts) = &self.parts {
            return parts.whole.kernel_name();
        }
        let kernel = match self.route.as_ref().map(|route| &route.kernel) {
            Some(Kernel::Products(_)) => "gemm",
            Some(Kernel::Dots(_)) => "dot",
            Some(Kernel::Columns(_)) => "columns",
            Some(Kernel::Direct(_)) | None => "direct",
        };
        format!("contract_{kernel}_f32_{}", self.isa)
    }

    /// Writes the contraction to `out`. To `epilogue`, the columns are the output's last axis and the rows all others.
    ///
    /// # Panics
    /// If a slice is shorter than the plan needs, or the pool has more threads than were planned for.
    #[track_caller]
    pub fn run(
        &self,
        pool: &Pool,
        lhs: &[f32],
        rhs: &[f32],
        epilogue: &Epilogue<'_>,
        out: &mut [f32],
        scratch: &mut [f32],
    ) {
        check_len("the left operand", lhs.len(), self.lens[A]);
        check_len("the right operand", rhs.len(), self.lens[B]);
        check_len("the output", out.len(), self.lens[OUT]);
        check_len("the scratch", scratch.len(), self.scratch_len());
        let out = &mut out[..self.lens[OUT]];
        if out.is_empty() {
            return;
        }
        let mut pending = Some(epilogue.checked(out.len() / self.last_axis, self.last_axis));
        if let Some(route) = &self.route {
            let (a_copy, scratch) = scratch.split_at_mut(copy_len(&route.copies[A]));
            let (b_copy, scratch) = scratch.split_at_mut(copy_len(&route.copies[B]));
            let (result, scratch) = scratch.split_at_mut(copy_len(&route.copies[OUT]));
            let (a, b) = if route.swapped { (rhs, lhs) } else { (lhs, rhs) };
            let [a, b] = [(a, a_copy, &route.copies[A]), (b, b_copy, &route.copies[B])].map(|(operand, copy, plan)| {
                let Some(plan) = plan else { return operand };
                // SAFETY: the operand's length was checked above.
                unsafe { plan.run(self.isa, pool, operand.as_ptr(), copy) };
                &*copy
            });
            let target = if result.is_empty() { &mut *out } else { &mut result[..out.len()] };
            match (&route.kernel, &self.product) {
                (Kernel::Products(loops), Some(product)) => {
                    let same_rows = loops.cols() == self.last_axis && route.copies[OUT].is_none();
                    let epilogue = pending.take_if(|epilogue| same_rows || !epilogue.has_operands());
                    let epilogue = epilogue.unwrap_or(Epilogue::new().checked(0, 0));
                    let operands = Operands {
                        a: a.as_ptr(),
                        b: b.as_ptr(),
                        weights: None,
                        encoded: None,
                        out: target.as_mut_ptr(),
                        epilogue,
                    };
                    // SAFETY: each operand was checked above, or is the copy that the loops were planned for.
                    unsafe { loops.run(product, pool, operands, scratch) }
                }
                // SAFETY: as for the products.
                (Kernel::Dots(loops), _) => unsafe {
                    loops.run(self.isa, pool, [a.as_ptr(), b.as_ptr()], target, scratch)
                },
                (Kernel::Columns(loops), _) => loops.run(self.isa, pool, [a, b], target, scratch),
                (Kernel::Direct(loops), _) => loops.run(self.isa, pool, a, b, target),
                (Kernel::Products(_), None) => unreachable!("products are planned with their route"),
            }
            if let Some(plan) = &route.copies[OUT] {
                // SAFETY: the result is the dense tensor that the copy was planned for.
                unsafe { plan.run(self.isa, pool, result.as_ptr(), out) };
            }
        } else if let Some(parts) = &self.parts {
            parts.run(pool, lhs, rhs, out, scratch);
        } else {
            out.fill(0.0);
        }
        if let Some(epilogue) = pending {
            // SAFETY: the epilogue was checked for these rows.
            unsafe { epilogue.apply(self.isa, pool, out, self.last_axis) };
        }
    }
}

fn copy_len(copy: &Option<Permutation>) -> usize {
    copy.as_ref().map_or(0, |copy| copy.len().next_multiple_of(LINE))
}
