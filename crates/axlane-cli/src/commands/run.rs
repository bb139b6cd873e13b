use std::{
    collections::HashSet,
    ffi::OsString,
    path::{Path, PathBuf},
};

use axlane::{
    Tensor, TensorView,
    ir::Vocabulary,
    tensor::{Constant, npy, safetensors},
};
use serde_json::json;

use crate::{
    Result,
    inputs::{GivenInputs, has_extension},
    model::{self, ComputeFlags},
    terminal::{self, number},
};

/// How many leading elements a summary shows.
const SHOWN: usize = 6;

/// How many elements a summary converts at a time.
const PIECE: usize = 4096;

#[derive(clap::Args)]
pub(crate) struct Run {
    #[arg(help = model::HELP)]
    model: OsString,
    /// Save the results by name, instead of printing a summary. A single result may go to a .npy file
    #[arg(short, long, value_name = "OUT.safetensors")]
    outputs: Option<PathBuf>,
    /// Compute this output or intermediate, instead of the model's outputs; may be repeated
    #[arg(long, value_name = "NAME")]
    value: Vec<String>,
    /// Fail at the first tensor that holds a NaN or an infinity, and name it
    #[arg(long)]
    check_finite: bool,
    /// Make random operators that have no seed of their own repeat
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Print the summary as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    inputs: GivenInputs,
    #[command(flatten)]
    compute: ComputeFlags,
}

impl Run {
    pub(crate) fn execute(self) -> Result {
        let (_, session) =
            model::open(&self.model, self.compute.options()?.check_finite(self.check_finite).seed(self.seed))?;
        let mut seen = HashSet::new();
        let mut names: Vec<_> = self.value.iter().map(String::as_str).filter(|&name| seen.insert(name)).collect();
        if names.is_empty() {
            names.extend(session.program().outputs().iter().map(|output| output.name.as_str()));
        }
        let (program, mut strings) = (session.program(), session.program().vocabulary());
        let results = session.run_for(&names, &self.inputs.read(program, &mut strings)?.views())?;
        let coded = HashSet::<_>::from_iter(
            program.output_ports().into_iter().filter(|port| port.has_strings).filter_map(|mut port| port.parts.pop()),
        );

        let wanted = if self.json || self.outputs.is_none() { &results[..] } else { &[] };
        let summaries: Vec<_> = names
            .iter()
            .zip(wanted)
            .map(|(name, x)| Summary::of(name, x.view(), coded.contains(*name).then_some(&strings)))
            .collect();
        if let Some(path) = &self.outputs {
            save(path, &names, results, &strings)?;
        }
        if self.json {
            return terminal::print_json(&json!({"outputs": Vec::from_iter(summaries.iter().map(Summary::json))}));
        }
        summaries.iter().try_for_each(|summary| terminal::print(&summary.text()))
    }
}

fn save(path: &Path, names: &[&str], results: Vec<Tensor>, strings: &Vocabulary) -> Result {
    if has_extension(path, "npy") {
        let [only] = &results[..] else {
            bail!("a .npy file holds one tensor, not {}: use .safetensors, or choose with --value", results.len());
        };
        return Ok(npy::save(path, only.view())?);
    }
    let results: Vec<_> = results.into_iter().map(Constant::from).collect();
    let notes = Vec::from_iter(strings.notes());
    let notes = Vec::from_iter(notes.iter().map(|(key, string)| (&**key, &**string)));
    Ok(safetensors::save(path, &names.iter().copied().zip(&results).collect::<Vec<_>>(), &notes)?)
}

struct Summary<'a> {
    name: &'a str,
    dtype: &'static str,
    shape: Vec<usize>,
    count: usize,
    first: Vec<f64>,
    /// What those stand for, if they are codes.
    strings: Option<Vec<&'a str>>,
    /// The minimum, mean and maximum of the finite elements, if there are any.
    range: Option<[f64; 3]>,
    non_finite: usize,
}

impl<'a> Summary<'a> {
    fn of(name: &'a str, tensor: TensorView<'_>, strings: Option<&'a Vocabulary>) -> Self {
        // By pieces, since the whole as `f64` may be eight times what the memory limit allowed.
        let (dtype, count) = (tensor.dtype(), tensor.shape().iter().product());
        let pieces = tensor.bytes().chunks(PIECE * dtype.size()).flat_map(|piece| {
            TensorView::new(dtype, &[piece.len() / dtype.size()], piece).expect("whole, aligned elements").to_f64_vec()
        });
        let first = Vec::from_iter(pieces.clone().take(SHOWN));
        let strings = strings
            .and_then(|strings| first.iter().map(|&code| strings.string(code as i64)).collect::<Option<Vec<_>>>());
        let (mut finite, mut min, mut sum, mut max) = (0, f64::INFINITY, 0.0, f64::NEG_INFINITY);
        for value in pieces.filter(|value| value.is_finite()) {
            (finite, min, sum, max) = (finite + 1, min.min(value), sum + value, max.max(value));
        }
        let range = (finite > 0 && strings.is_none()).then(|| [min, sum / finite as f64, max]);
        Self {
            name,
            dtype: if strings.is_some() { "string" } else { dtype.name() },
            strings,
            shape: tensor.shape().to_vec(),
            count,
            first,
            range,
            non_finite: count - finite,
        }
    }

    fn text(&self) -> String {
        let mut text = format!("{}: {}{:?}", axlane::ir::printable(self.name), self.dtype, self.shape);
        let first: Vec<_> = match &self.strings {
            Some(strings) => strings.iter().map(|string| format!("{string:?}")).collect(),
            None => self.first.iter().copied().map(number).collect(),
        };
        text += &format!("\n  [{}{}]", first.join(", "), if self.count > SHOWN { ", ..." } else { "" });
        if let Some([min, mean, max]) = self.range.filter(|_| self.count > SHOWN).map(|range| range.map(number)) {
            text += &format!("\n  min {min}, mean {mean}, max {max}");
        }
        if self.non_finite > 0 {
            text += &format!("\n  NaN or infinite: {} of {}", self.non_finite, self.count);
        }
        text
    }

    fn json(&self) -> serde_json::Value {
        let [min, mean, max] = self.range.map_or([None; 3], |range| range.map(Some));
        let first = self.strings.as_ref().map_or_else(|| json!(self.first), |strings| json!(strings));
        json!({
            "name": self.name, "dtype": self.dtype, "shape": self.shape, "first": first,
            "min": min, "mean": mean, "max": max, "non_finite": self.non_finite,
        })
    }
}
