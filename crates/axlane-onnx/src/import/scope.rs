//! Importing a list of nodes, and carrying on past those that fail.

use std::{
    cell::{Cell, RefCell},
    collections::{HashMap, HashSet},
    rc::Rc,
    sync::Arc,
};

use axlane_ir::{Constant, Custom, Encoding, Metadata, Op, Origin, Value};

use super::{Attributes, Node, attributes::Arguments, loops::Looping, strings::Edges};
use crate::{
    Options, Problem, TypeRule,
    error::Result,
    file::{Tensors, proto},
    graph::{Graph, Val},
    ops::{self, Import, Operator},
};

pub(super) const STANDARD_DOMAIN: &str = "ai.onnx";

/// Some operators become hundreds of instructions, so the file's size alone does not bound the program's.
const MAX_INSTRUCTIONS: usize = 1 << 20;

/// Each level of loops may double the attempts at the bodies within it.
const MAX_RETRIES: usize = 2048;

/// What all the scopes of one model share.
pub(super) struct Importer<'m> {
    pub(super) tensors: &'m Tensors<'m>,
    options: &'m Options,
    pub(super) edges: Edges<'m>,
    /// By domain, name and overload.
    functions: HashMap<[&'m str; 3], &'m proto::Function>,
    /// Of the main graph's values, by name.
    declared_ranks: HashMap<&'m str, usize>,
    pub(super) problems: RefCell<Vec<Problem>>,
    /// How much more calls of functions may add; `None` once that has run out.
    pub(super) inlining_allowance: Cell<Option<usize>>,
    pub(super) failed_functions: RefCell<HashSet<*const proto::Function>>,
    instructions: Cell<usize>,
    retries: Cell<usize>,
}

impl<'m> Importer<'m> {
    pub(super) fn new(
        model: &'m proto::Model,
        tensors: &'m Tensors<'m>,
        options: &'m Options,
        edges: Edges<'m>,
    ) -> Self {
        let functions = model.functions.iter().map(|f| ([domain(&f.domain), &f.name, &f.overload], f)).collect();
        let inlining_allowance = Cell::new(Some(super::control::inlining_allowance(model)));
        let declared = model.graph.iter().flat_map(|main| main.value_info.iter().chain(&main.output));
        let rank = |info: &'m proto::ValueInfo| Some((info.name.as_str(), super::dimensions(info)?.len()));
        let declared_ranks = declared.filter_map(rank).filter(|&(_, rank)| rank <= axlane_ir::MAX_RANK).collect();
        let (problems, failed_functions, instructions, retries) = Default::default();
        Self {
            tensors,
            options,
            edges,
            functions,
            declared_ranks,
            problems,
            inlining_allowance,
            failed_functions,
            instructions,
            retries,
        }
    }

    pub(super) fn report(&self, node: Option<&Origin>, cause: &axlane_ir::Error) {
        self.problems.borrow_mut().push(Problem { node: node.cloned(), cause: cause.to_string() });
    }

    pub(super) fn mark(&self) -> Mark {
        Mark { problems: self.problems.borrow().len(), failed_functions: self.failed_functions.borrow().clone() }
    }

    pub(super) fn has_failed_since(&self, mark: &Mark) -> bool {
        self.problems.borrow().len() > mark.problems
    }

    /// Forgets the failures since `mark`, for another attempt at a body. False if a limit is among them, which stands.
    pub(super) fn start_over(&self, mark: &Mark, is_nested: bool) -> Result<bool> {
        let is_spent = self.instructions.get() > MAX_INSTRUCTIONS
            || self.inlining_allowance.get().is_none()
            || self.retries.get() > MAX_RETRIES;
        if is_spent && self.has_failed_since(mark) {
            return Ok(false);
        }
        self.problems.borrow_mut().truncate(mark.problems);
        self.failed_functions.borrow_mut().clone_from(&mark.failed_functions);
        self.retries.set(self.retries.get() + usize::from(is_nested));
        ensure!(
            self.retries.get() <= MAX_RETRIES,
            "the sizes in nested loops take more than {MAX_RETRIES} attempts to settle"
        );
        Ok(true)
    }
}

/// The failures up to some point.
pub(super) struct Mark {
    problems: usize,
    failed_functions: HashSet<*const proto::Function>,
}

fn domain(name: &str) -> &str {
    if name == STANDARD_DOMAIN { "" } else { name }
}

