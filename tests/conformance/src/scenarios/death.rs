//! Rule F1: ranks are killed, and rank 0 goes on.

use std::time::Duration;

use anyhow::Result;
use rustix::process::Signal;
use tensorway::{Cause, Event, MemoryKind, Outgoing, Pattern, Request, Scattered, Wait};

use crate::harness::{Held, KINDS, Outcome, PAIRS, Rank, Role, endless, lost, scenarios, soon};

scenarios! {
    4 => a_death_ends_every_request_that_involves_the_peer_and_no_other,
    3 => a_death_wakes_a_sleeping_wait,
    2 => messages_that_had_arrived_outlive_their_sender,
    5 => a_sender_that_dies_in_a_transfer_fails_its_receive_on_every_path,
    5 => a_receiver_that_dies_in_a_transfer_fails_its_send_on_every_path,
    4 => an_any_source_wait_is_told_once_of_a_death_and_never_of_a_close,
}

/// Rank 1 dies while it does nothing, rank 2 while it sleeps in a wait, and rank 3 lives.
fn a_death_ends_every_request_that_involves_the_peer_and_no_other(role: Role) -> Outcome {
    let mut rank = role.join()?;
    let (first, survivor) = (rank.peer(0), rank.peer(3));
    match rank.rank() {
        0 => {}
        1 => return rank.freeze(),
        2 => return rank.await_death(),
        _ => {
            rank.receive::<u8>(first, &mut [])?;
            return Ok(rank.send((first, 0), &vec![7_u8; 1 << 20])?);
        }
    }
    let unaffected = rank.post_receive(survivor, vec![0_u8; 1 << 20])?;
    rank.await_frozen(1)?;
    for victim in [1, 2] {
        let (peer, mut requests) = (rank.peer(victim), Vec::new());
        for kind in KINDS {
            let synchronous = Outgoing::new(peer, 0).synchronous();
            requests.push(rank.post_receive(peer, Held::zeroed(kind, 8))?);
            requests.push(rank.post_send((peer, 0), Held::zeroed(kind, 1 << 20))?);
            requests.push(rank.post_send(synchronous, Held::zeroed(kind, 8))?);
        }
        if victim == 2 {
            rank.await_asleep(2)?;
        }
        rank.kill(victim)?;
        let error = lost(peer, Cause::Died);
        for request in requests {
            assert_eq!(rank.finish(request)?.error, Some(error));
        }
        assert_eq!(rank.next_event(), Some(Event::Lost(peer, Cause::Died)));
        assert_eq!(rank.send((peer, 0), b"more"), Err(error));
        assert_eq!(rank.probe(peer), Err(error));
        assert_eq!(
            error.to_string(),
            format!("{peer} is gone: its process ended without closing")
        );
    }
    rank.send((survivor, 0), b"")?;
    assert!(rank.finish(unaffected)?.into_result()?.0 == vec![7; 1 << 20]);
    Ok(())
}

fn a_death_wakes_a_sleeping_wait(role: Role) -> Outcome {
    let mut rank = role.join()?;
    let (first, victim, sleeper) = (rank.peer(0), rank.peer(1), rank.peer(2));
    match rank.rank() {
        0 => {
            rank.receive::<u8>(sleeper, &mut [])?;
            rank.await_frozen(1)?;
            rank.await_asleep(2)?;
            rank.kill(1)?;
            rank.receive_until::<u8>(sleeper, &mut [], soon())?;
        }
        1 => rank.freeze()?,
        _ => {
            rank.send((first, 0), b"")?;
            assert_eq!(
                rank.receive(victim, &mut [0]),
                Err(lost(victim, Cause::Died))
            );
            rank.send((first, 0), b"")?;
        }
    }
    Ok(())
}

/// A scenario for the links that promise this time. It counts polls, so a busy machine cannot fail it.
pub fn a_death_is_known_100_ms_later(role: Role) -> Outcome {
    let mut rank = role.join()?;
    if rank.is_last() {
        return rank.freeze();
    }
    rank.await_frozen(1)?;
    rank.kill(1)?;
    std::thread::sleep(Duration::from_millis(100));
    // An idle link asks the kernel only once in many polls.
    (0..2048).for_each(|_| _ = rank.poll());
    let other = rank.other();
    assert_eq!(rank.next_event(), Some(Event::Lost(other, Cause::Died)));
    Ok(())
}

