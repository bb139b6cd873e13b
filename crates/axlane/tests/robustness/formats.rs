//! What must hold for any bytes in each file format. The fuzz targets include this file, so an input that one of them
//! finds fails here in the same way.

use std::{
    cell::Cell,
    error::Error,
    fs,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use axlane::{
    DType, Options, Program, Session, Tensor,
    arti::Formula,
    ir::{Assembler, Op, Sizes, Type, Window},
    llm::{self, Message, Model},
    runtime::{RunOptions, tuning::Tuning},
    simd::Level,
    tensor::{npy, safetensors},
};

pub(crate) type Outcome<T = ()> = Result<T, Box<dyn Error>>;

/// Programs with a larger value or window are planned but not run: they may take long without being at fault.
const MOST_ELEMENTS: i64 = 1 << 14;
const MOST_CALLS: usize = 2000;

/// A few bytes of ONNX can be written out as 100,000 instructions, which take seconds to optimise.
const MOST_INSTRUCTIONS: usize = 3000;

/// A kind of file, by the name of its fuzz target.
pub(crate) struct Format {
    pub(crate) name: &'static str,
    /// Small valid files.
    pub(crate) samples: fn() -> Vec<Vec<u8>>,
    /// Reads a file and uses what it holds. Panics if something that it accepted is inconsistent.
    pub(crate) exercise: fn(&[u8]) -> Outcome,
}

pub(crate) const FORMATS: [Format; 8] = [
    Format { name: "onnx", samples: onnx_samples, exercise: onnx },
    Format { name: "program_json", samples: program_samples, exercise: program_json },
    Format { name: "arti_json", samples: || fixtures("axlane-arti/tests/cases", "json"), exercise: arti_json },
    Format { name: "gguf", samples: crate::tiny_gguf::samples, exercise: gguf },
    Format { name: "npy", samples: npy_samples, exercise: npy },
    Format { name: "pb", samples: || fixtures("axlane-onnx/tests/cases", "pb"), exercise: pb },
    Format { name: "safetensors", samples: || fixtures("axlane-arti/tests/cases", "safetensors"), exercise: tensors },
    Format { name: "tuning", samples: || vec![LOCAL_TUNING.as_bytes().to_vec()], exercise: tuning },
];

fn in_crates(path: &str) -> PathBuf {
    let mut folders = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().map(|folder| folder.join("crates"));
    folders.find(|crates| crates.is_dir()).unwrap().join(path)
}

/// The files with this extension, at any depth below a folder, in the order of their paths.
pub(crate) fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let below = |path: PathBuf| if path.is_dir() { files(&path, extension) } else { vec![path] };
    paths.into_iter().flat_map(below).filter(|path| path.extension().is_some_and(|own| own == extension)).collect()
}

fn fixtures(folder: &str, extension: &str) -> Vec<Vec<u8>> {
    files(&in_crates(folder), extension).iter().map(|path| fs::read(path).unwrap()).collect()
}

/// For the readers that take only a path.
fn with_file<T>(bytes: &[u8], read: impl FnOnce(&Path) -> T) -> T {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    read(file.path())
}

fn import(bytes: &[u8]) -> Outcome<Program> {
    Ok(axlane::onnx::from_bytes(bytes.to_vec().into(), &Default::default())?)
}

fn onnx_samples() -> Vec<Vec<u8>> {
    fixtures("axlane-onnx/tests", "onnx")
}

fn onnx(bytes: &[u8]) -> Outcome {
    run(import(bytes)?)
}

fn program_samples() -> Vec<Vec<u8>> {
    let every_operation = Program::load(in_crates("axlane-ir/tests/fixtures/version-1.json")).unwrap();
    let imported =
        onnx_samples().into_iter().filter(|model| model.len() < 1000).filter_map(|model| import(&model).ok());
    imported.chain([every_operation]).map(|program| program.to_json().unwrap().into_bytes()).collect()
}

