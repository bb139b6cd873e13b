//! The product of two matrices.

mod blocking;
pub(crate) mod strassen;
mod task;
mod whole;

use axlane_simd::Isa;
use axlane_threads::Pool;

use self::strassen::Strassen;
pub use self::whole::matmul;
pub(crate) use self::{
    blocking::{Product, RhsLayout, decoded_depth},
    task::Operands,
};
use crate::{
    EncodedRows, Epilogue, Error, PackedWeights, Strides, WeightType,
    error::ensure,
    layout::{Shared, check_len},
    tasks::run_tasks,
};

/// The sizes of a product of A (`m` by `k`) and B (`k` by `n`), and the layouts of A and the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct GemmShape {
    pub(crate) m: usize,
    pub(crate) n: usize,
    pub(crate) k: usize,
    pub(crate) a: Strides,
    pub(crate) out_row_stride: usize,
}

impl GemmShape {
    /// A and the output are dense and row-major.
    pub const fn dense(m: usize, n: usize, k: usize) -> Self {
        Self { m, n, k, a: Strides::row_major(k), out_row_stride: n }
    }

    /// Sets the strides of A: `row` along M, and `col` along K.
    pub const fn a_strides(self, a: Strides) -> Self {
        Self { a, ..self }
    }

    /// Sets the distance between rows of the output, at least `n`. What lies between the rows is left alone.
    pub const fn out_row_stride(self, out_row_stride: usize) -> Self {
        Self { out_row_stride, ..self }
    }

    pub(crate) fn check_weights(self, [depth, cols]: [usize; 2]) -> Result<(), Error> {
        let Self { n, k, .. } = self;
        ensure!((depth, cols) == (k, n), "the weights are {depth} x {cols}, but the product needs {k} x {n}");
        Ok(())
    }
}

