//! Millions of 8-byte messages a second, in acknowledged windows, from rank 0's one owner or from
//! threads that share a handle there. Rank 1 is always one owner.

use std::time::Instant;

use anyhow::Result;
use tensorway::{Endpoint, Handle, Pattern, Peer, Request};
use tensorway_benchmarks::{Pair, check, stamp};

use crate::{Round, connect};

const WINDOW: usize = 64;
const WINDOWS: usize = 16_000;
const ACKNOWLEDGEMENT: &[u8] = &[];

#[derive(Clone, Copy)]
pub enum Calls {
    /// Each message is posted and collected through the handle.
    Single,
    /// Each window is posted and collected under one guard.
    Batched,
}

struct Window {
    buffers: Vec<Vec<u8>>,
    requests: Vec<Request<Vec<u8>>>,
}

impl Window {
    fn new() -> Self {
        Self {
            buffers: vec![vec![0; 8]; WINDOW],
            requests: Vec::with_capacity(WINDOW),
        }
    }

    fn send(&mut self, endpoint: &mut Endpoint, route: (Peer, u64)) -> Result<()> {
        for (index, mut buffer) in self.buffers.drain(..).enumerate() {
            stamp(&mut buffer, index);
            self.requests.push(endpoint.post_send(route, buffer)?);
        }
        for mut request in self.requests.drain(..) {
            self.buffers
                .push(endpoint.wait(&mut request)?.into_result()?.0);
        }
        Ok(())
    }
}

/// Takes the windows of any number of senders, each of which has a tag of its own.
fn sink(mut endpoint: Endpoint, peer: Peer) -> Round {
    let Window {
        mut buffers,
        mut requests,
    } = Window::new();
    Box::new(move |_| {
        let mut counts = [0; 2];
        for _ in 0..WINDOWS {
            for buffer in buffers.drain(..) {
                requests.push(endpoint.post_receive(Pattern::from(peer), buffer)?);
            }
            for mut request in requests.drain(..) {
                let (buffer, status) = endpoint.wait(&mut request)?.into_result()?;
                let count = &mut counts[status.tag as usize];
                check(&buffer, *count);
                buffers.push(buffer);
                *count = (*count + 1) % WINDOW;
                if *count == 0 {
                    endpoint.send((peer, status.tag), ACKNOWLEDGEMENT)?;
                }
            }
        }
        Ok(0.0)
    })
}

fn rate(start: Instant) -> f64 {
    (WINDOWS * WINDOW) as f64 / start.elapsed().as_secs_f64() / 1e6
}

pub fn owner(pair: &mut Pair) -> Result<Round> {
    let (mut endpoint, peer) = connect(pair)?;
    if !pair.is_sender {
        return Ok(sink(endpoint, peer));
    }
    Ok(Box::new(move |_| {
        let (mut window, start) = (Window::new(), Instant::now());
        for _ in 0..WINDOWS {
            window.send(&mut endpoint, (peer, 0))?;
            endpoint.receive::<u8>((peer, 0), &mut [])?;
        }
        Ok(rate(start))
    }))
}

pub fn shared(pair: &mut Pair, threads: usize, calls: Calls) -> Result<Round> {
    let (endpoint, peer) = connect(pair)?;
    if !pair.is_sender {
        return Ok(sink(endpoint, peer));
    }
    let handle = Handle::new(endpoint)?;
    Ok(Box::new(move |_| {
        let (handle, start) = (&handle, Instant::now());
        std::thread::scope(|scope| {
            let spawn =
                |tag| scope.spawn(move || send(handle, (peer, tag), WINDOWS / threads, calls));
            let senders: Vec<_> = (0..threads as u64).map(spawn).collect();
            senders
                .into_iter()
                .try_for_each(|it| it.join().expect("a sender panicked"))
        })?;
        Ok(rate(start))
    }))
}

fn send(handle: &Handle, route: (Peer, u64), windows: usize, calls: Calls) -> Result<()> {
    let (mut window, mut transfers) = (Window::new(), Vec::with_capacity(WINDOW));
    for _ in 0..windows {
        match calls {
            Calls::Batched => window.send(&mut handle.lock(), route)?,
            Calls::Single => {
                for (index, mut buffer) in window.buffers.drain(..).enumerate() {
                    stamp(&mut buffer, index);
                    transfers.push(handle.send(route, buffer)?);
                }
                for mut transfer in transfers.drain(..) {
                    window.buffers.push(transfer.wait()?.into_result()?.0);
                }
            }
        }
        handle.receive(route, Vec::<u8>::new())?.wait()?.result()?;
    }
    Ok(())
}
