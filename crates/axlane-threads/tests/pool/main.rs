//! The pool through its public interface.

mod allocation;
mod interrupts;
mod loops;
mod panics;
#[cfg(target_os = "linux")]
mod process;

use std::sync::Barrier;

use axlane_threads::Pool;

/// Calls `f(thread)` on every thread of an unoccupied pool at once: held at the barrier, nobody can steal.
fn on_every_thread(pool: &Pool, f: impl Fn(usize) + Sync) {
    let all = Barrier::new(pool.threads());
    pool.for_each(pool.threads(), |thread| {
        all.wait();
        f(thread);
    });
}
