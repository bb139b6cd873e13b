//! Puts off copying a mapped file until somebody is about to write it, which is usually never.
//!
//! While we hold a read lease (see `fcntl(2)`), Linux stops whoever opens the file for writing or truncates it, and
//! tells us. A thread of ours then copies the file, maps the copy at the same address, and lets the writer go on.

use std::{
    cell::RefCell,
    ffi::c_int,
    fs::{self, File},
    io::{self, Write},
    mem::MaybeUninit,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    ptr,
    sync::{Mutex, MutexGuard, Once, PoisonError, mpsc},
    thread,
};

use memmap2::Mmap;

use super::{Stamp, private_copy};

// From <asm-generic/fcntl.h>; the libc crate lacks them.
const F_SETSIG: c_int = 10;
const F_SETOWN_EX: c_int = 15;
const F_OWNER_TID: c_int = 0;

/// It is sent to the watcher alone, which has it blocked, so the process's own handlers never see it.
const SIGNAL: c_int = libc::SIGURG;

/// ext2 to ext4, XFS, Btrfs, F2FS, ZFS, tmpfs and overlayfs. Others may be written by a machine that sees no lease.
const LOCAL_FILE_SYSTEMS: [u32; 7] =
    [0xef53, 0x5846_5342, 0x9123_683e, 0xf2f5_2010, 0x2fc1_2fc1, 0x0102_1994, 0x794c_7630];

struct Lease {
    file: File,
    path: PathBuf,
    stamp: Stamp,
    /// Of the mapping, which outlives this.
    address: usize,
    length: usize,
}

struct Leases {
    held: Vec<Lease>,
    /// The watcher's thread, once it is started.
    watcher: Option<libc::pid_t>,
}

fn leases() -> MutexGuard<'static, Leases> {
    static LEASES: Mutex<Leases> = Mutex::new(Leases { held: Vec::new(), watcher: None });
    LEASES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Maps the file under a lease. There is none for another user's file, or for one that is open for writing.
pub(super) fn map(file: &File, path: &Path) -> io::Result<Option<Mmap>> {
    if !is_local(file) {
        return Ok(None);
    }
    watch_forks();
    let (mut leases, file) = (leases(), file.try_clone()?);
    leases.watcher = leases.watcher.or_else(start_watcher);
    if !leases.watcher.is_some_and(|watcher| take(&file, watcher)) {
        return Ok(None);
    }
    let stamp = Stamp::of(&file)?;
    // SAFETY: nobody can write the file until the lease ends, and by then the mapping is of a private copy, or unused.
    let map = unsafe { Mmap::map(&file) }?;
    leases.held.push(Lease { file, path: path.to_owned(), stamp, address: map.as_ptr().addr(), length: map.len() });
    Ok(Some(map))
}

/// Ends the lease, if there is one, of a mapping that is about to be dropped.
pub(super) fn end(map: &Mmap) {
    leases().held.retain(|lease| lease.address != map.as_ptr().addr());
}

fn control(file: &File, command: c_int, argument: c_int) -> c_int {
    // SAFETY: every command that is given here takes a number.
    unsafe { libc::fcntl(file.as_raw_fd(), command, argument) }
}

fn is_local(file: &File) -> bool {
    let mut found = MaybeUninit::<libc::statfs>::uninit();
    // SAFETY: on success the call has filled `found`.
    unsafe {
        libc::fstatfs(file.as_raw_fd(), found.as_mut_ptr()) == 0
            && LOCAL_FILE_SYSTEMS.contains(&(found.assume_init().f_type as u32))
    }
}

fn take(file: &File, watcher: libc::pid_t) -> bool {
    let owner = [F_OWNER_TID, watcher];
    // SAFETY: the command reads a `struct f_owner_ex`, which is these two numbers.
    let has_owner = unsafe { libc::fcntl(file.as_raw_fd(), F_SETOWN_EX, owner.as_ptr()) } == 0;
    let is_granted =
        has_owner && control(file, F_SETSIG, SIGNAL) == 0 && control(file, libc::F_SETLEASE, libc::F_RDLCK) == 0;
    if is_granted && !is_leased(file) {
        control(file, libc::F_SETLEASE, libc::F_UNLCK);
        return false;
    }
    is_granted
}

