//! Arithmetic on `i32`, `i64`, `u64` and `f64`, which must equal the evaluator's.

use axlane_ir::BinaryFn::{self, *};
use proptest::{prelude::*, sample::select};

use super::*;

const TYPES: [DType; 4] = [DType::I32, DType::I64, DType::U64, DType::F64];

fn numbers(dtype: DType, shape: &[usize], seed: usize, has_zero: bool) -> Tensor {
    let whole = [1, -1, 2, 7, -7, 31, 32, 63, 64, i32::MIN.into(), i32::MAX.into(), i64::MIN + 1, i64::MAX, 0];
    let real = [1.0, -1.0, 2.5, -7.5, 1e300, 3e9, -1e19, f64::NAN, f64::INFINITY, -0.0, 1e-310, 0.3, 64.0, 0.0];
    let picks = (0..shape.iter().product()).map(|i: usize| (i * (seed + 1) + i / 14) % (13 + usize::from(has_zero)));
    match dtype {
        DType::F64 => Tensor::from_slice(shape, &picks.map(|pick| real[pick]).collect::<Vec<_>>()),
        DType::I32 => Tensor::from_slice(shape, &picks.map(|pick| whole[pick] as i32).collect::<Vec<_>>()),
        _ => Tensor::from_bytes(dtype, shape, &picks.flat_map(|pick| whole[pick].to_le_bytes()).collect::<Vec<_>>()),
    }
    .unwrap()
}

fn program(a: &Tensor, b: &Tensor, build: impl FnOnce(&mut Assembler, Value, Value) -> Built) -> Program {
    let mut asm = Assembler::new();
    let [a, b] = [("a", a), ("b", b)].map(|(name, x)| asm.input(name, Type::fixed(x.dtype(), x.shape())).unwrap());
    build(&mut asm, a, b).and_then(|y| asm.output("y", y)).unwrap();
    asm.finish()
}

fn shapes() -> impl Strategy<Value = [Vec<usize>; 2]> {
    (0..4usize, select(&[0usize, 1, 7, 200, 513]), 0..4usize).prop_map(|(rows, len, kind)| {
        [vec![rows, len], [vec![rows, len], vec![1, len], vec![rows, 1], vec![]][kind].clone()]
    })
}

proptest! {
    #[test]
    fn functions_match_the_evaluator(
        (dtype, shapes) in (select(&TYPES), shapes()),
        function in select::<BinaryFn>(&[Add, Sub, Mul, Div, Rem, Mod, Min, Max, And, Or, Xor, Equal, Less, LessEqual, ShiftRight]),
    ) {
        let is_for_integers = matches!(function, Rem | Mod | And | Or | Xor | ShiftRight);
        let dtype = if is_for_integers && dtype == DType::F64 { DType::I32 } else { dtype };
        let (a, b) = (numbers(dtype, &shapes[0], 0, true), numbers(dtype, &shapes[1], 2, !matches!(function, Div | Rem | Mod)));
        assert_tuned_and_right(&program(&a, &b, |asm, a, b| asm.binary(function, a, b)), &[("a", a.view()), ("b", b.view())]);
    }

    #[test]
    fn chains_match_the_evaluator(
        (dtype, shapes) in (select(&[DType::I32, DType::I64, DType::F64]), shapes()),
        to in select(&[DType::I32, DType::I64, DType::F64]),
    ) {
        let (a, b) = (numbers(dtype, &shapes[0], 0, true), numbers(dtype, &shapes[1], 2, true));
        let chain = program(&a, &b, |asm, a, b| {
            let (product, is_less) = (asm.binary(Mul, a, b)?, asm.binary(Less, a, b)?);
            let chosen = asm.unary(UnaryFn::Neg, a).and_then(|negated| asm.select(is_less, product, negated))?;
            asm.cast(chosen, to).and_then(|y| asm.apply(Op::Permute(vec![1, 0]), &[y])).and_then(|y| asm.binary(Max, y, y))
        });
        assert_tuned_and_right(&chain, &[("a", a.view()), ("b", b.view())]);
    }
}

