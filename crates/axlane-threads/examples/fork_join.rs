//! Measures what a parallel loop costs beyond its work: `cargo run --release -p axlane-threads --example fork_join`.

use std::hint::{black_box, spin_loop};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use axlane_threads::{Error, Pool, default_threads};

fn report(name: &str, calls: u32, pause: Duration, call: impl Fn()) {
    let mut times = Vec::from_iter((0..201).map(|_| {
        std::thread::sleep(pause);
        let start = Instant::now();
        (0..calls).for_each(|_| call());
        start.elapsed() / calls
    }));
    times.sort();
    println!("{name:<42} median {:>9.2?}   p90 {:>9.2?}", times[100], times[180]);
}

fn main() -> Result<(), Error> {
    let pool = Pool::new(default_threads())?;
    let threads = pool.threads();
    // No task ends until all have begun, so this is a true round trip through every worker.
    let meet = || {
        let arrived = AtomicUsize::new(0);
        pool.for_each(threads, |_| {
            arrived.fetch_add(1, Relaxed);
            while arrived.load(Relaxed) < threads {
                spin_loop();
            }
        });
    };
    let empty = |tasks| pool.for_each(tasks, |task| _ = black_box(task));
    let idle = Duration::from_millis(3);

    println!("{threads} threads");
    report("an empty task each", 500, Duration::ZERO, || empty(threads));
    report("64 empty tasks", 500, Duration::ZERO, || empty(64));
    report("all threads meet", 500, Duration::ZERO, meet);
    report("an empty task each, workers parked", 1, idle, || empty(threads));
    report("all threads meet, workers parked", 1, idle, meet);
    Ok(())
}
