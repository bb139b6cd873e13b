//! What every part of one session shares.

use std::sync::{Mutex, MutexGuard, PoisonError};

use axlane_simd::Isa;
use axlane_tensor::Arena;
use axlane_threads::Pool;

use crate::{Error, Options, device::Memory, kernels::SharedPackings};

pub(crate) struct Context {
    pub(crate) options: Options,
    pub(crate) isa: Isa,
    pub(crate) pool: Pool,
    pub(crate) io_arena: Arena,
    pub(crate) execution_arena: Arena,
    pub(crate) packings: SharedPackings,
    /// The device's blocks of intermediates that no run is using, with their sizes.
    pub(crate) device_blocks: Mutex<Vec<(usize, Memory)>>,
}

impl Context {
    pub(crate) fn new(options: Options) -> Result<Self, Error> {
        Ok(Self {
            isa: options.simd.map_or_else(Isa::from_env, Isa::new)?,
            pool: Pool::new(options.threads.unwrap_or_else(axlane_threads::default_threads))?,
            io_arena: Arena::for_outputs(),
            execution_arena: Arena::for_execution(),
            packings: SharedPackings::default(),
            device_blocks: Mutex::default(),
            options,
        })
    }
}

/// Locks a cache. None is left half-changed by a panic, so a user's failing kernel does not disable the session.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A bounded cache that forgets the longest unused entry.
pub(crate) struct Recent<T>(Mutex<Vec<T>>);

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Recent<T> {
    #[inline]
    pub(crate) fn find(&self, matches: impl FnMut(&T) -> bool) -> Option<T> {
        let mut entries = lock(&self.0);
        let index = entries.iter().rposition(matches)?;
        entries[index..].rotate_left(1);
        entries.last().cloned()
    }

    pub(crate) fn insert(&self, entry: T, bound: usize) -> T {
        let mut entries = lock(&self.0);
        entries.push(entry.clone());
        let excess = entries.len().saturating_sub(bound);
        entries.drain(..excess);
        entry
    }
}
