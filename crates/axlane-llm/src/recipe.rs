//! `generation_config.json`: how a model's makers want its tokens chosen, and the refusal of what is not implemented.

use crate::{Settings, error::Result};
use axlane_models::Fields;

/// Keys that change the tokens in ways that are not implemented, each with the number that switches it off.
const REFUSED: [(&str, Option<f64>); 15] = [
    ("constraints", None),
    ("dola_layers", None),
    ("encoder_no_repeat_ngram_size", Some(0.0)),
    ("encoder_repetition_penalty", Some(1.0)),
    ("exponential_decay_length_penalty", None),
    ("force_bos_token_to_be_generated", None),
    ("force_words_ids", None),
    ("forced_bos_token_id", None),
    ("forced_eos_token_id", None),
    ("guidance_scale", Some(1.0)),
    ("num_beams", Some(1.0)),
    ("penalty_alpha", Some(0.0)),
    ("stop_strings", None),
    ("token_healing", None),
    ("watermarking_config", None),
];

/// The same, of the keys that only sampling reads.
const REFUSED_IN_SAMPLING: [(&str, Option<f64>); 4] =
    [("epsilon_cutoff", Some(0.0)), ("eta_cutoff", Some(0.0)), ("top_h", None), ("typical_p", Some(1.0))];

/// One call's settings: the caller's, and the model's where the caller gives none.
pub(crate) struct Recipe {
    /// `None` is greedy.
    pub(crate) sampling: Option<Sampling>,
    pub(crate) penalties: Penalties,
}

#[derive(Clone, Copy)]
pub(crate) struct Sampling {
    pub(crate) temperature: f64,
    pub(crate) top_k: Option<usize>,
    pub(crate) top_p: f64,
    /// The least probability that is kept, as a share of the greatest.
    pub(crate) min_p: f64,
}

/// Changes to the logits that depend on the tokens so far.
pub(crate) struct Penalties {
    /// What is added to the logit of each sequence's last token, once the others have come.
    biases: Vec<(Vec<u32>, f32)>,
    repetition: f32,
    /// Taken off once, and for each time, if a token has come after this many.
    repeats: ([f32; 2], usize),
    /// No run of this many tokens may come twice, unless it is 0.
    unrepeated: usize,
    /// Tokens that are banned while the text is shorter than some length.
    early_bans: Vec<(u32, usize)>,
}

impl Recipe {
    pub(crate) fn new(
        file: &Fields,
        settings: &Settings,
        vocab_size: usize,
        end_tokens: &[u32],
        prompt_length: usize,
    ) -> Result<Self> {
        settings.check()?;
        let nothing = Fields::new(file.path(), Default::default());
        let file = if settings.uses_model_defaults { file } else { &nothing };
        refuse(file, &REFUSED)?;
        if let Some((token, bias)) =
            settings.biases.iter().find(|(token, bias)| *token as usize >= vocab_size || bias.is_nan())
        {
            return Err(crate::Error::Request(format!(
                "token {token} has the bias {bias}; the model has {vocab_size} tokens"
            )));
        }
        let penalties = Penalties::parse(file, settings, end_tokens, prompt_length)?;
        if let Some(token) = penalties.biases.iter().flat_map(|bias| &bias.0).find(|&&t| t as usize >= vocab_size) {
            let problem = format!("it biases or bans token {token}, but the model has only {vocab_size}");
            return Err(crate::Error::file(file.path(), problem));
        }
        Ok(Self { sampling: Sampling::parse(file, settings)?, penalties })
    }
}

fn refuse(file: &Fields, keys: &[(&str, Option<f64>)]) -> Result<()> {
    let is_on = |&&(key, off): &&(&str, Option<f64>)| {
        file.value(key).is_some_and(|value| {
            *value != false
                && value.as_array().is_none_or(|list| !list.is_empty())
                && off.is_none_or(|off| *value != off)
        })
    };
    match keys.iter().find(is_on) {
        Some((key, _)) => {
            Err(file.refuse(key, "that is not implemented; --no-model-defaults generates without this file").into())
        }
        None => Ok(()),
    }
}

fn number(file: &Fields, key: &str, is_valid: fn(f64) -> bool, expected: &str) -> Result<Option<f64>> {
    match file.get(key, expected)? {
        Some(number) if !is_valid(number) => Err(file.refuse(key, &format!("expected {expected}")).into()),
        number => Ok(number),
    }
}

