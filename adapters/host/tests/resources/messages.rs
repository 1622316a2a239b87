//! Once two endpoints are connected, nothing allocates: not even a path's first message.

use std::time::{Duration, Instant};

use tensorway::{
    Config, DType, Description, Endpoint, Error, Key, Mappable, Memory, Outgoing, Pattern,
    Scattered, Transport,
};

use crate::support::{LARGE, Outcome, Pair, config, soon};
use crate::{alone, counting};

#[track_caller]
fn assert_no_allocation<T>(work: impl FnOnce() -> anyhow::Result<T>) -> Outcome {
    let before = counting::calls();
    // Freeing a buffer is its allocator's business.
    let _buffers = work()?;
    assert_eq!(counting::calls() - before, 0, "allocations");
    Ok(())
}

/// Sends expected, unexpected, synchronously, to oneself, and with a sender that does not poll.
fn cross<A, B>(pair: &mut Pair, source: A, target: B) -> Outcome
where
    A: Memory + Sync + std::fmt::Debug,
    B: Memory + Sync + std::fmt::Debug,
{
    assert_no_allocation(|| {
        let to = Outgoing::new(pair.to_server, 0);
        let (mut source, mut target) = (source, target);
        for (to, is_early) in [(to, false), (to, true), (to.synchronous(), false)] {
            let send = pair.client.post_send(to, source)?;
            if is_early {
                pair.settle();
            }
            let receive = pair.server.post_receive(Pattern::ANY, target)?;
            while pair.server.poll() {}
            let (sent, received) = pair.finish(send, receive)?;
            (source, target) = (sent.into_result()?.0, received.into_result()?.0);
        }
        let send = pair.client.post_send(to, source)?;
        let receive = pair.server.post_receive(Pattern::ANY, target)?;
        let (sent, received) = pair.finish(send, receive)?;
        let mut send = pair.client.post_send((pair.client.me(), 0), sent.buffer)?;
        let mut receive = pair.client.post_receive(Pattern::ANY, received.buffer)?;
        let sent = pair.client.wait(&mut send)?.into_result()?;
        Ok((sent, pair.client.wait(&mut receive)?.into_result()?))
    })
}

#[test]
fn no_path_allocates_for_a_message() -> Outcome {
    let _alone = alone();
    let pair = &mut Pair::new(config())?;
    for length in [0, 8, 1000, 60_000, LARGE, 9 << 20] {
        let (ordinary, mappable) = (|| vec![0_u8; length], || Mappable::<u8>::zeroed(length));
        cross(pair, ordinary(), ordinary())?;
        cross(pair, ordinary(), mappable()?)?;
        cross(pair, mappable()?, ordinary())?;
        cross(pair, mappable()?, mappable()?)?;
        let halves = [length / 2..length, 0..length / 2];
        let source = Scattered::runs(ordinary(), halves.clone())?;
        cross(pair, source, Scattered::runs(mappable()?, halves)?)?;
    }
    Ok(())
}

#[test]
fn blocking_calls_claims_and_sleeps_allocate_nothing() -> Outcome {
    let _alone = alone();
    let (mut pair, mut bytes) = (Pair::new(config())?, vec![0_u8; LARGE]);
    assert_no_allocation(|| {
        let description = Description::tensor(DType::U8, &[4])?.named("bias")?;
        let to = Outgoing::new(pair.to_server, 0);
        pair.client.send(to.described(&description), b"four")?;
        pair.server.probe(Pattern::ANY)?;
        let claim = pair.server.claim(Pattern::ANY)?;
        pair.server.receive_claimed(claim, &mut bytes)?;
        let shortly = Instant::now() + Duration::from_millis(20);
        let received = pair.server.receive_until(Pattern::ANY, &mut bytes, shortly);
        assert_eq!(received, Err(Error::TimedOut));
        assert_eq!(
            pair.client.send_until(to, &bytes, shortly),
            Err(Error::Abandoned)
        );
        pair.settle();
        Ok(())
    })
}

#[test]
fn a_flood_past_the_credit_and_its_reverse_drain_allocate_nothing() -> Outcome {
    let _alone = alone();
    let mut pair = Pair::new(config())?;
    let mut target = vec![0_u8; 20_000];
    assert_no_allocation(|| {
        for tag in 0..200 {
            let send = pair
                .client
                .post_send((pair.to_server, tag), &[0_u8; 20_000][..])?;
            pair.client.enqueue(send, tag)?;
        }
        for tag in (0..200).rev() {
            let mut receive = pair.server.post_receive((pair.to_client, tag), target)?;
            pair.settle();
            target = pair
                .server
                .wait_until(&mut receive, soon())?
                .into_result()?
                .0;
        }
        assert_eq!(
            std::iter::from_fn(|| pair.client.next_completion()).count(),
            200
        );
        Ok(())
    })
}

#[test]
fn dropping_handles_allocates_nothing() -> Outcome {
    let _alone = alone();
    let mut pair = Pair::new(config())?;
    assert_no_allocation(|| {
        let requests = pair.client.limits().requests;
        let mut post = |_| {
            pair.client
                .post_receive(Pattern::ANY, Vec::<u8>::new())
                .map(drop)
        };
        (0..requests).try_for_each(&mut post)?;
        let completions = std::iter::from_fn(|| pair.client.next_completion());
        assert_eq!(completions.count(), requests as usize);
        Ok(())
    })
}

#[test]
fn the_footprint_bounds_what_an_endpoint_allocates() -> Outcome {
    let _alone = alone();
    let mut smallest = config();
    smallest.limits.peers = 2;
    smallest.limits.requests = 1;
    smallest.limits.descriptions = 0;
    smallest.limits.unexpected_messages = 0;
    smallest.limits.unexpected_bytes = 0;
    // What a process sets up once is no endpoint's.
    drop(Endpoint::new(config())?);
    for config in [smallest, config(), Config::with_key(Key::random())] {
        let (footprint, before) = (config.footprint(), counting::bytes());
        let _pair = Pair::new(config)?;
        let each = (counting::bytes() - before) as u64 / 2;
        let bounds = footprint.table_bytes..=footprint.private_bytes;
        assert!(bounds.contains(&each), "{each} is not in {bounds:?}");
    }
    Ok(())
}

#[test]
fn a_tcp_connection_takes_its_buffers_and_little_more() -> Outcome {
    let _alone = alone();
    let mut config = config();
    config.wiring.link = Some(Transport::Tcp);
    // What a process sets up once is no endpoint's.
    drop(Endpoint::new(config.clone())?);
    let (footprint, start) = (config.footprint(), counting::bytes());
    let _unconnected = Endpoint::new(config.clone())?;
    let before = counting::bytes();
    let _pair = Pair::at(&"tcp:127.0.0.1:0".parse()?, config)?;
    let each = (counting::bytes() - before) as u64 / 2;
    assert!(each <= footprint.private_bytes, "{each}");
    let connection = each - (before - start) as u64;
    let bounds = footprint.tcp_bytes_per_peer..footprint.tcp_bytes_per_peer + (16 << 10);
    assert!(
        bounds.contains(&connection),
        "{connection} is not in {bounds:?}"
    );
    Ok(())
}
