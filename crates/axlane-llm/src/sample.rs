//! Choosing the next token.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::{
    error::{Error, Result},
    recipe::Sampling,
};

/// How to generate. The default is greedy, and stops after at most 256 tokens.
///
/// The model's `generation_config.json` gives the penalties and bans, and the sampling settings that are not set here.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub(crate) max_tokens: usize,
    pub(crate) ignore_end: bool,
    pub(crate) uses_model_defaults: bool,
    pub(crate) repetition_penalty: Option<f64>,
    pub(crate) samples: bool,
    pub(crate) temperature: Option<f64>,
    pub(crate) top_k: Option<usize>,
    pub(crate) top_p: Option<f64>,
    pub(crate) seed: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_tokens: 256,
            ignore_end: false,
            uses_model_defaults: true,
            repetition_penalty: None,
            samples: false,
            temperature: None,
            top_k: None,
            top_p: None,
            seed: 0,
        }
    }
}

impl Settings {
    /// The most tokens to generate.
    #[must_use]
    pub fn max_tokens(self, max_tokens: usize) -> Self {
        Self { max_tokens, ..self }
    }

    /// Whether to go on past end tokens, as a benchmark must.
    #[must_use]
    pub fn ignore_end(self, ignore_end: bool) -> Self {
        Self { ignore_end, ..self }
    }

    /// Whether to follow the model's `generation_config.json`, as by default. Its end tokens count either way.
    #[must_use]
    pub fn model_defaults(self, uses_model_defaults: bool) -> Self {
        Self { uses_model_defaults, ..self }
    }

    /// Lowers the logit of each token of the prompt and the text by this factor. At 1 there is no penalty.
    #[must_use]
    pub fn repetition_penalty(self, penalty: impl Into<Option<f64>>) -> Self {
        Self { repetition_penalty: penalty.into(), ..self }
    }

    /// Whether to sample even if no temperature is set: at the model's, or else at 1.
    #[must_use]
    pub fn sample(self, samples: bool) -> Self {
        Self { samples, ..self }
    }

    /// Divides the logits before sampling. At 0 the likeliest token is taken, and the first of equals.
    #[must_use]
    pub fn temperature(self, temperature: impl Into<Option<f64>>) -> Self {
        Self { temperature: temperature.into(), ..self }
    }

    /// Samples only from this many of the likeliest tokens.
    #[must_use]
    pub fn top_k(self, top_k: impl Into<Option<usize>>) -> Self {
        Self { top_k: top_k.into(), ..self }
    }

    /// Of those, samples only from the fewest likeliest whose probabilities add up to this share.
    #[must_use]
    pub fn top_p(self, top_p: impl Into<Option<f64>>) -> Self {
        Self { top_p: top_p.into(), ..self }
    }

    /// The same seed, settings and prompt give the same text at one SIMD level.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Fails if a setting is out of range. Generating checks this too.
    pub fn check(&self) -> Result<()> {
        let [temperature, top_p, penalty] =
            [self.temperature, self.top_p, self.repetition_penalty].map(|setting| setting.unwrap_or(1.0));
        let problem = if !(0.0..f64::INFINITY).contains(&temperature) {
            format!("the temperature is {temperature}; expected a finite number, 0 or more")
        } else if self.top_k == Some(0) {
            "top-k is 0; expected at least 1".to_owned()
        } else if !(top_p > 0.0 && top_p <= 1.0) {
            format!("top-p is {top_p}; expected a share above 0 and at most 1")
        } else if !(penalty > 0.0 && penalty.is_finite()) {
            format!("the repetition penalty is {penalty}; expected a finite number above 0")
        } else {
            return Ok(());
        };
        Err(Error::Request(problem))
    }
}

pub(crate) struct Sampler {
    sampling: Option<Sampling>,
    random: ChaCha8Rng,
    /// Tokens with their unnormalised probabilities.
    candidates: Vec<(u32, f64)>,
}

impl Sampler {
    pub(crate) fn new(sampling: Option<Sampling>, seed: u64) -> Self {
        Self { sampling, random: ChaCha8Rng::seed_from_u64(seed), candidates: Vec::new() }
    }

    /// `None` if the logits are no distribution. Negative infinity, which bans a token, is fine.
    pub(crate) fn choose(&mut self, logits: &[f32]) -> Option<u32> {
        let (best, peak) = likeliest(logits)?;
        let Some(Sampling { temperature, top_k, top_p, min_p }) = self.sampling else { return Some(best) };
        let candidates = &mut self.candidates;
        candidates.clear();
        candidates.extend((0..).zip(logits.iter().map(|&logit| f64::from(logit))));
        let likeliest_first = |a: &(u32, f64), b: &(u32, f64)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
        if let Some(count) = top_k.filter(|&count| count < candidates.len()) {
            candidates.select_nth_unstable_by(count, likeliest_first);
            candidates.truncate(count);
            // The order that selecting leaves is unspecified, and would change what a seed gives.
            candidates.sort_unstable_by(likeliest_first);
        }
        candidates.iter_mut().for_each(|(_, weight)| *weight = ((*weight - f64::from(peak)) / temperature).exp());
        let mut total = sum(candidates);
        if top_p < 1.0 {
            // Tokens below this cannot add up to the share that is cut, so most need no sorting.
            let negligible = (1.0 - top_p) * total / candidates.len() as f64;
            candidates.retain(|&(token, weight)| weight >= negligible || token == best);
            candidates.sort_unstable_by(likeliest_first);
            candidates.truncate(first_beyond(candidates, (top_p * total).next_down().max(0.0)) + 1);
            total = sum(candidates);
        }
        if min_p > 0.0 {
            // The likeliest token's weight is 1.
            candidates.retain(|&(_, weight)| weight >= min_p);
            total = sum(candidates);
        }
        Some(candidates[first_beyond(candidates, self.random.random::<f64>() * total)].0)
    }
}

fn likeliest(logits: &[f32]) -> Option<(u32, f32)> {
    let (mut best, mut peak) = (0, f32::NEG_INFINITY);
    for (token, &logit) in logits.iter().enumerate() {
        if logit > peak {
            (best, peak) = (token, logit);
        } else if logit.is_nan() {
            return None;
        }
    }
    peak.is_finite().then_some((best as u32, peak))
}

fn sum(candidates: &[(u32, f64)]) -> f64 {
    candidates.iter().map(|&(_, weight)| weight).sum()
}

/// The place at which the running sum first exceeds `limit`, or else the last.
fn first_beyond(candidates: &[(u32, f64)], limit: f64) -> usize {
    let mut so_far = 0.0;
    let exceeds = |&(_, weight): &(u32, f64)| {
        so_far += weight;
        so_far > limit
    };
    candidates.iter().position(exceeds).unwrap_or(candidates.len() - 1)
}
