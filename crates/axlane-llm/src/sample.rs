//! Choosing the next token.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::error::{Error, Result};

/// How to generate. The default is greedy, and stops after at most 256 tokens.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub(crate) max_tokens: usize,
    pub(crate) ignore_end: bool,
    temperature: f64,
    top_k: Option<usize>,
    top_p: f64,
    seed: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self { max_tokens: 256, ignore_end: false, temperature: 0.0, top_k: None, top_p: 1.0, seed: 0 }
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

    /// Divides the logits before sampling. At 0, the default, the likeliest token is taken, and the first of equals.
    #[must_use]
    pub fn temperature(self, temperature: f64) -> Self {
        Self { temperature, ..self }
    }

    /// Samples only from this many of the likeliest tokens.
    #[must_use]
    pub fn top_k(self, top_k: impl Into<Option<usize>>) -> Self {
        Self { top_k: top_k.into(), ..self }
    }

    /// Of those, samples only from the fewest likeliest whose probabilities add up to this share.
    #[must_use]
    pub fn top_p(self, top_p: f64) -> Self {
        Self { top_p, ..self }
    }

    /// The same seed, settings and prompt give the same text at one SIMD level.
    #[must_use]
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Fails if a setting is out of range. Generating checks this too.
    pub fn check(&self) -> Result<()> {
        let problem = if !(0.0..f64::INFINITY).contains(&self.temperature) {
            format!("the temperature is {}; expected a finite number, 0 or more", self.temperature)
        } else if self.top_k == Some(0) {
            "top-k is 0; expected at least 1".to_owned()
        } else if !(self.top_p > 0.0 && self.top_p <= 1.0) {
            format!("top-p is {}; expected a share above 0 and at most 1", self.top_p)
        } else {
            return Ok(());
        };
        Err(Error::Request(problem))
    }
}

pub(crate) struct Sampler<'a> {
    settings: &'a Settings,
    random: ChaCha8Rng,
    /// Tokens with their unnormalised probabilities.
    candidates: Vec<(u32, f64)>,
}

impl<'a> Sampler<'a> {
    pub(crate) fn new(settings: &'a Settings) -> Result<Self> {
        settings.check()?;
        Ok(Self { settings, random: ChaCha8Rng::seed_from_u64(settings.seed), candidates: Vec::new() })
    }

    /// `None` if the logits are no distribution. Negative infinity, which bans a token, is fine.
    pub(crate) fn choose(&mut self, logits: &[f32]) -> Option<u32> {
        let (best, peak) = likeliest(logits)?;
        let Settings { temperature, top_k, top_p, .. } = *self.settings;
        if temperature == 0.0 {
            return Some(best);
        }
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
