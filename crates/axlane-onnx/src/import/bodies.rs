//! What the bodies of branches and loops share: the values that they take from the graph around them.

use std::collections::{BTreeMap, HashSet};

use axlane_ir::{Origin, Program};

use super::{control::Results, scope::Scope};
use crate::{
    error::Result,
    file::proto,
    graph::{Form, Graph, Val},
};

/// Values that pass into a body as its last inputs.
pub(super) struct Captures<'a> {
    entries: Vec<(&'a str, Form, Vec<Val<'a>>)>,
    random_state: Option<Val<'a>>,
}

impl<'a> Captures<'a> {
    pub(super) fn new(graph: &'a Graph, values: impl IntoIterator<Item = (&'a str, Val<'a>)>) -> Result<Self> {
        let entry = |(name, x): (_, Val<'a>)| {
            // Once, rather than in each iteration.
            let x = x.list().map_or(Ok(x), |list| list.verified()?.held())?;
            Ok((name, Form::of(x), Form::of(x).parts(x)?))
        };
        Ok(Self { entries: values.into_iter().map(entry).collect::<Result<_>>()?, random_state: graph.random_state() })
    }

    pub(super) fn operands(&self) -> impl Iterator<Item = Val<'a>> {
        self.entries.iter().flat_map(|(_, _, parts)| parts).copied().chain(self.random_state)
    }

    /// The same values within `body`.
    pub(super) fn declare<'b>(&self, body: &'b Graph) -> Result<Vec<Val<'b>>> {
        let declare = |(name, form, parts): &(&str, Form, Vec<Val>)| {
            let inputs = form.structure.part_names(name).into_iter().zip(parts).map(|(mut name, part)| {
                while body.program().find(&name).is_some() {
                    name.push('\'');
                }
                Ok(body.val(part.captured_by(body, &name)?))
            });
            form.assemble(&mut inputs.collect::<Result<Vec<_>>>()?.into_iter())
        };
        let values = self.entries.iter().map(declare).collect();
        self.random_state.map(|state| body.capture_random_state(state)).transpose()?;
        values
    }
}

/// The values of a scope that some bodies read.
pub(super) struct Outer<'m, 'g> {
    pub(super) names: Vec<&'m str>,
    pub(super) values: Vec<Val<'g>>,
    /// Those that could not be imported.
    pub(super) failed: Vec<&'m str>,
}

impl<'m> Outer<'m, '_> {
    /// `values`, which stand for its own, under their names.
    pub(super) fn named<'x>(&self, values: &[Val<'x>]) -> Vec<(&'m str, Val<'x>)> {
        self.names.iter().copied().zip(values.iter().copied()).collect()
    }
}

impl<'m, 'g> Scope<'m, 'g> {
    pub(super) fn outer(&self, bodies: &[&'m proto::Graph]) -> Outer<'m, 'g> {
        let mut outer = Outer { names: Vec::new(), values: Vec::new(), failed: Vec::new() };
        let mut mentions = BTreeMap::new();
        bodies.iter().for_each(|body| count_mentions(body, &mut mentions));
        for name in mentions.into_keys() {
            match self.values.get(name) {
                Some(&Some(value)) => {
                    outer.names.push(name);
                    outer.values.push(self.graph.val(value));
                }
                Some(None) => outer.failed.push(name),
                None => {}
            }
        }
        outer
    }

    /// A scope in `graph` for a body, in which `captured` stand for the `outer` values.
    pub(super) fn enter_with<'b>(
        &self,
        graph: &'b Graph,
        origin: &Origin,
        outer: &Outer<'m, '_>,
        captured: &[Val<'b>],
    ) -> Result<Scope<'m, 'b>> {
        let mut scope = self.enter(graph, origin)?;
        outer.named(captured).into_iter().for_each(|(name, x)| scope.define(name, Some(x.value)));
        outer.failed.iter().for_each(|name| scope.define(name, None));
        Ok(scope)
    }

    pub(super) fn add_body(&mut self, body: &'m proto::Graph, arguments: &[Val<'g>]) -> Results<'g> {
        let (graph, parameters) = (self.graph, parameters(body));
        ensure!(
            parameters.len() == arguments.len(),
            "the body has {} inputs, expected {}",
            parameters.len(),
            arguments.len()
        );
        parameters.iter().zip(arguments).for_each(|(parameter, x)| self.define(&parameter.name, Some(x.value)));
        self.add_weights(body, |_, stored, _| Ok(graph.literal(stored)?.value));
        self.add_nodes(&body.node);
        self.find_all(body.output.iter().map(|output| &output.name))
    }
}

/// The inputs of a body that are not its weights.
pub(super) fn parameters(body: &proto::Graph) -> Vec<&proto::ValueInfo> {
    let stored: HashSet<_> = body.initializer.iter().map(|tensor| &tensor.name).collect();
    body.input.iter().filter(|input| !stored.contains(&input.name)).collect()
}

/// Ends a body with these outputs.
pub(super) fn finished(body: &Graph, results: &[Val]) -> Result<Program> {
    let names: Vec<_> = (0..results.len()).map(|position| format!("output_{position}")).collect();
    let outputs: Vec<_> = names.iter().zip(results).map(|(name, result)| (name.as_str(), result.value)).collect();
    body.finish(&outputs, &[])
}

/// How often a body reads each name, in its own bodies too.
pub(super) fn count_mentions<'m>(body: &'m proto::Graph, mentions: &mut BTreeMap<&'m str, usize>) {
    let read = body.node.iter().flat_map(|node| &node.input);
    for name in read.chain(body.output.iter().map(|output| &output.name)) {
        *mentions.entry(name).or_default() += 1;
    }
    let inner = body.node.iter().flat_map(|node| &node.attribute).filter_map(|attribute| attribute.g.as_deref());
    inner.for_each(|inner| count_mentions(inner, mentions));
}
