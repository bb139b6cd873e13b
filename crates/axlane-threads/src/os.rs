//! The few system calls the pool needs. Where a system lacks one, the pool does without.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) use affinity::{allowed_cpus, current_cpu, keep_on};

/// The most CPUs that Linux can be configured for.
pub(crate) const MAX_CPUS: usize = 8192;

static FORKS: AtomicUsize = AtomicUsize::new(0);

/// A number that differs between a process and any child it forks after [`watch_forks`].
pub(crate) fn forks() -> usize {
    FORKS.load(Relaxed)
}

/// Starts counting forks, and returns the count. Asking for the process id instead would cost a system call per loop.
pub(crate) fn watch_forks() -> usize {
    #[cfg(unix)]
    {
        extern "C" fn in_child() {
            FORKS.fetch_add(1, Relaxed);
        }
        // Racing threads may each add the handler, which does no harm, unlike a lock that a fork leaves held.
        static WATCHING: once_cell::race::OnceBool = once_cell::race::OnceBool::new();
        // SAFETY: the handler only changes an atomic, which is allowed in the child of a threaded process.
        WATCHING.get_or_init(|| unsafe { libc::pthread_atfork(None, None, Some(in_child)) } == 0);
    }
    forks()
}

#[cfg(target_os = "linux")]
mod affinity {
    use super::MAX_CPUS;

    const BITS: usize = libc::c_ulong::BITS as usize;
    /// The layout of `cpu_set_t`, without its limit of 1024 CPUs.
    type Mask = [libc::c_ulong; MAX_CPUS / BITS];

    /// The CPUs that the calling thread may run on, ascending.
    pub(crate) fn allowed_cpus() -> Option<Vec<usize>> {
        let mut mask: Mask = [0; _];
        // SAFETY: the size is that of the buffer.
        let status = unsafe { libc::sched_getaffinity(0, size_of::<Mask>(), mask.as_mut_ptr().cast()) };
        let end = BITS * (mask.iter().rposition(|&word| word != 0)? + 1);
        (status == 0).then(|| (0..end).filter(|cpu| mask[cpu / BITS] >> (cpu % BITS) & 1 == 1).collect())
    }

    /// Restricts the calling thread to `cpus`. A refusal costs only locality, so it is ignored.
    pub(crate) fn keep_on(cpus: &[usize]) {
        let mut mask: Mask = [0; _];
        for cpu in cpus.iter().filter(|&&cpu| cpu < MAX_CPUS) {
            mask[cpu / BITS] |= 1 << (cpu % BITS);
        }
        // SAFETY: the size is that of the buffer.
        unsafe { libc::sched_setaffinity(0, size_of::<Mask>(), mask.as_ptr().cast()) };
    }

    pub(crate) fn current_cpu() -> Option<usize> {
        // SAFETY: the call has no arguments and no preconditions.
        usize::try_from(unsafe { libc::sched_getcpu() }).ok()
    }
}

#[cfg(not(target_os = "linux"))]
mod affinity {
    pub(crate) fn allowed_cpus() -> Option<Vec<usize>> {
        None
    }

    pub(crate) fn keep_on(_cpus: &[usize]) {}

    pub(crate) fn current_cpu() -> Option<usize> {
        None
    }
}
