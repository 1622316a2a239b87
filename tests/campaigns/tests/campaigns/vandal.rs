//! A peer that writes over the memory that it shares, while both ends use it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use fastrand::Rng;
use rustix::mm::{MremapFlags, mremap};
use tensorway::Peer;

use crate::holdings::ranges_of;
use crate::process::Outcome;
use crate::traffic::{Node, Trust};

/// The lanes and the control words are within this many words of the start.
const FRONT_WORDS: usize = 3000;
const PAGE_WORDS: usize = 512;

/// A second mapping of the one connection's memory, which outlives the connection.
fn rings() -> Result<&'static [AtomicU64]> {
    let range = ranges_of("memfd:tensorway-pair")?.pop();
    let (start, bytes) = range
        .map(|it| (it.start, it.len()))
        .context("there are no rings")?;
    // SAFETY: with an old size of zero, the old mapping stays. The new one is never unmapped, its
    // file cannot shrink, and atomics may change at any time.
    unsafe {
        let start = std::ptr::without_provenance_mut(start);
        let alias = mremap(start, 0, bytes, MremapFlags::MAYMOVE)?;
        Ok(std::slice::from_raw_parts(alias.cast(), bytes / 8))
    }
}

/// Small changes to words in use get further than noise, which the first check stops.
fn strike(rings: &[AtomicU64], random: &mut Rng) {
    let window = match random.u8(..3) {
        0 => &rings[random.usize(..rings.len() - PAGE_WORDS)..][..PAGE_WORDS],
        _ => &rings[..FRONT_WORDS],
    };
    let used = Vec::from_iter(window.iter().filter(|it| it.load(Relaxed) != 0));
    let Some((word, other)) = random.choice(&used).zip(random.choice(&used)) else {
        return;
    };
    match random.u8(..200) {
        0 => {
            let rest = rings[random.usize(..rings.len())..].iter();
            rest.for_each(|it| it.store(random.u64(..), Relaxed));
        }
        1..4 => (window.iter()).for_each(|it| it.store(random.u64(..), Relaxed)),
        4..30 => word.store(random.u64(..) >> random.u32(..64), Relaxed),
        30..60 => word.store(other.load(Relaxed), Relaxed),
        60..100 => _ = word.fetch_add(random.i64(-2..3) as u64, Relaxed),
        _ => _ = word.fetch_xor(1 << random.u32(..64), Relaxed),
    }
}

/// Its own engine reads the garbage too, and must bear it as the survivor's does.
pub fn scribble(node: &mut Node, peer: Peer) -> Outcome {
    let (rings, mut random) = (rings()?, node.random.fork());
    node.trust = Trust::None;
    let scribbler = std::thread::spawn(move || {
        let most = 1 << random.u32(..5);
        for _ in 0..random.u32(5..60) {
            std::thread::sleep(Duration::from_micros(random.u64(..300)));
            (0..random.u32(1..=most)).for_each(|_| strike(rings, &mut random));
        }
    });
    while !scribbler.is_finished() && node.endpoint.paths(peer).is_ok() {
        node.step(Duration::from_millis(1))?;
    }
    scribbler
        .join()
        .or(Err(anyhow!("the scribbler has panicked")))
}
