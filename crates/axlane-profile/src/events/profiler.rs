//! Recording events.

use std::collections::VecDeque;
use std::fmt::Display;
use std::marker::PhantomData;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::allocator::{TALLY, Tally};
use super::{CountingAllocator, Event, Trace};

const DEFAULT_CAPACITY: usize = 65_536;
/// Bounds the memory of a program that begins events and never ends them.
const MAX_OPEN: usize = 4096;

/// Unique across profilers, so that ending another profiler's event ends nothing.
static NEXT_EVENT: AtomicU64 = AtomicU64::new(0);
static NEXT_THREAD: AtomicU64 = AtomicU64::new(1);
thread_local!(static THREAD: u64 = NEXT_THREAD.fetch_add(1, Relaxed));

/// Records events from any thread. An event begun while another is open on the same thread is nested in it.
///
/// ```
/// let profiler = axlane_profile::Profiler::new();
/// {
///     let _guard = profiler.scope("by guard");
///     profiler.record("by closure", || profiler.annotate("rows", 16));
/// }
/// let event = profiler.begin("by begin and end");
/// profiler.end(event);
/// assert_eq!(profiler.take_trace().events().len(), 3);
/// ```
#[derive(Debug)]
pub struct Profiler {
    enabled: AtomicBool,
    capacity: usize,
    allocator: Option<&'static CountingAllocator>,
    epoch: Instant,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// In the order they began.
    open: Vec<Entry>,
    /// In the order they ended, so a parent is never dropped before its children.
    ended: VecDeque<Entry>,
    /// The first start and last end, dropped events included.
    span: Option<(Duration, Duration)>,
    dropped: u64,
    flops: u64,
    tokens: u64,
    noted_live: u64,
    noted_peak: u64,
}

#[derive(Debug)]
struct Entry {
    id: u64,
    parent: Option<u64>,
    heap_at_start: Tally,
    event: Event,
}

/// An event that has begun. It stays on its thread, and [`Profiler::end`] ends it.
#[derive(Debug)]
#[must_use = "the event stays open until it is passed to `Profiler::end`"]
pub struct OpenEvent {
    id: Option<u64>,
    this_thread: PhantomData<*const ()>,
}

/// Ends its event when dropped, also in a panic.
#[derive(Debug)]
#[must_use = "the event ends as soon as the guard is dropped"]
pub struct Scope<'a> {
    profiler: &'a Profiler,
    event: OpenEvent,
}

impl Drop for Scope<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(id) = self.event.id {
            self.profiler.close(id);
        }
    }
}

impl Default for Profiler {
    fn default() -> Self {
        Self::new()
    }
}

impl Profiler {
    /// A profiler that is switched on and keeps the latest 65,536 events.
    pub fn new() -> Self {
        let (enabled, state) = (AtomicBool::new(true), Mutex::default());
        Self { enabled, capacity: DEFAULT_CAPACITY, allocator: None, epoch: Instant::now(), state }
    }

    /// Keeps the latest `events` events instead.
    #[must_use]
    pub fn with_capacity(self, events: usize) -> Self {
        Self { capacity: events, ..self }
    }

    /// Takes memory figures from the program's global allocator, in place of
    /// [`note_allocated`](Self::note_allocated) and [`note_freed`](Self::note_freed).
    ///
    /// The allocator has one high-water mark, which this call and each [`take_trace`](Self::take_trace) restart. For
    /// true peaks, give it to one profiler at a time.
    #[must_use]
    pub fn with_allocator(self, allocator: &'static CountingAllocator) -> Self {
        allocator.take_peak();
        Self { allocator: Some(allocator), ..self }
    }

    /// Switches recording on or off. Events that are open still end as usual.
    pub fn set_enabled(&self, enabled: bool) {
        self.enabled.store(enabled, Relaxed);
    }

    /// Whether recording is on.
    #[inline]
    pub fn is_enabled(&self) -> bool {
        self.enabled.load(Relaxed)
    }

