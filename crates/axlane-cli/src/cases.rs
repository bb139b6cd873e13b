//! The layout of ONNX's backend tests: `CASE/model.onnx` and `CASE/test_data_set_N/{input,output}_N.pb`.

use std::{
    io,
    path::{Path, PathBuf},
};

use axlane::{
    Program,
    ir::{Datum, Port},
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

/// The files' positions count among the inputs that have no stored tensor. The names in them are often empty.
pub(crate) fn inputs(data_set: &Path, program: &Program) -> Result<Inputs> {
    let (ports, mut inputs) = (program.input_ports(), Vec::new());
    for (port, datum) in ports.iter().zip(data(data_set, "input", &ports)?) {
        let parts = match datum {
            Datum::Tensor(tensor) if port.parts.len() == 1 => vec![tensor],
            datum => port.split(&datum.view())?,
        };
        inputs.extend(port.parts.iter().cloned().zip(parts));
    }
    Ok(Inputs(inputs))
}

pub(crate) fn outputs(data_set: &Path, program: &Program) -> Result<Vec<Datum>> {
    data(data_set, "output", &program.output_ports())
}

fn data(data_set: &Path, kind: &str, ports: &[Port]) -> Result<Vec<Datum>> {
    let (count, path) = (ports.len(), |index: usize| data_set.join(format!("{kind}_{index}.pb")));
    if path(count).exists() {
        bail!("the model has {}, but there is also {}", plural(count, kind), path(count).display());
    }
    (0..count).map(|index| Ok(axlane::onnx::read_datum(&path(index), ports[index].structure)?)).collect()
}

/// The entries whose names start with `prefix`, sorted.
fn entries(folder: &Path, prefix: &str) -> Result<Vec<PathBuf>> {
    let listed = folder.read_dir().and_then(|entries| entries.collect::<io::Result<Vec<_>>>());
    let mut entries = listed.map_err(|cause| format!("cannot read the folder {}: {cause}", folder.display()))?;
    entries.retain(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    entries.sort_by_key(|entry| entry.file_name());
    Ok(entries.iter().map(|entry| entry.path()).collect())
}
