//! Nodes with a body: `If`, and calls of a model's own functions.

use std::{collections::HashSet, rc::Rc, sync::Arc};

use axlane_ir::{DType, Op, Origin};
use prost::Message;

use super::{
    Attributes,
    bodies::{Captures, finished},
    scope::{Input, Scope},
};
use crate::{
    error::Result,
    file::proto,
    graph::{Form, Graph, Val},
};

/// How deep branches, loops and calls may nest.
const MAX_DEPTH: usize = 32;

/// How many times over calls may repeat a model's nodes. A small file could otherwise double its size at every level.
const MAX_EXPANSION: usize = 500;

/// The [`weight`] of all the function bodies that a model may inline.
pub(super) fn inlining_allowance(model: &proto::Model) -> usize {
    let calls = model.graph.iter().map(|graph| graph.node.len()).sum::<usize>();
    let bytes = 64 * calls + model.functions.iter().map(weight).sum::<usize>();
    bytes.saturating_mul(MAX_EXPANSION).min(256 << 20)
}

/// The results of a node; `None` if a failure that has been reported stands in their way.
pub(super) type Results<'g> = Result<Option<Vec<Val<'g>>>>;

impl<'m, 'g> Scope<'m, 'g> {
    /// An empty scope for a body of the node at `origin`.
    pub(super) fn enter<'inner>(&self, graph: &'inner Graph, origin: &Origin) -> Result<Scope<'m, 'inner>> {
        ensure!(self.depth < MAX_DEPTH, "branches, loops and functions nest more than {MAX_DEPTH} deep");
        let (path, arguments, omitted) =
            (format!("{:.200}/", origin.name), self.arguments.clone(), self.omitted.clone());
        Ok(Scope { path, arguments, omitted, depth: self.depth + 1, ..Scope::new(self.importer, graph, self.opsets) })
    }

    pub(super) fn find_all<'n>(&self, names: impl Iterator<Item = &'n String>) -> Results<'g> {
        Ok(names.map(|name| self.find(name)).collect::<Result<Vec<_>>>()?.into_iter().collect())
    }

    pub(super) fn call(
        &self,
        function: &'m proto::Function,
        inputs: &[Input<'g>],
        attributes: &Attributes<'m>,
        origin: &Origin,
    ) -> Results<'g> {
        let (allowance, identity) = (&self.importer.inlining_allowance, std::ptr::from_ref(function));
        // One report is enough for a function that fails, and for all calls past the allowance.
        let Some(left) = allowance.get().filter(|_| !self.importer.failed_functions.borrow().contains(&identity))
        else {
            return Ok(None);
        };
        allowance.set(left.checked_sub(weight(function)));
        ensure!(
            allowance.get().is_some(),
            "the functions expand to more than {MAX_EXPANSION} times their size, or 256 MiB"
        );
        let expected = function.input.len();
        ensure!(inputs.len() <= expected, "it has {} inputs, expected at most {expected}", inputs.len());
        // Recursion fails at every leaf of its tree of calls: once is enough.
        let mut body = self.enter(self.graph, origin).inspect_err(|_| allowance.set(None))?;
        let mut arguments = attributes.take_all();
        let defaults = function.attribute_proto.iter();
        let declared: HashSet<_> =
            function.attribute.iter().chain(defaults.clone().map(|a| &a.name)).map(String::as_str).collect();
        if let Some(name) = arguments.keys().find(|name| !declared.contains(*name)) {
            bail!("the function has no attribute {name:?}");
        }
        for default in defaults {
            arguments.entry(&default.name).or_insert(default);
        }
        let mut omitted = HashSet::new();
        for (position, name) in function.input.iter().enumerate() {
            match inputs.get(position).copied().unwrap_or(Some(None)) {
                Some(None) => omitted.extend([name.as_str()]),
                input => body.define(name, input.flatten().map(|input| input.value)),
            }
        }
        (body.arguments, body.omitted, body.opsets) = (Rc::new(arguments), Rc::new(omitted), &function.opset_import);
        let problems = self.importer.problems.borrow().len();
        body.add_nodes(&function.node);
        if self.importer.problems.borrow().len() > problems {
            self.importer.failed_functions.borrow_mut().insert(identity);
        }
        body.find_all(function.output.iter())
    }

    pub(super) fn branch(
        &mut self,
        inputs: &[Input<'g>],
        attributes: &Attributes<'m>,
        origin: &Arc<Origin>,
    ) -> Results<'g> {
        let bodies = [attributes.subgraph("then_branch")?, attributes.subgraph("else_branch")?];
        let condition = match inputs {
            [Some(Some(condition))] => condition.tensor()?,
            [None] => return Ok(None),
            _ => bail!("expected one input, the condition"),
        };
        let is_one_bool = condition.dtype() == DType::Bool && !condition.count().known_to_differ(&1.into());
        ensure!(is_one_bool, "the condition must be one bool, found {}", condition.ty());
        let outer = self.outer(&bodies);
        let take = |scope: &mut Self, taken: i64| {
            let mut inner = scope.enter_with(scope.graph, origin, &outer, &outer.values)?;
            let results = inner.add_body(bodies[usize::from(taken == 0)], &[])?;
            scope.inner_names.extend(inner.into_names());
            Ok(results)
        };
        if let Some(&[taken]) = condition.known_ints().as_deref() {
            return take(self, taken);
        }
        let (captures, graphs) =
            (Captures::new(self.graph, outer.named(&outer.values))?, [(); 2].map(|()| self.graph.nested()));
        let [if_true, if_false] = [0, 1].map(|side| {
            let graph = &graphs[side];
            graph.set_origin(origin);
            self.enter_with(graph, origin, &outer, &captures.declare(graph)?)?.add_body(bodies[side], &[])
        });
        let Some(results) = if_true?.zip(if_false?).map(<[_; 2]>::from) else { return Ok(None) };

        let [a, b] = [0, 1].map(|side| {
            let is_inner = graphs[side].inner_sizes(&[]);
            results[side].iter().map(|&x| Form::of(x).forgetting(&is_inner)).collect::<Vec<_>>()
        });
        let joined = a.iter().zip(&b).map(|(a, b)| a.join(b)).collect::<Option<Vec<_>>>();
        let Some(forms) = joined.filter(|_| a.len() == b.len()) else {
            if let Some([by_sizes]) = condition.known_dims().as_deref()
                && let Some(taken) = self.graph.decide(by_sizes)?
            {
                return take(self, taken);
            }
            bail!("the branches give {a:?} and {b:?}, which must agree in number, element type and rank");
        };
        let [if_true, if_false] = [0, 1].map(|side| {
            graphs[side].set_origin(origin);
            let parts = forms.iter().zip(&results[side]).map(|(form, &x)| form.parts(x));
            finished(&graphs[side], &parts.collect::<Result<Vec<_>>>()?.concat()).map(Arc::new)
        });
        let mut defines = Vec::new();
        let types = forms.iter().flat_map(|form| form.types(self.graph, &mut defines)).collect();
        let operands: Vec<_> = [condition].into_iter().chain(captures.operands()).collect();
        let op = Op::If { branches: [if_true?, if_false?], results: types, defines };
        let mut parts = self.graph.push(op, &operands)?.into_iter();
        forms.iter().map(|form| form.assemble(&mut parts)).collect::<Result<_>>().map(Some)
    }
}

/// A measure of the work of one call, in bytes.
fn weight(function: &proto::Function) -> usize {
    function.encoded_len() + 64 * (function.node.len() + 1)
}
