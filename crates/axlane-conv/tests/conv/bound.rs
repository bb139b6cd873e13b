//! The bound that docs/internals/kernels.md states, on operands that dense random values do not stand for.

use axlane_conv::{Algorithm, ConvPlan, Epilogue, Filter, Geometry, PackedFilter, Window, reference};
use axlane_simd::Isa;
use axlane_threads::Pool;
use proptest::{prelude::*, sample::select};

use crate::support::{THREE_THREADS, bits, lens, pack, run, square, values};

/// The largest error of an output, over the sum of its terms' magnitudes.
const BOUND: f32 = 1e-4;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Dense,
    Positive,
    Whole,
    /// Positive, with this share of the values left.
    Sparse(f32),
    /// Positive, with one pixel or kernel in twelve scaled by this.
    Spots(f32),
    /// One value in 500 is scaled by this.
    Outliers(f32),
    /// One channel is scaled by this.
    Feature(f32),
    /// Positive in two blocks on the diagonal, and scaled by this off it.
    Blocks(f32),
}

/// Values for `[rows][channels][taps]`, where a spot is `spot` values long.
fn draw(kind: Kind, [rows, channels, taps]: [usize; 3], spot: usize, seed: u64) -> Vec<f32> {
    let len = rows * channels * taps;
    let chances = values(len, !seed, 0.0);
    let value = |(at, value): (usize, f32)| match kind {
        Kind::Positive => value.abs(),
        Kind::Whole => (value * 9.0).round(),
        Kind::Sparse(share) => value.abs() * f32::from(chances[at] < share),
        Kind::Spots(scale) => value.abs() * if chances[at / spot] < 1.0 / 12.0 { scale } else { 1.0 },
        Kind::Outliers(scale) if chances[at] < 0.002 => value * scale,
        Kind::Feature(scale) if at / taps % channels == 1 => value * scale,
        Kind::Blocks(off) => {
            value.abs() * if (2 * at < len) == (2 * (at / taps % channels) < channels) { 1.0 } else { off }
        }
        _ => value,
    };
    values(len, seed, -1.0).into_iter().enumerate().map(value).collect()
}

const INPUTS: [Kind; 15] = [
    Kind::Dense,
    Kind::Positive,
    Kind::Whole,
    Kind::Sparse(0.3),
    Kind::Sparse(0.003),
    Kind::Spots(0.0),
    Kind::Spots(10.0),
    Kind::Spots(1e4),
    Kind::Outliers(100.0),
    Kind::Outliers(1e30),
    Kind::Outliers(-3.4e38),
    Kind::Outliers(f32::INFINITY),
    Kind::Outliers(f32::NAN),
    Kind::Feature(1e9),
    Kind::Blocks(0.0),
];
const FILTERS: [Kind; 11] = [
    Kind::Dense,
    Kind::Dense,
    Kind::Dense,
    Kind::Positive,
    Kind::Positive,
    Kind::Outliers(0.0),
    Kind::Feature(1e-9),
    Kind::Whole,
    Kind::Sparse(0.5),
    Kind::Spots(0.0),
    Kind::Blocks(1e-12),
];

fn geometries() -> impl Strategy<Value = Geometry> {
    let window = (select(&[1usize, 1, 1, 2]), [select(&[1usize, 1, 0, 3]), select(&[1usize, 1, 2])])
        .prop_map(|(dilation, pads)| Window { size: 3, stride: 1, dilation, pads });
    (1..3usize, [4..11usize, 4..11usize], select(&[(1usize, 16usize), (1, 19), (2, 16)]), window).prop_map(
        |(batch, input, (groups, depth), window)| Geometry {
            batch,
            input,
            in_channels: groups * depth,
            out_channels: 16,
            groups,
            window: [window; 2],
        },
    )
}

