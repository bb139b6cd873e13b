//! Every legal schedule computes its declaration.

use std::sync::LazyLock;
use std::time::Duration;

use axlane_schedule::{Compute, Schedule};
use axlane_simd::Isa;
use axlane_threads::Pool;
use proptest::prelude::*;
use proptest::sample::select;

use crate::matmul;
use crate::random::{KINDS, agrees, check, inputs, run, slices};

static POOL: LazyLock<Pool> = LazyLock::new(|| Pool::new(3).unwrap());

proptest! {
    #[test]
    fn every_legal_schedule_agrees_with_the_reference(
        kind in 0..KINDS,
        sizes in (1..5usize, prop_oneof![1 => Just(0), 30 => 1..9usize], prop_oneof![1 => Just(0), 30 => 1..4usize], 1..6usize),
        channels in select(&[1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 24, 33, 64, 67]),
        dice in prop::collection::vec(any::<u16>(), 64),
    ) {
        check(kind, sizes.into(), channels, &dice, &POOL);
    }

    /// Random schedules seldom have the form that is fastest: a loop over whole panels around a register tile.
    #[test]
    fn tiled_products_agree_with_the_reference(
        (m, n, k) in (1..14usize, select(&[4, 8, 16, 20, 32, 48, 64, 128, 130]), 1..12usize),
        (rows, columns, depth) in (1..7usize, select(&[4, 8, 16, 64]), 1..12usize),
        packs in any::<bool>(),
    ) {
        let schedule = Schedule::new()
            .tile(["i", "j"], [rows, columns])
            .split("k", depth)
            .reorder(&["k.outer", "i.outer", "j.outer", "k.inner", "i.inner", "j.inner"])
            .unroll("i.inner")
            .vectorize("j.inner")
            .accumulate("k.inner");
        let (schedule, compute) = (if packs { schedule.pack("b") } else { schedule }, matmul(m, n, k));
        let inputs = inputs(&compute);
        let expected = compute.reference(&slices(&inputs)).unwrap();
        for isa in Isa::all() {
            let nest = schedule.lower(&compute, isa).unwrap();
            prop_assert!(agrees(&run(&nest, Pool::serial(), &slices(&inputs)), &expected), "at {isa}:\n{nest}");
        }
    }
}

#[test]
fn the_reference_multiplies_matrices() {
    let product = matmul(2, 2, 3).reference(&[&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0], &[1.0, 0.0, 0.0, 1.0, 10.0, 100.0]]);
    assert_eq!(product.unwrap(), [31.0, 302.0, 64.0, 605.0]);
}

#[test]
fn one_input_may_be_both_factors() {
    let gram = Compute::new("g[i, j] = sum over k of a[i, k] * a[j, k]", &[("a", &[2, 2])], &[]).unwrap();
    let nest = Schedule::new().reorder(&["k", "j"]).pack("a").vectorize("j").lower(&gram, Isa::best()).unwrap();
    assert_eq!(run(&nest, Pool::serial(), &[&[1.0, 2.0, 3.0, 4.0]]), [5.0, 11.0, 11.0, 25.0]);
}

#[test]
fn timing_repeats_and_leaves_the_result() {
    let nest = Schedule::new().lower(&matmul(1, 1, 2), Isa::best()).unwrap();
    let mut output = [0.0];
    let timing = nest.time(Pool::serial(), &[&[1.0, 2.0], &[3.0, 4.0]], &mut output, Duration::ZERO).unwrap();
    assert!(timing.runs >= 3 && timing.best <= timing.median);
    assert_eq!(output, [11.0]);
}
