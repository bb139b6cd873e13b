//! The workers of a pool in one process, and the fork-join protocol between them and the caller.
//!
//! The caller posts a [`Share`] to each thread and waits until every *task* is accounted for. Workers never check in or
//! out, so one that is asleep, descheduled or was never started holds nobody up.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, fence};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use crate::placement::Placement;
use crate::share::{Body, End, Share, initial_tasks};
use crate::{is_interrupted, os};

/// Long enough to bridge the serial steps of a model, since waking a parked thread takes tens of microseconds.
const SPIN: Duration = Duration::from_millis(1);
/// A spinning thread offers its core this often, in case the thread it waits for is queued behind it.
const YIELD_EVERY: Duration = Duration::from_micros(25);
const POLLS_PER_CLOCK_READ: u32 = 64;
/// A caller that waits for a long task looks this often whether it should give up.
const NAP: Duration = Duration::from_millis(10);

/// Keeps a value that is often written off its neighbours' cache lines.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

#[derive(Default)]
struct Turn {
    /// Held by the one thread whose call occupies the crew.
    taken: AtomicBool,
    calls: AtomicU32,
}

pub(crate) struct Crew {
    forks: usize,
    placement: Placement,
    shares: Box<[Share]>,
    /// Apart from the shares, so that checking for sleepers does not take back a line that a worker is using.
    parked: Box<[AtomicBool]>,
    /// Indexed by thread. The caller has no handle, nor has a worker that the system refused to start.
    workers: OnceLock<Vec<Option<Thread>>>,
    turn: Padded<Turn>,
    /// Tasks that workers have finished in all calls so far, wrapping.
    finished: Padded<AtomicUsize>,
    caller_parked: AtomicBool,
    caller_lock: Mutex<()>,
    caller_wake: Condvar,
    panicked: AtomicBool,
    panics: Mutex<Vec<Box<dyn Any + Send>>>,
    dismissed: AtomicBool,
}

impl Crew {
    /// Starts no thread.
    pub(crate) fn new(placement: Placement) -> Self {
        let threads = placement.threads();
        Self {
            forks: os::watch_forks(),
            placement,
            shares: (0..threads).map(|_| Share::new()).collect(),
            parked: (0..threads).map(|_| AtomicBool::new(false)).collect(),
            workers: OnceLock::new(),
            turn: Padded::default(),
            finished: Padded::default(),
            caller_parked: AtomicBool::new(false),
            caller_lock: Mutex::default(),
            caller_wake: Condvar::new(),
            panicked: AtomicBool::new(false),
            panics: Mutex::default(),
            dismissed: AtomicBool::new(false),
        }
    }

    /// False in a forked child, where the workers are gone and any lock may be held for ever.
    pub(crate) fn is_in_this_process(&self) -> bool {
        self.forks == os::forks()
    }

    pub(crate) fn placement(&self) -> &Placement {
        &self.placement
    }

    /// Runs `body` over `0..tasks`, at most [`MAX_TASKS`](crate::share::MAX_TASKS), inline if the crew is occupied.
    pub(crate) fn run(self: &Arc<Self>, tasks: usize, body: &Body<'_>) {
        let turn = &self.turn.0;
        if turn.taken.load(Relaxed) || turn.taken.swap(true, Acquire) {
            return body(0, 0..tasks);
        }
        let workers = self.workers.get_or_init(|| self.start_workers());
        let call = turn.calls.load(Relaxed).wrapping_add(1);
        turn.calls.store(call, Relaxed);
        let finished_before = self.finished.0.load(Relaxed);

        let share_of = |thread| initial_tasks(thread, self.shares.len(), tasks);
        for (thread, share) in self.shares.iter().enumerate() {
            let tasks = share_of(thread);
            if !tasks.is_empty() {
                // SAFETY: we hold the turn, which the previous call gave up only when all its tasks were finished.
                // Nothing below unwinds or returns before `await_workers` has seen the same of ours.
                unsafe { share.post(call, tasks, body) };
            }
        }
        // Pairs with the fence in `await_post`: either the worker sees the post, or we see that it is parking.
        fence(SeqCst);
        for (thread, parked) in self.parked.iter().enumerate() {
            if parked.load(Relaxed) && !share_of(thread).is_empty() && parked.swap(false, Relaxed) {
                workers[thread].iter().for_each(Thread::unpark);
            }
        }

        let mut ran = self.drain(0, 0, End::Front);
        for victim in self.placement.victims(0) {
            ran += self.drain(0, victim, End::Back);
        }
        self.await_workers(finished_before.wrapping_add(tasks - ran));

        let panics = self.panicked.load(Relaxed).then(|| {
            self.panicked.store(false, Relaxed);
            std::mem::take(&mut *lock(&self.panics))
        });
        turn.taken.store(false, Release);
        if let Some(first) = panics.and_then(|panics| panics.into_iter().next()) {
            panic::resume_unwind(first);
        }
    }

