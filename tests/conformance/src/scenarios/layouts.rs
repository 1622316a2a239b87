//! Scattered messages from the first rank to the last, which may be the same.

use std::ops::Range;

use fastrand::Rng;
use tensorway::{MemoryKind, Scattered};

use crate::harness::{Held, Link, Outcome, PAIRS, Role, assert_same, noise, scenarios};

scenarios! {
    2 => any_two_layouts_agree_with_a_naive_copy,
    2 => a_message_past_4_gib_arrives_on_every_path,
}

/// A layout, and the ranges of its allocations, laid end to end, that it should stand for.
struct Laid {
    buffer: Scattered<Held>,
    ranges: Vec<Range<usize>>,
}

impl Laid {
    /// One of five layouts of `rows * run` bytes, where `rows` is a multiple of 12.
    fn new(layout: usize, kind: MemoryKind, rows: usize, run: usize, random: &mut Rng) -> Self {
        let (pitch, seed) = (run + random.usize(..70), random.u64(..));
        let memory = |length| Held::noise(kind, seed, length);
        let row = |index: usize| 3 + index * pitch..3 + index * pitch + run;
        let (whole, step) = (3 + rows * pitch, pitch as isize);
        let (buffer, ranges) = match layout {
            0 => (
                Scattered::strided(memory(whole), 3, &[rows * run], &[1]),
                std::iter::once(3..3 + rows * run).collect(),
            ),
            1 => (
                Scattered::strided(
                    memory(whole),
                    row(rows - 1).start,
                    &[rows, run],
                    &[-step, 1],
                ),
                (0..rows).rev().map(row).collect(),
            ),
            2 => (
                Scattered::strided(memory(whole), 3, &[4, rows / 4, run], &[step, 4 * step, 1]),
                (0..4)
                    .flat_map(|it| (it..rows).step_by(4))
                    .map(row)
                    .collect(),
            ),
            3 => {
                let mut ranges = Vec::new();
                for Range { start, end } in (0..rows).map(row) {
                    let cut = random.usize(start..=end);
                    ranges.extend([start..cut, cut..end]);
                }
                random.shuffle(&mut ranges);
                (Scattered::runs(memory(whole), ranges.clone()), ranges)
            }
            _ => {
                let (count, slice) = (rows / 2, pitch - run..pitch);
                let mut pages: Vec<u64> = (0..count as u64).collect();
                random.shuffle(&mut pages);
                pages.truncate(rows / 3);
                let ends = (0..3).flat_map(|layer| {
                    pages
                        .iter()
                        .map(move |&page| (layer * count + page as usize + 1) * pitch)
                });
                let layers = (0..3).map(|layer| Held::noise(kind, seed ^ layer, count * pitch));
                (
                    Scattered::pages(layers.collect(), pitch, &pages, slice),
                    ends.map(|end| end - run..end).collect(),
                )
            }
        };
        let buffer = buffer.unwrap();
        Self { buffer, ranges }
    }
}

fn flatten(buffer: &Scattered<Held>) -> Vec<u8> {
    let parts: Vec<&[u8]> = buffer.allocations().iter().map(|it| &it[..]).collect();
    parts.concat()
}

