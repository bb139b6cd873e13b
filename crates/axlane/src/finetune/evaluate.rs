//! How well a model predicts some data.

use axlane_llm::Model;
use axlane_runtime::{Options, Session};

use super::{
    Dataset, Result,
    batch::{mean_loss, target_count},
};

/// A model's loss on a [`Dataset`].
///
/// ```
/// use axlane::finetune::{Dataset, Evaluation};
///
/// # let folder = tempfile::tempdir()?;
/// # axlane::llm::testing::TinyModel::new().write(folder.path())?;
/// let model = axlane::llm::load(folder.path())?;
/// let data = Dataset::from_text("verse", "The tide comes in, and the tide goes out.", &model, 16)?;
/// let evaluation = Evaluation::of(&model, &data, axlane::Options::default(), &mut |_| {})?;
/// assert!(evaluation.perplexity() > 1.0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Evaluation {
    /// The mean cross-entropy of the predictions, in nats.
    pub loss: f64,
    /// The number of tokens that were predicted: those that fine-tuning would learn.
    pub predictions: usize,
}

impl Evaluation {
    /// Runs the model, with its adapter, on every example. `progress` hears how many each run has finished.
    pub fn of(model: &Model, data: &Dataset, options: Options, progress: &mut dyn FnMut(usize)) -> Result<Self> {
        // Enough tokens in a run to repay reading the weights, and few enough to keep the activations small.
        const TOKENS: usize = 512;
        let (session, examples) = (Session::new(model.loss_program()?, options)?, Vec::from_iter(&data.examples));
        let longest = examples.iter().map(|example| example.tokens.len()).max().unwrap_or(1);
        let predictions = target_count(&examples) as usize;
        let loss = mean_loss(examples, (TOKENS / longest).max(1), &mut |batch| {
            let sum = session.run(&batch.inputs())?[0].as_slice::<f32>()?[0];
            if !sum.is_finite() {
                bail!("the loss is not finite; the weights or the adapter are damaged");
            }
            progress(batch.rows());
            Ok(sum.into())
        })?;
        Ok(Self { loss, predictions })
    }

    /// `e` to the power of the loss: among how many equally likely tokens the model might as well be choosing.
    pub fn perplexity(&self) -> f64 {
        self.loss.exp()
    }
}
