//! Repeats a backward pass for many cotangents at once, stacked along a new first axis.
//!
//! A backward pass is linear in its cotangents. So only one factor of a product is ever stacked, and no index,
//! condition or divisor is.

use std::{collections::HashMap, ops::Range, sync::Arc};

use axlane_ir::{Assembler, Axis, Contraction, Dim, Instruction, Op, Program, Type, Value};

use crate::{Result, forward::pruned, writer::Writer};

#[derive(Clone, Copy)]
struct Counterpart {
    value: Value,
    is_stacked: bool,
}

/// From the position and the single value of a body's output to what the repeated body gives.
type Arrange<'a> = dyn Fn(&Batch, &mut Writer, usize, Value) -> Result<Value> + 'a;

pub(crate) struct Batch {
    count: Dim,
    counterparts: HashMap<Value, Counterpart>,
}

impl Batch {
    pub(crate) fn new(count: Dim) -> Self {
        Self { count, counterparts: HashMap::new() }
    }

    /// Makes the repeated instructions read `stacked` where the first ones read `single`.
    pub(crate) fn stand_in(&mut self, single: Value, stacked: Value) {
        self.counterparts.insert(single, Counterpart { value: stacked, is_stacked: true });
    }

    fn counterpart(&self, value: Value) -> Counterpart {
        self.counterparts.get(&value).copied().unwrap_or(Counterpart { value, is_stacked: false })
    }

    fn with_first_axis(&self, axes: &[Axis]) -> Vec<Axis> {
        [&[Axis::from(&self.count)], axes].concat()
    }

    /// The counterpart of `single` with the new axis, even if it is the same all along it.
    pub(crate) fn stacked(&self, w: &mut Writer, single: Value) -> Result<Value> {
        let (Counterpart { value, is_stacked }, axes) = (self.counterpart(single), w.axes(single));
        if is_stacked { Ok(value) } else { w.broadcast(value, self.with_first_axis(&axes)) }
    }

    /// Adds a copy of each of these instructions, in order. The first ones are left for pruning.
    pub(crate) fn repeat(&mut self, w: &mut Writer, range: Range<usize>) -> Result<()> {
        for index in range {
            let instruction = w.instructions()[index].clone();
            w.set_origin(instruction.origin.clone());
            let results = self.copy(w, &instruction).map_err(|error| error.at(instruction.describe()))?;
            self.counterparts.extend(instruction.results.into_iter().zip(results));
        }
        Ok(())
    }

    fn copy(&mut self, w: &mut Writer, instruction: &Instruction) -> Result<Vec<Counterpart>> {
        let Instruction { op, operands, .. } = instruction;
        let given: Vec<_> = operands.iter().map(|&operand| self.counterpart(operand)).collect();
        let is_stacked = match op {
            Op::CastLike { .. } => given[0].is_stacked,
            _ => given.iter().any(|operand| operand.is_stacked),
        };
        let results = if !is_stacked && !op.defined_symbols().is_empty() {
            // A size has one definition.
            instruction.results.clone()
        } else if !is_stacked || matches!(op, Op::CastLike { .. } | Op::Barrier) {
            w.push(op.clone(), &given.iter().map(|operand| operand.value).collect::<Vec<_>>())?
        } else if let Op::If { branches, results, .. } = op {
            self.branch(w, branches, results, &given)?
        } else if let Op::Loop { body, carried, .. } = op {
            return self.iterate(w, instruction, body, *carried);
        } else if let Some(result) = self.primitive(w, instruction, &given)? {
            vec![result]
        } else {
            let start = w.instructions().len();
            let Some(results) = w.decompose(op, operands)? else {
                bail!("{:?} cannot take several cotangents at once; supply them one by one", op.name());
            };
            self.repeat(w, start..w.instructions().len())?;
            return Ok(results.into_iter().map(|result| self.counterpart(result)).collect());
        };
        Ok(results.into_iter().map(|value| Counterpart { value, is_stacked }).collect())
    }

    fn primitive(&self, w: &mut Writer, instruction: &Instruction, given: &[Counterpart]) -> Result<Option<Value>> {
        let singles = &instruction.operands;
        let mut operands: Vec<_> = given.iter().map(|operand| operand.value).collect();
        let mut op = instruction.op.clone();
        if op.is_elementwise() || matches!(op, Op::Broadcast(_)) {
            let rank = w.type_of(instruction.results[0]).rank();
            for (operand, &single) in operands.iter_mut().zip(singles) {
                if self.counterpart(single).is_stacked && w.type_of(single).rank() == 0 {
                    *operand = w.reshape(*operand, self.with_first_axis(&vec![1.into(); rank]))?;
                }
            }
        }
        match &mut op {
            op if op.is_elementwise() => return w.apply_aligned(op.clone(), &operands).map(Some),
            Op::Reshape(axes) | Op::Broadcast(axes) => *axes = self.with_first_axis(axes),
            Op::Permute(order) => *order = [0].into_iter().chain(order.iter().map(|axis| axis + 1)).collect(),
            Op::Reduce { axes, .. } => axes.iter_mut().for_each(|axis| *axis += 1),
            Op::Slice { axis, .. } | Op::CumulativeSum(axis) | Op::Gather(axis) => *axis += 1,
            Op::Pad(padding) => padding.insert(0, [0.into(), 0.into()]),
            Op::Concat(axis) => {
                *axis += 1;
                operands = singles.iter().map(|&part| self.stacked(w, part)).collect::<Result<_>>()?;
            }
            Op::Scatter { axis, .. } => {
                *axis += 1;
                (operands[0], operands[1]) = (self.stacked(w, singles[0])?, self.stacked(w, singles[1])?);
            }
            Op::Contract(Contraction { lhs, rhs, out }) => {
                let label = (0..=u8::MAX).find(|label| !lhs.contains(label) && !rhs.contains(label)).unwrap_or(0);
                if given[0].is_stacked { lhs } else { rhs }.insert(0, label);
                out.insert(0, label);
            }
            Op::Conv { .. } if given[0].is_stacked => {
                let images = w.merge(operands[0], 0)?;
                let result = w.apply(op, &[images, operands[1]])?;
                let parts = [self.count.clone(), w.size(singles[0], 0)];
                return w.split(result, 0, &parts).map(Some);
            }
            &mut Op::Conv { groups, .. } => return self.convolve_by_stack(w, op, groups, &operands).map(Some),
            _ => return Ok(None),
        }
        w.apply(op, &operands).map(Some)
    }

