//! Which examples are held out, and which make each batch. docs/guides/finetuning.md gives the same in Python.

use super::{Dataset, Result, Settings};

/// One step of SplitMix64: short enough to repeat in any language, and tied to no library's version.
fn mix(state: u64) -> u64 {
    axlane_ir::random_word(state, 1)
}

pub(super) struct Order {
    /// `None` for the file's order.
    seed: Option<u64>,
    batch: usize,
    /// Positions in the data, in the order of `pass`.
    pub(super) training: Vec<usize>,
    pass: u64,
    pub(super) validation: Vec<usize>,
}

impl Order {
    pub(super) fn new(data: &Dataset, settings: &Settings) -> Result<Self> {
        let count = data.examples.len() - data.held_out;
        let (seed, share) = (settings.shuffle.then_some(settings.seed), settings.validation);
        let held_out = if share > 0.0 { ((count as f64 * share) as usize).max(1) } else { 0 };
        if held_out >= count {
            bail!("a validation share of {share} leaves none of the {count} example(s) to train on");
        }
        let mut order =
            Self { seed, batch: settings.batch, training: (0..count).collect(), pass: 0, validation: Vec::new() };
        order.arrange(0);
        order.validation = order.training.split_off(count - held_out);
        order.validation.extend(count..data.examples.len());
        Ok(order)
    }

    /// The batch that follows `done` earlier ones. Batches run on from one pass over the data into the next.
    pub(super) fn batch(&mut self, done: u64) -> Vec<usize> {
        let (count, size) = (self.training.len() as u128, self.batch as u128);
        let start = u128::from(done) * size;
        let pick = |place: u128| {
            let pass = 1 + (place / count) as u64;
            if pass != self.pass {
                self.arrange(pass);
            }
            self.training[(place % count) as usize]
        };
        (start..start + size).map(pick).collect()
    }

    fn arrange(&mut self, pass: u64) {
        self.pass = pass;
        if let Some(seed) = self.seed {
            self.training.sort_by_cached_key(|&index| mix(mix(mix(seed) ^ pass) ^ index as u64));
        }
    }
}
