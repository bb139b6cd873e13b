use axlane_simd::Isa;
use proptest::prelude::*;

use super::{Noise, THREADS, extent_of, offsets, shape};
use crate::{Error, Placement, StridedCopy};

/// An offset, and strides.
type Layout = (usize, Vec<isize>);

fn random_layout(noise: &mut Noise, shape: &[usize], may_broadcast: bool) -> Layout {
    let mut offset = noise.below(3);
    let mut strides: Vec<_> = noise.strides(shape, may_broadcast).into_iter().map(|stride| stride as isize).collect();
    for (stride, size) in strides.iter_mut().zip(shape).filter(|_| noise.below(8) == 0) {
        offset += size.saturating_sub(1) * *stride as usize;
        *stride = -*stride;
    }
    (offset, strides)
}

fn check(size: usize, shape: &[usize], from: &Layout, to: &Layout, noise: &mut Noise) {
    let [sources, targets] = [from, to].map(|(start, strides)| {
        offsets(shape, bytemuck::cast_slice(strides)).iter().map(|at| at.wrapping_add(*start)).collect::<Vec<_>>()
    });
    let source = &noise.bytes(extent_of(&sources) * size + 1)[1..];
    let stale = noise.bytes(extent_of(&targets) * size + 64);
    let mut expected = stale.clone();
    for (from, to) in sources.iter().zip(&targets) {
        expected[to * size..][..size].copy_from_slice(&source[from * size..][..size]);
    }
    for isa in Isa::all() {
        let plan = StridedCopy::new(size, shape, Placement::new(from.0, &from.1), Placement::new(to.0, &to.1), isa);
        let mut target = stale.clone();
        plan.unwrap().run(source, &mut target, &THREADS);
        assert!(target == expected, "{isa}: {size} bytes, {shape:?} from {from:?} to {to:?}");
    }
}

proptest! {
    #[test]
    fn any_layouts(size in prop::sample::select(&[1usize, 2, 4, 8][..]), shape in shape(), seed: u64) {
        let noise = &mut Noise(seed);
        let (from, to) = (random_layout(noise, &shape, true), random_layout(noise, &shape, false));
        check(size, &shape, &from, &to, noise);
    }
}

#[test]
fn channels_move_first_and_last() {
    for size in [1, 2, 4, 8] {
        for (channels, pixels) in [(2, 37), (3, 700), (4, 9), (7, 65), (8, 8), (17, 33), (64, 49)] {
            let first = (0, vec![channels * pixels, pixels, 1]);
            let last = (0, vec![channels * pixels, 1, channels]);
            let shape = [2, channels as usize, pixels as usize];
            check(size, &shape, &first, &last, &mut Noise(1));
            check(size, &shape, &last, &first, &mut Noise(2));
        }
    }
}

#[test]
fn bad_layouts_are_refused() {
    let error = |size, from: &[isize], to: &[isize]| {
        StridedCopy::new(size, &[2, 3], Placement::new(1, from), Placement::new(0, to), Isa::SCALAR).unwrap_err()
    };
    assert_eq!(error(3, &[3, 1], &[3, 1]), Error::ElementSize(3));
    assert_eq!(error(4, &[1], &[3, 1]), Error::StrideCount { rank: 2, strides: 1 });
    assert_eq!(error(4, &[3, -1], &[3, 1]), Error::BeforeStart(1));
    assert_eq!(error(4, &[isize::MIN, 1], &[3, 1]), Error::TooLarge(vec![2, 3]));
    assert!(matches!(error(4, &[3, 1], &[2, 1]), Error::Overlap { .. }));
    assert!(matches!(error(4, &[3, 1], &[0, 1]), Error::Overlap { .. }));
}

#[test]
#[should_panic = "planned for a source of 24 bytes"]
fn a_short_source_panics() {
    let dense = Placement::new(0, &[1]);
    StridedCopy::new(4, &[6], dense, dense, Isa::SCALAR).unwrap().run(&[0; 23], &mut [0; 24], &THREADS);
}
