//! The tensors that a command feeds to a model.

use std::path::{Path, PathBuf};

use axlane::{
    Program, Tensor, TensorView,
    hub::ModelSource,
    ir::Vocabulary,
    tensor::{files::protect, npy, safetensors},
};

use crate::{Result, cases, stand_ins, terminal};

#[derive(Default)]
pub(crate) struct Inputs(pub(crate) Vec<(String, Tensor)>);

impl Inputs {
    pub(crate) fn views(&self) -> Vec<(&str, TensorView<'_>)> {
        self.0.iter().map(|(name, tensor)| (name.as_str(), tensor.view())).collect()
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Tensor> {
        self.0.iter().find(|input| input.0 == name).map(|input| &input.1)
    }

    /// As `x f32[2, 3], mask i64[2]`.
    pub(crate) fn describe(&self) -> String {
        let described = self.0.iter().map(|(name, tensor)| format!("{name} {}", terminal::type_of(tensor.view())));
        if self.0.is_empty() { "none".into() } else { described.collect::<Vec<_>>().join(", ") }
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Inputs")]
pub(crate) struct GivenInputs {
    /// Tensors keyed by name. One that names a weight replaces it
    #[arg(long, value_name = "IN.safetensors")]
    inputs: Vec<PathBuf>,
    /// One tensor, from a .npy or an ONNX .pb file. It replaces one of the same name in --inputs
    #[arg(short, long, value_name = "NAME=FILE", value_parser = name_and_file)]
    input: Vec<(String, PathBuf)>,
}

fn name_and_file(text: &str) -> std::result::Result<(String, PathBuf), &'static str> {
    text.split_once('=').map(|(name, file)| (name.into(), file.into())).ok_or("expected NAME=FILE")
}

impl GivenInputs {
    /// An input of strings comes from a .pb file, and `strings` learns any that are new.
    pub(crate) fn read(&self, program: &Program, strings: &mut Vocabulary) -> Result<Inputs> {
        let (mut tensors, ports) = (Vec::new(), program.input_ports());
        for path in &self.inputs {
            protect(path);
            let file = safetensors::File::open(path)?;
            for name in file.names().into_iter().filter(|name| self.input.iter().all(|single| single.0 != *name)) {
                let tensor = file.tensor(&name)?.to_tensor()?;
                tensors.push((name, tensor));
            }
        }
        for (name, path) in &self.input {
            protect(path);
            let tensor = match has_extension(path, "pb") {
                true if ports.iter().any(|port| port.name == *name && port.has_strings) => {
                    axlane::onnx::read_strings(path, strings)?
                }
                true => axlane::onnx::read_tensor(path)?.1,
                false => npy::load(path)?,
            };
            tensors.push((name.clone(), tensor));
        }
        Ok(Inputs(tensors))
    }
}

pub(crate) fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
}

#[derive(clap::Args)]
pub(crate) struct SampleInputs {
    #[command(flatten)]
    given: GivenInputs,
    /// An open size of the generated inputs, as in batch_size=8
    #[arg(long, value_name = "NAME=N", value_parser = name_and_size)]
    dim: Vec<(String, u32)>,
}

fn name_and_size(text: &str) -> std::result::Result<(String, u32), &'static str> {
    let parsed = text.rsplit_once('=').and_then(|(name, size)| Some((name.into(), size.parse().ok()?)));
    parsed.ok_or("expected NAME=N, with a whole number N")
}

impl SampleInputs {
    /// The given tensors and generated ones for the rest or, if no flag says otherwise, the model's test data.
    pub(crate) fn gather(&self, source: &ModelSource, program: &Program) -> Result<Inputs> {
        let strings = &mut program.vocabulary();
        let mut inputs = self.given.read(program, strings)?;
        let test_data = source.path().with_file_name("test_data_set_0");
        if inputs.0.is_empty() && self.dim.is_empty() && test_data.is_dir() {
            match cases::inputs(&test_data, program, strings) {
                Ok(inputs) => {
                    terminal::note(&format!("Using the inputs in {}", test_data.display()));
                    return Ok(inputs);
                }
                Err(error) => terminal::note(&format!("Not using the test data beside the model: {error}")),
            }
        }
        let generated = stand_ins::missing_inputs(program, &inputs, &self.dim)?;
        if !generated.0.is_empty() {
            terminal::note(&format!("Generated {}", generated.describe()));
        }
        inputs.0.extend(generated.0);
        Ok(inputs)
    }
}
