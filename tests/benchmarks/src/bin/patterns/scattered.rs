//! Messages whose bytes are not in one place. Each gives gigabytes a second.

use std::ops::DerefMut;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use tensorway::{Memory, Scattered};
use tensorway_benchmarks::{Pair, check, stamp};

use crate::Round;

fn exchange<M: Memory>(pair: &mut Pair, layout: Scattered<M>) -> Result<Scattered<M>> {
    let posted = if pair.is_sender {
        pair.endpoint.post_send((pair.peer, 1), layout)
    } else {
        pair.endpoint.post_receive((pair.peer, 1), layout)
    };
    Ok(pair
        .endpoint
        .wait(&mut posted.map_err(|refused| anyhow!(refused.reason))?)?
        .into_result()?
        .0)
}

/// `count` pages of a pool four times as large, chosen and described afresh for each message.
pub fn paged<M: Memory + DerefMut<Target = [u8]>>(
    allocate: fn(usize) -> Result<M>,
    bytes: usize,
    count: usize,
) -> Result<Round> {
    const MESSAGES: usize = 8;
    let mut pool = Some(allocate(4 * count * bytes)?);
    let mut order: Vec<u64> = (0..4 * count as u64).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut order);
    let mut first = 0;
    Ok(Box::new(move |pair| {
        let (mut memory, start) = (pool.take().context("a round failed")?, Instant::now());
        for message in 0..MESSAGES {
            let pages = &order[message + 7 * usize::from(pair.is_sender)..][..count];
            // Every page's stamp would cost a large pool as much in cache misses as the transfer.
            first += count;
            let stamped = || pages.iter().zip(first..).step_by(count.div_ceil(2048));
            for (&page, value) in stamped().filter(|_| pair.is_sender) {
                stamp(&mut memory[page as usize * bytes..][..bytes], value);
            }
            let layout = Scattered::pages(vec![memory], bytes, pages, 0..bytes)
                .map_err(|error| anyhow!(error.reason))?;
            memory = exchange(pair, layout)?.into_allocations().remove(0);
            for (&page, value) in stamped().filter(|_| !pair.is_sender) {
                check(&memory[page as usize * bytes..][..bytes], value);
            }
        }
        pair.acknowledge()?;
        pool = Some(memory);
        Ok((MESSAGES * count * bytes) as f64 / start.elapsed().as_secs_f64() / 1e9)
    }))
}

/// A column slice of a matrix: `rows` runs of `bytes`, four times that apart.
pub fn strided(bytes: usize, rows: usize) -> Result<Round> {
    const MESSAGES: usize = 32;
    let matrix = vec![1_u8; 4 * rows * bytes];
    let mut kept = Some(Scattered::strided(
        matrix,
        0,
        &[rows, bytes],
        &[4 * bytes as isize, 1],
    )?);
    Ok(Box::new(move |pair| {
        let (mut slice, start) = (kept.take().context("a round failed")?, Instant::now());
        let last = (rows - 1) * 4 * bytes..(rows - 1) * 4 * bytes + bytes;
        for message in 0..MESSAGES {
            if pair.is_sender {
                stamp(&mut slice.elements_mut(0)[last.clone()], message);
            }
            slice = exchange(pair, slice)?;
            check(&slice.allocations()[0][last.clone()], message);
        }
        pair.acknowledge()?;
        kept = Some(slice);
        Ok((MESSAGES * rows * bytes) as f64 / start.elapsed().as_secs_f64() / 1e9)
    }))
}
