//! The `axlane` command. Results go to standard output and all else to standard error; a failure exits with 1, and
//! bad syntax with 2.

#![forbid(unsafe_code)]

#[macro_use]
mod terminal;
mod units;

mod cases;
mod commands;
mod compare;
mod data;
mod inputs;
mod model;
mod repeat;
mod stand_ins;
mod writing;

use std::process::ExitCode;

use clap::Parser;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Runs and fine-tunes neural networks.
#[derive(Parser)]
#[command(name = "axlane", version)]
struct Arguments {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    axlane::tensor::files::protect_until_exit();
    match Arguments::parse().command.execute() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            format!("error: {error}").lines().for_each(terminal::note);
            ExitCode::FAILURE
        }
    }
}
