use axlane_contract::{Axis, Contraction, Error};
use axlane_simd::Isa;
use proptest::prelude::*;

use crate::support::*;

/// Every combination of positions along the axes, as offsets into both operands.
fn positions(axes: &[Axis]) -> Vec<(usize, usize)> {
    axes.iter().fold(vec![(0, 0)], |outer, axis| {
        let along = |(lhs, rhs)| (0..axis.size).map(move |at| (lhs + at * axis.lhs, rhs + at * axis.rhs));
        outer.into_iter().flat_map(along).collect()
    })
}

/// Checks a contraction against the reference, and gives the kernel's name.
fn check(isa: Isa, output: &[Axis], summed: &[Axis], parts: Parts) -> String {
    let all = || output.iter().chain(summed);
    let lhs = values(extent(all().map(|axis| (axis.size, axis.lhs))), 1);
    let rhs = values(extent(all().map(|axis| (axis.size, axis.rhs))), 2);
    let (results, terms) = (positions(output), positions(summed));
    let cols = output.last().map_or(1, |axis| axis.size.max(1));
    let finishing = Finishing::new(parts, results.len() / cols, cols, cols + terms.len() % 2);
    let found = on_every_pool(|pool| {
        let (plan, mut out) = (Contraction::new(isa, output, summed, pool.threads()).unwrap(), stale(results.len()));
        plan.run(pool, &lhs, &rhs, &finishing.epilogue(), &mut out, &mut stale(plan.scratch_len()));
        out
    });
    let expected = results.iter().enumerate().map(|(index, at)| {
        let sum = terms.iter().map(|term| f64::from(lhs[at.0 + term.0]) * f64::from(rhs[at.1 + term.1])).sum();
        finishing.apply(sum, index / cols, index % cols)
    });
    assert_close(&found, &expected.collect::<Vec<_>>(), 2e-6 + 2e-7 * terms.len().min(2000) as f64);
    Contraction::new(isa, output, summed, 1).unwrap().kernel_name()
}

/// Output and summed axes, each in one operand or both, stored in a random order with occasional gaps.
fn axes() -> impl Strategy<Value = (Vec<Axis>, Vec<Axis>)> {
    let size = prop_oneof![1 => Just(0), 20 => 1..6usize, 20 => 6..40usize, 4 => 40..300usize];
    let axis = (size, 0..16u8, any::<[u8; 2]>());
    (prop::collection::vec(axis, 0..7), 0..4usize).prop_map(|(mut drawn, summed)| {
        let kept = drawn.len() - summed.min(drawn.len().div_ceil(2));
        let mut room = 150_000;
        for (size, ..) in &mut drawn {
            *size = (*size).min(room);
            room /= (*size).max(1);
        }
        let strides = [0, 1].map(|operand| {
            let mut order: Vec<_> = (0..drawn.len()).collect();
            order.sort_by_key(|&index| drawn[index].2[operand]);
            let (mut strides, mut next) = (vec![0; drawn.len()], 1);
            for index in order {
                let (size, kind, keys) = drawn[index];
                let lacking = if index < kept { 6 } else { 1 };
                if kind != 15 && usize::from(kind) / lacking != operand {
                    strides[index] = next + usize::from(keys[operand] % 16 == 0);
                    next = strides[index] * size;
                }
            }
            strides
        });
        let mut axes: Vec<_> = (0..drawn.len()).map(|i| Axis::new(drawn[i].0, strides[0][i], strides[1][i])).collect();
        let summed = axes.split_off(kept);
        (axes, summed)
    })
}

/// The axes of dense operands, from an einsum's spelling and a size for each letter in alphabetical order.
fn einsum(spelling: &str, sizes: &[usize]) -> (Vec<Axis>, Vec<Axis>) {
    let [lhs, rhs, out] = spelling.split([',', '>']).collect::<Vec<_>>()[..] else { panic!("{spelling}") };
    let size = |letter: u8| sizes[usize::from(letter - b'a')];
    let stride = |operand: &str, letter| {
        operand.split_once(char::from(letter)).map_or(0, |(_, inner)| inner.bytes().map(size).product())
    };
    let axis = |letter| Axis::new(size(letter), stride(lhs, letter), stride(rhs, letter));
    let summed = (b'a'..).take(sizes.len()).filter(|letter| !out.as_bytes().contains(letter));
    (out.bytes().map(axis).collect(), summed.map(axis).collect())
}

proptest! {
    #[test]
    fn agrees_with_the_reference(isa in isa(), (output, summed) in axes(), parts in parts()) {
        check(isa, &output, &summed, parts);
    }

    #[test]
    fn a_view_with_gaps_is_summed_by_columns(isa in isa(), cols in 8..70usize, [rows, run] in [2..40usize, 2..40], parts in parts()) {
        let summed = [Axis::new(rows, run * cols, (2 * run + 1) * cols), Axis::new(run, cols, 2 * cols)];
        assert!(check(isa, &[Axis::new(cols, 1, 1)], &summed, parts).starts_with("contract_columns"));
    }
}

#[test]
fn each_kind_of_shape_gets_its_kernel() {
    let cases: [(&str, &[usize], &str); 10] = [
        ("a,a>", &[70_001], "dot"),
        ("ab,cb>ac", &[4, 1024, 32], "dot"),
        ("ab,cb>ac", &[2, 20_000, 3], "dot"),
        ("ab,ab>a", &[900, 100], "dot"),
        ("ab,bc>ac", &[4, 1024, 32], "gemm"),
        ("ab,bc>ca", &[64, 40, 70], "gemm"),
        ("abc,cbd>ad", &[30, 9, 17, 40], "gemm"),
        ("abd,bcd>acd", &[30, 9, 17, 40], "direct"),
        ("abc,acd>abd", &[3000, 3, 3, 3], "direct"),
        ("ab,ab>b", &[30, 4500], "direct"),
    ];
    for (spelling, sizes, kernel) in cases {
        let (output, summed) = einsum(spelling, sizes);
        let name = check(Isa::best(), &output, &summed, Parts::ALL);
        // The choice is a matter of speed, and was made for eight lanes.
        assert!(!name.ends_with("avx2") || name == format!("contract_{kernel}_f32_avx2"), "{spelling}: {name}");
    }
}

#[test]
fn overflow_is_an_error() {
    let huge = Axis::new(usize::MAX / 4, 0, 0);
    assert_eq!(Contraction::new(Isa::best(), &[huge], &[], 1).unwrap_err(), Error::TooLarge("the left operand"));
}
