//! Files that release 752ccbe wrote, in `fixtures/752ccbe`. They must open for ever, so they are never written again.

use std::{fs, path::Path};

use axlane::{profile::Profile, tensor::npy, train::Variables};
use serde_json::{Value, json};

use crate::{Folder, assert_says};

const FINETUNE: &str =
    "finetune language --data data.jsonl --threads 1 --rank 2 --batch 2 --lr 0.05 --validation 0.2 --validate-every 2";

fn released() -> Folder {
    let (folder, fixtures) = (Folder::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/752ccbe"));
    for part in [".", "language", "run"] {
        for entry in fixtures.join(part).read_dir().unwrap().map(Result::unwrap).filter(|x| x.path().is_file()) {
            folder.write(&format!("{part}/{}", entry.file_name().display()), fs::read(entry.path()).unwrap());
        }
    }
    folder.write_npy("x.npy", &[1, 2, 3, 4], &Vec::from_iter((0..24u8).map(f32::from)));
    folder
}

fn read_json(folder: &Folder, name: &str) -> Value {
    fs::read_to_string(folder.path(name)).unwrap().parse().unwrap()
}

fn flip_last_bit(folder: &Folder, name: &str) {
    let mut bytes = fs::read(folder.path(name)).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    folder.write(name, bytes);
}

#[track_caller]
fn assert_close(found: impl IntoIterator<Item = f64>, expected: &[f64]) {
    let found = Vec::from_iter(found);
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-4),
        "{found:?}"
    );
}

#[test]
fn programs_compute_what_they_did() {
    let folder = released();
    for model in ["program.json", "arti.json"] {
        folder.succeeds(&format!("run {model} -i x=x.npy -o y.npy"));
        assert_eq!(npy::load(&folder.path("y.npy")).unwrap().view().to_f64_vec(), [-20.0, -23.0, -34.0, -40.0]);
    }
    // Their weights had a digest already. Banks get one when they are saved again.
    folder.succeeds("convert arti.json arti.json --to arti");
    for (model, weights) in [("program.json", "program.weights.safetensors"), ("arti.json", "arti.banks.safetensors")] {
        flip_last_bit(&folder, weights);
        folder.fails(&format!("run {model} -i x=x.npy"), 1, &[weights, "is damaged"]);
    }
}

#[test]
fn a_tuning_file_keeps_its_record() {
    let folder = released();
    let before = read_json(&folder, "tuning.json");
    let [_, note] = folder.succeeds("tune program.json --threads 2 --tuning tuning.json --budget 600");
    assert!(!note.contains("warning"), "{note}");
    let after = read_json(&folder, "tuning.json");
    assert_eq!((&after["records"][0], &after["records"][1]["machine"]["threads"]), (&before["records"][0], &json!(2)));
}

#[test]
fn a_profile_has_its_steps() {
    let folder = released();
    let profile = Profile::load(folder.path("profile.json")).unwrap();
    assert_eq!((&profile.title[..], &profile.notes["simd"][..]), ("program.json", "scalar"));
    assert_eq!(profile.run_time().as_nanos(), 1964);
    let (then, now) = (read_json(&folder, "profile.json"), profile.to_json().parse::<Value>().unwrap());
    assert_eq!((&now["runs"], profile.steps().len()), (&then["runs"], 3));
    for (index, step) in then["steps"].as_array().unwrap().iter().enumerate() {
        for key in ["nodes", "operator", "kernel", "inputs", "outputs", "flops", "bytes", "start_ns", "time_ns"] {
            assert_eq!(now["steps"][index][key], step[key], "{key} of step {index}");
        }
    }
}

#[test]
fn a_checkpoint_goes_on_as_that_release_would_have() {
    let folder = released();
    let (variables, notes) = Variables::load(&folder.path("run/checkpoint.safetensors")).unwrap();
    assert_eq!(variables.snapshot().iter().filter(|(_, variable)| variable.trainable).count(), 4);
    assert_says(&notes, &["\"finetune\":1"]);

    let resume = format!("{FINETUNE} --out run --resume --steps 4");
    let report = folder.json(&resume);
    assert_eq!(report["resumed_from"], 2);
    let [losses, held_out] = ["losses", "validation"].map(|key| report[key].as_array().unwrap());
    assert_close(losses.iter().map(|loss| loss.as_f64().unwrap()), &[2.181584, 1.996983, 1.938510, 1.893135]);
    assert_close(held_out.iter().map(|x| x["loss"].as_f64().unwrap()), &[2.598161, 2.590908, 2.555294]);

    flip_last_bit(&folder, "run/checkpoint.safetensors");
    folder.fails(&resume, 1, &["checkpoint.safetensors", "is damaged"]);
    flip_last_bit(&folder, "run/adapter_model.safetensors");
    folder.fails(&format!("{FINETUNE} --out next --init-adapter run"), 1, &["adapter_model.safetensors", "is damaged"]);
}

#[test]
fn an_adapter_gives_the_loss_that_it_was_saved_with() {
    let report = released().json(&format!("{FINETUNE} --out next --init-adapter run --steps 1"));
    assert_close(
        [&report["validation"][0]["loss"], &report["losses"][0]].map(|x| x.as_f64().unwrap()),
        &[2.590908, 1.959932],
    );
}
