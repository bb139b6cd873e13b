//! One thread's share of a call's tasks, claimed from the front by its owner and from the back by thieves.

use std::cell::UnsafeCell;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

/// A call's work: given the index of the thread it runs on, it performs a run of tasks.
pub(crate) type Body<'a> = dyn Fn(usize, Range<usize>) + Sync + 'a;

/// Both ends of a share fit one atomic word.
pub(crate) const MAX_TASKS: usize = u32::MAX as usize;

/// A claim takes this fraction of what is left, or one task: tiny tasks share the cost of the atomic operation, while
/// little is lost to a thread that stalls.
const CLAIM_DIVISOR: u64 = 16;

/// The tasks with which `thread` starts. Rounding up gives the caller, thread 0, a task however few there are.
pub(crate) fn initial_tasks(thread: usize, threads: usize, tasks: usize) -> Range<usize> {
    let bound = |thread: usize| (thread as u64 * tasks as u64).div_ceil(threads as u64) as usize;
    bound(thread)..bound(thread + 1)
}

#[derive(Clone, Copy)]
pub(crate) enum End {
    Front,
    Back,
}

/// All that a worker needs to start, on one cache line (128 bytes, since some CPUs fetch lines in pairs).
#[repr(align(128))]
pub(crate) struct Share {
    /// The unclaimed tasks: the first in the low half, one past the last in the high half.
    unclaimed: AtomicU64,
    /// Counts posts, so that a worker notices a call even when its tasks were stolen.
    posts: AtomicU32,
    body: UnsafeCell<&'static Body<'static>>,
}

// SAFETY: `body` is written only while no task is unclaimed or running (see `post`), and read only after a claim.
unsafe impl Sync for Share {}

impl Share {
    pub(crate) fn new() -> Self {
        Self { unclaimed: AtomicU64::new(0), posts: AtomicU32::new(0), body: UnsafeCell::new(&|_, _| {}) }
    }

    pub(crate) fn posts(&self) -> u32 {
        self.posts.load(Acquire)
    }

    /// Offers `tasks`, which must end at or below [`MAX_TASKS`]. `call` differs from that of the previous post.
    ///
    /// # Safety
    /// Every task posted before must have been claimed and finished, and no other thread may be posting. `body` must
    /// stay alive until all of `tasks` are finished.
    pub(crate) unsafe fn post(&self, call: u32, tasks: Range<usize>, body: &Body<'_>) {
        // SAFETY: nobody holds a claim, so nobody reads the cell; the caller keeps `body` alive for those who will.
        unsafe { *self.body.get() = std::mem::transmute::<&Body<'_>, &'static Body<'static>>(body) };
        self.unclaimed.store((tasks.end as u64) << 32 | tasks.start as u64, Release);
        self.posts.store(call, Release);
    }

    /// Takes some tasks, with a body that is valid until they are reported finished.
    ///
    /// A thread that stalls between the load and the exchange may succeed against a later call that has the same bounds.
    /// That is a proper claim on the later call, because the body is read afterwards.
    pub(crate) fn claim(&self, end: End) -> Option<(Range<usize>, *const Body<'static>)> {
        let mut seen = self.unclaimed.load(Relaxed);
        loop {
            let (front, back) = (seen & u64::from(u32::MAX), seen >> 32);
            if front == back {
                return None;
            }
            let count = ((back - front) / CLAIM_DIVISOR).max(1);
            let (first, rest) = match end {
                End::Front => (front, seen + count),
                End::Back => (back - count, seen - (count << 32)),
            };
            match self.unclaimed.compare_exchange_weak(seen, rest, Acquire, Relaxed) {
                Ok(_) => {
                    // SAFETY: the claim acquired the post's write, and no post follows until these tasks are finished.
                    let body = unsafe { *self.body.get() };
                    return Some((first as usize..(first + count) as usize, body));
                }
                Err(now) => seen = now,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn shares_tile_the_tasks_evenly(threads in 1..70usize, tasks in prop_oneof![1..300usize, Just(MAX_TASKS)]) {
            let mut next = 0;
            for thread in 0..threads {
                let share = initial_tasks(thread, threads, tasks);
                prop_assert_eq!(share.start, next);
                prop_assert!((tasks / threads..=tasks.div_ceil(threads)).contains(&share.len()));
                next = share.end;
            }
            prop_assert_eq!(next, tasks);
            prop_assert!(!initial_tasks(0, threads, tasks).is_empty());
        }

        #[test]
        fn owner_and_thief_meet_without_gap_or_overlap(len in 0..500usize, turns: u64) {
            let (share, mut left) = (Share::new(), MAX_TASKS - len..MAX_TASKS);
            // SAFETY: the share is new and the body is a constant.
            unsafe { share.post(1, left.clone(), &|_, _| {}) };
            for turn in 0.. {
                let end = if turns.rotate_left(turn) & 1 == 0 { End::Front } else { End::Back };
                let Some((tasks, _)) = share.claim(end) else { break };
                match end {
                    End::Front => prop_assert_eq!(std::mem::replace(&mut left.start, tasks.end), tasks.start),
                    End::Back => prop_assert_eq!(std::mem::replace(&mut left.end, tasks.start), tasks.end),
                }
            }
            prop_assert_eq!(left.start, left.end);
        }
    }
}
