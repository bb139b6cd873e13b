use std::sync::Arc;

use axlane_ir::{Assembler, BinaryFn, Builder, Contraction, Dim, Error, Op, Origin, Program, Reduction, UnaryFn, lora};

use crate::{Outcome, fails, floats, run};

/// As an importer would give it, with no names for axes: `y = relu(x w + 1) * late`, and an unused `spare`.
fn imported() -> Result<Program, Error> {
    let node = |name: &str| Some(Arc::new(Origin { name: name.into(), operator: "Op".into(), ..Origin::default() }));
    let mut asm = Assembler::new();
    let (x, w) = (asm.input("x", "f32[N, 2]".parse()?)?, asm.bank("w", floats(&[2, 2], &[1, 0, 0, -1]).into())?);
    asm.set_origin(node("dense"));
    let product = asm.apply(Op::Contract(Contraction::new("mk", "kn", "mn")), &[x, w])?;
    let hidden = asm.with_scalar(BinaryFn::Add, product, 1.0)?;
    asm.set_origin(node("activation"));
    let active = asm.unary(UnaryFn::Relu, hidden)?;
    asm.set_origin(node("flatten"));
    let flat = asm.reshape(active, [Dim::symbol("N") * 2])?;
    let late = asm.bank("late", floats(&[], &[10]).into())?;
    asm.set_origin(node("last"));
    let y = asm.binary(BinaryFn::Mul, flat, late)?;
    asm.set_origin(node("spare"));
    asm.unary(UnaryFn::Neg, x)?;
    asm.name(hidden, "hidden")?;
    asm.output("y", y)?;
    Ok(asm.finish())
}

fn on_sample(program: &Program) -> Vec<Vec<f64>> {
    run(program, &[("x", &floats(&[1, 2], &[2, 3]))])
}

#[test]
fn a_node_is_all_the_instructions_of_one_origin() -> Outcome {
    let program = imported()?;
    let node = program.node("dense")?;
    assert_eq!((node.instructions, node.inputs), (vec![0, 1, 2], vec![program.locate("x")?, program.locate("w")?]));
    assert_eq!(node.outputs, [program.locate("hidden")?]);
    fails(program.locate("activaton"), "did you mean \"activation\"?");

    // The second operand is reshaped first, to align it.
    let b = Builder::new();
    b.output("y", b.sub(b.input("x", "f32[R, C]")?, b.input("bias", "f32[R]")?)?)?;
    let program = b.finish();
    assert_eq!(program.node("sub_1")?.inputs, [program.locate("x")?, program.locate("bias")?]);
    Ok(())
}

#[test]
fn a_rule_is_inserted_for_every_reader() -> Outcome {
    let program = imported()?;
    assert_eq!(program.insert_after("hidden", |_, x| Ok(x))?, program);
    let centred = program.insert_after("dense", |b, x| {
        let x = b.with_axes(x, &["N", "D"])?;
        let mean = b.reduce(Reduction::Mean, x, "D")?;
        b.output("mean", mean)?;
        b.add(b.sub(x, mean)?, b.value("late")?)
    })?;
    assert_eq!(on_sample(&program), [[30.0, 0.0]]);
    assert_eq!(on_sample(&centred), [vec![125.0, 75.0], vec![0.5]]);
    assert!(centred.same_bindings(&program));
    assert_eq!(centred.type_of(centred.locate("activation")?).to_string(), "f32[N, 2]");
    assert_eq!(on_sample(&program.insert_after("x", |b, x| b.mul(x, -1.0))?), [[0.0, 40.0]]);
    assert_eq!(on_sample(&program.insert_after("y", |b, y| b.add(y, 1.0))?), [[31.0, 1.0]]);
    Ok(())
}

#[test]
fn replacing_drops_only_what_it_leaves_unused() -> Outcome {
    let program = imported()?;
    assert_eq!(on_sample(&program.replace("activation", |b, x| b.map(UnaryFn::Abs, x[0]))?), [[30.0, 20.0]]);
    let direct = program.replace_node("dense", |b, inputs| Ok(vec![b.mul(inputs[0], 2.0)?]))?;
    assert_eq!(on_sample(&direct), [[40.0, 60.0]]);
    let nodes: Vec<_> = direct.origins().map(|origin| &origin.name).collect();
    assert_eq!(nodes, ["mul_1", "activation", "flatten", "last", "spare"]);
    assert_eq!(direct.locate("hidden"), direct.locate("mul_1"));
    assert!(direct.same_bindings(&program));
    assert_eq!(on_sample(&program.replace("late", |b, _| b.add(b.value("late")?, 1.0))?), [[33.0, 0.0]]);
    Ok(())
}

