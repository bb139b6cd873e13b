//! Deciding whether threads pay, and running tasks on them.

use axlane_threads::Pool;

use crate::layout::check_len;

/// Vector multiply-adds that a thread must have to itself to repay a fork and join: a few microseconds' worth.
const WORK_PER_THREAD: usize = 12_000;
/// The most work in a task that can be interrupted only before it starts: a few milliseconds' worth.
pub const LONGEST_TASK: usize = 1 << 23;

/// How many of `threads` threads a job of `work` vector operations should run on: all of them, or one.
pub fn useful_threads(work: usize, threads: usize) -> usize {
    if work >= 2 * WORK_PER_THREAD { threads.max(1) } else { 1 }
}

/// How many tasks to cut such a job into: enough to even out a stalled thread, but none of them tiny.
pub fn useful_tasks(work: usize, threads: usize) -> usize {
    if threads <= 1 { 1 } else { (work / WORK_PER_THREAD / threads).clamp(1, 12) * threads }
}

/// Runs `tasks` tasks, lending each `per_thread` values of scratch. A plan for one thread stays on the caller's.
#[inline]
#[track_caller]
pub fn run_tasks(
    pool: &Pool,
    threads: usize,
    tasks: usize,
    scratch: &mut [f32],
    per_thread: usize,
    task: &(dyn Fn(usize, &mut [f32]) + Sync),
) {
    if threads == 1 {
        check_len("the scratch", scratch.len(), per_thread);
        (0..tasks).for_each(|index| task(index, &mut scratch[..per_thread]));
    } else {
        pool.for_each_with(tasks, scratch, per_thread, task);
    }
}
