//! How a matched message's bytes travel, and when its requests finish.

use tensorway_core::link::{Method, Methods};
use tensorway_core::{Error, Limits, Outgoing, Pattern, Wait};
use tensorway_simulator::{Memory, Model, Traits};

use crate::ledger::bytes;
use crate::scene::{LARGE, LIMITS, MOVES, NO_CREDIT, Scene};

#[test]
fn a_small_message_travels_with_its_envelope() {
    let (mut scene, a, b) = Scene::pair(LIMITS, MOVES);
    let before = scene.cluster.frames_sent();
    let send = scene.send(a, 0, 100);
    assert_eq!(scene.take(send).result().unwrap().method, Method::Eager);
    let receive = scene.receive(b, b.peer);
    assert_eq!(
        (scene.length(receive), scene.cluster.frames_sent() - before),
        (100, 1)
    );
}

#[test]
fn a_large_message_costs_one_envelope_until_it_is_matched() {
    for method in &Method::ALL[1..=Method::Shared as usize] {
        let methods = Methods::from_bits_truncate(1 << *method as u8);
        let limits = Limits {
            unexpected_bytes: 256,
            ..LIMITS
        };
        let (mut scene, a, b) = Scene::pair(
            limits,
            Model {
                methods,
                ..Model::FRAMES
            },
        );
        let before = scene.cluster.frames_sent();
        let send = scene.send(a, 0, LARGE);
        scene.settle();
        assert_eq!(
            (scene.waits_for(send), scene.cluster.frames_sent() - before),
            (Wait::Receive, 1)
        );
        let receive = scene.receive(b, b.peer);
        assert_eq!(
            [receive, send].map(|it| scene.finish(it).unwrap().method),
            [*method; 2]
        );
    }
}

#[test]
fn a_synchronous_send_finishes_only_after_a_match() {
    for length in [0, 8] {
        let (mut scene, a, b) = Scene::pair(LIMITS, Model::FRAMES);
        let send = scene.send_as(
            a,
            Outgoing::new(a.peer, 0).synchronous(),
            length,
            Traits::HOST,
        );
        scene.engine(b).probe(Pattern::ANY).unwrap();
        scene.settle();
        assert_eq!(scene.waits_for(send), Wait::Receive);
        scene.receive(b, b.peer);
        assert_eq!(scene.length(send), length);
    }
}

#[test]
fn a_long_message_fills_the_buffer_and_the_next_is_whole() {
    for (model, traits) in [
        (Model::FRAMES, Traits::HOST),
        (MOVES, Traits::HOST),
        (MOVES, Traits::DEVICE),
    ] {
        for length in [100, 2000, LARGE] {
            let (mut scene, a, b) = Scene::pair(LIMITS, model);
            let short = scene.receive_into(b, b.peer, Memory::blank(60, traits));
            let next = scene.receive(b, b.peer);
            let sends = [(); 2].map(|()| scene.send(a, 0, length));
            assert_eq!(
                [sends[0], sends[1], next].map(|it| scene.length(it)),
                [length; 3]
            );
            let completion = scene.take(short);
            assert_eq!(
                completion.error,
                Some(Error::Truncated {
                    length: length as u64,
                    capacity: 60
                })
            );
            assert_eq!(*completion.buffer.allocation().bytes(), bytes(0, 60));
        }
    }
}

#[test]
fn a_message_that_ends_inside_an_element_is_an_error() {
    let (mut scene, a, b) = Scene::pair(LIMITS, Model::FRAMES);
    let typed = Traits {
        element_bytes: 4,
        ..Traits::HOST
    };
    let [whole, split] = [12, 13].map(|length| {
        scene.send(a, 0, length);
        scene.receive_into(b, b.peer, Memory::blank(16, typed))
    });
    assert_eq!(scene.length(whole), 12);
    assert_eq!(
        scene.finish(split),
        Err(Error::SplitElement {
            length: 13,
            element_bytes: 4
        })
    );
}

#[test]
fn small_messages_finish_in_matching_order() {
    for traits in [Traits::HOST, Traits::DEVICE] {
        let (mut scene, a, b) = Scene::pair(LIMITS, Model::FRAMES);
        for token in 0..3 {
            let receive = scene.receive_into(b, b.peer, Memory::blank(2000, traits));
            scene.engine(b).watch(receive.id, token).unwrap();
        }
        // The first needs a grant and two device copies, so its bytes come last.
        scene.send_as(a, Outgoing::new(a.peer, 0), 2000, Traits::DEVICE);
        scene.send(a, 0, 8);
        scene.send(a, 0, 0);
        scene.settle();
        let order = std::iter::from_fn(|| scene.engine(b).next_finished()).map(|(_, token)| token);
        assert_eq!(order.collect::<Vec<_>>(), [0, 1, 2]);
    }
}

#[test]
fn no_request_waits_for_an_unmatched_or_a_larger_one() {
    let (mut scene, a, b) = Scene::pair(LIMITS, Model::FRAMES);
    let [unmatched, large, small] = [0, 1, 2].map(|tag| scene.receive(b, (b.peer, tag)));
    scene.send(a, 1, LARGE);
    scene.send(a, 2, 8);
    scene.cluster.settle_without(&[a.node]);
    let waits = [unmatched, large, small].map(|receive| scene.waits_for(receive));
    assert_eq!(waits, [Wait::Message, Wait::Transfer, Wait::Collection]);
}

#[test]
fn a_failure_mark_reaches_the_receiver() {
    for (limits, length) in [(LIMITS, 0), (LIMITS, LARGE), (NO_CREDIT, 8)] {
        let (mut scene, a, b) = Scene::pair(limits, Model::FRAMES);
        let send = scene.send_as(a, Outgoing::new(a.peer, 0).failed(42), length, Traits::HOST);
        let receive = scene.receive(b, b.peer);
        assert_eq!(scene.length(send), length);
        let completion = scene.take(receive);
        assert_eq!(completion.error, Some(Error::Failed(42)));
        assert_eq!(completion.status.unwrap().failure, Some(42));
    }
}
