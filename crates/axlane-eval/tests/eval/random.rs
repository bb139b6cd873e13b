use std::collections::BTreeSet;

use axlane_eval::{
    evaluate, evaluate_op,
    testing::{Case, cases, compare},
};
use axlane_ir::{Constant, DType, Op, Program, Sizes, UnaryFn};
use axlane_tensor::{Tensor, TensorView};
use proptest::prelude::*;

use crate::{INF, NAN, floats, integers};

/// The outputs with every float widened to `f64`, rounded to their own types only at the end.
fn in_double_precision(case: &Case) -> Vec<Tensor> {
    let cast = |x: TensorView, to| evaluate_op(&Op::Cast(to), &[x], &mut Sizes::default()).unwrap().remove(0);
    let widen = |x: TensorView| cast(x, if x.dtype().is_float() { DType::F64 } else { x.dtype() });
    let (program, mut sizes) = (&case.program, Sizes::default());
    let mut values = vec![None::<Constant>; program.value_count()];
    for (input, (name, tensor)) in program.inputs().zip(&case.inputs) {
        sizes.bind(&[(name, program.type_of(input.value), tensor.dtype(), tensor.shape())]).unwrap();
        values[input.value.index()] = Some(widen(tensor.view()).into());
    }
    for bank in program.bindings().iter().filter(|binding| binding.stored().is_some()) {
        values[bank.value.index()] = Some(widen(bank.stored().unwrap().view().unwrap()).into());
    }
    for step in program.instructions() {
        let operands: Vec<_> =
            step.operands.iter().map(|x| values[x.index()].as_ref().unwrap().view().unwrap()).collect();
        let result = evaluate_op(&step.op, &operands, &mut sizes).unwrap().remove(0);
        values[step.results[0].index()] = Some(widen(result.view()).into());
    }
    let narrow =
        |x: axlane_ir::Value| cast(values[x.index()].as_ref().unwrap().view().unwrap(), program.type_of(x).dtype);
    program.outputs().iter().map(|output| narrow(output.value)).collect()
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(ProptestConfig::default().cases / 8 + 1))]

    #[test]
    fn a_reloaded_program_is_the_same_and_gives_the_same_bits(case in cases()) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("program.json");
        case.program.save(&path).unwrap();
        let loaded = Program::load(&path).unwrap();
        prop_assert!(loaded == case.program);
        prop_assert_eq!(&evaluate(&loaded, &case.input_views()).unwrap(), &case.expected);
        prop_assert!(Program::from_json(loaded.to_json().unwrap().as_bytes()).unwrap() == case.program);
    }

    #[test]
    fn edits_that_keep_the_meaning_keep_the_results(case in cases(), choice: prop::sample::Index) {
        let program = &case.program;
        let (first, middle) = (&program.outputs()[0].name, &choice.get(program.outputs()).name);
        let edited = program.insert_after(middle, |b, x| b.map(UnaryFn::Neg, b.map(UnaryFn::Neg, x)?)).unwrap();
        prop_assert!(edited.same_bindings(program) && !program.diff(&edited).is_empty());
        prop_assert_eq!(&evaluate(&edited, &case.input_views()).unwrap(), &case.expected);

        let tail = program.cut(&[middle], &[first]).unwrap();
        let mut inputs = vec![(middle.as_str(), choice.get(&case.expected).view())];
        let is_kept = |name: &str| tail.inputs().any(|input| input.name == name);
        inputs.extend(case.input_views().into_iter().filter(|(name, _)| is_kept(name)));
        prop_assert_eq!(&evaluate(&tail, &inputs).unwrap()[0], &case.expected[0]);
    }

    #[test]
    fn rounding_stays_far_below_the_tolerance(case in cases()) {
        compare(&in_double_precision(&case), &case.expected, 2e-5).unwrap();
    }
}

#[test]
fn random_programs_cover_the_operations() {
    let mut seen = BTreeSet::new();
    for seed in 0..50 {
        let case = Case::from_seeds(&[0, 1, 2, 3, 4].map(|layer| seed * 5 + layer));
        seen.extend(case.program.instructions().iter().map(|step| step.op.name().to_owned()));
    }
    let wanted = "attention broadcast concat contract conv gather layer_norm max_pool pad permute slice softmax";
    assert_eq!(wanted.split(' ').filter(|name| !seen.contains(*name)).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn comparison_notices_every_kind_of_difference() {
    for (expected, found) in [(1.0, 1.001), (1.0, NAN), (NAN, 1.0), (INF, 1.0), (INF, -INF)] {
        assert!(compare(&[floats(&[], &[expected])], &[floats(&[], &[found])], 1e-4).is_err());
    }
    assert!(compare(&[floats(&[], &[1])], &[floats(&[1], &[1])], 1e-4).is_err());
    assert!(compare(&[integers(&[], &[1 << 60])], &[integers(&[], &[(1 << 60) + 1])], 1e-4).is_err());
    assert!(compare(&[floats(&[], &[1])], &[], 1e-4).is_err());
}
