//! Times llama.cpp by its own `llama-bench`.

use std::process::Command;

use serde::Deserialize;

use crate::{
    Result,
    engine::{Engine, Job, Measurement},
};

#[derive(Deserialize)]
struct Test {
    samples_ns: Vec<f64>,
}

/// The time of one of `tokens` decoded tokens, or without any, of one of the prompt's. It warms itself up.
pub(crate) fn measure(job: &Job, model: &str, [prompt, untimed]: [usize; 2], tokens: usize) -> Result<Measurement> {
    let program = job.llama_bench.as_ref().ok_or("llama.cpp needs --llama-bench")?;
    if model.contains(',') {
        return Err("llama-bench takes a comma in a path for the start of another".into());
    }
    let (read, depth) = if tokens == 0 { (prompt - untimed, untimed) } else { (0, prompt - 1) };
    let flash = if job.engine == Engine::LlamaFlash { "on" } else { "off" };
    let mut command = Command::new(program);
    command.args(["-m", model, "-fa", flash, "-r", "1", "-o", "json"]);
    for (option, count) in [("-t", job.threads), ("-p", read), ("-n", tokens), ("-d", depth)] {
        command.arg(option).arg(count.to_string());
    }
    let output = command.output().map_err(|cause| format!("cannot run {}: {cause}", program.display()))?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(format!("llama-bench failed: {}", said.lines().last().unwrap_or_default()).into());
    }
    let [test]: [Test; 1] = serde_json::from_slice(&output.stdout)?;
    let seconds = test.samples_ns.iter().map(|time| time / 1e9 / (read + tokens) as f64).collect();
    Ok(Measurement { seconds, ..Measurement::default() })
}
