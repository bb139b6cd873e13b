//! Pins, tuning files and the tuner.

use std::{fs, path::Path, sync::Arc, time::Duration};

use axlane_ir::{Assembler, DType, Op, Origin, Program, Type, Window};
use axlane_runtime::{
    Error, Options, Session,
    tuning::{Algorithm, Axis, Choice, ChosenBy, Layer, Outcome, Parallel, Tiling, Tuner, Tuning},
};
use axlane_simd::Level;
use axlane_tensor::Tensor;

const FIXTURE: &str = include_str!("tuning_v1.json");
const TILING: Tiling = Tiling::new(5, 16, Axis::Channels, Parallel::Both);

fn tensor(shape: &[usize], seed: usize) -> Tensor {
    let values: Vec<_> =
        (0..shape.iter().product()).map(|i: usize| ((i * i + seed) % 23) as f32 / 23.0 - 0.4).collect();
    Tensor::from_slice(shape, &values).unwrap()
}

/// The 3x3 layers "first" and "second", which have the fixture's shape, and the 1x1 layer "last".
fn program() -> Program {
    let mut asm = Assembler::new();
    let mut x = asm.input("x", Type::new(DType::F32, [1usize, 16, 8, 8])).unwrap();
    for (seed, (name, size)) in [("first", 3usize), ("second", 3), ("last", 1)].into_iter().enumerate() {
        let filters = asm.literal(tensor(&[16, 16, size, size], seed)).unwrap();
        let window = Window { padding: [(size / 2).into(), (size / 2).into()], ..Window::new(size) };
        asm.set_origin(Some(Arc::new(Origin { name: name.into(), ..Origin::default() })));
        x = asm.apply(Op::Conv { windows: vec![window; 2], groups: 1 }, &[x, filters]).unwrap();
    }
    asm.output("y", x).unwrap();
    asm.finish()
}

fn options() -> Options {
    Options::default().threads(1).simd(Level::Scalar)
}

fn session(options: Options) -> Session {
    Session::new(program(), options).unwrap()
}

fn run(session: &Session) -> Result<Vec<f32>, Error> {
    Ok(session.run(&[("x", tensor(&[1, 16, 8, 8], 9).view())])?[0].as_slice().unwrap().to_vec())
}

fn layers(session: &Session) -> Vec<Layer> {
    session.convolutions(&[("x", tensor(&[1, 16, 8, 8], 9).view())]).unwrap()
}

fn tune(session: &Session, budget: Duration) -> (Vec<Outcome>, Tuning) {
    let mut tuner = Tuner::new(session, &[("x", tensor(&[1, 16, 8, 8], 9).view())], budget).unwrap();
    (tuner.by_ref().map(Result::unwrap).collect(), tuner.tuning().clone())
}

fn assert_computes_the_model(session: &Session) {
    let (got, expected) = (run(session).unwrap(), run(&self::session(options().winograd(false))).unwrap());
    let largest = expected.iter().fold(0.0, |largest: f32, value| largest.max(value.abs()));
    assert!(got.iter().zip(&expected).all(|(got, want)| (got - want).abs() <= 1e-4 * largest));
}

/// The fixture, as if this processor had made it. The warning about the original gives the processor's name.
fn local_fixture(path: &Path) -> String {
    fs::write(path, FIXTURE).unwrap();
    let warning = session(options().tuning(Tuning::open(path))).tuning_warning().unwrap();
    let cpu = warning.split_once("has no records for ").unwrap().1.split_once(" with simd").unwrap().0;
    FIXTURE.replace("\"another processor\"", cpu)
}

