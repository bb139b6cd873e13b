//! Checks and times plans of one layer, with the caches as they are inside a network.

use std::{
    hint::black_box,
    time::{Duration, Instant},
};

use axlane_contract::{ByteType, IntOutput};
use axlane_conv::{
    Algorithm, ConvPlan, Epilogue, Filter, Geometry, IntConvPlan, IntFilter, IntImages, PackedFilter, PackedIntFilter,
};
use axlane_simd::{Activation, Isa};
use axlane_tensor::Storage;
use axlane_threads::Pool;

use super::{Choice, Work, host};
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

#[derive(Clone)]
pub(super) enum Candidate {
    Floats(Box<ConvPlan>),
    Bytes(Algorithm),
}

impl Candidate {
    pub(super) fn choice(&self) -> Choice {
        match self {
            Self::Floats(plan) => Choice::of(plan),
            Self::Bytes(algorithm) => Choice::new(*algorithm, None),
        }
    }
}

pub(super) struct Bench<'a> {
    geometry: Geometry,
    isa: Isa,
    of_bytes: Vec<(Algorithm, PackedIntFilter, IntConvPlan)>,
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
    pub(super) fn new(context: &'a Context, evictor: &'a Evictor, Work { geometry, bytes }: Work) -> Result<Self> {
        let Geometry { batch, input, in_channels, out_channels, groups, window } = geometry;
        let output = geometry.output().explain()?;
        let mut bench = Self {
            geometry,
            isa: context.isa,
            of_bytes: Vec::new(),
            pool: &context.pool,
            evictor,
            input: noise(batch * input[0] * input[1] * in_channels)?,
            weights: noise(out_channels * in_channels / groups * window[0].size * window[1].size)?,
            filters: Vec::new(),
            output: floats(batch * output[0] * output[1] * out_channels)?,
            scratch: Storage::default(),
            expected: Vec::new(),
        };
        let floats = || ConvPlan::new(&geometry, Algorithm::Direct, context.isa, context.pool.threads()).explain();
        let direct = if bytes { Candidate::Bytes(Algorithm::Direct) } else { Candidate::Floats(floats()?.into()) };
        bench.prepare(&direct)?;
        bench.run(&direct)?;
        bench.expected = bench.output.as_slice().to_vec();
        Ok(bench)
    }

    /// Gives the scratch that the candidate needs. Bytes are the first of those that the floats have.
    fn prepare(&mut self, candidate: &Candidate) -> Result<usize> {
        let scratch_len = match *candidate {
            Candidate::Floats(ref plan) => {
                if self.filters.iter().all(|filter| filter.key() != plan.filter_key()) {
                    let filter = PackedFilter::new(plan.filter_key(), Filter::new(self.weights.as_slice()), self.pool);
                    self.filters.push(filter.explain()?);
                }
                plan.scratch_len()
            }
            Candidate::Bytes(algorithm) => {
                if self.of_bytes.iter().all(|known| known.0 != algorithm) {
                    let filter = IntFilter {
                        bytes: &self.weights[..self.weights.len() / 4],
                        element: ByteType::I8,
                        zero_points: &[0],
                    };
                    let filter =
                        PackedIntFilter::new(&self.geometry, algorithm, self.isa, filter, self.pool).explain()?;
                    let plan = IntConvPlan::new(&self.geometry, &filter, self.pool.threads()).explain()?;
                    self.of_bytes.push((algorithm, filter, plan));
                }
                self.of_bytes.iter().map(|known| known.2.scratch_len()).fold(0, usize::max)
            }
        };
        if self.scratch.as_slice::<f32>().len() < scratch_len {
            self.scratch = floats(scratch_len)?;
            self.scratch.fill(0);
        }
        Ok(scratch_len)
    }

    fn run(&mut self, candidate: &Candidate) -> Result<()> {
        let (out, scratch) = (self.output.as_mut_slice(), self.scratch.as_mut_slice());
        match candidate {
            Candidate::Floats(plan) => {
                let filter =
                    self.filters.iter().find(|filter| filter.key() == plan.filter_key()).expect("it was prepared");
                let epilogue = Epilogue::new(None, None, Activation::Identity);
                plan.run(self.pool, self.input.as_slice(), filter, epilogue, out, scratch).explain()
            }
            Candidate::Bytes(algorithm) => {
                let (_, filter, plan) =
                    self.of_bytes.iter().find(|known| known.0 == *algorithm).expect("it was prepared");
                let images =
                    IntImages { bytes: &self.input[..self.input.len() / 4], element: ByteType::U8, zero_point: 128 };
                let output = IntOutput::F32 { out, scales: &[1.0], epilogue: Default::default() };
                plan.run(self.pool, images, filter, output, scratch).explain()
            }
        }
    }

    /// The time of one run with cold weights and warm activations, or `None` if its result is wrong.
    pub(super) fn sample(&mut self, plan: &Candidate) -> Result<Option<Duration>> {
        let scratch_len = self.prepare(plan)?;
        self.output.as_mut_slice().fill(f32::NAN);
        let scratch = &self.scratch[..scratch_len * size_of::<f32>()];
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
        let mut bench = Bench::new(&context, &evictor, Work { geometry: layer, bytes: false }).unwrap();
        let mut sample = |geometry| {
            bench.sample(&Candidate::Floats(ConvPlan::new(geometry, Algorithm::Stem, context.isa, 1).unwrap().into()))
        };
        assert!(sample(&layer).unwrap().is_some());
        assert!(sample(&shifted).unwrap().is_none());
        assert!(!agrees(&[f32::NAN], &[1.0]));
    }
}
