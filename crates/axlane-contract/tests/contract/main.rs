//! Every kernel against a plain reference, at every level.

mod blocks;
mod contraction;
mod gemm;
mod integer;
mod long_sums;
mod micro;
mod strassen;
mod strassen_bound;
mod support;
