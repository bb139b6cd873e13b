//! Every kernel against a plain reference, at every level.
//!
//! These are unit tests because test builds shrink the thresholds: small cases then use threads, tiles and streaming.

mod abs;
mod backward;
mod convert;
mod copy;
mod descent;
mod map;
mod reduce;
mod rows;

use axlane_threads::Pool;
use once_cell::sync::Lazy;
use proptest::prelude::*;

/// What outputs hold before a run.
const STALE: f32 = -7777.0;

static THREADS: Lazy<Pool> = Lazy::new(|| Pool::new(3).unwrap());

/// Runs on one thread and on several, checks that the bits agree, and gives the output.
fn run_on_pools(len: usize, run: impl Fn(&mut [f32], &Pool)) -> Vec<f32> {
    let [serial, parallel] = [Pool::serial(), &THREADS].map(|pool| {
        let mut output = vec![STALE; len];
        run(&mut output, pool);
        output
    });
    assert_eq!(bytemuck::cast_slice::<f32, u32>(&serial), bytemuck::cast_slice::<f32, u32>(&parallel));
    serial
}

/// Test data from a seed, which is far quicker than drawing each value from a strategy.
struct Noise(u64);

impl Noise {
    fn bits(&mut self) -> u32 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 32) as u32
    }

    fn below(&mut self, limit: usize) -> usize {
        self.bits() as usize % limit
    }

    /// Values between `-scale` and `scale`.
    fn floats(&mut self, len: usize, scale: f32) -> Vec<f32> {
        (0..len).map(|_| self.bits() as i32 as f32 / i32::MAX as f32 * scale).collect()
    }

    fn bytes(&mut self, len: usize) -> Vec<u8> {
        (0..len).map(|_| self.bits() as u8).collect()
    }

    /// Strides for `shape`: often dense, sometimes permuted, padded or broadcast.
    fn strides(&mut self, shape: &[usize], may_broadcast: bool) -> Vec<usize> {
        let mut order: Vec<_> = (0..shape.len()).rev().collect();
        if self.below(3) == 0 {
            (1..order.len()).for_each(|at| order.swap(at, self.below(at + 1)));
        }
        let (mut strides, mut stride) = (vec![0; shape.len()], if self.below(8) == 0 { 2 } else { 1 });
        for axis in order {
            if !may_broadcast || self.below(4) > 0 {
                strides[axis] = stride;
                stride = stride * shape[axis].max(1) + usize::from(self.below(6) == 0);
            }
        }
        strides
    }
}

/// A size near the edge of a vector, a block or a tile.
fn size() -> impl Strategy<Value = usize> {
    let edge =
        (prop::sample::select(&[4usize, 8, 16, 32, 64, 128][..]), 0..3usize).prop_map(|(edge, up)| edge + up - 1);
    prop_oneof![8 => 1..5usize, 6 => edge, 2 => 1..600usize, 1 => 0..2usize]
}

fn shape() -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(size(), 0..5).prop_filter("too large", |shape| shape.iter().product::<usize>() <= 8000)
}

/// Where each element lies, in row-major order.
fn offsets(shape: &[usize], strides: &[usize]) -> Vec<usize> {
    shape.iter().zip(strides).fold(vec![0], |offsets: Vec<usize>, (&size, &stride)| {
        offsets.iter().flat_map(|at| (0..size).map(move |index| at.wrapping_add(index.wrapping_mul(stride)))).collect()
    })
}

fn extent_of(offsets: &[usize]) -> usize {
    offsets.iter().max().map_or(0, |last| last + 1)
}

/// Whether `found` is within `tolerance` of `expected`, or the same infinity, or both are NaN.
fn close(found: f32, expected: f64, tolerance: f64) -> bool {
    let within = expected.is_finite() && (f64::from(found) - expected).abs() <= tolerance;
    within || found == expected as f32 || (found.is_nan() && expected.is_nan())
}

#[test]
fn the_cache_size_is_plausible() {
    assert!(crate::stream::last_level_cache() >= 256 << 10);
}
