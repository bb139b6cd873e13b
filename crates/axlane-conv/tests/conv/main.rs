//! Every kernel against the plain reference, at every SIMD level.

mod bound;
mod chain;
mod convolution;
mod integer;
mod planning;
mod pooling;
mod support;
mod winograd;
