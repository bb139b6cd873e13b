//! Products in which each row picks its matrix.

use axlane_ir::Constant;
use axlane_tensor::Encoding;
use proptest::{prelude::*, sample::select};

use super::{
    encoded::{WIDTH, exact_rows, matrix},
    *,
};

/// `x[N, WIDTH]` by the matrix that `picks` names for each row.
fn routed(matrices: &[Constant]) -> Program {
    program(&[WIDTH], |asm, x| {
        let picks = asm.input("picks", Type::new(DType::I64, [Dim::symbol("N")]))?;
        let bank = |(index, matrix): (usize, &Constant)| asm.bank(&format!("w{index}"), matrix.clone());
        let banks = matrices.iter().enumerate().map(bank).collect::<Result<Vec<_>, _>>()?;
        let stack = asm.apply(Op::Concat(0), &banks)?;
        let stack = asm.reshape(stack, [matrices.len(), matrices[0].shape()[0], WIDTH])?;
        let picked = asm.apply(Op::Gather(0), &[stack, picks])?;
        asm.apply(Op::Contract(Contraction::new("mk", "mnk", "mn")), &[x, picked])
    })
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(ProptestConfig::default().cases.div_ceil(16)))]

    #[test]
    fn each_row_gets_its_own_matrix(
        picks in prop::collection::vec(-3i64..3, 0..20),
        columns in select(&[47usize, 64, 81]),
        encoding in select(&[None, Some(Encoding::Q8_0), Some(Encoding::Q4_0)]),
    ) {
        let stored = |seed| encoding.map_or_else(|| noise(&[columns, WIDTH], seed).into(), |x| matrix(x, columns, seed));
        let (x, picks) = (exact_rows(picks.len()), Tensor::from_slice(&[picks.len()], &picks).unwrap());
        assert_tuned_and_right(&routed(&[0, 1, 2].map(stored)), &[("x", x.view()), ("picks", picks.view())]);
    }
}

#[test]
fn a_run_holds_no_stack_and_a_matrix_that_nothing_picks_reaches_nothing() {
    let poisoned = Tensor::from_slice(&[64, WIDTH], &[f32::NAN; 64 * WIDTH]).unwrap();
    let session = session(routed(&[noise(&[64, WIDTH], 0).into(), poisoned.into()]));
    let (x, run) = (exact_rows(1), |x, pick: i64| {
        session.run(&[("x", x), ("picks", TensorView::from_slice(&[1], &[pick]).unwrap())])
    });
    session.record_kernels(true);
    assert!(run(x.view(), 0).unwrap()[0].as_slice::<f32>().unwrap().iter().all(|value| value.is_finite()));
    assert!(matches!(&session.used_kernel_names()[..], [only] if only.contains("experts")));
    assert!(session.execution_arena().stats().peak_leased_size < 4 * 64 * WIDTH);
    assert!(run(x.view(), 2).unwrap_err().to_string().contains('2'));
}
