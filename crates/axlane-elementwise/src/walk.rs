//! Where the elements of a strided array lie, in row-major order.

use std::ops::Range;

use crate::Error;

/// Offsets stay below this, so that they can be scaled to bytes and negated.
pub(crate) const MAX_EXTENT: usize = isize::MAX as usize / 8;

/// The number of elements of `shape`. Empty axes aside, every product of its sizes is addressable too.
pub(crate) fn element_count(shape: &[usize]) -> Result<usize, Error> {
    let bound = shape.iter().try_fold(1usize, |product, &size| product.checked_mul(size.max(1)));
    match bound {
        Some(..=MAX_EXTENT) => Ok(shape.iter().product()),
        _ => Err(Error::TooLarge(shape.to_vec())),
    }
}

/// The shortest slice that holds a strided array.
pub(crate) fn extent(shape: &[usize], strides: &[usize]) -> Result<usize, Error> {
    if shape.len() != strides.len() {
        return Err(Error::StrideCount { rank: shape.len(), strides: strides.len() });
    }
    if element_count(shape)? == 0 {
        return Ok(0);
    }
    let reach = |sum: usize, (&size, &stride): (&usize, &usize)| sum.checked_add((size - 1).checked_mul(stride)?);
    let extent = shape.iter().zip(strides).try_fold(1, reach);
    extent.filter(|&extent| extent <= MAX_EXTENT).ok_or_else(|| Error::TooLarge(shape.to_vec()))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Axis {
    pub(crate) size: usize,
    /// Offsets wrap, so a negative stride is held as its two's complement.
    pub(crate) stride: usize,
}

impl Axis {
    pub(crate) const UNIT: Self = Self { size: 1, stride: 0 };
}

/// Elements that follow each other along the innermost axis.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Run {
    pub(crate) offset: usize,
    pub(crate) len: usize,
}

/// The axes of an array, with neighbours that step as one merged.
#[derive(Clone, Debug)]
pub(crate) struct Walk {
    pub(crate) inner: Axis,
    /// The other axes, innermost first.
    outer: Vec<Axis>,
}

impl Walk {
    /// Takes the axes outermost first.
    pub(crate) fn new(axes: impl DoubleEndedIterator<Item = Axis>) -> Self {
        let mut walk = Self { inner: Axis::UNIT, outer: Vec::new() };
        for axis in axes.rev().filter(|axis| axis.size != 1) {
            let last = walk.outer.last_mut().unwrap_or(&mut walk.inner);
            if last.size == 1 {
                *last = axis;
            } else if axis.stride == last.stride.wrapping_mul(last.size) {
                last.size *= axis.size;
            } else {
                walk.outer.push(axis);
            }
        }
        walk
    }

    pub(crate) fn of(shape: &[usize], strides: &[usize]) -> Self {
        Self::new(shape.iter().zip(strides).map(|(&size, &stride)| Axis { size, stride }))
    }

    /// Whether one axis is left.
    pub(crate) fn is_flat(&self) -> bool {
        self.outer.is_empty()
    }

    /// The axis next to the innermost.
    #[inline]
    pub(crate) fn second(&self) -> Axis {
        self.outer.first().copied().unwrap_or(Axis::UNIT)
    }

    /// The run from the element at `index` to the end of its row, and the rows from that one to the end of their plane.
    #[inline]
    pub(crate) fn locate_in_plane(&self, index: usize) -> (Run, usize) {
        let (mut rest, column) = divide(index, self.inner.size);
        let mut offset = column.wrapping_mul(self.inner.stride);
        let mut rows = 1;
        for (depth, axis) in self.outer.iter().enumerate() {
            let position;
            (rest, position) = divide(rest, axis.size);
            offset = offset.wrapping_add(position.wrapping_mul(axis.stride));
            if depth == 0 {
                rows = axis.size - position;
            }
        }
        (Run { offset, len: self.inner.size - column }, rows)
    }

    /// The run from the element at `index` to the end of its row.
    #[inline]
    pub(crate) fn locate(&self, index: usize) -> Run {
        self.locate_in_plane(index).0
    }

    /// The runs, of at most `limit` elements, that cover `indices`.
    #[inline]
    pub(crate) fn runs(&self, mut indices: Range<usize>, limit: usize) -> impl Iterator<Item = Run> {
        std::iter::from_fn(move || {
            (!indices.is_empty()).then(|| {
                let run = self.locate(indices.start);
                let len = run.len.min(indices.len()).min(limit);
                indices.start += len;
                Run { len, ..run }
            })
        })
    }
}

/// The quotient and the remainder. Division is slow, and the outermost axis never needs it.
#[inline]
pub(crate) fn divide(index: usize, size: usize) -> (usize, usize) {
    if index < size { (0, index) } else { (index / size, index % size) }
}
