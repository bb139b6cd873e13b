//! Sessions through the public interface.

mod backward;
mod batches;
mod blends;
mod carried;
mod donation;
mod dynamic;
mod encoded;
mod experts;
mod forests;
mod fusion;
mod integers;
mod limits;
mod loops;
mod memory;
mod pages;
mod picks;
mod profiles;
mod random;
mod ranking;
mod recurrent;
mod registry;
mod requantized;
mod requests;
mod transposed;
mod volumes;
mod wide;

use axlane_eval::testing::compare;
use axlane_ir::{Assembler, Contraction, DType, Dim, Error, Op, Program, Type, UnaryFn, Value};
use axlane_runtime::{Options, Session};
use axlane_simd::Isa;
use axlane_tensor::{Tensor, TensorView};

type Built = Result<Value, Error>;

/// Values in `-1..1` that do not repeat soon.
fn noise(shape: &[usize], seed: usize) -> Tensor {
    let values = (0..shape.iter().product()).map(|i: usize| ((i * 37 + seed * 11) % 101) as f32 / 50.5 - 1.0);
    Tensor::from_slice(shape, &values.collect::<Vec<_>>()).unwrap()
}

fn weights(asm: &mut Assembler, shape: &[usize]) -> Built {
    asm.bank(&format!("w{}", asm.value_count()), noise(shape, asm.value_count()).into())
}

fn matmul(asm: &mut Assembler, a: Value, b: Value) -> Built {
    asm.apply(Op::Contract(Contraction::new("mk", "kn", "mn")), &[a, b])
}

/// A program from `x`, whose first axis has the size `N`, to `y`.
fn program(rest: &[usize], build: impl FnOnce(&mut Assembler, Value) -> Built) -> Program {
    let mut asm = Assembler::new();
    let axes = [Dim::symbol("N")].into_iter().chain(rest.iter().map(|&size| size.into()));
    let x = asm.input("x", Type::new(DType::F32, axes)).unwrap();
    let y = build(&mut asm, x).unwrap();
    asm.output("y", y).unwrap();
    asm.finish()
}

fn abs() -> Program {
    program(&[], |asm, x| asm.unary(UnaryFn::Abs, x))
}

/// Layers of `tanh(x W)` on 64 columns. The products are named `product0`, `product1`, ...
fn layers(count: usize) -> Program {
    program(&[64], |asm, x| {
        (0..count).try_fold(x, |x, layer| {
            let matrix = asm.bank(&format!("matrix{layer}"), noise(&[64, 64], layer).into())?;
            let product = matmul(asm, x, matrix)?;
            asm.name(product, &format!("product{layer}"))?;
            asm.unary(UnaryFn::Tanh, product)
        })
    })
}

fn session(program: Program) -> Session {
    Session::new(program, Options::default().threads(2)).unwrap()
}

/// Compares with the evaluator at every level, and asserts that no kernel is portable. Integers must be equal.
#[track_caller]
fn assert_tuned_and_right(program: &Program, inputs: &[(&str, TensorView<'_>)]) {
    let expected = axlane_eval::evaluate(program, inputs).unwrap();
    for isa in Isa::all() {
        let session = Session::new(program.clone(), Options::default().threads(1).simd(isa.level())).unwrap();
        session.record_kernels(true);
        compare(&expected, &session.run(inputs).unwrap(), 1e-4).unwrap();
        let names = session.used_kernel_names();
        assert!(names.iter().all(|name| !name.ends_with("_portable")), "{names:?}");
    }
}

#[track_caller]
fn assert_matches_reference(session: &Session, x: &Tensor) {
    let inputs = [("x", x.view())];
    compare(&axlane_eval::evaluate(session.program(), &inputs).unwrap(), &session.run(&inputs).unwrap(), 1e-4).unwrap();
}
