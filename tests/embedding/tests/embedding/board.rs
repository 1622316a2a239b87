//! The firmware under QEMU, with its UART on a terminal that is opened like any serial port.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use anyhow::{Context, Result, anyhow};
use rustix::fs::{Mode, OFlags};

use crate::{checkout, output_of};

const TARGET: &str = "thumbv7em-none-eabihf";
/// Set where the target's `core` has been built from source.
const TARGET_FLAGS: &str = "CARGO_TARGET_THUMBV7EM_NONE_EABIHF_RUSTFLAGS";
const QEMU: &str = "qemu-system-arm";

/// What this machine lacks to run the firmware.
pub fn missing() -> Option<String> {
    let arguments = ["--print", "target-libdir", "--target", TARGET];
    let libraries = output_of(Command::new("rustc").args(arguments));
    let has_core = libraries.is_ok_and(|it| Path::new(it.trim()).is_dir());
    if !has_core && std::env::var_os(TARGET_FLAGS).is_none() {
        return Some(format!("the firmware needs `rustup target add {TARGET}`"));
    }
    let version = output_of(Command::new(QEMU).arg("--version"));
    version.err().map(|_| format!("the firmware needs {QEMU}"))
}

fn build() -> Result<PathBuf> {
    let folder = checkout().join("tests/firmware");
    let arguments = ["build", "--locked", "--release", "--target-dir", "target"];
    output_of(
        Command::new(env!("CARGO"))
            .current_dir(&folder)
            .args(arguments),
    )?;
    Ok(folder.join(format!("target/{TARGET}/release/tensorway-firmware")))
}

/// It loses its power when it is dropped.
pub struct Board(Child);

impl Board {
    pub fn start() -> Result<(Self, File)> {
        static IMAGE: LazyLock<Result<PathBuf>> = LazyLock::new(build);
        let image = IMAGE.as_ref().map_err(|error| anyhow!("{error}"))?;
        let mut qemu = Command::new(QEMU);
        qemu.args(["-machine", "mps2-an386", "-nodefaults", "-nic", "none"])
            .args(["-display", "none", "-serial", "pty", "-kernel"]);
        let qemu = qemu.arg(image).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut board = Self(qemu.spawn()?);
        let mut line = String::new();
        BufReader::new(board.0.stdout.as_mut().context("no pipe")?).read_line(&mut line)?;
        let path = line.split(' ').find(|it| it.starts_with("/dev/pts/"));
        let path = path.with_context(|| format!("QEMU names no terminal in {line:?}"))?;
        let port = rustix::fs::open(
            path,
            OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        Ok((board, port.into()))
    }
}

impl Drop for Board {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}
