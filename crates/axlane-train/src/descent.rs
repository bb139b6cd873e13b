//! An optimiser's step as programs, for a device.

use axlane_elementwise::Descent;
use axlane_ir::{
    Assembler,
    BinaryFn::{Add, Div, Equal, Mul, Sub},
    Contraction, DType, Op, Program, Reduction, Type, UnaryFn, Value,
};
use axlane_runtime::{Donated, Kept, Session};
use axlane_tensor::TensorView;

use crate::{Error, Optimizer, error::Result, resident::Lent, trainer::Sum};

const RATES: &str = "optimizer.rates";

type Built<T> = std::result::Result<T, axlane_ir::Error>;

pub(crate) struct DeviceDescent {
    /// The variables that it changes.
    pub(crate) names: Vec<String>,
    /// Those, each followed by its state.
    parts: Vec<Vec<String>>,
    squares: Session,
    update: Session,
}

fn rates(descent: Descent) -> [f32; 7] {
    match descent {
        Descent::Sgd { scale, rate, decay, momentum } => [scale, rate, decay, momentum, 0.0, 0.0, 0.0],
        Descent::AdamW { scale, shares, shrink, stride, spread, epsilon } => {
            [scale, shares[0], shares[1], shrink, stride, spread, epsilon]
        }
    }
}

/// What [`Descent`] computes from the weights and their state.
fn descend(asm: &mut Assembler, old: &[Value], gradient: Value, rates: &[Value]) -> Built<Vec<Value>> {
    let scaled = asm.binary(Mul, gradient, rates[0])?;
    let mut plus = |x, factor, y| asm.binary(Mul, factor, y).and_then(|product| asm.binary(Add, x, product));
    let &[weight, first, second] = old else {
        let mut direction = plus(scaled, rates[2], old[0])?;
        direction = old.get(1).map_or(Ok(direction), |&last| plus(direction, rates[3], last))?;
        let change = asm.binary(Mul, rates[1], direction)?;
        return Ok([asm.binary(Sub, old[0], change)?, direction][..old.len()].to_vec());
    };
    let square = asm.binary(Mul, scaled, scaled)?;
    let mut towards = |moment, target, share| {
        let step = asm.binary(Sub, target, moment).and_then(|gap| asm.binary(Mul, share, gap))?;
        asm.binary(Add, moment, step)
    };
    let (first, second) = (towards(first, scaled, rates[1])?, towards(second, square, rates[2])?);
    let spread = asm.unary(UnaryFn::Sqrt, second).and_then(|root| asm.binary(Mul, root, rates[5]))?;
    let (divisor, is_still) = (asm.binary(Add, spread, rates[6])?, asm.with_scalar(Equal, first, 0.0)?);
    let divisor = asm.scalar(DType::F32, 1.0).and_then(|one| asm.select(is_still, one, divisor))?;
    let change = asm.binary(Mul, rates[4], first).and_then(|step| asm.binary(Div, step, divisor))?;
    let shrunk = asm.binary(Mul, weight, rates[3])?;
    Ok(vec![asm.binary(Sub, shrunk, change)?, first, second])
}

/// Gives the sum of the squares of each gradient.
fn squares(sums: &[&mut Sum]) -> Built<Program> {
    let (mut asm, mut all) = (Assembler::new(), Vec::new());
    for sum in sums {
        let gradient = asm.input(&sum.input, Type::fixed(DType::F32, &sum.shape))?;
        let flat = asm.reshape(gradient, [1, sum.shape.iter().product::<usize>()])?;
        all.push(asm.apply(Op::Contract(Contraction::new("bk", "bk", "b")), &[flat, flat])?);
    }
    let all = asm.concat(&all, 0)?;
    asm.output("squares", all).map(|()| asm.finish())
}

