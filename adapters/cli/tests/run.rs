//! `tensorway run`, with shell scripts as the ranks.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group, test_kill_process};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::thread::{CpuSet, sched_getaffinity};

const TENSORWAY: &str = env!("CARGO_BIN_EXE_tensorway");

/// Prints the ids of a rank, and of a grandchild that ignores `SIGTERM` in a session of its own.
const FAMILY: &str = r#"echo $$; (setsid sh -c 'trap "" TERM; echo $$; exec sleep 60' &)"#;

fn command(options: &str, script: &str) -> Command {
    let mut command = Command::new(TENSORWAY);
    command.arg("run").args(options.split_whitespace());
    command.args(["--", "sh", "-c", script]);
    command
}

struct Job {
    launcher: Child,
    output: BufReader<ChildStdout>,
}

struct Ended {
    status: Option<i32>,
    /// Sorted, since ranks print in any order.
    lines: Vec<String>,
    errors: String,
}

impl Job {
    fn start(mut command: Command) -> Self {
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut launcher = piped
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()
            .unwrap();
        let output = BufReader::new(launcher.stdout.take().unwrap());
        Self { launcher, output }
    }

    fn read_process_ids(&mut self, count: usize) -> Vec<Pid> {
        let lines = (&mut self.output).lines().take(count);
        let ids = lines.map(|line| Pid::from_raw(line.unwrap().parse().unwrap()).unwrap());
        let ids: Vec<_> = ids.collect();
        assert_eq!(ids.len(), count);
        ids
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.launcher), signal).unwrap();
    }

    fn finish(self) -> Ended {
        let started = Instant::now();
        let output = self.launcher.wait_with_output().unwrap();
        let mut lines: Vec<_> = self.output.lines().map(Result::unwrap).collect();
        lines.sort();
        assert!(
            started.elapsed() < Duration::from_secs(30),
            "a sleep ran its course"
        );
        Ended {
            status: output.status.code(),
            lines,
            errors: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

fn run(options: &str, script: &str) -> Ended {
    Job::start(command(options, script)).finish()
}

fn all_gone(processes: &[Pid]) -> bool {
    processes.iter().all(|&id| test_kill_process(id).is_err())
}

#[test]
fn ranks_learn_their_place_and_their_output_passes_through() {
    let script = "echo $TENSORWAY_RANK/$TENSORWAY_SIZE; echo $TENSORWAY_JOB $TENSORWAY_KEY >&2";
    let ended = run("-n 3 --link SHM", script);
    assert_eq!(ended.status, Some(0));
    assert_eq!(ended.lines, ["0/3", "1/3", "2/3"]);
    let shared = ended.errors.lines().next().unwrap();
    assert_eq!(shared.split_whitespace().count(), 2);
    assert_eq!(ended.errors, format!("{shared}\n").repeat(3));
}

#[test]
fn only_rank_zero_reads_standard_input() {
    let mut job = Job::start(command("-n 2", "echo $TENSORWAY_RANK:$(cat)"));
    let input = job.launcher.stdin.as_mut().unwrap();
    input.write_all(b"hello").unwrap();
    assert_eq!(job.finish().lines, ["0:hello", "1:"]);
}

#[test]
fn on_a_terminal_rank_zero_reads_and_control_c_ends_the_job() {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let mut keyboard = File::from(openpt(flags).unwrap());
    unlockpt(&keyboard).unwrap();
    let script = "read word && echo got $word; exec sleep 60";
    let mut launcher = Command::new("setsid")
        .args(["--ctty", "env", "--default-signal=INT", TENSORWAY])
        .args(command("-n 2", script).get_args())
        .stdin(ioctl_tiocgptpeer(&keyboard, flags).unwrap())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    keyboard.write_all(b"it\n").unwrap();
    let mut reply = [0; 7];
    let output = launcher.stdout.as_mut().unwrap();
    output.read_exact(&mut reply).unwrap();
    assert_eq!(&reply, b"got it\n");
    keyboard.write_all(b"\x03").unwrap();
    assert_eq!(launcher.wait().unwrap().code(), Some(130));
}

#[test]
fn a_failure_is_named_ends_the_others_and_gives_the_status() {
    for (failure, status, how) in [
        ("exit 7", 7, "exited with status 7"),
        ("kill -KILL $$", 137, "was killed by signal 9 (SIGKILL)"),
    ] {
        let script = format!("[ $TENSORWAY_RANK = 1 ] && {failure}; exec sleep 60");
        let ended = run("-n 3", &script);
        assert_eq!(ended.status, Some(status));
        let expected = format!("tensorway: rank 1 {how}; ending the other ranks\n");
        assert_eq!(ended.errors, expected);
    }
}

#[test]
fn a_rank_that_ignores_the_request_to_end_is_killed() {
    let script = "trap '' TERM; echo $$; [ $TENSORWAY_RANK = 0 ] && { cat; exit 3; }; sleep 60";
    let mut job = Job::start(command("-n 2 --grace 0.1", script));
    let ranks = job.read_process_ids(2);
    let ended = job.finish();
    assert_eq!(ended.status, Some(3));
    assert!(ended.errors.contains("rank 1 did not end within 100ms"));
    assert!(all_gone(&ranks));
}

#[test]
fn with_keep_going_the_others_finish_and_the_first_failure_counts() {
    let script = "[ $TENSORWAY_RANK = 1 ] && exit 5; cat; echo finished; exit 6";
    let mut job = Job::start(command("-n 2 --keep-going", script));
    let mut errors = BufReader::new(job.launcher.stderr.take().unwrap()).lines();
    let first = errors.next().unwrap().unwrap();
    assert_eq!(first, "tensorway: rank 1 exited with status 5");
    let ended = job.finish();
    assert_eq!(
        (ended.status, ended.lines),
        (Some(5), vec!["finished".into()])
    );
}

#[test]
fn signals_reach_every_rank() {
    for (signal, name) in [(Signal::TERM, "TERM"), (Signal::USR1, "USR1")] {
        let script = format!("trap 'echo caught; exit 0' {name}; sleep 60 & echo $$; wait");
        let mut job = Job::start(command("-n 2", &script));
        job.read_process_ids(2);
        job.signal(signal);
        assert_eq!(job.finish().lines, ["caught", "caught"]);
    }
}

#[test]
fn under_nohup_a_hangup_does_not_end_the_job() {
    let mut nohup = Command::new("nohup");
    nohup.arg(TENSORWAY);
    nohup.args(command("-n 1 --grace 0", "echo $$; cat").get_args());
    let mut job = Job::start(nohup);
    job.read_process_ids(1);
    job.signal(Signal::HUP);
    sleep(Duration::from_millis(100));
    assert_eq!(job.finish().status, Some(0));
}

#[test]
fn a_job_that_succeeds_leaves_no_orphans() {
    let mut job = Job::start(command("-n 1 --grace 0.1", &format!("{FAMILY}; cat")));
    let family = job.read_process_ids(2);
    assert_eq!(job.finish().status, Some(0));
    assert!(all_gone(&family));
}

#[test]
fn killing_the_launcher_or_its_group_leaves_no_orphans() {
    for kill in [kill_process, kill_process_group] {
        let mut job = Job::start(command("-n 2", &format!("{FAMILY}; sleep 60")));
        let family = job.read_process_ids(4);
        kill(Pid::from_child(&job.launcher), Signal::KILL).unwrap();
        // The pipes stay open until the supervisor has reaped everybody and gone.
        assert_eq!(job.finish().status, None);
        assert!(all_gone(&family));
    }
}

#[test]
fn killing_the_supervisor_leaves_no_orphans() {
    let mut job = Job::start(command("-n 1", &format!("echo $PPID; {FAMILY}; sleep 60")));
    let family = job.read_process_ids(3);
    kill_process(family[0], Signal::KILL).unwrap();
    assert_eq!(job.finish().status, Some(137));
    assert!(all_gone(&family));
}

#[test]
fn bound_ranks_take_the_allowed_cpus_in_turn() {
    let allowed = sched_getaffinity(None).unwrap();
    let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    let turns = cpus.cycle().take(5).enumerate();
    let expected = turns.map(|(rank, cpu)| format!("{rank} Cpus_allowed_list: {cpu}"));
    let script = "echo $TENSORWAY_RANK $(grep Cpus_allowed_list /proc/self/status)";
    assert_eq!(
        run("-n 5 --bind Core", script).lines,
        Vec::from_iter(expected)
    );
}

#[test]
fn mistakes_are_explained() {
    let not_a_program = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
    for (arguments, status, message) in [
        (["-n", "0", "true"], 2, "at least one rank"),
        (["-n", "two", "true"], 2, "whole number"),
        (["-n", "2", "--"], 2, "<PROGRAM>"),
        (["-n2", "--link=pigeon", "true"], 2, "shm"),
        (["-n2", "--grace=nan", "true"], 2, "number of seconds"),
        (["-n", "2", "./absent"], 127, "cannot start \"./absent\""),
        (["-n", "2", not_a_program], 126, "Permission denied"),
    ] {
        let mut command = Command::new(TENSORWAY);
        command.arg("run").args(arguments);
        let ended = Job::start(command).finish();
        assert_eq!(ended.status, Some(status));
        assert!(ended.errors.contains(message), "{}", ended.errors);
    }
}
