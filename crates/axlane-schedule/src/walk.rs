//! Covers the iterations of some loops with boxes: up to three loops with fixed trip counts and strides.
//!
//! Within a box nothing is tested or divided, so compiled loops can run it. A box ends where a split runs past its axis,
//! or where a fused loop carries from one part into the next.

use crate::compute::{Compute, Offsets, advance};
use crate::loops::{Loops, MAX_VARIABLES, Origin};

pub(crate) const BOX_LOOPS: usize = 3;

/// The current value of each variable.
pub(crate) type Values = [usize; MAX_VARIABLES];

/// The trip counts are outermost first. A box of fewer loops starts with counts of 1.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LoopBox {
    pub(crate) start: Offsets,
    pub(crate) counts: [usize; BOX_LOOPS],
}

/// A variable that moves with a loop, and must stay below its extent for the loop's strides to hold.
#[derive(Clone, Copy, Debug)]
struct Limit {
    variable: usize,
    extent: usize,
    step: usize,
}

/// What one iteration of a loop does, until it meets a limit.
#[derive(Clone, Debug)]
struct Motion {
    variable: usize,
    extent: usize,
    strides: Offsets,
    limits: Vec<Limit>,
    /// Whether there may be more iterations beyond a limit.
    carries: bool,
}

impl Motion {
    fn of(compute: &Compute, loops: &Loops, in_scope: &[bool], variable: usize) -> Self {
        let (extent, of) = (loops.variables[variable].extent, |other| Self::of(compute, loops, in_scope, other));
        let limit = |variable: usize| Limit { variable, extent: loops.variables[variable].extent, step: 1 };
        let still = Self { variable, extent, strides: [0; 3], limits: Vec::new(), carries: false };
        let piece = |whole: usize, factor: usize, step: usize| {
            let mut motion = of(whole);
            motion.limits.extend((motion.extent % factor != 0).then(|| limit(whole)));
            motion.limits.iter_mut().for_each(|limit| limit.step *= step);
            Self { strides: advance([0; 3], motion.strides, step), ..motion }
        };
        let motion = match &loops.variables[variable].origin {
            _ if extent <= 1 || !in_scope[variable] => still,
            Origin::Declared => Self { strides: compute.axes[variable].strides, ..still },
            &Origin::Outer { whole, factor } => piece(whole, factor, factor),
            &Origin::Inner { whole } => piece(whole, extent, 1),
            Origin::Fused { parts } => {
                let mut parts: Vec<_> = parts.iter().map(|&part| of(part)).filter(|part| part.extent > 1).collect();
                let continues = |pair: &[Self]| {
                    pair.iter().all(|part| part.limits.is_empty() && in_scope[part.variable])
                        && pair[0].strides == advance([0; 3], pair[1].strides, pair[1].extent)
                };
                let carries = !parts.windows(2).all(continues);
                let mut innermost = parts.pop().expect("a loop of several iterations has a part of several");
                innermost.limits.extend(carries.then(|| limit(innermost.variable)));
                Self { carries: innermost.carries || carries, ..innermost }
            }
        };
        Self { variable, extent, ..motion }
    }

    fn step_of(&self, variable: usize) -> usize {
        self.limits.iter().find(|limit| limit.variable == variable).map_or(0, |limit| limit.step)
    }
}

/// Where the elements of one of a walk's three arrays lie.
#[derive(Clone, Copy)]
pub(crate) enum Layout<'a> {
    /// As the declaration has it for this factor, or the output.
    Declared(usize),
    /// With a stride for each variable, which is 0 unless it is a loop.
    Packed(&'a [isize]),
    Unused,
}

