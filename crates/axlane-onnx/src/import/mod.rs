//! From a decoded model to a program: its inputs, weights, outputs and notes.

mod attributes;
mod bodies;
mod control;
mod loops;
mod node;
mod ports;
mod repeat;
mod scope;

use std::{collections::HashSet, path::Path};

pub(crate) use attributes::{Attributes, required};
use axlane_ir::{BindingKind, Dim, Metadata, Program, Structure, Type, Value};
use axlane_tensor::SharedBytes;
pub(crate) use node::{Node, axes, axis};
pub(crate) use ports::declared_form;
use scope::{Importer, Scope};

use crate::{
    Error, Options,
    error::Result,
    file::{self, Tensors, proto},
    graph::Graph,
    ops::any_random,
};

pub(crate) fn model(
    bytes: SharedBytes,
    folder: Option<&Path>,
    options: &Options,
) -> std::result::Result<Program, Error> {
    let model: proto::Model = file::decode(&bytes, "model").map_err(Error::new)?;
    let Some(main) = &model.graph else {
        return Err(Error::new(match file::other_format(&bytes) {
            Some(format) => format!("it is not an ONNX model but {format}"),
            None => "it has no graph, so it is truncated or is not an ONNX model".to_owned(),
        }));
    };
    if model.opset_import.is_empty() {
        return Err(Error::new(
            "it names no operator set, so it is truncated or older than any supported ONNX version",
        ));
    }
    let tensors = Tensors::new(bytes, folder, options.resolver.as_ref());
    let importer = Importer::new(&model, &tensors, options);
    let graph = Graph::default();
    graph.edit(|asm| *asm.metadata_mut() = model_notes(&model, main));
    let mut scope = Scope::new(&importer, &graph, &model.opset_import);
    declare_inputs(&mut scope, main);
    scope.add_weights(main, |name, stored, notes| {
        let ty = Type::fixed(stored.dtype(), stored.shape());
        graph.edit(|asm| asm.binding(name, ty, BindingKind::Bank(Some(stored)), notes))
    });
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
    match importer.problems.take() {
        problems if problems.is_empty() => graph.finish(&outputs, &names).map_err(Error::new),
        problems => Err(Error::listing(problems)),
    }
}

fn dimensions(info: &proto::ValueInfo) -> Option<&[proto::Dimension]> {
    Some(&info.declared.as_ref()?.tensor_type.as_ref()?.shape.as_ref()?.dim)
}

fn declare_inputs<'m>(scope: &mut Scope<'m, '_>, main: &'m proto::Graph) {
    let graph = scope.graph;
    main.input.iter().filter_map(dimensions).flatten().for_each(|dim| graph.reserve_symbol(&dim.dim_param));
    let stored: HashSet<_> = main.initializer.iter().map(|tensor| &tensor.name).collect();
    for input in main.input.iter().filter(|input| !stored.contains(&input.name)) {
        let declared = declare_input(graph, input).map_err(|cause| cause.at(format_args!("input {:?}", input.name)));
        scope.define(&input.name, declared.inspect_err(|cause| scope.importer.report(None, cause)).ok());
    }
}

fn declare_input(graph: &Graph, input: &proto::ValueInfo) -> Result<Value> {
    let dtype = match ports::form_of(input)? {
        Some(form) if form.structure == Structure::Tensor => form.dtype,
        Some(form) => return ports::declare_input(graph, input, &form),
        None => bail!("it must be declared as a dense tensor, a sequence or an optional value, with an element type"),
    };
    let Some(dimensions) = dimensions(input) else { bail!("its rank must be declared") };
    let size = |(axis, dim): (usize, &proto::Dimension)| match (dim.dim_value, dim.dim_param.as_str()) {
        (Some(size @ 0..), _) => Dim::fixed(size),
        // Converters write these for sizes that have nothing to do with each other.
        (_, "" | "?" | "*" | "None" | "-1") => Dim::symbol(&graph.fresh_name(&format!("{}_{axis}", input.name))),
        (_, name) => Dim::symbol(name),
    };
    let ty = Type::new(dtype, dimensions.iter().enumerate().map(size));
    graph.edit(|asm| asm.binding(&input.name, ty, BindingKind::Input, proto::notes(&input.metadata_props)))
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
