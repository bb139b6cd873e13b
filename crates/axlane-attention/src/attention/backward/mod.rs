//! The cotangents of attention's queries, keys and values. Scores are computed again, a block of queries at a time.

mod rows;
mod task;

use axlane_simd::Isa;
use axlane_threads::Pool;

use self::task::Operands;
use super::{AttentionSpec, HeadStrides, Masks};
use axlane_contract::{
    Error, ensure,
    layout::{LINE, Shared, check_len, even_size, extent},
    micro::{MAX_NR, Microkernels},
    tasks::{run_tasks, useful_threads},
};

/// Queries whose scores are held together. They are the depth of the products that give the keys' cotangents.
const QUERY_BLOCK: usize = 48;
/// With fewer key heads than this in the whole batch, each one's queries are divided among several tasks.
const WANTED_TASKS: usize = 12;
/// Such a task has at least this many blocks of queries, to repay packing the keys again.
const MIN_TASK_BLOCKS: usize = 3;

/// The planned backward form of [`Attention`](crate::Attention). Its scratch grows linearly with the keys.
///
/// ```
/// use axlane_attention::{AttentionBackward, AttentionSpec};
/// use axlane_simd::Isa;
/// use axlane_threads::Pool;
///
/// let spec = AttentionSpec::dense([1, 1, 1, 1], [1, 2, 1]);
/// let plan = AttentionBackward::new(Isa::best(), &spec, [spec.q, spec.k, spec.v], 1)?;
/// let (q, k, v, cotangent) = ([1.0], [0.0, 0.0], [2.0, 6.0], [1.0]);
/// let (mut dq, mut dk, mut dv, mut scratch) = ([0.0], [0.0; 2], [0.0; 2], vec![0.0; plan.scratch_len()]);
/// plan.run(Pool::serial(), [&q, &k, &v, &cotangent], None, [&mut dq, &mut dk, &mut dv], &mut scratch);
/// assert_eq!((dq, dk, dv), ([0.0], [-1.0, 1.0], [0.5, 0.5]));
/// # Ok::<(), axlane_contract::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct AttentionBackward {
    isa: Isa,
    kernels: &'static Microkernels,
    spec: AttentionSpec,
    results: [HeadStrides; 3],
    /// Of the queries, keys, values and cotangent, and then of the results.
    lens: [usize; 7],
    threads: usize,
    query_block: usize,
    /// The tasks that share a key head. The sizes alone decide it, so the order of each sum is fixed.
    parts: usize,
    /// From one query's scores to the next.
    score_stride: usize,
    /// One thread's scratch: keys and values as columns, keys as rows, two sets of scores, and a packed block of rows.
    scratch: [usize; 6],
    /// What all parts but each head's first have summed for its keys and values.
    partial_len: usize,
}

impl AttentionBackward {
    /// Plans for a pool of `threads`. `spec.out` is the layout of the output's cotangent, and `results` are those of
    /// the cotangents of the queries, keys and values. Unlike the forward kernel, this reads keys that a bias hides.
    ///
    /// # Errors
    /// If the heads do not divide, a result's rows overlap, or a size overflows.
    pub fn new(isa: Isa, spec: &AttentionSpec, results: [HeadStrides; 3], threads: usize) -> Result<Self, Error> {
        let AttentionSpec { batch, heads, kv_heads, queries, keys, depth, value_depth, .. } = *spec;
        ensure!(!spec.has_halves, "the backward pass takes keys and values in f32");
        let [q, k, v, _] = AttentionSpec { out: HeadStrides::dense(heads, queries, value_depth), ..*spec }.extents()?;
        let cotangent = extent("the cotangent", spec.out.axes([batch, heads, queries, value_depth]))?;
        let result_len = |out, [heads, rows, width]: [usize; 3]| {
            AttentionSpec { out, ..AttentionSpec::dense([batch, heads, rows, 0], [heads.max(1), 0, width]) }
                .extents()
                .map(|lens| lens[3])
        };
        let dq = result_len(results[0], [heads, queries, depth])?;
        let dk = result_len(results[1], [kv_heads, keys, depth])?;
        let dv = result_len(results[2], [kv_heads, keys, value_depth])?;
        let (kernels, widths) = (Microkernels::of(isa), depth.saturating_add(value_depth));
        let padded = |len: usize| len.saturating_add(2 * MAX_NR);
        extent("the scratch", [(padded(keys), 0), (padded(widths), 0), (threads.max(1), 0), (4 * WANTED_TASKS, 0)])?;
        extent("the queries", [(batch.max(1), 0), (heads.max(kv_heads).max(1), 0), (queries.max(1), 0)])?;

        let query_block = even_size(queries, QUERY_BLOCK, kernels.mr());
        let blocks = heads / kv_heads.max(1) * queries.div_ceil(query_block);
        let parts = WANTED_TASKS.div_ceil((batch * kv_heads).max(1)).min(blocks / MIN_TASK_BLOCKS).max(1);
        let work = [batch, heads, queries, keys, 2 * widths / kernels.lanes() + 4];
        let [all_keys, key_width, widest] =
            [keys, depth, depth.max(value_depth)].map(|len| len.next_multiple_of(kernels.nr()));
        // An odd number of lines keeps the rows from colliding in L1 when they are read by columns.
        let score_stride = (all_keys.div_ceil(LINE) | 1) * LINE;
        let scores = query_block * score_stride;
        let scratch =
            [all_keys * depth, all_keys * value_depth, keys * key_width, scores, scores, query_block * widest];
        Ok(Self {
            isa,
            kernels,
            spec: *spec,
            results,
            lens: [q, k, v, cotangent, dq, dk, dv],
            threads: useful_threads(work.into_iter().fold(1, usize::saturating_mul), threads),
            query_block,
            parts,
            score_stride,
            scratch: scratch.map(|len| len.next_multiple_of(LINE)),
            partial_len: ((parts - 1) * batch * kv_heads * keys * widths).next_multiple_of(LINE),
        })
    }

