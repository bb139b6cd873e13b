//! Choosing each convolution's algorithm and tiling by measurement, or by hand.
//!
//! A layer takes the first of these that it has: a [`Choice`] [pinned](crate::Options::pin) on its node, a record in the
//! session's [`Tuning`], and the cost model's pick. A [`Tuner`] makes the records.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use axlane_runtime::tuning::{Tuner, Tuning};
//! use axlane_runtime::{Options, Session};
//!
//! # fn tune(session: Session, inputs: &[(&str, axlane_tensor::TensorView<'_>)]) -> Result<(), axlane_runtime::Error> {
//! let mut tuner = Tuner::new(&session, inputs, Duration::from_secs(30))?;
//! for outcome in &mut tuner {
//!     println!("{:?}", outcome?.winner);
//! }
//! tuner.tuning().save("tuning.json")?;
//!
//! let tuned = Session::new(session.program().clone(), Options::default().tuning(Tuning::open("tuning.json")))?;
//! tuned.tuning_warning().inspect(|warning| eprintln!("{warning}"));
//! # Ok(())
//! # }
//! ```

mod bench;
mod file;
mod host;
mod search;
mod select;

use std::fmt;

pub use axlane_conv::{Algorithm, Axis, Geometry, Parallel, Tiling, Window};
use axlane_conv::{ConvPlan, Winograd};
use axlane_simd::Isa;
pub use file::Tuning;
pub use search::{Outcome, Tuner};
pub(crate) use select::{Settings, integer_algorithm, plan};
use serde::{Deserialize, Serialize};

/// How to compute a convolution. What is left as `None` is the cost model's to pick.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Choice {
    /// The algorithm.
    pub algorithm: Option<Algorithm>,
    /// The blocks, and the loops over them.
    pub tiling: Option<Tiling>,
}

impl Choice {
    /// A choice with these fields.
    pub fn new(algorithm: impl Into<Option<Algorithm>>, tiling: impl Into<Option<Tiling>>) -> Self {
        Self { algorithm: algorithm.into(), tiling: tiling.into() }
    }

    fn of(plan: &ConvPlan) -> Self {
        Self::new(plan.algorithm(), plan.tiling())
    }

    fn plan(
        self,
        geometry: &Geometry,
        winograd: Winograd,
        isa: Isa,
        threads: usize,
    ) -> Result<ConvPlan, axlane_conv::Error> {
        let algorithm = self.algorithm.map_or_else(|| Algorithm::choose(geometry, isa, winograd), Ok)?;
        let plan = ConvPlan::new(geometry, algorithm, isa, threads)?;
        match self.tiling {
            Some(tiling) => plan.with_tiling(tiling),
            None => Ok(plan),
        }
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.algorithm.map_or("default", Algorithm::name))?;
        let Some(Tiling { pixels, channels, outer, parallel, .. }) = self.tiling else { return Ok(()) };
        let outer = if outer == Axis::Pixels { "pixels" } else { "channels" };
        let parallel = match parallel {
            Parallel::Outer => ", parallel",
            Parallel::Both => ", both parallel",
            _ => "",
        };
        write!(f, " {pixels}x{channels} by {outer}{parallel}")
    }
}

/// What a layer computes: its sizes, and whether on bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Work {
    geometry: Geometry,
    bytes: bool,
}

/// Who chose how a layer is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ChosenBy {
    /// The cost model.
    Default,
    /// A record in the tuning file.
    Tuning,
    /// A pin on the node.
    Pin,
}

/// A convolution as a session plans it: see [`Session::convolutions`](crate::Session::convolutions).
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Layer {
    /// The node's name, which is empty if it has none.
    pub node: String,
    /// Its sizes.
    pub geometry: Geometry,
    /// The algorithm in use.
    pub algorithm: Algorithm,
    /// The tiling in use.
    pub tiling: Tiling,
    /// Where those two came from.
    pub chosen_by: ChosenBy,
    #[serde(skip)]
    winograd: Winograd,
}
