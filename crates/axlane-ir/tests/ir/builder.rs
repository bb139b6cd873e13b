use axlane_ir::{Builder, Combine, Comparison, DType, Dim, NormKind, Over, Reduction, Var, lora};
use axlane_tensor::Tensor;

use crate::{Outcome, fails, floats, run};

fn literal(b: &Builder, axes: &[&str], shape: &[usize], values: &[i32]) -> Var {
    b.literal(axes, floats(shape, values)).unwrap()
}

#[track_caller]
fn check(b: &Builder, x: Var, ty: &str, expected: &[impl Copy + Into<f64>]) {
    assert_eq!(b.type_of(x).unwrap().to_string(), ty);
    let name = format!("y{}", b.finish().outputs().len());
    b.output(&name, x).unwrap();
    assert_eq!(run(&b.finish(), &[]).pop().unwrap(), expected.iter().map(|&value| value.into()).collect::<Vec<_>>());
}

fn matrix() -> (Builder, Var) {
    let b = Builder::new();
    let x = literal(&b, &["R", "C"], &[2, 3], &[1, 2, 3, 4, 5, 6]);
    (b, x)
}

#[test]
fn operands_align_by_name() -> Outcome {
    let (b, x) = matrix();
    let (rows, turned) = (literal(&b, &["R"], &[2], &[10, 20]), b.permute(x, &["C", "R"])?);
    check(&b, b.sub(rows, x)?, "f32[R=2, C=3]", &[9, 8, 7, 16, 15, 14]);
    check(&b, b.add(turned, x)?, "f32[C=3, R=2]", &[2, 8, 4, 10, 6, 12]);
    check(&b, b.div(60.0, b.scale(x, 2.0)?)?, "f32[R=2, C=3]", &[30.0, 15.0, 10.0, 7.5, 6.0, 5.0]);
    let large = b.compare(Comparison::Greater, turned, 2.0)?;
    check(&b, b.select(large, x, 0.0)?, "f32[R=2, C=3]", &[0, 0, 3, 4, 5, 6]);
    check(&b, b.compare(Comparison::NotEqual, rows, 10.0)?, "bool[R=2]", &[0, 1]);
    Ok(())
}

#[test]
fn contractions_and_reductions() -> Outcome {
    let (b, x) = matrix();
    let y = literal(&b, &["K", "N"], &[3, 2], &[1, 0, 0, 1, 1, 1]);
    check(&b, b.contract(x, y, Over::default().pair("C", "K").output(&["N", "R"]))?, "f32[N=2, R=2]", &[4, 10, 5, 11]);
    check(&b, b.contract(x, x, "C")?, "f32[R=2]", &[14, 77]);
    check(&b, b.contract(x, b.permute(x, &["C", "R"])?, ["R", "C"])?, "f32[]", &[91]);
    check(&b, b.reduce(Reduction::Sum, x, ["C", "R"])?, "f32[]", &[21]);
    check(&b, b.reduce(Reduction::ArgMax, x, Over::from("C").accumulate(DType::F64))?, "i64[R=2]", &[2, 2]);
    check(&b, b.cumulative_sum(x, "R")?, "f32[R=2, C=3]", &[1, 2, 3, 5, 7, 9]);
    check(&b, b.norm(NormKind::Layer, x, "R", 0.0)?, "f32[R=2, C=3]", &[-1, -1, -1, 1, 1, 1]);

    let mask = b.cast(literal(&b, &["C", "R"], &[3, 2], &[1, 0, 0, 0, 1, 0]), DType::Bool)?;
    check(&b, b.masked_softmax(b.mul(x, 0.0)?, mask, "C")?, "f32[R=2, C=3]", &[0.5, 0.0, 0.5, 0.0, 0.0, 0.0]);

    // `bf16` has no 257, so the accumulation type shows.
    let (odd, one) = (literal(&b, &["K"], &[2], &[257, -256]), literal(&b, &["K"], &[2], &[1, 1]));
    check(&b, b.contract(odd, one, "K")?, "f32[]", &[1]);
    check(&b, b.contract(odd, one, Over::from("K").accumulate(DType::BF16))?, "f32[]", &[0]);
    Ok(())
}

#[test]
fn axes_are_rearranged_by_name() -> Outcome {
    let (b, x) = matrix();
    let flat = b.merge(x, &["C", "R"], "N")?;
    check(&b, flat, "f32[N=6]", &[1, 4, 2, 5, 3, 6]);
    check(&b, b.split(flat, "N", &["P=2", "Q=3"])?, "f32[P=2, Q=3]", &[1, 4, 2, 5, 3, 6]);
    check(&b, b.reshape(x, &["C", "One=1", "R"])?, "f32[C=3, One=1, R=2]", &[1, 2, 3, 4, 5, 6]);
    check(&b, b.slice(flat, "N", 1, 6, 2)?, "f32[N=3]", &[4, 5, 6]);
    check(&b, b.slice(flat, "N", 4, -1, -2)?, "f32[N=3]", &[3, 2, 1]);
    let ends = b.rename(b.slice(flat, "N", 0, 6, 5)?, "N", "R")?;
    let columns = b.broadcast(ends, &["C=1", "R"])?;
    check(&b, b.concat(&[x, columns], "C")?, "f32[R=2, C=4]", &[1, 2, 3, 1, 4, 5, 6, 6]);
    check(&b, b.pad(ends, "R", [1, 0], 9.0)?, "f32[R=3]", &[9, 1, 6]);
    check(&b, b.positions(x, "C")?, "i64[C=3]", &[0, 1, 2]);
    Ok(())
}

