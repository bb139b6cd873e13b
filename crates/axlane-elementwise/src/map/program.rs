//! An expression as steps over reusable block buffers.

use super::expression::{Binary, Expression, Node, Operation, Unary, Value};
use crate::Error;
use crate::lanes::MAX_LANES;

/// Where a step finds an argument.
#[derive(Clone, Copy, Debug)]
pub(super) enum Place {
    Input(usize),
    Constant(usize),
    Buffer(usize),
}

#[derive(Clone, Debug)]
pub(super) struct Step {
    pub(super) operation: Operation,
    pub(super) arguments: [Place; 3],
    /// The buffer that takes the result. The last step may write to the output instead.
    pub(super) buffer: usize,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Program {
    /// At least one; the last gives the result.
    pub(super) steps: Vec<Step>,
    /// Each fills a vector.
    pub(super) constants: Vec<[f32; MAX_LANES]>,
    /// At least one.
    pub(super) buffers: usize,
}

impl Program {
    pub(super) fn new(expression: &Expression, result: Value, inputs: usize) -> Result<Self, Error> {
        let mut nodes = expression.nodes.get(..=result.0).ok_or(Error::ForeignValue)?.to_vec();
        if !matches!(nodes[result.0], Node::Apply(..)) {
            nodes.push(Node::Apply(Operation::Copy, [result; 3]));
        }
        let mut readers = count_readers(&nodes)?;
        fuse_pairs(&mut nodes, &readers);
        readers = count_readers(&nodes)?;

        let mut program = Self::default();
        let (mut places, mut free) = (vec![Place::Buffer(0); nodes.len()], Vec::new());
        for (index, &node) in nodes.iter().enumerate() {
            if readers[index] == 0 {
                continue;
            }
            places[index] = match node {
                Node::Input(index) if index >= inputs => return Err(Error::MissingInput { index, inputs }),
                Node::Input(index) => Place::Input(index),
                Node::Constant(value) => {
                    program.constants.push([value; MAX_LANES]);
                    Place::Constant(program.constants.len() - 1)
                }
                Node::Apply(operation, arguments) => {
                    for argument in distinct(arguments) {
                        readers[argument] -= 1;
                        if let (0, Place::Buffer(buffer)) = (readers[argument], places[argument]) {
                            free.push(buffer);
                        }
                    }
                    let buffer = free.pop().unwrap_or(program.buffers);
                    program.buffers = program.buffers.max(buffer + 1);
                    program.steps.push(Step { operation, arguments: arguments.map(|value| places[value.0]), buffer });
                    Place::Buffer(buffer)
                }
            };
        }
        Ok(program)
    }
}

fn distinct(arguments: [Value; 3]) -> impl Iterator<Item = usize> {
    (0..3).filter(move |&at| !arguments[..at].contains(&arguments[at])).map(move |at| arguments[at].0)
}

/// How many live nodes read each node. The output reads the last.
fn count_readers(nodes: &[Node]) -> Result<Vec<usize>, Error> {
    let mut readers = vec![0; nodes.len()];
    readers[nodes.len() - 1] = 1;
    for (index, &node) in nodes.iter().enumerate().rev() {
        if let (1.., Node::Apply(_, arguments)) = (readers[index], node) {
            for argument in distinct(arguments) {
                *readers[..index].get_mut(argument).ok_or(Error::ForeignValue)? += 1;
            }
        }
    }
    Ok(readers)
}

/// Joins the commonest pairs of cheap steps, whose time goes on loads and stores.
fn fuse_pairs(nodes: &mut [Node], readers: &[usize]) {
    for index in (0..nodes.len()).filter(|&index| readers[index] > 0) {
        let Node::Apply(operation, [x, y, _]) = nodes[index] else { continue };
        let only_here = |value: Value, function| match nodes[value.0] {
            Node::Apply(Operation::Binary(found), [a, b, _]) if found == function && readers[value.0] == 1 => {
                Some((a, b))
            }
            _ => None,
        };
        let fused = match operation {
            Operation::Binary(Binary::Add) if x != y => [(x, y), (y, x)].into_iter().find_map(|(product, addend)| {
                only_here(product, Binary::Mul).map(|(a, b)| Node::Apply(Operation::MulAdd, [a, b, addend]))
            }),
            Operation::Unary(Unary::Relu) => {
                only_here(x, Binary::Add).map(|(a, b)| Node::Apply(Operation::AddRelu, [a, b, b]))
            }
            _ => None,
        };
        nodes[index] = fused.unwrap_or(nodes[index]);
    }
}
