//! Futures that lose a `select!`, or are dropped.

use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use tensorway::{Error, Handle, Lease, Outgoing, Pool};
use tokio::task::{JoinHandle, yield_now};

use crate::support::{LARGE, Outcome, config};
use crate::{DOZE, Handles, eventually, guarded, poll_once};

const MESSAGES: u64 = 400;

fn message(index: u64) -> Vec<u64> {
    vec![
        index;
        if index.is_multiple_of(10) {
            LARGE / 8
        } else {
            1
        }
    ]
}

/// Sends in bursts, some of which are longer than the receiver has credit for.
fn feed(handles: &Handles) -> JoinHandle<Outcome> {
    let (client, route) = (handles.client.clone(), (handles.to_server, 0));
    tokio::spawn(async move {
        for first in (0..MESSAGES).step_by(50) {
            tokio::time::sleep(Duration::from_millis(2)).await;
            let burst = (first..first + 50).map(|index| client.send(route, message(index)));
            for send in burst.collect::<Result<Vec<_>, _>>()? {
                send.await?.result()?;
            }
        }
        Ok(())
    })
}

/// A rival in a `select!`, which wins after a few turns or once the other has parked.
async fn rival(choice: u8) {
    match choice {
        0 => tokio::time::sleep(Duration::from_millis(1)).await,
        turns => {
            for _ in 1..turns {
                yield_now().await;
            }
        }
    }
}

async fn select_loses_nothing(claims_first: bool) -> Outcome {
    let handles = Handles::with_progress_threads()?;
    let (server, from, feeder) = (&handles.server, handles.to_client, feed(&handles));
    let (mut random, mut interruptions) = (fastrand::Rng::with_seed(3), 0);
    for index in 0..MESSAGES {
        let room = vec![0_u64; message(index).len()];
        let mut receive = loop {
            if !claims_first {
                break server.receive(from, room)?;
            }
            tokio::select! {
                claim = server.claim(from) => break server.receive_claimed(&mut claim?, room)?,
                () = rival(random.u8(..4)) => interruptions += 1,
            }
        };
        let completion = loop {
            tokio::select! {
                completion = &mut receive => break completion?,
                () = rival(random.u8(..4)) => interruptions += 1,
            }
        };
        assert!(completion.into_result()?.0 == message(index));
    }
    assert!(interruptions > 0);
    assert_eq!(server.lock().pending().count(), 0);
    feeder.await?
}

#[tokio::test]
async fn select_loses_no_message_on_one_thread() -> Outcome {
    guarded(select_loses_nothing(false)).await?;
    guarded(select_loses_nothing(true)).await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn select_loses_no_message_on_several_threads() -> Outcome {
    guarded(select_loses_nothing(false)).await?;
    guarded(select_loses_nothing(true)).await
}

#[tokio::test]
async fn a_claim_that_is_dropped_leaves_its_message_to_a_receive() -> Outcome {
    let Handles {
        client,
        server,
        to_server,
        to_client,
    } = Handles::new()?;
    let mut claim = Box::pin(server.claim(to_client));
    assert!(poll_once(&mut claim).is_pending());
    client.send((to_server, 0), vec![8_u8])?.await?.result()?;
    eventually(|| !server.lock().poll());
    drop(claim);
    assert_eq!(
        guarded(server.receive(to_client, vec![0_u8])?)
            .await?
            .buffer,
        [8]
    );
    Ok(())
}

#[tokio::test]
async fn a_held_message_that_a_dropped_claim_had_taken_goes_to_one_that_waits() -> Outcome {
    let Handles {
        client,
        server,
        to_server,
        to_client,
    } = Handles::new()?;
    let settle = || while client.lock().poll() | server.lock().poll() {};
    let backlog =
        (0..=config().limits.unexpected_messages).map(|_| client.send((to_server, 0), vec![0_u8]));
    let _backlog = backlog.collect::<Result<Vec<_>, _>>()?;
    let _held = client.send((to_server, 1), vec![6_u8])?;
    settle();
    let mut first = Box::pin(server.claim((to_client, 1)));
    assert!(poll_once(&mut first).is_pending());
    settle();
    let drop_first = async {
        tokio::time::sleep(DOZE).await;
        drop(first);
    };
    let second = tokio::spawn({
        let server = server.clone();
        async move { server.claim((to_client, 1)).await }
    });
    drop_first.await;
    let receive = server.receive_claimed(&mut guarded(second).await??, vec![0_u8])?;
    settle();
    assert_eq!(guarded(receive).await?.buffer, [6]);
    Ok(())
}

#[tokio::test]
async fn what_a_dropped_receive_had_matched_is_collected_with_its_buffer() -> Outcome {
    let Handles {
        client,
        server,
        to_server,
        to_client,
    } = Handles::with_progress_threads()?;
    let pool = Pool::<u8>::new(2, 4, LARGE)?;
    let send = client.send((to_server, 0), vec![9_u8; 8 * LARGE])?;
    guarded(server.probe(to_client)).await?;
    let receive = server.receive(to_client, pool.lease(4)?)?;
    let id = receive.id();
    drop(receive);

    let queued = guarded(server.next_completion()).await?;
    assert_eq!((queued.id, pool.free_pages()), (id, 0));
    let lease = queued
        .completion
        .into_result()?
        .0
        .downcast::<Lease<u8>>()
        .unwrap();
    assert!(lease.page(1, 3) == [9; LARGE]);
    drop(lease);
    assert_eq!(pool.free_pages(), 4);
    guarded(send).await?.result()?;
    Ok(())
}

#[tokio::test]
async fn dropping_an_unmatched_receive_wakes_the_task_that_collects() -> Outcome {
    let Handles {
        server,
        to_client,
        client: _client,
        ..
    } = Handles::new()?;
    let receive = server.receive(to_client, vec![2_u8])?.into_owned();
    let collector = tokio::spawn(async move { server.next_completion().await });
    tokio::time::sleep(DOZE).await;
    drop(receive);
    let completion = guarded(collector).await??.completion;
    assert_eq!(completion.error, Some(Error::Cancelled));
    assert_eq!(completion.buffer.downcast::<Vec<u8>>().unwrap(), [2]);
    Ok(())
}

#[tokio::test]
async fn a_sleeping_progress_thread_rejects_the_message_of_a_dropped_claim() -> Outcome {
    let Handles {
        client,
        server,
        to_server,
        to_client,
    } = Handles::with_progress_threads()?;
    let send = client.send(Outgoing::new(to_server, 0).synchronous(), vec![1_u8])?;
    let claim = guarded(server.claim(to_client)).await?;
    tokio::time::sleep(DOZE).await;
    drop(claim);
    assert_eq!(guarded(send).await?.error, Some(Error::Rejected));
    Ok(())
}

#[test]
fn a_dropped_wait_for_events_leaves_no_waker_behind() -> Outcome {
    struct Task;
    impl Wake for Task {
        fn wake(self: Arc<Self>) {}
    }
    let handle = Handle::new(tensorway::Endpoint::new(config())?)?;
    let (task, mut event) = (Arc::new(Task), Box::pin(handle.next_event()));
    eventually(|| {
        let waker = Waker::from(Arc::clone(&task));
        assert!(
            event
                .as_mut()
                .poll(&mut Context::from_waker(&waker))
                .is_pending()
        );
        Arc::strong_count(&task) > 2
    });
    drop(event);
    assert_eq!(Arc::strong_count(&task), 1);
    Ok(())
}
