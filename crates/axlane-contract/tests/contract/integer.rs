use axlane_contract::{
    ByteType, Coding, GemmShape, IntActivations, IntGemm, IntOutput, IntResults, IntWeightSource, PackedIntWeights,
    Requantization, Strides, quantize_dynamic,
};
use axlane_simd::Isa;
use proptest::prelude::*;

use crate::support::*;

/// Signed values that are small, small with rare extremes, of the whole range, or extremes alone.
fn signed_values(len: usize, spread: u8, seed: u64) -> Vec<i8> {
    let extreme = |bits: u32| if bits & 1 == 0 { i8::MAX } else { i8::MIN };
    let value = |(index, bits): (usize, u32)| match spread {
        0 => bits as i8 / 4,
        1 if bits >> 8 & 511 == 0 || index % 1499 < 3 => extreme(bits >> 30),
        1 => bits as i8 / 6,
        2 => bits as i8,
        _ => extreme(bits),
    };
    bits(len, seed).enumerate().map(value).collect()
}

fn stored(values: &[i8], element: ByteType) -> Vec<u8> {
    values.iter().map(|&value| value as u8 ^ if element == ByteType::U8 { 0x80 } else { 0 }).collect()
}

fn sizes() -> impl Strategy<Value = (usize, usize, usize)> {
    prop_oneof![
        6 => (size(), size(), size()),
        1 => (1..20usize, 1..40usize, 250..900usize),
        1 => (1..20usize, 130..400usize, 1..70usize),
        1 => (120..300usize, 1..70usize, 1..24usize),
    ]
}

proptest! {
    #[test]
    fn products_are_exact(
        isa in isa(),
        (m, n, k) in sizes(),
        (a_spread, b_spread, points, zero_point) in (2..4u8, 0..4u8, 0..3usize, any::<i8>()),
        [a_signed, b_signed, a_transposed, b_transposed, one_scale] in any::<[bool; 5]>(),
        cut in any::<prop::sample::Index>(),
        parts in parts(),
    ) {
        let a_strides = if a_transposed { Strides::col_major(m) } else { Strides::row_major(k) };
        let b_strides = if b_transposed { Strides::col_major(k) } else { Strides::row_major(n) };
        let (a, b) = (signed_values(m * k, a_spread, 1), signed_values(k * n, b_spread, 2));
        let element = if b_signed { ByteType::I8 } else { ByteType::U8 };
        let b_points = signed_values([0, 1, n][points], 2, 3);
        let (a_bytes, b_bytes, point_bytes) =
            (stored(&a, ByteType::U8), stored(&b, element), stored(&b_points, element));
        let cut = cut.index(n + 1);
        let sources = [0..cut, cut..n].map(|cols| {
            let bytes = b_bytes.get(cols.start * b_strides.col..).unwrap_or_default();
            IntWeightSource::new(
                bytes,
                element,
                cols.len(),
                b_strides,
                if points == 2 { &point_bytes[cols] } else { &point_bytes },
            )
        });
        let weights = PackedIntWeights::pack(isa, k, &sources, pools()[1]).unwrap();
        let activations = if a_signed {
            IntActivations::i8(&a, zero_point)
        } else {
            IntActivations::u8(&a_bytes, zero_point as u8 ^ 0x80)
        };

        let mut expected = vec![7; m * (n + 1)];
        for (row, col) in (0..m).flat_map(|row| (0..n).map(move |col| (row, col))) {
            let point =
                [Some(if b_signed { &0 } else { &i8::MIN }), b_points.first(), b_points.get(col)][points].unwrap();
            let a = |i| i32::from(a[row * a_strides.row + i * a_strides.col]) - i32::from(zero_point);
            expected[row * (n + 1) + col] = (0..k)
                .map(|i| a(i) * (i32::from(b[i * b_strides.row + col * b_strides.col]) - i32::from(*point)))
                .sum();
        }
        let scales: Vec<f32> = values(if one_scale { 1 } else { n }, 4).iter().map(|scale| scale * 1e-5).collect();
        let finishing = Finishing::new(parts, m, n, n);
        let found = on_every_pool(|pool| {
            let gemm = IntGemm::new(
                GemmShape::dense(m, n, k).a_strides(a_strides).out_row_stride(n + 1),
                &weights,
                pool.threads(),
            )
            .unwrap();
            let (mut sums, mut out, mut scratch) =
                (vec![7; expected.len()], stale(expected.len()), stale(gemm.scratch_len()));
            gemm.run(pool, activations, &weights, IntOutput::I32(&mut sums), &mut scratch);
            assert!(sums == expected, "{weights:?} gave wrong sums");
            let output = IntOutput::F32 { out: &mut out, scales: &scales, epilogue: finishing.epilogue() };
            gemm.run(pool, activations, &weights, output, &mut scratch);
            out
        });
        let scaled = expected.iter().enumerate().map(|(at, &sum)| match (at / (n + 1), at % (n + 1)) {
            (_, col) if col == n => f64::NAN,
            (row, col) => finishing.apply(f64::from(sum) * f64::from(scales[col % scales.len()]), row, col),
        });
        assert_close(&found, &scaled.collect::<Vec<_>>(), 2e-6);
    }

    #[test]
    fn requantization_is_within_one_code(
        (isa, rows, cols) in (isa(), 0..4usize, size()),
        codings in prop::array::uniform3((any::<bool>(), prop::sample::select(vec![1e-3f32, 0.25, 3.0]), any::<u8>())),
        (clamps, shift) in (any::<bool>(), 0..31u32),
    ) {
        let [first, other, second] = codings.map(|(signed, scale, zero_point)| {
            Coding { element: if signed { ByteType::I8 } else { ByteType::U8 }, scale, zero_point }
        });
        let (scales, biases) = (values(cols, 1), values(cols, 2));
        let sums: Vec<_> = bits(rows * cols, 3).map(|bits| bits as i32 >> shift).collect();
        let residual: Vec<_> = bits(rows * cols, 4).map(|bits| bits as u8).collect();
        let clamp = if clamps { [-0.1, 6.0] } else { [f32::NEG_INFINITY, f32::INFINITY] };
        let rounding = Requantization::new(scales.iter().zip(&biases).map(|(&a, &b)| [a, b]), clamp, first).unwrap();
        let round = |rounding: &Requantization| {
            let mut out = vec![9; sums.len()];
            let results = IntResults::new(IntOutput::Bytes { out: &mut out, rounding, residual: &residual }, [rows, cols], cols);
            // SAFETY: there is one thread.
            unsafe { results.finish(isa, &sums, cols, 0..rows, 0..cols) };
            out
        };
        let steps = |byte: u8, of: Coding| f64::from(byte ^ of.element.flip()) - f64::from(of.zero_point ^ of.element.flip());
        let is_near = |byte: u8, real: f64, to: Coding| {
            let exact = real.clamp(clamp[0].into(), clamp[1].into()) / f64::from(to.scale);
            (steps(byte, to) - exact.clamp(steps(to.element.flip(), to), steps(!to.element.flip(), to))).abs() < 0.6
        };
        let (codes, added) = (round(&rounding), round(&rounding.then_add(other, clamp, second).unwrap()));
        for at in 0..sums.len() {
            prop_assert!(is_near(codes[at], f64::from(sums[at]) * f64::from(scales[at % cols]) + f64::from(biases[at % cols]), first));
            let total = steps(codes[at], first) * f64::from(first.scale) + steps(residual[at], other) * f64::from(other.scale);
            prop_assert!(is_near(added[at], total, second));
        }
    }

    #[test]
    fn quantization_follows_the_standard(
        isa in isa(),
        len in prop_oneof![9 => size(), 1 => 30_000..50_000usize],
        (shift, gain) in (-2..3i8, prop::sample::select(vec![0.0, 1e-20, 1.0, 127.5, 1e20])),
    ) {
        let x: Vec<f32> = values(len, 1).iter().map(|value| (value + f32::from(shift) * 0.6) * gain).collect();
        let (min, max) = x.iter().fold((0f32, 0f32), |(min, max), &value| (min.min(value), max.max(value)));
        let scale = if max == min { 1.0 } else { (max - min) / 255.0 };
        let zero_point = (0.0 - min / scale).clamp(0.0, 255.0).round_ties_even();
        let expected: Vec<u8> = x.iter().map(|value| ((value / scale).round_ties_even() + zero_point) as u8).collect();
        let mut found = vec![9; len];
        let quantization = quantize_dynamic(isa, pools()[1], &x, &mut found);
        prop_assert_eq!((quantization.scale, quantization.zero_point), (scale, zero_point as u8));
        prop_assert!(found == expected);
    }
}

