//! One of the standard's tests: what kind it is, and how it ends.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use prost::Message;

use crate::Result;

/// Values of `TensorProto.DataType`: the usual floats and integers, and `bool`.
const PLAIN_TYPES: [i32; 13] = [1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 16];
const HALF_TYPES: [i32; 2] = [10, 16];

// Read apart from the importer, which refuses some of the models that must be counted.
macro_rules! messages {
    ($($message:ident { $([$($options:tt)*] $field:ident: $rust:ty),* })*) => {$(
        #[derive(Message)]
        struct $message { $(#[prost($($options)*)] $field: $rust),* }
    )*};
}

messages! {
    Model { [message, required, tag = "7"] graph: Graph, [message, repeated, tag = "8"] opsets: Vec<Opset> }
    Opset { [string, tag = "1"] domain: String }
    Graph {
        [message, repeated, tag = "1"] nodes: Vec<Node>,
        [message, repeated, tag = "11"] inputs: Vec<Declared>,
        [message, repeated, tag = "12"] outputs: Vec<Declared>
    }
    Node { [string, tag = "4"] operator: String }
    Declared { [message, required, tag = "2"] ty: Type }
    Type { [message, required, tag = "1"] tensor: Tensor }
    Tensor { [int32, tag = "1"] element_type: i32 }
}

pub(super) struct Case {
    pub(super) name: String,
    /// Whether its inputs and outputs are tensors of plain numbers, and its operators are in the default domain.
    pub(super) is_plain: bool,
    folder: PathBuf,
    /// The share of an output's largest magnitude by which the expected value may itself be off.
    rounding: &'static str,
}

pub(super) enum Outcome {
    Passed,
    /// The model did not load, and the error says why.
    Refused(String),
    /// An output is not the expected one.
    Differs(String),
    /// A failed run, a panic, a crash, or no end.
    Broken(String),
}

/// The cases directly in `parent`.
pub(super) fn find(parent: &Path) -> Result<Vec<Case>> {
    let unreadable = |path: &Path, cause: &dyn std::error::Error| format!("cannot read {}: {cause}", path.display());
    let mut cases = Vec::new();
    for entry in parent.read_dir().map_err(|error| unreadable(parent, &error))? {
        let (name, folder) = entry.map(|entry| (entry.file_name().to_string_lossy().into_owned(), entry.path()))?;
        if !folder.is_dir() {
            continue;
        }
        let path = folder.join("model.onnx");
        let bytes = fs::read(&path).map_err(|error| unreadable(&path, &error))?;
        let Model { graph, opsets } = Model::decode(&bytes[..]).map_err(|error| unreadable(&path, &error))?;
        let is_among = |types: &[i32], value: &Declared| types.contains(&value.ty.tensor.element_type);
        let is_plain = opsets.iter().all(|opset| opset.domain.is_empty())
            && graph.inputs.iter().chain(&graph.outputs).all(|value| is_among(&PLAIN_TYPES, value));
        let rounding = if graph.outputs.iter().any(|value| is_among(&HALF_TYPES, value)) {
            "1e-2"
        } else if graph.nodes.iter().any(|node| matches!(node.operator.as_str(), "DFT" | "STFT")) {
            "1e-5"
        } else {
            "0"
        };
        cases.push(Case { name, is_plain, folder, rounding });
    }
    if cases.is_empty() { Err(format!("there is no case in {}", parent.display()).into()) } else { Ok(cases) }
}

impl Case {
    pub(super) fn run(&self, axlane: &Path, device: &str, limit: Duration) -> io::Result<Outcome> {
        let mut command = Command::new(axlane);
        command.arg("check").arg(&self.folder).args(["--json", "--threads", "2", "--device", device]);
        command.args(["--rtol", "1e-3", "--atol", "1e-5", "--scale-tol", self.rounding, "--norm-tol", "0"]);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let (output, (sender, receiver)) = (child.stdout.take(), mpsc::channel());
        thread::spawn(move || {
            let mut text = String::new();
            output.and_then(|mut output| output.read_to_string(&mut text).ok());
            sender.send(text)
        });
        let Ok(text) = receiver.recv_timeout(limit) else {
            child.kill()?;
            return child.wait().map(|_| Outcome::Broken(format!("it took more than {limit:?}")));
        };
        let (status, report) = (child.wait()?, serde_json::from_str(&text).unwrap_or(serde_json::Value::Null));
        let report = &report["cases"][0];
        let cause = report["failure"].as_str().map(str::to_owned);
        Ok(match (status.code(), report["failed_in"].as_str(), cause) {
            (Some(0), _, _) if report["passed"] == true => Outcome::Passed,
            (Some(1), Some("load"), Some(cause)) => Outcome::Refused(cause),
            (Some(1), Some("compare"), Some(cause)) => Outcome::Differs(cause),
            (_, _, cause) => Outcome::Broken(cause.unwrap_or_else(|| format!("it gave no report ({status})"))),
        })
    }
}
