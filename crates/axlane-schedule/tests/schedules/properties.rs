//! Every legal schedule computes its declaration.

use std::sync::LazyLock;
use std::time::Duration;

use axlane_schedule::{Compute, Error, Schedule};
use axlane_simd::Isa;
use axlane_threads::Pool;
use proptest::prelude::*;
use proptest::sample::select;

use crate::{agrees, inputs, matmul, run, slices};

static POOL: LazyLock<Pool> = LazyLock::new(|| Pool::new(3).unwrap());

/// A declaration, with its loops: each a name, and whether it is summed.
fn declaration(kind: usize, [y, x, r, s]: [usize; 4], c: usize) -> (Compute, Vec<(String, bool)>) {
    let (h, w) = (2 * y + r, x + 2 * s);
    let (formula, a, b) = match kind {
        0 => ("o[y, x, c] = sum over r, s of a[y, x, r, s] * b[r, s, c]", vec![y, x, r, s], vec![r, s, c]),
        1 => ("o[y, x, c] = sum over r, s of a[2*y + r, x + 2*s] * b[r, s, c]", vec![h, w], vec![r, s, c]),
        2 => ("o[y, x, c] = sum over r, s of a[y + r, x + s, c] * b[r, s, c]", vec![h, w, c], vec![r, s, c]),
        3 => ("o[y, x, c] = sum over r, s of a[c, 5 - r, s] * b[y + r, 9 - x + s]", vec![c, 6, s], vec![h, 15]),
        4 => ("o[y, x] = sum over r, s, c of a[y, r, s, c] * b[x + s, c]", vec![y, r, s, c], vec![w, c]),
        5 => ("o[y, x, c] = sum over r, s of a[s, r, 70*x + c] * b[y + r, 5*x + s]", vec![s, r, 700], vec![h, 50]),
        _ => ("o[r, s, y, x, c] = a[y, c] * b[r, x + s]", vec![y, c], vec![r, w]),
    };
    let extents = [("y", y), ("x", x), ("r", r), ("s", s), ("c", c)];
    let (kept, summed) = [("yxc", "rs"), ("yx", "rsc"), ("rsyxc", "")][[0, 0, 0, 0, 1, 0, 2][kind]];
    let loops = kept.chars().chain(summed.chars()).map(|axis| (axis.to_string(), summed.contains(axis)));
    (Compute::new(formula, &[("a", &a), ("b", &b)], &extents).unwrap(), loops.collect())
}

/// Spends random numbers on transformations, and keeps those that are legal.
struct Scheduler<'a> {
    compute: &'a Compute,
    schedule: Schedule,
    loops: Vec<(String, bool)>,
    dice: std::iter::Cycle<std::slice::Iter<'a, u16>>,
}

impl Scheduler<'_> {
    fn roll(&mut self, sides: usize) -> usize {
        usize::from(*self.dice.next().unwrap()) % sides
    }

    fn any_loop(&mut self) -> (usize, String) {
        let depth = self.roll(self.loops.len());
        (depth, self.loops[depth].0.clone())
    }

    fn attempt(&mut self, step: impl FnOnce(Schedule) -> Schedule) -> bool {
        let candidate = step(self.schedule.clone());
        match candidate.lower(self.compute, Isa::SCALAR) {
            Ok(_) => self.schedule = candidate,
            Err(Error::Illegal { .. }) => return false,
            Err(other) => panic!("{other}"),
        }
        true
    }

    fn reorder(&mut self) {
        let names: Vec<_> = self.loops.iter().map(|(name, _)| name.as_str()).collect();
        self.schedule = self.schedule.clone().reorder(&names);
    }

    fn split(&mut self, depth: usize, factor: usize) {
        let (name, summed) = self.loops[depth].clone();
        assert!(self.attempt(|schedule| schedule.split(&name, factor)));
        self.loops.splice(depth..=depth, ["outer", "inner"].map(|piece| (format!("{name}.{piece}"), summed)));
    }

    fn reshape(&mut self, step: usize) {
        let ((depth, name), (other, _)) = (self.any_loop(), self.any_loop());
        match (self.roll(3), self.loops.get(depth + 1).cloned()) {
            (0, Some((inner, summed))) => {
                let fused = format!("f{step}");
                if self.attempt(|schedule| schedule.fuse(&[&name, &inner], &fused)) {
                    self.loops.splice(depth..depth + 2, [(fused, summed)]);
                }
            }
            (1, _) => {
                self.loops.swap(depth, other);
                self.reorder();
            }
            _ => {
                let factor = [1, 2, 3, 4, 5, 8, 16][self.roll(7)];
                self.split(depth, factor);
            }
        }
    }

    /// Moves loops inward as a register tile needs them: those of the sum, then rows, then columns.
    fn arrange_tile(&mut self) {
        let mut moved = Vec::new();
        if self.roll(4) > 0 {
            moved.extend(self.loops.iter().rposition(|(_, summed)| !summed).map(|depth| self.loops.remove(depth)));
        }
        if let Some(depth) = self.loops.iter().rposition(|(_, summed)| !summed).filter(|_| self.roll(4) > 0) {
            let rows = 1 + self.roll(6);
            self.split(depth, rows);
            moved.insert(0, self.loops.remove(depth + 1));
        }
        if self.roll(3) > 0 {
            self.loops.sort_by_key(|&(_, summed)| summed);
        }
        self.loops.extend(moved);
        self.reorder();
    }

    fn finish(mut self) -> Schedule {
        (0..self.roll(7)).for_each(|step| self.reshape(step));
        if self.roll(3) > 0 {
            self.arrange_tile();
        }
        for input in ["a", "b"] {
            let (_, at) = self.any_loop();
            match self.roll(6) {
                0 | 1 => self.attempt(|schedule| schedule.pack(input)),
                2 => self.attempt(|schedule| schedule.pack_at(input, &at)),
                _ => false,
            };
        }
        let names: Vec<_> = self.loops.iter().map(|(name, _)| name.clone()).collect();
        let (innermost, outer) = names.split_last().unwrap();
        let vectorized = self.roll(5) > 0 && self.attempt(|schedule| schedule.vectorize(innermost));
        if let Some(rows) = if vectorized { outer.last() } else { Some(innermost) }.filter(|_| self.roll(5) > 0) {
            self.attempt(|schedule| schedule.unroll(rows));
        }
        let skipped = [0, 0, self.roll(names.len())][self.roll(3)];
        let _ = names[skipped..].iter().any(|name| self.attempt(|schedule| schedule.accumulate(name)));
        let (_, parallel) = self.any_loop();
        self.attempt(|schedule| schedule.parallel(&parallel));
        self.schedule
    }
}

