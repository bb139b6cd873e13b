//! Rebuilds a program front to back, offering each instruction to a list of rules.
//!
//! A rule sees operands that are already rewritten, and builds its replacement through the same rules. It need not care
//! who else reads the values that it looks through: those stay, and the next sweep drops the ones that nobody reads.

use std::{collections::HashMap, ops::Deref};

use axlane_ir::{Assembler, Axis, BinaryFn, Constant, Copies, DType, Instruction, Op, Program, Sizes, Type, Value};
use axlane_tensor::Tensor;

use crate::{Options, Result, Uses};

/// Folding more than this at once would expand weights that fusion may yet want in their stored form.
const SMALL_CONSTANT_BYTES: usize = 32 << 10;

/// Rules call one another; past this depth, instructions are added as they are.
const MAX_DEPTH: usize = 32;

/// Gives a value equal to `op(operands)`, or `None` if the rule does not apply.
pub(crate) type Rule = fn(&mut Rewriter<'_>, &Op, &[Value]) -> Option<Value>;

pub(crate) struct Rewriter<'a> {
    asm: Assembler,
    options: &'a Options<'a>,
    rules: &'a [Rule],
    known: HashMap<(Op, Vec<Value>), Vec<Value>>,
    depth: usize,
    gives_output: bool,
}

impl<'a> Rewriter<'a> {
    /// Copies what the outputs need, through `rules`.
    pub(crate) fn sweep(program: &Program, options: &'a Options<'a>, rules: &'a [Rule]) -> Result<Program> {
        Self::sweep_with(program, &Uses::new(program), options, rules, |rewriter, _, instruction, copies| {
            rewriter.push(instruction.op.clone(), &copies.all(&instruction.operands))
        })
    }

    /// As `sweep`, with `copy` giving the new results of each instruction.
    pub(crate) fn sweep_with(
        program: &Program,
        uses: &Uses,
        options: &'a Options<'a>,
        rules: &'a [Rule],
        mut copy: impl FnMut(&mut Self, usize, &Instruction, &Copies) -> Result<Vec<Value>>,
    ) -> Result<Program> {
        let mut rewriter =
            Self { asm: Assembler::new(), options, rules, known: HashMap::new(), depth: 0, gives_output: false };
        let mut copies = Copies::new(program);
        for binding in program.bindings() {
            let value = match binding.stored() {
                Some(_) if uses.readers(binding.value).is_empty() && !uses.is_returned(binding.value) => continue,
                Some(stored) => rewriter.asm.literal(stored.clone())?,
                None => rewriter.asm.input(&binding.name, program.type_of(binding.value).clone())?,
            };
            copies.set(binding.value, value);
        }
        for (index, instruction) in program.instructions().iter().enumerate().filter(|&(i, _)| uses.is_needed(i)) {
            rewriter.asm.set_origin(instruction.origin.clone());
            rewriter.gives_output = instruction.results.iter().any(|&result| uses.is_returned(result));
            let results = copy(&mut rewriter, index, instruction, &copies).map_err(|e| e.at(instruction.describe()))?;
            copies.set_results(instruction, &results);
        }
        copies.finish(rewriter.asm)
    }

    /// Adds `op(operands)`, or something equal and simpler.
    pub(crate) fn push(&mut self, op: Op, operands: &[Value]) -> Result<Vec<Value>> {
        let key = (op, operands.to_vec());
        if let Some(results) = self.known.get(&key) {
            return Ok(results.clone());
        }
        self.depth += 1;
        let results = self.simplify(&key.0, operands);
        self.depth -= 1;
        // A user's operator may be random, or count its calls.
        if !matches!(key.0, Op::Custom(_)) {
            self.known.insert(key, results.clone()?);
        }
        results
    }

    fn simplify(&mut self, op: &Op, operands: &[Value]) -> Result<Vec<Value>> {
        if self.is_pinned(op) || self.rules.is_empty() {
            return self.asm.push(op.clone(), operands);
        }
        if let Op::Composite(composite) = op {
            let declared = composite.body.inputs().map(|input| composite.body.type_of(input.value));
            let arguments: Result<Vec<_>> = operands.iter().zip(declared).map(|(&x, ty)| self.checked(x, ty)).collect();
            return self.inline(&composite.body, &arguments?);
        }
        let types = self.infer(op, operands)?;
        // Quantised weights wait for a product that may take them as they are.
        let is_quantized = matches!(op, Op::Dequantize | Op::Decode { .. });
        let waits = (is_quantized && types[0].rank() > 1) || crate::rules::would_round(op, &types);
        if !waits && let Some(folded) = self.fold(op, operands, &types, SMALL_CONSTANT_BYTES) {
            return Ok(folded);
        }
        let rules = if self.depth < MAX_DEPTH { self.rules } else { &[] };
        match rules.iter().find_map(|rule| rule(self, op, operands)) {
            Some(replacement) => Ok(vec![replacement]),
            None => self.asm.push(op.clone(), operands),
        }
    }

    /// `x`, failing the run unless it has the fixed sizes that a body declares. Inlining would forget them.
    fn checked(&mut self, x: Value, declared: &Type) -> Result<Value> {
        let pairs = self.type_of(x).sizes().cloned().zip(declared.sizes().cloned());
        let (found, expected): (Vec<_>, Vec<_>) = pairs.filter(|(a, b)| b.as_fixed().is_some() && a != b).unzip();
        if found.is_empty() {
            return Ok(x);
        }
        let sizes = [self.asm.apply(Op::Sizes(found), &[])?, self.asm.apply(Op::Sizes(expected), &[])?];
        let agree = self.asm.apply(Op::Binary(BinaryFn::Equal), &sizes)?;
        self.asm.apply(Op::Require(format!("a value has other sizes, but the body takes {declared}")), &[x, agree])
    }

