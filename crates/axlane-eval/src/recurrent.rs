//! Recurrent layers.

use axlane_ir::{Cell, UnaryFn};
use axlane_tensor::{TensorView, TensorViewMut};

use crate::{Result, number::store, scalar::float_unary, walk::Run};

struct Layer {
    hidden: usize,
    weights: Vec<f64>,
    bias: Vec<f64>,
    peepholes: Option<Vec<f64>>,
    activations: Vec<fn(&mut [f64])>,
    clip: f64,
}

impl Layer {
    /// Unit `unit` of gate `gate` of the state's projection.
    fn project(&self, h: &[f64], gate: usize, unit: usize) -> f64 {
        let row = gate * self.hidden + unit;
        self.bias[row] + self.weights[row * self.hidden..].iter().zip(h).map(|(weight, h)| weight * h).sum::<f64>()
    }

    fn apply(&self, activation: usize, x: f64) -> f64 {
        let mut block = [x];
        self.activations[activation](&mut block);
        block[0]
    }

    fn activate(&self, activation: usize, sum: f64) -> f64 {
        self.apply(activation, sum.clamp(-self.clip, self.clip))
    }

    /// Advances one row of the batch. Only an LSTM has `c`.
    fn step(&self, cell: Cell, x: &[f64], h: &mut [f64], c: &mut [f64]) {
        let old = h.to_vec();
        let sum = |gate: usize, unit: usize| x[gate * self.hidden + unit] + self.project(&old, gate, unit);
        let reset = |unit| self.activate(0, sum(1, unit));
        let recalled: Vec<_> = (0..self.hidden).filter(|_| cell == Cell::Gru).map(|i| reset(i) * old[i]).collect();
        for (unit, h) in h.iter_mut().enumerate() {
            *h = match cell {
                Cell::Gru | Cell::GruResetAfter => {
                    let past = match cell {
                        Cell::Gru => self.project(&recalled, 2, unit),
                        _ => reset(unit) * self.project(&old, 2, unit),
                    };
                    let update = self.activate(0, sum(0, unit));
                    (1.0 - update) * self.activate(1, x[2 * self.hidden + unit] + past) + update * *h
                }
                Cell::Lstm | Cell::CoupledLstm => {
                    let open = |gate: usize, c: f64| {
                        let peeped = self.peepholes.as_ref().map_or(0.0, |all| all[gate * self.hidden + unit] * c);
                        self.activate(0, sum(gate, unit) + peeped)
                    };
                    let input = open(0, c[unit]);
                    let forget = if cell == Cell::Lstm { open(2, c[unit]) } else { 1.0 - input };
                    c[unit] = forget * c[unit] + input * self.activate(1, sum(3, unit));
                    open(1, c[unit]) * self.apply(2, c[unit])
                }
                _ => self.activate(0, sum(0, unit)),
            };
        }
    }
}

pub(crate) fn recurrent(
    operands: &[TensorView],
    cell: Cell,
    activations: &[UnaryFn],
    clip: f64,
    result: &mut TensorViewMut,
) -> Result<()> {
    let &[_, steps, batch, hidden] = result.shape() else { bail!("expected a result of rank 4") };
    let Some(activations) = activations.iter().copied().map(float_unary).collect() else {
        bail!("the activations {activations:?} do not all map floats to floats");
    };
    let [x, weights, bias, mut state] = [0, 1, 2, 3].map(|index| operands[index].to_f64_vec());
    let peepholes = operands.get(4).map(TensorView::to_f64_vec);
    let (layer, part) = (Layer { hidden, weights, bias, peepholes, activations, clip }, batch * hidden);
    for (time, x) in x.chunks(part * cell.gates()).enumerate() {
        let (h, c) = state.split_at_mut(part);
        for (row, (x, h)) in x.chunks(hidden * cell.gates()).zip(h.chunks_mut(hidden)).enumerate() {
            layer.step(cell, x, h, c.get_mut(row * hidden..).unwrap_or_default());
        }
        for (index, values) in state.chunks(part).enumerate() {
            store(result, Run::new((index * steps + time) * part, 1), values);
        }
    }
    Ok(())
}
