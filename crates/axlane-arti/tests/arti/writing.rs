use axlane_arti::Formula;
use axlane_eval::testing::{cases, compare};
use axlane_ir::{Builder, Combine, DType, Error, NormKind, Op, PoolKind, Program, Reduction, UnaryFn, Window, lora};
use axlane_tensor::Tensor;
use proptest::prelude::*;

use crate::{Case, assert_close, fingerprint, run};

fn silu(program: &Program, after: &str) -> Program {
    program.insert_after(after, |b, x| b.map(UnaryFn::Silu, x)).unwrap()
}

#[test]
fn our_lora_takes_artis_canonical_form() {
    let case = Case::named("lora_after_silu");
    let formula = Formula::from_program(&silu(&lora(64, 64, 8).unwrap(), "lora.hidden")).unwrap();
    let slots = |text: &str| {
        let document: serde_json::Value = serde_json::from_str(text).unwrap();
        document["slots"].clone()
    };
    assert_eq!(slots(&formula.to_json()), slots(&case.text()));
    let program = formula.to_program().unwrap();
    assert_eq!(program.instructions().len(), 5);
    assert_close(&run(&program, &case.inputs).unwrap(), &case.expected, &"lora");
}

#[test]
fn an_edited_import_has_the_fingerprint_that_artis_builder_gives() {
    assert_eq!(
        fingerprint(&silu(&Case::named("lora_before").program, "%0")),
        Case::named("lora_after_silu").fingerprint
    );
}

#[test]
fn builder_lines_keep_their_values() -> Result<(), Error> {
    let b = Builder::new();
    let (x, mask, index) =
        (b.input("x", "f32[B, N=5, D=4]")?, b.input("mask", "bool[N=5, B]")?, b.input("0:index", "i64[I=2, B]")?);
    let picked = b.gather(x, "N", index)?;
    let mut outputs = vec![
        x,
        x,
        picked,
        b.scatter(x, "N", index, b.mul(picked, 3.0)?, Combine::Replace)?,
        b.scatter(x, "N", index, picked, Combine::Add)?,
        b.masked_softmax(x, mask, "N")?,
        b.log_softmax(x, "D")?,
        b.norm(NormKind::Layer, x, ["N", "D"], 1e-5)?,
        b.contract(x, b.rename(x, "D", "E")?, ["B", "N"])?,
        b.reduce(Reduction::Min, x, ["B", "D"])?,
        b.cumulative_sum(x, "B")?,
        b.pad(b.slice(x, "N", 4, 0, -2)?, "D", [1, 2], 7.0)?,
        b.cast(mask, DType::F32)?,
        b.map(UnaryFn::Sqrt, b.map(UnaryFn::Relu, x)?)?,
    ];
    for function in [UnaryFn::Erf, UnaryFn::GeluTanh, UnaryFn::HardSwish, UnaryFn::Sign, UnaryFn::Tan] {
        outputs.push(b.map(function, x)?);
    }
    outputs.iter().enumerate().try_for_each(|(position, &y)| b.output(&position.to_string(), y))?;
    let mut inputs = vec![
        ("x".into(), Tensor::from_f64(DType::F32, &[2, 5, 4], &Vec::from_iter((-20..20).map(|n| f64::from(n) / 4.0)))?),
        ("mask".into(), Tensor::from_i64(DType::Bool, &[5, 2], &[1, 0, 0, 0, 1, 0, 1, 0, 0, 0])?),
        ("0:index".into(), Tensor::from_slice(&[2, 2], &[4i64, 0, 1, 3])?),
    ];
    let (expected, formula) = (run(&b.finish(), &inputs)?, Formula::from_program(&b.finish())?);
    assert_eq!(formula.renamed(), [("0:index".into(), "v0_index".into())]);
    inputs[2].0 = "v0_index".into();
    assert_close(&run(&formula.to_program()?, &inputs)?, &expected, &"lines");
    Ok(())
}

