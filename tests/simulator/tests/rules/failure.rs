//! Deaths, returns, garbage and closing.

use tensorway_core::{Cause, CloseState, Error, Event, Limits, Outgoing, Pattern, Violation, Wait};
use tensorway_simulator::{Memory, Model, Traits};

use crate::scene::{LARGE, LIMITS, MOVES, ONE_FRAME, Scene};

#[test]
fn a_death_ends_every_request_that_involves_the_peer_and_no_other() {
    let (mut scene, a, b) = Scene::pair(LIMITS, MOVES);
    let [a_to_c, c] = scene.add_peer_of(a.node, 0);
    scene.send(b, 1, LARGE);
    scene.settle();
    let doomed = [
        scene.send(a, 0, LARGE),
        scene.receive(a, (a.peer, 0)),
        scene.receive(a, (a.peer, 1)),
    ];
    let other = scene.receive(a, a_to_c.peer);
    scene.cluster.kill(b.node, true);
    let lost = Error::PeerLost {
        peer: a.peer,
        cause: Cause::Died,
    };
    assert_eq!(doomed.map(|request| scene.finish(request)), [Err(lost); 3]);
    scene.send(c, 0, LARGE);
    assert_eq!(scene.length(other), LARGE);
    let events: Vec<_> = std::iter::from_fn(|| scene.engine(a).next_event()).collect();
    assert_eq!(
        events,
        [
            Event::Joined(a.peer),
            Event::Joined(a_to_c.peer),
            Event::Lost(a.peer, Cause::Died)
        ]
    );
}

#[test]
fn what_a_dead_peer_sent_is_received_and_nothing_is_skipped_in_silence() {
    let (mut scene, a, b) = Scene::pair(LIMITS, Model::FRAMES);
    for length in [1, LARGE, 3] {
        scene.send(b, 0, length);
    }
    scene.cluster.kill(b.node, true);
    scene.settle();
    let lost = Error::PeerLost {
        peer: a.peer,
        cause: Cause::Died,
    };
    let receives = [(); 3].map(|()| scene.receive(a, a.peer));
    assert_eq!(
        receives.map(|it| scene.finish(it).map(|status| status.length)),
        [Ok(1), Err(lost), Ok(3)]
    );
    let refused = scene
        .engine(a)
        .receive(a.peer.into(), Memory::blank(1, Traits::HOST));
    assert_eq!(refused.unwrap_err().reason, lost);
}

#[test]
fn an_any_source_receive_stays_posted_and_is_told_of_a_death_but_not_of_a_close() {
    let (mut scene, a, b) = Scene::pair(LIMITS, Model::FRAMES);
    let [a_to_c, c] = scene.add_peer_of(a.node, 0);
    let receive = scene.receive(a, Pattern::ANY);
    scene.engine(b).close();
    scene.settle();
    assert_eq!(scene.engine(a).take_untold_death(), None);
    scene.cluster.kill(c.node, true);
    scene.settle();
    let lost = Error::PeerLost {
        peer: a_to_c.peer,
        cause: Cause::Died,
    };
    assert_eq!(
        [(); 2].map(|()| scene.engine(a).take_untold_death()),
        [Some(lost), None]
    );
    assert_eq!(scene.waits_for(receive), Wait::Message);
}

#[test]
fn a_peer_that_comes_back_is_a_new_peer() {
    let (mut scene, a, b) = Scene::pair(Limits { peers: 1, ..LIMITS }, Model::FRAMES);
    scene.cluster.kill(b.node, true);
    scene.settle();
    let [again, _] = scene.add_peer_of(a.node, 0);
    assert!(again.peer.slot() == a.peer.slot() && again.peer != a.peer);
    let refused = scene
        .engine(a)
        .send(&Outgoing::new(a.peer, 0), Memory::blank(1, Traits::HOST));
    assert_eq!(refused.unwrap_err().reason, Error::StalePeer(a.peer));
    let send = scene.send(again, 0, 1);
    assert_eq!(scene.length(send), 1);
}

#[test]
fn garbage_from_a_peer_costs_at_most_the_connection() {
    let mut random = fastrand::Rng::with_seed(0);
    let mut violations = 0;
    for _ in 0..3000 {
        let (mut scene, a, b) = Scene::pair(LIMITS, MOVES);
        let requests = [scene.send(a, 0, LARGE), scene.receive(a, a.peer)];
        for _ in 0..4 {
            // Mostly zeros, so that ids and lengths are often ones that exist.
            let mut frame = vec![random.u8(..24)];
            frame.resize_with(8 * random.usize(1..8), || {
                if random.u8(..8) == 0 {
                    random.u8(..)
                } else {
                    0
                }
            });
            scene.cluster.forge(a, &frame);
        }
        scene.cluster.settle_without(&[b.node]);
        let joined = scene.engine(a).has_joined(a.peer);
        violations += usize::from(matches!(
            joined,
            Err(Error::PeerLost {
                cause: Cause::Protocol(_),
                ..
            })
        ));
        scene.cluster.kill(b.node, true);
        scene.settle();
        assert_eq!(
            requests.map(|request| scene.waits_for(request)),
            [Wait::Collection; 2]
        );
    }
    assert!(violations > 1000);
}

