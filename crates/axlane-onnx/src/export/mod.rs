//! From a program to an ONNX model.
//!
//! An instruction is restated by a formula if ONNX or onnxruntime lacks it as it stands, is otherwise written as the
//! nodes that mean it, and failing that is decomposed. Formulas and decompositions go through the same steps again.

mod blocks;
mod elements;
mod file;
mod formulas;
mod model;
mod nodes;
mod ports;
mod sizes;
mod walk;
mod writer;

use std::path::Path;

use axlane_ir::Program;

use crate::Error;

/// How a program is exported. Start from `SaveOptions::default()`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SaveOptions {
    /// The version of the standard's operators, from 18 to 29. By default 23, or 21 for a program that draws random
    /// numbers, or the least that the program needs.
    pub opset: Option<i64>,
    /// Whether the weights go to a file beside the model even if they fit within protobuf's 2 GiB.
    pub external_data: bool,
}

/// Writes a program as an ONNX model.
///
/// If the process dies meanwhile, `path` loads as the old model or as the new one. It may be the file that the program
/// was loaded from.
///
/// ```
/// use axlane_ir::Builder;
///
/// let b = Builder::new();
/// b.output("y", b.mul(b.input("x", "f32[N]")?, 2.0)?)?;
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("double.onnx");
/// axlane_onnx::save(&b.finish(), &path, &axlane_onnx::SaveOptions::default())?;
/// assert_eq!(axlane_onnx::load(&path, &Default::default())?.outputs()[0].name, "y");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn save(program: &Program, path: &Path, options: &SaveOptions) -> Result<(), Error> {
    let saved = model::build(program, options.opset)
        .and_then(|model| file::save(&model, path, options.external_data).map_err(Error::new));
    saved.map_err(|error| error.while_saving(path))
}

/// The bytes of a program as an ONNX model. Fails if they would need external data.
pub fn to_bytes(program: &Program, options: &SaveOptions) -> Result<Vec<u8>, Error> {
    if options.external_data {
        return Err(Error::new("a model with external data must be saved to a path"));
    }
    file::to_bytes(&model::build(program, options.opset)?).map_err(Error::new)
}
