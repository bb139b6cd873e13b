//! The layout of ONNX's backend tests: `CASE/model.onnx` and `CASE/test_data_set_N/{input,output}_N.pb`.

use std::{
    io,
    path::{Path, PathBuf},
};

use axlane::{
    Program,
    ir::{Datum, Vocabulary},
};

use crate::{Result, inputs::Inputs, terminal::plural};

pub(crate) const MODEL: &str = "model.onnx";

/// The folder itself if it is a case, or else the cases directly in it.
pub(crate) fn find(folder: &Path) -> Result<Vec<PathBuf>> {
    // Half a case counts, so that it fails rather than being passed over.
    let is_case = |folder: &Path| folder.join(MODEL).exists() || folder.join("test_data_set_0").exists();
    let mut cases = if is_case(folder) { vec![folder.to_owned()] } else { entries(folder, "")? };
    cases.retain(|case| is_case(case));
    if cases.is_empty() {
        bail!("found no case in {}: expected {MODEL} in it, or in its folders", folder.display());
    }
    Ok(cases)
}

pub(crate) fn data_sets(case: &Path) -> Result<Vec<PathBuf>> {
    let sets = entries(case, "test_data_set_")?;
    if sets.is_empty() {
        bail!("there is no test_data_set_0 beside the model");
    }
    Ok(sets)
}

/// A tensor goes to the input or weight whose name it has. Names are often empty, and then the file's position counts
/// among the inputs that have no stored tensor.
pub(crate) fn inputs(data_set: &Path, program: &Program, strings: &mut Vocabulary) -> Result<Inputs> {
    let (ports, mut inputs) = (program.input_ports(), Vec::new());
    let path = |index: usize| data_set.join(format!("input_{index}.pb"));
    for index in (0..).take_while(|&index| index < ports.len() || path(index).exists()) {
        let port = ports.get(index);
        axlane::tensor::files::protect(&path(index));
        if let Some(port) = port.filter(|port| port.has_strings) {
            inputs.push((port.name.clone(), axlane::onnx::read_strings(&path(index), strings)?));
            continue;
        } else if let Some(port) = port.filter(|port| port.parts.len() > 1) {
            let datum = axlane::onnx::read_datum(&path(index), port.structure)?;
            inputs.extend(port.parts.iter().cloned().zip(port.split(&datum.view())?));
            continue;
        }
        match (axlane::onnx::read_tensor(&path(index))?, port) {
            (named, _) if program.bindings().iter().any(|binding| binding.name == named.0) => inputs.push(named),
            ((_, tensor), Some(port)) => inputs.push((port.name.clone(), tensor)),
            (_, None) => {
                bail!("the model has {}, but there is also {}", plural(ports.len(), "input"), path(index).display())
            }
        }
    }
    Ok(Inputs(inputs))
}

pub(crate) fn outputs(data_set: &Path, program: &Program, strings: &mut Vocabulary) -> Result<Vec<Datum>> {
    let ports = program.output_ports();
    let (count, path) = (ports.len(), |index: usize| data_set.join(format!("output_{index}.pb")));
    if path(count).exists() {
        bail!("the model has {}, but there is also {}", plural(count, "output"), path(count).display());
    }
    let read = |index: usize| {
        axlane::tensor::files::protect(&path(index));
        Ok(match &ports[index] {
            port if port.has_strings && port.parts.len() == 1 => {
                Datum::Tensor(axlane::onnx::read_strings(&path(index), strings)?)
            }
            port => axlane::onnx::read_datum(&path(index), port.structure)?,
        })
    };
    (0..count).map(read).collect()
}

/// The entries whose names start with `prefix`, sorted.
fn entries(folder: &Path, prefix: &str) -> Result<Vec<PathBuf>> {
    let listed = folder.read_dir().and_then(|entries| entries.collect::<io::Result<Vec<_>>>());
    let mut entries = listed.map_err(|cause| format!("cannot read the folder {}: {cause}", folder.display()))?;
    entries.retain(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    entries.sort_by_key(|entry| entry.file_name());
    Ok(entries.iter().map(|entry| entry.path()).collect())
}
