//! The losses so far.

use std::io::{self, Write};

use axlane_tensor::Tensor;
use axlane_train::Variables;

use super::Result;

const LOSSES: &str = "history.losses";
const VALIDATION: &str = "history.validation";

/// The losses of a run, those before a resumption included. Each is the mean over the tokens that are learned.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct History {
    /// For each step, the loss on its batch before its update.
    pub losses: Vec<f64>,
    /// The loss on the held-out examples after this many steps.
    pub validation: Vec<(u64, f64)>,
}

impl History {
    /// The loss on the held-out examples after `step` steps, if it was taken.
    pub fn validation_at(&self, step: u64) -> Option<f64> {
        self.validation.binary_search_by_key(&step, |&(at, _)| at).ok().map(|index| self.validation[index].1)
    }

    /// As variables, so that one file holds all of a checkpoint.
    pub(super) fn store(&self, variables: &Variables) -> Result<()> {
        let pairs: Vec<_> = self.validation.iter().flat_map(|&(step, loss)| [step as f64, loss]).collect();
        variables.insert(LOSSES, Tensor::from_slice(&[self.losses.len()], &self.losses)?.into(), false)?;
        Ok(variables.insert(VALIDATION, Tensor::from_slice(&[self.validation.len(), 2], &pairs)?.into(), false)?)
    }

    pub(super) fn read(variables: &Variables) -> Result<Self> {
        let snapshot = variables.snapshot();
        let numbers = |name| -> Result<_> { Ok(snapshot.tensor(name)?.view()?.to_f64_vec()) };
        let validation = numbers(VALIDATION)?.chunks_exact(2).map(|pair| (pair[0] as u64, pair[1])).collect();
        Ok(Self { losses: numbers(LOSSES)?, validation })
    }

    pub(super) fn write_csv(&self, file: &mut dyn Write) -> io::Result<()> {
        let cell = |loss: Option<f64>| loss.map(|loss| (loss as f32).to_string()).unwrap_or_default();
        writeln!(file, "step,loss,validation_loss")?;
        if let Some(before) = self.validation_at(0) {
            writeln!(file, "0,,{}", cell(Some(before)))?;
        }
        for (step, &loss) in (1..).zip(&self.losses) {
            writeln!(file, "{step},{},{}", cell(Some(loss)), cell(self.validation_at(step)))?;
        }
        Ok(())
    }
}
