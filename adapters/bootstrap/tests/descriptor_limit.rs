//! Alone in its process, because it lowers the limit on open files.

mod support;

use std::time::Instant;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use support::*;
use tensorway_bootstrap::Key;

#[test]
fn running_out_of_descriptors_is_reported_once_without_spinning_and_heals() {
    let key = Key::random();
    let (mut server, address) = listener(&key);
    let mut client = switchboard(&key, Some(1));
    let _silent = bare_connection(&address);
    client.dial(&address, 1, deadline());

    let limit = getrlimit(Resource::Nofile);
    // Three, because `poll` takes no more descriptors than the limit.
    let current = Some(3);
    setrlimit(Resource::Nofile, Rlimit { current, ..limit }).unwrap();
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
