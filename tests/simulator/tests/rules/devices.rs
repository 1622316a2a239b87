//! The staged channel, streams, and what a device's error does.

use tensorway_core::channel::{Channel, Event, Step, Transition};
use tensorway_core::device::{DeviceId, Pool, Terms};
use tensorway_core::link::Method;
use tensorway_core::{Error, Limit, Limits, Outgoing, Pattern, Wait};
use tensorway_simulator::{
    Calls, Contact, FAILURE, GpuModel, Memory, Model, Traits, take_transitions,
};

use crate::scene::{LARGE, LIMITS, MOVES, NO_CREDIT, ONE_FRAME, Posted, Scene};

pub const FIRST: DeviceId = DeviceId(0);
const KINDS: [Traits; 2] = [Traits::HOST, Traits::DEVICE];
/// A length that shares slots, and fits a frame.
const SMALL: usize = 40;

pub const fn with_slots(slots: u32, slot_bytes: usize) -> GpuModel {
    GpuModel {
        terms: Terms {
            staging: Pool { slots, slot_bytes },
            ..GpuModel::STAGING.terms
        },
        ..GpuModel::STAGING
    }
}

impl Scene {
    pub fn send_from(&mut self, by: Contact, tag: u64, length: usize, traits: Traits) -> Posted {
        self.send_as(by, Outgoing::new(by.peer, tag), length, traits)
    }

    pub fn receive_on(&mut self, by: Contact, tag: u64, length: usize, traits: Traits) -> Posted {
        self.receive_into(by, (by.peer, tag), Memory::blank(length, traits))
    }

    /// Has a kernel that does not end work on `memory`.
    pub fn behind_kernel(&mut self, by: Contact, memory: Memory, traits: Traits) -> Memory {
        let mut gpus = self.cluster.gpus();
        gpus.hold_stream(by.node, traits, true);
        gpus.launch_kernel(by.node, &memory);
        memory
    }

    pub fn send_behind_kernel(
        &mut self,
        by: Contact,
        tag: u64,
        length: usize,
        traits: Traits,
    ) -> Posted {
        self.send_in(by, (by.peer, tag).into(), length, |scene, bytes| {
            scene.behind_kernel(by, Memory::holding(bytes, traits), traits)
        })
    }

    pub fn end_kernels(&mut self, of: Contact, traits: Traits) {
        self.cluster.gpus().hold_stream(of.node, traits, false);
    }

    pub fn calls(&mut self, of: Contact) -> Calls {
        self.cluster.gpus().take_calls(of.node, FIRST)
    }

    /// The tokens of the watched requests, in the order in which they finished.
    pub fn finished(&mut self, of: Contact) -> Vec<u64> {
        let finished = std::iter::from_fn(|| self.engine(of).next_finished());
        finished.map(|(_, token)| token).collect()
    }
}

#[test]
fn any_two_kinds_of_memory_exchange_any_length_and_host_memory_takes_no_slot() {
    for model in [Model::FRAMES, ONE_FRAME, MOVES] {
        for (from, to) in [(0, 1), (1, 0), (1, 1)] {
            for length in [0, 1, SMALL + 1, 999, 1000, 1001, 2049, LARGE + 3] {
                let (mut scene, a, b) = Scene::pair(LIMITS, model);
                let send = scene.send_from(a, 0, length, KINDS[from]);
                let receive = scene.receive_on(b, 0, length, KINDS[to]);
                assert_eq!([send, receive].map(|it| scene.length(it)), [length; 2]);
                let has_opened = [a, b].map(|it| scene.calls(it).opens > 0);
                assert_eq!(has_opened, [from, to].map(|kind| kind == 1 && length > 0));
            }
        }
    }
}

#[test]
fn an_engine_with_no_channels_exchanges_messages_with_a_device() {
    let (mut scene, a, _) = Scene::pair(LIMITS, MOVES);
    let plain = scene.cluster.add_node(
        Limits {
            devices: 0,
            ..LIMITS
        },
        &[],
        &[MOVES],
    );
    let [a, plain] = scene.cluster.connect([a.node, plain], 0).unwrap();
    for length in [SMALL, LARGE] {
        scene.send_from(a, 0, length, Traits::DEVICE);
        scene.send(plain, 0, length);
        let receives = [
            scene.receive(plain, plain.peer),
            scene.receive_on(a, 0, length, Traits::DEVICE),
        ];
        assert_eq!(receives.map(|it| scene.length(it)), [length; 2]);
    }
    let refused = scene
        .engine(plain)
        .receive(Pattern::ANY, Memory::blank(1, Traits::DEVICE));
    assert_eq!(refused.unwrap_err().reason, Error::NoDevice);
}

