//! The ranks' parent: starts them, watches them, and ends what is left.

use std::collections::HashMap;
use std::io::{ErrorKind, PipeReader, Read};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result};
use nix::unistd::{getpgid, getpgrp};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, WaitOptions, WaitStatus, kill_process, setsid, wait, waitpid};
use rustix::thread::{CpuSet, sched_getaffinity};
use tensorway::{Job, Obituary};

use super::signals::{Notice, Request, Signals};
use super::{Bind, Plan, descendants, describe, exit_status, system};
use crate::output::complain;

/// The statuses that shells give for a program that is missing, and for one that cannot run.
const NOT_FOUND: u8 = 127;
const CANNOT_RUN: u8 = 126;
const KILLED: u8 = 128 + 9;

/// Runs the job and gives its exit status. No descendant outlives this call.
pub fn supervise(plan: &Plan, signals: &Signals, launcher: PipeReader) -> u8 {
    let mut supervisor = Supervisor {
        plan,
        signals,
        launcher_group: getpgrp(),
        job: None,
        obituaries: Vec::new(),
        running: HashMap::new(),
        first_failure: None,
        kill_at: None,
        asked_to_end: false,
    };
    if let Err(error) = supervisor.start().and_then(|()| supervisor.watch(launcher)) {
        complain(format_args!("{error:#}"));
        supervisor.first_failure.get_or_insert(1);
    }
    descendants::kill_all_except(&[]);
    supervisor.first_failure.unwrap_or(0)
}

struct Supervisor<'a> {
    plan: &'a Plan,
    signals: &'a Signals,
    launcher_group: nix::unistd::Pid,
    job: Option<Job>,
    obituaries: Vec<Obituary>,
    /// The rank of each process that has not been reaped, so whose id cannot have been reused.
    running: HashMap<Pid, u32>,
    first_failure: Option<u8>,
    /// Set once the job is ending.
    kill_at: Option<Instant>,
    /// Whether we have sent `SIGTERM` ourselves, which makes later deaths no news.
    asked_to_end: bool,
}

