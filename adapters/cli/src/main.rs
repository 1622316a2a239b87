//! The `tensorway` command.

mod launch;
mod run;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;

/// Moves tensors between processes.
#[derive(Debug, Parser)]
#[command(name = "tensorway", version)]
enum Command {
    /// Start the ranks of a job on this host
    Run(run::Options),
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Run(options) => run::run(options),
    };
    result.unwrap_or_else(|error| {
        complain(format_args!("{error:#}"));
        ExitCode::FAILURE
    })
}

/// Writes a line to standard error in one piece, so that it does not mix with the ranks' output.
fn complain(message: impl Display) {
    // Ranks must still be ended when nobody reads this any more.
    let _ = io::stderr().write_all(format!("tensorway: {message}\n").as_bytes());
}