#[test]
fn staged_chunks_go_by_the_links_moves() {
    for (from, to) in [(0, 1), (1, 0), (1, 1)] {
        let (mut scene, a, b) = Scene::pair(
            LIMITS,
            Model {
                moves_max: 8,
                ..MOVES
            },
        );
        scene.send_from(a, 0, LARGE, KINDS[from]);
        let receive = scene.receive_on(b, 0, LARGE, KINDS[to]);
        assert_eq!(scene.finish(receive).unwrap().method, Method::Staged);
        assert_eq!(scene.engine(b).counters().moves, 10);
    }
}

#[test]
fn a_slot_that_is_lent_short_goes_in_frames() {
    let faulty = GpuModel {
        lends_short: true,
        ..GpuModel::STAGING
    };
    for (from, to) in [(0, 1), (1, 0)] {
        let (mut scene, a, b) = Scene::with_gpus(LIMITS, MOVES, &[faulty]);
        scene.send_from(a, 0, LARGE, KINDS[from]);
        let receive = scene.receive_on(b, 0, LARGE, KINDS[to]);
        assert_eq!(scene.length(receive), LARGE);
        assert_eq!(scene.engine(b).counters().moves, 0);
    }
}

#[test]
fn several_copies_of_one_buffer_are_under_way_while_the_link_is_busy() {
    let (mut scene, a, b) = Scene::with_gpus(LIMITS, ONE_FRAME, &[with_slots(5, 1000)]);
    let send = scene.send_from(a, 0, LARGE, Traits::DEVICE);
    scene.settle();
    scene.receive(b, b.peer);
    scene.cluster.settle_without(&[b.node]);
    assert_eq!(
        (scene.calls(a).seals, scene.waits_for(send)),
        (5, Wait::Slot)
    );
}

#[test]
fn a_receive_takes_no_slot_until_its_sender_has_a_chunk_ready() {
    let (mut scene, a, b) = Scene::pair(LIMITS, Model::FRAMES);
    let receive = scene.receive_on(b, 0, LARGE, Traits::DEVICE);
    let send = scene.send_behind_kernel(a, 0, LARGE, Traits::DEVICE);
    scene.settle();
    assert_eq!([a, b].map(|it| scene.calls(it).opens), [0, 0]);
    assert_eq!(
        [send, receive].map(|it| scene.waits_for(it)),
        [Wait::Stream, Wait::Transfer]
    );
    scene.end_kernels(a, Traits::DEVICE);
    assert_eq!(scene.length(receive), LARGE);
}

#[test]
fn pools_of_one_slot_finish_an_all_to_all_that_is_received_in_reverse() {
    for (limits, model) in [(LIMITS, ONE_FRAME), (NO_CREDIT, MOVES)] {
        let (mut scene, a, b) = Scene::with_gpus(limits, model, &[with_slots(1, 1000)]);
        let [a_to_c, c] = scene.add_peer_of(a.node, 0);
        let [b_to_c, c_to_b] = scene.cluster.connect([b.node, c.node], 0).unwrap();
        let (contacts, lengths) = (
            [a, b, a_to_c, c, b_to_c, c_to_b],
            [LARGE, SMALL, 2000, 3000],
        );
        let mut posted = Vec::new();
        for by in contacts {
            for (tag, length) in (0..).zip(lengths) {
                posted.push((scene.send_from(by, tag, length, Traits::DEVICE), length));
            }
        }
        for by in contacts {
            for (tag, length) in lengths.into_iter().enumerate().rev() {
                posted.push((
                    scene.receive_on(by, tag as u64, length, Traits::DEVICE),
                    length,
                ));
            }
        }
        for (request, length) in posted {
            assert_eq!(scene.length(request), length);
        }
    }
}

#[test]
fn operations_on_a_stream_finish_in_order_but_never_wait_for_a_larger_one() {
    for (lengths, order) in [
        ([3000, 3000, 4000], [0, 1, 2]),
        ([20 * LARGE, 3000, 3000], [1, 2, 0]),
    ] {
        let (mut scene, a, b) = Scene::with_gpus(LIMITS, MOVES, &[with_slots(8, 1000)]);
        for (tag, length) in (0..).zip(lengths) {
            let send = scene.send_from(a, tag, length, Traits::DEVICE);
            let receive = scene.receive_on(b, tag, length, Traits::DEVICE);
            scene.engine(a).watch(send.id, tag).unwrap();
            scene.engine(b).watch(receive.id, tag).unwrap();
        }
        scene.settle();
        assert_eq!([scene.finished(a), scene.finished(b)], [order; 2]);
    }
}

