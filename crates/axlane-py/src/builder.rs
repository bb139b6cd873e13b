//! The named-axis builder, a method for each kind of line.

use axlane::ir::{self, BinaryFn, Combine, Comparison, NormKind, PoolKind, Reduction, UnaryFn};
use pyo3::prelude::*;

use crate::{
    array::to_tensor,
    error::error,
    program::{Program, borrowed},
    types::{Size, Type, parse_dtype},
};

#[pyclass(frozen, from_py_object, module = "axlane._native")]
#[derive(Clone, Copy)]
pub(crate) struct Var(pub(crate) ir::Var);

#[derive(FromPyObject)]
enum Operand {
    Value(Var),
    Number(f64),
}

impl From<Operand> for ir::Operand {
    fn from(operand: Operand) -> Self {
        match operand {
            Operand::Value(value) => value.0.into(),
            Operand::Number(number) => number.into(),
        }
    }
}

/// Pairs of axes, the order of the result's axes, and the accumulation type.
#[derive(FromPyObject)]
struct Over<'py>(Vec<(String, String)>, Option<Vec<String>>, Option<Bound<'py, PyAny>>);

impl Over<'_> {
    fn parse(self) -> PyResult<ir::Over> {
        let mut over = self.0.iter().fold(ir::Over::default(), |over, (lhs, rhs)| over.pair(lhs, rhs));
        if let Some(order) = self.1 {
            over = over.output(&borrowed(&order));
        }
        if let Some(dtype) = self.2 {
            over = over.accumulate(parse_dtype(&dtype)?);
        }
        Ok(over)
    }
}

/// Each axis with its window's size, stride, padding and dilation; and the groups.
#[derive(FromPyObject)]
struct Sliding(Vec<(String, [usize; 4])>, usize);

impl Sliding {
    fn parse(self) -> ir::Sliding {
        self.0.into_iter().fold(
            ir::Sliding::over(&[], 1).groups(self.1),
            |sliding, (axis, [size, stride, padding, dilation])| {
                let mut window = ir::Window::new(size);
                (window.stride, window.dilation, window.padding) = (stride, dilation, [padding.into(), padding.into()]);
                sliding.and(&axis, window)
            },
        )
    }
}

fn line(result: Result<ir::Var, ir::Error>) -> PyResult<Var> {
    result.map(Var).map_err(error)
}

