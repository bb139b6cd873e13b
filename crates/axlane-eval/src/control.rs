//! Branches and loops, over any way of running their bodies.

use axlane_ir::{DType, Op, Program, Sizes, Symbol, Type};
use axlane_tensor::{Tensor, TensorView};

use crate::{Result, operation::learn};

/// What [`evaluate_control`] needs from whoever runs the bodies.
pub trait Bodies {
    /// Runs the body at this position of [`Op::bodies`]. It may add the symbols that the body defines to `sizes`.
    fn run(&mut self, body: usize, arguments: &[TensorView], sizes: &mut Sizes) -> Result<Vec<Tensor>>;

    /// Runs a loop's body once. The carried values are its own, so it may give them back updated in place.
    fn iterate(
        &mut self,
        counter: TensorView,
        carried: Vec<Tensor>,
        captured: &[TensorView],
        sizes: &mut Sizes,
    ) -> Result<Vec<Tensor>> {
        self.run(0, &arguments(counter, &carried, captured), sizes)
    }

    /// Room for a result, which may hold anything.
    fn allocate(&mut self, dtype: DType, shape: &[usize]) -> Result<Tensor>;
}

/// Runs an [`Op::If`] or an [`Op::Loop`] whose operands have the element types and ranks that [`Op::infer`] accepted,
/// and adds to `sizes` the symbols that it defines. A loop ends early only if `bodies` fails.
pub fn evaluate_control(
    op: &Op,
    operands: &[TensorView],
    sizes: &mut Sizes,
    bodies: &mut dyn Bodies,
) -> Result<Vec<Tensor>> {
    let (types, results) = match (op, operands) {
        (Op::If { results, branches, .. }, [condition, captured @ ..]) => {
            let chosen = usize::from(!is_true(*condition)?);
            check_arguments(&branches[chosen], captured, sizes)?;
            (results, bodies.run(chosen, captured, &mut sizes.clone())?)
        }
        (Op::Loop { body, carried, results: types, defines }, [limit, proceed, rest @ ..])
            if *carried <= rest.len() =>
        {
            let &[limit] = limit.as_slice::<i64>()? else { bail!("the limit must be one number") };
            let (initial, captured) = rest.split_at(*carried);
            let limit = if is_true(*proceed)? { limit } else { 0 };
            (types, Repetition { body, types, defines, captured, outer: sizes }.run(limit, initial, bodies)?)
        }
        _ => bail!("expected a branch or a loop with its operands, found {op}"),
    };
    for (ty, result) in types.iter().zip(&results) {
        learn(ty, result.shape(), sizes, &|symbol, _| op.defined_symbols().contains(symbol));
    }
    types.iter().zip(&results).try_for_each(|(ty, result)| check(ty, result.shape(), sizes))?;
    Ok(results)
}

fn arguments<'a>(counter: TensorView<'a>, carried: &'a [Tensor], captured: &[TensorView<'a>]) -> Vec<TensorView<'a>> {
    [counter].into_iter().chain(carried.iter().map(Tensor::view)).chain(captured.iter().copied()).collect()
}

fn is_true(condition: TensorView) -> Result<bool> {
    let &[byte] = condition.bytes() else {
        bail!("the condition must be one bool, found shape {:?}", condition.shape());
    };
    Ok(byte != 0)
}

fn check(ty: &Type, shape: &[usize], sizes: &Sizes) -> Result<()> {
    let expected = ty.sizes().map(|size| sizes.evaluate(size)).collect::<Result<Vec<_>>>()?;
    if !expected.iter().copied().eq(shape.iter().map(|&size| size as i64)) {
        bail!("a value has shape {shape:?}, expected {expected:?}");
    }
    Ok(())
}

/// Typing lets a symbolic size meet any other, and a body is optimised for those that it declares.
fn check_arguments(body: &Program, arguments: &[TensorView], sizes: &Sizes) -> Result<()> {
    for (input, argument) in body.inputs().zip(arguments) {
        let (ty, shape) = (body.type_of(input.value), argument.shape());
        if ty.sizes().zip(shape).any(|(size, &found)| sizes.evaluate(size).is_ok_and(|size| size != found as i64)) {
            bail!("{:?} has shape {shape:?}, but the body takes {ty}", input.name);
        }
    }
    Ok(())
}

struct Repetition<'a> {
    body: &'a Program,
    types: &'a [Type],
    defines: &'a [Symbol],
    captured: &'a [TensorView<'a>],
    outer: &'a Sizes,
}

