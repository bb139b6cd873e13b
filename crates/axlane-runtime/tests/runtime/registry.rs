use axlane_ir::{Custom, DType, Op, UnaryFn};
use axlane_runtime::{KernelCall, KernelResult, Options, Registry, Session};

use crate::{abs, layers, noise, program};

fn fill(value: f32) -> impl Fn(KernelCall<'_, '_>) -> KernelResult {
    move |call| {
        call.outputs[0].as_mut_slice()?.fill(value);
        Ok(())
    }
}

/// The first element of the result, and the last kernel's name.
fn outcome(session: &Session, shape: &[usize]) -> (f64, String) {
    session.record_kernels(true);
    let y = session.run(&[("x", noise(shape, 0).view())]).unwrap();
    (y[0].view().to_f64_vec()[0], session.used_kernel_names().pop().unwrap())
}

#[test]
fn a_session_keeps_the_kernels_of_its_first_run() {
    let registry = Registry::portable();
    let [early, late] = [(); 2].map(|()| Session::new(abs(), Options::default().registry(&registry)).unwrap());
    assert_eq!(outcome(&early, &[3]), (1.0, "axlane::abs_f32_portable".into()));
    registry.register("mine", "abs", DType::F32, fill(7.0));
    assert_eq!(outcome(&early, &[4]), (1.0, "axlane::abs_f32_portable".into()));
    assert_eq!(outcome(&late, &[4]), (7.0, "mine::abs_f32".into()));
}

#[test]
fn a_users_kernel_is_not_fused_away() {
    let registry = Registry::new();
    registry.register("mine", UnaryFn::Tanh.name(), DType::F32, fill(7.0));
    let session = Session::new(layers(1), Options::default().registry(&registry)).unwrap();
    assert_eq!(outcome(&session, &[2, 64]), (7.0, "mine::tanh_f32".into()));
}

#[test]
fn a_custom_operator_needs_a_kernel_and_may_fail() {
    let program = program(&[], |asm, x| {
        let custom = Custom {
            name: "example.Seven".into(),
            attributes: Default::default(),
            results: vec![asm.type_of(x).clone()],
        };
        asm.apply(Op::Custom(custom.into()), &[x])
    });
    let registry = Registry::new();
    let session = || Session::new(program.clone(), Options::default().registry(&registry)).unwrap();
    let failure = || session().run(&[("x", noise(&[2], 0).view())]).unwrap_err().to_string();
    assert!(failure().contains(r#"no kernel is registered for "example.Seven""#));
    registry.register_custom(
        "mine",
        "example.Seven",
        |_, types| Ok(vec![types[0].clone()]),
        |_| Err("out of sevens".into()),
    );
    assert_eq!(failure(), r#"instruction "example.Seven": out of sevens"#);
    registry.register_custom("mine", "example.Seven", |_, types| Ok(vec![types[0].clone()]), fill(7.0));
    assert_eq!(outcome(&session(), &[2]), (7.0, "mine::example.Seven_f32".into()));
}
