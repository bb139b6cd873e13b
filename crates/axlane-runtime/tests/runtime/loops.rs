//! Loops, whose results the ONNX cases check: their kernels, their plans, and how they are stopped.

use std::cell::Cell;

use axlane_ir::Symbol;
use axlane_runtime::{Error, RunOptions};

use super::*;

/// Repeats `x = tanh(x W)`, or only passes `x` on, and gives every `x` one below the other.
fn repeated(limit: i64, multiplies: bool) -> Program {
    program(&[64], |asm, x| {
        let (matrix, ty) = (weights(asm, &[64, 64])?, asm.type_of(x).clone());
        let mut body = Assembler::new();
        body.input("iteration", Type::fixed(DType::I64, &[]))?;
        let (mut state, captured) = (body.input("state", ty.clone())?, body.input("w", asm.type_of(matrix).clone())?);
        if multiplies {
            let product = matmul(&mut body, state, captured)?;
            state = body.unary(UnaryFn::Tanh, product)?;
        }
        let always = body.scalar(DType::Bool, 1.0)?;
        [("proceed", always), ("next", state), ("each", state)]
            .iter()
            .try_for_each(|&(name, y)| body.output(name, y))?;

        let results = vec![ty, Type::new(DType::F32, [Dim::symbol("rows"), 64.into()])];
        let op = Op::Loop { body: body.finish().into(), carried: 1, results, defines: vec![Symbol::size("rows")] };
        let operands = [asm.literal(Tensor::from_slice(&[], &[limit])?)?, asm.scalar(DType::Bool, 1.0)?, x, matrix];
        Ok(asm.push(op, &operands)?[1])
    })
}

#[test]
fn a_captured_weight_gets_the_kernel_that_it_would_outside_a_loop() {
    let x = noise(&[3, 64], 0);
    let kernels = |program| {
        let session = session(program);
        session.record_kernels(true);
        assert_matches_reference(&session, &x);
        session.used_kernel_names()
    };
    let (looped, written_out) = (kernels(repeated(5, true)), kernels(layers(1)));
    assert!(written_out.iter().all(|name| looped.contains(name)), "{looped:?} lacks one of {written_out:?}");
}

#[test]
fn memory_does_not_grow_with_repeated_runs() {
    let (session, x) = (session(repeated(9, true)), noise(&[3, 64], 0));
    let allocations = [0; 3].map(|_| {
        assert_eq!(session.run(&[("x", x.view())]).unwrap()[0].shape(), [27, 64]);
        session.io_arena().stats().allocated_count
    });
    assert_eq!((allocations[2], session.io_arena().stats().leased_count), (allocations[1], 0));
}

#[test]
fn an_endless_loop_is_cancelled_or_meets_the_memory_limit() {
    let session = Session::new(repeated(i64::MAX, false), Options::default().memory_limit(1 << 16)).unwrap();
    let (nothing, asked) = (noise(&[0, 64], 0), Cell::new(0));
    let after_a_while = || asked.replace(asked.get() + 1) == 100;
    let options = RunOptions::default().cancel_when(&after_a_while);
    let result = session.run_with(&options, &[("x", nothing.view())], &mut []);
    assert!(matches!(result, Err(Error::Cancelled(_))), "{result:?}");

    let refusal = session.run(&[("x", noise(&[1, 64], 0).view())]).unwrap_err().to_string();
    assert!(refusal.contains("iteration 256") && refusal.contains("memory limit"), "{refusal}");
}