    /// The stack of filters joins the output channels of each group.
    fn convolve_by_stack(&self, w: &mut Writer, conv: Op, groups: usize, operands: &[Value]) -> Result<Value> {
        let (rank, per_group) = (w.type_of(operands[0]).rank(), w.size(operands[1], 1).floor_div(groups));
        let order = |front: [usize; 3]| front.into_iter().chain(3..rank + 2).collect::<Vec<_>>();
        let grouped = w.split(operands[1], 1, &[groups.into(), per_group.clone()])?;
        let grouped = w.permute(grouped, &order([1, 0, 2]))?;
        let filters = w.merge(grouped, 0).and_then(|filters| w.merge(filters, 0))?;
        let result = w.apply(conv, &[operands[0], filters])?;
        let result = w.split(result, 1, &[groups.into(), self.count.clone(), per_group])?;
        let result = w.permute(result, &order([2, 0, 1]))?;
        w.merge(result, 2)
    }

    fn branch(
        &self,
        w: &mut Writer,
        branches: &[Arc<Program>; 2],
        results: &[Type],
        given: &[Counterpart],
    ) -> Result<Vec<Value>> {
        let stack = |batch: &Self, w: &mut Writer, _, output| batch.stacked(w, output);
        let [first, second] = branches.each_ref().map(|branch| self.body(w, branch, &given[1..], &stack));
        let results = results.iter().map(|ty| Type::new(ty.dtype, self.with_first_axis(&ty.axes))).collect();
        let op = Op::If { branches: [first?, second?], results, defines: Vec::new() };
        w.push(op, &given.iter().map(|operand| operand.value).collect::<Vec<_>>())
    }

    /// A backward loop carries only cotangents, and joins cotangents and their integer positions.
    fn iterate(
        &self,
        w: &mut Writer,
        instruction: &Instruction,
        body: &Program,
        carried: usize,
    ) -> Result<Vec<Counterpart>> {
        let mut given: Vec<_> = instruction.operands.iter().map(|&operand| self.counterpart(operand)).collect();
        for (operand, &single) in given.iter_mut().zip(&instruction.operands).skip(2).take(carried) {
            *operand = Counterpart { value: self.stacked(w, single)?, is_stacked: true };
        }
        // Rows are joined along the first axis, so theirs comes before the new one until the loop is over.
        let swap = |w: &mut Writer, x: Value| {
            w.asm.permute(x, &[1, 0].into_iter().chain(2..w.type_of(x).rank()).collect::<Vec<_>>())
        };
        let arrange = |batch: &Self, w: &mut Writer, position: usize, output: Value| match w.type_of(output).dtype {
            dtype if !dtype.is_float() => Ok(batch.counterpart(output).value),
            _ if position <= carried => batch.stacked(w, output),
            _ => batch.stacked(w, output).and_then(|rows| swap(w, rows)),
        };
        // The limit has the type of the iteration's number.
        let body = self.body(w, body, &[&given[..1], &given[2..]].concat(), &arrange)?;
        let mut results: Vec<_> = instruction.results.iter().map(|&result| w.type_of(result).clone()).collect();
        for (position, ty) in results.iter_mut().enumerate().filter(|(_, ty)| ty.dtype.is_float()) {
            ty.axes.insert(usize::from(position >= carried), Axis::from(&self.count));
        }
        let op = Op::Loop { body, carried, results, defines: Vec::new() };
        let results = w.push(op, &given.iter().map(|operand| operand.value).collect::<Vec<_>>())?;
        let restore = |(position, value)| {
            let is_stacked = w.type_of(value).dtype.is_float();
            Ok(Counterpart {
                value: if is_stacked && position >= carried { swap(w, value)? } else { value },
                is_stacked,
            })
        };
        results.into_iter().enumerate().map(restore).collect()
    }

    /// `body` for these arguments, with each output passed through `arrange`.
    fn body(
        &self,
        outer: &Writer,
        body: &Program,
        arguments: &[Counterpart],
        arrange: &Arrange<'_>,
    ) -> Result<Arc<Program>> {
        let mut w = Writer { asm: Assembler::new(), floating: outer.floating };
        let (mut batch, mut singles) = (Self::new(self.count.clone()), Vec::new());
        for (input, argument) in body.inputs().zip(arguments) {
            let mut value = w.input(&input.name, outer.type_of(argument.value).clone())?;
            if argument.is_stacked {
                let stacked = value;
                value = w.filled(0.0, &body.type_of(input.value).axes, stacked)?;
                batch.stand_in(value, stacked);
            }
            singles.push(value);
        }
        let start = w.instructions().len();
        let results = w.inline(body, &singles)?;
        let end = w.instructions().len();
        batch.repeat(&mut w, start..end)?;
        for (position, (output, result)) in body.outputs().iter().zip(results).enumerate() {
            let arranged = arrange(&batch, &mut w, position, result)?;
            w.output(&output.name, arranged)?;
        }
        pruned(&w).map(Arc::new)
    }
}
