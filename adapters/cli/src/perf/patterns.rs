//! The two traffic patterns, and their timing.
//!
//! Rank 0 leads: it holds the clock, and tells rank 1 how many rounds each batch has.

use std::time::{Duration, Instant};

use anyhow::Result;
use hdrhistogram::Histogram;
use tensorway::Method;

use super::exchange::{Exchange, Payload};

/// A batch grows until it takes this long, so that announcing it costs nothing that shows.
const BATCH_TIME: Duration = Duration::from_millis(2);
/// The part of a pattern's time that goes to warming up.
const WARM_UP_SHARE: f64 = 0.1;

pub struct Measurement {
    pub round_trips_ns: Histogram<u64>,
    pub messages_per_second: f64,
    pub window: usize,
    pub method: Method,
}

#[derive(Clone, Copy)]
enum Pattern {
    /// One message each way.
    PingPong,
    /// A window of messages one way, and then an acknowledgement.
    Stream,
}

/// Runs both patterns for about `budget` in all. Only the leader gets a measurement.
pub fn measure<M: Payload>(
    mut exchange: Exchange<M>,
    budget: Duration,
) -> Result<Option<Measurement>> {
    let mut round_trips_ns = Histogram::new(3)?;
    run(&mut exchange, Pattern::PingPong, budget / 2, |time| {
        Ok(round_trips_ns.record(time.as_nanos().try_into()?)?)
    })?;
    let (mut windows, mut streaming) = (0, Duration::ZERO);
    let method = run(&mut exchange, Pattern::Stream, budget / 2, |time| {
        windows += 1;
        streaming += time;
        Ok(())
    })?;
    Ok(exchange.is_leader().then(|| Measurement {
        round_trips_ns,
        messages_per_second: (windows * exchange.window) as f64 / streaming.as_secs_f64(),
        window: exchange.window,
        method,
    }))
}

/// Times a pattern between two rounds that check every byte, and says which method it took.
fn run<M: Payload>(
    exchange: &mut Exchange<M>,
    pattern: Pattern,
    budget: Duration,
    record: impl FnMut(Duration) -> Result<()>,
) -> Result<Method> {
    checked_round(exchange, pattern)?;
    if exchange.is_leader() {
        lead(exchange, pattern, budget.mul_f64(WARM_UP_SHARE), |_| Ok(()))?;
        lead(
            exchange,
            pattern,
            budget.mul_f64(1.0 - WARM_UP_SHARE),
            record,
        )?;
        exchange.tell(0)?;
    } else {
        while let rounds @ 1.. = exchange.hear()? {
            (0..rounds).try_for_each(|_| round(exchange, pattern))?;
        }
    }
    let method = exchange.method;
    checked_round(exchange, pattern)?;
    Ok(method)
}

/// Runs at least one round, however small the budget.
fn lead<M: Payload>(
    exchange: &mut Exchange<M>,
    pattern: Pattern,
    budget: Duration,
    mut record: impl FnMut(Duration) -> Result<()>,
) -> Result<()> {
    let end = Instant::now() + budget;
    let mut rounds = 1;
    loop {
        exchange.tell(rounds)?;
        let start = Instant::now();
        let mut last = start;
        for _ in 0..rounds {
            round(exchange, pattern)?;
            let now = Instant::now();
            record(now - last)?;
            last = now;
        }
        if last >= end {
            return Ok(());
        }
        if last - start < BATCH_TIME {
            rounds *= 2;
        }
    }
}

fn checked_round<M: Payload>(exchange: &mut Exchange<M>, pattern: Pattern) -> Result<()> {
    exchange.checks_every_byte = true;
    let result = round(exchange, pattern);
    exchange.checks_every_byte = false;
    result
}

fn round<M: Payload>(exchange: &mut Exchange<M>, pattern: Pattern) -> Result<()> {
    match (pattern, exchange.is_leader()) {
        (Pattern::PingPong, true) => exchange.send(1).and_then(|()| exchange.receive(1)),
        (Pattern::PingPong, false) => exchange.receive(1).and_then(|()| exchange.send(1)),
        (Pattern::Stream, true) => exchange
            .send(exchange.window)
            .and_then(|()| exchange.hear().map(drop)),
        (Pattern::Stream, false) => exchange
            .receive(exchange.window)
            .and_then(|()| exchange.tell(0)),
    }
}
