//! What the suite is told about a link.

use anyhow::Result;
use tensorway::link::FRAME_BYTES_MIN;
use tensorway::{Config, Endpoint, Peer};

use super::{Meeting, Scenario, is_full, network};
use crate::scenarios;

/// Adds the rank at the other end of a meeting to an endpoint, as a peer on a foreign link. That rank
/// makes the same call, and this one may wait for it. An endpoint gets one call for each other rank.
pub type Connect = fn(&mut Endpoint, &Meeting) -> Result<Peer>;

/// One instantiation of the suite.
pub struct Link {
    /// What its trials' names start with.
    pub name: &'static str,
    /// What the path report calls the link between each rank and the next.
    pub reported: &'static str,
    /// The two hosts that its ranks are on in turn, unless all are on this one.
    pub hosts: Option<network::Hosts>,
    /// Changes each endpoint's settings, as a built-in link needs to be chosen.
    pub configure: fn(&mut Config),
    /// How ranks connect, unless they join a job.
    pub connect: Option<Connect>,
    /// The message lengths near which the link changes its ways, besides its longest small message.
    pub boundaries: &'static [usize],
    /// How many bytes of small messages reach a peer that polls only after their sender has gone.
    /// A message counts as at least 256.
    pub buffered_bytes: usize,
    /// The scenarios that it plays.
    pub suites: &'static [&'static [Scenario]],
    /// With one rank, that rank both sends and receives.
    pub ranks_max: u32,
    /// By how much long scenarios are cut, unless `CONFORMANCE_FULL` is set.
    pub slowness: usize,
}

impl Link {
    /// A link that the ranks of a job get by themselves, with no scenarios yet.
    pub const fn built_in(name: &'static str) -> Self {
        Self {
            name,
            reported: name,
            hosts: None,
            configure: |_| {},
            connect: None,
            boundaries: &[],
            buffered_bytes: 256 << 10,
            suites: &[],
            ranks_max: u32::MAX,
            slowness: 1,
        }
    }

    /// A link from outside Tensorway that calls itself `name`, with the scenarios for any link.
    pub const fn foreign(name: &'static str, connect: Connect) -> Self {
        Self {
            connect: Some(connect),
            boundaries: &[FRAME_BYTES_MIN],
            buffered_bytes: 8 << 10,
            suites: scenarios::ANY_LINK,
            slowness: 10,
            ..Self::built_in(name)
        }
    }

    /// How much of some work a scenario does.
    pub fn scale(&self, amount: usize) -> usize {
        amount.div_ceil(if is_full() { 1 } else { self.slowness })
    }
}
