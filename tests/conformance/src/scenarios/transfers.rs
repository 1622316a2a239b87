//! Contiguous messages from the first rank to the last, which may be the same.

use std::time::Duration;

use tensorway::{Error, Scattered, Wait};

use crate::harness::{
    Held, KINDS, Outcome, PAIRS, Rank, Role, Storage, assert_same, noise, scenarios, soon,
};

scenarios! {
    2 => every_size_crosses_between_all_kinds_of_memory_by_the_promised_method,
    2 => a_long_message_is_truncated_on_every_path_and_the_next_is_whole,
    2 => many_large_transfers_cross_in_both_directions_at_once,
    2 => a_source_may_be_overwritten_as_soon_as_its_send_has_finished,
    2 => random_sizes_stay_whole_and_in_order_for_many_laps,
    2 => messages_past_the_credit_are_drained_in_reverse,
}

const UNTOUCHED: u8 = 0xa5;

/// Sends `length` bytes into a buffer of `capacity`, and checks both ends.
fn transfer(
    rank: &mut Rank,
    from: Storage,
    to: Storage,
    length: usize,
    capacity: usize,
) -> Outcome {
    let (case, other, tag) = ((from, to, length, capacity), rank.other(), length as u64);
    let method = rank.promised((from.reported(), to.reported()), length)?;
    let message = noise(tag, length);
    let mut source = rank.is_first().then(|| from.hold(message.clone()));
    let mut target = rank.is_last().then(|| to.hold(vec![UNTOUCHED; capacity]));
    // Owned buffers go first, so that a rank which talks to itself can then block.
    let is_owned = |storage| matches!(storage, Storage::Owned(_));
    let send = source.take_if(|_| is_owned(from));
    let send = send.map(|it| rank.post_send((other, tag), it));
    let receive = target.take_if(|_| is_owned(to));
    let receive = receive.map(|it| rank.post_receive((other, tag), it));
    if let Some(source) = source {
        rank.send_until((other, tag), &source, soon())?;
    }
    let mut received = target.map(|mut target| {
        let result = rank.receive_until((other, tag), &mut target, soon());
        (target, result.ok(), result.err())
    });
    if let Some(receive) = receive {
        let done = rank.finish(receive?)?;
        received = Some((done.buffer, done.status, done.error));
    }
    let mut statuses = Vec::new();
    if let Some(send) = send {
        let (source, status) = rank.finish(send?)?.into_result()?;
        assert_same(&source, &message, case);
        statuses.push(status);
    }
    if let Some((target, status, error)) = received {
        let truncated = Error::Truncated {
            length: tag,
            capacity: capacity as u64,
        };
        assert_eq!(error, (length > capacity).then_some(truncated), "{case:?}");
        let mut expected = message;
        expected.resize(capacity, UNTOUCHED);
        assert_same(&target, &expected, case);
        statuses.extend(status);
    }
    for status in statuses {
        assert_eq!((status.peer, status.tag, status.length), (other, tag, tag));
        // With no room, no bytes move.
        assert!(
            status.method == method || capacity == 0,
            "{case:?}: {status:?}"
        );
    }
    Ok(())
}

/// Every pair of storages, except those with which one rank would block on itself.
fn storages(rank: &Rank) -> Vec<(Storage, Storage)> {
    let pairs = Storage::ALL
        .into_iter()
        .flat_map(|from| Storage::ALL.map(|to| (from, to)));
    let blocks = |pair: &_| matches!(pair, (Storage::Borrowed(_), Storage::Borrowed(_)));
    pairs.filter(|it| rank.size() > 1 || !blocks(it)).collect()
}

fn every_size_crosses_between_all_kinds_of_memory_by_the_promised_method(role: Role) -> Outcome {
    let mut rank = role.join()?;
    let small = rank.report.small_bytes_max as usize;
    // Headers shift a frame's boundary by some tens of bytes.
    let listed = role.link.boundaries.iter().copied();
    let boundaries = listed.filter(|&it| it != small).chain([small]);
    let around = boundaries.flat_map(|boundary| {
        let reach = if boundary < small {
            role.link.scale(72)
        } else {
            1
        };
        boundary.saturating_sub(reach)..=boundary + reach
    });
    // With an odd step, lengths of both parities remain.
    let step = (131 / role.link.scale(131)) | 1;
    for length in (0..=130).step_by(step).chain(around) {
        for (from, to) in storages(&rank) {
            transfer(&mut rank, from, to, length, length + length % 2 * 70)?;
        }
        // A sender that ran past its credit would be held, and go by another method.
        rank.barrier()?;
    }
    rank.close()
}

fn a_long_message_is_truncated_on_every_path_and_the_next_is_whole(role: Role) -> Outcome {
    let mut rank = role.join()?;
    for length in [
        8,
        1000,
        50_000,
        70_000,
        role.link.scale(1_100_000).max(300_000),
    ] {
        for (from, to) in storages(&rank) {
            for capacity in [0, 1, length / 2, length - 1, length] {
                transfer(&mut rank, from, to, length, capacity)?;
            }
        }
    }
    rank.close()
}

