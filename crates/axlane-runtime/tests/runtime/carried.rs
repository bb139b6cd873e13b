//! What a loop carries is updated in place, or not carried at all.

use std::sync::Arc;

use axlane_ir::{BinaryFn, Combine, Symbol};

use super::*;

const STEPS: usize = 5;

type Reading = fn([Value; 2]) -> Option<Value>;

/// Carries a matrix unchanged, a state, and a table with a row for each state. `reads_back` gives what the body adds to
/// the next state, from the table before and after its update.
fn recurrence(is_staged: bool, reads_back: Reading) -> Program {
    let types = [&[4, 4][..], &[1, 4], &[STEPS, 1, 4]].map(|shape| Type::fixed(DType::F32, shape));
    let mut body = Assembler::new();
    let step = body.input("step", Type::fixed(DType::I64, &[])).unwrap();
    let [matrix, state, table] = [0, 1, 2].map(|at| body.input(&format!("carried_{at}"), types[at].clone()).unwrap());
    let mut next = matmul(&mut body, state, matrix).and_then(|y| body.unary(UnaryFn::Tanh, y)).unwrap();
    if is_staged {
        let count =
            body.apply(Op::NonZero(Symbol::size("n")), &[next]).and_then(|places| body.cast(places, DType::F32));
        let total = body.apply(
            Op::Reduce { reduction: axlane_ir::Reduction::Sum, axes: vec![0, 1], keep: false },
            &[count.unwrap()],
        );
        next = body.binary(BinaryFn::Div, next, total.unwrap()).unwrap();
    }
    let written = body.apply(Op::Scatter { axis: 0, combine: Combine::Replace }, &[table, next, step]).unwrap();
    if let Some(table) = reads_back([table, written]) {
        next = body.apply(Op::Gather(0), &[table, step]).and_then(|row| body.binary(BinaryFn::Add, next, row)).unwrap();
    }
    let outputs = [body.scalar(DType::Bool, 1.0).unwrap(), matrix, next, written];
    outputs.into_iter().enumerate().for_each(|(at, x)| body.output(&at.to_string(), x).unwrap());

    let mut asm = Assembler::new();
    let (limit, proceed) = (asm.scalar(DType::I64, STEPS as f64).unwrap(), asm.scalar(DType::Bool, 1.0).unwrap());
    let (matrix, table) = (weights(&mut asm, &[4, 4]).unwrap(), weights(&mut asm, &[STEPS, 1, 4]).unwrap());
    let operands = [limit, proceed, matrix, asm.input("x", types[1].clone()).unwrap(), table];
    let op = Op::Loop { body: Arc::new(body.finish()), carried: 3, results: types.into(), defines: Vec::new() };
    for (at, result) in asm.push(op, &operands).unwrap().into_iter().enumerate() {
        asm.output(&format!("y{at}"), result).unwrap();
    }
    asm.finish()
}

#[test]
fn a_table_is_written_in_place_unless_its_old_rows_are_still_wanted() {
    let readings: [(Reading, bool); 3] =
        [(|_| None, true), (|[old, _]| Some(old), false), (|[_, new]| Some(new), true)];
    for (is_staged, (reads_back, is_in_place)) in
        [false, true].into_iter().flat_map(|staged| readings.map(|reading| (staged, reading)))
    {
        let (session, x) =
            (Session::new(recurrence(is_staged, reads_back), Options::default()).unwrap(), noise(&[1, 4], 1));
        // The second run shows that the first left the stored table alone.
        assert_matches_reference(&session, &x);
        session.record_profile(true);
        assert_matches_reference(&session, &x);
        let profile = session.profiles("").unwrap().remove(0);
        let steps = profile.steps();
        let scatter = steps.iter().find(|step| step.kernel.contains("scatter")).unwrap();
        assert_eq!(scatter.bytes <= (STEPS * 2 * 16) as u64, is_in_place, "{scatter:?}");
        assert!(steps.iter().all(|step| !step.kernel.contains("contract")), "the matrix is not packed");
    }
}