#[test]
fn a_pin_decides_its_node_alone() {
    let pinned = session(options().pin("second", Choice::new(Algorithm::Stem, TILING)));
    let [first, second, _] = &layers(&pinned)[..] else { panic!() };
    assert_eq!((first.chosen_by, second.chosen_by), (ChosenBy::Default, ChosenBy::Pin));
    assert_eq!((second.node.as_str(), second.algorithm, second.tiling), ("second", Algorithm::Stem, TILING));
    pinned.record_kernels(true);
    assert_computes_the_model(&pinned);
    assert!(pinned.used_kernel_names().contains(&"axlane::conv_stem_f32_scalar".to_owned()));
}

#[test]
fn bad_pins_are_errors() {
    let winograd = Choice::new(Algorithm::Winograd43, None);
    let empty = Choice::new(None, Tiling::new(0, 1, Axis::Pixels, Parallel::None));
    for (options, parts) in [
        (options().pin("third", winograd), ["node \"third\"", "are \"first\", \"second\", \"last\""]),
        (options().pin("first", winograd).winograd(false), ["node \"first\"", "Winograd is turned off"]),
        (options().pin("last", winograd), ["node \"last\"", "3x3 filter"]),
        (options().pin("last", empty), ["node \"last\"", "size of a block"]),
    ] {
        let error = Session::new(program(), options).and_then(|session| run(&session)).unwrap_err().to_string();
        assert!(error.contains("cannot pin") && parts.iter().all(|part| error.contains(part)), "{error}");
    }
}

#[test]
fn a_version_1_record_applies_only_to_its_key() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, local_fixture(file.path())).unwrap();
    let options = || options().tuning(Tuning::open(&file));
    let tuned = session(options().pin("second", Choice::default()));
    assert_eq!(tuned.tuning_warning(), None);
    let found = layers(&tuned);
    assert_eq!((found[0].algorithm, found[0].tiling), (Algorithm::Winograd23, TILING));
    assert!(found.iter().map(|layer| layer.chosen_by).eq([ChosenBy::Tuning, ChosenBy::Pin, ChosenBy::Default]));
    assert_computes_the_model(&tuned);

    for stale in [options().threads(2), options().simd(Level::StandIn16), options().winograd(false)].map(session) {
        assert!(stale.tuning_warning().unwrap().contains("has no records for"));
        assert!(layers(&stale).iter().all(|layer| layer.chosen_by == ChosenBy::Default));
    }
}

#[test]
fn an_unusable_file_warns_and_is_kept() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("tuning.json");
    let warning = || session(options().tuning(Tuning::open(&path))).tuning_warning().unwrap();
    assert!(warning().contains("cannot be read"));
    let (good, mut copy) = (local_fixture(&path), path.clone());
    for (text, problem) in [
        (good[..good.len() / 2].to_owned(), "is damaged"),
        (r#"{"format": "axlane-tuning", "version": 3, "records": 7}"#.into(), "has version 3"),
        (good.replace("axlane-tuning", "other"), "has the format \"other\""),
        (good.replace("winograd23", "depthwise"), "record 0: depthwise cannot compute"),
        (good.replace("\"on\"", "\"off\""), "record 0: winograd23 cannot compute"),
        (good.replace("\"pixels\": 5", "\"pixels\": 0"), "record 0: its blocks are empty"),
    ] {
        fs::write(&path, &text).unwrap();
        assert!(warning().contains(problem), "{}", warning());
        assert_eq!(layers(&session(options().tuning(Tuning::open(&path))))[0].chosen_by, ChosenBy::Default);
        assert!(Tuning::default().save(&path).unwrap().unwrap().contains(problem));
        copy.as_mut_os_string().push(".bak");
        assert_eq!(fs::read_to_string(&copy).unwrap(), text);
    }
}

