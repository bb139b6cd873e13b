//! Elementwise steps of any element types, run in turn on blocks that stay in cache.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use axlane_simd::Isa;
use axlane_threads::Pool;
use bytemuck::{Pod, cast_slice, cast_slice_mut};

use crate::Error;
use crate::tasks::task_len;
use crate::walk::{Walk, element_count, extent};

const BLOCK: usize = if cfg!(test) { 16 } else { 512 };
const STEP_NANOS: f32 = 0.4;

/// Fills a dense block from the dense blocks of up to three operands. Says whether it could.
pub type StepFn = fn(Isa, [&[u8]; 3], &mut [u8]) -> bool;

/// One step of a [`Pipeline`].
#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// What it computes.
    pub run: StepFn,
    /// What it reads: an input, or past the inputs an earlier step. A step with fewer operands repeats one.
    pub operands: [usize; 3],
    /// The bytes in an element of its result.
    pub size: usize,
}

/// Runs steps for each element of a dense output, from inputs of any strides. Elements have 1, 4 or 8 bytes.
#[derive(Clone, Debug)]
pub struct Pipeline {
    /// The size of an element, the walk, and the elements that it spans.
    inputs: Vec<(usize, Walk, usize)>,
    steps: Vec<Step>,
    len: usize,
    task_len: usize,
    isa: Isa,
}

impl Pipeline {
    /// Plans for an output of `shape`, which the last step gives. Each input has the size of its elements, and strides.
    ///
    /// # Errors
    /// If an input's strides do not fit the shape.
    ///
    /// # Panics
    /// If there is no step, one reads a later one, or an element has another size.
    pub fn new(shape: &[usize], inputs: &[(usize, &[usize])], steps: &[Step], isa: Isa) -> Result<Self, Error> {
        let is_ordered = |(step, own): (&Step, usize)| step.operands.iter().all(|&operand| operand < own);
        assert!(!steps.is_empty() && steps.iter().zip(inputs.len()..).all(is_ordered), "the steps are out of order");
        let mut sizes = inputs.iter().map(|input| input.0).chain(steps.iter().map(|step| step.size));
        assert!(sizes.all(|size| matches!(size, 1 | 4 | 8)), "an element has 1, 4 or 8 bytes");
        let len = element_count(shape)?;
        let plan = |&(size, strides): &(usize, &[usize])| {
            extent(shape, strides).map(|span| (size, Walk::of(shape, strides), span))
        };
        let task_len = task_len(len, STEP_NANOS * (1 + steps.len()) as f32, BLOCK);
        Ok(Self { inputs: inputs.iter().map(plan).collect::<Result<_, _>>()?, steps: steps.into(), len, task_len, isa })
    }

    /// The scratch that each thread needs, in values.
    pub fn scratch_len(&self) -> usize {
        // Two more, in case it is not aligned for eight bytes.
        2 * (self.inputs.len() + self.steps.len()) * BLOCK.min(self.len) + 2
    }

    /// Computes the output, and says whether every step could. Each slice is aligned for its elements.
    ///
    /// # Panics
    /// If a slice is not aligned, or not of the planned length.
    pub fn run(&self, inputs: &[&[u8]], output: &mut [u8], scratch: &mut [f32], pool: &Pool) -> bool {
        let size = self.steps[self.steps.len() - 1].size;
        let is_covered = |(bytes, (size, _, span)): (&&[u8], &(usize, Walk, usize))| bytes.len() >= size * span;
        let fits = inputs.len() == self.inputs.len() && inputs.iter().zip(&self.inputs).all(is_covered);
        assert!(fits && output.len() == self.len * size, "the slices are not those that were planned for");
        if self.len <= self.task_len {
            return self.len == 0 || self.run_piece(inputs, 0..self.len, output, scratch);
        }
        let has_failed = AtomicBool::new(false);
        pool.for_each_chunk_with(output, self.task_len * size, scratch, self.scratch_len(), |task, output, scratch| {
            let start = task * self.task_len;
            if !self.run_piece(inputs, start..start + output.len() / size, output, scratch) {
                has_failed.store(true, Relaxed);
            }
        });
        !has_failed.into_inner()
    }

    fn run_piece(&self, inputs: &[&[u8]], piece: Range<usize>, mut output: &mut [u8], scratch: &mut [f32]) -> bool {
        let buffers: &mut [u8] = cast_slice_mut(bytemuck::pod_align_to_mut::<_, u64>(scratch).1);
        let stride = 8 * BLOCK.min(self.len);
        let is_dense = |walk: &Walk| self.len == 1 || (walk.is_flat() && walk.inner.stride == 1);
        for start in piece.clone().step_by(BLOCK) {
            let block = start..piece.end.min(start + BLOCK);
            for (slot, ((size, walk, _), bytes)) in self.inputs.iter().zip(inputs).enumerate() {
                let is_held = start > piece.start && walk.is_flat() && walk.inner.stride == 0;
                let buffer = &mut buffers[slot * stride..][..stride];
                match size {
                    _ if is_held || is_dense(walk) => {}
                    1 => gather::<u8>(bytes, walk, block.clone(), buffer),
                    4 => gather::<u32>(bytes, walk, block.clone(), buffer),
                    _ => gather::<u64>(bytes, walk, block.clone(), buffer),
                }
            }
            for (index, step) in self.steps.iter().enumerate() {
                let (earlier, own) = buffers.split_at_mut((inputs.len() + index) * stride);
                let operands = step.operands.map(|slot| match self.inputs.get(slot) {
                    Some((size, walk, _)) if is_dense(walk) => &inputs[slot][block.start * size..block.end * size],
                    Some((size, ..)) => &earlier[slot * stride..][..block.len() * size],
                    None => &earlier[slot * stride..][..block.len() * self.steps[slot - inputs.len()].size],
                });
                let result = match index + 1 == self.steps.len() {
                    true => output.split_off_mut(..block.len() * step.size).expect("the output holds the piece"),
                    false => &mut own[..block.len() * step.size],
                };
                if !(step.run)(self.isa, operands, result) {
                    return false;
                }
            }
        }
        true
    }
}

fn gather<T: Pod>(source: &[u8], walk: &Walk, block: Range<usize>, buffer: &mut [u8]) {
    let (source, mut buffer): (&[T], &mut [T]) = (cast_slice(source), cast_slice_mut(buffer));
    for run in walk.runs(block, BLOCK) {
        let (source, target) =
            (&source[run.offset..], buffer.split_off_mut(..run.len).expect("a buffer holds a block"));
        match walk.inner.stride {
            0 => target.fill(source[0]),
            1 => target.copy_from_slice(&source[..run.len]),
            stride => target.iter_mut().enumerate().for_each(|(index, slot)| *slot = source[index * stride]),
        }
    }
}
