//! Taking posted pieces back, and a network that goes silent.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::ensure;
use tensorway::{Cause, Error, Outgoing, Pattern};

use super::{NOT_GUEST, is_guest};
use crate::harness::{
    Held, KINDS, Outcome, PAIRS, Role, assert_same, lost, noise, scenarios, skip, soon,
};
use crate::scenarios::death::start_endless;

scenarios! {
    2 => a_flush_for_one_buffer_leaves_the_other_transfers_whole,
    2 => small_and_short_messages_pass_a_transfer_that_never_ends,
    2 => a_full_ring_holds_its_sender_back_and_loses_nothing,
    2 => a_network_that_goes_silent_loses_the_peer,
}

const LARGE: usize = 700_000;

/// Rank 1 is stopped with pieces posted each way, which the flush of an abandoned receive takes too.
fn a_flush_for_one_buffer_leaves_the_other_transfers_whole(role: Role) -> Outcome {
    let mut rank = role.join()?;
    let (other, mut flushes) = (rank.other(), 0);
    for round in 0..4 {
        let mut requests = Vec::new();
        for (tag, (from, to)) in (0..).zip(PAIRS) {
            requests.push((
                tag,
                rank.post_send((other, tag), Held::noise(from, tag, LARGE))?,
            ));
            requests.push((
                tag,
                rank.post_receive((other, tag), Held::zeroed(to, LARGE))?,
            ));
        }
        if rank.is_last() {
            // It stops at another point of its own transfers in each round.
            for _ in 0..round {
                std::thread::sleep(Duration::from_millis(10));
                rank.poll();
            }
            let send = rank.post_send((other, 9), noise(9, LARGE))?;
            rank.poll();
            rank.freeze()?;
            let error = rank.finish(send)?.error;
            assert!(matches!(error, None | Some(Error::Aborted(_))), "{error:?}");
        } else {
            rank.probe_until((other, 9), soon())?;
            rank.await_frozen(1)?;
            let (before, mut bytes) = (rank.rdma_counts().flushes, vec![0_u8; LARGE]);
            let result = rank.receive_until((other, 9), &mut bytes, Instant::now());
            assert_eq!(result, Err(Error::Abandoned));
            flushes += rank.rdma_counts().flushes - before;
            rank.thaw(1)?;
        }
        for (tag, request) in requests {
            assert_same(
                &rank.finish(request)?.into_result()?.0,
                &noise(tag, LARGE),
                (round, tag),
            );
        }
        rank.barrier()?;
    }
    assert!(flushes > 0 || rank.is_last());
    rank.close()
}

fn small_and_short_messages_pass_a_transfer_that_never_ends(role: Role) -> Outcome {
    let mut rank = role.join()?;
    let (other, partner) = (rank.other(), 1);
    let _transfer = start_endless(&mut rank, partner, (KINDS[1], KINDS[1]), true)?;
    for length in [8, 100_000] {
        if rank.is_first() {
            rank.send_until(
                Outgoing::new(other, 0).context(2),
                &noise(1, length),
                soon(),
            )?;
        } else {
            let mut bytes = vec![0; length];
            rank.receive_until(Pattern::from(other).context(2), &mut bytes, soon())?;
            assert_same(&bytes, &noise(1, length), length);
        }
    }
    rank.barrier()?;
    Ok(rank.disconnect(other)?)
}

/// Single writes use up the peer's receives, and long ones its bytes.
fn a_full_ring_holds_its_sender_back_and_loses_nothing(role: Role) -> Outcome {
    let mut rank = role.join()?;
    let other = rank.other();
    for (length, least) in [(1, 1400), (9000, 20)] {
        let (mut count, mut bytes) = (0, vec![0; length]);
        if rank.is_first() {
            rank.await_frozen(1)?;
            let (mut refusals, deadline) = (0, soon());
            // A refusal for want of a completion passes with a poll, once the NIC has caught up.
            while count < least || refusals < 100 {
                ensure!(Instant::now() < deadline, "it takes only {count}");
                let is_sent = rank.try_send((other, 0), &noise(count, length));
                (count, refusals) = if is_sent {
                    (count + 1, 0)
                } else {
                    (count, refusals + 1)
                };
                rank.poll();
            }
            rank.thaw(1)?;
            rank.send((other, 1), &[count])?;
        } else {
            rank.freeze()?;
            rank.receive_until((other, 1), std::slice::from_mut(&mut count), soon())?;
            for seed in 0..count {
                rank.receive_until(other, &mut bytes, soon())?;
                assert_same(&bytes, &noise(seed, length), seed);
            }
        }
        rank.barrier()?;
    }
    rank.close()
}

/// The socket is on the loopback interface and stays up, so only the NICs can tell.
fn a_network_that_goes_silent_loses_the_peer(role: Role) -> Outcome {
    if !is_guest() {
        return skip(NOT_GUEST);
    }
    let mut rank = role.join_with(|config| {
        config.rdma.devices = Some(format!("rxe{}", 2 + role.member.rank()));
        config.silence_timeout = Duration::from_secs(1);
    })?;
    let other = rank.other();
    let neighbour = |words: &str| {
        let mut ip = Command::new("ip");
        let status = ip
            .arg("neighbour")
            .args(words.split(' '))
            .args(["dev", "veth2"])
            .status()?;
        anyhow::Ok(status.success())
    };
    rank.barrier()?;
    if rank.is_last() {
        let error = rank.receive_until(other, &mut [0], soon());
        assert!(matches!(error, Err(Error::PeerLost { .. })), "{error:?}");
        return Ok(());
    }
    // Frames for a card that is not there are dropped.
    ensure!(neighbour("replace 198.51.100.2 lladdr 02:00:00:00:00:01")?);
    let send = rank.post_send(
        Outgoing::new(other, 0).synchronous().context(1),
        vec![0_u8; 8],
    )?;
    let error = rank.finish(send)?.error;
    ensure!(neighbour("delete 198.51.100.2")?);
    assert_eq!(error, Some(lost(other, Cause::Silent)));
    Ok(())
}
