//! Futures on several executors.

use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;

use tensorway::{Address, Cause, Endpoint, Error, Event, Handle, Pattern, Peer};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::support::{LARGE, Outcome, config};
use crate::{DOZE, Handles, guarded};

/// One side of a rally with small and large messages. Pauses send the other side to sleep.
async fn rally(handle: Handle, route: (Peer, u64), serves: bool) -> Outcome {
    for stroke in 0..200_u8 {
        let message = vec![stroke; if stroke % 7 == 0 { LARGE } else { 8 }];
        if (stroke % 2 == 0) == serves {
            if stroke % 25 == 0 {
                std::thread::sleep(Duration::from_millis(1));
            }
            handle.send(route, message)?.await?.result()?;
        } else {
            let receive = handle.receive(route, vec![0_u8; message.len()])?;
            assert!(receive.await?.into_result()?.0 == message);
        }
    }
    Ok(())
}

async fn many_rallies() -> Outcome {
    let (handles, mut tasks) = (Handles::new()?, JoinSet::new());
    for tag in 0..16 {
        tasks.spawn(rally(
            handles.client.clone(),
            (handles.to_server, tag),
            true,
        ));
        tasks.spawn(rally(
            handles.server.clone(),
            (handles.to_client, tag),
            false,
        ));
    }
    guarded(tasks.join_all()).await.into_iter().collect()
}

#[tokio::test]
async fn tasks_exchange_messages_on_single_threaded_tokio() -> Outcome {
    many_rallies().await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn tasks_exchange_messages_on_multi_threaded_tokio() -> Outcome {
    many_rallies().await
}

#[test]
fn futures_need_nothing_of_their_executor() -> Outcome {
    let Handles {
        client,
        server,
        to_server,
        to_client,
    } = Handles::new()?;
    let other = std::thread::spawn(move || pollster::block_on(rally(client, (to_server, 0), true)));
    pollster::block_on(rally(server.clone(), (to_client, 0), false))?;
    other.join().unwrap()
}

#[tokio::test]
async fn a_task_whose_messages_always_come_at_once_lets_others_run() -> Outcome {
    let handle = Handle::new(Endpoint::new(config())?)?;
    let (me, other) = (handle.peer(0), tokio::spawn(async {}));
    for _ in 0..1000 {
        let receive = handle.receive(me, vec![0_u8])?;
        handle.send((me, 0), vec![1_u8])?.await?.result()?;
        receive.await?.result()?;
    }
    assert!(other.is_finished());
    Ok(())
}

/// What a wait on the server ends with when the client hangs up while it is parked.
async fn assert_told_of_death<T>(handles: &Handles, wait: impl Future<Output = Result<T, Error>>) {
    let hang_up = async {
        sleep(DOZE).await;
        handles.client.disconnect(handles.to_server).unwrap();
    };
    let (outcome, ()) = guarded(async { tokio::join!(wait, hang_up) }).await;
    let (peer, cause) = (handles.to_client, Cause::HungUp);
    assert_eq!(outcome.err(), Some(Error::PeerLost { peer, cause }));
}

#[tokio::test]
async fn an_any_source_receive_hears_of_a_death_and_stays_posted() -> Outcome {
    let handles = Handles::new()?;
    let mut receive = handles.server.receive(Pattern::ANY, vec![0_u8])?;
    assert_told_of_death(&handles, &mut receive).await;
    handles
        .server
        .send((handles.server.peer(0), 0), vec![4_u8])?
        .await?
        .result()?;
    assert_eq!(guarded(receive).await?.buffer, [4]);
    Ok(())
}

#[tokio::test]
async fn any_source_probes_claims_and_queued_receives_hear_of_a_death() -> Outcome {
    let handles = Handles::new()?;
    assert_told_of_death(&handles, handles.server.probe(Pattern::ANY)).await;
    let handles = Handles::new()?;
    assert_told_of_death(&handles, handles.server.claim(Pattern::ANY)).await;
    let handles = Handles::new()?;
    let request = handles
        .server
        .lock()
        .post_receive(Pattern::ANY, vec![0_u8])?;
    handles.server.lock().enqueue(request, 0)?;
    assert_told_of_death(&handles, handles.server.next_completion()).await;
    Ok(())
}

#[tokio::test]
async fn connections_and_their_ends_can_be_awaited() -> Outcome {
    let (server, address) = (Handle::new(Endpoint::new(config())?)?, Address::random());
    let client = Handle::new(Endpoint::new(config())?)?;
    let listen_late = async {
        sleep(DOZE).await;
        server.lock().listen(&address).unwrap();
        server.next_event().await
    };
    let both = async { tokio::join!(client.connect(&address), listen_late) };
    let (to_server, Event::Joined(to_client)) = guarded(both).await else {
        panic!("the client did not join");
    };
    assert_eq!(client.next_event().await, Event::Joined(to_server?));
    client.close()?;
    assert_eq!(
        guarded(server.next_event()).await,
        Event::Lost(to_client, Cause::Closed)
    );
    Ok(())
}

#[tokio::test]
async fn connecting_to_nobody_fails_and_leaves_no_peer() -> Outcome {
    let mut impatient = config();
    impatient.connect_timeout = DOZE;
    let client = Handle::new(Endpoint::new(impatient)?)?;
    assert!(guarded(client.connect(&Address::random())).await.is_err());
    assert_eq!(client.lock().peers().count(), 0);
    Ok(())
}

#[tokio::test]
async fn a_wait_for_events_is_not_woken_by_uncollected_completions() -> Outcome {
    let mut eager_to_sleep = config();
    eager_to_sleep.spin = Duration::ZERO;
    let handles = Handles::with(eager_to_sleep, Handle::new)?;
    drop(handles.server.receive(handles.to_client, vec![0_u8])?);
    let (mut event, mut polls) = (pin!(handles.server.next_event()), 0);
    let counted = poll_fn(|context| {
        polls += 1;
        event.as_mut().poll(context)
    });
    assert!(tokio::time::timeout(DOZE, counted).await.is_err());
    assert!(polls < 5, "it was polled {polls} times");
    Ok(())
}
