use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use axlane_simd::Isa;
use proptest::prelude::*;

use super::{Noise, THREADS, close, extent_of, offsets, run_on_pools, shape};
use crate::{Binary, Error, Expression, Map, MapInput, Operand, Unary};

type UnaryReference<T> = (Unary, fn(T) -> T);
type BinaryReference = (Binary, fn(f32, f32) -> f32);

/// Functions that are rounded once, if at all.
const EXACT: [UnaryReference<f32>; 11] = [
    (Unary::Abs, f32::abs),
    (Unary::Neg, |x| -x),
    (Unary::Relu, |x| if x < 0.0 { 0.0 } else { x }),
    (Unary::Sqrt, f32::sqrt),
    (Unary::Reciprocal, f32::recip),
    (Unary::Floor, f32::floor),
    (Unary::Ceil, f32::ceil),
    (Unary::Round, f32::round_ties_even),
    (Unary::Sign, |x| if x == 0.0 { 0.0 } else { x.signum() }),
    (Unary::IsNan, |x| x.is_nan().into()),
    (Unary::Not, |x| (x == 0.0).into()),
];

const APPROXIMATE: [UnaryReference<f64>; 13] = [
    (Unary::Rsqrt, |x| x.sqrt().recip()),
    (Unary::Exp, f64::exp),
    (Unary::Log, f64::ln),
    (Unary::Tanh, f64::tanh),
    (Unary::Erf, libm::erf),
    (Unary::Sigmoid, |x| 1.0 / (1.0 + (-x).exp())),
    (Unary::Gelu, |x| x * libm::erfc(-x * FRAC_1_SQRT_2) / 2.0),
    (Unary::GeluTanh, |x| x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh()) / 2.0),
    (Unary::Silu, |x| x / (1.0 + (-x).exp())),
    (Unary::HardSwish, |x| x * (x / 6.0 + 0.5).clamp(0.0, 1.0)),
    (Unary::Softplus, |x| x.max(0.0) + (-x.abs()).exp().ln_1p()),
    (Unary::Sin, f64::sin),
    (Unary::Cos, f64::cos),
];

const BINARY: [BinaryReference; 11] = [
    (Binary::Add, |a, b| a + b),
    (Binary::Mul, |a, b| a * b),
    (Binary::Sub, |a, b| a - b),
    (Binary::Div, |a, b| a / b),
    (Binary::Min, |a, b| if a > b || b.is_nan() { b } else { a }),
    (Binary::Max, |a, b| if a < b || b.is_nan() { b } else { a }),
    (Binary::Eq, |a, b| (a == b).into()),
    (Binary::Lt, |a, b| (a < b).into()),
    (Binary::Le, |a, b| (a <= b).into()),
    (Binary::And, |a, b| (a != 0.0 && b != 0.0).into()),
    (Binary::Or, |a, b| (a != 0.0 || b != 0.0).into()),
];

fn awkward_values() -> Vec<f32> {
    let edges = [0.0, 1e-40, 0.499_999_97, 0.5, 1.0, 1.5, 2.5, 8_388_607.5, 8_388_609.0, 3e9, f32::MAX, f32::INFINITY];
    edges.into_iter().flat_map(|x| [x, -x]).chain([f32::NAN]).collect()
}

fn same(found: f32, expected: f32) -> bool {
    found.to_bits() == expected.to_bits() || (found.is_nan() && expected.is_nan())
}

fn apply(function: Unary, input: &[f32], isa: Isa) -> Vec<f32> {
    let mut expression = Expression::new();
    let x = expression.input(0);
    let result = expression.unary(function, x);
    let map = Map::new(&expression, result, &[input.len()], &[MapInput::f32(&[1])], isa).unwrap();
    run_on_pools(input.len(), |output, pool| map.run(&[Operand::F32(input)], output, pool))
}

