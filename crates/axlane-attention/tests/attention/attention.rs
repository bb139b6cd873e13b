use axlane_attention::{Attention, AttentionSpec, HeadStrides, MaskedRows, Masks};
use axlane_simd::Isa;
use axlane_tensor::f16;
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

fn reference(spec: &AttentionSpec, [q, k, v]: [&[f32]; 3], masks: Masks, out_len: usize) -> Vec<f64> {
    let mut out = vec![f64::NAN; out_len];
    for index in 0..spec.batch * spec.heads * spec.queries {
        let (batch, head, row) =
            (index / spec.queries / spec.heads, index / spec.queries % spec.heads, index % spec.queries);
        let kv_head = head / (spec.heads / spec.kv_heads);
        let keys = masks.lengths.map_or(spec.keys, |lengths| lengths[batch].clamp(0, spec.keys as i64) as usize);
        let score = |key: usize| {
            let term =
                |i| f64::from(q[at(spec.q, batch, head, row) + i]) * f64::from(k[at(spec.k, batch, kv_head, key) + i]);
            let bias = spec.bias.map_or(0.0, |strides| masks.bias.unwrap()[at(strides, batch, head, row) + key]);
            let is_shown =
                spec.shown.is_none_or(|strides| masks.shown.unwrap()[at(strides, batch, head, row) + key] != 0);
            let future = spec.causal.is_some_and(|offset| key as isize > row as isize + offset);
            if future {
                f64::NEG_INFINITY
            } else if !is_shown {
                bias.into()
            } else {
                (0..spec.depth).map(term).sum::<f64>() * f64::from(spec.scale) + f64::from(bias)
            }
        };
        let scores: Vec<f64> = (0..keys).map(score).collect();
        let max = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let weights: Vec<f64> = scores.iter().map(|score| (score - max).exp()).collect();
        let total: f64 = weights.iter().sum();
        let zeroed = match spec.masked_rows {
            MaskedRows::Zero => scores.iter().all(|&score| score == f64::NEG_INFINITY),
            MaskedRows::ZeroIfUndefined => total.is_nan() || keys == 0,
            _ => false,
        };
        for col in 0..spec.value_depth {
            let weight = |key: usize| if zeroed { 0.0 } else { weights[key] / total };
            let sum = (0..keys).map(|key| weight(key) * f64::from(v[at(spec.v, batch, kv_head, key) + col])).sum();
            out[at(spec.out, batch, head, row) + col] =
                if keys == 0 && spec.keys > 0 && !zeroed { f64::NAN } else { sum };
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
        [depth, value_depth] in [0, 1].map(|_| prop_oneof![0..20usize, Just(16), Just(32), Just(64)]),
        (merged, broadcast, [replaces, has_room, has_halves]) in any::<(bool, [bool; 3], [bool; 3])>(),
        masked_rows in prop::sample::select(&[MaskedRows::Nan, MaskedRows::Zero, MaskedRows::ZeroIfUndefined]),
        spoiled in prop::collection::vec((0..3usize, any::<usize>(), prop::sample::select(&[f32::NAN, f32::INFINITY])), 0..3),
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
        (spec.masked_rows, spec.has_halves) = (masked_rows, has_halves);
        let (dense, keep) = (HeadStrides::dense(heads, queries, keys), broadcast.map(usize::from));
        spec.bias = hidden.map(|_| HeadStrides {
            batch: dense.batch * keep[0],
            head: dense.head * keep[1],
            row: dense.row * keep[2],
        });
        let bias = hidden.map(|hidden| masks(batch * heads * queries, keys, hidden, seed));
        spec.shown = spec.bias.filter(|_| replaces);
        let shown: Vec<_> = bias.iter().flatten().map(|&bias| u8::from(bias > -0.9)).collect();
        let lengths: Vec<_> = bits(batch, seed).map(|bits| (bits as usize % (keys + 3)) as i64 - 1).collect();
        let mut masks = Masks::default();
        (masks.bias, masks.shown, masks.lengths) = (bias.as_deref(), spec.shown.map(|_| &shown[..]), has_room.then_some(&lengths[..]));

        let mut inputs = [
            values(len(spec.q, [batch, heads, queries, depth]), 1),
            values(len(spec.k, [batch, kv_heads, keys, depth]), 2),
            values(len(spec.v, [batch, kv_heads, keys, value_depth]), 3),
        ];
        for (input, at, value) in spoiled {
            at.checked_rem(inputs[input].len()).into_iter().for_each(|at| inputs[input][at] = value);
        }
        let halves = [1, 2].map(|input| Vec::from_iter(inputs[input].iter().map(|&x| f16::from_f32(x))));
        for (input, halves) in inputs[1..].iter_mut().zip(&halves).filter(|_| has_halves) {
            *input = halves.iter().map(|half| half.to_f32()).collect();
        }
        let [q, k, v] = inputs;
        let out_len = len(spec.out, [batch, heads, queries, value_depth]);
        let found = on_every_pool(|pool| {
            let (plan, mut out) = (Attention::new(isa, &spec, pool.threads()).unwrap(), stale(out_len));
            match has_halves {
                true => plan.run_on_halves(pool, &q, [&halves[0], &halves[1]], masks, &mut out, &mut stale(plan.scratch_len())),
                false => plan.run_masked(pool, [&q, &k, &v], masks, &mut out, &mut stale(plan.scratch_len())),
            }
            out
        });
        assert_close(&found, &reference(&spec, [&q, &k, &v], masks, out_len), 1e-5);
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
