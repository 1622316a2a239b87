//! What happens when room runs out.

use std::rc::Rc;

use tensorway_core::{Error, Limit, Limits, Outgoing, Pattern, Wait};
use tensorway_simulator::{Memory, Model, Traits};

use crate::scene::{LARGE, LIMITS, MOVES, NO_CREDIT, ONE_FRAME, Scene};

/// Only the engine's own budget ends a poll's turn at this link.
const ENDLESS: Model = Model {
    frames_max: usize::MAX,
    bytes_max: usize::MAX,
    ..Model::FRAMES
};

#[test]
fn a_sender_that_outruns_its_receiver_is_held_back_and_loses_nothing() {
    let (mut scene, a, b) = Scene::pair(LIMITS, Model::FRAMES);
    let sends: Vec<_> = (0..60).map(|length| scene.send(a, 0, length)).collect();
    scene.settle();
    assert_eq!(scene.engine(b).counters().unexpected, 16);
    assert!(
        sends[16..]
            .iter()
            .all(|&send| scene.waits_for(send) == Wait::Credit)
    );
    for length in 0..60 {
        let receive = scene.receive(b, b.peer);
        assert_eq!(scene.length(receive), length);
    }
}

#[test]
fn the_published_messages_and_bytes_are_buffered_with_no_receive() {
    // The first reaches both limits, and the second only that on bytes, once it is rounded up.
    for (count, length) in [(16, 1024), (8, 1793)] {
        let (mut scene, a, _) = Scene::pair(LIMITS, Model::FRAMES);
        for _ in 0..count {
            let send = scene.send(a, 0, length);
            assert_eq!(scene.length(send), length);
        }
        let send = scene.send(a, 0, 1);
        scene.settle();
        assert_eq!(scene.waits_for(send), Wait::Credit);
    }
}

/// Receives `count` messages last first, `batch` at a time, and returns the frames that it took.
fn drain_in_reverse(credit: u32, model: Model, count: u32, batch: usize) -> u64 {
    let limits = Limits {
        requests: count,
        unexpected_messages: credit,
        ..LIMITS
    };
    let (mut scene, a, b) = Scene::pair(limits, model);
    let tags: Vec<_> = (0..count.into()).collect();
    for &tag in &tags {
        scene.send(a, tag, 8);
    }
    for tags in tags.rchunks(batch) {
        let post = |&tag| {
            (
                tag,
                scene.receive_into(b, (b.peer, tag), Memory::blank(8, Traits::HOST)),
            )
        };
        for (tag, receive) in tags.iter().rev().map(post).collect::<Vec<_>>() {
            assert_eq!(scene.finish(receive).unwrap().tag, tag);
        }
    }
    scene.cluster.frames_sent()
}

#[test]
fn any_order_of_receives_finishes_with_the_smallest_capacities() {
    for credit in [0, 1] {
        for batch in [1, 7, 100] {
            assert!(drain_in_reverse(credit, ONE_FRAME, 100, batch) >= 100);
        }
    }
}

#[test]
fn draining_held_messages_in_reverse_takes_a_few_frames_each() {
    for count in [100, 5000] {
        for batch in [1, count as usize] {
            let frames = drain_in_reverse(4, ENDLESS, count, batch);
            assert!(
                frames <= 8 * u64::from(count),
                "{frames} frames for {count} messages"
            );
        }
    }
}

#[test]
fn a_full_table_refuses_at_once_and_hands_the_buffer_back() {
    let (mut scene, a, _) = Scene::pair(
        Limits {
            requests: 2,
            descriptions: 1,
            ..LIMITS
        },
        MOVES,
    );
    let engine = scene.engine(a);
    engine.probe(Pattern::ANY).unwrap();
    assert_eq!(
        engine.claim(Pattern::ANY),
        Err(Error::Full {
            limit: Limit::Descriptions,
            capacity: 1
        })
    );
    engine
        .receive(Pattern::ANY, Memory::blank(8, Traits::HOST))
        .unwrap();

    let memory = Memory::blank(8, Traits::HOST);
    let allocation = memory.allocation();
    let send = engine.send(&Outgoing::new(a.peer, 0), memory).unwrap_err();
    assert_eq!(
        send.reason,
        Error::Full {
            limit: Limit::Requests,
            capacity: 2
        }
    );
    let receive = engine.receive(Pattern::ANY, send.buffer).unwrap_err();
    assert!(receive.to_string().contains("Limits::requests"));
    assert!(Rc::ptr_eq(&receive.buffer.allocation(), &allocation));
}

#[test]
fn a_stalled_peer_takes_no_credit_or_staging_from_the_others() {
    for limits in [LIMITS, NO_CREDIT] {
        let (mut scene, a, stalled) = Scene::pair(limits, ONE_FRAME);
        let [a_to_c, c] = scene.add_peer_of(a.node, 0);
        scene.send_as(a, Outgoing::new(a.peer, 0), LARGE, Traits::DEVICE);
        scene.send(stalled, 0, LARGE);
        for _ in 0..30 {
            scene.send(stalled, 1, 700);
        }
        scene.settle();
        scene.receive(stalled, stalled.peer);
        scene.receive_into(a, (a.peer, 0), Memory::blank(LARGE, Traits::DEVICE));
        scene.cluster.settle_without(&[stalled.node]);

        let inward = scene.receive_into(a, a_to_c.peer, Memory::blank(LARGE, Traits::DEVICE));
        scene.send(c, 0, LARGE);
        scene.send_as(a, Outgoing::new(a_to_c.peer, 0), LARGE, Traits::DEVICE);
        let outward = scene.receive(c, c.peer);
        let small = scene.send(c, 1, 700);
        scene.cluster.settle_without(&[stalled.node]);
        assert_eq!(
            [inward, outward].map(|receive| scene.take(receive).error),
            [None; 2]
        );
        assert_eq!(scene.waits_for(small) == Wait::Collection, limits == LIMITS);
    }
}

#[test]
fn one_poll_does_a_bounded_part_of_a_long_transfer() {
    let (mut scene, a, b) = Scene::pair(LIMITS, ENDLESS);
    let length = 4 << 20;
    let send = scene.send(a, 0, length);
    let receive = scene.receive_into(b, b.peer, Memory::blank(length, Traits::HOST));
    scene.cluster.settle_without(&[a.node]);
    scene.cluster.poll(a.node);
    assert_eq!(scene.waits_for(send), Wait::Transfer);
    assert_eq!(scene.length(receive), length);
}
