//! Each kernel at sizes around its tiles and teams, which random programs are too small to reach.

use axlane_ir::{Combine, Constant, EmptyRows, Encoding, NormKind, PoolKind, Real, Reduction, Window};

use super::*;

fn sizes(all: &'static [usize]) -> impl Strategy<Value = usize> {
    select(all)
}

fn window() -> impl Strategy<Value = Window> {
    (1..4usize, 1..3usize, 1..3usize, [0..2usize, 0..2]).prop_map(|(size, stride, dilation, padding)| Window {
        stride,
        dilation,
        padding: padding.map(Into::into),
        ..Window::new(size)
    })
}

/// Random codes under small scales.
fn encoded(encoding: Encoding, shape: [usize; 2]) -> Constant {
    let plain = noise(&shape, 5);
    if let Some(dtype) = [DType::F16, DType::BF16].into_iter().find(|&dtype| Encoding::of(dtype) == Some(encoding)) {
        return Constant::from(Tensor::from_f64(dtype, &shape, &plain.view().to_f64_vec()).unwrap()).widened().unwrap();
    }
    let byte = |at: usize| match at % encoding.block_bytes() {
        1 => [0x18, 0x9c, 0x02][at % 7 % 3],
        _ => random_word(3, at as u64) as u8,
    };
    let bytes = Vec::from_iter((0..encoding.byte_count(shape[0] * shape[1]).unwrap()).map(byte));
    Constant::encoded(encoding, &shape, bytes.into()).unwrap()
}

