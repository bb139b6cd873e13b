//! A global allocator that counts bytes.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

/// Bytes that one thread has allocated and freed so far, wrapping.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    pub(super) allocated: u64,
    pub(super) freed: u64,
}

// Constant and without a destructor, so using it never allocates and works while a thread ends.
thread_local!(pub(super) static TALLY: Cell<Tally> = const { Cell::new(Tally { allocated: 0, freed: 0 }) });

/// The system allocator, counting the bytes it is asked for.
///
/// ```
/// use axlane_profile::{CountingAllocator, Profiler};
///
/// #[global_allocator]
/// static HEAP: CountingAllocator = CountingAllocator::new();
///
/// let profiler = Profiler::new().with_allocator(&HEAP);
/// profiler.record("scratch", || drop(std::hint::black_box(vec![0u8; 4096])));
/// let trace = profiler.take_trace();
/// assert_eq!((trace.events()[0].allocated, trace.events()[0].freed), (4096, 4096));
/// ```
#[derive(Debug, Default)]
pub struct CountingAllocator {
    live: AtomicU64,
    peak: AtomicU64,
}

impl CountingAllocator {
    /// An allocator to name in `#[global_allocator]`.
    pub const fn new() -> Self {
        Self { live: AtomicU64::new(0), peak: AtomicU64::new(0) }
    }

    /// Bytes allocated and not yet freed.
    pub fn live_bytes(&self) -> u64 {
        self.live.load(Relaxed)
    }

    /// The most bytes that were live at once since the last call.
    pub(super) fn take_peak(&self) -> u64 {
        self.peak.swap(self.live_bytes(), Relaxed)
    }

    fn count(&self, allocated: usize, freed: usize) {
        let (allocated, freed) = (allocated as u64, freed as u64);
        let change = allocated.wrapping_sub(freed);
        let live = self.live.fetch_add(change, Relaxed).wrapping_add(change);
        if live > self.peak.load(Relaxed) {
            self.peak.fetch_max(live, Relaxed);
        }
        let tally = TALLY.get();
        TALLY.set(Tally { allocated: tally.allocated.wrapping_add(allocated), freed: tally.freed.wrapping_add(freed) });
    }

    fn count_unless_null(&self, block: *mut u8, allocated: usize, freed: usize) -> *mut u8 {
        if !block.is_null() {
            self.count(allocated, freed);
        }
        block
    }
}

// SAFETY: every request goes to the system allocator unchanged, and counting neither allocates nor panics.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: our caller's contract is the same.
        self.count_unless_null(unsafe { System.alloc(layout) }, layout.size(), 0)
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: our caller's contract is the same.
        self.count_unless_null(unsafe { System.alloc_zeroed(layout) }, layout.size(), 0)
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: our caller's contract is the same, and the block came from `System`.
        self.count_unless_null(unsafe { System.realloc(block, layout, new_size) }, new_size, layout.size())
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.count(0, layout.size());
        // SAFETY: our caller's contract is the same, and the block came from `System`.
        unsafe { System.dealloc(block, layout) }
    }
}
