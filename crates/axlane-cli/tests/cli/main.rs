//! The commands, through the built binary.

mod arti;
mod check;
mod classify;
mod embed;
mod evaluate;
mod files;
mod finetune;
mod generate;
mod grad;
mod outputs;
mod quantize;
mod released;
mod reports;
mod run;
mod tune;

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Output},
};

use axlane::{
    Tensor,
    ir::{Assembler, BinaryFn, UnaryFn},
    tensor::npy,
};
use serde_json::Value;
use tempfile::TempDir;

fn onnx_cases() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../axlane-onnx/tests/cases")
}

/// A scratch folder that commands run in. A command line is split at spaces.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::Builder::new().prefix("déjà vu ").tempdir().unwrap())
    }

    /// With `model.json`, which computes `y = |x| * weight`, and an `x.npy` for it.
    fn with_model() -> Self {
        let (folder, mut asm) = (Self::new(), Assembler::new());
        let x = asm.input("x", "f32[rows, 2]".parse().unwrap()).unwrap();
        let weight = asm.bank("weight", Tensor::from_slice(&[2], &[10f32, 100.0]).unwrap().into()).unwrap();
        let magnitude = asm.unary(UnaryFn::Abs, x).unwrap();
        asm.name(magnitude, "magnitude").unwrap();
        let y = asm.binary(BinaryFn::Mul, magnitude, weight).unwrap();
        asm.output("y", y).unwrap();
        asm.finish().save(folder.path("model.json")).unwrap();
        folder.write_npy("x.npy", &[1, 2], &[-1f32, 2.0]);
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    fn write_npy<T: axlane::tensor::Element>(&self, name: &str, shape: &[usize], values: &[T]) {
        npy::save(&self.path(name), Tensor::from_slice(shape, values).unwrap().view()).unwrap();
    }

    /// Copies the ONNX case `fused_intermediate_is_output` to `name`.
    fn copy_case(&self, name: &str) {
        for part in ["", "test_data_set_0"] {
            let entries = onnx_cases().join("fused_intermediate_is_output").join(part).read_dir().unwrap();
            for entry in entries.map(Result::unwrap).filter(|entry| entry.path().is_file()) {
                self.write(&format!("{name}/{part}/{}", entry.file_name().display()), fs::read(entry.path()).unwrap());
            }
        }
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_axlane"));
        command.args(line.split(' ')).current_dir(self.0.path());
        command
    }

    /// Gives standard output and standard error.
    #[track_caller]
    fn succeeds(&self, line: &str) -> [String; 2] {
        streams(self.command(line).output().unwrap(), 0)
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.succeeds(&format!("{line} --json"))[0]).unwrap()
    }

    /// Expects this exit code, no result, and these parts in the message.
    #[track_caller]
    fn fails(&self, line: &str, code: i32, parts: &[&str]) {
        let [result, message] = streams(self.command(line).output().unwrap(), code);
        assert_eq!(result, "");
        assert_says(&message, parts);
    }
}

#[track_caller]
fn streams(output: Output, code: i32) -> [String; 2] {
    let streams = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(code), "{streams:#?}");
    streams
}

#[track_caller]
fn assert_says(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{text}\nlacks one of {parts:?}");
}
