//! The work that a case stands for: its program and its inputs.

mod check;
pub(crate) mod decode;
pub(crate) mod finetune;
mod mlp;
mod networks;

use std::path::{Path, PathBuf};

use axlane::{
    DType, Program, Tensor, TensorView,
    ir::{self, Assembler, Contraction, Dim, Op, Type, UnaryFn, Value, Window},
};
use serde::{Deserialize, Serialize};

use crate::Result;

pub(crate) type Inputs = Vec<(String, Tensor)>;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub(crate) enum Workload {
    Abs {
        size: usize,
    },
    /// Two operands, both of them inputs, and the labels of their axes and of the result's.
    Einsum {
        labels: [String; 3],
        shapes: [Vec<usize>; 2],
    },
    /// The banks are passed with each call.
    Lora {
        rows: usize,
        width: usize,
        rank: usize,
    },
    /// The loss and gradient of a classifier whose layers have these widths.
    Mlp {
        batch: usize,
        widths: Vec<usize>,
    },
    Conv(Layer),
    /// A folder in the ONNX backend-test layout.
    Model {
        folder: PathBuf,
        quantized: bool,
    },
    /// One call of a BERT model at each length. The time is that of them all.
    Lengths {
        folder: PathBuf,
        lengths: Vec<usize>,
    },
    /// Greedy tokens after a prompt. The time is that of one, or with none, of one of the prompt's.
    Decode {
        model: String,
        prompt: Vec<u32>,
        /// The first tokens of the prompt, which do not count where a prompt is timed.
        untimed: usize,
        tokens: usize,
    },
    Finetune(finetune::Lesson),
    /// A step of AdamW on all the weights of a network, which only Python runs.
    Train {
        network: String,
        batch: usize,
        length: Option<usize>,
    },
    SmallConvnet,
    SmallEncoder,
}

/// A convolution of one square NCHW image with stored weights.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Layer {
    pub(crate) side: usize,
    pub(crate) channels: usize,
    pub(crate) filters: usize,
    pub(crate) kernel: usize,
    pub(crate) stride: usize,
    pub(crate) pad: usize,
    pub(crate) groups: usize,
}

impl Layer {
    pub(crate) fn new([side, channels, filters, kernel, stride, pad, groups]: [usize; 7]) -> Self {
        Self { side, channels, filters, kernel, stride, pad, groups }
    }

    fn weights(self) -> Result<Tensor> {
        let shape = [self.filters, self.channels / self.groups, self.kernel, self.kernel];
        noise(&shape, 7, 2.0 / (shape[1..].iter().product::<usize>() as f32).sqrt())
    }

    fn apply(self, asm: &mut Assembler, name: &str, x: Value) -> Result<Value> {
        let mut window = Window::new(self.kernel);
        (window.stride, window.padding) = (self.stride, [self.pad.into(), self.pad.into()]);
        let weights = asm.bank(name, self.weights()?.into())?;
        Ok(asm.apply(Op::Conv { windows: vec![window; 2], groups: self.groups }, &[x, weights])?)
    }
}

/// Where a program comes from. Reading a file counts as set-up time, and making up weights does not.
pub(crate) enum Source {
    File(PathBuf),
    Built(Box<Program>),
}

impl Source {
    pub(crate) fn load(self) -> Result<Program> {
        Ok(match self {
            Self::File(path) => axlane::load(path)?,
            Self::Built(program) => *program,
        })
    }
}

