//! A slow backward pass is silent, so these assert the steps of whole plans.

use axlane_grad::Gradient;
use axlane_ir::{Assembler, DType, Dim, Error, Op, PoolKind, Reduction, Type, UnaryFn, Value, Window};
use axlane_runtime::{Options, Session};
use axlane_tensor::Tensor;

/// The steps that give the gradient of `build` by inputs of these shapes, of which the first has any batch size.
#[track_caller]
fn steps(shapes: &[&[usize]], build: impl FnOnce(&mut Assembler, &[Value]) -> Result<Value, Error>) -> String {
    let (mut asm, names) = (Assembler::new(), &["x", "v", "w"][..shapes.len()]);
    let mut types: Vec<_> = shapes.iter().map(|shape| Type::fixed(DType::F32, shape)).collect();
    types[0].axes[0].size = Dim::symbol("N");
    let operands: Vec<_> = names.iter().zip(types).map(|(name, ty)| asm.input(name, ty).unwrap()).collect();
    build(&mut asm, &operands).and_then(|y| asm.output("y", y)).unwrap();
    let program = Gradient::new(&asm.finish(), names).cotangents().build().unwrap();

    let wavy = |name: &str, value| {
        let shape: Vec<_> = program.type_of(value).sizes().map(|size| size.as_size().unwrap_or(shapes[0][0])).collect();
        let values: Vec<_> = (0..shape.iter().product()).map(|at: usize| ((at * at) as f64).sin()).collect();
        (name.to_owned(), Tensor::from_f64(DType::F32, &shape, &values).unwrap())
    };
    let inputs: Vec<_> = program.inputs().map(|input| wavy(&input.name, input.value)).collect();
    let inputs: Vec<_> = inputs.iter().map(|(name, tensor)| (name.as_str(), tensor.view())).collect();
    let session = Session::new(program, Options::default().threads(1)).unwrap();
    let expected = axlane_eval::evaluate(session.program(), &inputs).unwrap();
    axlane_eval::testing::compare(&expected, &session.run(&inputs).unwrap(), 1e-4).unwrap();
    let steps = session.steps(&inputs).unwrap();
    assert!(steps.iter().all(|step| !step.fallback), "{steps:?}");
    steps.iter().map(|step| step.operator.as_str()).collect::<Vec<_>>().join(" ")
}

#[test]
fn an_activation_goes_backward_in_one_pass() {
    for function in [UnaryFn::Relu, UnaryFn::Silu, UnaryFn::Gelu, UnaryFn::GeluTanh] {
        assert_eq!(steps(&[&[3, 20]], |asm, x| asm.unary(function, x[0])), format!("{} elementwise", function.name()));
    }
}

#[test]
fn a_convolutional_network_goes_backward_on_tuned_kernels() {
    let window = |stride| vec![Window { stride, padding: [1.into(), 1.into()], ..Window::new(3) }; 2];
    steps(&[&[2, 3, 9, 9], &[8, 3, 3, 3], &[8, 1, 3, 3]], |asm, x| {
        let y = asm.apply(Op::Conv { windows: window(2), groups: 1 }, &x[..2])?;
        let y = asm.apply(Op::Conv { windows: window(1), groups: 8 }, &[y, x[2]])?;
        let y = asm.apply(Op::Pool { kind: PoolKind::Max, windows: window(2) }, &[y])?;
        let y = asm.apply(Op::Pool { kind: PoolKind::Average, windows: window(1) }, &[y])?;
        asm.reduce_keeping(Reduction::Mean, y, &[0, 2, 3])
    });
}
