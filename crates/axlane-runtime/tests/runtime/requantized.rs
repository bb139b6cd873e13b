//! Quantised networks, which stay bytes from layer to layer.

use axlane_ir::{BinaryFn, PoolKind, Window};
use proptest::{prelude::*, sample::select};

use super::{integers::bytes, *};

#[derive(Clone, Copy, Debug)]
struct Coding(DType, f64, f64);

impl Coding {
    fn apply(self, asm: &mut Assembler, op: Op, x: Value) -> Built {
        let zero = if self.0 == DType::I8 { self.2 - 128.0 } else { self.2 };
        let operands = [x, asm.scalar(DType::F32, self.1)?, asm.scalar(self.0, zero)?];
        asm.apply(op, &operands)
    }
}

fn coding() -> impl Strategy<Value = Coding> {
    let (dtype, scale) = (select(&[DType::U8, DType::I8]), select(&[0.013, 0.0625, 0.3]));
    (dtype, scale, select(&[0.0, 7.0, 128.0, 255.0])).prop_map(|(dtype, scale, zero)| Coding(dtype, scale, zero))
}

fn conv(asm: &mut Assembler, x: Value, [channels, groups, side]: [usize; 3]) -> Built {
    let codes = asm.bank("filters", bytes(DType::I8, &[channels, channels / groups, side, side], 5).into())?;
    let scales = (0..channels).map(|channel| (1 + channel % 3) as f32 * 2e-3 / side as f32).collect::<Vec<_>>();
    let operands =
        [codes, asm.literal(Tensor::from_slice(&[channels, 1, 1, 1], &scales)?)?, asm.scalar(DType::I8, 0.0)?];
    let (filters, bias) = (asm.apply(Op::Dequantize, &operands)?, weights(asm, &[1, channels, 1, 1])?);
    let window = Window { padding: [(side / 2).into(), (side / 2).into()], ..Window::new(side) };
    let y = asm.apply(Op::Conv { windows: vec![window; 2], groups }, &[x, filters])?;
    asm.binary(BinaryFn::Add, y, bias)
}

