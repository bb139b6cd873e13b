//! What an operator's importer is given.

use std::{ops::Deref, sync::Arc};

use axlane_ir::{Constant, Dim, Origin};

use super::{
    Attributes,
    repeat::{Body, Repeat},
    scope::Scope,
};
use crate::{
    error::Result,
    graph::{Graph, Val},
};

/// One node, with its inputs resolved. It dereferences to its attributes.
#[derive(Clone, Copy)]
pub(crate) struct Node<'a> {
    pub(crate) graph: &'a Graph,
    /// The version of the operator's domain.
    pub(crate) opset: i64,
    /// The rank that the model declares for the first output, which may be wrong.
    pub(crate) declared_rank: Option<usize>,
    /// Whether some input holds the codes of strings.
    pub(crate) takes_strings: bool,
    pub(super) scope: &'a Scope<'a, 'a>,
    pub(super) origin: &'a Arc<Origin>,
    pub(super) inputs: &'a [Option<Val<'a>>],
    pub(super) outputs: &'a [String],
    pub(super) attributes: &'a Attributes<'a>,
}

impl<'a> Deref for Node<'a> {
    type Target = Attributes<'a>;

    fn deref(&self) -> &Self::Target {
        self.attributes
    }
}

impl<'a> Node<'a> {
    pub(crate) fn optional(self, index: usize) -> Option<Val<'a>> {
        self.inputs.get(index).copied().flatten()
    }

    pub(crate) fn input(self, index: usize) -> Result<Val<'a>> {
        self.optional(index).ok_or_else(|| failure!("input {index} is missing"))
    }

    /// The first `N` inputs.
    pub(crate) fn inputs<const N: usize>(self) -> Result<[Val<'a>; N]> {
        let mut inputs = [self.input(0)?; N];
        for (index, input) in inputs.iter_mut().enumerate() {
            *input = self.input(index)?;
        }
        Ok(inputs)
    }

    /// Every input; there is at least one.
    pub(crate) fn all_inputs(self) -> Result<Vec<Val<'a>>> {
        (0..self.inputs.len().max(1)).map(|index| self.input(index)).collect()
    }

    /// The inputs from this one on, if there are any.
    pub(crate) fn inputs_from(self, first: usize) -> Result<Vec<Val<'a>>> {
        (first..self.inputs.len()).map(|index| self.input(index)).collect()
    }

    /// A list of integers that is the attribute `name` before opset `since`, and input `index` from then on.
    pub(crate) fn list(self, name: &str, index: usize, since: i64) -> Result<Option<Val<'a>>> {
        if self.opset >= since {
            let is_list = |list: Val| list.dtype().is_integer() && list.rank() <= 1;
            let Some(list) = self.optional(index) else { return Ok(None) };
            ensure!(is_list(list), "{name} must be a list of integers, found {}", list.ty());
            return list.flattened().map(Some);
        }
        ensure!(self.optional(index).is_none(), "{name} is an attribute, not an input, before opset {since}");
        let literal = |values: &[i64]| self.graph.sizes(&values.iter().map(|&x| Dim::fixed(x)).collect::<Vec<_>>());
        self.ints(name)?.map(literal).transpose()
    }

    pub(crate) fn input_count(self) -> usize {
        self.inputs.len()
    }

    pub(crate) fn output_count(self) -> usize {
        self.outputs.len()
    }

    /// Whether the model asks for this output.
    pub(crate) fn wants(self, index: usize) -> bool {
        self.outputs.get(index).is_some_and(|name| !name.is_empty())
    }

    /// The codes of an attribute's strings, if it has strings.
    pub(crate) fn strings(self, name: &str) -> Result<Option<Constant>> {
        let codes = self.codes(name)?;
        ensure!(codes.is_none() || self.scope.depth == 0, "strings are supported only in the main graph");
        Ok(codes)
    }

    /// A loop's last carried values, and then its further ones.
    pub(crate) fn repeat(self, repeat: Repeat<'a>, body: &mut Body<'_>) -> Result<Vec<Val<'a>>> {
        self.scope.repeat(self.origin, repeat, body)?.ok_or_else(|| self.graph.unfinished())
    }

    /// What the graph in the attribute `name` gives for `arguments`.
    pub(crate) fn inline(self, name: &str, arguments: &[Val<'a>]) -> Result<Vec<Val<'a>>> {
        let body = self.subgraph(name)?;
        let outer = self.scope.outer(&[body]);
        let results =
            self.scope.enter_with(self.graph, self.origin, &outer, &outer.values)?.add_body(body, arguments)?;
        self.graph.set_origin(self.origin);
        results.ok_or_else(|| self.graph.unfinished())
    }

    /// The attribute `axis`, as an axis of `x`.
    pub(crate) fn axis(self, x: Val, default: i64) -> Result<usize> {
        axis(self.int("axis", default)?, x.rank())
    }
}

/// An axis that counts from the end if it is negative.
pub(crate) fn axis(axis: i64, rank: usize) -> Result<usize> {
    let signed_rank = rank as i64;
    ensure!((-signed_rank..signed_rank).contains(&axis), "axis {axis} is out of range for rank {rank}");
    Ok(axis.rem_euclid(signed_rank) as usize)
}

/// Distinct axes, in the order given.
pub(crate) fn axes(list: &[i64], rank: usize) -> Result<Vec<usize>> {
    let mut axes = Vec::new();
    for &next in list {
        let next = axis(next, rank)?;
        ensure!(!axes.contains(&next), "axis {next} is listed twice");
        axes.push(next);
    }
    Ok(axes)
}
