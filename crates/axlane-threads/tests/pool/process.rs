//! What the operating system sees of a pool.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::{Barrier, OnceLock};
use std::time::Duration;
use std::{fs, thread};

use axlane_threads::Pool;

use crate::on_every_thread;

fn eventually(condition: impl Fn() -> bool) -> bool {
    (0..1000).any(|_| {
        thread::sleep(Duration::from_millis(10));
        condition()
    })
}

fn worker_directory(pool: &Pool) -> PathBuf {
    let directory = OnceLock::new();
    on_every_thread(pool, |thread| {
        if thread == 1 {
            directory.set(Path::new("/proc").join(fs::read_link("/proc/thread-self").unwrap())).unwrap();
        }
    });
    directory.into_inner().unwrap()
}

#[test]
fn an_idle_worker_sleeps_without_waking_and_ends_with_the_pool() {
    let pool = Pool::new(2).unwrap();
    let worker = worker_directory(&pool);
    let activity = || {
        let status = fs::read_to_string(worker.join("status")).unwrap();
        String::from_iter(status.lines().filter(|line| line.starts_with("State") || line.contains("ctxt_switches")))
    };
    assert!(eventually(|| {
        let before = activity();
        thread::sleep(Duration::from_millis(100));
        before.contains("sleeping") && activity() == before
    }));
    drop(pool);
    assert!(eventually(|| !worker.exists()));
}

/// Runs `f` in a forked child, which an alarm ends if it hangs.
fn assert_in_child(f: impl FnOnce()) {
    // SAFETY: the child runs only `f`, and leaves without returning into the test harness.
    unsafe {
        let child = libc::fork();
        assert!(child >= 0);
        if child == 0 {
            libc::alarm(120);
            libc::_exit(catch_unwind(AssertUnwindSafe(f)).is_err().into());
        }
        let mut status = -1;
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
}

/// Starting a thread takes locks in the standard library that another test's thread could hold at the fork, so the
/// forking tests run in a process of their own.
fn is_alone(test: &str) -> bool {
    if std::env::var_os("AXLANE_TEST_ALONE").is_some() {
        return true;
    }
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    let output = command.args(["--exact", test]).env("AXLANE_TEST_ALONE", "1").output().unwrap();
    assert!(output.status.success() && String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
    false
}

#[test]
fn a_forked_child_gets_its_own_workers() {
    if !is_alone("process::a_forked_child_gets_its_own_workers") {
        return;
    }
    let pool = Pool::new(2).unwrap();
    let parents = worker_directory(&pool);

    // The fork comes in the middle of another thread's call.
    let stage = Barrier::new(3);
    thread::scope(|scope| {
        scope.spawn(|| pool.for_each(2, |_| (0..2).for_each(|_| _ = stage.wait())));
        stage.wait();
        let child = catch_unwind(AssertUnwindSafe(|| assert_in_child(|| assert_ne!(worker_directory(&pool), parents))));
        stage.wait();
        child.unwrap();
    });

    let mut pool = Some(pool);
    assert_in_child(|| pool = None);
    assert_in_child(|| _ = worker_directory(&pool.take().unwrap()));
    assert_eq!(worker_directory(&pool.unwrap()), parents);
}

#[test]
fn first_touch_makes_every_page_resident() {
    // SAFETY: the call has no preconditions.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
    let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the mapping is ours alone, and all three uses stay within its 40 pages.
    unsafe {
        let start = libc::mmap(std::ptr::null_mut(), 40 * page, access, kind, -1, 0);
        assert_ne!(start, libc::MAP_FAILED);
        let memory = std::slice::from_raw_parts_mut(start.cast::<u8>(), 40 * page);
        Pool::new(2).unwrap().first_touch(&mut memory[page - 1..39 * page + 1]);
        let mut resident = [0; 40];
        assert_eq!(libc::mincore(start, 40 * page, resident.as_mut_ptr()), 0);
        assert_eq!(resident.map(|flags| flags & 1), [1; 40]);
        libc::munmap(start, 40 * page);
    }
}
