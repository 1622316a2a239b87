//! Who gets a connection, and who does not.

mod support;
mod unix;

use std::os::fd::OwnedFd;
use std::thread;
use std::time::{Duration, Instant};

use rustix::io::{Errno, FdFlags, fcntl_getfd, read, write};
use rustix::net;
use rustix::process::{Uid, geteuid};
use support::*;
use tensorway_bootstrap::{Address, Error, Key};
use unix::*;

fn receive(socket: &OwnedFd) -> Vec<u8> {
    let mut packet = [0; 256];
    let length = read(socket, &mut packet).unwrap();
    packet[..length].to_vec()
}

#[test]
fn holders_of_one_key_connect_and_later_packets_stay_unread() {
    let key = Key::random();
    let (mut server, address) = listener(&key);
    let mut client = switchboard(&key, None);
    client.dial(&address, 7, deadline());
    assert!(server.poll(Instant::now()).is_none());
    let [dialed] = outcomes([&mut client]).map(connection);
    write(&dialed.0, b"for the link").unwrap();
    let [accepted] = outcomes([&mut server]).map(connection);

    assert_eq!((dialed.1, dialed.2), (Some(0), Some(7)));
    assert_eq!((accepted.1, accepted.2), (None, None));
    assert!(!readable(&server) && server.wake_at().is_none());
    assert_eq!(receive(&accepted.0), b"for the link");
    for socket in [&dialed.0, &accepted.0] {
        assert_eq!(fcntl_getfd(socket), Ok(FdFlags::CLOEXEC));
        assert_eq!(read(socket, &mut [0]), Err(Errno::AGAIN));
    }
}

#[test]
fn a_dial_waits_for_a_listener_that_starts_later() {
    let (key, address) = (Key::random(), Address::random());
    let mut client = switchboard(&key, Some(3));
    client.dial(&address, 1, deadline());
    assert!(client.poll(Instant::now()).is_none());
    let (mut server, _) = listener(&key);
    server.listen(&address).unwrap();
    let [accepted, _] = outcomes([&mut server, &mut client]).map(connection);
    assert_eq!(accepted.1, Some(3));
}

#[test]
fn a_dial_ends_at_its_deadline_and_says_how_far_it_came() {
    let key = Key::random();
    let (mut server, address) = listener(&key);
    let mut client = switchboard(&key, None);
    let mut dial = || {
        client.dial(&address, 1, Instant::now() + Duration::from_millis(10));
        let [message] = outcomes([&mut client]).map(failure);
        assert!(message.contains(&address.to_string()), "{message}");
        message
    };
    assert!(dial().contains("did not answer"));
    server.stop_listening(&address);
    assert!(dial().contains("nobody accepted"));
}

#[test]
fn a_dial_that_is_hung_up_has_no_outcome() {
    let key = Key::random();
    let (mut server, address) = listener(&key);
    let mut client = switchboard(&key, None);
    client.dial(&address, 1, deadline());
    client.dial(&Address::random(), 2, Instant::now());
    client.hang_up(1);
    client.hang_up(2);
    for board in [&mut server, &mut client] {
        assert!(board.poll(deadline()).is_none());
        assert!(!readable(board) && board.wake_at().is_none());
    }
}

#[test]
fn an_address_has_one_listener() {
    let key = Key::random();
    let (_server, address) = listener(&key);
    let second = switchboard(&key, None).listen(&address);
    assert!(matches!(second, Err(Error::AddressInUse(_))));
}

#[test]
fn a_wrong_key_is_named_on_both_sides() {
    let (mut server, address) = listener(&Key::random());
    let mut client = switchboard(&Key::random(), None);
    client.dial(&address, 1, deadline());
    for message in outcomes([&mut server, &mut client]).map(failure) {
        assert!(message.contains("different key"), "{message}");
    }
}

#[test]
fn a_wrong_version_is_named_on_both_sides_even_after_a_reset() {
    let key = Key::random();
    let greeting = [b"TENSRWAY".as_slice(), &99_u32.to_le_bytes(), &[0; 100]].concat();
    let (mut server, address) = listener(&key);
    let newer_client = bare_connection(&address);
    write(&newer_client, &greeting).unwrap();

    let (newer_server, address) = (bare_socket(), Address::random());
    net::bind(&newer_server, &socket_address(&address)).unwrap();
    net::listen(&newer_server, 1).unwrap();
    let mut client = switchboard(&key, None);
    client.dial(&address, 1, deadline());
    write(net::accept(&newer_server).unwrap(), &greeting).unwrap();

    for message in outcomes([&mut server, &mut client]).map(failure) {
        assert!(message.contains("wire version 99"), "{message}");
    }
    assert!(receive(&newer_client).starts_with(b"TENSRWAY\x01\0\0\0"));
}

