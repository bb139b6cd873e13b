use std::fmt;
use std::str::FromStr;

use super::{Batch, TextError, TextOptions, normalize};
use crate::config::{Config, ConfigError, Origin};
use crate::hub::ModelSource;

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
    normalize: (bool, Origin),
}

impl Pooler {
    /// Follows the model's sentence-transformers files. Without any, it takes the mean and normalises it.
    ///
    /// A model that lists further steps, such as a dense layer, is refused unless `options` names a pooling.
    pub fn load(source: &ModelSource, options: &TextOptions) -> Result<Self, TextError> {
        let modules = Config::load(source, "modules.json")?;
        let steps = steps(&modules)?;
        let listed = |kind: &str| steps.iter().find(|step| step.0 == kind).map(|step| step.1);
        let pooling_file = format!("{}/config.json", listed("Pooling").unwrap_or("1_Pooling"));
        if listed("Pooling").is_some() && options.pooling.is_none() {
            source.require(&pooling_file).map_err(ConfigError::from)?;
        }
        let config = Config::load(source, &pooling_file)?;
        let unknown = steps.iter().find(|step| !["Transformer", "Pooling", "Normalize"].contains(&step.0));
        let pooling = match (options.pooling, unknown) {
            (Some(pooling), _) => (pooling, Origin::Override),
            (None, Some((kind, _))) => {
                let problem = format!("the {kind:?} step is not supported; choose a pooling to leave it out");
                return Err(modules.invalid(problem).into());
            }
            (None, None) if config.exists() => (stated_pooling(&config)?, config.origin),
            (None, None) => (Pooling::Mean, Origin::Default),
        };
        let normalize = match options.normalize {
            Some(normalize) => (normalize, Origin::Override),
            None => (!modules.exists() || listed("Normalize").is_some(), modules.origin.clone()),
        };
        Ok(Self { pooling, normalize })
    }

    /// The pooling in use.
    pub fn pooling(&self) -> Pooling {
        self.pooling.0
    }

    /// Whether vectors are scaled to length 1.
    pub fn normalizes(&self) -> bool {
        self.normalize.0
    }

    /// The second half of the description.
    pub(super) fn normalization(&self) -> String {
        format!("{}normalised ({})", if self.normalizes() { "" } else { "not " }, self.normalize.1)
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
        let pool_row = |(row, mask): (&[f32], &[i64])| {
            let kept: Vec<&[f32]> =
                row.chunks(width).zip(mask).filter(|pair| *pair.1 != 0).map(|pair| pair.0).collect();
            let mut vector = if kept.is_empty() { vec![0.0; width] } else { combine(self.pooling(), &kept) };
            if self.normalizes() {
                normalize(&mut vector);
            }
            vector
        };
        Ok(states.chunks(batch.length * width).zip(batch.mask.chunks(batch.length)).map(pool_row).collect())
    }
}

impl fmt::Display for Pooler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} pooling ({}), {}", self.pooling.0, self.pooling.1, self.normalization())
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

/// Each step's class name and folder.
fn steps(modules: &Config) -> Result<Vec<(&str, &str)>, ConfigError> {
    if !modules.exists() {
        return Ok(Vec::new());
    }
    let steps = modules.root.as_array().and_then(|list| {
        list.iter().map(|step| Some((step["type"].as_str()?.rsplit('.').next()?, step["path"].as_str()?))).collect()
    });
    steps.ok_or_else(|| modules.invalid("expected a list of steps, each with a `type` and a `path`"))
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
