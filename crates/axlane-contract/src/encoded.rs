//! Matrices whose rows are read in the encoding that they are stored in.

use axlane_tensor::{Constant, Encoding};

use crate::{Error, error::ensure};

/// The rows of one or more `f32` matrices, which have one encoding and one length of row.
#[derive(Clone, Copy, Debug)]
pub struct EncodedRows<'a> {
    pub(crate) parts: &'a [Constant],
    #[doc(hidden)]
    pub encoding: Encoding,
    first: usize,
    #[doc(hidden)]
    pub count: usize,
    pub(crate) len: usize,
}

impl<'a> EncodedRows<'a> {
    /// All rows of the first matrix, then those of the next.
    ///
    /// # Errors
    /// If there is none, or they are not such matrices.
    pub fn new(parts: &'a [Constant]) -> Result<Self, Error> {
        let form = |part: &Constant| match *part.shape() {
            [_, len] => Some((part.encoding()?, len)),
            _ => None,
        };
        let Some((encoding, len)) = parts.first().and_then(form) else {
            return Err(Error::Invalid("expected a matrix of f32 weights".into()));
        };
        for (index, part) in parts.iter().enumerate() {
            ensure!(form(part) == Some((encoding, len)), "weights {index} are not rows of {len} in {encoding}");
        }
        let count = parts.iter().map(|part| part.shape()[0]).fold(0, usize::saturating_add);
        Ok(Self { parts, encoding, first: 0, count, len })
    }

    /// K and N, as a right operand.
    pub(crate) fn sizes(&self, rows_are_columns: bool) -> [usize; 2] {
        if rows_are_columns { [self.len, self.count] } else { [self.count, self.len] }
    }

    /// The rows in `range`, which lies within these.
    #[doc(hidden)]
    pub fn slice(self, range: std::ops::Range<usize>) -> Self {
        assert!(range.end <= self.count);
        Self { first: self.first + range.start, count: range.len(), ..self }
    }

    /// The matrix that has a row, and its number there.
    #[inline]
    pub(crate) fn locate(&self, row: usize) -> (&'a Constant, usize) {
        let mut row = self.first + row;
        for part in self.parts {
            match row.checked_sub(part.shape()[0]) {
                Some(later) => row = later,
                None => return (part, row),
            }
        }
        panic!("there are only {} rows", self.count)
    }

    /// Fills `out` with a row's values from the one at `first` on.
    #[doc(hidden)]
    pub fn decode(&self, row: usize, first: usize, out: &mut [f32]) {
        let (part, row) = self.locate(row);
        part.decode_row(row, first, out);
    }

    /// Takes rows in a mapped file out of resident memory.
    pub(crate) fn release(&self) {
        self.parts.iter().for_each(Constant::release);
    }
}
