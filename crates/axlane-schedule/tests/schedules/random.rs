//! Random legal schedules, checked against their declarations. A fuzz target includes this file.

use axlane_schedule::{Compute, Error, Nest, Schedule};
use axlane_simd::Isa;
use axlane_threads::Pool;

/// The number of formulas that `declaration` has.
pub(crate) const KINDS: usize = 7;

/// Repeatable values in [0, 1).
fn values(len: usize, seed: usize) -> Vec<f32> {
    (0..len).map(|i| ((i + 1) * (i + 7 * seed + 3) * 2_654_435 % 9973) as f32 / 9973.0).collect()
}

pub(crate) fn inputs(compute: &Compute) -> Vec<Vec<f32>> {
    compute.inputs().enumerate().map(|(seed, (_, shape))| values(shape.iter().product(), seed)).collect()
}

pub(crate) fn slices(inputs: &[Vec<f32>]) -> Vec<&[f32]> {
    inputs.iter().map(Vec::as_slice).collect()
}

pub(crate) fn run(nest: &Nest, pool: &Pool, inputs: &[&[f32]]) -> Vec<f32> {
    let mut output = vec![f32::NAN; nest.compute().output_len()];
    nest.run(pool, inputs, &mut output).unwrap();
    output
}

pub(crate) fn agrees(got: &[f32], expected: &[f32]) -> bool {
    got.len() == expected.len() && got.iter().zip(expected).all(|(got, want)| (got - want).abs() <= 1e-5 * want.abs())
}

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

/// The schedule that `dice` choose must survive saving, agree with the reference, and give the same bits on `pool`.
pub(crate) fn check(kind: usize, sizes: [usize; 4], channels: usize, dice: &[u16], pool: &Pool) {
    let (compute, loops) = declaration(kind, sizes, channels);
    let schedule =
        Scheduler { compute: &compute, schedule: Schedule::new(), loops, dice: dice.iter().cycle() }.finish();
    assert_eq!(Schedule::from_json(&schedule.to_json()).unwrap(), schedule);
    let inputs = inputs(&compute);
    let expected = compute.reference(&slices(&inputs)).unwrap();
    for isa in Isa::all() {
        let nest = schedule.lower(&compute, isa).unwrap();
        let serial = run(&nest, Pool::serial(), &slices(&inputs));
        assert!(agrees(&serial, &expected), "at {isa}:\n{nest}");
        assert!(run(&nest, pool, &slices(&inputs)) == serial, "on threads at {isa}:\n{nest}");
    }
}
