//! The campaigns of `docs/campaigns.md` that take real processes. They are short, unless
//! `CAMPAIGN_FULL` is set. This program is also each of the other processes.

mod cargo;
mod forger;
mod guest;
mod holdings;
mod limits;
mod process;
mod soak;
mod survivor;
mod traffic;
#[allow(unsafe_code)]
mod vandal;

use std::process::ExitCode;

use anyhow::ensure;
use guest::Manner;
use libtest_mimic::{Arguments, Trial};
use limits::Resource;
use process::{Outcome, Part, name_of, size};
use survivor::Survivor;
use tensorway::Transport::{self, Shm, Tcp, Verbs};
use traffic::Tally;

/// Hosts `count` guests, and more if none has yet done the `harm` that it is meant to.
fn host(link: Transport, manner: Manner, count: u32, harm: fn(&Tally) -> u64) -> Outcome {
    let (mut survivor, mut guests) = (Survivor::new(link, manner)?, 0);
    while guests < count || harm(survivor.tally()) == 0 {
        ensure!(guests < count + 100, "no guest has done any harm");
        survivor.host(link, manner)?;
        guests += 1;
    }
    survivor.finish()
}

fn kills(link: Transport) -> Outcome {
    let count = match link {
        Verbs => size(3, 60),
        _ => size(40, 1000),
    };
    host(link, Manner::Killed, count, |it| it.interrupted)
}

fn garbage(link: Transport) -> Outcome {
    let count = match link {
        Verbs if process::is_emulated() => size(6, 90),
        Verbs => {
            return process::skip("it needs the closed networks of tests/verbs/with-soft-roce");
        }
        _ => size(60, 3000),
    };
    host(link, Manner::Vandal, count, |it| it.violations)
}

fn main() -> ExitCode {
    if let Some(part) = Part::from_env() {
        let outcome = match part.name.as_str() {
            "guest" => guest::play(&part),
            "stage" => soak::play_stage(&part),
            _ => limits::play_rank(&part),
        };
        outcome.unwrap_or_else(|error| panic!("{part:?}: {error:?}"));
        return ExitCode::SUCCESS;
    }
    let mut trials = Vec::new();
    let mut add = |name: &str, link: Transport, run: fn(Transport) -> Outcome| {
        let name = name.replace("LINK", &name_of(link));
        trials.push(Trial::test(name, move || {
            let links = tensorway::links();
            let found = links.iter().find(|it| it.name == name_of(link));
            let outcome = match found.map(|it| &it.state) {
                Some(Err(reason)) => process::skip(reason),
                _ => run(link),
            };
            outcome.map_err(|error| format!("{error:?}").into())
        }));
    };
    let verbs = cfg!(feature = "verbs").then_some(Verbs);
    for link in [Shm, Tcp].into_iter().chain(verbs) {
        add("kills::LINK::a_survivor_loses_nothing_else", link, kills);
    }
    for link in [Shm].into_iter().chain(verbs) {
        add("garbage::LINK::it_costs_only_the_connection", link, garbage);
    }
    add("soak::memory_stays_flat", Shm, |_| soak::run());
    for link in [Shm, Tcp] {
        add("limits::LINK::descriptors_are_named", link, |link| {
            limits::sweep(link, Resource::Descriptors)
        });
        add("limits::LINK::addresses_are_named", link, |link| {
            limits::sweep(link, Resource::Addresses)
        });
        add("limits::LINK::private_memory_is_named", link, |link| {
            limits::sweep(link, Resource::Data)
        });
    }
    if let Some(link) = verbs {
        add("limits::LINK::locked_memory_is_named", link, |link| {
            limits::sweep(link, Resource::Locked)
        });
    }
    // They count what the whole process holds.
    let mut arguments = Arguments::from_args();
    arguments.test_threads = Some(1);
    libtest_mimic::run(&arguments, trials).exit_code()
}