#[test]
fn tuning_adds_its_records_to_the_others() {
    let options = || options().simd(None).winograd(false).pin("last", Choice::default());
    let (outcomes, tuning) = tune(&session(options()), Duration::MAX);
    let [outcome] = &outcomes[..] else { panic!("{outcomes:?}") };
    assert_eq!(outcome.nodes, ["first", "second"]);
    assert!(outcome.tried > 2 && outcome.rejected.is_empty() && outcome.default_time.is_some());

    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, FIXTURE).unwrap();
    assert_eq!([tuning.save(&file).unwrap(), tuning.save(&file).unwrap()], [None, None]);
    let [saved, fixture] =
        [&fs::read_to_string(&file).unwrap(), FIXTURE].map(|text| text.parse::<serde_json::Value>().unwrap());
    assert_eq!(saved["records"].as_array().unwrap().len(), 2);
    assert_eq!(saved["records"][0], fixture["records"][0]);

    let tuned = session(options().tuning(Tuning::open(&file)));
    let first = &layers(&tuned)[0];
    assert_eq!(tuned.tuning_warning(), None);
    assert_eq!(Choice::new(first.algorithm, first.tiling), outcome.winner.map_or(outcome.default, |winner| winner.0));
    assert!(!first.algorithm.is_winograd());
    assert_computes_the_model(&tuned);
}

#[test]
fn no_budget_makes_no_records() {
    let (outcomes, tuning) = tune(&session(options()), Duration::ZERO);
    assert!(outcomes.len() == 2 && outcomes.iter().all(|outcome| outcome.tried == 0 && outcome.default_time.is_none()));
    assert!(session(options().tuning(tuning)).tuning_warning().is_some());
}

/// The layer "first", on bytes.
fn quantized(options: Options) -> Session {
    let mut asm = Assembler::new();
    let coding = [asm.scalar(DType::F32, 0.01).unwrap(), asm.scalar(DType::I8, 0.0).unwrap()];
    let floats = [asm.input("x", Type::new(DType::F32, [1usize, 16, 8, 8])), asm.literal(tensor(&[16, 16, 3, 3], 0))];
    let operands = floats.map(|x| {
        let codes = asm.apply(Op::Quantize, &[x.unwrap(), coding[0], coding[1]]).unwrap();
        asm.apply(Op::Dequantize, &[codes, coding[0], coding[1]]).unwrap()
    });
    asm.set_origin(Some(Arc::new(Origin { name: "first".into(), ..Origin::default() })));
    let window = Window { padding: [1.into(), 1.into()], ..Window::new(3) };
    asm.apply(Op::Conv { windows: vec![window; 2], groups: 1 }, &operands).and_then(|y| asm.output("y", y)).unwrap();
    Session::new(asm.finish(), options).unwrap()
}

#[test]
fn a_layer_of_bytes_is_tuned_and_follows_a_version_2_record_or_a_pin() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let cpu = local_fixture(file.path()).lines().find(|line| line.contains("\"cpu\"")).unwrap().to_owned();
    let cpu = cpu.split('"').nth(5).unwrap();
    fs::write(&file, include_str!("tuning_v2.json").replace("another processor", cpu)).unwrap();
    let recorded = || options().tuning(Tuning::open(&file));
    let expected = run(&quantized(options())).unwrap();
    for (options, kernel) in
        [(recorded(), "direct"), (recorded().pin("first", Choice::new(Algorithm::Winograd23, None)), "winograd23")]
    {
        let session = quantized(options);
        session.record_kernels(true);
        assert_eq!((run(&session).unwrap(), session.tuning_warning()), (expected.clone(), None));
        assert!(session.used_kernel_names().contains(&format!("axlane::conv_{kernel}_u8i8_scalar")));
    }
    assert!(layers(&session(recorded())).iter().all(|layer| layer.chosen_by == ChosenBy::Default));

    let (outcomes, tuning) = tune(&quantized(options()), Duration::from_secs(60));
    assert!(matches!(&outcomes[..], [only] if only.tried == 2 && only.rejected.is_empty() && only.nodes == ["first"]));
    let saved = tempfile::tempdir().unwrap();
    tuning.save(saved.path().join("tuning.json")).unwrap();
    assert_eq!(quantized(options().tuning(Tuning::open(saved.path().join("tuning.json")))).tuning_warning(), None);
}
