//! Pooling.

use axlane_ir::{Dim, Op, PoolKind, Reduction, Window};

use super::conv;
use crate::{
    error::Result,
    graph::Val,
    import::{Node, required},
};

pub(super) fn kernel_shape(node: Node) -> Result<Vec<Dim>> {
    Ok(required("kernel_shape", node.ints("kernel_shape")?)?.iter().map(|&size| size.into()).collect())
}

fn windows(node: Node, x: Val) -> Result<Vec<Window>> {
    let round_up = node.flag("ceil_mode", false)? && conv::auto_pad(node)? == "NOTSET";
    Ok(conv::windows(node, x, &kernel_shape(node)?)?.into_iter().map(|window| Window { round_up, ..window }).collect())
}

pub(super) fn average_pool(node: Node) -> Result<Val> {
    let x = node.input(0)?;
    let kind = if node.flag("count_include_pad", false)? { PoolKind::AverageWithPadding } else { PoolKind::Average };
    x.apply(Op::Pool { kind, windows: windows(node, x)? })
}

pub(super) fn max_pool(node: Node) -> Result<Vec<Val>> {
    let x = node.input(0)?;
    node.flag("storage_order", false)?;
    Ok(vec![x.apply(Op::Pool { kind: PoolKind::Max, windows: windows(node, x)? })?])
}

pub(super) fn global(x: Val, reduction: Reduction) -> Result<Val> {
    x.size(1)?;
    x.reduce(reduction, &(2..x.rank()).collect::<Vec<_>>(), true)
}
