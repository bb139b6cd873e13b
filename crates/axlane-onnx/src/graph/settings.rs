//! What operators can learn of the values that are their settings.

use axlane_ir::{DType, Dim, Op, Symbol, Value};
use axlane_tensor::Tensor;

use super::{Graph, Val, known};
use crate::error::Result;

/// The most elements that an operator's setting (sizes, axes, scales) may have.
const MAX_PARAMETER: usize = 4096;

/// The most times that the formula for a value's size may mention symbols.
const MAX_MENTIONS: usize = 24;

impl Graph {
    /// Whether part of the formula for `size` had grown too long already, and has a symbol in its place.
    pub(crate) fn is_abbreviated(&self, size: &Dim) -> bool {
        let (shared, mut found) = (self.shared.borrow(), false);
        size.for_each_symbol(&mut |symbol| found |= shared.short_symbols.contains(symbol));
        found
    }

    /// Gives a symbol to each element of an integer tensor that is known only when the program runs.
    fn read(&self, x: Val, symbol: fn(&str) -> Symbol) -> Result<Vec<Dim>> {
        let count = self.decide_count(&x.count())?.filter(|&count| count <= MAX_PARAMETER);
        let Some(count) = count else { bail!("expected a short list of known length, found {}", x.ty()) };
        let symbols: Vec<_> = (0..count).map(|_| symbol(&self.fresh_name("n"))).collect();
        let dims: Vec<Dim> = symbols.iter().cloned().map(Dim::from).collect();
        if count > 0 {
            self.push(Op::ReadSizes(symbols), &[if x.ty().shape().is_some() { x } else { x.reshape([count])? }])?;
        }
        self.knowledge.borrow_mut().learn(x.value, &dims);
        Ok(dims)
    }

    /// Reads only the parts of `x` that depend on data, so that the sizes joined to them stay known.
    fn dims(&self, x: Val, depth: usize) -> Result<Vec<Dim>> {
        if let Some(dims) = x.known_dims() {
            return Ok(dims);
        }
        let is_short = |part: &Value| self.val(*part).count().as_size().is_some_and(|count| count <= known::SMALL);
        let joins = |op: &Op| matches!(op, Op::Concat(0) | Op::Reshape(_));
        let producer = self.program().producer(x.value).filter(|producer| joins(&producer.op)).cloned();
        match producer {
            Some(producer) if depth > 0 && is_short(&x.value) && producer.operands.iter().all(is_short) => {
                let parts = producer.operands.iter().map(|&part| self.dims(self.val(part), depth - 1));
                let dims = parts.collect::<Result<Vec<_>>>()?.concat();
                self.knowledge.borrow_mut().learn(x.value, &dims);
                Ok(dims)
            }
            _ => self.read(x, Symbol::integer),
        }
    }
}

impl Val<'_> {
    /// The elements, if they do not depend on the program's inputs.
    fn constant(self) -> Option<Tensor> {
        let folded = self.graph.knowledge().constant(self.value);
        let constant = self.graph.program().constant(self.value).cloned().or(folded);
        let constant = constant.filter(|constant| constant.element_count() <= MAX_PARAMETER)?;
        constant.to_tensor().ok().inspect(|_| self.note_read())
    }

    pub(crate) fn known_floats(self) -> Option<Vec<f64>> {
        self.constant().map(|tensor| tensor.view().to_f64_vec())
    }

    /// The elements of an integer or `bool` tensor, if they are constant.
    pub(crate) fn known_ints(self) -> Option<Vec<i64>> {
        self.known_dims()?.iter().map(Dim::as_fixed).collect()
    }

    /// The elements of an integer or `bool` tensor, if they depend on sizes alone.
    pub(crate) fn known_dims(self) -> Option<Vec<Dim>> {
        if self.dtype().is_float() {
            return None;
        }
        let constant = self.constant().map(|tensor| tensor.view().to_i64_vec().into_iter().map(Dim::fixed).collect());
        constant.or_else(|| {
            let dims = self.graph.knowledge().dims(self.value)?;
            self.note_read();
            Some(dims.iter().map(|dim| self.graph.simplify(dim)).collect())
        })
    }

    /// The elements of an integer tensor. Those that depend on data become symbols.
    pub(crate) fn to_dims(self) -> Result<Vec<Dim>> {
        ensure!(!self.dtype().is_float(), "expected integers, found {}", self.ty());
        self.graph.dims(self, 8)
    }

    /// As [`to_dims`](Self::to_dims), for a tensor of one element.
    pub(crate) fn to_dim(self) -> Result<Dim> {
        Ok(self.to_scalar()?.to_dims()?.remove(0))
    }

    /// As [`to_dims`](Self::to_dims), for a tensor that has no negative elements by construction.
    pub(crate) fn to_sizes(self) -> Result<Vec<Dim>> {
        self.known_dims().map_or_else(|| self.graph.read(self, Symbol::size), Ok)
    }

    /// Declares it as an input of `body`, which learns what is known of it.
    pub(crate) fn captured_by(self, body: &Graph, name: &str) -> Result<Value> {
        let input = body.edit(|asm| asm.input(name, self.ty()))?;
        body.knowledge.borrow_mut().adopt(input, self.graph.knowledge().recall(&self.graph.program(), self.value));
        self.note_captured(body.val(input));
        Ok(input)
    }

    /// A literal or a list of sizes in its place, if it is the result of shape arithmetic.
    pub(crate) fn simplified(self) -> Result<Self> {
        let is_computed = self.graph.program().producer(self.value).is_some_and(|by| !by.operands.is_empty());
        let is_index = matches!(self.dtype(), DType::I64 | DType::I32 | DType::Bool);
        let foldable = is_computed && is_index && self.graph.knowledge().is_foldable(self.value);
        match foldable.then(|| self.ty().shape().zip(self.known_dims())).flatten() {
            Some((shape, dims)) => self.graph.integers(self.dtype(), &shape, &dims),
            None => self.with_short_sizes(),
        }
    }

    /// The same value with a new symbol for each size whose formula is on its way to being too complex to track.
    fn with_short_sizes(self) -> Result<Self> {
        let is_long = |dim: &Dim| {
            let mut mentions = 0;
            dim.for_each_symbol(&mut |_| mentions += 1);
            mentions > MAX_MENTIONS
        };
        let mut dims = self.dims();
        if !dims.iter().any(is_long) {
            return Ok(self);
        }
        for dim in dims.iter_mut().filter(|dim| is_long(dim)) {
            let earlier = self.graph.abbreviations.borrow().get(dim).cloned();
            let read = || Result::Ok(self.graph.read(self.graph.size(DType::I64, dim)?, Symbol::size)?.remove(0));
            let short = earlier.map_or_else(read, Ok)?;
            self.graph.shared.borrow_mut().short_symbols.extend(short.as_symbol().cloned());
            self.graph.abbreviations.borrow_mut().insert(std::mem::replace(dim, short.clone()), short);
        }
        self.reshape(dims)
    }
}
