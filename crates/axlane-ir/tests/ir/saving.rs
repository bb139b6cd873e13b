use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use axlane_ir::*;
use axlane_tensor::{SharedBytes, Tensor};
use tempfile::TempDir;

use crate::{Outcome, fails, floats};

fn fixture() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/version-1.json")
}

fn scratch() -> (TempDir, PathBuf, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let [text, weights] = ["p.json", "p.weights.safetensors"].map(|name| folder.path().join(name));
    (folder, text, weights)
}

fn negation() -> Result<Arc<Program>, Error> {
    let mut asm = Assembler::new();
    let x = asm.input("x", "f32[1, 2, S, 4]".parse()?)?;
    asm.bank("w", floats(&[1], &[7]).into())?;
    let y = asm.unary(UnaryFn::Neg, x)?;
    asm.output("y", y)?;
    Ok(Arc::new(asm.finish()))
}

/// Every operation and every record of version 1. Its fixture is fixed, so add nothing here.
fn version_1() -> Result<Program, Error> {
    let notes = Metadata::from([("source".into(), "a \"note\"\n".into())]);
    let mut asm = Assembler::new();
    asm.metadata_mut().clone_from(&notes);
    let ty: Type = "f32[batch=1, 2, length=S, 4]".parse()?;
    let x = asm.binding("x", ty.clone(), BindingKind::Input, notes.clone())?;
    let w = asm.bank("w", floats(&[2, 2, 1, 1], &[1, 2, 3, 4]).into())?;
    let index = asm.binding("#index", "i64[]".parse()?, BindingKind::Bank(None), Metadata::new())?;
    asm.set_origin(Some(Arc::new(Origin { name: "first".into(), operator: "Example".into(), metadata: notes })));
    let (one, byte, flag) =
        (asm.scalar(DType::F32, 0.1)?, asm.scalar(DType::U8, 255.0)?, asm.scalar(DType::Bool, 1.0)?);
    asm.set_origin(None);
    let row = asm.apply(Op::Gather(3), &[x, index])?;
    let (windows, size) = (vec![Window { stride: 2, round_up: true, ..Window::new(1) }; 2], Dim::symbol("S"));
    let tensor = Attribute::Tensor(Tensor::from_slice(&[2], &[i64::MIN, i64::MAX])?.into());
    let items = vec![Attribute::Int(-1), Attribute::Float(Real(f64::NAN)), Attribute::Text("nan".into()), tensor];
    let attributes = std::collections::BTreeMap::from([("all".to_owned(), Attribute::List(items))]);
    let (results, defines) = (vec!["f32[1, 2, T, 4]".parse()?], vec![Symbol::size("T")]);
    let steps: [(Op, &[Value]); _] = [
        (Op::Constant(floats(&[17], &[f64::INFINITY; 17]).into()), &[]),
        (Op::Sizes(vec![size.at_most(512) * 2 - 1, 3.into()]), &[]),
        (Op::Iota(Axis::named("position", &size)), &[]),
        (Op::Unary(UnaryFn::GeluTanh), &[x]),
        (Op::Binary(BinaryFn::LessEqual), &[x, one]),
        (Op::Select, &[flag, x, one]),
        (Op::Cast(DType::BF16), &[x]),
        (Op::Reduce { reduction: Reduction::Mean, axes: vec![1, 3], keep: true }, &[x]),
        (Op::CumulativeSum(2), &[x]),
        (Op::Contract(Contraction::new("bhqd", "bhqd", "hb")), &[x, x]),
        (Op::Conv { windows: windows.clone(), groups: 1 }, &[x, w]),
        (Op::Pool { kind: PoolKind::AverageWithPadding, windows }, &[x]),
        (Op::Reshape(vec![(&size * 8).into()]), &[x]),
        (Op::Permute(vec![2, 0, 1]), &[row]),
        (Op::Broadcast(ty.axes.clone()), &[one]),
        (Op::Slice { axis: 2, start: &size - 1, length: size, step: -1 }, &[x]),
        (Op::Concat(1), &[x, x]),
        (Op::Pad(vec![[1.into(), 2.into()]; 3]), &[row, one]),
        (Op::Scatter { axis: 3, combine: Combine::Max }, &[x, row, index]),
        (Op::ArgSort { axis: 0, descending: true }, &[x]),
        (Op::Softmax { axis: 3, empty_rows: EmptyRows::Zero }, &[x]),
        (Op::LogSoftmax(3), &[x]),
        (Op::Norm { kind: NormKind::Rms, axis: 3, epsilon: Real(1e-5) }, &[x]),
        (Op::Attention { scale: Real(0.5), causal: true, empty_rows: EmptyRows::Nan }, &[x, x, x]),
        (Op::Rotary, &[x, x, x]),
        (Op::DynamicQuantize, &[x]),
        (Op::Quantize, &[x, one, byte]),
        (Op::Dequantize, &[byte, one, byte]),
        (Op::IntegerContract(Contraction::new("", "", "")), &[byte; 4]),
        (
            Op::Composite(Arc::new(Composite {
                name: "negate".into(),
                attributes: attributes.clone(),
                body: negation()?,
            })),
            &[x],
        ),
        (Op::Custom(Arc::new(Custom { name: "com.example.Swirl".into(), attributes, results: vec![ty] })), &[x]),
        (Op::ReadSizes(vec![Symbol::integer("read")]), &[index]),
        (Op::NonZero(Symbol::size("count")), &[x]),
        (Op::If { branches: [negation()?, negation()?], results, defines }, &[flag, x]),
    ];
    steps.into_iter().try_for_each(|(op, operands)| asm.push(op, operands).map(drop))?;
    asm.input("late", "bool[0]".parse()?)?;
    ["row", "%0", ""].into_iter().try_for_each(|name| asm.name(row, name))?;
    asm.output("y", row)?;
    Ok(asm.finish())
}

