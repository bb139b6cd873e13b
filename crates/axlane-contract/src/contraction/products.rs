//! Contractions done as a batch of matrix products.

use axlane_simd::Isa;
use axlane_threads::Pool;

use super::nest::{self, A, B, Loop, Nest, OUT};
use crate::{
    GemmShape, Strides,
    epilogue::RawEpilogue,
    gemm::{Operands, Product, RhsLayout},
    layout::Shared,
    micro::Microkernels,
    tasks::run_tasks,
};

#[derive(Clone, Debug)]
pub(super) struct ProductLoops {
    outer: Nest,
    shape: GemmShape,
    b: Strides,
}

impl ProductLoops {
    /// The last axis of `kept`, along which the output is contiguous, must be one that only B moves along.
    pub(super) fn new(mut kept: Nest, depth: Loop) -> Option<Self> {
        let cols = kept.pop().filter(|cols| cols.strides[A] == 0)?;
        let rows = nest::take_longest(&mut kept, |each| each.strides[B] == 0);
        let shape = GemmShape::dense(rows.size, cols.size, depth.size)
            .a_strides(Strides { row: rows.strides[A], col: depth.strides[A] })
            .out_row_stride(rows.strides[OUT]);
        Some(Self { outer: kept, shape, b: Strides { row: depth.strides[B], col: cols.strides[B] } })
    }

    pub(super) fn cols(&self) -> usize {
        self.shape.n
    }

    /// A rough number of cycles.
    pub(super) fn cost(&self, kernels: &Microkernels) -> f32 {
        let (GemmShape { m, n, k, a, .. }, b) = (self.shape, self.b);
        let (vectors, tiles) = (n.div_ceil(kernels.lanes()) as f32, m.div_ceil(kernels.mr()) as f32);
        let (ragged, panels) = (!n.is_multiple_of(kernels.lanes()), n.div_ceil(kernels.nr()) as f32);
        let (rows, cols) = (m as f32, n as f32);
        let arithmetic = (rows * vectors * 0.5).max(tiles * 4.0).max(vectors);
        let reading_a = if a.col <= 1 { 0.0 } else { rows * if a.row == 1 { 0.4 } else { 1.5 } };
        let packing_b = match b.col {
            1 if m <= 2 * kernels.mr() => f32::from(ragged) * 10.0,
            1 => vectors * 2.0,
            _ if b.row == 1 && n.min(k) >= 8 => cols * 0.5,
            _ => cols * 1.5,
        };
        let storing = tiles * (40.0 + panels * 20.0) + f32::from(ragged) * rows * 15.0;
        nest::steps(&self.outer) as f32 * (200.0 + storing + k as f32 * (arithmetic + reading_a + packing_b))
    }

    pub(super) fn plan(&self, isa: Isa, threads: usize) -> Product {
        Product::new(isa, self.shape, RhsLayout::Strided(self.b), nest::steps(&self.outer), threads)
    }

    /// # Safety
    /// The operands must cover the plan's strides, and the epilogue the output as rows of [`cols`](Self::cols).
    pub(super) unsafe fn run(&self, product: &Product, pool: &Pool, operands: Operands<'_>, scratch: &mut [f32]) {
        // SAFETY: each task writes its own block of the output.
        let shared = unsafe { Shared::new(operands) };
        let (each, cols) = (product.tasks(), self.shape.n);
        run_tasks(
            pool,
            product.threads,
            nest::steps(&self.outer) * each,
            scratch,
            product.scratch_len,
            &|task, scratch| {
                let (index, task) = if each == 1 { (task, 0) } else { (task / each, task % each) };
                let (at, whole) = (nest::offsets(&self.outer, index), shared.get());
                let mut epilogue: RawEpilogue = whole.epilogue;
                for matrix in [&mut epilogue.residual, &mut epilogue.multiplier] {
                    if !matrix.start.is_null() {
                        matrix.start = matrix.at(at[OUT] / cols, 0);
                        matrix.stride *= self.shape.out_row_stride / cols;
                    }
                }
                // SAFETY: this product lies within the operands.
                unsafe {
                    let (a, b, out) = (whole.a.add(at[A]), whole.b.add(at[B]), whole.out.add(at[OUT]));
                    product.run_task(task, &Operands { a, b, weights: None, encoded: None, out, epilogue }, scratch);
                }
            },
        );
    }
}
