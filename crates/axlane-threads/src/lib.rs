#![doc = include_str!("../README.md")]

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
pub use topology::{Topology, default_threads, usable_memory};
