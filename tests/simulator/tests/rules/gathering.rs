//! Links that gather frames into one write.

use tensorway_core::{Cause, Error, Outgoing, Wait};
use tensorway_simulator::Model;

use crate::ledger::bytes;
use crate::scene::{LARGE, LIMITS, Scene};

const GATHERS: Model = Model {
    gathers: true,
    ..Model::FRAMES
};

#[test]
fn a_posted_send_finishes_only_when_its_frames_have_left_the_process() {
    for length in [0, 8, 2000, LARGE] {
        let (mut scene, a, b) = Scene::pair(LIMITS, GATHERS);
        let receive = scene.receive(b, b.peer);
        let send = scene.send(a, 0, length);
        assert_eq!(scene.engine(a).is_finished(send.id), Ok(false));
        while scene.engine(a).is_finished(send.id) == Ok(false) {
            scene.cluster.poll(a.node);
            scene.cluster.settle_without(&[a.node]);
        }
        scene.cluster.kill(a.node, true);
        assert_eq!(scene.length(receive), length);
    }
}

#[test]
fn a_send_with_no_request_has_left_when_the_call_returns() {
    let (mut scene, a, b) = Scene::pair(LIMITS, GATHERS);
    let receive = scene.receive(b, b.peer);
    let to = Outgoing::new(a.peer, 0);
    let message = scene.ledger.add_message(a, &to, 8);
    assert!(scene.engine(a).try_send(&to, &bytes(message, 8)));
    scene.cluster.kill(a.node, true);
    assert_eq!(scene.length(receive), 8);
}

#[test]
fn a_gathered_send_that_is_abandoned_does_not_count_as_sent() {
    let (mut scene, a, _) = Scene::pair(LIMITS, GATHERS);
    let send = scene.send(a, 0, 8);
    assert_eq!(scene.waits_for(send), Wait::Room);
    scene.engine(a).abandon(send.id).unwrap();
    assert_eq!(scene.take(send).error, Some(Error::Abandoned));
}

#[test]
fn a_gathered_send_fails_with_its_connection() {
    let (mut scene, a, _) = Scene::pair(LIMITS, GATHERS);
    let send = scene.send(a, 0, 8);
    scene.engine(a).disconnect(a.peer).unwrap();
    let (peer, cause) = (a.peer, Cause::Disconnected);
    assert_eq!(scene.finish(send), Err(Error::PeerLost { peer, cause }));
}

#[test]
fn a_caller_that_would_as_soon_post_is_refused_only_where_frames_are_gathered() {
    for model in [Model::FRAMES, GATHERS] {
        let (mut scene, a, _) = Scene::pair(LIMITS, model);
        let to = Outgoing::new(a.peer, 0);
        let is_sent = scene.engine(a).try_send_unless_gathered(&to, &bytes(0, 8));
        assert_eq!(is_sent, !model.gathers);
    }
}
