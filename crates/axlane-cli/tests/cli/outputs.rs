//! What writing an output does to the files that are there.
#![cfg(unix)]

use std::{
    fs::{self, File},
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
};

use axlane::{
    DType, Tensor,
    ir::{Assembler, BinaryFn, Builder},
    llm::testing::TinyModel,
    tensor::{npy, safetensors},
};

use crate::{Folder, streams};

const FINETUNE: &str = "finetune llm --data data.jsonl --threads 1 --rank 2 --steps 1";

/// `p.json` multiplies `x.npy` by `count` twos, and `m.onnx` does so with external data.
fn models(count: usize) -> Folder {
    let (folder, mut asm) = (Folder::new(), Assembler::new());
    let x = asm.input("x", "f32[1]".parse().unwrap()).unwrap();
    let weight = asm.bank("weight", Tensor::from_slice(&[count], &vec![2f32; count]).unwrap().into()).unwrap();
    let y = asm.binary(BinaryFn::Mul, x, weight).unwrap();
    asm.output("y", y).unwrap();
    asm.finish().save(folder.path("p.json")).unwrap();
    folder.write_npy("x.npy", &[1], &[3f32]);
    folder.succeeds("convert p.json m.onnx --to onnx --external-data");
    folder
}

/// Adds `loss.json`, which has a gradient and gives the same mean.
fn with_loss(folder: Folder) -> Folder {
    let b = Builder::new();
    let weight = b.bank("weight", &["N"], Tensor::from_slice(&[1], &[2f32]).unwrap()).unwrap();
    b.output("y", b.contract(b.input("x", "f32[N=1]").unwrap(), weight, "N").unwrap()).unwrap();
    b.finish().save(folder.path("loss.json")).unwrap();
    folder
}

fn with_language_model(folder: Folder) -> Folder {
    TinyModel::new().write(&folder.path("llm")).unwrap();
    folder.write("data.jsonl", "{\"text\": \"abc\"}\n");
    folder
}

#[track_caller]
fn assert_runs(folder: &Folder, model: &str) {
    assert_eq!(folder.json(&format!("run {model} -i x=x.npy"))["outputs"][0]["mean"], 6.0);
}

/// The name and content of every file, in folders too.
fn contents(path: &Path) -> Vec<(String, Vec<u8>)> {
    let Ok(entries) = path.read_dir() else { return vec![(path.display().to_string(), fs::read(path).unwrap())] };
    let mut files: Vec<_> = entries.flat_map(|entry| contents(&entry.unwrap().path())).collect();
    files.sort();
    files
}

fn mode(folder: &Folder, name: &str) -> u32 {
    folder.path(name).metadata().unwrap().permissions().mode() & 0o777
}

