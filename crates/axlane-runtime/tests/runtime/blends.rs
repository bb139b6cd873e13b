//! Weighted sums of gathered rows, and searches and sums along an axis.

use axlane_ir::{BinaryFn, Reduction};
use proptest::{prelude::*, sample::select};

use super::*;

fn places(shape: &[usize], size: usize, seed: usize) -> Tensor {
    let places = (0..shape.iter().product()).map(|i: usize| ((i * 7 + seed) % (2 * size)) as i64 - size as i64);
    Tensor::from_slice(shape, &places.collect::<Vec<_>>()).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(ProptestConfig::default().cases.div_ceil(2)))]

    #[test]
    fn an_interpolation_is_one_kernel(
        (outer, row_len, count) in (select(&[1usize, 3, 4, 9]), select(&[1usize, 3, 8, 15, 16, 33, 70]), 1..6usize),
        (taps, is_reduced) in prop_oneof![(2..5usize, Just(false)), (select(&[0usize, 1, 3, 300]), Just(true))],
    ) {
        let (mut asm, mut x) = (Assembler::new(), noise(&[outer, 5, 4, row_len], 1));
        x.as_mut_slice::<f32>().unwrap()[0] = f32::NAN;
        let data = asm.input("x", Type::fixed(DType::F32, x.shape())).unwrap();
        let term = |asm: &mut Assembler, picks: [usize; 2], seed| {
            let indices = [asm.literal(places(&picks, 5, seed))?, asm.literal(places(&[1, count], 4, seed))?];
            let (picked, weights) = (asm.apply(Op::Gather(1), &[data, indices[0], indices[1]])?, weights(asm, &[1, picks[0], count, 1])?);
            asm.binary(BinaryFn::Mul, picked, weights)
        };
        let mut y = term(&mut asm, [if is_reduced { taps } else { 2 }, count], 0).unwrap();
        if is_reduced {
            y = asm.apply(Op::Reduce { reduction: Reduction::Sum, axes: vec![1], keep: false }, &[y]).unwrap();
        }
        for tap in (1..taps).filter(|_| !is_reduced) {
            y = term(&mut asm, [2, count], tap).and_then(|term| asm.binary(BinaryFn::Add, y, term)).unwrap();
        }
        asm.output("y", y).unwrap();
        let (program, inputs) = (asm.finish(), [("x", x.view())]);
        assert_tuned_and_right(&program, &inputs);
        let session = Session::new(program, Options::default()).unwrap();
        session.record_kernels(true);
        session.run(&inputs).unwrap();
        prop_assert!(session.used_kernel_names().iter().all(|name| name.starts_with("axlane::blend_f32")));
    }

    #[test]
    fn the_first_places_of_a_long_line_are_those_of_its_sort(
        (len, wanted, descending) in (select(&[1023usize, 1024, 1300]), select(&[1usize, 7, 128, 129]), any::<bool>()),
        (filler, spacing) in (select(&[f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 0.0, -0.0]), select(&[1usize, 2, 64, 2000])),
    ) {
        let (mut asm, mut x) = (Assembler::new(), noise(&[len], 1));
        let values = x.as_mut_slice::<f32>().unwrap().iter_mut().enumerate();
        values.filter(|(at, _)| at % spacing != 0 || at % 500 == 3).for_each(|(_, value)| *value = filler);
        let data = asm.input("x", Type::fixed(DType::F32, &[len])).unwrap();
        let order = asm.apply(Op::ArgSort { axis: 0, descending }, &[data]).unwrap();
        asm.slice(order, 0, 0, wanted).and_then(|first| asm.output("y", first)).unwrap();
        assert_tuned_and_right(&asm.finish(), &[("x", x.view())]);
    }

    #[test]
    fn lines_are_searched_and_summed_in_any_layout(
        shape in [1..3usize, 1..4usize, 1..4usize].prop_flat_map(|[a, b, c]| select(vec![[a, b, c], [a, 300 * b, c], [a, b, 350 * c]])),
        (kind, axis, keep, is_permuted) in (0..3usize, 0..3usize, any::<bool>(), any::<bool>()),
        special in prop::collection::vec((any::<prop::sample::Index>(), select(&[f32::NAN, f32::INFINITY, -0.0, 0.0, -9.0])), 0..4),
    ) {
        let (mut asm, mut x) = (Assembler::new(), noise(&shape, 1));
        let values = x.as_mut_slice::<f32>().unwrap();
        special.iter().for_each(|(place, value)| values[place.index(values.len())] = *value);
        let data = asm.input("x", Type::fixed(DType::F32, &shape)).unwrap();
        let data = asm.apply(Op::Permute(if is_permuted { vec![2, 0, 1] } else { vec![0, 1, 2] }), &[data]).unwrap();
        let search = [Reduction::ArgMax, Reduction::ArgMin].get(kind).map(|&reduction| Op::Reduce { reduction, axes: vec![axis], keep });
        asm.apply(search.unwrap_or(Op::CumulativeSum(axis)), &[data]).and_then(|y| asm.output("y", y)).unwrap();
        assert_tuned_and_right(&asm.finish(), &[("x", x.view())]);
    }
}
