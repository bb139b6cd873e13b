//! A program that is evaluated as it grows, so that a layer which is too large or not finite can be taken back.

use axlane_ir::{Assembler, BinaryFn, Constant, DType, Dim, Op, Sizes, Symbol, Type, Value};
use axlane_tensor::Tensor;

use super::{Case, layers, moves, spelled};
use crate::{Result, evaluate, evaluate_op, operation::fixed};

const MOST_ELEMENTS: usize = 6000;
const LARGEST_VALUE: f64 = 4.0;

/// Around the widths of vectors and tiles.
const SIZES: [usize; 22] = [1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 48, 65];

type Layer = fn(&mut Draft, Value) -> Result<Value>;

const LAYERS: [Layer; 23] = [
    layers::chain,
    layers::chain,
    layers::select,
    layers::reduce,
    layers::contract,
    layers::contract,
    layers::contract,
    layers::conv,
    layers::conv,
    layers::pool,
    layers::softmax,
    layers::norm,
    layers::attention,
    spelled::activation,
    spelled::rows,
    spelled::attention,
    spelled::attention,
    moves::view,
    moves::view,
    moves::view,
    moves::gather,
    moves::concat,
    moves::pad,
];

/// SplitMix64: a case must not change with the version of a library.
#[derive(Clone)]
pub(super) struct Dice {
    state: u64,
    /// One size in this many is 0.
    empty_odds: usize,
}

impl Dice {
    pub(super) fn below(&mut self, limit: usize) -> usize {
        self.state = axlane_ir::random_word(self.state, 1);
        (self.state % limit.max(1) as u64) as usize
    }

    pub(super) fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    pub(super) fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    pub(super) fn shuffle<T>(&mut self, items: &mut [T]) {
        (1..items.len()).for_each(|last| items.swap(last, self.below(last + 1)));
    }

    pub(super) fn size(&mut self) -> usize {
        if self.one_in(self.empty_odds) { 0 } else { self.pick(&SIZES) }
    }

    fn signed_unit(&mut self) -> f64 {
        self.below(1 << 20) as f64 / f64::from(1 << 19) - 1.0
    }
}

#[derive(Clone)]
pub(super) struct Draft {
    pub(super) asm: Assembler,
    pub(super) dice: Dice,
    pub(super) dtype: DType,
    /// The results of the layers so far.
    pub(super) results: Vec<Value>,
    sizes: Sizes,
    /// By [`Value::index`].
    tensors: Vec<Constant>,
    symbol_count: usize,
}

pub(super) fn grow(seeds: &[u64], is_hostile: bool) -> Result<Case> {
    let mut dice = Dice { state: seeds.first().copied().unwrap_or(0), empty_odds: if is_hostile { 12 } else { 60 } };
    let dtype = if dice.one_in(10) { DType::F64 } else { DType::F32 };
    let (asm, results, sizes, tensors) = Default::default();
    let mut draft = Draft { asm, dice, dtype, results, sizes, tensors, symbol_count: 0 };
    while draft.results.is_empty() {
        draft.attempt(|draft| {
            let sizes = (0..draft.dice.pick(&[0, 1, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4])).map(|_| draft.dice.size());
            let sizes: Vec<_> = sizes.collect();
            draft.fresh_input(&sizes)
        });
    }
    for &seed in seeds.iter().skip(1) {
        draft.dice.state = seed;
        let layer = draft.dice.pick(&LAYERS);
        for _ in 0..4 {
            let latest = draft.results[draft.results.len() - 1];
            let x = if draft.dice.one_in(6) { draft.dice.pick(&draft.results) } else { latest };
            if draft.attempt(|draft| layer(draft, x)) {
                break;
            }
        }
    }
    let mut dice = draft.dice.clone();
    let mut case = draft.finish(seeds)?;
    if is_hostile {
        spoil(&mut case, &mut dice)?;
    }
    Ok(case)
}

/// Puts a few NaNs and infinities into the inputs.
fn spoil(case: &mut Case, dice: &mut Dice) -> Result<()> {
    // Whether an infinite tap over padding makes a NaN is nowhere defined.
    let convolutions =
        case.program.instructions().iter().filter(|instruction| matches!(instruction.op, Op::Conv { .. }));
    let filters: Vec<_> = convolutions.map(|convolution| convolution.operands[1]).collect();
    for (input, (_, tensor)) in case.program.inputs().zip(&mut case.inputs) {
        let mut values = tensor.view().to_f64_vec();
        if tensor.dtype().is_float() && !values.is_empty() && !filters.contains(&input.value) {
            for _ in 0..dice.below(3) {
                let at = dice.below(values.len());
                values[at] = dice.pick(&[f64::NAN, f64::INFINITY, f64::NEG_INFINITY]);
            }
            *tensor = Tensor::from_f64(tensor.dtype(), tensor.shape(), &values)?;
        }
    }
    (case.expected, case.is_hostile) = (evaluate(&case.program, &case.input_views())?, true);
    Ok(())
}

impl Draft {
    fn attempt(&mut self, layer: impl FnOnce(&mut Self) -> Result<Value>) -> bool {
        let before = self.clone();
        let result = layer(self).and_then(|result| self.tame(result));
        match result {
            Ok(result) => self.results.push(result),
            Err(_) => *self = Self { dice: self.dice.clone(), ..before },
        }
        result.is_ok()
    }