#[test]
fn no_output_destroys_an_input() {
    let folder = with_language_model(with_loss(models(300)));
    folder.succeeds("convert p.json a.json --to arti");
    folder.write("t.json", r#"{"format": "axlane-tuning", "version": 1, "records": []}"#);
    let x = npy::load(&folder.path("x.npy")).unwrap().into();
    safetensors::save(&folder.path("in.safetensors"), &[("x", &x)], &[]).unwrap();
    folder.write("run/losses.csv", "{\"text\": \"abc\"}\n");
    fs::create_dir(folder.path("linked")).unwrap();
    symlink("../llm/model.safetensors", folder.path("linked/adapter_model.safetensors")).unwrap();
    symlink("m.onnx", folder.path("soft")).and(fs::hard_link(folder.path("m.onnx.data"), folder.path("hard"))).unwrap();
    let before = contents(folder.0.path());
    for line in [
        "run m.onnx -i x=x.npy -o m.onnx",
        "run m.onnx -i x=x.npy -o m.onnx.data",
        "run m.onnx -i x=x.npy -o soft",
        "run soft -i x=x.npy -o hard",
        "run m.onnx -i x=x.npy -o x.npy",
        "run m.onnx --inputs in.safetensors -o in.safetensors",
        "run m.onnx -i x=x.npy --tuning t.json -o t.json",
        "run p.json -i x=x.npy -o p.weights.safetensors",
        "run a.json -i x=x.npy -o a.banks.safetensors",
        "convert m.onnx m.onnx.data --to onnx",
        "convert m.onnx hard --to axlane",
        "convert p.json p.weights.safetensors --to arti",
        "grad loss.json loss.json --wrt x",
        "grad loss.json loss.weights.safetensors --wrt x",
        "tune m.onnx --tuning m.onnx",
        "profile m.onnx --repeat 1 --save m.onnx",
        "profile m.onnx --repeat 1 --html m.onnx.data",
        "profile p.json --repeat 1 -i x=x.npy --trace x.npy",
        "finetune llm --data run/losses.csv --format json --out run --overwrite",
        &format!("{FINETUNE} --out linked --overwrite"),
    ] {
        let [_, message] = streams(folder.command(line).output().unwrap(), 1);
        assert!(message.contains("would destroy"), "{line}: {message}");
    }
    let piped = File::open(folder.path("run/losses.csv")).unwrap();
    let output = folder.command("finetune llm --data - --out run --overwrite").stdin(piped).output().unwrap();
    crate::assert_says(&streams(output, 1)[1], &["would destroy"]);
    folder.fails("convert m.onnx a --to arti", 1, &["would share", "a.json"]);
    assert!(contents(folder.0.path()) == before);
}

#[test]
fn a_model_may_be_converted_onto_itself_or_beside_itself() {
    let folder = with_loss(models(300));
    for format in ["onnx --external-data", "onnx", "axlane", "axlane", "arti", "arti"] {
        folder.succeeds(&format!("convert m.onnx m.onnx --to {format}"));
        assert_runs(&folder, "m.onnx");
    }
    folder.succeeds("convert p.json loss --to axlane");
    folder.succeeds("grad loss.json loss --wrt x");
    assert_runs(&folder, "loss.json");

    // The copy needs the data of the model that it replaces.
    folder.succeeds("convert p.json n.onnx --to onnx --external-data");
    fs::copy(folder.path("n.onnx"), folder.path("copy.onnx")).unwrap();
    folder.succeeds("convert copy.onnx n.onnx --to onnx");
    assert_runs(&folder, "copy.onnx");
}

#[test]
fn standard_output_is_added_to() {
    let folder = models(300);
    folder.succeeds("run m.onnx -i x=x.npy -o y.safetensors");
    let (result, summary) =
        (fs::read(folder.path("y.safetensors")).unwrap(), folder.succeeds("run m.onnx -i x=x.npy --json")[0].clone());
    for appends in [true, false] {
        folder.write("log", if appends { "earlier\n" } else { "" });
        let earlier = fs::read(folder.path("log")).unwrap();
        let log = File::options().write(true).append(appends).open(folder.path("log")).unwrap();
        streams(folder.command("run m.onnx -i x=x.npy -o /dev/stdout --json").stdout(log).output().unwrap(), 0);
        assert!(fs::read(folder.path("log")).unwrap() == [&earlier, &result, summary.as_bytes()].concat());
    }
    folder.fails("convert m.onnx /dev/stdout --to axlane", 1, &["must be a regular file"]);
}

#[test]
fn a_model_saved_through_a_link_opens_by_either_name() {
    let folder = models(300);
    fs::create_dir(folder.path("store")).unwrap();
    for (index, format) in ["onnx --external-data", "axlane", "arti"].into_iter().enumerate() {
        let (link, target) = (format!("link{index}"), format!("store/model{index}"));
        symlink(&target, folder.path(&link)).unwrap();
        for _ in 0..2 {
            folder.succeeds(&format!("convert p.json {link} --to {format}"));
            assert!(folder.path(&link).is_symlink());
            [&link, &target].into_iter().for_each(|name| assert_runs(&folder, name));
        }
    }
    assert_eq!(contents(&folder.path("store")).len(), 6);
}

#[test]
fn private_files_stay_private() {
    let folder = with_language_model(models(300));
    folder.succeeds(&format!("{FINETUNE} --out run"));
    let kept = ["p.weights.safetensors", "run/checkpoint.safetensors", "run/adapter_model.safetensors", "run/loss.svg"];
    for name in kept.iter().chain(&["m.onnx.data"]) {
        fs::set_permissions(folder.path(name), fs::Permissions::from_mode(0o600)).unwrap();
    }
    folder.succeeds("convert m.onnx m.onnx --to onnx --external-data");
    folder.succeeds("convert p.json p.json --to axlane");
    for again in ["--resume", "--overwrite"] {
        folder.succeeds(&format!("{FINETUNE} --out run {again}"));
    }
    assert_eq!((kept.map(|name| mode(&folder, name)), mode(&folder, "m.onnx.1.data")), ([0o600; 4], 0o600));
}

#[cfg(target_os = "linux")]
#[test]
fn a_killed_conversion_leaves_nothing() {
    let folder = models(8 << 20);
    let out = folder.path("out");
    fs::create_dir(&out).unwrap();
    let out = out.canonicalize().unwrap();
    for format in ["axlane", "onnx", "onnx --external-data"] {
        let mut child = folder.command(&format!("convert m.onnx out/m --to {format}")).spawn().unwrap();
        let is_weights = |open: fs::DirEntry| {
            open.path().read_link().is_ok_and(|file| file.starts_with(&out))
                && open.path().metadata().is_ok_and(|file| file.len() > 1 << 16)
        };
        let handles = format!("/proc/{}/fd", child.id());
        while !fs::read_dir(&handles).into_iter().flatten().flatten().any(is_weights) {
            if child.try_wait().unwrap().is_some() {
                break;
            }
        }
        child.kill().and(child.wait()).unwrap();
        // On a busy machine the kill may come late.
        if out.join("m").exists() {
            assert_eq!(axlane::load(out.join("m")).unwrap().outputs()[0].name, "y");
            fs::remove_dir_all(&out).and(fs::create_dir(&out)).unwrap();
        }
        assert_eq!(contents(&out).len(), 0, "{format}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn running_out_of_memory_for_weights_says_so() {
    use axlane::ir::{Op, Window};

    // The filters take 128 MiB to map, and as much again to pack.
    let (folder, weights) = (Folder::new(), |shape: &[usize]| Tensor::zeros(DType::F32, shape).unwrap().into());
    let mut asm = Assembler::new();
    let x = asm.input("x", "f32[1, 8192, 1, 1]".parse().unwrap()).unwrap();
    let filters = asm.bank("filters", weights(&[4096, 8192, 1, 1])).unwrap();
    let y = asm.apply(Op::Conv { windows: vec![Window::new(1); 2], groups: 1 }, &[x, filters]).unwrap();
    asm.output("y", y).unwrap();
    axlane::onnx::save(&asm.finish(), &folder.path("conv.onnx"), &Default::default()).unwrap();

    for (mebibytes, cause) in [(120, "cannot read conv.onnx: out of memory"), (280, "out of memory: cannot allocate")] {
        let script = format!("ulimit -v {} && exec \"$0\" bench conv.onnx --threads 1 --repeat 1", mebibytes << 10);
        let mut command = std::process::Command::new("sh");
        command.args(["-c", &script, env!("CARGO_BIN_EXE_axlane")]).current_dir(folder.0.path());
        crate::assert_says(&streams(command.output().unwrap(), 1)[1], &[cause]);
    }
}
