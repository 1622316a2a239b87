//! Threads that share a handle, and the progress thread.

use std::path::PathBuf;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Wake, Waker};
use std::time::{Duration, Instant};

use tensorway::{Address, Endpoint, Error, Event, Handle, Transfer};

use crate::support::{LARGE, Outcome, config, soon};
use crate::{DOZE, Handles, eventually};

#[test]
fn threads_that_share_handles_each_get_their_own_messages_in_order() -> Outcome {
    let handles = &Handles::new()?;
    let message = |tag: u64, index: u64| {
        vec![
            tag << 32 | index;
            if index.is_multiple_of(50) {
                LARGE / 8
            } else {
                1
            }
        ]
    };
    std::thread::scope(|scope| {
        for tag in 0..4 {
            scope.spawn(move || {
                for index in 0..500 {
                    let send = handles
                        .client
                        .send((handles.to_server, tag), message(tag, index));
                    send.unwrap().wait_until(soon()).unwrap().result().unwrap();
                }
            });
            scope.spawn(move || {
                for index in 0..500 {
                    let expected = message(tag, index);
                    let room = vec![0_u64; expected.len()];
                    let receive = handles.server.receive((handles.to_client, tag), room);
                    assert_eq!(
                        receive.unwrap().wait_until(soon()).unwrap().buffer,
                        expected
                    );
                }
            });
        }
    });
    assert_eq!(handles.server.lock().pending().count(), 0);
    Ok(())
}

#[test]
fn a_deadline_ends_the_wait_and_not_the_transfer() -> Outcome {
    let Handles {
        client,
        server,
        to_server,
        to_client,
    } = Handles::new()?;
    let mut receive = server.receive(to_client, vec![0_u8])?;
    assert_eq!(
        receive.wait_until(Instant::now() + DOZE).err(),
        Some(Error::TimedOut)
    );
    client.send((to_server, 0), vec![7_u8])?.wait()?.result()?;
    assert_eq!(receive.wait_until(soon())?.buffer, [7]);
    assert_eq!(receive.wait().err(), Some(Error::StaleRequest));
    Ok(())
}

#[test]
fn closing_ends_the_waits_of_other_threads() -> Outcome {
    let handles = Handles::with_progress_threads()?;
    let mut receive = handles
        .server
        .receive(handles.to_client, vec![3_u8])?
        .into_owned();
    let waiter = std::thread::spawn(move || receive.wait_until(soon()));
    std::thread::sleep(DOZE);
    handles.server.close()?;
    let completion = waiter.join().unwrap()?;
    assert_eq!(
        (completion.error, completion.buffer),
        (Some(Error::Cancelled), vec![3])
    );
    Ok(())
}

#[test]
fn progress_threads_finish_a_transfer_while_nobody_calls() -> Outcome {
    let Handles {
        client,
        server,
        to_server,
        to_client,
    } = Handles::with_progress_threads()?;
    std::thread::sleep(DOZE);
    let (sent, room): (Arc<[u8]>, _) = (vec![5; 32 << 20].into(), vec![0_u8; 32 << 20]);
    let mut receive = server.receive(to_client, room)?;
    let send = client.lock().post_send((to_server, 0), Arc::clone(&sent))?;
    client.lock().detach(send)?;
    // A detached send lets go of its buffer when it ends, which shows without any call.
    eventually(|| Arc::strong_count(&sent) == 1);
    assert!(receive.wait_until(soon())?.buffer == *sent);
    Ok(())
}

#[test]
fn a_sleeping_progress_thread_dials_until_somebody_listens() -> Outcome {
    let handle = Handle::with_progress_thread(Endpoint::new(config())?)?;
    let (mut listener, address) = (Endpoint::new(config())?, Address::random());
    std::thread::sleep(DOZE);
    handle.lock().start_connect(&address)?;
    std::thread::sleep(DOZE);
    listener.listen(&address)?;
    assert!(matches!(listener.wait_event(soon())?, Event::Joined(_)));
    Ok(())
}

/// Notes the first thread other than its own that wakes it, as a directory under `/proc`.
struct Witness(std::thread::ThreadId, OnceLock<PathBuf>);

impl Wake for Witness {
    fn wake(self: Arc<Self>) {
        if std::thread::current().id() != self.0 {
            self.1
                .get_or_init(|| std::fs::canonicalize("/proc/thread-self").unwrap());
        }
    }
}

/// Polls for long enough that the transfer leaves its waker.
fn park(transfer: &mut Transfer<Vec<u8>>, waker: &Waker) {
    for _ in 0..3 {
        assert!(
            Pin::new(&mut *transfer)
                .poll(&mut Context::from_waker(waker))
                .is_pending()
        );
        std::thread::sleep(DOZE);
    }
}

#[test]
fn an_idle_progress_thread_sleeps_and_ends_with_the_last_handle() -> Outcome {
    let Handles {
        client,
        server,
        to_server,
        to_client,
    } = Handles::with_progress_threads()?;
    let witness = Arc::new(Witness(std::thread::current().id(), OnceLock::new()));
    let mut receive = server.receive(to_client, vec![0])?.into_owned();
    park(&mut receive, &Arc::clone(&witness).into());
    client.send((to_server, 0), vec![1_u8])?.wait()?.result()?;
    eventually(|| witness.1.get().is_some());

    let thread = witness.1.get().unwrap();
    let switches = || {
        let status = std::fs::read_to_string(thread.join("status")).unwrap();
        let lines = status.lines().filter(|line| line.contains("ctxt_switches"));
        status
            .contains("S (sleeping)")
            .then(|| lines.collect::<String>())
    };
    eventually(|| {
        let before = switches();
        std::thread::sleep(Duration::from_millis(200));
        before.is_some() && before == switches()
    });
    drop((server, receive));
    eventually(|| !thread.exists());
    Ok(())
}
