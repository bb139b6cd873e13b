//! The cross-entropy of a projection onto many classes, and its gradient, one block of classes at a time.
//!
//! Each row keeps the largest logit so far, the sum of the exponentials relative to it, and the classes' weights summed
//! in the same proportions. The last two shrink whenever the first grows, so no logit is needed twice.

mod classes;

use std::ops::Range;

use axlane_simd::{Isa, Simd, SimdOp, Vector};
use axlane_threads::{Pool, SharedMut};
pub use classes::{ClassProduct, ClassWeights, PackedClasses};

use crate::weigh::{exponentiate, peak};
use axlane_contract::{
    Epilogue, Error, Gemm, GemmShape, Rhs, Strides, ensure,
    layout::{LINE, check_len, even_size, extent, span},
    tasks::{run_tasks, useful_threads},
};

/// Rows that go through the classes together: enough that reading the weights costs little beside the arithmetic.
const MAX_ROWS: usize = 576;
/// Rows whose logits one task weighs.
const TASK_ROWS: usize = 8;

/// What a row carries from block to block: its largest logit, the sum of `exp(logit - largest)`, and its target's logit.
type RowState = [f32; 3];

/// The sizes and options of a [`CrossEntropy`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CrossEntropySpec {
    /// The number of hidden rows, and of targets.
    pub rows: usize,
    /// The length of a hidden row, and of a class's weights.
    pub width: usize,
    /// The number of classes.
    pub classes: usize,
    /// Whether the derivative is wanted too. It takes half of the arithmetic.
    pub with_gradient: bool,
    /// Whether products by packed weights may use [Strassen's algorithm](Gemm::packed_with_strassen).
    pub strassen: bool,
}

impl CrossEntropySpec {
    /// With the gradient, and with plain products.
    pub const fn new(rows: usize, width: usize, classes: usize) -> Self {
        Self { rows, width, classes, with_gradient: true, strassen: false }
    }
}

/// A planned cross-entropy of the logits `hidden . weights`. Its scratch grows with neither the rows nor the classes.
///
/// ```
/// use axlane_attention::{ClassWeights, CrossEntropy, CrossEntropySpec};
/// use axlane_simd::Isa;
/// use axlane_threads::Pool;
///
/// // Two rows of width 1, of which the second is ignored, and two classes.
/// let weights = ClassWeights::Dense(&[1.0, 3.0]);
/// let plan = CrossEntropy::new(Isa::best(), CrossEntropySpec::new(2, 1, 2), weights, 1)?;
/// let (mut loss, mut gradient, mut scratch) = ([0.0; 2], [0.0; 2], vec![0.0; plan.scratch_len()]);
/// plan.run(Pool::serial(), &[0.0, 5.0], weights, &[0, -1], (&mut loss, &mut gradient), &mut scratch)?;
/// assert_eq!((loss, gradient), ([2f32.ln(), 0.0], [1.0, 0.0]));
/// # Ok::<(), axlane_contract::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct CrossEntropy {
    isa: Isa,
    spec: CrossEntropySpec,
    threads: usize,
    /// The name of the weights' type.
    element: &'static str,
    batch_rows: usize,
    /// From one row's logits to the next. The extra line keeps the rows from colliding in L1.
    logit_stride: usize,
    /// A batch's hidden rows, logits and states, two sets of weighted sums, and the products' own scratch.
    scratch: [usize; 6],
}

/// One batch's parts of the scratch.
struct Batch<'a> {
    hidden: &'a mut [f32],
    logits: &'a mut [f32],
    states: &'a mut [RowState],
    /// A product reads one as its residual and writes the other, and then they change places.
    sums: [&'a mut [f32]; 2],
    products: &'a mut [f32],
    targets: &'a [usize],
}

impl CrossEntropy {
    /// Plans for a pool of `threads`, and for these weights. Dense ones are not read, and may be empty.
    ///
    /// # Errors
    /// If a packing is missing or has other sizes or another level, or a size overflows.
    pub fn new(isa: Isa, spec: CrossEntropySpec, weights: ClassWeights<'_>, threads: usize) -> Result<Self, Error> {
        let CrossEntropySpec { rows, width, classes, with_gradient, .. } = spec;
        extent("the hidden rows", [(rows.max(MAX_ROWS), 0), (width, 0), (4, 0)])?;
        extent("the weights", [(classes.max(1), 0), (width.max(1), 0)])?;
        let element = match weights {
            ClassWeights::Dense(_) => "f32",
            ClassWeights::Packed(packed, _) => packed.element.name(),
            ClassWeights::Encoded(rows) => rows.encoding.name(),
        };
        let (batch_rows, logit_stride) =
            (even_size(rows.min(1 << 30), MAX_ROWS, 1), classes::block_len(classes) + LINE);
        let sums = usize::from(with_gradient) * batch_rows * width;
        let scratch = [batch_rows * width, batch_rows * logit_stride, batch_rows * 3, sums, sums, 0];
        let scratch = scratch.map(|len| len.next_multiple_of(LINE));
        let mut plan = Self { isa, spec, threads, element, batch_rows, logit_stride, scratch };
        for &product in &[ClassProduct::Logits, ClassProduct::Gradient][..=usize::from(with_gradient)] {
            let mut kinds = Vec::new();
            for block in classes::blocks(classes) {
                let is_even =
                    matches!(plan.product(product, 1, &block, weights)?.1, Rhs::Packed(w) if w.suits_strassen());
                if !kinds.contains(&(block.len(), is_even)) {
                    kinds.push((block.len(), is_even));
                    // How many rows count is known only to a run.
                    for rows in 1..=batch_rows {
                        plan.scratch[5] =
                            plan.scratch[5].max(plan.product(product, rows, &block, weights)?.0.scratch_len());
                    }
                }
            }
        }
        Ok(plan)
    }

