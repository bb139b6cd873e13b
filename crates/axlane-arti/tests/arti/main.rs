//! Each case is a program, and a file of its inputs with the outputs and the fingerprint that arti-fit 3.3.0 gave.

mod cases;
mod mistakes;
mod running;
mod writing;

use std::path::{Path, PathBuf};

use axlane_arti::Formula;
use axlane_ir::{DType, Error, Program};
use axlane_tensor::{Tensor, safetensors};

struct Case {
    path: PathBuf,
    program: Program,
    inputs: Vec<(String, Tensor)>,
    expected: Vec<Tensor>,
    fingerprint: String,
}

impl Case {
    fn folder() -> PathBuf {
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases")
    }

    fn named(name: &str) -> Self {
        let path = Self::folder().join(name).with_extension("json");
        let (program, file) =
            (axlane_arti::load(&path).unwrap(), safetensors::File::open(&path.with_extension("safetensors")).unwrap());
        let tensor = |name: &str| file.tensor(name).unwrap().to_tensor().unwrap();
        let inputs = program.inputs().map(|input| (input.name.clone(), tensor(&input.name))).collect();
        let expected = program.outputs().iter().map(|output| tensor(&output.name)).collect();
        Self { path, inputs, expected, fingerprint: file.metadata("fingerprint").unwrap().into(), program }
    }

    fn all() -> Vec<Self> {
        let paths = std::fs::read_dir(Self::folder()).unwrap().map(|entry| entry.unwrap().path());
        let programs = paths.filter(|path| path.extension().unwrap() == "json");
        let cases: Vec<_> = programs.map(|path| Self::named(path.file_stem().unwrap().to_str().unwrap())).collect();
        assert_eq!(cases.len(), 63);
        cases
    }

    fn text(&self) -> String {
        std::fs::read_to_string(&self.path).unwrap()
    }
}

/// Leaves out the tensors that the program has no binding for.
fn run(program: &Program, inputs: &[(String, Tensor)]) -> Result<Vec<Tensor>, Error> {
    let wanted = inputs.iter().filter(|(name, _)| program.inputs().any(|input| input.name == *name));
    axlane_eval::evaluate(program, &wanted.map(|(name, tensor)| (name.as_str(), tensor.view())).collect::<Vec<_>>())
}

fn fingerprint(program: &Program) -> String {
    Formula::from_program(program).unwrap().fingerprint()
}

/// Floats may differ by a tolerance of their type times the sum of their own magnitude and the tensor's RMS.
fn assert_close(found: &[Tensor], expected: &[Tensor], what: &dyn std::fmt::Debug) {
    assert_eq!(found.len(), expected.len(), "{what:?}");
    for (output, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert_eq!((found.dtype(), found.shape()), (expected.dtype(), expected.shape()), "{what:?}, output {output}");
        let tolerance = match expected.dtype() {
            DType::F64 => 1e-11,
            DType::F32 => 2e-5,
            DType::F16 => 4e-3,
            DType::BF16 => 3e-2,
            _ => {
                assert_eq!(found, expected, "{what:?}, output {output}");
                continue;
            }
        };
        let (found, expected) = (found.view().to_f64_vec(), expected.view().to_f64_vec());
        let rms = (expected.iter().map(|x| x * x).sum::<f64>() / expected.len() as f64).sqrt();
        for (a, b) in found.iter().zip(&expected) {
            assert!((a - b).abs() <= tolerance * (b.abs() + rms), "{what:?}, output {output}: {a}, expected {b}");
        }
    }
}
