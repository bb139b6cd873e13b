//! The model around the nodes: its header, inputs, weights and outputs.

use std::{
    collections::{HashMap, HashSet},
    ops::RangeInclusive,
};

use axlane_ir::{DType, Dim, Mark, Metadata, Op, Port, Program, Structure};
use axlane_tensor::SharedBytes;

use super::{
    blocks,
    elements::first_opset,
    ports,
    writer::{Wire, Writer, entries, float, ints, text, value_info},
};
use crate::{Error, error::Result, file::proto};

const OPSETS: RangeInclusive<i64> = 18..=29;
/// The first with Attention and RMSNormalization.
const USUAL_OPSET: i64 = 23;
/// The last for which onnxruntime has RandomUniform.
const RANDOM_OPSET: i64 = 21;
pub(super) const BIT_CAST_OPSET: i64 = 26;

/// A model whose initializers are kept apart, so that their bytes go from where they are straight to the file.
pub(super) struct Model {
    pub(super) header: proto::Model,
    pub(super) graph: proto::Graph,
    pub(super) weights: Vec<(proto::Tensor, SharedBytes)>,
}

pub(super) fn build(program: &Program, opset: Option<i64>) -> std::result::Result<Model, Error> {
    // Whoever loads the model folds its defaults again.
    let unfolded = program.unfolded();
    let program = unfolded.as_ref().unwrap_or(program);
    let usual =
        if program.bindings().iter().any(|binding| binding.is(Mark::RandomState)) { RANDOM_OPSET } else { USUAL_OPSET };
    let opset = opset.unwrap_or_else(|| least_opset(program).max(usual));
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
    let decoders = written.decoders.into_iter().map(|encoding| blocks::decoder(encoding, opset));
    let header = proto::Model {
        functions: decoders.collect::<Result<_>>().map_err(Error::new)?,
        ir_version: ir_version(opset),
        producer_name: text("axlane"),
        producer_version: text(env!("CARGO_PKG_VERSION")),
        doc_string: text(note("doc_string").unwrap_or_default()),
        domain: text(note("domain").unwrap_or_default()),
        model_version: note("model_version").and_then(|text| text.parse().ok()).unwrap_or(0),
        opset_import: opsets.map(|(version, domain)| proto::OperatorSet { domain, version }).collect(),
        metadata_props: entries(notes.iter().filter(|(key, _)| !describes_header(key))),
        ..Default::default()
    };
    let name = text(note("graph_name").filter(|name| !name.is_empty()).unwrap_or("main"));
    let graph = proto::Graph {
        node: written.nodes,
        name,
        input,
        output,
        doc_string: text(note("graph_doc_string").unwrap_or_default()),
        ..Default::default()
    };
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
        25..=27 => 13,
        _ => 14,
    }
}

/// Whether the importer made this note from something other than one of the model's properties.
fn describes_header(key: &str) -> bool {
    let fields = [
        "ir_version",
        "producer_name",
        "producer_version",
        "doc_string",
        "graph_name",
        "graph_doc_string",
        "domain",
        "model_version",
    ];
    axlane_ir::Structure::is_held_in(key)
        || key
            .strip_prefix("onnx.")
            .is_some_and(|key| fields.contains(&key) || key.starts_with("opset.") || key.starts_with("dim_param."))
}

fn least_opset(program: &Program) -> i64 {
    let of_value = |&value| first_opset(program.type_of(value).dtype).unwrap_or(0);
    let of_instruction = |instruction: &axlane_ir::Instruction| match &instruction.op {
        Op::BitCast(to) if to.is_float() || program.type_of(instruction.operands[0]).dtype.is_float() => BIT_CAST_OPSET,
        op => op.bodies().iter().map(|body| least_opset(body)).max().unwrap_or(0),
    };
    let results = program.instructions().iter().flat_map(|instruction| &instruction.results);
    let values = program.bindings().iter().map(|binding| &binding.value).chain(results);
    values.map(of_value).chain(program.instructions().iter().map(of_instruction)).max().unwrap_or(0)
}