    /// Tells the workers to end. Like a call, it does not wait for them to wake.
    pub(crate) fn dismiss(&self) {
        self.dismissed.store(true, Release);
        self.workers.get().into_iter().flatten().flatten().for_each(Thread::unpark);
    }

    #[cold]
    fn start_workers(self: &Arc<Self>) -> Vec<Option<Thread>> {
        let start = |thread: usize| {
            let crew = Arc::clone(self);
            let worker = thread::Builder::new().name(format!("axlane-{thread}")).spawn(move || crew.work(thread));
            // If the system refuses a thread, the others steal its share.
            worker.ok().map(|handle| handle.thread().clone())
        };
        std::iter::once(None).chain((1..self.shares.len()).map(start)).collect()
    }

    fn work(&self, thread: usize) {
        if let Some(cpus) = self.placement.cpus(thread) {
            os::keep_on(cpus);
        }
        let mut seen = 0;
        while let Some(call) = self.await_post(thread, seen) {
            seen = call;
            self.report(self.drain(thread, thread, End::Front));
            for victim in self.placement.victims(thread) {
                self.report(self.drain(thread, victim, End::Back));
            }
        }
    }

    /// Runs what can be claimed of `owner`'s share on `thread`, and counts those tasks. After a panic they are counted
    /// without being run.
    fn drain(&self, thread: usize, owner: usize, end: End) -> usize {
        let mut claimed = 0;
        while let Some((tasks, body)) = self.shares[owner].claim(end) {
            claimed += tasks.len();
            if self.panicked.load(Relaxed) {
                continue;
            }
            // SAFETY: the call that posted these tasks cannot return before our count of them reaches it.
            let body = unsafe { &*body };
            if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(|| body(thread, tasks))) {
                lock(&self.panics).push(payload);
                self.panicked.store(true, Relaxed);
            }
        }
        claimed
    }

    fn report(&self, tasks: usize) {
        if tasks == 0 {
            return;
        }
        self.finished.0.fetch_add(tasks, SeqCst);
        if self.caller_parked.load(SeqCst) {
            drop(lock(&self.caller_lock));
            self.caller_wake.notify_one();
        }
    }

    /// The number of the next call that gives `thread` a share, or `None` once the crew is dismissed.
    fn await_post(&self, thread: usize, seen: u32) -> Option<u32> {
        let share = &self.shares[thread];
        let ready = || share.posts() != seen || self.dismissed.load(Acquire);
        if !spin_until(ready) {
            loop {
                self.parked[thread].store(true, Relaxed);
                fence(SeqCst);
                if ready() {
                    break;
                }
                thread::park();
            }
            self.parked[thread].store(false, Relaxed);
        }
        (!self.dismissed.load(Acquire)).then(|| share.posts())
    }

    fn await_workers(&self, finished: usize) {
        let ready = || self.finished.0.load(SeqCst) == finished;
        if !spin_until(ready) {
            self.caller_parked.store(true, SeqCst);
            while !ready() {
                drop(self.caller_wake.wait_timeout_while(lock(&self.caller_lock), NAP, |()| !ready()));
                is_interrupted(usize::MAX);
            }
            self.caller_parked.store(false, Relaxed);
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether `ready` came true within [`SPIN`].
fn spin_until(ready: impl Fn() -> bool) -> bool {
    let mut start = None;
    let mut next_yield = YIELD_EVERY;
    loop {
        for _ in 0..POLLS_PER_CLOCK_READ {
            if ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        let now = Instant::now();
        let waited = now - *start.get_or_insert(now);
        if waited >= SPIN {
            return false;
        }
        if waited >= next_yield {
            thread::yield_now();
            next_yield = waited + YIELD_EVERY;
        }
    }
}
