//! Why a kernel could not be planned.

use axlane_tensor::DType;

/// Why a kernel could not be planned.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The kernel has no form for this element type.
    #[error("{kernel} takes {expected}, not {dtype}")]
    ElementType {
        /// The kernel.
        kernel: &'static str,
        /// The types that it takes.
        expected: &'static str,
        /// The type that it was given.
        dtype: DType,
    },
    /// Two sizes of an axis differ, and neither is 1.
    #[error("the shapes {0:?} do not broadcast")]
    Broadcast(Vec<Vec<usize>>),
    /// A copy was asked for elements of an unusual size.
    #[error("a copy takes elements of 1, 2, 4 or 8 bytes, not {0}")]
    ElementSize(usize),
    /// There is not one stride for each axis.
    #[error("expected a stride for each of {rank} axes, but there are {strides}")]
    StrideCount {
        /// The number of axes.
        rank: usize,
        /// The number of strides.
        strides: usize,
    },
    /// A size or an offset does not fit in memory.
    #[error("shape {0:?} with its strides is too large to address")]
    TooLarge(Vec<usize>),
    /// Negative strides lead to before the first element.
    #[error("negative strides reach {0} elements before the start of the slice")]
    BeforeStart(usize),
    /// The axes of a copy's target do not nest, so two elements might share a place.
    #[error("the target's axes overlap: shape {shape:?} has strides {strides:?}")]
    Overlap {
        /// The shape of the copy.
        shape: Vec<usize>,
        /// The strides of its target.
        strides: Vec<isize>,
    },
    /// An axis to reduce does not exist, or is named twice.
    #[error("axis {axis} is repeated or out of range for {rank} axes")]
    Axis {
        /// The axis.
        axis: usize,
        /// The number of axes.
        rank: usize,
    },
    /// A rotary embedding's rows cannot be halved.
    #[error("a rotary embedding needs a last axis of even size, but the shape is {0:?}")]
    OddRow(Vec<usize>),
    /// An expression reads an input that the map lacks.
    #[error("the expression reads input {index}, but the map has {inputs}")]
    MissingInput {
        /// The input that is read.
        index: usize,
        /// The number of inputs.
        inputs: usize,
    },
    /// A value belongs to another expression.
    #[error("the expression uses a value that it did not make")]
    ForeignValue,
    /// An expression exceeds one of [`Map`](crate::Map)'s limits.
    #[error("a map takes at most {limit} {what}, not {count}")]
    MapLimit {
        /// What there are too many of.
        what: &'static str,
        /// How many are allowed.
        limit: usize,
        /// How many there are.
        count: usize,
    },
}
