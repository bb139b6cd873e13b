//! Contractions of two inputs, so that nothing is packed ahead of the call.

use super::Case;
use crate::{engine::Engine, workload::Workload};

/// A name, the labels of the operands and of the result, and the operands' shapes.
type Row = (&'static str, [&'static str; 3], &'static [usize], &'static [usize]);

const GEMM: Row = ("gemm_1024", ["ik", "kj", "ij"], &[1024, 1024], &[1024, 1024]);

const CONTRACTIONS: [Row; 20] = [
    ("square_32", ["ik", "kj", "ij"], &[32, 32], &[32, 32]),
    ("square_256", ["ik", "kj", "ij"], &[256, 256], &[256, 256]),
    ("odd_sizes", ["ik", "kj", "ij"], &[127, 251], &[251, 509]),
    ("both_transposed", ["ki", "jk", "ij"], &[384, 200], &[300, 384]),
    ("permuted_output", ["ik", "kj", "ji"], &[320, 192], &[192, 448]),
    ("permuted_3d", ["abk", "kc", "cab"], &[24, 40, 96], &[96, 72]),
    ("middle_axis", ["akb", "kc", "acb"], &[32, 64, 48], &[64, 80]),
    ("batch", ["bik", "bkj", "bij"], &[16, 96, 64], &[16, 64, 96]),
    ("batch_tiny", ["bik", "bkj", "bij"], &[512, 8, 8], &[512, 8, 8]),
    ("batch_odd", ["bik", "bjk", "bij"], &[7, 33, 65], &[7, 47, 65]),
    ("attention_scores", ["bqhd", "bkhd", "bhqk"], &[2, 128, 12, 64], &[2, 128, 12, 64]),
    ("attention_values", ["bhqk", "bkhd", "bqhd"], &[2, 12, 128, 128], &[2, 128, 12, 64]),
    ("two_reduced", ["bshd", "hde", "bse"], &[4, 32, 8, 32], &[8, 32, 256]),
    ("two_reduced_apart", ["akbl", "lck", "abc"], &[16, 24, 20, 18], &[18, 64, 24]),
    ("three_reduced", ["iabc", "cbaj", "ij"], &[96, 8, 12, 10], &[10, 12, 8, 112]),
    ("matrix_vector", ["ik", "k", "i"], &[1024, 1024], &[1024]),
    ("skinny_rows", ["ik", "jk", "ij"], &[4, 1024], &[1024, 1024]),
    ("skinny_columns", ["ik", "kj", "ij"], &[2048, 256], &[256, 6]),
    ("skinny_depth", ["ik", "kj", "ij"], &[512, 4], &[4, 512]),
    ("row_dots", ["bk", "bk", "b"], &[2048, 128], &[2048, 128]),
];

pub(super) fn cases() -> Vec<Case> {
    let engines = vec![Engine::Axlane, Engine::AxlanePortable, Engine::Torch];
    let einsum = |group, (name, labels, lhs, rhs): Row| Case {
        name: name.into(),
        group,
        workload: Workload::Einsum { labels: labels.map(Into::into), shapes: [lhs.into(), rhs.into()] },
        engines: [&engines[..], &[Engine::Numpy]].concat(),
    };
    let mut cases = vec![einsum("GEMM", GEMM)];
    cases.extend(CONTRACTIONS.map(|row| einsum("Contractions", row)));
    let workload = Workload::Lora { rows: 4, width: 1024, rank: 32 };
    cases.push(Case { name: "lora".into(), group: "LoRA", workload, engines });
    cases
}
