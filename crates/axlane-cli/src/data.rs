//! Files of rows, and the flags that say how to read them.

use std::{
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use axlane::data::{Columns, Data, Format};
use clap::error::ErrorKind;

use crate::Result;

#[derive(clap::Args)]
pub(crate) struct DataFlags {
    /// json, jsonl, csv, tsv or text [default: by the file's name and its first line]
    #[arg(long, value_name = "FORMAT", help_heading = "Reading the file")]
    pub(crate) format: Option<Format>,
    /// What the file calls its columns, such as text=review,label=stars. A name alone stands for text
    #[arg(long, visible_alias = "column", value_name = "KNOWN=NAME,...", help_heading = "Reading the file")]
    columns: Option<Columns>,
}

impl DataFlags {
    /// A file, or standard input for `-`.
    pub(crate) fn read(&self, path: &Path) -> Result<Data> {
        Ok(Data::read(path)?.in_format(self.format).with_columns(self.columns.clone().unwrap_or_default()))
    }
}

/// Texts from a file, for a command that also takes them as its arguments.
#[derive(clap::Args)]
pub(crate) struct TextFile {
    /// One text a line; CSV, TSV or JSON with a column named text; or - for standard input
    #[arg(short, long, conflicts_with = "texts")]
    pub(crate) file: Option<PathBuf>,
    #[command(flatten)]
    flags: DataFlags,
}

impl TextFile {
    /// The `given` texts, or else those of the file or of standard input. With none, it exits and shows `example`.
    pub(crate) fn texts(&self, given: &[String], example: &str) -> Result<Vec<String>> {
        let path = match &self.file {
            Some(path) => path,
            None if !given.is_empty() && (self.flags.format.is_some() || self.flags.columns.is_some()) => {
                bail!("--format and --columns are for a file; give --file")
            }
            None if !given.is_empty() => return Ok(given.to_vec()),
            None if !io::stdin().is_terminal() => Path::new("-"),
            None => {
                let usage = format!("give some texts, as in: axlane {example}\n");
                clap::Error::raw(ErrorKind::MissingRequiredArgument, usage).exit()
            }
        };
        Ok(self.flags.read(path)?.texts()?)
    }
}