impl Sampling {
    fn parse(file: &Fields, settings: &Settings) -> Result<Option<Self>> {
        let temperature = match settings.temperature {
            Some(temperature) => temperature,
            None if settings.samples => number(file, "temperature", |t| t >= 0.0, "0 or more")?.unwrap_or(1.0),
            None => 0.0,
        };
        if temperature == 0.0 {
            return Ok(None);
        }
        refuse(file, &REFUSED_IN_SAMPLING)?;
        let share = |key| number(file, key, |share| (0.0..=1.0).contains(&share), "a share from 0 to 1");
        // 0 switches it off, and so does -1 in the files that are written for vLLM.
        let top_k = file.get::<i64>("top_k", "a whole number")?.and_then(|count| usize::try_from(count).ok());
        Ok(Some(Self {
            temperature,
            top_k: settings.top_k.or(top_k.filter(|&count| count > 0)),
            top_p: settings.top_p.or(share("top_p")?).unwrap_or(1.0),
            min_p: settings.min_p.or(share("min_p")?).unwrap_or(0.0),
        }))
    }
}

impl Penalties {
    fn parse(file: &Fields, settings: &Settings, end_tokens: &[u32], prompt_length: usize) -> Result<Self> {
        let mut biases: Vec<(Vec<u32>, f32)> =
            file.get("sequence_bias", "pairs of a list of tokens and a number")?.unwrap_or_default();
        let words: Vec<Vec<u32>> = file.get("bad_words_ids", "lists of tokens")?.unwrap_or_default();
        let words = words.into_iter().filter(|word| !matches!(word[..], [only] if end_tokens.contains(&only)));
        biases.extend(words.map(|word| (word, f32::NEG_INFINITY)));
        biases.extend(settings.biases.iter().map(|&(token, bias)| (vec![token], bias)));

        let count = |key| file.get::<usize>(key, "a whole number, 0 or more");
        let shortest = count("min_new_tokens")?.map(|new| new.saturating_add(prompt_length)).or(count("min_length")?);
        let mut early_bans = Vec::from_iter(end_tokens.iter().map(|&token| (token, shortest.unwrap_or(0))));
        for (key, length) in [("suppress_tokens", usize::MAX), ("begin_suppress_tokens", prompt_length + 1)] {
            early_bans.extend(file.tokens(key)?.into_iter().map(|token| (token, length)));
        }
        let repetition = number(file, "repetition_penalty", |penalty| penalty > 0.0, "a positive number")?;
        Ok(Self {
            biases,
            repetition: settings.repetition_penalty.or(repetition).unwrap_or(1.0) as f32,
            repeats: ([settings.presence_penalty as f32, settings.frequency_penalty as f32], prompt_length),
            unrepeated: count("no_repeat_ngram_size")?.unwrap_or(0),
            early_bans,
        })
    }

    /// In transformers' order. As there, `tokens` includes the prompt.
    pub(crate) fn apply(&self, tokens: &[u32], logits: &mut [f32]) {
        for (sequence, bias) in &self.biases {
            if let Some((&last, _)) = sequence.split_last().filter(|(_, start)| tokens.ends_with(start)) {
                logits[last as usize] += bias;
            }
        }
        if self.repetition != 1.0 {
            // Read before any is written, so that a token which came twice is lowered once.
            let before = Vec::from_iter(tokens.iter().map(|&token| logits[token as usize]));
            for (&token, logit) in tokens.iter().zip(before) {
                logits[token as usize] = if logit < 0.0 { logit * self.repetition } else { logit / self.repetition };
            }
        }
        let ([presence, frequency], prompt_length) = self.repeats;
        if presence != 0.0 || frequency != 0.0 {
            let mut generated = tokens[prompt_length..].to_vec();
            generated.sort_unstable();
            generated
                .chunk_by(u32::eq)
                .for_each(|same| logits[same[0] as usize] -= presence + frequency * same.len() as f32);
        }
        if self.unrepeated > 0 {
            let runs = tokens.windows(self.unrepeated).filter_map(<[u32]>::split_last);
            runs.filter(|(_, start)| tokens.ends_with(start)).for_each(|(&last, _)| ban(logits, last));
        }
        self.early_bans.iter().filter(|(_, length)| tokens.len() < *length).for_each(|&(token, _)| ban(logits, token));
    }
}

/// Adding keeps a NaN, which must still be reported.
fn ban(logits: &mut [f32], token: u32) {
    if let Some(logit) = logits.get_mut(token as usize) {
        *logit += f32::NEG_INFINITY;
    }
}
