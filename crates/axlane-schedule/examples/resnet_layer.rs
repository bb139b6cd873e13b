//! Schedules a ResNet-18 convolution one transformation at a time, checking and timing each step.
//!
//! `cargo run --release -p axlane-schedule --example resnet_layer`

use std::time::Duration;

use axlane_contract::measure_fma_gflops;
use axlane_schedule::{Compute, Schedule};
use axlane_simd::Isa;
use axlane_threads::{Pool, default_threads};

const FORMULA: &str = "out[y, x, co] = sum over ry, rx, rc of data[y + ry, x + rx, rc] * weight[ry, rx, rc, co]";
const RTOL: f32 = 1e-5;

/// Each step's name, why it helps, and the schedule so far.
fn steps() -> Vec<(&'static str, &'static str, Schedule)> {
    let reordered = Schedule::new().reorder(&["ry", "rx", "rc", "co"]);
    let vectorized = reordered.clone().vectorize("co");
    let tile = |schedule: Schedule, rows: &str| {
        let inner = format!("{rows}.inner");
        schedule
            .tile([rows, "co"], [6, 16])
            .reorder(&["co.outer", "ry", "rx", "rc", &inner, "co.inner"])
            .unroll(&inner)
            .vectorize("co.inner")
            .accumulate("ry")
    };
    let fused = tile(reordered.clone().fuse(&["y", "x"], "pixel"), "pixel");
    let packed = fused.clone().pack("weight");
    vec![
        ("default", "Each addition waits for the last, and each weight is on another cache line.", Schedule::new()),
        ("reorder", "With `co` innermost, additions are independent and weights are adjacent.", reordered.clone()),
        ("vectorize", "One instruction handles a vector of output channels.", vectorized.clone()),
        ("accumulate", "Sums stay in registers, so no term loads or stores `out`.", vectorized.accumulate("ry")),
        ("tile, unroll", "In a 6x16 tile, each weight that is loaded serves six pixels.", tile(reordered, "x")),
        ("fuse", "Tiles cross image rows, so no row ends in a tile of two pixels.", fused),
        ("pack", "A tile's weights become one stream, which the microkernel prefetches.", packed.clone()),
        ("parallel", "Threads take different tiles of pixels.", packed.parallel("pixel.outer")),
    ]
}

/// Repeatable values in [0, 1).
fn noise(len: usize, mut state: u32) -> Vec<f32> {
    let next = || {
        state = state.wrapping_mul(747_796_405).wrapping_add(1);
        (state >> 8) as f32 / (1 << 24) as f32
    };
    std::iter::repeat_with(next).take(len).collect()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (isa, pool) = (Isa::from_env()?, Pool::new(default_threads())?);
    let layer =
        Compute::new(FORMULA, &[("data", &[58, 58, 64]), ("weight", &[3, 3, 64, 64])], &[("y", 56), ("x", 56)])?;
    let (data, weight, steps) = (noise(58 * 58 * 64, 1), noise(3 * 3 * 64 * 64, 2), steps());
    let (default, best) = (&steps[0].2, &steps[steps.len() - 1].2);
    println!("{layer}\n\nDefault:\n{}\n\nScheduled:\n{}\n", default.lower(&layer, isa)?, best.lower(&layer, isa)?);

    let expected = layer.reference(&[&data, &weight])?;
    let [one, all] = [Pool::serial(), &pool].map(|pool| measure_fma_gflops(isa, pool));
    println!("FMA limit at {isa}: {one:.1} GFLOP/s on one thread, {all:.1} on {}\n", pool.threads());
    println!("| Step | ms | GFLOP/s | Gain | Over default | Error | Why |\n|---|---|---|---|---|---|---|");
    let mut times = Vec::new();
    for (name, why, schedule) in &steps {
        let mut out = vec![f32::NAN; expected.len()];
        let timing =
            schedule.lower(&layer, isa)?.time(&pool, &[&data, &weight], &mut out, Duration::from_millis(300))?;
        let errors = out.iter().zip(&expected).map(|(got, want)| ((got - want) / want).abs());
        let error = errors.max_by(f32::total_cmp).filter(|error| *error <= RTOL).ok_or(format!("{name} is wrong"))?;
        let ms = timing.median.as_secs_f64() * 1e3;
        let [gain, total] = [times.last(), times.first()].map(|before| before.unwrap_or(&ms) / ms);
        println!("| {name} | {ms:.2} | {:.1} | {gain:.2}x | {total:.1}x | {error:.1e} | {why} |", timing.gflops);
        times.push(ms);
    }
    Ok(())
}