impl Workload {
    pub(crate) fn prepare(&self) -> Result<(Source, Inputs)> {
        let (program, inputs): (_, Vec<(&str, Vec<usize>)>) = match self {
            Self::Model { folder, .. } | Self::Lengths { folder, .. } => {
                return Ok((Source::File(folder.join("model.onnx")), stored_tensors(folder, "input")?));
            }
            Self::Decode { .. } | Self::Finetune(_) | Self::Train { .. } => {
                return Err("this work is more than one run of a program".into());
            }
            Self::Mlp { batch, widths } => {
                return mlp::gradient(*batch, widths).map(|(program, inputs)| (Source::Built(program.into()), inputs));
            }
            Self::Abs { size } => {
                let abs = function(vec![Dim::symbol("N")], |asm, x| Ok(asm.unary(UnaryFn::Abs, x)?))?;
                (abs, vec![("x", vec![*size])])
            }
            Self::Einsum { labels: [lhs, rhs, out], shapes } => {
                let product = function(dims(&shapes[0]), |asm, x| {
                    let w = asm.input("w", Type::new(DType::F32, dims(&shapes[1])))?;
                    Ok(asm.apply(Op::Contract(Contraction::new(lhs, rhs, out)), &[x, w])?)
                })?;
                (product, vec![("x", shapes[0].clone()), ("w", shapes[1].clone())])
            }
            &Self::Lora { rows, width, rank } => {
                let activations = ["x", "base"].map(|name| (name, vec![1, rows, width]));
                let rest = [("lora.gain", vec![]), ("lora.A", vec![rank, width]), ("lora.B", vec![width, rank])];
                (ir::lora(width, width, rank)?, activations.into_iter().chain(rest).collect())
            }
            Self::Conv(layer) => {
                let shape = vec![1, layer.channels, layer.side, layer.side];
                (function(dims(&shape), |asm, x| layer.apply(asm, "w", x))?, vec![("x", shape)])
            }
            Self::SmallConvnet => (networks::convnet()?, vec![("x", networks::IMAGE.to_vec())]),
            Self::SmallEncoder => (networks::encoder()?, vec![("x", networks::TOKENS.to_vec())]),
        };
        let fill = |((name, shape), seed): ((&str, Vec<usize>), u32)| Ok((name.to_owned(), noise(&shape, seed, 1.0)?));
        Ok((Source::Built(program.into()), inputs.into_iter().zip(1..).map(fill).collect::<Result<_>>()?))
    }
}

fn dims(shape: &[usize]) -> Vec<Dim> {
    shape.iter().map(|&size| size.into()).collect()
}

/// The program `y = body(x)`.
fn function(shape: Vec<Dim>, body: impl FnOnce(&mut Assembler, Value) -> Result<Value>) -> Result<Program> {
    let mut asm = Assembler::new();
    let x = asm.input("x", Type::new(DType::F32, shape))?;
    let y = body(&mut asm, x)?;
    asm.output("y", y)?;
    Ok(asm.finish())
}

/// Repeatable values between `-scale` and `scale`.
fn noise(shape: &[usize], seed: u32, scale: f32) -> Result<Tensor> {
    let mut tensor = Tensor::zeros(DType::F32, shape)?;
    let mut state = seed.wrapping_mul(0x9e37_79b9) | 1;
    for value in tensor.as_mut_slice::<f32>()? {
        state = state.wrapping_mul(747_796_405).wrapping_add(2_891_336_453);
        *value = state.cast_signed() as f32 * (scale / i32::MAX as f32);
    }
    Ok(tensor)
}

fn stored_tensors(folder: &Path, kind: &str) -> Result<Inputs> {
    let files = (0..).map(|index| folder.join(format!("test_data_set_0/{kind}_{index}.pb")));
    files.take_while(|file| file.exists()).map(|file| Ok(axlane::onnx::read_tensor(&file)?)).collect()
}

/// A BERT model's inputs for one text of this length.
pub(crate) fn token_inputs(length: usize) -> Result<Inputs> {
    let ids = (0..length as i64).map(|position| 1000 + position * 7919 % 19000).collect();
    [("input_ids", ids), ("attention_mask", vec![1; length]), ("token_type_ids", vec![0i64; length])]
        .into_iter()
        .map(|(name, values)| Ok((name.to_owned(), Tensor::from_slice(&[1, length], &values)?)))
        .collect()
}

pub(crate) fn views(inputs: &Inputs) -> Vec<(&str, TensorView<'_>)> {
    inputs.iter().map(|(name, tensor)| (name.as_str(), tensor.view())).collect()
}
