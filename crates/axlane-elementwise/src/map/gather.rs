//! Brings a block of a broadcast, strided or one-byte input into a buffer.

use axlane_simd::{Isa, Simd, SimdOp, Vector};

use super::{Byte, Operand};
use crate::walk::{Walk, divide};

/// Writes the `len` elements from index `start` to `target`.
///
/// # Safety
/// `target` must be writable for `MAX_LANES` values more than `len`. What lies past `len` may be overwritten.
pub(super) unsafe fn gather(isa: Isa, operand: Operand<'_>, walk: &Walk, start: usize, len: usize, target: *mut f32) {
    let mut done = 0;
    while done < len {
        let (run, rows_left) = walk.locate_in_plane(start + done);
        let (rows, columns) = if run.len < walk.inner.size || run.len > len - done {
            (1, run.len.min(len - done))
        } else {
            (rows_left.min(divide(len - done, run.len).0), run.len)
        };
        isa.dispatch(Plane { operand, walk, offset: run.offset, rows, columns, target: target.wrapping_add(done) });
        done += rows * columns;
    }
}

struct Plane<'a> {
    operand: Operand<'a>,
    walk: &'a Walk,
    offset: usize,
    rows: usize,
    columns: usize,
    target: *mut f32,
}

impl SimdOp for Plane<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { operand, walk, offset, rows, columns, target } = self;
        let (row_stride, stride) = (walk.second().stride, walk.inner.stride);
        macro_rules! each_row {
            (|$first:ident, $row:ident| $body:block) => {
                for row in 0..rows {
                    let ($first, $row) = (offset + row * row_stride, target.wrapping_add(row * columns));
                    // SAFETY: every store starts within the row, and `gather`'s caller left room for a vector there.
                    unsafe { $body }
                }
            };
        }
        match operand {
            _ if stride == 0 => each_row!(|first, row| {
                let vector = simd.splat(operand.get(first));
                for index in 0..columns.div_ceil(S::LANES) {
                    vector.store_ptr(row.add(index * S::LANES));
                }
            }),
            Operand::F32(values) if stride == 1 && columns >= S::LANES => each_row!(|first, row| {
                let values = &values[first..first + columns];
                // The clamp ends the row with an overlapping vector, and keeps this from becoming a call to memcpy.
                for index in 0..columns.div_ceil(S::LANES) {
                    let at = (index * S::LANES).min(columns - S::LANES);
                    simd.load_ptr(values.as_ptr().add(at)).store_ptr(row.add(at));
                }
            }),
            Operand::Bytes(kind, values) if stride == 1 => each_row!(|first, row| {
                let values = values[first..first + columns].iter().enumerate();
                match kind {
                    Byte::Bool => values.for_each(|(column, &byte)| row.add(column).write(Byte::Bool.read(byte))),
                    Byte::U8 => values.for_each(|(column, &byte)| row.add(column).write(Byte::U8.read(byte))),
                    Byte::I8 => values.for_each(|(column, &byte)| row.add(column).write(Byte::I8.read(byte))),
                }
            }),
            _ => each_row!(|first, row| {
                for column in 0..columns {
                    row.add(column).write(operand.get(first + column * stride));
                }
            }),
        }
    }
}
