//! Letting a caller give up on long loops, on whichever threads and pools they run.

use std::any::Any;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Multiply-adds between two questions to the caller: from a tenth of a millisecond to some tens.
const WORK_PER_QUESTION: usize = 1 << 22;

/// On a cache line of its own, since every worker reads it often.
#[derive(Default)]
#[repr(align(128))]
pub(crate) struct Verdict(AtomicBool);

struct Question<'a> {
    should_stop: &'a dyn Fn() -> bool,
    /// Kept for the end: the pool cannot unwind while it waits for its workers.
    panic: Cell<Option<Box<dyn Any + Send>>>,
}

/// A thread's part in an interruptible job. Workers have the verdict, and only the caller has the question.
#[derive(Clone, Copy)]
struct Watch {
    verdict: *const Verdict,
    question: *const Question<'static>,
    work: usize,
}

const UNWATCHED: Watch = Watch { verdict: ptr::null(), question: ptr::null(), work: 0 };

thread_local!(static WATCH: Cell<Watch> = const { Cell::new(UNWATCHED) });

#[inline]
fn under<R>(watch: Watch, job: impl FnOnce() -> R) -> R {
    struct Restore(Watch);

    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            WATCH.set(self.0);
        }
    }

    let _outer = Restore(WATCH.replace(watch));
    job()
}

/// Runs `job`, and gives `None` if `should_stop` cut it short. Whatever the job was writing is then unfinished.
///
/// Only the calling thread asks `should_stop`, from within [`is_interrupted`] or while it waits for a pool.
///
/// ```
/// use axlane_threads::{interruptible, is_interrupted};
///
/// let endless = || while !is_interrupted(1000) {};
/// assert_eq!(interruptible(&|| true, endless), None);
/// ```
#[inline]
pub fn interruptible<R>(should_stop: &dyn Fn() -> bool, job: impl FnOnce() -> R) -> Option<R> {
    let (verdict, question) = (Verdict::default(), Question { should_stop, panic: Cell::new(None) });
    let result = under(Watch { verdict: &verdict, question: ptr::from_ref(&question).cast(), work: 0 }, job);
    if let Some(payload) = question.panic.into_inner() {
        panic::resume_unwind(payload);
    }
    (!verdict.0.into_inner()).then_some(result)
}

/// Whether the [`interruptible`] job that this thread works for has been given up. Outside one, it never has.
///
/// A long loop calls this before each piece, with a rough count of the piece's multiply-adds.
#[inline]
pub fn is_interrupted(work: usize) -> bool {
    let watch = WATCH.get();
    // SAFETY: a watch is in place only while the job that owns its verdict runs.
    let Some(Verdict(stopped)) = (unsafe { watch.verdict.as_ref() }) else { return false };
    if !watch.question.is_null() && !stopped.load(Relaxed) {
        let work = watch.work.saturating_add(work);
        WATCH.set(Watch { work: if work < WORK_PER_QUESTION { work } else { 0 }, ..watch });
        if work >= WORK_PER_QUESTION {
            // SAFETY: the question lives as long as the verdict.
            stopped.store(unsafe { &*watch.question }.ask(), Relaxed);
        }
    }
    stopped.load(Relaxed)
}

impl Question<'_> {
    #[cold]
    fn ask(&self) -> bool {
        // The answer may come from a signal handler, whose own loops are no part of this job.
        under(UNWATCHED, || panic::catch_unwind(AssertUnwindSafe(self.should_stop))).unwrap_or_else(|payload| {
            self.panic.set(Some(payload));
            true
        })
    }
}

/// Calls `share` with the verdict of this thread's job, if it has one.
#[inline]
pub(crate) fn with_verdict(share: impl FnOnce(Option<&Verdict>)) {
    // SAFETY: the job that owns the verdict cannot end during this call.
    share(unsafe { WATCH.get().verdict.as_ref() });
}

/// Runs a worker's `tasks` as part of the caller's job.
#[inline]
pub(crate) fn follow(verdict: &Verdict, tasks: impl FnOnce()) {
    under(Watch { verdict, ..UNWATCHED }, tasks);
}
