//! A call that cannot be made says why, and hands back what it was given.

use std::sync::Arc;

use tensorway::{
    DType, Description, Endpoint, Error, LayoutError, Limit, Limits, Outgoing, Pattern, Peer,
    Scattered, SetupError,
};

use crate::support::{Outcome, Pair, config};

#[test]
fn a_full_request_table_names_its_limit_and_hands_the_buffer_back() -> Outcome {
    let mut config = config();
    config.limits.requests = 2;
    let mut endpoint = Endpoint::new(config)?;
    let me = endpoint.me();
    let mut first = endpoint.post_receive((me, 1), vec![0_u8])?;
    let _second = endpoint.post_receive((me, 2), vec![0_u8])?;
    let full = Error::Full {
        limit: Limit::Requests,
        capacity: 2,
    };
    let refused = endpoint.post_send((me, 3), vec![3_u8]).unwrap_err();
    assert!(refused.to_string().contains("raise Limits::requests"));
    assert_eq!((refused.reason, refused.buffer), (full, vec![3]));
    let refused = endpoint.post_receive(me, vec![4_u8]).unwrap_err();
    assert_eq!((refused.reason, refused.buffer), (full, vec![4]));
    assert_eq!(endpoint.receive(me, &mut [0]), Err(full));
    assert_eq!(endpoint.probe(me), Err(full));
    endpoint.cancel(first.id())?;
    assert_eq!(endpoint.wait(&mut first)?.error, Some(Error::Cancelled));
    assert!(endpoint.post_receive(me, vec![0_u8]).is_ok());
    Ok(())
}

#[test]
fn a_full_description_table_names_its_limit() -> Outcome {
    let mut config = config();
    config.limits.descriptions = 0;
    let mut endpoint = Endpoint::new(config)?;
    let description = Description::tensor(DType::U8, &[1])?;
    // A message that leaves in the call needs no room for its description.
    let to = Outgoing::new(endpoint.me(), 0)
        .described(&description)
        .synchronous();
    let refused = endpoint.post_send(to, vec![5_u8]).unwrap_err();
    assert!(refused.to_string().contains("Limits::descriptions"));
    assert_eq!(refused.buffer, [5]);
    Ok(())
}

#[test]
fn a_buffer_that_does_not_suit_the_call_comes_back() -> Outcome {
    let mut endpoint = Endpoint::new(config())?;
    let (me, shared) = (endpoint.me(), Arc::<[u8]>::from([1, 2]));
    let refused = endpoint.post_receive(me, shared.clone()).unwrap_err();
    assert_eq!(refused.reason, Error::ReadOnly);
    assert!(Arc::ptr_eq(&refused.buffer, &shared));
    let scattered = Scattered::strided(shared, 0, &[2], &[1])?;
    assert_eq!(
        endpoint.post_receive(me, scattered).unwrap_err().reason,
        Error::ReadOnly
    );
    let description = Description::tensor(DType::F32, &[2, 3])?;
    let to = Outgoing::new(me, 0).described(&description);
    let refused = endpoint.post_send(to, vec![0_f32; 5]).unwrap_err();
    let mismatch = Error::ShapeMismatch {
        described: 24,
        length: 20,
    };
    assert_eq!((refused.reason, refused.buffer.len()), (mismatch, 5));
    Ok(())
}

#[test]
fn an_unknown_peer_is_refused_by_every_call() -> Outcome {
    let mut endpoint = Endpoint::new(config())?;
    for peer in [1, 1 << 32, u64::MAX].map(Peer::from_bits) {
        let stale = Some(Error::StalePeer(peer));
        assert_eq!(endpoint.send((peer, 0), b"x").err(), stale);
        assert_eq!(endpoint.receive(peer, &mut [0]).err(), stale);
        assert_eq!(endpoint.claim(peer).err(), stale);
        assert_eq!(endpoint.paths(peer).err(), stale);
        assert_eq!(endpoint.disconnect(peer).err(), stale);
    }
    Ok(())
}

#[test]
fn a_closed_endpoint_takes_no_requests_and_returns_the_old_buffers() -> Outcome {
    let mut endpoint = Endpoint::new(config())?;
    let mut receive = endpoint.post_receive(Pattern::ANY, vec![6_u8])?;
    endpoint.close_in_place(None)?;
    let refused = endpoint
        .post_send((endpoint.me(), 0), vec![7_u8])
        .unwrap_err();
    assert_eq!((refused.reason, refused.buffer), (Error::Closing, vec![7]));
    let completion = endpoint.wait(&mut receive)?;
    assert_eq!(
        (completion.error, completion.buffer),
        (Some(Error::Cancelled), vec![6])
    );
    Ok(())
}

#[test]
fn a_request_is_stale_at_another_endpoint_and_once_it_is_collected() -> Outcome {
    let mut pair = Pair::new(config())?;
    let _same_id = pair.server.post_send((pair.to_client, 0), vec![0_u16])?;
    let mut send = pair.client.post_send((pair.to_server, 0), vec![0_u8])?;
    assert_eq!(pair.server.wait(&mut send).err(), Some(Error::StaleRequest));
    pair.client.wait(&mut send)?.result()?;
    assert_eq!(pair.client.wait(&mut send).err(), Some(Error::StaleRequest));
    assert_eq!(pair.client.cancel(send.id()), Err(Error::StaleRequest));
    Ok(())
}