#[test]
fn the_version_2_fixture_takes_another_value_for_its_default() -> Outcome {
    let path = fixture().with_file_name("version-2.json");
    let (program, k) = (Program::load(&path)?, Tensor::from_slice(&[1], &[4i64])?);
    let is_static = |program: &Program| !program.instructions().iter().any(|step| step.op.is_dynamic());
    assert!(is_static(&program) && program.is_contradicted_by(&[("k", k.view())]));
    assert!(!is_static(&program.revised_for(&[("k", k.view())])?));
    assert_eq!(program.to_json()?, fs::read_to_string(path).unwrap().replace('\r', ""));
    Ok(())
}

#[test]
fn the_version_1_fixture_loads_however_an_editor_saved_it() -> Outcome {
    let (program, (folder, path, _)) = (version_1()?, scratch());
    assert_eq!(Program::load(fixture())?, program);
    assert_eq!(Program::from_json(program.to_json()?.as_bytes())?, program);

    let (text, weights) = (fs::read_to_string(fixture()).unwrap(), "version-1.weights.safetensors");
    fs::copy(fixture().with_file_name(weights), folder.path().join(weights)).unwrap();
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let sorted = serde_json::from_str::<serde_json::Value>(&text).unwrap().to_string();
    for bytes in [windows.encode_utf16().flat_map(u16::to_le_bytes).collect(), windows.into_bytes(), sorted.into()] {
        assert!(Program::is_json(&bytes));
        fs::write(&path, bytes).unwrap();
        assert_eq!(Program::load(&path)?, program);
    }
    assert!(Program::is_json(&text.as_bytes()[..40]));
    assert!(![&b"\x08\x07\x12"[..], b"", br#"{"a": {"format": "axlane"}}"#].into_iter().any(Program::is_json));
    Ok(())
}

#[test]
fn every_bit_pattern_survives() -> Outcome {
    let mut asm = Assembler::new();
    let patterns = [0, 1, u64::MAX, 1 << 63, 0x7ff0 << 48, 0xff80_0000_7f80_0001, 0x7fc0_7e00_fc00_8000, 0x15ae_43fd];
    for &dtype in DType::ALL.iter().chain(DType::NARROW) {
        asm.literal(Tensor::from_bytes(dtype, &[64 / dtype.size()], patterns.map(u64::to_le_bytes).as_flattened())?)?;
    }
    let (program, (_folder, path, _)) = (asm.finish(), scratch());
    program.save(&path)?;
    assert_eq!(Program::load(&path)?, program);
    assert_eq!(Program::from_json(program.to_json()?.as_bytes())?, program);
    Ok(())
}

#[test]
fn an_inserted_instruction_changes_only_nearby_lines() -> Outcome {
    let chain = |inserted: bool| {
        let mut asm = Assembler::new();
        let mut x = asm.input("x", "f32[N]".parse()?)?;
        for layer in 0..20 {
            x = asm.with_scalar(BinaryFn::Add, x, layer.into())?;
            x = if inserted && layer == 3 { asm.with_scalar(BinaryFn::Add, x, 0.5)? } else { x };
        }
        asm.to_json()
    };
    let (before, after) = (chain(false)?, chain(true)?);
    assert_eq!(before.lines().filter(|line| !after.contains(line)).count(), 1);
    Ok(())
}

#[test]
fn a_wrong_file_gets_its_place_and_cause() -> Outcome {
    let (text, (folder, path, _)) = (fs::read_to_string(fixture()).unwrap(), scratch());
    let weights = "version-1.weights.safetensors";
    fs::copy(fixture().with_file_name(weights), folder.path().join(weights)).unwrap();
    let deep = format!("\"all\": [{}{}, ", "[".repeat(500), "]".repeat(500));
    for (right, wrong, message) in [
        ("\"version\": 1", "\"version\": 3, \"new\": 0", "format version 3, and this axlane reads up to version 2"),
        ("\"format\"", "\"schema\"", "not an axlane program"),
        ("\"steps\": [", "\"steps\": [,", "invalid JSON: expected value at line 8"),
        ("\"gather\"", "\"gathr\"", "line 17, column 25 (steps[8].op): there is no operation \"gathr\""),
        ("\"axis\": 3}", "\"axis\": 9}", "(steps[8]): gather(f32[batch=1, 2, length=S, 4], i64[]): axis 9 is out of"),
        ("\"axis\": 3}", "\"axis\": -1}", "(steps[8].axis): expected a whole number that is not negative, found -1"),
        ("\"axis\": 3}", "\"axis\": 3, \"axis\": 2}", "the key \"axis\" appears twice"),
        ("\"keep\": true", "\"keep\": true, \"kept\": 1", "unknown key \"kept\""),
        ("\"of\": [\"x\"", "\"of\": [\"z\"", "(steps[8].of[0]): no earlier step defines \"z\""),
        ("\"let\": [\"\"]", "\"let\": [\"x\"]", "\"x\" is defined twice"),
        ("\"let\": [\"\"]", "\"let\": []", "has 1 results, but \"let\" has 0"),
        ("[255]", "[256]", "a whole number that fits u8"),
        ("[0.1]", "[1e39]", "a number that fits f32"),
        ("[0.1]", "[0.1, 0.2]", "expected 1 values"),
        ("f32[2, 2, 1, 1]", "f32[4, 1, 1, 1]", "expected f32[4, 1, 1, 1], but \"w\" in"),
        ("\"tensor\": \"w\"", "\"tensor\": \"v\"", "has no tensor \"v\""),
        ("\"file\": \"", "\"file\": \"../", "expected a file name alone"),
        ("\"file\": \"", "\"file\": \"lost-", "lost-version-1.weights.safetensors"),
        ("\"digest\": \"", "\"digest\": \"0", "was not saved with this program"),
        ("\"all\": [", &deep, "nested more than 128 deep"),
    ] {
        fs::write(&path, text.replacen(right, wrong, 1)).unwrap();
        fails(Program::load(&path), message);
        fails(Program::load(&path), "p.json: ");
    }
    fails(Program::from_json(text.as_bytes()), "must be loaded by its path");
    fails(version_1()?.save(folder.path()), "not a regular file");
    Ok(())
}

fn holding(tensor: impl Into<Constant>) -> Result<Program, Error> {
    let mut asm = Assembler::new();
    asm.bank("__metadata__", tensor.into())?;
    Ok(asm.finish())
}

#[test]
fn mapped_weights_can_be_saved_over_their_own_file() -> Outcome {
    // Just large enough to be mapped.
    const COUNT: usize = 4 << 20;
    let (folder, path, _) = scratch();
    let source = folder.path().join("source");
    fs::write(&source, b"0123456".repeat(4 * COUNT / 7 + 2)).unwrap();
    let unaligned = SharedBytes::from_file(&source)?.slice(1..4 * COUNT + 1).unwrap();
    let program = holding(Constant::new(DType::F32, &[COUNT], unaligned)?)?;
    program.save(&path)?;

    let loaded = Program::load(&path)?;
    let stored = loaded.bindings()[0].stored().unwrap();
    assert!(stored.bytes().is_mapped() && stored.view().is_ok());
    loaded.save(&path)?;
    assert!(Program::load(&path)? == program);
    holding(floats(&[], &[1]))?.save(&path)?;
    assert!(loaded == program);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 3);
    Ok(())
}

#[test]
fn an_interrupted_save_leaves_the_old_program_or_the_new() -> Outcome {
    let (old, new) = (holding(floats(&[], &[1]))?, holding(floats(&[], &[2]))?);
    let ((_folder, path, weights), (_other, new_path, new_weights)) = (scratch(), scratch());
    old.save(&path).and(new.save(&new_path))?;
    let pending = weights.with_added_extension("new");

    fs::rename(new_weights, &pending).unwrap();
    assert_eq!(Program::load(&path)?, old);
    fs::rename(new_path, &path).unwrap();
    assert_eq!(Program::load(&path)?, new);
    fs::remove_file(pending).unwrap();
    fails(Program::load(&path), "was not saved with this program");
    Ok(())
}

#[test]
fn a_program_never_takes_the_weights_of_another() -> Outcome {
    let [first, second, third] = [1, 2, 3].map(|value| holding(floats(&[], &[value])).unwrap());
    let (folder, path, _) = scratch();
    let [bare, moved] = ["p", "moved.json"].map(|name| folder.path().join(name));
    for _ in 0..2 {
        first.save(&path).and(second.save(&bare))?;
        assert!(Program::load(&path)? == first && Program::load(&bare)? == second);
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 4);
    }
    fs::rename(&path, &moved).unwrap();
    third.save(&path)?;
    assert!(Program::load(&moved)? == first && Program::load(&bare)? == second && Program::load(&path)? == third);

    // A copy of the text shares the weights, so neither of the two may replace them.
    fs::copy(&path, &bare).unwrap();
    first.save(&bare)?;
    assert!(Program::load(&path)? == third);
    fs::copy(&path, &moved).unwrap();
    let _in_use = Program::load(&moved)?;
    first.save(&path)?;
    assert!(Program::load(&moved)? == third && Program::load(&path)? == first);
    Ok(())
}

