use std::{fs, path::Path, thread};

use axlane_ir::DType;
use axlane_tensor::safetensors;
use axlane_train::Variables;

use crate::{assert_fails, floats, lora::layers, values, wavy};

fn example() -> Variables {
    let variables = Variables::new();
    variables.insert("layer.weight", floats(&[1.5, -2.0]), true).unwrap();
    variables.scope("layer").scope("norm").insert("mean", floats(&[0.25]), false).unwrap();
    variables.insert("layers", floats(&[2.0]), false).unwrap();
    variables
}

fn names(variables: &Variables) -> Vec<String> {
    variables.snapshot().iter().map(|(name, _)| name.to_owned()).collect()
}

#[test]
fn a_scope_sees_and_changes_only_its_own() {
    let variables = example();
    let layer = variables.scope("layer");
    assert_eq!(names(&layer), ["norm.mean", "weight"]);
    assert!(layer.get("weight").unwrap().trainable && layer.get("layers").is_none());
    layer.update(&mut |own| own.set_trainable("weight", false).map(|()| drop(own.remove("norm.mean")))).unwrap();
    assert_eq!(names(&variables), ["layer.weight", "layers"]);
    assert!(!variables.get("layer.weight").unwrap().trainable);
}

#[test]
fn a_failed_update_changes_nothing() {
    let variables = example();
    let outcome = variables.update(&mut |all| {
        all.set("layers", floats(&[3.0]))?;
        all.set("layer.weight", floats(&[1.0]))
    });
    assert_fails(outcome, &["\"layer.weight\" is f32[2]", "f32[1]"]);
    assert_eq!(variables.snapshot(), example().snapshot());
}

#[test]
fn readers_see_whole_updates_and_none_is_lost() {
    let (variables, names) = (Variables::new(), ["a", "b", "c"]);
    names.iter().for_each(|name| variables.insert(name, floats(&[0.0]), true).unwrap());
    let count = || {
        variables.update(&mut |all| {
            names.iter().try_for_each(|name| {
                thread::yield_now();
                all.set(name, floats(&[values(all.tensor(name)?)[0] as f32 + 1.0]))
            })
        })
    };
    thread::scope(|scope| {
        let writers = [(); 2].map(|()| scope.spawn(|| (0..20).try_for_each(|_| count()).unwrap()));
        while !writers.iter().all(|writer| writer.is_finished()) {
            let seen = variables.snapshot();
            assert!(names.iter().all(|name| seen.get(name) == seen.get("a")), "{seen:?}");
            thread::yield_now();
        }
    });
    assert_eq!(variables.get("c").unwrap().tensor, floats(&[40.0]));
}

#[test]
fn every_version_is_read_and_the_last_is_written_as_it_always_was() {
    for name in ["variables-1.safetensors", "variables-2.safetensors"] {
        let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/train/fixtures").join(name);
        let (loaded, notes) = Variables::load(&fixture).unwrap();
        assert_eq!((loaded.snapshot(), &notes[..]), (example().snapshot(), "a note"));
    }
    let mut written = Vec::new();
    example().write(&mut written, "a note").unwrap();
    assert_eq!(written, include_bytes!("fixtures/variables-2.safetensors"));
}

#[test]
fn every_flipped_bit_is_refused() {
    let (file, mut bytes) = (tempfile::NamedTempFile::new().unwrap(), Vec::new());
    example().write(&mut bytes, "a note").unwrap();
    for bit in 0..8 * bytes.len() {
        bytes[bit / 8] ^= 1 << (bit % 8);
        fs::write(&file, &bytes).unwrap();
        assert!(Variables::load(file.path()).is_err(), "bit {bit}");
        bytes[bit / 8] ^= 1 << (bit % 8);
    }
    fs::write(&file, &bytes).unwrap();
    assert_eq!(Variables::load(file.path()).unwrap().0.snapshot(), example().snapshot());
}

#[test]
fn other_files_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("file");
    for (metadata, message) in [
        (("author", "me"), "not a checkpoint"),
        (("axlane.variables", r#"{"version": 3}"#), "version 1 to 2, found 3"),
        (("axlane.variables", r#"{"version": 1, "trainable": ["x"], "notes": ""}"#), "no variable \"x\""),
    ] {
        safetensors::save(&path, &[], &[metadata]).unwrap();
        assert_fails(Variables::load(&path), &[message, "file"]);
    }
    example().save(&path, "").unwrap();
    let whole = fs::read(&path).unwrap();
    fs::write(&path, &whole[..whole.len() - 1]).unwrap();
    assert_fails(Variables::load(&path), &["not a whole"]);
}

#[test]
fn values_go_from_banks_and_back() {
    let (program, name) = (layers(), "layers.1.q_proj.weight");
    let variables = Variables::from_banks(&program, &[name]).unwrap();
    assert!(variables.store_in(&program).unwrap().same_bindings(&program));
    let other = wavy(DType::F32, &[4, 4], 99);
    variables.insert(name, other.clone(), true).unwrap();
    assert!(variables.store_in(&program).unwrap().same_bindings(&program.with_bank(name, other).unwrap()));
    assert_fails(Variables::from_banks(&program, &["x"]), &["no bank \"x\""]);
}
