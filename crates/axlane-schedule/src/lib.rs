//! Declare a sum of products, schedule its loops, and run them on SIMD microkernels.
//!
//! ```
//! use axlane_schedule::{Compute, Schedule};
//! use axlane_schedule::simd::Isa;
//! use axlane_schedule::threads::Pool;
//!
//! let matmul = Compute::new("c[i, j] = sum over k of a[i, k] * b[k, j]", &[("a", &[50, 30]), ("b", &[30, 40])], &[])?;
//! let schedule = Schedule::new()
//!     .tile(["i", "j"], [6, 16])
//!     .reorder(&["k", "i.inner", "j.inner"])
//!     .unroll("i.inner")
//!     .vectorize("j.inner")
//!     .accumulate("k")
//!     .pack("b")
//!     .parallel("i.outer");
//! let nest = schedule.lower(&matmul, Isa::best())?;
//! println!("{nest}");
//!
//! let (a, b, mut c) = ([1.0; 50 * 30], [2.0; 30 * 40], [0.0; 50 * 40]);
//! nest.run(&Pool::new(2)?, &[&a, &b], &mut c)?;
//! assert_eq!(c, [60.0; 50 * 40]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Nest`] is both what prints and what runs. Its outer loops are walked, and its innermost loops are compiled code:
//! strided loops, or for a register tile the microkernels of `axlane-contract`. The thread count changes no bit of a result.

mod compute;
#[cfg(feature = "conv")]
pub mod conv;
mod error;
mod formula;
mod leaves;
mod loops;
mod lower;
mod nest;
mod print;
mod schedule;
mod timing;
mod walk;

pub use axlane_simd as simd;
pub use axlane_threads as threads;
pub use compute::Compute;
pub use error::Error;
pub use nest::Nest;
pub use schedule::Schedule;
pub use timing::Timing;
