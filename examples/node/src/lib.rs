//! One ONNX model in a WebAssembly module. `axlane.mjs` is the other half.
//!
//! A call reads its argument from one buffer, and leaves its answer there as text. It gives null if that is an error.

use std::{cell::RefCell, error::Error, ptr};

use axlane_onnx::ir::Type;
use axlane_runtime::Session;
use axlane_tensor::Tensor;

#[derive(Default)]
struct State {
    buffer: Vec<u8>,
    session: Option<Session>,
    inputs: Vec<(String, Tensor)>,
    outputs: Vec<(String, Tensor)>,
}

thread_local! {
    static STATE: RefCell<State> = RefCell::default();
}

/// A text, and the address of a tensor's bytes if there is one.
type Answer = Result<(String, Option<*const u8>), Box<dyn Error>>;

fn call(work: impl FnOnce(&mut State, Vec<u8>) -> Answer) -> *const u8 {
    STATE.with_borrow_mut(|state| {
        let argument = std::mem::take(&mut state.buffer);
        let (text, address) = work(state, argument).unwrap_or_else(|error| (error.to_string(), Some(ptr::null())));
        state.buffer = text.into();
        address.unwrap_or(ptr::dangling())
    })
}

/// Gives the buffer this length, and gives its address.
#[unsafe(no_mangle)]
pub extern "C" fn buffer(length: usize) -> *mut u8 {
    STATE.with_borrow_mut(|state| {
        state.buffer.resize(length, 0);
        state.buffer.as_mut_ptr()
    })
}

/// The buffer's length.
#[unsafe(no_mangle)]
pub extern "C" fn length() -> usize {
    STATE.with_borrow(|state| state.buffer.len())
}

/// Takes a model's bytes.
#[unsafe(no_mangle)]
pub extern "C" fn load() -> *const u8 {
    call(|state, model| {
        let program = axlane_onnx::from_bytes(model.into(), &Default::default())?;
        let session = state.session.insert(Session::new(program, Default::default())?);
        Ok((session.simd_level().to_string(), None))
    })
}

/// Takes a type such as `f32[1, 3]`, a line break and a name. Gives the address at which to write that input.
#[unsafe(no_mangle)]
pub extern "C" fn input() -> *const u8 {
    call(|state, text| {
        let (ty, name) = str::from_utf8(&text)?.split_once('\n').ok_or("expected a type and a name")?;
        let ty: Type = ty.parse()?;
        let mut tensor = Tensor::zeros(ty.dtype, &ty.shape().ok_or("expected whole numbers as sizes")?)?;
        let (length, address) = (tensor.bytes().len(), tensor.bytes_mut().as_mut_ptr());
        state.inputs.retain(|input| input.0 != name);
        state.inputs.push((name.to_owned(), tensor));
        Ok((length.to_string(), Some(address.cast_const())))
    })
}

/// Runs on the inputs since the last run. Answers with the number of outputs.
#[unsafe(no_mangle)]
pub extern "C" fn run() -> *const u8 {
    call(|state, _| {
        let (session, inputs) =
            (state.session.as_ref().ok_or("no model is loaded")?, std::mem::take(&mut state.inputs));
        state.outputs.clear();
        let outputs = session.run(&Vec::from_iter(inputs.iter().map(|(name, tensor)| (&**name, tensor.view()))))?;
        state.outputs.extend(session.program().outputs().iter().map(|output| output.name.clone()).zip(outputs));
        Ok((state.outputs.len().to_string(), None))
    })
}

/// Gives the address of an output. Answers with its element type, its shape, its bytes and its name, each on a line.
#[unsafe(no_mangle)]
pub extern "C" fn output(index: usize) -> *const u8 {
    call(|state, _| {
        let (name, tensor) = state.outputs.get(index).ok_or("there is no such output")?;
        Ok((
            format!("{}\n{:?}\n{}\n{name}", tensor.dtype(), tensor.shape(), tensor.bytes().len()),
            Some(tensor.bytes().as_ptr()),
        ))
    })
}
