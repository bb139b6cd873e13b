//! Mistakes are errors that say where and why.

use axlane_schedule::{Compute, Schedule};
use axlane_simd::Isa;
use axlane_threads::Pool;

use crate::matmul;

#[test]
fn illegal_schedules_name_the_axis_and_the_reason() {
    let (new, inward) = (Schedule::new, || Schedule::new().reorder(&["k", "i", "j"]));
    for (schedule, message) in [
        (new().split("q", 2), "cannot split `q`: there is no such loop; the loops are i, j, k"),
        (new().split("i", 0), "cannot split `i`: the factor is 0"),
        (new().parallel("i").split("i", 2), "cannot split `i`: it is already parallel"),
        (new().reorder(&["i", "i"]), "cannot reorder `i`: it is named twice"),
        (new().fuse(&["i", "k"], "f"), "cannot fuse `k`: it is not directly inside `i`"),
        (new().fuse(&["j", "k"], "f"), "cannot fuse `k`: just one of it and `j` is a loop of the sum"),
        (new().fuse(&["i", "j"], "k"), "cannot fuse `i`: \"k\" is not a new name"),
        (new().parallel("k"), "cannot parallelize `k`: it is a loop of the sum"),
        (new().parallel("i").parallel("j"), "cannot parallelize `j`: only one loop can be parallel, and `i` is"),
        (inward().parallel("j"), "cannot parallelize `j`: it is innermost"),
        (new().vectorize("j"), "cannot vectorize `j`: it is not innermost: `k` is inside it"),
        (new().vectorize("k"), "cannot vectorize `k`: it reads `b` with stride 20, not 0 or 1: pack `b`"),
        (new().reorder(&["k", "i"]).vectorize("i"), "cannot vectorize `i`: it writes `c` with stride 20"),
        (new().unroll("i"), "cannot unroll `i`: only the innermost loop"),
        (new().accumulate("j"), "cannot accumulate over `j`: it is not a loop of the sum"),
        (inward().vectorize("j").accumulate("k"), "cannot accumulate over `k`: `i` is inside it, and neither"),
        (inward().unroll("i").vectorize("j").accumulate("k"), "cannot unroll `i`: it has 10 iterations"),
        (new().accumulate("k").pack_at("a", "k"), "cannot pack at `k`: it is in the register tile"),
        (new().pack("c"), "cannot pack `c`: the factors are a and b"),
        (new().pack("a").pack_at("a", "i"), "cannot pack `a`: it is already packed"),
    ] {
        let error = schedule.lower(&matmul(10, 20, 30), Isa::best()).unwrap_err().to_string();
        assert!(error.starts_with(message), "{error}");
    }
}

#[test]
fn endless_splitting_is_refused() {
    let names = (0..40).map(|depth| format!("i{}", ".inner".repeat(depth)));
    let schedule = names.fold(Schedule::new(), |schedule, name| schedule.split(&name, 2));
    assert!(schedule.lower(&matmul(4, 4, 4), Isa::best()).unwrap_err().to_string().ends_with("too many loops"));
}

#[test]
fn declarations_are_checked() {
    for (formula, message) in [
        ("o[x] = sum over r of a[x + r + 1] * b[r]", "`x + r + 1` runs from 1 to 6 in a dimension of size 6"),
        ("o[x] = sum over r of a[x - r] * b[r]", "`x - r` runs from -2 to 3"),
        ("o[x] = sum over r of a[x * r] * b[r]", "since indices are affine, at \"r] * b[r]\""),
        ("o[x] = sum over r of a[r] * b[r]", "axis `r` indexes dimensions of 6 and 3"),
        ("o[x] = sum over r, s of a[x] * b[r]", "axis `s` needs an extent"),
        ("o[x] = a[x] * b[r]", "\"r\" is an axis of neither"),
        ("o[x] = sum over x of a[x] * b[0]", "`x` is named twice"),
        ("o[x] = a[x, 0] * b[0]", "a[x, 0] needs 1 indices"),
        ("o[x] = a[x] * a[x]", "does not read the input \"b\""),
        ("o[x] = a[x] * b[0] * b[1]", "expected the end, after two factors,"),
        ("o[x] = a[x] * b[0", "expected `,` or `]` at the end"),
        ("", "expected a name"),
    ] {
        let error = Compute::new(formula, &[("a", &[6]), ("b", &[3])], &[("x", 4)]).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    let huge = Compute::new("o[x, y] = a[] * a[]", &[("a", &[])], &[("x", usize::MAX), ("y", 2)]);
    assert!(huge.unwrap_err().to_string().contains("too many iterations"));
}

#[test]
fn arrays_are_checked() {
    let nest = Schedule::new().lower(&matmul(1, 2, 1), Isa::best()).unwrap();
    let error = |inputs: &[&[f32]], len| nest.run(Pool::serial(), inputs, &mut vec![0.0; len]).unwrap_err().to_string();
    assert_eq!(error(&[&[1.0]], 2), "expected 2 inputs, got 1");
    assert_eq!(error(&[&[1.0], &[1.0]], 2), "`b` has 1 elements, but its shape [1, 2] has 2");
    assert_eq!(error(&[&[1.0], &[1.0; 2]], 3), "`c` has 3 elements, but its shape [1, 2] has 2");
}

#[test]
fn other_versions_and_damage_are_refused() {
    let error = |text| Schedule::from_json(text).unwrap_err().to_string();
    assert!(error(r#"{"version": 2, "steps": [{"skew": "i"}]}"#).contains("it has version 2"));
    assert!(error(r#"{"version": 1, "steps": [{"skew": "i"}]}"#).contains("unknown variant `skew`"));
    assert!(error(r#"{"steps": []}"#).contains("missing field `version`"));
}
