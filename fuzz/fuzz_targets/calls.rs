//! Sequences of calls: the simulator, with the fuzzer's bytes in place of a seed.

#![no_main]

use tensorway_simulator::{Choices, simulate};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    simulate(Choices::scripted(bytes));
});
