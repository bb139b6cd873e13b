//! Models that a fast algorithm or a rewrite can get wrong, through a session with the default options.
//!
//! `cases/README.md` says what each is aimed at.

#![cfg(all(feature = "grad", feature = "onnx"))]

use std::path::{Path, PathBuf};

use axlane::{DType, Options, Session, Tensor, grad, onnx::read_tensor};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

fn folders(parent: &Path) -> Vec<PathBuf> {
    parent.read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect()
}

fn tensors(data: &Path, kind: &str) -> Outcome<Vec<(String, Tensor)>> {
    let paths = (0..).map(|index| data.join(format!("{kind}_{index}.pb"))).take_while(|path| path.exists());
    paths.map(|path| Ok(read_tensor(&path)?)).collect()
}

fn compare(name: &str, found: &Tensor, expected: &Tensor) -> Outcome {
    let [found_type, expected_type] = [found, expected].map(|tensor| format!("{}{:?}", tensor.dtype(), tensor.shape()));
    if found_type != expected_type {
        return Err(format!("{name} is {found_type}, expected {expected_type}").into());
    }
    let (relative, absolute) = if expected.dtype() == DType::F16 { (1e-2, 2e-3) } else { (1e-3, 1e-5) };
    let agree = |a: f64, b: f64| {
        a == b || (a.is_nan() && b.is_nan()) || (b.is_finite() && (a - b).abs() <= absolute + relative * b.abs())
    };
    let [ours, theirs] = [found, expected].map(|tensor| tensor.view().to_f64_vec());
    match (0..ours.len()).find(|&index| !agree(ours[index], theirs[index])) {
        Some(index) => Err(format!("element {index} of {name} is {}, expected {}", ours[index], theirs[index]).into()),
        None => Ok(()),
    }
}

fn check(case: &Path) -> Outcome {
    let (session, data_sets) = (axlane::open(case.join("model.onnx"), Options::default())?, folders(case));
    assert!(!data_sets.is_empty(), "{} has no data", case.display());
    for data in data_sets {
        let (inputs, expected) = (tensors(&data, "input")?, tensors(&data, "output")?);
        let inputs: Vec<_> = inputs.iter().map(|(name, tensor)| (name.as_str(), tensor.view())).collect();
        let found = session.run(&inputs)?;
        assert_eq!(found.len(), expected.len(), "{}", data.display());
        found.iter().zip(&expected).try_for_each(|(found, (name, expected))| compare(name, found, expected))?;
        if data.join("gradient_x.pb").exists() {
            let gradient = grad::gradient(&*grad::canonical(session.program(), &["x"], &[])?, &["x"])?;
            let found = Session::new(gradient, Options::default())?.run_for(&["x.grad"], &inputs)?;
            compare("the gradient", &found[0], &read_tensor(&data.join("gradient_x.pb"))?.1)?;
        }
    }
    Ok(())
}

#[test]
fn every_element_of_every_case_is_right() {
    let cases = folders(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/values/cases"));
    assert!(cases.len() >= 12);
    let describe = |case: &PathBuf| Some(format!("{}: {}", case.file_name()?.display(), check(case).err()?));
    let failures: Vec<_> = cases.iter().filter_map(describe).collect();
    assert!(failures.is_empty(), "{failures:#?}");
}
