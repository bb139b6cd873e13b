//! The elements of small tensors, as far as constants and sizes determine them.

use std::collections::{HashMap, HashSet};

use axlane_eval::evaluate_op;
use axlane_ir::{Constant, DType, Dim, Instruction, Op, Program, Reduction, Sizes, Value};
use axlane_tensor::Tensor;

use super::exact::Exact;

/// Tensors with more elements are not tracked. Twice the largest rank leaves room for a list of paddings.
pub(super) const SMALL: usize = 2 * axlane_ir::MAX_RANK;

#[derive(Clone)]
enum Elements {
    Constant(Constant),
    Symbolic(Vec<Exact>),
}

#[derive(Clone)]
pub(super) struct Known {
    elements: Elements,
    /// Whether a float bank went into it. Such a weight may be trained, so what it gives is not replaced by a literal.
    weighted: bool,
}

#[derive(Default)]
pub(super) struct Knowledge {
    table: HashMap<Value, Known>,
    /// The values that are known by the symbols that they were given, and not from their operands.
    learnt: HashSet<Value>,
    instructions_seen: usize,
}

impl Knowledge {
    /// Folds the instructions that were added since the last call.
    pub(super) fn catch_up(&mut self, program: &Program) {
        for instruction in &program.instructions()[self.instructions_seen..] {
            if let Some(known) = self.fold(program, instruction) {
                self.table.insert(instruction.results[0], known);
            }
        }
        self.instructions_seen = program.instructions().len();
    }

    pub(super) fn learn(&mut self, value: Value, dims: &[Dim]) {
        let elements = Elements::Symbolic(dims.iter().cloned().map(Exact::from).collect());
        self.table.insert(value, Known { elements, weighted: false });
        self.learnt.insert(value);
    }

    pub(super) fn is_learnt(&self, value: Value) -> bool {
        self.learnt.contains(&value)
    }

    /// What is known of a value, small banks included.
    pub(super) fn recall(&self, program: &Program, value: Value) -> Option<Known> {
        self.table.get(&value).cloned().or_else(|| {
            let bank = program.constant(value).filter(|bank| bank.element_count() <= SMALL)?.resident().ok()?;
            Some(Known { weighted: bank.dtype().is_float(), elements: Elements::Constant(bank) })
        })
    }

    pub(super) fn adopt(&mut self, value: Value, known: Option<Known>) {
        self.table.extend(known.map(|known| (value, known)));
    }

    pub(super) fn is_foldable(&self, value: Value) -> bool {
        self.table.get(&value).is_some_and(|known| !known.weighted)
    }

    pub(super) fn constant(&self, value: Value) -> Option<Constant> {
        match &self.table.get(&value)?.elements {
            Elements::Constant(constant) => Some(constant.clone()),
            Elements::Symbolic(_) => None,
        }
    }

    pub(super) fn dims(&self, value: Value) -> Option<Vec<Dim>> {
        self.table.get(&value)?.elements.exact()?.iter().map(Exact::whole).collect()
    }

    fn fold(&self, program: &Program, instruction: &Instruction) -> Option<Known> {
        let Instruction { op, operands, results, .. } = instruction;
        let small_shape = |value: &Value| {
            program.type_of(*value).shape().filter(|shape| shape.iter().map(|&n| n.max(1)).product::<usize>() <= SMALL)
        };
        let [result] = &results[..] else { return None };
        // A window's padding can make a small convolution long.
        if op.is_dynamic() || matches!(op, Op::Custom(_) | Op::Conv { .. } | Op::Pool { .. }) {
            return None;
        }
        let is_known = |x: &Value| self.table.contains_key(x) || program.constant(*x).is_some();
        let shape = operands.iter().all(is_known).then(|| small_shape(result))??;
        let shapes = operands.iter().map(small_shape).collect::<Option<Vec<_>>>()?;
        let known = operands.iter().map(|&x| self.recall(program, x)).collect::<Option<Vec<_>>>()?;
        let weighted = known.iter().any(|known| known.weighted);
        let inputs: Vec<_> = known.into_iter().map(|known| known.elements).collect();
        let constants = inputs.iter().map(|input| match input {
            Elements::Constant(constant) => constant.view().ok(),
            Elements::Symbolic(_) => None,
        });
        let dtype = program.type_of(*result).dtype;
        let elements = match (op, constants.collect::<Option<Vec<_>>>()) {
            (Op::Constant(constant), _) => Elements::Constant(constant.resident().ok()?),
            (Op::Sizes(dims), _) => Elements::new(dtype, &shape, dims.iter().cloned().map(Exact::from).collect())?,
            (_, Some(views)) => Elements::Constant(evaluate_op(op, &views, &mut Sizes::default()).ok()?.pop()?.into()),
            (_, None) => Elements::new(dtype, &shape, symbolic(op, &inputs, &shapes, &shape, dtype)?)?,
        };
        Some(Known { elements, weighted })
    }
}

