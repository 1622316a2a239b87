//! Where rank 0 receives the others, and with which key.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Instant;

use super::locality::{Locality, address_of_interface, digest, interfaces};
use super::{Call, ROLL_CALL};
use crate::address::Place;
use crate::job::Origin;
use crate::pmi::Pmi;
use crate::{Address, Error, Introduction, Key, Switchboard, socket};

/// Stands in for a key on Unix sockets, where the kernel vouches for the peer's user.
const NO_SECRET: &str = "a process of the same user";
/// As many as surely fit one value of a launcher's store.
const ADDRESSES_MAX: usize = 16;

pub(super) struct Venue {
    /// On rank 0 it listens already.
    pub switchboard: Switchboard,
    /// Any of these may lead to rank 0.
    pub addresses: Vec<Address>,
    /// What the handshake is made with.
    pub password: Key,
    /// The same, unless it is no secret.
    pub key: Option<Key>,
}

impl Venue {
    pub fn find(call: &Call<'_>) -> Result<Self, Error> {
        let key = call.member.key.clone();
        let address = match &call.member.origin {
            Origin::Pmi => return Self::from_store(call),
            Origin::Local(id) => Address::local(format_args!("{id}-meeting")),
            Origin::At(address) => match address.port() {
                Some(port) if key.is_none() && address.is_loopback() => {
                    Address::local(format_args!("port-{port}"))
                }
                Some(_) if key.is_none() => return Err(Error::NoKey(address.clone())),
                _ => address.clone(),
            },
        };
        let mut venue = Self::new(call, key, vec![address.clone()])?;
        if call.member.rank() == 0 {
            match address.0 {
                // Here the name may stand for 127.0.1.1, which is not where other hosts arrive.
                Place::Named { port, .. } if !address.is_loopback() => {
                    venue.listen_everywhere(port)?
                }
                _ => venue.switchboard.listen(&address)?,
            };
        }
        Ok(venue)
    }

    fn new(call: &Call<'_>, key: Option<Key>, addresses: Vec<Address>) -> Result<Self, Error> {
        let password = key.clone().map_or_else(|| Key::new(NO_SECRET), Ok)?;
        let rank = Some(call.member.rank());
        Ok(Self {
            switchboard: Switchboard::new(password.clone(), Introduction { rank })?,
            addresses,
            password,
            key,
        })
    }

    fn listen_everywhere(&mut self, port: u16) -> Result<Address, Error> {
        let both = SocketAddr::from((Ipv6Addr::UNSPECIFIED, port));
        match self.switchboard.listen(&both.into()) {
            Err(Error::NotThisHost(_)) => self
                .switchboard
                .listen(&SocketAddr::from((Ipv4Addr::UNSPECIFIED, port)).into()),
            listening => listening,
        }
    }

    /// Rank 0 learns from the store whether the job leaves this host, and only then listens.
    fn from_store(call: &Call<'_>) -> Result<Self, Error> {
        let (mut pmi, rank) = (Pmi::open()?, call.member.rank());
        let _mark = socket::occupy(&mark_of(&pmi, rank));
        let here = hex::encode(postcard::to_stdvec(&Locality::here()).unwrap_or_default());
        pmi.put(&format!("place-{rank}"), &here)?;
        barrier(&mut pmi, call)?;
        let venue = if rank == 0 {
            let venue = Self::publish(&mut pmi, call, &here)?;
            barrier(&mut pmi, call)?;
            venue
        } else {
            barrier(&mut pmi, call)?;
            let key = match call.member.key.clone() {
                Some(key) => key,
                None => Key::new(pmi.get("key")?)?,
            };
            let is_near = pmi.get("place-0")? == here;
            let list = pmi.get(if is_near { "near" } else { "far" })?;
            let addresses = list.split(',').map(str::parse).collect::<Result<_, _>>()?;
            Self::new(call, Some(key), addresses)?
        };
        pmi.finish().map(|()| venue)
    }

    fn publish(pmi: &mut Pmi, call: &Call<'_>, here: &str) -> Result<Self, Error> {
        // A key that the user gave stays out of the store. A rank without it is told that its is wrong.
        let fresh = Key::random();
        pmi.put("key", fresh.reveal().unwrap_or_default())?;
        let key = call.member.key.clone().unwrap_or(fresh);
        let mut venue = Self::new(call, Some(key), Vec::new())?;
        pmi.put(
            "near",
            &venue.switchboard.listen(&Address::random())?.to_string(),
        )?;

        let places = (1..call.member.size()).map(|rank| pmi.get(&format!("place-{rank}")));
        let places = places.collect::<Result<Vec<_>, _>>()?;
        if places.iter().all(|place| place == here) {
            return Ok(venue);
        }
        // The network comes first in a locality.
        let network = &here[..here.len() / 2];
        let mut hosts = match &call.wiring.interface {
            _ if places.iter().all(|place| place.starts_with(network)) => {
                vec![Ipv4Addr::LOCALHOST.into()]
            }
            Some(interface) => vec![address_of_interface(interface)?],
            None => {
                let all = interfaces()?.into_iter().map(|it| it.1);
                all.filter(|ip| !ip.is_loopback()).collect()
            }
        };
        hosts.truncate(ADDRESSES_MAX);
        let bound = match hosts[..] {
            [] => return Err(Error::NoNetwork),
            [host] => venue.switchboard.listen(&SocketAddr::new(host, 0).into())?,
            _ => venue.listen_everywhere(0)?,
        };
        let at =
            |&host| Address::from(SocketAddr::new(host, bound.port().unwrap_or(0))).to_string();
        pmi.put("far", &hosts.iter().map(at).collect::<Vec<_>>().join(","))?;
        Ok(venue)
    }
}

/// Shows the ranks on this host that one has come. The store shows nothing until all have.
fn mark_of(pmi: &Pmi, rank: u32) -> Address {
    Address::of_rank(&hex::encode(digest(&pmi.space)), rank)
}

fn barrier(pmi: &mut Pmi, call: &Call<'_>) -> Result<(), Error> {
    let mut unseen: Vec<u32> = (0..call.member.size()).collect();
    pmi.enter_barrier()?;
    while !pmi.leave_barrier(call.deadline.min(Instant::now() + ROLL_CALL))? {
        unseen.retain(|&rank| !socket::is_occupied(&mark_of(pmi, rank)));
        if Instant::now() >= call.deadline {
            let timeout = call.timeout;
            return Err(Error::Barrier { unseen, timeout });
        }
    }
    Ok(())
}
