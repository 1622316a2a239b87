//! What a server uses: pools, a shared handle, futures and the progress thread.

mod cancellation;
mod futures;
mod pools;
#[path = "../support/mod.rs"]
mod support;
mod threads;

use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use anyhow::Result;
use tensorway::{Config, Endpoint, Handle, Peer};

use support::{Pair, config, soon};

/// Two connected handles.
#[derive(Clone)]
struct Handles {
    client: Handle,
    server: Handle,
    to_server: Peer,
    to_client: Peer,
}

impl Handles {
    fn new() -> Result<Self> {
        Self::with(config(), Handle::new)
    }

    fn with_progress_threads() -> Result<Self> {
        Self::with(config(), Handle::with_progress_thread)
    }

    fn with(config: Config, share: fn(Endpoint) -> std::io::Result<Handle>) -> Result<Self> {
        let pair = Pair::new(config)?;
        Ok(Self {
            client: share(pair.client)?,
            server: share(pair.server)?,
            to_server: pair.to_server,
            to_client: pair.to_client,
        })
    }
}

fn poll_once<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(Waker::noop()))
}

/// Gives whatever waits time to stop polling and go to sleep.
const DOZE: Duration = Duration::from_millis(20);

#[track_caller]
fn eventually(mut holds: impl FnMut() -> bool) {
    let deadline = soon();
    while !holds() {
        assert!(Instant::now() < deadline, "it never came to hold");
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// Fails instead of hanging. Unlike a plain timeout, it does not hide a lost wake-up by polling
/// once more at the deadline.
async fn guarded<T>(future: impl Future<Output = T>) -> T {
    tokio::select! {
        biased;
        () = tokio::time::sleep_until(soon().into()) => panic!("a future was never woken"),
        output = future => output,
    }
}