impl Supervisor<'_> {
    fn start(&mut self) -> Result<()> {
        descendants::adopt_orphans()?;
        let job = self.job.insert(Job::new(self.plan.ranks)?);
        let (program, arguments) = self.plan.command.split_first().context("no program")?;
        let mut placements = placements(self.plan.bind)?.into_iter().cycle();
        for rank in 0..self.plan.ranks {
            let mut command = Command::new(program);
            command.args(arguments).envs(job.member(rank).environment());
            command.envs(self.plan.link.map(|link| ("TENSORWAY_LINK", link.name())));
            if rank > 0 {
                command.stdin(Stdio::null());
            }
            system::prepare_rank(&mut command, self.signals.original_mask, placements.next());
            let child = command.spawn().inspect_err(|error| {
                let missing = error.kind() == ErrorKind::NotFound;
                self.first_failure = Some(if missing { NOT_FOUND } else { CANNOT_RUN });
            });
            let child =
                child.with_context(|| format!("cannot start {program:?} as rank {rank}"))?;
            self.running.insert(Pid::from_child(&child), rank);
        }
        // Only now, as the ranks had to inherit the group: a SIGKILL for all of it must miss us.
        setsid().context("cannot leave the launcher's process group")?;
        Ok(())
    }

    /// Returns when no descendant is left, or when those that are left must be killed.
    fn watch(&mut self, mut launcher: PipeReader) -> Result<()> {
        loop {
            let left = self.kill_at.map(|time| time.duration_since(Instant::now()));
            if left.is_some_and(|left| left.is_zero()) {
                self.report_stragglers();
                return Ok(());
            }
            let timeout = left.map(Timespec::try_from).transpose()?;
            let mut sources = [
                PollFd::new(&launcher, PollFlags::IN),
                PollFd::new(self.signals, PollFlags::IN),
            ];
            retry_on_intr(|| poll(&mut sources, timeout.as_ref()))?;
            let [relayed, signalled] = sources.map(|source| !source.revents().is_empty());
            if relayed {
                let mut request = [0; 2];
                if launcher.read_exact(&mut request).is_err() {
                    // The launcher was killed outright, and so is its job.
                    return Ok(());
                }
                self.forward(Request::from_bytes(request));
            } else if signalled {
                match self.signals.next()? {
                    Notice::Child(first) if !self.reap(first)? => return Ok(()),
                    // Whoever signals us by name or group signals the launcher too.
                    Notice::Child(_) | Notice::Forward(_) => {}
                }
            }
        }
    }

    fn forward(&mut self, request: Request) {
        for &process in self.running.keys() {
            let group = getpgid(Some(nix::unistd::Pid::from_raw(process.as_raw_pid())));
            let has_it = request.from_keyboard && group == Ok(self.launcher_group);
            if !has_it && let Some(signal) = request.signal() {
                // A rank that has changed its user is beyond our reach.
                let _ = kill_process(process, signal);
            }
        }
        if request.ends_the_job() {
            self.start_grace_period();
        }
    }

    /// Collects the children that have ended, and says whether any is left.
    fn reap(&mut self, first: Option<Pid>) -> Result<bool> {
        // `wait` goes by age, and would blame a rank that only noticed the first one's death.
        if let Ok(Some((process, status))) = waitpid(first, WaitOptions::NOHANG) {
            self.handle_exit(process, status);
        }
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((process, status))) => self.handle_exit(process, status),
                Ok(None) => break,
                Err(Errno::CHILD) => return Ok(false),
                Err(error) => return Err(error).context("cannot wait for the ranks"),
            }
        }
        if self.running.is_empty() {
            self.ask_all_to_end();
        }
        Ok(true)
    }

    fn handle_exit(&mut self, process: Pid, status: WaitStatus) {
        let Some(rank) = self.running.remove(&process) else {
            return;
        };
        // Without one, for lack of descriptors, those who wait for this rank still have deadlines.
        let obituary = self
            .job
            .as_ref()
            .and_then(|job| job.announce_end(rank).ok());
        self.obituaries.extend(obituary);
        if exit_status(status) == 0 || self.asked_to_end {
            return;
        }
        self.first_failure.get_or_insert(exit_status(status));
        let how = describe(status);
        // In a grace period the others are acting on a signal already; a second could cut that short.
        if self.plan.keep_going || self.kill_at.is_some() || self.running.is_empty() {
            complain(format_args!("rank {rank} {how}"));
        } else {
            complain(format_args!("rank {rank} {how}; ending the other ranks"));
            self.ask_all_to_end();
        }
    }

    fn ask_all_to_end(&mut self) {
        if !self.asked_to_end {
            self.asked_to_end = true;
            descendants::ask_all_to_end();
            self.start_grace_period();
        }
    }

    fn start_grace_period(&mut self) {
        self.kill_at.get_or_insert(Instant::now() + self.plan.grace);
    }

    fn report_stragglers(&mut self) {
        let mut ranks: Vec<u32> = self.running.values().copied().collect();
        ranks.sort_unstable();
        for rank in ranks {
            let grace = self.plan.grace;
            complain(format_args!(
                "rank {rank} did not end within {grace:?}; killing it"
            ));
            self.first_failure.get_or_insert(KILLED);
        }
    }
}

/// The CPU sets that ranks take in turn; none if they are not bound.
fn placements(bind: Bind) -> Result<Vec<CpuSet>> {
    if bind == Bind::None {
        return Ok(Vec::new());
    }
    let allowed = sched_getaffinity(None).context("cannot learn which CPUs may be used")?;
    let only = |cpu| {
        let mut set = CpuSet::new();
        set.set(cpu);
        set
    };
    let cpus = (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu));
    Ok(cpus.map(only).collect())
}
