//! `tensorway run`: the launcher's command line.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Args;

use crate::launch::{self, Bind, Link, Plan};
use crate::units::parse_seconds;

#[derive(Debug, Args)]
pub struct Options {
    /// How many ranks to start
    #[arg(short = 'n', long, value_name = "N", value_parser = parse_ranks)]
    ranks: u32,
    /// The link between the ranks [default: TENSORWAY_LINK, or shm]
    #[arg(long, value_enum, ignore_case = true)]
    link: Option<Link>,
    /// Where the ranks may run
    #[arg(long, value_enum, ignore_case = true, default_value_t = Bind::None)]
    bind: Bind,
    /// Let the other ranks run on when one fails
    #[arg(long)]
    keep_going: bool,
    /// How long a rank that is asked to end may take before it is killed
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds, default_value = "2")]
    grace: Duration,
    /// The program that every rank runs, and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(options: Options) -> Result<ExitCode> {
    launch::launch(&Plan {
        ranks: options.ranks,
        command: options.command,
        link: options.link,
        bind: options.bind,
        keep_going: options.keep_going,
        grace: options.grace,
    })
}

fn parse_ranks(text: &str) -> Result<u32, &'static str> {
    match text.trim().parse() {
        Ok(0) => Err("a job needs at least one rank"),
        Ok(ranks) => Ok(ranks),
        Err(_) => Err("give a whole number, such as 2"),
    }
}
