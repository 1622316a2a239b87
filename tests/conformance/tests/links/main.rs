//! The link conformance suite on Tensorway's own links. A new one adds an entry to `LINKS`, and
//! scenarios only for what is its own.

mod shm;
mod tcp;
#[cfg(feature = "verbs")]
mod verbs;

use tensorway::Transport;
use tensorway_conformance::harness::{self, network};
use tensorway_conformance::{Link, SocketType, scenarios};

const TCP: Link = Link {
    configure: |config| config.wiring.link = Some(Transport::Tcp),
    boundaries: tcp::BOUNDARIES,
    suites: &[
        scenarios::transfers::SCENARIOS,
        scenarios::layouts::SCENARIOS,
        scenarios::jobs::SCENARIOS,
        scenarios::joining::SCENARIOS,
        scenarios::waiting::SCENARIOS,
        scenarios::death::SCENARIOS,
        scenarios::stalls::SCENARIOS,
        scenarios::forks::SCENARIOS,
        tcp::stream::SCENARIOS,
    ],
    ..Link::built_in("tcp")
};

const STREAM: Link = Link::foreign("stream", |endpoint, meeting| {
    Ok(endpoint.add_stream(meeting.socket(SocketType::STREAM)?)?)
});

const LINKS: &[Link] = &[
    Link {
        boundaries: &[
            768,
            4 << 10,
            8 << 10,
            16 << 10,
            32 << 10,
            64 << 10,
            256 << 10,
            1 << 20,
        ],
        suites: &[
            scenarios::transfers::SCENARIOS,
            scenarios::layouts::SCENARIOS,
        ],
        ranks_max: 1,
        ..Link::built_in("self")
    },
    Link {
        boundaries: shm::BOUNDARIES,
        suites: &[
            scenarios::transfers::SCENARIOS,
            scenarios::layouts::SCENARIOS,
            scenarios::jobs::SCENARIOS,
            scenarios::joining::SCENARIOS,
            scenarios::waiting::SCENARIOS,
            scenarios::death::SCENARIOS,
            scenarios::stalls::SCENARIOS,
            scenarios::forks::SCENARIOS,
            shm::system::SCENARIOS,
            shm::garbage::SCENARIOS,
        ],
        ..Link::built_in("shm")
    },
    TCP,
    Link {
        name: "tcp_ipv6",
        hosts: Some(network::IPV6),
        ..TCP
    },
    Link {
        name: "two_hosts",
        hosts: Some(network::IPV4),
        configure: |_| {},
        suites: &[tcp::hosts::SCENARIOS],
        ..TCP
    },
    STREAM,
    Link {
        suites: &[scenarios::forks::SCENARIOS],
        ..STREAM
    },
    #[cfg(feature = "verbs")]
    verbs::LINK,
];

fn main() -> std::process::ExitCode {
    harness::main(LINKS)
}
