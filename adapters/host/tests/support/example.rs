//! Running one of the crate's examples.

use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

const HANG: Duration = Duration::from_secs(120);

pub fn command(name: &str) -> Command {
    let test = std::env::current_exe().unwrap();
    let profile = test.ancestors().nth(2).unwrap();
    let mut command = Command::new(profile.join("examples").join(name));
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// The exit code, output and errors. The example's children share the pipes, so this returns only
/// once they have ended too.
pub fn finish(child: Child) -> (Option<i32>, String, String) {
    let (done, outcome) = mpsc::channel();
    std::thread::spawn(move || done.send(child.wait_with_output().unwrap()));
    let output = outcome.recv_timeout(HANG).expect("every process ends");
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (
        output.status.code(),
        text(output.stdout),
        text(output.stderr),
    )
}
