//! Measures how fast the device can multiply and read, for a profile's roofline.

use std::time::Duration;

use axlane_ir::{DType, Error};
use axlane_runtime::device::{Device, Limits, Operand, Span};

use crate::{
    Gpu, Result,
    shader::{Launch, Passes, Shader},
};

const THREADS: usize = 256;
const TURNS: usize = 256;

pub(crate) fn measure(gpu: &Gpu) -> Result<Limits> {
    // Each probe stores only what it never finds, so that its work cannot be dropped.
    let probe = |groups: usize, bytes: usize, turn: &dyn Fn(&mut Shader, &Operand) -> String| -> Result<f64> {
        let (dtype, shape, strides) = (DType::F32, vec![bytes / 4], vec![1]);
        let data = Operand { buffer: 0, bytes, is_weights: false, dtype, encoding: None, offset: 0, shape, strides };
        let mut passes = Passes::new(gpu.abilities, 1);
        passes.add(|s| {
            let body = format!(
                "let half = vec4f({}); var a = vec4f(f32(lane)) + vec4f(0.0, 1.0, 2.0, 3.0); var b = a + 4.0;
                for (var turn = 0u; turn < {}; turn++) {{ {} }}
                if dot(a, b) < 0.0 {{ {} }}",
                s.float(0.5),
                s.number(TURNS),
                turn(s, &data),
                s.store(&data, "0u", "1.0"),
            );
            Launch { groups, threads: THREADS, turns: TURNS, body }
        });
        let kernel = gpu.compile(String::new(), passes)?.ok_or_else(|| gpu.failure("it cannot be measured"))?;
        let (memory, mut batch) = (gpu.allocate(bytes)?, gpu.begin(true));
        (0..3).try_for_each(|_| batch.call(&kernel, &[Span { memory: &memory, bytes: 0..bytes }]))?;
        let best = batch.submit(&mut |_| {})?.into_iter().min().unwrap_or_default();
        Ok((groups * THREADS * TURNS) as f64 / best.max(Duration::from_nanos(1)).as_secs_f64() / 1e9)
    };
    let groups = if gpu.is_software() { 64 } else { 8192 };
    let turns = probe(groups, 4, &|_, _| "a = fma(a, half, half); b = fma(b, half, half);".repeat(8))?;
    let bytes = (groups * THREADS * TURNS).min(gpu.abilities.binding_bytes).min(gpu.largest_buffer());
    let read = |s: &mut Shader, data: &Operand| {
        format!("a.x += {};", s.load(data, &format!("(group * {TURNS}u + turn) * {THREADS}u + lane")))
    };
    let reads = probe((bytes / (4 * THREADS * TURNS)).max(1), bytes, &read)?;
    Limits::new(turns * 128.0, reads * 4.0).map_err(Error::new)
}
