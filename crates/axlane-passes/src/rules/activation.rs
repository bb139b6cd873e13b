//! GELU, SiLU and hard swish, which all have the form `p(x, gate(q(x)))` for two short polynomials.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use axlane_ir::{
    BinaryFn::{Add, Div, Max, Min, Mul},
    Op, UnaryFn, Value,
};

use crate::{
    polynomial::{Polynomial, Variables},
    rewriter::Rewriter,
};

struct Formula {
    function: UnaryFn,
    /// The gate's operand, and what it must be in `x`.
    argument: (Value, Polynomial),
    /// What the whole must be in `x` and the gate.
    whole: Polynomial,
}

pub(super) fn recognize(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    if !matches!(op, Op::Binary(Add | Mul | Div)) || !rw.type_of(operands[0]).dtype.is_float() {
        return None;
    }
    let (function, x) = within(rw, operands, 3).into_iter().find_map(|gate| {
        let Formula { function, argument: (argument, expected), whole } = formula_of(rw, gate)?;
        let fits = |&x: &Value| {
            let variables = Variables { x, gate };
            Polynomial::of_value(rw, argument, variables).is_some_and(|found| found.is_close_to(&expected))
                && Polynomial::of_op(rw, op, operands, variables).is_some_and(|found| found.is_close_to(&whole))
        };
        within(rw, &[argument], 3).into_iter().find(fits).map(|x| (function, x))
    })?;
    rw.emit(Op::Unary(function), &[x])
}

/// `roots`, and the values up to `depth` binary operations below them.
fn within(rw: &Rewriter<'_>, roots: &[Value], depth: usize) -> Vec<Value> {
    let (mut found, mut visited) = (roots.to_vec(), 0);
    for _ in 0..depth {
        let level = visited..found.len();
        visited = level.end;
        for index in level {
            if let Some((Op::Binary(_), operands)) = rw.made_by(found[index]) {
                found.extend(operands);
            }
        }
    }
    found
}

fn formula_of(rw: &Rewriter<'_>, gate: Value) -> Option<Formula> {
    let formula = |function, argument, in_x: &[f64], whole| {
        Some(Formula { function, argument: (argument, Polynomial::new(in_x, &[])), whole })
    };
    let half_and_half = Polynomial::new(&[0.0, 0.5], &[0.0, 0.5]);
    match rw.made_by(gate)? {
        (Op::Unary(UnaryFn::Erf), &[u]) => formula(UnaryFn::Gelu, u, &[0.0, FRAC_1_SQRT_2], half_and_half),
        (Op::Unary(UnaryFn::Tanh), &[u]) => {
            formula(UnaryFn::GeluTanh, u, &[0.0, 1.0, 0.0, 0.044715].map(|c| c * FRAC_2_PI.sqrt()), half_and_half)
        }
        (Op::Unary(UnaryFn::Sigmoid), &[u]) => {
            formula(UnaryFn::Silu, u, &[0.0, 1.0], Polynomial::new(&[], &[0.0, 1.0]))
        }
        (Op::Binary(Min), &[raised, top]) => {
            let [u, _] = rw.operands_of(&Op::Binary(Max), raised).filter(|&[_, low]| rw.as_number(low) == Some(0.0))?;
            let top = rw.as_number(top).filter(|&top| top > 0.0 && top.is_finite())?;
            formula(UnaryFn::HardSwish, u, &[top / 2.0, top / 6.0], Polynomial::new(&[], &[0.0, top.recip()]))
        }
        _ => None,
    }
}
