use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use super::dense::Dense;
use super::files::Files;
use super::{Batch, TextError, TextOptions, normalize};
use crate::config::{Config, ConfigError, Origin};
use axlane_hub::ModelSource;

/// How a text's token vectors become one vector. Padding never takes part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pooling {
    /// Their mean: `mean`.
    Mean,
    /// The first token's: `cls`.
    Cls,
    /// The largest value in each position: `max`.
    Max,
    /// The last token's: `last`.
    LastToken,
}

impl FromStr for Pooling {
    type Err = TextError;

    /// Also takes sentence-transformers' spellings.
    fn from_str(name: &str) -> Result<Self, TextError> {
        match name {
            "mean" | "mean_tokens" => Ok(Self::Mean),
            "cls" | "cls_token" => Ok(Self::Cls),
            "max" | "max_tokens" => Ok(Self::Max),
            "last" | "lasttoken" => Ok(Self::LastToken),
            _ => Err(TextError::Setting(format!("unknown pooling {name:?}; expected mean, cls, max or last"))),
        }
    }
}

impl fmt::Display for Pooling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Mean => "mean",
            Self::Cls => "cls",
            Self::Max => "max",
            Self::LastToken => "last",
        })
    }
}

/// Pools and normalises a model's output. `Display` says how, and where each choice came from.
#[derive(Clone, Debug)]
pub struct Pooler {
    pooling: (Pooling, Origin),
    includes_prompt: bool,
    dense: Arc<[Dense]>,
    normalize: (bool, Origin),
    dimensions: Option<(usize, Origin)>,
}

impl Pooler {
    /// Follows the model's sentence-transformers files. Without any, it takes the mean, or a causal model's last
    /// token, and normalises it.
    ///
    /// Its dense layers follow, and any other step is refused. A pooling in `options` leaves both out.
    pub fn load(source: &ModelSource, options: &TextOptions) -> Result<Self, TextError> {
        Self::from_files(&Files::load(source)?, options, false)
    }

    /// A model that `pools_itself` has also taken any further steps that its files list.
    pub(super) fn from_files(files: &Files<'_>, options: &TextOptions, pools_itself: bool) -> Result<Self, TextError> {
        let pooling_file = format!("{}/config.json", files.step("Pooling").unwrap_or("1_Pooling"));
        let config = files.get(&pooling_file)?;
        let pooling = match options.pooling {
            Some(pooling) => (pooling, Origin::Override),
            None if pools_itself => (Pooling::Cls, Origin::Default),
            None => {
                check_steps(files)?;
                if config.exists() {
                    (stated_pooling(&config)?, config.origin.clone())
                } else if files.step("Pooling").is_some() {
                    return Err(files.modules.invalid(format!("the model has no {pooling_file}")).into());
                } else if files.architecture().ends_with("ForCausalLM") && files.model.flag("is_causal")? != Some(false)
                {
                    // Only that token has seen the whole text.
                    (Pooling::LastToken, files.model.origin.clone())
                } else {
                    (Pooling::Mean, Origin::Default)
                }
            }
        };
        let normalize = match options.normalize {
            Some(normalize) => (normalize, Origin::Override),
            None => (!files.modules.exists() || files.step("Normalize").is_some(), files.modules.origin.clone()),
        };
        let dimensions = match options.dimensions {
            Some(0) => return Err(TextError::Setting("a vector must keep at least 1 value".into())),
            Some(asked) => Some((asked, Origin::Override)),
            None => files.usage.count("truncate_dim")?.map(|stated| (stated, files.usage.origin.clone())),
        };
        let dense = files.steps.iter().filter(|step| step.0 == "Dense" && !pools_itself && options.pooling.is_none());
        let dense = dense.map(|step| Dense::load(files, &step.1)).collect::<Result<_, _>>()?;
        Ok(Self {
            pooling,
            includes_prompt: config.flag("include_prompt")? != Some(false),
            dense,
            normalize,
            dimensions,
        })
    }

    /// The pooling in use.
    pub fn pooling(&self) -> Pooling {
        self.pooling.0
    }

    /// Whether vectors are scaled to length 1.
    pub fn normalizes(&self) -> bool {
        self.normalize.0
    }

    pub(super) fn includes_prompt(&self) -> bool {
        self.includes_prompt
    }

    /// The second half of the description.
    pub(super) fn normalization(&self) -> String {
        let scaled = format!("{}normalised ({})", if self.normalizes() { "" } else { "not " }, self.normalize.1);
        match &self.dimensions {
            None => scaled,
            Some((count, origin)) if self.cuts_last() => format!("{scaled}, then cut to {count} values ({origin})"),
            Some((count, origin)) => format!("cut to {count} values ({origin}), {scaled}"),
        }
    }

    /// sentence-transformers cuts after the model's own steps, but before a normalisation that is asked for.
    fn cuts_last(&self) -> bool {
        matches!(self.normalize.1, Origin::File(_))
    }

