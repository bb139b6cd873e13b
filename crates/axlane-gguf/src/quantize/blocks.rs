//! One block's bytes from its values. [`Encoding::group`](axlane_tensor::Encoding::group) is the way back.
//!
//! Scales are rounded to what the block can store first, and the codes are chosen for the rounded ones.

use std::array;

use axlane_tensor::f16;

use super::fit::{Line, Run, best};

type Codes = [u8; 32];

pub(super) fn q4_0(values: &[f32; 32], block: &mut [u8]) {
    let codes = centred(values, [-8, 7], 8, block);
    put_nibbles(&mut block[2..], &codes);
}

pub(super) fn q5_0(values: &[f32; 32], block: &mut [u8]) {
    let codes = centred(values, [-16, 15], 16, block);
    put_five_bits(&mut block[2..], &codes);
}

/// Without -128, which kernels that move a weight's sign to the activation cannot negate.
pub(super) fn q8_0(values: &[f32; 32], block: &mut [u8]) {
    let codes = centred(values, [-127, 127], 0, block);
    block[2..].copy_from_slice(&codes);
}

pub(super) fn q5_1(values: &[f32; 32], block: &mut [u8]) {
    let run = Run::new(values, [0, 31]);
    let fitted = run.shifted(f32::INFINITY);
    let lines = halves(fitted.scale).map(|scale| Line { scale, offset: halves(fitted.offset)[0] });
    let line = best(lines.into_iter().map(|line| (line, run.error(line))));
    put_half(block, line.scale);
    put_half(&mut block[2..], line.offset);
    put_five_bits(&mut block[4..], &codes(&run, line, 0));
}

pub(super) fn q4_k(values: &[f32; 256], block: &mut [u8]) {
    for (place, codes) in shifted_runs(values, 15, block).iter().enumerate() {
        put_field(&mut block[16 + place / 2 * 32..], place % 2 * 4, codes.map(|code| code & 15));
    }
}

pub(super) fn q5_k(values: &[f32; 256], block: &mut [u8]) {
    for (place, codes) in shifted_runs(values, 31, block).iter().enumerate() {
        put_field(&mut block[16..], place, codes.map(|code| code >> 4));
        put_field(&mut block[48 + place / 2 * 32..], place % 2 * 4, codes.map(|code| code & 15));
    }
}

pub(super) fn q6_k(values: &[f32; 256], block: &mut [u8]) {
    let runs: [Run<'_, 16>; 16] = array::from_fn(|index| Run::new(&values.as_chunks().0[index], [-32, 31]));
    let scales = runs.each_ref().map(|run| run.centred().scale);
    let peak = scales.into_iter().fold(0f32, |peak, scale| if scale.abs() > peak.abs() { scale } else { peak });
    let unit = halves(peak / -128.0)[1];
    put_half(&mut block[208..], unit);
    for (index, (run, scale)) in runs.iter().zip(scales).enumerate() {
        let line = |factor: i8| Line { scale: unit * f32::from(factor), offset: 0.0 };
        let factor = best(factors(scale, unit, [-128, 127]).map(|factor| (factor, run.error(line(factor)))));
        block[192 + index] = factor as u8;
        let (codes, place, start) = (codes(run, line(factor), 32), index / 2, index % 2 * 16);
        put_field(
            &mut block[place / 4 * 64 + place % 2 * 32 + start..],
            place % 4 / 2 * 4,
            codes.map(|code| code & 15),
        );
        put_field(&mut block[128 + place / 4 * 32 + start..], place % 4 * 2, codes.map(|code| code >> 4));
    }
}

/// Writes the scale that starts a block of one run.
fn centred(values: &[f32; 32], levels: [i8; 2], centre: u8, block: &mut [u8]) -> Codes {
    let run = Run::new(values, levels);
    let lines = halves(run.centred().scale).map(|scale| Line { scale, offset: 0.0 });
    let line = best(lines.into_iter().map(|line| (line, run.error(line))));
    put_half(block, line.scale);
    codes(&run, line, centre)
}

/// Writes the 16 bytes that start a block of eight runs: two units, and each run's multiples of them in six bits.
fn shifted_runs(values: &[f32; 256], highest: i8, block: &mut [u8]) -> [Codes; 8] {
    let runs: [Run<'_, 32>; 8] = array::from_fn(|index| Run::new(&values.as_chunks().0[index], [0, highest]));
    let fitted = runs.each_ref().map(|run| run.shifted(0.0));
    let unit_of = |size: fn(&Line) -> f32| halves(fitted.iter().map(size).fold(0.0, f32::max) / 63.0)[1].abs();
    let (unit, depth_unit) = (unit_of(|line| line.scale), unit_of(|line| -line.offset));
    put_half(block, unit);
    put_half(&mut block[2..], depth_unit);
    array::from_fn(|place| {
        let (run, Line { scale, offset }) = (&runs[place], fitted[place]);
        let line = |[a, b]: [i8; 2]| Line { scale: unit * f32::from(a), offset: -depth_unit * f32::from(b) };
        let pairs =
            factors(scale, unit, [0, 63]).flat_map(|a| factors(-offset, depth_unit, [0, 63]).map(move |b| [a, b]));
        let pair = best(pairs.map(|pair| (pair, run.error(line(pair)))));
        for (factor, at, shift) in [(pair[0] as u8, 4, 0), (pair[1] as u8, 8, 4)] {
            if place < 4 {
                block[at + place] |= factor;
            } else {
                block[8 + place] |= (factor & 15) << shift;
                block[at + place - 4] |= factor >> 4 << 6;
            }
        }
        codes(run, line(pair), 0)
    })
}

/// The multiple of `unit` that is nearest to `size`, and its neighbours.
fn factors(size: f32, unit: f32, [lowest, highest]: [i8; 2]) -> impl Iterator<Item = i8> {
    let nearest = if unit == 0.0 { 0 } else { (size / unit).round() as i8 };
    [0, 1, -1].into_iter().map(move |step| nearest.saturating_add(step).clamp(lowest, highest))
}

/// The nearest finite `f16`, and the nearest that is no smaller. Among the subnormal ones they are far apart.
fn halves(value: f32) -> [f32; 2] {
    let value = value.clamp(f16::MIN.to_f32(), f16::MAX.to_f32());
    let nearest = f16::from_f32(value);
    let outer = f16::from_bits(nearest.to_bits() + u16::from(nearest.to_f32().abs() < value.abs()));
    [nearest.to_f32(), outer.to_f32()]
}

fn codes<const N: usize>(run: &Run<'_, N>, line: Line, centre: u8) -> [u8; N] {
    run.levels(line).map(|level| (level as i8 as u8).wrapping_add(centre))
}

fn put_half(bytes: &mut [u8], value: f32) {
    bytes[..2].copy_from_slice(&f16::from_f32(value).to_le_bytes());
}

fn put_field<const N: usize>(bytes: &mut [u8], shift: usize, fields: [u8; N]) {
    bytes[..N].iter_mut().zip(fields).for_each(|(byte, field)| *byte |= field << shift);
}

fn put_nibbles(bytes: &mut [u8], codes: &Codes) {
    put_field::<16>(bytes, 0, array::from_fn(|at| codes[at] & 15 | codes[at + 16] << 4));
}

fn put_five_bits(bytes: &mut [u8], codes: &Codes) {
    let top_bits = codes.iter().rev().fold(0, |bits, code| bits << 1 | u32::from(code >> 4));
    bytes[..4].copy_from_slice(&top_bits.to_le_bytes());
    put_nibbles(&mut bytes[4..], codes);
}
