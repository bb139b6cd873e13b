//! Rotary position embedding.

use axlane_simd::{Isa, Simd, SimdOp};
use axlane_threads::Pool;

use crate::Error;
use crate::lanes::{fitting, zip_into};
use crate::tasks::{BYTE_NANOS, for_each_piece, task_len};
use crate::walk::{Walk, element_count, extent};

/// `x * cos + concat(-x[half..], x[..half]) * sin` along the last axis, from strided `f32` inputs to a dense output.
#[derive(Clone, Debug)]
pub struct Rotary {
    /// `x`, `cos` and `sin`.
    inputs: [Input; 3],
    row_len: usize,
    elements: usize,
    task_len: usize,
    isa: Isa,
    fitting: Isa,
}

#[derive(Clone, Debug)]
struct Input {
    rows: Walk,
    column_stride: usize,
    extent: usize,
}

impl Rotary {
    /// Plans for an output of `shape`. Each input has a stride for every axis, the last included.
    ///
    /// # Errors
    /// If there is no last axis of even size, or the strides do not fit the shape.
    pub fn new(
        shape: &[usize],
        x_strides: &[usize],
        cos_strides: &[usize],
        sin_strides: &[usize],
        isa: Isa,
    ) -> Result<Self, Error> {
        let Some((&row_len, outer)) = shape.split_last().filter(|(len, _)| len.is_multiple_of(2)) else {
            return Err(Error::OddRow(shape.to_vec()));
        };
        let input = |strides| {
            let extent = extent(shape, strides)?;
            Ok(Input { rows: Walk::of(outer, strides), column_stride: strides[outer.len()], extent })
        };
        let inputs = [input(x_strides)?, input(cos_strides)?, input(sin_strides)?];
        let task_len = task_len(element_count(outer)?, row_len as f32 * 10.0 * BYTE_NANOS, 1) * row_len;
        Ok(Self { inputs, row_len, elements: element_count(shape)?, task_len, isa, fitting: fitting(isa, row_len / 2) })
    }

    /// The operation, type and level, such as `rotary_f32_avx2`.
    pub fn kernel_name(&self) -> String {
        format!("rotary_f32_{}", self.isa)
    }

    /// Rotates each row.
    ///
    /// # Panics
    /// If an input is too short for its strides, or the output is not of the planned length.
    pub fn run(&self, x: &[f32], cos: &[f32], sin: &[f32], output: &mut [f32], pool: &Pool) {
        let data = [x, cos, sin];
        assert!(output.len() == self.elements, "the rotary embedding was planned for {} elements", self.elements);
        assert!(data.iter().zip(&self.inputs).all(|(data, input)| data.len() >= input.extent), "an input is too short");
        for_each_piece(pool, output, self.task_len, |start, mut output| {
            let (mut row, end) = (start / self.row_len, (start + output.len()) / self.row_len);
            while row < end {
                let runs = self.inputs.each_ref().map(|input| input.rows.locate(row));
                let rows = runs.iter().fold(end - row, |rows, run| rows.min(run.len));
                let data = std::array::from_fn(|input| &data[input][runs[input].offset..]);
                let piece;
                (piece, output) = output.split_at_mut(rows * self.row_len);
                let rotate = Rotate { plan: self, data, output: piece };
                if self.inputs.iter().all(|input| input.column_stride == 1) {
                    self.fitting.dispatch(rotate);
                } else {
                    rotate.run_strided();
                }
                row += rows;
            }
        });
    }
}

/// Rows that are evenly spaced in every input.
struct Rotate<'a> {
    plan: &'a Rotary,
    data: [&'a [f32]; 3],
    output: &'a mut [f32],
}

impl Rotate<'_> {
    fn run_strided(self) {
        let Self { plan, data, output } = self;
        let half = plan.row_len / 2;
        for (row, output) in output.chunks_mut(plan.row_len).enumerate() {
            let at = |index: usize, column: usize| {
                let input = &plan.inputs[index];
                data[index][row * input.rows.inner.stride + column * input.column_stride]
            };
            for (column, output) in output.iter_mut().enumerate() {
                let partner = if column < half { -at(0, column + half) } else { at(0, column - half) };
                *output = at(0, column) * at(1, column) + partner * at(2, column);
            }
        }
    }
}

impl SimdOp for Rotate<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { plan, data, output } = self;
        let half = plan.row_len / 2;
        for (row, output) in output.chunks_mut(2 * half).enumerate() {
            let halves =
                |input: usize| data[input][row * plan.inputs[input].rows.inner.stride..][..2 * half].split_at(half);
            let (x, cos, sin) = (halves(0), halves(1), halves(2));
            let (low, high) = output.split_at_mut(half);
            zip_into(
                simd,
                [x.0, cos.0, x.1, sin.0],
                low,
                #[inline(always)]
                |[x, cos, partner, sin]| x * cos - partner * sin,
            );
            zip_into(
                simd,
                [x.1, cos.1, x.0, sin.1],
                high,
                #[inline(always)]
                |[x, cos, partner, sin]| x * cos + partner * sin,
            );
        }
    }
}
