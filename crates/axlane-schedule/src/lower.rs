//! Checks that the transformed loops can run, and chooses the compiled code for the innermost ones.

use axlane_contract::micro::{MAX_MR, Microkernels};
use axlane_simd::Isa;

use crate::compute::{Compute, OUTPUT, Offsets};
use crate::error::{Error, illegal};
use crate::leaves::{Kernel, Leaf, RegisterTile, Strided};
use crate::loops::{Loops, Mark, Origin};
use crate::nest::{Nest, Packing};
use crate::schedule::Schedule;
use crate::walk::{BOX_LOOPS, Layout, Walk};

pub(crate) fn lower(compute: &Compute, schedule: &Schedule, isa: Isa) -> Result<Nest, Error> {
    let loops = Loops::new(compute, &schedule.steps)?;
    let packings = [0, 1].map(|factor| packing(compute, &loops, factor));
    let lowering = Lowering { compute, loops: &loops, packings: &packings, isa };
    let (leaf_depth, leaf) = lowering.leaf()?;
    Ok(Nest { compute: compute.clone(), isa, loops, packings, leaf_depth, leaf })
}

/// For each variable, whether it moves a factor.
fn moving(compute: &Compute, loops: &Loops, factor: usize) -> Vec<bool> {
    let mut moves: Vec<bool> = Vec::new();
    for (index, variable) in loops.variables.iter().enumerate() {
        moves.push(match &variable.origin {
            Origin::Declared => compute.axes[index].strides[factor] != 0,
            Origin::Outer { whole, .. } | Origin::Inner { whole } => moves[*whole],
            Origin::Fused { parts } => parts.iter().any(|&part| moves[part]),
        });
    }
    moves
}

fn packing(compute: &Compute, loops: &Loops, factor: usize) -> Option<Packing> {
    let depth = loops.packed[factor]?.map_or(0, |variable| loops.depth_of(variable) + 1);
    let moves = moving(compute, loops, factor);
    let axes: Vec<_> = loops.order[depth..].iter().copied().filter(|&variable| moves[variable]).collect();
    let (mut strides, mut len) = (vec![0; moves.len()], 1);
    for &variable in axes.iter().rev().filter(|&&variable| loops.variables[variable].extent > 1) {
        strides[variable] = len as isize;
        len *= loops.variables[variable].extent;
    }
    let layouts = [Layout::Declared(factor), Layout::Unused, Layout::Packed(&strides)];
    let walk = Walk::new(compute, loops, &axes, &moves, layouts);
    Some(Packing { depth, axes, strides, len, walk })
}

struct Lowering<'a> {
    compute: &'a Compute,
    loops: &'a Loops,
    packings: &'a [Option<Packing>; 2],
    isa: Isa,
}

