use axlane_ir::{Assembler, BinaryFn::*, Contraction, DType, NormKind, Op, Real, Type, Value, Window};
use axlane_passes::optimize;

use crate::{Built, input, noise, optimized, program, weights};

fn linear(asm: &mut Assembler, x: Value, width: usize) -> Built {
    let (matrix, bias) = (weights(asm, &[6, width])?, weights(asm, &[width])?);
    let product = asm.apply(Op::Contract(Contraction::new("mk", "kn", "mn")), &[x, matrix])?;
    asm.binary(Add, bias, product)
}

#[test]
fn projections_into_heads_are_merged() {
    let found = optimized(|asm| {
        let x = input(asm, &[3, 6])?;
        let heads =
            [2, 1, 4].map(|count| linear(asm, x, count * 4).and_then(|y| asm.reshape(y, [3, count, 4])).unwrap());
        asm.apply(Op::Concat(1), &heads)
    });
    assert_eq!(found, "contract add concat");
}

#[test]
fn a_batch_norm_joins_the_scale_and_bias_of_its_convolution() {
    let found = optimized(|asm| {
        let (x, filters) = (input(asm, &[1, 2, 5])?, weights(asm, &[3, 2, 2])?);
        let conv = asm.apply(Op::Conv { windows: vec![Window::new(2)], groups: 1 }, &[x, filters])?;
        [Add, Sub, Mul, Add]
            .into_iter()
            .try_fold(conv, |y, f| weights(asm, &[3, 1]).and_then(|term| asm.binary(f, y, term)))
    });
    assert_eq!(found, "conv mul add");
}

#[test]
fn dequantized_operands_are_multiplied_as_integers() {
    let found = optimized(|asm| {
        let x = input(asm, &[3, 6]).and_then(|x| asm.push(Op::DynamicQuantize, &[x]))?;
        let bytes =
            asm.literal(axlane_tensor::Tensor::from_i64(DType::I8, &[6, 8000], &[-128, 127, 5].repeat(16000))?)?;
        let scale = weights(asm, &[1, 8000]).and_then(|scale| asm.with_scalar(Mul, scale, 0.001))?;
        let zero = asm.scalar(DType::I8, 3.0)?;
        let (x, matrix) = (asm.apply(Op::Dequantize, &x)?, asm.apply(Op::Dequantize, &[bytes, scale, zero])?);
        asm.apply(Op::Contract(Contraction::new("mk", "kn", "mn")), &[x, matrix])
    });
    assert_eq!(found, "dynamic_quantize integer_contract cast mul mul");
}

#[test]
fn a_convolution_of_dequantized_operands_keeps_its_filters_as_bytes() {
    let found = optimized(|asm| {
        let x = input(asm, &[2, 3, 7, 6]).and_then(|x| asm.push(Op::DynamicQuantize, &[x]))?;
        let values: Vec<_> = (0..72).map(|i| i * 37 % 256 - 128).collect();
        let bytes = asm.literal(axlane_tensor::Tensor::from_i64(DType::I8, &[4, 3, 3, 2], &values)?)?;
        let scale = weights(asm, &[4, 1, 1, 1]).and_then(|scale| asm.with_scalar(Mul, scale, 0.01))?;
        let zero = asm.literal(axlane_tensor::Tensor::from_i64(DType::I8, &[4, 1, 1, 1], &[0, 1, -2, 3])?)?;
        let (x, filters) = (asm.apply(Op::Dequantize, &x)?, asm.apply(Op::Dequantize, &[bytes, scale, zero])?);
        let rows = Window { stride: 2, padding: [1.into(), 2.into()], ..Window::new(3) };
        asm.apply(Op::Conv { windows: vec![rows, Window { dilation: 2, ..Window::new(2) }], groups: 1 }, &[x, filters])
    });
    assert_eq!(found, "dynamic_quantize dequantize dequantize conv");
}

#[test]
fn an_activation_after_a_flattened_product_is_recognised() {
    let found = optimized(|asm| {
        let flat = input(asm, &[2, 3, 2, 3]).and_then(|x| asm.reshape(x, [6, 6]))?;
        let y = linear(asm, flat, 4).and_then(|y| asm.reshape(y, [2, 3, 4]))?;
        let (half, scaled) = (asm.with_scalar(Mul, y, 0.5)?, asm.with_scalar(Mul, y, 0.5f64.sqrt())?);
        let gate = asm.unary(axlane_ir::UnaryFn::Erf, scaled).and_then(|erf| asm.with_scalar(Add, erf, 1.0))?;
        asm.binary(Mul, half, gate)
    });
    assert_eq!(found, "contract add gelu");
}

#[test]
fn a_large_half_precision_matrix_needs_no_cast() {
    let found = optimized(|asm| {
        let (x, matrix) =
            (asm.input("x", Type::fixed(DType::F16, &[1, 2]))?, asm.literal(noise(DType::F16, &[2, 9000], 0))?);
        asm.apply(Op::Contract(Contraction::new("mk", "kn", "mn")), &[x, matrix])
    });
    assert_eq!(found, "cast contract cast");
}

/// A feed-forward layer over `[2, 5, 6]`, and the given rows of it along `axis`.
fn rows_of_a_layer(asm: &mut Assembler, axis: usize, rows: &[usize]) -> Built {
    let (x, gains, matrix) = (input(asm, &[2, 5, 6])?, input(asm, &[2, 1, 6])?, weights(asm, &[6, 6])?);
    let normal = asm.apply(Op::Norm { kind: NormKind::Rms, axis: 2, epsilon: Real(1e-5) }, &[x])?;
    let product = asm.apply(Op::Contract(Contraction::new("bmk", "kn", "bmn")), &[normal, matrix])?;
    let gated = asm.binary(Mul, product, gains)?;
    let sum = asm.binary(Add, gated, x)?;
    let rows = rows.iter().map(|&row| asm.slice(sum, axis, row, 1)).collect::<Result<Vec<_>, _>>()?;
    asm.apply(Op::Concat(axis), &rows)
}

#[test]
fn only_the_row_that_is_read_is_computed() {
    for (axis, rows, shape) in
        [(1, &[4][..], [2, 1, 6]), (0, &[1], [1, 5, 6]), (1, &[0, 3], [2, 5, 6]), (2, &[3], [2, 5, 6])]
    {
        optimized(|asm| rows_of_a_layer(asm, axis, rows));
        let after = optimize(&program(|asm| rows_of_a_layer(asm, axis, rows)), &Default::default()).unwrap();
        let product = after.instructions().iter().find(|step| matches!(step.op, Op::Contract(_))).unwrap();
        assert_eq!(after.type_of(product.results[0]).shape().unwrap(), shape);
    }
}
