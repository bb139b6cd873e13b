//! Attention without stored scores.
//!
//! A workgroup owns four rows, as the components of vectors, and walks along the keys 64 at a time. Each thread first
//! scores one key, and then adds the block's values up along its own columns. The rows of the heads that share a key
//! head are stacked, so that a single token's heads also share their reads.

use axlane_ir::{DType, EmptyRows, Op, PAGE};
use axlane_runtime::device::{Head, Operand};

use crate::{
    shader::{Launch, Passes, Shader},
    team::{Fold, LOWEST, THREADS, Team},
};

/// An attention, or its backward form.
pub(super) struct Attention<'a> {
    pub(super) q: &'a Operand,
    pub(super) k: &'a Operand,
    pub(super) v: &'a Operand,
    table: Option<&'a Operand>,
    bias: Option<&'a Operand>,
    shown: Option<&'a Operand>,
    lengths: Option<&'a Operand>,
    scale: f32,
    causal: bool,
    pub(super) empty_rows: EmptyRows,
    pub(super) keys: usize,
    /// The rows that one key head serves.
    pub(super) rows: usize,
    pub(super) depth: usize,
    pub(super) width: usize,
}

/// `pattern` for each of a vector's components, which `#` stands for.
pub(super) fn four(pattern: &str) -> String {
    format!("vec4f({})", ["x", "y", "z", "w"].map(|component| pattern.replace('#', component)).join(", "))
}

/// `pattern` for each of the columns that a thread adds up: `@` is their number, and `$` the column.
pub(super) fn columns(width: usize, pattern: &str) -> String {
    let column = |number: usize| format!("min(lane + {}u, {}u)", number * THREADS, width - 1);
    (0..width.div_ceil(THREADS))
        .map(|number| pattern.replace('@', &number.to_string()).replace('$', &column(number)))
        .collect()
}

impl<'a> Attention<'a> {
    pub(super) fn new(head: &'a Head<'_>) -> Self {
        let (first_mask, scale, causal, empty_rows) = match *head.op {
            Op::Attention { scale, causal, empty_rows } => (3, scale, causal, empty_rows),
            Op::AttentionBackward { scale, causal, empty_rows } => (4, scale, causal, empty_rows),
            _ => unreachable!("the operation is an attention"),
        };
        let ([q, k, v], masks) = ([0, 1, 2].map(|at| &head.operands[at]), &head.operands[first_mask..]);
        let (table, bias, last) = match head.is_paged {
            true => (masks.first(), masks.get(2), masks.get(1)),
            false => (None, masks.first(), masks.get(1)),
        };
        let [shown, lengths] = [DType::Bool, DType::U32].map(|dtype| last.filter(|last| last.dtype == dtype));
        let (keys, rows) =
            (table.map_or(k.shape[2], |table| table.shape[1] * PAGE), q.shape[1] / k.shape[1] * q.shape[2]);
        let (scale, depth, width) = (scale.0 as f32, q.shape[3], v.shape[3]);
        Self { q, k, v, table, bias, shown, lengths, scale, causal, empty_rows, keys, rows, depth, width }
    }

    /// Where a tensor with the queries' first three axes has `column` of the stacked `row`.
    pub(super) fn at_row(s: &mut Shader, x: &Operand, row: &str, column: &str) -> String {
        s.at(x, &["item", &format!("head_of({row})"), &format!("query_of({row})"), column])
    }

    /// Defines `name(row, column)`.
    pub(super) fn define_rows(s: &mut Shader, name: &str, x: &Operand) {
        let at = Self::at_row(s, x, "row", "column");
        let value = s.load(x, &at);
        s.declare(&format!("fn {name}(row: u32, column: u32) -> f32 {{ return {value}; }}"));
    }

