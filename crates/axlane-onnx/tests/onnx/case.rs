//! Runs a folder in the layout of ONNX's backend tests.

use std::{
    io,
    path::{Path, PathBuf},
};

use axlane_ir::Port;
use axlane_onnx::{Options, load, read_datum};
use axlane_tensor::Tensor;

#[derive(Debug, PartialEq)]
pub(crate) enum Failure {
    /// The model was not imported.
    Refused(String),
    /// An output has the right type and shape, but other elements.
    Differs(String),
    /// Anything else.
    Broken(String),
}

/// The folders directly in `parent`, sorted.
pub(crate) fn folders(parent: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = parent.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.is_dir());
    paths.sort();
    Ok(paths)
}

fn broken(cause: impl ToString) -> Failure {
    Failure::Broken(cause.to_string())
}

pub(crate) fn run(folder: &Path) -> Result<(), Failure> {
    let program = load(&folder.join("model.onnx"), &Options::default());
    let program = program.map_err(|error| Failure::Refused(error.problems()[0].to_string()))?;
    let data_sets = folders(folder).map_err(broken)?;
    if data_sets.is_empty() {
        return Err(broken("it has no data set"));
    }
    for data in data_sets {
        let read = |kind, ports: Vec<Port>| {
            let mut parts = Vec::new();
            for (index, port) in ports.iter().enumerate() {
                let datum = read_datum(&data.join(format!("{kind}_{index}.pb")), port.structure).map_err(broken)?;
                parts.extend(port.split(&datum.view()).map_err(broken)?);
            }
            Ok::<_, Failure>(parts)
        };
        let (inputs, expected) = (read("input", program.input_ports())?, read("output", program.output_ports())?);
        let named: Vec<_> = program.inputs().zip(&inputs).map(|(input, x)| (input.name.as_str(), x.view())).collect();
        let found = axlane_eval::evaluate(&program, &named).map_err(broken)?;
        for ((output, found), expected) in program.outputs().iter().zip(&found).zip(&expected) {
            compare(&output.name, found, expected)?;
        }
    }
    Ok(())
}

fn compare(name: &str, found: &Tensor, expected: &Tensor) -> Result<(), Failure> {
    let [found_type, expected_type] = [found, expected].map(|tensor| format!("{}{:?}", tensor.dtype(), tensor.shape()));
    if found_type != expected_type {
        return Err(broken(format!("{name:?} is {found_type}, expected {expected_type}")));
    }
    let (dtype, [ours, theirs]) = (found.dtype(), [found, expected].map(|tensor| tensor.view().to_f64_vec()));
    // The expected value of a 16-bit output was itself rounded at every step.
    let largest = theirs.iter().filter(|x| x.is_finite()).fold(0.0, |largest, x| x.abs().max(largest));
    let floor = if dtype.size() == 2 { 1e-2 * largest } else { 1e-5 };
    let agrees = |&index: &usize| {
        let (a, b, bytes) = (ours[index], theirs[index], index * dtype.size()..(index + 1) * dtype.size());
        let is_close = (a.is_nan() && b.is_nan()) || (b.is_finite() && (a - b).abs() <= floor + 1e-3 * b.abs());
        found.bytes()[bytes.clone()] == expected.bytes()[bytes] || (dtype.is_float() && is_close)
    };
    match (0..ours.len()).find(|index| !agrees(index)) {
        Some(i) => Err(Failure::Differs(format!("element {i} of {name:?} is {}, expected {}", ours[i], theirs[i]))),
        None => Ok(()),
    }
}
