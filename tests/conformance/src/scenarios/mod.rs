//! What holds on every link.

pub mod death;
pub mod forks;
pub mod jobs;
pub mod joining;
pub mod layouts;
pub mod stalls;
pub mod transfers;
pub mod waiting;

/// The scenarios that ask nothing of how a link is connected, or of what a fork does to it.
pub const ANY_LINK: &[&[crate::harness::Scenario]] = &[
    transfers::SCENARIOS,
    layouts::SCENARIOS,
    jobs::SCENARIOS,
    waiting::SCENARIOS,
    death::SCENARIOS,
    stalls::SCENARIOS,
];