proptest! {
    #[test]
    fn every_legal_schedule_agrees_with_the_reference(
        kind in 0..7usize,
        sizes in (1..5usize, prop_oneof![1 => Just(0), 30 => 1..9usize], prop_oneof![1 => Just(0), 30 => 1..4usize], 1..6usize),
        channels in select(&[1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 24, 33, 64, 67]),
        dice in prop::collection::vec(any::<u16>(), 64),
    ) {
        let (compute, loops) = declaration(kind, sizes.into(), channels);
        let schedule = Scheduler { compute: &compute, schedule: Schedule::new(), loops, dice: dice.iter().cycle() }.finish();
        prop_assert_eq!(&Schedule::from_json(&schedule.to_json()).unwrap(), &schedule);
        let inputs = inputs(&compute);
        let expected = compute.reference(&slices(&inputs)).unwrap();
        for isa in Isa::all() {
            let nest = schedule.lower(&compute, isa).unwrap();
            let serial = run(&nest, Pool::serial(), &slices(&inputs));
            prop_assert!(agrees(&serial, &expected), "at {isa}:\n{nest}");
            prop_assert!(run(&nest, &POOL, &slices(&inputs)) == serial, "on threads at {isa}:\n{nest}");
        }
    }

    /// Random schedules seldom have the form that is fastest: a loop over whole panels around a register tile.
    #[test]
    fn tiled_products_agree_with_the_reference(
        (m, n, k) in (1..14usize, select(&[4, 8, 16, 20, 32, 48, 64, 128, 130]), 1..12usize),
        (rows, columns, depth) in (1..7usize, select(&[4, 8, 16, 64]), 1..12usize),
        packs in any::<bool>(),
    ) {
        let schedule = Schedule::new()
            .tile(["i", "j"], [rows, columns])
            .split("k", depth)
            .reorder(&["k.outer", "i.outer", "j.outer", "k.inner", "i.inner", "j.inner"])
            .unroll("i.inner")
            .vectorize("j.inner")
            .accumulate("k.inner");
        let (schedule, compute) = (if packs { schedule.pack("b") } else { schedule }, matmul(m, n, k));
        let inputs = inputs(&compute);
        let expected = compute.reference(&slices(&inputs)).unwrap();
        for isa in Isa::all() {
            let nest = schedule.lower(&compute, isa).unwrap();
            prop_assert!(agrees(&run(&nest, Pool::serial(), &slices(&inputs)), &expected), "at {isa}:\n{nest}");
        }
    }
}

#[test]
fn the_reference_multiplies_matrices() {
    let product = matmul(2, 2, 3).reference(&[&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0], &[1.0, 0.0, 0.0, 1.0, 10.0, 100.0]]);
    assert_eq!(product.unwrap(), [31.0, 302.0, 64.0, 605.0]);
}

#[test]
fn one_input_may_be_both_factors() {
    let gram = Compute::new("g[i, j] = sum over k of a[i, k] * a[j, k]", &[("a", &[2, 2])], &[]).unwrap();
    let nest = Schedule::new().reorder(&["k", "j"]).pack("a").vectorize("j").lower(&gram, Isa::best()).unwrap();
    assert_eq!(run(&nest, Pool::serial(), &[&[1.0, 2.0, 3.0, 4.0]]), [5.0, 11.0, 11.0, 25.0]);
}

#[test]
fn timing_repeats_and_leaves_the_result() {
    let nest = Schedule::new().lower(&matmul(1, 1, 2), Isa::best()).unwrap();
    let mut output = [0.0];
    let timing = nest.time(Pool::serial(), &[&[1.0, 2.0], &[3.0, 4.0]], &mut output, Duration::ZERO).unwrap();
    assert!(timing.runs >= 3 && timing.best <= timing.median);
    assert_eq!(output, [11.0]);
}
