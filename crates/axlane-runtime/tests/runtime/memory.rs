use axlane_profile::{CountingAllocator, Profiler};
use axlane_runtime::{Options, Session};

use crate::{abs, layers, noise, session};

#[global_allocator]
static HEAP: CountingAllocator = CountingAllocator::new();

/// The bytes that this thread allocates in a second run.
fn allocated_by_a_repeated_run(layer_count: usize, rows: usize) -> u64 {
    let session = Session::new(layers(layer_count), Options::default().threads(1)).unwrap();
    let x = noise(&[rows, 64], 0);
    session.run(&[("x", x.view())]).unwrap();
    let arenas = || [session.io_arena(), session.execution_arena()].map(|arena| arena.stats().allocated_count);
    let (before, profiler) = (arenas(), Profiler::new().with_allocator(&HEAP));
    profiler.record("run", || session.run(&[("x", x.view())]).unwrap());
    assert_eq!(arenas(), before);
    profiler.take_trace().events()[0].allocated
}

#[test]
fn a_repeated_run_allocates_only_its_list_of_outputs() {
    let list = size_of::<axlane_tensor::Tensor>() as u64;
    assert_eq!([allocated_by_a_repeated_run(2, 3), allocated_by_a_repeated_run(40, 300)], [list; 2]);
}

#[test]
fn a_single_step_writes_straight_into_a_reused_output() {
    let (session, x) = (session(abs()), noise(&[1000], 0));
    let first = session.run(&[("x", x.view())]).unwrap();
    assert_eq!((session.io_arena().stats().leased_count, session.execution_arena().stats().allocated_count), (1, 0));
    let address = first[0].bytes().as_ptr();
    drop(first);
    assert_eq!(session.run(&[("x", x.view())]).unwrap()[0].bytes().as_ptr(), address);
}

#[test]
fn intermediates_share_memory_by_lifetime() {
    let session = session(layers(20));
    session.run(&[("x", noise(&[64, 64], 0).view())]).unwrap();
    assert_eq!(session.execution_arena().stats().peak_leased_size, 2 * 64 * 64 * size_of::<f32>());
}

#[test]
fn mixed_sizes_stop_allocating() {
    let session = Session::new(layers(3), Options::default().plan_cache(4)).unwrap();
    let round = || {
        (1..50).for_each(|rows| drop(session.run(&[("x", noise(&[rows, 64], 0).view())]).unwrap()));
        [session.io_arena().stats().allocated_size, session.execution_arena().stats().allocated_size]
    };
    assert_eq!(round(), round());
}
