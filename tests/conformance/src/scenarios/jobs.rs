//! Several ranks at once, and how they leave.

use tensorway::{Cause, CloseError, Event, Pattern};

use crate::harness::{
    Held, KINDS, Outcome, PAIRS, Role, assert_same, lost, noise, scenarios, soon,
};

scenarios! {
    5 => five_ranks_exchange_all_to_all,
    2 => a_close_delivers_what_is_in_flight,
    2 => small_sends_outlive_an_endpoint_that_is_dropped,
    2 => a_close_fails_the_sends_that_it_never_matched,
    2 => a_close_says_when_a_peer_died_without_confirming,
}

fn five_ranks_exchange_all_to_all(role: Role) -> Outcome {
    let mut rank = role.join()?;
    let (me, size) = (rank.rank(), rank.size());
    let seed = |from: u32, to: u32, round: u64| round << 16 | u64::from(from << 8 | to);
    for round in 0..40 {
        let length = [8, 5000, 60_000, 300_000, 0][round as usize % 5];
        let kind = KINDS[(round as usize + me as usize) % 2];
        let (mut sends, mut receives, mut sources) = (Vec::new(), Vec::new(), Vec::new());
        for to in 0..size {
            let (peer, source) = (
                rank.peer(to),
                Held::noise(kind, seed(me, to, round), length),
            );
            receives.push(rank.post_receive(Pattern::ANY.tag(round), Held::zeroed(kind, length))?);
            sends.push(rank.post_send((peer, round), source)?);
        }
        for (send, receive) in sends.into_iter().zip(receives) {
            rank.finish(send)?.result()?;
            let (bytes, status) = rank.finish(receive)?.into_result()?;
            let from = rank.rank_of(status.peer)?;
            assert_same(&bytes, &noise(seed(from, me, round), length), (round, from));
            sources.push(from);
        }
        sources.sort_unstable();
        assert!(sources.into_iter().eq(0..size));
    }
    rank.close()
}

fn a_close_delivers_what_is_in_flight(role: Role) -> Outcome {
    let mut rank = role.join()?;
    let other = rank.other();
    let length = |tag: u64| [8, 60_000, 2_500_000][tag as usize % 3];
    for tag in 0..48 {
        let (from, to) = PAIRS[tag as usize % 4];
        if rank.is_first() {
            let send = rank.post_send((other, tag), Held::noise(from, tag, length(tag)))?;
            rank.detach(send)?;
        } else {
            let receive = rank.post_receive(other, Held::zeroed(to, length(tag)))?;
            let (bytes, _) = rank.finish(receive)?.into_result()?;
            assert_same(&bytes, &noise(tag, length(tag)), tag);
        }
    }
    if rank.is_last() {
        assert_eq!(rank.wait_event(soon())?, Event::Lost(other, Cause::Closed));
    }
    Ok(rank.endpoint.close()?)
}

fn small_sends_outlive_an_endpoint_that_is_dropped(role: Role) -> Outcome {
    let mut rank = role.join()?;
    let (other, count) = (rank.other(), role.link.buffered_bytes as u64 / 256);
    if rank.is_last() {
        rank.freeze()?;
        return (0..count).try_for_each(|tag| Ok(rank.send((other, tag), &[tag])?));
    }
    rank.thaw(1)?;
    rank.await_exit(1)?;
    assert_eq!(rank.wait_event(soon())?, Event::Lost(other, Cause::Closed));
    let mut value = [0];
    for tag in 0..count {
        assert_eq!((rank.receive(other, &mut value)?.tag, value), (tag, [tag]));
    }
    assert_eq!(
        rank.receive(other, &mut value),
        Err(lost(other, Cause::Closed))
    );
    rank.close()
}

fn a_close_fails_the_sends_that_it_never_matched(role: Role) -> Outcome {
    let mut rank = role.join()?;
    let (other, mut sends) = (rank.other(), Vec::new());
    for kind in KINDS {
        sends.push(rank.post_send((other, 0), Held::zeroed(kind, 1 << 20))?);
    }
    rank.barrier()?;
    rank.close_in_place(Some(soon()))?;
    for send in sends {
        assert_eq!(rank.finish(send)?.error, Some(lost(other, Cause::Closed)));
    }
    Ok(())
}

fn a_close_says_when_a_peer_died_without_confirming(role: Role) -> Outcome {
    let mut rank = role.join()?;
    let other = rank.other();
    if rank.is_last() {
        return rank.freeze();
    }
    rank.await_frozen(1)?;
    rank.send((other, 0), b"never read")?;
    rank.kill(1)?;
    let error = rank.endpoint.close().unwrap_err();
    assert!(matches!(error, CloseError::Undelivered(it) if it == lost(other, Cause::Died)));
    Ok(())
}