/// The right operand of a [`Gemm`], of the kind that it was planned for.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Rhs<'a> {
    /// For a plan made by [`Gemm::packed`].
    Packed(&'a PackedWeights),
    /// For a plan made by [`Gemm::strided`].
    Strided(&'a [f32]),
    /// For a plan made by [`Gemm::encoded`].
    Encoded(EncodedRows<'a>),
}

/// A planned matrix product.
///
/// ```
/// use axlane_contract::{Epilogue, Gemm, GemmShape, PackedWeights, Rhs, Strides, WeightSource};
/// use axlane_contract::simd::{Activation, Isa};
/// use axlane_contract::threads::Pool;
///
/// let (isa, pool) = (Isa::best(), Pool::new(2)?);
/// let weights = [1.0, 0.0, -1.0, 0.0, 2.0, 0.0]; // 2 x 3
/// let weights = PackedWeights::pack(isa, 2, &[WeightSource::f32(&weights, 3, Strides::row_major(3))], &pool)?;
///
/// let gemm = Gemm::packed(GemmShape::dense(1, 3, 2), &weights, pool.threads())?;
/// let (mut out, mut scratch) = ([0.0; 3], vec![0.0; gemm.scratch_len()]);
/// let epilogue = Epilogue::new().bias(&[0.5; 3]).activation(Activation::RELU);
/// gemm.run(&pool, &[3.0, 4.0], Rhs::Packed(&weights), &epilogue, &mut out, &mut scratch);
/// assert_eq!(out, [3.5, 8.5, 0.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Gemm {
    product: Product,
    strassen: Option<Strassen>,
    a_len: usize,
    b_len: usize,
    out_len: usize,
}

impl Gemm {
    /// Plans a product by packed weights, at their level, for a pool of `threads`.
    ///
    /// # Errors
    /// If the weights are not `k` by `n`, the output's rows overlap, or a size overflows.
    pub fn packed(shape: GemmShape, weights: &PackedWeights, threads: usize) -> Result<Self, Error> {
        shape.check_weights([weights.depth(), weights.cols()])?;
        Self::new(weights.isa(), shape, RhsLayout::of(weights), 0, threads)
    }

    /// As [`packed`](Self::packed), but with one level of Strassen's algorithm where that is faster and suits the weights.
    ///
    /// It rounds a few times more, and a row's last bits then depend on the row beside it. Results that it could get
    /// wrong by more than rounding, such as exact zeros or those of a row with an outlier, are computed plainly.
    ///
    /// # Errors
    /// As for `packed`.
    pub fn packed_with_strassen(shape: GemmShape, weights: &PackedWeights, threads: usize) -> Result<Self, Error> {
        let plain = Self::packed(shape, weights, threads)?;
        Ok(Self { strassen: Strassen::new(shape, weights, threads), ..plain })
    }

    /// Plans a product by a matrix with these strides (`row` along K, and `col` along N), for a pool of `threads`.
    ///
    /// # Errors
    /// If the output's rows overlap, or a size overflows.
    pub fn strided(isa: Isa, shape: GemmShape, b: Strides, threads: usize) -> Result<Self, Error> {
        Self::new(isa, shape, RhsLayout::Strided(b), b.extent("B", shape.k, shape.n)?, threads)
    }

    /// Plans a product by `rows`, which are B's columns or else its rows, for a pool of `threads`.
    ///
    /// Each cache block of them is decoded as it is needed, so nothing is packed and the arithmetic is all in `f32`.
    ///
    /// # Errors
    /// If that does not make B `k` by `n`, the output's rows overlap, or a size overflows.
    pub fn encoded(
        isa: Isa,
        shape: GemmShape,
        rows: EncodedRows<'_>,
        rows_are_columns: bool,
        threads: usize,
    ) -> Result<Self, Error> {
        shape.check_weights(rows.sizes(rows_are_columns))?;
        Self::new(isa, shape, RhsLayout::Encoded { encoding: rows.encoding, rows_are_columns }, 0, threads)
    }

    fn new(isa: Isa, shape: GemmShape, rhs: RhsLayout, b_len: usize, threads: usize) -> Result<Self, Error> {
        let (a_len, out_len) = shape.extents()?;
        Ok(Self { product: Product::new(isa, shape, rhs, 1, threads), strassen: None, a_len, b_len, out_len })
    }

    /// The number of values that [`run`](Self::run) needs as scratch. Often 0.
    pub fn scratch_len(&self) -> usize {
        let strassen = self.strassen.as_ref().map_or(0, |strassen| strassen.threads * strassen.scratch_len());
        strassen.max(self.product.threads * self.product.scratch_len)
    }

    /// The operation, the weights' type and the level, such as `gemm_f32_avx2` or `gemm_strassen_f32_avx2`.
    pub fn kernel_name(&self) -> String {
        let element = match self.product.rhs {
            RhsLayout::Packed { element, .. } => element.name(),
            RhsLayout::Strided(_) => WeightType::F32.name(),
            RhsLayout::Encoded { encoding, .. } => encoding.name(),
        };
        let method = if self.strassen.is_some() { "_strassen" } else { "" };
        format!("gemm{method}_{element}_{}", self.product.isa)
    }

    /// Writes the product of `a` and `b`, passed through `epilogue`, to `out`.
    ///
    /// # Panics
    /// If a slice is shorter than the plan needs, `b` is not what was planned for, or the pool has more threads.
    #[track_caller]
    pub fn run(
        &self,
        pool: &Pool,
        a: &[f32],
        b: Rhs<'_>,
        epilogue: &Epilogue<'_>,
        out: &mut [f32],
        scratch: &mut [f32],
    ) {
        let product = &self.product;
        let GemmShape { m, n, k, .. } = product.shape;
        check_len("A", a.len(), self.a_len);
        check_len("the output", out.len(), self.out_len);
        let (b, weights, encoded) = match (b, product.rhs) {
            (Rhs::Strided(b), RhsLayout::Strided(_)) => (b, None, None),
            (Rhs::Encoded(rows), RhsLayout::Encoded { rows_are_columns, .. })
                if rows.sizes(rows_are_columns) == [k, n] =>
            {
                (&[][..], None, Some(rows))
            }
            (Rhs::Packed(w), rhs) if (w.isa(), w.depth(), w.cols(), RhsLayout::of(w)) == (product.isa, k, n, rhs) => {
                (&[][..], Some(w), None)
            }
            _ => panic!("the right operand is not the one that was planned for"),
        };
        check_len("B", b.len(), self.b_len);
        let epilogue = epilogue.checked(m, n);
        // SAFETY: each task writes its own block of the output, and only reads the rest.
        let operands = unsafe {
            Shared::new(Operands { a: a.as_ptr(), b: b.as_ptr(), weights, encoded, out: out.as_mut_ptr(), epilogue })
        };
        if let Some(strassen) = self.strassen.as_ref().filter(|_| weights.is_some_and(PackedWeights::suits_strassen)) {
            strassen.start(scratch);
            return run_tasks(
                pool,
                strassen.threads,
                strassen.tasks(),
                scratch,
                strassen.scratch_len(),
                &|task, scratch| {
                    // SAFETY: every extent was checked above, and the scratch was just started.
                    unsafe { strassen.run_task(task, operands.get(), scratch) }
                },
            );
        }
        run_tasks(pool, product.threads, product.tasks(), scratch, product.scratch_len, &|task, scratch| {
            // SAFETY: every extent was checked above.
            unsafe { product.run_task(task, operands.get(), scratch) }
        });
    }
}

impl GemmShape {
    /// Checks the shape, and gives the lengths of A and the output.
    pub(crate) fn extents(&self) -> Result<(usize, usize), Error> {
        let Self { m, n, k, a, out_row_stride } = *self;
        ensure!(m <= 1 || out_row_stride >= n, "the output's rows are {out_row_stride} apart, but {n} long");
        Ok((a.extent("A", m, k)?, Strides::row_major(out_row_stride).extent("the output", m, n)?))
    }
}
