//! Nanoseconds for a whole round trip of 8 bytes between two spawned tokio tasks.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::{Duration, Instant};

use anyhow::Result;
use tensorway::{Address, Handle, Peer};
use tensorway_benchmarks::{Pair, check, stamp};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::Builder;

use crate::{Round, broadcast, connect};

pub enum Flavor {
    Single,
    Multi,
}

#[derive(Clone, Copy)]
pub enum Pace {
    Busy,
    /// Both processes have gone to sleep before each trip.
    Idle,
}

/// One side's way of exchanging a payload.
trait Line: Send + 'static {
    fn send(&mut self, payload: Vec<u8>) -> impl Future<Output = Result<Vec<u8>>> + Send;
    fn receive(&mut self, payload: Vec<u8>) -> impl Future<Output = Result<Vec<u8>>> + Send;
}

impl Line for tokio::net::UnixStream {
    async fn send(&mut self, payload: Vec<u8>) -> Result<Vec<u8>> {
        self.write_all(&payload).await?;
        Ok(payload)
    }

    async fn receive(&mut self, mut payload: Vec<u8>) -> Result<Vec<u8>> {
        self.read_exact(&mut payload).await?;
        Ok(payload)
    }
}

impl Line for (Handle, Peer) {
    async fn send(&mut self, payload: Vec<u8>) -> Result<Vec<u8>> {
        Ok(self.0.send((self.1, 1), payload)?.await?.into_result()?.0)
    }

    async fn receive(&mut self, payload: Vec<u8>) -> Result<Vec<u8>> {
        Ok(self
            .0
            .receive((self.1, 1), payload)?
            .await?
            .into_result()?
            .0)
    }
}

pub fn socket(pair: &mut Pair, flavor: Flavor, pace: Pace) -> Result<Round> {
    let name = Address::random().to_string();
    let listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
    let address = SocketAddr::from_abstract_name(broadcast(pair, name)?)?;
    let stream = if pair.is_sender {
        listener.accept()?.0
    } else {
        UnixStream::connect_addr(&address)?
    };
    stream.set_nonblocking(true)?;
    time_task(flavor, pace, move || {
        Ok(tokio::net::UnixStream::from_std(stream.try_clone()?)?)
    })
}

pub fn handle(pair: &mut Pair, flavor: Flavor, pace: Pace) -> Result<Round> {
    let (endpoint, peer) = connect(pair)?;
    let handle = Handle::new(endpoint)?;
    time_task(flavor, pace, move || Ok((handle.clone(), peer)))
}

fn time_task<L: Line>(
    flavor: Flavor,
    pace: Pace,
    open: impl Fn() -> Result<L> + 'static,
) -> Result<Round> {
    let runtime = match flavor {
        Flavor::Single => Builder::new_current_thread().enable_all().build()?,
        Flavor::Multi => Builder::new_multi_thread()
            .worker_threads(2)
            .enable_all()
            .build()?,
    };
    Ok(Box::new(move |pair| {
        let _context = runtime.enter();
        runtime.block_on(runtime.spawn(rally(open()?, pace, pair.is_sender)))?
    }))
}

async fn rally(mut line: impl Line, pace: Pace, is_sender: bool) -> Result<f64> {
    let (bursts, trips) = match pace {
        Pace::Busy => (1, 5000),
        Pace::Idle => (100, 1),
    };
    let (mut payload, mut total) = (vec![0; 8], Duration::ZERO);
    for burst in 0..bursts {
        if is_sender && burst > 0 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        let start = Instant::now();
        for index in burst * trips..(burst + 1) * trips {
            if is_sender {
                stamp(&mut payload, index);
                payload = line.send(payload).await?;
            }
            payload = line.receive(payload).await?;
            check(&payload, index);
            if !is_sender {
                payload = line.send(payload).await?;
            }
        }
        total += start.elapsed();
    }
    Ok(total.as_secs_f64() / (bursts * trips) as f64 * 1e9)
}
