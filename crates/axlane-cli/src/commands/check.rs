use std::{
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
    path::{Path, PathBuf},
};

use axlane::{Options, ir::printable};
use serde_json::json;

use crate::{
    Result, cases,
    compare::{Deviation, Tolerance},
    model::ComputeFlags,
    terminal::{self, plural},
};

#[derive(clap::Args)]
pub(crate) struct Check {
    /// A case (model.onnx beside test_data_set_N folders), or a folder of cases
    #[arg(required = true, value_name = "DIR")]
    folders: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    tolerance: Tolerance,
    #[command(flatten)]
    compute: ComputeFlags,
}

impl Check {
    pub(crate) fn execute(self) -> Result {
        let options = self.compute.options()?;
        let cases = self.folders.iter().map(|folder| cases::find(folder)).collect::<Result<Vec<_>>>()?.concat();
        let (mut reports, mut failed) = (Vec::new(), 0);
        for case in &cases {
            let (mut worst, mut phase) = (None, "load");
            // One case's bug must not hide the other cases' results.
            let outcome = catch_unwind(AssertUnwindSafe(|| self.check(case, &options, &mut worst, &mut phase)));
            let phase = if outcome.is_ok() { phase } else { "panic" };
            let failure = outcome.unwrap_or_else(|_| Err("axlane panicked".into())).err().map(|e| e.to_string());
            failed += usize::from(failure.is_some());
            if !self.json {
                terminal::print(&describe(case, worst, failure.as_deref()))?;
            }
            reports.push(json!({
                "case": case.to_string_lossy(), "passed": failure.is_none(), "failure": failure,
                "failed_in": failure.as_ref().map(|_| phase),
                "max_error": worst.map(|worst| worst.absolute), "max_scaled_error": worst.map(|worst| worst.scaled),
            }));
        }
        let passed = cases.len() - failed;
        if self.json {
            terminal::print_json(&json!({"cases": reports, "passed": passed, "failed": failed}))?;
        } else {
            terminal::print(&format!("{passed} passed, {failed} failed"))?;
        }
        if failed > 0 {
            bail!("{failed} of {} failed", plural(cases.len(), "case"));
        }
        Ok(())
    }

    fn check(&self, case: &Path, options: &Options, worst: &mut Option<Deviation>, phase: &mut &str) -> Result {
        let session = crate::model::session(axlane::load(case.join(cases::MODEL))?, options.clone())?;
        let (program, tolerance) = (session.program(), self.tolerance.for_model(session.program()));
        *phase = "data";
        for data_set in cases::data_sets(case)? {
            *phase = "data";
            let strings = &mut program.vocabulary();
            let (inputs, expected) =
                (cases::inputs(&data_set, program, strings)?, cases::outputs(&data_set, program, strings)?);
            let place = data_set.file_name().unwrap_or_default().display();
            *phase = "run";
            let results = session.run(&inputs.views()).map_err(|error| format!("{place}: {error}"))?;
            *phase = "compare";
            let mut results: HashMap<_, _> = program.outputs().iter().map(|output| &output.name).zip(results).collect();
            for (output, expected) in program.output_ports().iter().zip(&expected) {
                let found = output.join(output.parts.iter().filter_map(|part| results.remove(part)).collect())?;
                (tolerance.compare_data(&found, expected, worst.get_or_insert_default()))
                    .map_err(|problem| format!("{place}: output {:?} {problem}", output.name))?;
            }
        }
        Ok(())
    }
}

fn describe(case: &Path, worst: Option<Deviation>, failure: Option<&str>) -> String {
    let mut text =
        format!("{}  {}", if failure.is_some() { "FAIL" } else { "ok  " }, printable(&case.to_string_lossy()));
    match worst {
        Some(Deviation { absolute, scaled }) if absolute > 0.0 => {
            text += &format!("  error {absolute:.1e} ({scaled:.1e} of the largest value)");
        }
        _ if failure.is_none() => text += "  exact",
        _ => {}
    }
    failure.into_iter().flat_map(str::lines).fold(text, |text, line| text + "\n      " + &printable(line))
}
