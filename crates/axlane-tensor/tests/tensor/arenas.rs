use axlane_tensor::{ALIGNMENT, Arena, Error, Lifetime, Retention, lay_out};
use proptest::prelude::*;

#[test]
fn a_dropped_lease_is_the_next_one() {
    let arena = Arena::for_outputs();
    let (first, second) = (arena.lease(1000).unwrap(), arena.lease(1000).unwrap());
    let address = second.as_ptr();
    assert_eq!(arena.stats().leased_count, 2);
    drop((first, second));
    assert_eq!((arena.stats().leased_count, arena.stats().retained_count), (0, 2));
    assert_eq!(arena.lease(990).unwrap().as_ptr(), address);
    assert_eq!(arena.stats().allocated_count, 2);
}

#[test]
fn a_small_output_does_not_tie_up_a_large_block() {
    let arena = Arena::for_outputs();
    drop(arena.lease(1 << 20));
    let _small = arena.lease(64).unwrap();
    assert_eq!((arena.stats().leased_size, arena.stats().retained_size), (64, 1 << 20));
}

#[test]
fn a_larger_execution_block_replaces_the_smaller() {
    let arena = Arena::for_execution();
    for bytes in [1024, 4096, 8192, 100] {
        drop(arena.lease(bytes));
    }
    let stats = arena.stats();
    assert_eq!((stats.allocated_count, stats.retained_count, stats.retained_size), (3, 1, 8192));
}

#[test]
fn retention_is_bounded_but_covers_the_last_run() {
    let arena = Arena::for_outputs();
    arena.set_retention(Retention::LastRunOr(1024));
    drop(arena.lease(4096));
    assert_eq!(arena.stats().retained_size, 0);
    arena.note_run([4096]);
    drop(arena.lease(4096));
    assert_eq!(arena.stats().retained_size, 4096);
    arena.set_retention(Retention::AtMost(1024));
    assert_eq!(arena.stats().retained_size, 0);
    drop(arena.lease(512));
    assert_eq!((arena.trim(), arena.stats().retained_count), (512, 0));
}

#[test]
fn an_impossible_lease_is_an_error() {
    for bytes in [usize::MAX, 1 << 60] {
        assert!(matches!(Arena::for_outputs().lease(bytes), Err(Error::OutOfMemory(_))));
    }
}

#[test]
fn a_chain_of_buffers_needs_room_for_two() {
    let chain: Vec<_> = (0..10).map(|step| Lifetime { bytes: 640, first: step, last: step + 1 }).collect();
    assert_eq!(lay_out(&chain).unwrap().1, 1280);
}

proptest! {
    #[test]
    fn buffers_alive_together_never_overlap(raw in prop::collection::vec((0..500usize, 0..12usize, 0..5usize), 0..30)) {
        let buffers: Vec<_> = raw.iter().map(|&(bytes, first, span)| Lifetime { bytes, first, last: first + span }).collect();
        let (offsets, total) = lay_out(&buffers).unwrap();
        for (i, a) in buffers.iter().enumerate() {
            prop_assert!(offsets[i] % ALIGNMENT == 0 && offsets[i] + a.bytes <= total);
            for (j, b) in buffers[..i].iter().enumerate().filter(|(_, b)| a.first <= b.last && b.first <= a.last) {
                prop_assert!(offsets[i] + a.bytes <= offsets[j] || offsets[j] + b.bytes <= offsets[i]);
            }
        }
    }
}