impl Repetition<'_> {
    fn run(&self, limit: i64, initial: &[TensorView], bodies: &mut dyn Bodies) -> Result<Vec<Tensor>> {
        let (carried_types, joined_types) = self.types.split_at(initial.len());
        let mut piles: Vec<_> = joined_types.iter().map(|ty| Pile::new(ty, self.known_rows(ty))).collect();
        let own = initial.iter().map(|x| copy(x.dtype(), x.shape(), x.bytes(), bodies));
        let (mut sizes, mut carried) = (self.outer.clone(), own.collect::<Result<Vec<_>>>()?);
        let mut shapes = vec![Vec::new(); initial.len()];
        for iteration in 0..limit {
            let counter = [iteration];
            let counter = TensorView::from_slice(&[], &counter)?;
            // Shapes mostly stay as they were, and so do the symbols.
            if iteration == 0 || shapes.iter().zip(&carried).any(|(known, x)| known != x.shape()) {
                for ((ty, x), known) in carried_types.iter().zip(&carried).zip(&mut shapes) {
                    learn(ty, x.shape(), &mut sizes, &|symbol, _| self.defines.contains(symbol));
                    *known = x.shape().to_vec();
                }
                carried_types.iter().zip(&carried).try_for_each(|(ty, x)| check(ty, x.shape(), &sizes))?;
                check_arguments(self.body, &arguments(counter, &carried, self.captured), &sizes)?;
            }
            let in_iteration = |error: axlane_ir::Error| error.at(format_args!("iteration {iteration}"));
            let mut outputs = bodies.iterate(counter, carried, self.captured, &mut sizes).map_err(in_iteration)?;
            let proceeds = is_true(outputs.remove(0).view())?;
            for (position, (pile, part)) in piles.iter_mut().zip(outputs.drain(initial.len()..)).enumerate() {
                let place = initial.len() + position;
                pile.add(part.view(), bodies).map_err(|e| in_iteration(e.at(format_args!("result {place}"))))?;
            }
            carried = outputs;
            if !proceeds {
                break;
            }
        }
        let mut results = carried;
        for (pile, ty) in piles.into_iter().zip(joined_types) {
            results.push(pile.finish(|| self.empty_shape(ty), bodies)?);
        }
        Ok(results)
    }

    /// The length of a joined result, if its type says.
    fn known_rows(&self, ty: &Type) -> usize {
        let mut is_open = false;
        ty.size(0).for_each_symbol(&mut |symbol| is_open |= self.defines.contains(symbol));
        let rows = self.outer.evaluate(ty.size(0)).ok().filter(|_| !is_open);
        rows.and_then(|rows| rows.try_into().ok()).unwrap_or(0)
    }

    /// The shape of a joined result after no iteration.
    fn empty_shape(&self, ty: &Type) -> Result<Vec<usize>> {
        let size = |size: &axlane_ir::Dim| {
            let closed = size.substitute(&|symbol| self.defines.contains(symbol).then(|| 0.into()));
            Ok(self.outer.evaluate(&closed)?.max(0) as usize)
        };
        [Ok(0)].into_iter().chain(ty.sizes().skip(1).map(size)).collect()
    }
}

fn copy(dtype: DType, shape: &[usize], bytes: &[u8], bodies: &mut dyn Bodies) -> Result<Tensor> {
    let mut tensor = bodies.allocate(dtype, shape)?;
    let length = tensor.bytes().len();
    tensor.bytes_mut().copy_from_slice(&bytes[..length]);
    Ok(tensor)
}

/// Tensors joined along their first axis, in storage that doubles as it fills.
struct Pile {
    dtype: DType,
    expected_rows: usize,
    storage: Option<Tensor>,
    rows: usize,
    bytes: usize,
}

impl Pile {
    fn new(ty: &Type, expected_rows: usize) -> Self {
        Self { dtype: ty.dtype, expected_rows, storage: None, rows: 0, bytes: 0 }
    }

    fn add(&mut self, part: TensorView, bodies: &mut dyn Bodies) -> Result<()> {
        let Some((&rows, each)) = part.shape().split_first() else { bail!("a scalar has no axis to be joined along") };
        if let Some(earlier) = self.storage.as_ref().map(|storage| &storage.shape()[1..]).filter(|&old| old != each) {
            bail!("its shape is {each:?}, but was {earlier:?} in the iterations before");
        }
        let Some(total) = self.rows.checked_add(rows) else { bail!("it has too many rows") };
        let storage = match &mut self.storage {
            Some(storage) if total <= storage.shape()[0] => storage,
            full => {
                let capacity = total.max(self.rows.saturating_mul(2)).max(self.expected_rows);
                let mut larger = bodies.allocate(self.dtype, &[&[capacity], each].concat())?;
                if let Some(smaller) = full {
                    larger.bytes_mut()[..self.bytes].copy_from_slice(&smaller.bytes()[..self.bytes]);
                }
                full.insert(larger)
            }
        };
        storage.bytes_mut()[self.bytes..][..part.bytes().len()].copy_from_slice(part.bytes());
        (self.rows, self.bytes) = (total, self.bytes + part.bytes().len());
        Ok(())
    }

    fn finish(self, empty_shape: impl FnOnce() -> Result<Vec<usize>>, bodies: &mut dyn Bodies) -> Result<Tensor> {
        match self.storage {
            None => bodies.allocate(self.dtype, &empty_shape()?),
            Some(storage) if storage.shape()[0] == self.rows => Ok(storage),
            Some(storage) => copy(self.dtype, &[&[self.rows], &storage.shape()[1..]].concat(), storage.bytes(), bodies),
        }
    }
}