    /// The number of values that [`run`](Self::run) needs as scratch.
    pub fn scratch_len(&self) -> usize {
        self.partial_len + self.threads * self.scratch.iter().sum::<usize>()
    }

    /// The operation, the type and the level, such as `attention_backward_f32_avx2`.
    pub fn kernel_name(&self) -> String {
        format!("attention_backward_f32_{}", self.isa)
    }

    /// From the queries, keys, values and the output's cotangent, writes the cotangents of the first three.
    ///
    /// # Panics
    /// If a slice is shorter than the plan needs, a bias is given or missing against the plan, or the pool has more
    /// threads than were planned for.
    #[track_caller]
    pub fn run(
        &self,
        pool: &Pool,
        inputs: [&[f32]; 4],
        bias: Option<&[f32]>,
        results: [&mut [f32]; 3],
        scratch: &mut [f32],
    ) {
        self.run_masked(pool, inputs, Masks { bias, ..Masks::default() }, results, scratch);
    }

    /// As [`run`](Self::run), with a bias, a mask or both.
    ///
    /// # Panics
    /// As for `run`, or if lengths are given.
    #[track_caller]
    pub fn run_masked(
        &self,
        pool: &Pool,
        inputs: [&[f32]; 4],
        masks: Masks<'_>,
        results: [&mut [f32]; 3],
        scratch: &mut [f32],
    ) {
        self.spec.check_masks(&masks);
        assert!(masks.lengths.is_none(), "the backward form takes no lengths");
        let names = ["the queries", "the keys", "the values", "the cotangent", "dq", "dk", "dv"];
        let slices = inputs.into_iter().chain(results.iter().map(|result| &**result));
        for (index, slice) in slices.enumerate() {
            check_len(names[index], slice.len(), self.lens[index]);
        }
        check_len("the scratch", scratch.len(), self.scratch_len());
        if self.lens[4..] == [0; 3] {
            return;
        }
        let (partials, scratch) = scratch.split_at_mut(self.partial_len);
        let (inputs, results) = (inputs.map(<[f32]>::as_ptr), results.map(<[f32]>::as_mut_ptr));
        // SAFETY: each task writes its own rows of the results, which do not overlap, and its own partial sums.
        let operands = unsafe { Shared::new(Operands { inputs, masks, results, partials: partials.as_mut_ptr() }) };
        let key_heads = self.spec.batch * self.spec.kv_heads;
        run_tasks(pool, self.threads, key_heads * self.parts, scratch, self.scratch.iter().sum(), &|task, scratch| {
            // SAFETY: every extent was checked above.
            unsafe { self.run_task(task / self.parts, task % self.parts, operands.get(), scratch) }
        });
        if self.parts > 1 {
            // SAFETY: as above, and the tasks that wrote the parts are done.
            run_tasks(pool, self.threads, key_heads, &mut [], 0, &|head, _| unsafe {
                self.add_parts(head, operands.get())
            });
        }
    }
}