#[test]
fn shared_axes_of_indices_are_batch_axes() -> Outcome {
    let (b, x) = matrix();
    let indices = |axes: &[&str], shape: &[usize], values: &[i64]| b.literal(axes, Tensor::from_slice(shape, values)?);
    check(&b, b.gather(x, "C", indices(&["J"], &[2], &[-1, 0])?)?, "f32[R=2, J=2]", &[3, 1, 6, 4]);
    check(&b, b.gather(x, "C", indices(&["J", "R"], &[2, 2], &[0, 1, 2, 2])?)?, "f32[R=2, J=2]", &[1, 3, 5, 6]);
    check(&b, b.gather(x, "C", b.arg_sort(x, "C", true)?)?, "f32[R=2, C=3]", &[3, 2, 1, 6, 5, 4]);
    let per_column = indices(&["C"], &[3], &[1, 0, 1])?;
    check(&b, b.gather(x, "R", per_column)?, "f32[C=3]", &[4, 2, 6]);
    let updates = literal(&b, &["C"], &[3], &[10, 20, 30]);
    check(&b, b.scatter(x, "R", per_column, updates, Combine::Add)?, "f32[R=2, C=3]", &[1, 22, 3, 14, 5, 36]);
    Ok(())
}

#[test]
fn mistakes_are_named_and_change_nothing() -> Outcome {
    let b = Builder::new();
    let (x, w) = (b.input("x", "f32[B, D=4]")?, b.empty_bank("w", "f32[D=5, N=2]")?);
    let (ids, foreign) = (b.input("ids", "i64[B]")?, Builder::new().input("x", "f32[]")?);
    let before = b.finish();
    for (result, message) in [
        (b.contract(x, w, "D"), "cannot sum axis D of size 4 against axis D of size 5"),
        (b.contract(x, w, "K"), "contract: f32[B=B, D=4] has no axis K"),
        (b.contract(x, x, ["D", "D"]), "axis D is listed twice"),
        (b.contract(x, x, Over::from("D").output(&[])), "axis B is neither summed over nor in the output"),
        (b.contract(x, x, Over::from("D").output(&["D"])), "axis D is not among the result's axes"),
        (b.contract(x, ids, Over::from("B").accumulate(DType::F64)), "found f32 and i64"),
        (b.reduce(Reduction::Sum, x, Over::from("B").accumulate(DType::I32)), "f32 cannot accumulate in i32"),
        (b.add(x, w), "has axis N, which f32[B=B, D=4] lacks"),
        (b.add(x, ids), "found f32 and i64"),
        (b.add(ids, 0.5), "0.5 is not a value of type i64"),
        (b.add(1.0, 2.0), "no element type"),
        (b.add(x, foreign), "another builder"),
        (b.masked_softmax(x, foreign, "D"), "another builder"),
        (b.concat(&[x, foreign], "D"), "another builder"),
        (b.name(foreign, "h"), "another builder"),
        (b.softmax(x, ["B", "D"]), "expected one axis"),
        (b.permute(x, &["D"]), "leaves out axis B"),
        (b.rename(x, "B", "D"), "two axes named D"),
        (b.reshape(x, &["N=4*Batch"]), "no input has the size Batch"),
        (b.split(x, "D", &["H=3", "E=2"]), "axis D=4 cannot be split"),
        (b.slice(x, "D", 2, 6, 1), "do not fit axis D of size 4"),
        (b.slice(x, "D", 0, Dim::fixed(i64::MAX), i64::MIN), "slice"),
        (b.input("z", "f32[B, 3]"), "needs a name"),
        (b.input("z", "f32[B, B]"), "two axes named B"),
        (b.bank("z", &["A"], floats(&[1, 1], &[0])), "bank \"z\": f32[1, 1] has 2 axes"),
        (b.value("idz"), "did you mean \"ids\"?"),
    ] {
        fails(result, message);
    }
    assert_eq!(b.finish(), before);
    Ok(())
}

#[test]
fn lora_adds_a_scaled_low_rank_product() -> Outcome {
    let program = lora(3, 2, 1)?;
    let names: Vec<_> = program.origins().map(|origin| &origin.name).collect();
    assert_eq!(names, ["contract_1", "contract_2", "scale_1", "add_1"]);
    let (x, base, gain) = (floats(&[1, 1, 3], &[1, 2, 3]), floats(&[1, 1, 2], &[100, 200]), floats(&[], &[0.5]));
    let stored = program.with_bank("lora.A", floats(&[1, 3], &[1, 1, 1]))?;
    let inputs = [("x", &x), ("base", &base), ("lora.gain", &gain), ("lora.B", &floats(&[2, 1], &[1, -2]))];
    assert_eq!(run(&stored, &inputs), [[103.0, 194.0]]);
    assert!(Builder::with_bindings_of(&stored)?.finish().same_bindings(&stored));
    assert!(!stored.same_bindings(&program));
    fails(program.with_bank("lora.A", x), "is f32[R=1, Din=3], but the tensor is f32[1, 1, 3]");
    fails(program.with_bank("lora.gain", gain), "no bank \"lora.gain\"");
    fails(lora(3, 2, 0), "rank must be at least 1");
    Ok(())
}
