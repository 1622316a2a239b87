//! Tensorway inside other programs: firmware, and a runtime with a link and a device of its own.

mod board;
mod firmware;
mod outside;
#[path = "../../../firmware/src/service.rs"]
mod service;
mod streams;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

fn checkout() -> PathBuf {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2);
    root.expect("this package is in tests/").into()
}

/// What a command that has to succeed prints.
fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    let printed = String::from_utf8([output.stdout, output.stderr].concat())?;
    ensure!(output.status.success(), "{command:?} failed:\n{printed}");
    Ok(printed)
}
