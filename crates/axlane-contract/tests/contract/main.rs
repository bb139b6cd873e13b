//! Every kernel against a plain reference, at every level.

mod attention;
mod attention_backward;
mod contraction;
mod cross_entropy;
mod gemm;
mod integer;
mod micro;
mod strassen;
mod support;
