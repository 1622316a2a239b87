//! Which receive gets which message.

use tensorway_core::link::{Loopback, Progress};
use tensorway_core::{
    DType, Description, Engine, Error, Outgoing, Pattern, RequestId, Storage, Time, Wait,
};
use tensorway_simulator::{Bounded, Heap, Memory, Model, Simulated, Traits};

use crate::ledger::bytes;
use crate::scene::{LARGE, LIMITS, MOVES, NO_CREDIT, ONE_FRAME, Scene};

#[test]
fn the_earliest_receive_that_fits_wins() {
    for limits in [LIMITS, NO_CREDIT] {
        let (mut scene, a, b) = Scene::pair(limits, Model::FRAMES);
        let misfits = [Pattern::ANY.tag(8), Pattern::ANY.context(1)].map(|it| scene.receive(b, it));
        let patterns = [
            Pattern::ANY.tag(7),
            b.peer.into(),
            (b.peer, 7).into(),
            Pattern::ANY,
        ];
        let receives = patterns.map(|pattern| scene.receive(b, pattern));
        for length in 0..4 {
            scene.send(a, 7, length);
        }
        for (length, receive) in (0..).zip(receives) {
            let status = scene.finish(receive).unwrap();
            assert_eq!(
                (status.peer, status.tag, status.length),
                (b.peer, 7, length)
            );
        }
        assert_eq!(
            misfits.map(|receive| scene.waits_for(receive)),
            [Wait::Message; 2]
        );
    }
}

#[test]
fn messages_never_overtake_whatever_their_size_or_memory() {
    for limits in [LIMITS, NO_CREDIT] {
        let (mut scene, a, b) = Scene::pair(limits, MOVES);
        let sends = [
            (LARGE, Traits::HOST),
            (5, Traits::DEVICE),
            (2000, Traits::HOST),
            (1, Traits::HOST),
        ];
        for (length, traits) in sends {
            scene.send_as(a, Outgoing::new(a.peer, 0), length, traits);
        }
        for (length, _) in sends {
            let receive = scene.receive(b, Pattern::ANY);
            assert_eq!(scene.length(receive), length);
        }
    }
}

#[test]
fn a_late_receive_takes_the_oldest_unexpected_message_that_fits() {
    let (mut scene, a, b) = Scene::pair(LIMITS, Model::FRAMES);
    for (length, tag) in [1, 1, 1, 2, 2].into_iter().enumerate() {
        scene.send(a, tag, length);
    }
    scene.settle();
    assert_eq!(scene.engine(b).counters().unexpected, 5);
    let receives = [Pattern::ANY.tag(2), Pattern::ANY].map(|pattern| scene.receive(b, pattern));
    assert_eq!(receives.map(|receive| scene.length(receive)), [3, 0]);
}

#[test]
fn a_receive_takes_a_message_that_is_still_arriving() {
    let (mut scene, a, b) = Scene::pair(LIMITS, ONE_FRAME);
    scene.send(a, 0, 2000);
    scene.cluster.settle_without(&[a.node]);
    let receive = scene.receive(b, b.peer);
    assert_eq!(scene.waits_for(receive), Wait::Transfer);
    assert_eq!(scene.length(receive), 2000);
}

#[test]
fn a_probe_reports_the_envelope_and_takes_nothing() {
    for limits in [LIMITS, NO_CREDIT] {
        let (mut scene, a, b) = Scene::pair(limits, Model::FRAMES);
        let description = Description::tensor(DType::F32, &[2, 3])
            .unwrap()
            .named("bias")
            .unwrap();
        let probe = scene.engine(b).probe(Pattern::ANY).unwrap();
        scene.send_as(
            a,
            Outgoing::new(a.peer, 9).described(&description),
            24,
            Traits::HOST,
        );
        scene.settle();
        let envelope = scene.engine(b).take_envelope(probe).unwrap().unwrap();
        assert_eq!(
            (
                envelope.status.peer,
                envelope.status.tag,
                envelope.status.length
            ),
            (b.peer, 9, 24)
        );
        assert_eq!(envelope.description, description);
        let receive = scene.receive(b, Pattern::ANY);
        assert_eq!(scene.length(receive), 24);
    }
}

#[test]
fn try_probe_sees_a_held_message_while_cycling_through_many_patterns() {
    let (mut scene, a, b) = Scene::pair(NO_CREDIT, Model::FRAMES);
    scene.send(a, 137, 8);
    let found = (0..200).cycle().take(1_000_000).find(|&tag| {
        scene.settle();
        scene
            .engine(b)
            .try_probe(Pattern::ANY.tag(tag))
            .unwrap()
            .is_some()
    });
    assert_eq!(found, Some(137));
}

