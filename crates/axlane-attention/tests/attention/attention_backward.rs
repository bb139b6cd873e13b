use axlane_attention::{AttentionBackward, AttentionSpec, HeadStrides, MaskedRows};
use axlane_simd::Isa;
use proptest::prelude::*;

use crate::{
    attention::{at, interleaved, len},
    support::*,
};

fn shapes(spec: &AttentionSpec) -> [[usize; 4]; 4] {
    let AttentionSpec { batch, heads, kv_heads, queries, keys, depth, value_depth, .. } = *spec;
    [(heads, queries, depth), (kv_heads, keys, depth), (kv_heads, keys, value_depth), (heads, queries, value_depth)]
        .map(|(heads, rows, width)| [batch, heads, rows, width])
}

/// The three cotangents one after another, each laid out like its value, with NaN between the rows.
fn reference(spec: &AttentionSpec, [q, k, v, g]: [&[f32]; 4], bias: &[f32]) -> Vec<f64> {
    let [mut dq, mut dk, mut dv] = [(spec.q, 0), (spec.k, 1), (spec.v, 2)].map(|(strides, input)| {
        let shape @ [batch, heads, rows, width] = shapes(spec)[input];
        let mut result = vec![f64::NAN; len(strides, shape)];
        for index in (0..batch * heads * rows).filter(|_| width > 0) {
            result[at(strides, index / rows / heads, index / rows % heads, index % rows)..][..width].fill(0.0);
        }
        result
    });
    let dot = |a: &[f32], i: usize, b: &[f32], j: usize, len| {
        (0..len).map(|at| f64::from(a[i + at]) * f64::from(b[j + at])).sum::<f64>()
    };
    for index in 0..spec.batch * spec.heads * spec.queries {
        let (batch, head, row) =
            (index / spec.queries / spec.heads, index / spec.queries % spec.heads, index % spec.queries);
        let (kv_head, scale) = (head / (spec.heads / spec.kv_heads), f64::from(spec.scale));
        let (query, out) = (at(spec.q, batch, head, row), at(spec.out, batch, head, row));
        let places: Vec<_> = (0..spec.keys).map(|key| [spec.k, spec.v].map(|x| at(x, batch, kv_head, key))).collect();
        let power = |key: usize| {
            let bias = spec.bias.map_or(0.0, |strides| bias[at(strides, batch, head, row) + key]);
            let future = spec.causal.is_some_and(|offset| key as isize > row as isize + offset);
            if future { 0.0 } else { (dot(q, query, k, places[key][0], spec.depth) * scale + f64::from(bias)).exp() }
        };
        let powers: Vec<_> = (0..spec.keys).map(power).collect();
        let total: f64 = powers.iter().sum();
        if total == 0.0 && spec.masked_rows == MaskedRows::Zero {
            continue;
        }
        let of_weights: Vec<_> = places.iter().map(|place| dot(g, out, v, place[1], spec.value_depth)).collect();
        let expected = powers.iter().zip(&of_weights).map(|(power, of)| power * of).sum::<f64>() / total;
        for ((&[key, value], power), of_weight) in places.iter().zip(powers).zip(of_weights) {
            let of_product = power / total * (of_weight - expected) * scale;
            for i in 0..spec.depth {
                dq[query + i] += of_product * f64::from(k[key + i]);
                dk[key + i] += of_product * f64::from(q[query + i]);
            }
            (0..spec.value_depth).for_each(|i| dv[value + i] += power / total * f64::from(g[out + i]));
        }
    }
    [dq, dk, dv].concat()
}

fn lengths() -> impl Strategy<Value = (usize, usize)> {
    prop_oneof![6 => (0..15usize, size()), 1 => (1..4usize, 250..530usize), 2 => (90..200usize, 1..20usize)]
}

proptest! {
    #[test]
    fn agrees_with_the_reference(
        isa in isa(),
        (batch, kv_heads, group) in (1..3usize, 1..3usize, 1..4usize),
        (queries, keys) in lengths(),
        [depth, value_depth] in [0, 1].map(|_| prop_oneof![8 => 0..20usize, 2 => Just(32), 1 => Just(65)]),
        (merged, zeros, broadcast) in (any::<bool>(), prop::bool::weighted(0.7), any::<Option<[bool; 3]>>()),
        (causal, seed) in (prop::option::of(-2..4isize), any::<u64>()),
    ) {
        let (batch, kv_heads) = if queries * keys > 400 { (1, 1) } else { (batch, kv_heads) };
        let heads = kv_heads * group;
        let mut spec = AttentionSpec::dense([batch, heads, queries, depth], [kv_heads, keys, value_depth]);
        if merged {
            [spec.q, spec.k, spec.v, spec.out] = shapes(&spec).map(|[_, heads, rows, width]| interleaved(heads, rows, width));
        }
        spec.scale *= 3.0;
        spec.causal = causal.map(|offset| offset + (seed & 1) as isize * (keys as isize - queries as isize));
        spec.masked_rows = if zeros { MaskedRows::Zero } else { MaskedRows::Nan };
        let dense = HeadStrides::dense(heads, queries, keys);
        spec.bias = broadcast.map(|keep| keep.map(usize::from)).map(|keep| HeadStrides {
            batch: dense.batch * keep[0],
            head: dense.head * keep[1],
            row: dense.row * keep[2],
        });
        let masked = |value: &f32| if *value < -0.4 { f32::NEG_INFINITY } else { *value };
        let bias: Vec<_> = values(batch * dense.batch, seed).iter().map(masked).collect();
        let layouts = [spec.q, spec.k, spec.v, spec.out];
        let inputs = [0, 1, 2, 3].map(|input| values(len(layouts[input], shapes(&spec)[input]), input as u64));
        let inputs = inputs.each_ref().map(Vec::as_slice);
        let found = on_every_pool(|pool| {
            let plan = AttentionBackward::new(isa, &spec, [spec.q, spec.k, spec.v], pool.threads()).unwrap();
            let mut results = [0, 1, 2].map(|input| stale(inputs[input].len()));
            let targets = results.each_mut().map(Vec::as_mut_slice);
            plan.run(pool, inputs, spec.bias.map(|_| &bias[..]), targets, &mut stale(plan.scratch_len()));
            results.concat()
        });
        assert_close(&found, &reference(&spec, inputs, &bias), 5e-5);
    }
}

#[test]
fn scores_are_never_all_held_and_overlapping_results_are_refused() {
    let mut spec = AttentionSpec::dense([1, 1, 8192, 64], [1, 8192, 64]);
    let plan = |spec: &AttentionSpec| AttentionBackward::new(Isa::best(), spec, [spec.q, spec.k, spec.v], 1);
    assert!(plan(&spec).unwrap().scratch_len() < 8192 * 8192 / 4);
    spec.k.row = 63;
    assert!(plan(&spec).unwrap_err().to_string().contains("overlap"));
}
