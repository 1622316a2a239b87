//! Hosts that are network namespaces, and the ranks that run on them.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use tempfile::TempDir;

pub const TENSORWAY: &str = env!("CARGO_BIN_EXE_tensorway");
/// Bounds every process, so that a hang fails its test and leaves nothing running.
const GUARD: &str = "timeout --kill-after=5 240";

pub fn skip(reason: &str) {
    assert!(env::var("CI").is_err(), "{reason}");
    eprintln!("skipped: {reason}");
}

/// A network namespace with its own `/etc/hosts`, which lasts until this is dropped.
pub struct Host {
    holder: Child,
    pub folder: TempDir,
}

impl Host {
    /// A host with only a loopback interface.
    pub fn alone() -> Option<Self> {
        let host = Self::hold("unshare --user --map-root-user", "127.0.1.1 first");
        if host.is_none() {
            skip("network namespaces need unshare, nsenter, ip and leave to make a user namespace");
        }
        host
    }

    /// Two hosts, joined by `eth0` (10.0.0.x and fd00::x) and `eth1` (10.0.1.x). As on Debian, the
    /// first knows its own name, `first`, as 127.0.1.1.
    pub fn pair() -> Option<[Self; 2]> {
        let first = Self::alone()?;
        let second = Self::hold(&format!("{} unshare", first.enter()), "10.0.0.1 first")?;
        for name in ["eth0", "eth1"] {
            let id = second.holder.id();
            first.run(&format!(
                "ip link add {name} type veth peer name {name} netns {id}"
            ));
        }
        for (host, number) in [(&first, 1), (&second, 2)] {
            host.run(&format!(
                "ip address add 10.0.0.{number}/24 dev eth0 && ip address add 10.0.1.{number}/24 dev eth1 &&
                 ip address add fd00::{number}/64 dev eth0 nodad && ip link set eth0 up && ip link set eth1 up"
            ));
        }
        Some([first, second])
    }

    fn hold(unshare: &str, names: &str) -> Option<Self> {
        let folder = TempDir::new().unwrap();
        fs::write(
            folder.path().join("hosts"),
            format!("127.0.0.1 localhost\n{names}\n"),
        )
        .unwrap();
        let script = format!(
            "exec {unshare} --net --mount --uts sh -c 'mount --bind {}/hosts /etc/hosts && hostname localhost &&
             ip link set lo up && command -v nsenter && exec cat'",
            folder.path().display()
        );
        let mut command = Command::new("sh");
        command
            .args(["-c", &script])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut host = Self {
            holder: command.spawn().unwrap(),
            folder,
        };
        let ready = BufReader::new(host.holder.stdout.take().unwrap())
            .lines()
            .next();
        ready.map(|_| host)
    }

    /// The start of a command line that runs the rest here, from outside the user namespace.
    fn enter(&self) -> String {
        format!(
            "{} --user --preserve-credentials",
            self.enter_from_other_host()
        )
    }

    pub fn enter_from_other_host(&self) -> String {
        format!("nsenter --target {} --net --mount --uts", self.holder.id())
    }

    /// Starts a shell script here, in which `$PROGRAM` is a rank and `$TENSORWAY` the command.
    pub fn start(&self, script: &str) -> Process {
        let program = env::current_exe().unwrap().display().to_string();
        let mut command = Command::new("sh");
        command.args([
            "-c",
            &format!("exec {GUARD} {} sh -c \"$0\"", self.enter()),
            script,
        ]);
        command
            .env_clear()
            .env("PATH", env::var_os("PATH").unwrap_or_default());
        command.env(
            "PROGRAM",
            format!("{program} --exact rank::program --ignored --nocapture"),
        );
        command.env("TENSORWAY", TENSORWAY).env("AS_RANK", "1");
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        Process(command.spawn().unwrap())
    }

    pub fn run(&self, script: &str) -> String {
        let output = self.start(script).0.wait_with_output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // This closes its input, at which it ends.
        let _ = self.holder.wait();
    }
}

pub struct Process(Child);

/// What the ranks of these processes have said, sorted.
pub fn reports(processes: impl IntoIterator<Item = Process>) -> Vec<String> {
    let mut reports = Vec::new();
    for process in processes.into_iter().collect::<Vec<_>>() {
        let errors = String::from_utf8(process.0.wait_with_output().unwrap().stderr).unwrap();
        eprint!("{errors}");
        reports.extend(
            errors
                .lines()
                .filter_map(|line| Some(line.strip_prefix("> ")?.into())),
        );
    }
    reports.sort();
    reports
}

/// The reports of ranks that listen at these hosts, or nowhere. Loopback means that TCP was forced.
pub fn expected(hosts: &[&str]) -> Vec<String> {
    let report = |(rank, host): (usize, &&str)| {
        let is_near =
            |&other: &usize| other != rank && hosts[other] == *host && *host != "127.0.0.1";
        let shared: Vec<usize> = (0..hosts.len()).filter(is_near).collect();
        let listening: Vec<_> = [host].into_iter().filter(|it| !it.is_empty()).collect();
        format!(
            "{rank} of {} shares with {shared:?} and listens at {listening:?}",
            hosts.len()
        )
    };
    let mut reports: Vec<String> = hosts.iter().enumerate().map(report).collect();
    reports.sort();
    reports
}

pub fn assert_all_say(reports: &[String], count: usize, words: &str) {
    assert_eq!(reports.len(), count, "{reports:#?}");
    assert!(reports.iter().all(|it| it.contains(words)), "{reports:#?}");
}
