//! Scaled dot-product attention, fused so that scores never leave the cache.

mod backward;
mod cached;
mod masks;
mod paged;
mod softmax;
mod split;
mod task;

use axlane_simd::Isa;
use axlane_tensor::f16;
use axlane_threads::Pool;

pub use self::{
    backward::AttentionBackward,
    masks::Masks,
    paged::{Paged, PagedAttention, PagedSpec},
};
use self::{cached::Cached, split::Split, task::Operands};
use axlane_contract::{
    Error, WeightType, ensure,
    layout::{LINE, Shared, check_len, even_size, extent},
    micro::{MAX_MR, MAX_NR, Microkernels},
    tasks::{run_tasks, useful_tasks, useful_threads},
};

/// Values in a packed block of keys and values together: a quarter of the smallest L2.
const KEY_BLOCK_VALUES: usize = 32 << 10;
/// A tile's scores for this many keys stay in L1.
const MAX_KEY_BLOCK: usize = 512;
/// Each task packs the keys anew, which takes about as long as using them on four queries.
const TASK_QUERIES: std::ops::RangeInclusive<usize> = 48..=384;
/// Up to this many queries, keys and values are read where they lie.
const FEW_QUERIES: usize = 8;

/// The strides, in elements, of a tensor with axes batch, head, row and a last one that is contiguous.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HeadStrides {
    /// From one batch entry to the next.
    pub batch: usize,
    /// From one head to the next.
    pub head: usize,
    /// From one query or key to the next.
    pub row: usize,
}

impl HeadStrides {
    /// A dense tensor of `[batch, heads, rows, width]`.
    pub const fn dense(heads: usize, rows: usize, width: usize) -> Self {
        let head = rows.saturating_mul(width);
        Self { batch: heads.saturating_mul(head), head, row: width }
    }

    fn axes(self, [batch, heads, rows, width]: [usize; 4]) -> [(usize, usize); 4] {
        [(batch, self.batch), (heads, self.head), (rows, self.row), (width, 1)]
    }

    fn offset(self, batch: usize, head: usize, row: usize) -> usize {
        batch
            .wrapping_mul(self.batch)
            .wrapping_add(head.wrapping_mul(self.head))
            .wrapping_add(row.wrapping_mul(self.row))
    }
}

/// What a query gives when every key is hidden from it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MaskedRows {
    /// NaN, as a plain softmax does. With no keys at all, the result is still zero.
    #[default]
    Nan,
    /// What weights of zero give.
    Zero,
    /// The same, and also when a NaN or an infinity among its scores leaves the softmax undefined.
    ZeroIfUndefined,
}

impl MaskedRows {
    /// Whether a row whose exponentials have this sum gets weights of zero, rather than NaN or a softmax.
    fn zeroes(self, sum: f32) -> bool {
        self != Self::Nan && sum == 0.0 || self == Self::ZeroIfUndefined && sum.is_nan()
    }
}

/// The sizes, layouts and options of `softmax(scale * q . k + bias) . v`. Make one with [`dense`](Self::dense).
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct AttentionSpec {
    /// The batch size.
    pub batch: usize,
    /// The heads of the queries and the output.
    pub heads: usize,
    /// The heads of the keys and values. Each serves `heads / kv_heads` consecutive heads.
    pub kv_heads: usize,
    /// The number of queries.
    pub queries: usize,
    /// The number of keys and values.
    pub keys: usize,
    /// The width of a query and a key.
    pub depth: usize,
    /// The width of a value and an output row.
    pub value_depth: usize,
    /// The queries' layout.
    pub q: HeadStrides,
    /// The keys' layout.
    pub k: HeadStrides,
    /// The values' layout.
    pub v: HeadStrides,
    /// The output's layout. What lies between its rows is left alone.
    pub out: HeadStrides,
    /// The factor of the dot products.
    pub scale: f32,
    /// The layout of a `[batch, heads, queries, keys]` tensor added to the scores; a stride of 0 broadcasts.
    pub bias: Option<HeadStrides>,
    /// The layout of a tensor of bytes with the same axes. Where it holds 0, the score is the bias alone.
    pub shown: Option<HeadStrides>,
    /// With an offset, query `i` sees only the keys up to and including `i + offset`.
    pub causal: Option<isize>,
    /// What a query that sees no key gives.
    pub masked_rows: MaskedRows,
    /// Whether keys and values are `f16`, for [`Attention::run_on_halves`].
    pub has_halves: bool,
}

