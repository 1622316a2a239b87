//! Listening and connecting by address.

use std::time::Duration;

use tensorway::{Address, Cause, Config, Endpoint, Error, Event, Pattern, SetupError};

use crate::support::{LARGE, Outcome, Pair, config, next_event, soon};

#[test]
fn requests_that_are_posted_before_the_server_listens_arrive() -> Outcome {
    let (mut client, mut server) = (Endpoint::new(config())?, Endpoint::new(config())?);
    let address = Address::random();
    let to_server = client.start_connect(&address)?;
    assert_eq!(client.paths(to_server), Err(Error::NotConnected(to_server)));
    let mut send = client.post_send((to_server, 5), b"early".to_vec())?;
    server.listen(&address)?;
    assert_eq!(
        next_event(&mut client, &mut server),
        Event::Joined(to_server)
    );
    client.wait_until(&mut send, soon())?.result()?;
    let status = server.receive_until(Pattern::ANY, &mut [0_u8; 5], soon())?;
    assert_eq!(
        (status.tag, server.next_event()),
        (5, Some(Event::Joined(status.peer)))
    );
    assert!(server.peers().eq([status.peer]));
    Ok(())
}

#[test]
fn a_disconnect_ends_the_requests_of_both_sides_and_is_an_event_at_both() -> Outcome {
    let mut pair = Pair::new(config())?;
    let send = pair
        .client
        .post_send((pair.to_server, 0), vec![0_u8; LARGE])?;
    let receive = pair.server.post_receive((pair.to_client, 1), vec![0_u8])?;
    pair.server.disconnect(pair.to_client)?;
    let (sent, received) = pair.finish(send, receive)?;
    for (endpoint, completion, peer, cause) in [
        (&mut pair.client, sent, pair.to_server, Cause::HungUp),
        (
            &mut pair.server,
            received,
            pair.to_client,
            Cause::Disconnected,
        ),
    ] {
        assert_eq!(completion.error, Some(Error::PeerLost { peer, cause }));
        assert_eq!(endpoint.next_event(), Some(Event::Lost(peer, cause)));
        assert_eq!(endpoint.peers().next(), None);
    }
    Ok(())
}

#[test]
fn an_address_where_nobody_listens_is_named_and_takes_no_slot() -> Outcome {
    let mut config = config();
    config.connect_timeout = Duration::from_millis(20);
    let (mut client, address) = (Endpoint::new(config)?, Address::random());
    for _ in 0..2 * client.limits().peers {
        let error = client.connect(&address).unwrap_err();
        assert!(error.to_string().contains(&address.to_string()), "{error}");
    }
    assert_eq!(client.next_event(), None);
    let peer = client.start_connect(&address)?;
    assert_eq!(
        client.wait_event(soon())?,
        Event::Lost(peer, Cause::Unreachable)
    );
    Ok(client.close()?)
}

#[test]
fn listening_needs_a_key_and_a_free_address() -> Outcome {
    let (mut keyless, address) = (Endpoint::new(Config::default())?, Address::random());
    assert!(matches!(keyless.listen(&address), Err(SetupError::NoKey)));
    assert!(matches!(keyless.connect(&address), Err(SetupError::NoKey)));
    let (mut first, mut second) = (Endpoint::new(config())?, Endpoint::new(config())?);
    first.listen(&address)?;
    assert!(
        second
            .listen(&address)
            .unwrap_err()
            .to_string()
            .contains("in use")
    );
    first.close()?;
    Ok(second.listen(&address)?)
}

#[test]
fn a_full_server_turns_a_client_away_and_says_why() -> Outcome {
    let mut small = config();
    small.limits.peers = 2;
    let (mut pair, address) = (Pair::new(small)?, Address::random());
    pair.server.listen(&address)?;
    let mut late = Endpoint::new(config())?;
    let error = std::thread::scope(|scope| {
        let connecting = scope.spawn(|| late.connect(&address));
        while !connecting.is_finished() {
            pair.server.poll();
        }
        connecting.join().unwrap().unwrap_err()
    });
    assert!(error.to_string().contains("no free slot"), "{error}");
    assert_eq!(pair.server.next_event(), None);
    let error = pair.server.start_connect(&address).unwrap_err();
    assert!(error.to_string().contains("raise Limits::peers"), "{error}");
    pair.server.disconnect(pair.to_client)?;
    let peer = late.start_connect(&address)?;
    assert_eq!(next_event(&mut late, &mut pair.server), Event::Joined(peer));
    Ok(())
}
