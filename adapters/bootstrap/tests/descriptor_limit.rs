//! Alone in its process, because it lowers the limit on open files.

mod support;
mod unix;

use std::sync::Mutex;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use support::*;
use tensorway_bootstrap::{Fate, Job, Key, Mesh, Transport, Wiring};
use unix::*;

static ALONE: Mutex<()> = Mutex::new(());

/// Gives the limit as it was.
fn leave_no_descriptor() -> Rlimit {
    let limit = getrlimit(Resource::Nofile);
    // Three, because `poll` takes no more descriptors than the limit.
    let current = Some(3);
    setrlimit(Resource::Nofile, Rlimit { current, ..limit }).unwrap();
    limit
}

#[test]
fn running_out_of_descriptors_is_reported_once_without_spinning_and_heals() {
    let (_alone, key) = (ALONE.lock(), Key::random());
    let (mut server, address) = listener(&key);
    let mut client = switchboard(&key, Some(1));
    let _silent = bare_connection(&address);
    client.dial(&address, 1, deadline());

    let limit = leave_no_descriptor();
    let [message] = outcomes([&mut server]).map(failure);
    assert!(message.contains("too many open files"), "{message}");
    for _ in 0..4 {
        assert!(!readable(&server));
        let rest_ends = server.wake_at().unwrap();
        assert!(server.poll(rest_ends).is_none());
        assert!(server.poll(Instant::now()).is_none());
    }

    setrlimit(Resource::Nofile, limit).unwrap();
    let [accepted, _] = outcomes([&mut server, &mut client]).map(connection);
    assert_eq!(accepted.1, Some(1));
}

#[test]
fn a_rank_that_there_is_no_descriptor_to_accept_is_refused_and_does_not_wait_for_ever() {
    const SILENCE: Duration = Duration::from_secs(600);
    let (_alone, job, mut wiring) = (ALONE.lock(), Job::new(2).unwrap(), Wiring::default());
    wiring.link = Some(Transport::Tcp);
    let form = |rank| Mesh::form(&job.member(rank), &wiring, SILENCE, SILENCE).unwrap();
    let (mut starved, mut caller) = std::thread::scope(|scope| {
        let caller = scope.spawn(|| form(1));
        (form(0), caller.join().unwrap())
    });
    caller.connect(0);
    let fate_of = |mesh: &mut Mesh, leap: Duration| {
        let (mut now, deadline) = (Instant::now(), deadline());
        loop {
            assert!(Instant::now() < deadline, "it waits for ever");
            now += leap;
            match mesh.poll(now) {
                Some((_, Fate::Failed(error))) => return error.to_string(),
                Some(fate) => panic!("{fate:?}"),
                None => std::thread::sleep(Duration::from_micros(200)),
            }
        }
    };

    let limit = leave_no_descriptor();
    assert!(starved.poll(Instant::now()).is_none());
    let message = fate_of(&mut starved, SILENCE / 4);
    setrlimit(Resource::Nofile, limit).unwrap();
    assert!(message.contains("too many open files"), "{message}");
    let message = fate_of(&mut caller, Duration::from_millis(10));
    assert!(message.contains("nobody accepted"), "{message}");
}
