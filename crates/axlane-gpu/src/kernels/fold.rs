//! Combining a line of terms for each result: reductions, pools, and products with too few rows for tiles.

use axlane_ir::Reduction;
use axlane_runtime::device::Operand;

use super::{axes, count_on, runs_along};
use crate::{
    finish::Finish,
    shader::{Launch, Passes, Shader},
    team::{Fold, Team},
};

/// One thread combines no more, which also bounds the rounding of a sum.
const MOST_TERMS: usize = 256;

/// Adds functions to a shader.
pub(super) type Define<'a> = &'a dyn Fn(&mut Shader);

#[derive(Clone, Copy)]
pub(super) struct Lines {
    pub(super) fold: Fold,
    pub(super) count: usize,
    pub(super) len: usize,
    pub(super) is_contiguous: bool,
}

/// `term` defines `term(line, k) -> f32`, and `done` defines `done(line, total)`.
pub(super) fn fold(passes: &mut Passes, lines: Lines, term: Define<'_>, done: Define<'_>) {
    let Lines { fold, count, len, is_contiguous } = lines;
    let team = Team::for_lines(count, len, is_contiguous);
    let piece = if team.0 == 1 { len } else { team.0 * MOST_TERMS };
    let parts = len.div_ceil(piece);
    let partial = (parts > 1).then(|| passes.scratch(&[count, parts]));
    passes.add(|s| {
        term(s);
        team.define(s, "combined", fold, "f32");
        let (range, end) = match &partial {
            Some(partial) => {
                let [parts, piece, len] = [parts, piece, len].map(|number| s.number(number));
                let range = format!("let own = line / {parts}; let start = line % {parts} * {piece}; let end = min(start + {piece}, {len});");
                (range, s.store(partial, "line", "total"))
            }
            None => {
                done(s);
                (format!("let own = line; let start = 0u; let end = {};", s.number(len)), "done(line, total);".into())
            }
        };
        let body = format!(
            "{} {range}
            var total: f32 = {};
            for (var k = start + first; k < end; k += {}u) {{ total = {}; }}
            total = combined(total);
            if first == 0u {{ {end} }}",
            team.start(s, count * parts),
            fold.identity(),
            team.0,
            fold.of("total", "term(own, k)"),
        );
        Launch { groups: team.groups(count * parts), threads: team.threads(), turns: team.turns(piece.min(len)), body }
    });
    if let Some(partial) = partial {
        fold_parts(passes, fold, &partial, done);
    }
}

/// Combines each row of a matrix.
pub(super) fn fold_parts(passes: &mut Passes, kind: Fold, parts: &Operand, done: Define<'_>) {
    let lines = Lines { fold: kind, count: parts.shape[0], len: parts.shape[1], is_contiguous: parts.strides[1] == 1 };
    fold(passes, lines, &|s| define_line(s, "term", parts, &parts.shape, [&[0], &[1]]), done);
}

/// Defines `name(line, k)`, for the elements of `x` in lines along `reduced`. It may broadcast to `shape`.
pub(super) fn define_line(s: &mut Shader, name: &str, x: &Operand, shape: &[usize], [kept, reduced]: [&[usize]; 2]) {
    let at = format!("{} + {}", s.along("line", x, shape, kept), s.along("k", x, shape, reduced));
    let value = s.load(x, &at);
    s.declare(&format!("fn {name}(line: u32, k: u32) -> f32 {{ return {value}; }}"));
}

/// Defines `done`, where the lines are the result's elements in order.
pub(super) fn define_done(s: &mut Shader, finish: Finish<'_>, value: &str) {
    finish.define(s, &[&axes(0..finish.result.shape.len())]);
    s.declare(&format!("fn done(line: u32, total: f32) {{ finish(line, {value}); }}"));
}

pub(super) fn reduce(passes: &mut Passes, x: &Operand, reduction: Reduction, reduced: &[usize], finish: Finish<'_>) {
    let kept = Vec::from_iter((0..x.shape.len()).filter(|axis| !reduced.contains(axis)));
    let kind = match reduction {
        Reduction::Product => Fold::Product,
        Reduction::Max => Fold::Max,
        Reduction::Min => Fold::Min,
        _ => Fold::Sum,
    };
    let lines = Lines {
        fold: kind,
        count: count_on(x, &kept),
        len: count_on(x, reduced),
        is_contiguous: runs_along(x, reduced),
    };
    let done = |s: &mut Shader| {
        let mean = (reduction == Reduction::Mean).then(|| format!("divide(total, {})", s.float(lines.len as f32)));
        define_done(s, finish, mean.as_deref().unwrap_or("total"));
    };
    fold(passes, lines, &|s| define_line(s, "term", x, &x.shape, [&kept, reduced]), &done);
}
