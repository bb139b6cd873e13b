use std::{
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::Stdio,
    thread,
    time::{Duration, Instant},
};

use axlane::{llm::testing::TinyModel, train::Adapter};
use serde_json::Value;

use crate::{Folder, assert_says};

const RUN: &str = "finetune model --data data.jsonl --threads 1 --rank 2 --batch 2";

fn folder() -> Folder {
    let folder = Folder::new();
    TinyModel::new().write(&folder.path("model")).unwrap();
    let line = |question| format!("{{\"prompt\": \"{question}?\", \"completion\": \"ok\"}}\r\n\r\n");
    folder.write("data.jsonl", format!("\u{feff}{}", ["a", "bb", "c", "dd", "e"].map(line).concat()));
    folder
}

/// The name and content of every file of a run.
fn files(folder: &Folder, run: &str) -> Vec<(String, Vec<u8>)> {
    let read = |entry: fs::DirEntry| (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap());
    let mut files: Vec<_> = folder.path(run).read_dir().unwrap().map(|entry| read(entry.unwrap())).collect();
    files.sort();
    files
}

fn losses(report: &Value) -> Vec<f64> {
    report["losses"].as_array().unwrap().iter().map(|loss| loss.as_f64().unwrap()).collect()
}

#[test]
fn it_learns_and_reports() {
    let folder = folder();
    let flags = "--steps 30 --lr 0.03 --targets q_proj,v_proj,down_proj --validation 0.2 --validate-every 20 --json";
    let [report, progress] = folder.succeeds(&format!("{RUN} --out run {flags}"));
    assert_says(&progress, &["5 examples", "1 held out", "step 30/30: loss", "tokens/s", " left", "validation after"]);
    let report: Value = report.parse().unwrap();
    let (losses, held_out) = (losses(&report), report["validation"].as_array().unwrap());
    assert_eq!(Vec::from_iter(held_out.iter().map(|entry| &entry["step"])), [0, 20, 30]);
    assert!(losses[29] < losses[0] / 2.0 && held_out[2]["loss"].as_f64() < held_out[0]["loss"].as_f64(), "{report}");

    let (names, contents): (Vec<_>, Vec<_>) = files(&folder, "run").into_iter().unzip();
    assert_eq!(
        names,
        [Adapter::CONFIG_FILE, Adapter::WEIGHTS_FILE, "checkpoint.safetensors", "loss.svg", "losses.csv"]
    );
    assert_says(str::from_utf8(&contents[3]).unwrap(), &["<svg", "<polyline", "validation"]);
    assert_says(
        str::from_utf8(&contents[4]).unwrap(),
        &["step,loss,validation_loss\n0,,", &format!("\n1,{},\n", losses[0] as f32)],
    );
    let adapter = Adapter::load(folder.path("run")).unwrap();
    assert_eq!(adapter.modules().filter(|&(_, rank, alpha)| (rank, alpha) == (2, 4.0)).count(), 6);

    let next = folder.json(&format!("{RUN} --out next --init-adapter run --steps 1"));
    assert!(self::losses(&next)[0] < losses[0] / 2.0);
    folder.fails(&format!("{RUN} --out other --init-adapter run --alpha 3"), 1, &["has rank 2 and alpha 4"]);
    folder.fails(&format!("{RUN} --out other --init-adapter run --targets q_proj"), 1, &["differ at", "down_proj"]);
    folder.fails(&format!("{RUN} --out run --init-adapter run --overwrite"), 1, &["must differ"]);
}

#[test]
fn killed_at_any_moment_it_ends_with_the_same_bits() {
    let folder = folder();
    let run =
        format!("{RUN} --steps 8 --lr 0.01 --schedule cosine --validation 0.2 --micro-batch 1 --checkpoint-every 1");
    let start = Instant::now();
    folder.succeeds(&format!("{run} --out whole"));
    let step_time = start.elapsed() / 8;

    // Each process is killed some way into what follows a line of its progress: from its start to its last write.
    let cues = ["examples", "step 1/", "step 3/", "step 4/", "step 6/", "step 8/"];
    for (turn, cue) in (0..).zip(cues) {
        let mut command = folder.command(&format!("{run} --out killed --resume"));
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
        BufReader::new(child.stderr.as_mut().unwrap()).lines().find(|line| line.as_ref().unwrap().contains(cue));
        thread::sleep(step_time.min(Duration::from_millis(30)) * (turn * 3 % 7) / 7);
        child.kill().unwrap();
        assert_ne!(child.wait().unwrap().code(), Some(1));
        if folder.path("killed").join(Adapter::WEIGHTS_FILE).exists() {
            Adapter::load(folder.path("killed")).unwrap();
        }
    }
    folder.succeeds(&format!("{run} --out killed --resume"));
    assert!(files(&folder, "killed") == files(&folder, "whole"));

    // What a kill leaves between the renames of the last write.
    folder.write("killed/checkpoint.safetensors.axlane-draft", "half");
    fs::remove_file(folder.path("killed").join(Adapter::WEIGHTS_FILE)).unwrap();
    folder.succeeds(&format!("{run} --out killed --resume"));
    assert!(files(&folder, "killed") == files(&folder, "whole"));
}