#[test]
fn what_cannot_be_written_is_named() -> Result<(), Error> {
    let b = Builder::new();
    let x = b.input("x", "f32[B, S]")?;
    let before =
        b.name(b.map(UnaryFn::Abs, x)?, "y").and_then(|y| b.output("out", b.add(y, x)?)).map(|()| b.finish())?;
    let message = |program: Program| Formula::from_program(&program).unwrap_err().to_string();
    assert!(
        message(before.insert_after("y", |b, y| b.map(UnaryFn::Floor, y))?)
            .ends_with("ARTI: node \"floor_1\" (floor): ARTI has no atom for floor")
    );
    assert!(
        message(before.insert_after("y", |b, y| b.mul(y, f64::INFINITY))?)
            .contains("(mul): it has a constant that is not finite")
    );
    b.output("flat", b.merge(x, &["B", "S"], "N")?)?;
    assert!(message(b.finish()).contains("\"merge_1\" (merge): ARTI cannot express the size"));

    let saved = Case::named("lora_after_silu").program.to_json()?.replace("\"op\": \"silu\"", "\"op\": \"tanh\"");
    assert!(message(Program::from_json(saved.as_bytes())?).contains("its body is not that of its atom"));
    Ok(())
}

#[test]
fn tensors_travel_in_a_file_beside_the_program() -> Result<(), Error> {
    let b = Builder::new();
    let weight = b.bank("weight", &["D"], Tensor::from_slice(&[2], &[2f32, 3.0])?)?;
    b.output("y", b.add(b.mul(b.input("x", "f32[D=2]")?, weight)?, 0.5)?)?;
    let folder = tempfile::tempdir().unwrap();
    let (path, banks) = (folder.path().join("program.json"), folder.path().join("program.banks.safetensors"));
    let formula = Formula::from_program(&b.finish())?;
    formula.save(&path)?;
    assert_eq!(Formula::load(&path)?, formula);
    let outputs = run(&axlane_arti::load(&path)?, &[("x".into(), Tensor::from_slice(&[2], &[1f32, 2.0])?)])?;
    assert_eq!(outputs[0].as_slice::<f32>()?, [2.5, 6.5]);

    Formula::from_program(&lora(2, 2, 1)?)?.save(&path)?;
    assert!(!banks.exists());
    axlane_tensor::safetensors::save(&banks, &[], &[])?;
    assert!(formula.save(&path).unwrap_err().to_string().contains("is in the way"));
    assert_eq!(axlane_arti::load(&path)?.instructions().len(), 4);
    Ok(())
}

#[test]
fn a_size_is_used_only_after_the_window_that_defines_it() -> Result<(), Error> {
    let b = Builder::new();
    let pool = Op::Pool { kind: PoolKind::Max, windows: vec![Window::new(2)] };
    b.output("y", b.add(1.0, b.apply(pool, &[b.input("x", "f32[N=1, C=1, L]")?])?[0])?)?;
    let inputs = [("x".into(), Tensor::from_slice(&[1, 1, 3], &[5f32, 1.0, 2.0])?)];
    assert_eq!(run(&Formula::from_program(&b.finish())?.to_program()?, &inputs)?[0].as_slice::<f32>()?, [6.0, 3.0]);
    Ok(())
}

proptest! {
    // Convolutions are slow as atoms.
    #![proptest_config(ProptestConfig::with_cases(ProptestConfig::default().cases / 4))]

    #[test]
    fn a_random_program_is_refused_by_name_or_keeps_its_values(case in cases()) {
        match Formula::from_program(&case.program) {
            Ok(formula) => {
                let program = formula.to_program()?;
                prop_assert_eq!(fingerprint(&program), formula.fingerprint());
                let renamed = |name: &String| formula.renamed().iter().find(|(old, _)| old == name).map_or(name, |(_, new)| new).clone();
                let inputs: Vec<_> = case.inputs.iter().map(|(name, x)| (renamed(name), x.view().to_tensor().unwrap())).collect();
                match run(&program, &inputs) {
                    Ok(found) => compare(&case.expected, &found, 1e-4)?,
                    // ARTI takes no negative or repeated indices from a caller.
                    Err(error) => prop_assert!(error.to_string().contains("an index "), "{error}"),
                }
            }
            Err(error) => {
                prop_assert!(["instruction \"", "node \"", "binding \""].iter().any(|place| error.to_string().contains(place)), "{error}");
            }
        }
    }
}
