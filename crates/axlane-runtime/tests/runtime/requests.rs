use axlane_ir::{DType, Op, Origin, UnaryFn};
use axlane_runtime::{Options, Session};
use axlane_tensor::Tensor;

use crate::{abs, layers, noise, program, session};

#[test]
fn wrong_inputs_are_named() {
    let session = session(layers(1));
    let message = |inputs: &[(&str, &Tensor)]| {
        session.run(&inputs.iter().map(|(name, x)| (*name, x.view())).collect::<Vec<_>>()).unwrap_err().to_string()
    };
    let (x, doubles) = (noise(&[2, 64], 0), Tensor::zeros(DType::F64, &[2, 64]).unwrap());
    session.run(&[("x", x.view())]).unwrap();
    assert_eq!(message(&[]), r#"missing input "x" (f32[N, 64])"#);
    assert_eq!(message(&[("X", &x)]), r#"unknown input "X": the inputs are "x""#);
    assert_eq!(message(&[("x", &x), ("product0", &x)]), r#"unknown input "product0": the inputs are "x""#);
    assert_eq!(message(&[("x", &x), ("x", &x)]), r#"input "x" is given twice"#);
    assert_eq!(message(&[("x", &doubles)]), r#"input "x" has element type f64, expected f32"#);
    assert_eq!(
        message(&[("x", &noise(&[2, 3], 0))]),
        r#"input "x" has shape [2, 3], expected f32[N, 64]: axis 1 is 3, not 64"#
    );
    assert_eq!(message(&[("x", &noise(&[2], 0))]), r#"input "x" has shape [2] of rank 1, expected rank 2: f32[N, 64]"#);
    let unknown = session.run_for(&["z"], &[("x", x.view())]).unwrap_err();
    assert_eq!(unknown.to_string(), r#"no value is named "z": the outputs are "y""#);
}

#[test]
fn a_fused_intermediate_can_be_asked_for() {
    let (session, x) = (session(layers(1)), noise(&[3, 64], 0));
    let found = session.run_for(&["product0", "y", "x", "y"], &[("x", x.view())]).unwrap();
    for (product, y) in found[0].view().to_f64_vec().into_iter().zip(found[1].view().to_f64_vec()) {
        assert!((product.tanh() - y).abs() < 1e-6);
    }
    assert_eq!((&found[2], &found[3]), (&x, &found[1]));
}

#[test]
fn a_bank_is_replaced_for_one_run() {
    let (session, x, zeros) = (session(layers(1)), noise(&[3, 64], 0), Tensor::zeros(DType::F32, &[64, 64]).unwrap());
    let replaced = session.run(&[("matrix0", zeros.view()), ("x", x.view())]).unwrap();
    assert_eq!(replaced[0].view().to_f64_vec(), [0.0; 192]);
    crate::assert_matches_reference(&session, &x);
}

#[test]
fn eight_threads_get_the_bits_of_one() {
    let (shared, alone) = (session(layers(3)), Session::new(layers(3), Options::default().threads(1)).unwrap());
    std::thread::scope(|scope| {
        for thread in 0..8 {
            let (shared, alone) = (&shared, &alone);
            scope.spawn(move || {
                for rows in (thread..200).step_by(23) {
                    let x = noise(&[rows, 64], thread);
                    assert_eq!(shared.run(&[("x", x.view())]).unwrap(), alone.run(&[("x", x.view())]).unwrap());
                }
            });
        }
    });
}

#[test]
fn strassens_product_keeps_the_bits_on_any_threads_and_can_be_turned_off() {
    let open = |options: Options| {
        let wide = crate::program(&[192], |asm, x| {
            let matrix = crate::weights(asm, &[192, 256])?;
            crate::matmul(asm, x, matrix)
        });
        Session::new(wide, options).unwrap()
    };
    let [shared, alone, plain] = [(2, true), (1, true), (1, false)]
        .map(|(threads, winograd)| open(Options::default().threads(threads).winograd(winograd)));
    let x = noise(&[130, 192], 0);
    let uses_strassen = |session: &Session| session.steps(&[("x", x.view())]).unwrap()[0].kernel.contains("strassen");
    assert_eq!((uses_strassen(&shared), uses_strassen(&plain)), (shared.simd_level().name() == "avx2", false));
    std::thread::scope(|scope| {
        for thread in 0..8 {
            let (shared, alone, plain) = (&shared, &alone, &plain);
            scope.spawn(move || {
                let x = noise(&[45 + 25 * thread, 192], thread);
                let [found, expected, exact] = [shared, alone, plain].map(|s| s.run(&[("x", x.view())]).unwrap());
                assert_eq!(found, expected);
                crate::compare(&exact, &found, 1e-4).unwrap();
            });
        }
    });
}

#[test]
fn kernel_names_are_recorded_only_when_asked() {
    let (session, x) = (session(abs()), noise(&[5], 0));
    let names_after_a_run = || session.run(&[("x", x.view())]).map(|_| session.used_kernel_names()).unwrap();
    assert_eq!(names_after_a_run(), [""; 0]);
    session.record_kernels(true);
    assert_eq!(names_after_a_run(), [format!("axlane::abs_f32_{}", session.simd_level())]);
    session.record_kernels(false);
    session.clear_used_kernel_names();
    assert_eq!(names_after_a_run(), [""; 0]);
}

#[test]
fn the_first_non_finite_value_is_named() {
    let program = program(&[], |asm, x| {
        [UnaryFn::Log, UnaryFn::Exp].into_iter().try_fold(x, |x, function| {
            asm.set_origin(Some(Origin { name: function.name().into(), ..Origin::default() }.into()));
            asm.unary(function, x)
        })
    });
    let session = Session::new(program, Options::default().check_finite(true)).unwrap();
    let run =
        |x: &[f32]| session.run(&[("x", Tensor::from_slice(&[x.len()], x).unwrap().view())]).map_err(|e| e.to_string());
    assert_eq!((run(&[1.0]).unwrap().len(), run(&[]).unwrap().len()), (1, 1));
    assert_eq!(run(&[1.0, 0.0]).unwrap_err(), r#"node "log" holds a NaN or an infinity"#);
    assert_eq!(run(&[f32::NAN]).unwrap_err(), r#"binding "x" holds a NaN or an infinity"#);
}

#[test]
fn a_stored_table_gives_its_rows_and_refuses_others() {
    let session = session(program(&[], |asm, x| {
        let (table, indices) = (crate::weights(asm, &[5, 16])?, asm.cast(x, DType::I64)?);
        asm.apply(Op::Gather(0), &[table, indices])
    }));
    crate::assert_matches_reference(&session, &Tensor::from_slice(&[4], &[4.0f32, 0.0, -5.0, -1.0]).unwrap());
    for index in [5.0f32, -6.0] {
        let error = session.run(&[("x", Tensor::from_slice(&[1], &[index]).unwrap().view())]).unwrap_err().to_string();
        assert!(error.ends_with(&format!("index {index} is out of range for axis 0 of size 5")), "{error}");
    }
}

#[test]
fn an_index_out_of_range_names_its_node() {
    let session = session(program(&[], |asm, x| {
        asm.set_origin(Some(Origin { name: "pick".into(), operator: "Gather".into(), ..Origin::default() }.into()));
        let indices = asm.literal(Tensor::from_slice(&[2], &[0i64, 7])?)?;
        asm.apply(Op::Gather(0), &[x, indices])
    }));
    let message = session.run(&[("x", noise(&[3], 0).view())]).unwrap_err().to_string();
    assert!(message.starts_with(r#"node "pick" (Gather): "#) && message.contains('7'), "{message}");
}
