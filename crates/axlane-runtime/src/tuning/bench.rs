//! Checks and times plans of one layer, with the caches as they are inside a network.

use std::{
    hint::black_box,
    time::{Duration, Instant},
};

use axlane_conv::{Algorithm, ConvPlan, Epilogue, Filter, Geometry, PackedFilter};
use axlane_simd::Activation;
use axlane_tensor::Storage;
use axlane_threads::Pool;

use super::host;
use crate::{
    context::Context,
    error::{Explain, Result},
};

/// The largest error allowed, relative to the largest result.
const TOLERANCE: f32 = 1e-4;
const LINE_BYTES: usize = 64;
const CHUNK_BYTES: usize = 64 << 10;

/// Memory that pushes everything else out of the caches when it is read.
pub(super) struct Evictor(Storage);

impl Evictor {
    pub(super) fn new() -> Result<Self> {
        let mut storage = Storage::zeroed(2 * host::cache_bytes()).explain()?;
        // Pages that were never written all map to one page of zeros.
        storage.fill(1);
        Ok(Self(storage))
    }
}

/// Brings bytes into the caches of the pool's threads.
fn read(pool: &Pool, bytes: &[u8]) {
    pool.for_each(bytes.len().div_ceil(CHUNK_BYTES), |chunk| {
        let (mut at, end, mut sum) = (chunk * CHUNK_BYTES, bytes.len().min((chunk + 1) * CHUNK_BYTES), 0);
        // Unlike an iterator, this keeps up with memory in an unoptimised build too.
        while at < end {
            sum ^= bytes[at];
            at += LINE_BYTES;
        }
        black_box(sum);
    });
}

fn floats(len: usize) -> Result<Storage> {
    Storage::zeroed(len * size_of::<f32>()).explain()
}

/// Repeatable values between -1 and 1.
fn noise(len: usize) -> Result<Storage> {
    let (mut storage, mut state) = (floats(len)?, len as u32 | 1);
    storage.as_mut_slice().fill_with(|| {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        state.cast_signed() as f32 / i32::MAX as f32
    });
    Ok(storage)
}

pub(super) struct Bench<'a> {
    pool: &'a Pool,
    evictor: &'a Evictor,
    input: Storage,
    weights: Storage,
    filters: Vec<PackedFilter>,
    output: Storage,
    scratch: Storage,
    expected: Vec<f32>,
}

impl<'a> Bench<'a> {
    pub(super) fn new(context: &'a Context, evictor: &'a Evictor, geometry: &Geometry) -> Result<Self> {
        let Geometry { batch, input, in_channels, out_channels, groups, window } = *geometry;
        let output = geometry.output().explain()?;
        let mut bench = Self {
            pool: &context.pool,
            evictor,
            input: noise(batch * input[0] * input[1] * in_channels)?,
            weights: noise(out_channels * in_channels / groups * window[0].size * window[1].size)?,
            filters: Vec::new(),
            output: floats(batch * output[0] * output[1] * out_channels)?,
            scratch: Storage::default(),
            expected: Vec::new(),
        };
        let direct = ConvPlan::new(geometry, Algorithm::Direct, context.isa, context.pool.threads()).explain()?;
        bench.prepare(&direct)?;
        bench.run(&direct)?;
        bench.expected = bench.output.as_slice().to_vec();
        Ok(bench)
    }

    fn prepare(&mut self, plan: &ConvPlan) -> Result<()> {
        if self.filters.iter().all(|filter| filter.key() != plan.filter_key()) {
            self.filters
                .push(PackedFilter::new(plan.filter_key(), Filter::new(self.weights.as_slice()), self.pool).explain()?);
        }
        if self.scratch.as_slice::<f32>().len() < plan.scratch_len() {
            self.scratch = floats(plan.scratch_len())?;
            self.scratch.fill(0);
        }
        Ok(())
    }

    fn run(&mut self, plan: &ConvPlan) -> Result<()> {
        let filter = self.filters.iter().find(|filter| filter.key() == plan.filter_key()).expect("it was prepared");
        let (output, scratch) = (self.output.as_mut_slice(), self.scratch.as_mut_slice());
        let epilogue = Epilogue::new(None, None, Activation::Identity);
        plan.run(self.pool, self.input.as_slice(), filter, epilogue, output, scratch).explain()
    }

    /// The time of one run with cold weights and warm activations, or `None` if its result is wrong.
    pub(super) fn sample(&mut self, plan: &ConvPlan) -> Result<Option<Duration>> {
        self.prepare(plan)?;
        self.output.as_mut_slice().fill(f32::NAN);
        let scratch = &self.scratch[..plan.scratch_len() * size_of::<f32>()];
        [&self.evictor.0, scratch, &self.output, &self.input].into_iter().for_each(|bytes| read(self.pool, bytes));
        let start = Instant::now();
        self.run(plan)?;
        Ok(Some(start.elapsed()).filter(|_| agrees(self.output.as_slice(), &self.expected)))
    }
}

fn agrees(output: &[f32], expected: &[f32]) -> bool {
    let allowed = TOLERANCE * expected.iter().fold(0.0, |largest: f32, value| largest.max(value.abs()));
    output.iter().zip(expected).all(|(got, want)| (got - want).abs() <= allowed)
}

#[cfg(test)]
mod tests {
    use axlane_conv::Window;

    use super::*;
    use crate::Options;

    #[test]
    fn a_wrong_result_gets_no_time() {
        let (context, evictor) = (Context::new(Options::default().threads(1)).unwrap(), Evictor(Storage::default()));
        let window = [Window::new(3, 1, 1); 2];
        let layer = Geometry { batch: 1, input: [4, 4], in_channels: 2, out_channels: 2, groups: 1, window };
        let shifted = Geometry { window: [Window { pads: [2, 0], ..window[0] }; 2], ..layer };
        let mut bench = Bench::new(&context, &evictor, &layer).unwrap();
        let mut sample = |geometry| bench.sample(&ConvPlan::new(geometry, Algorithm::Stem, context.isa, 1).unwrap());
        assert!(sample(&layer).unwrap().is_some());
        assert!(sample(&shifted).unwrap().is_none());
        assert!(!agrees(&[f32::NAN], &[1.0]));
    }
}
