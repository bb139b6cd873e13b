use axlane_arti::Formula;
use axlane_ir::{DType, Mark, Program};
use axlane_tensor::Tensor;

use crate::{Case, assert_close, run};

fn converted(tensor: &Tensor, dtype: DType) -> Tensor {
    Tensor::from_f64(dtype, tensor.shape(), &tensor.view().to_f64_vec()).unwrap()
}

#[test]
fn floating_computes_what_the_bound_type_would() {
    let mut compared = 0;
    for case in Case::all() {
        let declared = |dtype: &str| {
            let text = case.text().replace("\"dtype\":\"float32\"", &format!("\"dtype\":\"{dtype}\""));
            Formula::from_json(text.as_bytes()).ok()?.to_program().ok()
        };
        let is_floating = |program: &Program| program.bindings().iter().any(|binding| binding.is(Mark::Floating));
        let Some(floating) = declared("floating").filter(|program| is_floating(program) && *program != case.program)
        else {
            continue;
        };
        let floating = Program::from_json(floating.to_json().unwrap().as_bytes()).unwrap();
        for (name, dtype) in [("float16", DType::F16), ("bfloat16", DType::BF16), ("float64", DType::F64)] {
            let bind = |(name, x): &(String, Tensor)| {
                (
                    name.clone(),
                    if x.dtype() == DType::F32 { converted(x, dtype) } else { x.view().to_tensor().unwrap() },
                )
            };
            let inputs: Vec<_> = case.inputs.iter().map(bind).collect();
            let expected = run(&declared(name).unwrap(), &inputs).unwrap();
            assert_eq!(run(&floating, &inputs).unwrap(), expected, "{:?} as {name}", case.path);
            compared += 1;
        }
    }
    assert!(compared > 90, "{compared}");
}

#[test]
fn floating_operands_must_agree() {
    let mut case = Case::named("lora_floating_as_f64");
    for (name, tensor) in &mut case.inputs {
        *tensor = converted(tensor, if name == "lora.A" { DType::F16 } else { DType::F32 });
    }
    let message = run(&case.program, &case.inputs).unwrap_err().to_string();
    assert!(message.contains("\"i0\"") && message.contains("found f32 and f16"), "{message}");
}

#[test]
fn an_edit_of_a_floating_program_floats_too() {
    let case = Case::named("lora_floating_as_f64");
    let edited = case.program.insert_after("%0", |b, x| b.mul(b.mul(x, 4.0)?, 0.25)).unwrap();
    assert_close(&run(&edited, &case.inputs).unwrap(), &case.expected, &"edited");
}

#[test]
fn bad_indices_fail_the_run() {
    let mistakes = [
        ("gather1", -1, "out of range"),
        ("gather2", 99, "out of range"),
        ("lookup", -1, "out of range"),
        ("scatter2_f32", -1, "out of range"),
        ("segment_f32", -1, "out of range"),
        ("scatter1", 0, "repeated"),
    ];
    for (name, index, expected) in mistakes {
        let mut case = Case::named(name);
        for (_, tensor) in case.inputs.iter_mut().filter(|(_, tensor)| tensor.dtype() == DType::I64) {
            tensor.as_mut_slice::<i64>().unwrap().fill(index);
        }
        let message = run(&case.program, &case.inputs).unwrap_err().to_string();
        assert!(message.contains(expected), "{name}: {message}");
    }
}

#[test]
fn a_long_ordered_sum_rounds_after_each_term() {
    let text = Case::named("reduce1_order").text().replace("[2,4]", "[2,\"N\"]");
    let program = Formula::from_json(text.as_bytes()).unwrap().to_program().unwrap();
    let mut values = [1f32; 600];
    (values[0], values[599]) = (16_777_216.0, 16_777_216.0);
    let inputs = [(program.bindings()[0].name.clone(), Tensor::from_slice(&[2, 300], &values).unwrap())];
    assert_eq!(run(&program, &inputs).unwrap()[0].as_slice::<f32>().unwrap(), [16_777_216.0, 16_777_516.0]);
}
