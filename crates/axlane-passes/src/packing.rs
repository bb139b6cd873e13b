//! Takes the padding out of an encoder.
//!
//! A value with an axis of texts and one of positions is *packed* if the first has size 1 and the second holds the real
//! tokens of all texts. Lookups and products start such values, and steps that treat each token by itself keep them so.
//! Attention reads each text's keys from pages. Any other step gets its operands padded again.

use std::collections::HashMap;

use axlane_ir::{Assembler, BinaryFn, Copies, DType, Dim, Instruction, Op, PAGE, Pages, Program, Symbol, Type, Value};

use crate::{Result, canonicalize};

/// The inputs that a [packed](pack_tokens) program has besides its own, all of `i64`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Packing(Vec<(&'static str, Vec<usize>, Vec<i64>)>);

const INPUTS: [(&str, &[&str]); 6] = [
    ("packed.texts", &["packed_tokens"]),
    ("packed.positions", &["packed_tokens"]),
    ("packed.lengths", &["packed_tokens"]),
    ("packed.table", &["packed_tokens", "packed_listed"]),
    ("packed.places", &["", ""]),
    ("packed.pages", &["packed_pages"]),
];

impl Packing {
    /// For texts of these lengths, each at least 1, which are padded on the right to `padded`.
    pub fn new(lengths: &[usize], padded: usize) -> Self {
        let (listed, mut values, mut pages) = (padded.div_ceil(PAGE), [const { Vec::new() }; 6], 0);
        for (text, &length) in lengths.iter().enumerate() {
            let (first, own) = (values[0].len(), length.div_ceil(PAGE));
            for position in 0..length {
                (0..3).for_each(|input| values[input].push([text, position, length][input]));
                values[3].extend((0..listed).map(|page| pages + page.min(own - 1)));
            }
            values[4].extend((0..padded).map(|position| first + position.min(length - 1)));
            pages += own;
        }
        values[5].extend(0..pages);
        let tokens = values[0].len();
        let shapes =
            [vec![tokens], vec![tokens], vec![tokens], vec![tokens, listed], vec![lengths.len(), padded], vec![pages]];
        let all = INPUTS.iter().zip(shapes).zip(values);
        Self(
            all.map(|((input, shape), values)| (input.0, shape, values.into_iter().map(|x| x as i64).collect()))
                .collect(),
        )
    }

    /// Each one's name, shape and values.
    pub fn inputs(&self) -> impl Iterator<Item = (&str, &[usize], &[i64])> {
        self.0.iter().map(|(name, shape, values)| (*name, &shape[..], &values[..]))
    }
}

/// A program that computes only the real tokens of a batch, given its [`Packing`]. `ids` is an input `[texts, positions]`.
///
/// The padding of its outputs holds other values. It is `None` unless all that mixes tokens is attention, and one text
/// cannot affect another.
pub fn pack_tokens(program: &Program, ids: &str) -> Option<Program> {
    let program = &canonicalize(program).ok()?;
    let ty = Some(program.type_of(program.find(ids)?)).filter(|ty| ty.rank() == 2)?;
    let symbols = [ty.size(0).as_symbol()?.clone(), ty.size(1).as_symbol()?.clone()];
    let mixes = |op: &Op| {
        op.is_dynamic() || matches!(op, Op::DynamicQuantize | Op::Softmax { .. } | Op::Conv { .. } | Op::Custom(_))
    };
    if symbols[0] == symbols[1] || program.instructions().iter().any(|step| mixes(&step.op)) {
        return None;
    }
    let (mut asm, mut padded, mut inputs) = (Assembler::new(), Copies::new(program), Vec::new());
    for binding in program.bindings() {
        let ty = program.type_of(binding.value).clone();
        padded.set(binding.value, asm.binding(&binding.name, ty, binding.kind.clone(), binding.metadata.clone()).ok()?);
    }
    for (name, sizes) in INPUTS {
        let sizes = sizes
            .iter()
            .zip(ty.sizes())
            .map(|(name, own)| if name.is_empty() { own.clone() } else { Dim::symbol(name) });
        inputs.push(asm.input(name, Type::new(DType::I64, sizes)).ok()?);
    }
    let mut packer = Packer {
        program,
        asm,
        symbols,
        inputs: inputs.try_into().ok()?,
        padded,
        packed: HashMap::new(),
        has_attended: false,
    };
    program.instructions().iter().try_for_each(|step| packer.copy(step))?;
    for output in program.outputs() {
        let value = packer.padded(output.value).ok()?;
        packer.asm.output(&output.name, value).ok()?;
    }
    packer.asm.metadata_mut().clone_from(program.metadata());
    packer.has_attended.then(|| packer.asm.finish())
}

