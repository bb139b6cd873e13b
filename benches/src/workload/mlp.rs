//! The loss and gradient of a classifier with ReLU layers. Its weights are passed with each call, as in training.

use axlane::{
    Program, Tensor,
    ir::{Builder, Reduction, UnaryFn},
};

use super::{Inputs, noise};
use crate::Result;

pub(super) fn gradient(batch: usize, widths: &[usize]) -> Result<(Program, Inputs)> {
    let (b, classes) = (Builder::new(), widths[widths.len() - 1]);
    let labels: Vec<_> = (0..batch).map(|row| (row * 7 % classes) as i64).collect();
    let mut inputs = vec![
        ("x".to_owned(), noise(&[batch, widths[0]], 1, 1.0)?),
        ("labels".to_owned(), Tensor::from_slice(&[batch], &labels)?),
    ];
    let mut x = b.input("x", &format!("f32[B={batch}, In={}]", widths[0]))?;
    let labels = b.input("labels", &format!("i64[B={batch}]"))?;
    for (layer, pair) in (0..).zip(widths.windows(2)) {
        let mut parameter = |name: String, axes: String, shape: &[usize]| -> Result<_> {
            inputs.push((name.clone(), noise(shape, inputs.len() as u32, 2.0 / (pair[0] as f32).sqrt())?));
            Ok(b.input(&name, &format!("f32[{axes}]"))?)
        };
        let weight =
            parameter(format!("weight{layer}"), format!("Out={}, In={}", pair[1], pair[0]), &[pair[1], pair[0]])?;
        let bias = parameter(format!("bias{layer}"), format!("Out={}", pair[1]), &[pair[1]])?;
        let active = if layer == 0 { x } else { b.map(UnaryFn::Relu, x)? };
        x = b.rename(b.add(b.contract(active, weight, "In")?, bias)?, "Out", "In")?;
    }
    let picked = b.gather(b.log_softmax(x, "In")?, "In", labels)?;
    b.output("loss", b.map(UnaryFn::Neg, b.reduce(Reduction::Mean, picked, "B")?)?)?;
    let parameters: Vec<_> = inputs[2..].iter().map(|(name, _)| name.as_str()).collect();
    Ok((axlane::grad::gradient(&b.finish(), &parameters)?, inputs))
}