#[test]
fn a_slow_kernel_holds_up_only_its_own_stream_even_with_one_slot() {
    let (slow, quick) = (Traits::on(0, 1), Traits::on(0, 2));
    for length in [SMALL, LARGE] {
        let (mut scene, a, b) = Scene::with_gpus(LIMITS, MOVES, &[with_slots(1, 1000)]);
        scene.send_behind_kernel(a, 0, length, slow);
        let first = scene.receive_on(b, 0, length, Traits::on(0, 3));
        scene.send_from(a, 1, length, quick);
        let target = scene.behind_kernel(b, Memory::blank(length, slow), slow);
        let second = scene.receive_into(b, (b.peer, 1), target);
        for (tag, traits) in [(2, quick), (3, Traits::HOST)] {
            scene.send_from(a, tag, length, traits);
            let receive = scene.receive_on(b, tag, length, traits);
            assert_eq!(scene.length(receive), length);
        }
        assert_eq!(
            [first, second].map(|it| scene.waits_for(it)),
            [Wait::Transfer, Wait::Stream]
        );
        assert!(scene.engine(a).awaits_devices() && scene.engine(b).awaits_devices());
        scene.end_kernels(a, slow);
        scene.end_kernels(b, slow);
        assert_eq!([first, second].map(|it| scene.length(it)), [length; 2]);
        assert!(!scene.engine(a).awaits_devices() && !scene.engine(b).awaits_devices());
    }
}

#[test]
fn a_host_send_does_not_wait_for_a_copy_that_queues_behind_a_kernel() {
    let one_queue = GpuModel {
        marks: 0,
        ..GpuModel::STAGING
    };
    let (mut scene, a, b) = Scene::with_gpus(LIMITS, Model::FRAMES, &[one_queue]);
    scene.send_behind_kernel(a, 0, SMALL, Traits::DEVICE);
    scene.settle();
    scene.send(a, 1, 8);
    let passing = scene.receive(b, (b.peer, 1));
    assert_eq!(scene.length(passing), 8);
    scene.end_kernels(a, Traits::DEVICE);
    let first = scene.receive(b, b.peer);
    assert_eq!(scene.length(first), SMALL);
}

#[test]
fn small_receives_finish_in_order_within_a_stream_and_not_across_streams() {
    let (mut scene, a, b) = Scene::pair(LIMITS, Model::FRAMES);
    for (token, stream) in [(0, 0), (1, 0), (2, 1)] {
        let receive = scene.receive_on(b, 0, SMALL, Traits::on(0, stream));
        scene.engine(b).watch(receive.id, token).unwrap();
    }
    scene.send_behind_kernel(a, 0, SMALL, Traits::DEVICE);
    scene.send(a, 0, SMALL);
    scene.send(a, 0, SMALL);
    scene.settle();
    assert_eq!(scene.finished(b), [2]);
    scene.end_kernels(a, Traits::DEVICE);
    scene.settle();
    assert_eq!(scene.finished(b), [0, 1]);
}

#[test]
fn a_small_device_message_takes_one_frame_and_waits_for_a_device_receive() {
    let (mut scene, a, b) = Scene::pair(LIMITS, Model::FRAMES);
    let before = scene.cluster.frames_sent();
    let send = scene.send_from(a, 0, SMALL, Traits::DEVICE);
    assert_eq!(scene.finish(send).unwrap().method, Method::Eager);
    let receive = scene.receive_on(b, 0, SMALL, Traits::DEVICE);
    assert_eq!(
        (scene.length(receive), scene.cluster.frames_sent() - before),
        (SMALL, 1)
    );
}

