use axlane_ir::{Assembler, BinaryFn, DType, Dim, Op, Reduction, Symbol, Type, UnaryFn, Value};
use axlane_tensor::Tensor;

use crate::{Built, assert_matches_reference, program, session};

fn check_on_several_inputs(build: impl FnOnce(&mut Assembler, Value) -> Built) {
    let session = session(program(&[], build));
    for x in [&[1.0f32, 0.0, 2.0][..], &[0.0, 0.0, -3.0], &[2.0, 1.0, 1.0], &[0.0; 4], &[1.0, 0.0, 2.0]] {
        assert_matches_reference(&session, &Tensor::from_slice(&[x.len()], x).unwrap());
    }
    assert_eq!(session.io_arena().stats().leased_count, 0);
}

#[test]
fn the_plan_resumes_after_a_size_that_depends_on_data() {
    check_on_several_inputs(|asm, x| {
        let grown = asm.unary(UnaryFn::Exp, x)?;
        let places = asm.apply(Op::NonZero(Symbol::size("count")), &[x])?;
        let picked = asm.apply(Op::Gather(0), &[grown, places])?;
        asm.reshape(picked, [Dim::symbol("count")])
    });
}

#[test]
fn equal_shapes_with_different_sizes_read_from_data_get_different_plans() {
    check_on_several_inputs(|asm, x| {
        let first = asm.slice(x, 0, 0, 1).and_then(|first| asm.cast(first, DType::I64))?;
        asm.push(Op::ReadSizes(vec![Symbol::integer("start")]), &[first])?;
        asm.slice(x, 0, Symbol::integer("start"), 1)
    });
}

#[test]
fn branches_may_give_different_sizes() {
    check_on_several_inputs(|asm, x| {
        let sum = asm.apply(Op::Reduce { reduction: Reduction::Sum, axes: vec![0], keep: false }, &[x])?;
        let is_low = asm.with_scalar(BinaryFn::Less, sum, 1.0)?;
        let doubled = program(&[], |asm, x| asm.apply(Op::Concat(0), &[x, x]));
        let branches = [doubled.into(), program(&[], |_, x| Ok(x)).into()];
        let (results, defines) = (vec![Type::new(DType::F32, [Dim::symbol("M")])], vec![Symbol::size("M")]);
        let chosen = asm.apply(Op::If { branches, results, defines }, &[is_low, x])?;
        let positions = asm.positions(Dim::symbol("M"), 0, 1).and_then(|positions| asm.cast(positions, DType::F32))?;
        asm.binary(BinaryFn::Add, chosen, positions)
    });
}
