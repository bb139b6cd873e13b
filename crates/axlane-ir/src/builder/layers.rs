//! Layers of several lines, and the weights that they start from.

use axlane_tensor::Tensor;

use super::{Builder, Comparison, Over, Var, axes};
use crate::{
    Axis, BinaryFn, Binding, BindingKind, DType, Dim, EmptyRows, Mark, Metadata, Op, Pages, Real, Reduction, Type,
    error::Result, random_word,
};

/// The bits of a word that make one random fraction: as many as an `f32` has.
const FRACTION_BITS: u32 = 24;
const FRACTIONS: f64 = (1 << FRACTION_BITS) as f64;

/// A layer with weights declares them as the banks `NAME.weight` and `NAME.bias`, with first values as wide as
/// PyTorch's, and is the [module](crate::Program::node) `NAME`. A new axis is `name=size`.
///
/// ```
/// use axlane_ir::{Builder, PoolKind, Sliding, UnaryFn};
///
/// let b = Builder::new();
/// let (x, labels) = (b.input("x", "f32[B, C=1, H=28, W=28]")?, b.input("labels", "i64[B]")?);
/// let x = b.map(UnaryFn::Relu, b.conv("conv", x, "C=8", &Sliding::over(&["H", "W"], 3).padding(1))?)?;
/// let x = b.dropout(b.pool(PoolKind::Max, x, &Sliding::over(&["H", "W"], 2).stride(2))?, 0.1)?;
/// let logits = b.linear("head", x, &["C", "H", "W"], "K=10")?;
/// b.output("loss", b.cross_entropy(logits, labels, "K")?)?;
/// assert_eq!(b.type_of(b.value("head.weight")?)?.to_string(), "f32[K=10, C=8, H=14, W=14]");
/// # Ok::<(), axlane_ir::Error>(())
/// ```
impl Builder {
    /// Settles the first values of later weights, which otherwise follow from their names alone.
    pub fn set_seed(&self, seed: u64) {
        self.state().seed = seed;
    }

    /// Declares a stored weight of a type such as `f32[K=10, D=64]`, whose values are uniform within `±bound`.
    pub fn parameter(&self, name: &str, ty: &str, bound: f64) -> Result<Var> {
        self.drawn(name, axes::parse_type(ty)?, bound)
    }

    pub(super) fn drawn(&self, name: &str, ty: Type, bound: f64) -> Result<Var> {
        let (Some(shape), DType::F32) = (ty.shape(), ty.dtype) else {
            bail!("expected the weight {name:?} to be f32 with fixed sizes, found {ty}")
        };
        ensure!(bound.is_finite(), "the bound of {name:?} is {bound}");
        let start = name.bytes().fold(self.state().seed, |start, byte| random_word(start, byte.into()));
        let mut tensor = Tensor::zeros(DType::F32, &shape)?;
        for (value, position) in tensor.as_mut_slice::<f32>()?.iter_mut().zip(1..) {
            let fraction = (random_word(start, position) >> (64 - FRACTION_BITS)) as f64 / FRACTIONS;
            *value = ((2.0 * fraction - 1.0) * bound + 0.0) as f32;
        }
        self.declare(name, ty, BindingKind::Bank(Some(tensor.into())), Metadata::new())
    }

    /// The weight and the bias of a layer that gives `outputs`, and sums over `inputs`.
    pub(super) fn weight_and_bias(&self, name: &str, outputs: &Axis, inputs: Vec<Axis>) -> Result<[Var; 2]> {
        let summed = inputs.iter().map(|axis| &axis.size).product::<Dim>().as_size().unwrap_or(1);
        let bound = (summed.max(1) as f64).sqrt().recip();
        let weight = Type::new(DType::F32, [outputs.clone()].into_iter().chain(inputs));
        let weight = self.drawn(&format!("{name}.weight"), weight, bound)?;
        Ok([weight, self.drawn(&format!("{name}.bias"), Type::new(DType::F32, [outputs.clone()]), bound)?])
    }