#[test]
fn many_small_tensors_share_a_slot_and_a_launch() {
    const COUNT: u32 = 200;
    let limits = Limits {
        requests: COUNT,
        unexpected_messages: COUNT,
        unexpected_bytes: 1 << 16,
        ..LIMITS
    };
    let roomy = Model {
        frames_max: 1000,
        ..Model::FRAMES
    };
    for is_behind_kernel in [false, true] {
        let (mut scene, a, b) = Scene::with_gpus(limits, roomy, &[with_slots(4, 1 << 16)]);
        for _ in 0..COUNT {
            match is_behind_kernel {
                true => scene.send_behind_kernel(a, 0, SMALL, Traits::DEVICE),
                false => scene.send_from(a, 0, SMALL, Traits::DEVICE),
            };
        }
        scene.settle();
        let receives = [(); COUNT as usize].map(|()| scene.receive_on(b, 0, SMALL, Traits::DEVICE));
        scene.settle();
        scene.end_kernels(a, Traits::DEVICE);
        scene.cluster.settle_without(&[b.node]);
        scene.cluster.settle_in_rounds();
        assert!(receives.into_iter().all(|it| scene.length(it) == SMALL));
        for calls in [scene.calls(a), scene.calls(b)] {
            assert!(
                calls.copies == COUNT && calls.seals <= 8 && calls.flushes <= 8,
                "{calls:?}"
            );
        }
    }
}

#[test]
fn a_long_buffer_takes_one_copy_for_each_slot_whatever_its_layout() {
    // The engine names a range of positions, so 4,096 pages of 256 bytes are no more calls than this.
    let (length, slot_bytes) = (4096 * 256, 128 << 10);
    let (mut scene, a, b) = Scene::with_gpus(LIMITS, MOVES, &[with_slots(4, slot_bytes)]);
    scene.send_from(a, 0, length, Traits::DEVICE);
    let receive = scene.receive_on(b, 0, length, Traits::DEVICE);
    assert_eq!(scene.length(receive), length);
    assert_eq!(
        [a, b]
            .map(|it| scene.calls(it))
            .map(|it| (it.copies, it.seals)),
        [(8, 8); 2]
    );
}

#[test]
fn stalled_peers_leave_a_slot_of_each_pool_for_every_other() {
    let limits = Limits { peers: 4, ..LIMITS };
    let (mut scene, a, b) = Scene::with_gpus(limits, ONE_FRAME, &[with_slots(5, 1000)]);
    let [second, third, [to_live, live]] = [(); 3].map(|()| scene.add_peer_of(a.node, 0));
    let mut stalled = Vec::new();
    for [near, far] in [[a, b], second, third] {
        scene.send_from(near, 0, LARGE, Traits::DEVICE);
        scene.send(far, 0, LARGE);
        scene.cluster.settle_without(&stalled);
        scene.receive(far, far.peer);
        scene.receive_on(near, 0, LARGE, Traits::DEVICE);
        stalled.push(far.node);
        scene.cluster.settle_without(&stalled);
    }
    assert_eq!(scene.calls(a).opens, 2 * 4);
    scene.send(live, 0, LARGE);
    scene.send_from(to_live, 0, LARGE, Traits::DEVICE);
    let receives = [
        scene.receive(live, live.peer),
        scene.receive_on(to_live, 0, LARGE, Traits::DEVICE),
    ];
    scene.cluster.settle_without(&stalled);
    assert_eq!(receives.map(|it| scene.take(it).error), [None; 2]);
}

#[test]
fn a_failed_copy_ends_both_sides_and_the_one_slot_comes_back() {
    for (length, failing) in [(SMALL, 0), (LARGE, 0), (LARGE, 1)] {
        let (mut scene, a, b) = Scene::with_gpus(LIMITS, MOVES, &[with_slots(1, 1000)]);
        let (from, to) = (KINDS[1 - failing], KINDS[failing]);
        scene.cluster.gpus().calls_per_failure = 1;
        let posted = [
            scene.send_from(a, 0, length, from),
            scene.receive_on(b, 0, length, to),
        ];
        let mut errors = [Error::Aborted(a.peer), Error::Aborted(b.peer)];
        errors[failing] = Error::Device(FAILURE);
        assert_eq!(posted.map(|it| scene.finish(it).unwrap_err()), errors);

        scene.cluster.gpus().calls_per_failure = 0;
        scene.send_from(a, 0, length, from);
        let receive = scene.receive_on(b, 0, length, to);
        assert_eq!(scene.length(receive), length);
    }
}

