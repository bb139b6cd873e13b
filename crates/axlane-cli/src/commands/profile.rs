use std::{
    ffi::{OsStr, OsString},
    path::PathBuf,
};

use axlane::profile::{self, GroupBy};

use crate::{
    Result,
    inputs::SampleInputs,
    model::{self, ComputeFlags},
    repeat::RepeatFlags,
    terminal,
};

#[derive(clap::Args)]
pub(crate) struct Profile {
    #[arg(help = model::HELP, required_unless_present = "compare")]
    model: Option<OsString>,
    /// Compare two saved profiles, instead of running a model
    #[arg(long, num_args = 2, value_names = ["BEFORE.json", "AFTER.json"], action = clap::ArgAction::Set)]
    #[arg(conflicts_with_all = ["model", "trace", "html", "save"])]
    compare: Vec<PathBuf>,
    /// Group steps by node, operator or layer
    #[arg(long, default_value_t, value_name = "GROUP")]
    by: GroupBy,
    /// Rows in the table
    #[arg(long, default_value_t = 20, value_name = "N")]
    top: usize,
    /// Write a Chrome trace, which Perfetto opens
    #[arg(long, value_name = "T.json")]
    trace: Option<PathBuf>,
    /// Write a self-contained page with plots and a sortable table
    #[arg(long, value_name = "R.html")]
    html: Option<PathBuf>,
    /// Save the profile, for --compare
    #[arg(long, value_name = "P.json")]
    save: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    inputs: SampleInputs,
    #[command(flatten)]
    repeat: RepeatFlags,
    #[command(flatten)]
    compute: ComputeFlags,
}

impl Profile {
    pub(crate) fn execute(self) -> Result {
        let (rows, width) = (self.top, terminal::width());
        let Some(model) = &self.model else {
            let [before, after] = [0, 1].map(|side| profile::Profile::load(&self.compare[side]));
            let (before, after) = (before?, after?);
            let comparison = before.compare(&after, self.by);
            return terminal::print(&if self.json { comparison.to_json() } else { comparison.table(rows, width) });
        };
        let profile = self.record(model)?;
        terminal::print(&if self.json { profile.to_json() } else { profile.table(self.by, rows, width) })?;
        self.trace.map(|path| profile.save_chrome_trace(path)).transpose()?;
        self.html.map(|path| profile.save_html(path)).transpose()?;
        self.save.map(|path| profile.save(path)).transpose()?;
        Ok(())
    }

    fn record(&self, model: &OsStr) -> Result<profile::Profile> {
        let (source, session) = model::open(model, self.compute.options()?)?;
        let inputs = self.inputs.gather(&source, session.program())?;
        self.repeat.warm_up(&session, &inputs.views())?;
        session.record_profile(true);
        self.repeat.measure(&session, &inputs.views())?;
        let mut profile = session.profiles(&source.to_string())?.into_iter().next().ok_or("no run was recorded")?;
        let notes = [
            ("inputs", inputs.describe()),
            ("device", model::device(&session).into()),
            ("simd", session.simd_level().to_string()),
            ("threads", session.threads().to_string()),
        ];
        profile.notes.extend(notes.map(|(key, text)| (key.to_owned(), text)));
        Ok(profile)
    }
}
