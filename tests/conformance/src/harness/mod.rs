//! Runs each scenario on each link, by executing this program again for every rank.

mod link;
mod meeting;
mod memory;
pub mod network;
mod rank;
#[allow(unsafe_code)]
mod unchecked;

use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitCode};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use libtest_mimic::{Arguments, Failed, Trial};
use rustix::process::Signal;
use tensorway::{Availability, Job, Member};

pub use link::{Connect, Link};
pub use meeting::Meeting;
pub use memory::{Held, KINDS, PAIRS, Storage, assert_same, endless, noise};
pub use rank::{Rank, Role, lost, soon};
pub use unchecked::fork;
#[cfg(feature = "verbs")]
pub use unchecked::{Pages, registered_zeros};

/// Tells a process which trial it is a rank of.
const TRIAL: &str = "CONFORMANCE_TRIAL";
/// Tells a process on a trial's first host to conduct that trial.
const CONDUCT: &str = "CONFORMANCE_CONDUCT";
const HANG: Duration = Duration::from_secs(90);

/// What a scenario gives. A wrong value panics.
pub type Outcome = anyhow::Result<()>;

fn is_full() -> bool {
    std::env::var_os("CONFORMANCE_FULL").is_some()
}

/// A guard against hangs, which a full run on a slow link stretches, and so does a sanitizer.
fn guard(limit: Duration) -> Instant {
    let is_slow = is_full() || std::env::var_os("CONFORMANCE_PATIENT").is_some();
    Instant::now() + limit * if is_slow { 20 } else { 1 }
}

/// One test, for any link that lists it.
pub struct Scenario {
    /// What its trial is called, after the link's name.
    pub name: &'static str,
    /// How many processes play it.
    pub ranks: u32,
    /// What each of them runs.
    pub play: fn(Role) -> Outcome,
}

#[doc(hidden)]
#[macro_export]
macro_rules! list_scenarios {
    ($($ranks:literal => $play:ident,)*) => {
        /// This module's scenarios.
        pub const SCENARIOS: &[$crate::harness::Scenario] = &[$($crate::harness::Scenario {
            name: stringify!($play),
            ranks: $ranks,
            play: $play,
        }),*];
    };
}
/// Lists a module's scenarios, each with its number of ranks.
#[doc(inline)]
pub use list_scenarios as scenarios;

/// Ends a scenario whose prerequisite is missing.
pub fn skip(reason: &str) -> Outcome {
    let is_required = std::env::var("CI").is_ok_and(|it| it == "true");
    anyhow::ensure!(!is_required, "CI must run this, but {reason}");
    eprintln!("skipped: {reason}");
    Ok(())
}

/// Runs the suite on `links`. It takes the arguments of any Rust test program, and its tests are
/// called `link::scenario`.
pub fn main(links: &'static [Link]) -> ExitCode {
    let mut trials = links.iter().flat_map(|link| {
        let scenarios = link.suites.iter().copied().flatten();
        scenarios.map(move |it| (format!("{}::{}", link.name, it.name), link, it))
    });
    if let Ok(name) = std::env::var(TRIAL) {
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
        let (_, link, scenario) = trials.find(|it| it.0 == name).unwrap();
        let member = Member::from_env().unwrap().unwrap();
        let rank = member.rank();
        (scenario.play)(Role { link, member })
            .unwrap_or_else(|error| panic!("{name}, rank {rank}: {error:?}"));
        return ExitCode::SUCCESS;
    }
    if let Ok(name) = std::env::var(CONDUCT) {
        rustix::process::set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
        let (_, _, scenario) = trials.find(|it| it.0 == name).unwrap();
        let second_host = network::add_second_host().unwrap();
        conduct(&name, scenario.ranks, Some(&second_host)).unwrap();
        return ExitCode::SUCCESS;
    }
    let trials = trials.map(|(name, link, scenario)| {
        let ranks = scenario.ranks.min(link.ranks_max);
        Trial::test(name.clone(), move || match link.hosts {
            _ if let Some(Err(reason)) = state(link) => Ok(skip(&reason)?),
            Some(_) => Ok(conduct_on_two_hosts(&name)?),
            None => conduct(&name, ranks, None),
        })
    });
    libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code()
}

/// What the library says of a link on this machine.
fn state(link: &Link) -> Option<Result<String, String>> {
    static LINKS: LazyLock<Vec<Availability>> = LazyLock::new(tensorway::links);
    let found = LINKS.iter().find(|it| it.name == link.reported);
    found.map(|it| it.state.clone())
}

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn conduct_on_two_hosts(name: &str) -> Outcome {
    static IS_POSSIBLE: LazyLock<bool> = LazyLock::new(network::is_possible);
    if !*IS_POSSIBLE {
        return skip("two hosts need unshare, nsenter, ip, nft and user namespaces");
    }
    let mut command = network::first_host();
    let status = command
        .arg(std::env::current_exe()?)
        .env(CONDUCT, name)
        .status()?;
    anyhow::ensure!(status.success(), "its conductor ended with {status}");
    Ok(())
}

/// Ranks are reaped in order, so the ids that rank 0 signals cannot have been reused. It alone may
/// kill others.
fn conduct(name: &str, ranks: u32, second_host: Option<&Process>) -> Result<(), Failed> {
    let (job, deadline) = (Job::new(ranks)?, guard(HANG));
    let start = |rank| {
        let program = std::env::current_exe()?;
        let mut command = Command::new(&program);
        if let Some(Process(keeper)) = second_host.filter(|_| rank % 2 == 1) {
            command = network::host_of(keeper.id());
            command.arg(program);
        }
        command
            .env(TRIAL, name)
            .envs(job.member(rank).environment());
        command.spawn().map(Process)
    };
    let mut processes: Vec<Process> = (0..ranks).map(start).collect::<Result<_, _>>()?;
    for (rank, Process(child)) in processes.iter_mut().enumerate() {
        let status = loop {
            match child.try_wait()? {
                Some(status) => break status,
                None if Instant::now() > deadline => {
                    return Err(format!("rank {rank} hangs").into());
                }
                None => std::thread::sleep(Duration::from_millis(5)),
            }
        };
        let was_killed = rank > 0 && status.signal() == Some(libc::SIGKILL);
        if !status.success() && !was_killed {
            return Err(format!("rank {rank} ended with {status}").into());
        }
    }
    Ok(())
}
