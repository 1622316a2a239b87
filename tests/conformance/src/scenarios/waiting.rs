//! Rule F6: waits sleep, and are woken.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::event::{PollFd, PollFlags, poll};
use tensorway::{Completion, Error, Request, Sleep};

use crate::harness::{Held, Outcome, PAIRS, Rank, Role, assert_same, noise, scenarios, soon};

scenarios! {
    2 => a_wait_sleeps_until_its_message_comes,
    2 => no_wake_up_is_lost_when_waits_never_spin,
    2 => an_event_loop_needs_only_the_one_descriptor,
    2 => a_deadline_ends_the_wait_and_not_the_request,
}

fn context_switches(rank: &Rank, of: u32) -> Result<u64> {
    let status = std::fs::read_to_string(rank.directory(of) + "/status")?;
    let counts = status
        .lines()
        .filter_map(|it| it.split_once("ctxt_switches:"));
    counts
        .map(|(_, count)| Ok(count.trim().parse::<u64>()?))
        .sum()
}

fn a_wait_sleeps_until_its_message_comes(role: Role) -> Outcome {
    let mut rank = role.join()?;
    let other = rank.other();
    if rank.is_first() {
        // Its first sleep may be in the join, and each yield before the next counts on a busy core.
        let deadline = soon();
        loop {
            rank.await_asleep(1)?;
            let before = context_switches(&rank, 1)?;
            std::thread::sleep(Duration::from_millis(200));
            if context_switches(&rank, 1)? - before < 5 {
                break;
            }
            ensure!(Instant::now() < deadline, "it keeps waking");
        }
        rank.await_asleep(1)?;
        rank.send((other, 9), b"")?;
    } else {
        assert_eq!(rank.receive::<u8>(other, &mut [])?.tag, 9);
    }
    rank.close()
}

type Finish = fn(&mut Rank, Request<Held>) -> Result<Completion<Held>>;

/// Joins with waits that never spin.
pub fn join_sleepy(role: &Role) -> Result<Rank> {
    role.join_with(|config| config.spin = Duration::ZERO)
}

/// A wait that has a deadline looks once more when it passes, which would hide a lost wake-up.
pub fn wait(rank: &mut Rank, mut request: Request<Held>) -> Result<Completion<Held>> {
    Ok(rank.wait(&mut request)?)
}

/// Bursts of messages go back and forth. Long bursts fill the link, so senders have to sleep too.
pub fn rally(mut rank: Rank, finish: Finish) -> Outcome {
    let (other, mut random) = (rank.other(), fastrand::Rng::with_seed(5));
    for round in 0..rank.link.scale(10_000) as u64 {
        let (count, length) = match random.u32(..400) {
            0 => (40, 60_000),
            1..4 => (1, random.usize(70_000..5_000_000)),
            4..40 => (6, 100),
            _ => (1, 8),
        };
        let ((from, to), message) = (PAIRS[random.usize(..4)], noise(round, length));
        for _ in 0..count {
            let request = if round % 2 == u64::from(rank.rank()) {
                rank.post_send((other, round), Held::new(from, message.clone()))?
            } else {
                rank.post_receive((other, round), Held::zeroed(to, length))?
            };
            assert_same(
                &finish(&mut rank, request)?.into_result()?.0,
                &message,
                round,
            );
        }
    }
    rank.close()
}

/// The scenario of this name, for a link that plays it in other conditions too.
pub fn no_wake_up_is_lost_when_waits_never_spin(role: Role) -> Outcome {
    rally(join_sleepy(&role)?, wait)
}

fn an_event_loop_needs_only_the_one_descriptor(role: Role) -> Outcome {
    rally(join_sleepy(&role)?, |rank, mut request| {
        loop {
            if let Some(completion) = rank.take(&mut request)? {
                return Ok(completion);
            }
            let sleep = rank.prepare_sleep();
            if sleep != Sleep::No {
                let until = if let Sleep::Until(time) = sleep {
                    time
                } else {
                    soon()
                };
                let timeout = until.saturating_duration_since(Instant::now()).try_into()?;
                let ready = poll(
                    &mut [PollFd::new(&rank.endpoint, PollFlags::IN)],
                    Some(&timeout),
                )?;
                ensure!(
                    ready > 0 || sleep != Sleep::Indefinitely,
                    "it was never woken"
                );
                rank.poll();
            }
        }
    })
}

fn a_deadline_ends_the_wait_and_not_the_request(role: Role) -> Outcome {
    let mut rank = role.join()?;
    let other = rank.other();
    let mut receive = rank.post_receive(other, vec![0_u8; 4])?;
    let deadline = Instant::now() + Duration::from_millis(20);
    assert_eq!(
        rank.wait_until(&mut receive, deadline).err(),
        Some(Error::TimedOut)
    );
    assert!(Instant::now() >= deadline);
    rank.barrier()?;
    rank.send((other, 0), b"late")?;
    assert_eq!(rank.finish(receive)?.into_result()?.0, b"late");
    rank.close()
}
