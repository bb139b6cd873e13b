//! Every kernel against a plain reference, at every level.

mod gemm;
mod micro;
mod support;
