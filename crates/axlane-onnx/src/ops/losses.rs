//! Classification losses.

use axlane_ir::{DType, Dim, Op, Reduction};

use super::indexing::take_along;
use crate::{error::Result, graph::Val, import::Node};

fn loss<'a>(node: Node<'a>, log_probabilities: Val<'a>) -> Result<Val<'a>> {
    let mut targets = node.input(1)?.cast(DType::I64)?;
    let ignored = node.optional_int("ignore_index")?.map(|index| targets.equal(&Dim::fixed(index))).transpose()?;
    let unless_ignored = |x: Val<'a>| ignored.map_or(Ok(x), |ignored| x.replace(ignored, 0.0));
    targets = unless_ignored(targets)?;
    let mut losses = take_along(log_probabilities, 1, targets.unsqueeze(1)?)?.squeeze(1)?.widened()?.negated()?;
    let mut weights = node.graph.scalar(losses.dtype(), 1.0)?.broadcast(&losses.dims())?;
    if let Some(by_class) = node.optional(2) {
        weights = by_class.widened()?.gather(0, &[targets])?;
        losses = (losses * weights)?;
    }
    let total = |x: Val<'a>| unless_ignored(x)?.flattened()?.reduce(Reduction::Sum, &[0], false);
    let reduced = match node.choice("reduction", &["mean", "sum", "none"])? {
        "mean" => total(losses)? / total(weights),
        "sum" => total(losses),
        _ => unless_ignored(losses),
    };
    reduced?.cast(node.input(0)?.dtype())
}

pub(super) fn negative_log_likelihood(node: Node) -> Result<Val> {
    loss(node, node.input(0)?)
}

pub(super) fn softmax_cross_entropy(node: Node) -> Result<Vec<Val>> {
    let scores = node.input(0)?;
    let log_probabilities = scores.widened()?.apply(Op::LogSoftmax(1))?;
    Ok(vec![loss(node, log_probabilities)?, log_probabilities.cast(scores.dtype())?])
}
