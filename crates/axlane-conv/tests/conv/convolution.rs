use axlane_conv::{
    Algorithm, Axis, ConvPlan, Epilogue, Filter, Geometry, PackedFilter, Parallel, Tiling, Window, Winograd, reference,
};
use axlane_simd::{Activation, Isa};
use axlane_threads::Pool;
use proptest::{prelude::*, sample::select};

use crate::support::{THREE_THREADS, assert_close, bits, lens, pack, run, square, values, windows};

#[derive(Clone, Debug)]
struct Extras {
    seed: u64,
    bias: bool,
    residual: bool,
    activation: Activation,
    tiling: Tiling,
}

fn extras() -> impl Strategy<Value = Extras> {
    let activations = select(vec![
        Activation::Identity,
        Activation::RELU,
        Activation::Clamp { low: -1.0, high: 0.5 },
        Activation::Silu,
    ]);
    let loops =
        (select(vec![Axis::Pixels, Axis::Channels]), select(vec![Parallel::None, Parallel::Outer, Parallel::Both]));
    (any::<(u64, bool, bool)>(), activations, 1..40usize, 1..80usize, loops).prop_map(
        |((seed, bias, residual), activation, pixels, channels, (outer, parallel))| Extras {
            seed,
            bias,
            residual,
            activation,
            tiling: Tiling::new(pixels, channels, outer, parallel),
        },
    )
}

/// `channels` gives the groups, and the inputs and outputs of each.
fn geometries(
    input: impl Strategy<Value = [usize; 2]>,
    channels: impl Strategy<Value = (usize, usize, usize)>,
    window: impl Strategy<Value = [Window; 2]>,
) -> impl Strategy<Value = Geometry> {
    (prop_oneof![1 => Just(0), 12 => Just(1), 4 => Just(2)], input, channels, window).prop_map(
        |(batch, input, (groups, inputs, outputs), window)| {
            // Just large enough for an empty output, at least.
            let least = |w: Window| ((w.size - 1) * w.dilation + 1).saturating_sub(w.pads[0] + w.pads[1] + w.stride);
            let input = [0, 1].map(|axis| input[axis] + least(window[axis]));
            Geometry { batch, input, in_channels: groups * inputs, out_channels: groups * outputs, groups, window }
        },
    )
}

/// Checks each algorithm at each level against the reference, and that threads and tiling change no bit.
fn check(geometry: &Geometry, extras: &Extras, wanted: impl Fn(Algorithm) -> bool) {
    let ([input_len, filter_len, output_len], seed) = (lens(geometry), extras.seed);
    let (input, filter) = (values(input_len, seed, -1.0), values(filter_len, seed ^ 1, -1.0));
    let (bias, scale) = (values(geometry.out_channels, seed ^ 2, -1.0), values(geometry.out_channels, seed ^ 3, -1.0));
    let residual = values(output_len, seed ^ 4, -1.0);
    let epilogue = Epilogue::new(extras.bias.then_some(&bias), extras.residual.then_some(&residual), extras.activation);
    let depth = filter_len / geometry.out_channels.max(1);
    let scaled: Vec<_> = filter.iter().enumerate().map(|(index, weight)| weight * scale[index / depth]).collect();
    let expected = reference::conv(geometry, &input, &scaled, epilogue).unwrap();
    let unaligned: Vec<_> = [0].into_iter().chain(filter.iter().flat_map(|weight| weight.to_le_bytes())).collect();
    let filter = Filter::from_le_bytes(&unaligned[1..]).scaled(&scale);

    for isa in Isa::all() {
        for algorithm in Algorithm::candidates(geometry, isa, Winograd::On).unwrap().into_iter().filter(|&a| wanted(a))
        {
            let plan = ConvPlan::new(geometry, algorithm, isa, 3).unwrap();
            let name = plan.kernel_name().to_owned();
            let packed = PackedFilter::new(plan.filter_key(), filter, &THREE_THREADS).unwrap();
            let found = run(&plan, &THREE_THREADS, &input, &packed, epilogue);
            let unit = if algorithm == Algorithm::Winograd43 { 1e-5 } else { 2e-6 };
            assert_close(&found, &expected, unit * (depth as f32 + 2.0).sqrt(), &name);

            let pool = if seed % 4 == 0 { &THREE_THREADS } else { Pool::serial() };
            let retiled = run(&plan.with_tiling(extras.tiling).unwrap(), pool, &input, &packed, epilogue);
            assert!(bits(&retiled) == bits(&found), "{name} changes with the tiling");
        }
    }
}

fn unit_stride(window: Window) -> Window {
    Window { stride: 1, ..window }
}

