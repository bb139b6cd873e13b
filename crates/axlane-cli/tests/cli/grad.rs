use axlane::{
    Tensor,
    ir::{Assembler, BinaryFn, Op, Reduction, UnaryFn},
};

use crate::{Folder, assert_says};

/// With `loss.json`, which computes `sum(x * sigmoid(x) * weight)`, and an `x.npy` for it.
fn with_loss() -> Folder {
    let (folder, mut asm) = (Folder::with_model(), Assembler::new());
    let x = asm.input("x", "f32[row=N, column=2]".parse().unwrap()).unwrap();
    let weight = asm.bank("weight", Tensor::from_slice(&[2], &[10f32, 100.0]).unwrap().into()).unwrap();
    let gated = asm.unary(UnaryFn::Sigmoid, x).and_then(|gate| asm.binary(BinaryFn::Mul, x, gate)).unwrap();
    let y = asm.binary(BinaryFn::Mul, gated, weight).unwrap();
    let loss = asm.apply(Op::Reduce { reduction: Reduction::Sum, axes: vec![0, 1], keep: false }, &[y]).unwrap();
    asm.output("loss", loss).unwrap();
    asm.finish().save(folder.path("loss.json")).unwrap();
    folder.write_npy("x.npy", &[1, 2], &[0f32, 64.0]);
    folder
}

#[test]
fn the_saved_program_gives_the_loss_and_then_each_gradient() {
    let folder = with_loss();
    folder.succeeds("grad loss.json out.json --wrt weight,x");
    let [result, _] = folder.succeeds("run out.json -i x=x.npy");
    let places = ["loss", "6400", "weight.grad", "[0, 64]", "x.grad", "[5, 100]"].map(|part| result.find(part));
    assert!(places[0].is_some() && places.is_sorted(), "{result}");
    assert_says(&folder.succeeds("inspect out.json --program")[0], &["silu"]);

    folder.write_npy("weight.npy", &[2], &[2f32, 3.0]);
    assert_says(&folder.succeeds("run out.json -i x=x.npy -i weight=weight.npy")[0], &["192", "[1, 3]"]);
}

#[test]
fn an_arti_program_has_a_gradient() {
    let folder = with_loss();
    folder.succeeds("convert loss.json program.json --to arti");
    folder.succeeds("grad program.json out.json --wrt x --wrt weight");
    assert_says(&folder.succeeds("run out.json -i x=x.npy")[0], &["output_0", "[5, 100]", "[0, 64]"]);
}

#[test]
fn mistakes_leave_no_file() {
    let folder = with_loss();
    folder.fails("grad loss.json out.json", 2, &["--wrt"]);
    folder.fails("grad loss.json out.json --wrt x,wieght", 1, &["\"wieght\"", "\"weight\""]);
    folder.fails("grad model.json out.json --wrt x", 1, &["\"y\"", "scalar"]);
    assert!(!folder.path("out.json").exists());
}
