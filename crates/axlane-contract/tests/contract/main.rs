//! Every kernel against a plain reference, at every level.

mod attention;
mod contraction;
mod gemm;
mod integer;
mod micro;
mod support;