    /// A product with a new weight, plus a new bias. The axes `from` give way to the axis `to`.
    pub fn linear(&self, name: &str, x: Var, from: &[&str], to: &str) -> Result<Var> {
        self.layer(name, |b| {
            let (ty, (to, outputs)) = (b.type_of(x)?, axes::parse_new(to)?);
            let (mut inputs, mut over) = (Vec::new(), Over::default());
            for (&axis, at) in from.iter().zip(axes::find_all(&ty, from)?) {
                let own = if axis == to { format!("{axis}_in") } else { axis.to_owned() };
                inputs.push(Axis::named(&own, ty.size(at)));
                over = over.pair(axis, &own);
            }
            ensure!(from.contains(&&*to) || axes::position(&ty.axes, &to).is_none(), "{ty} already has an axis {to}");
            let [weight, bias] = b.weight_and_bias(name, &outputs, inputs)?;
            b.add(b.contract(x, weight, over)?, bias)
        })
    }

    /// The rows of a new table that `indices` name. The result has their axes, and then `width`.
    pub fn embedding(&self, name: &str, indices: Var, rows: usize, width: &str) -> Result<Var> {
        self.layer(name, |b| {
            let (rows_name, width) = (format!("{name}_row"), axes::parse_new(width)?.1);
            let ty = Type::new(DType::F32, [Axis::named(&rows_name, rows), width]);
            // A variance of 1.
            b.gather(b.drawn(&format!("{name}.weight"), ty, 3f64.sqrt())?, &rows_name, indices)
        })
    }

    /// `softmax(q k / sqrt(size of over)) v`, where `k` and `v` have their positions `along` one axis.
    ///
    /// `q` may have that axis too, for its own positions. Axes that all have, such as heads, are batch axes. `mask` is
    /// true for the keys that count, and has some of the axes of `k` and, unless it shares `along`, of `q`. If
    /// `causal`, `q` must have `along`, and a query sees no later key. One that sees none gives zeros.
    pub fn attention(
        &self,
        [q, k, v]: [Var; 3],
        along: &str,
        over: &str,
        mask: Option<Var>,
        causal: bool,
    ) -> Result<Var> {
        self.layer("attention", |b| {
            let key = &format!("{along}_key");
            let Some(width) = b.size(q, over)?.as_size() else { bail!("axis {over} needs a fixed size") };
            let (k, v) = (b.rename(k, along, key)?, b.rename(v, along, key)?);
            let mut scores = b.scale(b.contract(q, k, over)?, (width.max(1) as f64).sqrt().recip())?;
            let mut shown = Vec::from_iter(mask.map(|mask| b.rename(mask, along, key)).transpose()?);
            if causal {
                let grid = [along, &format!("{key}={}", b.size(k, key)?)];
                let queries = b.broadcast(b.positions(q, along)?, &grid)?;
                shown.push(b.compare(Comparison::GreaterEqual, queries, b.positions(k, key)?)?);
            }
            let Some(last) = shown.pop() else { return b.contract(b.softmax(scores, &**key)?, v, &**key) };
            for mask in shown {
                scores = b.select(mask, scores, f64::NEG_INFINITY)?;
            }
            b.contract(b.masked_softmax(scores, last, &**key)?, v, &**key)
        })
    }

    /// [`Assembler::attend_to_pages`](crate::Assembler::attend_to_pages), by position.
    pub fn attend_to_pages(&self, operands: [Var; 3], pages: Pages<Var>, scale: f64) -> Result<[Var; 3]> {
        let Pages { stored: [keys, values], table, places, lengths, bias } = pages;
        let own = self.own_all(&[&operands[..], &[keys, values, table, places, lengths], bias.as_slice()].concat())?;
        let pages = Pages {
            stored: [own[3], own[4]],
            table: own[5],
            places: own[6],
            lengths: own[7],
            bias: own.get(8).copied(),
        };
        let attend = |asm: &mut crate::Assembler| {
            asm.attend_to_pages([own[0], own[1], own[2]], pages, Real(scale), EmptyRows::Nan)
        };
        Ok(self.record("attention", attend)?.map(|value| self.var(value)))
    }

