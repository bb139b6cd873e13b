use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use axlane_threads::{Pool, interruptible, is_interrupted};

use crate::on_every_thread;

/// Only the workers are busy, so the caller has to ask while it waits for them.
fn keep_workers_busy(pool: &Pool) {
    on_every_thread(pool, |thread| while thread > 0 && !is_interrupted(1) {});
}

#[test]
fn workers_learn_what_the_caller_is_told() {
    let (pool, asked) = (Pool::new(3).unwrap(), Cell::new(0));
    assert_eq!(interruptible(&|| asked.replace(asked.get() + 1) == 2, || keep_workers_busy(&pool)), None);
    assert_eq!(asked.get(), 3);
    on_every_thread(&pool, |_| assert!(!is_interrupted(usize::MAX)));
}

#[test]
fn a_short_job_asks_nothing() {
    assert_eq!(interruptible(&|| unreachable!(), || is_interrupted(1000)), Some(false));
}

#[test]
fn a_question_that_panics_stops_the_workers_first() {
    let pool = Pool::new(2).unwrap();
    let job = AssertUnwindSafe(|| interruptible(&|| panic!("no answer"), || keep_workers_busy(&pool)));
    assert_eq!(catch_unwind(job).unwrap_err().downcast_ref(), Some(&"no answer"));
    on_every_thread(&pool, |_| ());
}
