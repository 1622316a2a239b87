//! Writing lines that nobody may be reading, which `println!` answers with a panic.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};

/// Writes a line to standard output. A reader that has seen enough, such as `head`, is no error.
pub fn print(line: impl Display) -> Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

/// Writes a line to standard error in one piece, so that it does not mix with the ranks' output.
pub fn complain(message: impl Display) {
    // Ranks must still be ended when nobody reads this any more.
    let _ = io::stderr().write_all(format!("tensorway: {message}\n").as_bytes());
}