    /// Defines `query`, `key`, `value`, `score`, `scaled` and `key_count`. Gives the statements that find the workgroup's
    /// `item`, its `key_head`, and the four of `count` positions that it `owns`.
    pub(super) fn define(&self, s: &mut Shader, count: usize) -> String {
        let [queries, served] = [self.q.shape[2], self.q.shape[1] / self.k.shape[1]].map(|number| s.number(number));
        s.declare(&format!(
            "var<private> item: u32; var<private> key_head: u32;
            fn head_of(row: u32) -> u32 {{ return key_head * {served} + row / {queries}; }}
            fn query_of(row: u32) -> u32 {{ return row % {queries}; }}"
        ));
        Self::define_rows(s, "query", self.q);
        let (page, within) = (
            self.table.map(|table| {
                let at = s.at(table, &["item", &format!("j / {PAGE}u")]);
                s.load(table, &at)
            }),
            format!("j % {PAGE}u"),
        );
        for (name, x) in [("key", self.k), ("value", self.v)] {
            let at = match &page {
                Some(page) if name == "key" => s.at(x, &[page, "key_head", "column", &within]),
                Some(page) => s.at(x, &[page, "key_head", &within, "column"]),
                None => s.at(x, &["item", "key_head", "j", "column"]),
            };
            let element = s.load(x, &at);
            s.declare(&format!("fn {name}(j: u32, column: u32) -> f32 {{ return {element}; }}"));
        }
        let [shown, bias] = [(self.shown, "1.0"), (self.bias, "0.0")].map(|(mask, absent)| {
            mask.map_or(absent.into(), |mask| {
                let at = Self::at_row(s, mask, "row", "j");
                s.load(mask, &at)
            })
        });
        let (keys, scale) = (s.number(self.keys), s.float(self.scale));
        let length = self.lengths.map_or(keys.clone(), |lengths| format!("min({}, {keys})", s.load(lengths, "item")));
        let is_later = if self.causal { format!("j + {queries} > query_of(row) + {keys}") } else { "false".into() };
        s.declare(&format!(
            "fn key_count() -> u32 {{ return {length}; }}
            fn is_shown(row: u32, j: u32) -> bool {{ return {shown} != 0.0; }}
            fn scaled(row: u32, j: u32, x: f32) -> f32 {{ return select(0.0, x, is_shown(row, j)) * {scale}; }}
            fn score(row: u32, j: u32, product: f32) -> f32 {{
                return select(scaled(row, j, product) + {bias}, {LOWEST}, (j >= key_count()) | ({is_later}));
            }}"
        ));
        let sizes = [self.q.shape[0], self.k.shape[1], count.div_ceil(4)];
        let [item, key_head, quad] = [0, 1, 2].map(|axis| s.position("group", &sizes, axis));
        let last = s.number(count - 1);
        format!(
            "item = {item}; key_head = {key_head}; let owns = min({quad} * 4u + vec4u(0u, 1u, 2u, 3u), vec4u({last}));"
        )
    }

