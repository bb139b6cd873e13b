use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Barrier, LazyLock, Mutex};
use std::thread;
use std::time::Duration;

use axlane_threads::{Error, Pool, SharedMut};
use proptest::prelude::*;

use crate::on_every_thread;

#[test]
fn the_thread_count_is_checked() {
    assert_eq!(Pool::new(0).unwrap_err().to_string(), "the thread count must be between 1 and 4096, not 0");
    assert_eq!(Pool::new(usize::MAX).unwrap_err(), Error::ThreadCount(usize::MAX));
    assert_eq!((Pool::serial().threads(), Pool::serial().numa_nodes()), (1, 1));
}

static POOLS: LazyLock<[Pool; 4]> = LazyLock::new(|| [1, 2, 3, 7].map(|threads| Pool::new(threads).unwrap()));

proptest! {
    #[test]
    fn every_task_runs_once(pool in 0..4usize, tasks in prop_oneof![0..10usize, 0..2000usize]) {
        let runs = Vec::from_iter((0..tasks).map(|_| AtomicUsize::new(0)));
        POOLS[pool].for_each(tasks, |task| _ = runs[task].fetch_add(1, Relaxed));
        prop_assert!(runs.into_iter().all(|runs| runs.into_inner() == 1));
    }

    #[test]
    fn chunks_are_those_of_chunks_mut(
        pool in 0..4usize,
        len in 0..300usize,
        chunk in prop_oneof![9 => 1..40usize, 1 => Just(usize::MAX)],
    ) {
        let mark = |index: usize, piece: &mut [usize]| piece.iter_mut().for_each(|value| *value += index + 1);
        let (mut got, mut expected) = (vec![0; len], vec![0; len]);
        POOLS[pool].for_each_chunk(&mut got, chunk, mark);
        expected.chunks_mut(chunk).enumerate().for_each(|(index, piece)| mark(index, piece));
        prop_assert_eq!(got, expected);
    }

    #[test]
    fn first_touch_keeps_the_contents(pool in 0..4usize, len in 0..20_000usize, fill in 0..3u8) {
        let mut memory = vec![fill; len];
        POOLS[pool].first_touch(&mut memory);
        prop_assert_eq!(memory, vec![fill; len]);
    }
}

#[test]
fn back_to_back_calls_never_mix() {
    let pool = Pool::new(3).unwrap();
    for call in 0..100_000 {
        let (tasks, sum) = (2 + call % 3, AtomicUsize::new(0));
        pool.for_each(tasks, |task| _ = sum.fetch_add(call + task, Relaxed));
        assert_eq!(sum.into_inner(), tasks * call + tasks * (tasks - 1) / 2);
    }
}

#[test]
fn each_thread_starts_on_the_same_share_with_its_own_scratch() {
    let (pool, all) = (Pool::new(3).unwrap(), Barrier::new(3));
    let starts = || {
        let mut scratch = [None; 6];
        pool.for_each_with(30, &mut scratch, 2, |task, scratch| {
            assert_eq!(scratch.len(), 2);
            if scratch[1].is_none() {
                scratch[1] = Some((task, thread::current().id()));
                all.wait();
            }
        });
        Vec::from_iter(scratch.into_iter().flatten())
    };
    let first = starts();
    assert_eq!(Vec::from_iter(first.iter().map(|start| start.0)), [0, 10, 20]);
    assert_eq!(first[0].1, thread::current().id());
    assert_eq!(starts(), first);
}

#[test]
fn a_stalled_threads_share_is_stolen_from_the_far_end() {
    let pool = Pool::new(2).unwrap();
    for (stalled, expected) in [(0, [4, 5, 6, 7, 3, 2, 1]), (4, [0, 1, 2, 3, 7, 6, 5])] {
        let (both, order) = (Barrier::new(2), Mutex::new(Vec::new()));
        pool.for_each(8, |task| {
            if task % 4 == 0 {
                both.wait();
            }
            if task != stalled {
                order.lock().unwrap().push(task);
            }
            if task == stalled || task == stalled + 1 {
                both.wait();
            }
        });
        assert_eq!(order.into_inner().unwrap(), expected);
    }
}

#[test]
fn parked_workers_and_a_parked_caller_are_woken() {
    let (pool, finished) = (Pool::new(3).unwrap(), AtomicUsize::new(0));
    // Pauses on both sides of the spin time, so that some posts race with parking.
    for (round, micros) in (700..1400).step_by(10).chain([20_000]).enumerate() {
        on_every_thread(&pool, |thread| {
            thread::sleep(Duration::from_micros(if thread == 0 { 0 } else { micros }));
            finished.fetch_add(1, Relaxed);
        });
        assert_eq!(finished.load(Relaxed), 3 * (round + 1));
        thread::sleep(Duration::from_micros(micros));
    }
}

#[test]
fn nested_calls_run_inline() {
    let pool = Pool::new(3).unwrap();
    on_every_thread(&pool, |_| {
        let (outer, next) = (thread::current().id(), AtomicUsize::new(0));
        pool.for_each(50, |task| assert_eq!((task, thread::current().id()), (next.fetch_add(1, Relaxed), outer)));
        assert_eq!(next.into_inner(), 50);
    });
}

#[test]
fn many_callers_share_a_pool() {
    let pool = &Pool::new(3).unwrap();
    thread::scope(|scope| {
        for step in 1..=4 {
            scope.spawn(move || {
                let mut totals = [0; 9];
                (0..5000).for_each(|_| pool.for_each_chunk(&mut totals, 1, |_, total| total[0] += step));
                assert_eq!(totals, [5000 * step; 9]);
            });
        }
    });
}

#[test]
#[should_panic = "2 threads need 3 elements of scratch each, but there are 5 in all"]
fn short_scratch_is_refused() {
    Pool::new(2).unwrap().for_each_with(1, &mut [0; 5], 3, |_, _| {});
}

#[test]
#[should_panic = "cannot divide 5 elements into chunks of 0"]
fn only_empty_data_has_empty_chunks() {
    Pool::serial().for_each_chunk(&mut [0; 0], 0, |_, _| unreachable!());
    Pool::serial().for_each_chunk(&mut [0; 5], 0, |_, _| {});
}

#[test]
#[should_panic = "range 2..4 is outside a shared slice of 3 elements"]
fn shared_slices_are_bounds_checked() {
    // SAFETY: there is no other slice.
    unsafe { SharedMut::new(&mut [0; 3]).slice(2..4) };
}
