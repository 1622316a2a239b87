//! Collecting, dropping, cancelling and listing requests.

use std::sync::Arc;
use std::time::Instant;

use tensorway::{DType, Description, Error, Mappable, Outgoing, Pattern, Wait};

use crate::support::{LARGE, Outcome, Pair, config, soon};

#[test]
fn the_completion_queue_gives_tokens_and_buffers_in_finishing_order() -> Outcome {
    let mut pair = Pair::new(config())?;
    for tag in 0..3 {
        let receive = pair
            .server
            .post_receive((pair.to_client, tag), vec![0_u64])?;
        pair.server.enqueue(receive, 100 + tag)?;
    }
    assert_eq!(
        pair.server.wait_completion(Instant::now()).err(),
        Some(Error::TimedOut)
    );
    for tag in [2, 0, 1] {
        pair.client.send((pair.to_server, tag), &[tag])?;
    }
    for tag in [2, 0, 1] {
        let queued = pair.server.wait_completion(soon())?;
        assert_eq!(
            (queued.token, queued.completion.result()?.tag),
            (100 + tag, tag)
        );
        let buffer = queued.completion.buffer.downcast::<Vec<u8>>().unwrap_err();
        assert_eq!(buffer.downcast::<Vec<u64>>().unwrap(), [tag]);
    }
    assert!(pair.server.next_completion().is_none());
    Ok(())
}

#[test]
fn wait_any_names_the_finished_request_and_collects_nothing() -> Outcome {
    let mut pair = Pair::new(config())?;
    let first = pair.server.post_receive((pair.to_client, 0), vec![0_u8])?;
    let mut second = pair.server.post_receive((pair.to_client, 1), vec![0_u8])?;
    pair.client.send((pair.to_server, 1), b"x")?;
    assert_eq!(pair.server.wait_any(&[first.id(), second.id()], soon())?, 1);
    assert_eq!(pair.server.take(&mut second)?.unwrap().buffer, b"x");
    Ok(())
}

#[test]
fn a_dropped_send_goes_on_and_its_buffer_comes_through_the_queue() -> Outcome {
    let mut pair = Pair::new(config())?;
    let id = pair
        .client
        .post_send((pair.to_server, 0), vec![1_u8; LARGE])?
        .id();
    let mut receive = pair
        .server
        .post_receive(pair.to_client, vec![0_u8; LARGE])?;
    pair.settle();
    assert!(pair.server.wait(&mut receive)?.into_result()?.0 == vec![1; LARGE]);
    let queued = pair.client.wait_completion(soon())?;
    assert_eq!(
        (queued.id, queued.token, queued.completion.error),
        (id, u64::MAX, None)
    );
    Ok(())
}

#[test]
fn a_dropped_receive_takes_no_later_message() -> Outcome {
    let mut pair = Pair::new(config())?;
    pair.client.send((pair.to_server, 0), b"x")?;
    let receive = pair.server.post_receive(pair.to_client, vec![0_u8])?;
    std::thread::spawn(|| drop(receive)).join().unwrap();
    let mut byte = [0_u8];
    pair.server
        .receive_until(pair.to_client, &mut byte, soon())?;
    assert_eq!(&byte, b"x");
    let completion = pair.server.next_completion().unwrap().completion;
    assert_eq!(completion.error, Some(Error::Cancelled));
    Ok(())
}

#[test]
fn a_dropped_receive_that_had_matched_keeps_its_message() -> Outcome {
    let mut pair = Pair::new(config())?;
    let receive = pair.server.post_receive(pair.to_client, vec![0_u8])?;
    pair.client.send((pair.to_server, 0), b"x")?;
    pair.settle();
    drop(receive);
    let (buffer, _) = pair
        .server
        .next_completion()
        .unwrap()
        .completion
        .into_result()?;
    assert_eq!(buffer.downcast::<Vec<u8>>().unwrap(), b"x");
    Ok(())
}

#[test]
fn a_detached_request_and_a_dropped_endpoint_drop_their_buffers() -> Outcome {
    let mut pair = Pair::new(config())?;
    let bytes = Arc::new(vec![0_u8; LARGE]);
    let send = pair.client.post_send((pair.to_server, 0), bytes.clone())?;
    pair.client.detach(send)?;
    let _receive = pair
        .server
        .post_receive(pair.to_client, vec![0_u8; LARGE])?;
    pair.settle();
    assert_eq!(Arc::strong_count(&bytes), 1);
    let outliving = pair.client.post_send((pair.to_server, 1), bytes.clone())?;
    drop((pair.server, pair.client, outliving));
    assert_eq!(Arc::strong_count(&bytes), 1);
    Ok(())
}

#[test]
fn a_claim_tells_the_shape_before_the_buffer_is_chosen() -> Outcome {
    let mut pair = Pair::new(config())?;
    let description = Description::tensor(DType::F32, &[300, 200])?.named("weight")?;
    let to = Outgoing::new(pair.to_server, 0).described(&description);
    let send = pair.client.post_send(to, vec![1.5_f32; 60_000])?;
    let mut claim = pair.server.claim_until(Pattern::ANY, soon())?;
    assert_eq!(claim.description, description);
    let refused = pair.server.post_receive_claimed(&mut claim, &[0_u8; 1][..]);
    assert_eq!(refused.unwrap_err().reason, Error::ReadOnly);
    let receive = pair
        .server
        .post_receive_claimed(&mut claim, Mappable::<f32>::zeroed(60_000)?)?;
    drop(claim);
    let (sent, received) = pair.finish(send, receive)?;
    assert!(received.into_result()?.0[..] == sent.into_result()?.0);
    Ok(())
}

