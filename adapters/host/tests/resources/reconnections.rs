//! Peers that come and go.

use std::time::Duration;

use anyhow::Result;
use tensorway::{Address, Config, Endpoint, Error, Event, Pattern, Peer};

use crate::support::{LARGE, Outcome, config, soon};
use crate::{alone, counting};

const SLOTS: u32 = 8;
const ROUNDS: u64 = 10_000 / SLOTS as u64;
/// By then every table has been used as far as it will be.
const WARM: u64 = 50;
/// Room for lists of handshakes, whose lengths depend on timing. It is under a byte a connection.
const SLACK_BYTES: i64 = 8 << 10;

fn sleepy() -> Config {
    let mut config = config();
    config.limits.peers = 1 + SLOTS;
    config.spin = Duration::ZERO;
    config
}

/// The process's descriptors and its shared mappings.
fn held() -> Result<(usize, usize)> {
    let maps = std::fs::read_to_string("/proc/self/maps")?;
    let mappings = maps.lines().filter(|it| it.contains("memfd:")).count();
    Ok((std::fs::read_dir("/proc/self/fd")?.count(), mappings))
}

/// Swaps the round's number with each peer, and leaves messages behind that nobody receives.
fn converse(endpoint: &mut Endpoint, peers: &[Peer], round: u64) -> Outcome {
    for &peer in peers {
        // The peer may have left after the first.
        endpoint.send((peer, 0), &[round])?;
        let _ = endpoint.send((peer, 0), &[u64::MAX]);
        if let Ok(send) = endpoint.post_send((peer, 0), &[0_u8; LARGE][..]) {
            endpoint.detach(send)?;
        }
    }
    for &peer in peers {
        let mut value = [0];
        endpoint.receive_until(peer, &mut value, soon())?;
        assert_eq!(value, [round], "a predecessor's message");
    }
    Ok(())
}

/// Runs every round, and checks that this thread's memory does not grow.
fn repeat(mut round: impl FnMut(u64) -> Outcome) -> Outcome {
    (0..WARM).try_for_each(&mut round)?;
    let before = counting::bytes();
    (WARM..ROUNDS).try_for_each(&mut round)?;
    let growth = counting::bytes() - before;
    assert!(growth < SLACK_BYTES, "it grew by {growth} bytes");
    Ok(())
}

fn joined(endpoint: &mut Endpoint) -> Result<Vec<Peer>> {
    let mut peers = Vec::new();
    while peers.len() < SLOTS as usize {
        match endpoint.wait_event(soon())? {
            Event::Joined(peer) => peers.push(peer),
            Event::Lost(peer, cause) => assert!(!peers.contains(&peer), "{peer}: {cause}"),
        }
    }
    Ok(peers)
}

#[test]
fn ten_thousand_reconnections_leak_nothing_and_pass_on_no_message() -> Outcome {
    let _alone = alone();
    let (mut server, address) = (Endpoint::new(sleepy())?, Address::random());
    server.listen(&address)?;
    let (before, mut previous) = (held()?, Vec::new());
    // The client dials again only when the server has freed its slots.
    let (freed, has_freed) = std::sync::mpsc::sync_channel(1);
    let client = std::thread::spawn(move || {
        let mut client = Endpoint::new(sleepy())?;
        repeat(|round| {
            if round % 2 == 0 {
                client = Endpoint::new(sleepy())?;
            }
            let dial = |_| client.start_connect(&address);
            let peers = (0..SLOTS).map(dial).collect::<Result<Vec<_>, _>>()?;
            converse(&mut client, &peers, round)?;
            for peer in peers {
                assert!(client.receive_until((peer, 1), &mut [0], soon()).is_err());
                client.disconnect(peer)?;
            }
            Ok(has_freed.recv()?)
        })
    });
    repeat(|round| {
        let peers = joined(&mut server)?;
        for &old in &previous {
            assert_eq!(server.send((old, 0), b"stale"), Err(Error::StalePeer(old)));
        }
        converse(&mut server, &peers, round)?;
        peers.iter().try_for_each(|&peer| server.disconnect(peer))?;
        assert_eq!(server.try_probe(Pattern::ANY)?, None);
        previous = peers;
        Ok(freed.send(())?)
    })?;
    client.join().unwrap()?;
    assert_eq!(server.pending().next(), None);
    assert_eq!(held()?, before);
    Ok(())
}
