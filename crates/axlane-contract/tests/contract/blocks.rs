//! Products by encoded weights, against the product by their decoded values.

use axlane_contract::{BlockGemm, EncodedRows, Epilogue, Gemm, GemmShape, PackedBlocks, Rhs};
use axlane_simd::{Isa, Level};
use axlane_tensor::{Constant, DType, Encoding, Scales, Tensor, f16};
use axlane_threads::Pool;
use proptest::prelude::*;

use crate::support::{Finishing, bits, isa, on_every_pool, parts, size, stale, values};

fn quantized() -> impl Strategy<Value = Encoding> {
    prop::sample::select(Encoding::ALL.iter().copied().filter(|encoding| encoding.is_quantized()).collect::<Vec<_>>())
}

/// Random codes, of which some rows are one byte throughout. The seed chooses the blocks and the zero points.
fn scaled(encoding: Encoding, rows: usize, len: usize, seed: u64) -> Constant {
    let (block_len, row_bytes) = (32 << (seed % 3), len / encoding.block_len() + seed as usize % 2);
    let mut bytes: Vec<_> = bits(rows * row_bytes, seed).map(|bits| bits as u8).collect();
    for (row, choice) in bytes.chunks_mut(row_bytes.max(1)).zip(bits(usize::MAX, seed + 1)) {
        [0, 0xff, 0x80, 0x7f].get(choice as usize % 8).inspect(|&&byte| row.fill(byte));
    }
    let blocks = len.div_ceil(block_len);
    let floats = |seed, shape: fn(f32) -> f32| {
        Constant::from(
            Tensor::from_slice(&[rows, blocks], &Vec::from_iter(values(rows * blocks, seed).into_iter().map(shape)))
                .unwrap(),
        )
    };
    let scales = floats(seed + 2, |x| if x.abs() < 0.1 { 0.0 } else { x / 64.0 });
    let zero_points = (seed % 5 < 2).then(|| floats(seed + 3, |x| (x * 12.0).round() / 4.0));
    let codes =
        Constant::from_codes(encoding, len, &Constant::new(DType::U8, &[rows, row_bytes], bytes.into()).unwrap());
    codes.unwrap().scaled(Scales { scales, zero_points, block_len, blocks: None }).unwrap()
}

fn is_packed(encoding: &Encoding) -> bool {
    encoding.is_quantized() && !matches!(encoding, Encoding::Q2K | Encoding::Nf4 | Encoding::Fp4)
}

/// Random blocks with finite scales. Some are one byte throughout, which gives the codes that strain a sum most.
pub(crate) fn matrix(encoding: Encoding, rows: usize, len: usize, seed: u64) -> Constant {
    if encoding.is_bare() {
        return scaled(encoding, rows, len, seed);
    }
    let mut bytes: Vec<_> = bits(encoding.byte_count(rows * len).unwrap(), seed).map(|bits| bits as u8).collect();
    let scales: &[usize] = match encoding {
        Encoding::Q4_1 | Encoding::Q5_1 | Encoding::Q4K | Encoding::Q5K => &[0, 2],
        Encoding::Q2K => &[80, 82],
        Encoding::Q3K => &[108],
        Encoding::Q6K => &[208],
        _ => &[0],
    };
    for (block, choice) in bytes.chunks_mut(encoding.block_bytes()).zip(bits(usize::MAX, seed + 1)) {
        if let Some(&byte) = [0, 0xff, 0x80, 0x7f].get(choice as usize % 8) {
            block.fill(byte);
        }
        for (&at, scale) in scales.iter().zip(values(2, choice.into())) {
            let scale = if choice % 11 == 0 { 0.0 } else { scale / 64.0 };
            block[at..at + 2].copy_from_slice(&f16::from_f32(scale).to_le_bytes());
        }
    }
    Constant::encoded(encoding, &[rows, len], bytes.into()).unwrap()
}

/// Two matrices of `rows` in all, the first with its rows reversed, and their values.
fn two_parts(encoding: Encoding, rows: usize, len: usize, seed: u64) -> ([Constant; 2], Vec<f32>) {
    let reversed: Vec<_> = (0..rows / 3).rev().collect();
    let first = matrix(encoding, reversed.len(), len, seed).with_rows_in(&reversed);
    let parts = [first, matrix(encoding, rows - reversed.len(), len, seed + 2)];
    let decoded = parts.iter().flat_map(|part| part.to_tensor().unwrap().as_slice::<f32>().unwrap().to_vec()).collect();
    (parts, decoded)
}

