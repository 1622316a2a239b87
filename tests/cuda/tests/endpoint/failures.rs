//! Errors of the driver's, injected at each call that a transfer makes.

use super::*;

const ECC_UNCORRECTABLE: u32 = 214;
const UNKNOWN: u32 = 999;

/// Two endpoints of this process, with GPU memory that the second is to receive from the first.
struct Pair {
    sides: [Side; 2],
    memory: [Pointer; 2],
}

impl Pair {
    fn new(outbox_slots: u32) -> Self {
        let [mut from, mut to] = [(); 2].map(|()| Side::alone(0, outbox_slots));
        let address = Address::random();
        to.endpoint.listen(&address).unwrap();
        from.peer = from.endpoint.start_connect(&address).unwrap();
        let mut sides = [from, to];
        let mut joined = 0;
        while joined < 2 {
            for side in &mut sides {
                match side
                    .endpoint
                    .wait_event(Instant::now() + Duration::from_millis(1))
                {
                    Ok(Event::Joined(peer)) if peer != side.endpoint.me() => {
                        (side.peer, joined) = (peer, joined + 1)
                    }
                    _ => {}
                }
            }
        }
        Self {
            memory: [0, 1].map(|it| sides[it].upload(&payload(it as u64, LARGE))),
            sides,
        }
    }

    /// Moves `bytes` from a contiguous buffer to a scattered one, and gives how each side ended.
    /// `between` runs before each poll.
    fn transfer(
        &mut self,
        tag: u64,
        bytes: usize,
        mut between: impl FnMut(),
    ) -> [Option<Error>; 2] {
        let [from, to] = &mut self.sides;
        let source = Scattered::runs(self.memory[0], std::iter::once(0..bytes)).unwrap();
        let target = Scattered::runs(self.memory[1], [0..1, 1..bytes]).unwrap();
        let send = match from.endpoint.post_send((from.peer, tag), source) {
            Ok(send) => send,
            Err(refused) => return [Some(refused.reason); 2],
        };
        let (receive, refusal) = match to.endpoint.post_receive((to.peer, tag), target) {
            Ok(receive) => (Some(receive), None),
            Err(refused) => (None, Some(refused.reason)),
        };
        let (mut requests, mut errors) = ([Some(send), receive], [None, refusal]);
        while requests.iter().any(Option::is_some) {
            let has_failed = errors.iter().any(Option::is_some);
            for ((side, request), error) in
                self.sides.iter_mut().zip(&mut requests).zip(&mut errors)
            {
                between();
                side.endpoint.poll();
                let Some(pending) = request else { continue };
                if let Some(completion) = side.endpoint.take(pending).unwrap() {
                    (*request, *error) = (None, completion.error);
                } else if has_failed {
                    // The other side may have failed before the two were matched.
                    side.endpoint.cancel(pending.id()).unwrap();
                }
            }
            std::thread::yield_now();
        }
        errors
    }

    fn assert_arrived(&self, bytes: usize) {
        assert!(self.sides[1].download(&self.memory[1])[..bytes] == payload(0, LARGE)[..bytes]);
        raw::upload(
            &self.sides[1].stream,
            self.memory[1].address(),
            &vec![0; bytes],
        );
    }
}

#[test]
fn a_call_that_fails_once_costs_at_most_its_own_message() {
    in_own_process(|| {
        let Some(stand_in) = StandIn::or_skip() else {
            return;
        };
        let calls = [
            "cuStream",
            "cuEventRecord",
            "cuEventQuery",
            "cuMemcpy",
            "cuLaunchKernel",
        ];
        for (outbox_slots, bytes) in [(4, LARGE), (0, LARGE), (0, 100)] {
            let (mut pair, mut tag) = (Pair::new(outbox_slots), 0);
            for (call, skip) in calls
                .into_iter()
                .flat_map(|call| (0..7).map(move |skip| (call, skip)))
            {
                // A busy stream makes the send wait for an event.
                delay(&pair.sides[0].stream, Duration::from_micros(200));
                stand_in.fail(call, skip, UNKNOWN, false);
                let errors = pair.transfer(tag, bytes, || ());
                stand_in.fail("", 0, 0, false);
                let has_struck = stand_in.take("injected") == 1;
                assert!(has_struck || skip > 0, "{call} is never called");
                match errors {
                    [None, None] => pair.assert_arrived(bytes),
                    _ => assert!(
                        has_struck && errors.contains(&Some(Error::Device(UNKNOWN))),
                        "{call} {skip}: {errors:?}"
                    ),
                }
                assert!(
                    errors[1].is_some() || errors[0].is_none(),
                    "{call} {skip}: {errors:?}"
                );
                assert_eq!(
                    pair.transfer(tag + 1, bytes, || ()),
                    [None; 2],
                    "after {call} {skip}"
                );
                pair.assert_arrived(bytes);
                tag += 2;
            }
        }
    });
}

#[test]
fn an_outbox_that_cannot_be_exported_or_opened_leaves_the_transfer_staged() {
    let run = |partner: &mut Partner, is_first: bool| {
        let Some(stand_in) = StandIn::or_skip() else {
            return;
        };
        for (call, words) in [
            ("cuIpcGetMemHandle", "could not export"),
            ("cuIpcOpenMemHandle", "could not open"),
        ] {
            let mut side = Side::alone(0, 4);
            side.connect(partner, is_first);
            stand_in.fail(call, 0, UNKNOWN, false);
            assert_eq!(pass_large(&mut side, is_first, 1), Method::Staged);
            let report = side.endpoint.paths(side.peer).unwrap().to_string();
            assert!(!is_first || report.contains(words), "{report}");
            side.meet();
        }
    };
    in_two_processes([&[]; 2], |it| run(it, true), |it| run(it, false));
}

#[test]
fn a_sticky_error_ends_every_gpu_request_and_spares_host_messages() {
    in_own_process(|| {
        let Some(stand_in) = StandIn::or_skip() else {
            return;
        };
        for (outbox_slots, copies_before) in [0, 4]
            .into_iter()
            .flat_map(|it| [0, 1, 5].map(|copies| (it, copies)))
        {
            let mut pair = Pair::new(outbox_slots);
            let [_, to] = &mut pair.sides;
            let unmatched = Scattered::runs(pair.memory[1], std::iter::once(0..1)).unwrap();
            let mut unmatched = to.endpoint.post_receive((to.peer, 9), unmatched).unwrap();
            stand_in.take("cuMemcpy");
            let fault = || {
                if stand_in.count("cuMemcpy") >= copies_before {
                    stand_in.fault(ECC_UNCORRECTABLE);
                }
            };
            let errors = pair.transfer(1, LARGE, fault);
            assert!(
                errors[1].is_some() && errors.contains(&Some(Error::Device(ECC_UNCORRECTABLE))),
                "{errors:?}"
            );

            let [from, to] = &mut pair.sides;
            let refused = to
                .endpoint
                .post_receive((to.peer, 2), pair.memory[1])
                .unwrap_err();
            assert_eq!(refused.reason, Error::Device(ECC_UNCORRECTABLE));
            assert_eq!(
                to.endpoint
                    .wait_until(&mut unmatched, soon())
                    .unwrap()
                    .error,
                Some(refused.reason)
            );
            from.endpoint.send((from.peer, 3), &[7_u8]).unwrap();
            assert_eq!(
                to.endpoint
                    .receive_until((to.peer, 3), &mut [0_u8], soon())
                    .unwrap()
                    .length,
                1
            );
            // The last release resets the context, as a program must after such an error.
        }
    });
}
