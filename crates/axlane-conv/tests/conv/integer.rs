use axlane_contract::{ByteType, IntOutput};
use axlane_conv::{
    Algorithm, Geometry, IntConvPlan, IntFilter, IntImages, PackedIntFilter, PoolingGeometry, PoolingPlan, Reduction,
    Window, Winograd,
};
use axlane_simd::Isa;
use axlane_threads::Pool;
use proptest::{prelude::*, sample::select};

use crate::support::*;

/// Bytes of the whole range, near the middle, or at the extremes, as they would be unsigned.
fn bytes(len: usize, seed: u64, spread: u8, element: ByteType) -> Vec<u8> {
    let byte = |x: f32| [x * 256.0, 112.0 + x * 32.0, x.round() * 255.0][usize::from(spread)] as u8;
    values(len, seed, 0.0).into_iter().map(|x| byte(x) ^ element.flip()).collect()
}

/// Where each tap of each output pixel falls, if inside the image.
fn taps(batch: usize, input: [usize; 2], output: [usize; 2], window: [Window; 2]) -> Vec<Vec<Option<usize>>> {
    let place = |axis: usize, at: usize, tap: usize| {
        (at * window[axis].stride + tap * window[axis].dilation)
            .checked_sub(window[axis].pads[0])
            .filter(|&at| at < input[axis])
    };
    let pixel = |number: usize| {
        let (image, y, x) = (number / output[1] / output[0], number / output[1] % output[0], number % output[1]);
        let tap = |tap| {
            Some(
                (image * input[0] + place(0, y, tap / window[1].size)?) * input[1] + place(1, x, tap % window[1].size)?,
            )
        };
        (0..window[0].size * window[1].size).map(tap).collect()
    };
    (0..batch * output[0] * output[1]).map(pixel).collect()
}

fn reference(g: &Geometry, images: IntImages, filter: IntFilter) -> Vec<i32> {
    let centred =
        |byte: u8, zero: u8, element: ByteType| i32::from(byte ^ element.flip()) - i32::from(zero ^ element.flip());
    let (inputs, outputs, mut sums) = (g.in_channels / g.groups, g.out_channels / g.groups, Vec::new());
    for taps in taps(g.batch, g.input, g.output().unwrap(), g.window) {
        for out in 0..g.out_channels {
            let (zero, mut sum) = (filter.zero_points[out % filter.zero_points.len()], 0);
            for (tap, pixel) in taps.iter().enumerate().filter_map(|(tap, pixel)| Some((tap, (*pixel)?))) {
                for channel in 0..inputs {
                    let value = images.bytes[pixel * g.in_channels + out / outputs * inputs + channel];
                    let weight = filter.bytes[(out * inputs + channel) * taps.len() + tap];
                    sum += centred(value, images.zero_point, images.element) * centred(weight, zero, filter.element);
                }
            }
            sums.push(sum);
        }
    }
    sums
}

/// Gives the algorithms that were tried.
#[track_caller]
fn assert_exact(g: &Geometry, isa: Isa, images: IntImages, filter: IntFilter) -> Vec<Algorithm> {
    let (expected, algorithms) =
        (reference(g, images, filter), Algorithm::integer_candidates(g, isa, Winograd::On).unwrap());
    for &algorithm in &algorithms {
        for pool in [Pool::serial(), &THREE_THREADS] {
            let packed = PackedIntFilter::new(g, algorithm, isa, filter, pool).unwrap();
            let plan = IntConvPlan::new(g, &packed, pool.threads()).unwrap();
            let (mut sums, mut scratch) = (vec![7; expected.len()], vec![f32::NAN; plan.scratch_len() + 1]);
            plan.run(pool, images, &packed, IntOutput::I32(&mut sums), &mut scratch[1..]).unwrap();
            assert!(sums == expected, "{} on {} threads is wrong for {g:?}", plan.kernel_name(), pool.threads());
        }
    }
    algorithms
}