fn any_two_layouts_agree_with_a_naive_copy(role: Role) -> Outcome {
    // Credit for all the small ones, since one that was held would go by another method.
    let mut rank = role.join_with(|config| {
        config.limits.peers = 2;
        config.limits.unexpected_bytes = 128 << 20;
    })?;
    let (other, mut random) = (rank.other(), Rng::with_seed(3));
    let all = (0..25).map(|it| (it / 5, it % 5));
    // The sender's rows and run; the receiver has twice the rows of half the length.
    let shapes = [(12, 2), (48, 1000), (1200, 62), (120, 4098)];
    let mut cases: Vec<_> = all.flat_map(|it| shapes.map(|shape| (it, shape))).collect();
    // Large enough for a copy to bypass the caches.
    cases.extend([((4, 4), (2100, 4096)), ((1, 3), (4500, 2002))]);
    for (turn, ((from, to), (rows, run))) in cases.into_iter().enumerate() {
        // A slow link takes the pairs in turn, so that each shape still meets each.
        let pairs = PAIRS.into_iter().cycle().skip(turn + turn / shapes.len());
        for kinds in pairs.take(role.link.scale(PAIRS.len())) {
            let source = Laid::new(from, kinds.0, rows, run, &mut random);
            let target = Laid::new(to, kinds.1, 2 * rows, run / 2, &mut random);
            let (bytes, mut expected) = (flatten(&source.buffer), flatten(&target.buffer));
            let parts: Vec<&[u8]> = source.ranges.into_iter().map(|it| &bytes[it]).collect();
            let message = parts.concat();
            let mut rest = &message[..];
            for range in target.ranges {
                let part = rest.split_off(..range.len()).unwrap();
                expected[range].copy_from_slice(part);
            }
            let send = rank
                .is_first()
                .then(|| rank.post_send((other, 0), source.buffer));
            if rank.is_last() {
                let receive = rank.post_receive(other, target.buffer)?;
                let (buffer, status) = rank.finish(receive)?.into_result()?;
                assert_same(&flatten(&buffer), &expected, (from, to, rows, run, kinds));
                assert_eq!(status.method, rank.promised(kinds, rows * run)?);
            }
            if let Some(send) = send {
                rank.finish(send?)?.result()?;
            }
        }
    }
    rank.close()
}

/// A message that repeats one block until past 4 GiB, and then ends with another. Only a position
/// of more than 32 bits finds the second.
pub struct Huge;

impl Huge {
    const BLOCK: usize = 300_000;

    /// On a slow link it is cut twice, and passes 4 GiB only in a full run.
    fn repeats(link: &Link) -> usize {
        link.scale(link.scale((1 << 32) / Self::BLOCK + 2))
    }

    fn lay_out(link: &Link, memory: Held) -> Scattered<Held> {
        let repeats = std::iter::repeat_n(0..Self::BLOCK, Self::repeats(link));
        let last = std::iter::once(Self::BLOCK..2 * Self::BLOCK);
        Scattered::runs(memory, repeats.chain(last)).unwrap()
    }

    /// What its sender posts.
    pub fn source(link: &Link, kind: MemoryKind) -> Scattered<Held> {
        Self::lay_out(link, Held::noise(kind, 4, 2 * Self::BLOCK))
    }

    /// Receives it from the other rank, and checks it.
    pub fn receive(rank: &mut crate::harness::Rank, kinds: (MemoryKind, MemoryKind)) -> Outcome {
        let (other, length) = (rank.other(), (Self::repeats(rank.link) + 1) * Self::BLOCK);
        let target = Self::lay_out(rank.link, Held::zeroed(kinds.1, 2 * Self::BLOCK));
        let receive = rank.post_receive(other, target)?;
        let (buffer, status) = rank.finish(receive)?.into_result()?;
        assert_eq!(status.length, length as u64);
        assert_eq!(status.method, rank.promised(kinds, length)?);
        assert_same(&flatten(&buffer), &noise(4, 2 * Self::BLOCK), kinds);
        Ok(())
    }
}

fn a_message_past_4_gib_arrives_on_every_path(role: Role) -> Outcome {
    let mut rank = role.join()?;
    let other = rank.other();
    let mut pairs = PAIRS.to_vec();
    pairs.dedup_by_key(|&mut kinds| rank.promised(kinds, usize::MAX).ok());
    for kinds in pairs {
        let send = rank
            .is_first()
            .then(|| rank.post_send((other, 0), Huge::source(role.link, kinds.0)));
        if rank.is_last() {
            Huge::receive(&mut rank, kinds)?;
        }
        if let Some(send) = send {
            rank.finish(send?)?.result()?;
        }
    }
    rank.close()
}
