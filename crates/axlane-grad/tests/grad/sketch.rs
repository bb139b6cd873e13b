//! Small `f64` programs with their inputs.

use std::ops::{Deref, DerefMut};

use axlane_ir::{Assembler, Axis, DType, Dim, Op, Program, Reduction, Type, Value};
use axlane_tensor::Tensor;

pub(crate) type Inputs = Vec<(String, Tensor)>;

/// Numbers between -1 and 1 that are the same on every run.
#[derive(Default)]
pub(crate) struct Noise(u64);

impl Noise {
    pub(crate) fn next(&mut self) -> f64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 11) as f64 / (1u64 << 52) as f64 - 1.0
    }

    pub(crate) fn tensor(&mut self, shape: &[usize]) -> Tensor {
        let values: Vec<_> = (0..shape.iter().product()).map(|_| self.next()).collect();
        Tensor::from_f64(DType::F64, shape, &values).unwrap()
    }
}

#[derive(Default)]
pub(crate) struct Sketch {
    asm: Assembler,
    inputs: Inputs,
    noise: Noise,
    /// Whether each size above 1 becomes a symbol.
    pub(crate) symbolic: bool,
}

impl Sketch {
    pub(crate) fn given(&mut self, axes: Vec<Axis>, tensor: Tensor) -> Value {
        let name = format!("x{}", self.inputs.len());
        let value = self.asm.input(&name, Type::new(tensor.dtype(), axes)).unwrap();
        self.inputs.push((name, tensor));
        value
    }

    pub(crate) fn dim(&self, size: usize) -> Dim {
        if self.symbolic && size > 1 { Dim::symbol(&format!("N{size}")) } else { size.into() }
    }

    pub(crate) fn exactly(&mut self, dtype: DType, shape: &[usize], values: &[f64]) -> Value {
        let axes = shape.iter().map(|&size| self.dim(size).into()).collect();
        self.given(axes, Tensor::from_f64(dtype, shape, values).unwrap())
    }

    pub(crate) fn between(&mut self, low: f64, high: f64, shape: &[usize]) -> Value {
        let values = (0..shape.iter().product()).map(|_| low + (high - low) * (self.noise.next() + 1.0) / 2.0);
        let values: Vec<_> = values.collect();
        self.exactly(DType::F64, shape, &values)
    }

    pub(crate) fn any(&mut self, shape: &[usize]) -> Value {
        self.between(-1.0, 1.0, shape)
    }

    pub(crate) fn op(&mut self, op: Op, operands: &[Value]) -> Value {
        self.asm.apply(op, operands).unwrap()
    }

    pub(crate) fn total(&mut self, x: Value) -> Value {
        let axes = (0..self.type_of(x).rank()).collect();
        self.op(Op::Reduce { reduction: Reduction::Sum, axes, keep: false }, &[x])
    }

    /// The program with the outputs `y0`, `y1`, ...
    pub(crate) fn giving(mut self, outputs: &[Value]) -> (Program, Inputs) {
        for (number, &output) in outputs.iter().enumerate() {
            self.asm.output(&format!("y{number}"), output).unwrap();
        }
        (self.asm.finish(), self.inputs)
    }
}

impl Deref for Sketch {
    type Target = Assembler;

    fn deref(&self) -> &Assembler {
        &self.asm
    }
}

impl DerefMut for Sketch {
    fn deref_mut(&mut self) -> &mut Assembler {
        &mut self.asm
    }
}

pub(crate) fn run(program: &Program, inputs: &Inputs) -> Vec<Tensor> {
    let views: Vec<_> = inputs.iter().map(|(name, tensor)| (name.as_str(), tensor.view())).collect();
    axlane_eval::evaluate(program, &views).unwrap_or_else(|error| panic!("{error}\n{program}"))
}

pub(crate) fn numbers(tensor: &Tensor) -> Vec<f64> {
    tensor.view().to_f64_vec()
}
