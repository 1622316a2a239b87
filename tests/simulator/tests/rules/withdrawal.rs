//! Cancelling, abandoning and detaching.

use tensorway_core::{Cause, Error, Pattern, Wait};
use tensorway_simulator::{Memory, Model, Traits};

use crate::ledger::bytes;
use crate::scene::{LARGE, LIMITS, MOVES, NO_CREDIT, Scene};

#[test]
fn a_withdrawn_request_leaves_no_trace() {
    for limits in [LIMITS, NO_CREDIT] {
        let (mut scene, a, b) = Scene::pair(limits, MOVES);
        let send = scene.send(a, 1, LARGE);
        // Without credit, this has the send shown, so that it cannot be withdrawn locally.
        let receive = scene.receive(b, (b.peer, 2));
        scene.settle();
        scene.cancel(send);
        scene.cancel(receive);
        assert_eq!(
            [send, receive].map(|it| scene.finish(it)),
            [Err(Error::Cancelled); 2]
        );
        scene.send(a, 2, 5);
        let next = scene.receive(b, Pattern::ANY);
        assert_eq!(scene.length(next), 5);
    }
}

#[test]
fn a_cancel_after_the_match_lets_the_message_complete() {
    let (mut scene, a, b) = Scene::pair(LIMITS, MOVES);
    let requests = [scene.send(a, 0, LARGE), scene.receive(b, b.peer)];
    scene.cluster.settle_without(&[a.node]);
    for request in requests {
        scene.cancel(request);
    }
    assert_eq!(requests.map(|request| scene.length(request)), [LARGE; 2]);
}

#[test]
fn a_cancel_may_need_the_peer_but_a_disconnect_does_not() {
    let (mut scene, a, b) = Scene::pair(LIMITS, MOVES);
    let send = scene.send(a, 0, LARGE);
    scene.cancel(send);
    scene.cluster.settle_without(&[b.node]);
    assert_eq!(scene.waits_for(send), Wait::Withdrawal);
    scene.engine(a).disconnect(a.peer).unwrap();
    scene.cluster.settle_without(&[b.node]);
    assert_eq!(
        scene.take(send).error,
        Some(Error::PeerLost {
            peer: a.peer,
            cause: Cause::Disconnected
        })
    );
}

#[test]
fn an_abandoned_buffer_comes_back_at_once_if_the_link_can_revoke_it() {
    let (mut scene, a, b) = Scene::pair(LIMITS, MOVES);
    let send = scene.send(a, 0, LARGE);
    scene.settle();
    let receive = scene.receive(b, b.peer);
    scene.engine(a).abandon(send.id).unwrap();
    assert_eq!(scene.take(send).error, Some(Error::Abandoned));
    assert_eq!(scene.finish(receive), Err(Error::Aborted(b.peer)));
}

#[test]
fn an_abandoned_buffer_stays_out_while_the_peer_may_read_it() {
    let (mut scene, a, b) = Scene::pair(
        LIMITS,
        Model {
            can_revoke: false,
            ..MOVES
        },
    );
    let send = scene.send(a, 0, LARGE);
    scene.settle();
    scene.receive(b, b.peer);
    scene.engine(a).abandon(send.id).unwrap();
    assert!(scene.engine(a).take(send.id).unwrap().is_none());
    assert_eq!(scene.finish(send), Err(Error::Abandoned));
}

#[test]
fn a_detached_receive_takes_its_message_and_drops_its_buffer() {
    let (mut scene, a, b) = Scene::pair(LIMITS, Model::FRAMES);
    let memory = Memory::blank(LARGE, Traits::HOST);
    let allocation = memory.allocation();
    let receive = scene.receive_into(b, b.peer, memory);
    scene.engine(b).detach(receive.id).unwrap();
    assert!(!allocation.is_released());
    scene.send(a, 0, LARGE);
    scene.settle();
    assert!(allocation.is_released() && *allocation.bytes() == bytes(0, LARGE));
    assert_eq!(scene.engine(b).pending().next(), None);
}
