//! Nodes with a body: `If`, and calls of a model's own functions.

use std::{
    collections::{BTreeSet, HashSet},
    rc::Rc,
    sync::Arc,
};

use axlane_ir::{DType, Dim, Op, Origin, Program, Symbol, Type, Value};
use prost::Message;

use super::{
    Attributes,
    scope::{Input, Scope},
};
use crate::{
    error::Result,
    file::proto,
    graph::{Graph, Val},
};

/// How deep branches and calls may nest.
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
type Results<'g> = Result<Option<Vec<Val<'g>>>>;

impl<'m, 'g> Scope<'m, 'g> {
    /// An empty scope for a body of the node at `origin`.
    fn enter<'inner>(&self, graph: &'inner Graph, origin: &Origin) -> Result<Scope<'m, 'inner>> {
        ensure!(self.depth < MAX_DEPTH, "branches and functions nest more than {MAX_DEPTH} deep");
        let (path, arguments, omitted) =
            (format!("{:.200}/", origin.name), self.arguments.clone(), self.omitted.clone());
        Ok(Scope { path, arguments, omitted, depth: self.depth + 1, ..Scope::new(self.importer, graph, self.opsets) })
    }

    fn find_all<'n>(&self, names: impl Iterator<Item = &'n String>) -> Results<'g> {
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
            [Some(Some(condition))] => *condition,
            [None] => return Ok(None),
            _ => bail!("expected one input, the condition"),
        };
        let is_one_bool = condition.dtype() == DType::Bool && !condition.count().known_to_differ(&1.into());
        ensure!(is_one_bool, "the condition must be one bool, found {}", condition.ty());
        let mut mentioned = BTreeSet::new();
        bodies.iter().for_each(|body| mentioned_names(body, &mut mentioned));
        let outer: Vec<_> = mentioned.into_iter().filter_map(|name| Some((name, *self.values.get(name)?))).collect();

        if let Some(&[taken]) = condition.known_ints().as_deref() {
            let mut scope = self.enter(self.graph, origin)?;
            scope.values.extend(outer);
            let results = scope.add_body(bodies[usize::from(taken == 0)])?;
            self.inner_names.extend(scope.into_names());
            return Ok(results);
        }
        let [if_true, if_false] = bodies.map(|body| self.branch_program(body, &outer, origin));
        let Some((if_true, if_false)) = if_true?.zip(if_false?) else { return Ok(None) };
        let Some(captured) = outer.iter().map(|&(_, value)| value).collect::<Option<Vec<_>>>() else { return Ok(None) };
        let operands: Vec<_> = [condition.value].into_iter().chain(captured).map(|x| self.graph.val(x)).collect();
        self.graph.push(joined(self.graph, [if_true, if_false])?, &operands).map(Some)
    }

    fn add_body(&mut self, body: &'m proto::Graph) -> Results<'g> {
        ensure!(body.input.is_empty(), "a branch must have no inputs");
        let graph = self.graph;
        self.add_weights(body, |_, stored, _| Ok(graph.literal(stored)?.value));
        self.add_nodes(&body.node);
        self.find_all(body.output.iter().map(|output| &output.name))
    }

    /// A branch as a program that takes the `outer` values as its inputs.
    fn branch_program(
        &self,
        body: &'m proto::Graph,
        outer: &[(&'m str, Option<Value>)],
        origin: &Arc<Origin>,
    ) -> Result<Option<Program>> {
        let graph = self.graph.nested();
        graph.set_origin(origin);
        let mut scope = self.enter(&graph, origin)?;
        for &(name, value) in outer {
            scope.define(name, value.map(|value| self.graph.val(value).captured_by(&graph, name)).transpose()?);
        }
        let Some(results) = scope.add_body(body)? else { return Ok(None) };
        let names: Vec<_> = (0..results.len()).map(|position| format!("output_{position}")).collect();
        let outputs: Vec<_> = names.iter().zip(results).map(|(name, result)| (name.as_str(), result.value)).collect();
        graph.finish(&outputs, &[]).map(Some)
    }
}

/// The `If` of two branches. A size that they do not share with each other and the graph around them is a new symbol.
fn joined(graph: &Graph, branches: [Program; 2]) -> Result<Op> {
    let [a, b] = branches
        .each_ref()
        .map(|branch| branch.outputs().iter().map(|output| branch.type_of(output.value)).collect::<Vec<_>>());
    let alike = a.len() == b.len() && a.iter().zip(&b).all(|(a, b)| a.dtype == b.dtype && a.rank() == b.rank());
    ensure!(alike, "the branches give {a:?} and {b:?}, which must agree in number, element type and rank");
    let mut defines = Vec::new();
    let mut common = |(a, b): (&Dim, &Dim)| {
        if a == b {
            return a.clone();
        }
        let symbol = Symbol::size(&graph.fresh_name("n"));
        defines.push(symbol.clone());
        symbol.into()
    };
    let results =
        a.iter().zip(&b).map(|(a, b)| Type::new(a.dtype, a.sizes().zip(b.sizes()).map(&mut common))).collect();
    Ok(Op::If { branches: branches.map(Arc::new), results, defines })
}

fn subgraphs(node: &proto::Node) -> impl Iterator<Item = &proto::Graph> {
    node.attribute.iter().filter_map(|attribute| attribute.g.as_deref())
}

/// A measure of the work of one call, in bytes.
fn weight(function: &proto::Function) -> usize {
    function.encoded_len() + 64 * (function.node.len() + 1)
}

/// Every name that a body reads, in its own bodies too.
fn mentioned_names<'m>(body: &'m proto::Graph, names: &mut BTreeSet<&'m str>) {
    names.extend(body.output.iter().map(|output| output.name.as_str()));
    for node in &body.node {
        names.extend(node.input.iter().map(String::as_str));
        subgraphs(node).for_each(|inner| mentioned_names(inner, names));
    }
}
