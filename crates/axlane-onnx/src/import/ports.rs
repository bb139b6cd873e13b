//! A model's inputs and outputs that are sequences, optional values, maps or strings.

use axlane_ir::{BindingKind, DType, Dim, Op, Program, Structure, Value};
use axlane_tensor::Tensor;

use super::strings::{Edge, declares_strings};
use crate::{
    error::Result,
    file::{element_type, proto},
    graph::{Form, Graph, Shapes, Val},
};

/// The structure of a declared type, and the type of its tensors. `None` if the declaration is empty or of another kind.
fn layers(declared: &proto::Type) -> Result<Option<(Structure, &proto::TensorType)>> {
    fn inside(wrapper: &Option<Box<proto::Wrapper>>) -> Option<&proto::Type> {
        wrapper.as_ref()?.elem_type.as_deref()
    }
    let content = inside(&declared.optional_type).unwrap_or(declared);
    let item = inside(&content.sequence_type).unwrap_or(content);
    let structure = match (declared.optional_type.is_some(), content.sequence_type.is_some()) {
        (false, false) => Structure::Tensor,
        (false, true) => Structure::Sequence,
        (true, false) => Structure::OptionalTensor,
        (true, true) => Structure::OptionalSequence,
    };
    let is_known = item.tensor_type.is_some() || structure == Structure::Tensor;
    ensure!(is_known, "a sequence must hold dense tensors, and an optional value one of those or a sequence of them");
    Ok(item.tensor_type.as_ref().map(|tensor| (structure, tensor)))
}

/// What a declaration says. A named size tells nothing, since it may differ from one tensor of a sequence to the next.
pub(crate) fn declared_form(declared: &proto::Type) -> Result<Option<Form>> {
    let Some((structure, tensor)) = layers(declared)?.filter(|(_, tensor)| tensor.elem_type != 0) else {
        return Ok(None);
    };
    let size = |dim: &proto::Dimension| dim.dim_value.filter(|&size| size >= 0).map(Dim::fixed);
    let shapes = match &tensor.shape {
        Some(shape) if shape.dim.len() <= axlane_ir::MAX_RANK => Shapes::Ranked(shape.dim.iter().map(size).collect()),
        _ => Shapes::Unknown,
    };
    Ok(Some(Form { structure, dtype: element_type(tensor.elem_type.into())?, shapes, is_claimed: true }))
}

pub(super) fn form_of(info: &proto::ValueInfo) -> Result<Option<Form>> {
    info.declared.as_ref().map_or(Ok(None), declared_form)
}

/// The same for an input or an output of the model, which may hold strings.
pub(super) fn edge_form(graph: &Graph, info: &proto::ValueInfo) -> Result<Option<Form>> {
    if !declares_strings(info) {
        return form_of(info);
    }
    graph.edit(|asm| asm.mark_strings(&info.name));
    let mut of_codes = info.declared.clone().unwrap_or_default();
    of_codes.tensor_type.iter_mut().for_each(|tensor| tensor.elem_type = 7);
    declared_form(&of_codes)
}

/// What stands for an output that awaits the inputs' shapes. It has the declared form, and fails any run.
pub(super) fn awaited<'g>(graph: &'g Graph, output: &proto::ValueInfo, edge: Option<&Edge>) -> Result<Val<'g>> {
    let plain =
        |dtype, sizes| Form { structure: Structure::Tensor, dtype, shapes: Shapes::Ranked(sizes), is_claimed: false };
    let form = match edge {
        Some(Edge::Maps(keys, _)) => plain(DType::F32, vec![None, Some(keys.len().into())]),
        _ => match edge_form(graph, output)? {
            Some(Form { structure: Structure::Tensor, dtype, shapes: Shapes::Unknown, .. }) => plain(dtype, Vec::new()),
            declared => {
                declared.unwrap_or_else(|| plain(if edge.is_some() { DType::I64 } else { DType::F32 }, Vec::new()))
            }
        },
    };
    let failing = |dtype, sizes: &[Dim]| {
        let operands = [graph.scalar(dtype, 0.0)?.broadcast(sizes)?, graph.scalar(DType::Bool, 0.0)?];
        graph.apply(Op::Require(Program::AWAITING.into()), &operands)
    };
    let mut defines = Vec::new();
    let types = form.types(graph, &mut defines);
    if !defines.is_empty() {
        graph.push(Op::ReadSizes(defines.clone()), &[failing(DType::I64, &[defines.len().into()])?])?;
    }
    let parts = types.iter().map(|ty| failing(ty.dtype, &Vec::from_iter(ty.sizes().cloned())));
    form.assemble(&mut parts.collect::<Result<Vec<_>>>()?.into_iter())
}

/// Declares the parts of an input that is not a plain tensor.
pub(super) fn declare_input(graph: &Graph, input: &proto::ValueInfo, form: &Form) -> Result<Value> {
    let mut parts = Vec::new();
    for (name, ty) in form.structure.part_names(&input.name).iter().zip(form.types(graph, &mut Vec::new())) {
        let notes = proto::notes(&input.metadata_props);
        parts.push(graph.build(|asm| asm.binding(name, ty, BindingKind::Input, notes))?);
    }
    graph.edit(|asm| asm.group_inputs(&input.name, form.structure));
    Ok(form.assemble(&mut parts.into_iter())?.value)
}

/// The program's outputs that hold one of the model's, in the structure that it declares.
pub(super) fn output_parts(found: Val, output: &proto::ValueInfo, edge: Option<&Edge>) -> Result<Vec<(String, Value)>> {
    let graph = found.graph;
    if let Some(Edge::Strings | Edge::Maps(_, true)) = edge {
        graph.edit(|asm| asm.mark_strings(&output.name));
    }
    if let Some(Edge::Maps(keys, _)) = edge {
        let keys = graph.literal(Tensor::from_slice(&[keys.len()], keys)?)?;
        graph.edit(|asm| asm.group_outputs(&output.name, Structure::Maps));
        return Ok(Structure::Maps.part_names(&output.name).into_iter().zip([found.value, keys.value]).collect());
    }
    let declared = edge_form(graph, output)?;
    ensure!(
        declared.is_none() || declares_strings(output) == edge.is_some(),
        "it holds strings only as declared, or only as computed"
    );
    let declared = declared.unwrap_or_else(|| Form::of(found));
    let found = if declared.structure.is_optional() { found } else { found.unwrapped()? };
    let computed = Form::of(found);
    ensure!(
        computed.dtype == declared.dtype,
        "it is declared as {}, but computed as {}",
        declared.dtype,
        computed.dtype
    );
    let Some(form) = computed.join(&Form { shapes: Shapes::None, ..declared.clone() }) else {
        bail!("it is declared as {declared:?}, but computed as {computed:?}");
    };
    if form.structure != Structure::Tensor {
        found.graph.edit(|asm| asm.group_outputs(&output.name, form.structure));
    }
    Ok(form.structure.part_names(&output.name).into_iter().zip(form.parts(found)?.iter().map(|x| x.value)).collect())
}
