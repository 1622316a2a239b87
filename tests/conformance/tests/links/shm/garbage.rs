//! Rule F3: a faulty process overwrites its own mapping of the rings, in the middle of traffic.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result};
use fastrand::Rng;
use tensorway::{Cause, Event, MemoryKind, Peer, Request, Scattered};

use crate::harness::{Held, KINDS, Outcome, Rank, Role, scenarios, soon};

scenarios! {
    2 => garbage_in_the_rings_costs_at_most_the_connection,
}

/// Each part of a connection's memory starts at a multiple of this.
const PART: u64 = 64 << 10;
const MARGIN: usize = 4096;
const UNTOUCHED: u8 = 0xa5;

/// The addresses of this process's connections.
fn mappings() -> Result<BTreeSet<(u64, u64)>> {
    let range = |line: &str| {
        let (start, end) = line.split(' ').next()?.split_once('-')?;
        let number = |text| u64::from_str_radix(text, 16).ok();
        number(start).zip(number(end))
    };
    let maps = std::fs::read_to_string("/proc/self/maps")?;
    let pairs = maps
        .lines()
        .filter(|it| it.contains("memfd:tensorway-pair"));
    Ok(pairs.filter_map(range).collect())
}

fn scribble(memory: &File, (start, end): (u64, u64), random: &mut Rng) -> Outcome {
    let mut words = [0; 8192];
    for part in (start..end).step_by(PART as usize) {
        memory.read_exact_at(&mut words, part)?;
        // Changes to the words in use get further than noise, which the first check stops.
        let used = (0..words.len())
            .step_by(8)
            .filter(|&at| words[at..at + 8] != [0; 8]);
        let Some(at) = random.choice(used.collect::<Vec<_>>()) else {
            continue;
        };
        match random.u32(..16) {
            0 => random.fill(&mut words[at..]),
            1..4 => random.fill(&mut words[at..at + 8]),
            4..10 => words[at + random.usize(..8)] ^= 1 << random.u32(..8),
            _ => continue,
        }
        let length = if random.u32(..4) == 0 {
            words.len() - at
        } else {
            8
        };
        memory.write_all_at(&words[at..at + length], part + at as u64)?;
    }
    Ok(())
}

type Posted = Vec<(MemoryKind, Request<Scattered<Held>>)>;

/// Posts sends and receives of every path, each between two margins.
fn post_traffic(rank: &mut Rank, peer: Peer) -> Result<Posted> {
    let mut requests = Vec::new();
    for (tag, length) in (0..).zip([8, 100, 70_000, 20_000, 300_000, 700_000, 70_000, 200_000]) {
        let buffer = |kind| {
            let memory = Held::new(kind, vec![UNTOUCHED; length + 2 * MARGIN]);
            let mut buffer = Scattered::strided(memory, MARGIN, &[length], &[1]).unwrap();
            buffer.elements_mut(0)[MARGIN..][..length].fill(0);
            buffer
        };
        let (from, to) = (KINDS[tag as usize % 2], KINDS[tag as usize / 2 % 2]);
        let send = rank.post_send((peer, tag), buffer(from));
        let receive = rank.post_receive((peer, tag), buffer(to));
        // The connection may be over already.
        requests.extend(send.ok().map(|it| (from, it)));
        requests.extend(receive.ok().map(|it| (to, it)));
    }
    Ok(requests)
}

fn garbage_in_the_rings_costs_at_most_the_connection(role: Role) -> Outcome {
    let mut rank = role.join()?;
    let (address, job) = (role.member.address_of(0), mappings()?);
    let memory = File::options()
        .read(true)
        .write(true)
        .open("/proc/self/mem")?;
    if rank.is_first() {
        rank.listen(&address)?;
    }
    let mut violations = 0;
    for seed in 0..150 {
        let mut random = Rng::with_seed(seed);
        let peer = if rank.is_last() {
            rank.connect(&address)?
        } else {
            let event = rank.wait_event(soon())?;
            let Event::Joined(peer) = event else {
                panic!("{event:?}")
            };
            peer
        };
        rank.barrier()?;
        // Rank 0 reads nothing of this connection until the first garbage is there.
        let requests = post_traffic(&mut rank, peer)?;
        if rank.is_last() {
            rank.await_frozen(0)?;
            let rings = *mappings()?.difference(&job).next().context("no rings")?;
            for step in 0..random.u32(1..12) {
                if rank.paths(peer).is_ok() && random.bool() {
                    scribble(&memory, rings, &mut random)?;
                }
                if step == 0 {
                    rank.thaw(0)?;
                }
                std::thread::sleep(std::time::Duration::from_micros(100));
                rank.poll();
            }
            rank.disconnect(peer)?;
        } else {
            rank.freeze()?;
        }
        loop {
            if let Event::Lost(lost, cause) = rank.wait_event(soon())? {
                assert_eq!(lost, peer);
                violations += u32::from(matches!(cause, Cause::Protocol(_)));
                break;
            }
        }
        rank.disconnect(peer)?;
        for (kind, request) in requests {
            let buffer = rank.finish(request)?.buffer;
            let bytes = &buffer.allocations()[0];
            let mut margins = bytes[..MARGIN].iter().chain(&bytes[bytes.len() - MARGIN..]);
            // A peer may write anywhere in mappable memory.
            let is_intact = margins.all(|&byte| byte == UNTOUCHED);
            assert!(is_intact || kind == MemoryKind::Mappable, "seed {seed}");
        }
        rank.barrier()?;
    }
    assert!(violations > 0 || rank.is_last(), "no garbage was ever read");
    assert_eq!(mappings()?.difference(&job).next(), None);
    Ok(())
}
