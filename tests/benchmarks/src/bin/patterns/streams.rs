//! Round trips, and windows of messages in order.

use std::ops::DerefMut;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use tensorway::Memory;
use tensorway_benchmarks::{CONTROL, Pair, check, stamp};

use crate::{MIB, Round};

const WINDOW: usize = 64;
const WINDOW_BYTES_MAX: usize = 256 * MIB;

/// Half a round trip, in nanoseconds.
pub fn latency(bytes: usize, count: usize) -> Result<Round> {
    let (mut outgoing, mut incoming) = (vec![1; bytes], vec![1; bytes]);
    Ok(Box::new(move |pair| {
        let (route, start) = ((pair.peer, 1), Instant::now());
        for index in 0..count {
            stamp(&mut outgoing, index);
            if pair.is_sender {
                pair.endpoint.send(route, &outgoing)?;
            }
            pair.endpoint.receive(route, &mut incoming)?;
            check(&incoming, index);
            if !pair.is_sender {
                pair.endpoint.send(route, &outgoing)?;
            }
        }
        Ok(start.elapsed().as_secs_f64() / count as f64 / 2.0 * 1e9)
    }))
}

/// [`latency`], once the two ranks also have a TCP connection, which stays idle.
pub fn latency_beside_tcp(bytes: usize, count: usize) -> Result<Round> {
    let (mut round, mut is_connected) = (latency(bytes, count)?, false);
    Ok(Box::new(move |pair| {
        if !std::mem::replace(&mut is_connected, true) {
            connect_over_tcp(pair)?;
        }
        round(pair)
    }))
}

fn connect_over_tcp(pair: &mut Pair) -> Result<()> {
    let control = (pair.peer, CONTROL);
    if pair.is_sender {
        pair.endpoint.listen(&"tcp:127.0.0.1:0".parse()?)?;
        let address = pair
            .endpoint
            .listening()
            .last()
            .context("no address")?
            .to_string();
        pair.endpoint.send(control, address.as_bytes())?;
    } else {
        let mut address = [0; 64];
        let length = pair.endpoint.receive(control, &mut address)?.length as usize;
        pair.endpoint
            .connect(&str::from_utf8(&address[..length])?.parse()?)?;
    }
    pair.acknowledge()
}

/// Millions of messages a second.
pub fn rate<M: Memory + DerefMut<Target = [u8]>>(
    allocate: fn(usize) -> Result<M>,
    bytes: usize,
    count: usize,
) -> Result<Round> {
    stream(allocate, bytes, count, 1e-6)
}

/// Gigabytes a second.
pub fn bandwidth<M: Memory + DerefMut<Target = [u8]>>(
    allocate: fn(usize) -> Result<M>,
    bytes: usize,
    count: usize,
) -> Result<Round> {
    stream(allocate, bytes, count, bytes as f64 * 1e-9)
}

/// `count` acknowledged windows, each message in a buffer of its own.
fn stream<M: Memory + DerefMut<Target = [u8]>>(
    allocate: fn(usize) -> Result<M>,
    bytes: usize,
    count: usize,
    scale: f64,
) -> Result<Round> {
    let window = WINDOW.min(WINDOW_BYTES_MAX / bytes);
    let mut buffers = (0..window)
        .map(|_| allocate(bytes))
        .collect::<Result<Vec<M>>>()?;
    let mut requests = Vec::with_capacity(window);
    Ok(Box::new(move |pair| {
        let (route, start) = ((pair.peer, 1), Instant::now());
        for first in (0..count).map(|index| index * window) {
            for (mut buffer, value) in buffers.drain(..).zip(first..) {
                let posted = if pair.is_sender {
                    stamp(&mut buffer, value);
                    pair.endpoint.post_send(route, buffer)
                } else {
                    pair.endpoint.post_receive(route, buffer)
                };
                requests.push(posted.map_err(|refused| anyhow!(refused.reason))?);
            }
            for (mut request, value) in requests.drain(..).zip(first..) {
                let (buffer, _) = pair.endpoint.wait(&mut request)?.into_result()?;
                check(&buffer, value);
                buffers.push(buffer);
            }
            pair.acknowledge()?;
        }
        Ok((count * window) as f64 / start.elapsed().as_secs_f64() * scale)
    }))
}
