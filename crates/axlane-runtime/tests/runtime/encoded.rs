//! Block-quantised weights, which every kernel reads as they are stored.

use axlane_eval::testing::compare;
use axlane_ir::{Assembler, Axis, Constant, Contraction, DType, Dim, Op, Program, Type, UnaryFn};
use axlane_runtime::{Options, Session};
use axlane_simd::{Isa, Level};
use axlane_tensor::{Encoding, Tensor, TensorView, f16};
use proptest::prelude::*;

use crate::{assert_tuned_and_right, matmul, noise, program, session};

pub(crate) const WIDTH: usize = 96;

/// Too large for the passes to decode ahead.
pub(crate) fn matrix(encoding: Encoding, rows: usize, seed: usize) -> Constant {
    let block = |block: usize| {
        let codes = (2..encoding.block_bytes()).map(move |at| ((block * 131 + at * 29 + seed * 7) % 251) as u8);
        f16::from_f32((block % 5 + 1) as f32 / 1024.0).to_le_bytes().into_iter().chain(codes)
    };
    Constant::encoded(encoding, &[rows, WIDTH], (0..rows * WIDTH / 32).flat_map(block).collect::<Vec<_>>().into())
        .unwrap()
}

/// Whole numbers with 127 in every group, which rounding to bytes leaves as they are.
pub(crate) fn exact_rows(rows: usize) -> Tensor {
    let value = |at: usize| if at % 32 == 3 { 127.0 } else { (at * 37 % 201) as f32 - 100.0 };
    Tensor::from_slice(&[rows, WIDTH], &(0..rows * WIDTH).map(value).collect::<Vec<_>>()).unwrap()
}

/// Projections of `x` that are split into heads, so that those of one encoding are merged.
fn projections(matrices: &[Constant]) -> Program {
    program(&[WIDTH], |asm, x| {
        let mut heads = Vec::new();
        for (index, matrix) in matrices.iter().enumerate() {
            let weights = asm.bank(&format!("w{index}"), matrix.clone())?;
            let product = asm.apply(Op::Contract(Contraction::new("mk", "nk", "mn")), &[x, weights])?;
            let axes = [Dim::symbol("N"), (matrix.shape()[0] / 10).into(), 10.into()];
            heads.push(asm.apply(Op::Reshape(axes.map(Axis::from).to_vec()), &[product])?);
        }
        asm.apply(Op::Concat(1), &heads)
    })
}