#[test]
fn unary_functions_match_their_references() {
    let input = [awkward_values(), Noise(0).floats(1000, 4.0), Noise(1).floats(1000, 100.0)].concat();
    for isa in Isa::all() {
        for (function, reference) in EXACT {
            for (&x, found) in input.iter().zip(apply(function, &input, isa)) {
                assert!(same(found, reference(x)), "{function:?}({x}) is {found} at {isa}");
            }
        }
        for (function, reference) in APPROXIMATE {
            let gated = matches!(function, Unary::Gelu | Unary::GeluTanh | Unary::Silu | Unary::HardSwish);
            for (&x, found) in input.iter().zip(apply(function, &input, isa)) {
                let expected = reference(x.into());
                let least = if function == Unary::Sigmoid { 5e-39 } else { 3e-45 };
                let tolerance = 4.8e-7 * expected.abs() + if gated { 1e-6 } else { least };
                assert!(close(found, expected, tolerance), "{function:?}({x}) is {found}, not {expected}, at {isa}");
            }
        }
    }
}

#[test]
fn binary_functions_match_on_every_awkward_pair() {
    let values = awkward_values();
    let len = values.len();
    for (isa, (function, reference)) in Isa::all().into_iter().flat_map(|isa| BINARY.map(|pair| (isa, pair))) {
        let mut expression = Expression::new();
        let (a, b) = (expression.input(0), expression.input(1));
        let result = expression.binary(function, a, b);
        let map = Map::new(&expression, result, &[len, len], &[MapInput::f32(&[1, 0]), MapInput::f32(&[0, 1])], isa);
        let output =
            run_on_pools(len * len, |out, pool| map.as_ref().unwrap().run(&[Operand::F32(&values); 2], out, pool));
        for (at, &found) in output.iter().enumerate() {
            let (a, b) = (values[at / len], values[at % len]);
            assert!(same(found, reference(a, b)), "{function:?}({a}, {b}) is {found} at {isa}");
        }
    }
}

/// A value of an expression, with what it should be for each element.
type Known = (crate::Value, Vec<f32>);

fn random_step(expression: &mut Expression, known: &[Known], noise: &mut Noise) -> Known {
    let (a, b, c) = (&known[known.len() - 1], &known[noise.below(known.len())], &known[noise.below(known.len())]);
    let (a, b) = [(a, b), (b, a), (b, c)][noise.below(3)];
    let each = |f: &dyn Fn(f32, f32, f32) -> f32| (0..a.1.len()).map(|at| f(a.1[at], b.1[at], c.1[at])).collect();
    match noise.below(12) {
        0 => (expression.constant(1.25), each(&|_, _, _| 1.25)),
        1 => (expression.select(c.0, a.0, b.0), each(&|a, b, c| if c == 0.0 { b } else { a })),
        2 => (expression.unary_fn(|x| x * 0.5, a.0), each(&|a, _, _| a * 0.5)),
        3 => (expression.binary_fn(|a, b| a - b * 2.0, a.0, b.0), each(&|a, b, _| a - b * 2.0)),
        4 | 5 => {
            let (function, reference) = EXACT[noise.below(3)];
            (expression.unary(function, a.0), each(&|a, _, _| reference(a)))
        }
        choice => {
            let (function, reference) = BINARY[noise.below(if choice == 6 { BINARY.len() } else { 3 })];
            (expression.binary(function, a.0, b.0), each(&|a, b, _| reference(a, b)))
        }
    }
}