/// Groups that are dense, all at their largest, zero, whole numbers, tiny, or hold an outlier.
fn activations(len: usize, seed: u64) -> Vec<f32> {
    let mut all = values(len, seed);
    for (group, choice) in all.chunks_mut(32).zip(bits(usize::MAX, seed + 1)) {
        match choice % 10 {
            0 => group.fill(3.0),
            1 => group.fill(-3.0),
            2 => group.fill(0.0),
            3 => group.iter_mut().for_each(|x| *x = (*x * 4.0).round()),
            4 => group.iter_mut().for_each(|x| *x *= 1e-39),
            5 => group[choice as usize / 10 % group.len()] = 3000.0,
            _ => {}
        }
    }
    all
}

fn rounded(a: &[f32]) -> Vec<f64> {
    let round = |group: &[f32]| {
        let largest = group.iter().fold(1e-30f32, |largest, x| largest.max(x.abs()));
        let level = move |x: f32| f64::from((x * (127.0 / largest)).round_ties_even()) * f64::from(largest) / 127.0;
        group.iter().copied().map(level).collect::<Vec<_>>()
    };
    a.chunks(32).flat_map(round).collect()
}

/// The sum, and that of the activations' magnitudes times the largest weight of their group.
fn dot(a: &[f64], weights: &[f32]) -> (f64, f64) {
    let reach = |(a, weights): (&[f64], &[f32])| {
        a.iter().map(|a| a.abs()).sum::<f64>() * f64::from(weights.iter().fold(0f32, |most, w| most.max(w.abs())))
    };
    (a.iter().zip(weights).map(|(a, &w)| a * f64::from(w)).sum(), a.chunks(32).zip(weights.chunks(32)).map(reach).sum())
}

fn byte_levels() -> Vec<Isa> {
    let has_bytes = |isa: &Isa| matches!(isa.level(), Level::Avx2 | Level::Avx512 | Level::Neon);
    Isa::all().into_iter().filter(has_bytes).collect()
}

fn multiply(weights: &PackedBlocks, shape: GemmShape, a: &[f32], epilogue: &Epilogue<'_>, len: usize) -> Vec<f32> {
    on_every_pool(|pool| {
        let (gemm, mut out) = (BlockGemm::in_bytes(shape, weights, pool.threads()).unwrap(), stale(len));
        gemm.run(pool, a, weights, epilogue, &mut out, &mut stale(gemm.scratch_len()));
        out
    })
}

fn check_bytes(isa: Isa, encoding: Encoding, [m, n, k]: [usize; 3], finishing: &Finishing, seed: u64) {
    let ((parts, decoded), a) = (two_parts(encoding, n, k, seed), activations(m * k, seed + 5));
    let weights = PackedBlocks::pack(isa, EncodedRows::new(&parts).unwrap(), Pool::serial()).unwrap();
    let out = multiply(&weights, GemmShape::dense(m, n, k), &a, &finishing.epilogue(), m * n);
    let levels = rounded(&a);
    for (index, &found) in out.iter().enumerate() {
        let (row, col) = (index / n, index % n);
        let (sum, reach) = dot(&levels[row * k..][..k], &decoded[col * k..][..k]);
        let expected = finishing.apply(sum, row, col);
        let is_close = (f64::from(found) - expected).abs() <= 1e-5 * (1.0 + reach);
        assert!(is_close, "{encoding} on {isa}: ({row}, {col}) is {found}, not {expected}");
    }
    let together = multiply(&weights, GemmShape::dense(m, n, k), &a, &Epilogue::new(), m * n);
    for row in [0, m / 2, m.saturating_sub(1)].into_iter().filter(|&row| row < m) {
        let alone = multiply(&weights, GemmShape::dense(1, n, k), &a[row * k..], &Epilogue::new(), n);
        assert_eq!(bytemuck::cast_slice::<_, u32>(&alone), bytemuck::cast_slice::<_, u32>(&together[row * n..][..n]));
    }
}

