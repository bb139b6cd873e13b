//! The estimate of an algorithm's time, from which the default algorithm and the number of tasks follow.

use std::sync::LazyLock;

use axlane_contract::micro::Microkernels;
use axlane_simd::Isa;

use crate::geometry::Shape;
use crate::{Algorithm, depthwise, winograd};

/// The bytes of cold weights that one core reads from memory in a cycle. In a network, a layer's weights have left the
/// cache by the time they are needed again.
const COLD_BYTES_PER_CYCLE: f64 = 5.0;
/// The share of the shorter of reading and multiplying that prefetching fails to hide behind the longer.
const UNHIDDEN: f64 = 0.25;
/// The microkernel's overhead for each run of inputs and for each tile, as terms of the sum.
const RUN_OVERHEAD: f64 = 2.0;
const TILE_OVERHEAD: f64 = 8.0;
/// The cycles that storing part of a vector takes.
const PARTIAL_STORE: f64 = 15.0;

/// The cycles that a byte of packed filter takes to make, spread over some tens of runs.
const PACKING_PER_BYTE: f64 = 0.02;

/// Whether the CPU does an eight-lane multiply-add as two halves, as AMD's did before Zen 2. Memory is then twice as
/// fast, measured against arithmetic.
static SPLITS_VECTORS: LazyLock<bool> = LazyLock::new(|| {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::__cpuid;
        // SAFETY: every x86-64 CPU has these leaves. Newer compilers know it.
        #[allow(unused_unsafe)]
        let (vendor, signature) = unsafe { (__cpuid(0).ebx, __cpuid(1).eax) };
        let family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
        let model = (signature >> 4 & 0xf) | (signature >> 12 & 0xf0);
        // "AuthenticAMD". Zen 2 shares family 0x17 with Zen and Zen+, from model 0x30 on.
        vendor.to_le_bytes() == *b"Auth" && (family, model) < (0x17, 0x30)
    }
    #[cfg(not(target_arch = "x86_64"))]
    false
});

/// What ranks the algorithms: a larger filter has to win by more than a little, since it delays the first result.
pub(crate) fn with_packing(algorithm: Algorithm, shape: &Shape, isa: Isa) -> f64 {
    let positions = if algorithm.is_winograd() { winograd::side(algorithm).pow(2) } else { shape.taps() };
    let values = positions as f64 * shape.group_inputs() as f64 * shape.out_channels as f64;
    cycles(algorithm, shape, isa) + values * size_of::<f32>() as f64 * PACKING_PER_BYTE
}

/// The estimated time on one core that completes two vector multiply-adds in a cycle.
pub(crate) fn cycles(algorithm: Algorithm, shape: &Shape, isa: Isa) -> f64 {
    let lanes = Microkernels::of(algorithm.level(shape, isa)).lanes();
    let bytes_per_cycle = COLD_BYTES_PER_CYCLE * if lanes > 4 && *SPLITS_VECTORS { 2.0 } else { 1.0 };
    let vectors = |channels: usize| channels.div_ceil(lanes) as f64;
    let (pixels, taps, depth) = (shape.pixels() as f64, shape.taps() as f64, shape.group_inputs() as f64);
    // A tile one vector wide waits for its loads and its sums.
    let columns = shape.groups as f64 * vectors(shape.group_outputs()).max(1.5);
    let partial = if shape.group_outputs().is_multiple_of(lanes) { 0.0 } else { shape.groups as f64 * PARTIAL_STORE };
    let product = |rows: f64, runs: f64, terms: f64| {
        // Fewer than five rows leave too few sums to fill the pipeline.
        let multiplying = rows.max(5.0) * (columns * (terms + runs * RUN_OVERHEAD + TILE_OVERHEAD) / 2.0 + partial);
        let reading = terms * (shape.out_channels * size_of::<f32>()) as f64 / bytes_per_cycle;
        multiplying.max(reading) + UNHIDDEN * multiplying.min(reading)
    };
    match algorithm {
        Algorithm::Direct | Algorithm::Pointwise => product(pixels, taps, taps * depth),
        // Long runs gain nothing, and cost more to copy where they meet padding.
        Algorithm::Stem if shape.in_channels > 32 => product(pixels, taps + 1.0, taps * depth),
        Algorithm::Stem => product(pixels, shape.window[0].size as f64, taps * depth),
        Algorithm::Depthwise => pixels * vectors(shape.out_channels) * (taps + 2.0) * 0.7,
        Algorithm::Grouped => {
            // Each further group in a vector adds a load and a blend for every column of the input.
            let blends = (lanes.div_ceil(shape.group_outputs()) - 1) * shape.window[1].stride;
            let strips = pixels / shape.output[1].max(1) as f64 * shape.output[1].div_ceil(depthwise::STRIP) as f64;
            let per_term = 0.6 + 0.3 * blends as f64;
            strips * depthwise::STRIP as f64 * vectors(shape.out_channels) * (taps * depth * per_term + 2.0)
        }
        Algorithm::Winograd23 | Algorithm::Winograd43 => {
            let (tiles, positions) =
                (winograd::tiles(shape, algorithm) as f64, winograd::side(algorithm).pow(2) as f64);
            let transforms = tiles * (4.0 * vectors(shape.in_channels) + 4.0 * vectors(shape.out_channels));
            let is_mended = shape.groups > 1 && shape.group_inputs() < winograd::STEADY_GROUP;
            let mending = if is_mended { product(pixels, taps, taps * depth) } else { 0.0 };
            positions * (product(tiles, 1.0, depth) + transforms) + mending
        }
    }
}
