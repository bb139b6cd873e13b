use axlane_conv::{
    Algorithm, Axis, ConvPlan, Epilogue, Error, Filter, Geometry, PackedFilter, Parallel, Tiling, Window, Winograd,
};
use axlane_simd::{Activation, Isa};
use axlane_threads::Pool;
use proptest::{prelude::*, sample::select};

use crate::support::{pack, square};

const SAME: Window = Window::new(3, 1, 1);

#[test]
fn bad_geometries_are_named() {
    let good = square(4, [4, 6], SAME);
    let cases = [
        (Geometry { groups: 0, ..good }, "the number of groups must be at least 1"),
        (Geometry { groups: 4, ..good }, "4 groups do not divide 4 input and 6 output channels evenly"),
        (Geometry { window: [SAME, Window::new(3, 0, 0)], ..good }, "the stride must be at least 1"),
        (
            Geometry { window: [SAME, Window::new(9, 1, 1)], ..good },
            "a window that spans 9 values does not fit the padded width of 6",
        ),
        (Geometry { batch: usize::MAX, ..good }, "the input is too large"),
    ];
    for (geometry, message) in cases {
        assert_eq!(ConvPlan::new(&geometry, Algorithm::Direct, Isa::best(), 1).unwrap_err().to_string(), message);
    }
    let error = ConvPlan::new(&good, Algorithm::Pointwise, Isa::best(), 1).unwrap_err();
    assert_eq!(error.to_string(), "the pointwise algorithm needs a 1x1 filter without padding");
}

#[test]
fn operands_of_the_wrong_size_are_refused() {
    let (pool, geometry) = (Pool::serial(), square(2, [1, 2], SAME));
    let plan = ConvPlan::new(&geometry, Algorithm::Stem, Isa::best(), 1).unwrap();
    let (filter, zeros) = (pack(&plan, &[0.0; 18]), [0.0; 32]);
    let attempt = |[input, bias, residual, output, scratch]: [usize; 5], filter| {
        let epilogue = Epilogue::new(Some(&zeros[..bias]), Some(&zeros[..residual]), Activation::Identity);
        plan.run(pool, &zeros[..input], filter, epilogue, &mut vec![0.0; output], &mut vec![0.0; scratch])
    };
    let good = [4, 2, 8, 8, plan.scratch_len()];
    assert_eq!(attempt(good, &filter), Ok(()));
    for (index, slice) in ["input", "bias", "residual", "output", "scratch"].into_iter().enumerate() {
        let mut lens = good;
        lens[index] -= 1;
        assert_eq!(attempt(lens, &filter), Err(Error::Length { slice, expected: good[index], found: lens[index] }));
    }
    let other = pack(&ConvPlan::new(&geometry, Algorithm::Direct, Isa::best(), 1).unwrap(), &[0.0; 18]);
    assert_eq!(attempt(good, &other), Err(Error::FilterMismatch));
    for filter in [Filter::new(&zeros[..17]), Filter::from_le_bytes(&[0; 73]), Filter::new(&zeros[..18]).scaled(&[1.0])]
    {
        assert!(matches!(PackedFilter::new(plan.filter_key(), filter, pool), Err(Error::Length { .. })));
    }
}

#[test]
fn the_cost_model_weighs_multiplications_against_cold_weights() {
    let isa = Isa::best();
    let choose = |geometry, winograd| Algorithm::choose(&geometry, isa, winograd).unwrap();
    assert_eq!(choose(square(56, [64, 64], SAME), Winograd::On), Algorithm::Winograd43);
    assert_eq!(choose(square(56, [64, 64], SAME), Winograd::Off), Algorithm::Direct);
    // With four lanes the multiplications still outweigh reading the larger filter.
    if isa.level() == axlane_simd::Level::Avx2 {
        assert_eq!(choose(square(7, [512, 512], SAME), Winograd::On), Algorithm::Winograd23);
    }
    assert_ne!(choose(square(4, [512, 512], SAME), Winograd::On), Algorithm::Winograd43);
    assert_eq!(choose(Geometry { batch: 32, ..square(7, [512, 512], SAME) }, Winograd::On), Algorithm::Winograd43);
    assert_eq!(choose(square(224, [3, 64], Window::new(7, 2, 3)), Winograd::On), Algorithm::Stem);
    assert_eq!(choose(square(56, [64, 128], Window::new(1, 2, 0)), Winograd::On), Algorithm::Pointwise);
    assert_eq!(choose(Geometry { groups: 96, ..square(56, [96, 96], SAME) }, Winograd::On), Algorithm::Depthwise);
}

#[test]
fn a_filter_key_ignores_the_batch_the_image_and_the_threads() {
    let key =
        |geometry, threads| ConvPlan::new(&geometry, Algorithm::Winograd43, Isa::best(), threads).unwrap().filter_key();
    assert_eq!(key(square(9, [16, 32], SAME), 1), key(Geometry { batch: 5, ..square(70, [16, 32], SAME) }, 8));
    assert_ne!(key(square(9, [16, 32], SAME), 1), key(square(9, [32, 16], SAME), 1));
}

#[test]
fn choices_keep_their_stored_spelling() {
    let stored = r#"["winograd43",{"pixels":18,"channels":64,"outer":"pixels","parallel":"outer"}]"#;
    let choice = (Algorithm::Winograd43, Tiling::new(18, 64, Axis::Pixels, Parallel::Outer));
    assert_eq!(serde_json::to_string(&choice).unwrap(), stored);
    assert_eq!(serde_json::from_str::<(Algorithm, Tiling)>(stored).unwrap(), choice);
}

fn sizes() -> impl Strategy<Value = usize> {
    prop_oneof![12 => select(vec![1, 1, 1, 3, 16]), 1 => select(vec![0, 1 << 20, 1 << 40, 1 << 55, usize::MAX])]
}

fn wild_windows() -> impl Strategy<Value = Window> {
    (sizes(), sizes(), sizes(), [sizes(), sizes()]).prop_map(|(size, stride, dilation, pads)| Window {
        size,
        stride,
        dilation,
        pads,
    })
}

proptest! {
    #[test]
    fn planning_any_sizes_gives_an_error_or_usable_candidates(
        [batch, height, width, in_channels, out_channels, groups, threads] in [sizes(), sizes(), sizes(), sizes(), sizes(), sizes(), sizes()],
        window in [wild_windows(), wild_windows()],
    ) {
        let geometry = Geometry { batch, input: [height, width], in_channels, out_channels, groups, window };
        let algorithms = Algorithm::candidates(&geometry, Isa::best(), Winograd::On).unwrap_or_default();
        prop_assert_eq!(algorithms.contains(&Algorithm::Direct), geometry.output().is_ok());
        for plan in algorithms.into_iter().filter_map(|a| ConvPlan::new(&geometry, a, Isa::best(), threads).ok()) {
            let tilings = plan.tiling_candidates();
            prop_assert_eq!(tilings[0], plan.tiling());
            for tiling in tilings {
                prop_assert_eq!(plan.clone().with_tiling(tiling).unwrap().tiling(), tiling);
            }
        }
    }
}
