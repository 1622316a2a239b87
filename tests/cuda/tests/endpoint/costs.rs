//! What the adapter asks of the driver, which only the stand-in can count.

use super::*;

fn copies(stand_in: StandIn) -> u64 {
    stand_in.take("cuMemcpy") + stand_in.take("cuLaunchKernel")
}

#[test]
fn transfers_never_synchronise_allocate_or_use_pageable_memory() {
    both(4, |side, is_first| {
        let Some(stand_in) = StandIn::or_skip() else {
            return;
        };
        let gpu = [10, LARGE].map(|bytes| side.upload(&payload(1, bytes)));
        stand_in.take("");
        for is_sender in [is_first, !is_first] {
            for whole in gpu {
                let (bytes, half) = (whole.bytes() as usize, whole.bytes() as usize / 2);
                let scattered = || Scattered::runs(whole, [half..bytes, 0..half]).unwrap();
                raw::fill(&side.stream, whole.address(), 1, bytes);
                if is_sender {
                    method(side.send(whole));
                    method(side.send(whole));
                    method(side.send(scattered()));
                } else {
                    method(side.receive(whole));
                    method(side.receive(vec![0_u8; bytes]));
                    method(side.receive(scattered()));
                }
            }
        }
        let forbidden = [
            "synchronising",
            "allocating",
            "pageable",
            "out of range",
            "cuModule",
            "cuEventCreate",
            "cuStreamWaitEvent",
        ];
        assert_eq!(forbidden.map(|it| stand_in.count(it)), [0; 7]);
    });
}

#[test]
fn thousands_of_pages_take_one_launch_for_each_slot() {
    const PAGES: usize = 4096;
    const PAGE_BYTES: usize = 256;
    for_each_way(|side, _, is_sender, stand_in| {
        let layers = [1, 2].map(|seed| {
            side.upload(&payload(
                seed + 2 * u64::from(is_sender),
                PAGES * PAGE_BYTES,
            ))
        });
        let pool = tensorway::Pool::on_device(layers.into(), PAGE_BYTES).unwrap();
        let lease = pool
            .lease_pages(&Vec::from_iter((0..PAGES as u64).rev()))
            .unwrap();
        copies(stand_in);
        method(if is_sender {
            side.send(lease)
        } else {
            side.receive(lease)
        });
        assert_eq!(
            copies(stand_in),
            (2 * PAGES * PAGE_BYTES / SLOT_BYTES) as u64
        );
        assert!(side.download(&layers[1]) == payload(4, PAGES * PAGE_BYTES));
    });
}

#[test]
fn small_tensors_share_their_copies() {
    const COUNT: usize = 512;
    for_each_way(|side, partner, is_sender, stand_in| {
        let all = side.upload(&payload(u64::from(is_sender), COUNT * 100));
        let tensors =
            (0..COUNT as u64).map(|index| pointer(all.address() + 100 * index, 100, &side.stream));
        let tensors = Vec::from_iter(tensors);
        copies(stand_in);
        // A receiver that kept up with its sender would have nothing to share, so they take turns.
        side.meet();
        partner.meet();
        if !is_sender {
            partner.hear();
        }
        let post = |tensor| match is_sender {
            true => side.endpoint.post_send((side.peer, 1), tensor).unwrap(),
            false => side.endpoint.post_receive((side.peer, 1), tensor).unwrap(),
        };
        for mut request in Vec::from_iter(tensors.into_iter().map(post)) {
            method(side.endpoint.wait_until(&mut request, soon()).unwrap());
        }
        if is_sender {
            partner.tell(&[]);
        }
        let copies = copies(stand_in);
        assert!(copies <= COUNT as u64 / 8, "{copies} copies");
        assert!(side.download(&all) == payload(1, COUNT * 100));
    });
}

/// Runs `body` through the outbox, and then staged.
fn for_each_way(body: impl Fn(&mut Side, &mut Partner, bool, StandIn)) {
    let run = |partner: &mut Partner, is_first: bool| {
        let Some(stand_in) = StandIn::or_skip() else {
            return;
        };
        for outbox_slots in [4, 0] {
            let mut side = Side::alone(0, outbox_slots);
            side.connect(partner, is_first);
            body(&mut side, partner, is_first, stand_in);
            side.meet();
            side.endpoint.close().unwrap();
        }
    };
    in_two_processes([&[]; 2], |it| run(it, true), |it| run(it, false));
}

#[test]
fn fresh_tensors_open_no_new_handle() {
    both(4, |side, is_first| {
        let Some(stand_in) = StandIn::or_skip() else {
            return;
        };
        for seed in 0..8 {
            assert_eq!(pass_large(side, is_first, seed), Method::Outbox);
        }
        let expected = if is_first { [1, 0] } else { [0, 1] };
        assert_eq!(
            ["cuIpcGetMemHandle", "cuIpcOpenMemHandle"].map(|it| stand_in.count(it)),
            expected
        );
    });
}

#[test]
fn peers_that_come_and_go_leave_nothing_open() {
    const VISITS: u64 = 6;
    let server = |partner: &mut Partner| {
        let mut side = Side::alone(0, 4);
        let (memory, stand_in) = (side.upload(&vec![0; LARGE]), StandIn::get());
        let objects = || stand_in.map_or(0, StandIn::objects);
        let before = objects();
        for _ in 0..VISITS {
            side.accept(partner);
            assert_eq!(
                [side.receive(memory), side.send(memory)].map(method),
                [Method::Outbox; 2]
            );
            while !matches!(
                side.endpoint.wait_event(soon()).unwrap(),
                Event::Lost { .. }
            ) {}
            partner.meet();
        }
        // A thread closes the last handle.
        while objects() != before {
            side.linger();
        }
    };
    let visitor = |partner: &mut Partner| {
        for _ in 0..VISITS {
            let mut side = Side::alone(0, 4);
            side.dial(partner);
            let memory = side.upload(&vec![1; LARGE]);
            method(side.send(memory));
            method(side.receive(memory));
            side.endpoint.close().unwrap();
            partner.meet();
        }
    };
    in_two_processes([&[]; 2], server, visitor);
}
