//! State that runs update.

use axlane_ir::{BinaryFn, Combine};
use axlane_runtime::Donated;

use super::*;

/// A program of `x` and `state`, both `[N, 64]`, with the outputs `y` and `next`.
fn stateful(build: impl FnOnce(&mut Assembler, Value, Value) -> Result<[Value; 2], Error>) -> Session {
    let mut asm = Assembler::new();
    let ty = Type::new(DType::F32, [Dim::symbol("N"), 64.into()]);
    let (x, state) = (asm.input("x", ty.clone()).unwrap(), asm.input("state", ty).unwrap());
    let [y, next] = build(&mut asm, x, state).unwrap();
    asm.output("next", next).unwrap();
    asm.output("y", y).unwrap();
    session(asm.finish())
}

/// Checks three runs against the evaluator, and says whether the state stayed where it was.
#[track_caller]
fn is_updated_in_place(session: &Session) -> bool {
    let mut state = noise(&[64, 64], 9);
    let stayed = [0, 1, 2].map(|seed| {
        let x = noise(&[64, 64], seed);
        let expected = axlane_eval::evaluate(session.program(), &[("x", x.view()), ("state", state.view())]).unwrap();
        let before = state.bytes().as_ptr();
        let found = session.run_donating(&[("x", x.view())], &mut [Donated::new("state", "next", &mut state)]).unwrap();
        compare(&expected[1..], &found, 1e-4).unwrap();
        compare(&expected[..1], std::slice::from_ref(&state), 1e-4).unwrap();
        state.bytes().as_ptr() == before
    });
    stayed == [true; 3]
}

fn replace_rows(asm: &mut Assembler, state: Value, x: Value, rows: Value) -> Built {
    let updates = asm.apply(Op::Slice { axis: 0, start: 0.into(), length: 2.into(), step: 1 }, &[x])?;
    asm.apply(Op::Scatter { axis: 0, combine: Combine::Replace }, &[state, updates, rows])
}

fn rows(asm: &mut Assembler, rows: [i64; 2]) -> Built {
    asm.bank("rows", Tensor::from_slice(&[2], &rows).unwrap().into())
}

#[test]
fn a_sum_of_products_accumulates_in_place() {
    assert!(is_updated_in_place(&stateful(|asm, x, state| {
        let before = asm.unary(UnaryFn::Tanh, state)?;
        let matrix = weights(asm, &[64, 64])?;
        let product = matmul(asm, x, matrix)?;
        Ok([before, asm.binary(BinaryFn::Add, state, product)?])
    })));
}

#[test]
fn a_cache_is_updated_in_place_and_then_read() {
    assert!(is_updated_in_place(&stateful(|asm, x, state| {
        let rows = rows(asm, [-1, 5])?;
        let next = replace_rows(asm, state, x, rows)?;
        Ok([asm.unary(UnaryFn::Tanh, next)?, next])
    })));
}

#[test]
fn the_new_state_may_also_be_returned_whole_or_as_a_view() {
    for order in [[0, 1], [1, 0]] {
        assert!(is_updated_in_place(&stateful(|asm, x, state| {
            let next = asm.binary(BinaryFn::Sub, state, x)?;
            Ok([asm.apply(Op::Permute(order.into()), &[next])?, next])
        })));
    }
}

#[test]
fn state_that_is_still_needed_is_replaced() {
    let read_later = stateful(|asm, x, state| {
        let next = asm.binary(BinaryFn::Add, state, x)?;
        Ok([asm.binary(BinaryFn::Mul, state, next)?, next])
    });
    let returned_as_a_view = stateful(|asm, x, state| {
        let view = asm.apply(Op::Permute(vec![1, 0]), &[state])?;
        Ok([view, asm.binary(BinaryFn::Add, state, x)?])
    });
    let read_twice = stateful(|asm, x, state| {
        let rows = rows(asm, [1, 0])?;
        Ok([x, replace_rows(asm, state, state, rows)?])
    });
    for session in [read_later, returned_as_a_view, read_twice] {
        assert!(!is_updated_in_place(&session));
    }
}

#[test]
fn a_refused_run_leaves_the_state_alone() {
    let session = stateful(|asm, x, state| {
        let rows = rows(asm, [0, 4])?;
        Ok([x, replace_rows(asm, state, x, rows)?])
    });
    let (x, mut state) = (noise(&[4, 64], 0), noise(&[4, 64], 1));
    for (input, output, expected) in [
        ("state", "next", "index 4 is out of range for axis 0 of size 4"),
        ("state", "nxt", "no value is named \"nxt\""),
        ("stat", "next", "unknown input \"stat\""),
        ("x", "next", "input \"x\" is given twice"),
    ] {
        let error = session.run_donating(&[("x", x.view())], &mut [Donated::new(input, output, &mut state)]);
        let error = error.unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
    assert_eq!(state.bytes(), noise(&[4, 64], 1).bytes());
}

#[test]
fn a_run_that_fails_after_an_update_leaves_no_usable_state() {
    let session = stateful(|asm, x, state| {
        let (next, rows) = (asm.binary(BinaryFn::Add, state, x)?, rows(asm, [0, 4])?);
        Ok([asm.apply(Op::Gather(0), &[next, rows])?, next])
    });
    let (x, mut state) = (noise(&[4, 64], 0), noise(&[4, 64], 1));
    let mut failure = || {
        let result = session.run_donating(&[("x", x.view())], &mut [Donated::new("state", "next", &mut state)]);
        result.unwrap_err().to_string()
    };
    let (first, second) = (failure(), failure());
    assert!(first.contains("index 4 is out of range") && first.ends_with("is now empty"), "{first}");
    assert!(second.contains("state") && second.contains("[0, 0, 0]"), "{second}");
}
