use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axlane_threads::Pool;

use crate::on_every_thread;

#[test]
fn a_panic_reaches_the_caller_after_the_other_tasks_and_the_pool_goes_on() {
    let pool = Pool::new(3).unwrap();
    for culprits in [&[0][..], &[1], &[2], &[0, 1, 2]] {
        let finished = AtomicUsize::new(0);
        let task = |thread: usize| {
            if culprits.contains(&thread) {
                resume_unwind(Box::new(thread));
            }
            std::thread::sleep(Duration::from_millis(5));
            finished.fetch_add(1, Relaxed);
        };
        let payload = catch_unwind(AssertUnwindSafe(|| on_every_thread(&pool, task))).unwrap_err();
        assert!(culprits.contains(payload.downcast_ref().unwrap()));
        assert_eq!(finished.swap(0, Relaxed), 3 - culprits.len());

        on_every_thread(&pool, |_| _ = finished.fetch_add(1, Relaxed));
        assert_eq!(finished.into_inner(), 3);
    }
}

#[test]
#[should_panic = "deep down"]
fn a_panic_in_a_nested_call_keeps_its_message() {
    let pool = Pool::new(2).unwrap();
    pool.for_each(1000, |outer| pool.for_each(3, |inner| assert!((outer, inner) != (900, 1), "deep down")));
}