    fn tame(&mut self, x: Value) -> Result<Value> {
        self.catch_up()?;
        let values = self.tensors[x.index()].view()?.to_f64_vec();
        if !values.iter().all(|value| value.is_finite()) {
            bail!("the layer is not finite");
        }
        let largest = values.iter().fold(0.0, |largest, value| value.abs().max(largest));
        if largest > LARGEST_VALUE { self.asm.with_scalar(BinaryFn::Mul, x, 1.0 / largest.ceil()) } else { Ok(x) }
    }

    /// Evaluates the instructions that have no tensors yet.
    fn catch_up(&mut self) -> Result<()> {
        for instruction in self.asm.instructions() {
            if instruction.results[0].index() == self.tensors.len() {
                self.shape_of(self.asm.type_of(instruction.results[0]))?;
                let views = instruction.operands.iter().map(|operand| Ok(self.tensors[operand.index()].view()?));
                let results = evaluate_op(&instruction.op, &views.collect::<Result<Vec<_>>>()?, &mut self.sizes)?;
                self.tensors.extend(results.into_iter().map(Constant::from));
            }
        }
        Ok(())
    }

    fn finish(mut self, seeds: &[u64]) -> Result<Case> {
        self.catch_up()?;
        let mut expected = Vec::new();
        for (index, &value) in self.results.iter().enumerate().rev() {
            let used = self.asm.instructions().iter().any(|instruction| instruction.operands.contains(&value));
            if expected.is_empty() || self.dice.one_in(if used { 6 } else { 1 }) {
                self.asm.output(&format!("y{index}"), value)?;
                expected.push(self.tensors[value.index()].to_tensor()?);
            }
        }
        let inputs =
            self.asm.inputs().map(|input| Ok((input.name.clone(), self.tensors[input.value.index()].to_tensor()?)));
        let inputs = inputs.collect::<Result<_>>()?;
        Ok(Case { program: self.asm.finish(), inputs, expected, seeds: seeds.to_vec(), is_hostile: false })
    }

    pub(super) fn size_of(&self, dim: &Dim) -> Result<usize> {
        fixed(&self.sizes.evaluate(dim)?.into())
    }

    fn shape_of(&self, ty: &Type) -> Result<Vec<usize>> {
        let shape = ty.sizes().map(|dim| self.size_of(dim)).collect::<Result<Vec<_>>>()?;
        if shape.iter().map(|&size| size.max(1)).product::<usize>() > MOST_ELEMENTS {
            bail!("{shape:?} is too large");
        }
        Ok(shape)
    }

    pub(super) fn dims(&self, x: Value) -> Vec<Dim> {
        self.asm.type_of(x).sizes().cloned().collect()
    }

    pub(super) fn any_axis(&mut self, x: Value) -> usize {
        self.dice.below(self.asm.type_of(x).rank())
    }

    /// `size`, or a new symbol for it, which the next operand must have as one of its sizes.
    pub(super) fn maybe_symbol(&mut self, size: usize) -> Dim {
        if !self.dice.one_in(4) {
            return size.into();
        }
        self.symbol_count += 1;
        let symbol = Symbol::size(&format!("N{}", self.symbol_count));
        self.sizes.set(symbol.clone(), size as i64);
        symbol.into()
    }

    pub(super) fn fresh_input(&mut self, sizes: &[usize]) -> Result<Value> {
        let dims: Vec<_> = sizes.iter().map(|&size| self.maybe_symbol(size)).collect();
        self.leaf(Type::new(self.dtype, dims), false, &Dice::signed_unit)
    }

    /// Floats up to `scale` in size.
    pub(super) fn operand(&mut self, dims: &[Dim], scale: f64) -> Result<Value> {
        let stored = !self.dice.one_in(3);
        self.leaf(Type::new(self.dtype, dims), stored, &|dice| dice.signed_unit() * scale)
    }

    /// A bank or a literal if it is to be `stored` and its sizes are fixed, and otherwise an input.
    pub(super) fn leaf(&mut self, ty: Type, stored: bool, element: &dyn Fn(&mut Dice) -> f64) -> Result<Value> {
        let shape = self.shape_of(&ty)?;
        self.catch_up()?;
        let values: Vec<_> = (0..shape.iter().product()).map(|_| element(&mut self.dice)).collect();
        let tensor = Constant::from(Tensor::from_f64(ty.dtype, &shape, &values)?);
        self.tensors.push(tensor.clone());
        let number = self.asm.bindings().len();
        match stored && ty.shape().is_some() {
            true if self.dice.one_in(3) => self.asm.apply(Op::Constant(tensor), &[]),
            true => self.asm.bank(&format!("w{number}"), tensor),
            false => self.asm.input(&format!("x{number}"), ty),
        }
    }

    /// Sizes that broadcast to those of `x`.
    pub(super) fn narrowed(&mut self, x: Value) -> Vec<Dim> {
        match self.dice.below(5) {
            0 => Vec::new(),
            1 => self.dims(x),
            _ => self.dims(x).into_iter().map(|dim| if self.dice.one_in(2) { dim } else { 1.into() }).collect(),
        }
    }

    /// An earlier result with the sizes of `x`, or a new operand with them.
    pub(super) fn twin(&mut self, x: Value) -> Result<Value> {
        let fits = |&other: &Value| other != x && self.asm.type_of(other).same_sizes(self.asm.type_of(x));
        let earlier: Vec<_> = self.results.iter().copied().filter(fits).collect();
        if earlier.is_empty() { self.operand(&self.dims(x), 1.0) } else { Ok(self.dice.pick(&earlier)) }
    }
}
