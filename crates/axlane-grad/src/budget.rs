//! Chooses which blocks of the forward pass to recompute.
//!
//! The end of the forward pass is kept, because the backward pass needs it first and then has its memory free. What
//! comes before is cut into blocks, and only the values that cross a cut are held until their block is repeated.

use std::collections::BTreeMap;

use axlane_ir::Program;
use axlane_tensor::Lifetime;

use crate::{Result, backward::Task, memory::Buffers};

/// The search takes time in the square of this.
const MOST_CUTS: usize = 256;

/// How many ever tighter plans are tried before the tightest.
const ATTEMPTS: usize = 8;

#[derive(Clone, Debug)]
pub(crate) struct Budget {
    pub(crate) bytes: usize,
    pub(crate) sizes: BTreeMap<String, usize>,
}

/// A place between two forward instructions.
struct Cut {
    position: usize,
    /// The bytes before it that the backward pass reads.
    saved: usize,
    /// The values that the forward pass reads after it.
    crossing: Vec<Lifetime>,
}

pub(crate) fn meet(task: &Task, budget: &Budget) -> Result<Program> {
    let buffers = |program: &Program| Buffers::new(program, &budget.sizes, program.instructions().len());
    let plain = task.derive(&[])?;
    let whole = buffers(&plain)?;
    let mut least = whole.peak()?;
    if least <= budget.bytes {
        return Ok(plain);
    }
    let end = task.tape.writer.instructions().len();
    let cuts = candidates(&plain, &Buffers::new(&plain, &budget.sizes, end)?, &whole, end);
    let saved = cuts[cuts.len() - 1].saved;
    let tightest = tightest_limit(&cuts, saved);

    // The limit covers what is held for later. What each step needs besides shows only in the finished program.
    let mut limit = budget.bytes.saturating_sub(least.saturating_sub(saved));
    for attempt in 0..=ATTEMPTS {
        limit = if attempt == ATTEMPTS { tightest } else { limit.max(tightest) };
        let (positions, held) = choose(&cuts, limit).unwrap_or_default();
        let program = task.derive(&positions)?;
        let peak = buffers(&program)?.peak()?;
        if peak <= budget.bytes {
            return Ok(program);
        }
        least = least.min(peak);
        if limit == tightest {
            break;
        }
        limit = held.saturating_sub(peak - budget.bytes);
    }
    bail!("the memory budget of {} bytes cannot be met: with recomputation the gradient needs {least}", budget.bytes)
}

/// The start, the narrowest place of each stretch of the forward pass, and its end.
fn candidates(program: &Program, forward: &Buffers, whole: &Buffers, end: usize) -> Vec<Cut> {
    let is_forward = |lifetime: &&Lifetime| lifetime.bytes > 0 && lifetime.first < end;
    let values: Vec<_> = forward.lifetimes.iter().filter(is_forward).collect();
    let mut live = vec![0usize; end + 1];
    for value in &values {
        live[value.first + 1..=value.last.min(end)].iter_mut().for_each(|sum| *sum = sum.saturating_add(value.bytes));
    }
    // A cut before an elementwise step would part it from the product whose epilogue it may be.
    let cost = |&position: &usize| (live[position], program.instructions()[position].op.is_elementwise());
    let inner: Vec<_> = (1..end).collect();
    let narrowest = inner.chunks(end.div_ceil(MOST_CUTS).max(1)).filter_map(|all| all.iter().copied().min_by_key(cost));
    let saved: Vec<_> = whole.lifetimes.iter().filter(is_forward).filter(|value| value.last >= end).collect();
    let cut = |position: usize| Cut {
        position,
        saved: total(saved.iter().copied().filter(|value| value.first < position)),
        crossing: values.iter().filter(|value| value.first < position && value.last >= position).map(|&&x| x).collect(),
    };
    [0].into_iter().chain(narrowest).chain([end]).map(cut).collect()
}

fn total<'a>(values: impl Iterator<Item = &'a Lifetime>) -> usize {
    values.fold(0, |sum, value| sum.saturating_add(value.bytes))
}

/// The cuts that recompute least while holding at most `limit` bytes for later, and the most that they hold.
fn choose(cuts: &[Cut], limit: usize) -> Option<(Vec<usize>, usize)> {
    let all = cuts[cuts.len() - 1].saved;
    // For each cut: the fewest bytes held for the blocks before it, and the cut where the last of those starts.
    let mut best: Vec<Option<(usize, usize)>> = Vec::new();
    for cut in cuts {
        let extend = |(from, earlier): (usize, &Option<(usize, usize)>)| {
            let (held, start) = (earlier.as_ref()?.0, &cuts[from]);
            let added = total(cut.crossing.iter().filter(|value| value.first >= start.position));
            (held.saturating_add(cut.saved - start.saved) <= limit).then(|| (held.saturating_add(added), from))
        };
        let found = if best.is_empty() { Some((0, 0)) } else { best.iter().enumerate().filter_map(extend).min() };
        best.push(found);
        if found.is_some_and(|(held, _)| held.saturating_add(all - cut.saved) <= limit) {
            let (mut at, mut positions, mut most, mut saved) = (best.len() - 1, Vec::new(), 0, all);
            loop {
                let (held, from) = best[at]?;
                most = most.max(held + (saved - cuts[at].saved));
                if at == 0 {
                    positions.reverse();
                    return Some((positions, most));
                }
                positions.push(cuts[at].position);
                (saved, at) = (cuts[at].saved, from);
            }
        }
    }
    None
}

/// The least limit, to a thousandth, for which there are cuts. `saved` needs none.
fn tightest_limit(cuts: &[Cut], saved: usize) -> usize {
    let (mut low, mut high) = (0, saved);
    while high - low > 1 + high / 1000 {
        let middle = low + (high - low) / 2;
        match choose(cuts, middle) {
            Some((_, held)) => (low, high) = (low.min(held), held),
            None => low = middle,
        }
    }
    high
}
