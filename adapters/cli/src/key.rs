//! `tensorway key`: makes the secret that a job's ranks prove to each other.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use tensorway::Key;

use crate::output::print;

#[derive(Debug, Args)]
pub struct Options {
    /// A new file, which only you can read, for TENSORWAY_KEY_FILE. Without one the key is printed
    file: Option<PathBuf>,
}

pub fn key(options: &Options) -> Result<()> {
    let key = Key::random();
    let text = key.reveal().context("the key is no text")?;
    let Some(path) = &options.file else {
        return print(format_args!("{text}"));
    };
    // Never over an old file: that may be a running job's key, or open to others.
    let file = File::options()
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path);
    file.and_then(|mut file| writeln!(file, "{text}"))
        .with_context(|| format!("cannot make {}", path.display()))
}
