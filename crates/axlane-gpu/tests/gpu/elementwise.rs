use super::*;

/// Both signs of four numbers in each binade of normal ones, a close grid near 0, and the values that are no numbers.
fn samples() -> Vec<f32> {
    let spread =
        (4..255 * 4).map(|step: u32| f32::from_bits((step << 21) + random_word(1, step.into()) as u32 % (1 << 21)));
    let sizes = spread.chain((0..1600).map(|step| step as f32 / 16.0)).chain([f32::INFINITY, f32::NAN, f32::MAX]);
    sizes.flat_map(|size| [size, -size]).collect()
}

/// Gives the evaluator's results and the device's. A GPU may take numbers below the normal ones for zero.
fn both(case: &Case, is_lesser: bool) -> Vec<[f64; 2]> {
    let session = Session::new(case.program.clone(), on(adapter(is_lesser))).unwrap();
    session.record_kernels(true);
    let results = [axlane_eval::evaluate(&case.program, &case.views()).unwrap(), session.run(&case.views()).unwrap()];
    assert!(session.used_kernel_names().iter().all(|name| name.ends_with("_gpu")), "{:?}", session.used_kernel_names());
    let [expected, found] = results.map(|outputs| outputs[0].view().to_f64_vec());
    expected.into_iter().zip(found).map(Into::into).collect()
}

fn is_close([expected, found]: [f64; 2], share: f64) -> bool {
    expected == found
        || (expected.is_nan() && found.is_nan())
        || (expected - found).abs() <= share * expected.abs().min(3e38) + 2e-36
}

#[test]
fn functions_of_one_number_are_accurate_everywhere() {
    use UnaryFn::*;
    let exact = [Abs, Neg, Sign, Relu, Floor, Ceil, Round, IsNan].map(|function| (function, 0.0));
    let rounded = [Sqrt, Rsqrt, Reciprocal, Exp, Expm1, Log, Log1p, Tanh, Erf, Sigmoid, Softplus, Silu, HardSwish];
    // Far below zero, these amplify the rounding of their operand's square or cube.
    let amplified = [(Gelu, 3e-5), (GeluTanh, 3e-5)];
    let x = samples();
    for (function, share) in exact.into_iter().chain(rounded.map(|function| (function, 1e-6))).chain(amplified) {
        let case = Case::new([Tensor::from_slice(&[x.len()], &x).unwrap()], |asm, x| asm.unary(function, x[0]));
        for (x, pair) in x.iter().zip(both(&case, false)) {
            assert!(is_close(pair, share), "{function:?} of {x}: {pair:?}");
        }
    }
}

#[test]
fn functions_of_two_numbers_keep_nan_and_whole_quotients() {
    use BinaryFn::*;
    let values = [0.0, -0.0, 1.0, -1.0, 3.0, 6.0, 7.0, 49.0, 1e-20, -1e30, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
    for function in [Add, Sub, Mul, Div, Min, Max, Equal, Less, LessEqual] {
        let operands = [[values.len(), 1], [1, values.len()]].map(|shape| Tensor::from_slice(&shape, &values).unwrap());
        for (at, pair) in
            both(&Case::new(operands, |asm, x| asm.binary(function, x[0], x[1])), false).into_iter().enumerate()
        {
            assert!(
                is_close(pair, if function == Div && pair[0].fract() != 0.0 { 4e-7 } else { 0.0 }),
                "{function:?} of {} and {}: {pair:?}",
                values[at / values.len()],
                values[at % values.len()]
            );
        }
    }
}

#[test]
fn narrow_types_round_and_widen_as_on_the_cpu() {
    let ties = (0..4096).map(|step| f32::from_bits(0x3300_0000 + step * 0x1_5000));
    let x = Vec::from_iter(samples().into_iter().chain(ties).chain([65519.9, 65520.0]));
    for (dtype, is_lesser) in
        [DType::F16, DType::BF16, DType::Bool].into_iter().flat_map(|dtype| [(dtype, false), (dtype, true)])
    {
        let narrowed = Case::new([Tensor::from_slice(&[x.len()], &x).unwrap()], |asm, x| asm.cast(x[0], dtype));
        let narrow = axlane_eval::evaluate(&narrowed.program, &narrowed.views()).unwrap();
        for case in [Case::new(narrow, |asm, x| asm.cast(x[0], DType::F32)), narrowed] {
            assert_eq!(both(&case, is_lesser).into_iter().find(|&pair| !is_close(pair, 0.0)), None, "{dtype}");
        }
    }
}
