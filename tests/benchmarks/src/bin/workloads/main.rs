//! The workloads of `workloads.txt`, through one of the Rust interfaces.
//!
//! `tensorway run -n 2 --bind core -- workloads posted|blocking|futures|threads|flow [name-prefix]`

mod interfaces;

use std::time::Instant;

use anyhow::{Context, Result, bail};
use tensorway::Scattered;
use tensorway_benchmarks::{Pair, check, connect, stamp};

use interfaces::{Interface, Side};

/// Only so many pages apart are stamped, because each is a cache miss.
const STAMPS_APART: usize = 997;

fn time(pair: &mut Pair, interface: &mut Interface, line: &str) -> Result<()> {
    let words = Vec::from_iter(line.split_whitespace());
    let [name, rounds, window, kind, sizes @ ..] = &words[..] else {
        bail!("{line:?} is no workload");
    };
    let (rounds, window): (usize, usize) = (rounds.parse()?, window.parse()?);
    let sizes = sizes
        .iter()
        .map(|it| it.parse())
        .collect::<Result<Vec<usize>, _>>()?;
    let (is_sender, mut round) = (pair.is_sender, 0);
    let mut report = |pass: &mut dyn FnMut(usize) -> Result<()>| {
        pair.report(name, "us", |_| {
            let start = Instant::now();
            (round..round + rounds).try_for_each(&mut *pass)?;
            round += rounds;
            Ok(start.elapsed().as_secs_f64() * 1e6 / rounds as f64)
        })
    };
    if *kind == "tensors" {
        let groups = sizes.as_chunks().0.iter();
        let tensors = groups.flat_map(|&[count, bytes]| vec![vec![1; bytes]; count]);
        let mut tensors = Vec::from_iter(tensors);
        return report(&mut |round| interface.move_tensors(&mut tensors, window, round));
    } else if !interface.takes_pages() {
        return Ok(());
    }
    let (count, bytes) = (sizes[0], sizes[1]);
    let apart = if is_sender { 104_729 } else { 7919 };
    let pages = Vec::from_iter((0..count).map(|at| (at * apart % count) as u64));
    let stamped = || {
        pages
            .iter()
            .map(|&it| it as usize * bytes)
            .enumerate()
            .step_by(STAMPS_APART)
    };
    let mut pool = vec![vec![1_u8; count * bytes]];
    report(&mut |round| {
        for (at, start) in stamped().filter(|_| is_sender) {
            stamp(&mut pool[0][start..][..bytes], round + at);
        }
        let layout = Scattered::pages(std::mem::take(&mut pool), bytes, &pages, 0..bytes)?;
        pool = interface.move_pages(layout)?.into_allocations();
        for (at, start) in stamped().filter(|_| !is_sender) {
            check(&pool[0][start..][..bytes], round + at);
        }
        Ok(())
    })
}

fn main() -> Result<()> {
    let Some(mut pair) = Pair::join()? else {
        return Ok(());
    };
    let (name, prefix) = (std::env::args().nth(1), std::env::args().nth(2));
    let ((endpoint, peer), is_sender) = (connect(&mut pair)?, pair.is_sender);
    let name = name.context("name an interface")?;
    let mut interface = Interface::new(&name, endpoint, Side { peer, is_sender })?;
    for line in include_str!("../../../workloads.txt").lines() {
        if line.starts_with(prefix.as_deref().unwrap_or("work")) {
            time(&mut pair, &mut interface, line)?;
        }
    }
    pair.acknowledge()?;
    Ok(pair.endpoint.close()?)
}
