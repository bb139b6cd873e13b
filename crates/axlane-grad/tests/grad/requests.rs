//! The builder's choices, the shape of the result, and the errors.

use std::sync::Arc;

use axlane_grad::{Gradient, gradient};
use axlane_ir::{
    Assembler, BinaryFn, BindingKind, Builder, Contraction, Custom, DType, Mark, Op, Origin, Program, Type, UnaryFn,
};
use axlane_tensor::Tensor;

use crate::sketch::{Inputs, Noise, Sketch, numbers, run};

fn names(program: &Program) -> Vec<&str> {
    program.outputs().iter().map(|output| output.name.as_str()).collect()
}

fn count(program: &Program, name: &str) -> usize {
    program.instructions().iter().filter(|instruction| instruction.op.name() == name).count()
}

fn node(name: &str) -> Option<Arc<Origin>> {
    Some(Arc::new(Origin { name: name.into(), operator: "Layer".into(), ..Origin::default() }))
}

/// `x0[N64, N8]` through layers `tanh(x w)`, summed. `hidden` is the first layer's result.
fn tower(layers: usize) -> (Program, Inputs) {
    let (mut s, mut noise) = (Sketch::default(), Noise::default());
    s.symbolic = true;
    let mut x = s.any(&[64, 8]);
    for layer in 0..layers {
        s.set_origin(node(&format!("layer{layer}")));
        let weights = s.bank(&format!("w{layer}"), noise.tensor(&[8, 8]).into()).unwrap();
        x = s.op(Op::Contract(Contraction::new("bi", "oi", "bo")), &[x, weights]);
        x = s.op(Op::Unary(UnaryFn::Tanh), &[x]);
        if layer == 0 {
            s.name(x, "hidden").unwrap();
        }
    }
    let loss = s.total(x);
    s.giving(&[loss, x])
}

#[test]
fn bindings_names_and_origins_survive() {
    let (program, _) = tower(3);
    let result = Gradient::new(&program, &["w2", "x0"]).keep(&["y1", "hidden"]).build().unwrap();
    assert!(result.same_bindings(&program));
    assert_eq!(names(&result), ["y0", "w2.grad", "x0.grad", "y1", "hidden"]);
    let last = result.producer(result.find("w2.grad").unwrap()).unwrap();
    assert_eq!(last.describe(), "node \"layer2.backward\" (Layer)");

    let b = Builder::new();
    let x = b.input("x", "f32[batch=B, width=4]").unwrap();
    b.output("y", b.mul(x, x).unwrap()).unwrap();
    let named = Gradient::new(&b.finish(), &["x"]).cotangents().build().unwrap();
    assert_eq!(named.type_of(named.find("x.grad").unwrap()).to_string(), "f32[batch=B, width=4]");
}

#[test]
fn only_paths_to_the_requested_values_are_differentiated() {
    let (program, _) = tower(3);
    assert_eq!(count(&gradient(&program, &["w2"]).unwrap(), "contract"), 3 + 1);
    assert_eq!(count(&gradient(&program, &["hidden"]).unwrap(), "contract"), 3 + 2);
    assert_eq!(count(&gradient(&program, &["w0", "w2"]).unwrap(), "contract"), 3 + 2 + 2);
}

#[test]
fn frozen_16_bit_weights_stay_right_operands() {
    let mut s = Sketch::default();
    let x = s.exactly(DType::F32, &[2], &[1.0, 2.0]);
    let stored = s.bank("w", Tensor::from_f64(DType::BF16, &[1, 2], &[3.0, 0.5]).unwrap().into()).unwrap();
    let weights = s.op(Op::Cast(DType::F32), &[stored]);
    let y = s.op(Op::Contract(Contraction::new("oi", "i", "o")), &[weights, x]);
    let (program, inputs) = s.giving(&[y]);
    let result = gradient(&program, &["x0", "w"]).unwrap();
    let backward = result.producer(result.find("x0.grad").unwrap()).unwrap();
    assert_eq!(result.producer(backward.operands[1]).unwrap().operands, [result.find("w").unwrap()]);
    let outputs = run(&result, &inputs);
    assert_eq!((numbers(&outputs[1]), numbers(&outputs[2])), (vec![3.0, 0.5], vec![1.0, 2.0]));
    assert_eq!(outputs[2].dtype(), DType::BF16);
}