#[derive(Clone, Debug)]
enum Relation {
    Split {
        whole: usize,
        extent: usize,
        outer: usize,
        factor: usize,
    },
    /// Each part with its extent, innermost first.
    Fuse {
        fused: usize,
        parts: Vec<(usize, usize)>,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct Walk {
    loops: Vec<Motion>,
    /// In the order that leads from loops to axes.
    relations: Vec<Relation>,
    /// The offsets are the sum of these variables' multiples.
    terms: Vec<(usize, Offsets)>,
    /// Those of a box's loops.
    pub(crate) strides: [Offsets; BOX_LOOPS],
}

impl Walk {
    /// Walks the loops of `walked`. Variables that are not `in_scope` add nothing to offsets, and exclude no iteration.
    pub(crate) fn new(
        compute: &Compute,
        loops: &Loops,
        walked: &[usize],
        in_scope: &[bool],
        layouts: [Layout<'_>; 3],
    ) -> Self {
        let laid_out = |variable: usize, declared: Offsets| {
            layouts.map(|layout| match layout {
                Layout::Declared(array) => declared[array],
                Layout::Packed(strides) => strides[variable],
                Layout::Unused => 0,
            })
        };
        let motion = |&variable: &usize| {
            let motion = Motion::of(compute, loops, in_scope, variable);
            Motion { strides: laid_out(variable, motion.strides), ..motion }
        };
        let mut walk = Self {
            loops: walked.iter().map(motion).collect(),
            relations: Vec::new(),
            terms: Vec::new(),
            strides: [[0; 3]; BOX_LOOPS],
        };
        walk.strides.iter_mut().rev().zip(walk.loops.iter().rev()).for_each(|(strides, own)| *strides = own.strides);
        let extent = |variable: usize| loops.variables[variable].extent;
        for variable in (0..loops.variables.len()).rev().filter(|&variable| in_scope[variable]) {
            let strides = laid_out(variable, compute.axes.get(variable).map_or([0; 3], |axis| axis.strides));
            walk.terms.extend((strides != [0; 3]).then_some((variable, strides)));
            walk.relations.extend(match &loops.variables[variable].origin {
                &Origin::Outer { whole, factor } => {
                    Some(Relation::Split { whole, extent: extent(whole), outer: variable, factor })
                }
                Origin::Fused { parts } => {
                    let parts = parts.iter().rev().map(|&part| (part, extent(part))).collect();
                    Some(Relation::Fuse { fused: variable, parts })
                }
                Origin::Declared | Origin::Inner { .. } => None,
            });
        }
        walk
    }

    /// Whether every iteration runs, each at the same strides from the last.
    pub(crate) fn is_regular(&self) -> bool {
        self.loops.iter().all(|motion| motion.limits.is_empty())
    }

    /// Whether an array moves by one stride through all the loops, as if they were one.
    pub(crate) fn is_one_run(&self, array: usize) -> bool {
        let moving: Vec<_> = self.loops.iter().filter(|motion| motion.extent > 1).collect();
        moving.windows(2).all(|pair| pair[0].strides[array] == pair[1].strides[array] * pair[1].extent as isize)
    }

    /// Visits boxes that hold each iteration once, in the order of the loops. The walked loops must be at 0, and end so.
    pub(crate) fn cover(&self, values: &mut Values, visit: &mut dyn FnMut(LoopBox)) {
        if !self.loops.is_empty() {
            self.cover_from(&self.loops, values, visit);
        } else if self.resolve(values) {
            visit(LoopBox { start: self.offsets(values), counts: [1; BOX_LOOPS] });
        }
    }

    fn cover_from(&self, loops: &[Motion], values: &mut Values, visit: &mut dyn FnMut(LoopBox)) {
        let Some((first, rest)) = loops.split_first() else { return };
        while values[first.variable] < first.extent {
            let is_inside = self.resolve(values);
            if !is_inside && !loops.iter().any(|motion| motion.carries) {
                break;
            }
            match (is_inside && loops.len() <= BOX_LOOPS).then(|| largest_box(loops, values)).flatten() {
                Some(counts) => {
                    visit(LoopBox { start: self.offsets(values), counts });
                    values[first.variable] += counts[BOX_LOOPS - loops.len()];
                }
                None => {
                    self.cover_from(rest, values, visit);
                    values[first.variable] += 1;
                }
            }
        }
        values[first.variable] = 0;
    }

    /// Works out the other variables from the loops', and tells whether all are within their extents.
    fn resolve(&self, values: &mut Values) -> bool {
        self.relations.iter().all(|relation| match *relation {
            Relation::Split { whole, extent, outer, factor } => {
                values[whole] = values[outer] * factor + values[outer + 1];
                values[whole] < extent
            }
            Relation::Fuse { fused, ref parts } => {
                let mut rest = values[fused];
                for &(part, extent) in parts {
                    (values[part], rest) = if rest < extent { (rest, 0) } else { (rest % extent, rest / extent) };
                }
                true
            }
        })
    }

    fn offsets(&self, values: &Values) -> Offsets {
        self.terms.iter().fold([0; 3], |sum, &(variable, strides)| advance(sum, strides, values[variable]))
    }
}

/// The box of as many iterations of the first loop as have all their inner iterations within the limits.
fn largest_box(loops: &[Motion], values: &Values) -> Option<[usize; BOX_LOOPS]> {
    let mut all = [1; BOX_LOOPS];
    let counts = &mut all[BOX_LOOPS - loops.len()..];
    let room = |limit: &Limit| limit.extent - 1 - values[limit.variable];
    let clip = |count: usize, room: usize, step: usize| if (count - 1) * step > room { room / step + 1 } else { count };
    for (count, motion) in counts.iter_mut().zip(loops).skip(1) {
        let ends = motion.limits.iter().filter(|_| !motion.carries);
        *count = ends.fold(motion.extent, |count, limit| clip(count, room(limit), limit.step));
    }
    counts[0] = loops[0].extent - values[loops[0].variable];
    for limit in loops.iter().flat_map(|motion| &motion.limits) {
        let inner = counts.iter().zip(loops).skip(1);
        let used = inner.map(|(count, motion)| (count - 1) * motion.step_of(limit.variable)).sum();
        counts[0] = clip(counts[0], room(limit).checked_sub(used)?, loops[0].step_of(limit.variable));
    }
    Some(all)
}
