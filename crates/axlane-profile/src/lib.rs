#![doc = include_str!("../README.md")]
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
