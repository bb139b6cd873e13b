use axlane_conv::{PoolingGeometry, PoolingPlan, Reduction, Window, reference};
use axlane_simd::Isa;
use proptest::prelude::*;

use crate::support::{THREE_THREADS, assert_close, values, windows};

const REDUCTIONS: [Reduction; 3] = [Reduction::Max, Reduction::Average, Reduction::AverageWithPadding];

fn check(geometry: &PoolingGeometry, reduction: Reduction, input: &[f32]) -> Vec<f32> {
    let expected = reference::pooling(geometry, reduction, input).unwrap();
    for isa in Isa::all() {
        let plan = PoolingPlan::new(geometry, reduction, isa).unwrap();
        let mut found = vec![7.0; expected.len()];
        plan.run(&THREE_THREADS, input, &mut found).unwrap();
        assert_close(&found, &expected, if reduction == Reduction::Max { 0.0 } else { 1e-6 }, plan.kernel_name());
    }
    expected
}

proptest! {
    #[test]
    fn any_geometry(
        (batch, input, output) in (0..3usize, [0..8usize, 0..8usize], [0..5usize, 0..6usize]),
        channels in prop_oneof![0..20usize, 62..68usize],
        window in [windows(1..4usize), windows(1..5usize)],
        seed in any::<u64>(),
    ) {
        let mut values = values(batch * input[0] * input[1] * channels, seed, -1.0);
        values.iter_mut().filter(|value| **value > 0.98).for_each(|value| *value = f32::NAN);
        for reduction in REDUCTIONS {
            check(&PoolingGeometry { batch, input, output, channels, window }, reduction, &values);
        }
    }
}

#[test]
fn padding_counts_only_when_asked_and_the_overhang_never() {
    let window = [Window::UNIT, Window::new(3, 2, 1)];
    let geometry = PoolingGeometry { batch: 1, input: [1, 4], output: [1, 3], channels: 1, window };
    let found = REDUCTIONS.map(|reduction| check(&geometry, reduction, &[-3.0, -6.0, -9.0, -12.0]));
    assert_eq!(found, [[-3.0, -6.0, -12.0], [-4.5, -9.0, -12.0], [-3.0, -9.0, -6.0]]);
}

#[test]
fn large_poolings_are_shared_among_threads_and_stay_accurate() {
    let window = [Window::new(3, 2, 1); 2];
    let strided = PoolingGeometry { batch: 2, input: [41, 39], output: [21, 20], channels: 24, window };
    for geometry in [strided, PoolingGeometry::global(1, 49, 1027), PoolingGeometry::global(2, 40_000, 3)] {
        let input = values(geometry.batch * geometry.input[0] * geometry.input[1] * geometry.channels, 3, 0.0);
        for reduction in REDUCTIONS {
            check(&geometry, reduction, &input);
        }
    }
}