fn program_json(bytes: &[u8]) -> Outcome {
    let program = Program::from_json(bytes)?;
    let saved = program.to_json().unwrap();
    assert!(Program::from_json(saved.as_bytes()).unwrap() == program, "saving changes the program:\n{saved}");
    run(program)
}

fn arti_json(bytes: &[u8]) -> Outcome {
    let formula = Formula::from_json(bytes)?;
    assert_eq!(Formula::from_json(formula.to_json().as_bytes()).unwrap(), formula);
    run(formula.to_program()?)
}

fn gguf(bytes: &[u8]) -> Outcome {
    let file = axlane::gguf::File::from_bytes(bytes.to_vec().into(), "model.gguf".as_ref())?;
    for (_, tensor) in file.tensors() {
        check_whole(&tensor.to_tensor()?);
    }
    let tokenizer = Model::from_gguf(&file)?.tokenizer().clone();
    tokenizer.decode(&tokenizer.encode_prompt(&[Message::new("user", "ab  aé!</s>b")])?)?;
    run(llm::gguf_program(&file)?)
}

fn npy_samples() -> Vec<Vec<u8>> {
    let layouts = [(1, "<f4", "False", "2, 3"), (2, ">i2", "True", "3, 2, 2"), (3, "|b1", "True", "24,")];
    let file = |(version, code, fortran, shape): (u8, &str, &str, &str)| {
        let header = format!("{{'descr': '{code}', 'fortran_order': {fortran}, 'shape': ({shape}), }}\n");
        let length = (header.len() as u32).to_le_bytes();
        let length = &length[..if version == 1 { 2 } else { 4 }];
        [b"\x93NUMPY", &[version, 0][..], length, header.as_bytes(), &[1; 24]].concat()
    };
    layouts.map(file).into()
}

fn npy(bytes: &[u8]) -> Outcome {
    let tensor = npy::from_bytes(bytes)?;
    assert!(tensor.bytes().len() < bytes.len());
    check_whole(&tensor);
    Ok(())
}

fn pb(bytes: &[u8]) -> Outcome {
    check_whole(&with_file(bytes, axlane::onnx::read_tensor)?.1);
    Ok(())
}

fn tensors(bytes: &[u8]) -> Outcome {
    let file = with_file(bytes, safetensors::File::open)?;
    for name in file.names() {
        check_whole(&file.tensor(&name)?.to_tensor()?);
    }
    Ok(())
}

fn check_whole(tensor: &Tensor) {
    assert_eq!(tensor.view().to_f64_vec().len(), axlane::tensor::element_count(tensor.shape()).unwrap());
}

/// The convolution that the tuning fixture has a record for.
fn tuned_layer(tuning: Option<Tuning>) -> Session {
    let mut asm = Assembler::new();
    let x = asm.input("x", Type::fixed(DType::F32, &[1, 16, 8, 8])).unwrap();
    let filters = asm.literal(filled(DType::F32, &[16, 16, 3, 3]).unwrap()).unwrap();
    let window = Window { padding: [1.into(), 1.into()], ..Window::new(3) };
    let y = asm.apply(Op::Conv { windows: vec![window; 2], groups: 1 }, &[x, filters]).unwrap();
    asm.output("y", y).unwrap();
    Session::new(asm.finish(), Options::default().threads(1).simd(Level::Scalar).tuning(tuning)).unwrap()
}

/// The tuning fixture as if this processor had made it. The warning about the original names the processor.
static LOCAL_TUNING: LazyLock<String> = LazyLock::new(|| {
    let path = in_crates("axlane-runtime/tests/tuning/tuning_v1.json");
    let warning = tuned_layer(Some(Tuning::open(&path))).tuning_warning().unwrap();
    let processor = warning.split_once("has no records for ").unwrap().1.split_once(" with simd").unwrap().0;
    fs::read_to_string(path).unwrap().replace("\"another processor\"", processor)
});

