use axlane_contract::{Attention, AttentionSpec, HeadStrides, MaskedRows};
use axlane_simd::Isa;
use proptest::prelude::*;

use crate::support::*;

pub(crate) fn len(strides: HeadStrides, [batch, heads, rows, width]: [usize; 4]) -> usize {
    extent([(batch, strides.batch), (heads, strides.head), (rows, strides.row), (width, 1)])
}

pub(crate) fn at(strides: HeadStrides, batch: usize, head: usize, row: usize) -> usize {
    batch * strides.batch + head * strides.head + row * strides.row
}

/// Heads side by side within each row, with a gap, as a merged projection leaves them.
pub(crate) fn interleaved(heads: usize, rows: usize, width: usize) -> HeadStrides {
    let row = heads * width + 3;
    HeadStrides { batch: rows * row, head: width, row }
}

fn reference(spec: &AttentionSpec, [q, k, v]: [&[f32]; 3], bias: &[f32], out_len: usize) -> Vec<f64> {
    let mut out = vec![f64::NAN; out_len];
    for index in 0..spec.batch * spec.heads * spec.queries {
        let (batch, head, row) =
            (index / spec.queries / spec.heads, index / spec.queries % spec.heads, index % spec.queries);
        let kv_head = head / (spec.heads / spec.kv_heads);
        let score = |key: usize| {
            let term =
                |i| f64::from(q[at(spec.q, batch, head, row) + i]) * f64::from(k[at(spec.k, batch, kv_head, key) + i]);
            let bias = spec.bias.map_or(0.0, |strides| bias[at(strides, batch, head, row) + key]);
            let future = spec.causal.is_some_and(|offset| key as isize > row as isize + offset);
            if future {
                f64::NEG_INFINITY
            } else {
                (0..spec.depth).map(term).sum::<f64>() * f64::from(spec.scale) + f64::from(bias)
            }
        };
        let scores: Vec<f64> = (0..spec.keys).map(score).collect();
        let max = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let weights: Vec<f64> = scores.iter().map(|score| (score - max).exp()).collect();
        let total: f64 = weights.iter().sum();
        let zeroed = spec.masked_rows == MaskedRows::Zero && scores.iter().all(|&score| score == f64::NEG_INFINITY);
        for col in 0..spec.value_depth {
            let term = |key: usize| weights[key] / total * f64::from(v[at(spec.v, batch, kv_head, key) + col]);
            out[at(spec.out, batch, head, row) + col] = if zeroed { 0.0 } else { (0..spec.keys).map(term).sum() };
        }
    }
    out
}

/// Rows that are padded at either end, full of holes, wholly hidden or NaN, with `hidden` for the mask's value.
fn masks(rows: usize, keys: usize, hidden: f32, seed: u64) -> Vec<f32> {
    let mut bias = values(rows * keys, 4);
    for (row, draw) in bias.chunks_mut(keys.max(1)).zip(bits(rows, seed)) {
        let cut = (draw as usize >> 8) % (keys + 1);
        match (seed % 4, draw % 16) {
            (_, 0) => row.fill(hidden),
            (0, _) => row[cut / 2..].fill(hidden),
            (1, _) => row[..(cut + keys) / 2].fill(hidden),
            (2, 1) => row[cut % keys] = f32::NAN,
            _ => row.iter_mut().skip(cut % 3).step_by(3).for_each(|value| *value = hidden),
        }
    }
    bias
}

fn lengths() -> impl Strategy<Value = (usize, usize)> {
    prop_oneof![
        2 => (Just(1), size()),
        2 => (Just(1), prop_oneof![510..515usize, 513..1500usize]),
        5 => (0..20usize, size()),
        1 => (1..11usize, 500..1100usize),
        1 => (90..130usize, 1..70usize),
    ]
}

