//! Deadlines, cancelling and the memory limit.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use axlane_ir::{Axis, BinaryFn, EmptyRows, Real, Window};
use axlane_runtime::{Error, RunOptions};

use super::*;

#[test]
fn a_run_is_cancelled_between_steps_and_the_session_lives_on() {
    let (session, x, asked) = (session(layers(4)), noise(&[3, 64], 0), Cell::new(0));
    let on_third_call = || asked.replace(asked.get() + 1) == 2;
    let result = session.run_with(&RunOptions::default().cancel_when(&on_third_call), &[("x", x.view())], &mut []);
    assert!(matches!(result, Err(Error::Cancelled(_))), "{result:?}");
    assert_eq!((asked.get(), session.io_arena().stats().leased_count), (3, 0));
    assert_matches_reference(&session, &x);
}

#[test]
fn the_earlier_of_deadline_and_timeout_holds() {
    let (x, hour) = (noise(&[3, 64], 0), Duration::from_secs(3600));
    let run = |timeout, deadline| {
        let session = Session::new(layers(2), Options::default().timeout(timeout)).unwrap();
        session.run_with(&RunOptions::default().deadline(Instant::now() + deadline), &[("x", x.view())], &mut [])
    };
    assert!(matches!(run(Duration::ZERO, hour), Err(Error::Deadline(_))));
    assert!(matches!(run(hour, Duration::ZERO), Err(Error::Deadline(_))));
    assert!(run(Duration::MAX, hour).is_ok());
}

#[test]
fn a_run_past_the_memory_limit_is_refused_before_it_allocates() {
    let session = Session::new(layers(3), Options::default().threads(1).memory_limit(1 << 20)).unwrap();
    let refusal = |rows| session.run(&[("x", noise(&[rows, 64], 0).view())]).unwrap_err().to_string();
    assert!(refusal(5000).contains("needs 1280000 bytes, more than the memory limit of 1048576"), "{}", refusal(5000));
    assert!(refusal(3000).starts_with("the run needs"), "{}", refusal(3000));
    assert_eq!(session.execution_arena().stats().allocated_count + session.io_arena().stats().allocated_count, 0);
    assert_matches_reference(&session, &noise(&[8, 64], 0));
}

#[test]
#[cfg(target_os = "linux")]
fn by_default_the_limit_is_the_machines_memory() {
    let session = session(program(&[1], |asm, x| {
        let wide =
            asm.apply(Op::Broadcast(vec![Axis::from(Dim::symbol("N")), Dim::from(1usize << 45).into()]), &[x])?;
        asm.binary(BinaryFn::Add, wide, x)
    }));
    let error = session.run(&[("x", noise(&[1, 1], 0).view())]).unwrap_err().to_string();
    assert!(error.contains("more than this machine's memory"), "{error}");
}

#[test]
fn a_long_step_is_cancelled_from_within() {
    type Build = fn(&mut Assembler, Value) -> Built;
    fn conv(asm: &mut Assembler, x: Value, [channels, taps, groups]: [usize; 3]) -> Built {
        let (image, filters) =
            (asm.reshape(x, [1, channels, 64, 16384 / channels])?, [channels, channels / groups, taps, taps]);
        let filters = weights(asm, &filters)?;
        asm.apply(Op::Conv { windows: vec![Window::new(taps); 2], groups }, &[image, filters])
    }
    let steps: [Build; 7] = [
        |asm, x| matmul(asm, x, x),
        |asm, x| weights(asm, &[1024, 256]).and_then(|matrix| matmul(asm, x, matrix)),
        |asm, x| asm.cast(x, DType::F64).and_then(|x| matmul(asm, x, x)),
        |asm, x| conv(asm, x, [64, 3, 1]),
        |asm, x| conv(asm, x, [64, 5, 1]),
        |asm, x| conv(asm, x, [64, 21, 64]),
        |asm, x| {
            let heads = asm.reshape(x, [1, 1, 16384, 64])?;
            asm.apply(Op::Attention { scale: Real(1.0), causal: false, empty_rows: EmptyRows::Nan }, &[heads; 3])
        },
    ];
    let x = noise(&[1024, 1024], 0);
    for (number, step) in steps.into_iter().enumerate() {
        let (session, asked) =
            (Session::new(program(&[1024], step), Options::default().threads(1)).unwrap(), Cell::new(0));
        // No plan here has so many steps.
        let on_tenth_call = || asked.replace(asked.get() + 1) == 9;
        let result = session.run_with(&RunOptions::default().cancel_when(&on_tenth_call), &[("x", x.view())], &mut []);
        assert!(matches!(result, Err(Error::Cancelled(_))), "step {number}: {:?}", result.map(drop));
    }
}
