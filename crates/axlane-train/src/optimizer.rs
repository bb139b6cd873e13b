//! The rules that turn a gradient into a change, by PyTorch's formulas.

use std::fmt;

use axlane_elementwise::Descent;
use axlane_ir::{Constant, DType};
use axlane_runtime::Session;
use axlane_tensor::{Arena, Tensor};

use crate::{Snapshot, error::Result};

/// The namespace of an optimiser's state.
const NAMESPACE: &str = "optimizer";
pub(crate) const STEPS: &str = "optimizer.steps";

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
pub(crate) struct Pace<'a> {
    /// Counted from 1.
    pub(crate) step: u64,
    pub(crate) rate: f64,
    /// Multiplies the gradient first.
    pub(crate) scale: f32,
    /// For its level and its threads.
    pub(crate) session: &'a Session,
    /// Each step's values take the storage of the last step's but one.
    pub(crate) arena: &'a Arena,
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

    /// A variable's name, and then those of its state.
    pub(crate) fn with_state(&self, name: &str) -> Vec<String> {
        let kinds: &[&str] = match self.rule {
            Rule::Sgd { momentum: 0.0 } => &[],
            Rule::Sgd { .. } => &["momentum"],
            Rule::AdamW { .. } => &["first_moment", "second_moment"],
        };
        [name.to_owned()].into_iter().chain(kinds.iter().map(|kind| format!("{NAMESPACE}.{kind}.{name}"))).collect()
    }

    /// Changes the variable `name` and its state, and clears the gradient. Gives whether all of them are still finite.
    pub(crate) fn update(
        &self,
        variables: &mut Snapshot,
        name: &str,
        gradient: &mut Tensor,
        pace: Pace<'_>,
    ) -> Result<bool> {
        let names = self.with_state(name);
        let shape = gradient.shape();
        let (mut old, mut new) = (Vec::new(), Vec::new());
        for name in &names {
            let zeros = || Tensor::zeros(DType::F32, shape).map(Constant::from);
            let tensor = variables.get(name).map_or_else(zeros, |variable| Ok(variable.tensor.clone()))?;
            let (dtype, found) = (tensor.dtype(), tensor.shape());
            ensure!(dtype == DType::F32 && found == shape, "expected {name:?} as f32{shape:?}, found {dtype}{found:?}");
            old.push(tensor);
            new.push(pace.arena.tensor(DType::F32, shape)?);
        }
        let old = old.iter().map(|tensor| Ok(tensor.view()?.as_slice()?)).collect::<Result<Vec<_>>>()?;
        let mut slices = new.iter_mut().map(|tensor| Ok(tensor.as_mut_slice()?)).collect::<Result<Vec<_>>>()?;
        let (isa, pool) = (pace.session.isa(), pace.session.pool());
        let is_finite = self.descent(pace).apply(&old, &mut slices, gradient.as_mut_slice()?, isa, pool);
        for (index, (name, tensor)) in names.iter().zip(new).enumerate() {
            variables.insert(name, tensor.into(), index == 0)?;
        }
        Ok(is_finite)
    }

    pub(crate) fn descent(&self, Pace { step, rate, scale, .. }: Pace<'_>) -> Descent {
        match self.rule {
            Rule::Sgd { momentum } => {
                Descent::Sgd { scale, rate: rate as f32, decay: self.weight_decay as f32, momentum: momentum as f32 }
            }
            Rule::AdamW { betas, epsilon } => {
                let [first_bias, second_bias] = betas.map(|beta| 1.0 - beta.powf(step as f64));
                Descent::AdamW {
                    scale,
                    shares: betas.map(|beta| (1.0 - beta) as f32),
                    shrink: (1.0 - rate * self.weight_decay) as f32,
                    stride: (rate / first_bias) as f32,
                    spread: second_bias.sqrt().recip() as f32,
                    epsilon: epsilon as f32,
                }
            }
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
