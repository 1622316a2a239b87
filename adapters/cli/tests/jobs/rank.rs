//! The program that the ranks run, which is this one.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::time::Duration;
use std::{env, fs, process};

use anyhow::{Result, ensure};
use tensorway::{Config, Endpoint};

/// Exchanges messages with all ranks, and prints its links and where it listens, or its error.
#[test]
#[ignore = "the other tests start it"]
fn program() {
    if env::var_os("AS_RANK").is_none() {
        return;
    }
    let (line, status) =
        exchange().map_or_else(|error| (format!("{error:#}"), 1), |line| (line, 0));
    // One write, so that the lines of several ranks do not mix.
    std::io::stderr()
        .write_all(format!("> {line}\n").as_bytes())
        .unwrap();
    process::exit(status);
}

fn exchange() -> Result<String> {
    let mut config = Config::default();
    if let Ok(seconds) = env::var("PATIENCE") {
        config.connect_timeout = Duration::from_secs(seconds.parse()?);
    }
    if let Ok(seconds) = env::var("SILENCE") {
        config.silence_timeout = Duration::from_secs(seconds.parse()?);
    }
    // Hydra leaks its own listener to the ranks.
    let inherited = listening()?;
    let mut endpoint = Endpoint::join_with(config)?;
    let (me, size, mut listening) = (endpoint.rank(), endpoint.size(), listening()?);
    listening.retain(|inode, _| !inherited.contains_key(inode));
    let listening: Vec<String> = listening.into_values().collect();
    if let Ok(script) = env::var("COMPUTE") {
        ensure!(
            process::Command::new("sh")
                .args(["-c", &script])
                .status()?
                .success()
        );
        // Without a close, as when the host fails.
        process::exit(0);
    }
    let message = |from: u32, to: u32, length| vec![from << 16 | to; length];
    let mut shared = Vec::new();
    for (tag, length) in [(0, 2), (1, 20_000)] {
        // After the first round all are connected, and before the last none has closed.
        let is_shared = |&rank: &u32| {
            endpoint
                .paths(endpoint.peer(rank))
                .is_ok_and(|it| it.link == "shm")
        };
        shared = (0..size).filter(is_shared).collect();
        let mut requests = Vec::new();
        for rank in 0..size {
            let peer = (endpoint.peer(rank), tag);
            let receive = endpoint.post_receive(peer, vec![0_u32; length])?;
            requests.push((
                receive,
                endpoint.post_send(peer, message(me, rank, length))?,
            ));
        }
        for (rank, (mut receive, mut send)) in (0..).zip(requests) {
            let (received, _) = endpoint.wait(&mut receive)?.into_result()?;
            ensure!(
                received == message(rank, me, length),
                "rank {rank}'s message is damaged"
            );
            endpoint.wait(&mut send)?.result()?;
        }
    }
    endpoint.close()?;
    Ok(format!(
        "{me} of {size} shares with {shared:?} and listens at {listening:?}"
    ))
}

/// The hosts of this process's listening TCP sockets, by their inodes.
fn listening() -> Result<BTreeMap<String, String>> {
    let links = fs::read_dir("/proc/self/fd")?.filter_map(|it| fs::read_link(it.ok()?.path()).ok());
    let own: Vec<String> = links.map(|it| it.display().to_string()).collect();
    let tables =
        ["tcp", "tcp6"].map(|it| fs::read_to_string(format!("/proc/net/{it}")).unwrap_or_default());
    let mut hosts = BTreeMap::new();
    for line in tables.concat().lines() {
        let fields: Vec<&str> = line.split_whitespace().collect();
        if fields[3] == "0A" && own.contains(&format!("socket:[{}]", fields[9])) {
            let digits = &fields[1][..fields[1].len() - ":PORT".len()];
            let word = |start| {
                u32::from_str_radix(&digits[start..start + 8], 16)
                    .unwrap()
                    .to_ne_bytes()
            };
            let bytes: Vec<u8> = (0..digits.len()).step_by(8).flat_map(word).collect();
            hosts.insert(
                fields[9].into(),
                match <[u8; 4]>::try_from(bytes.as_slice()) {
                    Ok(bytes) => Ipv4Addr::from(bytes).to_string(),
                    Err(_) => Ipv6Addr::from(<[u8; 16]>::try_from(bytes.as_slice())?).to_string(),
                },
            );
        }
    }
    Ok(hosts)
}
