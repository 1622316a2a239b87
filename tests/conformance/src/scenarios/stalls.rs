//! Rule F6: a peer is stopped, and rank 0 gets its buffers back.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use tensorway::{Cause, CloseError, Error, MemoryKind, Outgoing, Wait};

use super::death::start_endless;
use crate::harness::{
    Held, KINDS, Outcome, PAIRS, Role, assert_same, lost, noise, scenarios, soon,
};

scenarios! {
    2 => a_borrowed_send_returns_from_a_stopped_peer_and_is_not_read_afterwards,
    2 => a_borrowed_receive_returns_from_a_stopped_peer_and_is_not_written_afterwards,
    2 => a_send_that_a_full_link_cuts_short_leaves_the_next_whole,
    5 => disconnecting_a_stopped_receiver_returns_the_buffer_on_every_path,
    5 => disconnecting_a_stopped_sender_returns_no_buffer_that_it_may_write,
    2 => a_close_names_the_peer_that_does_not_answer,
}

const LARGE: usize = 4 << 20;

fn shortly() -> Instant {
    Instant::now() + Duration::from_millis(20)
}

fn a_borrowed_send_returns_from_a_stopped_peer_and_is_not_read_afterwards(role: Role) -> Outcome {
    let mut rank = role.join()?;
    let other = rank.other();
    for (from, to) in PAIRS {
        if rank.is_first() {
            rank.await_frozen(1)?;
            let mut bytes = Held::noise(from, 6, LARGE);
            assert_eq!(
                rank.send_until((other, 0), &bytes, shortly()),
                Err(Error::Abandoned)
            );
            bytes.fill(0);
            rank.thaw(1)?;
            // Time for a receiver that would wrongly read the slice.
            std::thread::sleep(Duration::from_millis(20));
            rank.barrier()?;
        } else {
            let receive = rank.post_receive(other, Held::zeroed(to, LARGE))?;
            rank.freeze()?;
            rank.barrier()?;
            rank.cancel(receive.id())?;
            let error = rank.finish(receive)?.error;
            assert!(
                matches!(error, Some(Error::Aborted(_) | Error::Cancelled)),
                "{error:?}"
            );
        }
        rank.barrier()?;
    }
    Ok(rank.endpoint.close()?)
}

/// The scenario of this name, for a link that plays it in other conditions too.
pub fn a_borrowed_receive_returns_from_a_stopped_peer_and_is_not_written_afterwards(
    role: Role,
) -> Outcome {
    let mut rank = role.join()?;
    let other = rank.other();
    for (from, to) in PAIRS {
        if rank.is_last() {
            let send = rank.post_send((other, 0), Held::noise(from, 7, LARGE))?;
            // A link that gathers frames writes the announcement now.
            rank.poll();
            rank.freeze()?;
            let error = rank.finish(send)?.error;
            assert!(matches!(error, None | Some(Error::Aborted(_))), "{error:?}");
            rank.barrier()?;
            continue;
        }
        rank.await_frozen(1)?;
        let mut bytes = Held::zeroed(to, LARGE);
        assert_eq!(
            rank.receive_until((other, 1), &mut bytes, shortly()),
            Err(Error::TimedOut)
        );
        rank.probe_until(other, soon())?;
        // A link that can fetch the bytes by itself finishes.
        match rank.receive_until(other, &mut bytes, shortly()) {
            Ok(_) => assert_same(&bytes, &noise(7, LARGE), (from, to)),
            Err(error) => assert_eq!(error, Error::Abandoned),
        }
        bytes.fill(0);
        rank.thaw(1)?;
        rank.barrier()?;
        assert_same(&bytes, &vec![0; LARGE], (from, to));
    }
    Ok(rank.endpoint.close()?)
}

