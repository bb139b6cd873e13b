//! Nests print as what they run.

use axlane_schedule::Schedule;
use axlane_simd::Isa;

use crate::matmul;

fn printed(schedule: Schedule) -> String {
    schedule.lower(&matmul(10, 32, 7), Isa::SCALAR).unwrap().to_string()
}

#[test]
fn the_default_nest() {
    let expected = "\
c[...] = 0
for i in 0..10:
  for j in 0..32:
    for k in 0..7:
      c[i, j] += a[i, k] * b[k, j]";
    assert_eq!(printed(Schedule::new()), expected);
}

#[test]
fn a_version_1_schedule() {
    let expected = "\
parallel for tile in 0..4:
  [i.outer, j.outer] = unravel(tile, [2, 2])
  pack b.packed[k, j.inner] = b[k, j]  # 112 values
  sums[6, 16] = 0  # in registers: scalar microkernels, up to 2x4 at a time
  for k in 0..7:
    unrolled for i.inner in 0..6:
      i = 6 * i.outer + i.inner; skip if i >= 10
      vectorized(1) for j.inner in 0..16:
        j = 16 * j.outer + j.inner
        sums[i.inner, j.inner] += a[i, k] * b.packed[k, j.inner]
  c[i, j] = sums[i.inner, j.inner]";
    assert_eq!(printed(Schedule::from_json(include_str!("schedule_v1.json")).unwrap()), expected);
}

#[test]
fn a_partial_sum_starts_from_the_output() {
    let nest = printed(Schedule::new().split("k", 4).accumulate("k.inner"));
    assert!(nest.starts_with("c[...] = 0") && nest.contains("sums = c[i, j]  # in registers: scalar"), "{nest}");
}
