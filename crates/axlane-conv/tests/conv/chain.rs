use axlane_conv::{Algorithm, ChainPlan, ConvPlan, Epilogue, Error, Geometry, Window, Winograd};
use axlane_simd::{Activation, Isa};
use axlane_threads::Pool;
use proptest::{prelude::*, sample::select};

use crate::support::{THREE_THREADS, bits, lens, pack, run, square, values, windows};

/// The plans of an expansion, a depthwise convolution and a projection, unless the input is too small for them.
fn block(
    expand: Geometry,
    window: [Window; 2],
    out_channels: usize,
    isa: Isa,
    threads: usize,
) -> Option<[ConvPlan; 3]> {
    let channels = expand.out_channels;
    let mix = Geometry { input: expand.output().ok()?, in_channels: channels, groups: channels, window, ..expand };
    let project = Geometry { input: mix.output().ok()?, out_channels, groups: 1, window: [Window::UNIT; 2], ..mix };
    let first = Algorithm::candidates(&expand, isa, Winograd::Off)
        .ok()?
        .into_iter()
        .find(|algorithm| matches!(algorithm, Algorithm::Direct | Algorithm::Pointwise | Algorithm::Stem))?;
    let plans = [(expand, first), (mix, Algorithm::Depthwise), (project, Algorithm::Pointwise)];
    (lens(&project)[2] > 0 && lens(&expand)[2] > 0)
        .then(|| plans.map(|(geometry, algorithm)| ConvPlan::new(&geometry, algorithm, isa, threads).unwrap()))
}

proptest! {
    #[test]
    fn a_chain_gives_the_bits_of_its_plans(
        (batch, input) in (1..3usize, [3..12usize, 3..56usize]),
        [in_channels, channels, out_channels] in [1..4usize, 1..20usize, 1..10usize],
        first_window in select(vec![Window::UNIT, Window::new(3, 2, 1)]),
        window in [windows(1..4usize), windows(1..4usize)],
        links in select(vec![0..3, 0..2, 1..3]),
        isa in select(Isa::all()),
        activation in select(vec![Activation::RELU, Activation::HardSwish]),
    ) {
        let expand = Geometry { batch, input, ..square(0, [in_channels, channels], first_window) };
        let Some(plans) = block(expand, window, out_channels, isa, 3) else { return Ok(()) };
        let plans: Vec<_> = plans[links].iter().collect();
        let random = |which: usize| plans.iter().map(|plan| values(lens(plan.geometry())[which], 5, -1.0)).collect::<Vec<_>>();
        let (input, filters, residuals) = (random(0).remove(0), random(1), random(2));
        let filters: Vec<_> = plans.iter().zip(&filters).map(|(plan, filter)| pack(plan, filter)).collect();
        let stages: Vec<_> = (0..plans.len()).map(|index| {
            let bias = &residuals[index][..plans[index].geometry().out_channels];
            (&filters[index], Epilogue::new(Some(bias), Some(&residuals[index]), activation))
        }).collect();
        let expected = plans.iter().zip(&stages).fold(input.clone(), |input, (plan, &(filter, epilogue))| {
            run(plan, Pool::serial(), &input, filter, epilogue)
        });

        let chain = ChainPlan::new(&plans).unwrap();
        let mut scratch = vec![f32::NAN; chain.scratch_len()];
        for pool in [Pool::serial(), &THREE_THREADS] {
            // Rows that a run on another input left in the scratch must not be trusted.
            let mut found = vec![f32::NAN; expected.len()];
            chain.run(pool, &vec![9.0; input.len()], &stages, &mut found, &mut scratch).unwrap();
            chain.run(pool, &input, &stages, &mut found, &mut scratch).unwrap();
            prop_assert!(bits(&found) == bits(&expected), "{}", chain.kernel_name());
        }
    }
}

#[test]
fn only_large_images_are_worth_chaining_and_only_plans_that_fit_together_can_be() {
    let mobile =
        |size| block(square(size, [24, 144], Window::UNIT), [Window::new(3, 1, 1); 2], 24, Isa::best(), 2).unwrap();
    let (large, small) = (mobile(56), mobile(7));
    assert!(ChainPlan::new(&large.each_ref()).unwrap().is_worthwhile());
    assert!(!ChainPlan::new(&small.each_ref()).unwrap().is_worthwhile());
    for plans in [&[][..], &[&large[1]], &[&large[0], &small[1]], &[&large[0], &large[2]]] {
        assert!(matches!(ChainPlan::new(plans), Err(Error::Chain(_))));
    }
}
