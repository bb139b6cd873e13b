//! Inputs and outputs that are sequences or optional values, to and from the tensors that hold them in a program.

use axlane_ir::{DType, MAX_RANK, Port, Structure, Type};
use axlane_tensor::Tensor;

use super::{
    elements::element_code,
    writer::{Writer, attribute, int, value_info},
};
use crate::{
    error::Result,
    file::proto::{self, kind},
};

/// The declared type of a value whose tensors have any shape.
fn type_of(structure: Structure, dtype: DType) -> Result<proto::Type> {
    let wrapped =
        |inner| Result::Ok(Some(Box::new(proto::Wrapper { elem_type: Some(Box::new(type_of(inner, dtype)?)) })));
    let mut declared = proto::Type::default();
    match structure {
        Structure::Tensor => {
            declared.tensor_type = Some(proto::TensorType { elem_type: element_code(dtype)?, shape: None })
        }
        Structure::Sequence => declared.sequence_type = wrapped(Structure::Tensor)?,
        Structure::OptionalTensor => declared.optional_type = wrapped(Structure::Tensor)?,
        Structure::OptionalSequence => declared.optional_type = wrapped(Structure::Sequence)?,
        other => bail!("a {} cannot be written", other.name()),
    }
    Ok(declared)
}

fn declaration(name: &str, structure: Structure, dtype: DType) -> Result<proto::ValueInfo> {
    Ok(proto::ValueInfo { name: name.to_owned(), declared: Some(type_of(structure, dtype)?), ..Default::default() })
}

fn empty_sequence(w: &Writer, dtype: DType) -> Result<String> {
    Ok(w.node_with("SequenceEmpty", &[], vec![int("dtype", element_code(dtype)?.into())]))
}

/// One of two values of this structure.
fn choice(
    w: &Writer,
    condition: &str,
    structure: Structure,
    dtype: DType,
    sides: [&dyn Fn() -> Result<String>; 2],
) -> Result<String> {
    let branch = |name, side: &dyn Fn() -> Result<String>| {
        w.body(name, Vec::new(), &|| Ok(vec![declaration(&side()?, structure, dtype)?]))
    };
    Ok(w.node_with("If", &[condition], vec![branch("then_branch", sides[0])?, branch("else_branch", sides[1])?]))
}

/// Gives the next carried values, and any stacked ones, from the iteration and the carried values.
type Step<'a> = &'a dyn Fn(&str, &[&str]) -> Result<Vec<proto::ValueInfo>>;

/// The two results of `count` steps from the `initial` values, each of which is declared under its own name.
fn for_each(w: &Writer, count: &str, initial: &[proto::ValueInfo], step: Step) -> Result<Vec<String>> {
    let scalar = |name: &str, dtype| value_info(name, &Type::fixed(dtype, &[]), &|_, _| None);
    let mut inputs =
        vec![scalar(&w.fresh_value("position"), DType::I64)?, scalar(&w.fresh_value("proceed"), DType::Bool)?];
    inputs.extend(initial.iter().map(|info| proto::ValueInfo { name: w.fresh_value("carried"), ..info.clone() }));
    let names: Vec<_> = inputs.iter().map(|input| input.name.as_str()).collect();
    let fill =
        || Ok([vec![scalar(&w.node("Identity", &[names[1]]), DType::Bool)?], step(names[0], &names[2..])?].concat());
    let (body, proceed) = (w.body("body", inputs.clone(), &fill)?, w.scalar(DType::Bool, 1.0)?);
    let operands: Vec<_> = [count, &proceed].into_iter().chain(initial.iter().map(|info| info.name.as_str())).collect();
    Ok(w.node_giving(2, "Loop", &operands, vec![body]))
}

