use std::hint::black_box;
use std::panic::{catch_unwind, resume_unwind};
use std::sync::Barrier;
use std::time::Duration;
use std::{fmt, thread};

use axlane_profile::{Profiler, Trace, flops};
use proptest::prelude::*;

use crate::HEAP;

fn outline(trace: &Trace) -> Vec<(&str, Option<usize>)> {
    trace.events().iter().map(|event| (event.name.as_str(), event.parent)).collect()
}

#[test]
fn guards_closures_and_pairs_nest() {
    let profiler = Profiler::new();
    let outer = profiler.begin("pair");
    {
        let _guard = profiler.scope("guard");
        profiler.add_flops(5);
        profiler.record("closure", || {
            thread::sleep(Duration::from_millis(2));
            profiler.add_flops(7);
        });
        profiler.annotate("rows", 16);
    }
    assert_eq!(profiler.record("sibling", || 42), 42);
    profiler.end(outer);
    profiler.add_tokens(3);

    let trace = profiler.take_trace();
    let events = trace.events();
    assert_eq!(outline(&trace), [("pair", None), ("guard", Some(0)), ("closure", Some(1)), ("sibling", Some(0))]);
    assert_eq!(Vec::from_iter(events.iter().map(|event| event.flops)), [12, 12, 7, 0]);
    assert_eq!((trace.flops(), trace.tokens(), trace.duration()), (12, 3, events[0].duration));
    assert_eq!((events[1].metadata["rows"].as_str(), events[0].metadata.len()), ("16", 0));
    assert!(events[2].duration >= Duration::from_millis(2));
    assert_eq!(profiler.take_trace(), Profiler::new().take_trace());
}

#[test]
fn threads_nest_separately() {
    let (profiler, all) = (Profiler::new(), Barrier::new(3));
    let work = |flops| {
        let _outer = profiler.scope("outer");
        all.wait();
        profiler.record("inner", || profiler.add_flops(flops));
        all.wait();
    };
    thread::scope(|scope| (1..=3).for_each(|flops| drop(scope.spawn(move || work(flops)))));
    let trace = profiler.take_trace();
    assert_eq!((trace.totals("inner").count, trace.totals("outer").flops, trace.flops()), (3, 6, 6));
    for inner in trace.events().iter().filter(|event| event.name == "inner") {
        let outer = &trace.events()[inner.parent.unwrap()];
        assert_eq!((outer.thread, outer.flops, outer.parent), (inner.thread, inner.flops, None));
    }
}

#[test]
fn switched_off_it_records_and_formats_nothing() {
    let profiler = Profiler::new();
    let open = profiler.begin("begun while on");
    profiler.set_enabled(false);
    let never = fmt::from_fn(|_| unreachable!());
    profiler.record(&never, || (profiler.add_flops(1), profiler.add_tokens(1), profiler.annotate("key", &never)));
    profiler.end(open);
    let trace = profiler.take_trace();
    assert_eq!((outline(&trace), trace.flops(), trace.tokens()), (vec![("begun while on", None)], 0, 0));
}

#[test]
fn a_panic_ends_its_events() {
    let profiler = Profiler::new();
    catch_unwind(|| profiler.record("fails", || resume_unwind(Box::new(())))).unwrap_err();
    profiler.record("next", || {});
    assert_eq!(outline(&profiler.take_trace()), [("fails", None), ("next", None)]);
}

#[test]
fn a_full_profiler_keeps_the_latest_events_and_the_totals() {
    for (capacity, kept) in [(0, &[][..]), (2, &[("998", None), ("999", None)])] {
        let profiler = Profiler::new().with_capacity(capacity);
        (0..1000).for_each(|event| profiler.record(event, || profiler.add_flops(2)));
        let trace = profiler.take_trace();
        assert_eq!((outline(&trace).as_slice(), trace.dropped(), trace.flops()), (kept, 1000 - capacity as u64, 2000));
    }
    let profiler = Profiler::new();
    (0..5000).for_each(|_| _ = profiler.begin("never ended"));
    assert_eq!(profiler.take_trace().dropped(), 5000 - 4096);
}

