use axlane_ir::{Combine, Dim};
use axlane_runtime::{Donated, Kept};

use super::*;

/// Adds `row` to `state[at]`. It also gives the new state's negation or, on the CPU, the old one's sine.
pub(super) fn adder(reads_on_cpu: bool) -> Program {
    let mut asm = Assembler::new();
    let state = asm.input("state", Type::new(DType::F32, [Dim::symbol("rows"), 2.into()])).unwrap();
    let row = asm.input("row", Type::fixed(DType::F32, &[2])).unwrap();
    let at = asm.input("at", Type::fixed(DType::I64, &[])).unwrap();
    let sine = asm.unary(UnaryFn::Sin, state).unwrap();
    let next = asm.apply(Op::Scatter { axis: 0, combine: Combine::Add }, &[state, row, at]).unwrap();
    let seen = if reads_on_cpu { sine } else { asm.unary(UnaryFn::Neg, next).unwrap() };
    asm.output("seen", seen).unwrap();
    asm.output("next", next).unwrap();
    asm.finish()
}

pub(super) fn add(session: &Session, at: i64, state: Donated<'_>) -> Result<Vec<f32>, axlane_runtime::Error> {
    let (row, at) = (Tensor::from_slice(&[2], &[1.0f32, 2.0]).unwrap(), Tensor::from_slice(&[], &[at]).unwrap());
    Ok(session.run_donating(&[("row", row.view()), ("at", at.view())], &mut [state])?[0].to_vec().unwrap())
}

#[derive(Clone, Copy, Debug)]
enum Action {
    /// In one of the sessions.
    Add(usize),
    FailToAdd(usize),
    Read,
    Write,
    Clear,
    Grow,
    CopyRow,
}

proptest! {
    #![proptest_config(few(12))]

    #[test]
    fn kept_state_is_the_same_wherever_it_lies(
        actions in prop::collection::vec(prop_oneof![
            3 => (0..4usize).prop_map(Action::Add),
            1 => (0..4usize).prop_map(Action::FailToAdd),
            3 => select(&[Action::Read, Action::Write, Action::Clear, Action::Grow, Action::CopyRow][..]),
        ], 1..24),
    ) {
        let settings = [(false, on(adapter(false))), (true, on(adapter(false))), (false, on(adapter(true))), (false, Options::default())];
        let sessions = settings.map(|(reads_on_cpu, options)| Session::new(adder(reads_on_cpu), options).unwrap());
        let (mut kept, mut model) = (Kept::zeros(DType::F32, &[2, 2]).unwrap(), vec![0f32; 4]);
        for action in actions.into_iter().chain([Action::Read]) {
            match action {
                Action::Add(number) => {
                    let (sines, seen) = (model.clone(), add(&sessions[number], 1, Donated::kept("state", "next", &mut kept)).unwrap());
                    (model[2], model[3]) = (model[2] + 1.0, model[3] + 2.0);
                    let expected = sines.iter().zip(&model).map(|(old, new)| if number == 1 { old.sin() } else { -new });
                    prop_assert!(expected.zip(&seen).all(|(expected, seen)| (expected - seen).abs() < 1e-5), "{seen:?} of {model:?}");
                }
                Action::FailToAdd(number) => {
                    let error = add(&sessions[number], 99, Donated::kept("state", "next", &mut kept)).unwrap_err();
                    prop_assert!(error.to_string().contains("index 99 is out of range"), "{error}");
                }
                Action::Read => prop_assert_eq!(kept.tensor().unwrap().as_slice::<f32>().unwrap(), &model[..]),
                Action::Write => (kept.tensor_mut().unwrap()[[0, 1]], model[1]) = (7.0, 7.0),
                Action::Clear => (kept.clear(), model.fill(0.0)).0,
                Action::Grow => (kept.grow(model.len() / 2 + 1).unwrap(), model.extend([0.0; 2])).0,
                Action::CopyRow => (kept.copy_row(1, 0).unwrap(), model.copy_within(2..4, 0)).0,
            }
        }
    }
}

#[test]
fn kept_state_is_not_downloaded_but_a_plain_tensor_is() {
    let session = Session::new(adder(false), on(adapter(false))).unwrap();
    let (mut plain, mut kept) =
        (Tensor::zeros(DType::F32, &[1, 2]).unwrap(), Kept::zeros(DType::F32, &[1, 2]).unwrap());
    for _ in 0..3 {
        add(&session, 0, Donated::new("state", "next", &mut plain)).unwrap();
        add(&session, 0, Donated::kept("state", "next", &mut kept)).unwrap();
    }
    assert_eq!(plain.as_slice::<f32>().unwrap(), [3.0, 6.0]);
    assert_eq!(kept.outline().as_slice::<f32>().unwrap(), [0.0; 2]);
    assert_eq!(kept.tensor().unwrap(), &plain);
}

#[test]
fn a_loop_carries_values_that_are_replaced_updated_in_place_or_left_alone() {
    let tensors = || [1, 2, 3].map(|seed| noise(&[5, 5], seed));
    let counter = Tensor::from_slice(&[], &[4i64]).unwrap();
    let body = Case::of_several([counter.clone()].into_iter().chain(tensors()), |asm, x| {
        let (replaced, halved) = (matmul(asm, x[1], x[3])?, asm.with_scalar(BinaryFn::Mul, x[2], 0.5)?);
        Ok(vec![asm.scalar(DType::Bool, 1.0)?, asm.unary(UnaryFn::Tanh, replaced)?, halved, x[3]])
    });
    let case = Case::of_several([counter].into_iter().chain(tensors()), |asm, x| {
        let (results, proceed) = (vec![Type::fixed(DType::F32, &[5, 5]); 3], asm.scalar(DType::Bool, 1.0)?);
        let op = Op::Loop { body: body.program.into(), carried: 3, results, defines: Vec::new() };
        asm.push(op, &[&[x[0], proceed], &x[1..]].concat())
    });
    assert!(case.check_on(adapter(false)).contains(&"contract_f32_gpu".into()));
}