#[test]
fn ties_round_to_even_before_the_zero_point_is_added() {
    for isa in Isa::all() {
        let mut out = [9; 7];
        let quantization = quantize_dynamic(isa, pools()[0], &[-3.0, 252.0, 0.5, 1.5, 2.5, -0.5, f32::NAN], &mut out);
        assert_eq!((quantization.scale, quantization.zero_point, out), (1.0, 3, [0, 255, 3, 5, 5, 3, 0]));
    }
}

#[test]
fn a_cluster_of_extreme_weights_among_small_ones_is_exact() {
    for (isa, extreme) in Isa::all().into_iter().flat_map(|isa| [(isa, i8::MAX), (isa, i8::MIN)]) {
        let mut column = [1; 64];
        column[8..16].fill(extreme as u8);
        let source = IntWeightSource::new(&column, ByteType::I8, 1, Strides::row_major(1), &[]);
        let weights = PackedIntWeights::pack(isa, 64, &[source], pools()[0]).unwrap();
        let (gemm, mut out) = (IntGemm::new(GemmShape::dense(1, 1, 64), &weights, 1).unwrap(), [0]);
        let a = IntActivations::u8(&[255; 64], 0);
        gemm.run(pools()[0], a, &weights, IntOutput::I32(&mut out), &mut stale(gemm.scratch_len()));
        assert_eq!(out, [255 * (56 + 8 * i32::from(extreme))], "{weights:?}");
    }
}

#[test]
fn a_wrong_count_of_zero_points_is_named() {
    let source = IntWeightSource::new(&[0; 6], ByteType::I8, 3, Strides::row_major(3), &[0; 2]);
    let error = PackedIntWeights::pack(Isa::best(), 2, &[source], pools()[0]).unwrap_err();
    assert_eq!(error.to_string(), "weights 0 have 3 columns, but 2 zero points");
}