proptest! {
    #[test]
    fn bytes_give_the_product_of_the_rounded_rows_in_any_batch(
        isa in prop::sample::select(byte_levels()),
        encoding in quantized().prop_filter("it has a byte kernel", is_packed),
        (m, n, blocks) in (0..24usize, size(), 1..4usize),
        parts in parts(),
        seed in 0..1u64 << 32,
    ) {
        check_bytes(isa, encoding, [m, n, blocks * encoding.block_len().max(32)], &Finishing::new(parts, m, n, n), seed);
    }

    #[test]
    fn packed_floats_give_the_bits_of_the_stored_rows(
        isa in isa(),
        encoding in quantized().prop_filter("it is packed", is_packed),
        (m, n, blocks) in (0..8usize, size(), prop_oneof![1..4usize, Just(11)]),
        parts in parts(),
        spoiler in prop::sample::select(&[1.0, 1.0, 1.0, f32::NAN, f32::INFINITY]),
        seed in 0..1u64 << 32,
    ) {
        let k = blocks * encoding.block_len().max(32);
        let ((matrices, _), mut a) = (two_parts(encoding, n, k, seed), activations(m * k, seed + 5));
        a.iter_mut().skip(seed as usize % k).take(1).for_each(|x| *x = spoiler);
        let (rows, finishing, shape) = (EncodedRows::new(&matrices).unwrap(), Finishing::new(parts, m, n, n), GemmShape::dense(m, n, k));
        let weights = PackedBlocks::pack(isa, rows, Pool::serial()).unwrap();
        let found = on_every_pool(|pool| {
            let (gemm, mut out) = (BlockGemm::in_floats(shape, &weights, pool.threads()).unwrap(), stale(m * n));
            gemm.run(pool, &a, &weights, &finishing.epilogue(), &mut out, &mut stale(gemm.scratch_len()));
            out
        });
        let (gemm, mut expected) = (Gemm::encoded(isa, shape, rows, true, 1).unwrap(), stale(m * n));
        gemm.run(Pool::serial(), &a, Rhs::Encoded(rows), &finishing.epilogue(), &mut expected, &mut stale(gemm.scratch_len()));
        for (found, expected) in found.into_iter().zip(expected) {
            prop_assert!(found == expected || found.is_nan() && expected.is_nan(), "{found} is not {expected}");
        }
    }

    #[test]
    fn floats_give_the_product_by_the_decoded_rows_or_columns(
        isa in isa(),
        encoding in quantized(),
        (m, count, blocks) in (0..11usize, prop_oneof![4 => size(), 1 => Just(300)], 0..4usize),
        rows_are_columns: bool,
        parts in parts(),
        seed in 0..1u64 << 32,
    ) {
        let len = blocks * if encoding.is_bare() { 44 } else { encoding.block_len() };
        let (n, k) = if rows_are_columns { (count, len) } else { (len, count) };
        let ((matrices, decoded), a) = (two_parts(encoding, count, len, seed), activations(m * k, seed + 5));
        let (rows, finishing) = (EncodedRows::new(&matrices).unwrap(), Finishing::new(parts, m, n, n));
        let out = on_every_pool(|pool| {
            let gemm = Gemm::encoded(isa, GemmShape::dense(m, n, k), rows, rows_are_columns, pool.threads()).unwrap();
            let mut out = stale(m * n);
            gemm.run(pool, &a, Rhs::Encoded(rows), &finishing.epilogue(), &mut out, &mut stale(gemm.scratch_len()));
            out
        });
        for (index, &found) in out.iter().enumerate() {
            let (row, col) = (index / n, index % n);
            let weight = |at: usize| decoded[if rows_are_columns { col * k + at } else { at * n + col }];
            let terms = (0..k).map(|at| f64::from(a[row * k + at]) * f64::from(weight(at)));
            let expected = finishing.apply(terms.clone().sum(), row, col);
            prop_assert!((f64::from(found) - expected).abs() <= 1e-5 * (1.0 + terms.map(f64::abs).sum::<f64>()));
        }
    }
}

#[test]
fn every_packed_encoding_has_byte_kernels_that_are_right() {
    for &encoding in Encoding::ALL.iter().filter(|encoding| encoding.is_quantized()) {
        assert_eq!(PackedBlocks::suit(EncodedRows::new(&[matrix(encoding, 1, 256, 0)]).unwrap()), is_packed(&encoding));
        for (isa, m) in byte_levels().into_iter().flat_map(|isa| [(isa, 5), (isa, 9)]).filter(|_| is_packed(&encoding))
        {
            check_bytes(
                isa,
                encoding,
                [m, 35, 512],
                &Finishing::new(crate::support::Parts::ALL, m, 35, 35),
                m as u64 - 3,
            );
        }
    }
}

#[test]
fn large_products_are_cut_into_bands_and_blocks() {
    for (encoding, sizes @ [m, n, _]) in [(Encoding::Q5_0, [131, 200, 2560]), (Encoding::Q4K, [1, 9000, 256])] {
        check_bytes(byte_levels()[0], encoding, sizes, &Finishing::new(crate::support::Parts::ALL, m, n, n), 2);
    }
}

#[test]
fn a_value_that_is_not_finite_spoils_its_own_row_only() {
    for (isa, spoiler) in byte_levels().into_iter().flat_map(|isa| [(isa, f32::NAN), (isa, f32::NEG_INFINITY)]) {
        let parts = [matrix(Encoding::Q4_0, 20, 64, 3)];
        let weights = PackedBlocks::pack(isa, EncodedRows::new(&parts).unwrap(), Pool::serial()).unwrap();
        let mut a = values(5 * 64, 4);
        a[2 * 64 + 40] = spoiler;
        let out = multiply(&weights, GemmShape::dense(5, 20, 64), &a, &Epilogue::new(), 100);
        assert!(out.iter().enumerate().all(|(index, x)| x.is_nan() == (index / 20 == 2)));
    }
}