impl Elements {
    fn new(dtype: DType, shape: &[usize], elements: Vec<Exact>) -> Option<Self> {
        match elements.iter().map(|element| element.whole()?.as_fixed()).collect::<Option<Vec<_>>>() {
            Some(fixed) => Some(Self::Constant(Tensor::from_i64(dtype, shape, &fixed).ok()?.into())),
            None => {
                let is_wide = matches!(dtype, DType::I64 | DType::I32 | DType::Bool | DType::F32 | DType::F64);
                (is_wide && elements.iter().all(Exact::is_valid)).then_some(Self::Symbolic(elements))
            }
        }
    }

    fn exact(&self) -> Option<Vec<Exact>> {
        match self {
            Self::Symbolic(elements) => Some(elements.clone()),
            Self::Constant(constant) if constant.dtype().is_float() => {
                constant.view().ok()?.to_f64_vec().into_iter().map(Exact::from_float).collect()
            }
            Self::Constant(constant) if constant.dtype() == DType::U64 => None,
            Self::Constant(constant) => {
                Some(constant.view().ok()?.to_i64_vec().into_iter().map(|x| Dim::fixed(x).into()).collect())
            }
        }
    }
}

fn symbolic(op: &Op, inputs: &[Elements], shapes: &[Vec<usize>], shape: &[usize], dtype: DType) -> Option<Vec<Exact>> {
    let moved = match op {
        Op::Reshape(_) => return inputs[0].exact(),
        Op::Reduce { reduction, .. } if shape.iter().all(|&size| size == 1) && dtype == DType::I64 => {
            let combine: fn(Dim, Dim) -> Dim = match reduction {
                Reduction::Sum => |a, b| a + b,
                Reduction::Product => |a, b| a * b,
                Reduction::Min => |a, b| a.at_most(b),
                Reduction::Max => |a, b| a.at_least(b),
                _ => return None,
            };
            let dims = inputs[0].exact()?.iter().map(Exact::whole).collect::<Option<Vec<_>>>()?;
            return Some(vec![dims.into_iter().reduce(combine)?.into()]);
        }
        Op::Permute(_) | Op::Broadcast(_) | Op::Slice { .. } | Op::Gather(_) => 1,
        Op::Pad(_) | Op::Scatter { combine: axlane_ir::Combine::Replace, .. } => 2,
        Op::Concat(_) => inputs.len(),
        _ if op.is_elementwise() => {
            let spread = Op::Broadcast(shape.iter().map(|&size| size.into()).collect());
            let columns = (0..inputs.len()).map(|i| match shapes[i] == shape {
                true => inputs[i].exact(),
                false => rearranged(&spread, &inputs[i..=i], &shapes[i..=i], 1),
            });
            let columns = columns.collect::<Option<Vec<_>>>()?;
            let element = |i: usize| Exact::apply(op, &columns.iter().map(|all| &all[i]).collect::<Vec<_>>(), dtype);
            return (0..columns[0].len()).map(element).collect();
        }
        _ => return None,
    };
    rearranged(op, inputs, shapes, moved)
}

/// Runs an operation that moves the elements of its first `moved` operands on their positions instead.
fn rearranged(op: &Op, inputs: &[Elements], shapes: &[Vec<usize>], moved: usize) -> Option<Vec<Exact>> {
    let (mut pool, mut operands) = (Vec::new(), Vec::new());
    for (index, (input, shape)) in inputs.iter().zip(shapes).enumerate() {
        operands.push(match input {
            _ if index < moved => {
                let first = pool.len() as i64;
                pool.extend(input.exact()?);
                Tensor::from_slice(shape, &(first..pool.len() as i64).collect::<Vec<_>>()).ok()?
            }
            Elements::Constant(indices) => indices.to_tensor().ok()?,
            Elements::Symbolic(_) => return None,
        });
    }
    let views: Vec<_> = operands.iter().map(Tensor::view).collect();
    let positions = evaluate_op(op, &views, &mut Sizes::default()).ok()?.pop()?;
    positions.as_slice::<i64>().ok()?.iter().map(|&position| pool.get(position as usize).cloned()).collect()
}