#[test]
fn the_peak_is_the_most_in_use_at_once() {
    let profiler = Profiler::new();
    profiler.note_allocated(100);
    for bytes in [500, 300] {
        profiler.record("temporary", || (profiler.note_allocated(bytes), profiler.note_freed(bytes - 10)));
    }
    let trace = profiler.take_trace();
    let totals = trace.totals("");
    assert_eq!(
        (totals.allocated, totals.freed, trace.events()[1].live_bytes, trace.peak_bytes()),
        (800, 780, 120, 600)
    );
    assert_eq!(profiler.take_trace().peak_bytes(), 120);
}

#[test]
fn the_allocator_counts_the_programs_bytes_and_not_the_profilers() {
    // Far more than the tests running beside this one allocate. Zeroed pages are never touched.
    const LARGE: usize = 1 << 28;
    let profiler = Profiler::new().with_allocator(&HEAP);
    let mut kept = Vec::<u8>::new();
    profiler.record("outer", || {
        profiler.record("temporary", || drop(black_box(vec![0u8; LARGE])));
        profiler.annotate("key", "value");
        profiler.record("growing", || (kept.reserve_exact(100), kept.reserve_exact(300)));
    });
    let trace = profiler.take_trace();
    let bytes = Vec::from_iter(trace.events().iter().map(|event| (event.allocated as usize, event.freed as usize)));
    assert_eq!(bytes, [(LARGE + 400, LARGE + 100), (LARGE, LARGE), (400, 100)]);
    assert_eq!([trace, profiler.take_trace()].map(|trace| trace.peak_bytes() as usize / LARGE), [1, 0]);
}

#[test]
fn flop_counts_match_the_formulas() {
    assert_eq!((flops::matmul(2, 3, 5, 7), flops::linear(3, 5, 7)), (420, 210));
    assert_eq!(flops::conv(&[1, 64, 56, 56], &[64, 64, 3, 3]), 231_211_008);
    assert_eq!(flops::conv(&[2, 32, 10], &[32, 1, 3]), 3840, "depthwise, in one dimension");
    assert_eq!(flops::attention(2, 3, 5, 7, 11), 420 + 660);
    assert_eq!((flops::rms_norm(3, 5), flops::swiglu(3, 5, 7)), (60, 630 + 84));
    assert_eq!((flops::swiglu(usize::MAX, 9, usize::MAX), flops::matmul(usize::MAX, 9, 9, 0)), (u64::MAX, 0));
}

proptest! {
    /// Trace viewers need this, whatever order a program ends its events in.
    #[test]
    fn events_of_a_thread_never_partly_overlap(actions in prop::collection::vec(any::<Option<u8>>(), 0..40)) {
        let (profiler, mut open, mut begun) = (Profiler::new(), Vec::new(), 0);
        for action in actions {
            match action {
                Some(which) if !open.is_empty() => profiler.end(open.remove(usize::from(which) % open.len())),
                _ => {
                    open.push(profiler.begin(begun));
                    begun += 1;
                }
            }
        }
        open.into_iter().for_each(|event| profiler.end(event));
        let trace = profiler.take_trace();
        prop_assert_eq!(trace.events().len(), begun);
        let span = |at: usize| (trace.events()[at].start, trace.events()[at].start + trace.events()[at].duration);
        for later in 0..begun {
            let ancestors = Vec::from_iter(std::iter::successors(Some(later), |&at| trace.events()[at].parent));
            for earlier in 0..later {
                let (a, b) = (span(earlier), span(later));
                let in_order = if ancestors.contains(&earlier) { a.0 <= b.0 && b.1 <= a.1 } else { a.1 <= b.0 };
                prop_assert!(in_order);
            }
        }
    }
}
