//! Floating-point operations in common layers.
//!
//! A multiply-add counts as two. The counts are those of the textbook formula, whatever algorithm runs, and leave out
//! biases. They saturate instead of overflowing.
//!
//! ```
//! use axlane_profile::flops;
//!
//! // The first convolution of ResNet.
//! assert_eq!(flops::conv(&[1, 64, 112, 112], &[64, 3, 7, 7]), 236_027_904);
//! ```

fn product(factors: &[usize]) -> u64 {
    factors.iter().fold(1, |product: u64, &factor| product.saturating_mul(factor as u64))
}

/// `batch` products of an `m` by `k` matrix and a `k` by `n` matrix.
pub fn matmul(batch: usize, m: usize, k: usize, n: usize) -> u64 {
    product(&[2, batch, m, k, n])
}

/// A fully connected layer applied to `rows` vectors.
pub fn linear(rows: usize, inputs: usize, outputs: usize) -> u64 {
    matmul(1, rows, inputs, outputs)
}

/// A convolution of any rank, grouped or not. `output` is the shape of its result, with the axes in any order, and
/// `weight` is `[output channels, input channels per group, kernel sizes...]`.
pub fn conv(output: &[usize], weight: &[usize]) -> u64 {
    product(output).saturating_mul(product(weight.get(1..).unwrap_or_default())).saturating_mul(2)
}

/// Both products of attention: queries by keys, and probabilities by values. `heads` counts the query heads of the whole
/// batch. The softmax is left out, and masked positions count like any other.
pub fn attention(heads: usize, queries: usize, keys: usize, key_size: usize, value_size: usize) -> u64 {
    matmul(heads, queries, key_size, keys).saturating_add(matmul(heads, queries, keys, value_size))
}

/// RMS normalisation: each element is squared, summed, divided by the root and multiplied by its weight.
pub fn rms_norm(rows: usize, width: usize) -> u64 {
    product(&[4, rows, width])
}

/// The SwiGLU feed-forward block: the gate, up and down projections, and for each hidden element an exponential, an
/// addition, a division and a multiplication.
pub fn swiglu(rows: usize, width: usize, hidden: usize) -> u64 {
    linear(rows, width, hidden).saturating_mul(3).saturating_add(product(&[4, rows, hidden]))
}