impl AttentionSpec {
    /// Dense queries of `[batch, heads, queries, depth]` and values of `[batch, kv_heads, keys, value_depth]`, with
    /// keys and output to match, a scale of `1 / sqrt(depth)` and no mask.
    pub fn dense([batch, heads, queries, depth]: [usize; 4], [kv_heads, keys, value_depth]: [usize; 3]) -> Self {
        Self {
            batch,
            heads,
            kv_heads,
            queries,
            keys,
            depth,
            value_depth,
            q: HeadStrides::dense(heads, queries, depth),
            k: HeadStrides::dense(kv_heads, keys, depth),
            v: HeadStrides::dense(kv_heads, keys, value_depth),
            out: HeadStrides::dense(heads, queries, value_depth),
            scale: 1.0 / (depth.max(1) as f32).sqrt(),
            bias: None,
            shown: None,
            causal: None,
            masked_rows: MaskedRows::default(),
            has_halves: false,
        }
    }

    /// Checks the sizes, and gives the lengths of the queries, keys, values and output.
    fn extents(&self) -> Result<[usize; 4], Error> {
        let Self { batch, heads, kv_heads, queries, keys, depth, value_depth, .. } = *self;
        ensure!(heads.is_multiple_of(kv_heads), "{heads} query heads cannot be shared evenly by {kv_heads} key heads");
        ensure!(u32::try_from(keys).is_ok(), "attention takes fewer than 2^32 keys, not {keys}");
        let mut out = self.out.axes([batch, heads, queries, value_depth]);
        let out_len = extent("the output", out)?;
        out.sort_unstable_by_key(|&(_, stride)| stride);
        let mut inner = 1;
        for (size, stride) in out.into_iter().filter(|&(size, _)| size > 1 && out_len > 0) {
            ensure!(stride >= inner, "the output's rows overlap: its strides are {:?}", self.out);
            inner += (size - 1) * stride;
        }
        for mask in self.bias.iter().chain(&self.shown) {
            extent("a mask", mask.axes([batch, heads, queries, keys]))?;
        }
        Ok([
            extent("the queries", self.q.axes([batch, heads, queries, depth]))?,
            extent("the keys", self.k.axes([batch, kv_heads, keys, depth]))?,
            extent("the values", self.v.axes([batch, kv_heads, keys, value_depth]))?,
            out_len,
        ])
    }

    /// Panics unless `masks` are those that were planned for.
    #[track_caller]
    fn check_masks(&self, masks: &Masks<'_>) {
        let given = [masks.bias.map(<[_]>::len), masks.shown.map(<[_]>::len)];
        for ((name, planned), given) in [("the bias", self.bias), ("the mask", self.shown)].into_iter().zip(given) {
            assert_eq!(given.is_some(), planned.is_some(), "{name} is given exactly when it was planned for");
            if let Some((strides, len)) = planned.zip(given) {
                let axes = strides.axes([self.batch, self.heads, self.queries, self.keys]);
                check_len(name, len, extent(name, axes).unwrap_or(usize::MAX));
            }
        }
        let count = masks.lengths.map_or(1, <[_]>::len);
        assert!(count == 1 || count == self.batch, "there are {count} lengths for a batch of {}", self.batch);
    }

    /// With one query per head, makes the heads that share keys into the rows of one head, so keys are read once.
    fn stack_shared_heads(&mut self) {
        let group = self.heads / self.kv_heads;
        for strides in [&mut self.q, &mut self.out].into_iter().chain(&mut self.bias).chain(&mut self.shown) {
            (strides.row, strides.head) = (strides.head, strides.head.wrapping_mul(group));
        }
        (self.heads, self.queries) = (self.kv_heads, group);
    }
}