#[test]
fn a_division_by_zero_fails_on_any_thread() {
    for (dtype, function) in [(DType::I32, Div), (DType::I64, Div), (DType::U64, Mod)] {
        let (a, b) = (numbers(dtype, &[50_000], 0, true), numbers(dtype, &[50_000], 0, true));
        let session =
            Session::new(program(&a, &b, |asm, a, b| asm.binary(function, a, b)), Options::default().threads(2));
        let error = session.unwrap().run(&[("a", a.view()), ("b", b.view())]).unwrap_err().to_string();
        assert!(error.contains(&format!("integer division by zero in {}", function.name())), "{error}");
    }
}

proptest! {
    #[test]
    fn small_integers_are_divided_exactly(
        (dtype, function) in (select(&TYPES[..3]), select::<BinaryFn>(&[Div, Rem, Mod])),
        bits in select(&[1u32, 8, 23, 24, 25, 30, 31]),
        pairs in prop::collection::vec((any::<i32>(), any::<i32>(), 0u32..32, -1i64..2), 0..70),
    ) {
        let signed = |x: i64| if dtype == DType::U64 { x.abs() } else { x };
        let divisor = |&(_, b, shift, _): &(i32, i32, u32, i64)| i64::from(b >> (31 - bits) >> shift) | 1;
        // A dividend beside a multiple is where a rounded quotient would go wrong.
        let dividend = |pair: &(i32, i32, u32, i64)| i64::from(pair.0 >> (31 - bits)) / divisor(pair) * divisor(pair) + pair.3;
        let [a, b] = [pairs.iter().map(dividend).collect::<Vec<_>>(), pairs.iter().map(divisor).collect()].map(|values| {
            let bytes = values.iter().flat_map(|&x| signed(x).to_le_bytes().into_iter().take(dtype.size()));
            Tensor::from_bytes(dtype, &[pairs.len()], &bytes.collect::<Vec<_>>()).unwrap()
        });
        assert_tuned_and_right(&program(&a, &b, |asm, a, b| asm.binary(function, a, b)), &[("a", a.view()), ("b", b.view())]);
    }

    #[test]
    fn hashes_of_positions_take_one_step(len in select(&[5000usize, 5001, 20_000]), start in any::<u64>(), is_cut in any::<bool>()) {
        let start = Tensor::from_slice(&[], &[start]).unwrap();
        let hash = program(&start, &start, |asm, start, _| {
            let with = |asm: &mut Assembler, function, x, word: u64| {
                asm.literal(Tensor::from_slice(&[], &[word])?).and_then(|word| asm.binary(function, x, word))
            };
            let mut x = asm.positions(len.into(), 0, 1).and_then(|positions| asm.cast(positions, DType::U64))?;
            x = with(asm, Mul, x, 0x9e37_79b9_7f4a_7c15).and_then(|steps| asm.binary(Add, steps, start))?;
            for (shift, factor) in [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb), (31, 1)] {
                x = with(asm, ShiftRight, x, shift).and_then(|shifted| asm.binary(Xor, x, shifted))?;
                x = with(asm, Mul, x, factor)?;
            }
            if is_cut {
                x = with(asm, ShiftRight, x, 40).and_then(|x| with(asm, And, x, 0xff_ffff))?;
                x = asm.cast(x, DType::I32).and_then(|x| asm.cast(x, DType::F32))?;
            }
            Ok(x)
        });
        let (inputs, session) = ([("a", start.view()), ("b", start.view())], session(hash.clone()));
        assert_tuned_and_right(&hash, &inputs);
        session.record_kernels(true);
        prop_assert_eq!(session.run(&inputs).unwrap(), axlane_eval::evaluate(&hash, &inputs).unwrap());
        prop_assert!(matches!(&session.used_kernel_names()[..], [only] if only.contains("hash_")));
    }
}
