//! The cotangents of an attention, without stored scores: one pass that owns queries, and one that owns keys.

use axlane_runtime::device::{Head, Operand};

use super::attention::{Attention, columns, four};
use crate::{
    shader::{Passes, Shader},
    team::{LOWEST, THREADS},
};

/// A factor of zero stands for a row whose weights are all zero.
const WEIGHTS_OF: &str = "fn weights_of(scores: vec4f, base: vec4f, factor: vec4f) -> vec4f {
    return select(exponentials(scores - base) * factor, vec4f(), bitcast<vec4u>(factor) == vec4u());
}";

pub(super) fn backward(passes: &mut Passes, head: &Head<'_>, results: &[Operand]) {
    let own = Attention::new(head);
    // For each row: what its scores are measured from, the factor of its weights, and their cotangents' mean.
    let notes = passes.scratch(&[&own.q.shape[..3], &[3]].concat());
    let common = |s: &mut Shader, count: usize| {
        Attention::define_rows(s, "cotangent", &head.operands[3]);
        s.declare(WEIGHTS_OF);
        s.share("of_products", "vec4f", THREADS);
        own.define(s, count)
    };
    passes.add(|s| {
        let at = Attention::at_row(s, &notes, "owns[lane % 4u]", "lane / 4u");
        let block = format!(
            "let j = min(start + lane, count - 1u); let is_key = start + lane < count;
            let products = queries_times(j);
            let scores = select(vec4f({LOWEST}), {}, is_key);
            let of_weights = select(vec4f(), cotangents_times(j), is_key);",
            four("score(owns.#, j, products.#)"),
        );
        let body = format!(
            "{start} {queries} {cotangents}
            let count = {count};
            var peak = vec4f({LOWEST}); var total = vec4f(); var mean = vec4f(); var stain = vec4f();
            for (var start = 0u; start < count; start += {THREADS}u) {{
                {block} {follow}
                mean = mean * shrink + weights * of_weights;
                stain += of_weights * {zero};
            }}
            {conclude}
            let base = select(peak, vec4f(), are_lowest(peak));
            let factor = select(inverse, vec4f(), are_zeros);
            mean = select(team_sum(mean) * inverse, team_sum(stain), are_zeros);
            var noted = array(base, factor, mean);
            if lane < 12u {{ {note} }}
            {sums}
            for (var start = 0u; start < count; start += {THREADS}u) {{
                {block}
                let of_scores = weights_of(scores, base, factor) * (of_weights - mean);
                of_products[lane] = {scaled};
                workgroupBarrier();
                for (var other = 0u; other < min({THREADS}u, count - start); other++) {{ {add} }}
                workgroupBarrier();
            }}
            {store}",
            start = common(s, own.rows),
            queries = Attention::hold(s, "queries", ["query", "key"], own.depth),
            cotangents = Attention::hold(s, "cotangents", ["cotangent", "value"], own.width),
            count = s.number(own.keys),
            follow = Attention::follow_peak(s),
            zero = s.float(0.0),
            conclude = own.conclude(),
            note = s.store(&notes, &at, "noted[lane / 4u][lane % 4u]"),
            sums = columns(own.depth, "var sum@ = vec4f();"),
            scaled = four("scaled(owns.#, j, of_scores.#)"),
            add = columns(own.depth, "sum@ = fma(of_products[other], vec4f(key(start + other, $)), sum@);"),
            store =
                Attention::store(s, &results[0], "sum@", |s| Attention::at_row(s, &results[0], "owns[own]", "column")),
        );
        own.launch([own.rows, own.keys], 2, body)
    });
    passes.add(|s| {
        Attention::define_rows(s, "noted", &notes);
        s.share("block", "vec4f", THREADS);
        let [store_keys, store_values] = [(&results[1], "key_sum@"), (&results[2], "value_sum@")]
            .map(|(x, value)| Attention::store(s, x, value, |s| s.at(x, &["item", "key_head", "owns[own]", "column"])));
        let body = format!(
            "{start} {keys} {values}
            let count = {count};
            {key_sums} {value_sums}
            for (var start = 0u; start < count; start += {THREADS}u) {{
                let row = min(start + lane, count - 1u);
                let products = keys_times(row);
                let weights = weights_of({scores}, vec4f(noted(row, 0u)), vec4f(noted(row, 1u)));
                let of_scores = weights * (values_times(row) - noted(row, 2u));
                block[lane] = weights;
                of_products[lane] = {scaled};
                workgroupBarrier();
                for (var other = 0u; other < min({THREADS}u, count - start); other++) {{ {add_keys} {add_values} }}
                workgroupBarrier();
            }}
            {store_keys} {store_values}",
            start = common(s, own.keys),
            keys = Attention::hold(s, "keys", ["key", "query"], own.depth),
            values = Attention::hold(s, "values", ["value", "cotangent"], own.width),
            count = s.number(own.rows),
            key_sums = columns(own.depth, "var key_sum@ = vec4f();"),
            value_sums = columns(own.width, "var value_sum@ = vec4f();"),
            scores = four("score(row, owns.#, products.#)"),
            scaled = four("scaled(row, owns.#, of_scores.#)"),
            add_keys =
                columns(own.depth, "key_sum@ = fma(of_products[other], vec4f(query(start + other, $)), key_sum@);"),
            add_values =
                columns(own.width, "value_sum@ = fma(block[other], vec4f(cotangent(start + other, $)), value_sum@);"),
        );
        own.launch([own.keys, own.rows], 1, body)
    });
}
