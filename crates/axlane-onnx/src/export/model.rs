//! The model around the nodes: its header, inputs, weights and outputs.

use std::{collections::HashSet, ops::RangeInclusive};

use axlane_ir::{Binding, Constant, DType, Dim, Metadata, Op, Program};

use super::writer::{Wire, Writer, entries, float, ints, tensor_header, text, value_info};
use crate::{Error, error::Result, file::proto};

const OPSETS: RangeInclusive<i64> = 18..=26;
/// The first with Attention and RMSNormalization.
const USUAL_OPSET: i64 = 23;
pub(super) const BIT_CAST_OPSET: i64 = 26;

/// A model whose initializers are kept apart, so that their bytes go from where they are straight to the file.
pub(super) struct Model {
    pub(super) header: proto::Model,
    pub(super) graph: proto::Graph,
    pub(super) weights: Vec<(proto::Tensor, Constant)>,
}

pub(super) fn build(program: &Program, opset: Option<i64>) -> std::result::Result<Model, Error> {
    let opset = opset.unwrap_or(if reads_float_bits(program) { BIT_CAST_OPSET } else { USUAL_OPSET });
    if !OPSETS.contains(&opset) {
        let (first, last) = OPSETS.into_inner();
        return Err(Error::new(format_args!("opset {opset} cannot be written, only {first} to {last}")));
    }
    let writer = Writer::new(program, opset);
    let (input, output) = interface(&writer, program).map_err(Error::new)?;
    let written = writer.finish();
    if !written.problems.is_empty() {
        return Err(Error::listing(written.problems));
    }
    let notes = program.metadata();
    let note = |key: &str| notes.get(&format!("onnx.{key}")).map(String::as_str);
    let version_of = |domain: &str| note(&format!("opset.{domain}")).and_then(|text| text.parse().ok()).unwrap_or(1);
    let domains = written.domains.into_iter().map(|domain| (version_of(&domain), domain));
    let opsets = [(opset, String::new())].into_iter().chain(domains);
    let header = proto::Model {
        ir_version: ir_version(opset),
        producer_name: text("axlane"),
        producer_version: text(env!("CARGO_PKG_VERSION")),
        doc_string: text(note("doc_string").unwrap_or_default()),
        opset_import: opsets.map(|(version, domain)| proto::OperatorSet { domain, version }).collect(),
        metadata_props: entries(notes.iter().filter(|(key, _)| !describes_header(key))),
        ..Default::default()
    };
    let name = text(note("graph_name").filter(|name| !name.is_empty()).unwrap_or("main"));
    let graph = proto::Graph { node: written.nodes, name, input, output, ..Default::default() };
    Ok(Model { header, graph, weights: written.weights })
}

/// The version of the file format that came with an opset.
fn ir_version(opset: i64) -> i64 {
    match opset {
        ..=18 => 8,
        19 | 20 => 9,
        21 | 22 => 10,
        23 => 11,
        24 => 12,
        _ => 13,
    }
}

/// Whether the importer made this note from a field that is not one of the model's properties.
fn describes_header(key: &str) -> bool {
    let fields = ["ir_version", "producer_name", "producer_version", "doc_string", "graph_name"];
    key.strip_prefix("onnx.")
        .is_some_and(|key| fields.contains(&key) || key.starts_with("opset.") || key.starts_with("dim_param."))
}

fn reads_float_bits(program: &Program) -> bool {
    program.instructions().iter().any(|instruction| match &instruction.op {
        Op::BitCast(to) => to.is_float() || program.type_of(instruction.operands[0]).dtype.is_float(),
        op => op.bodies().iter().any(|body| reads_float_bits(body)),
    })
}

/// Writes the program, and gives the descriptions of its inputs and of its outputs.
fn interface(writer: &Writer, program: &Program) -> Result<(Vec<proto::ValueInfo>, Vec<proto::ValueInfo>)> {
    ensure!(!program.outputs().is_empty(), "the program has no outputs");
    ensure!(program.outputs().iter().all(|output| !output.name.is_empty()), "an output's name is empty");
    let returned: Vec<_> = program.outputs().iter().map(|output| output.value).collect();
    let needed = program.needed_for(&returned);
    let readers = program.instructions().iter().zip(&needed).filter(|&(_, &needed)| needed);
    let read: HashSet<_> = readers.flat_map(|(instruction, _)| &instruction.operands).chain(&returned).collect();

    let names = writer.names_of(program);
    let (mut inputs, mut wires) = (Vec::new(), vec![None; program.value_count()]);
    for binding in program.bindings() {
        let (ty, own) = (program.type_of(binding.value), names[binding.value.index()] == Some(binding.name.as_str()));
        let name = match binding.stored() {
            None => {
                ensure!(own, "an input is named {:?}, which is empty or names another output", binding.name);
                let info = value_info(&binding.name, ty, &|_, size| Some(size_name(size)))?;
                inputs.push(proto::ValueInfo { metadata_props: binding_notes(&binding.metadata), ..info });
                binding.name.clone()
            }
            Some(_) if !read.contains(&binding.value) => continue,
            Some(_) if binding.is_random_state() => random_state(writer)?,
            Some(stored) => {
                let name = if own { binding.name.clone() } else { writer.fresh_value(&binding.name) };
                let header = tensor_header(&name, stored).map_err(|cause| cause.at(format_args!("bank {name:?}")))?;
                writer.add_weight(proto::Tensor { metadata_props: binding_notes(&binding.metadata), ..header }, stored);
                name
            }
        };
        let constant = binding.stored().filter(|_| !binding.is_random_state()).cloned();
        let wire = Wire { name, ty: ty.clone(), constant };
        writer.learn_sizes(&wire, &|_| true);
        wires[binding.value.index()] = Some(wire);
    }

    let results = writer.main_graph(program, wires, &names)?;
    let mut outputs = Vec::new();
    for (output, wire) in program.outputs().iter().zip(results) {
        if wire.name != output.name {
            writer.alias(&wire.name, &output.name);
        }
        let declared = |axis: usize| program.metadata().get(&format!("onnx.dim_param.{}.{axis}", output.name));
        let name = |axis, size: &Dim| Some(declared(axis).map_or_else(|| size_name(size), String::clone));
        outputs.push(value_info(&output.name, program.type_of(output.value), &name)?);
    }
    Ok((inputs, outputs))
}

fn size_name(size: &Dim) -> String {
    let plain = size.as_symbol().filter(|symbol| !symbol.is_signed());
    plain.map_or_else(|| size.to_string(), |symbol| symbol.name().to_owned())
}

/// An ONNX value has one element type, so none is floating.
fn binding_notes(notes: &Metadata) -> Vec<proto::Entry> {
    entries(notes.iter().filter(|(key, _)| *key != Binding::FLOATING))
}

/// Two words that change from run to run, the first in the same way in every session.
fn random_state(writer: &Writer) -> Result<String> {
    let word = |seed: Option<f64>| {
        let settings = [ints("shape", &[1]), float("high", 2f64.powi(40))].into_iter();
        writer.node_with("RandomUniform", &[], settings.chain(seed.map(|seed| float("seed", seed))).collect())
    };
    writer.cast(&writer.concat(&[word(Some(1.0)), word(None)], 0), DType::U64)
}