    pub(crate) fn inline(&mut self, body: &Program, arguments: &[Value]) -> Result<Vec<Value>> {
        let mut copies = Copies::of_arguments(&mut self.asm, body, arguments)?;
        for instruction in body.instructions() {
            copies.set_results(instruction, &self.push(instruction.op.clone(), &copies.all(&instruction.operands))?);
        }
        Ok(copies.results())
    }

    /// Evaluates `op` now, if its operands are constant and neither they nor its results exceed `limit` bytes.
    ///
    /// A failure is left for the run to report, since a run may never get there.
    pub(crate) fn fold(&mut self, op: &Op, operands: &[Value], types: &[Type], limit: usize) -> Option<Vec<Value>> {
        // A broadcast is free as a view, and hides less from the rules that way.
        if op.is_dynamic() || matches!(op, Op::Constant(_) | Op::Custom(_) | Op::Broadcast(_)) || self.is_pinned(op) {
            return None;
        }
        let constants: Vec<_> = operands.iter().map(|&operand| self.constant(operand)).collect::<Option<_>>()?;
        let shapes: Vec<_> = types.iter().map(Type::shape).collect::<Option<_>>()?;
        let results: Vec<Constant> = if let Op::Reshape(_) = op {
            vec![constants[0].reshaped(&shapes[0]).ok()?]
        } else {
            let result_bytes =
                types.iter().zip(&shapes).map(|(ty, shape)| ty.dtype.size() * shape.iter().product::<usize>());
            let total = result_bytes.clone().fold(0, usize::saturating_add);
            if constants.iter().map(|constant| decoded_bytes(constant)).chain(result_bytes).any(|bytes| bytes > limit)
                || !self.options.allowance?.spend(op, &constants, shapes.first()?, total)
            {
                return None;
            }
            let resident: Vec<_> = constants.iter().map(|constant| constant.resident().ok()).collect::<Option<_>>()?;
            let views: Vec<_> = resident.iter().map(|constant| constant.view().ok()).collect::<Option<_>>()?;
            axlane_eval::evaluate_op(op, &views, &mut Sizes::default()).ok()?.into_iter().map(Constant::from).collect()
        };
        results.into_iter().map(|constant| self.emit(Op::Constant(constant), &[])).collect()
    }

    pub(crate) fn infer(&self, op: &Op, operands: &[Value]) -> Result<Vec<Type>> {
        op.infer(&operands.iter().map(|&operand| self.type_of(operand)).collect::<Vec<_>>())
    }

    /// The type of `op(operands)`.
    pub(crate) fn result_type(&self, op: &Op, operands: &[Value]) -> Option<Type> {
        self.infer(op, operands).ok()?.pop()
    }

    /// Whether the instruction that is being copied gives one of the program's outputs.
    pub(crate) fn gives_output(&self) -> bool {
        self.gives_output
    }

    pub(crate) fn is_pinned(&self, op: &Op) -> bool {
        (self.options.is_pinned)(op)
    }

    /// `push` for rules: `None` if the instruction would be ill-typed, so that the rule simply does not apply.
    pub(crate) fn emit(&mut self, op: Op, operands: &[Value]) -> Option<Value> {
        if self.is_pinned(&op) && !op.is_view() {
            return None;
        }
        self.push(op, operands).ok()?.pop()
    }

    pub(crate) fn binary(&mut self, function: BinaryFn, a: Value, b: Value) -> Option<Value> {
        self.emit(Op::Binary(function), &[a, b])
    }

    pub(crate) fn reshape(&mut self, x: Value, axes: impl IntoIterator<Item = impl Into<Axis>>) -> Option<Value> {
        self.emit(Op::Reshape(axes.into_iter().map(Into::into).collect()), &[x])
    }

    pub(crate) fn number(&mut self, dtype: DType, value: f64) -> Option<Value> {
        self.emit(Op::Constant(Tensor::from_f64(dtype, &[], &[value]).ok()?.into()), &[])
    }

    /// The operation and operands that give `value`, unless rules may not look through them.
    pub(crate) fn made_by(&self, value: Value) -> Option<(&Op, &[Value])> {
        let instruction = self.producer(value).filter(|instruction| !self.is_pinned(&instruction.op))?;
        Some((&instruction.op, &instruction.operands))
    }

    /// The operands, if `value` is the result of `op`.
    pub(crate) fn operands_of<const N: usize>(&self, op: &Op, value: Value) -> Option<[Value; N]> {
        self.made_by(value).filter(|(found, _)| *found == op)?.1.try_into().ok()
    }

    /// The number, if `value` is a scalar literal.
    pub(crate) fn as_number(&self, value: Value) -> Option<f64> {
        let scalar = self.constant(value).filter(|constant| constant.shape().is_empty())?.resident().ok()?;
        scalar.view().ok()?.to_f64_vec().pop()
    }

    pub(crate) fn same_sizes(&self, a: Value, b: Value) -> bool {
        self.type_of(a).same_sizes(self.type_of(b))
    }
}

impl Deref for Rewriter<'_> {
    type Target = Program;

    fn deref(&self) -> &Program {
        &self.asm
    }
}

pub(crate) fn decoded_bytes(constant: &Constant) -> usize {
    constant.element_count() * constant.dtype().size()
}

/// A pair both ways round, for matching a commutative operation.
pub(crate) fn either_order([a, b]: [Value; 2]) -> impl Iterator<Item = [Value; 2]> {
    [[a, b], [b, a]].into_iter()
}
