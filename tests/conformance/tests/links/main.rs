//! The link conformance suite. A scenario is one function that every rank of a job runs, each in a
//! process of its own. A new link adds an entry to `LINKS`, and scenarios only for what is its own.

mod harness;
mod scenarios;
mod shm;

use harness::Link;

const LINKS: &[Link] = &[
    Link {
        name: "self",
        configure: |_| {},
        boundaries: &[768, 4 << 10, 8 << 10, 16 << 10, 32 << 10, 64 << 10, 1 << 20],
        suites: &[
            scenarios::transfers::SCENARIOS,
            scenarios::layouts::SCENARIOS,
        ],
        ranks_max: 1,
    },
    Link {
        name: "shm",
        configure: |_| {},
        boundaries: shm::BOUNDARIES,
        suites: &[
            scenarios::transfers::SCENARIOS,
            scenarios::layouts::SCENARIOS,
            scenarios::jobs::SCENARIOS,
            scenarios::waiting::SCENARIOS,
            scenarios::death::SCENARIOS,
            scenarios::stalls::SCENARIOS,
            scenarios::forks::SCENARIOS,
            shm::system::SCENARIOS,
            shm::garbage::SCENARIOS,
        ],
        ranks_max: u32::MAX,
    },
];

fn main() -> std::process::ExitCode {
    harness::main(LINKS)
}
