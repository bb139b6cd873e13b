//! Decision trees, walked several at a time and without a branch.
//!
//! A row's features become integers in the same order, once with NaN as the least and once as the greatest. A step is then
//! one comparison, which picks one of two neighbouring records. A leaf leads to itself, so trees need no test for their ends.

use std::collections::HashMap;

use axlane_threads::{Pool, is_interrupted};

/// Enough walks to hide the latency of their loads, and few enough for the registers.
const WALKS: usize = 8;
/// The keys of the rows that meet some trees while those are in cache, and the most such rows.
const BLOCK: [usize; 2] = [16 << 10, 256];
/// The walks that are worth handing to another thread.
const TASK_WALKS: usize = 2048;

#[derive(Clone, Copy, Debug)]
struct Record {
    /// No key exceeds a leaf's.
    bound: i64,
    key: u32,
    /// Where a key of at most the bound goes. Any other goes to the record after that.
    next: u32,
}

/// Decision trees, ready to walk.
#[derive(Clone, Debug)]
pub struct Forest {
    records: Vec<Record>,
    /// For each record that is a leaf, which one.
    leaves: Vec<u32>,
    /// For some trees: their roots, their number, and their longest path.
    groups: Vec<([u32; WALKS], usize, u32)>,
    /// For each key, its feature and what it is for a NaN.
    keys: Vec<(usize, i64)>,
}

/// Keeps the order of numbers, and leaves the two extremes free.
fn ordered(value: f64, for_nan: i64) -> i64 {
    let bits = (value + 0.0).to_bits() as i64;
    if value.is_nan() { for_nan } else { bits ^ (bits >> 63 & i64::MAX) }
}

impl Forest {
    /// A node's `links` are its feature, where a value of at most its bound goes, where any other goes, and whether NaN goes
    /// with those. A root or a link names a later node, or if it is negative the leaf `!link`; `None` if one does not.
    pub fn new(roots: &[i32], links: &[[i32; 4]], bounds: &[f64], leaf_count: usize) -> Option<Self> {
        let (mut depths, mut places, mut keys) = (vec![0u32; links.len()], HashMap::new(), Vec::new());
        let depth_of = |depths: &[u32], link: i32, first: usize| match usize::try_from(link) {
            Ok(node) => depths.get(node).copied().filter(|_| node >= first),
            Err(_) => ((!link as usize) < leaf_count).then_some(0),
        };
        for (node, &[_, low, high, _]) in links.iter().enumerate().rev() {
            depths[node] = 1 + depth_of(&depths, low, node + 1)?.max(depth_of(&depths, high, node + 1)?);
        }
        // Each node owns the records of its two successors, and the roots' come last.
        let targets = Vec::from_iter(links.iter().flat_map(|links| &links[1..3]).chain(roots).copied());
        let mut record = |(own, &link): (usize, &i32)| {
            let own = u32::try_from(own).ok()?;
            let Ok(node) = usize::try_from(link) else { return Some(Record { bound: i64::MAX, key: 0, next: own }) };
            let [feature, _, _, nan_is_high] = *links.get(node)?;
            let source = (usize::try_from(feature).ok()?, if nan_is_high == 0 { i64::MIN } else { i64::MAX });
            let key = *places.entry(source).or_insert_with(|| {
                keys.push(source);
                keys.len() as u32 - 1
            });
            Some(Record { bound: ordered(*bounds.get(node)?, i64::MIN), key, next: 2 * node as u32 })
        };
        let records = targets.iter().enumerate().map(&mut record).collect::<Option<_>>()?;
        let group = |(index, own): (usize, &[i32])| {
            let starts = std::array::from_fn(|walk| (2 * links.len() + index * WALKS + walk % own.len()) as u32);
            let depth = own.iter().try_fold(0, |depth, &root| Some(depth_of(&depths, root, 0)?.max(depth)))?;
            Some((starts, own.len(), depth))
        };
        let groups = roots.chunks(WALKS).enumerate().map(group).collect::<Option<_>>()?;
        Some(Self { records, leaves: targets.iter().map(|&link| !link as u32).collect(), groups, keys })
    }

    /// The fewest features that a row must have.
    pub fn features(&self) -> usize {
        self.keys.iter().map(|key| key.0 + 1).max().unwrap_or(0)
    }

    /// The scratch that each thread needs, in values.
    pub fn scratch_len(&self) -> usize {
        BLOCK[0].min(BLOCK[1] * self.keys.len()).max(self.keys.len())
    }

    /// Calls `reach` with a row of `out` and some leaves, until each row of `x` has had that of each tree in order.
    ///
    /// # Panics
    /// If the rows have too few features, `out` is not whole rows of some values, or the scratch is too short.
    pub fn walk<T: Copy + Into<f64> + Send + Sync>(
        &self,
        (x, [rows, features]): (&[T], [usize; 2]),
        out: &mut [T],
        scratch: &mut [i64],
        pool: &Pool,
        reach: impl Fn(&mut [T], &[u32]) + Sync,
    ) {
        let (targets, key_count) = (out.len() / rows.max(1), self.keys.len());
        let shared = rows.div_ceil(2 * pool.threads()).max(TASK_WALKS / (WALKS * self.groups.len() + 1) + 1);
        let block = (BLOCK[0] / key_count.max(1)).clamp(1, BLOCK[1]).min(shared);
        pool.for_each_chunk_with(out, block * targets, scratch, self.scratch_len(), |task, out, keys| {
            for row in 0..out.len() / targets {
                let values = &x[(task * block + row) * features..][..features];
                for (key, &(feature, for_nan)) in keys[row * key_count..][..key_count].iter_mut().zip(&self.keys) {
                    *key = ordered(values[feature].into(), for_nan);
                }
            }
            for &(roots, count, depth) in &self.groups {
                if is_interrupted(out.len() * WALKS * depth as usize) {
                    return;
                }
                for (row, totals) in out.chunks_exact_mut(targets).enumerate() {
                    let ends = self.descend(roots, depth, &keys[row * key_count..][..key_count]);
                    reach(totals, &ends.map(|end| self.leaves[end as usize])[..count]);
                }
            }
        });
    }

    #[inline(always)]
    fn descend(&self, mut places: [u32; WALKS], depth: u32, keys: &[i64]) -> [u32; WALKS] {
        let mut last_sum = u64::MAX;
        for step in 0..depth {
            for place in &mut places {
                // SAFETY: `new` checked every link. The row has all keys, and a tree of any depth has at least one.
                let (record, key) = unsafe {
                    let record = self.records.get_unchecked(*place as usize);
                    (record, *keys.get_unchecked(record.key as usize))
                };
                *place = record.next + u32::from(key > record.bound);
            }
            // After the first step a walk only moves to later records, so an unchanged sum means that all have ended.
            if step >= 6
                && std::mem::replace(&mut last_sum, places.iter().map(|&place| u64::from(place)).sum()) == last_sum
            {
                break;
            }
        }
        places
    }
}
