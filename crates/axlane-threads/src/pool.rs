//! The public pool: thin generic loops over one dynamic core.

use std::fmt;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicU8};

use crate::crew::Crew;
use crate::placement::Placement;
use crate::share::{Body, MAX_TASKS};
use crate::{SharedMut, Topology, interrupt, os};

const MAX_THREADS: usize = 4096;
/// The smallest page of any supported system.
const PAGE: usize = 4096;

/// Why a pool could not be made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The thread count is zero or larger than any machine has use for.
    #[error("the thread count must be between 1 and {MAX_THREADS}, not {0}")]
    ThreadCount(usize),
}

/// A fixed set of threads, the caller among them, that runs loops in parallel.
///
/// Every loop returns when all its tasks are done. It runs inline, in order, when there is one task or one thread, when
/// it is called from one of the pool's own tasks, and when another thread's loop occupies the pool. Tasks must
/// therefore not wait for each other.
///
/// If a task panics, tasks that have not started may be skipped, and the panic resumes in the caller once no task is
/// running. The pool stays usable.
pub struct Pool {
    threads: usize,
    /// A leaked `Box`, or null before first use. It takes no lock, which a fork could leave held.
    crew: AtomicPtr<Arc<Crew>>,
}

impl Pool {
    /// A pool of `threads` threads, counting the caller. Workers start with the first parallel loop.
    ///
    /// # Errors
    /// If `threads` is 0 or above 4096.
    pub fn new(threads: usize) -> Result<Self, Error> {
        if !(1..=MAX_THREADS).contains(&threads) {
            return Err(Error::ThreadCount(threads));
        }
        Ok(Self { threads, crew: AtomicPtr::default() })
    }