    /// While the bank [`Binding::TRAINING`] is true, as a trainer makes it, each element is 0 with this probability and
    /// the others grow to keep the mean. Otherwise it is `x`.
    pub fn dropout(&self, x: Var, probability: f64) -> Result<Var> {
        self.layer("dropout", |b| {
            ensure!((0.0..1.0).contains(&probability), "expected a probability from 0 to below 1, found {probability}");
            let shared = |name: &str, tensor: Tensor, notes: Metadata| {
                let ty = Type::fixed(tensor.dtype(), tensor.shape());
                b.value(name).or_else(|_| b.declare(name, ty, BindingKind::Bank(Some(tensor.into())), notes))
            };
            let notes = Metadata::from([Mark::RandomState.note()]);
            let state = shared("axlane.random_state", Tensor::zeros(DType::U64, &[2])?, notes)?;
            let training = shared(Binding::TRAINING, Tensor::zeros(DType::Bool, &[])?, Metadata::new())?;
            let seed = b.state().seed;
            self.line("dropout", [x, state, training], |asm, [x, state, training]| {
                let ty = asm.type_of(x).clone();
                ensure!(ty.dtype.is_float(), "expected floats, found {ty}");
                let word = asm.slice(state, 0, 1, 1).and_then(|word| asm.reshape(word, Vec::<Axis>::new()))?;
                let start = asm.with_word(BinaryFn::Add, word, random_word(seed, asm.value_count() as u64))?;
                let positions = asm.apply(Op::Iota(ty.element_count().into()), &[])?;
                let mut drawn = asm.random_words(start, positions)?;
                drawn = asm.with_word(BinaryFn::ShiftRight, drawn, (64 - FRACTION_BITS).into())?;
                drawn = asm.with_word(BinaryFn::And, drawn, (1 << FRACTION_BITS) - 1)?;
                drawn = asm.cast(drawn, DType::I32).and_then(|drawn| asm.cast(drawn, DType::F32))?;
                drawn = asm.reshape(drawn, ty.axes)?;
                let is_dropped = asm.with_scalar(BinaryFn::Less, drawn, probability * FRACTIONS)?;
                let (zero, grown) = (asm.scalar(ty.dtype, 0.0)?, asm.with_scalar(BinaryFn::Div, x, 1.0 - probability)?);
                let thinned = asm.select(is_dropped, zero, grown)?;
                asm.select(training, thinned, x)
            })
        })
    }

    /// The mean cross-entropy of `logits`, whose classes lie along `over`, against integer `targets` with their other
    /// axes. A negative target is left out, and one beyond the last class fails the run.
    pub fn cross_entropy(&self, logits: Var, targets: Var, over: &str) -> Result<Var> {
        self.layer("cross_entropy", |b| {
            let (ty, target_type) = (b.type_of(logits)?, b.type_of(targets)?);
            let (mut others, named) = (axes::names(&ty)?, axes::names(&target_type)?);
            others.remove(axes::find(&ty, over)?);
            let fits = target_type.dtype.is_integer()
                && named.len() == others.len()
                && named.iter().all(|x| others.contains(x));
            ensure!(fits, "expected integer targets with the axes {others:?}, found {target_type}");
            let (targets, logarithms) = (b.cast(targets, DType::I64)?, b.log_softmax(logits, over)?);
            let counts = b.compare(Comparison::GreaterEqual, targets, 0.0)?;
            let picked = b.gather(logarithms, over, b.zip(BinaryFn::Max, targets, 0.0)?)?;
            let sum = b.reduce(Reduction::Sum, b.select(counts, b.mul(picked, -1.0)?, 0.0)?, &others[..])?;
            b.div(sum, b.reduce(Reduction::Sum, b.cast(counts, ty.dtype)?, &others[..])?)
        })
    }

    /// Lines in a scope of their own. If one fails, all are taken back.
    pub(super) fn layer(&self, name: &str, write: impl FnOnce(&Self) -> Result<Var>) -> Result<Var> {
        let before = self.state().clone();
        write(&self.scope(name)).map_err(|error| {
            *self.state() = before;
            error.at(crate::printable(name))
        })
    }
}
