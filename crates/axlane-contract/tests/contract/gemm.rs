use axlane_contract::{Epilogue, Error, Gemm, GemmShape, PackedWeights, Rhs, Strides, WeightSource, WeightType};
use axlane_simd::Isa;
use axlane_threads::Pool;
use half::{bf16, f16};
use proptest::prelude::*;

use crate::support::*;

pub(crate) const ELEMENTS: [WeightType; 3] = [WeightType::F32, WeightType::F16, WeightType::Bf16];

/// Small sizes, or ones at which one dimension crosses the cache blocks and the tasks.
fn sizes() -> impl Strategy<Value = (usize, usize, usize)> {
    prop_oneof![
        6 => (size(), size(), size()),
        1 => (1..30usize, 1..80usize, 570..1300usize),
        1 => (1..3usize, 60..270usize, prop_oneof![24..40usize, 570..1300usize]),
        1 => (1..14usize, 250..1200usize, 1..70usize),
        1 => (280..1300usize, 1..40usize, 1..24usize),
        1 => (25..110usize, 90..200usize, 16..100usize),
    ]
}

fn strides(kind: u8, rows: usize, cols: usize) -> Strides {
    match kind {
        0 | 1 => Strides::row_major(cols + usize::from(kind) * 3),
        2 | 3 => Strides::col_major(rows + usize::from(kind - 2) * 17),
        4 => Strides { row: 2 * cols, col: 2 },
        _ => Strides { row: 0, col: 1 },
    }
}

/// Rounds `values` to the type, and gives their bytes after one byte that spoils the alignment.
pub(crate) fn encode(values: &mut [f32], element: WeightType) -> Vec<u8> {
    let mut bytes = vec![0];
    for value in values {
        match element {
            WeightType::F16 => {
                bytes.extend(f16::from_f32(*value).to_le_bytes());
                *value = f16::from_f32(*value).to_f32();
            }
            WeightType::Bf16 => {
                bytes.extend(bf16::from_f32(*value).to_le_bytes());
                *value = bf16::from_f32(*value).to_f32();
            }
            _ => bytes.extend(value.to_le_bytes()),
        }
    }
    bytes
}

proptest! {
    #[test]
    fn agrees_with_the_reference(
        isa in isa(),
        (m, n, k) in sizes(),
        (a_kind, b_kind, gap) in (0..6u8, 0..6u8, 0..3usize),
        packed in prop::option::weighted(0.6, prop::sample::select(&ELEMENTS[..])),
        cut in any::<prop::sample::Index>(),
        parts in parts(),
    ) {
        let (a_strides, b_strides, stride) = (strides(a_kind, m, k), strides(b_kind, k, n), n + gap);
        let a = values(extent([(m, a_strides.row), (k, a_strides.col)]), 1);
        let mut b = values(extent([(k, b_strides.row), (n, b_strides.col)]), 2);
        let weights = packed.map(|element| {
            let (bytes, cut) = (encode(&mut b, element), cut.index(n + 1));
            let right = bytes.get(1 + cut * b_strides.col * element.size()..).unwrap_or_default();
            let sources = [(&bytes[1..], cut), (right, n - cut)]
                .map(|(bytes, cols)| WeightSource::new(bytes, element, cols, b_strides));
            PackedWeights::pack(isa, k, &sources, pools()[1]).unwrap()
        });
        let finishing = Finishing::new(parts, m, n, if gap == 2 { 0 } else { n + 1 });
        let shape = GemmShape::dense(m, n, k).a_strides(a_strides).out_row_stride(stride);
        let found = on_every_pool(|pool| {
            let (gemm, rhs) = match &weights {
                Some(weights) => (Gemm::packed(shape, weights, pool.threads()).unwrap(), Rhs::Packed(weights)),
                None => (Gemm::strided(isa, shape, b_strides, pool.threads()).unwrap(), Rhs::Strided(&b)),
            };
            let mut out = stale(m * stride);
            gemm.run(pool, &a, rhs, &finishing.epilogue(), &mut out, &mut stale(gemm.scratch_len()));
            out
        });
        let mut expected = vec![f64::NAN; m * stride];
        for (row, col) in (0..m).flat_map(|row| (0..n).map(move |col| (row, col))) {
            let term = |i: usize| {
                f64::from(a[row * a_strides.row + i * a_strides.col])
                    * f64::from(b[i * b_strides.row + col * b_strides.col])
            };
            expected[row * stride + col] = finishing.apply((0..k).map(term).sum(), row, col);
        }
        assert_close(&found, &expected, 2e-6 + 2e-7 * k as f64);
    }
}

#[test]
fn bad_sizes_are_named() {
    let (isa, pool, dense) = (Isa::best(), Pool::serial(), Strides::row_major(3));
    let source = WeightSource::f32(&[0.0; 6], 3, dense);
    let error =
        |depth, sources: &[WeightSource]| PackedWeights::pack(isa, depth, sources, pool).unwrap_err().to_string();
    assert_eq!(error(3, &[source]), "weights 0 have 24 bytes, but 3 x 3 of f32 need 36");
    let narrow = WeightSource::new(&[0; 12], WeightType::F16, 3, dense);
    assert_eq!(error(2, &[source, narrow]), "weights 1 are f16, but the first are f32");
    assert_eq!(error(usize::MAX, &[source]), "a matrix of weights is too large to address");

    let weights = PackedWeights::pack(isa, 2, &[source], pool).unwrap();
    let error = |shape| Gemm::packed(shape, &weights, 1).unwrap_err();
    assert_eq!(error(GemmShape::dense(1, 2, 3)).to_string(), "the weights are 2 x 3, but the product needs 3 x 2");
    assert_eq!(
        error(GemmShape::dense(2, 3, 2).out_row_stride(2)).to_string(),
        "the output's rows are 2 apart, but 3 long"
    );
    assert_eq!(error(GemmShape::dense(usize::MAX, 3, 2)), Error::TooLarge("A"));
}

#[test]
#[should_panic(expected = "the bias has 2 elements, but the plan needs 3")]
fn a_short_operand_is_not_read() {
    let gemm = Gemm::strided(Isa::SCALAR, GemmShape::dense(1, 3, 1), Strides::row_major(3), 1).unwrap();
    let epilogue = Epilogue::new().bias(&[0.0; 2]);
    gemm.run(Pool::serial(), &[0.0], Rhs::Strided(&[0.0; 3]), &epilogue, &mut [0.0; 3], &mut stale(gemm.scratch_len()));
}

#[test]
fn the_name_gives_operation_type_and_level() {
    let source = WeightSource::new(&[0; 2], WeightType::Bf16, 1, Strides::row_major(1));
    let weights = PackedWeights::pack(Isa::SCALAR, 1, &[source], Pool::serial()).unwrap();
    assert_eq!(Gemm::packed(GemmShape::dense(1, 1, 1), &weights, 1).unwrap().kernel_name(), "gemm_bf16_scalar");
}