/// Planned attention. Its scratch does not grow with the length.
///
/// ```
/// use axlane_attention::{Attention, AttentionSpec};
/// use axlane_simd::Isa;
/// use axlane_threads::Pool;
///
/// let mut spec = AttentionSpec::dense([1, 1, 2, 1], [1, 2, 1]);
/// spec.causal = Some(0);
/// let plan = Attention::new(Isa::best(), &spec, 1)?;
/// let (mut out, mut scratch) = ([0.0; 2], vec![0.0; plan.scratch_len()]);
/// let (q, k, v) = ([1.0, 1.0], [0.5, 0.5], [2.0, 4.0]);
/// plan.run(Pool::serial(), [&q, &k, &v], None, &mut out, &mut scratch);
/// assert_eq!(out, [2.0, 3.0]);
/// # Ok::<(), axlane_contract::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Attention {
    isa: Isa,
    kernels: &'static Microkernels,
    spec: AttentionSpec,
    lens: [usize; 4],
    /// How far the causal limit moves from one row to the next: 0 if the rows are stacked heads.
    causal_step: usize,
    threads: usize,
    task_queries: usize,
    key_block: usize,
    split: Option<Split>,
    /// One thread's scratch: packed keys, packed values, widened ones, scores and the rows' running state. 0 if not used.
    scratch: [usize; 5],
}

impl Attention {
    /// Plans attention for a pool of `threads`.
    ///
    /// # Errors
    /// If the heads do not divide, the output's rows overlap, or a size overflows.
    pub fn new(isa: Isa, spec: &AttentionSpec, threads: usize) -> Result<Self, Error> {
        let (kernels, lens, mut spec) = (Microkernels::of(isa), spec.extents()?, *spec);
        let stacked = spec.queries == 1 && spec.heads > 0;
        if stacked {
            spec.stack_shared_heads();
        }
        let AttentionSpec { queries, keys, depth, value_depth, .. } = spec;
        let (widths, heads) = (depth.saturating_add(value_depth), spec.batch.saturating_mul(spec.heads));
        extent("a block of keys", [(MAX_KEY_BLOCK, 0), (widths, 0), (threads, 0)])?;
        let work = [heads, queries.saturating_add(4), keys, widths / kernels.lanes() + 4];
        let work = work.into_iter().fold(1, usize::saturating_mul);
        let threads = useful_threads(work, threads);
        let share = queries.div_ceil(useful_tasks(work, threads).min(4 * threads).div_ceil(heads.max(1)));
        let task_queries = even_size(queries, share.clamp(*TASK_QUERIES.start(), *TASK_QUERIES.end()), kernels.mr());
        let key_block = even_size(keys, (KEY_BLOCK_VALUES / widths.max(1)).min(MAX_KEY_BLOCK), MAX_NR);
        let reads_halves = kernels.reads(WeightType::F16);
        let packs_keys =
            queries > FEW_QUERIES || spec.has_halves && !(reads_halves && depth.is_multiple_of(kernels.lanes()));
        let packs_values =
            packs_keys || !value_depth.is_multiple_of(if spec.has_halves { kernels.nr() } else { kernels.lanes() });
        let scratch = [
            usize::from(packs_keys) * key_block * depth,
            usize::from(packs_values) * key_block * value_depth.next_multiple_of(kernels.nr()),
            usize::from(packs_values && spec.has_halves) * key_block * depth.max(value_depth),
            MAX_MR * (key_block + LINE),
            (task_queries * softmax::ROW_STATE_LEN).next_multiple_of(LINE),
        ];
        let split = if stacked { Split::plan(&mut spec, key_block) } else { None };
        Ok(Self {
            isa,
            kernels,
            spec,
            lens,
            causal_step: usize::from(!stacked),
            threads,
            task_queries,
            key_block,
            split,
            scratch,
        })
    }

