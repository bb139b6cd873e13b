//! Run-time SIMD detection, dispatch and vector maths.
//!
//! A kernel is written once, generic over a [`Simd`] token, and [`Isa::dispatch`] runs it at a level that the CPU was
//! found to have. Tokens and vectors cannot be made any other way, so vector code is safe.
//!
//! ```
//! use axlane_simd::{Isa, Simd, SimdOp, Vector};
//!
//! struct Double<'a>(&'a mut [f32]);
//!
//! impl SimdOp for Double<'_> {
//!     type Output = ();
//!
//!     #[inline(always)]
//!     fn run<S: Simd>(self, simd: S) {
//!         for chunk in self.0.chunks_mut(S::LANES) {
//!             (simd.load_partial(chunk) * simd.splat(2.0)).store_partial(chunk);
//!         }
//!     }
//! }
//!
//! let mut values = [1.0, 2.0, 3.0];
//! Isa::best().dispatch(Double(&mut values));
//! assert_eq!(values, [2.0, 4.0, 6.0]);
//! ```
//!
//! # Inlining
//!
//! Only code that is inlined into the dispatched function is compiled with the level's instructions. Mark `run`, and
//! every function and closure that handles vectors, `#[inline(always)]`. Work handed to another thread dispatches again.

mod activation;
mod arch;
mod interleaved;
mod level;
pub mod math;
mod vector;

pub use activation::Activation;
pub use level::{Isa, Level, LevelError};
pub use vector::{Bits, Mask, Simd, SimdOp, Vector, prefetch, stream_fence};
