//! The elementwise parts of a cell's step.

use axlane_elementwise::{Binary, Expression, Map, MapInput, Value};
use axlane_ir::{Cell, UnaryFn};

use crate::{
    error::{Explain, Result},
    kernels::map::unary,
    plan::Planning,
};

/// A `[batch, hidden]` matrix that a formula reads.
#[derive(Clone, Copy)]
pub(super) enum Source {
    /// This gate's share of the step's input.
    Input(usize),
    /// This gate's `weights h + bias`.
    Product(usize),
    Peephole(usize),
    /// This part of the state before the step.
    Old(usize),
    NewMemory,
}

/// Writes one part of a cell's step as an expression.
#[derive(Default)]
pub(super) struct Formula {
    expression: Expression,
    sources: Vec<Source>,
}

pub(super) struct Settings {
    pub(super) cell: Cell,
    pub(super) activations: Vec<UnaryFn>,
    pub(super) clip: f32,
    pub(super) has_peepholes: bool,
}

impl Formula {
    fn read(&mut self, source: Source) -> Value {
        self.sources.push(source);
        self.expression.input(self.sources.len() - 1)
    }

    fn plus(&mut self, a: Value, source: Source) -> Value {
        let b = self.read(source);
        self.expression.binary(Binary::Add, a, b)
    }

    fn times(&mut self, a: Value, source: Source) -> Value {
        let b = self.read(source);
        self.expression.binary(Binary::Mul, a, b)
    }

    fn sum(&mut self, gate: usize) -> Value {
        let product = self.read(Source::Product(gate));
        self.plus(product, Source::Input(gate))
    }

    fn activate(&mut self, settings: &Settings, activation: usize, mut sum: Value) -> Option<Value> {
        for (function, limit) in [(Binary::Max, -settings.clip), (Binary::Min, settings.clip)] {
            if limit.is_finite() {
                let limit = self.expression.constant(limit);
                sum = self.expression.binary(function, sum, limit);
            }
        }
        unary(&mut self.expression, settings.activations[activation], sum)
    }

    /// `f` of a gate's sum, and of its peephole on `memory` if the cell has one.
    fn gate(&mut self, settings: &Settings, gate: usize, memory: Source) -> Option<Value> {
        let mut sum = self.sum(gate);
        if settings.has_peepholes {
            let peephole = self.read(Source::Peephole(gate));
            let peeped = self.times(peephole, memory);
            sum = self.expression.binary(Binary::Add, sum, peeped);
        }
        self.activate(settings, 0, sum)
    }

    fn complement(&mut self, share: Value) -> Value {
        let one = self.expression.constant(1.0);
        self.expression.binary(Binary::Sub, one, share)
    }

    /// `keep old + take g(candidate)`.
    fn blend(&mut self, settings: &Settings, [keep, take, candidate]: [Value; 3], old: Source) -> Option<Value> {
        let (kept, candidate) = (self.times(keep, old), self.activate(settings, 1, candidate)?);
        let taken = self.expression.binary(Binary::Mul, take, candidate);
        Some(self.expression.binary(Binary::Add, kept, taken))
    }

    /// What must be known before `h`: an LSTM's `c`, or what a GRU recalls of the old `h`.
    pub(super) fn interim(&mut self, settings: &Settings) -> Option<Value> {
        if settings.cell == Cell::Gru {
            let reset = self.gate(settings, 1, Source::Old(0))?;
            return Some(self.times(reset, Source::Old(0)));
        }
        let input = self.gate(settings, 0, Source::Old(1))?;
        let forget = match settings.cell {
            Cell::Lstm => self.gate(settings, 2, Source::Old(1))?,
            _ => self.complement(input),
        };
        let candidate = self.sum(3);
        self.blend(settings, [forget, input, candidate], Source::Old(1))
    }

    pub(super) fn hidden(&mut self, settings: &Settings) -> Option<Value> {
        let candidate = match settings.cell {
            Cell::Plain => return self.gate(settings, 0, Source::Old(0)),
            Cell::Lstm | Cell::CoupledLstm => {
                let (output, memory) = (self.gate(settings, 1, Source::NewMemory)?, self.read(Source::NewMemory));
                let shown = unary(&mut self.expression, settings.activations[2], memory)?;
                return Some(self.expression.binary(Binary::Mul, output, shown));
            }
            Cell::Gru => self.sum(2),
            Cell::GruResetAfter => {
                let reset = self.gate(settings, 1, Source::Old(0))?;
                let recalled = self.times(reset, Source::Product(2));
                self.plus(recalled, Source::Input(2))
            }
            _ => return None,
        };
        let update = self.gate(settings, 0, Source::Old(0))?;
        let take = self.complement(update);
        self.blend(settings, [update, take, candidate], Source::Old(0))
    }
}

/// A formula with its result.
pub(super) struct Pass(Formula, Value);

impl Pass {
    pub(super) fn new(settings: &Settings, write: fn(&mut Formula, &Settings) -> Option<Value>) -> Option<Self> {
        let mut formula = Formula::default();
        let result = write(&mut formula, settings)?;
        Some(Self(formula, result))
    }

    pub(super) fn plan(
        &self,
        planning: &Planning<'_, '_>,
        [batch, hidden, gates]: [usize; 3],
    ) -> Result<(Map, Vec<Source>)> {
        let Self(Formula { expression, sources }, result) = self;
        let row_stride = |source: &Source| match source {
            Source::Input(_) => gates * hidden,
            Source::Peephole(_) => 0,
            _ => hidden,
        };
        let strides: Vec<_> = sources.iter().map(|source| [row_stride(source), 1]).collect();
        let inputs: Vec<_> = strides.iter().map(|strides| MapInput::f32(strides)).collect();
        Ok((Map::new(expression, *result, &[batch, hidden], &inputs, planning.isa()).explain()?, sources.clone()))
    }
}