proptest! {
    #![proptest_config(few(12))]

    #[test]
    fn products_with_a_bias_and_an_activation(
        [rows, columns] in [sizes(&[0, 1, 3, 4, 8, 16, 17, 63, 65]), sizes(&[1, 4, 15, 17, 64, 70, 130])],
        depth in sizes(&[0, 1, 15, 16, 17, 64, 513, 1100]),
        (lhs, rhs) in (select(&["bmk", "bkm"][..]), select(&["kn", "nk", "bnk"][..])),
        is_lesser: bool,
    ) {
        let shape = |labels: &str| Vec::from_iter(labels.chars().map(|label| [2, rows, columns, depth]["bmnk".find(label).unwrap()]));
        let case = Case::new([noise(&shape(lhs), 1), noise(&shape(rhs), 2), noise(&[1, 1, columns], 3)], |asm, x| {
            let product = asm.apply(Op::Contract(Contraction::new(lhs, rhs, "bmn")), &x[..2])?;
            asm.binary(BinaryFn::Add, product, x[2]).and_then(|sum| asm.unary(UnaryFn::Relu, sum))
        });
        case.check_all_on_device(is_lesser);
    }

    #[test]
    fn stored_weights_are_read_as_they_are(
        encoding in select(&[Encoding::F16, Encoding::Bf16, Encoding::Q8_0, Encoding::Q4_0, Encoding::Q5_0][..]),
        (rows, columns, depth) in (sizes(&[1, 5, 33]), sizes(&[3, 67]), sizes(&[32, 96, 1056])),
        is_lesser: bool,
    ) {
        let picks = Tensor::from_slice(&[3], &[2i64, -1, 0]).unwrap();
        let case = Case::of_several([noise(&[rows, depth], 1), noise(&[rows, columns], 2), picks], |asm, x| {
            let weights = asm.literal(encoded(encoding, [columns, depth]))?;
            let backward = asm.apply(Op::Contract(Contraction::new("mn", "nk", "mk")), &[x[1], weights])?;
            Ok(vec![matmul(asm, x[0], weights)?, backward, asm.apply(Op::Gather(0), &[weights, x[2]])?])
        });
        let stored = if encoding == Encoding::Q5_0 { "f32".into() } else { encoding.name().to_lowercase() };
        let kernels = case.check_all_on_device(is_lesser);
        prop_assert!(kernels.contains(&format!("contract_{stored}_gpu")), "{kernels:?}");
    }

    #[test]
    fn convolutions(
        windows in prop::collection::vec(window(), 1..3),
        (groups, channels, filters) in (sizes(&[1, 1, 3]), sizes(&[1, 2, 9, 70]), sizes(&[1, 4, 18])),
        (batch, side, is_lesser) in (1..3usize, 5..12usize, any::<bool>()),
    ) {
        let images = [&[batch, groups * channels][..], &vec![side; windows.len()]].concat();
        let taps = Vec::from_iter([groups * filters, channels].into_iter().chain(windows.iter().flat_map(|own| own.size.as_size())));
        let case = Case::new([noise(&images, 1), noise(&taps, 2)], |asm, x| {
            asm.apply(Op::Conv { windows, groups }, x).and_then(|sum| asm.with_scalar(BinaryFn::Max, sum, -1.0))
        });
        case.check_all_on_device(is_lesser);
    }

    #[test]
    fn pools(
        mut windows in prop::collection::vec(window(), 1..3),
        kind in select(&[PoolKind::Max, PoolKind::Average, PoolKind::AverageWithPadding][..]),
        (side, round_up, is_lesser) in (5..12usize, any::<bool>(), any::<bool>()),
    ) {
        windows[0].round_up = round_up;
        let images = noise(&[&[2, 3][..], &vec![side; windows.len()]].concat(), 1);
        Case::new([images], |asm, x| asm.apply(Op::Pool { kind, windows }, x)).check_all_on_device(is_lesser);
    }

    #[test]
    fn reductions_and_rows(
        (len, axis, kind) in (sizes(&[0, 1, 63, 64, 65, 300, 4097, 66_000]), 0..2usize, 0..12usize),
        (special, is_lesser) in (select(&[0.0, f32::NAN, f32::INFINITY, f32::NEG_INFINITY][..]), any::<bool>()),
    ) {
        let (mut shape, axis, epsilon) = ([3; 2], if kind >= 8 { 1 } else { axis }, Real(1e-5));
        shape[axis] = len;
        let mut x = noise(&shape, 1);
        x.as_mut_slice().unwrap().last_mut().into_iter().for_each(|last| *last = special);
        let reduce = |reduction| (Op::Reduce { reduction, axes: vec![axis], keep: false }, 1);
        let (op, operands) = match (kind, [NormKind::Layer, NormKind::Rms][kind % 2]) {
            (..4, _) => reduce([Reduction::Sum, Reduction::Mean, Reduction::Max, Reduction::Min][kind]),
            (4, _) => (Op::Softmax { axis, empty_rows: EmptyRows::ZeroIfUndefined }, 1),
            (5, _) => (Op::LogSoftmax(axis), 1),
            (6, _) => (Op::SoftmaxBackward(axis), 2),
            (7, _) => (Op::LogSoftmaxBackward(axis), 2),
            (..10, kind) => (Op::Norm { kind, axis, epsilon }, 1),
            (_, kind) => (Op::NormBackward { kind, axis, epsilon }, 2),
        };
        let case = Case::new([x, noise(&shape, 2)], |asm, x| asm.apply(op, &x[..operands]));
        case.check_all_on_device(is_lesser && len < 66_000);
    }

    #[test]
    fn scatters_apply_repeated_picks_in_order(
        picks in prop::collection::vec(-5..5i64, 0..300),
        combine in select(&[Combine::Replace, Combine::Add, Combine::Max, Combine::Min][..]),
        is_lesser: bool,
    ) {
        let tensors = [noise(&[2, 5, 3], 1), noise(&[2, picks.len(), 3], 2), Tensor::from_slice(&[picks.len()], &picks).unwrap()];
        Case::new(tensors, |asm, x| asm.apply(Op::Scatter { axis: 1, combine }, x)).check_all_on_device(is_lesser);
    }

    #[test]
    fn cross_entropies((rows, classes, width) in (sizes(&[1, 5, 20]), sizes(&[2, 70, 4100]), sizes(&[1, 17])), is_lesser: bool) {
        let targets = Vec::from_iter((0..rows).map(|row| (row * 31 % (classes + 1)) as i64 - i64::from(rows > 1)));
        let tensors = [noise(&[rows, width], 1), noise(&[classes, width], 2), Tensor::from_vec(&[rows], targets).unwrap()];
        Case::of_several(tensors, |asm, x| asm.push(Op::ProjectedCrossEntropy, x)).check_all_on_device(is_lesser);
    }
}

#[test]
fn the_largest_and_the_flattest_tiles() {
    for [rows, columns] in [[1030, 900], [7, 131]] {
        let operands = [noise(&[rows, 19], 1), noise(&[columns, 19], 2)];
        Case::new(operands, |asm, x| matmul(asm, x[0], x[1])).check_all_on_device(false);
    }
}
