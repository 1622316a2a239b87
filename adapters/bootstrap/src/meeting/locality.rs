//! Which processes can reach each other's Unix sockets, and this host's IP addresses.

use std::fs;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{Error, random_bytes};

/// Processes can share memory if theirs are equal. Host names do not tell: containers repeat them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Locality {
    /// The boot and the network namespace.
    pub network: [u8; 16],
    /// The user namespace and the effective user id.
    user: [u8; 16],
}

impl Locality {
    pub fn here() -> Self {
        let namespace = |kind| fs::read_link(format!("/proc/thread-self/ns/{kind}")).ok();
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok();
        let network = boot.zip(namespace("net"));
        let user = (namespace("user"), rustix::process::geteuid().as_raw());
        Self {
            // A process that cannot tell where it is shares memory with nobody.
            network: network.map_or_else(random_bytes, |it| digest(&format!("{it:?}"))),
            user: digest(&format!("{user:?}")),
        }
    }
}

pub(crate) fn digest(text: &str) -> [u8; 16] {
    let whole: [u8; 32] = Sha256::digest(text).into();
    std::array::from_fn(|index| whole[index])
}

/// The addresses of the interfaces that are up, with their names, IPv4 first. Link-local IPv6
/// addresses are left out, since they mean nothing without the dialer's own interface.
pub(crate) fn interfaces() -> Result<Vec<(String, IpAddr)>, Error> {
    let all = nix::ifaddrs::getifaddrs().map_err(|it| Error::system("list the interfaces", it))?;
    let up = all.filter(|it| it.flags.contains(nix::net::if_::InterfaceFlags::IFF_UP));
    let mut found: Vec<(String, IpAddr)> = up
        .filter_map(|interface| {
            let address = interface.address?;
            let v4 = address.as_sockaddr_in().map(|it| it.ip().into());
            let v6 = address.as_sockaddr_in6().map(|it| it.ip());
            let v6 = v6.filter(|it| !it.is_unicast_link_local());
            Some((interface.interface_name, v4.or(v6.map(IpAddr::from))?))
        })
        .collect();
    found.sort_by_key(|it| it.1.is_ipv6());
    Ok(found)
}

/// The address of this host that `wanted` gives as a number or by its interface's name.
pub(crate) fn address_of_interface(wanted: &str) -> Result<IpAddr, Error> {
    let wanted = wanted.trim();
    let (all, number) = (interfaces()?, wanted.trim_matches(['[', ']']).parse().ok());
    let found = all
        .iter()
        .find(|(name, ip)| name.eq_ignore_ascii_case(wanted) || Some(*ip) == number);
    found.map(|it| it.1).ok_or_else(|| {
        let known: Vec<_> = all
            .iter()
            .map(|(name, ip)| format!("{name} ({ip})"))
            .collect();
        Error::NoInterface {
            wanted: wanted.into(),
            known: known.join(", "),
        }
    })
}
