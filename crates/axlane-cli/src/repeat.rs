//! Running a model many times, within a time limit.

use std::time::{Duration, Instant};

use axlane::{Session, TensorView};

use crate::{Result, compare::non_negative, terminal};

#[derive(clap::Args)]
#[command(next_help_heading = "Timing")]
pub(crate) struct RepeatFlags {
    /// Untimed runs after the first run
    #[arg(long, default_value_t = 3, value_name = "N")]
    warmup: u32,
    /// Timed runs
    #[arg(long, default_value_t = 100, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    repeat: u32,
    /// Stop warming up, and then timing, after this long
    #[arg(long, default_value = "5", value_name = "SECONDS", value_parser = non_negative)]
    max_time: f64,
}

type Views<'a> = &'a [(&'a str, TensorView<'a>)];

impl RepeatFlags {
    /// Gives the time of the first run, which also plans and packs.
    pub(crate) fn warm_up(&self, session: &Session, inputs: Views<'_>) -> Result<Duration> {
        let first = time_run(session, inputs)?;
        self.runs("Warming up", self.warmup, session, inputs)?;
        Ok(first)
    }

    /// Gives at least one time.
    pub(crate) fn measure(&self, session: &Session, inputs: Views<'_>) -> Result<Vec<Duration>> {
        self.runs("Timing", self.repeat, session, inputs)
    }

    fn runs(&self, label: &str, count: u32, session: &Session, inputs: Views<'_>) -> Result<Vec<Duration>> {
        let (bar, start) = (terminal::progress_bar(label, Some(count.into()), "{pos}/{len}"), Instant::now());
        let mut times = Vec::new();
        while times.len() < count as usize && (times.is_empty() || start.elapsed().as_secs_f64() < self.max_time) {
            times.push(time_run(session, inputs)?);
            bar.inc(1);
        }
        bar.finish_and_clear();
        Ok(times)
    }
}

fn time_run(session: &Session, inputs: Views<'_>) -> Result<Duration> {
    let start = Instant::now();
    session.run(inputs)?;
    Ok(start.elapsed())
}
