use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use axlane_threads::Pool;

use crate::on_every_thread;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: every request goes to the system allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn only_the_first_loop_allocates() {
    let (mut data, mut scratch) = ([0u32; 64], [0u8; 6]);
    let before = ALLOCATIONS.get();
    let pool = Pool::new(3).unwrap();
    assert_eq!(ALLOCATIONS.get(), before);
    on_every_thread(&pool, |_| ALLOCATIONS.set(0));
    for _ in 0..2000 {
        pool.for_each_chunk_with(&mut data, 4, &mut scratch, 2, |_, piece, _| piece[0] += 1);
    }
    on_every_thread(&pool, |_| assert_eq!(ALLOCATIONS.get(), 0));
}