fn many_large_transfers_cross_in_both_directions_at_once(role: Role) -> Outcome {
    // Over TCP half of them are small, and one that was held would go by another method.
    let mut rank = role.join_with(|config| {
        config.limits.peers = 2;
        config.limits.unexpected_bytes = 64 << 20;
    })?;
    let (other, mut random) = (rank.other(), fastrand::Rng::with_seed(1));
    for receives_first in [true, false] {
        let messages: Vec<_> = (0..100)
            .map(|tag| {
                (
                    tag,
                    70_000 + random.usize(..role.link.scale(830_000)),
                    PAIRS[random.usize(..4)],
                )
            })
            .collect();
        let (mut sends, mut receives) = (Vec::new(), Vec::new());
        for is_receiving in [receives_first, !receives_first] {
            for &(tag, length, (from, to)) in &messages {
                if is_receiving {
                    receives.push(rank.post_receive((other, tag), Held::zeroed(to, length))?);
                } else {
                    sends.push(rank.post_send((other, tag), Held::noise(from, tag, length))?);
                }
            }
            rank.barrier()?;
        }
        for send in sends {
            // A buffer that has come back is the caller's to change.
            rank.finish(send)?.into_result()?.0.fill(0);
        }
        for (receive, (tag, length, kinds)) in receives.into_iter().zip(messages) {
            let (bytes, status) = rank.finish(receive)?.into_result()?;
            assert_same(&bytes, &noise(tag, length), (tag, kinds));
            assert_eq!(status.method, rank.promised(kinds, length)?);
        }
    }
    rank.close()
}

/// The sender pauses for about as long as a receiver waits before it fetches the bytes itself.
fn a_source_may_be_overwritten_as_soon_as_its_send_has_finished(role: Role) -> Outcome {
    let mut rank = role.join()?;
    let (other, mut random) = (rank.other(), fastrand::Rng::with_seed(6));
    for round in 0..role.link.scale(1200) {
        let ((from, to), message) = (PAIRS[round % 4], noise(round as u64, 128 << 10));
        let receive = rank.is_last().then(|| {
            // Short runs make a fetch slow.
            let target = Scattered::strided(Held::zeroed(to, 256 << 10), 0, &[4096, 32], &[64, 1]);
            rank.post_receive(other, target.unwrap())
        });
        rank.barrier()?;
        if rank.is_first() {
            let send = rank.post_send((other, 0), Held::new(from, message.clone()))?;
            std::thread::sleep(Duration::from_micros(random.u64(..200)));
            rank.finish(send)?.into_result()?.0.fill(0);
        }
        if let Some(receive) = receive {
            let (target, _) = rank.finish(receive?)?.into_result()?;
            let runs: Vec<&[u8]> = target.allocations()[0].chunks(32).step_by(2).collect();
            assert_same(&runs.concat(), &message, (round, from, to));
        }
    }
    rank.close()
}

fn random_sizes_stay_whole_and_in_order_for_many_laps(role: Role) -> Outcome {
    let mut rank = role.join()?;
    let (other, mut random) = (rank.other(), fastrand::Rng::with_seed(2));
    let (source, mut target) = (noise(2, 1 << 20).leak(), vec![0; 1 << 19]);
    for _ in 0..role.link.scale(400) {
        let mut part = || {
            let (start, bits) = (random.usize(..1 << 19), random.u32(..19));
            &source[start..start + random.usize(..=1 << bits)]
        };
        let batch: Vec<&[u8]> = (0..100).map(|_| part()).collect();
        let mut sends = Vec::new();
        for (tag, &part) in (0..).zip(&batch) {
            sends.push(rank.post_send((other, tag), part)?);
        }
        for (tag, part) in (0..).zip(batch) {
            let status = rank.receive_until(other, &mut target, soon())?;
            assert_eq!(status.tag, tag);
            assert_same(&target[..status.length as usize], part, tag);
        }
        for send in sends {
            rank.finish(send)?.result()?;
        }
    }
    rank.close()
}

fn messages_past_the_credit_are_drained_in_reverse(role: Role) -> Outcome {
    let mut rank = role.join_with(|config| {
        config.limits.unexpected_messages = 16;
        config.limits.unexpected_bytes = 64 << 10;
    })?;
    let (other, tags) = (rank.other(), 0..400);
    let length = |tag: u64| [0, 8, 3000, 40_000, 200_000][tag as usize % 5];
    let mut sends = Vec::new();
    if rank.is_first() {
        for tag in tags.clone() {
            let source = Held::noise(KINDS[tag as usize % 2], tag, length(tag));
            sends.push(rank.post_send((other, tag), source)?);
        }
        rank.poll_until(sends[sends.len() - 1].id(), Wait::Credit)?;
    }
    if rank.is_last() {
        for tag in tags.rev() {
            let target = Held::zeroed(KINDS[tag as usize / 2 % 2], length(tag));
            let receive = rank.post_receive((other, tag), target)?;
            let (bytes, _) = rank.finish(receive)?.into_result()?;
            assert_same(&bytes, &noise(tag, length(tag)), tag);
        }
    }
    for send in sends {
        rank.finish(send)?.result()?;
    }
    rank.close()
}
