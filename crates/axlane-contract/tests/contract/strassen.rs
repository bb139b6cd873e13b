use std::cell::Cell;

use axlane_contract::{Epilogue, Gemm, GemmShape, PackedWeights, Rhs, Strides, WeightSource};
use axlane_simd::{Isa, Level};
use axlane_threads::Pool;
use proptest::prelude::*;

use crate::{
    gemm::{ELEMENTS, encode},
    support::*,
};

/// The levels that have the algorithm. The others plan what `Gemm::packed` does.
pub(crate) fn levels() -> impl Iterator<Item = Isa> {
    Isa::all().into_iter().filter(|isa| isa.level() == Level::Avx2)
}

pub(crate) fn pack(isa: Isa, b: &[f32], [n, k]: [usize; 2]) -> PackedWeights {
    PackedWeights::pack(isa, k, &[WeightSource::f32(b, n, Strides::row_major(n))], Pool::serial()).unwrap()
}

pub(crate) fn run(
    gemm: &Gemm,
    pool: &Pool,
    a: &[f32],
    weights: &PackedWeights,
    epilogue: &Epilogue,
    len: usize,
) -> Vec<f32> {
    let (mut out, mut scratch) = (stale(len), stale(gemm.scratch_len()));
    // What a run on other values leaves in the scratch must not matter.
    gemm.run(pool, &vec![1.0; a.len()], Rhs::Packed(weights), epilogue, &mut out, &mut scratch);
    gemm.run(pool, a, Rhs::Packed(weights), epilogue, &mut out, &mut scratch);
    out
}

proptest! {
    #![proptest_config(ProptestConfig { cases: ProptestConfig::default().cases / 4, ..ProptestConfig::default() })]

    /// Every row and every column is compared at some places: all of them would take seconds.
    #[test]
    fn agrees_with_the_reference(
        (m, n, k) in prop_oneof![
            4 => (64..100usize, 192..260usize, 12..16usize),
            1 => (16..64usize, 384..420usize, 12..14usize),
            1 => (190..420usize, 192..200usize, 12..14usize),
            1 => (64..70usize, 192..200usize, 36..76usize),
        ].prop_map(|(m, n, units)| (m, n, 16 * units)),
        element in prop::sample::select(&ELEMENTS[..]),
        gap in 0..3usize,
        parts in parts(),
    ) {
        let (a_stride, stride) = (k + gap, n + gap);
        let (a, mut b) = (values(extent([(m, a_stride), (k, 1)]), 1), values(k * n, 2));
        let bytes = encode(&mut b, element);
        let finishing = Finishing::new(parts, m, n, if gap == 2 { 0 } else { n + 1 });
        let shape = GemmShape::dense(m, n, k).a_strides(Strides::row_major(a_stride)).out_row_stride(stride);
        for isa in levels() {
            let source = WeightSource::new(&bytes[1..], element, n, Strides::row_major(n));
            let weights = PackedWeights::pack(isa, k, &[source], pools()[1]).unwrap();
            let found = on_every_pool(|pool| {
                let gemm = Gemm::packed_with_strassen(shape, &weights, pool.threads()).unwrap();
                assert_eq!(gemm.kernel_name().contains("strassen"), element.size() == 4 || m >= 28);
                run(&gemm, pool, &a, &weights, &finishing.epilogue(), m * stride)
            });
            assert!(found.iter().enumerate().all(|(at, value)| value.is_nan() == (at % stride >= n)));
            for (row, col) in (0..3 * m.max(n)).map(|at| (at % m, (at + at / n) % n)) {
                let sum = (0..k).map(|i| f64::from(a[row * a_stride + i]) * f64::from(b[i * n + col])).sum();
                let expected = [finishing.apply(sum, row, col)];
                assert_close(&found[row * stride + col..][..1], &expected, 2e-6 + 3e-7 * k as f64);
            }
        }
    }
}

#[test]
fn a_row_is_not_harmed_by_the_one_beside_it() {
    let [m, n, k] = [65, 200, 192];
    let (mut a, b) = (values(m * k, 1), values(k * n, 2));
    for (row, scale) in [(0, 1e10), (3, 1e-10), (4, 0.0), (7, 1e30), (8, 1e-30), (20, 0.0), (21, 0.0)] {
        a[row * k..][..k].iter_mut().for_each(|value| *value *= scale);
    }
    for (row, value) in [(10, f32::NAN), (13, f32::INFINITY), (14, f32::NEG_INFINITY), (17, 1e6), (64, f32::NAN)] {
        a[row * k + row] = value;
    }
    for isa in levels() {
        let (weights, shape, epilogue) = (pack(isa, &b, [n, k]), GemmShape::dense(m, n, k), Epilogue::new());
        let plain = run(&Gemm::packed(shape, &weights, 1).unwrap(), Pool::serial(), &a, &weights, &epilogue, m * n);
        let found = on_every_pool(|pool| {
            let gemm = Gemm::packed_with_strassen(shape, &weights, pool.threads()).unwrap();
            assert_eq!(gemm.kernel_name(), "gemm_strassen_f32_avx2");
            run(&gemm, pool, &a, &weights, &epilogue, m * n)
        });
        for (row, (found, plain)) in found.chunks(n).zip(plain.chunks(n)).enumerate() {
            let largest = plain.iter().filter(|x| x.is_finite()).fold(0f32, |largest, x| largest.max(x.abs()));
            let close = |(x, y): (&f32, &f32)| x == y || x.is_nan() && y.is_nan() || (x - y).abs() <= 5e-6 * largest;
            assert!(found.iter().zip(plain).all(close), "row {row} is {found:?}, not {plain:?}");
        }
    }
}

