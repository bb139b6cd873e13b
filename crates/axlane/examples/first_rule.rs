//! Your first rule: change what a LoRA computes, keep its weights, and compare.
//!
//! `cargo run --release -p axlane --example first_rule [FOLDER]` writes `program.json`, its weights and `result.json`
//! to FOLDER, which is `first-rule` by default.

use std::{env, error::Error, fs, path::Path};

use axlane::{
    Options, Program, Session, Tensor, TensorView,
    ir::{self, Builder, UnaryFn, Var},
};

const WIDTH: usize = 1024;
const RANK: usize = 32;

/// What happens between the two contractions. Change it: try `UnaryFn::Silu`, or `b.mul(hidden, hidden)`.
fn my_rule(b: &Builder, hidden: Var) -> Result<Var, ir::Error> {
    b.map(UnaryFn::Relu, hidden)
}

fn with_my_rule(lora: &Program) -> Result<Program, ir::Error> {
    let b = Builder::with_bindings_of(lora)?;
    let hidden = my_rule(&b, b.contract(b.value("x")?, b.value("lora.A")?, "Din")?)?;
    let change = b.scale(b.contract(hidden, b.value("lora.B")?, "R")?, b.value("lora.gain")?)?;
    b.output("y", b.add(b.value("base")?, change)?)?;
    Ok(b.finish())
}

fn compare(folder: &Path) -> Result<(), Box<dyn Error>> {
    let original = ir::lora(WIDTH, WIDTH, RANK)?
        .with_bank("lora.A", noise(&[RANK, WIDTH], 1, 0.1)?)?
        .with_bank("lora.B", noise(&[WIDTH, RANK], 2, 0.1)?)?;
    let edited = with_my_rule(&original)?;
    println!("{edited}");

    let (x, base) = (noise(&[1, 4, WIDTH], 3, 1.0)?, noise(&[1, 4, WIDTH], 4, 1.0)?);
    let inputs = [("x", x.view()), ("base", base.view()), ("lora.gain", TensorView::from_slice(&[], &[1.0f32])?)];
    let run = |program: Program| -> Result<Vec<f64>, axlane::Error> {
        Ok(Session::new(program, Options::default())?.run(&inputs)?[0].view().to_f64_vec())
    };
    let (before, after) = (run(original.clone())?, run(edited.clone())?);

    fs::create_dir_all(folder)?;
    edited.save(folder.join("program.json"))?;
    let reloaded = run(axlane::load(folder.join("program.json"))?)?;

    let banks = edited.bindings().iter().filter_map(|binding| binding.stored());
    let result = serde_json::json!({
        "input_shape": x.shape(),
        "rank": RANK,
        "bank_values": banks.map(|bank| bank.element_count()).sum::<usize>(),
        "instructions_before": original.instructions().len(),
        "instructions_after": edited.instructions().len(),
        "same_bindings": edited.same_bindings(&original),
        "max_output_change": largest_difference(&before, &after),
        "max_reload_difference": largest_difference(&after, &reloaded),
        "sample_before": before[0],
        "sample_after": after[0],
    });
    fs::write(folder.join("result.json"), format!("{result:#}\n"))?;
    println!("{result:#}");
    Ok(())
}

/// Repeatable values between `-scale` and `scale`.
fn noise(shape: &[usize], mut state: u32, scale: f32) -> Result<Tensor, axlane::Error> {
    let mut next = |_| {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        state.cast_signed() as f32 / i32::MAX as f32 * scale
    };
    Ok(Tensor::from_slice(shape, &(0..shape.iter().product::<usize>()).map(&mut next).collect::<Vec<_>>())?)
}

fn largest_difference(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).max_by(f64::total_cmp).unwrap_or(0.0)
}

fn main() -> Result<(), Box<dyn Error>> {
    compare(Path::new(&env::args_os().nth(1).unwrap_or("first-rule".into())))
}

#[test]
fn the_rule_changes_the_output_and_survives_saving() -> Result<(), Box<dyn Error>> {
    let folder = tempfile::tempdir()?;
    compare(folder.path())?;
    let result: serde_json::Value = serde_json::from_slice(&fs::read(folder.path().join("result.json"))?)?;
    assert_eq!((&result["instructions_before"], &result["instructions_after"]), (&4.into(), &5.into()));
    assert_eq!(result["bank_values"], 2 * WIDTH * RANK);
    assert_eq!(result["same_bindings"], true);
    assert!(result["max_output_change"].as_f64() > Some(0.01));
    assert_eq!(result["max_reload_difference"], 0.0);
    Ok(())
}