/// Builds on dequantised `x`. Every result must be within `codes` of the evaluator's. Gives the kernels, without levels.
#[track_caller]
fn kernels(
    from: Coding,
    shape: &[usize],
    codes: f64,
    build: impl FnOnce(&mut Assembler, Value) -> Built,
) -> Vec<String> {
    let (mut asm, x) = (Assembler::new(), bytes(from.0, shape, 1));
    let real =
        asm.input("x", Type::fixed(from.0, shape)).and_then(|x| from.apply(&mut asm, Op::Dequantize, x)).unwrap();
    build(&mut asm, real).and_then(|y| asm.output("y", y)).unwrap();
    let (program, inputs, mut names) = (asm.finish(), [("x", x.view())], Vec::new());
    let expected = axlane_eval::evaluate(&program, &inputs).unwrap()[0].view().to_f64_vec();
    for isa in Isa::all() {
        let session = Session::new(program.clone(), Options::default().threads(2).simd(isa.level())).unwrap();
        session.record_kernels(true);
        let found = session.run(&inputs).unwrap()[0].view().to_f64_vec();
        let errors: Vec<_> =
            found.iter().zip(&expected).map(|(a, b)| (a - b).abs()).filter(|&error| error != 0.0).collect();
        assert!(errors.iter().all(|&error| error <= codes) && errors.len() <= 2 + found.len() / 8, "{isa}: {errors:?}");
        let short = |name: &String| name.trim_start_matches("axlane::").split('_').next().unwrap().to_owned();
        names = session
            .used_kernel_names()
            .iter()
            .map(short)
            .filter(|name| name != "transpose" && name != "copy")
            .collect();
    }
    names
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(ProptestConfig::default().cases.div_ceil(4)))]

    #[test]
    fn a_layer_with_its_clamp_and_residual_is_one_kernel(
        [from, middle, to] in [coding(), coding(), coding()],
        (channels, side, is_depthwise) in (select(&[2usize, 15, 16, 24]), select(&[1usize, 3]), any::<bool>()),
        (clamps, adds) in any::<(bool, bool)>(),
    ) {
        // One code before the addition may be several after it.
        let codes = if adds { 1.0 + (middle.1 / to.1).ceil() } else { 1.0 };
        let names = kernels(from, &[2, channels, 5, 3], codes, |asm, x| {
            let mut y = conv(asm, x, [channels, if is_depthwise { channels } else { 1 }, side])?;
            if adds {
                y = middle.apply(asm, Op::Quantize, y).and_then(|y| middle.apply(asm, Op::Dequantize, y))?;
                y = asm.binary(BinaryFn::Add, x, y)?;
            }
            if clamps {
                y = asm.unary(UnaryFn::Relu, y).and_then(|y| asm.with_scalar(BinaryFn::Min, y, 1.7))?;
            }
            to.apply(asm, Op::Quantize, y)
        });
        prop_assert_eq!(names, ["conv"]);
    }

    #[test]
    fn a_product_is_rounded_in_its_epilogue([from, to] in [coding(), coding()], columns in select(&[1usize, 16, 17, 70])) {
        let names = kernels(from, &[5, 9], 1.0, |asm, x| {
            let codes = asm.bank("matrix", bytes(DType::U8, &[9, columns], 3).into())?;
            let y = Coding(DType::U8, 0.003, 131.0).apply(asm, Op::Dequantize, codes).and_then(|w| matmul(asm, x, w))?;
            to.apply(asm, Op::Quantize, y)
        });
        prop_assert_eq!(names, ["gemm"]);
    }

    #[test]
    fn arithmetic_on_bytes_is_one_pass([from, middle, to] in [coding(), coding(), coding()], len in select(&[0usize, 3, 17, 1500])) {
        let names = kernels(from, &[len], 0.0, |asm, x| {
            // The square root of a negative value is NaN, whose code is 0.
            let root = asm.unary(UnaryFn::Sqrt, x).and_then(|root| middle.apply(asm, Op::Quantize, root))?;
            let product = middle.apply(asm, Op::Dequantize, root).and_then(|root| asm.binary(BinaryFn::Mul, root, x))?;
            to.apply(asm, Op::Quantize, product)
        });
        prop_assert_eq!(names.join(" "), match len { 0 => "", 1500 => "table", _ => "map" });
    }

    #[test]
    fn a_pool_and_a_join_keep_their_bytes([from, to] in [coding(), coding()]) {
        let names = kernels(from, &[1, 3, 5, 4], 0.0, |asm, x| {
            let pooled = asm.apply(Op::Pool { kind: PoolKind::Max, windows: vec![Window::new(2); 2] }, &[x])?;
            let pooled = from.apply(asm, Op::Quantize, pooled).and_then(|y| from.apply(asm, Op::Dequantize, y))?;
            let joined = asm.apply(Op::Concat(1), &[pooled, pooled])?;
            to.apply(asm, Op::Quantize, joined)
        });
        prop_assert!(names == ["max"] || names == ["max", "map"], "{names:?}");
    }

    #[test]
    fn lone_conversions_round_ties_to_even_and_saturate(coding in coding(), len in 0..40usize) {
        let special = [0.5, 1.5, -2.5, f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 1e30, -9e6, 254.5, 3.3];
        let values: Vec<_> = special.iter().cycle().take(len).map(|steps| steps * coding.1 as f32).collect();
        let (mut asm, x) = (Assembler::new(), Tensor::from_slice(&[len], &values).unwrap());
        let codes = asm.input("x", Type::fixed(DType::F32, &[len])).and_then(|x| coding.apply(&mut asm, Op::Quantize, x)).unwrap();
        asm.output("codes", codes).unwrap();
        coding.apply(&mut asm, Op::Dequantize, codes).and_then(|y| asm.output("y", y)).unwrap();
        assert_tuned_and_right(&asm.finish(), &[("x", x.view())]);
    }
}

#[test]
fn a_value_that_a_layer_reads_as_bytes_is_still_there_for_other_readers() {
    let coding = Coding(DType::U8, 0.05, 100.0);
    kernels(coding, &[1, 4, 3, 3], 1.0, |asm, x| {
        let codes = asm.unary(UnaryFn::Tanh, x).and_then(|y| coding.apply(asm, Op::Quantize, y))?;
        let shared = coding.apply(asm, Op::Dequantize, codes)?;
        let (layer, mean) = (conv(asm, shared, [4, 1, 3])?, asm.apply(Op::CumulativeSum(2), &[shared])?);
        let y = asm.binary(BinaryFn::Mul, layer, shared).and_then(|y| asm.binary(BinaryFn::Sub, y, mean))?;
        coding.apply(asm, Op::Quantize, y)
    });
}

#[test]
fn tied_filters_that_one_layer_quantises_again_are_both_stored() {
    let (coding, again) = (Coding(DType::U8, 0.05, 100.0), Coding(DType::I8, 0.004, 128.0));
    let names = kernels(coding, &[1, 4, 3, 3], 1.0, |asm, x| {
        let codes = asm.bank("filters", bytes(DType::I8, &[4, 4, 1, 1], 5).into())?;
        let first = Coding(DType::I8, 0.003, 128.0).apply(asm, Op::Dequantize, codes)?;
        let second = again.apply(asm, Op::Quantize, first).and_then(|codes| again.apply(asm, Op::Dequantize, codes))?;
        let conv = Op::Conv { windows: vec![Window::new(1); 2], groups: 1 };
        let [a, b] = [asm.apply(conv.clone(), &[x, first])?, asm.apply(conv, &[x, second])?];
        asm.binary(BinaryFn::Add, a, b).and_then(|sum| coding.apply(asm, Op::Quantize, sum))
    });
    // A kernel is listed once, and one for floats would be another.
    assert_eq!(names, ["conv", "quantize"]);
}
