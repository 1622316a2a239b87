//! Gathered writes, a kernel that takes no more, and closing.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use tensorway::{Cause, Endpoint, Error, Event, Pattern, Wait};

use crate::harness::{Outcome, PAIRS, Role, assert_same, lost, noise, scenarios, soon};
use crate::scenarios::death::{a_death_is_known_100_ms_later, start_endless};

scenarios! {
    2 => a_finished_send_arrives_though_its_sender_never_polls_again,
    2 => a_send_that_a_full_kernel_refuses_never_arrives,
    2 => long_small_messages_stay_whole_wherever_a_full_kernel_cuts_a_write,
    2 => small_messages_pass_a_transfer_that_never_ends,
    2 => a_send_that_ends_in_its_last_piece_does_not_complete_its_receive,
    2 => a_close_with_credits_unread_loses_nothing,
    2 => a_listener_with_no_free_slot_says_so,
    2 => a_death_is_known_100_ms_later,
}

fn a_finished_send_arrives_though_its_sender_never_polls_again(role: Role) -> Outcome {
    let mut rank = role.join()?;
    let other = rank.other();
    for round in 0..3 {
        if rank.is_first() {
            rank.receive_until((other, round), &mut [0_u8; 8], soon())?;
            rank.thaw(1)?;
            continue;
        }
        match round {
            0 => rank.send((other, round), &[0_u8; 8])?,
            1 => assert!(rank.try_send((other, round), &[0_u8; 8])),
            _ => {
                let send = rank.post_send((other, round), vec![0_u8; 8])?;
                assert!(!rank.is_finished(&send)?, "it was not gathered");
                rank.finish(send)?.result()?;
            }
        }
        rank.freeze()?;
    }
    rank.close()
}

fn a_send_that_a_full_kernel_refuses_never_arrives(role: Role) -> Outcome {
    let mut rank = role.join_with(|config| config.limits.unexpected_bytes = 128 << 20)?;
    let (other, mut bytes, mut count) = (rank.other(), vec![0; 60_000], 0);
    if rank.is_first() {
        rank.await_frozen(1)?;
        for _ in 0..10 {
            while rank.try_send((other, 0), &noise(count, bytes.len())) {
                count += 1;
            }
        }
        rank.thaw(1)?;
        rank.send((other, 1), &[count])?;
    } else {
        rank.freeze()?;
        rank.receive_until((other, 1), std::slice::from_mut(&mut count), soon())?;
        assert!((1..2000).contains(&count), "credit ran out first");
        for seed in 0..count {
            rank.receive((other, 0), &mut bytes)?;
            assert_same(&bytes, &noise(seed, bytes.len()), seed);
        }
        assert!(!matches!(rank.try_probe(other), Ok(Some(_))));
    }
    rank.close()
}

/// The receiver stops in each round, so that a write from the sender's buffer comes up short.
fn long_small_messages_stay_whole_wherever_a_full_kernel_cuts_a_write(role: Role) -> Outcome {
    const COUNT: u64 = 60;
    let mut rank = role.join_with(|config| config.limits.unexpected_bytes = 64 << 20)?;
    let (other, small) = (rank.other(), rank.report.small_bytes_max as u64);
    let message = |seed: u64| noise(seed, (small - seed * 7919 % (small / 3)) as usize);
    for round in 0..3 {
        let seeds = round * COUNT..(round + 1) * COUNT;
        if rank.is_first() {
            rank.await_frozen(1)?;
            let sends = seeds.map(|seed| rank.post_send((other, 0), message(seed)));
            let sends = sends.collect::<Result<Vec<_>, _>>()?;
            // Once the receiver has read, the kernel may grow its buffer past a whole round.
            let is_cut = !rank.is_finished(&sends[COUNT as usize - 1])?;
            assert!(is_cut || round > 0, "the kernel took all");
            rank.thaw(1)?;
            for send in sends {
                rank.finish(send)?.result()?;
            }
        } else {
            rank.freeze()?;
            let mut bytes = vec![0; small as usize];
            for seed in seeds {
                let length = rank.receive_until(other, &mut bytes, soon())?.length;
                assert_same(&bytes[..length as usize], &message(seed), seed);
            }
        }
        rank.barrier()?;
    }
    rank.close()
}

