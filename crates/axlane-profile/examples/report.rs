//! Prints a saved profile and writes its page and Chrome trace beside it; given two, compares them.
//!
//! `cargo run -p axlane-profile --example report -- PROFILE.json [LATER.json]`

use std::path::PathBuf;
use std::process::ExitCode;

use axlane_profile::{Error, GroupBy, Profile};

fn report(paths: &[PathBuf]) -> Result<String, Error> {
    match paths {
        [path] => {
            let profile = Profile::load(path)?;
            profile.save_html(path.with_added_extension("html"))?;
            profile.save_chrome_trace(path.with_added_extension("trace.json"))?;
            Ok(profile.table(GroupBy::Node, 10, 100))
        }
        [before, after] => Ok(Profile::load(before)?.compare(&Profile::load(after)?, GroupBy::Node).table(10, 100)),
        _ => Err(Error::Invalid("expected the paths of one or two saved profiles".to_owned())),
    }
}

fn main() -> ExitCode {
    match report(&Vec::from_iter(std::env::args_os().skip(1).map(PathBuf::from))) {
        Ok(text) => print!("{text}"),
        Err(error) => {
            eprintln!("{error}");
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}