fn a_send_that_a_full_link_cuts_short_leaves_the_next_whole(role: Role) -> Outcome {
    let mut rank = role.join()?;
    let (other, mut bytes) = (rank.other(), vec![0; 60_000]);
    let mut count = 0;
    if rank.is_first() {
        rank.await_frozen(1)?;
        let error = loop {
            match rank.send_until((other, 0), &noise(count, bytes.len()), shortly()) {
                Ok(()) => count += 1,
                Err(error) => break error,
            }
        };
        assert!(
            matches!(error, Error::TimedOut | Error::Abandoned),
            "{error}"
        );
        rank.thaw(1)?;
        rank.send((other, 1), &[count])?;
    } else {
        rank.freeze()?;
        rank.receive_until((other, 1), std::slice::from_mut(&mut count), soon())?;
        for seed in 0..count {
            rank.receive((other, 0), &mut bytes)?;
            assert_same(&bytes, &noise(seed, bytes.len()), seed);
        }
        // A link that gathers frames may have had all of the send that was abandoned.
        if rank.receive_until(other, &mut bytes, shortly()).is_ok() {
            assert_ne!(rank.report.link, "shm");
            assert_same(&bytes, &noise(count, bytes.len()), count);
        }
    }
    Ok(rank.endpoint.close()?)
}

fn disconnect_in_transfers(role: &Role, first_sends: bool) -> Outcome {
    let mut rank = role.join()?;
    let (me, first) = (rank.rank(), rank.peer(0));
    if me > 0 {
        rank.freeze()?;
        let transfer = start_endless(&mut rank, me, PAIRS[me as usize - 1], first_sends)?;
        assert_eq!(
            rank.finish(transfer)?.error,
            Some(lost(first, Cause::HungUp))
        );
        return Ok(());
    }
    for (stopped, kinds) in (1..).zip(PAIRS) {
        rank.thaw(stopped)?;
        let peer = rank.peer(stopped);
        let mut transfer = start_endless(&mut rank, stopped, kinds, first_sends)?;
        let unmatched = Outgoing::new(peer, 1).synchronous();
        let unmatched = rank.post_send(unmatched, Held::zeroed(KINDS[1], LARGE))?;
        // Time for the peer to get into the middle of a copy.
        assert!(rank.wait_until(&mut transfer, shortly()).is_err());
        rank.signal(stopped, Signal::STOP)?;
        rank.await_frozen(stopped)?;
        rank.disconnect(peer)?;
        let error = Some(lost(peer, Cause::Disconnected));
        assert_eq!(rank.finish(unmatched)?.error, error);
        let may_be_written = !first_sends && kinds.1 == MemoryKind::Mappable;
        if may_be_written && !rank.is_finished(&transfer)? {
            rank.poll_until(transfer.id(), Wait::Release)?;
            rank.thaw(stopped)?;
        }
        let mut completion = rank.finish(transfer)?;
        assert_eq!(completion.error, error, "{kinds:?}");
        completion.buffer.elements_mut(0).fill(9);
        rank.signal(stopped, Signal::CONT)?;
        rank.poll_until_exit(stopped)?;
        assert_same(completion.buffer.elements_mut(0), &vec![9; 1 << 20], kinds);
    }
    Ok(())
}

fn disconnecting_a_stopped_receiver_returns_the_buffer_on_every_path(role: Role) -> Outcome {
    disconnect_in_transfers(&role, true)
}

fn disconnecting_a_stopped_sender_returns_no_buffer_that_it_may_write(role: Role) -> Outcome {
    disconnect_in_transfers(&role, false)
}

fn a_close_names_the_peer_that_does_not_answer(role: Role) -> Outcome {
    let mut rank = role.join()?;
    let other = rank.other();
    if rank.is_last() {
        return rank.freeze();
    }
    rank.await_frozen(1)?;
    let send = rank.post_send((other, 0), vec![0_u8; LARGE])?;
    let error = rank.close_in_place(Some(shortly())).unwrap_err();
    let CloseError::TimedOut { peers, pending } = error else {
        panic!("{error}");
    };
    assert!(peers.contains(&other));
    assert_eq!(
        (pending[0].id, pending[0].waits_for),
        (send.id(), Wait::Receive)
    );
    assert_eq!(
        rank.finish(send)?.error,
        Some(lost(other, Cause::Disconnected))
    );
    rank.thaw(1)
}
