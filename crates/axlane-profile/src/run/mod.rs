//! A fixed list of steps, timed over many runs and set against the machine's limits.

mod comparison;
mod limits;
mod profile;
mod recorder;
mod step;

pub use comparison::{Change, Comparison};
pub use limits::{Bound, Limits, Usage};
pub use profile::{Group, GroupBy, Profile};
pub use recorder::Recorder;
#[cfg(feature = "reports")]
pub(crate) use step::check_timings;
pub use step::{Step, Timing};