    /// The number of values that [`run`](Self::run) needs as scratch.
    pub fn scratch_len(&self) -> usize {
        self.results_len() + self.threads * self.scratch.iter().sum::<usize>()
    }

    /// The scratch that holds the parts' results, if the keys are split.
    fn results_len(&self) -> usize {
        self.split.map_or(0, |split| split.parts * split.part_len)
    }

    /// The operation, the keys' type and the level, such as `attention_f32_avx2`.
    pub fn kernel_name(&self) -> String {
        format!("attention_{}_{}", if self.spec.has_halves { "f16" } else { "f32" }, self.isa)
    }

    /// Writes the attention of queries, keys and values to `out`.
    ///
    /// # Panics
    /// If a slice is shorter than the plan needs, a bias is given or missing against the plan, or the pool has more
    /// threads than were planned for.
    #[track_caller]
    pub fn run(&self, pool: &Pool, inputs: [&[f32]; 3], bias: Option<&[f32]>, out: &mut [f32], scratch: &mut [f32]) {
        self.run_masked(pool, inputs, Masks { bias, ..Masks::default() }, out, scratch);
    }

    /// As [`run`](Self::run), with any masks.
    ///
    /// # Panics
    /// As for `run`.
    #[track_caller]
    pub fn run_masked(
        &self,
        pool: &Pool,
        [q, k, v]: [&[f32]; 3],
        masks: Masks<'_>,
        out: &mut [f32],
        scratch: &mut [f32],
    ) {
        self.run_on(pool, q, [k, v], masks, out, scratch);
    }

    /// As [`run_masked`](Self::run_masked), for a plan [with halves](AttentionSpec::has_halves). It computes in `f32`.
    ///
    /// # Panics
    /// As for `run`.
    #[track_caller]
    pub fn run_on_halves(
        &self,
        pool: &Pool,
        q: &[f32],
        cache: [&[f16]; 2],
        masks: Masks<'_>,
        out: &mut [f32],
        scratch: &mut [f32],
    ) {
        self.run_on(pool, q, cache, masks, out, scratch);
    }

    #[track_caller]
    fn run_on<T>(
        &self,
        pool: &Pool,
        q: &[f32],
        [k, v]: [&[T]; 2],
        masks: Masks<'_>,
        out: &mut [f32],
        scratch: &mut [f32],
    ) {
        let element = if self.spec.has_halves { WeightType::F16 } else { WeightType::F32 };
        assert_eq!(size_of::<T>(), element.size(), "the plan is for keys and values of {}", element.name());
        self.spec.check_masks(&masks);
        let names = ["the queries", "the keys", "the values", "the output"];
        for (index, len) in [q.len(), k.len(), v.len(), out.len()].into_iter().enumerate() {
            check_len(names[index], len, self.lens[index]);
        }
        if self.lens[3] == 0 {
            return;
        }
        check_len("the scratch", scratch.len(), self.results_len());
        let (results, scratch) = scratch.split_at_mut(self.results_len());
        let target = if self.split.is_some() { results.as_mut_ptr() } else { out.as_mut_ptr() };
        let k = Cached { start: k.as_ptr().cast(), element, stride: self.spec.k.row, width: self.spec.depth };
        let v = Cached { start: v.as_ptr().cast(), element, stride: self.spec.v.row, width: self.spec.value_depth };
        // SAFETY: each task writes its own rows of the output or of its part's results, which do not overlap.
        let operands = unsafe { Shared::new(Operands { q: q.as_ptr(), k, v, masks, out: target }) };
        let tasks = self.spec.batch * self.spec.heads * self.spec.queries.div_ceil(self.task_queries);
        let parts = self.split.map_or(1, |split| split.parts);
        run_tasks(pool, self.threads, tasks * parts, scratch, self.scratch.iter().sum(), &|task, scratch| {
            // SAFETY: every extent was checked above.
            unsafe { self.run_task(task / parts, task % parts, operands.get(), scratch) }
        });
        if let Some(split) = self.split {
            split.merge(&self.spec, results, out);
        }
    }
}