#[test]
fn every_flipped_bit_of_the_weights_is_refused() -> Outcome {
    let (_folder, path, weights) = scratch();
    holding(floats(&[2], &[1, 2]))?.save(&path)?;
    let mut bytes = fs::read(&weights).unwrap();
    for bit in 0..8 * bytes.len() {
        bytes[bit / 8] ^= 1 << (bit % 8);
        fs::write(&weights, &bytes).unwrap();
        fails(Program::load(&path), "p.weights.safetensors");
        bytes[bit / 8] ^= 1 << (bit % 8);
    }
    fails(Program::load(&path), "is damaged");

    let mut text: serde_json::Value = fs::read_to_string(&path).unwrap().parse().unwrap();
    text["weights"].as_object_mut().unwrap().remove("digest");
    fs::write(&path, text.to_string()).unwrap();
    assert_eq!(Program::load(&path)?, holding(floats(&[2], &[1, -2]))?);
    Ok(())
}

#[test]
fn encoded_weights_are_saved_as_they_are_stored() -> Outcome {
    let bytes: Vec<_> = (0..54).map(|at| at as u8).collect();
    let weights = Constant::encoded(axlane_tensor::Encoding::Q4_0, &[3, 32], bytes.into())?.with_rows_in(&[2, 0, 1]);
    let (program, (_folder, text, _)) = (holding(weights)?, scratch());
    program.save(&text)?;
    assert_eq!(Program::load(&text)?, program);
    assert_eq!(Program::load(fixture().with_file_name("version-2-encoded.json"))?, program);

    fs::write(&text, fs::read_to_string(&text).unwrap().replace("q4_0", "q8_0")).unwrap();
    assert!(Program::load(&text).unwrap_err().to_string().contains("takes 102 bytes, but the data has 54"));
    Ok(())
}
