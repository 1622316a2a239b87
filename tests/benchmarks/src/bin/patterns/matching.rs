//! Many messages and receives that meet out of order. Each gives nanoseconds a message.

use std::time::Instant;

use anyhow::Result;
use tensorway::{Outgoing, Pattern, Request};
use tensorway_benchmarks::Pair;

use crate::Round;

/// What the receives leave open. With any tag, each message has a context of its own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Wildcard {
    None,
    Source,
    Tag,
}

struct Batch {
    wildcard: Wildcard,
    buffers: Vec<Box<[u64]>>,
    requests: Vec<(usize, Request<Box<[u64]>>)>,
}

impl Batch {
    fn new(depth: usize, wildcard: Wildcard) -> Self {
        Self {
            wildcard,
            buffers: vec![Box::new([0]); depth],
            requests: Vec::with_capacity(depth),
        }
    }

    /// Posts this rank's side of every message. `depth` is a power of two.
    fn post(&mut self, pair: &mut Pair, is_shuffled: bool) -> Result<()> {
        let depth = self.buffers.len();
        for (index, mut buffer) in self.buffers.drain(..).enumerate() {
            let key = if is_shuffled {
                (index * 2_654_435_761 + 12_345) & (depth - 1)
            } else {
                index
            };
            let context = if self.wildcard == Wildcard::Tag {
                key as u32 + 1
            } else {
                0
            };
            let request = if pair.is_sender {
                buffer[0] = key as u64;
                pair.endpoint.post_send(
                    Outgoing::new(pair.peer, key as u64).context(context),
                    buffer,
                )?
            } else {
                buffer[0] = u64::MAX;
                let source = (self.wildcard != Wildcard::Source).then_some(pair.peer);
                let tag = (self.wildcard != Wildcard::Tag).then_some(key as u64);
                pair.endpoint.post_receive(
                    Pattern {
                        context,
                        source,
                        tag,
                    },
                    buffer,
                )?
            };
            self.requests.push((key, request));
        }
        Ok(())
    }

    fn finish(&mut self, pair: &mut Pair, start: Instant) -> Result<f64> {
        for (key, mut request) in self.requests.drain(..) {
            let (buffer, _) = pair.endpoint.wait(&mut request)?.into_result()?;
            assert_eq!(buffer[0], key as u64, "wrong payload");
            self.buffers.push(buffer);
        }
        pair.acknowledge()?;
        Ok(start.elapsed().as_secs_f64() / self.buffers.len() as f64 * 1e9)
    }
}

/// The receives are posted first, and the messages come in another order.
pub fn posted(depth: usize, wildcard: Wildcard) -> Result<Round> {
    let mut batch = Batch::new(depth, wildcard);
    Ok(Box::new(move |pair| {
        let start = Instant::now();
        if !pair.is_sender {
            batch.post(pair, false)?;
        }
        pair.acknowledge()?;
        if pair.is_sender {
            batch.post(pair, true)?;
        }
        batch.finish(pair, start)
    }))
}

/// The messages are sent first, and the receives come in another order.
pub fn unexpected(depth: usize, wildcard: Wildcard) -> Result<Round> {
    let mut batch = Batch::new(depth, wildcard);
    Ok(Box::new(move |pair| {
        let start = Instant::now();
        if pair.is_sender {
            batch.post(pair, false)?;
        }
        pair.signal(pair.is_sender)?;
        if !pair.is_sender {
            batch.post(pair, true)?;
        }
        batch.finish(pair, start)
    }))
}
