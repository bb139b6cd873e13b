//! sentence-transformers' dense layers, which follow the pooling.

use axlane_ir::{Builder, DType, UnaryFn};
use axlane_runtime::{Options, Session};
use axlane_tensor::{TensorView, safetensors};

use super::TextError;
use super::files::Files;
use crate::config::ConfigError;

type Failure = Box<dyn std::error::Error>;

#[derive(Debug)]
pub(super) struct Dense(Session);

impl Dense {
    pub(super) fn load(files: &Files<'_>, folder: &str) -> Result<Self, ConfigError> {
        let config = files.get(&format!("{folder}/config.json"))?;
        let activation =
            config.read("activation_function", "Identity, Tanh, ReLU, GELU or Sigmoid", |name| {
                match name.as_str()?.rsplit('.').next()? {
                    "Identity" => Some(None),
                    "Tanh" => Some(Some(UnaryFn::Tanh)),
                    "ReLU" => Some(Some(UnaryFn::Relu)),
                    "GELU" => Some(Some(UnaryFn::Gelu)),
                    "Sigmoid" => Some(Some(UnaryFn::Sigmoid)),
                    _ => None,
                }
            })?;
        let is_usual =
            |key: &&str| config.get(key).is_none_or(|value| *value == false || value == "sentence_embedding");
        if let Some(key) = ["use_residual", "module_input_name", "module_output_name"].iter().find(|key| !is_usual(key))
        {
            return Err(config.invalid(format!("`{key}` is not supported; choose a pooling to leave the layer out")));
        }
        let name = format!("{folder}/model.safetensors");
        let path = files.find(&name)?.filter(|_| config.exists());
        let path =
            path.ok_or_else(|| files.modules.invalid(format!("the model lacks {name} or the config.json beside it")))?;
        let has_bias = config.flag("bias")? != Some(false);
        let session = || -> Result<Session, Failure> {
            let (b, file) = (Builder::new(), safetensors::File::open(&path)?);
            let weight = |name: &str, axes: &[&str]| -> Result<_, Failure> {
                Ok(b.cast(b.bank(name, axes, file.tensor(name)?)?, DType::F32)?)
            };
            let matrix = weight("linear.weight", &["out", "in"])?;
            let mut y = b.contract(b.input("pooled", &format!("f32[in={}]", b.size(matrix, "in")?))?, matrix, "in")?;
            if has_bias {
                y = b.add(y, weight("linear.bias", &["out"])?)?;
            }
            b.output("y", activation.unwrap_or(Some(UnaryFn::Tanh)).map_or(Ok(y), |function| b.map(function, y))?)?;
            Ok(Session::new(b.finish(), Options::default().threads(1))?)
        };
        session().map(Self).map_err(|cause| ConfigError::invalid(&path, cause.to_string()))
    }

    pub(super) fn apply(&self, vector: &[f32]) -> Result<Vec<f32>, TextError> {
        let run = || -> Result<_, Failure> {
            Ok(self.0.run(&[("pooled", TensorView::from_slice(&[vector.len()], vector)?)])?[0].as_slice()?.to_vec())
        };
        run().map_err(|cause| TextError::Model(format!("its dense layer does not fit: {cause}")))
    }
}
