//! Making switchboards, and polling them for their outcomes.

use std::os::fd::OwnedFd;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tensorway_bootstrap::{Introduction, Key, Outcome, Switchboard};

pub fn switchboard(key: &Key, rank: Option<u32>) -> Switchboard {
    Switchboard::new(key.clone(), Introduction { rank }).unwrap()
}

pub fn deadline() -> Instant {
    Instant::now() + Duration::from_secs(20)
}

pub fn readable(board: &Switchboard) -> bool {
    let mut descriptors = [PollFd::new(board, PollFlags::IN)];
    poll(&mut descriptors, Some(&Timespec::default())).unwrap() > 0
}

/// Gives one outcome of each board, polling each only when it asks to be polled.
pub fn outcomes<const COUNT: usize>(mut boards: [&mut Switchboard; COUNT]) -> [Outcome; COUNT] {
    let mut found = [const { None }; COUNT];
    let deadline = deadline();
    while found.iter().any(Option::is_none) {
        let now = Instant::now();
        assert!(now < deadline, "only {found:?}");
        for (board, outcome) in boards.iter_mut().zip(&mut found) {
            let due = board.wake_at().is_some_and(|time| time <= now);
            if outcome.is_none() && (due || readable(board)) {
                *outcome = board.poll(now);
            }
        }
        sleep(Duration::from_micros(200));
    }
    found.map(Option::unwrap)
}

pub fn failure(outcome: Outcome) -> String {
    match outcome {
        Outcome::Failed { error, .. } => error.to_string(),
        connected => panic!("{connected:?}"),
    }
}

pub fn connection(outcome: Outcome) -> (OwnedFd, Option<u32>, Option<u64>) {
    match outcome {
        Outcome::Connected {
            socket,
            peer,
            ticket,
            ..
        } => (socket, peer.rank, ticket),
        failed => panic!("{failed:?}"),
    }
}
