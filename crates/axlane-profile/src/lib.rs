//! Finds where a program's time and memory go.
//!
//! ```
//! use axlane_profile::{Profiler, flops};
//!
//! let profiler = Profiler::new();
//! for layer in 0..2 {
//!     let _layer = profiler.scope(format_args!("layers.{layer}"));
//!     profiler.record("projection", || {
//!         profiler.add_flops(flops::linear(16, 384, 384));
//!         // The work goes here.
//!     });
//! }
//! let trace = profiler.take_trace();
//! assert_eq!(trace.totals("projection").count, 2);
//! assert_eq!(trace.by_layer().len(), 2);
//! # #[cfg(feature = "reports")]
//! println!("{trace}");
//! ```
//!
//! There are two instruments:
//!
//! - A [`Profiler`] records named, nested events from any thread into a [`Trace`].
//! - A [`Recorder`] times a fixed list of [`Step`]s over many runs, at almost no cost, and gives a [`Profile`] that sets
//!   each step against the machine's [`Limits`].
//!
//! The default `reports` feature adds terminal tables, JSON, Chrome traces and an HTML page.

// The counting allocator is the one exception.
#![deny(unsafe_code)]

mod error;
mod events;
pub mod flops;
mod layer;
#[cfg(feature = "reports")]
mod report;
mod run;
mod statistics;

pub use error::Error;
pub use events::{CountingAllocator, Event, OpenEvent, Profiler, Scope, Totals, Trace};
pub use run::{Bound, Change, Comparison, Group, GroupBy, Limits, Profile, Recorder, Step, Timing, Usage};
pub use statistics::Statistics;