fn geometry() -> impl Strategy<Value = Geometry> {
    let any_windows = [windows(1..5usize), windows(1..5usize)];
    let three_by_three =
        [0; 2].map(|_| [0..3usize, 0..3usize].prop_map(|pads| Window { pads, ..Window::new(3, 1, 0) }));
    let channels = || select(&[0usize, 1, 3, 4, 15, 16, 17, 32, 33, 70]);
    let kinds = prop_oneof![
        2 => ((Just(1), channels(), channels()), any_windows.clone()),
        1 => ((Just(1), channels(), channels()), Just([Window::UNIT; 2])),
        3 => ((Just(1), channels(), channels()), three_by_three),
        1 => ((2..4usize, 2..6usize, select(&[1usize, 4, 17])), any_windows.clone()),
        2 => ((2..10usize, select(&[2usize, 4, 8, 16])).prop_map(|(groups, width)| (groups, width, width)), any_windows.clone()),
        3 => ((select(&[2usize, 15, 32, 33, 70]), Just(1), select(&[1usize, 1, 1, 3])), any_windows),
    ];
    let sizes =
        prop_oneof![5 => [0..9usize, 0..9usize], 1 => [1..4usize, 60..140usize], 1 => [12..20usize, 12..20usize]];
    let whole = |(batch, input, ((groups, inputs, outputs), window))| {
        Some(Geometry { batch, input, in_channels: groups * inputs, out_channels: groups * outputs, groups, window })
            .filter(|g| g.output().is_ok())
    };
    (select(&[0, 1, 1, 1, 2]), sizes, kinds).prop_filter_map("the window must fit", whole)
}

fn byte_type() -> impl Strategy<Value = ByteType> {
    select(&[ByteType::U8, ByteType::I8])
}

proptest! {
    #[test]
    fn every_algorithm_is_exact(
        (g, isa) in (geometry(), select(Isa::all())),
        (elements, spreads) in ([byte_type(), byte_type()], [0..3u8, 0..3u8]),
        (zero_point, is_per_filter, seed) in any::<(u8, bool, u64)>(),
    ) {
        let [input, weights] = [0, 1].map(|side| bytes(lens(&g)[side], seed ^ side as u64, spreads[side], elements[side]));
        let zero_points = bytes(if is_per_filter { g.out_channels } else { 1 }, seed, spreads[1], elements[1]);
        let filter = IntFilter { bytes: &weights, element: elements[1], zero_points: &zero_points };
        assert_exact(&g, isa, IntImages { bytes: &input, element: elements[0], zero_point }, filter);
    }

    #[test]
    fn a_pool_of_bytes_takes_the_largest((g, isa, element) in (geometry(), select(Isa::all()), byte_type())) {
        let Geometry { batch, input, in_channels: channels, window, .. } = g;
        let (output, values, flip) = (g.output().unwrap(), bytes(lens(&g)[0], 1, 0, element), element.flip());
        let largest = |taps: &[Option<usize>], channel: usize| {
            taps.iter().flatten().map(|pixel| values[pixel * channels + channel] ^ flip).max().unwrap_or(0) ^ flip
        };
        let taps = taps(batch, input, output, window);
        let expected: Vec<_> = (0..taps.len() * channels).map(|at| largest(&taps[at / channels], at % channels)).collect();
        let plan = PoolingPlan::new(&PoolingGeometry { batch, input, output, channels, window }, Reduction::Max, isa);
        let mut found = vec![9; expected.len()];
        plan.unwrap().run_bytes(&THREE_THREADS, element, &values, &mut found).unwrap();
        prop_assert!(found == expected);
    }
}

#[test]
fn the_largest_sums_are_exact_up_to_each_algorithms_limit() {
    let plain = |channels| square(4, [channels, 2], Window::new(3, 1, 1));
    let depthwise =
        |taps| Geometry { groups: 2, input: [1, 260], window: [Window::UNIT, Window::new(taps, 1, 0)], ..plain(2) };
    let cases = [(plain(917), Algorithm::Winograd23, true), (plain(918), Algorithm::Winograd23, false)];
    let cases = cases
        .into_iter()
        .chain([(depthwise(258), Algorithm::Depthwise, true), (depthwise(259), Algorithm::Depthwise, false)]);
    for (g, algorithm, applies) in cases {
        for (isa, weight) in Isa::all().into_iter().flat_map(|isa| [(isa, 0), (isa, 255)]) {
            let images = IntImages { bytes: &vec![255; lens(&g)[0]], element: ByteType::U8, zero_point: 0 };
            let filter =
                IntFilter { bytes: &vec![weight; lens(&g)[1]], element: ByteType::U8, zero_points: &[!weight] };
            assert_eq!(assert_exact(&g, isa, images, filter).contains(&algorithm), applies);
        }
    }
}