fn tuning(bytes: &[u8]) -> Outcome {
    fn result(session: &Session) -> Vec<f64> {
        let x = filled(DType::F32, &[1, 16, 8, 8]).unwrap();
        session.run(&[("x", x.view())]).expect("no tuning file makes a run fail")[0].view().to_f64_vec()
    }
    static UNTUNED: LazyLock<Vec<f64>> = LazyLock::new(|| result(&tuned_layer(None)));

    let session = tuned_layer(Some(with_file(bytes, |path| Tuning::open(path))));
    if let Some(warning) = session.tuning_warning() {
        return Err(warning.into());
    }
    assert!(result(&session).iter().zip(&*UNTUNED).all(|(tuned, untuned)| (tuned - untuned).abs() < 0.1));
    Ok(())
}

/// Small positive numbers, which also suit indices and sizes.
fn filled(dtype: DType, shape: &[usize]) -> Outcome<Tensor> {
    let count = axlane::tensor::element_count(shape)?;
    Ok(Tensor::from_i64(dtype, shape, &(0..count).map(|index| [1, 2, 1][index % 3]).collect::<Vec<_>>())?)
}

fn is_small(program: &Program, sizes: &Sizes) -> bool {
    // A size that depends on data is left to the session's limits.
    let size = |dim| sizes.evaluate(dim).map_or(1, |size| size.max(1));
    let bindings = program.bindings().iter().map(|binding| binding.value);
    let mut values = bindings.chain(program.instructions().iter().flat_map(|step| step.results.iter().copied()));
    values.all(|value| program.type_of(value).sizes().map(size).fold(1, i64::saturating_mul) <= MOST_ELEMENTS)
        && program.instructions().iter().all(|step| match &step.op {
            Op::Pool { windows, .. } => windows.iter().map(|own| size(&own.size)).fold(1, i64::saturating_mul) < 256,
            op => op.bodies().iter().all(|body| is_small(body, sizes)),
        })
}

/// Runs a program on generated inputs. Each output must have the type that the program gives it.
fn run(program: Program) -> Outcome {
    if program.instructions().len() > MOST_INSTRUCTIONS {
        return Ok(());
    }
    let mut sizes = Sizes::default();
    for size in program.inputs().flat_map(|input| program.type_of(input.value).sizes()) {
        size.for_each_symbol(&mut |symbol| sizes.set(symbol.clone(), 4));
    }
    let is_small = is_small(&program, &sizes);
    let memory_limit = if is_small { 1 << 20 } else { 1 << 36 };
    let session = Session::new(program, Options::default().threads(1).memory_limit(memory_limit))?;
    session.optimized_program()?;

    let program = session.program();
    let mut inputs = Vec::new();
    for input in program.inputs() {
        let ty = program.type_of(input.value);
        let shape = ty.sizes().map(|size| Ok(sizes.evaluate(size)?.try_into()?)).collect::<Outcome<Vec<_>>>()?;
        if axlane::tensor::element_count(&shape)? as i64 > MOST_ELEMENTS {
            return Ok(());
        }
        inputs.push((input.name.as_str(), filled(ty.dtype, &shape)?));
    }

    // Also ends a loop that would go on for ever.
    let calls = Cell::new(0);
    let is_cancelled = || !is_small || calls.replace(calls.get() + 1) > MOST_CALLS;
    let inputs: Vec<_> = inputs.iter().map(|(name, tensor)| (*name, tensor.view())).collect();
    let results = session.run_with(&RunOptions::default().cancel_when(&is_cancelled), &inputs, &mut [])?;
    assert_eq!(results.len(), program.outputs().len());
    for (output, result) in program.outputs().iter().zip(results) {
        let (ty, shape) = (program.type_of(output.value), result.shape());
        let fits = |(size, &found)| sizes.evaluate(size).ok().is_none_or(|size| size == found as i64);
        let is_alike = ty.dtype == result.dtype() && ty.rank() == shape.len() && ty.sizes().zip(shape).all(fits);
        assert!(is_alike, "{:?} is {ty}, but has {}{shape:?}:\n{program}", output.name, result.dtype());
    }
    Ok(())
}
