//! What a profile says of the user's own nodes and weights.

use axlane_ir::{BinaryFn::Add, EmptyRows, Origin};

use super::*;

fn node(asm: &mut Assembler, name: &str) {
    asm.set_origin(Some(Origin { name: name.into(), ..Origin::default() }.into()));
}

fn attention(asm: &mut Assembler, x: Value) -> Built {
    let heads = ["query", "key", "value"].map(|name| {
        let (matrix, bias) = (weights(asm, &[128, 128])?, weights(asm, &[128])?);
        node(asm, &format!("{name}/MatMul"));
        let product = matmul(asm, x, matrix)?;
        node(asm, &format!("{name}/Add"));
        let sum = asm.binary(Add, product, bias)?;
        node(asm, &format!("{name}/Split"));
        asm.reshape(sum, [Dim::symbol("N"), 4.into(), 32.into()]).and_then(|split| asm.permute(split, &[1, 0, 2]))
    });
    let [q, k, v] = heads.map(Result::unwrap);
    node(asm, "scores");
    let scores = asm.apply(Op::Contract(Contraction::new("hqd", "hkd", "hqk")), &[q, k])?;
    node(asm, "softmax");
    let shares = asm.apply(Op::Softmax { axis: 2, empty_rows: EmptyRows::Nan }, &[scores])?;
    node(asm, "mix");
    asm.apply(Op::Contract(Contraction::new("hqk", "hkd", "hqd")), &[shares, v])
}

#[test]
fn a_merged_product_is_credited_to_all_its_projections() {
    let in_a_branch = program(&[128], |asm, x| {
        let branch = std::sync::Arc::new(program(&[128], attention));
        let results = vec![branch.type_of(branch.outputs()[0].value).clone()];
        let op = Op::If { branches: [branch.clone(), branch], results, defines: Vec::new() };
        let condition = asm.input("condition", Type::fixed(DType::Bool, &[]))?;
        asm.apply(op, &[condition, x])
    });
    let (x, yes) = (noise(&[5, 128], 0), Tensor::from_f64(DType::Bool, &[], &[1.0]).unwrap());
    let inputs = [("x", x.view()), ("condition", yes.view())];
    for (program, inputs) in [(program(&[128], attention), &inputs[..1]), (in_a_branch, &inputs[..])] {
        let steps = session(program).steps(inputs).unwrap();
        assert_eq!(steps[0].nodes.join(" "), "query/MatMul query/Add key/MatMul key/Add value/MatMul value/Add");
        assert_eq!(steps[0].weights, [[128, 384]]);
        assert_eq!((&steps[1].operator[..], steps[1].nodes.join(" ")), ("attention", "mix scores softmax".into()));
    }
}

#[test]
fn weights_count_once_for_each_form_that_they_are_held_in() {
    const MATRIX: u64 = 96 * 96 * 4;
    let shared = program(&[96], |asm, x| {
        let (matrix, other) = (weights(asm, &[96, 96])?, weights(asm, &[96, 96])?);
        [matrix, other, matrix]
            .into_iter()
            .try_fold(x, |x, matrix| matmul(asm, x, matrix).and_then(|product| asm.unary(UnaryFn::Tanh, product)))
    });
    let session = session(shared);
    session.record_profile(true);
    session.run(&[("x", noise(&[3, 96], 0).view())]).unwrap();
    let profile = session.profiles("").unwrap().remove(0);
    // Two matrices, each as it was given and packed. Packing may pad.
    assert!((4 * MATRIX..5 * MATRIX).contains(&profile.weight_bytes()), "{}", profile.weight_bytes());
    assert!(profile.peak_bytes() > profile.weight_bytes());
}