proptest! {
    #[test]
    fn agrees_with_the_reference(
        isa in isa(),
        (batch, kv_heads, group) in (1..3usize, 1..3usize, 1..4usize),
        (queries, keys) in lengths(),
        [depth, value_depth] in [0, 1].map(|_| prop_oneof![0..20usize, Just(16), Just(32)]),
        (merged, zeros, broadcast) in any::<(bool, bool, [bool; 3])>(),
        hidden in prop::option::weighted(0.7, prop::sample::select(vec![f32::NEG_INFINITY, f32::MIN])),
        (causal, seed) in (prop::option::of(-3..4isize), any::<u64>()),
    ) {
        let batch = if queries * keys > 1000 { 1 } else { batch };
        let heads = kv_heads * if queries * keys > 3000 { 1 } else { group };
        let mut spec = AttentionSpec::dense([batch, heads, queries, depth], [kv_heads, keys, value_depth]);
        if merged {
            (spec.q, spec.out) = (interleaved(heads, queries, depth), interleaved(heads, queries, value_depth));
            (spec.k, spec.v) = (interleaved(kv_heads, keys, depth), interleaved(kv_heads, keys, value_depth));
        }
        spec.scale *= 3.0;
        spec.causal = causal.map(|offset| offset + (seed >> 8 & 1) as isize * (keys as isize - queries as isize));
        spec.masked_rows = if zeros { MaskedRows::Zero } else { MaskedRows::Nan };
        let (dense, keep) = (HeadStrides::dense(heads, queries, keys), broadcast.map(usize::from));
        spec.bias = hidden.map(|_| HeadStrides {
            batch: dense.batch * keep[0],
            head: dense.head * keep[1],
            row: dense.row * keep[2],
        });
        let bias = hidden.map(|hidden| masks(batch * heads * queries, keys, hidden, seed));

        let q = values(len(spec.q, [batch, heads, queries, depth]), 1);
        let k = values(len(spec.k, [batch, kv_heads, keys, depth]), 2);
        let v = values(len(spec.v, [batch, kv_heads, keys, value_depth]), 3);
        let out_len = len(spec.out, [batch, heads, queries, value_depth]);
        let found = on_every_pool(|pool| {
            let (plan, mut out) = (Attention::new(isa, &spec, pool.threads()).unwrap(), stale(out_len));
            plan.run(pool, [&q, &k, &v], bias.as_deref(), &mut out, &mut stale(plan.scratch_len()));
            out
        });
        assert_close(&found, &reference(&spec, [&q, &k, &v], &bias.unwrap_or_default(), out_len), 1e-5);
    }
}

#[test]
fn hidden_keys_are_skipped() {
    let mut spec = AttentionSpec::dense([1, 1, 12, 16], [1, 200, 16]);
    spec.bias = Some(HeadStrides { batch: 0, head: 0, row: 0 });
    let (mut bias, mut kv) = (vec![f32::MIN; 200], stale(200 * 16));
    bias[64..100].fill(0.0);
    kv[64 * 16..100 * 16].fill(0.5);
    for isa in Isa::all() {
        let (plan, mut out) = (Attention::new(isa, &spec, 1).unwrap(), stale(12 * 16));
        plan.run(pools()[0], [&values(12 * 16, 1), &kv, &kv], Some(&bias), &mut out, &mut stale(plan.scratch_len()));
        assert_close(&out, &[0.5; 12 * 16], 1e-6);
    }
}

#[test]
fn scratch_does_not_grow_with_the_length() {
    let scratch = |len| {
        Attention::new(Isa::best(), &AttentionSpec::dense([1, 8, len, 64], [8, len, 64]), 2).unwrap().scratch_len()
    };
    assert!(scratch(1 << 16) <= scratch(768));
}

#[test]
fn bad_sizes_are_named() {
    let error = |spec| Attention::new(Isa::best(), &spec, 1).unwrap_err().to_string();
    assert_eq!(
        error(AttentionSpec::dense([1, 3, 2, 4], [2, 2, 4])),
        "3 query heads cannot be shared evenly by 2 key heads"
    );
    let mut spec = AttentionSpec::dense([1, 2, 2, 4], [2, 2, 4]);
    spec.out.head = 4;
    assert!(error(spec).starts_with("the output's rows overlap"));
}