    /// The number of values that [`run`](Self::run) needs as scratch.
    pub fn scratch_len(&self) -> usize {
        self.scratch.iter().sum()
    }

    /// The operation, the weights' type and the level, such as `cross_entropy_gradient_bf16_avx2`.
    pub fn kernel_name(&self) -> String {
        format!("cross_entropy{}_{}_{}", if self.spec.with_gradient { "_gradient" } else { "" }, self.element, self.isa)
    }

    /// Writes each row's loss and, if that was planned, its derivative by the row. Both are zero, and cost nothing,
    /// where the target is negative.
    ///
    /// # Errors
    /// If a target is not below the number of classes, or the packings do not fit the plan.
    ///
    /// # Panics
    /// If a slice is shorter than the plan needs, or the pool has more threads than were planned for.
    #[track_caller]
    pub fn run(
        &self,
        pool: &Pool,
        hidden: &[f32],
        weights: ClassWeights<'_>,
        targets: &[i64],
        (loss, gradient): (&mut [f32], &mut [f32]),
        scratch: &mut [f32],
    ) -> Result<(), Error> {
        let CrossEntropySpec { rows, width, classes, .. } = self.spec;
        let gradient_width = if self.spec.with_gradient { width } else { 0 };
        check_len("the hidden rows", hidden.len(), rows * width);
        check_len("the targets", targets.len(), rows);
        check_len("the loss", loss.len(), rows);
        check_len("the gradient", gradient.len(), rows * gradient_width);
        check_len("the scratch", scratch.len(), self.scratch_len());
        if let ClassWeights::Dense(weights) = weights {
            check_len("the weights", weights.len(), classes * width);
        }
        for (row, &target) in targets[..rows].iter().enumerate() {
            ensure!(
                target < classes as i64,
                "the target of row {row} is {target}, but the number of classes is {classes}"
            );
            if target < 0 {
                loss[row] = 0.0;
                gradient[row * gradient_width..][..gradient_width].fill(0.0);
            }
        }

        let mut counted = (0..rows).filter(|&row| targets[row] >= 0);
        let batch_rows = even_size(counted.clone().count(), self.batch_rows, 1);
        loop {
            let (mut places, mut batch_targets, mut count) = ([0; MAX_ROWS], [0; MAX_ROWS], 0);
            for row in counted.by_ref().take(batch_rows) {
                (places[count], batch_targets[count], count) = (row, targets[row] as usize, count + 1);
            }
            if count == 0 {
                return Ok(());
            }
            let mut batch = self.batch(scratch, &batch_targets[..count]);
            for (index, &row) in places[..count].iter().enumerate() {
                batch.hidden[index * width..][..width].copy_from_slice(&hidden[row * width..][..width]);
            }
            classes::blocks(classes).try_for_each(|block| self.add_block(pool, &mut batch, &block, weights))?;
            for (index, &row) in places[..count].iter().enumerate() {
                let [largest, sum, target] = batch.states[index];
                loss[row] = (largest - target) + sum.ln();
                if self.spec.with_gradient {
                    let gradient = &mut gradient[row * width..][..width];
                    weights.read_class(batch.targets[index], gradient);
                    for (value, weighted) in gradient.iter_mut().zip(&batch.sums[0][index * width..]) {
                        *value = weighted / sum - *value;
                    }
                }
            }
        }
    }

    fn batch<'a>(&self, mut scratch: &'a mut [f32], targets: &'a [usize]) -> Batch<'a> {
        let [hidden, logits, states, sums, spare_sums, products] =
            self.scratch.map(|len| scratch.split_off_mut(..len).expect("the length was checked"));
        let states = &mut states.as_chunks_mut().0[..targets.len()];
        states.fill([f32::MIN, 0.0, 0.0]);
        sums.fill(0.0);
        Batch { hidden, logits, states, sums: [sums, spare_sums], products, targets }
    }