/// Computes the parts of an input under their names, and declares it.
pub(super) fn input(w: &Writer, port: &Port) -> Result<proto::ValueInfo> {
    let (dtype, mut sequence) = (port.dtype, port.name.clone());
    if let Some(present) = port.parts.get(2) {
        w.alias(&w.node("OptionalHasElement", &[&port.name]), present);
        let content = || {
            let content = w.node("OptionalGetElement", &[&port.name]);
            Ok(if port.structure == Structure::OptionalTensor {
                w.node("SequenceConstruct", &[&content])
            } else {
                content
            })
        };
        sequence = choice(w, present, Structure::Sequence, dtype, [&content, &|| empty_sequence(w, dtype)])?;
    }
    let nothing = declaration(&w.literal(&Tensor::zeros(dtype, &[0])?.into())?, Structure::Tensor, dtype)?;
    let append = |position: &str, carried: &[&str]| {
        let tensor = w.node("SequenceAt", &[&sequence, position]);
        let elements = w.concat(&[carried[0].to_owned(), w.node("Reshape", &[&tensor, &w.numbers(&[-1])?])], 0);
        let padded = w.concat(&[w.node("Shape", &[&tensor]), w.numbers(&[-1; MAX_RANK])?], 0);
        let row = w.node("Slice", &[&padded, &w.axes(&[0])?, &w.axes(&[MAX_RANK])?]);
        let row = value_info(&row, &Type::fixed(DType::I64, &[MAX_RANK]), &|_, _| None)?;
        Ok(vec![declaration(&elements, Structure::Tensor, dtype)?, row])
    };
    let parts = for_each(w, &w.node("SequenceLength", &[&sequence]), &[nothing], &append)?;
    parts.iter().zip(&port.parts).for_each(|(part, name)| w.alias(part, name));
    declaration(&port.name, port.structure, dtype)
}

/// Computes an output from its parts, which have their names, and declares it.
pub(super) fn output(w: &Writer, port: &Port) -> Result<proto::ValueInfo> {
    let (dtype, elements, shapes) = (port.dtype, &port.parts[0], &port.parts[1]);
    let take = |position: &str, carried: &[&str]| {
        let row = w.node("Gather", &[shapes, position]);
        let shape = w.node("Compress", &[&row, &w.node("LessOrEqual", &[&w.axes(&[0])?, &row])]);
        let end = w.node("Add", &[carried[1], &w.node("ReduceProd", &[&w.node("Abs", &[&row])])]);
        let own = w.node("Slice", &[elements, carried[1], &end]);
        let tensor = w.node_with("Reshape", &[&own, &shape], vec![int("allowzero", 1)]);
        let longer = w.node("SequenceInsert", &[carried[0], &tensor]);
        Ok(vec![declaration(&longer, Structure::Sequence, dtype)?, declaration(&end, Structure::Tensor, DType::I64)?])
    };
    let initial = [
        declaration(&empty_sequence(w, dtype)?, Structure::Sequence, dtype)?,
        declaration(&w.axes(&[0])?, Structure::Tensor, DType::I64)?,
    ];
    let count = w.node("Gather", &[&w.node("Shape", &[shapes]), &w.size_scalar(&0.into())?]);
    let mut value = for_each(w, &count, &initial, &take)?.remove(0);
    if let Some(present) = port.parts.get(2) {
        let content = if port.structure == Structure::OptionalTensor { Structure::Tensor } else { Structure::Sequence };
        let some = || match content {
            Structure::Tensor => {
                Ok(w.node("Optional", &[&w.node("SequenceAt", &[&value, &w.size_scalar(&0.into())?])]))
            }
            _ => Ok(w.node("Optional", &[&value])),
        };
        let of_nothing =
            proto::Attribute { tp: Some(Box::new(type_of(content, dtype)?)), ..attribute("type", kind::TYPE) };
        let none = || Ok(w.node_with("Optional", &[], vec![of_nothing.clone()]));
        value = choice(w, present, port.structure, dtype, [&some, &none])?;
    }
    w.rename(&value, &port.name, 0);
    declaration(&port.name, port.structure, dtype)
}