#[test]
fn a_bad_limit_is_named() {
    type Change = fn(&mut Limits);
    let cases: [(Limit, Change); 9] = [
        (Limit::Peers, |it| it.peers = 0),
        (Limit::Peers, |it| it.peers = u32::MAX),
        (Limit::Links, |it| it.links = 0),
        (Limit::Links, |it| it.links = 1),
        (Limit::Requests, |it| it.requests = 0),
        (Limit::Requests, |it| it.requests = u32::MAX),
        (Limit::Descriptions, |it| it.descriptions = u32::MAX),
        (Limit::UnexpectedMessages, |it| {
            it.unexpected_messages = u32::MAX
        }),
        (Limit::UnexpectedBytes, |it| {
            (it.peers, it.unexpected_bytes) = (64, u32::MAX)
        }),
    ];
    for (limit, change) in cases {
        let mut config = config();
        change(&mut config.limits);
        assert!(config.footprint().total_bytes > 0);
        let error = Endpoint::new(config).unwrap_err();
        let is_bad = matches!(error, SetupError::Engine(Error::BadLimit(it)) if it == limit);
        assert!(
            is_bad && error.to_string().contains(&limit.to_string()),
            "{error}"
        );
    }
}

#[test]
fn a_layout_outside_its_memory_says_where_and_hands_the_memory_back() {
    let memory = || vec![1_u32; 12];
    let check = |laid: Result<Scattered<Vec<u32>>, LayoutError<Vec<u32>>>, expected: &str| {
        let error = laid.unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
        assert_eq!(error.allocations[0], memory());
    };
    let strided = |offset, shape, strides| Scattered::strided(memory(), offset, shape, strides);
    check(strided(0, &[2, 2], &[1]), "2 dimensions have 1 strides");
    check(strided(1, &[3, 4], &[4, 1]), "1 to 12, of 12");
    check(strided(2, &[4], &[-1]), "-1 to 2, of 12");
    check(strided(usize::MAX, &[1], &[1]), "of 12");
    check(strided(0, &[usize::MAX; 3], &[isize::MAX; 3]), "of 12");
    check(strided(0, &[usize::MAX; 3], &[isize::MIN; 3]), "of 12");
    check(
        strided(0, &[1 << 31, 1 << 31], &[0, 0]),
        "more than 2^64 bytes",
    );
    check(
        strided(0, &[1 << 40, 1 << 40], &[0, 0]),
        "more than 2^64 bytes",
    );
    check(Scattered::runs(memory(), [0..1, 10..13]), "10..13");
    let backwards = std::ops::Range { start: 5, end: 4 };
    check(Scattered::runs(memory(), [backwards]), "5..4");
    check(
        Scattered::pages(vec![memory()], 4, &[0, 3], 0..4),
        "no page 3",
    );
    check(Scattered::pages(vec![memory()], 0, &[0], 0..0), "no page 0");
    check(Scattered::pages(vec![memory()], 4, &[0], 2..5), "2..5");
    check(
        Scattered::pages(vec![memory(), vec![0; 7]], 4, &[1], 0..4),
        "no page 1",
    );
    let none = Scattered::<Vec<u32>>::pages(Vec::new(), 4, &[], 0..4);
    assert_eq!(none.unwrap_err().reason, "there are no allocations");
    let nested = Scattered::strided(strided(0, &[2], &[3]).unwrap(), 0, &[1], &[1]);
    assert!(nested.unwrap_err().reason.contains("contiguous"));
}

#[test]
fn an_empty_layout_is_an_empty_message() -> Outcome {
    let mut endpoint = Endpoint::new(config())?;
    let (me, memory) = (endpoint.me(), || vec![1_u32; 12]);
    for empty in [
        Scattered::strided(memory(), 99, &[3, 0], &[7, 1])?,
        Scattered::runs(memory(), [])?,
        Scattered::pages(vec![memory()], 4, &[], 0..4)?,
        Scattered::pages(vec![memory()], 4, &[1], 2..2)?,
    ] {
        let mut send = endpoint.post_send((me, 0), empty)?;
        let (empty, _) = endpoint.wait(&mut send)?.into_result()?;
        let mut receive = endpoint.post_receive(me, empty)?;
        assert_eq!(endpoint.wait(&mut receive)?.result()?.length, 0);
    }
    Ok(())
}

#[test]
fn a_message_that_ends_inside_a_scattered_element_is_an_error() -> Outcome {
    let mut endpoint = Endpoint::new(config())?;
    let target = Scattered::strided(vec![0_u32; 8], 0, &[4], &[2])?;
    let mut receive = endpoint.post_receive(Pattern::ANY, target)?;
    endpoint.send((endpoint.me(), 0), &[1_u8; 6])?;
    let split = Error::SplitElement {
        length: 6,
        element_bytes: 4,
    };
    assert_eq!(endpoint.wait(&mut receive)?.error, Some(split));
    Ok(())
}
