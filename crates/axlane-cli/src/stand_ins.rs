//! Plausible inputs, for timing a model without data.

use std::collections::BTreeSet;

use axlane::{
    DType, Program, Tensor,
    ir::{Sizes, Symbol, Type},
    tensor::{Element, byte_count, with_element},
};

use crate::{Result, inputs::Inputs};

/// Token ids stay below this, which even a vocabulary of bytes exceeds.
const VOCABULARY: f64 = 100.0;

/// A model may declare any size, and the system would grant more memory than it can fill.
const MOST_BYTES: u64 = 2 << 30;

/// Tensors for the inputs that `given` lacks, the same on every call.
pub(crate) fn missing_inputs(program: &Program, given: &Inputs, dims: &[(String, u32)]) -> Result<Inputs> {
    let sizes = choose_sizes(program, given, dims)?;
    let mut generated = Inputs::default();
    for input in program.inputs().filter(|input| given.get(&input.name).is_none()) {
        let ty = program.type_of(input.value);
        let shape = ty.sizes().map(|size| Ok(usize::try_from(sizes.evaluate(size)?)?)).collect::<Result<Vec<_>>>();
        let tensor = shape.and_then(|shape| fill(&input.name.to_lowercase(), ty.dtype, &shape));
        let tensor = tensor.map_err(|error| format!("cannot generate input {:?}: {error}", input.name))?;
        generated.0.push((input.name.clone(), tensor));
    }
    Ok(generated)
}

fn choose_sizes(program: &Program, given: &Inputs, dims: &[(String, u32)]) -> Result<Sizes> {
    let mut sizes = Sizes::default();
    let mut open: Vec<(Symbol, i64)> = Vec::new();
    for input in program.inputs() {
        let ty = program.type_of(input.value);
        for (axis, size) in ty.sizes().enumerate() {
            size.for_each_symbol(&mut |symbol| open.push((symbol.clone(), usual_size(symbol.name(), ty, axis))));
            let found = given.get(&input.name).and_then(|tensor| tensor.shape().get(axis));
            if let Some((symbol, &found)) = size.as_symbol().zip(found) {
                sizes.set(symbol.clone(), found as i64);
            }
        }
    }
    for (name, size) in dims {
        let Some((symbol, _)) = open.iter().find(|(symbol, _)| symbol.name() == name) else {
            let names: BTreeSet<_> = open.iter().map(|(symbol, _)| symbol.name()).collect();
            bail!("the model has no open size named {name:?}; it has {:?}", Vec::from_iter(names));
        };
        match sizes.get(symbol) {
            Some(known) if known != i64::from(*size) => bail!("the size {name:?} is already {known}, not {size}"),
            _ => sizes.set(symbol.clone(), (*size).into()),
        }
    }
    for (symbol, usual) in open {
        if sizes.get(&symbol).is_none() {
            sizes.set(symbol, usual);
        }
    }
    Ok(sizes)
}

fn usual_size(name: &str, ty: &Type, axis: usize) -> i64 {
    let (name, is_picture) = (name.to_lowercase(), ty.rank() == 4);
    match axis {
        _ if name.contains("batch") => 1,
        0 if ty.rank() > 1 => 1,
        _ if name.contains("seq") || name.contains("length") => 64,
        _ if is_picture && name.contains("channel") => 3,
        1 if is_picture && !ty.size(3).is(3) => 3,
        _ if is_picture => 224,
        _ => 64,
    }
}

fn fill(name: &str, dtype: DType, shape: &[usize]) -> Result<Tensor> {
    let row = shape.last().copied().unwrap_or(1);
    let value: &dyn Fn(usize) -> f64 = match dtype {
        _ if name.contains("mask") => &|_| 1.0,
        _ if dtype.is_float() => &|index| 2.0 * uniform(index) - 1.0,
        DType::U8 | DType::I8 => &|index| 128.0 * uniform(index),
        _ if name.contains("position") => &|index| (index % row) as f64,
        _ if name.contains("type") || name.contains("segment") => &|_| 0.0,
        _ if name.contains("ids") || name.contains("token") => &|index| VOCABULARY * uniform(index),
        _ => &|_| 1.0,
    };
    if byte_count(dtype, shape)? as u64 > MOST_BYTES {
        bail!("{dtype}{shape:?} is more than 2 GiB; give it as a file, or choose smaller sizes with --dim");
    }
    let mut tensor = Tensor::zeros(dtype, shape)?;
    with_element!(dtype, T => {
        for (index, element) in tensor.as_mut_slice::<T>()?.iter_mut().enumerate() {
            *element = <T as Element>::from_f64(value(index));
        }
    });
    Ok(tensor)
}

/// A scrambled number from 0 up to 1.
fn uniform(index: usize) -> f64 {
    (axlane::ir::random_word(0, index as u64 + 1) >> 11) as f64 / (1u64 << 53) as f64
}
