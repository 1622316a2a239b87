//! What only the verbs link promises.

mod choice;
mod costs;
mod failure;
mod registration;

use tensorway::{Config, Member, Transport};

use crate::harness::Link;
use crate::scenarios;

pub const LINK: Link = Link {
    configure,
    // Inline, a small message and a slot, the least that is registered, and a registered piece.
    boundaries: &[220, 64 << 10, 256 << 10, 1 << 20],
    suites: &[
        scenarios::transfers::SCENARIOS,
        scenarios::layouts::SCENARIOS,
        scenarios::jobs::SCENARIOS,
        scenarios::joining::SCENARIOS,
        scenarios::waiting::SCENARIOS,
        scenarios::death::SCENARIOS,
        scenarios::stalls::SCENARIOS,
        scenarios::forks::SCENARIOS,
        choice::SCENARIOS,
        costs::SCENARIOS,
        failure::SCENARIOS,
        registration::SCENARIOS,
    ],
    slowness: 20,
    ..Link::built_in("verbs")
};

/// Whether this is the machine of `tests/verbs/with-soft-roce`, whose devices and networks are known.
fn is_guest() -> bool {
    std::env::var_os("SOFT_ROCE_GUEST").is_some()
}

const NOT_GUEST: &str = "it needs the networks of tests/verbs/with-soft-roce";

/// In the guest, neighbouring ranks are at the two ends of a network.
fn configure(config: &mut Config) {
    config.wiring.link = Some(Transport::Verbs);
    let member = Member::from_env().ok().flatten().filter(|_| is_guest());
    config.rdma.devices = member.map(|it| format!("rxe{}", it.rank() % 2));
}
