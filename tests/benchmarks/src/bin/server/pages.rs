//! Large requests: what posting one costs, and how soon one arrives from a sender that computes.

use std::fmt::Debug;
use std::ops::DerefMut;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tensorway::{Handle, Memory, Pool};
use tensorway_benchmarks::{CONTROL, Pair, check, stamp};

use crate::{Round, connect};

const BYTES: usize = 64 << 20;
/// A transfer that needs a busy sender's polling takes longer than this.
const COMPUTATION: Duration = Duration::from_millis(150);

/// The nanoseconds that the slower rank takes to post a lease of 4 KiB pages. Each post follows a
/// whole transfer, so that a large one finds the caches cold.
pub fn post_lease(layers: usize, pages: usize) -> Result<Round> {
    const POSTS: usize = 9;
    let pool = Pool::<u8>::new(layers, pages, 4096)?;
    Ok(Box::new(move |pair| {
        let (route, mut total) = ((pair.peer, 1), Duration::ZERO);
        for index in 0..POSTS {
            let mut lease = pool.lease(pages)?;
            stamp(
                lease.page_mut(layers - 1, 0),
                index * usize::from(pair.is_sender),
            );
            let start = Instant::now();
            let mut request = if pair.is_sender {
                pair.endpoint.post_send(route, lease)?
            } else {
                pair.endpoint.post_receive(route, lease)?
            };
            total += start.elapsed();
            let (lease, _) = pair.endpoint.wait(&mut request)?.into_result()?;
            check(lease.page(layers - 1, 0), index);
        }
        larger(pair, total.as_secs_f64() / POSTS as f64 * 1e9)
    }))
}

/// What a sender does once it has posted.
#[derive(Clone, Copy, PartialEq)]
pub enum Sender {
    Polls,
    Computes,
    ComputesBesideThread,
}

/// Milliseconds until the receiver has 64 MiB.
pub fn transfer<M: Memory + Debug + Sync + DerefMut<Target = [u8]>>(
    pair: &mut Pair,
    allocate: fn(usize) -> Result<M>,
    sender: Sender,
) -> Result<Round> {
    let (endpoint, peer) = connect(pair)?;
    let handle = if pair.is_sender && sender == Sender::ComputesBesideThread {
        Handle::with_progress_thread(endpoint)?
    } else {
        Handle::new(endpoint)?
    };
    let (mut spare, mut round) = (Some(allocate(BYTES)?), 0);
    Ok(Box::new(move |pair| {
        let (mut buffer, start) = (spare.take().context("a round failed")?, Instant::now());
        round += 1;
        let mut request = if pair.is_sender {
            stamp(&mut buffer, round);
            let request = handle.lock().post_send((peer, 1), buffer)?;
            while sender != Sender::Polls && start.elapsed() < COMPUTATION {}
            request
        } else {
            handle.lock().post_receive((peer, 1), buffer)?
        };
        let (buffer, _) = handle.lock().wait(&mut request)?.into_result()?;
        let elapsed = start.elapsed().as_secs_f64() * 1e3;
        check(spare.insert(buffer), round);
        larger(pair, if pair.is_sender { 0.0 } else { elapsed })
    }))
}

/// The larger of the two ranks' values.
fn larger(pair: &mut Pair, mine: f64) -> Result<f64> {
    let mut theirs = [0.0];
    pair.endpoint.send((pair.peer, CONTROL), &[mine])?;
    pair.endpoint.receive((pair.peer, CONTROL), &mut theirs)?;
    Ok(mine.max(theirs[0]))
}