/// Gives zero for each variable, or NaN if one of its new values is not finite. Those replace inputs with no elements, so
/// that the old ones outlast a step that fails.
fn update(sums: &[&mut Sum], parts: &[Vec<String>]) -> Built<Program> {
    let (mut asm, mut probes, mut outputs) = (Assembler::new(), Vec::new(), Vec::new());
    let all = asm.input(RATES, Type::fixed(DType::F32, &[7]))?;
    let rate = |at: usize| asm.slice(all, 0, at, 1).and_then(|rate| asm.reshape(rate, [0usize; 0]));
    let rates = (0..7).map(rate).collect::<Built<Vec<_>>>()?;
    for (sum, names) in sums.iter().zip(parts) {
        let mut input = |name: &String| asm.input(name, Type::fixed(DType::F32, &sum.shape));
        let (gradient, old) = (input(&sum.input)?, names.iter().map(input).collect::<Built<Vec<_>>>()?);
        let mut probe = asm.scalar(DType::F32, 0.0)?;
        for (name, new) in names.iter().zip(descend(&mut asm, &old, gradient, &rates)?) {
            asm.input(&format!("{name}.spare"), Type::fixed(DType::F32, &[0]))?;
            outputs.push((format!("{name}.new"), new));
            probe = asm.with_scalar(Mul, new, 0.0).and_then(|zeros| asm.binary(Add, probe, zeros))?;
        }
        let flat = asm.reshape(probe, [sum.shape.iter().product::<usize>()])?;
        probes.push(asm.reduce_keeping(Reduction::Sum, flat, &[0])?);
    }
    let probes = asm.concat(&probes, 0)?;
    asm.output("probes", probes)?;
    outputs.iter().try_for_each(|(name, new)| asm.output(name, *new)).map(|()| asm.finish())
}

fn gradients<'a>(sums: &'a mut [&mut Sum]) -> impl Iterator<Item = Donated<'a>> {
    sums.iter_mut().map(|sum| Donated::kept(&sum.input, &sum.input, &mut sum.tensor))
}

impl DeviceDescent {
    pub(crate) fn new(beside: &Session, optimizer: Optimizer, sums: &[&mut Sum]) -> Result<Self> {
        let names = Vec::from_iter(sums.iter().map(|sum| sum.variable.clone()));
        let parts = Vec::from_iter(names.iter().map(|name| optimizer.with_state(name)));
        Ok(Self {
            squares: beside.sibling(squares(sums)?)?,
            update: beside.sibling(update(sums, &parts)?)?,
            names,
            parts,
        })
    }

    pub(crate) fn sum_of_squares(&self, sums: &mut [&mut Sum]) -> Result<f64> {
        let each = self.squares.run_donating(&[], &mut Vec::from_iter(gradients(sums)))?;
        Ok(each[0].view().to_f64_vec().iter().sum())
    }

    /// Changes all the variables and their state, or none.
    pub(crate) fn apply(&self, lent: &mut Lent<'_>, sums: &mut [&mut Sum], descent: Descent) -> Result<()> {
        let mut spares = Vec::new();
        for (names, sum) in self.parts.iter().zip(&*sums) {
            for name in names {
                lent.load(name, Some(&sum.shape))?;
                spares.push((name, format!("{name}.spare"), format!("{name}.new"), Kept::zeros(DType::F32, &[0])?));
            }
        }
        let (all, rates) = (self.parts.concat(), rates(descent));
        let old = lent.among(&all).map(|(name, kept)| Donated::kept(name, name, kept));
        let new = spares.iter_mut().map(|(_, spare, new, kept)| Donated::kept(spare, new, kept));
        let mut state = Vec::from_iter(gradients(sums).chain(old).chain(new));
        let probes = self.update.run_donating(&[(RATES, TensorView::from_slice(&[7], &rates)?)], &mut state)?;
        drop(state);
        if let Some(at) = probes[0].as_slice::<f32>()?.iter().position(|probe| probe.is_nan()) {
            return Err(Error::NonFinite(format!("the update of {:?}", self.names[at])));
        }
        spares.into_iter().for_each(|(name, .., kept)| lent.replace(name, kept));
        Ok(())
    }
}
