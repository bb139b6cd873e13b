//! Softmax, the norms and their backward forms: a few walks along each row, by one team.

use axlane_ir::{EmptyRows, NormKind, Op};
use axlane_runtime::device::Operand;

use super::{axes, count_on, fold::define_line, runs_along};
use crate::{
    finish::Finish,
    shader::{Launch, Passes, Shader},
    team::{Fold, LOWEST, Team},
};

/// Writes the statements that walk along `line`, with `k` as the position.
pub(super) struct Rows {
    team: Team,
    len: String,
    body: String,
    turns: [usize; 2],
}

impl Rows {
    pub(super) fn launch(
        s: &mut Shader,
        [lines, len]: [usize; 2],
        is_contiguous: bool,
        write: impl FnOnce(&mut Shader, &mut Self),
    ) -> Launch {
        let team = Team::for_lines(lines, len, is_contiguous);
        team.define(s, "team_sum", Fold::Sum, "f32");
        let mut rows = Self { team, len: s.number(len), body: team.start(s, lines), turns: [0, team.turns(len)] };
        write(s, &mut rows);
        Launch { groups: team.groups(lines), threads: team.threads(), turns: rows.turns[0], body: rows.body }
    }

    pub(super) fn then(&mut self, statements: &str) {
        self.body += statements;
    }

    pub(super) fn each(&mut self, statements: &str) {
        self.turns[0] += self.turns[1];
        self.body += &format!("\nfor (var k = first; k < {}; k += {}u) {{ {statements} }}\n", self.len, self.team.0);
    }

    fn sum(&mut self, name: &str, term: &str) {
        self.then(&format!("var {name} = 0.0;"));
        self.each(&format!("{name} += {term};"));
        self.then(&format!("{name} = team_sum({name});"));
    }

    fn mean(&mut self, name: &str, term: &str) {
        self.sum(name, term);
        self.then(&format!("{name} = divide({name}, f32({}));", self.len));
    }

    /// Gives the `peak` of `x`, and the `total` of the exponentials below it.
    pub(super) fn exponentials(&mut self, s: &mut Shader) {
        self.team.define(s, "team_peak", Fold::Peak, "f32");
        self.then(&format!("var peak = {LOWEST};"));
        self.each("peak = max(peak, as_peak(x(line, k)));");
        self.then("peak = team_peak(peak);");
        self.sum("total", "exponential(x(line, k) - peak)");
    }

    /// Gives the `inverse` of the spread of `x`, and an expression for the normalised element.
    fn normalize(&mut self, s: &mut Shader, kind: NormKind, epsilon: f64) -> Option<&'static str> {
        match kind {
            NormKind::Layer => self.mean("centre", "x(line, k)"),
            NormKind::Rms => self.then("let centre = 0.0;"),
            _ => return None,
        }
        self.mean("variance", "(x(line, k) - centre) * (x(line, k) - centre)");
        self.then(&format!("let inverse = 1.0 / root(variance + {});", s.float(epsilon as f32)));
        Some("((x(line, k) - centre) * inverse)")
    }

    /// The result for `k`, from the operands `x`, `second` and `third`.
    fn value(&mut self, s: &mut Shader, op: &Op, operands: usize) -> Option<String> {
        Some(match *op {
            Op::Softmax { empty_rows, .. } => {
                self.exponentials(s);
                let is_empty = match empty_rows {
                    EmptyRows::Nan => "false",
                    EmptyRows::Zero => "is_lowest(peak)",
                    EmptyRows::ZeroIfUndefined => "is_nan(total)",
                };
                format!("select(exponential(x(line, k) - peak) / total, 0.0, {is_empty})")
            }
            Op::LogSoftmax(_) => {
                self.exponentials(s);
                self.then("let shift = logarithm(total);");
                "x(line, k) - peak - shift".into()
            }
            Op::SoftmaxBackward(_) => {
                self.sum("expected", "x(line, k) * second(line, k)");
                "x(line, k) * (second(line, k) - expected)".into()
            }
            Op::LogSoftmaxBackward(_) => {
                self.sum("total", "second(line, k)");
                "second(line, k) - exponential(x(line, k)) * total".into()
            }
            Op::Norm { kind, epsilon, .. } => {
                [self.normalize(s, kind, epsilon.0)?, " * second(line, k)", " + third(line, k)"][..operands].concat()
            }
            Op::NormBackward { kind, epsilon, .. } => {
                let normal = self.normalize(s, kind, epsilon.0)?;
                let cotangent = ["second(line, k)", " * third(line, k)"][..operands - 1].concat();
                self.mean("alignment", &format!("{cotangent} * {normal}"));
                match kind {
                    NormKind::Layer => self.mean("level", &cotangent),
                    _ => self.then("let level = 0.0;"),
                }
                format!("({cotangent} - {normal} * alignment - level) * inverse")
            }
            _ => return None,
        })
    }
}

pub(super) fn along_rows(passes: &mut Passes, op: &Op, operands: &[Operand], finish: Finish<'_>) -> Option<()> {
    let (x, rank) = (&operands[0], operands[0].shape.len());
    let reduced = match *op {
        Op::Softmax { axis, .. } | Op::LogSoftmax(axis) | Op::SoftmaxBackward(axis) | Op::LogSoftmaxBackward(axis) => {
            vec![axis]
        }
        Op::Norm { axis, .. } | Op::NormBackward { axis, .. } => axes(axis..rank),
        _ => return None,
    };
    let (kept, mut known) = (Vec::from_iter((0..rank).filter(|axis| !reduced.contains(axis))), None);
    passes.add(|s| {
        for (name, operand) in ["x", "second", "third"].into_iter().zip(operands) {
            // A scale or a bias may have only the normalised axes.
            let missing = rank - operand.shape.len();
            let [shape, strides] = [&operand.shape, &operand.strides].map(|own| [&vec![1; missing][..], own].concat());
            define_line(s, name, &Operand { shape, strides, ..operand.clone() }, &x.shape, [&kept, &reduced]);
        }
        finish.define(s, &[&kept, &reduced]);
        Rows::launch(s, [count_on(x, &kept), count_on(x, &reduced)], runs_along(x, &reduced), |s, rows| {
            known = rows.value(s, op, operands.len()).map(|value| rows.each(&format!("finish(line, k, {value});")));
        })
    });
    known
}