#[test]
fn a_lost_device_ends_its_own_requests_and_refuses_more() {
    let (mut scene, a, b) = Scene::with_gpus(LIMITS, MOVES, &[GpuModel::STAGING; 2]);
    let (lost, kept) = (Traits::on(0, 0), Traits::on(1, 0));
    let unmatched = scene.receive_on(a, 9, LARGE, lost);
    let sends = [(0, lost), (1, kept)].map(|(tag, on)| scene.send_from(a, tag, LARGE, on));
    scene.settle();
    let receives = [0, 1].map(|tag| scene.receive(b, (b.peer, tag)));
    scene.cluster.settle_without(&[b.node]);
    scene.cluster.gpus().lose(a.node, FIRST);

    let refused = scene
        .engine(a)
        .receive(Pattern::ANY, Memory::blank(1, lost));
    assert_eq!(refused.unwrap_err().reason, Error::Device(FAILURE));
    assert_eq!(
        [unmatched, sends[0]].map(|it| scene.finish(it)),
        [Err(Error::Device(FAILURE)); 2]
    );
    assert_eq!(scene.finish(receives[0]), Err(Error::Aborted(b.peer)));
    assert_eq!(
        [sends[1], receives[1]].map(|it| scene.length(it)),
        [LARGE; 2]
    );
}

#[test]
fn a_request_is_refused_only_while_every_mark_has_yet_to_pass() {
    let two_marks = GpuModel {
        marks: 2,
        ..GpuModel::STAGING
    };
    let (mut scene, a, _) = Scene::with_gpus(LIMITS, MOVES, &[two_marks]);
    for tag in 0..2 {
        scene.send_behind_kernel(a, tag, LARGE, Traits::DEVICE);
    }
    let refused = scene
        .engine(a)
        .receive(Pattern::ANY, Memory::blank(1, Traits::DEVICE));
    let (limit, capacity) = (Limit::Marks, 2);
    assert_eq!(refused.unwrap_err().reason, Error::Full { limit, capacity });
    scene.end_kernels(a, Traits::DEVICE);
    scene.cluster.run_gpus();
    let send = scene.send_behind_kernel(a, 2, LARGE, Traits::DEVICE);
    assert_eq!(scene.waits_for(send), Wait::Receive);
}

#[test]
fn a_slot_that_the_peer_may_read_stays_out_until_the_peer_is_lost() {
    let binding = Model {
        can_revoke: false,
        ..MOVES
    };
    let (mut scene, a, b) = Scene::with_gpus(LIMITS, binding, &[with_slots(1, 1000)]);
    let [a_to_c, c] = scene.add_peer_of(a.node, 0);
    let send = scene.send_from(a, 0, LARGE, Traits::DEVICE);
    scene.receive(b, b.peer);
    scene.cluster.settle_without(&[a.node]);
    scene.cluster.settle_without(&[b.node]);
    scene.engine(a).abandon(send.id).unwrap();
    assert_eq!(scene.take(send).error, Some(Error::Abandoned));

    let next = scene.send_from(a_to_c, 0, LARGE, Traits::DEVICE);
    let receive = scene.receive(c, c.peer);
    scene.cluster.settle_without(&[b.node]);
    assert_eq!(scene.waits_for(next), Wait::Slot);
    scene.cluster.kill(b.node, true);
    assert_eq!(scene.length(receive), LARGE);
    let row = Transition::Chunk(Channel::StagedSend, Step::Forsaken, Event::Lost);
    assert!(take_transitions().contains(&row));
}

#[test]
fn a_grant_that_crosses_a_failure_has_its_move_aborted() {
    let one_seat = Model {
        moves_max: 1,
        ..MOVES
    };
    let (mut scene, a, b) = Scene::with_gpus(
        LIMITS,
        one_seat,
        &[with_slots(4, 1000), with_slots(2, 1000)],
    );
    let send = scene.send_from(a, 0, LARGE, Traits::DEVICE);
    let receive = scene.receive_on(b, 0, LARGE, Traits::on(1, 0));
    scene.cluster.settle_without(&[a.node]);
    scene.cluster.settle_without(&[b.node]);
    // Of four chunks, the first is granted as a move and the second in frames, whose read fails.
    scene.cluster.poll(b.node);
    scene.cluster.settle_without(&[a.node, b.node]);
    scene.cluster.gpus().calls_per_failure = 1;
    scene.cluster.poll(a.node);
    scene.cluster.gpus().calls_per_failure = 0;
    scene.cluster.settle_without(&[a.node]);

    assert_eq!(scene.finish(send), Err(Error::Device(FAILURE)));
    assert_eq!(scene.finish(receive), Err(Error::Aborted(b.peer)));
    let row = Transition::Chunk(Channel::StagedSend, Step::Revoking, Event::Started);
    assert!(take_transitions().contains(&row));
}