fn small_messages_pass_a_transfer_that_never_ends(role: Role) -> Outcome {
    let mut rank = role.join()?;
    let other = rank.other();
    let transfer = start_endless(&mut rank, 1, PAIRS[0], true)?;
    (0..20).try_for_each(|_| rank.barrier())?;
    if rank.is_first() {
        assert!(!rank.is_finished(&transfer)?);
        rank.receive_until::<u8>((other, 1), &mut [], soon())?;
        rank.disconnect(other)?;
    } else {
        rank.send((other, 1), b"")?;
    }
    assert!(rank.finish(transfer)?.error.is_some());
    Ok(())
}

/// Each message is one piece, and the receiver stops after granting them all.
fn a_send_that_ends_in_its_last_piece_does_not_complete_its_receive(role: Role) -> Outcome {
    const LENGTH: usize = 900_000;
    const COUNT: u64 = 30;
    let mut rank = role.join()?;
    let (other, mut requests) = (rank.other(), Vec::new());
    if rank.is_first() {
        for tag in 0..COUNT {
            requests.push(rank.post_send((other, tag), noise(tag, LENGTH))?);
        }
        rank.send((other, COUNT), b"")?;
        rank.await_frozen(1)?;
        let last = requests.last_mut().unwrap();
        let moment = Instant::now() + Duration::from_millis(100);
        assert_eq!(rank.wait_until(last, moment).err(), Some(Error::TimedOut));
        rank.disconnect(other)?;
        rank.thaw(1)?;
        return rank.poll_until_exit(1);
    }
    rank.receive::<u8>((other, COUNT), &mut [])?;
    for tag in 0..COUNT {
        requests.push(rank.post_receive((other, tag), vec![0_u8; LENGTH])?);
        rank.poll_until(requests[tag as usize].id(), Wait::Transfer)?;
    }
    rank.freeze()?;
    let mut failures = 0;
    for (tag, request) in (0..).zip(requests) {
        let completion = rank.finish(request)?;
        match completion.error {
            None => assert_same(&completion.buffer, &noise(tag, LENGTH), tag),
            Some(error) => {
                assert_eq!(error, lost(other, Cause::HungUp));
                failures += 1;
            }
        }
    }
    assert!(failures > 0);
    Ok(())
}

/// Rank 1 drops its endpoint with most of its bytes still in its kernel. Rank 0 then returns credit
/// as it reads, which would reset a socket that had been closed.
fn a_close_with_credits_unread_loses_nothing(role: Role) -> Outcome {
    let mut rank = role.join_with(|config| config.limits.unexpected_messages = 64)?;
    let (other, mut bytes) = (rank.other(), vec![0; 30_000]);
    if rank.is_first() {
        rank.thaw(1)?;
        rank.await_asleep(1)?;
        for seed in 0..40 {
            rank.receive_until((other, 0), &mut bytes, soon())?;
            assert_same(&bytes, &noise(seed, bytes.len()), seed);
        }
        assert_eq!(rank.wait_event(soon())?, Event::Lost(other, Cause::Closed));
        return Ok(());
    }
    rank.freeze()?;
    (0..40).try_for_each(|seed| Ok(rank.send((other, 0), &noise(seed, bytes.len()))?))
}

fn a_listener_with_no_free_slot_says_so(role: Role) -> Outcome {
    let mut rank = role.join_with(|config| config.limits.peers = 2)?;
    let (other, mut port) = (rank.other(), [0_u16]);
    let spare = role.spare_address(0)?.socket_addr();
    let host = spare.map_or(Ipv4Addr::LOCALHOST.into(), |it| it.ip());
    if rank.is_first() {
        rank.listen(&SocketAddr::new(host, 0).into())?;
        port[0] = rank.listening()[0].socket_addr().unwrap().port();
        rank.send((other, 0), &port)?;
    } else {
        rank.receive(Pattern::from(other), &mut port)?;
        let address = SocketAddr::new(host, port[0]).into();
        let error = Endpoint::new(role.config())?.connect(&address).unwrap_err();
        assert!(error.to_string().contains("no free slot"), "{error}");
    }
    rank.barrier()?;
    rank.close()
}
