//! The main graph's inputs and weights, under what may be assumed of each.

use std::collections::{HashMap, HashSet};

use axlane_ir::{Assumption, Assumptions, BindingKind, Constant, Dim, Mark, Metadata, Structure, Type, Value};

use super::{dimensions, ports, scope::Scope};
use crate::{error::Result, file::proto, graph::Graph};

/// Before this version of the format, every weight had to be listed as an input, so that meant nothing.
const FIRST_WITH_DEFAULTS: i64 = 4;

pub(super) fn declare<'m>(scope: &mut Scope<'m, '_>, main: &'m proto::Graph, version: i64, assumptions: &Assumptions) {
    let graph = scope.graph;
    main.input.iter().filter_map(dimensions).flatten().for_each(|dim| graph.reserve_symbol(&dim.dim_param));
    let stored: HashSet<_> = main.initializer.iter().map(|tensor| &tensor.name).collect();
    let (defaults, required): (Vec<_>, Vec<_>) = main.input.iter().partition(|input| stored.contains(&input.name));
    for info in required {
        let declared = input(graph, info, assumptions.get(&info.name));
        let declared = declared.map_err(|cause| cause.at(format_args!("input {:?}", info.name)));
        scope.define(&info.name, declared.inspect_err(|cause| scope.importer.report(None, cause)).ok().flatten());
    }
    let defaults = defaults.into_iter().filter(|_| version >= FIRST_WITH_DEFAULTS);
    let defaults: HashMap<_, _> = defaults.map(|info| (info.name.as_str(), info)).collect();
    scope.add_weights(main, |name, stored, notes| {
        Weight { name, stored, notes, declared: defaults.get(name).copied() }.declare(graph, assumptions.get(name))
    });
}

/// `None` if it has no rank until a run gives it one.
fn input(graph: &Graph, info: &proto::ValueInfo, assumption: Option<&Assumption>) -> Result<Option<Value>> {
    let dtype = match ports::edge_form(graph, info)? {
        Some(form) if form.structure == Structure::Tensor => form.dtype,
        Some(form) => return ports::declare_input(graph, info, &form).map(Some),
        None => bail!("it must be declared as a dense tensor, a sequence or an optional value, with an element type"),
    };
    let mut notes = proto::notes(&info.metadata_props);
    let (sizes, has_rank) = match assumption {
        Some(Assumption::Shape(shape)) => (shape.iter().map(|&size| size.into()).collect(), true),
        Some(Assumption::Like(shape)) => (sizes_like(graph, info, shape), true),
        _ => (declared_sizes(graph, info), dimensions(info).is_some()),
    };
    notes.extend((!has_rank).then(|| Mark::Unranked.note()));
    let value = graph.edit(|asm| asm.binding(&info.name, Type::new(dtype, sizes), BindingKind::Input, notes))?;
    Ok(has_rank.then_some(value))
}

/// Converters write these for sizes that have nothing to do with each other.
pub(super) fn is_placeholder(name: &str) -> bool {
    matches!(name, "?" | "*" | "None" | "-1")
}

fn own_size(graph: &Graph, info: &proto::ValueInfo, axis: usize) -> Dim {
    Dim::symbol(&graph.fresh_name(&format!("{}_{axis}", info.name)))
}

fn declared_sizes(graph: &Graph, info: &proto::ValueInfo) -> Vec<Dim> {
    let size = |(axis, dim): (usize, &proto::Dimension)| match (dim.dim_value, dim.dim_param.as_str()) {
        (Some(size @ 0..), _) => Dim::fixed(size),
        (_, name) if name.is_empty() || is_placeholder(name) => own_size(graph, info, axis),
        (_, name) => Dim::symbol(name),
    };
    dimensions(info)
        .unwrap_or_default()
        .iter()
        .enumerate()
        .map(size)
        .inspect(|size| graph.note_as_input_size(size))
        .collect()
}

/// The declared sizes, with a new symbol for each that is undeclared, or whose name has another value in this run.
fn sizes_like(graph: &Graph, info: &proto::ValueInfo, shape: &[usize]) -> Vec<Dim> {
    let declared = declared_sizes(graph, info);
    let size = |(axis, &found): (usize, &usize)| {
        let fits = |size: &Dim| graph.note_example(size, found);
        let new = || Some(own_size(graph, info, axis)).filter(fits).inspect(|size| graph.note_as_input_size(size));
        declared.get(axis).cloned().filter(fits).or_else(new).unwrap_or(found.into())
    };
    shape.iter().enumerate().map(size).collect()
}

/// An initializer, as the file has it.
struct Weight<'a> {
    name: &'a str,
    stored: Constant,
    notes: Metadata,
    /// The input whose default it is.
    declared: Option<&'a proto::ValueInfo>,
}

impl Weight<'_> {
    fn declare(mut self, graph: &Graph, assumption: Option<&Assumption>) -> Result<Value> {
        let (dtype, own) = (self.stored.dtype(), self.stored.shape());
        let (ty, tensor) = match (assumption, self.declared) {
            (None, _) => (Type::fixed(dtype, own), Some(self.stored.clone())),
            (Some(Assumption::Declared), Some(info)) => (Type::new(dtype, declared_sizes(graph, info)), None),
            (Some(Assumption::Declared), None) => (Type::fixed(dtype, own), None),
            (Some(Assumption::Shape(shape) | Assumption::Like(shape)), _) => (self.with_shape(shape)?, None),
            (Some(Assumption::Value(tensor)), _) => (self.with_shape(tensor.shape())?, Some(tensor.clone())),
        };
        // An exported program says which of its weights the import before it read.
        ensure!(
            !Mark::Folded.is_in(&self.notes) || tensor.as_ref() == Some(&self.stored),
            "the model was exported for this tensor, and is wrong for any other"
        );
        self.notes.extend(self.declared.map(|_| Mark::Default.note()));
        graph.edit(|asm| asm.binding(self.name, ty, BindingKind::Bank(tensor), self.notes))
    }

    /// Its type with `shape`, which must be its own or one that its input may have.
    fn with_shape(&self, shape: &[usize]) -> Result<Type> {
        let fits = |(dim, &size): (&proto::Dimension, &usize)| dim.dim_value.is_none_or(|n| n < 0 || n == size as i64);
        let admits = |dims: &[proto::Dimension]| dims.len() == shape.len() && dims.iter().zip(shape).all(fits);
        ensure!(
            shape == self.stored.shape() || self.declared.is_some_and(|info| dimensions(info).is_none_or(admits)),
            "the shape {shape:?} is not one that the model declares; its default has {:?}",
            self.stored.shape()
        );
        Ok(Type::fixed(self.stored.dtype(), shape))
    }
}
