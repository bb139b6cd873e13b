use std::ffi::OsStr;

use super::{ImageError, ImageOptions, Labels, Picture, Prediction, Preprocessor};
use crate::classes::Scoring;
use crate::config::Config;
use crate::{Error, Loader};
use axlane_hub::ModelSource;
use axlane_runtime::{Options, Session};
use axlane_tensor::{DType, Tensor};

/// Finds the likeliest classes of pictures.
#[derive(Debug)]
pub struct Classifier {
    session: Session,
    preprocessor: Preprocessor,
    labels: Labels,
    scoring: Scoring,
    input: String,
    dtype: DType,
    channels_last: bool,
    output: String,
}

impl Classifier {
    /// Loads a model by path or by `hf:OWNER/NAME[@REVISION][/FILE]`, and follows its own files.
    pub fn open(model: impl AsRef<OsStr>, options: Options) -> Result<Self, Error> {
        let (source, session) = Loader::default().session(model.as_ref(), options)?;
        Self::new(session, &source, &ImageOptions::default(), None)
    }

    /// Joins a session to the preprocessing that belongs with `source`, and to `labels` or else the model's own.
    ///
    /// The model has one input, with channels before or after the height and width. One of `u8` gets the pixels
    /// unscaled. The scores are its output `logits`, or else its first output of floats.
    pub fn new(
        session: Session,
        source: &ModelSource,
        options: &ImageOptions,
        labels: Option<Labels>,
    ) -> Result<Self, Error> {
        let unsuitable = |problem: String| Err(ImageError::Model(problem).into());
        let program = session.program();
        let inputs: Vec<_> = program.inputs().collect();
        let [input] = inputs[..] else { return unsuitable(format!("it has {} inputs, not one", inputs.len())) };
        let ty = program.type_of(input.value);
        let sizes: Vec<_> = ty.sizes().map(|size| size.as_size()).collect();
        let (&[None | Some(1), a, b, c], true) = (&sizes[..], ty.dtype.is_float() || ty.dtype == DType::U8) else {
            return unsuitable(format!("its input is {ty}; expected four axes of floats or u8, with a batch of one"));
        };
        let channels_last = matches!(c, Some(1 | 3)) && !matches!(a, Some(1 | 3));
        let mut options = options.clone();
        if ty.dtype == DType::U8 {
            options.rescale.get_or_insert(1.0);
            options.mean.get_or_insert([0.0; 3]);
            options.std.get_or_insert([1.0; 3]);
        }
        let floats = || program.outputs().iter().filter(|output| program.type_of(output.value).dtype.is_float());
        let Some(output) = floats().find(|output| output.name == "logits").or(floats().next()) else {
            return unsuitable("it has no output of floats".into());
        };
        let config = Config::load(source, "config.json").map_err(ImageError::from)?;
        Ok(Self {
            scoring: Scoring::of(&config, program, &output.name).map_err(ImageError::from)?,
            preprocessor: Preprocessor::load(source, if channels_last { [c, a, b] } else { [a, b, c] }, &options)?,
            labels: labels.map_or_else(|| Labels::of(program, source), Ok)?,
            input: input.name.clone(),
            dtype: ty.dtype,
            channels_last,
            output: output.name.clone(),
            session,
        })
    }

    /// The `count` likeliest classes, best first. Fails if the labels are for another number of classes.
    pub fn classify(&self, picture: &Picture, count: usize) -> Result<Vec<Prediction>, Error> {
        let (planes, [channels, height, width]) = (self.preprocessor.apply(picture), self.preprocessor.shape());
        let (shape, values): (_, Vec<f64>) = if self.channels_last {
            let value = |index: usize| f64::from(planes[index % channels * height * width + index / channels]);
            ([1, height, width, channels], (0..planes.len()).map(value).collect())
        } else {
            ([1, channels, height, width], planes.into_iter().map(f64::from).collect())
        };
        let input = Tensor::from_f64(self.dtype, &shape, &values)?;
        let output = self.session.run_for(&[&self.output], &[(&self.input, input.view())])?.remove(0);
        if output.shape().iter().filter(|&&size| size != 1).count() > 1 || output.bytes().is_empty() {
            let problem = format!("{:?} has shape {:?}; expected a score for each class", self.output, output.shape());
            return Err(ImageError::Model(problem).into());
        }
        let scores: Vec<_> = output.view().to_f64_vec().into_iter().map(|score| score as f32).collect();
        self.labels.check_count(scores.len())?;
        Ok(self.scoring.top_k(&scores, count)?)
    }

    /// How pictures are prepared.
    pub fn preprocessor(&self) -> &Preprocessor {
        &self.preprocessor
    }

    /// The names of the classes.
    pub fn labels(&self) -> &Labels {
        &self.labels
    }

    /// The session that runs the model.
    pub fn session(&self) -> &Session {
        &self.session
    }
}
