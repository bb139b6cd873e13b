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

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

pub(crate) use attributes::{Attributes, required};
use axlane_ir::{Assumptions, Binding, Metadata, Program};
use axlane_tensor::SharedBytes;
pub(crate) use node::{Node, axes, axis};
pub(crate) use ports::declared_form;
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
    let importer = Importer::new(&model, &tensors, options);
    let graph = Graph::default();
    graph.edit(|asm| *asm.metadata_mut() = model_notes(&model, main));
    let mut scope = Scope::new(&importer, &graph, &model.opset_import);
    bindings::declare(&mut scope, main, model.ir_version, assumptions);
    if any_random(&main.node) || model.functions.iter().any(|function| any_random(&function.node)) {
        graph.declare_random_state().map_err(Error::new)?;
    }
    scope.add_nodes(&main.node);
    let mut outputs = Vec::new();
    let mut listed = HashSet::new();
    for output in main.output.iter().filter(|output| listed.insert(&output.name)) {
        match scope.find(&output.name).and_then(|found| found.map(|x| ports::output_parts(x, output)).transpose()) {
            Ok(parts) => outputs.extend(parts.into_iter().flatten()),
            Err(cause) => importer.report(None, &cause.at(format_args!("output {:?}", output.name))),
        }
    }
    let outputs: Vec<_> = outputs.iter().map(|(name, value)| (name.as_str(), *value)).collect();
    let names = scope.into_names();
    let program = match importer.problems.take() {
        problems if problems.is_empty() => graph.finish(&outputs, &names).map_err(Error::new)?,
        problems => return Err(Error::listing(problems)),
    };
    let (conditions, is_assumed) = (graph.conditions(), |bank: &Binding| bank.is_folded() || bank.is_default());
    if conditions.is_empty() && !program.bindings().iter().any(is_assumed) {
        return Ok(program);
    }
    let source = Source { opened: tensors.opened(), ..source.clone() };
    Ok(program
        .with_reimport(conditions, move |assumptions| import(&source, assumptions).map_err(axlane_ir::Error::new)))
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
        ("graph_name", &main.name),
    ];
    for (key, text) in header.into_iter().filter(|(_, text)| !text.is_empty()) {
        notes.insert(format!("onnx.{key}"), proto::text(text));
    }
    for set in &model.opset_import {
        let domain = if set.domain.is_empty() { scope::STANDARD_DOMAIN } else { &set.domain };
        notes.insert(format!("onnx.opset.{domain}"), set.version.to_string());
    }
    for output in &main.output {
        for (axis, dim) in dimensions(output).unwrap_or_default().iter().enumerate() {
            if !dim.dim_param.is_empty() {
                notes.insert(format!("onnx.dim_param.{}.{axis}", output.name), dim.dim_param.clone());
            }
        }
    }
    notes
}
