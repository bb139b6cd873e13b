//! A list of loop transformations, and its saved form.

use axlane_simd::Isa;
use serde::{Deserialize, Serialize};

use crate::{Compute, Error, Nest};

const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(crate) enum Step {
    Split { axis: String, factor: usize },
    Reorder(Vec<String>),
    Fuse { axes: Vec<String>, name: String },
    Unroll(String),
    Vectorize(String),
    Parallel(String),
    Accumulate(String),
    Pack { input: String, at: Option<String> },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "u32", into = "u32")]
struct Version;

impl TryFrom<u32> for Version {
    type Error = String;

    fn try_from(found: u32) -> Result<Self, String> {
        if found == VERSION { Ok(Self) } else { Err(format!("it has version {found}, and this build reads {VERSION}")) }
    }
}

impl From<Version> for u32 {
    fn from(_: Version) -> Self {
        VERSION
    }
}

/// How to order and run the loops of a [`Compute`]. It names axes and holds no extents, so it suits many sizes.
///
/// The empty schedule loops over the output's axes and then the sum's, in the order declared. Each method adds a
/// transformation, and [`lower`](Self::lower) checks them all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[must_use]
pub struct Schedule {
    version: Version,
    pub(crate) steps: Vec<Step>,
}

fn owned(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.to_owned()).collect()
}

impl Schedule {
    /// The default schedule.
    pub fn new() -> Self {
        Self::default()
    }

    fn then(mut self, step: Step) -> Self {
        self.steps.push(step);
        self
    }

    /// Replaces a loop by `AXIS.outer` and `AXIS.inner`, which has `factor` iterations. The last piece may be short.
    pub fn split(self, axis: &str, factor: usize) -> Self {
        self.then(Step::Split { axis: axis.into(), factor })
    }

    /// Splits two loops, and orders the two outer pieces before the two inner ones.
    pub fn tile(self, axes: [&str; 2], factors: [usize; 2]) -> Self {
        let pieces = ["outer", "inner"].iter().flat_map(|piece| axes.map(|axis| format!("{axis}.{piece}")));
        self.split(axes[0], factors[0]).split(axes[1], factors[1]).then(Step::Reorder(pieces.collect()))
    }

    /// Puts these loops in this order, outermost first, in the places that they hold between them.
    pub fn reorder(self, axes: &[&str]) -> Self {
        self.then(Step::Reorder(owned(axes)))
    }

    /// Replaces adjacent loops, outermost first, by one loop called `name`. Either all or none are loops of the sum.
    pub fn fuse(self, axes: &[&str], name: &str) -> Self {
        self.then(Step::Fuse { axes: owned(axes), name: name.into() })
    }

    /// Repeats a loop's body in straight-line code.
    ///
    /// In a register tile, this makes a loop of at most 6 iterations the tile's rows, each with registers of its own.
    /// Otherwise it must be the innermost loop that is not vectorized, and is unrolled by 4.
    pub fn unroll(self, axis: &str) -> Self {
        self.then(Step::Unroll(axis.into()))
    }

    /// Runs the innermost loop in SIMD lanes. Along it, each array must be contiguous or constant.
    ///
    /// A vectorized loop of the sum keeps a partial sum in each lane of a register.
    pub fn vectorize(self, axis: &str) -> Self {
        self.then(Step::Vectorize(axis.into()))
    }

    /// Shares one loop over the output among the pool's threads.
    pub fn parallel(self, axis: &str) -> Self {
        self.then(Step::Parallel(axis.into()))
    }

    /// Keeps the results in registers for the whole of a loop of the sum, making it a register tile.
    ///
    /// Inside it may come more loops of the sum, then one unrolled loop, then one vectorized loop.
    pub fn accumulate(self, axis: &str) -> Self {
        self.then(Step::Accumulate(axis.into()))
    }

    /// Starts each run by copying an input into the order in which the loops read it.
    pub fn pack(self, input: &str) -> Self {
        self.then(Step::Pack { input: input.into(), at: None })
    }

    /// As [`pack`](Self::pack), but each iteration of `axis` copies just what the loops inside it read.
    pub fn pack_at(self, input: &str, axis: &str) -> Self {
        self.then(Step::Pack { input: input.into(), at: Some(axis.into()) })
    }

    /// Applies the transformations to `compute`. Whether they are legal does not depend on `isa`.
    ///
    /// # Errors
    /// [`Error::Illegal`], with the axis and the reason.
    pub fn lower(&self, compute: &Compute, isa: Isa) -> Result<Nest, Error> {
        crate::lower::lower(compute, self, isa)
    }

    /// The saved form, which carries a version.
    #[must_use]
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a schedule holds only strings and numbers")
    }

    /// Reads the saved form.
    ///
    /// # Errors
    /// If the text is damaged or of another version.
    pub fn from_json(text: &str) -> Result<Self, Error> {
        serde_json::from_str(text).map_err(|error| Error::Format(error.to_string()))
    }
}