    /// Takes a pooled vector through the dense layers, and normalises and cuts it.
    pub(super) fn finish(&self, vector: Vec<f32>) -> Result<Vec<f32>, TextError> {
        let mut vector = self.dense.iter().try_fold(vector, |vector, layer| layer.apply(&vector))?;
        let kept = self.dimensions.as_ref().map_or(vector.len(), |(count, _)| vector.len().min(*count));
        if self.normalizes() {
            normalize(if self.cuts_last() { &mut vector } else { &mut vector[..kept] });
        }
        vector.truncate(kept);
        Ok(vector)
    }

    /// One vector for each row of `batch`, from `states` of shape `[rows, batch.length, width]`.
    ///
    /// A text with no tokens gets zeros.
    pub fn pool(&self, batch: &Batch, states: &[f32]) -> Result<Vec<Vec<f32>>, TextError> {
        let (values, tokens) = (states.len(), batch.mask.len());
        if values == 0 && tokens == 0 {
            return Ok(Vec::new());
        }
        if values == 0 || !values.is_multiple_of(tokens) || !tokens.is_multiple_of(batch.length) {
            return Err(TextError::OutputShape { values, tokens });
        }
        let width = values / tokens;
        let skipped = if self.includes_prompt { 0 } else { batch.prompt_length };
        let pool_row = |(row, mask): (&[f32], &[i64])| {
            let tokens = row.chunks(width).zip(mask).filter(|pair| *pair.1 != 0).map(|pair| pair.0);
            let kept: Vec<&[f32]> = tokens.skip(skipped).collect();
            self.finish(if kept.is_empty() { vec![0.0; width] } else { combine(self.pooling(), &kept) })
        };
        states.chunks(batch.length * width).zip(batch.mask.chunks(batch.length)).map(pool_row).collect()
    }
}

impl fmt::Display for Pooler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dense = if self.dense.is_empty() { "" } else { " and dense layers" };
        write!(f, "{} pooling{dense} ({}), {}", self.pooling.0, self.pooling.1, self.normalization())
    }
}

fn combine(pooling: Pooling, tokens: &[&[f32]]) -> Vec<f32> {
    let fold = |step: fn(f64, f64) -> f64| {
        let mut totals: Vec<f64> = tokens[0].iter().map(|&value| value.into()).collect();
        for token in &tokens[1..] {
            totals.iter_mut().zip(*token).for_each(|(total, &value)| *total = step(*total, value.into()));
        }
        totals.into_iter()
    };
    match pooling {
        Pooling::Cls => tokens[0].to_vec(),
        Pooling::LastToken => tokens[tokens.len() - 1].to_vec(),
        Pooling::Mean => fold(|sum, value| sum + value).map(|sum| (sum / tokens.len() as f64) as f32).collect(),
        Pooling::Max => fold(|a, b| if b > a || b.is_nan() { b } else { a }).map(|max| max as f32).collect(),
    }
}

/// Refuses a model whose vectors are more than its last hidden states, pooled, and perhaps projected and normalised.
fn check_steps(files: &Files<'_>) -> Result<(), ConfigError> {
    const ADVICE: &str = "is not supported; choose a pooling to leave it out";
    let (mut supported, mut classes) = (
        ["Transformer", "Pooling", "Dense", "Normalize"].into_iter(),
        Vec::from_iter(files.steps.iter().map(|step| &step.0)),
    );
    classes.dedup_by(|a, b| a == b && *a == "Dense");
    if let Some(class) = classes.into_iter().find(|&own| !supported.any(|class| class == own)) {
        return Err(files.modules.invalid(format!("the {class:?} step, in this place, {ADVICE}")));
    }
    let transformer = files.transformer()?;
    for (config, key, usual) in [
        (&files.usage, "model_type", "SentenceTransformer"),
        (&transformer, "transformer_task", "feature-extraction"),
        (&transformer, "modality_config/text/method_output_name", "last_hidden_state"),
    ] {
        if let Some(other) = config.get(key).filter(|&value| value != usual) {
            return Err(config.invalid(format!("`{key}` is {other}, which {ADVICE}")));
        }
    }
    Ok(())
}

fn stated_pooling(config: &Config) -> Result<Pooling, ConfigError> {
    let mut modes: Vec<&str> = Vec::new();
    if let Some(named) = config.get("pooling_mode") {
        let list = named.as_array().map_or(std::slice::from_ref(named), Vec::as_slice);
        modes.extend(list.iter().filter_map(|mode| mode.as_str()));
    } else {
        for key in config.root.as_object().into_iter().flat_map(|object| object.keys()) {
            if let Some(mode) = key.strip_prefix("pooling_mode_")
                && config.flag(key)? == Some(true)
            {
                modes.push(mode);
            }
        }
    }
    let single = if let [mode] = modes[..] { mode.parse().ok() } else { None };
    single.ok_or_else(|| config.invalid(format!("pooling {modes:?} is not supported; choose mean, cls, max or last")))
}
