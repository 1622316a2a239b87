//! A job on two hosts, and rules F between them. Even ranks are on one, and odd ranks on the other.

use std::time::{Duration, Instant};

use anyhow::Result;
use tensorway::{Cause, Endpoint, Error, Event, Pattern};

use crate::harness::network::deafen_host_of;
use crate::harness::{Outcome, PAIRS, Rank, Role, assert_same, lost, noise, scenarios, soon};
use crate::scenarios::death::start_endless;

scenarios! {
    4 => an_any_source_receive_spans_both_links_and_matches_exactly_once,
    4 => a_cut_cable_loses_the_idle_peer_beyond_it_and_no_other,
    2 => a_cut_cable_fails_both_ends_of_a_transfer,
    2 => a_cut_cable_fails_a_send_that_waits_at_a_shut_window,
    2 => a_peer_that_does_not_poll_with_its_buffers_full_is_not_lost,
    4 => a_restart_at_the_same_address_is_a_new_peer,
}

/// The least for which the kernel's probes, a whole second apart, fit.
const SILENCE: Duration = Duration::from_secs(4);
/// More than the kernels at both ends buffer.
const FLOOD_BYTES: usize = 48 << 20;

fn join_impatiently(role: &Role) -> Result<Rank> {
    role.join_with(|config| config.silence_timeout = SILENCE)
}

fn cut_cable(rank: &Rank) -> Outcome {
    (0..2).try_for_each(|host| deafen_host_of(rank.process(host)))
}

fn an_any_source_receive_spans_both_links_and_matches_exactly_once(role: Role) -> Outcome {
    const COUNT: u64 = 300;
    let mut rank = role.join_with(|config| config.limits.unexpected_messages = 16)?;
    let length = |index: u64| [8, 3000, 400_000][index as usize % 3];
    let seed = |sender: u32, index: u64| u64::from(sender) << 32 | index;
    let (me, first) = (rank.rank(), rank.peer(0));
    if me > 0 {
        let link = ["shm", "tcp"][me as usize % 2];
        assert_eq!(rank.paths(first)?.link, link);
        rank.barrier()?;
        for index in 0..COUNT {
            rank.send((first, index), &noise(seed(me, index), length(index)))?;
        }
        rank.barrier()?;
        return rank.close();
    }
    rank.barrier()?;
    let mut next = [0; 4];
    for _ in 0..3 * COUNT / 10 {
        let receives = [(); 10].map(|()| rank.post_receive(Pattern::ANY, vec![0_u8; length(2)]));
        for receive in receives {
            let (bytes, status) = rank.finish(receive?)?.into_result()?;
            let (sender, index) = (status.peer.slot(), status.tag);
            assert_eq!(index, next[sender as usize]);
            let expected = noise(seed(sender, index), length(index));
            assert_same(&bytes[..status.length as usize], &expected, status);
            next[sender as usize] += 1;
        }
    }
    assert_eq!(next, [0, COUNT, COUNT, COUNT]);
    assert_eq!(rank.try_probe(Pattern::ANY)?, None);
    rank.barrier()?;
    rank.close()
}

fn a_cut_cable_loses_the_idle_peer_beyond_it_and_no_other(role: Role) -> Outcome {
    let mut rank = join_impatiently(&role)?;
    let (beyond, beside) = (rank.peer(rank.rank() ^ 1), rank.peer(rank.rank() ^ 2));
    if rank.is_first() {
        (1..4).try_for_each(|other| rank.await_frozen(other))?;
        cut_cable(&rank)?;
        (1..4).try_for_each(|other| rank.thaw(other))?;
    } else {
        rank.freeze()?;
    }
    let error = rank.receive_until(beyond, &mut [0], soon()).unwrap_err();
    assert_eq!(error, lost(beyond, Cause::Silent));
    rank.send((beside, 0), b"")?;
    rank.receive_until::<u8>(beside, &mut [], soon())?;
    Ok(())
}