proptest! {
    #[test]
    fn any_geometry(
        geometry in geometries(
            [0..6usize, 0..10usize],
            (1..4usize, 0..6usize, prop_oneof![0..19usize, 63..67usize]),
            [windows(1..4usize), windows(1..6usize)],
        ),
        extras in extras(),
    ) {
        check(&geometry, &extras, |_| true);
    }

    #[test]
    fn pointwise(
        geometry in geometries(
            [1..5usize, 1..16usize],
            (1..3usize, 1..20usize, 1..70usize),
            prop_oneof![Just([Window::UNIT; 2]), [1..4usize, 1..4usize].prop_map(|s| s.map(|s| Window::new(1, s, 0)))],
        ),
        extras in extras(),
    ) {
        check(&geometry, &extras, |algorithm| algorithm == Algorithm::Pointwise);
    }

    #[test]
    fn depthwise(
        geometry in geometries(
            [0..4usize, 0..40usize],
            (1..36usize, Just(1), Just(1)),
            [windows(1..4usize), windows(select(vec![1, 2, 3, 3, 5, 5, 7, 9]))],
        ),
        extras in extras(),
    ) {
        check(&geometry, &extras, |algorithm| algorithm == Algorithm::Depthwise);
    }

    #[test]
    fn grouped(
        geometry in geometries(
            [0..3usize, 0..24usize],
            (2..8usize, 1..5usize, select(vec![1, 2, 4, 4, 8, 16, 32])),
            (windows(1..4usize), 1..3usize, [0..4usize, 0..4usize])
                .prop_map(|(rows, stride, pads)| [rows, Window { pads, ..Window::new(3, stride, 0) }]),
        ),
        extras in extras(),
    ) {
        check(&geometry, &extras, |algorithm| algorithm == Algorithm::Grouped);
    }

    #[test]
    fn winograd(
        geometry in geometries(
            [0..5usize, 0..6usize],
            prop_oneof![(Just(1), 16..19usize, prop_oneof![16..20usize, 31..34usize]), (4..6usize, 4..6usize, 4..7usize), (Just(2), Just(8), 15..18usize)],
            [windows(Just(3)), windows(Just(3))].prop_map(|window| window.map(unit_stride)),
        ),
        extras in extras(),
    ) {
        check(&geometry, &extras, Algorithm::is_winograd);
    }
}

#[test]
fn sums_that_take_several_slabs_and_wide_outputs() {
    let line = |taps| [Window::UNIT, Window::new(taps, 1, 2)];
    let geometries = [
        square(3, [1200, 70], Window::UNIT),
        square(3, [600, 17], Window::new(3, 2, 1)),
        square(5, [130, 131], Window::new(3, 1, 1)),
        square(32, [3, 70], Window::new(16, 16, 0)),
        square(30, [3, 20], Window::new(7, 2, 3)),
        square(12, [2, 5], Window::new(9, 1, 2)),
        Geometry { groups: 2, ..square(4, [160, 256], Window::new(3, 1, 1)) },
        Geometry { input: [1, 3000], window: line(5), ..square(0, [4, 9], Window::UNIT) },
        Geometry { input: [1, 3000], window: line(31), groups: 16, ..square(0, [16, 16], Window::UNIT) },
    ];
    for (geometry, activation) in geometries.iter().zip([Activation::RELU, Activation::Silu].into_iter().cycle()) {
        let tiling = Tiling::new(7, 16, Axis::Channels, Parallel::Both);
        check(geometry, &Extras { seed: 4, bias: true, residual: true, activation, tiling }, |_| true);
    }
}

#[test]
fn the_reference_gives_a_result_worked_by_hand() {
    let window = [Window::new(2, 1, 0), Window { size: 2, stride: 2, dilation: 2, pads: [1, 1] }];
    let geometry = Geometry { batch: 1, input: [2, 3], in_channels: 2, out_channels: 2, groups: 2, window };
    let input = [1.0, -1.0, 2.0, -2.0, 3.0, -3.0, 4.0, -4.0, 5.0, -5.0, 6.0, -6.0];
    let filter = [1.0, 10.0, 100.0, 1000.0, 0.0, 1.0, 2.0, 0.0];
    let epilogue = Epilogue::new(Some(&[0.5, 0.0]), Some(&[0.0, 0.0, 0.25, 1.0]), Activation::Identity);
    assert_eq!(reference::conv(&geometry, &input, &filter, epilogue).unwrap(), [5020.5, -2.0, 502.75, -9.0]);
}

#[test]
fn a_nan_reaches_only_its_own_group_and_window_without_winograd() {
    for (groups, channels) in [(1, 3), (8, 32), (20, 20), (10, 20)] {
        let geometry = Geometry { groups, ..square(9, [channels, 40 / groups * groups], Window::new(3, 1, 1)) };
        let [input_len, filter_len, _] = lens(&geometry);
        let (mut input, filter) = (values(input_len, 1, -1.0), values(filter_len, 2, -1.0));
        input[input_len / 2] = f32::NAN;
        let epilogue = Epilogue::new(None, None, Activation::RELU);
        let expected = reference::conv(&geometry, &input, &filter, epilogue).unwrap();
        assert_eq!(expected.iter().filter(|value| value.is_nan()).count(), 9 * (40 / groups));
        for isa in Isa::all() {
            for algorithm in Algorithm::candidates(&geometry, isa, Winograd::Off).unwrap() {
                let plan = ConvPlan::new(&geometry, algorithm, isa, 1).unwrap();
                let found = run(&plan, Pool::serial(), &input, &pack(&plan, &filter), epilogue);
                assert_close(&found, &expected, 1e-5, plan.kernel_name());
            }
        }
    }
}