#[test]
fn sums_accumulate_and_unreached_values_get_zeros() {
    let mut s = Sketch::default();
    let (x, _) = (s.exactly(DType::F64, &[], &[3.0]), s.any(&[2]));
    let y = s.with_scalar(BinaryFn::Pow, x, 3.0).unwrap();
    let (program, mut inputs) = s.giving(&[y, x]);
    let found = |program: &Program, inputs: &Inputs| run(program, inputs).iter().map(numbers).collect::<Vec<_>>();
    let first = gradient(&program, &["x0", "x1"]).unwrap();
    assert_eq!(found(&first, &inputs), [vec![27.0], vec![27.0], vec![0.0, 0.0]]);
    let second = Gradient::new(&first, &["x0"]).of(&["x0.grad"]).build().unwrap();
    assert_eq!(
        (names(&second), found(&second, &inputs)),
        (vec!["x0.grad", "x0.grad.grad"], vec![vec![27.0], vec![18.0]])
    );
    let both = Gradient::new(&program, &["x0"]).of(&["y0", "y1"]);
    assert_eq!(found(&both.build().unwrap(), &inputs)[2], [28.0]);
    let apart = both.jacobian().build().unwrap();
    assert_eq!(
        (&names(&apart)[2..], &found(&apart, &inputs)[2..]),
        (&["y0.x0.grad", "y1.x0.grad"][..], &[vec![27.0], vec![1.0]][..])
    );

    inputs.push(("x0.sum".into(), Tensor::from_f64(DType::F64, &[], &[100.0]).unwrap()));
    inputs.push(("x1.sum".into(), Tensor::from_f64(DType::F64, &[2], &[4.0, 5.0]).unwrap()));
    let summing = Gradient::new(&program, &["x0", "x1"]).accumulate();
    for request in [summing.clone(), summing.jacobian()] {
        assert_eq!(found(&request.build().unwrap(), &inputs)[1..], [vec![127.0], vec![4.0, 5.0]]);
    }
}

#[test]
fn a_tighter_budget_recomputes_more_and_changes_no_bit() {
    const VALUE_BYTES: usize = 64 * 8 * 8;
    let ((program, inputs), wrt, sizes) = (tower(36), ["w0", "w20", "x0"], [("N64", 64), ("N8", 8)]);
    let within = |values: usize| Gradient::new(&program, &wrt).memory_budget(values * VALUE_BYTES, &sizes).build();
    let plain = gradient(&program, &wrt).unwrap();
    assert_eq!(within(50).unwrap(), plain);
    let (expected, mut repeated) = (run(&plain, &inputs), 0);
    for values in [30, 20, 14] {
        let result = within(values).unwrap();
        assert_eq!(run(&result, &inputs), expected);
        let now = count(&result, "tanh") - 36;
        assert!(now > repeated && (36 - values..=42 - values).contains(&now), "{now} layers again within {values}");
        repeated = now;
    }
    let message = within(3).unwrap_err().to_string();
    assert!(message.starts_with("the memory budget of 12288 bytes cannot be met"), "{message}");
    let least: usize = message.rsplit(' ').next().unwrap().parse().unwrap();
    assert!(Gradient::new(&program, &wrt).memory_budget(least, &sizes).build().is_ok(), "{message}");
    let unknown = Gradient::new(&program, &wrt).memory_budget(0, &sizes[1..]).build().unwrap_err();
    assert_eq!(unknown.to_string(), "the memory budget needs a value for the size N64");
}

#[test]
fn floating_bindings_still_take_any_float_type() {
    let mut asm = Assembler::new();
    let notes = [Mark::Floating.note()].into();
    let x = asm.binding("x", Type::fixed(DType::F32, &[2]), BindingKind::Input, notes).unwrap();
    let y = asm.unary(UnaryFn::Erf, x).unwrap();
    let loss = asm.reduce_keeping(axlane_ir::Reduction::Mean, y, &[0]).unwrap();
    asm.output("loss", loss).unwrap();
    let inputs = vec![("x".to_owned(), Tensor::zeros(DType::F64, &[2]).unwrap())];
    let outputs = run(&gradient(&asm.finish(), &["x"]).unwrap(), &inputs);
    assert_eq!(numbers(&outputs[1]), [std::f64::consts::FRAC_2_SQRT_PI / 2.0; 2]);
}