fn messages_that_had_arrived_outlive_their_sender(role: Role) -> Outcome {
    let mut rank = role.join()?;
    let other = rank.other();
    // Four messages of each length must all be small, and fit the link together.
    let longest = (role.link.buffered_bytes / 6).min(rank.report.small_bytes_max as usize) / 8;
    let message = |tag: u64| vec![tag; [1, longest / 50, longest][tag as usize % 3]];
    if rank.is_last() {
        rank.freeze()?;
        for tag in 0..12 {
            rank.send((other, tag), &message(tag))?;
        }
        let _announced = rank.post_send((other, 12), vec![0_u8; 1 << 20])?;
        return rank.signal(1, Signal::KILL);
    }
    rank.thaw(1)?;
    rank.await_exit(1)?;
    assert_eq!(rank.wait_event(soon())?, Event::Lost(other, Cause::Died));
    for tag in (0..12).rev() {
        let mut values = vec![0; message(tag).len()];
        rank.receive((other, tag), &mut values)?;
        assert!(values == message(tag));
    }
    assert_eq!(rank.receive(other, &mut [0]), Err(lost(other, Cause::Died)));
    Ok(())
}

/// Starts a transfer that never ends, between rank 0 and `partner`. Each calls this, and gets its
/// request once bytes are moving.
pub fn start_endless(
    rank: &mut Rank,
    partner: u32,
    (from, to): (MemoryKind, MemoryKind),
    first_sends: bool,
) -> Result<Request<Scattered<Held>>> {
    let peer = rank.peer(if rank.is_first() { partner } else { 0 });
    let request = if rank.is_first() == first_sends {
        rank.post_send((peer, 0), endless(from, 1))?
    } else {
        rank.post_receive((peer, 0), endless(to, 0))?
    };
    rank.poll_until(request.id(), Wait::Transfer)?;
    rank.send(Outgoing::new(peer, 0).context(1), b"")?;
    rank.receive_until::<u8>(Pattern::from(peer).context(1), &mut [], soon())?;
    Ok(request)
}

fn kill_in_transfers(role: &Role, first_sends: bool) -> Outcome {
    let mut rank = role.join()?;
    let me = rank.rank();
    if me > 0 {
        rank.freeze()?;
        let _transfer = start_endless(&mut rank, me, PAIRS[me as usize - 1], first_sends)?;
        return rank.await_death();
    }
    for (victim, kinds) in (1..).zip(PAIRS) {
        rank.thaw(victim)?;
        let transfer = start_endless(&mut rank, victim, kinds, first_sends)?;
        rank.kill(victim)?;
        let completion = rank.finish(transfer)?;
        let error = lost(rank.peer(victim), Cause::Died);
        assert_eq!(completion.error, Some(error), "{kinds:?}");
    }
    assert_eq!(rank.pending().next(), None);
    Ok(())
}

fn a_sender_that_dies_in_a_transfer_fails_its_receive_on_every_path(role: Role) -> Outcome {
    kill_in_transfers(&role, false)
}

fn a_receiver_that_dies_in_a_transfer_fails_its_send_on_every_path(role: Role) -> Outcome {
    kill_in_transfers(&role, true)
}

/// Rank 1 closes, rank 2 dies, and rank 3 sends.
fn an_any_source_wait_is_told_once_of_a_death_and_never_of_a_close(role: Role) -> Outcome {
    let mut rank = role.join()?;
    let first = rank.peer(0);
    if !rank.is_first() {
        rank.freeze()?;
        if rank.is_last() {
            rank.send((first, 0), b"last")?;
        }
        return Ok(());
    }
    let mut receive = rank.post_receive(Pattern::ANY, vec![0_u8; 4])?;
    (1..4).try_for_each(|other| rank.await_frozen(other))?;
    rank.thaw(1)?;
    rank.await_exit(1)?;
    rank.kill(2)?;
    let told = rank.wait_until(&mut receive, soon()).err();
    assert_eq!(told, Some(lost(rank.peer(2), Cause::Died)));
    rank.thaw(3)?;
    let (bytes, status) = rank.finish(receive)?.into_result()?;
    assert_eq!((&bytes[..], status.peer), (&b"last"[..], rank.peer(3)));
    Ok(())
}
