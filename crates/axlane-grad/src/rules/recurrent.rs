//! A recurrent layer spelled out as a loop over operations that have rules.

use axlane_ir::{Assembler, BinaryFn, Cell, Contraction, DType, Dim, Op, Type, UnaryFn, Value};

use super::loops::{loop_body, parameter, stacked};
use crate::{
    Result,
    formula::{Formula, Term, binary, unary},
    writer::Writer,
};

pub(super) struct Layer<'a> {
    pub(super) cell: Cell,
    pub(super) activations: &'a [UnaryFn],
    pub(super) clip: f64,
}

impl Layer<'_> {
    pub(super) fn expand(&self, w: &mut Writer, operands: &[Value]) -> Result<Value> {
        let (steps, state) = (w.size(operands[0], 0), w.type_of(operands[3]).clone());
        let mut body = Writer { asm: Assembler::new(), floating: w.floating };
        let time = parameter(&mut body, Type::fixed(DType::I64, &[]))?;
        let before = parameter(&mut body, state.clone())?;
        let inner = operands.iter().map(|&x| parameter(&mut body, w.type_of(x).clone())).collect::<Result<Vec<_>>>()?;
        let input = body.apply(Op::Gather(0), &[inner[0], time])?;
        let after = self.step(&mut body, input, before, &inner)?;
        let row = body.with_rank(after, 4)?;
        let results = vec![state.clone(), stacked(&steps, &state)];
        let op = Op::Loop { body: loop_body(body, &[after, row])?, carried: 1, results, defines: Vec::new() };
        let controls = [w.size_scalar(steps)?, w.scalar(DType::Bool, 1.0)?, operands[3]];
        let states = w.push(op, &[&controls, operands].concat())?[1];
        w.permute(states, &[1, 0, 2, 3])
    }

    /// From `input[B, G * H]` and `state[S, B, H]` to the next state.
    fn step(&self, w: &mut Writer, input: Value, state: Value, operands: &[Value]) -> Result<Value> {
        let (weights, bias, hidden) = (operands[1], operands[2], w.size(operands[1], 1));
        let gates = |w: &mut Writer, x: Value, axis: usize, first: usize, count: usize| {
            w.slice(x, axis, &hidden * first, &hidden * count)
        };
        let project = |w: &mut Writer, h: Value, first: usize, count: usize| {
            let (weights, bias) = (gates(w, weights, 0, first, count)?, gates(w, bias, 0, first, count)?);
            let product = w.apply(Op::Contract(Contraction::new("bh", "gh", "bg")), &[h, weights])?;
            w.binary(BinaryFn::Add, product, bias)
        };
        let part = |w: &mut Writer, index: usize| w.slice(state, 0, index, 1).and_then(|x| w.merge(x, 0)).map(Term);
        let h = part(w, 0)?;
        let is_gru = matches!(self.cell, Cell::Gru | Cell::GruResetAfter);
        let summed = if is_gru { 2 } else { self.cell.gates() };
        let (fed, recalled) = (gates(w, input, 1, 0, summed)?, project(w, h.0, 0, summed)?);
        let sums = w.binary(BinaryFn::Add, fed, recalled)?;
        let sums = (0..summed).map(|gate| gates(w, sums, 1, gate, 1).map(Term)).collect::<Result<Vec<_>>>()?;
        let parts = match self.cell {
            Cell::Plain => vec![self.activate(0, sums[0].into())],
            Cell::Gru | Cell::GruResetAfter => {
                let (update, reset) =
                    (Term(w.emit(self.activate(0, sums[0].into()), h.0)?), self.activate(0, sums[1].into()));
                let past = match self.cell {
                    Cell::Gru => w.emit(reset * h, h.0).and_then(|kept| project(w, kept, 2, 1))?.into(),
                    _ => reset * project(w, h.0, 2, 1)?,
                };
                vec![(1.0 - update) * self.activate(1, past + gates(w, input, 1, 2, 1)?) + update * h]
            }
            Cell::Lstm | Cell::CoupledLstm => {
                let open = |w: &mut Writer, gate: usize, c: Term| {
                    let peephole = operands.get(4).map(|&all| gates(w, all, 0, gate, 1)).transpose()?;
                    let sum = peephole.map_or(sums[gate].into(), |peephole| sums[gate] + c * peephole);
                    w.emit(self.activate(0, sum), h.0).map(Term)
                };
                let c = part(w, 1)?;
                let admit = open(w, 0, c)?;
                let retain = if self.cell == Cell::Lstm { open(w, 2, c)?.into() } else { 1.0 - admit };
                let c = Term(w.emit(retain * c + admit * self.activate(1, sums[3].into()), h.0)?);
                vec![open(w, 1, c)? * unary(self.activations[2], c), c.into()]
            }
            cell => bail!("a recurrence of {cell:?} cells has no derivative"),
        };
        let rows = [Dim::fixed(1), w.size(state, 1)];
        let parts = parts.into_iter().map(|part| w.emit(part, h.0).and_then(|part| w.split(part, 0, &rows)));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        w.concat(&parts, 0)
    }

    fn activate(&self, activation: usize, mut sum: Formula) -> Formula {
        if self.clip.is_finite() {
            sum = binary(BinaryFn::Min, binary(BinaryFn::Max, sum, -self.clip), self.clip);
        }
        unary(self.activations[activation], sum)
    }
}