#[test]
fn a_result_must_fit_its_place() -> Outcome {
    let (program, adapter) = (imported()?, lora(3, 2, 1)?);
    let turned = program.insert_after("hidden", |b, x| b.permute(b.with_axes(x, &["N", "D"])?, &["D", "N"]));
    fails(turned, "the rule for \"hidden\": result: expected f32[N, 2], found f32[D=2, N=N]");
    fails(program.insert_after("hidden", |b, x| b.softmax(x, "D")), "name them with `with_axes`");
    fails(program.insert_after("hidden", |b, _| b.value("y")), "no binding or earlier value");
    fails(program.insert_after("hidden", |b, _| b.input("late", "f32[N, D=2]")), "\"late\" is defined twice");
    fails(program.insert_after("hidden", |_, _| Builder::new().input("x", "f32[]")), "another builder");
    fails(program.replace_node("dense", |_, inputs| Ok(inputs.to_vec())), "expected 1 results, found 2");
    fails(adapter.insert_after("lora.hidden", |b, x| b.rename(x, "R", "Q")), "found f32[B=B, S=S, Q=1]");
    let by_name = adapter.insert_after("y", |b, y| b.permute(y, &["Dout", "S", "B"]))?;
    assert_eq!(by_name.type_of(by_name.locate("y")?), adapter.type_of(adapter.locate("y")?));
    Ok(())
}

#[test]
fn a_cut_keeps_the_bindings_that_it_needs() -> Outcome {
    let program = imported()?;
    let bindings = |cut: &Program| cut.bindings().iter().map(|binding| binding.name.clone()).collect::<Vec<_>>();
    let (head, tail) = (program.cut(&[], &["hidden"])?, program.cut(&["hidden"], &["y"])?);
    assert_eq!([bindings(&head), bindings(&tail)], [["x", "w"], ["hidden", "late"]]);
    assert_eq!(on_sample(&head), [[3.0, -2.0]]);
    assert_eq!(run(&tail, &[("hidden", &floats(&[1, 2], &[3, -2]))]), [[30.0, 0.0]]);
    // No input determines the size `2*N`.
    assert_eq!(run(&program.cut(&["flatten"], &["y"])?, &[("flatten", &floats(&[2], &[1, 2]))]), [[10.0, 20.0]]);
    fails(program.cut(&["hidden", "dense"], &["y"]), "already an input");

    let b = Builder::new();
    let (x, gain) = (b.input("x", "f32[N]")?, b.input("gain", "f32[]")?);
    b.output("y", b.scale(b.cast(b.positions(x, "N")?, axlane_ir::DType::F32)?, gain)?)?;
    assert_eq!(bindings(&b.finish().cut(&["gain"], &["y"])?), ["gain", "x"]);
    Ok(())
}

#[test]
fn a_diff_shows_changes_in_their_context() -> Outcome {
    let before = lora(8, 8, 2)?;
    let after = before.insert_after("lora.hidden", |b, x| b.map(UnaryFn::Silu, x))?;
    assert!(before.diff(&before.clone()).is_empty());
    let expected = "  bank lora.B: f32[Dout=8, R=2]
  lora.hidden: f32[B=B, S=S, R=2] = contract<abc,dc->abd>(x, lora.A)
- #contract@contract_2: f32[B=B, S=S, Dout=8] = contract<abc,dc->abd>(lora.hidden, lora.B)
+ #silu@silu_1: f32[B=B, S=S, R=2] = silu(lora.hidden)
+ #contract@contract_2: f32[B=B, S=S, Dout=8] = contract<abc,dc->abd>(#silu@silu_1, lora.B)
  #mul@scale_1: f32[B=B, S=S, Dout=8] = mul(#contract@contract_2, lora.gain)
  #add@add_1: f32[B=B, S=S, Dout=8] = add(base, #mul@scale_1)
";
    assert_eq!(before.diff(&after).to_string(), expected);
    let retrained = imported()?.diff(&imported()?.with_bank("late", floats(&[], &[11]))?);
    assert!(retrained.to_string().contains("~ bank late: f32[]  (other stored tensor)\n"));
    Ok(())
}
