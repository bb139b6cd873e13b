//! Every kernel against a plain reference, at every level.

mod attention;
mod attention_backward;
mod blocks;
mod contraction;
mod cross_entropy;
mod gemm;
mod integer;
mod long_sums;
mod micro;
mod strassen;
mod strassen_bound;
mod support;
