//! Some rows by one panel, and the choice of the code that multiplies them.

use axlane_simd::{Isa, Simd};
use axlane_tensor::Levels;

use super::{
    crossed::{CROSSED_VECTORS, Crossed},
    dot::dispatch,
    floats::Floats,
    form::{Form, VECTORS},
    kernel::{FewRows, Tiles},
    spread::{SPREAD_VECTORS, Spreading},
};
use crate::bytes::Unit;

/// The rows of the tallest tile.
pub(super) const TILE_ROWS: usize = 4;
/// From this many rows, it pays to spread a panel out, and to widen it for crossed products.
pub(super) const FEWEST_SPREAD: usize = 16;

/// How activations meet weights.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Method {
    /// Rounded to bytes.
    Bytes(Unit),
    /// Rounded to bytes, and held in 16 bits. The sums are the same.
    Crossed,
    /// As they are.
    Floats,
}

impl Method {
    /// The vectors in a group that has been spread out.
    pub(super) fn spread_vectors(self) -> usize {
        if self == Self::Crossed { CROSSED_VECTORS } else { SPREAD_VECTORS }
    }
}

/// Rows by one panel, giving raw sums.
#[derive(Clone, Copy)]
pub(super) struct Strip {
    pub method: Method,
    pub form: Form,
    pub groups: usize,
    /// The first row, in the form that the method takes.
    pub a: *const f32,
    pub a_row_stride: usize,
    pub rows: usize,
    pub panel: *const u8,
    /// Room for the panel when it is spread out, unless there are few rows of bytes.
    pub spread: *mut f32,
    pub out: *mut f32,
    pub out_row_stride: usize,
    /// The columns to store.
    pub cols: usize,
}

impl Strip {
    /// # Safety
    /// The panel must have been packed for `isa`, which must have any unit that the method names, and each pointer must
    /// cover what it stands for.
    pub(super) unsafe fn multiply(self, isa: Isa) {
        let Form { bits, levels, has_halves, .. } = self.form;
        macro_rules! by_form {
            ($run:ident) => {
                match (bits, has_halves) {
                    (4, _) if levels == Levels::Uneven => $run!(4, true, false),
                    (4, false) => $run!(4, false, false),
                    (4, true) => $run!(4, false, true),
                    (5, _) => $run!(5, false, false),
                    (6, _) => $run!(6, false, true),
                    _ => $run!(8, true, false),
                }
            };
        }
        // SAFETY: the caller vouches for the strip, and the constants are those of its form.
        unsafe {
            if let (Method::Bytes(unit), ..FEWEST_SPREAD) = (self.method, self.rows) {
                macro_rules! few_rows {
                    ($($form:tt)*) => { dispatch(isa, unit, FewRows::<$($form)*>(&self)) };
                }
                return by_form!(few_rows);
            }
            macro_rules! spread {
                ($bits:tt, $signed:tt, $halves:tt) => {
                    isa.dispatch(Spreading::<$bits, $signed>(&self))
                };
            }
            by_form!(spread);
            match (self.method, self.form.centre(), has_halves) {
                (Method::Floats, ..) => isa.dispatch(Floats(&self)),
                (Method::Crossed, ..) => isa.dispatch(Crossed(&self)),
                (Method::Bytes(unit), None, _) => dispatch(isa, unit, Tiles::<true, false>(&self)),
                (Method::Bytes(unit), _, false) => dispatch(isa, unit, Tiles::<false, false>(&self)),
                (Method::Bytes(unit), _, true) => dispatch(isa, unit, Tiles::<false, true>(&self)),
            }
        }
    }

    /// # Safety
    /// The rows from `first_row` on must be the strip's.
    #[inline(always)]
    pub(super) unsafe fn store<S: Simd, const ROWS: usize>(&self, first_row: usize, totals: [[S::F32; VECTORS]; ROWS]) {
        for (row, totals) in (first_row..).zip(totals) {
            // SAFETY: the caller vouches for the row, and the strip's maker for the output.
            unsafe {
                let out = self.out.add(row * self.out_row_stride);
                if self.cols == VECTORS * S::LANES {
                    out.cast::<[S::F32; VECTORS]>().write_unaligned(totals);
                } else {
                    out.copy_from_nonoverlapping(totals.as_ptr().cast(), self.cols);
                }
            }
        }
    }
}
