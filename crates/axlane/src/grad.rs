//! Reverse-mode differentiation, from program to program.

use std::borrow::Cow;

pub use axlane_grad::{Error, Gradient, gradient};
use axlane_ir::{Binding, Program};

/// `program` in the form whose gradient runs fastest: activations, norms and attention that it spells out in
/// primitives become the single operations that have backward kernels.
///
/// Bindings and outputs stay, and the names of intermediate values go. So `program` comes back as it is unless `wrt`
/// names only bindings and `outputs` only outputs, and also if its float types are settled by each run.
pub fn canonical<'a>(program: &'a Program, wrt: &[&str], outputs: &[&str]) -> Result<Cow<'a, Program>, Error> {
    let can_lose_names = wrt.iter().all(|&name| program.bindings().iter().any(|binding| binding.name == name))
        && outputs.iter().all(|&name| program.outputs().iter().any(|output| output.name == name));
    if !can_lose_names || program.bindings().iter().any(Binding::is_floating) {
        return Ok(Cow::Borrowed(program));
    }
    program.derive(axlane_passes::canonicalize).map(Cow::Owned)
}
