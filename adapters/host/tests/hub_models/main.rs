//! Loom models of a shared endpoint: no interleaving of futures, callers, peers and the driver
//! loses a wake-up, which loom would report as a deadlock.
//!
//! The hub, its wakers and the driver are the product's own files. Only the endpoint and the
//! operating system under them are stand-ins.

#[path = "../../src/handle/driver.rs"]
mod driver;
mod endpoint;
#[allow(dead_code)]
#[path = "../../src/handle/hub.rs"]
mod hub;
mod system;
#[allow(dead_code)]
#[path = "../../src/handle/wakers.rs"]
mod wakers;

use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use loom::thread;

use endpoint::{Endpoint, Outside, Pending, RequestId, Sleep};
use hub::{Hub, Patience};
use system::Signal;
use wakers::Interest;

const FIRST: RequestId = RequestId(0);
const SECOND: RequestId = RequestId(1);

/// Runs `scene` in every order that has up to three preemptions.
fn model(scene: fn(&Arc<Hub>, &Arc<Outside>)) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(3);
    builder.check(move || {
        let outside = Arc::new(Outside::default());
        let hub = Arc::new(Hub::new(Endpoint::new(&outside)).unwrap());
        scene(&hub, &outside);
        hub.stop_driver();
        // The alarm and the outside hold each other.
        outside.wake_on_drop(Waker::noop().clone());
    });
}

/// Runs a future that waits for `interest` until `id` has finished.
fn wait(hub: &Arc<Hub>, interest: Interest, id: RequestId) {
    let (signal, mut patience) = (Arc::new(Signal::default()), Patience::default());
    let waker = Waker::from(Arc::clone(&signal));
    let ready = |state: &mut hub::State, _| state.endpoint.engine.take(id);
    while hub.poll(
        &mut Context::from_waker(&waker),
        &mut patience,
        interest,
        ready,
    ) == Poll::Pending
    {
        signal.wait();
    }
}

/// Waits for the first request while another thread does `act`.
fn wait_beside(
    hub: &Arc<Hub>,
    outside: &Arc<Outside>,
    interest: Interest,
    act: fn(&Arc<Hub>, &Outside),
) {
    let shared = (Arc::clone(hub), Arc::clone(outside));
    let other = thread::spawn(move || act(&shared.0, &shared.1));
    wait(hub, interest, FIRST);
    other.join().unwrap();
}

#[test]
fn a_message_wakes_a_future_that_is_parking() {
    model(|hub, outside| {
        wait_beside(hub, outside, Interest::Request(FIRST), |_, outside| {
            outside.send(FIRST)
        });
    });
}

#[test]
fn a_message_wakes_a_future_after_another_callers_poll_has_ended_the_sleep() {
    model(|hub, outside| {
        wait_beside(hub, outside, Interest::Request(FIRST), |hub, outside| {
            hub.lock().poll();
            outside.send(FIRST);
        });
    });
}

#[test]
fn work_that_a_poster_leaves_behind_is_done_for_a_parked_future() {
    model(|hub, outside| {
        wait_beside(hub, outside, Interest::Request(FIRST), |hub, _| {
            hub.lock().post(FIRST)
        });
    });
}

#[test]
fn a_dropped_transfer_wakes_the_future_that_collects() {
    model(|hub, outside| {
        wait_beside(hub, outside, Interest::Completion(0), |_, outside| {
            outside.drop_request(FIRST)
        });
    });
}

#[test]
fn the_driver_takes_over_from_a_future_that_has_finished() {
    model(|hub, outside| {
        wait_beside(hub, outside, Interest::Request(FIRST), |hub, outside| {
            outside.send(SECOND);
            wait(hub, Interest::Request(SECOND), SECOND);
            outside.send(FIRST);
        });
    });
}

#[test]
fn a_progress_thread_finishes_a_request_that_nobody_waits_for() {
    model(|hub, outside| {
        hub.lock().state().wants_progress = true;
        hub.start_driver(hub.lock().state()).unwrap();
        hub.lock().post(FIRST);
        outside.finished.wait();
    });
}