/// The choice with this name, or an error that lists them all.
fn choose<T>(name: &str, choices: impl IntoIterator<Item = (&'static str, T), IntoIter: Clone>) -> PyResult<T> {
    let choices = choices.into_iter();
    choices.clone().find(|choice| choice.0 == name).map(|choice| choice.1).ok_or_else(|| {
        error(format_args!("{name:?} is not one of {}", choices.map(|choice| choice.0).collect::<Vec<_>>().join(", ")))
    })
}

#[pyclass(frozen, module = "axlane._native")]
pub(crate) struct Builder(pub(crate) ir::Builder);

#[pymethods]
impl Builder {
    #[new]
    fn new(program: Option<&Program>, continuing: bool, seed: u64) -> PyResult<Self> {
        let builder = match program {
            Some(program) if continuing => ir::Builder::continuing(&program.0),
            Some(program) => ir::Builder::with_bindings_of(&program.0).map_err(error)?,
            None => ir::Builder::new(),
        };
        builder.set_seed(seed);
        Ok(Self(builder))
    }

    fn input(&self, name: &str, ty: &str) -> PyResult<Var> {
        line(self.0.input(name, ty))
    }

    fn bank(&self, name: &str, axes: Vec<String>, array: Bound<'_, PyAny>) -> PyResult<Var> {
        line(self.0.bank(name, &borrowed(&axes), to_tensor(array)?))
    }

    fn empty_bank(&self, name: &str, ty: &str) -> PyResult<Var> {
        line(self.0.empty_bank(name, ty))
    }

    fn set_provenance(&self, binding: Var, key: &str, note: &str) -> PyResult<()> {
        self.0.set_provenance(binding.0, key, note).map_err(error)
    }

    fn set_metadata(&self, key: &str, note: &str) {
        self.0.set_metadata(key, note);
    }

    fn literal(&self, axes: Vec<String>, array: Bound<'_, PyAny>) -> PyResult<Var> {
        line(self.0.literal(&borrowed(&axes), to_tensor(array)?))
    }

    fn name(&self, x: Var, name: &str) -> PyResult<Var> {
        line(self.0.name(x.0, name))
    }

    fn value(&self, name: &str) -> PyResult<Var> {
        line(self.0.value(name))
    }

    fn type_of(&self, x: Var) -> PyResult<Type> {
        self.0.type_of(x.0).map(Type).map_err(error)
    }

    fn size(&self, x: Var, axis: &str) -> PyResult<Size> {
        Ok(Size::from(&self.0.size(x.0, axis).map_err(error)?))
    }

    fn output(&self, name: &str, x: Var) -> PyResult<()> {
        self.0.output(name, x.0).map_err(error)
    }

    fn finish(&self) -> Program {
        self.0.finish().into()
    }

    fn map(&self, function: &str, x: Var) -> PyResult<Var> {
        line(self.0.map(choose(function, UnaryFn::ALL.iter().map(|&each| (each.name(), each)))?, x.0))
    }

    fn zip(&self, function: &str, a: Operand, b: Operand) -> PyResult<Var> {
        line(self.0.zip(choose(function, BinaryFn::ALL.iter().map(|&each| (each.name(), each)))?, a, b))
    }

    fn compare(&self, operator: &str, a: Operand, b: Operand) -> PyResult<Var> {
        use Comparison::{Equal, Greater, GreaterEqual, Less, LessEqual, NotEqual};
        let all =
            [("==", Equal), ("!=", NotEqual), ("<", Less), ("<=", LessEqual), (">", Greater), (">=", GreaterEqual)];
        line(self.0.compare(choose(operator, all)?, a, b))
    }

    fn select(&self, condition: Var, if_true: Operand, if_false: Operand) -> PyResult<Var> {
        line(self.0.select(condition.0, if_true, if_false))
    }

    fn cast(&self, x: Var, dtype: &Bound<'_, PyAny>) -> PyResult<Var> {
        line(self.0.cast(x.0, parse_dtype(dtype)?))
    }

    fn with_axes(&self, x: Var, axes: Vec<String>) -> PyResult<Var> {
        line(self.0.with_axes(x.0, &borrowed(&axes)))
    }

    fn rename(&self, x: Var, old: &str, new: &str) -> PyResult<Var> {
        line(self.0.rename(x.0, old, new))
    }

    fn permute(&self, x: Var, axes: Vec<String>) -> PyResult<Var> {
        line(self.0.permute(x.0, &borrowed(&axes)))
    }

    fn reshape(&self, x: Var, axes: Vec<String>) -> PyResult<Var> {
        line(self.0.reshape(x.0, &borrowed(&axes)))
    }

    fn split(&self, x: Var, axis: &str, parts: Vec<String>) -> PyResult<Var> {
        line(self.0.split(x.0, axis, &borrowed(&parts)))
    }

    fn merge(&self, x: Var, parts: Vec<String>, axis: &str) -> PyResult<Var> {
        line(self.0.merge(x.0, &borrowed(&parts), axis))
    }

    fn broadcast(&self, x: Var, axes: Vec<String>) -> PyResult<Var> {
        line(self.0.broadcast(x.0, &borrowed(&axes)))
    }

    fn slice(&self, x: Var, axis: &str, start: Size, stop: Size, step: i64) -> PyResult<Var> {
        line(self.0.slice(x.0, axis, start.parse()?, stop.parse()?, step))
    }

    fn concat(&self, parts: Vec<Var>, axis: &str) -> PyResult<Var> {
        line(self.0.concat(&parts.iter().map(|part| part.0).collect::<Vec<_>>(), axis))
    }

    fn pad(&self, x: Var, axis: &str, before: Size, after: Size, fill: Operand) -> PyResult<Var> {
        line(self.0.pad(x.0, axis, [before.parse()?, after.parse()?], fill))
    }

    fn positions(&self, x: Var, axis: &str) -> PyResult<Var> {
        line(self.0.positions(x.0, axis))
    }

    fn arg_sort(&self, x: Var, axis: &str, descending: bool) -> PyResult<Var> {
        line(self.0.arg_sort(x.0, axis, descending))
    }

    fn gather(&self, x: Var, axis: &str, indices: Var) -> PyResult<Var> {
        line(self.0.gather(x.0, axis, indices.0))
    }

    fn scatter(&self, x: Var, axis: &str, indices: Var, updates: Var, combine: &str) -> PyResult<Var> {
        use Combine::{Add, Max, Min, Mul, Replace};
        let combine = choose(combine, [("replace", Replace), ("add", Add), ("mul", Mul), ("max", Max), ("min", Min)])?;
        line(self.0.scatter(x.0, axis, indices.0, updates.0, combine))
    }

    fn contract(&self, a: Var, b: Var, over: Over<'_>) -> PyResult<Var> {
        line(self.0.contract(a.0, b.0, over.parse()?))
    }

    fn reduce(&self, reduction: &str, x: Var, over: Over<'_>) -> PyResult<Var> {
        let reduction = choose(reduction, Reduction::ALL.iter().map(|&each| (each.name(), each)))?;
        line(self.0.reduce(reduction, x.0, over.parse()?))
    }

    fn cumulative_sum(&self, x: Var, over: Over<'_>) -> PyResult<Var> {
        line(self.0.cumulative_sum(x.0, over.parse()?))
    }

    fn softmax(&self, x: Var, mask: Option<Var>, over: Over<'_>) -> PyResult<Var> {
        line(match mask {
            Some(mask) => self.0.masked_softmax(x.0, mask.0, over.parse()?),
            None => self.0.softmax(x.0, over.parse()?),
        })
    }

    fn log_softmax(&self, x: Var, over: Over<'_>) -> PyResult<Var> {
        line(self.0.log_softmax(x.0, over.parse()?))
    }

    fn norm(&self, kind: &str, x: Var, over: Over<'_>, epsilon: f64) -> PyResult<Var> {
        let kind = choose(kind, [("layer", NormKind::Layer), ("rms", NormKind::Rms)])?;
        line(self.0.norm(kind, x.0, over.parse()?, epsilon))
    }

    fn matmul(&self, a: Var, b: Var) -> PyResult<Var> {
        line(self.0.matmul(a.0, b.0))
    }

    fn floor_div(&self, a: Operand, b: Operand) -> PyResult<Var> {
        line(self.0.floor_div(a, b))
    }

    fn parameter(&self, name: &str, ty: &str, bound: f64) -> PyResult<Var> {
        line(self.0.parameter(name, ty, bound))
    }

    fn linear(&self, name: &str, x: Var, over: Vec<String>, to: &str) -> PyResult<Var> {
        line(self.0.linear(name, x.0, &borrowed(&over), to))
    }

    fn embedding(&self, name: &str, x: Var, rows: usize, to: &str) -> PyResult<Var> {
        line(self.0.embedding(name, x.0, rows, to))
    }

    fn conv(&self, name: &str, x: Var, channels: &str, sliding: Sliding) -> PyResult<Var> {
        line(self.0.conv(name, x.0, channels, &sliding.parse()))
    }

    fn convolve(&self, x: Var, filters: Var, channels: &str, sliding: Sliding) -> PyResult<Var> {
        line(self.0.convolve(x.0, filters.0, channels, &sliding.parse()))
    }

    fn pool(&self, is_max: bool, x: Var, sliding: Sliding) -> PyResult<Var> {
        line(self.0.pool(if is_max { PoolKind::Max } else { PoolKind::AverageWithPadding }, x.0, &sliding.parse()))
    }

    fn attention(&self, operands: [Var; 3], along: &str, over: &str, mask: Option<Var>, causal: bool) -> PyResult<Var> {
        line(self.0.attention(operands.map(|x| x.0), along, over, mask.map(|mask| mask.0), causal))
    }

    fn dropout(&self, x: Var, probability: f64) -> PyResult<Var> {
        line(self.0.dropout(x.0, probability))
    }

    fn cross_entropy(&self, logits: Var, targets: Var, over: &str) -> PyResult<Var> {
        line(self.0.cross_entropy(logits.0, targets.0, over))
    }
}