#[test]
fn an_outlier_that_meets_an_outlier_spares_the_next_row() {
    let [m, n, k] = [32, 192, 1024];
    let (mut a, mut b) = (values(m * k, 1), values(k * n, 2));
    // Most of the first row's norm is in one value, and most of a column's is in the weight that it meets.
    (a[3], b[3 * n + 40]) = (2000.0, 120.0);
    a[k + 3] = 0.0;
    a[k + 3 + k / 4] = 0.0;
    for isa in levels() {
        let (weights, shape, epilogue) = (pack(isa, &b, [n, k]), GemmShape::dense(m, n, k), Epilogue::new());
        let gemm = Gemm::packed_with_strassen(shape, &weights, 1).unwrap();
        assert_eq!(gemm.kernel_name(), "gemm_strassen_f32_avx2");
        let found = run(&gemm, Pool::serial(), &a, &weights, &epilogue, m * n);
        let exact: Vec<f64> =
            (0..n).map(|col| (0..k).map(|i| f64::from(a[k + i]) * f64::from(b[i * n + col])).sum()).collect();
        let largest = exact.iter().fold(0f64, |largest, x| largest.max(x.abs()));
        let error = found[n..].iter().zip(exact).fold(0f64, |error, (&x, y)| error.max((f64::from(x) - y).abs()));
        assert!(error < 5e-6 * largest, "the second row is off by {:e} of its largest", error / largest);
    }
}

#[test]
fn uneven_weights_take_the_plain_product() {
    const N: usize = 288;
    const K: usize = 192;
    let spoilers: [fn(&mut [f32]); 6] = [
        |b| b[5 * N + 270] = f32::INFINITY,
        |b| b[K * N - 1] = f32::NAN,
        |b| b[100 * N..][..N].iter_mut().for_each(|weight| *weight *= 1e-3),
        |b| b[100 * N..][..N].iter_mut().for_each(|weight| *weight *= 1e3),
        |b| b[20..].iter_mut().step_by(N).for_each(|weight| *weight *= 1e3),
        |b| b[3..].iter_mut().step_by(N).for_each(|weight| *weight = 0.0),
    ];
    for isa in levels() {
        let even = pack(isa, &values(K * N, 2), [N, K]);
        let (shape, a) = (GemmShape::dense(64, N, K), values(64 * K, 1));
        let planned_for_even = Gemm::packed_with_strassen(shape, &even, 1).unwrap();
        assert_eq!(planned_for_even.kernel_name(), "gemm_strassen_f32_avx2");
        for spoil in spoilers {
            let mut b = values(K * N, 2);
            spoil(&mut b);
            let weights = pack(isa, &b, [N, K]);
            let plain = Gemm::packed_with_strassen(shape, &weights, 1).unwrap();
            assert_eq!(plain.kernel_name(), "gemm_f32_avx2");
            let [expected, found] = [&plain, &planned_for_even].map(|gemm| {
                let out = run(gemm, Pool::serial(), &a, &weights, &Epilogue::new(), 64 * N);
                bytemuck::cast_slice::<_, u32>(&out).to_vec()
            });
            assert!(found == expected);
        }
    }
}

#[test]
fn a_large_matrix_is_packed_in_waves() {
    let ([n, k], releases) = ([4400, 1000], Cell::new(0));
    // Overlapping rows or columns keep the source small.
    let b = values(3 * (n + k), 2);
    for strides in [Strides { row: 3, col: 1 }, Strides { row: 1, col: 3 }] {
        let (source, release) = (WeightSource::f32(&b, n, strides), || releases.set(releases.get() + 1));
        let weights = PackedWeights::pack_releasing(Isa::best(), k, &[source], Pool::serial(), &release).unwrap();
        assert_eq!(releases.take(), 1);
        let mut a = vec![0.0; k];
        (a[3], a[k - 1]) = (1.0, 1.0);
        let gemm = Gemm::packed(GemmShape::dense(1, n, k), &weights, 1).unwrap();
        let sums = (0..n).map(|col| [3, k - 1].map(|row| b[row * strides.row + col * strides.col]).iter().sum());
        assert_eq!(run(&gemm, Pool::serial(), &a, &weights, &Epilogue::new(), n), sums.collect::<Vec<f32>>());
    }
}
