//! Operations with bodies, and the user's own.

use std::sync::Arc;

use axlane_ir::{Attribute, Custom, Program};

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