impl Lowering<'_> {
    fn marked(&self, mark: Mark) -> Option<usize> {
        (0..self.loops.order.len()).find(|&depth| self.loops.at(depth).mark == Some(mark))
    }

    fn refuse<T>(&self, mark: Mark, depth: usize, reason: impl Into<String>) -> Result<T, Error> {
        illegal(mark.action(), &self.loops.at(depth).name, reason)
    }

    /// A walk over the loops of the sum, of the output, or with `None` of both.
    fn walk(&self, walked: &[usize], summed: Option<bool>) -> Walk {
        let in_scope = self.loops.variables.iter().map(|variable| summed.is_none_or(|kind| kind == variable.summed));
        let layout = |array: usize| match self.packings.get(array) {
            Some(Some(packing)) => Layout::Packed(&packing.strides),
            _ => Layout::Declared(array),
        };
        Walk::new(self.compute, self.loops, walked, &in_scope.collect::<Vec<_>>(), [0, 1, OUTPUT].map(layout))
    }

    /// The depth at which compiled code takes over, and that code.
    fn leaf(&self) -> Result<(usize, Leaf), Error> {
        let (loops, innermost) = (self.loops, self.loops.order.len() - 1);
        let vectorized = self.marked(Mark::Vectorized);
        vectorized.map(|depth| self.check_vectorized(depth)).transpose()?;
        let accumulated = loops.accumulated.map(|variable| loops.depth_of(variable));
        if let Some(depth) = accumulated.or(vectorized.filter(|&depth| loops.at(depth).summed)) {
            let free = self.first_free_depth(depth, "in the register tile")?;
            let tile = self.register_tile(depth)?;
            let panels = (free < depth).then(|| self.panel_loop(depth - 1, tile.kernel)).flatten();
            return Ok((depth, Leaf::Tile(RegisterTile { panels, ..tile })));
        }
        let unrolled = self.marked(Mark::Unrolled);
        if let Some(depth) = unrolled.filter(|&depth| depth + 1 != vectorized.unwrap_or(innermost + 1)) {
            let reason =
                "only the innermost loop that is not vectorized, or the rows of a register tile, can be unrolled";
            return self.refuse(Mark::Unrolled, depth, reason);
        }
        let free = self.first_free_depth(unrolled.unwrap_or(innermost), "innermost, or unrolled")?;
        let depth = free.max(loops.order.len().saturating_sub(BOX_LOOPS));
        let walk = self.walk(&loops.order[depth..], None);
        Ok((depth, Leaf::Strided(Strided { walk, vectorized: vectorized.is_some(), unrolled: unrolled.is_some() })))
    }

    /// The depth inside the parallel loop and all packing, which must not be beyond `deepest`.
    fn first_free_depth(&self, deepest: usize, place: &str) -> Result<usize, Error> {
        let parallel = self.marked(Mark::Parallel).map(|depth| (Mark::Parallel.action(), depth + 1));
        let packings = self.packings.iter().flatten().map(|packing| ("pack at", packing.depth));
        match packings.chain(parallel).max_by_key(|&(_, depth)| depth) {
            Some((action, depth)) if depth > deepest => {
                illegal(action, &self.loops.at(depth - 1).name, format!("it is {place}: choose a loop further out"))
            }
            found => Ok(found.map_or(0, |(_, depth)| depth)),
        }
    }

    fn check_vectorized(&self, depth: usize) -> Result<(), Error> {
        if depth + 1 != self.loops.order.len() {
            let reason = format!("it is not innermost: `{}` is inside it", self.loops.at(depth + 1).name);
            return self.refuse(Mark::Vectorized, depth, reason);
        }
        let strides = self.walk(&self.loops.order[depth..], None).strides[BOX_LOOPS - 1];
        let formula = &self.compute.formula;
        let reason = match strides.iter().rposition(|stride| !matches!(stride, 0 | 1)) {
            None => return Ok(()),
            Some(OUTPUT) => format!("it writes `{}` with stride {}, not 1", formula.output, strides[OUTPUT]),
            Some(factor) => {
                let input = &formula.factors[factor].input;
                format!("it reads `{input}` with stride {}, not 0 or 1: pack `{input}`", strides[factor])
            }
        };
        self.refuse(Mark::Vectorized, depth, reason)
    }

    fn register_tile(&self, depth: usize) -> Result<RegisterTile, Error> {
        let (loops, end) = (self.loops, self.loops.order.len());
        let sum_end = (depth..end).find(|&inner| !loops.at(inner).summed).unwrap_or(end);
        for inner in (sum_end..end).map(|inner| loops.at(inner)) {
            let reason = if inner.summed {
                format!("`{}`, a loop of the sum, is inside `{}`", inner.name, loops.at(sum_end).name)
            } else if inner.mark.is_none() {
                format!("`{}` is inside it, and neither unrolled nor vectorized", inner.name)
            } else {
                continue;
            };
            return illegal("accumulate over", &loops.at(depth).name, reason);
        }
        match self.marked(Mark::Unrolled).map(|rows| (rows, loops.at(rows).extent)) {
            Some((rows, _)) if rows < sum_end => {
                return self.refuse(Mark::Unrolled, rows, "with a register tile, only its rows can be unrolled");
            }
            Some((rows, extent)) if extent > MAX_MR => {
                let reason = format!("it has {extent} iterations, and a register tile at most {MAX_MR} rows");
                return self.refuse(Mark::Unrolled, rows, reason);
            }
            _ => {}
        }
        let sum = self.walk(&loops.order[depth..sum_end], Some(true));
        let results = self.walk(&loops.order[sum_end..], Some(false));
        let ([_, rows, columns], terms) = (results.strides, sum.strides[BOX_LOOPS - 1]);
        let is_panel = |factor: usize| {
            (columns[factor], columns[1 - factor], rows[factor]) == (1, 0, 0)
                && terms.iter().all(|&stride| stride >= 0)
                && sum.is_one_run(factor)
        };
        let kernel = match self.marked(Mark::Vectorized) {
            None => Kernel::Scalars,
            Some(lanes) if lanes < sum_end => Kernel::Dot,
            Some(_) => (0..2).find(|&factor| is_panel(factor)).map_or(Kernel::Vectors, |panel| Kernel::Micro { panel }),
        };
        let overwrites = !(0..depth).any(|outer| loops.at(outer).summed);
        Ok(RegisterTile { sum, results, kernel, overwrites, panels: None })
    }

    /// The extent and strides of a loop that steps from one whole panel of columns to the next. One call of the
    /// microkernels can run it, which spreads the cost of finding the tile's rows.
    fn panel_loop(&self, depth: usize, kernel: Kernel) -> Option<(usize, Offsets)> {
        let Kernel::Micro { panel } = kernel else { return None };
        let (loops, innermost, nr) = (self.loops, self.loops.order.len() - 1, Microkernels::of(self.isa).nr());
        let walk = self.walk(&[loops.order[depth], loops.order[innermost]], None);
        let [_, across, _] = walk.strides;
        let is_next_panel = across[OUTPUT] == nr as isize && across[1 - panel] == 0 && across[panel] >= 0;
        (is_next_panel && loops.at(innermost).extent == nr && walk.is_regular())
            .then_some((loops.at(depth).extent, across))
    }
}
