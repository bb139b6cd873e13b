use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use axlane_threads::Pool;

#[test]
fn back_to_back_calls_never_mix() {
    let pool = Pool::new(3).unwrap();
    for call in 0..100_000 {
        let (tasks, sum) = (2 + call % 3, AtomicUsize::new(0));
        pool.for_each(tasks, |task| _ = sum.fetch_add(call + task, Relaxed));
        assert_eq!(sum.into_inner(), tasks * call + tasks * (tasks - 1) / 2);
    }
}
