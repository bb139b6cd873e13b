//! The checks that every rule must pass.

use axlane_grad::Gradient;
use axlane_ir::{Assembler, DType, Program, Value};
use axlane_tensor::Tensor;

use crate::sketch::{Inputs, Noise, Sketch, numbers, run};

/// Checks what `build` gives, with fixed sizes and with symbolic ones.
pub(crate) fn check(build: impl Fn(&mut Sketch) -> Value) {
    check_with(false, &build);
    check_with(true, &build);
}

pub(crate) fn check_with(symbolic: bool, build: &dyn Fn(&mut Sketch) -> Value) {
    let mut sketch = Sketch::default();
    sketch.symbolic = symbolic;
    let result = build(&mut sketch);
    let (program, inputs) = sketch.giving(&[result]);
    check_program(&program, &inputs);
}

/// First and second derivatives by every `f64` input, and the Jacobian if it is small.
pub(crate) fn check_program(program: &Program, inputs: &Inputs) {
    let first = Pullback::new(program, inputs);
    first.check_differences(program, inputs);
    first.check_jacobian(program, inputs);
    let again = first.gradients_alone();
    Pullback::new(&again, &first.inputs).check_differences(&again, &first.inputs);
}

fn copy(inputs: &Inputs) -> Inputs {
    inputs.iter().map(|(name, tensor)| (name.clone(), tensor.view().to_tensor().unwrap())).collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn float_names(inputs: &Inputs) -> Vec<&str> {
    inputs.iter().filter(|(_, tensor)| tensor.dtype() == DType::F64).map(|(name, _)| name.as_str()).collect()
}

fn output_names(program: &Program) -> Vec<&str> {
    program.outputs().iter().map(|output| output.name.as_str()).collect()
}

/// The gradient for random cotangents.
struct Pullback {
    program: Program,
    /// With the cotangents last.
    inputs: Inputs,
    cotangents: Vec<Vec<f64>>,
    gradients: Vec<Tensor>,
}

impl Pullback {
    fn new(source: &Program, inputs: &Inputs) -> Self {
        let built = Gradient::new(source, &float_names(inputs)).of(&output_names(source)).cotangents().build();
        let program = built.unwrap_or_else(|error| panic!("{error}\n{source}"));
        let (mut noise, mut all, mut cotangents, expected) =
            (Noise::default(), copy(inputs), Vec::new(), run(source, inputs));
        for (name, output) in output_names(source).into_iter().zip(&expected) {
            let cotangent = noise.tensor(output.shape());
            cotangents.push(numbers(&cotangent));
            all.push((format!("{name}.cotangent"), cotangent));
        }
        let mut outputs = run(&program, &all);
        let gradients = outputs.split_off(expected.len());
        assert_eq!(outputs, expected);
        Self { program, inputs: all, cotangents, gradients }
    }

    fn gradients_alone(&self) -> Program {
        let mut asm = Assembler::new();
        let declare = |input: &axlane_ir::Binding| asm.input(&input.name, self.program.type_of(input.value).clone());
        let arguments = self.program.inputs().map(declare).collect::<Result<Vec<_>, _>>().unwrap();
        let outputs = asm.inline(&self.program, &arguments).unwrap();
        for (number, &gradient) in outputs[self.cotangents.len()..].iter().enumerate() {
            asm.output(&format!("gradient{number}"), gradient).unwrap();
        }
        asm.finish()
    }

    fn check_differences(&self, source: &Program, inputs: &Inputs) {
        let mut noise = Noise::default();
        let places = (0..inputs.len()).filter(|&place| inputs[place].1.dtype() == DType::F64);
        for (place, gradient) in places.zip(&self.gradients) {
            let (name, point) = &inputs[place];
            assert_eq!(gradient.shape(), point.shape(), "{name}");
            let direction: Vec<_> = numbers(point).iter().map(|_| noise.next() + noise.next()).collect();
            let loss = |step: f64| {
                let moved: Vec<_> = numbers(point).iter().zip(&direction).map(|(x, dx)| x + step * dx).collect();
                let mut inputs = copy(inputs);
                inputs[place].1 = Tensor::from_f64(DType::F64, point.shape(), &moved).unwrap();
                run(source, &inputs).iter().zip(&self.cotangents).map(|(y, g)| dot(&numbers(y), g)).sum::<f64>()
            };
            let (slope, mut differences) = (dot(&numbers(gradient), &direction), Vec::new());
            // A step may cross a corner, and a shorter one then need not.
            let agrees = [1e-5, 1e-6, 1e-7, 1e-8].into_iter().any(|step| {
                let difference = (loss(step) - loss(-step)) / (2.0 * step);
                differences.push(difference);
                (difference - slope).abs() <= 2e-6 * (1.0 + slope.abs())
            });
            assert!(agrees, "by {name}: the gradient gives {slope}, differences {differences:?}\n{}", self.program);
        }
    }

    /// The cotangents times the Jacobians must be the gradients.
    fn check_jacobian(&self, source: &Program, inputs: &Inputs) {
        if self.cotangents.iter().map(Vec::len).sum::<usize>() > 40 {
            return;
        }
        let built = Gradient::new(source, &float_names(inputs)).of(&output_names(source)).jacobian().build();
        let program = built.unwrap_or_else(|error| panic!("{error}\n{source}"));
        let jacobians = run(&program, inputs).split_off(self.cotangents.len());
        for (place, gradient) in self.gradients.iter().map(numbers).enumerate() {
            let rows: Vec<_> = jacobians.iter().skip(place).step_by(self.gradients.len()).flat_map(numbers).collect();
            for (column, expected) in gradient.iter().enumerate() {
                let entries: Vec<_> = rows.iter().copied().skip(column).step_by(gradient.len()).collect();
                let found = dot(&entries, &self.cotangents.concat());
                assert!((found - expected).abs() <= 1e-9 * (1.0 + expected.abs()), "{found} for {expected}\n{program}");
            }
        }
    }
}
