use std::sync::LazyLock;

use axlane_conv::{ConvPlan, Epilogue, Filter, Geometry, PackedFilter, Window};
use axlane_threads::Pool;
use proptest::prelude::*;

pub(crate) static THREE_THREADS: LazyLock<Pool> = LazyLock::new(|| Pool::new(3).unwrap());

/// Repeatable values in `low..1`.
pub(crate) fn values(len: usize, seed: u64, low: f32) -> Vec<f32> {
    let mut state = seed;
    let mut next = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        low + (1.0 - low) * (state >> 40) as f32 / (1 << 24) as f32
    };
    (0..len).map(|_| next()).collect()
}

pub(crate) fn square(size: usize, channels: [usize; 2], window: Window) -> Geometry {
    let [in_channels, out_channels] = channels;
    Geometry { batch: 1, input: [size; 2], in_channels, out_channels, groups: 1, window: [window; 2] }
}

/// The lengths of the input, the filter and the output.
pub(crate) fn lens(g: &Geometry) -> [usize; 3] {
    let [height, width] = g.output().unwrap();
    let filter = g.out_channels * g.in_channels / g.groups * g.window[0].size * g.window[1].size;
    [g.batch * g.input[0] * g.input[1] * g.in_channels, filter, g.batch * height * width * g.out_channels]
}

pub(crate) fn windows(sizes: impl Strategy<Value = usize> + 'static) -> BoxedStrategy<Window> {
    let strides = prop_oneof![4 => Just(1usize), 2 => Just(2), 1 => 3..5usize];
    let dilations = prop_oneof![4 => Just(1usize), 1 => 2..4usize];
    (sizes, strides, dilations, [0..4usize, 0..4usize])
        .prop_map(|(size, stride, dilation, pads)| Window { size, stride, dilation, pads })
        .boxed()
}

pub(crate) fn pack(plan: &ConvPlan, filter: &[f32]) -> PackedFilter {
    PackedFilter::new(plan.filter_key(), Filter::new(filter), Pool::serial()).unwrap()
}

/// Runs a plan with NaN in its output, and in scratch that is not aligned.
pub(crate) fn run(plan: &ConvPlan, pool: &Pool, input: &[f32], filter: &PackedFilter, epilogue: Epilogue) -> Vec<f32> {
    let mut output = vec![f32::NAN; lens(plan.geometry())[2]];
    let mut scratch = vec![f32::NAN; plan.scratch_len() + 1];
    plan.run(pool, input, filter, epilogue, &mut output, &mut scratch[1..]).unwrap();
    output
}

pub(crate) fn bits(values: &[f32]) -> Vec<u32> {
    values.iter().map(|value| value.to_bits()).collect()
}

#[track_caller]
pub(crate) fn assert_close(found: &[f32], expected: &[f32], tolerance: f32, what: &str) {
    assert_eq!(found.len(), expected.len(), "{what}");
    for (index, (&found, &expected)) in found.iter().zip(expected).enumerate() {
        let agree = found == expected || (found - expected).abs() <= tolerance || found.is_nan() && expected.is_nan();
        assert!(agree, "{what}: value {index} is {found}, expected {expected}");
    }
}
