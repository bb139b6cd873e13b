//! How well a model predicts some data.

use axlane_runtime::{Options, Session};

use super::{
    Dataset, Learner, Result,
    batch::{mean_loss, target_count},
};

/// A model's loss on a [`Dataset`].
///
/// ```
/// use axlane_tasks::finetune::{Dataset, Evaluation};
///
/// # let folder = tempfile::tempdir()?;
/// # axlane_tasks::llm::testing::TinyModel::new().write(folder.path())?;
/// let model = axlane_tasks::llm::load(folder.path())?;
/// let data = Dataset::from_text("verse", "The tide comes in, and the tide goes out.", &model, 16)?;
/// let evaluation = Evaluation::of(&model, &data, axlane_runtime::Options::default(), &mut |_| {})?;
/// assert!(evaluation.perplexity() > 1.0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Evaluation {
    /// The mean cross-entropy of the predictions, in nats.
    pub loss: f64,
    /// The number of tokens, or of classes, that were predicted: those that fine-tuning would learn.
    pub predictions: usize,
    /// For a classifier, the share of the examples whose class has its highest score.
    pub accuracy: Option<f64>,
}

impl Evaluation {
    /// Runs the model, with its adapter, on every example. `progress` hears how many each run has finished.
    pub fn of(
        model: impl Into<Learner>,
        data: &Dataset,
        options: Options,
        progress: &mut dyn FnMut(usize),
    ) -> Result<Self> {
        // Enough tokens in a run to repay reading the weights, and few enough to keep the activations small.
        const TOKENS: usize = 512;
        let (model, mut right) = (model.into(), 0);
        if model.is_classifier() == data.labels().is_empty()
            || (model.is_classifier() && model.checkpoint().labels()? != data.labels())
        {
            bail!("the data was read for another model, or for other classes");
        }
        let (session, examples) = (Session::new(model.loss_program()?, options)?, Vec::from_iter(&data.examples));
        let longest = examples.iter().map(|example| example.tokens.len()).max().unwrap_or(1);
        let predictions = target_count(&examples) as usize;
        let loss = mean_loss(examples, (TOKENS / longest).max(1), &mut |batch| {
            let outputs = session.run(&batch.inputs(session.program()))?;
            let sum = outputs[0].as_slice::<f32>()?[0];
            if !sum.is_finite() {
                bail!("the loss is not finite; the weights or the adapter are damaged");
            }
            if let Some(logits) = outputs.get(1) {
                let best = |scores: &[f32]| (0..scores.len()).rev().max_by(|&a, &b| scores[a].total_cmp(&scores[b]));
                let rows = logits.as_slice()?.chunks(data.labels().len()).zip(batch.examples);
                right += rows.filter(|(scores, example)| best(scores) == example.class).count();
            }
            progress(batch.examples.len());
            Ok(sum.into())
        })?;
        Ok(Self { loss, predictions, accuracy: model.is_classifier().then(|| right as f64 / predictions as f64) })
    }

    /// `e` to the power of the loss: among how many equally likely tokens the model might as well be choosing.
    pub fn perplexity(&self) -> f64 {
        self.loss.exp()
    }
}
