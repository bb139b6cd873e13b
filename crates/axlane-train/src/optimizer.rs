//! The rules that turn a gradient into a change, by PyTorch's formulas.

use std::fmt;

use axlane_ir::DType;
use axlane_tensor::Tensor;

use crate::{Snapshot, error::Result};

/// The namespace of an optimiser's state.
pub(crate) const NAMESPACE: &str = "optimizer";

/// SGD or AdamW. It holds only settings: its state is in the store of variables, under `optimizer.`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Optimizer {
    rule: Rule,
    weight_decay: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Rule {
    Sgd { momentum: f64 },
    AdamW { betas: [f64; 2], epsilon: f64 },
}

/// What one step's changes to all variables share.
#[derive(Clone, Copy)]
pub(crate) struct Pace {
    /// Counted from 1.
    pub(crate) step: u64,
    pub(crate) rate: f64,
    /// Multiplies the gradient first.
    pub(crate) scale: f32,
}

impl Optimizer {
    /// As `torch.optim.SGD` with this momentum, which may be 0, and no weight decay.
    pub fn sgd(momentum: f64) -> Self {
        Self { rule: Rule::Sgd { momentum }, weight_decay: 0.0 }
    }

    /// As `torch.optim.AdamW` by default: betas of 0.9 and 0.999, an epsilon of 1e-8 and a weight decay of 0.01.
    pub fn adamw() -> Self {
        Self::adamw_with([0.9, 0.999], 1e-8)
    }

    /// AdamW with other betas and another epsilon.
    pub fn adamw_with(betas: [f64; 2], epsilon: f64) -> Self {
        Self { rule: Rule::AdamW { betas, epsilon }, weight_decay: 0.01 }
    }

    /// SGD adds this multiple of a variable to its gradient. AdamW shrinks the variable by it, times the rate.
    #[must_use]
    pub fn weight_decay(self, weight_decay: f64) -> Self {
        Self { weight_decay, ..self }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let within = |what: &str, value: f64, limit: f64| {
            ensure!((0.0..limit).contains(&value), "{what} must be at least 0 and below {limit}, found {value}");
            Ok(())
        };
        match self.rule {
            Rule::Sgd { momentum } => within("the momentum", momentum, 1.0)?,
            Rule::AdamW { betas, epsilon } => {
                betas.into_iter().try_for_each(|beta| within("a beta", beta, 1.0))?;
                within("epsilon", epsilon, f64::INFINITY)?;
            }
        }
        within("the weight decay", self.weight_decay, f64::INFINITY)
    }

    /// Changes the variable `name` and its state. Gives whether all of them are still finite.
    pub(crate) fn update(&self, variables: &mut Snapshot, name: &str, gradient: &Tensor, pace: Pace) -> Result<bool> {
        let kinds: &[&str] = match self.rule {
            Rule::Sgd { momentum: 0.0 } => &[],
            Rule::Sgd { .. } => &["momentum"],
            Rule::AdamW { .. } => &["first_moment", "second_moment"],
        };
        let names = kinds.iter().map(|kind| format!("{NAMESPACE}.{kind}.{name}"));
        let names: Vec<_> = [name.to_owned()].into_iter().chain(names).collect();
        let shape = gradient.shape();
        let mut tensors = Vec::new();
        for name in &names {
            let tensor =
                variables.get(name).map_or_else(|| Tensor::zeros(DType::F32, shape), |x| x.tensor.to_tensor())?;
            let (dtype, found) = (tensor.dtype(), tensor.shape());
            ensure!(dtype == DType::F32 && found == shape, "expected {name:?} as f32{shape:?}, found {dtype}{found:?}");
            tensors.push(tensor);
        }
        let mut slices = tensors.iter_mut().map(Tensor::as_mut_slice).collect::<std::result::Result<Vec<_>, _>>()?;
        let gradient = gradient.as_slice()?;
        match (self.rule, &mut slices[..]) {
            (Rule::AdamW { betas, epsilon }, [weights, first, second]) => {
                self.adamw_step([weights, first, second], gradient, betas, epsilon as f32, pace);
            }
            (Rule::Sgd { momentum }, [weights, velocity]) => {
                self.sgd_step(weights, Some((velocity, momentum as f32)), gradient, pace);
            }
            (_, slices) => self.sgd_step(slices[0], None, gradient, pace),
        }
        let finite = slices.iter().all(|values| values.iter().fold(true, |all, value| all & value.is_finite()));
        for (index, (name, tensor)) in names.iter().zip(tensors).enumerate() {
            variables.insert(name, tensor.into(), index == 0)?;
        }
        Ok(finite)
    }

    fn sgd_step(&self, weights: &mut [f32], mut momentum: Option<(&mut [f32], f32)>, gradient: &[f32], pace: Pace) {
        let (decay, rate) = (self.weight_decay as f32, pace.rate as f32);
        for (index, (weight, gradient)) in weights.iter_mut().zip(gradient).enumerate() {
            let mut direction = gradient * pace.scale + decay * *weight;
            if let Some((velocity, momentum)) = &mut momentum {
                direction += *momentum * velocity[index];
                velocity[index] = direction;
            }
            *weight -= rate * direction;
        }
    }

    fn adamw_step(&self, state: [&mut [f32]; 3], gradient: &[f32], betas: [f64; 2], epsilon: f32, pace: Pace) {
        let [first_bias, second_bias] = betas.map(|beta| 1.0 - beta.powf(pace.step as f64));
        let [shrink, stride, root_bias, first_share, second_share, second_kept] = [
            1.0 - pace.rate * self.weight_decay,
            pace.rate / first_bias,
            second_bias.sqrt(),
            1.0 - betas[0],
            1.0 - betas[1],
            betas[1],
        ]
        .map(|factor| factor as f32);
        let [weights, first, second] = state.map(|values| &mut values[..gradient.len()]);
        for index in 0..gradient.len() {
            let gradient = gradient[index] * pace.scale;
            first[index] += first_share * (gradient - first[index]);
            second[index] = second_kept * second[index] + second_share * gradient * gradient;
            let spread = second[index].sqrt() / root_bias + epsilon;
            weights[index] = weights[index] * shrink - stride * first[index] / spread;
        }
    }
}

impl fmt::Display for Optimizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.rule {
            Rule::Sgd { momentum } => write!(f, "SGD(momentum {momentum}"),
            Rule::AdamW { betas: [first, second], epsilon } => {
                write!(f, "AdamW(betas {first} {second}, epsilon {epsilon:e}")
            }
        }?;
        write!(f, ", weight decay {})", self.weight_decay)
    }
}
