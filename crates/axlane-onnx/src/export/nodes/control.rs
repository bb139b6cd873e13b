//! Operations with bodies, and the user's own.

use std::sync::Arc;

use axlane_ir::{Attribute, Custom, DType, Dim, Op, Program, Type};
use axlane_tensor::Tensor;

use crate::{
    error::Result,
    export::writer::{Wire, Writer, attribute, float, int, tensor, text, word},
    file::proto::{self, kind},
};

pub(super) fn branch(w: &Writer, branches: &[Arc<Program>; 2], operands: &[Wire], count: usize) -> Result<Vec<String>> {
    let body = |name, branch: &Program| w.subgraph(name, &[], &|| w.inline(branch, &operands[1..]));
    let bodies = vec![body("then_branch", &branches[0])?, body("else_branch", &branches[1])?];
    Ok(w.node_giving(count, "If", &[&operands[0].name], bodies))
}

/// How a loop gathers one of its body's further outputs.
enum Joined {
    /// Every iteration gives this type, so ONNX stacks them.
    Stacked(Type),
    /// Two more values are carried: all the elements so far, and their shape.
    Piled(Box<[Wire; 2]>),
}

pub(super) fn repeat(w: &Writer, op: &Op, operands: &[Wire]) -> Result<Vec<String>> {
    let Op::Loop { body, carried, results, defines } = op else { bail!("expected a loop") };
    w.forget(defines);
    let input = |hint, ty: &Type| Wire::new(w.fresh_value(hint), ty);
    let mut inputs = vec![input("iteration", &operands[0].ty), input("proceed", &operands[1].ty)];
    inputs.extend(results[..*carried].iter().map(|ty| input("carried", ty)));
    let arguments = [&inputs[..1], &inputs[2..], &operands[2 + carried..]].concat();
    let mut initial: Vec<_> = operands[..2 + carried].iter().map(|wire| wire.name.clone()).collect();
    let mut joins = Vec::new();
    for (output, result) in body.outputs()[1 + carried..].iter().zip(&results[*carried..]) {
        let part = body.type_of(output.value);
        if part.sizes().all(|size| w.knows(size)) {
            joins.push(Joined::Stacked(part.clone()));
            continue;
        }
        let closed = |size: &Dim| size.substitute(&|symbol| defines.contains(symbol).then(|| 0.into())).at_least(0);
        let empty: Vec<_> = [0.into()].into_iter().chain(result.sizes().skip(1).map(closed)).collect();
        initial.extend([w.literal(&Tensor::zeros(part.dtype, &[0])?.into())?, w.sizes(&empty)?]);
        let types = [Type::new(part.dtype, [Dim::symbol("count")]), Type::fixed(DType::I64, &[part.rank()])];
        let pile = types.map(|ty| Wire::new(w.fresh_value("pile"), &ty));
        inputs.extend(pile.clone());
        joins.push(Joined::Piled(pile.into()));
    }

    let fill = || {
        let mut outputs = w.inline(body, &arguments)?;
        let (parts, mut stacked) = (outputs.split_off(1 + carried), Vec::new());
        // A carried value may leave with other sizes than its type in the body says.
        outputs[1..].iter_mut().zip(results).for_each(|(output, ty)| output.ty = ty.clone());
        for (part, join) in parts.into_iter().zip(&joins) {
            match join {
                Joined::Stacked(_) => stacked.push(part),
                Joined::Piled(pile) => outputs.extend(piled(w, pile, &part)?),
            }
        }
        Ok([outputs, stacked].concat())
    };
    let count = initial.len() - 2 + joins.iter().filter(|join| matches!(join, Joined::Stacked(_))).count();
    let body = w.subgraph("body", &inputs, &fill)?;
    let mut names = w.node_giving(count, "Loop", &initial.iter().map(String::as_str).collect::<Vec<_>>(), vec![body]);
    let (mut stacks, mut piles) = (names.split_off(initial.len() - 2), names.split_off(*carried));
    for join in joins {
        let (elements, shape) = match join {
            Joined::Piled(_) => (piles.remove(0), piles.remove(0)),
            Joined::Stacked(part) => {
                let (stack, sizes) = (stacks.remove(0), part.sizes().cloned().collect::<Vec<_>>());
                let trips = w.node_with("Shape", &[&stack], vec![int("end", 1)]);
                (stack, w.concat(&[w.node("Mul", &[&trips, &w.size(&sizes[0])?]), w.sizes(&sizes[1..])?], 0))
            }
        };
        names.push(w.node_with("Reshape", &[&elements, &shape], vec![int("allowzero", 1)]));
    }
    Ok(names)
}

/// A pile's elements and shape, with `part` after them.
fn piled(w: &Writer, [elements, shape]: &[Wire; 2], part: &Wire) -> Result<[Wire; 2]> {
    let flat = w.node("Reshape", &[&part.name, &w.numbers(&[-1])?]);
    let first_only: Vec<_> = (0..part.ty.rank()).map(|axis| i64::from(axis == 0)).collect();
    let earlier_rows = w.node("Mul", &[&shape.name, &w.numbers(&first_only)?]);
    let grown = w.node("Add", &[&earlier_rows, &w.node("Shape", &[&part.name])]);
    Ok([Wire::new(w.concat(&[elements.name.clone(), flat], 0), &elements.ty), Wire::new(grown, &shape.ty)])
}

pub(super) fn custom(w: &Writer, custom: &Custom, operands: &[&str]) -> Result<Vec<String>> {
    let is_own = |(domain, name): (&str, &str)| !["", "ai.onnx"].contains(&domain) && !name.is_empty();
    ensure!(
        custom.name.rsplit_once('.').is_some_and(is_own),
        "the custom operator {:?} needs a domain of its own, as in \"com.example.Swirl\"",
        custom.name
    );
    let settings = custom.attributes.iter().map(|(name, value)| setting(name, value)).collect::<Result<_>>()?;
    Ok(w.node_giving(custom.results.len(), &custom.name, operands, settings))
}

fn setting(name: &str, value: &Attribute) -> Result<proto::Attribute> {
    let items = match value {
        Attribute::Int(value) => return Ok(int(name, *value)),
        Attribute::Float(value) => return Ok(float(name, value.0)),
        Attribute::Text(value) => return Ok(word(name, value)),
        Attribute::Tensor(value) => return tensor(name, value),
        Attribute::List(items) => items,
        _ => bail!("attribute {name:?} is of a kind that ONNX lacks"),
    };
    let mut list = attribute(name, kind::INTS);
    for (position, item) in items.iter().enumerate() {
        let kind = match item {
            Attribute::Int(value) => (list.ints.push(*value), kind::INTS).1,
            Attribute::Float(value) => (list.floats.push(value.0 as f32), kind::FLOATS).1,
            Attribute::Text(value) => (list.strings.push(text(value)), kind::STRINGS).1,
            _ => bail!("attribute {name:?} must be a list of integers, floats or strings"),
        };
        ensure!(position == 0 || kind == list.kind, "attribute {name:?} is a list of several kinds");
        list.kind = kind;
    }
    Ok(list)
}
