//! Fresh random state for each run of a program that draws random numbers.

use std::{
    hash::{BuildHasher, RandomState},
    sync::atomic::{AtomicU64, Ordering},
};

/// The count of a session's runs that had [random banks](axlane_ir::Mark::RandomState).
pub(crate) struct Draws {
    seed: Option<u64>,
    runs: AtomicU64,
}

impl Draws {
    pub(crate) fn new(seed: Option<u64>) -> Self {
        Self { seed, runs: AtomicU64::new(0) }
    }

    /// The state of each bank for the next run. The first word of the first is 0 in a session's first run.
    pub(crate) fn next(&self, banks: usize) -> Vec<[u64; 2]> {
        let run = self.runs.fetch_add(1, Ordering::Relaxed);
        // The process's number keeps the children of a fork apart.
        let seed = self.seed.unwrap_or_else(|| RandomState::new().hash_one(cfg!(unix).then(std::process::id)));
        let state = |bank: u64| {
            let word = scrambled(run * banks as u64 + bank);
            [word, scrambled(word ^ scrambled(!seed))]
        };
        (0..banks as u64).map(state).collect()
    }
}

/// One to one, and 0 for 0.
fn scrambled(word: u64) -> u64 {
    axlane_ir::random_word(word, 0)
}
