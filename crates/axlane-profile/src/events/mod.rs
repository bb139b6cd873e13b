//! Named, nested events from any thread.

#[allow(unsafe_code)]
mod allocator;
mod profiler;
mod trace;

pub use allocator::CountingAllocator;
pub use profiler::{OpenEvent, Profiler, Scope};
pub use trace::{Event, Totals, Trace};
