//! TCP connections between ranks are made on first use, and the rules on failure hold without them.

use std::thread;
use std::time::{Duration, Instant};

use tensorway::{Cause, Config, Endpoint, Error, Event, Handle, Job, Key, Pattern, Transport};

type Outcome = anyhow::Result<()>;

fn soon() -> Instant {
    Instant::now() + Duration::from_secs(30)
}

fn job<const SIZE: usize>(change: impl Fn(&mut Config)) -> [Endpoint; SIZE] {
    let (job, mut config) = (Job::new(SIZE as u32).unwrap(), Config::default());
    config.wiring.link = Some(Transport::Tcp);
    change(&mut config);
    let joining = std::array::from_fn(|rank| {
        let (member, config) = (job.member(rank as u32), config.clone());
        thread::spawn(move || Endpoint::join_as(&member, config).unwrap())
    });
    joining.map(|thread| thread.join().unwrap())
}

/// Polls `others` for as long as `work` takes.
fn beside<T: Send>(others: &mut [&mut Endpoint], work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| {
        let working = scope.spawn(work);
        while !working.is_finished() {
            for other in &mut *others {
                other.poll();
            }
            thread::sleep(Duration::from_micros(200));
        }
        working.join().unwrap()
    })
}

/// An endpoint that is dropped in a panic closes its sockets and says nothing, as in a crash.
fn crash(endpoint: Endpoint) {
    let crashed = thread::spawn(move || {
        let _endpoint = endpoint;
        std::panic::resume_unwind(Box::new(()))
    });
    assert!(crashed.join().is_err());
}

fn is_connected(endpoint: &Endpoint, rank: u32) -> bool {
    endpoint.paths(endpoint.peer(rank)).is_ok()
}

fn lost(endpoint: &Endpoint, rank: u32, cause: Cause) -> Error {
    let peer = endpoint.peer(rank);
    Error::PeerLost { peer, cause }
}

#[test]
fn only_ranks_that_talk_are_connected_and_they_stay_so() -> Outcome {
    let [mut first, mut second, mut third] = job(|_| {});
    for number in 0..2000_u32 {
        if number == 0 {
            beside(&mut [&mut first, &mut third], || {
                second.send((second.peer(2), 0), &[number])
            })?;
        } else {
            second.send((second.peer(2), 0), &[number])?;
        }
        second.poll();
        let mut received = [0_u32];
        third.receive_until(third.peer(1), &mut received, soon())?;
        assert_eq!(received, [number]);
    }
    assert!(!is_connected(&second, 0) && !is_connected(&first, 2));
    assert_eq!(third.next_event(), Some(Event::Joined(third.peer(1))));
    assert_eq!(third.next_event(), None);
    Ok(())
}

#[test]
fn connecting_at_join_leaves_nothing_for_later() {
    let ranks: [_; 3] = job(|config| config.wiring.connect_at_join = true);
    assert!(
        ranks
            .iter()
            .all(|it| (0..3).all(|rank| is_connected(it, rank)))
    );
}

#[test]
fn dials_in_both_directions_leave_one_connection_in_any_order_of_polls() -> Outcome {
    for seed in 0..40 {
        let (mut ranks, mut random) = (job::<2>(|_| {}), fastrand::Rng::with_seed(seed));
        for (rank, other) in ranks.iter_mut().zip([1, 0]) {
            let send = rank.post_send((rank.peer(other), 0), vec![other])?;
            rank.detach(send)?;
        }
        let deadline = soon();
        while !ranks.iter_mut().all(|it| it.pending().count() == 0) {
            // Preparing to sleep makes the next poll look at the sockets.
            let rank = &mut ranks[random.usize(..2)];
            let _ = rank.prepare_sleep();
            rank.poll();
            assert!(Instant::now() < deadline, "seed {seed}");
        }
        ranks.iter_mut().for_each(|it| _ = it.poll());
        for (rank, other) in ranks.iter_mut().zip([1, 0]) {
            let mut received = [9_u32];
            rank.receive_until(rank.peer(other), &mut received, soon())?;
            assert_eq!(received, [rank.rank()]);
            assert_eq!(rank.next_event(), Some(Event::Joined(rank.peer(other))));
            assert_eq!(rank.next_event(), None);
        }
    }
    Ok(())
}

#[test]
fn a_first_send_outwaits_a_peer_that_computes_for_longer_than_every_timeout() -> Outcome {
    let timeout = Duration::from_secs(2);
    let [mut first, mut second] =
        job(|config| (config.connect_timeout, config.silence_timeout) = (timeout, timeout));
    let sender = thread::spawn(move || {
        first.send((first.peer(1), 0), b"late").unwrap();
        first.close()
    });
    thread::sleep(timeout * 2);
    assert_eq!(
        second
            .receive_until(second.peer(0), &mut [0_u8; 4], soon())?
            .length,
        4
    );
    second.close()?;
    Ok(sender.join().unwrap()?)
}

