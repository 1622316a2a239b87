//! How long a campaign is, and the processes that it starts.

use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::str::FromStr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::Signal;
use tensorway::{Config, Key, Transport};

pub type Outcome = Result<()>;

/// Anything that takes this long has hung.
pub const HANG: Duration = Duration::from_secs(100);
const PART: &str = "CAMPAIGN_PART";

pub fn size<T>(short: T, full: T) -> T {
    match std::env::var_os("CAMPAIGN_FULL") {
        None => short,
        Some(_) => full,
    }
}

/// Whether this is the machine of `tests/verbs/with-soft-roce`, which is slow and has no way out.
pub fn is_emulated() -> bool {
    std::env::var_os("SOFT_ROCE_GUEST").is_some()
}

/// How many messages stand for `count` on this machine.
pub fn scale(count: u64) -> u64 {
    if is_emulated() { count / 6 } else { count }
}

pub fn first_seed() -> Result<u64> {
    let seed = std::env::var("CAMPAIGN_SEED").map_or(Ok(0), |it| it.trim().parse());
    seed.context("CAMPAIGN_SEED is not a number")
}

pub fn skip(reason: &str) -> Outcome {
    ensure!(
        !std::env::var("CI").is_ok_and(|it| it == "true"),
        "{reason}"
    );
    println!("skipped: {reason}");
    Ok(())
}

pub fn name_of(link: Transport) -> String {
    format!("{link:?}").to_lowercase()
}

/// Small tables, so that senders run out of credit and every page is soon backed.
pub fn config(key: Option<Key>, link: Option<Transport>) -> Config {
    let mut config = Config::default();
    config.key = key;
    config.wiring.link = link;
    config.limits.peers = 8;
    config.limits.requests = 256;
    config.limits.descriptions = 64;
    config.limits.unexpected_messages = 16;
    config.limits.unexpected_bytes = 512 << 10;
    config.spin = Duration::from_micros(20);
    (config.connect_timeout, config.close_timeout) = (2 * HANG, 2 * HANG);
    config
}

/// What a started process is to do.
#[derive(Debug)]
pub struct Part {
    pub name: String,
    words: Vec<String>,
}

impl Part {
    pub fn from_env() -> Option<Self> {
        let name = std::env::var(PART).ok()?;
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL)).ok()?;
        let words = std::env::args().skip(1).collect();
        Some(Self { name, words })
    }

    pub fn word<T: FromStr>(&self, index: usize) -> Result<T> {
        let word = self.words.get(index).and_then(|it| it.parse().ok());
        word.ok_or_else(|| anyhow!("word {index} makes no sense"))
    }

    /// This program for another part. Wherever it might leave a file by default is `folder`.
    pub fn command(name: &str, words: &[&dyn ToString], folder: &Path) -> Command {
        // A long run outlives the next build of its file.
        let mut command = Command::new("/proc/self/exe");
        command.env(PART, name).current_dir(folder);
        command.envs(["TMPDIR", "HOME", "XDG_RUNTIME_DIR"].map(|it| (it, folder)));
        command.args(words.iter().map(|it| it.to_string()));
        command
    }
}

/// It is killed if it is dropped.
pub struct Process(pub Child);

impl Process {
    pub fn wait(&mut self, deadline: Instant) -> Result<ExitStatus> {
        loop {
            if let Some(status) = self.0.try_wait()? {
                return Ok(status);
            }
            ensure!(Instant::now() < deadline, "it hangs");
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
