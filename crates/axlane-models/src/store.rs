//! A checkpoint's tensors as they are stored, under whatever names.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Component, Path, PathBuf},
};

use axlane_ir::random_word;
use axlane_tensor::{Constant, DType, Tensor, safetensors};

use crate::{
    Fields, Files,
    error::{Error, Result},
};

pub(crate) const SINGLE: &str = "model.safetensors";
pub(crate) const INDEX: &str = "model.safetensors.index.json";

/// Tensors by name.
pub(crate) type Weights = BTreeMap<String, Constant>;

/// The file that lists the tensors, and the tensors.
pub(crate) fn read(files: &Files<'_>) -> Result<(PathBuf, Weights)> {
    let ((listing, shards), mut stored) = (locate(files)?, Weights::new());
    for shard in &shards {
        let file = safetensors::File::open(shard)?;
        file.hold(axlane_files::protect(shard));
        for name in file.names() {
            // The first BERT checkpoints kept TensorFlow's names.
            let usual = name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias");
            if stored.insert(usual, file.tensor(&name)?).is_some() {
                return Err(Error::file(shard, format!("holds {name:?}, and so does another shard")));
            }
        }
    }
    Ok((listing, stored))
}

fn locate(files: &Files<'_>) -> Result<(PathBuf, Vec<PathBuf>)> {
    if let Some(single) = files.find(SINGLE)? {
        return Ok((single.clone(), vec![single]));
    }
    let path = files.find(INDEX)?.ok_or_else(|| files.lacks(&format!("{SINGLE} or {INDEX}")))?;
    let index = Fields::read(&path)?;
    let places: Option<BTreeMap<String, String>> = index.get("weight_map", "a file name for each tensor")?;
    let places = places.ok_or_else(|| index.refuse("weight_map", "expected a file name for each tensor"))?;
    let shard = |name: String| {
        let is_inside = Path::new(&name).components().all(|part| matches!(part, Component::Normal(_)));
        if !is_inside || name.contains(char::is_control) {
            return Err(Error::file(&path, format!("{name:?} is not a file name inside the model's folder")));
        }
        files.require(&name)
    };
    let shards = BTreeSet::from_iter(places.into_values()).into_iter().map(shard).collect::<Result<_>>()?;
    Ok((path, shards))
}

/// The first values of a new head's weight: as in transformers, a matrix has a standard deviation of 0.02.
pub(crate) fn fresh(name: &str, shape: &[usize], seed: u64) -> Result<Constant> {
    let (mut tensor, start) =
        (Tensor::zeros(DType::F32, shape)?, name.bytes().fold(seed, |x, y| random_word(x, y.into())));
    for (value, position) in tensor.as_mut_slice::<f32>()?.iter_mut().zip(1..) {
        *value = match shape.len() {
            1 => f32::from(u8::from(!name.ends_with("bias"))),
            _ => (random_word(start, position) as i64 as f32 / i64::MAX as f32) * 0.02 * 3f32.sqrt(),
        };
    }
    Ok(tensor.into())
}

/// `offset` more than each value, in `f32`.
pub(crate) fn shifted(tensor: &Constant, offset: f64) -> Result<Constant> {
    let values = Vec::from_iter(tensor.to_tensor()?.view().to_f64_vec().into_iter().map(|value| value + offset));
    Ok(Tensor::from_f64(DType::F32, tensor.shape(), &values)?.into())
}
