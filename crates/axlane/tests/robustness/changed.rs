//! A session outlasts whatever is done to the files of its model.

use std::{
    fs::{self, File},
    io::Write,
    path::Path,
    sync::Arc,
};

use axlane::{
    DType, Options, Program, Session, Tensor,
    ir::{Assembler, BinaryFn, Op, Window},
    onnx::{self, SaveOptions},
};

/// With 16 values each, enough for the file to be mapped.
const ROWS: usize = 1 << 18;

fn pattern(shape: &[usize]) -> Tensor {
    let period: Vec<_> = (0..101).map(|i| (i * i % 101) as f32 / 101.0 - 0.4).collect();
    let count = shape.iter().product();
    Tensor::from_slice(shape, &period.repeat(count / 101 + 1)[..count]).unwrap()
}

/// Rows of a table and a convolution, whose filters are packed anew for a larger picture. Only `scaled` needs `factors`.
fn program() -> Program {
    let mut asm = Assembler::new();
    let ids = asm.input("ids", "i64[n]".parse().unwrap()).unwrap();
    let picture = asm.input("picture", "f32[1, 16, side, side]".parse().unwrap()).unwrap();
    let [table, filters, factors] = [("table", &[ROWS, 16][..]), ("filters", &[16, 16, 3, 3]), ("factors", &[16])]
        .map(|(name, shape)| asm.bank(name, pattern(shape).into()).unwrap());
    let rows = asm.apply(Op::Gather(0), &[table, ids]).unwrap();
    let maps = asm.apply(Op::Conv { windows: vec![Window::new(3); 2], groups: 1 }, &[picture, filters]).unwrap();
    let scaled = asm.binary(BinaryFn::Mul, rows, factors).unwrap();
    for (name, value) in [("rows", rows), ("maps", maps), ("scaled", scaled)] {
        asm.output(name, value).unwrap();
    }
    asm.finish()
}

fn run(session: &Session, outputs: &[&str], ids: &[i64], side: usize) -> Vec<Tensor> {
    let (ids, picture) = (Tensor::from_i64(DType::I64, &[ids.len()], ids).unwrap(), pattern(&[1, 16, side, side]));
    session.run_for(outputs, &[("ids", ids.view()), ("picture", picture.view())]).unwrap()
}

fn first(session: &Session) -> Vec<Tensor> {
    run(session, &["rows", "maps"], &[0], 3)
}

/// With rows, shapes and outputs that the first run had no use for.
fn later(session: &Session) -> [Vec<Tensor>; 2] {
    [run(session, &["rows", "maps"], &[ROWS as i64 - 1, 77_777], 26), run(session, &["scaled"], &[123_456], 3)]
}

fn overwrite_keeping_the_time(path: &Path) {
    let mut file = File::options().write(true).open(path).unwrap();
    let old = file.metadata().unwrap();
    file.write_all(&vec![0x3f; old.len() as usize]).and(file.set_modified(old.modified().unwrap())).unwrap();
}

#[test]
fn a_session_keeps_its_results_warm_or_not() {
    let (program, options) = (Arc::new(program()), || Options::default().threads(1));
    let in_memory = Session::new(program.clone(), options()).unwrap();
    let expected = (first(&in_memory), later(&in_memory));

    let mut external = SaveOptions::default();
    external.external_data = true;
    let saves: [&dyn Fn(&Path); 3] = [
        &|path| program.save(path).unwrap(),
        &|path| onnx::save(&program, path, &SaveOptions::default()).unwrap(),
        &|path| onnx::save(&program, path, &external).unwrap(),
    ];
    let changes: [fn(&Path); 4] = [
        overwrite_keeping_the_time,
        |path| fs::write(path, "").unwrap(),
        |path| File::open(path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap(),
        |path| fs::remove_file(path).unwrap(),
    ];
    for (format, save) in saves.iter().enumerate() {
        for (kind, change) in changes.iter().enumerate() {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("model");
            save(&path);
            let [warm, cold] = [(); 2].map(|()| axlane::open(&path, options()).unwrap());
            assert!(warm.program().bindings().iter().any(|x| x.stored().is_some_and(|x| x.bytes().is_mapped())));
            first(&warm);
            folder.path().read_dir().unwrap().for_each(|file| change(&file.unwrap().path()));
            for session in [warm, cold] {
                assert!((first(&session), later(&session)) == expected, "format {format}, change {kind}");
            }
        }
    }
}