proptest! {
    #[test]
    fn any_expression_over_any_strides(shape in shape(), inputs in 1..5usize, steps in 0..10usize, seed: u64) {
        let (noise, mut expression) = (&mut Noise(seed), Expression::new());
        let (mut known, mut data) = (Vec::new(), Vec::new());
        for index in 0..inputs {
            let (strides, is_bool) = (noise.strides(&shape, true), noise.below(5) == 0);
            let offsets = offsets(&shape, &strides);
            let floats = noise.floats(extent_of(&offsets), 3.0);
            let bytes: Vec<_> = floats.iter().map(|&x| x as u8).collect();
            let values = offsets.iter().map(|&at| if is_bool { f32::from(bytes[at] != 0) } else { floats[at] });
            known.push((expression.input(index), values.collect()));
            data.push((strides, is_bool, floats, bytes));
        }
        for _ in 0..steps {
            known.push(random_step(&mut expression, &known, noise));
        }
        let (result, expected) = known.last().unwrap();
        let (layouts, operands): (Vec<_>, Vec<_>) = data.iter().map(|(strides, is_bool, floats, bytes)| match is_bool {
            true => (MapInput::bytes(strides), Operand::Bytes(crate::Byte::Bool, bytes)),
            false => (MapInput::f32(strides), Operand::F32(floats)),
        }).unzip();
        let dense = offsets(&shape, &data[0].0).into_iter().eq(0..expected.len());
        let matches = |output: &[f32]| output.iter().zip(expected).all(|(&found, &expected)| same(found, expected));
        for isa in Isa::all() {
            let map = Map::new(&expression, *result, &shape, &layouts, isa)?;
            prop_assert!(matches(&run_on_pools(expected.len(), |output, pool| map.run(&operands, output, pool))), "{}", isa);
            let mut truths = vec![9; expected.len()];
            map.run_bytes(&operands, crate::Byte::Bool, &mut truths, &THREADS);
            prop_assert!(truths.iter().zip(expected).all(|(&truth, &x)| truth == u8::from(x != 0.0)), "{}", isa);
            if dense && !data[0].1 {
                let mut output = data[0].2.clone();
                map.run(&[&[Operand::Output], &operands[1..]].concat(), &mut output, &THREADS);
                prop_assert!(matches(&output), "in place at {}", isa);
            }
        }
    }
}

#[test]
fn the_largest_expression_runs_and_a_larger_one_is_refused() {
    let mut expression = Expression::new();
    let inputs: Vec<_> = (0..Map::MAX_INPUTS).map(|index| expression.input(index)).collect();
    let terms: Vec<_> = inputs.iter().cycle().take(48).map(|&x| expression.unary(Unary::Neg, x)).collect();
    let sum = terms.into_iter().fold(inputs[0], |sum, term| expression.binary(Binary::Add, sum, term));
    let layouts = [MapInput::f32(&[0, 1]); Map::MAX_INPUTS];
    let map = Map::new(&expression, sum, &[100, 3], &layouts, Isa::best()).unwrap();
    let output = run_on_pools(300, |output, pool| map.run(&[Operand::F32(&[1.0, 2.0, 3.0]); 16], output, pool));
    assert_eq!(output, [-47.0, -94.0, -141.0].repeat(100));

    let longer = expression.unary(Unary::Neg, sum);
    let error = Map::new(&expression, longer, &[100, 3], &layouts, Isa::best()).unwrap_err();
    assert_eq!(error.to_string(), "a map takes at most 96 steps, not 97");
}

#[test]
fn names_its_kernel_and_refuses_bad_expressions() {
    let mut expression = Expression::new();
    let x = expression.input(0);
    let result = expression.unary(Unary::GeluTanh, x);
    let plan = |expression, inputs| Map::new(expression, result, &[4], inputs, Isa::SCALAR);
    let dense = [MapInput::f32(&[1])];
    assert_eq!(plan(&expression, &dense).unwrap().kernel_name(), "gelu_tanh_f32_scalar");
    assert_eq!(plan(&expression, &[]).unwrap_err(), Error::MissingInput { index: 0, inputs: 0 });
    assert_eq!(plan(&Expression::new(), &dense).unwrap_err(), Error::ForeignValue);
}

#[test]
#[should_panic = "operand 0 is not of the kind or length"]
fn a_short_operand_panics() {
    let mut expression = Expression::new();
    let x = expression.input(0);
    let map = Map::new(&expression, x, &[4], &[MapInput::f32(&[2])], Isa::SCALAR).unwrap();
    map.run(&[Operand::F32(&[0.0; 6])], &mut [0.0; 4], &THREADS);
}