fn a_cut_cable_fails_both_ends_of_a_transfer(role: Role) -> Outcome {
    let mut rank = join_impatiently(&role)?;
    let mut transfer = start_endless(&mut rank, 1, PAIRS[0], true)?;
    if rank.is_first() {
        let moment = Instant::now() + Duration::from_millis(200);
        assert!(rank.wait_until(&mut transfer, moment).is_err());
        cut_cable(&rank)?;
    }
    let error = lost(rank.other(), Cause::Silent);
    assert_eq!(rank.finish(transfer)?.error, Some(error));
    Ok(())
}

fn a_cut_cable_fails_a_send_that_waits_at_a_shut_window(role: Role) -> Outcome {
    let mut rank = join_impatiently(&role)?;
    let mut transfer = start_endless(&mut rank, 1, PAIRS[0], true)?;
    if rank.is_last() {
        return rank.freeze();
    }
    let moment = Instant::now() + Duration::from_secs(1);
    assert!(rank.wait_until(&mut transfer, moment).is_err());
    rank.await_frozen(1)?;
    cut_cable(&rank)?;
    let error = lost(rank.other(), Cause::Silent);
    assert_eq!(rank.finish(transfer)?.error, Some(error));
    rank.kill(1)
}

/// `CONFORMANCE_STALL_SECONDS` sets a longer stall, up to about a minute.
fn a_peer_that_does_not_poll_with_its_buffers_full_is_not_lost(role: Role) -> Outcome {
    let seconds = std::env::var("CONFORMANCE_STALL_SECONDS").ok();
    let stall = seconds.map_or(Ok(3 * SILENCE), |it| it.parse().map(Duration::from_secs))?;
    let mut rank = join_impatiently(&role)?;
    let (other, me) = (rank.other(), u64::from(rank.rank()));
    let mut send = rank.post_send((other, 0), noise(me, FLOOD_BYTES))?;
    rank.probe_until(other, soon())?;
    rank.barrier()?;
    if rank.is_first() {
        rank.await_frozen(1)?;
        let waited = rank.wait_until(&mut send, Instant::now() + stall);
        assert_eq!(waited.err(), Some(Error::TimedOut));
        rank.thaw(1)?;
    }
    let receive = rank.post_receive(other, vec![0_u8; FLOOD_BYTES])?;
    if rank.is_last() {
        rank.freeze()?;
    }
    let (bytes, _) = rank.finish(receive)?.into_result()?;
    assert_same(&bytes, &noise(1 - me, FLOOD_BYTES), me);
    rank.finish(send)?.result()?;
    rank.close()
}

/// Rank 1 serves at an address and is killed, and then rank 3 serves there.
fn a_restart_at_the_same_address_is_a_new_peer(role: Role) -> Outcome {
    let rank = role.join()?;
    let (address, mut endpoint) = (role.spare_address(1)?, Endpoint::new(role.config())?);
    if !rank.is_first() {
        rank.freeze()?;
        endpoint.listen(&address)?;
        let client = endpoint.receive_until::<u8>(Pattern::ANY, &mut [], soon())?;
        endpoint.send((client.peer, 0), &[rank.rank()])?;
        return rank.freeze();
    }
    let mut former = None;
    for server in [1, 3] {
        rank.thaw(server)?;
        let (peer, mut answer) = (endpoint.connect(&address)?, [0]);
        if let Some(former) = former.replace(peer) {
            assert_ne!(peer, former);
            assert_eq!(
                endpoint.send((former, 0), b""),
                Err(lost(former, Cause::Died))
            );
        }
        endpoint.send((peer, 0), b"")?;
        endpoint.receive_until(peer, &mut answer, soon())?;
        assert_eq!(answer, [server]);
        rank.kill(server)?;
        assert_eq!(endpoint.wait_event(soon())?, Event::Joined(peer));
        assert_eq!(endpoint.wait_event(soon())?, Event::Lost(peer, Cause::Died));
    }
    rank.kill(2)
}
