//! Where a value's elements lie in its buffer.

use axlane_ir::{DType, Op};
use smallvec::SmallVec;

pub(crate) type Dims = SmallVec<[usize; 6]>;

/// A shape, and the distance in elements along each axis. A stride of 0 repeats an element.
///
/// An *order* lists axes from the outermost in memory to the innermost.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Layout {
    pub(crate) dtype: DType,
    pub(crate) shape: Dims,
    pub(crate) strides: Dims,
}

pub(crate) fn row_major(rank: usize) -> Dims {
    (0..rank).collect()
}

pub(crate) fn pick(values: &[usize], axes: &[usize]) -> Dims {
    axes.iter().map(|&axis| values[axis]).collect()
}

/// Where the element with this row-major number lies.
#[inline]
pub(crate) fn offset(number: usize, shape: &[usize], strides: &[usize]) -> usize {
    let step =
        |(offset, rest): (usize, usize), (size, stride): (usize, usize)| (offset + rest % size * stride, rest / size);
    shape.iter().copied().zip(strides.iter().copied()).rev().fold((0, number), step).0
}

impl Layout {
    pub(crate) fn dense(dtype: DType, shape: &[usize], order: &[usize]) -> Self {
        let (mut strides, mut stride) = (Dims::from_elem(0, shape.len()), 1);
        for &axis in order.iter().rev() {
            strides[axis] = stride;
            stride *= shape[axis].max(1);
        }
        Self { dtype, shape: shape.into(), strides }
    }

    pub(crate) fn rank(&self) -> usize {
        self.shape.len()
    }

    pub(crate) fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// The number of elements on these axes.
    pub(crate) fn count_on(&self, axes: &[usize]) -> usize {
        axes.iter().map(|&axis| self.shape[axis]).product()
    }

    /// The bytes from the first element to just past the last.
    pub(crate) fn span_bytes(&self) -> usize {
        if self.count() == 0 {
            return 0;
        }
        (1 + self.shape.iter().zip(&self.strides).map(|(size, stride)| (size - 1) * stride).sum::<usize>())
            * self.dtype.size()
    }

    /// The one stride that walks these axes in this order, if there is one.
    pub(crate) fn merged_stride(&self, axes: &[usize]) -> Option<usize> {
        let moving: Dims = axes.iter().copied().filter(|&axis| self.shape[axis] > 1 && self.count() > 0).collect();
        let nested = moving.windows(2).all(|pair| self.strides[pair[0]] == self.strides[pair[1]] * self.shape[pair[1]]);
        nested.then(|| moving.last().map_or(1, |&axis| self.strides[axis]))
    }

    pub(crate) fn is_dense_in(&self, order: &[usize]) -> bool {
        self.merged_stride(order) == Some(1)
    }

    /// The order that the strides suggest. Axes that do not move keep their places.
    pub(crate) fn order(&self) -> Dims {
        let moves = |axis: &usize| self.shape[*axis] > 1 && self.strides[*axis] > 0;
        let mut moving: Dims = (0..self.rank()).filter(moves).collect();
        moving.sort_by_key(|&axis| std::cmp::Reverse(self.strides[axis]));
        let mut moving = moving.into_iter();
        (0..self.rank()).filter_map(|axis| if moves(&axis) { moving.next() } else { Some(axis) }).collect()
    }

    /// The strides that repeat this value to `rank` axes, wherever its size is 1.
    pub(crate) fn broadcast_strides(&self, rank: usize) -> Dims {
        (0..rank)
            .map(|axis| if self.shape.get(axis).is_some_and(|&size| size != 1) { self.strides[axis] } else { 0 })
            .collect()
    }

    /// The layout of a view's result and its offset in elements, unless it takes a copy.
    pub(crate) fn viewed(&self, op: &Op, shape: &[usize]) -> Option<(Self, usize)> {
        let (strides, offset) = match op {
            _ if shape.contains(&0) => (Self::dense(self.dtype, shape, &row_major(shape.len())).strides, 0),
            Op::Barrier => (self.strides.clone(), 0),
            Op::Permute(order) => (pick(&self.strides, order), 0),
            Op::Broadcast(_) => (self.broadcast_strides(shape.len()), 0),
            Op::Slice { axis, start, step, .. } => {
                let mut strides = self.strides.clone();
                strides[*axis] *= if shape[*axis] > 1 { *step as usize } else { 1 };
                (strides, start.as_size()? * self.strides[*axis])
            }
            _ => (self.reshaped_strides(shape)?, 0),
        };
        Some((Self { dtype: self.dtype, shape: shape.into(), strides }, offset))
    }

    /// Pairs off runs of old and new axes with equal counts; each old run must have one stride.
    fn reshaped_strides(&self, shape: &[usize]) -> Option<Dims> {
        let mut strides = Dims::from_elem(1, shape.len());
        let (mut old, mut new) = (0, 0);
        while old < self.rank() && new < shape.len() {
            let (old_start, new_start) = (old, new);
            let (mut old_count, mut new_count) = (self.shape[old], shape[new]);
            (old, new) = (old + 1, new + 1);
            while old_count != new_count {
                if old_count < new_count {
                    (old_count, old) = (old_count * self.shape.get(old)?, old + 1);
                } else {
                    (new_count, new) = (new_count * shape.get(new)?, new + 1);
                }
            }
            let mut stride = self.merged_stride(&(old_start..old).collect::<Dims>())?;
            for axis in (new_start..new).rev() {
                strides[axis] = stride;
                stride *= shape[axis];
            }
        }
        Some(strides)
    }
}
