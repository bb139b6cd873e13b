//! Random well-typed programs with inputs, for property tests.
//!
//! ```
//! use axlane_eval::testing::{Case, compare};
//!
//! let case = Case::from_seeds(&[1, 2, 3]);
//! let found = axlane_eval::evaluate(&case.program, &case.input_views())?;
//! compare(&case.expected, &found, 1e-4)?;
//! # Ok::<(), axlane_ir::Error>(())
//! ```

mod draft;
mod layers;
mod moves;
mod spelled;

use std::fmt;

use axlane_ir::Program;
use axlane_tensor::{Tensor, TensorView};
use proptest::prelude::*;

use crate::Result;

/// A program, inputs for it, and the reference evaluator's outputs.
///
/// The outputs are small, and finite unless the case is [hostile](hostile_cases), and nothing branches on a rounded value, so any sound order of `f32` arithmetic
/// passes [`compare`] at `1e-4`.
#[non_exhaustive]
pub struct Case {
    /// Mostly in `f32`, and sometimes in `f64`.
    pub program: Program,
    /// One tensor for each of the program's inputs.
    pub inputs: Vec<(String, Tensor)>,
    /// One tensor for each of the program's outputs.
    pub expected: Vec<Tensor>,
    seeds: Vec<u64>,
    is_hostile: bool,
}

/// Cases of up to eight layers, which shrink by losing layers.
pub fn cases() -> BoxedStrategy<Case> {
    seeds().prop_map(|seeds| Case::from_seeds(&seeds)).boxed()
}

/// As [`cases`], with many more empty axes, and with NaNs and infinities in the inputs.
pub fn hostile_cases() -> BoxedStrategy<Case> {
    seeds().prop_map(|seeds| Case::hostile_from_seeds(&seeds)).boxed()
}

fn seeds() -> impl Strategy<Value = Vec<u64>> {
    prop::collection::vec(any::<u64>().no_shrink(), 2..10)
}

impl Case {
    /// The case that a failure prints the seeds of. The first seed makes an input, and each of the others a layer.
    pub fn from_seeds(seeds: &[u64]) -> Self {
        draft::grow(seeds, false).expect("a layer that fails is left out")
    }

    /// The same for [`hostile_cases`].
    pub fn hostile_from_seeds(seeds: &[u64]) -> Self {
        draft::grow(seeds, true).expect("a layer that fails is left out")
    }

    /// The inputs, as [`evaluate`](crate::evaluate) takes them.
    pub fn input_views(&self) -> Vec<(&str, TensorView<'_>)> {
        self.inputs.iter().map(|(name, tensor)| (name.as_str(), tensor.view())).collect()
    }
}

impl fmt::Debug for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.is_hostile { "hostile_" } else { "" };
        write!(f, "Case::{kind}from_seeds(&{:?})\n{}", self.seeds, self.program)?;
        self.inputs.iter().try_for_each(|(name, tensor)| writeln!(f, "given {name} = {tensor:?}"))
    }
}

/// Fails at the first difference in count, type, shape or value. Floats may differ by `tolerance * (1 + |expected|)`.
pub fn compare(expected: &[Tensor], found: &[Tensor], tolerance: f64) -> Result<()> {
    if expected.len() != found.len() {
        bail!("expected {} outputs, found {}", expected.len(), found.len());
    }
    for (output, (expected, found)) in expected.iter().zip(found).enumerate() {
        let alike = expected.dtype() == found.dtype() && expected.shape() == found.shape();
        if !alike || (!expected.dtype().is_float() && expected != found) {
            bail!("output {output}: expected {expected:?}, found {found:?}");
        }
        for (index, (a, b)) in expected.view().to_f64_vec().into_iter().zip(found.view().to_f64_vec()).enumerate() {
            let close = a.is_finite() && (a - b).abs() <= tolerance * (1.0 + a.abs());
            if !(close || a == b || (a.is_nan() && b.is_nan())) {
                bail!("output {output} of shape {:?}, element {index}: expected {a}, found {b}", expected.shape());
            }
        }
    }
    Ok(())
}