struct Packer<'a> {
    program: &'a Program,
    asm: Assembler,
    /// The sizes of the axes of texts and of positions.
    symbols: [Symbol; 2],
    inputs: [Value; 6],
    padded: Copies<'a>,
    /// What was computed packed. A value that is only looked up from its padded form is not among them.
    packed: HashMap<Value, Value>,
    has_attended: bool,
}

impl Packer<'_> {
    /// Where a value has the two axes, unless its type speaks of their sizes in another way.
    fn axes(&self, value: Value) -> Option<[Option<usize>; 2]> {
        let mut found = [None; 2];
        for (axis, size) in self.program.type_of(value).sizes().enumerate() {
            let mut is_named = false;
            size.for_each_symbol(&mut |symbol| is_named |= self.symbols.contains(symbol));
            match self.symbols.iter().position(|symbol| size.as_symbol() == Some(symbol)) {
                Some(which) if found[which].is_none() => found[which] = Some(axis),
                _ if is_named => return None,
                _ => {}
            }
        }
        Some(found)
    }

    fn both(&self, value: Value) -> Option<[usize; 2]> {
        self.axes(value).and_then(|[texts, positions]| Some([texts?, positions?]))
    }

    fn copy(&mut self, step: &Instruction) -> Option<()> {
        self.asm.set_origin(step.origin.clone());
        if let Op::Attention { .. } = step.op {
            let result = self.attention(step)?;
            self.packed.insert(step.results[0], result);
            self.has_attended = true;
        } else if let Some(result) = self.by_token(step) {
            self.packed.insert(step.results[0], result);
        } else if matches!(step.op, Op::Contract(_)) && self.axes(step.results[0]).is_none() {
            // Its rows are hidden in another shape, and all of the padding would be multiplied.
            return None;
        } else {
            let operands = step.operands.iter().map(|&x| self.padded(x)).collect::<Result<Vec<_>>>().ok()?;
            self.padded.set_results(step, &self.asm.push(step.op.clone(), &operands).ok()?);
        }
        Some(())
    }

    /// The step on packed operands, if it treats each token by itself and either has one or is worth starting with.
    fn by_token(&mut self, step: &Instruction) -> Option<Value> {
        let (&[result], &first) = (&step.results[..], step.operands.first()?) else { return None };
        let (own, is_shared) = (self.both(result)?, |x: Value| self.axes(x) == Some([None; 2]));
        let (is_apart, starts) = match &step.op {
            Op::Gather(0) => (step.operands.len() == 2 && is_shared(first), true),
            Op::Contract(labels) => {
                let of_tokens =
                    |(x, labels_of): (&Value, &Vec<u8>)| self.both(*x).map(|axes| axes.map(|axis| labels_of[axis]));
                let found = step
                    .operands
                    .iter()
                    .zip([&labels.lhs, &labels.rhs])
                    .filter(|(x, _)| !is_shared(**x))
                    .map(of_tokens);
                (found.eq([Some(own.map(|axis| labels.out[axis]))]), true)
            }
            Op::Reshape(_) => (own == [0, 1] && self.both(first) == Some(own), false),
            Op::Permute(_) => (true, false),
            Op::Slice { axis, .. } | Op::Concat(axis) => (!own.contains(axis), false),
            Op::Norm { axis, .. } => (own.iter().all(|own| own < axis), false),
            Op::Reduce { axes, .. } => (self.both(first)?.iter().all(|own| !axes.contains(own)), false),
            op => (op.is_elementwise() || *op == Op::Rotary, false),
        };
        if !is_apart || !(starts || step.operands.iter().any(|x| self.packed.contains_key(x))) {
            return None;
        }
        let tokens = self.asm.type_of(self.inputs[0]).size(0).clone();
        let of = |symbol: &Symbol| {
            self.symbols.iter().position(|own| own == symbol).map(|which| [1.into(), tokens.clone()][which].clone())
        };
        let op = step.op.map_dims(&mut |size| size.substitute(&of));
        let operands = step.operands.iter().map(|&x| self.packed(x, own)).collect::<Option<Vec<_>>>()?;
        self.asm.apply(op, &operands).ok()
    }

    /// `value` for each token. One that lacks an axis has size 1 where a value that it broadcasts to has them, at `usual`.
    fn packed(&mut self, value: Value, usual: [usize; 2]) -> Option<Value> {
        if let Some(&packed) = self.packed.get(&value) {
            return Some(packed);
        }
        let (found, padded) = (self.axes(value)?, self.padded(value).ok()?);
        if found == [None; 2] {
            return Some(padded);
        }
        let axes = [0, 1].map(|which| found[which].unwrap_or(usual[which]));
        let order = in_front(axes, self.program.type_of(value).rank());
        let rows = self.rows(padded, &order, found.map(|axis| axis.is_some())).ok()?;
        let rows = self.asm.split(rows, 0, &[1.into(), self.asm.type_of(rows).size(0).clone()]).ok()?;
        self.asm.permute(rows, &inverse(&order)).ok()
    }

    /// `[tokens, ...]`, from a value that `order` makes `[texts, positions, ...]`. An axis that it `has` not is of size 1.
    fn rows(&mut self, padded: Value, order: &[usize], has: [bool; 2]) -> Result<Value> {
        let mut operands = vec![self.asm.permute(padded, order)?];
        for (indices, has) in self.inputs.into_iter().zip(has) {
            operands.push(if has { indices } else { self.asm.with_scalar(BinaryFn::Mul, indices, 0.0)? });
        }
        self.asm.apply(Op::Gather(0), &operands)
    }

    fn padded(&mut self, value: Value) -> Result<Value> {
        let (None, Some(&packed), Some(axes)) = (self.padded.get(value), self.packed.get(&value), self.both(value))
        else {
            return self.padded.get(value).ok_or_else(|| axlane_ir::Error::new("a value has no padded form"));
        };
        let order = in_front(axes, self.program.type_of(value).rank());
        let rows = self.asm.permute(packed, &order)?;
        let rows = self.asm.reshape(rows, self.asm.type_of(rows).axes[1..].to_vec())?;
        let spread = self.asm.apply(Op::Gather(0), &[rows, self.inputs[4]])?;
        let spread = self.asm.permute(spread, &inverse(&order))?;
        self.padded.set(value, spread);
        Ok(spread)
    }

    fn attention(&mut self, step: &Instruction) -> Option<Value> {
        let Op::Attention { scale, causal, empty_rows } = step.op else { return None };
        let (&[q, k, v], rest) = step.operands.split_first_chunk()?;
        if rest.len() > 1 || [q, k, v].iter().any(|&x| self.both(x) != Some([0, 2])) {
            return None;
        }
        let operands = [self.packed(q, [0, 2])?, self.packed(k, [0, 2])?, self.packed(v, [0, 2])?];
        let bias = rest.first().map(|&bias| self.bias(bias)).transpose().ok()?;
        let ([_, places, lengths, table, _, pages], asm) = (self.inputs, &mut self.asm);
        let lengths = if causal { asm.with_scalar(BinaryFn::Add, places, 1.0).ok()? } else { lengths };
        let (count, zero) = (asm.type_of(pages).size(0).clone(), asm.scalar(asm.type_of(operands[1]).dtype, 0.0).ok()?);
        let [heads, depth, width] =
            [(1, 1), (1, 3), (2, 3)].map(|(x, axis)| asm.type_of(operands[x]).size(axis).clone());
        let keys = asm.broadcast(zero, [count.clone(), heads.clone(), depth, PAGE.into()]).ok()?;
        let stored = [keys, asm.broadcast(zero, [count, heads, PAGE.into(), width]).ok()?];
        Some(asm.attend_to_pages(operands, Pages { stored, table, places, lengths, bias }, scale, empty_rows).ok()?[0])
    }

    /// Each token's row of a bias `[texts, heads, positions, positions]`, of which any axis may have size 1.
    fn bias(&mut self, bias: Value) -> Result<Value> {
        let (padded, ty) = (self.padded(bias)?, self.program.type_of(bias));
        if ty.rank() == 0 {
            return Ok(padded);
        }
        let rows = self.rows(padded, &[0, 2, 1, 3], [0, 2].map(|axis| !ty.size(axis).is(1)))?;
        let rows = self.asm.split(rows, 1, &[ty.size(1).clone(), 1.into()])?;
        if ty.size(3).is(1) {
            return Ok(rows);
        }
        let spare = self.asm.type_of(self.inputs[3]).size(1) * PAGE - ty.size(3);
        let (none, fill) = ([Dim::fixed(0), Dim::fixed(0)], self.asm.scalar(ty.dtype, 0.0)?);
        self.asm.apply(Op::Pad(vec![none.clone(), none.clone(), none, [0.into(), spare]]), &[rows, fill])
    }
}

fn in_front(axes: [usize; 2], rank: usize) -> Vec<usize> {
    axes.into_iter().chain((0..rank).filter(|axis| !axes.contains(axis))).collect()
}

fn inverse(order: &[usize]) -> Vec<usize> {
    (0..order.len()).filter_map(|axis| order.iter().position(|&other| other == axis)).collect()
}