/// Unlike `F_GETLEASE`, this tells a lease that a writer is waiting for from one that is gone.
fn is_leased(file: &File) -> bool {
    fs::read_to_string(format!("/proc/self/fdinfo/{}", file.as_raw_fd())).is_ok_and(|info| info.contains("LEASE"))
}

impl Lease {
    fn is_wanted(&self) -> bool {
        control(&self.file, libc::F_GETLEASE, 0) != libc::F_RDLCK
    }

    /// Moves the mapping to a private copy, and lets writers in.
    fn give_up(self) {
        if let Err(cause) = self.remap() {
            // Other threads hold references to these bytes, so going on would be a crash or a wrong result.
            let _ = writeln!(io::stderr(), "error: the weights in {} are lost: {cause}", self.path.display());
            // SAFETY: it ends the process, without running handlers under the feet of other threads.
            unsafe { libc::_exit(1) }
        }
    }

    fn remap(&self) -> io::Result<()> {
        // A writer waits for `/proc/sys/fs/lease-break-time` at most, and a stopped process does not answer.
        let check = || match is_leased(&self.file) || self.stamp.still_fits(&self.file) {
            true => Ok(()),
            false => {
                Err(io::Error::other("the file was overwritten while this process was stopped or too slow to copy it"))
            }
        };
        check()?;
        let copy = private_copy(&self.file)?;
        check()?;
        let (address, flags) = (ptr::without_provenance_mut(self.address), libc::MAP_SHARED | libc::MAP_FIXED);
        // SAFETY: the range is our mapping's, and the copy has the same bytes. A thread that reads them meanwhile sees
        // one file or the other.
        let mapped = unsafe { libc::mmap(address, self.length, libc::PROT_READ, flags, copy.as_raw_fd(), 0) };
        if mapped == libc::MAP_FAILED { Err(io::Error::last_os_error()) } else { Ok(()) }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        control(&self.file, libc::F_SETLEASE, libc::F_UNLCK);
    }
}

fn start_watcher() -> Option<libc::pid_t> {
    let (sender, receiver) = mpsc::channel();
    let watch = move || {
        let mut signals = MaybeUninit::<libc::sigset_t>::uninit();
        // SAFETY: the first call fills the set. The mask is this thread's own.
        let thread = unsafe {
            libc::sigfillset(signals.as_mut_ptr());
            libc::pthread_sigmask(libc::SIG_BLOCK, signals.as_ptr(), ptr::null_mut());
            libc::sigemptyset(signals.as_mut_ptr());
            libc::sigaddset(signals.as_mut_ptr(), SIGNAL);
            libc::syscall(libc::SYS_gettid)
        };
        let _ = sender.send(thread as libc::pid_t);
        loop {
            // SAFETY: the set is filled.
            unsafe { libc::sigwait(signals.as_ptr(), &mut 0) };
            leases().held.extract_if(.., |lease| lease.is_wanted()).for_each(Lease::give_up);
        }
    };
    thread::Builder::new().name("axlane-leases".into()).stack_size(256 << 10).spawn(watch).ok()?;
    receiver.recv().ok()
}

/// A forked child has the mappings and no watcher, so every lease is given up first. Starting a program is no fork.
fn watch_forks() {
    thread_local! {
        static FORKING: RefCell<Option<MutexGuard<'static, Leases>>> = const { RefCell::new(None) };
    }
    extern "C" fn before() {
        let mut leases = leases();
        leases.held.drain(..).for_each(Lease::give_up);
        FORKING.set(Some(leases));
    }
    extern "C" fn in_parent() {
        FORKING.take();
    }
    extern "C" fn in_child() {
        FORKING.take().into_iter().for_each(|mut leases| leases.watcher = None);
    }
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| {
        // SAFETY: the handlers are plain functions, and the child's only unlocks what its own thread locked.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    });
}