#[test]
fn an_operation_without_a_rule_is_named() {
    let attempt = |wrt: &str, middle: &dyn Fn(&mut Sketch, axlane_ir::Value) -> axlane_ir::Value| {
        let mut s = Sketch::default();
        let (x, other) = (s.any(&[]), s.any(&[]));
        s.set_origin(node("middle"));
        let y = middle(&mut s, x);
        s.set_origin(None);
        let loss = s.op(Op::Binary(BinaryFn::Mul), &[y, other]);
        gradient(&s.giving(&[loss]).0, &[wrt]).map(drop).map_err(|error| error.to_string())
    };
    let custom = |s: &mut Sketch, x| {
        let results = vec![s.type_of(x).clone()];
        s.op(Op::Custom(Arc::new(Custom { name: "my.Swirl".into(), attributes: [].into(), results })), &[x])
    };
    let rounded = |s: &mut Sketch, x| {
        let (scale, zero) = (s.scalar(DType::F64, 0.1).unwrap(), s.scalar(DType::U8, 0.0).unwrap());
        let steps = s.op(Op::Quantize, &[x, scale, zero]);
        s.op(Op::Dequantize, &[steps, scale, zero])
    };
    let refusal = |name: &str| Err(format!("node \"middle\" (Layer): the operation \"{name}\" has no derivative"));
    assert_eq!(attempt("x0", &custom), refusal("my.Swirl"));
    assert_eq!(attempt("x0", &rounded), refusal("quantize"));
    assert_eq!((attempt("x1", &custom), attempt("x1", &rounded)), (Ok(()), Ok(())));
}

#[test]
fn a_cotangent_is_checked_against_sizes_that_depend_on_data() {
    let mut s = Sketch::default();
    let x = s.exactly(DType::F64, &[3], &[5.0, 0.0, 7.0]);
    let places = s.op(Op::NonZero(axlane_ir::Symbol::size("count")), &[x]);
    let picked = s.op(Op::Gather(0), &[x, places]);
    let twice = s.op(Op::Concat(1), &[picked, picked]);
    let (program, inputs) = s.giving(&[twice]);
    let result = Gradient::new(&program, &["x0"]).cotangents().build().unwrap();
    let with = |values: &[f64]| {
        let cotangent = Tensor::from_f64(DType::F64, &[1, values.len()], values).unwrap();
        axlane_eval::evaluate(&result, &[("x0", inputs[0].1.view()), ("y0.cotangent", cotangent.view())])
    };
    assert_eq!(numbers(&with(&[1.0, 2.0, 10.0, 20.0]).unwrap()[1]), [11.0, 0.0, 22.0]);
    assert!(with(&[1.0, 2.0]).unwrap_err().to_string().contains("must have the shape of its value"));
}

#[test]
fn mistakes_are_explained() {
    let mut s = Sketch::default();
    let (x, _) = (s.any(&[2]), s.exactly(DType::I64, &[], &[1.0]));
    let (program, _) = s.giving(&[x]);
    let message = |wrt: &[&str]| gradient(&program, wrt).unwrap_err().to_string();
    assert_eq!(message(&["w"]), "the program has no value \"w\"; its float inputs and banks are [\"x0\"]");
    assert_eq!(message(&["x1"]), "\"x1\" is i64[], and only floats have gradients");
    assert_eq!(message(&["x0", "x0"]), "\"x0\" is named twice");
    assert!(message(&["x0"]).starts_with("the output \"y0\" is f64[2], but a gradient needs a scalar"));
    assert!(message(&[]).starts_with("there is nothing to differentiate by"));
    assert_eq!(gradient(&Program::default(), &["x"]).unwrap_err().to_string(), "there is no output to differentiate");
}
