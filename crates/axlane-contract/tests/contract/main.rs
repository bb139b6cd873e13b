//! Every kernel against a plain reference, at every level.

mod attention;
mod contraction;
mod gemm;
mod micro;
mod support;