#[test]
fn no_handle_names_the_request_that_try_probe_uses() {
    let (mut scene, a, b) = Scene::pair(NO_CREDIT, Model::FRAMES);
    scene.send(a, 0, 8);
    scene.settle();
    assert_eq!(scene.engine(b).try_probe(Pattern::ANY), Ok(None));
    let first_slot = RequestId::from_bits(0);
    assert_eq!(scene.engine(b).detach(first_slot), Err(Error::StaleRequest));
}

#[test]
fn a_claimed_message_leaves_matching_and_is_received_later() {
    for (limits, length) in [(LIMITS, 100), (LIMITS, LARGE), (NO_CREDIT, 100)] {
        let (mut scene, a, b) = Scene::pair(limits, MOVES);
        scene.send(a, 0, length);
        scene.send(a, 0, 1);
        let (claim, envelope) = scene.claim(b);
        let receive = scene.receive(b, Pattern::ANY);
        assert_eq!(scene.length(receive), 1);
        let memory = Memory::blank(envelope.status.length as usize, Traits::HOST);
        scene.engine(b).receive_claimed(claim.id, memory).unwrap();
        assert_eq!(scene.length(claim), length);
    }
}

#[test]
fn a_sender_that_still_waits_sees_a_rejection() {
    for (limits, length) in [(LIMITS, LARGE), (NO_CREDIT, 100)] {
        let (mut scene, a, b) = Scene::pair(limits, Model::FRAMES);
        let send = scene.send(a, 0, length);
        let (claim, _) = scene.claim(b);
        scene.engine(b).reject(claim.id).unwrap();
        assert_eq!(scene.finish(send), Err(Error::Rejected));
    }
}

#[test]
fn an_any_source_receive_matches_once_over_all_links() {
    for limits in [LIMITS, NO_CREDIT] {
        let (mut scene, a, b) = Scene::pair(limits, Model::FRAMES);
        let [b_to_c, c] = scene.add_peer_of(b.node, 1);
        scene.send(a, 0, 10);
        scene.send(c, 0, 20);
        let mut sources = [(); 2].map(|()| {
            let receive = scene.receive(b, Pattern::ANY);
            scene
                .finish(receive)
                .map(|status| (status.peer, status.length))
                .unwrap()
        });
        sources.sort();
        assert_eq!(sources, [(b.peer, 10), (b_to_c.peer, 20)]);
    }
}

#[test]
fn a_message_waits_for_its_context_to_be_used() {
    let (mut scene, a, b) = Scene::pair(LIMITS, Model::FRAMES);
    let other = scene.receive(b, Pattern::ANY);
    scene.send_as(
        a,
        Outgoing::new(a.peer, 0).context(u32::MAX),
        3,
        Traits::HOST,
    );
    scene.settle();
    let receive = scene.receive(b, Pattern::ANY.context(u32::MAX));
    assert_eq!(scene.finish(receive).unwrap().context, u32::MAX);
    assert_eq!(scene.waits_for(other), Wait::Message);
}

#[test]
fn empty_messages_keep_their_place() {
    for limits in [LIMITS, NO_CREDIT] {
        let (mut scene, a, b) = Scene::pair(limits, Model::FRAMES);
        let sends = [LARGE, 0, 1].map(|length| scene.send(a, 0, length));
        let receives = [(); 3].map(|()| scene.receive(b, b.peer));
        assert_eq!(receives.map(|receive| scene.length(receive)), [LARGE, 0, 1]);
        assert_eq!(sends.map(|send| scene.length(send)), [LARGE, 0, 1]);
    }
}

#[test]
fn messages_to_oneself_follow_the_same_rules() {
    for limits in [LIMITS, NO_CREDIT] {
        let storage = Storage::<Simulated<Loopback<Bounded<u8>>>>::reserve(limits, &mut Heap);
        let mut engine = Engine::new(storage.unwrap(), 0);
        let link = engine.add_link(Loopback::new(Bounded::new(1000))).unwrap();
        let to = Outgoing::new(engine.add_peer(link).unwrap(), 0);
        let lengths = [LARGE, 0, 1000, 7];
        for length in lengths {
            engine
                .send(&to, Memory::holding(bytes(0, length), Traits::HOST))
                .unwrap();
        }
        for length in lengths {
            let receive = engine
                .receive(Pattern::ANY, Memory::blank(length, Traits::HOST))
                .unwrap();
            assert!((0..1000).any(|_| engine.poll(Time(0)) != Progress::Busy));
            let (buffer, _) = engine
                .take(receive)
                .unwrap()
                .unwrap()
                .into_result()
                .unwrap();
            assert_eq!(*buffer.allocation().bytes(), bytes(0, length));
        }
    }
}
