//! What can be wrong with a convolution or a pooling.

use crate::Algorithm;

/// Why a plan could not be made or run.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A count that must be positive is zero.
    #[error("the {0} must be at least 1")]
    Zero(&'static str),
    /// The groups do not divide the channels.
    #[error("{groups} groups do not divide {in_channels} input and {out_channels} output channels evenly")]
    #[allow(missing_docs)]
    Groups { groups: usize, in_channels: usize, out_channels: usize },
    /// Tensors do not describe a convolution.
    #[error(
        "expected f32[batch, height, width, channels] and f32[outputs, channels of a group, rows, columns], not {images} and {filter}"
    )]
    #[allow(missing_docs)]
    Operands { images: String, filter: String },
    /// The window is too large for the input.
    #[error("a window that spans {extent} values does not fit the padded {axis} of {padded}")]
    #[allow(missing_docs)]
    WindowTooLarge { axis: &'static str, extent: usize, padded: usize },
    /// A size is beyond what can be addressed.
    #[error("the {0} is too large")]
    TooLarge(&'static str),
    /// The system refused memory.
    #[error("out of memory: cannot allocate {0} bytes")]
    OutOfMemory(usize),
    /// A slice does not have the length that the geometry gives it.
    #[error("the {slice} has {found} values, expected {expected}")]
    #[allow(missing_docs)]
    Length { slice: &'static str, expected: usize, found: usize },
    /// The algorithm cannot compute this geometry.
    #[error("the {algorithm} algorithm needs {needs}")]
    #[allow(missing_docs)]
    Algorithm { algorithm: Algorithm, needs: &'static str },
    /// The filter was packed under another key than the plan's.
    #[error("the filter was packed for another shape, algorithm or SIMD level than the plan")]
    FilterMismatch,
    /// The convolutions cannot run as a chain.
    #[error("a chain of convolutions needs {0}")]
    Chain(&'static str),
}

pub(crate) fn check_len(slice: &'static str, expected: usize, found: usize) -> Result<(), Error> {
    if expected == found { Ok(()) } else { Err(Error::Length { slice, expected, found }) }
}

/// The number of `f32` values in an array of these sizes. Any product of some of the sizes is addressable too.
pub(crate) fn volume(what: &'static str, sizes: &[usize]) -> Result<usize, Error> {
    // Leaves room to round sizes up to whole tiles.
    const LIMIT: usize = usize::MAX >> (usize::BITS / 8 - 1);
    let bound = sizes.iter().try_fold(1usize, |product, &size| product.checked_mul(size.max(1)));
    bound.filter(|&bound| bound <= LIMIT).map(|_| sizes.iter().product()).ok_or(Error::TooLarge(what))
}
