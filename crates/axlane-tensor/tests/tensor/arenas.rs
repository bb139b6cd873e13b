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

#[test]
fn many_small_gaps_are_passed_over_and_then_reused() {
    const COUNT: usize = 20_000;
    let small = (0..COUNT).map(|step| Lifetime { bytes: 128, first: step, last: COUNT + step % 2 * 9 });
    let later = |bytes, step| vec![Lifetime { bytes, first: COUNT + step, last: COUNT + 9 }; COUNT / 2];
    let buffers: Vec<_> = small.chain(later(192, 1)).chain(later(128, 2)).collect();
    assert_eq!(lay_out(&buffers).unwrap().1, COUNT * 128 + COUNT / 2 * 192);
}

proptest! {
    #[test]
    fn each_buffer_takes_the_lowest_place_that_fits(raw in prop::collection::vec((1..700usize, 0..9usize), 0..30)) {
        let born = |(first, &(bytes, span)): (usize, &(usize, usize))| Lifetime { bytes, first, last: first + span };
        let buffers: Vec<_> = raw.iter().enumerate().map(born).collect();
        let offsets = lay_out(&buffers).unwrap().0;
        for (i, new) in buffers.iter().enumerate() {
            let is_free = |&place: &usize| {
                let apart = |j: usize| place + new.bytes <= offsets[j] || offsets[j] + buffers[j].bytes <= place;
                (0..i).all(|j| buffers[j].last < new.first || apart(j))
            };
            prop_assert_eq!((0..).step_by(ALIGNMENT).find(is_free), Some(offsets[i]));
        }
    }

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
