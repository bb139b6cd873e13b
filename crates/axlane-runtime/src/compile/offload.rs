//! Groups the instructions that a device takes: an operation, and the elementwise steps after it.

use std::collections::HashMap;

use axlane_ir::{DType, Op, Source as Made, Value};

use super::{Graph, Node, Role};
use crate::{
    device::{Device, Source, Step},
    kernels,
    plan::Dims,
};

/// A product by a constant with more elements is a model's real work.
const MOST_LIGHT_WEIGHTS: usize = 4096;

/// What a node gives its device. Its inputs are the head's operands, then the terms, then the literals in the tail.
pub(crate) struct Offload {
    /// The head's place among the node's instructions.
    pub(crate) head: Option<usize>,
    pub(crate) operands: usize,
    pub(crate) is_paged: bool,
    pub(crate) terms: usize,
    pub(crate) tail: Vec<Step>,
    /// The order in memory that the result's reader wants.
    pub(crate) order: Option<Dims>,
}

/// Which instructions are to run on the device.
///
/// Masks, positions and rotary tables are little work. Where the CPU has to finish one it also begins it, so that a
/// run need not wait for the device half way.
pub(super) fn chosen(graph: &Graph<'_>, device: &dyn Device) -> Vec<bool> {
    let (program, mut is_heavy) = (graph.program, vec![false; graph.program.value_count()]);
    program.inputs().for_each(|input| is_heavy[input.value.index()] = graph.type_of(input.value).dtype.is_float());
    for instruction in program.instructions() {
        let is_large = |&x: &Value| program.constant(x).is_some_and(|x| x.element_count() > MOST_LIGHT_WEIGHTS);
        let heavy = match instruction.op {
            Op::Conv { .. } | Op::Attention { .. } | Op::Norm { .. } => true,
            Op::Contract(_) if instruction.operands.iter().any(is_large) => true,
            _ => instruction.operands.iter().any(|operand| is_heavy[operand.index()]),
        };
        instruction.results.iter().for_each(|result| is_heavy[result.index()] = heavy);
    }
    let count = program.instructions().len();
    let (mut chosen, mut on_host) = (vec![false; count], vec![false; count]);
    for (index, instruction) in program.instructions().iter().enumerate().rev() {
        let feeds_host = |result: &Value| {
            !is_heavy[result.index()] && graph.uses.readers(*result).iter().any(|&reader| on_host[reader])
        };
        let dtypes: Vec<DType> = instruction.operands.iter().map(|&x| graph.type_of(x).dtype).collect();
        let is_view = super::is_view(&instruction.op);
        let can_leave = is_view || (graph.is_free(index) && device.takes(&instruction.op, &dtypes));
        on_host[index] = !can_leave || instruction.results.iter().any(feeds_host);
        chosen[index] = !on_host[index] && !is_view;
    }
    chosen
}

fn is_step(op: &Op) -> bool {
    op.is_elementwise() || *op == Op::Dequantize
}

/// Whether the operation's kernel computes each element of one result in one place.
fn takes_a_tail(op: &Op) -> bool {
    matches!(op, Op::Contract(_) | Op::Conv { .. } | Op::Pool { .. } | Op::Reduce { .. } | Op::Gather(_) | Op::Pad(_))
        || matches!(op, Op::Softmax { .. } | Op::LogSoftmax(_) | Op::Norm { .. } | Op::Rotary)
        || matches!(op, Op::SoftmaxBackward(_) | Op::LogSoftmaxBackward(_) | Op::NormBackward { .. })
}

/// The node that ends at `root`. The nodes that run if the device declines are added later.
pub(super) fn group(graph: &Graph<'_>, root: usize, chosen: &[bool], reads_pages: bool) -> Node {
    let is_open = |index: usize| chosen[index] && graph.is_free(index);
    let result = graph.instruction(root).results[0];
    let (mut steps, mut head) = (Vec::new(), Some(root));
    if is_step(&graph.instruction(root).op) {
        steps = kernels::gather_chain(graph, root, &|index| is_open(index) && is_step(&graph.instruction(index).op));
        let is_inside = |reader: &usize| steps.contains(reader) && graph.instruction(*reader).op != Op::Dequantize;
        let producer = |&value: &Value| {
            let Made::Instruction(index) = graph.program.source(value) else { return None };
            let is_private = !graph.uses.is_returned(value) && graph.uses.readers(value).iter().all(is_inside);
            let fits =
                takes_a_tail(&graph.instruction(index).op) && graph.type_of(value).same_sizes(graph.type_of(result));
            (is_open(index) && is_private && fits).then_some(index)
        };
        head = steps.iter().flat_map(|&step| &graph.instruction(step).operands).filter_map(producer).max();
    }

    let paged = head.filter(|_| reads_pages).and_then(|head| kernels::paged_operands(graph, head));
    let is_paged = paged.is_some();
    let operands = paged.or(head.map(|head| graph.instruction(head).operands.clone())).unwrap_or_default();
    let mut known = HashMap::from_iter(head.map(|head| (graph.instruction(head).results[0], Source::Head)));
    let (mut terms, mut literals, mut tail) = (Vec::new(), Vec::new(), Vec::new());
    for instruction in steps.iter().map(|&step| graph.instruction(step)) {
        let sources = sources(graph, &instruction.operands, &mut known, [&mut terms, &mut literals]);
        known.insert(instruction.results[0], Source::Step(tail.len()));
        tail.push(Step { op: instruction.op.clone(), sources });
    }
    steps.extend(head);
    steps.sort_unstable();
    let is_attention = matches!(graph.instruction(root).op, Op::Attention { .. });
    let offload = Offload {
        head: steps.iter().position(|&step| Some(step) == head),
        operands: operands.len(),
        is_paged,
        terms: terms.len(),
        tail,
        order: is_attention.then(|| kernels::wanted_order(graph, result)).flatten(),
    };
    graph.node(steps, [operands, terms, literals].concat(), Role::Offloaded(offload, Vec::new()))
}

fn sources(
    graph: &Graph<'_>,
    operands: &[Value],
    known: &mut HashMap<Value, Source>,
    [terms, literals]: [&mut Vec<Value>; 2],
) -> Vec<Source> {
    let mut fresh = |value: Value| match graph.as_f32(value) {
        Some(number) => {
            literals.push(value);
            Source::Number(number)
        }
        None => {
            terms.push(value);
            Source::Term(terms.len() - 1)
        }
    };
    operands.iter().map(|&value| *known.entry(value).or_insert_with(|| fresh(value))).collect()
}