    /// Shares the owned positions of `source` as `name`, and defines `name_times(other)`, their products by `partner`.
    pub(super) fn hold(s: &mut Shader, name: &str, [source, partner]: [&str; 2], len: usize) -> String {
        s.share(name, "vec4f", len);
        s.declare(&format!(
            "fn {name}_times(other: u32) -> vec4f {{
                var sum = vec4f();
                for (var column = 0u; column < {len}u; column++) {{ sum = fma({name}[column], vec4f({partner}(other, column)), sum); }}
                return sum;
            }}"
        ));
        let own = four(&format!("{source}(owns.#, column)"));
        format!(
            "for (var column = lane; column < {len}u; column += {THREADS}u) {{ {name}[column] = {own}; }} workgroupBarrier();"
        )
    }

    /// Statements that take a block's `scores` into `peak`, and give its `weights` and how much earlier ones `shrink`.
    pub(super) fn follow_peak(s: &mut Shader) -> &'static str {
        Team(THREADS).define(s, "team_peak", Fold::Peak, "vec4f");
        Team(THREADS).define(s, "team_sum", Fold::Sum, "vec4f");
        "let earlier = peak;
        peak = max(peak, team_peak(as_peaks(scores)));
        let base = select(peak, vec4f(), are_lowest(peak));
        let weights = exponentials(scores - base);
        let shrink = exponentials(earlier - base);
        total = total * shrink + weights;"
    }

    /// Statements that give the `inverse` of each row's total, and whether its weights `are_zeros`.
    pub(super) fn conclude(&self) -> String {
        let are_zeros = match self.empty_rows {
            EmptyRows::Nan => "vec4<bool>()",
            EmptyRows::Zero => "are_lowest(peak)",
            EmptyRows::ZeroIfUndefined => "are_lowest(peak) | are_nan(total)",
        };
        format!(
            "total = team_sum(total);
            let are_zeros = {are_zeros};
            let inverse = select(1.0 / total, vec4f(not_a_number()), are_lowest(peak));"
        )
    }

    /// Statements that store `value`, a vector for each of a thread's columns, at the `place` of each owned position.
    pub(super) fn store(s: &mut Shader, x: &Operand, value: &str, place: impl FnOnce(&mut Shader) -> String) -> String {
        let at = place(s);
        // A position or a column past the end stands for the last, and stores the same value again.
        let store = s.store(x, &at, "all[own]");
        columns(
            x.shape[3],
            &format!("{{ let column = $; let all = {value}; for (var own = 0; own < 4; own++) {{ {store} }} }}"),
        )
    }

    /// For workgroups that own `count` positions and walk along `others`, with `walks` loops in each block.
    pub(super) fn launch(&self, [count, others]: [usize; 2], walks: usize, body: String) -> Launch {
        let turns = (others.div_ceil(THREADS) + 1) * walks * (self.depth + self.width + 2 * THREADS);
        Launch { groups: self.q.shape[0] * self.k.shape[1] * count.div_ceil(4), threads: THREADS, turns, body }
    }
}

pub(super) fn forward(passes: &mut Passes, head: &Head<'_>, result: &Operand) {
    let own = Attention::new(head);
    passes.add(|s| {
        s.share("block", "vec4f", THREADS);
        s.declare("var<workgroup> shared_count: u32;");
        // A weight of zero still carries a value's NaN, which `stains` keep.
        let body = format!(
            "{start} {hold}
            if lane == 0u {{ shared_count = key_count(); }}
            let count = workgroupUniformLoad(&shared_count);
            var peak = vec4f({LOWEST}); var total = vec4f(); {sums}
            for (var start = 0u; start < count; start += {THREADS}u) {{
                let j = min(start + lane, count - 1u);
                let products = queries_times(j);
                let scores = select(vec4f({LOWEST}), {scores}, start + lane < count);
                {follow}
                block[lane] = weights;
                workgroupBarrier();
                {shrink}
                for (var other = 0u; other < min({THREADS}u, count - start); other++) {{ {add} }}
                workgroupBarrier();
            }}
            {conclude} {store}",
            start = own.define(s, own.rows),
            hold = Attention::hold(s, "queries", ["query", "key"], own.depth),
            sums = columns(own.width, "var sum@ = vec4f(); var stain@ = 0.0;"),
            scores = four("score(owns.#, j, products.#)"),
            follow = Attention::follow_peak(s),
            shrink = columns(own.width, "sum@ *= shrink;"),
            add = columns(
                own.width,
                &format!("{{ let x = value(start + other, $); sum@ = fma(block[other], vec4f(x), sum@); stain@ += x * {}; }}", s.float(0.0))
            ),
            conclude = own.conclude(),
            store = Attention::store(s, result, "select(sum@ * inverse, vec4f(stain@), are_zeros)", |s| {
                Attention::at_row(s, result, "owns[own]", "column")
            }),
        );
        own.launch([own.rows, own.keys], 1, body)
    });
}