#[test]
fn a_close_does_not_wait_for_ranks_that_it_never_used() -> Outcome {
    let [mut first, second, mut third] = job(|_| {});
    second.close()?;
    let event = beside(&mut [&mut first], || third.wait_event(soon()))?;
    assert_eq!(event, Event::Lost(third.peer(1), Cause::Closed));
    assert_eq!(
        third.send((third.peer(1), 0), b""),
        Err(lost(&third, 1, Cause::Closed))
    );
    first.close()?;
    assert_eq!(
        third.wait_event(soon())?,
        Event::Lost(third.peer(0), Cause::Closed)
    );
    Ok(third.close()?)
}

#[test]
fn a_close_delivers_a_send_that_had_no_connection_yet() -> Outcome {
    let [mut first, mut second] = job(|_| {});
    let send = second.post_send((second.peer(0), 0), vec![7_u8])?;
    second.detach(send)?;
    beside(&mut [&mut first], || second.close())?;
    let mut received = [0_u8];
    first.receive_until(first.peer(1), &mut received, soon())?;
    assert_eq!(received, [7]);
    Ok(())
}

#[test]
fn an_any_source_wait_hears_of_a_strangers_death_but_not_of_a_close() -> Outcome {
    let [mut first, mut waiter, closer, crasher] = job(|_| {});
    closer.close()?;
    crash(crasher);
    let mut wait = |deadline| {
        waiter
            .receive_until(Pattern::ANY, &mut [0_u8], deadline)
            .unwrap_err()
    };
    let errors = beside(&mut [&mut first], || {
        [
            wait(soon()),
            wait(Instant::now() + Duration::from_millis(1500)),
        ]
    });
    assert_eq!(errors, [lost(&waiter, 3, Cause::Died), Error::TimedOut]);
    Ok(())
}

/// Nobody else polls while the ranks close.
#[test]
fn a_strangers_close_is_no_death_while_rank_0_computes_or_after_it_has_gone() -> Outcome {
    for has_first_gone in [false, true] {
        let [first, mut waiter, closers @ ..] = job::<6>(|it| it.close_timeout = Duration::MAX);
        let _first = (!has_first_gone).then_some(first);
        thread::scope(|scope| {
            for closer in closers {
                scope.spawn(|| closer.close().unwrap());
            }
        });
        let last = waiter.receive_until(waiter.peer(5), &mut [0_u8], soon());
        assert_eq!(last, Err(lost(&waiter, 5, Cause::Closed)));
        let (mut unheard, deadline) = (4 + usize::from(has_first_gone), soon());
        while unheard > 0 {
            assert!(Instant::now() < deadline, "{unheard} closes are unheard");
            let moment = Instant::now() + Duration::from_millis(1500);
            let any = waiter.receive_until(Pattern::ANY, &mut [0_u8], moment);
            assert_eq!(any, Err(Error::TimedOut));
            let events = std::iter::from_fn(|| waiter.next_event());
            let closes = events.filter(|it| matches!(it, Event::Lost(_, Cause::Closed)));
            unheard -= closes.count();
        }
    }
    Ok(())
}

#[test]
fn a_strangers_death_is_heard_of_while_rank_0_does_not_poll() {
    let [_first, mut waiter, crasher] = job(|_| {});
    crash(crasher);
    let error = waiter
        .receive_until(Pattern::ANY, &mut [0_u8], soon())
        .unwrap_err();
    assert_eq!(error, lost(&waiter, 2, Cause::Unreachable));
}

#[test]
fn a_send_to_a_rank_that_has_disconnected_this_one_fails() -> Outcome {
    let [mut first, mut second] = job(|_| {});
    first.disconnect(first.peer(1))?;
    let sent = beside(&mut [&mut first], || {
        second.send_until((second.peer(0), 0), b"", soon())
    });
    assert_eq!(sent, Err(lost(&second, 0, Cause::Unreachable)));
    Ok(())
}

#[test]
fn a_handle_whose_driver_sleeps_dials_when_a_request_is_posted() -> Outcome {
    let [mut first, second] = job(|_| {});
    let (peer, handle) = (second.peer(0), Handle::new(second)?);
    thread::sleep(Duration::from_millis(200));
    let sender = thread::spawn(move || {
        pollster::block_on(handle.send((peer, 0), vec![7_u8]).unwrap())?.result()
    });
    assert_eq!(
        first
            .receive_until(first.peer(1), &mut [0_u8], soon())?
            .length,
        1
    );
    beside(&mut [&mut first], || sender.join().unwrap())?;
    Ok(())
}

#[test]
fn an_endpoint_outside_a_job_is_reached_at_the_port_that_it_was_given() -> Outcome {
    let config = Config::with_key(Key::random());
    let (mut server, mut client) = (Endpoint::new(config.clone())?, Endpoint::new(config)?);
    server.listen(&"tcp:127.0.0.1:0".parse()?)?;
    let address = server.listening()[0].clone();
    let peer = beside(&mut [&mut server], || client.connect(&address))?;
    assert_eq!(client.paths(peer)?.link, "tcp");
    Ok(())
}