    /// Begins an event that ends with the guard. Pass `format_args!` to have a name built only when recording is on.
    #[inline]
    pub fn scope(&self, name: impl Display) -> Scope<'_> {
        Scope { profiler: self, event: self.begin(name) }
    }

    /// Runs `work` as an event, and returns its result.
    #[inline]
    pub fn record<R>(&self, name: impl Display, work: impl FnOnce() -> R) -> R {
        let _scope = self.scope(name);
        work()
    }

    /// Begins an event.
    #[inline]
    pub fn begin(&self, name: impl Display) -> OpenEvent {
        OpenEvent { id: if self.is_enabled() { self.open(&name) } else { None }, this_thread: PhantomData }
    }

    /// Ends an event, and with it any that are still open inside it.
    #[inline]
    pub fn end(&self, event: OpenEvent) {
        drop(Scope { profiler: self, event });
    }

    /// Counts floating-point operations for the trace, and for every event that is open on this thread.
    #[inline]
    pub fn add_flops(&self, flops: u64) {
        if self.is_enabled() {
            let mut state = self.state();
            add(&mut state.flops, flops);
            state.open_here().for_each(|entry| add(&mut entry.event.flops, flops));
        }
    }

    /// Counts tokens for the trace, from which [`Statistics`](crate::Statistics) gives tokens per second.
    pub fn add_tokens(&self, tokens: u64) {
        if self.is_enabled() {
            add(&mut self.state().tokens, tokens);
        }
    }

    /// Sets `key` in the metadata of the innermost event that is open on this thread.
    #[inline]
    pub fn annotate(&self, key: &str, value: impl Display) {
        if self.is_enabled() {
            uncounted(|| {
                let value = value.to_string();
                if let Some(entry) = self.state().open_here().next_back() {
                    entry.event.metadata.insert(key.to_owned(), value);
                }
            });
        }
    }

    /// Reports that an arena or pool handed out `bytes`. The live total is followed even while recording is off.
    pub fn note_allocated(&self, bytes: u64) {
        let mut state = self.state();
        add(&mut state.noted_live, bytes);
        state.noted_peak = state.noted_peak.max(state.noted_live);
        state.open_here().for_each(|entry| add(&mut entry.event.allocated, bytes));
    }

    /// Reports that an arena or pool took back `bytes`.
    pub fn note_freed(&self, bytes: u64) {
        let mut state = self.state();
        state.noted_live = state.noted_live.saturating_sub(bytes);
        state.open_here().for_each(|entry| add(&mut entry.event.freed, bytes));
    }

    /// Removes and returns what was recorded since the last call. Open events go into the trace in which they end.
    pub fn take_trace(&self) -> Trace {
        let (taken, heap_peak) = {
            let mut state = self.state();
            let (open, live) = (std::mem::take(&mut state.open), state.noted_live);
            let next = State { open, noted_live: live, noted_peak: live, ..State::default() };
            (std::mem::replace(&mut *state, next), self.allocator.map(CountingAllocator::take_peak))
        };
        let (first_start, last_end) = taken.span.unwrap_or_default();
        Trace {
            events: uncounted(|| link(taken.ended.into(), first_start)),
            duration: last_end - first_start,
            dropped: taken.dropped,
            flops: taken.flops,
            tokens: taken.tokens,
            peak_bytes: heap_peak.unwrap_or(taken.noted_peak),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn open(&self, name: &dyn Display) -> Option<u64> {
        let heap_at_start = TALLY.get();
        uncounted(|| {
            // The name is the user's code, which must not run under our lock.
            let event = Event { name: name.to_string(), thread: this_thread(), ..Event::default() };
            let mut state = self.state();
            if state.open.len() == MAX_OPEN {
                state.dropped += 1;
                return None;
            }
            let (id, parent) = (NEXT_EVENT.fetch_add(1, Relaxed), state.open_here().next_back().map(|entry| entry.id));
            state.open.push(Entry { id, parent, heap_at_start, event: Event { start: self.epoch.elapsed(), ..event } });
            Some(id)
        })
    }

    fn close(&self, id: u64) {
        let (end, heap, thread) = (self.epoch.elapsed(), TALLY.get(), this_thread());
        uncounted(|| {
            let mut state = self.state();
            let Some(outermost) = state.open.iter().rposition(|entry| entry.id == id) else { return };
            for at in (outermost..state.open.len()).rev() {
                if state.open[at].event.thread != thread {
                    continue;
                }
                let mut entry = state.open.remove(at);
                let event = &mut entry.event;
                event.duration = end.saturating_sub(event.start);
                event.live_bytes = self.allocator.map_or(state.noted_live, CountingAllocator::live_bytes);
                if self.allocator.is_some() {
                    event.allocated = heap.allocated.wrapping_sub(entry.heap_at_start.allocated);
                    event.freed = heap.freed.wrapping_sub(entry.heap_at_start.freed);
                }
                state.keep(entry, self.capacity);
            }
        });
    }
}

impl State {
    /// This thread's open events, outermost first.
    fn open_here(&mut self) -> impl DoubleEndedIterator<Item = &mut Entry> {
        let thread = this_thread();
        self.open.iter_mut().filter(move |entry| entry.event.thread == thread)
    }

    fn keep(&mut self, entry: Entry, capacity: usize) {
        let (start, end) = (entry.event.start, entry.event.start + entry.event.duration);
        self.span = Some(self.span.map_or((start, end), |(first, last)| (first.min(start), last.max(end))));
        if self.ended.len() == capacity {
            self.dropped += 1;
            self.ended.pop_front();
        }
        if capacity > 0 {
            self.ended.push_back(entry);
        }
    }
}

/// Orders events by their beginning, and turns parents' ids into positions.
fn link(mut entries: Vec<Entry>, origin: Duration) -> Vec<Event> {
    entries.sort_unstable_by_key(|entry| entry.id);
    let ids = Vec::from_iter(entries.iter().map(|entry| entry.id));
    let link = |Entry { parent, event, .. }| {
        let parent = parent.and_then(|id| ids.binary_search(&id).ok());
        Event { parent, start: event.start - origin, ..event }
    };
    entries.into_iter().map(link).collect()
}

/// Keeps the profiler's own allocations out of the figures of the events around them.
fn uncounted<R>(bookkeeping: impl FnOnce() -> R) -> R {
    let tally = TALLY.get();
    let result = bookkeeping();
    TALLY.set(tally);
    result
}

fn this_thread() -> u64 {
    THREAD.with(|thread| *thread)
}

pub(super) fn add(total: &mut u64, amount: u64) {
    *total = total.saturating_add(amount);
}
