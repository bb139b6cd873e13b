//! Kernels with a thread for each element: chains, copies, gathers and scatters.

use axlane_ir::{Combine, Dim};
use axlane_runtime::device::{Head, Operand};

use super::{axes, count, count_on, part};
use crate::{
    finish::Finish,
    shader::{Launch, Passes, Shader, stride},
    team::Fold,
};

const THREADS: usize = 256;

/// Runs `body` for each `i` below `count`.
fn each(s: &mut Shader, count: usize, turns: usize, body: &str) -> Launch {
    let body = format!("let i = group * {THREADS}u + lane; if i >= {} {{ return; }}\n{body}", s.number(count));
    Launch { groups: count.div_ceil(THREADS), threads: THREADS, turns, body }
}

/// Finishes `value`, an expression of the row-major number `i`, for each element of the result.
pub(super) fn map(passes: &mut Passes, finish: Finish<'_>, value: impl FnOnce(&mut Shader) -> String) {
    passes.add(|s| {
        finish.define(s, &[&axes(0..finish.result.shape.len())]);
        let body = format!("finish(i, {});", value(s));
        each(s, count(finish.result), 0, &body)
    });
}

fn copy(passes: &mut Passes, from: &Operand, to: &Operand) {
    map(passes, Finish { terms: std::slice::from_ref(from), ..Finish::plain(to) }, |_| "0.0".into());
}

/// Where `x` has element `i` of `shape`, but for its position on `axis`.
fn across(s: &mut Shader, x: &Operand, shape: &[usize], axis: usize) -> String {
    s.walk("i", shape.iter().enumerate().map(|(own, &size)| (size, if own == axis { 0 } else { stride(x, own) })))
}

pub(super) fn concat(passes: &mut Passes, operands: &[Operand], axis: usize, result: &Operand) {
    let mut start = 0;
    for x in operands.iter().filter(|x| count(x) > 0) {
        copy(passes, x, &part(result, axis, start, x.shape[axis]));
        start += x.shape[axis];
    }
}

pub(super) fn pad(passes: &mut Passes, operands: &[Operand], padding: &[[Dim; 2]], finish: Finish<'_>) -> Option<()> {
    let (x, shape) = (&operands[0], &finish.result.shape);
    let starts: Vec<_> = padding.iter().map(|[before, _]| before.as_size()).collect::<Option<_>>()?;
    map(passes, finish, |s| {
        let is_padded = |axis: usize| x.shape[axis] != shape[axis];
        let unpadded = (0..shape.len()).map(|axis| (shape[axis], if is_padded(axis) { 0 } else { x.strides[axis] }));
        let mut body = format!("var at = {}; var is_inside = true;", s.walk("i", unpadded));
        for axis in (0..shape.len()).filter(|&axis| is_padded(axis)) {
            // A position before the data wraps around to one far past it.
            let position = format!("{} - {}", s.position("i", shape, axis), s.number(starts[axis]));
            let [size, stride] = [x.shape[axis], x.strides[axis]].map(|number| s.number(number));
            body += &format!("{{ let own = {position}; is_inside &= own < {size}; at += own * {stride}; }}");
        }
        let (inside, fill) = (s.load(x, "at"), s.load(&operands[1], "0u"));
        s.declare(&format!("fn padded(i: u32) -> f32 {{ {body} if is_inside {{ return {inside}; }} return {fill}; }}"));
        "padded(i)".into()
    });
    Some(())
}

pub(super) fn reverse(passes: &mut Passes, x: &Operand, axis: usize, start: usize, step: i64, finish: Finish<'_>) {
    let shape = &finish.result.shape;
    let step = if shape[axis] > 1 { step.unsigned_abs() as usize } else { 0 };
    map(passes, finish, |s| {
        let position = format!("{} - {} * {}", s.number(start), s.position("i", shape, axis), s.number(step));
        let at = format!("{} + ({position}) * {}", across(s, x, shape, axis), s.number(x.strides[axis]));
        s.load(x, &at)
    });
}

