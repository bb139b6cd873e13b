//! From a decoded model to a program: its inputs, weights, outputs and notes.

mod attributes;
mod bindings;
mod bodies;
mod control;
mod loops;
mod node;
mod ports;
mod repeat;
mod scope;
mod strings;

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

pub(crate) use attributes::{Attributes, required};
use axlane_ir::{Assumptions, Binding, Mark, Metadata, Program};
use axlane_tensor::SharedBytes;
pub(crate) use node::{Node, axes, axis};
pub(crate) use ports::declared_form;
pub(crate) use repeat::{Exit, Repeat};
use scope::{Importer, Scope};

use crate::{
    Error, Options,
    file::{self, Opened, Tensors, proto},
    graph::Graph,
    ops::any_random,
};

/// All that an import starts from.
#[derive(Clone)]
struct Source {
    bytes: SharedBytes,
    path: Option<PathBuf>,
    options: Options,
    /// The files of external data that an earlier import found.
    opened: Opened,
}

pub(crate) fn model(bytes: SharedBytes, path: Option<&Path>, options: &Options) -> Result<Program, Error> {
    let source = Source { bytes, path: path.map(Path::to_owned), options: options.clone(), opened: Opened::new() };
    import(&source, &Assumptions::new())
}

fn import(source: &Source, assumptions: &Assumptions) -> Result<Program, Error> {
    let Source { bytes, path, options, opened } = source;
    let model: proto::Model = file::decode(bytes, "model").map_err(Error::new)?;
    let Some(main) = &model.graph else {
        return Err(Error::new(match file::other_format(bytes) {
            Some(format) => format!("it is not an ONNX model but {format}"),
            None => "it has no graph, so it is truncated or is not an ONNX model".to_owned(),
        }));
    };
    if model.opset_import.is_empty() {
        return Err(Error::new(
            "it names no operator set, so it is truncated or older than any supported ONNX version",
        ));
    }
    let tensors = Tensors::new(bytes.clone(), path.as_deref(), options.resolver.as_ref()).with_opened(opened.clone());
    let vocabulary = strings::vocabulary(main);
    tensors.vocabulary.replace(vocabulary.clone());
    let importer = Importer::new(&model, &tensors, options, strings::Edges::new(main, vocabulary.clone()));
    let graph = Graph::default();
    graph.edit(|asm| *asm.metadata_mut() = model_notes(&model, main));
    let mut scope = Scope::new(&importer, &graph, &model.opset_import);
    bindings::declare(&mut scope, main, model.ir_version, assumptions);
    if any_random(&main.node) || model.functions.iter().any(|function| any_random(&function.node)) {
        graph.declare_random_state().map_err(Error::new)?;
    }
    scope.add_nodes(&main.node);
    let mut outputs = Vec::new();
    let (mut listed, mut awaits_inputs) =
        (HashSet::new(), graph.program().bindings().iter().any(|input| input.is(Mark::Unranked)));
    for output in main.output.iter().filter(|output| listed.insert(&output.name)) {
        let (edge, has_failed) = (importer.edges.get(&output.name), !importer.problems.borrow().is_empty());
        let parts = scope.find(&output.name).and_then(|found| {
            awaits_inputs |= found.is_none();
            match found {
                None if has_failed => Ok(Vec::new()),
                None => ports::output_parts(ports::awaited(&graph, output, edge)?, output, edge),
                Some(found) => ports::output_parts(found, output, edge),
            }
        });
        match parts {
            Ok(parts) => outputs.extend(parts),
            Err(cause) => importer.report(None, &cause.at(format_args!("output {:?}", output.name))),
        }
    }
    if graph.program().has_groups() {
        graph.edit(|asm| asm.set_vocabulary(&vocabulary));
    }
    let outputs: Vec<_> = outputs.iter().map(|(name, value)| (name.as_str(), *value)).collect();
    let names = scope.into_names();
    let program = match importer.problems.take() {
        problems if problems.is_empty() => graph.finish(&outputs, &names).map_err(Error::new)?,
        problems => return Err(Error::listing(problems)),
    };
    let (conditions, is_assumed) =
        (graph.conditions(), |bank: &Binding| bank.is(Mark::Folded) || bank.is(Mark::Default));
    let mut named = HashSet::new();
    let sizes = program.inputs().flat_map(|input| program.type_of(input.value).sizes());
    let repeats_names = !sizes.filter_map(axlane_ir::Dim::as_symbol).all(|symbol| named.insert(symbol));
    if conditions.is_empty() && !awaits_inputs && !repeats_names && !program.bindings().iter().any(is_assumed) {
        return Ok(program);
    }
    let source = Source { opened: tensors.opened(), ..source.clone() };
    let program = program
        .with_reimport(conditions, move |assumptions| import(&source, assumptions).map_err(axlane_ir::Error::new));
    Ok(if awaits_inputs { program.awaiting_inputs() } else { program })
}

fn dimensions(info: &proto::ValueInfo) -> Option<&[proto::Dimension]> {
    Some(&info.declared.as_ref()?.tensor_type.as_ref()?.shape.as_ref()?.dim)
}

/// The model's own properties under their keys, and the rest of its header under `onnx.` keys.
fn model_notes(model: &proto::Model, main: &proto::Graph) -> Metadata {
    let mut notes = proto::notes(&model.metadata_props);
    notes.insert("onnx.ir_version".to_owned(), model.ir_version.to_string());
    let header = [
        ("producer_name", &model.producer_name),
        ("producer_version", &model.producer_version),
        ("doc_string", &model.doc_string),
        ("domain", &model.domain),
        ("graph_name", &main.name),
        ("graph_doc_string", &main.doc_string),
    ];
    for (key, text) in header.into_iter().filter(|(_, text)| !text.is_empty()) {
        notes.insert(format!("onnx.{key}"), proto::text(text));
    }
    notes
        .extend((model.model_version != 0).then(|| ("onnx.model_version".to_owned(), model.model_version.to_string())));
    for set in &model.opset_import {
        let domain = if set.domain.is_empty() { scope::STANDARD_DOMAIN } else { &set.domain };
        notes.insert(format!("onnx.opset.{domain}"), set.version.to_string());
    }
    for (index, info) in main.output.iter().chain(&main.input).enumerate() {
        for (axis, dim) in dimensions(info).unwrap_or_default().iter().enumerate() {
            // An input's other names are its symbols.
            if bindings::is_placeholder(&dim.dim_param) || (index < main.output.len() && !dim.dim_param.is_empty()) {
                notes.insert(format!("onnx.dim_param.{}.{axis}", info.name), dim.dim_param.clone());
            }
        }
    }
    notes
}
