//! Schedules and the runtime's convolutions describe, and compute, the same thing.

use axlane_conv::{Algorithm, Axis, ConvPlan, Epilogue, Filter, Geometry, PackedFilter, Parallel, Tiling, Window};
use axlane_schedule::{Schedule, conv};
use axlane_simd::{Activation, Isa};
use axlane_threads::Pool;
use proptest::prelude::*;
use proptest::sample::select;

use crate::random::{inputs, run, slices};

proptest! {
    #[test]
    fn a_tiling_lowers_to_the_direct_convolution_bit_for_bit(
        (batch, input) in (1..3usize, [7..10usize, 7..10usize]),
        (groups, group_inputs, group_outputs) in (1..3usize, 1..4usize, select(&[1, 3, 16, 20])),
        (size, stride, dilation) in (1..4usize, 1..3usize, 1..3usize),
        (pixels, channels) in (1..40usize, 1..40usize),
        outer in select(&[Axis::Pixels, Axis::Channels]),
        parallel in select(&[Parallel::None, Parallel::Outer, Parallel::Both]),
        isa in select(Isa::all()),
    ) {
        let (in_channels, out_channels) = (groups * group_inputs, groups * group_outputs);
        let window = [Window { size, stride, dilation, pads: [0; 2] }; 2];
        let geometry = Geometry { batch, input, in_channels, out_channels, groups, window };
        let plan = ConvPlan::new(&geometry, Algorithm::Direct, isa, 1).unwrap();
        let plan = plan.with_tiling(Tiling::new(pixels, channels, outer, parallel)).unwrap();
        let compute = conv::declare(&geometry).unwrap();
        let nest = conv::schedule(&geometry, plan.tiling(), isa).lower(&compute, isa).unwrap();
        // One output channel cannot be told from one more axis of pixels.
        if out_channels > 1 {
            prop_assert_eq!(conv::tiling(&nest).unwrap(), plan.tiling());
        }

        let (inputs, taps) = (inputs(&compute), size * size);
        let hwio = |i: usize| (i % taps * group_inputs + i / taps % group_inputs) * out_channels + i / taps / group_inputs;
        let oihw: Vec<_> = (0..inputs[1].len()).map(|i| inputs[1][hwio(i)]).collect();
        let filter = PackedFilter::new(plan.filter_key(), Filter::new(&oihw), Pool::serial()).unwrap();
        let (mut expected, mut scratch) = (vec![0.0; compute.output_len()], vec![0.0; plan.scratch_len()]);
        let epilogue = Epilogue::new(None, None, Activation::Identity);
        plan.run(Pool::serial(), &inputs[0], &filter, epilogue, &mut expected, &mut scratch).unwrap();
        prop_assert!(run(&nest, Pool::serial(), &slices(&inputs)) == expected, "{nest}");
    }
}

#[test]
fn a_users_outer_loops_become_a_tiling() {
    let window = [Window::new(3, 1, 1); 2];
    let layer = Geometry { batch: 1, input: [8, 10], in_channels: 4, out_channels: 32, groups: 1, window };
    let compute = conv::declare(&layer).unwrap();
    let tiling = |schedule: Schedule| conv::tiling(&schedule.lower(&compute, Isa::SCALAR).unwrap());
    let rows = Schedule::new().split("y", 2).reorder(&["y.outer", "n"]).parallel("y.outer");
    assert_eq!(tiling(rows).unwrap(), Tiling::new(20, 32, Axis::Pixels, Parallel::Outer));
    let columns = tiling(Schedule::new().reorder(&["x", "n", "y"])).unwrap_err().to_string();
    assert!(columns.contains("`x`: the outermost loop must be over blocks"), "{columns}");
    assert!(tiling(Schedule::new().parallel("y")).unwrap_err().to_string().contains("`y`: it is parallel"));
}