pub(super) fn rotary(passes: &mut Passes, operands: &[Operand], finish: Finish<'_>) {
    let (x, shape) = (&operands[0], &finish.result.shape);
    let (last, all) = (shape.len() - 1, axes(0..shape.len()));
    map(passes, finish, |s| {
        let [cos, sin] = [&operands[1], &operands[2]].map(|table| {
            let at = s.along("i", table, shape, &all);
            s.load(table, &at)
        });
        let (row, position, half) =
            (across(s, x, shape, last), s.position("i", shape, last), s.number(shape[last] / 2));
        let stride = s.number(x.strides[last]);
        let [own, other] = ["position", "partner"].map(|position| s.load(x, &format!("row + {position} * {stride}")));
        s.declare(&format!(
            "fn turned(i: u32) -> f32 {{
                let row = {row}; let position = {position}; let is_front = position < {half};
                let partner = select(position - {half}, position + {half}, is_front);
                return {own} * {cos} + select(1.0, -1.0, is_front) * {other} * {sin};
            }}"
        ));
        "turned(i)".into()
    });
}

/// A tensor as `[planes, rows or picks, row]`, where the middle is `middle` axes from `axis` on.
fn in_three(x: &Operand, axis: usize, middle: usize) -> [Vec<usize>; 3] {
    [0..axis, axis..axis + middle, axis + middle..x.shape.len()].map(axes)
}

fn place(s: &mut Shader, x: &Operand, groups: &[Vec<usize>; 3], positions: [&str; 3]) -> String {
    [0, 1, 2].map(|group| s.along(positions[group], x, &x.shape, &groups[group])).join(" + ")
}

pub(super) fn gather(passes: &mut Passes, operands: &[Operand], axis: usize, finish: Finish<'_>) {
    let (x, rows, result) = (&operands[0], &operands[1], finish.result);
    let sizes = in_three(result, axis, rows.shape.len()).map(|axes| count_on(result, &axes));
    let groups = in_three(x, axis, x.shape.len() + rows.shape.len() - result.shape.len());
    map(passes, finish, |s| {
        let [plane, pick, within] = [0, 1, 2].map(|group| s.position("i", &sizes, group));
        let row = s.load(rows, &pick);
        let at = place(s, x, &groups, [&plane, &row, &within]);
        s.load(x, &at)
    });
}

pub(super) fn scatter(
    passes: &mut Passes,
    operands: &[Operand],
    axis: usize,
    combine: Combine,
    result: &Operand,
) -> Option<()> {
    let (x, updates, chains) = (&operands[0], &operands[1], &operands[2]);
    let fold = match combine {
        Combine::Replace => None,
        Combine::Add => Some(Fold::Sum),
        Combine::Mul => Some(Fold::Product),
        Combine::Max => Some(Fold::Max),
        Combine::Min => Some(Fold::Min),
        _ => return None,
    };
    if x.buffer != result.buffer {
        copy(passes, x, result);
    }
    let picked = chains.shape.len() - 1;
    let (given, groups) =
        (in_three(updates, axis, picked), in_three(x, axis, x.shape.len() + picked - updates.shape.len()));
    let sizes = given.each_ref().map(|axes| count_on(updates, axes));
    passes.add(|s| {
        let [plane, pick, within] = [0, 1, 2].map(|group| s.position("i", &sizes, group));
        let (from, to) =
            (place(s, updates, &given, [&plane, "pick", &within]), place(s, result, &groups, [&plane, "row", &within]));
        let (update, none) = (s.load(updates, &from), Head::NONE);
        let combined = fold.map_or(format!("let value = {update};"), |fold| {
            let (old, next) = (s.load(result, "at"), s.load(chains, "2u * pick + 1u"));
            format!(
                "var value = {old}; for (; pick != {none}u; pick = {next}) {{ value = {}; }}",
                fold.of("value", &update)
            )
        });
        let (row, store) = (s.load(chains, "2u * pick"), s.store(result, "at", "value"));
        let body = format!(
            "var pick = {pick}; let row = {row}; if row == {none}u {{ return; }} let at = {to}; {combined} {store}"
        );
        each(s, count(updates), fold.map_or(0, |_| sizes[1]), &body)
    });
    Some(())
}