#[test]
fn a_peer_that_overdraws_its_credit_is_disconnected() {
    let (mut scene, a, _) = Scene::pair(LIMITS, Model::FRAMES);
    let empty_message = [1, 0, 0, 0, 0, 0, 0, 0];
    for _ in 0..=LIMITS.unexpected_messages {
        scene.cluster.forge(a, &empty_message);
    }
    scene.settle();
    let cause = Cause::Protocol(Violation::Overdrawn);
    assert_eq!(
        scene.engine(a).has_joined(a.peer),
        Err(Error::PeerLost {
            peer: a.peer,
            cause
        })
    );
}

#[test]
fn a_close_delivers_every_send() {
    let (mut scene, a, b) = Scene::pair(LIMITS, ONE_FRAME);
    let lengths = [8, 2000, LARGE];
    let sends = lengths.map(|length| scene.send(a, 0, length));
    scene.engine(a).close();
    scene.settle();
    assert_eq!(scene.engine(a).close_state(), CloseState::Flushing);
    let receives = lengths.map(|_| scene.receive(b, b.peer));
    assert_eq!(
        [sends, receives].map(|all| all.map(|request| scene.length(request))),
        [lengths; 2]
    );
    let engine = scene.engine(a);
    assert_eq!(
        (engine.close_state(), engine.undelivered()),
        (CloseState::Closed, None)
    );
}

#[test]
fn a_close_says_when_a_finished_send_was_not_delivered() {
    let (mut scene, a, b) = Scene::pair(LIMITS, Model::FRAMES);
    let send = scene.send(a, 0, 8);
    assert_eq!(scene.take(send).error, None);
    scene.cluster.kill(b.node, true);
    scene.engine(a).close();
    scene.settle();
    assert_eq!(
        scene.engine(a).undelivered(),
        Some(Error::PeerLost {
            peer: a.peer,
            cause: Cause::Died
        })
    );
}

#[test]
fn the_engine_lists_what_each_request_waits_for() {
    let (mut scene, a, _) = Scene::pair(
        Limits {
            unexpected_messages: 2,
            ..LIMITS
        },
        Model::FRAMES,
    );
    for length in [8, LARGE, 8] {
        scene.send(a, 5, length);
    }
    scene.receive(a, Pattern::ANY.context(3));
    scene.settle();
    let lines: Vec<_> = scene
        .engine(a)
        .pending()
        .map(|pending| pending.to_string())
        .collect();
    let expected = [
        "send to peer 0, context 0, tag 5, 8 bytes: waits for the caller to collect it",
        "send to peer 0, context 0, tag 5, 10000 bytes: waits for the peer to post a receive",
        "send to peer 0, context 0, tag 5, 8 bytes: waits for credit: the peer must receive \
         earlier messages, or this one",
        "receive from any peer, context 3, any tag: waits for a message",
    ];
    assert_eq!(lines, expected);
}

#[test]
fn a_disconnected_peer_is_undelivered_and_hides_no_death() {
    let (mut scene, a, _) = Scene::pair(LIMITS, Model::FRAMES);
    let [a_to_c, c] = scene.add_peer_of(a.node, 0);
    scene.settle();
    for side in [a, a_to_c] {
        let send = scene.send(side, 0, 8);
        assert_eq!(scene.take(send).error, None);
    }
    let lost = |peer, cause| Some(Error::PeerLost { peer, cause });
    scene.engine(a).disconnect(a.peer).unwrap();
    scene.settle();
    let undelivered = scene.engine(a).undelivered();
    assert_eq!(undelivered, lost(a.peer, Cause::Disconnected));
    scene.cluster.kill(c.node, true);
    scene.settle();
    let undelivered = scene.engine(a).undelivered();
    assert_eq!(undelivered, lost(a_to_c.peer, Cause::Died));
}

/// A loop that receives for as long as there is a peer would otherwise spin, and never poll.
#[test]
fn a_peer_is_listed_only_while_a_receive_from_it_can_wait() {
    let (mut scene, a, _) = Scene::pair(LIMITS, Model::FRAMES);
    let engine = scene.engine(a);
    assert!(engine.peers().eq([a.peer]));
    engine.disconnect(a.peer).unwrap();
    assert!(engine.claim(a.peer.into()).is_err());
    assert_eq!(engine.peers().next(), None);
}