#[test]
fn a_dropped_claim_rejects_its_message() -> Outcome {
    let mut pair = Pair::new(config())?;
    let mut send = pair
        .client
        .post_send((pair.to_server, 0), vec![0_u8; LARGE])?;
    drop(pair.server.claim_until(Pattern::ANY, soon())?);
    pair.settle();
    assert_eq!(
        pair.client.wait_until(&mut send, soon())?.error,
        Some(Error::Rejected)
    );
    assert!(pair.server.next_completion().is_none() && pair.server.pending().next().is_none());
    Ok(())
}

#[test]
fn a_cancelled_send_leaves_no_trace() -> Outcome {
    let mut pair = Pair::new(config())?;
    let mut send = pair
        .client
        .post_send((pair.to_server, 0), vec![0_u8; LARGE])?;
    pair.server.probe_until(Pattern::ANY, soon())?;
    pair.client.cancel(send.id())?;
    pair.settle();
    assert_eq!(
        pair.client.wait_until(&mut send, soon())?.error,
        Some(Error::Cancelled)
    );
    assert_eq!(pair.server.try_probe(Pattern::ANY)?, None);
    Ok(())
}

#[test]
fn a_cancel_after_the_match_lets_the_message_through() -> Outcome {
    let mut pair = Pair::new(config())?;
    let send = pair
        .client
        .post_send((pair.to_server, 0), vec![2_u8; LARGE])?;
    pair.server.probe_until(Pattern::ANY, soon())?;
    let receive = pair.server.post_receive(Pattern::ANY, vec![0_u8; LARGE])?;
    pair.client.cancel(send.id())?;
    pair.server.cancel(receive.id())?;
    let (sent, received) = pair.finish(send, receive)?;
    assert!(received.into_result()?.0 == sent.into_result()?.0);
    Ok(())
}

#[test]
fn a_blocking_call_that_times_out_leaves_nothing_pending() -> Outcome {
    let mut endpoint = tensorway::Endpoint::new(config())?;
    let (me, now, timed_out) = (endpoint.me(), Instant::now(), Some(Error::TimedOut));
    assert_eq!(
        endpoint.send_until((me, 0), &vec![0_u8; LARGE], now).err(),
        timed_out
    );
    assert_eq!(endpoint.receive_until(me, &mut [0], now).err(), timed_out);
    assert_eq!(endpoint.probe_until(me, now).err(), timed_out);
    assert_eq!(endpoint.claim_until(me, now).err(), timed_out);
    assert_eq!(endpoint.pending().next(), None);
    Ok(())
}

#[test]
fn pending_says_what_each_request_waits_for() -> Outcome {
    let mut pair = Pair::new(config())?;
    let to = pair.to_server;
    let receive = pair.client.post_receive(Pattern::ANY.tag(7), vec![0_u8])?;
    let small = pair.client.post_send((to, 0), vec![0_u8])?;
    let large = pair.client.post_send((to, 1), vec![0_u8; LARGE])?;
    while pair.client.try_send((to, 2), b"uses up the credit") {}
    let held = pair.client.post_send((to, 3), vec![0_u8])?;
    pair.settle();
    let pending: Vec<_> = pair.client.pending().collect();
    let waits: Vec<_> = pending.iter().map(|it| (it.id, it.waits_for)).collect();
    let expected = [
        (receive.id(), Wait::Message),
        (small.id(), Wait::Collection),
        (large.id(), Wait::Receive),
        (held.id(), Wait::Credit),
    ];
    assert_eq!(waits, expected);
    assert_eq!(
        pending[0].to_string(),
        "receive from any peer, context 0, tag 7: waits for a message"
    );
    assert_eq!(pair.server.counters().messages_received, 32);
    Ok(pair.client.disconnect(to)?)
}

#[test]
fn many_short_pages_arrive_in_order_on_their_own_pages() -> Outcome {
    const PAGES: usize = 23_003;
    const WORDS: usize = 50;
    let list = |apart| Vec::from_iter((0..PAGES).map(|at| (at * apart % PAGES) as u64));
    let lay_out = |words, pages| tensorway::Scattered::pages(vec![words], WORDS, pages, 0..WORDS);
    let (from, into, mut pair) = (list(7919), list(311), Pair::new(config())?);
    let source = lay_out(Vec::from_iter(0..(PAGES * WORDS) as u32), &from)?;
    let mut send = pair.client.post_send((pair.to_server, 0), source)?;
    let target = lay_out(vec![0; PAGES * WORDS], &into)?;
    let mut receive = pair.server.post_receive((pair.to_client, 0), target)?;
    let landed = loop {
        pair.client.poll();
        pair.server.poll();
        if let Some(completion) = pair.server.take(&mut receive)? {
            break completion.into_result()?.0.into_allocations().remove(0);
        }
    };
    for (from, into) in from.iter().zip(&into) {
        let page = landed[*into as usize * WORDS..][..WORDS].iter().copied();
        assert!(page.eq((*from as u32 * WORDS as u32..).take(WORDS)));
    }
    pair.client.wait_until(&mut send, soon())?.result()?;
    Ok(())
}