#[test]
fn a_run_is_neither_replaced_nor_changed_by_accident() {
    let folder = folder();
    folder.succeeds(&format!("{RUN} --out run --steps 2"));
    let before = files(&folder, "run");
    folder.fails(&format!("{RUN} --out run"), 1, &["already holds a run", "--resume", "--overwrite"]);
    folder.fails(&format!("{RUN} --out run --resume --lr 0.5 --seed 1"), 1, &["was 0.0002 and is now 0.5", "seed"]);
    folder.fails(&format!("{RUN} --out run --resume --steps 1"), 1, &["already at step 2"]);
    folder.write("other.jsonl", "{\"text\": \"a\"}");
    let other = RUN.replace("data.jsonl", "other.jsonl");
    folder.fails(&format!("{other} --out run --resume"), 1, &["cannot resume", "the data has changed"]);
    #[cfg(unix)]
    {
        let held = fs::File::open(folder.path("run")).unwrap();
        held.lock().unwrap();
        folder.fails(&format!("{RUN} --out run --overwrite"), 1, &["another run"]);
        held.unlock().unwrap();
    }
    assert!(files(&folder, "run") == before);

    assert_eq!(folder.json(&format!("{RUN} --out run --resume --steps 4"))["resumed_from"], 2);
    let longer = files(&folder, "run");
    assert_eq!(folder.json(&format!("{RUN} --out run --overwrite --steps 4"))["resumed_from"], Value::Null);
    assert!(files(&folder, "run") == longer);
    fs::remove_file(folder.path("run/checkpoint.safetensors")).unwrap();
    folder.fails(&format!("{RUN} --out run --resume"), 1, &["adapter_config.json", "no checkpoint"]);
}

#[test]
fn a_checkpoint_of_version_1_resumes() {
    let (folder, fixture) =
        (folder(), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/checkpoint-1.safetensors"));
    folder.write("old/checkpoint.safetensors", fs::read(fixture).unwrap());
    let [resumed, fresh] = ["old", "new --targets q_proj,v_proj"]
        .map(|out| folder.json(&format!("{RUN} --lr 0.01 --steps 4 --resume --out {out}")));
    assert_eq!(resumed["resumed_from"], 2);
    assert!(losses(&resumed).iter().zip(losses(&fresh)).all(|(a, b)| (a - b).abs() < 1e-3), "{resumed}\n{fresh}");
}

#[test]
fn a_loss_that_is_not_finite_keeps_the_last_good_checkpoint() {
    let folder = folder();
    for steps in [1, 5] {
        let line = format!("{RUN} --out run --overwrite --steps {steps} --lr 1e36 --checkpoint-every 1");
        folder.fails(&line, 1, &["not finite", "keeps the checkpoint of step 0"]);
    }
    folder.succeeds(&format!("{RUN} --out next --init-adapter run --steps 1"));
}

#[test]
fn recomputation_takes_less_memory_for_the_same_losses() {
    let folder = Folder::new();
    TinyModel::new().config(serde_json::json!({"num_hidden_layers": 6})).write(&folder.path("model")).unwrap();
    folder.write("data.jsonl", format!("{{\"text\": \"{}\"}}", "some text ".repeat(20)));
    let run = format!("{RUN} --length 129 --steps 2 --lr 0.01 --overwrite --out run");
    let [plain, thrifty] = ["", " --memory-budget 500kB"].map(|flag| folder.json(&format!("{run}{flag}")));
    assert_eq!(plain["cut_lines"][0], 1);
    assert!(thrifty["activation_bytes"].as_u64() < plain["activation_bytes"].as_u64(), "{plain}\n{thrifty}");
    assert!(losses(&plain).iter().zip(losses(&thrifty)).all(|(a, b)| (a - b).abs() < 1e-4), "{plain}\n{thrifty}");
    folder.fails(&format!("{run} --memory-budget 1kB"), 1, &["budget of 1000 bytes cannot be met"]);
}

#[test]
fn mistakes_are_found_before_anything_is_written() {
    let folder = folder();
    folder.fails(&format!("{RUN} --out run --targets query"), 1, &["\"query\" matches no", "\"q_proj\", \"k_proj\""]);
    folder.fails(&format!("{RUN} --out data.jsonl"), 1, &["expected a folder"]);
    folder.fails(&format!("{RUN} --out run --lr nan"), 2, &["--lr"]);
    folder.write("data.jsonl", "{\"text\": \"a\"}");
    folder.fails(&format!("{RUN} --out run --validation 0.1"), 1, &["leaves none"]);
    folder.write("data.jsonl", "{\"text\": \"a\"}\n\n{\"txt\": \"\\u001b\"}\n{\"text\": \"b\"}\n{");
    folder.fails(&format!("{RUN} --out run"), 1, &["data.jsonl has 2 bad lines", "line 3:", "line 5:"]);
    assert!(!folder.path("run").exists());
}
