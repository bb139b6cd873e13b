//! Generating tokens, which takes many runs and so is timed apart from the other workloads.

use std::{
    ops::ControlFlow,
    time::{Duration, Instant},
};

use axlane::{
    Options, Session, Tensor,
    llm::{self, Generator, Model, Settings},
};

use super::check::TOLERANCE;
use crate::{Result, engine::Measurement, report::Work, worker};

/// Rounding activations to bytes moves a logit by a few hundredths of the largest.
const QUANTIZED_TOLERANCE: f64 = 0.05;

/// A sample is the mean time of `tokens` tokens after the first, which reads the prompt. With none, it is the time of
/// that first one, less the time for the `untimed` tokens alone, over the others.
pub(crate) fn measure(
    model: &str,
    (prompt, untimed): (&[u32], usize),
    tokens: usize,
    options: Options,
    time: f64,
) -> Result<Measurement> {
    let (start, resident) = (Instant::now(), worker::memory("VmRSS:"));
    let model = llm::load(model)?;
    let generator = Generator::new(&model, options.clone())?;
    let generate = |prompt: &[u32], count: usize| {
        let settings = Settings::default().max_tokens(count).ignore_end(true).reuse_prefix(false);
        generator.generate(prompt, &settings, &mut |_| ControlFlow::Continue(()))
    };
    generate(&prompt[..1], 1)?;
    let (setup_seconds, mut seconds) = (start.elapsed().as_secs_f64(), Vec::new());
    if tokens == 0 {
        generate(&prompt[untimed..], 1)?;
    }
    let before = if tokens == 0 && untimed > 0 { generate(&prompt[..untimed], 1)?.first_token } else { Duration::ZERO };
    let start = Instant::now();
    loop {
        let generation = generate(prompt, tokens + 1)?;
        seconds.push(match generation.decoding {
            None if tokens == 0 => {
                generation.first_token.saturating_sub(before).as_secs_f64() / (prompt.len() - untimed) as f64
            }
            Some(times) if times.count == tokens => times.mean.as_secs_f64(),
            _ => return Err("the context is too short".into()),
        });
        if start.elapsed().as_secs_f64() >= time {
            let peak_bytes = worker::growth_since(resident);
            let error = check(&model, options, prompt, &generation.tokens)?;
            return Ok(Measurement { seconds, setup_seconds, peak_bytes, error, ..Measurement::default() });
        }
    }
}

/// How far the chosen tokens' logits are below the best, when all are computed at once, in `f32` and without a cache.
fn check(model: &Model, options: Options, prompt: &[u32], chosen: &[u32]) -> Result<f64> {
    let all: Vec<_> = prompt.iter().chain(chosen).map(|&token| i64::from(token)).collect();
    let all = Tensor::from_slice(&[1, all.len()], &all)?;
    let program = model.logits_program()?;
    let mut encodings = program.bindings().iter().filter_map(|bank| bank.stored()?.encoding());
    let tolerance = if encodings.any(|encoding| encoding.is_quantized()) { QUANTIZED_TOLERANCE } else { TOLERANCE };
    let logits = Session::new(program, options.byte_activations(false))?.run(&[("tokens", all.view())])?.remove(0);
    let rows = logits.as_slice::<f32>()?.chunks(model.config().vocab_size).skip(prompt.len() - 1);
    rows.zip(chosen).try_fold(0.0, |worst, (row, &token)| {
        let (best, largest) =
            row.iter().fold((f32::MIN, 0f32), |(best, largest), &x| (best.max(x), largest.max(x.abs())));
        match f64::from((best - row[token as usize]) / largest) {
            gap if gap <= tolerance => Ok(gap.max(worst)),
            gap => Err(format!("wrong result: the logit of token {token} is {gap:.1e} below the best").into()),
        }
    })
}

/// Each token multiplies by every weight once, but for embeddings that are only looked up. The cache is not counted.
pub(crate) fn work(model: &str) -> Result<Work> {
    let program = llm::load(model)?.step_program()?;
    let is_untied = program.find("lm_head.weight").is_some();
    let banks = program.bindings().iter().filter(|bank| !(is_untied && bank.name == "model.embed_tokens.weight"));
    Ok(banks.filter_map(|bank| bank.stored()).fold(Work { flops: 0, bytes: 0 }, |work, weights| Work {
        flops: work.flops + 2 * weights.element_count() as u64,
        bytes: work.bytes + weights.stored_bytes().len() as u64,
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn greedy_tokens_pass_and_others_fail() -> Result<()> {
        let folder = tempfile::tempdir()?;
        llm::testing::TinyModel::new().write(folder.path())?;
        let name = folder.path().to_str().ok_or("not UTF-8")?;
        assert_eq!(measure(name, (&[1, 2], 0), 3, Options::default(), 0.0)?.seconds.len(), 1);
        assert!(check(&llm::load(name)?, Options::default(), &[1, 2], &[3, 4, 5]).is_err());
        Ok(())
    }
}
