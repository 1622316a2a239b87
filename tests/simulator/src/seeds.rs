//! Runs a simulation for a range of seeds.

use std::ops::Range;

use crate::{Choices, Coverage};

/// Runs the `default` seeds, or those that `SIMULATOR_SEEDS=a..b` names. Gives how many there were
/// and what they reached, and panics with the first that fails.
pub fn run_seeds(default: Range<u64>, simulate: fn(Choices) -> Coverage) -> (u64, Coverage) {
    let seeds = std::env::var("SIMULATOR_SEEDS").map_or(default, |text| {
        let range = text.split_once("..");
        let range = range.and_then(|(a, b)| Some(a.parse().ok()?..b.parse().ok()?));
        range
            .filter(|range| !range.is_empty())
            .expect("SIMULATOR_SEEDS is a range such as 10..20")
    });
    let mut coverage = Coverage::new();
    for seed in seeds.clone() {
        let run = move || simulate(Choices::seeded(seed));
        let Ok(reached) = std::panic::catch_unwind(run) else {
            // A run may depend on what earlier ones left in the thread, so a new thread tries it alone.
            let fails_alone = std::thread::spawn(run).join().is_err();
            let (start, end) = (if fails_alone { seed } else { seeds.start }, seed + 1);
            panic!("seed {seed} failed; repeat it with SIMULATOR_SEEDS={start}..{end}");
        };
        coverage.extend(reached);
    }
    (seeds.end - seeds.start, coverage)
}