#[test]
fn another_user_is_named_on_both_sides() {
    if !geteuid().is_root() {
        return eprintln!("skipped: only root can act as a second user");
    }
    let key = Key::random();
    let (mut server, address) = listener(&key);
    let client = thread::spawn(move || {
        rustix::thread::set_thread_uid(Uid::from_raw(65534)).unwrap();
        let mut client = switchboard(&key, None);
        client.dial(&address, 1, deadline());
        outcomes([&mut client])
    });
    for [outcome] in [outcomes([&mut server]), client.join().unwrap()] {
        assert!(failure(outcome).contains("another user"));
    }
}

#[test]
fn echoing_the_listener_proves_nothing() {
    let (mut server, address) = listener(&Key::random());
    let mirror = bare_connection(&address);
    for _ in ["greeting", "proof"] {
        assert!(server.poll(Instant::now()).is_none());
        write(&mirror, &receive(&mirror)).unwrap();
    }
    let [message] = outcomes([&mut server]).map(failure);
    assert!(message.contains("different key"), "{message}");
}

#[test]
fn the_proof_covers_the_introduction() {
    let key = Key::random();
    let (mut server, address) = listener(&key);
    let (relay, relay_address) = (bare_socket(), Address::random());
    net::bind(&relay, &socket_address(&relay_address)).unwrap();
    net::listen(&relay, 1).unwrap();
    let mut client = switchboard(&key, Some(1));
    client.dial(&relay_address, 1, deadline());
    let (near, far) = (net::accept(&relay).unwrap(), bare_connection(&address));

    let mut greeting = receive(&near);
    *greeting.last_mut().unwrap() ^= 1;
    write(&far, &greeting).unwrap();
    assert!(server.poll(Instant::now()).is_none());
    write(&near, &receive(&far)).unwrap();
    assert!(client.poll(Instant::now()).is_none());
    write(&far, &receive(&near)).unwrap();
    let [message] = outcomes([&mut server]).map(failure);
    assert!(message.contains("different key"), "{message}");
}

#[test]
fn garbage_is_refused() {
    let (mut server, address) = listener(&Key::random());
    let too_long = [b"TENSRWAY\x01".as_slice(), &[0; 4000]].concat();
    for garbage in [b"x".as_slice(), b"TENSRWAY", &[0xff; 49], &too_long] {
        write(bare_connection(&address), garbage).unwrap();
        let [message] = outcomes([&mut server]).map(failure);
        assert!(message.contains("does not speak"), "{message}");
    }
}

#[test]
fn a_busy_peer_is_kept_while_there_is_room() {
    let key = Key::random();
    let (mut server, address) = listener(&key);
    let mut client = switchboard(&key, Some(1));
    client.dial(&address, 1, deadline());
    assert!(server.poll(Instant::now()).is_none());
    assert!(
        server
            .poll(Instant::now() + Duration::from_secs(3600))
            .is_none()
    );
    server.stop_listening(&address);
    let [accepted, _] = outcomes([&mut server, &mut client]).map(connection);
    assert_eq!(accepted.1, Some(1));
}

#[test]
fn silent_connections_evict_the_oldest_and_a_real_peer_dials_again() {
    let key = Key::random();
    let (mut server, address) = listener(&key);
    let mut client = switchboard(&key, Some(1));
    client.dial(&address, 1, deadline());
    let silent = [(); 300].map(|()| {
        let socket = bare_connection(&address);
        assert!(server.poll(Instant::now()).is_none());
        rustix::io::ioctl_fionbio(&socket, true).unwrap();
        assert!(receive(&socket).starts_with(b"TENSRWAY"));
        socket
    });
    let closed = silent.each_ref().map(|it| read(it, &mut [0]) == Ok(0));
    assert_eq!(closed, std::array::from_fn(|index| index < 300 - 256));

    let [accepted, _] = outcomes([&mut server, &mut client]).map(connection);
    assert_eq!(accepted.1, Some(1));
}