/// Writes the program, and gives the descriptions of its inputs and of its outputs.
fn interface(writer: &Writer, program: &Program) -> Result<(Vec<proto::ValueInfo>, Vec<proto::ValueInfo>)> {
    program.check_is_whole()?;
    let mut edges = program.input_ports().into_iter().chain(program.output_ports());
    if let Some(port) = edges.find(|port| port.has_strings || port.structure == Structure::Maps) {
        bail!("{:?} holds strings or maps, which cannot be written", port.name);
    }
    ensure!(!program.outputs().is_empty(), "the program has no outputs");
    ensure!(program.outputs().iter().all(|output| !output.name.is_empty()), "an output's name is empty");
    let returned: Vec<_> = program.outputs().iter().map(|output| output.value).collect();
    let needed = program.needed_for(&returned);
    let readers = program.instructions().iter().zip(&needed).filter(|&(_, &needed)| needed);
    let read: HashSet<_> = readers.flat_map(|(instruction, _)| &instruction.operands).chain(&returned).collect();

    let names = writer.names_of(program);
    let (mut wires, mut defaults) = (vec![None; program.value_count()], Vec::new());
    for binding in program.bindings() {
        let (ty, own) = (program.type_of(binding.value), names[binding.value.index()] == Some(binding.name.as_str()));
        let at_binding = |cause: axlane_ir::Error| cause.at(format_args!("{:?}", binding.name));
        let name = match binding.stored() {
            None => {
                ensure!(own, "an input is named {:?}, which is empty or names another output", binding.name);
                binding.name.clone()
            }
            Some(_) if !read.contains(&binding.value) => continue,
            Some(_) if binding.is(Mark::RandomState) => random_state(writer)?,
            Some(stored) => {
                // An output by that name is the values, which an encoded initializer is not.
                let own = own && (stored.simple_encoding().is_none() || !returned.contains(&binding.value));
                let name = if own { binding.name.clone() } else { writer.fresh_value(&binding.name) };
                if own && binding.is(Mark::Default) && !binding.is(Mark::Folded) {
                    defaults.push(value_info(&name, ty, &|_, _| None)?);
                }
                writer.weight(&name, binding_notes(&binding.metadata), stored).map_err(at_binding)?
            }
        };
        writer.check_type(ty).map_err(at_binding)?;
        let constant = binding.stored().filter(|_| !binding.is(Mark::RandomState)).cloned();
        let wire = Wire { name, ty: ty.clone(), constant };
        writer.learn_sizes(&wire, &|_| true);
        wires[binding.value.index()] = Some(wire);
    }
    let (bindings, mut inputs) =
        (program.inputs().map(|input| (&input.name, input)).collect::<HashMap<_, _>>(), Vec::new());
    for port in program.input_ports() {
        let binding = bindings[&port.parts[0]];
        let info = match port.structure {
            Structure::Tensor => {
                value_info(&port.name, program.type_of(binding.value), &|_, size| Some(size_name(size)))
            }
            _ => ports::input(writer, &port),
        };
        inputs.push(proto::ValueInfo { metadata_props: binding_notes(&binding.metadata), ..info? });
    }

    let mut types = HashMap::new();
    for (output, wire) in program.outputs().iter().zip(writer.main_graph(program, wires, &names)?) {
        if wire.name != output.name {
            writer.alias(&wire.name, &output.name);
        }
        types.insert(&output.name, program.type_of(output.value));
    }
    let describe = |port: &Port| {
        let declared = |axis: usize| program.metadata().get(&format!("onnx.dim_param.{}.{axis}", port.name));
        let name = |axis, size: &Dim| Some(declared(axis).map_or_else(|| size_name(size), String::clone));
        match port.structure {
            Structure::Tensor => value_info(&port.name, types[&port.parts[0]], &name),
            // Under an input's name, it has that input's parts.
            _ => inputs
                .iter()
                .find(|input| input.name == port.name)
                .cloned()
                .map_or_else(|| ports::output(writer, port), Ok),
        }
    };
    let outputs = program.output_ports().iter().map(describe).collect::<Result<_>>()?;
    Ok(([inputs, defaults].concat(), outputs))
}

fn size_name(size: &Dim) -> String {
    let plain = size.as_symbol().filter(|symbol| !symbol.is_signed());
    plain.map_or_else(|| size.to_string(), |symbol| symbol.name().to_owned())
}

/// An ONNX value has one element type, so none is floating. A default is listed among the inputs.
fn binding_notes(notes: &Metadata) -> Vec<proto::Entry> {
    entries(notes.iter().filter(|(key, _)| ![Mark::Floating, Mark::Default].map(Mark::key).contains(&key.as_str())))
}

/// Two words that change from run to run, the first in the same way in every session.
fn random_state(writer: &Writer) -> Result<String> {
    let word = |seed: Option<f64>| {
        let settings = [ints("shape", &[1]), float("high", 2f64.powi(40))].into_iter();
        writer.node_with("RandomUniform", &[], settings.chain(seed.map(|seed| float("seed", seed))).collect())
    };
    writer.cast(&writer.concat(&[word(Some(1.0)), word(None)], 0), DType::U64)
}
