//! The Markdown form, which is also what the terminal shows.

use std::collections::{BTreeMap, BTreeSet};

use axlane::ir::printable;

use super::{Report, Row, rounded, threads_text, time_text};
use crate::{engine::Engine, suites::Suite};

pub(super) fn markdown(report: &Report) -> String {
    let Report { simd, called_from, rounds, max_time, .. } = report;
    let mut lines = vec![format!("# {}\n", report.suite.name())];
    lines.push(format!("- {}, {}; {rounds} round(s) of {max_time} s.", text(&report.cpu), text(simd)));
    lines.push(format!("- axlane is called from {}.", text(called_from)));
    lines.extend(report.adapter_text().map(|adapter| format!("- axlane-gpu runs on {}.", text(&adapter))));
    if !report.packages.is_empty() {
        let packages: Vec<_> = report.packages.iter().map(|(name, version)| format!("{name} {version}")).collect();
        lines.push(format!("- The peers are called from Python: {}.", text(&packages.join(", "))));
    }
    lines.extend(report.limits.iter().map(|limit| {
        format!(
            "- Limits on {}: {:.1} GFLOP/s, {:.1} GB/s.",
            threads_text(limit.threads),
            limit.gflops,
            limit.gigabytes
        )
    }));
    lines.push(String::new());
    lines.extend(grid(report));
    lines.push(String::new());
    lines.extend(means(report));
    lines.extend(scaling(report));
    for row in &report.rows {
        let subject = format!("- {}, {}, {}", text(&row.case), threads_text(row.threads), row.engine);
        if let Some(cause) = &row.failure {
            lines.push(format!("{subject} FAILED: {}", text(cause)));
        } else if matches!(row.engine, Engine::AxlaneProfileOn | Engine::AxlaneProfileOff)
            && let Some(speed) = report.speed_up(row, |engine| engine == Engine::Axlane)
        {
            lines.push(format!("{subject}: {:+.1}% time.", (1.0 / speed - 1.0) * 100.0));
        }
    }
    lines.join("\n") + "\n"
}

fn cells(report: &Report, row: &Row) -> Vec<(&'static str, Option<String>)> {
    let percent = |share: f64| format!("{:.1}%", share * 100.0);
    let speed_up = |is_rival: fn(Engine) -> bool| {
        report.speed_up(row, is_rival).filter(|_| !row.engine.is_peer()).map(|ratio| rounded(ratio) + "x")
    };
    let gflops = row.work.zip(row.median_seconds).map(|(work, time)| work.flops as f64 / time / 1e9);
    let peak = row
        .median_of(|round| Some(round.peak_bytes? as f64))
        .filter(|_| matches!(report.suite, Suite::Models | Suite::Finetune | Suite::Gguf));
    let kernels = row.rounds.first().filter(|_| matches!(report.suite, Suite::Abs | Suite::Conv));
    let over_cpu = report.speed_up(row, |engine| engine == Engine::Axlane).filter(|_| report.suite == Suite::Gpu);
    let is_checked = !matches!(row.engine, Engine::Llama | Engine::LlamaFlash);
    vec![
        ("Case", Some(text(&row.case))),
        ("Threads", Some(row.threads.to_string())),
        ("Engine", Some(row.engine.to_string())),
        ("Median", Some(row.median_seconds.map_or("failed".into(), time_text))),
        (
            "Tokens/s",
            row.median_seconds
                .filter(|_| matches!(report.suite, Suite::Decode | Suite::Gguf))
                .map(|time| rounded(1.0 / time)),
        ),
        ("Spread", row.spread.map(percent)),
        ("Speed-up", speed_up(Engine::is_peer)),
        ("Over onnxruntime", speed_up(|engine| engine == Engine::Onnxruntime)),
        ("Over the CPU", over_cpu.map(|ratio| rounded(ratio) + "x")),
        ("Gain of best level", report.gain_over_level(row).map(|ratio| rounded(ratio) + "x")),
        ("GFLOP/s", gflops.filter(|_| report.suite != Suite::Abs).map(rounded)),
        ("Of limit", report.share_of_limit(row).map(percent)),
        ("Set-up", row.median_of(|round| Some(round.setup_seconds).filter(|&time| time > 0.0)).map(time_text)),
        ("Peak MB", peak.map(|bytes| format!("{:.0}", bytes / 1e6))),
        (
            "Error",
            row.rounds
                .iter()
                .map(|round| round.error)
                .max_by(f64::total_cmp)
                .filter(|_| is_checked)
                .map(|error| format!("{error:.0e}")),
        ),
        ("Kernels", kernels.map(|round| text(&round.kernels.join(", ")))),
    ]
}

