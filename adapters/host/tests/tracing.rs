//! What an endpoint tells a `tracing` subscriber. This is one test in a process of its own, because
//! `tracing` caches for all threads whether anybody listens.

mod support;

use std::io::Read;

use tensorway::{Address, Endpoint};

use support::{LARGE, Outcome, Pair, config, next_event};

#[test]
fn connections_paths_and_failures_are_traced_and_good_messages_are_not() -> Outcome {
    let mut log = tempfile::NamedTempFile::new()?;
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::TRACE)
        .with_ansi(false)
        .with_writer(log.reopen()?)
        .init();
    let mut expect = |phrases: &[&str]| {
        let mut news = String::new();
        log.read_to_string(&mut news).unwrap();
        assert_eq!(news.is_empty(), phrases.is_empty(), "{news}");
        for phrase in phrases {
            assert!(news.contains(phrase), "{phrase:?} is not in: {news}");
        }
    };

    let mut pair = Pair::new(config())?;
    expect(&["a peer joined peer=peer 1", "paths were chosen", "over shm"]);
    for (bytes, room) in [(8, 8), (LARGE, LARGE), (8, 4)] {
        expect(&[]);
        let send = pair
            .client
            .post_send((pair.to_server, 0), vec![1_u8; bytes])?;
        let receive = pair.server.post_receive(pair.to_client, vec![0_u8; room])?;
        pair.finish(send, receive)?.0.result()?;
    }
    expect(&["a request failed", "8 bytes was cut"]);

    pair.client.disconnect(pair.to_server)?;
    next_event(&mut pair.server, &mut pair.client);
    expect(&["a peer left", "WARN", "a peer was lost", "it hung up"]);

    let (mut impatient, address) = (config(), Address::random());
    impatient.connect_timeout = std::time::Duration::from_millis(10);
    assert!(Endpoint::new(impatient)?.connect(&address).is_err());
    expect(&["WARN", "a connection was not made", &address.to_string()]);

    let mut small = config();
    small.limits.peers = 2;
    let (mut full, mut late) = (Pair::new(small)?, Endpoint::new(config())?);
    late.start_connect(&full.server.listening()[0])?;
    next_event(&mut late, &mut full.server);
    expect(&["a peer was turned away", "raise Limits::peers"]);
    Ok(())
}
