//! Forged frames against an engine that has requests of every kind pending: any frames at all, or
//! those of the channels, between devices of any sizes that fail.

#![no_main]

mod ordeal;

use ordeal::{LENGTHS, Ordeal, REQUESTS};
use tensorway_simulator::{Choices, GpuModel, Traits};

/// `Grant`, `Data` and `Abort`, and then `Open` to `Direct`, each with how many of its words are ids.
const KINDS: [(u8, usize); 10] = [
    (8, 2),
    (9, 1),
    (14, 1),
    (22, 2),
    (23, 1),
    (24, 0),
    (25, 0),
    (26, 1),
    (27, 0),
    (28, 1),
];
const MEMORIES: [Traits; 4] = [
    Traits::on(0, 0),
    Traits::on(0, 1),
    Traits::on(1, 0),
    Traits::HOST,
];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let input = &mut Choices::scripted(bytes);
    let ordeal = match input.one_in(2) {
        true => Ordeal {
            gpus: vec![GpuModel::draw(input), GpuModel::draw(input)],
            memories: &MEMORIES,
            calls_per_failure: input.pick(&[0, 30]),
            frame: channel_frame,
        },
        false => Ordeal {
            gpus: vec![GpuModel::STAGING],
            memories: &[Traits::HOST, Traits::HOST, Traits::DEVICE],
            calls_per_failure: 0,
            frame: any_frame,
        },
    };
    ordeal.run(input);
});

/// Any bytes, but most easily a header and then words that are ids and lengths in use.
fn any_frame(input: &mut Choices) -> Vec<u8> {
    let mut frame: Vec<_> = (0..4).map(|_| input.below(256) as u8).collect();
    frame.extend((input.below(4) as u32).to_le_bytes());
    for _ in 0..input.below(5) {
        let word = match input.below(4) {
            0 => input.pick(&LENGTHS) as u64,
            1 => u64::MAX - input.below(256) as u64,
            2 => (input.below(256) as u64) << 32 | input.below(REQUESTS as usize) as u64,
            _ => input.below(256) as u64,
        };
        frame.extend(word.to_le_bytes());
    }
    if input.one_in(4) {
        frame.truncate(input.below(frame.len()));
    }
    frame.extend((0..input.below(32)).map(|_| input.below(256) as u8));
    frame.resize(frame.len() + input.pick(&[0, 0, 8, 100, 200, 700]), 0);
    frame
}

/// A frame of the right shape, whose fields are likely to name devices, requests and chunks in use.
fn channel_frame(input: &mut Choices) -> Vec<u8> {
    let (kind, ids) = input.pick(&KINDS);
    let mut frame = vec![kind];
    frame.extend([(); 3].map(|()| input.pick(&[0, 0, 1, 1, 2, 3, 4, 5, 7, 15, 60, 255])));
    frame.extend(input.pick(&[0, 1, 208, u32::MAX]).to_le_bytes());
    for _ in 0..ids {
        frame.extend(((input.below(3) as u64) << 32 | input.below(8) as u64).to_le_bytes());
    }
    for _ in 0..input.below(3) {
        let word = match input.below(4) {
            0 => input.pick(&LENGTHS) as u64,
            1 => (input.pick(&[208, 1008]) * input.below(4)) as u64,
            2 => u64::MAX - input.below(2) as u64,
            _ => input.below(4096) as u64,
        };
        frame.extend(word.to_le_bytes());
    }
    let fill = input.below(3) as u8;
    frame.resize(
        frame.len() + input.pick(&[0, 0, 1, 2, 8, 64, 208, 704]),
        fill,
    );
    frame
}