/// The table, without the columns that are empty.
fn grid(report: &Report) -> Vec<String> {
    let rows: Vec<_> = report.rows.iter().map(|row| cells(report, row)).collect();
    let mut lines = vec![String::from("|"); rows.len() + 2];
    for (column, &(heading, _)) in rows.first().into_iter().flatten().enumerate() {
        let values = rows.iter().map(|row| row[column].1.as_deref().unwrap_or_default());
        let Some(widest @ 1..) = values.clone().map(|value| value.chars().count()).max() else { continue };
        let width = widest.max(heading.len());
        let rule = "-".repeat(width);
        for (line, value) in lines.iter_mut().zip([heading, &rule].into_iter().chain(values)) {
            *line += &format!(" {value:width$} |");
        }
    }
    lines
}

/// The geometric mean and the worst of each group's speed-ups.
fn means(report: &Report) -> Vec<String> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for row in report.rows.iter().filter(|row| row.engine == Engine::Axlane) {
        if let Some(ratio) = report.speed_up(row, Engine::is_peer) {
            groups.entry((&row.group, row.threads)).or_default().push((ratio, &row.case));
        }
    }
    let line = |((group, threads), ratios): ((&String, usize), Vec<(f64, &String)>)| {
        let (worst, case) = ratios.iter().min_by(|a, b| a.0.total_cmp(&b.0)).filter(|_| ratios.len() > 1)?;
        let mean = (ratios.iter().map(|(ratio, _)| ratio.ln()).sum::<f64>() / ratios.len() as f64).exp();
        let all: BTreeSet<_> = report.rows.iter().filter(|row| row.group == *group).map(|row| &row.case).collect();
        Some(format!(
            "- {}, {}: {mean:.2}x the fastest peer in geometric mean over {} of {} cases; the worst is {} at {worst:.2}x.",
            text(group),
            threads_text(threads),
            ratios.len(),
            all.len(),
            text(case),
        ))
    };
    groups.into_iter().filter_map(line).collect()
}

/// What more threads gain on each case of the gradient suite, beside what they gain in the FMA test.
fn scaling(report: &Report) -> Vec<String> {
    let gflops = |threads| report.limits.iter().find(|limit| limit.threads == threads).map(|limit| limit.gflops);
    let own = || report.rows.iter().filter(|row| report.suite == Suite::Gradient && row.engine == Engine::Axlane);
    let line = |row: &Row| {
        let alone = own().find(|other| other.case == row.case && other.threads == 1)?;
        let (gain, limit) = (alone.median_seconds? / row.median_seconds?, gflops(row.threads)? / gflops(1)?);
        let (case, threads) = (text(&row.case), threads_text(row.threads));
        Some(format!("- {case}: {threads} give {gain:.2}x one, and {limit:.2}x in the FMA test."))
    };
    own().filter(|row| row.threads > 1).filter_map(line).collect()
}

/// A name that neither Markdown nor a terminal acts on. An underscore inside a word means nothing to Markdown.
fn text(name: &str) -> String {
    let characters: Vec<_> = printable(name).chars().collect();
    let is_letter = |index: usize| characters.get(index).is_some_and(|c| c.is_alphanumeric());
    let mut escaped = String::new();
    for (index, &c) in characters.iter().enumerate() {
        if "\\`*[]<>|&~$".contains(c) || (c == '_' && !(is_letter(index.wrapping_sub(1)) && is_letter(index + 1))) {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    escaped
}