fn kernels_with(word: &str, session: &Session, inputs: &[(&str, TensorView<'_>)]) -> Vec<String> {
    session.record_kernels(true);
    compare(&axlane_eval::evaluate(session.program(), inputs).unwrap(), &session.run(inputs).unwrap(), 1e-4).unwrap();
    session.used_kernel_names().into_iter().filter(|name| name.contains(word)).collect()
}

#[test]
fn projections_of_mixed_encodings_and_orders_are_right() {
    let (first, reversed) = (matrix(Encoding::Q4_0, 110, 0), (0..110).rev().collect::<Vec<_>>());
    let program = projections(&[first.with_rows_in(&reversed), matrix(Encoding::Q8_0, 90, 1), first.clone()]);
    for rows in [0, 1, 7] {
        assert_tuned_and_right(&program, &[("x", exact_rows(rows).view())]);
    }
    // The same bytes in two orders must not share a packing.
    let program = crate::program(&[WIDTH], |asm, x| {
        let mut product = |name, matrix| {
            let weights = asm.bank(name, matrix)?;
            asm.apply(Op::Contract(Contraction::new("mk", "nk", "mn")), &[x, weights])
        };
        let parts = [product("turned", first.with_rows_in(&reversed))?, product("plain", first.clone())?];
        asm.apply(Op::Concat(1), &parts)
    });
    assert_tuned_and_right(&program, &[("x", exact_rows(2).view())]);
}

#[test]
fn activations_are_bytes_unless_that_is_turned_off() {
    let (program, isa) = (projections(&[matrix(Encoding::Q5_0, 100, 0)]), Isa::best());
    let on = |options: Options| Session::new(program.clone(), options.simd(isa.level())).unwrap();
    let floats =
        kernels_with("gemm", &on(Options::default().byte_activations(false)), &[("x", noise(&[3, WIDTH], 1).view())]);
    assert_eq!(floats, [format!("axlane::gemm_floats_q5_0_{isa}")]);
    let by_default = kernels_with("q5_0", &on(Options::default()), &[("x", exact_rows(3).view())]);
    assert_eq!(by_default.len(), 1);
    assert!(by_default != floats || !matches!(isa.level(), Level::Avx2 | Level::Avx512));
}

#[test]
fn a_backward_product_a_lookup_and_the_loss_read_the_stored_rows() {
    let mut asm = Assembler::new();
    let table = asm.bank("table", matrix(Encoding::Q4_0, 2400, 0)).unwrap();
    let ids = asm.input("ids", Type::fixed(DType::I64, &[3])).unwrap();
    let mix = asm.input("mix", Type::fixed(DType::F32, &[2, 2400])).unwrap();
    let rows = asm.apply(Op::Gather(0), &[table, ids]).unwrap();
    let loss = asm.push(Op::ProjectedCrossEntropy, &[rows, table, ids]).unwrap();
    let mixed = matmul(&mut asm, mix, table).unwrap();
    for (name, value) in [("loss", loss[0]), ("gradient", loss[1]), ("mixed", mixed)] {
        asm.output(name, value).unwrap();
    }
    let (ids, mix) = (Tensor::from_slice(&[3], &[2399i64, 0, 1300]).unwrap(), noise(&[2, 2400], 0));
    assert_eq!(kernels_with("q4_0", &session(asm.finish()), &[("ids", ids.view()), ("mix", mix.view())]).len(), 3);
}

#[test]
fn any_other_operation_sees_the_decoded_values() {
    let program = program(&[100, WIDTH], |asm, x| {
        let weights = asm.bank("w", matrix(Encoding::Q4_0, 100, 0))?;
        let both = [weights, asm.unary(UnaryFn::Abs, weights)?];
        let shaped = both.map(|w| asm.apply(Op::Reshape([1, 100, WIDTH].map(Axis::from).to_vec()), &[w]).unwrap());
        asm.apply(Op::Concat(0), &[x, shaped[0], shaped[1]])
    });
    assert_tuned_and_right(&program, &[("x", noise(&[1, 100, WIDTH], 0).view())]);
}

fn bytes(dtype: DType, shape: &[usize], seed: usize) -> Constant {
    let byte = |at: usize| ((at * 131 + seed * 29) % 251) as u8 & u8::MAX >> (8 - dtype.bits());
    Constant::new(dtype, shape, Vec::from_iter((0..shape.iter().product()).map(byte)).into()).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn decoded_codes_become_one_constant_with_the_same_values(
        encoding in prop::sample::select(Vec::from_iter(Encoding::ALL.iter().copied().filter(|known| known.is_bare()))),
        (len, block, rows) in (prop_oneof![0..70usize, Just(64), Just(1120)], prop::sample::select(&[1, 7, 32, 64]), 0..12usize),
        (is_packed, zeros, is_shuffled) in (any::<bool>(), 0..3usize, any::<bool>()),
    ) {
        let dtype = encoding.code_type().filter(|_| !is_packed).unwrap_or(DType::U8);
        let stored = |count: usize| if dtype == DType::U8 { count.div_ceil(encoding.block_len()) } else { count };
        let blocks = len.div_ceil(block);
        let mut operands = vec![bytes(dtype, &[19, stored(len) + rows % 2], 0), noise(&[19, blocks], 1).into()];
        operands.extend([noise(&[19, blocks], 2).into(), bytes(dtype, &[19, stored(blocks)], 3)].into_iter().nth(zeros));
        let places = Vec::from_iter((0..len).map(|place| (place * 5 % blocks) as i64));
        operands.extend((is_shuffled && zeros < 2).then(|| Tensor::from_slice(&[len], &places).unwrap().into()));
        let program = program(&[len], |asm, x| {
            let operands = operands.iter().map(|operand| asm.literal(operand.clone())).collect::<Result<Vec<_>, _>>()?;
            let weights = asm.apply(Op::Decode { encoding, len, block, byte_activations: false }, &operands)?;
            asm.apply(Op::Contract(Contraction::new("mk", "nk", "mn")), &[x, weights])
        });
        assert_tuned_and_right(&program, &[("x", noise(&[rows, len], 4).view())]);
        let session = session(program);
        let steps = session.optimized_program().unwrap().instructions();
        prop_assert!(len == 0 || matches!(&steps[0].op, Op::Constant(weights) if weights.encoding() == Some(encoding)));
    }
}

#[test]
fn attention_reads_a_cache_of_halves_as_it_is() {
    let program = program(&[4, 1, 16], |asm, q| {
        let mut operands = vec![q];
        for name in ["k", "v"] {
            let halves = asm.input(name, "f16[N, 2, keys, 16]".parse()?)?;
            operands.push(asm.cast(halves, DType::F32)?);
        }
        asm.apply(
            Op::Attention { scale: axlane_ir::Real(0.5), causal: false, empty_rows: axlane_ir::EmptyRows::Nan },
            &operands,
        )
    });
    let shape = [3, 2, 21, 16];
    let [k, v] =
        [1, 2].map(|seed| Tensor::from_f64(DType::F16, &shape, &noise(&shape, seed).view().to_f64_vec()).unwrap());
    let q = noise(&[3, 4, 1, 16], 0);
    let inputs = [("x", q.view()), ("k", k.view()), ("v", v.view())];
    assert_tuned_and_right(&program, &inputs);
    assert_eq!(kernels_with("", &session(program), &inputs), [format!("axlane::attention_f16_{}", Isa::best())]);
}
