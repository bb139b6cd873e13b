//! A lowered schedule, and the walk over its outer loops.

use std::mem;

use axlane_contract::micro::MAX_NR;
use axlane_simd::Isa;
use axlane_tensor::Storage;
use axlane_threads::{Pool, SharedMut};

use crate::compute::{Compute, check_len};
use crate::error::Error;
use crate::leaves::{self, Arrays, Leaf, Terms};
use crate::loops::{Loops, MAX_VARIABLES, Mark};
use crate::walk::{Values, Walk};

/// A copy of a factor with one dimension for each inner loop that moves it.
#[derive(Clone, Debug)]
pub(crate) struct Packing {
    /// The number of loops around the copying.
    pub(crate) depth: usize,
    pub(crate) axes: Vec<usize>,
    /// By variable.
    pub(crate) strides: Vec<isize>,
    pub(crate) len: usize,
    pub(crate) walk: Walk,
}

/// Scheduled loops for one declaration and SIMD level. `Display` prints them as pseudo-code.
#[derive(Clone, Debug)]
pub struct Nest {
    pub(crate) compute: Compute,
    pub(crate) isa: Isa,
    pub(crate) loops: Loops,
    pub(crate) packings: [Option<Packing>; 2],
    /// The number of loops around the leaf.
    pub(crate) leaf_depth: usize,
    pub(crate) leaf: Leaf,
}

/// One thread's place in the loops, and its memory.
struct Worker {
    values: Values,
    packed: [Storage; 2],
    terms: Terms,
}

impl Nest {
    /// The declaration that the loops compute.
    pub fn compute(&self) -> &Compute {
        &self.compute
    }

    /// Runs the loops. `inputs` are in the order declared, and `output` need not be cleared.
    ///
    /// # Errors
    /// If an array does not have its declared size, or there is no memory for packing.
    pub fn run(&self, pool: &Pool, inputs: &[&[f32]], output: &mut [f32]) -> Result<(), Error> {
        let factors = self.compute.factors(inputs)?;
        check_len(&self.compute.formula.output, &self.compute.output_shape(), output.len())?;
        if self.compute.flops() == 0 || !self.leaf.overwrites() {
            output.fill(0.0);
        }
        if self.compute.flops() == 0 {
            return Ok(());
        }
        let parallel = (0..self.leaf_depth).find(|&depth| self.loops.at(depth).mark == Some(Mark::Parallel));
        let is_shared = |depth: usize| parallel.is_none_or(|parallel| depth <= parallel);
        let team = (0..parallel.map_or(0, |_| pool.threads())).map(|_| self.worker(&|depth| !is_shared(depth)));
        let mut team = team.collect::<Result<Vec<_>, _>>()?;
        let starts = self.compute.sources.map(|(_, start)| start);
        self.enter(
            0,
            Arrays { factors, starts, output: SharedMut::new(output) },
            &mut self.worker(&is_shared)?,
            pool,
            &mut team,
        );
        Ok(())
    }

    /// A worker with room for the packing at the depths that it `runs`.
    fn worker(&self, runs: &dyn Fn(usize) -> bool) -> Result<Worker, Error> {
        let buffer = |factor: usize| match &self.packings[factor] {
            // The microkernels read whole vectors.
            Some(packing) if runs(packing.depth) => Storage::zeroed((packing.len + MAX_NR) * size_of::<f32>()),
            _ => Ok(Storage::default()),
        };
        Ok(Worker { values: [0; MAX_VARIABLES], packed: [buffer(0)?, buffer(1)?], terms: Terms::default() })
    }

    /// Does the packing that belongs at `depth`, and then everything inside.
    fn enter(&self, depth: usize, arrays: Arrays<'_>, worker: &mut Worker, pool: &Pool, team: &mut [Worker]) {
        let here = self.packings.each_ref().map(|packing| packing.as_ref().filter(|packing| packing.depth == depth));
        if here.iter().all(Option::is_none) {
            return self.iterate(depth, arrays, worker, pool, team);
        }
        let mut buffers = [0, 1].map(|factor| here[factor].map(|_| mem::take(&mut worker.packed[factor])));
        let mut arrays = arrays;
        for (factor, (packing, buffer)) in here.into_iter().zip(&mut buffers).enumerate() {
            if let (Some(packing), Some(buffer)) = (packing, buffer) {
                let (source, start) = (arrays.factors[factor], arrays.starts[factor]);
                leaves::pack(&packing.walk, &mut worker.values, source, start, buffer.as_mut_slice());
                (arrays.factors[factor], arrays.starts[factor]) = (buffer.as_slice(), 0);
            }
        }
        self.iterate(depth, arrays, worker, pool, team);
        for (slot, buffer) in worker.packed.iter_mut().zip(buffers) {
            buffer.into_iter().for_each(|buffer| *slot = buffer);
        }
    }

    fn iterate(&self, depth: usize, arrays: Arrays<'_>, worker: &mut Worker, pool: &Pool, team: &mut [Worker]) {
        if depth + self.leaf.adopted_loops() == self.leaf_depth {
            // SAFETY: only a loop over the output is parallel, and its iterations write different results.
            return unsafe { self.leaf.run(self.isa, arrays, &mut worker.values, &mut worker.terms) };
        }
        let (variable, this) = (self.loops.order[depth], self.loops.at(depth));
        if this.mark == Some(Mark::Parallel) {
            for member in team.iter_mut() {
                member.values = worker.values;
                member.terms.forget();
            }
            return pool.for_each_with(this.extent, team, 1, |index, member| {
                member[0].values[variable] = index;
                self.enter(depth + 1, arrays, &mut member[0], Pool::serial(), &mut []);
            });
        }
        for index in 0..this.extent {
            worker.values[variable] = index;
            if this.summed {
                worker.terms.forget();
            }
            self.enter(depth + 1, arrays, worker, pool, team);
        }
        // Packing further out walks this loop too, from its start.
        worker.values[variable] = 0;
    }
}
