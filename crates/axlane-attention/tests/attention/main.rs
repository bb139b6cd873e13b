//! Attention, its gradient and the loss, against plain loops at every SIMD level.

mod attention;
mod attention_backward;
mod cross_entropy;
#[allow(dead_code, reason = "the products' tests use the rest")]
#[path = "../../../axlane-contract/tests/contract/support.rs"]
mod support;
