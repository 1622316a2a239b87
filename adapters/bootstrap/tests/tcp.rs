//! The handshake over TCP, on loopback ports that the tests bind themselves.

mod support;

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use support::*;
use tensorway_bootstrap::handshake::{Handshake, Role, Step, farewell};
use tensorway_bootstrap::{Address, Introduction, Key, Switchboard};

fn tcp_listener(key: &Key, host: &str) -> (Switchboard, Address) {
    let mut board = switchboard(key, Some(0));
    let bound = board.listen(&format!("tcp:{host}:0").parse().unwrap());
    (board, bound.unwrap())
}

fn stranger(address: &Address) -> TcpStream {
    let stream = TcpStream::connect(address.socket_addr().unwrap()).unwrap();
    stream.set_nodelay(true).unwrap();
    stream
        .set_read_timeout(Some(Duration::from_secs(20)))
        .unwrap();
    stream
}

#[test]
fn addresses_are_read_as_people_type_them() {
    for (text, shown) in [
        (" TCP: Node-1.Example : 7000\r\n", "tcp:node-1.example:7000"),
        ("tcp://10.0.0.1:7000/", "tcp:10.0.0.1:7000"),
        ("Node1:7000", "tcp:node1:7000"),
        (" [::1]:7000 ", "tcp:[::1]:7000"),
        ("tcp:[FD00::1]:0", "tcp:[fd00::1]:0"),
    ] {
        assert_eq!(text.parse::<Address>().unwrap().to_string(), shown);
    }
    for (text, reason) in [
        ("tcp:node", "no port"),
        ("tcp:[::1]", "no port"),
        ("tcp:fd00::1:7000", "brackets"),
        ("tcp:node:65536", "0 to 65535"),
        ("node:65536", "0 to 65535"),
        ("udp:node:7000", "scheme is unknown"),
        ("tcp::7000", "host is empty"),
        ("tcp:two words:7000", "neither"),
    ] {
        let message = text.parse::<Address>().unwrap_err().to_string();
        assert!(message.contains(reason), "{message}");
    }
}

#[test]
fn a_listener_at_port_0_is_reached_by_number_and_by_name() {
    let key = Key::random();
    for (bound, dialled) in [
        ("127.0.0.1", "127.0.0.1"),
        ("127.0.0.1", "localhost"),
        ("[::1]", "[::1]"),
    ] {
        if bound == "[::1]" && TcpListener::bind("[::1]:0").is_err() {
            assert!(std::env::var("CI").is_err(), "this host has no IPv6");
            return eprintln!("skipped: this host has no IPv6");
        }
        let (mut server, address) = tcp_listener(&key, bound);
        let port = address.socket_addr().unwrap().port();
        let mut client = switchboard(&key, Some(1));
        client.dial(
            &format!("tcp:{dialled}:{port}").parse().unwrap(),
            7,
            deadline(),
        );
        let [accepted, dialed] = outcomes([&mut server, &mut client]).map(connection);
        assert_eq!(
            (accepted.1, dialed.1, dialed.2),
            (Some(1), Some(0), Some(7))
        );
    }
}

#[test]
fn a_wrong_key_is_named_on_both_sides() {
    let (mut server, address) = tcp_listener(&Key::random(), "127.0.0.1");
    let mut client = switchboard(&Key::random(), None);
    client.dial(&address, 1, deadline());
    for message in outcomes([&mut server, &mut client]).map(failure) {
        assert!(message.contains("different key"), "{message}");
    }
}

#[test]
fn another_version_and_garbage_are_refused_at_their_first_bytes() {
    let (mut server, address) = tcp_listener(&Key::random(), "127.0.0.1");
    for (bytes, words) in [
        (b"TENSRWAY\x63\0\0\0".as_slice(), "wire version 99"),
        (b"G", "does not speak"),
    ] {
        let mut stream = stranger(&address);
        stream.write_all(bytes).unwrap();
        let [message] = outcomes([&mut server]).map(failure);
        assert!(message.contains(words), "{message}");
        let mut answer = Vec::new();
        stream.read_to_end(&mut answer).unwrap();
        assert!(answer.starts_with(b"TENSRWAY\x01\0\0\0") && answer.len() == 49);
    }
}

#[test]
fn a_handshake_may_trickle_in_and_what_follows_it_stays_unread() {
    let key = Key::random();
    let (mut server, address) = tcp_listener(&key, "127.0.0.1");
    let mut handshake = Handshake::new(key, Role::Dialer, Introduction { rank: Some(5) });
    let mut stream = stranger(&address);
    for &byte in handshake.greeting() {
        stream.write_all(&[byte]).unwrap();
        assert!(server.poll(Instant::now()).is_none());
    }
    let mut greeting = [0; 49];
    stream.read_exact(&mut greeting).unwrap();
    let Ok(Step::Prove(proof)) = handshake.handle_bytes(&greeting) else {
        panic!("the listener's greeting was refused");
    };
    stream
        .write_all(&[proof.as_slice(), b"link"].concat())
        .unwrap();
    let [(socket, rank, _)] = outcomes([&mut server]).map(connection);
    let mut rest = [0; 8];
    assert_eq!(
        (rank, rustix::io::read(socket, &mut rest)),
        (Some(5), Ok(4))
    );
    assert!(rest.starts_with(b"link"));
}

#[test]
fn a_farewell_counts_only_with_the_key_and_for_its_own_rank() {
    let key = Key::random();
    let hear = |message: &[u8]| {
        Handshake::new(key.clone(), Role::Acceptor, Introduction::default()).handle_bytes(message)
    };
    let mut message = farewell(&key, 5);
    assert!(matches!(hear(&message), Ok(Step::Farewell(5))));
    message[45] = 6;
    for forged in [message, farewell(&Key::random(), 5)] {
        assert!(matches!(hear(&forged), Ok(Step::Prove(_))));
    }
}

#[test]
fn silent_and_slow_connections_make_way_for_a_real_peer() {
    let key = Key::random();
    let (mut server, address) = tcp_listener(&key, "127.0.0.1");
    let crowd: [_; 300] = std::array::from_fn(|index| {
        let mut stream = stranger(&address);
        stream.write_all(&b"TENSRWAY"[..index % 8]).unwrap();
        assert!(server.poll(Instant::now()).is_none());
        stream
    });
    let mut client = switchboard(&key, Some(1));
    client.dial(&address, 1, deadline());
    let [accepted, _] = outcomes([&mut server, &mut client]).map(connection);
    assert_eq!(accepted.1, Some(1));
    let is_kept = |mut stream: &TcpStream| {
        stream.set_nonblocking(true).unwrap();
        stream
            .read_to_end(&mut Vec::new())
            .is_err_and(|it| it.kind() == ErrorKind::WouldBlock)
    };
    assert_eq!(crowd.iter().filter(|it| is_kept(it)).count(), 255);
}
