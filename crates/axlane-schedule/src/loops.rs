//! The loops that a schedule's steps leave, and how the declared axes follow from them.

use crate::compute::{Compute, volume};
use crate::error::{Error, illegal};
use crate::formula::is_name;
use crate::schedule::Step;

/// The most axes, counting those that were split or fused away.
pub(crate) const MAX_VARIABLES: usize = 64;

/// Where a variable comes from. It refers only to earlier variables.
#[derive(Clone, Debug)]
pub(crate) enum Origin {
    /// The declared axis of the same number.
    Declared,
    /// The next variable is the inner piece.
    Outer {
        whole: usize,
        factor: usize,
    },
    Inner {
        whole: usize,
    },
    Fused {
        parts: Vec<usize>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mark {
    Unrolled,
    Vectorized,
    Parallel,
}

impl Mark {
    pub(crate) fn action(self) -> &'static str {
        ["unroll", "vectorize", "parallelize"][self as usize]
    }

    pub(crate) fn word(self) -> &'static str {
        ["unrolled", "vectorized", "parallel"][self as usize]
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Variable {
    pub(crate) name: String,
    pub(crate) extent: usize,
    pub(crate) summed: bool,
    pub(crate) origin: Origin,
    pub(crate) mark: Option<Mark>,
}

#[derive(Clone, Debug)]
pub(crate) struct Loops {
    pub(crate) variables: Vec<Variable>,
    /// The variables that are loops, outermost first.
    pub(crate) order: Vec<usize>,
    /// The variable whose loop is a register tile.
    pub(crate) accumulated: Option<usize>,
    /// For each factor that is packed, the variable whose loop packs it, if one does.
    pub(crate) packed: [Option<Option<usize>>; 2],
}

impl Loops {
    pub(crate) fn new(compute: &Compute, steps: &[Step]) -> Result<Self, Error> {
        let mut loops = Self { variables: Vec::new(), order: Vec::new(), accumulated: None, packed: [None; 2] };
        loops.order =
            compute.axes.iter().map(|axis| loops.add(&axis.name, axis.extent, axis.summed, Origin::Declared)).collect();
        for step in steps {
            match step {
                Step::Split { axis, factor } => loops.split(axis, *factor),
                Step::Reorder(axes) => loops.reorder(axes),
                Step::Fuse { axes, name } => loops.fuse(axes, name),
                Step::Unroll(axis) => loops.mark(axis, Mark::Unrolled),
                Step::Vectorize(axis) => loops.mark(axis, Mark::Vectorized),
                Step::Parallel(axis) => loops.mark(axis, Mark::Parallel),
                Step::Accumulate(axis) => loops.accumulate(axis),
                Step::Pack { input, at } => loops.pack(compute, input, at.as_deref()),
            }?;
        }
        Ok(loops)
    }

    /// The loop at a depth.
    pub(crate) fn at(&self, depth: usize) -> &Variable {
        &self.variables[self.order[depth]]
    }

    pub(crate) fn depth_of(&self, variable: usize) -> usize {
        self.order.iter().position(|&other| other == variable).expect("a loop in use is never replaced")
    }

    fn add(&mut self, name: &str, extent: usize, summed: bool, origin: Origin) -> usize {
        self.variables.push(Variable { name: name.to_owned(), extent, summed, origin, mark: None });
        self.variables.len() - 1
    }

    fn find(&self, action: &'static str, axis: &str) -> Result<usize, Error> {
        let names: Vec<_> = self.order.iter().map(|&variable| self.variables[variable].name.as_str()).collect();
        let missing = || illegal(action, axis, format!("there is no such loop; the loops are {}", names.join(", ")));
        names.iter().position(|&name| name == axis).map_or_else(missing, Ok)
    }

    /// Finds a loop that is about to be replaced.
    fn find_plain(&self, action: &'static str, axis: &str) -> Result<usize, Error> {
        let depth = self.find(action, axis)?;
        let variable = Some(self.order[depth]);
        match self.at(depth).mark {
            Some(mark) => illegal(action, axis, format!("it is already {}", mark.word())),
            None if self.accumulated == variable => illegal(action, axis, "it already accumulates"),
            None if self.packed.contains(&Some(variable)) => illegal(action, axis, "an input is already packed at it"),
            None if self.variables.len() + 2 > MAX_VARIABLES => illegal(action, axis, "there are too many loops"),
            None => Ok(depth),
        }
    }

    fn split(&mut self, axis: &str, factor: usize) -> Result<(), Error> {
        let depth = self.find_plain("split", axis)?;
        if factor == 0 {
            return illegal("split", axis, "the factor is 0");
        }
        let (whole, &Variable { extent, summed, .. }) = (self.order[depth], self.at(depth));
        let factor = factor.min(extent.max(1));
        let outer =
            self.add(&format!("{axis}.outer"), extent.div_ceil(factor), summed, Origin::Outer { whole, factor });
        let inner = self.add(&format!("{axis}.inner"), factor, summed, Origin::Inner { whole });
        self.order.splice(depth..=depth, [outer, inner]);
        match volume(self.order.iter().map(|&variable| self.variables[variable].extent)) {
            Some(_) => Ok(()),
            None => illegal("split", axis, "the loops would have too many iterations"),
        }
    }

    fn reorder(&mut self, axes: &[String]) -> Result<(), Error> {
        let mut depths = Vec::new();
        for axis in axes {
            match self.find("reorder", axis)? {
                depth if depths.contains(&depth) => return illegal("reorder", axis, "it is named twice"),
                depth => depths.push(depth),
            }
        }
        let variables: Vec<_> = depths.iter().map(|&depth| self.order[depth]).collect();
        depths.sort_unstable();
        depths.into_iter().zip(variables).for_each(|(depth, variable)| self.order[depth] = variable);
        Ok(())
    }

    fn fuse(&mut self, axes: &[String], name: &str) -> Result<(), Error> {
        let [outermost, _, ..] = axes else {
            return illegal("fuse", axes.first().map_or(name, String::as_str), "fusing takes two loops or more");
        };
        let first = self.find_plain("fuse", outermost)?;
        let summed = self.at(first).summed;
        for (depth, pair) in (first + 1..).zip(axes.windows(2)) {
            if self.find_plain("fuse", &pair[1])? != depth {
                return illegal("fuse", &pair[1], format!("it is not directly inside `{}`", pair[0]));
            } else if self.at(depth).summed != summed {
                return illegal("fuse", &pair[1], format!("just one of it and `{}` is a loop of the sum", pair[0]));
            }
        }
        if !is_name(name) || self.variables.iter().any(|variable| variable.name == name) {
            return illegal(
                "fuse",
                outermost,
                format!("{name:?} is not a new name of letters, digits and underscores"),
            );
        }
        let depths = first..first + axes.len();
        let extent = depths.clone().map(|depth| self.at(depth).extent).product();
        let fused = self.add(name, extent, summed, Origin::Fused { parts: self.order[depths.clone()].to_vec() });
        self.order.splice(depths, [fused]);
        Ok(())
    }

    fn mark(&mut self, axis: &str, mark: Mark) -> Result<(), Error> {
        let variable = self.order[self.find(mark.action(), axis)?];
        if let Some(other) = self.variables.iter().find(|other| other.mark == Some(mark)) {
            return illegal(
                mark.action(),
                axis,
                format!("only one loop can be {}, and `{}` is", mark.word(), other.name),
            );
        }
        match self.variables[variable].mark.replace(mark) {
            Some(old) => illegal(mark.action(), axis, format!("it is already {}", old.word())),
            None if mark == Mark::Parallel && self.variables[variable].summed => {
                illegal(mark.action(), axis, "it is a loop of the sum, so threads would add to the same results")
            }
            None => Ok(()),
        }
    }

    fn accumulate(&mut self, axis: &str) -> Result<(), Error> {
        let variable = self.order[self.find("accumulate over", axis)?];
        match self.accumulated.replace(variable) {
            Some(old) => {
                illegal("accumulate over", axis, format!("`{}` already accumulates", self.variables[old].name))
            }
            None if !self.variables[variable].summed => illegal("accumulate over", axis, "it is not a loop of the sum"),
            None => Ok(()),
        }
    }

    fn pack(&mut self, compute: &Compute, input: &str, at: Option<&str>) -> Result<(), Error> {
        let at = at.map(|axis| self.find("pack at", axis).map(|depth| self.order[depth])).transpose()?;
        let factors = &compute.formula.factors;
        if factors.iter().all(|access| access.input != input) {
            return illegal("pack", input, format!("the factors are {} and {}", factors[0].input, factors[1].input));
        }
        for (packed, _) in self.packed.iter_mut().zip(factors).filter(|(_, access)| access.input == input) {
            if packed.replace(at).is_some() {
                return illegal("pack", input, "it is already packed");
            }
        }
        Ok(())
    }
}