proptest! {
    #[test]
    fn every_output_is_as_good_as_its_own_terms(
        geometry in geometries(),
        (isa, algorithm) in (select(Isa::all()), select(&[Algorithm::Winograd23, Algorithm::Winograd43])),
        (inputs, filters, seed) in (select(&INPUTS), select(&FILTERS), any::<u64>()),
    ) {
        let channels = geometry.in_channels;
        let input = draw(inputs, [lens(&geometry)[0] / channels, channels, 1], channels, seed);
        let filter = draw(filters, [16, channels / geometry.groups, 9], 9, seed / 2);
        let [serial, parallel] = [Pool::serial(), &THREE_THREADS].map(|pool| {
            let (plan, again) = (ConvPlan::new(&geometry, algorithm, isa, pool.threads()).unwrap(), filter.clone());
            let repack = move |key, pool: &Pool| PackedFilter::new(key, Filter::new(&again), pool);
            let lean = PackedFilter::lean(plan.filter_key(), Filter::new(&filter), pool, repack).unwrap();
            let packed = if pool.threads() == 1 { pack(&plan, &filter) } else { lean };
            let has_structure = matches!(filters, Kind::Whole | Kind::Sparse(_) | Kind::Spots(_) | Kind::Blocks(_));
            // A stray zero may count or not, and blocks that are whole groups are no structure.
            let is_unclear = filters == Kind::Outliers(0.0) || matches!(filters, Kind::Blocks(_)) && geometry.groups > 1;
            assert!(packed.suits_its_algorithm() != has_structure || is_unclear);
            run(&plan, pool, &input, &packed, Epilogue::default())
        });
        prop_assert_eq!(bits(&serial), bits(&parallel));

        let magnitudes = |values: &[f32]| values.iter().map(|value| value.abs()).collect::<Vec<_>>();
        let exact = reference::conv(&geometry, &input, &filter, Epilogue::default()).unwrap();
        let sizes = reference::conv(&geometry, &magnitudes(&input), &magnitudes(&filter), Epilogue::default()).unwrap();
        for (at, ((found, exact), size)) in serial.into_iter().zip(exact).zip(sizes).enumerate() {
            let allowed = if (inputs, filters) == (Kind::Whole, Kind::Whole) { 0.0 } else { BOUND * size };
            let is_close = exact.is_finite() && (found - exact).abs() <= allowed;
            // A plain sum may overflow on its way, too.
            let overflows = size == f32::INFINITY && inputs == Kind::Outliers(-3.4e38);
            let is_same = found == exact || found.is_nan() && exact.is_nan();
            prop_assert!(is_close || is_same || overflows, "output {at} is {found}, not {exact} of {size}");
        }
    }
}

#[test]
fn the_plain_copy_is_made_only_when_a_tile_needs_it() {
    let geometry = square(12, [16, 16], Window::new(3, 1, 1));
    let [input_len, filter_len, _] = lens(&geometry);
    let (mut input, filter) = (values(input_len, 1, -1.0), values(filter_len, 2, -1.0));
    let (plan, again) = (ConvPlan::new(&geometry, Algorithm::Winograd43, Isa::best(), 1).unwrap(), filter.clone());
    let repack = move |key, pool: &Pool| PackedFilter::new(key, Filter::new(&again), pool);
    let packed = PackedFilter::lean(plan.filter_key(), Filter::new(&filter), Pool::serial(), repack).unwrap();
    let (lean, clean) = (packed.size_in_bytes(), run(&plan, Pool::serial(), &input, &packed, Epilogue::default()));
    assert_eq!(packed.size_in_bytes(), lean);

    input[0] = f32::NAN;
    let found = run(&plan, Pool::serial(), &input, &packed, Epilogue::default());
    assert_eq!(packed.size_in_bytes(), lean + lean / 4);
    assert_eq!(found.iter().filter(|value| value.is_nan()).count(), 2 * 2 * 16);
    // The tiles from the second row on never see that pixel.
    assert_eq!(bits(&found[4 * 12 * 16..]), bits(&clean[4 * 12 * 16..]));
}

#[test]
fn long_filters_keep_their_digits() {
    for (taps, channels, groups) in [(300_000, 1, 1), (20_000, 8, 8), (200, 1500, 1), (64 * 256 + 1, 2, 1)] {
        let window = [Window::UNIT, Window::new(taps, 1, 0)];
        let geometry =
            Geometry { batch: 1, input: [1, taps + 8], in_channels: channels, out_channels: groups, groups, window };
        let ([input_len, filter_len, _], terms) = (lens(&geometry), taps * channels / groups);
        for algorithm in Algorithm::candidates(&geometry, Isa::best(), Default::default()).unwrap() {
            let plan = ConvPlan::new(&geometry, algorithm, Isa::best(), 3).unwrap();
            let packed = pack(&plan, &vec![1.0; filter_len]);
            for sum in run(&plan, &THREE_THREADS, &vec![0.1; input_len], &packed, Epilogue::default()) {
                assert!(
                    (f64::from(sum) / (0.1 * terms as f64) - 1.0).abs() < 3e-5,
                    "{algorithm} sums {terms} to {sum}"
                );
            }
        }
    }
}
