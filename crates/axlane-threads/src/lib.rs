//! A fork-join thread pool for compute kernels.
//!
//! ```
//! use axlane_threads::{Pool, default_threads};
//!
//! let pool = Pool::new(default_threads())?;
//! let mut squares = vec![0; 10_000];
//! pool.for_each_chunk(&mut squares, 1000, |chunk, out| {
//!     for (i, square) in out.iter_mut().enumerate() {
//!         *square = (chunk * 1000 + i).pow(2);
//!     }
//! });
//! assert_eq!(squares[9_999], 99_980_001);
//! # Ok::<(), axlane_threads::Error>(())
//! ```
//!
//! - **The caller works too.** Each thread starts on the same contiguous share of the tasks in every call, so
//!   consecutive kernels find their rows in its cache. A thread that runs out steals from the far end of other shares,
//!   within its NUMA node first.
//! - **A call never waits for a worker to wake.** The caller can steal every task; it waits only for tasks that another
//!   thread has claimed.
//! - **Workers spin, then park.** They answer at once for a millisecond after a call, and use no CPU after that.
//! - **A call allocates nothing**, apart from the first parallel one, which starts the workers.
//! - **A caller can give up.** Inside [`interruptible`], tasks on any thread learn of it from [`is_interrupted`].
//! - **A pool survives `fork`** from outside its tasks: the child starts workers of its own.
//!
//! Which thread runs a task varies. For repeatable results, let the task's index alone decide what it computes.

mod cgroup;
mod crew;
mod interrupt;
#[cfg(test)]
mod machines;
mod os;
mod placement;
mod pool;
mod share;
mod shared_mut;
mod topology;

pub use interrupt::{interruptible, is_interrupted};
pub use pool::{Error, Pool};
pub use shared_mut::SharedMut;
pub use topology::{Topology, default_threads};