    fn add_block(
        &self,
        pool: &Pool,
        batch: &mut Batch<'_>,
        block: &Range<usize>,
        weights: ClassWeights<'_>,
    ) -> Result<(), Error> {
        let (rows, stride) = (batch.targets.len(), self.logit_stride);
        let (gemm, rhs) = self.product(ClassProduct::Logits, rows, block, weights)?;
        gemm.run(pool, batch.hidden, rhs, &Epilogue::new(), batch.logits, batch.products);

        let width = if self.spec.with_gradient { self.spec.width } else { 0 };
        let (logits, sums) = (SharedMut::new(batch.logits), SharedMut::new(batch.sums[0]));
        let (states, targets) = (SharedMut::new(batch.states), batch.targets);
        let threads = useful_threads(rows * block.len(), self.threads);
        run_tasks(pool, threads, rows.div_ceil(TASK_ROWS), &mut [], 0, &|task, _| {
            for row in span(task * TASK_ROWS, TASK_ROWS, rows) {
                // SAFETY: each row belongs to one task.
                let (logits, sums, state) = unsafe {
                    let sums = sums.slice(row * width..(row + 1) * width);
                    (logits.slice(row * stride..(row + 1) * stride), sums, &mut states.slice(row..row + 1)[0])
                };
                if block.contains(&targets[row]) {
                    state[2] = logits[targets[row] - block.start];
                }
                self.isa.dispatch(Weigh { logits, classes: block.len(), sums, state });
            }
        });

        if self.spec.with_gradient {
            let ((gemm, rhs), [so_far, next]) =
                (self.product(ClassProduct::Gradient, rows, block, weights)?, &mut batch.sums);
            gemm.run(pool, batch.logits, rhs, &Epilogue::new().residual(so_far, width), next, batch.products);
            batch.sums.swap(0, 1);
        }
        Ok(())
    }

    /// One of the two products for `rows` rows and a block of classes, with its right operand.
    fn product<'w>(
        &self,
        product: ClassProduct,
        rows: usize,
        block: &Range<usize>,
        weights: ClassWeights<'w>,
    ) -> Result<(Gemm, Rhs<'w>), Error> {
        let (width, stride, classes) = (self.spec.width, self.logit_stride, self.spec.classes);
        let (shape, strides) = match product {
            ClassProduct::Logits => {
                (GemmShape::dense(rows, block.len(), width).out_row_stride(stride), Strides::col_major(width))
            }
            ClassProduct::Gradient => (
                GemmShape::dense(rows, width, block.len()).a_strides(Strides::row_major(stride)),
                Strides::row_major(width),
            ),
        };
        let packed = match weights {
            ClassWeights::Dense(values) => {
                let values = values.get(block.start * width..).unwrap_or_default();
                return Ok((Gemm::strided(self.isa, shape, strides, self.threads)?, Rhs::Strided(values)));
            }
            ClassWeights::Encoded(rows) => {
                ensure!(rows.count == classes, "expected weights for {classes} classes, found {}", rows.count);
                let (rows, rows_are_columns) = (rows.slice(block.clone()), product == ClassProduct::Logits);
                return Ok((Gemm::encoded(self.isa, shape, rows, rows_are_columns, self.threads)?, Rhs::Encoded(rows)));
            }
            ClassWeights::Packed(logits, _) if product == ClassProduct::Logits => Some(logits),
            ClassWeights::Packed(_, gradient) => gradient,
        };
        let packed = packed.filter(|packed| (packed.product, packed.sizes) == (product, [classes, width]));
        let packed = packed.map(|packed| &packed.blocks[block.start / (stride - LINE)]);
        let packed = packed.filter(|packed| packed.isa() == self.isa).ok_or_else(|| {
            Error::Invalid(format!("expected {classes} x {width} weights packed for {product:?} on {}", self.isa))
        })?;
        let plan = if self.spec.strassen { Gemm::packed_with_strassen } else { Gemm::packed };
        Ok((plan(shape, packed, self.threads)?, Rhs::Packed(packed)))
    }
}

/// Turns one row's logits into weights relative to its largest so far, and shrinks what the row has summed to match.
struct Weigh<'a> {
    /// With room to round `classes` up to whole vectors.
    logits: &'a mut [f32],
    classes: usize,
    sums: &'a mut [f32],
    state: &'a mut RowState,
}

impl SimdOp for Weigh<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (logits, [largest, sum, _]) = (&mut self.logits[..self.classes.next_multiple_of(S::LANES)], self.state);
        logits[self.classes..].fill(f32::NEG_INFINITY);
        let new_largest = peak(simd, logits, *largest);
        if new_largest > *largest {
            let factor = (*largest - new_largest).exp();
            for sums in self.sums.chunks_mut(S::LANES) {
                (simd.load_partial(sums) * simd.splat(factor)).store_partial(sums);
            }
            (*largest, *sum) = (new_largest, *sum * factor);
        }
        *sum += exponentiate(simd, logits, new_largest);
    }
}
