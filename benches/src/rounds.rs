//! Runs a suite: the engines take turns, each in a process of its own.

use std::{
    collections::BTreeSet,
    env, fs,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use axlane::{Options, Session, gpu::Gpu, ir::printable, threads::default_threads};
use indicatif::{ProgressBar, ProgressStyle};

use crate::{
    Result, Settings,
    engine::{Answer, Engine, Job},
    python::Python,
    report::{Limit, Report, Row, VERSION, Work},
    suites::{Case, Suite, confirm_kernel},
    workload::{Workload, decode, views},
};

/// A rough rate of the portable kernels, used only to leave out what would take far longer than `--max-time`.
const PORTABLE_FLOPS_PER_SECOND: f64 = 5e8;

pub(crate) fn measure(suite: Suite, cases: &[Case], settings: &Settings, python: Option<&Python>) -> Result<Report> {
    let python = python.filter(|_| cases.iter().flat_map(|case| &case.engines).any(|engine| engine.is_python_peer()));
    let mut report = blank_report(suite, settings, python)?;
    // The case of each row.
    let mut subjects = Vec::new();
    for case in cases {
        let work = count_work(&case.workload);
        let is_slow = work.is_none_or(|work| work.flops as f64 / PORTABLE_FLOPS_PER_SECOND > 10.0 * report.max_time);
        for limit in &report.limits {
            for &engine in case.engines.iter().collect::<BTreeSet<_>>() {
                if engine != Engine::AxlanePortable || suite == Suite::Abs || !is_slow {
                    report.rows.push(Row::new(&case.name, case.group, limit.threads, engine, work));
                    subjects.push(case);
                }
            }
        }
    }

    let turns: Vec<_> =
        BTreeSet::from_iter(report.rows.iter().map(|row| (row.threads, row.engine))).into_iter().collect();
    // A pass over all lengths is long, and averages 200 calls already.
    let is_due = |case: &Case, round| round == 0 || !matches!(case.workload, Workload::Lengths { .. });
    let total: usize = (0..report.rounds).map(|round| subjects.iter().filter(|case| is_due(case, round)).count()).sum();
    let progress = ProgressBar::new(total as u64);
    progress.set_style(ProgressStyle::with_template("{bar:24} {pos}/{len} {elapsed} {wide_msg}")?);
    let mut probes = report.limits.clone();
    for round in 0..report.rounds {
        // Every other round runs backwards, so that no engine always follows the same one.
        for turn in 0..turns.len() {
            let (threads, engine) = turns[if round % 2 == 0 { turn } else { turns.len() - 1 - turn }];
            let stage =
                format!("{}, round {} of {}, {threads} thread(s), {engine}", suite.name(), round + 1, report.rounds);
            if progress.is_hidden() {
                eprintln!("[{}/{total}] {stage}", progress.position());
            }
            let mut due: Vec<_> = report.rows.iter_mut().zip(&subjects).collect();
            due.retain(|(row, case)| (row.threads, row.engine) == (threads, engine) && is_due(case, round));
            let python = python.filter(|python| engine.is_python_peer() || calls_axlane(python, suite));
            // Python's imports are slow, so its worker takes all the cases and forks for each.
            let per_process = if python.is_some() { due.len().max(1) } else { 1 };
            for batch in due.chunks_mut(per_process) {
                let workloads = batch.iter().map(|(_, case)| case.workload.clone()).collect();
                let (warmup, llama_bench) = (settings.warmup, settings.llama_bench.clone());
                let job = Job { engine, threads, warmup, max_time: report.max_time, llama_bench, workloads };
                let mut command = match python {
                    Some(python) => python.worker(&job),
                    None => Command::new(env::current_exe()?),
                };
                command.arg("--job").arg(serde_json::to_string(&job)?);
                let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
                let lines = BufReader::new(child.stdout.take().ok_or("the worker has no output")?).lines();
                // Libraries print lines of their own.
                let mut answers = lines.map_while(|line| line.ok()).filter_map(|line| serde_json::from_str(&line).ok());
                for (row, _) in batch {
                    progress.set_message(format!("{stage}: {}", printable(&row.case)));
                    let answer: Answer = answers.next().unwrap_or(Err("the process ended without a result".into()));
                    row.add(answer.and_then(|measurement| match suite {
                        Suite::Abs => confirm_kernel(engine, &report.simd, &measurement.kernels).map(|()| measurement),
                        _ => Ok(measurement),
                    }));
                    progress.inc(1);
                }
                drop(answers);
                child.wait()?;
            }
            // The clock and the other tenants change, so the limits are taken when axlane's own times are.
            if engine == Engine::Axlane {
                probes.push(measure_limit(threads)?.0);
                report.set_limits(&probes);
            }
        }
    }
    progress.finish_and_clear();
    Ok(report)
}

/// The workers for decoding, fine-tuning and a GPU are in Rust alone.
fn calls_axlane(python: &Python, suite: Suite) -> bool {
    python.has_axlane() && !matches!(suite, Suite::Decode | Suite::Finetune | Suite::Gpu)
}

/// Also gives the name of the SIMD level.
fn measure_limit(threads: usize) -> Result<(Limit, &'static str)> {
    let program = Workload::Abs { size: 1 }.prepare()?.0.load()?;
    let session = Session::new(program, Options::default().threads(threads))?;
    let measured = session.limits()?;
    let limit = Limit { threads, gflops: measured.gflops_per_second(), gigabytes: measured.gigabytes_per_second() };
    Ok((limit, session.simd_level().name()))
}

fn blank_report(suite: Suite, settings: &Settings, python: Option<&Python>) -> Result<Report> {
    let (mut limits, mut simd) = (Vec::new(), "");
    let counts = if suite == Suite::Gpu { &[default_threads()][..] } else { &settings.threads };
    for &threads in counts.iter().collect::<BTreeSet<_>>() {
        let limit;
        (limit, simd) = measure_limit(threads)?;
        limits.push(limit);
    }
    Ok(Report {
        version: VERSION,
        suite,
        cpu: cpu_name().unwrap_or_else(|| env::consts::ARCH.into()),
        simd: simd.into(),
        adapter: (suite == Suite::Gpu).then(Gpu::shared).transpose()?.map(|gpu| (gpu.to_string(), gpu.is_software())),
        called_from: if python.is_some_and(|python| calls_axlane(python, suite)) { "Python" } else { "Rust" }.into(),
        packages: python.map(|python| python.versions.clone()).unwrap_or_default(),
        rounds: settings.rounds() * suite.round_factor(),
        max_time: settings.max_time(),
        limits,
        rows: Vec::new(),
    })
}

/// Runs the workload once, which also brings its files into the system's cache. A worker reports any failure.
fn count_work(workload: &Workload) -> Option<Work> {
    match workload {
        Workload::Lengths { .. } | Workload::Decode { tokens: 0, .. } => return None,
        Workload::Decode { model, .. } => return decode::work(model).ok(),
        _ => {}
    }
    let (source, inputs) = workload.prepare().ok()?;
    let steps = Session::new(source.load().ok()?, Options::default()).ok()?.steps(&views(&inputs)).ok()?;
    Some(Work { flops: steps.iter().map(|step| step.flops).sum(), bytes: steps.iter().map(|step| step.bytes).sum() })
}

fn cpu_name() -> Option<String> {
    let description = fs::read_to_string("/proc/cpuinfo").ok()?;
    Some(description.lines().find(|line| line.starts_with("model name"))?.split_once(':')?.1.trim().into())
}