enum Meaning<'m> {
    Custom(&'m TypeRule),
    /// A function that an export wrote, whose body would expand the weights.
    Decoder(Encoding),
    Function(&'m proto::Function),
    BuiltIn(&'static Operator, i64),
}

/// The names that the nodes of one graph or function body can see.
pub(super) struct Scope<'m, 'g> {
    pub(super) importer: &'m Importer<'m>,
    pub(super) graph: &'g Graph,
    pub(super) opsets: &'m [proto::OperatorSet],
    pub(super) arguments: Rc<Arguments<'m>>,
    /// The nodes that enclose this scope, each followed by a slash.
    pub(super) path: String,
    pub(super) depth: usize,
    /// `None` for a value that could not be imported, or that awaits the inputs' shapes.
    pub(super) values: HashMap<&'m str, Option<Value>>,
    /// The inputs of the enclosing function that its call leaves out.
    pub(super) omitted: Rc<HashSet<&'m str>>,
    /// The names from branches that were inlined here.
    pub(super) inner_names: Vec<(&'m str, Value)>,
}

impl<'m, 'g> Scope<'m, 'g> {
    pub(super) fn new(importer: &'m Importer<'m>, graph: &'g Graph, opsets: &'m [proto::OperatorSet]) -> Self {
        let (arguments, path, values, omitted, inner_names) = Default::default();
        Self { importer, graph, opsets, arguments, path, depth: 0, values, omitted, inner_names }
    }

    pub(super) fn define(&mut self, name: &'m str, value: Option<Value>) {
        self.values.insert(name, value);
    }

    /// The value called `name`; `None` if it failed to import, which has been reported.
    pub(super) fn find(&self, name: &str) -> Result<Option<Val<'g>>> {
        let Some(value) = self.values.get(name) else { bail!("no input, weight or earlier node defines {name:?}") };
        Ok(value.map(|value| self.graph.val(value)))
    }

    pub(super) fn into_names(self) -> Vec<(&'m str, Value)> {
        let tensor = |(name, value): (_, Option<Value>)| Some((name, value.filter(|&x| !self.graph.val(x).is_list())?));
        self.values.into_iter().filter_map(tensor).chain(self.inner_names).collect()
    }

    pub(super) fn add_weights(
        &mut self,
        graph: &'m proto::Graph,
        add: impl Fn(&str, Constant, Metadata) -> Result<Value>,
    ) {
        let mut last_failure = None;
        for tensor in &graph.initializer {
            let tensors = self.importer.tensors;
            let stored = if self.depth == 0 { tensors.constant_or_codes(tensor) } else { tensors.constant(tensor) };
            let added = stored.and_then(|stored| add(&tensor.name, stored, proto::notes(&tensor.metadata_props)));
            // One missing file is one problem, however many weights it holds.
            if let Some(cause) = added.as_ref().err().filter(|&cause| Some(cause) != last_failure.as_ref()) {
                self.importer.report(None, &cause.clone().at(format_args!("weight {:?}", tensor.name)));
                last_failure = Some(cause.clone());
            }
            self.define(&tensor.name, added.ok());
        }
        for sparse in &graph.sparse_initializer {
            let name = sparse.values.as_ref().map_or("", |values| &values.name);
            self.importer.report(None, &failure!("weight {name:?}: sparse tensors are not supported"));
            self.define(name, None);
        }
    }

    pub(super) fn add_nodes(&mut self, nodes: &'m [proto::Node]) {
        for (index, node) in nodes.iter().enumerate() {
            let origin = Arc::new(self.origin(node, index));
            let results = self.counted_node(node, &origin).unwrap_or_else(|cause| {
                if !self.graph.take_unfinished() {
                    self.importer.report(Some(&origin), &cause);
                }
                None
            });
            for (position, name) in node.output.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
                self.define(name, results.as_ref().map(|results| results[position]));
            }
        }
    }

    /// Imports a node unless the program is too large already, which is reported once.
    fn counted_node(&mut self, node: &'m proto::Node, origin: &Arc<Origin>) -> Result<Option<Vec<Value>>> {
        let (total, graph) = (&self.importer.instructions, self.graph);
        let (total_before, length_before) = (total.get(), graph.program().instructions().len());
        if total_before > MAX_INSTRUCTIONS {
            return Ok(None);
        }
        let results = self.node(node, origin);
        // The nodes of a body have counted themselves.
        if total.get() == total_before {
            total.set(total_before + graph.program().instructions().len() - length_before);
            ensure!(
                total.get() <= MAX_INSTRUCTIONS,
                "the program would have more than {MAX_INSTRUCTIONS} instructions"
            );
        }
        results
    }

    fn origin(&self, node: &proto::Node, index: usize) -> Origin {
        let mut metadata = proto::notes(&node.metadata_props);
        if !node.doc_string.is_empty() {
            metadata.insert("onnx.doc_string".to_owned(), proto::text(&node.doc_string));
        }
        let name = match node.name.as_str() {
            "" => format!("{}{}_{index}", self.path, node.op_type),
            name => format!("{}{name}", self.path),
        };
        let operator = match domain(&node.domain) {
            "" => node.op_type.clone(),
            domain => format!("{domain}.{}", node.op_type),
        };
        Origin { name, operator, metadata }
    }

    fn meaning(&self, node: &'m proto::Node, qualified_name: &str) -> Result<Meaning<'m>> {
        let (importer, of_node) = (self.importer, domain(&node.domain));
        if let Some(rule) = importer.options.custom_operators.get(qualified_name) {
            return Ok(Meaning::Custom(rule));
        }
        if let Some(function) = importer.functions.get(&[of_node, &node.op_type, &node.overload]) {
            return Ok(ops::decoder_of(of_node, &node.op_type).map_or(Meaning::Function(function), Meaning::Decoder));
        }
        let Some(operator) = ops::find(qualified_name) else { bail!("this operator is not supported") };
        let Some(opset) = self.opsets.iter().find(|set| domain(&set.domain) == of_node) else {
            bail!("the model does not say which version of this operator's domain it uses");
        };
        let (first, last) = operator.opsets().into_inner();
        let version = opset.version;
        ensure!((first..=last).contains(&version), "opset {version} is not supported, only {first} to {last}");
        Ok(Meaning::BuiltIn(operator, version))
    }

    /// One value for each output that is asked for; `None` if that depends on something that has failed.
    fn node(&mut self, node: &'m proto::Node, origin: &Arc<Origin>) -> Result<Option<Vec<Value>>> {
        let meaning = self.meaning(node, &origin.operator)?;
        let takes_strings = self.importer.edges.check(node, self.depth == 0)?;
        let attributes = Attributes::new(node, &self.arguments, self.importer.tensors)?;
        for name in node.output.iter().filter(|name| self.depth == 0 && !name.is_empty()) {
            ensure!(!self.values.contains_key(name.as_str()), "the name {name:?} is defined twice");
        }
        let inputs = node.input.iter().map(|name| self.find_input(name)).collect::<Result<Vec<_>>>()?;
        let graph = self.graph;
        graph.set_origin(origin);
        let results = match (meaning, inputs.iter().copied().collect::<Option<Vec<_>>>()) {
            (Meaning::Function(function), _) => self.call(function, &inputs, &attributes, origin)?,
            (Meaning::BuiltIn(Operator { import: Import::If, .. }, _), _) => {
                self.branch(&inputs, &attributes, origin)?
            }
            (_, None) => None,
            (Meaning::Custom(rule), Some(inputs)) => Some(custom(graph, rule, &origin.operator, &inputs, &attributes)?),
            (Meaning::Decoder(encoding), Some(inputs)) => {
                let (len, byte_activations) = (encoding.block_len(), attributes.flag("byte_activations", false)?);
                let blocks: Vec<_> = inputs.into_iter().flatten().map(Val::tensor).collect::<Result<_>>()?;
                Some(graph.push(Op::Decode { encoding, len, block: 0, byte_activations }, &blocks)?)
            }
            (Meaning::BuiltIn(operator, opset), Some(inputs)) => {
                let declared_rank =
                    node.output.first().and_then(|name| self.importer.declared_ranks.get(&**name)).copied();
                let node = Node {
                    graph,
                    opset,
                    declared_rank,
                    takes_strings,
                    scope: self,
                    origin,
                    inputs: &inputs,
                    outputs: &node.output,
                    attributes: &attributes,
                };
                let loops = matches!(operator.import, Import::Loop | Import::Scan | Import::SequenceMap);
                let body = loops.then(|| attributes.subgraph("body")).transpose()?;
                let looping = body.map(|body| Looping::new(self, origin, body));
                let results = match (&operator.import, &looping) {
                    (Import::Loop, Some(looping)) => looping.general(node)?,
                    (Import::Scan, Some(looping)) => looping.scan(node)?,
                    (Import::SequenceMap, Some(looping)) => looping.map(node)?,
                    _ => Some(operator.run(node, inputs.len())?),
                };
                results.map(|results| results.into_iter().map(|result| graph.val(result.value)).collect())
            }
        };
        let Some(results) = results else { return Ok(None) };
        attributes.check_all_read()?;
        let wanted = node.output.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        ensure!(wanted <= results.len(), "it has {wanted} outputs, expected at most {}", results.len());
        graph.set_origin(origin);
        results[..wanted].iter().map(|result| Ok(result.simplified()?.value)).collect::<Result<_>>().map(Some)
    }

    fn find_input(&self, name: &str) -> Result<Input<'g>> {
        Ok(if name.is_empty() || self.omitted.contains(name) { Some(None) } else { self.find(name)?.map(Some) })
    }
}

/// `None` if it failed to import, and `Some(None)` if it is left out.
pub(super) type Input<'g> = Option<Option<Val<'g>>>;

fn custom<'g>(
    graph: &'g Graph,
    rule: &TypeRule,
    name: &str,
    inputs: &[Option<Val>],
    attributes: &Attributes,
) -> Result<Vec<Val<'g>>> {
    let given = inputs.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
    let Some(operands) = inputs[..given].iter().copied().collect::<Option<Vec<_>>>() else {
        bail!("a custom operator may leave out only its last inputs");
    };
    operands.iter().try_for_each(|x| x.tensor().map(drop))?;
    let (attributes, types) = (attributes.to_settings()?, operands.iter().map(|x| x.ty()).collect::<Vec<_>>());
    let results = rule(&attributes, &types.iter().collect::<Vec<_>>())?;
    graph.push(Op::Custom(Arc::new(Custom { name: name.to_owned(), attributes, results })), &operands)
}