    /// The pool that runs everything on the calling thread.
    pub fn serial() -> &'static Self {
        static SERIAL: Pool = Pool { threads: 1, crew: AtomicPtr::new(ptr::null_mut()) };
        &SERIAL
    }

    /// The number of threads, counting the caller.
    #[inline]
    pub fn threads(&self) -> usize {
        self.threads
    }

    /// The number of NUMA nodes that the threads are spread over: the fewest that have a core for each.
    pub fn numa_nodes(&self) -> usize {
        if self.threads == 1 { 1 } else { self.crew().placement().nodes() }
    }

    /// Calls `f(task)` once for each task in `0..tasks`.
    #[inline]
    pub fn for_each(&self, tasks: usize, f: impl Fn(usize) + Sync) {
        self.run(tasks, &move |_, tasks| tasks.for_each(&f));
    }

    /// Calls `f(task, scratch)` once for each task, lending each thread its own `per_thread` elements of `scratch`.
    /// They hold whatever that thread's previous task left there.
    ///
    /// # Panics
    /// If `scratch` has fewer than `threads() * per_thread` elements.
    #[inline]
    #[track_caller]
    pub fn for_each_with<T: Send>(
        &self,
        tasks: usize,
        scratch: &mut [T],
        per_thread: usize,
        f: impl Fn(usize, &mut [T]) + Sync,
    ) {
        self.check_scratch(scratch.len(), per_thread);
        let scratch = SharedMut::new(scratch);
        self.run(tasks, &move |thread, tasks| {
            // SAFETY: within one call, a thread index belongs to one thread, which runs one batch at a time.
            let scratch = unsafe { scratch.slice(thread * per_thread..(thread + 1) * per_thread) };
            tasks.for_each(|task| f(task, scratch));
        });
    }

    /// Calls `f(index, piece)` for each piece of `data.chunks_mut(chunk)`.
    ///
    /// # Panics
    /// If `chunk` is 0 and `data` is not empty.
    #[inline]
    #[track_caller]
    pub fn for_each_chunk<T: Send>(&self, data: &mut [T], chunk: usize, f: impl Fn(usize, &mut [T]) + Sync) {
        self.for_each_chunk_with(data, chunk, &mut [(); 0], 0, move |index, piece, _| f(index, piece));
    }

    /// Calls `f(index, piece, scratch)` for each piece of `data.chunks_mut(chunk)`, with scratch as in
    /// [`for_each_with`](Self::for_each_with).
    ///
    /// # Panics
    /// If `chunk` is 0 and `data` is not empty, or `scratch` has fewer than `threads() * per_thread` elements.
    #[inline]
    #[track_caller]
    pub fn for_each_chunk_with<T: Send, S: Send>(
        &self,
        data: &mut [T],
        chunk: usize,
        scratch: &mut [S],
        per_thread: usize,
        f: impl Fn(usize, &mut [T], &mut [S]) + Sync,
    ) {
        let data = SharedMut::new(data);
        self.for_each_with(count_chunks(data.len(), chunk), scratch, per_thread, move |index, scratch| {
            let start = index * chunk;
            // SAFETY: chunks are disjoint, and each index is given to one task.
            f(index, unsafe { data.slice(start..start + chunk.min(data.len() - start)) }, scratch);
        });
    }

    /// Faults in the pages of `memory` in parallel, leaving its contents as they are.
    ///
    /// The system puts a page on the NUMA node of the thread that first writes it. Each thread starts on the part that
    /// [`for_each_chunk`](Self::for_each_chunk) would give it, so most pages end up beside the thread that uses them.
    pub fn first_touch(&self, memory: &mut [u8]) {
        let touch = |byte: &mut u8| {
            // SAFETY: the byte is borrowed exclusively, and `AtomicU8` has the layout of `u8`.
            let byte = unsafe { AtomicU8::from_ptr(byte) };
            // One write fault, where a load and a store would fault twice. A fresh page holds zeros.
            let _ = byte.compare_exchange(0, 0, Relaxed, Relaxed);
        };
        self.for_each_chunk(memory, PAGE, |_, page| touch(&mut page[0]));
        // Unaligned memory ends on a page in which no chunk starts.
        memory.last_mut().map(touch);
    }

    #[track_caller]
    fn check_scratch(&self, len: usize, per_thread: usize) {
        let threads = self.threads;
        assert!(
            threads.checked_mul(per_thread).is_some_and(|needed| needed <= len),
            "{threads} threads need {per_thread} elements of scratch each, but there are {len} in all"
        );
    }

    fn run(&self, tasks: usize, body: &Body<'_>) {
        if tasks <= 1 || self.threads == 1 {
            body(0, 0..tasks);
        } else if tasks <= MAX_TASKS {
            interrupt::with_verdict(|verdict| match verdict {
                None => self.crew().run(tasks, body),
                Some(verdict) => self.crew().run(tasks, &move |thread, tasks| match thread {
                    0 => body(0, tasks),
                    _ => interrupt::follow(verdict, || body(thread, tasks)),
                }),
            });
        } else {
            for first in (0..tasks).step_by(MAX_TASKS) {
                self.run(MAX_TASKS.min(tasks - first), &|thread, run| body(thread, first + run.start..first + run.end));
            }
        }
    }

    fn crew(&self) -> &Arc<Crew> {
        loop {
            let current = self.crew.load(Acquire);
            // SAFETY: a published box is freed only when the pool is dropped.
            match unsafe { current.as_ref() } {
                Some(crew) if crew.is_in_this_process() => return crew,
                _ => self.replace_crew(current, Placement::new(&Topology::cached(), self.threads, os::current_cpu())),
            }
        }
    }

    /// Leaks `stale`: after a fork, its locks and thread handles cannot be used or destroyed.
    #[cold]
    fn replace_crew(&self, stale: *mut Arc<Crew>, placement: Placement) {
        let fresh = Box::into_raw(Box::new(Arc::new(Crew::new(placement))));
        if self.crew.compare_exchange(stale, fresh, AcqRel, Acquire).is_err() {
            // SAFETY: another thread was first, so ours was never published.
            drop(unsafe { Box::from_raw(fresh) });
        }
    }
}

#[inline]
#[track_caller]
fn count_chunks(len: usize, chunk: usize) -> usize {
    assert!(chunk > 0 || len == 0, "cannot divide {len} elements into chunks of 0");
    len.div_ceil(chunk.max(1))
}

impl Drop for Pool {
    fn drop(&mut self) {
        let crew = *self.crew.get_mut();
        // SAFETY: the pointer is null or a leaked box.
        if unsafe { crew.as_ref() }.is_some_and(|crew| crew.is_in_this_process()) {
            // SAFETY: no borrow of the pool is left, and so none of the box.
            unsafe { Box::from_raw(crew) }.dismiss();
        }
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("threads", &self.threads).finish_non_exhaustive()
    }
}

#[cfg(all(test, target_pointer_width = "64"))]
mod tests {
    use super::*;

    #[test]
    fn more_tasks_than_a_share_can_count_are_covered_once() {
        let (tasks, runs) = (2 * MAX_TASKS + 5, std::sync::Mutex::new(Vec::new()));
        Pool::new(2).unwrap().run(tasks, &|_, run| runs.lock().unwrap().push(run));
        let mut runs = runs.into_inner().unwrap();
        runs.sort_by_key(|run| run.start);
        assert_eq!(runs.iter().try_fold(0, |next, run| (run.start == next).then_some(run.end)), Some(tasks));
    }
}
