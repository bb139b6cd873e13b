//! Storage that is leased, taken back, and leased again.

use std::{
    mem, ops,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use crate::{ALIGNMENT, DType, Error, Storage, Tensor, byte_count};

/// Bounds the search for a block that fits.
const MAX_RETAINED_BLOCKS: usize = 1024;

/// How many bytes of returned storage an arena keeps. The longest unused blocks go first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Retention {
    /// This many, or what the last run used if that is more. See [`Arena::note_run`].
    LastRunOr(usize),
    /// This many and never more.
    AtMost(usize),
}

impl Default for Retention {
    fn default() -> Self {
        Self::LastRunOr(64 << 20)
    }
}

/// An arena's counts, and its sizes in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ArenaStats {
    /// Blocks in use now.
    pub leased_count: usize,
    /// Their size.
    pub leased_size: usize,
    /// Blocks kept for the next lease.
    pub retained_count: usize,
    /// Their size.
    pub retained_size: usize,
    /// Blocks ever taken from the system.
    pub allocated_count: usize,
    /// Their size.
    pub allocated_size: usize,
    /// The largest `leased_size` so far.
    pub peak_leased_size: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Role {
    Outputs,
    Execution,
}

#[derive(Debug)]
struct State {
    role: Role,
    retention: Retention,
    last_run: usize,
    /// Oldest first.
    retained: Vec<Storage>,
    stats: ArenaStats,
}

/// A pool of storage. Clones share it.
#[derive(Clone, Debug)]
pub struct Arena(Arc<Mutex<State>>);

impl Arena {
    /// An arena for results that callers may keep: a lease never ties up more than twice its size.
    pub fn for_outputs() -> Self {
        Self::new(Role::Outputs)
    }

    /// An arena for one block of intermediates per run: any block that is large enough serves, and a larger one
    /// replaces a smaller.
    pub fn for_execution() -> Self {
        Self::new(Role::Execution)
    }

    fn new(role: Role) -> Self {
        let (retention, retained, stats) = Default::default();
        Self(Arc::new(Mutex::new(State { role, retention, last_run: 0, retained, stats })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Leases `bytes` bytes, which hold whatever their last user left.
    pub fn lease(&self, bytes: usize) -> Result<Lease, Error> {
        let mut state = self.state();
        let storage = state.take(size_class(bytes).ok_or(Error::OutOfMemory(bytes))?)?;
        let stats = &mut state.stats;
        stats.leased_count += 1;
        stats.leased_size += storage.len();
        stats.peak_leased_size = stats.peak_leased_size.max(stats.leased_size);
        Ok(Lease { storage, length: bytes, arena: Some(self.clone()) })
    }

    /// Leases a tensor, whose elements are whatever the storage's last user left.
    pub fn tensor(&self, dtype: DType, shape: &[usize]) -> Result<Tensor, Error> {
        Ok(Tensor::leasing(dtype, shape, self.lease(byte_count(dtype, shape)?)?))
    }

    /// Tells the arena the sizes that a run is leasing, for [`Retention::LastRunOr`].
    pub fn note_run(&self, lease_sizes: impl IntoIterator<Item = usize>) {
        let total = lease_sizes.into_iter().map(largest_block).fold(0, usize::saturating_add);
        self.state().last_run = total;
    }

    /// The same for a run that has leased `bytes` so far, and may go on: what is kept for the last run stays.
    pub fn note_part_of_run(&self, bytes: usize) {
        let mut state = self.state();
        state.last_run = state.last_run.max(largest_block(bytes));
    }

    /// The current counts and sizes.
    pub fn stats(&self) -> ArenaStats {
        self.state().stats
    }

    /// The retention bound.
    pub fn retention(&self) -> Retention {
        self.state().retention
    }

    /// Changes the retention bound, and frees what exceeds it.
    pub fn set_retention(&self, retention: Retention) {
        let mut state = self.state();
        state.retention = retention;
        state.enforce_retention();
    }

    /// Frees every retained block and gives the bytes freed. Leases are not affected.
    pub fn trim(&self) -> usize {
        let mut state = self.state();
        state.retained.clear();
        state.stats.retained_count = 0;
        mem::take(&mut state.stats.retained_size)
    }
}

/// Rounds up to one of eight sizes per doubling, so that similar requests share blocks.
fn size_class(bytes: usize) -> Option<usize> {
    let bytes = bytes.max(ALIGNMENT);
    bytes.checked_next_multiple_of((1usize << (bytes.ilog2() - 3)).max(ALIGNMENT))
}

/// A lease may sit in a block of up to twice its class.
fn largest_block(bytes: usize) -> usize {
    size_class(bytes).unwrap_or(bytes).saturating_mul(2)
}

impl State {
    fn take(&mut self, size: usize) -> Result<Storage, Error> {
        let largest = if self.role == Role::Outputs { size.saturating_mul(2) } else { usize::MAX };
        // Newest first, so that among equals the block still in cache wins.
        let fitting =
            self.retained.iter().enumerate().rev().filter(|(_, block)| (size..=largest).contains(&block.len()));
        if let Some((index, _)) = fitting.min_by_key(|(_, block)| block.len()) {
            return Ok(self.remove(index));
        }
        if self.role == Role::Execution && !self.retained.is_empty() {
            self.remove(0);
        }
        let storage = Storage::zeroed(size)?;
        self.stats.allocated_count += 1;
        self.stats.allocated_size = self.stats.allocated_size.saturating_add(size);
        Ok(storage)
    }

    fn remove(&mut self, index: usize) -> Storage {
        let storage = self.retained.remove(index);
        self.stats.retained_count -= 1;
        self.stats.retained_size -= storage.len();
        storage
    }

    fn take_back(&mut self, storage: Storage) {
        self.stats.leased_count -= 1;
        self.stats.leased_size -= storage.len();
        if storage.len() <= self.bound() {
            self.stats.retained_count += 1;
            self.stats.retained_size += storage.len();
            self.retained.push(storage);
        }
        self.enforce_retention();
    }

    fn bound(&self) -> usize {
        match self.retention {
            Retention::LastRunOr(bytes) => bytes.max(self.last_run),
            Retention::AtMost(bytes) => bytes,
        }
    }

    fn enforce_retention(&mut self) {
        while self.stats.retained_size > self.bound() || self.retained.len() > MAX_RETAINED_BLOCKS {
            self.remove(0);
        }
    }
}

/// Aligned bytes that return to their arena when dropped.
#[derive(Debug)]
pub struct Lease {
    storage: Storage,
    length: usize,
    arena: Option<Arena>,
}

impl Lease {
    pub(crate) fn detached(storage: Storage) -> Self {
        Self { length: storage.len(), storage, arena: None }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(arena) = &self.arena {
            arena.state().take_back(mem::take(&mut self.storage));
        }
    }
}

impl ops::Deref for Lease {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.storage[..self.length]
    }
}

impl ops::DerefMut for Lease {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.storage[..self.length]
    }
}
