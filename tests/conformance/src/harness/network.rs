//! Two hosts for one trial: network namespaces that are joined by a cable, and by nothing else.
//!
//! The trial's conductor and its even ranks are on the first. All of it ends with their processes.

use std::process::{Command, Stdio};

use anyhow::{Result, ensure};

use super::Process;

/// The hosts' addresses, as they stand before a port.
pub type Hosts = [&'static str; 2];

/// Over IPv4.
pub const IPV4: Hosts = ["192.0.2.1", "192.0.2.2"];
/// Over IPv6.
pub const IPV6: Hosts = ["[2001:db8::1]", "[2001:db8::2]"];

/// Runs its arguments on a new first host.
pub fn first_host() -> Command {
    let mut command = Command::new("unshare");
    command.args(["--user", "--map-root-user", "--net"]);
    command
}

/// Whether this machine has the tools and the permissions.
pub fn is_possible() -> bool {
    let script = "nsenter --version && ip link add type veth && nft add table inet trial";
    let output = first_host().args(["sh", "-c", script]).output();
    output.is_ok_and(|it| it.status.success())
}

/// Runs its arguments on the host of a process.
pub fn host_of(process: u32) -> Command {
    let mut command = Command::new("nsenter");
    command.arg(format!("--net=/proc/{process}/ns/net"));
    command
}

fn run_on_host_of(process: u32, script: &str) -> Result<()> {
    let status = host_of(process).args(["sh", "-ec", script]).status()?;
    ensure!(status.success(), "{script} ended with {status}");
    Ok(())
}

/// Makes the second host, and gives a process on it that lasts no longer than this one.
pub(super) fn add_second_host() -> Result<Process> {
    let mut command = Command::new("unshare");
    command.args(["--net", "sh", "-c", "echo && exec cat"]);
    let mut keeper = Process(
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?,
    );
    std::io::Read::read_exact(keeper.0.stdout.as_mut().unwrap(), &mut [0])?;
    let processes = [std::process::id(), keeper.0.id()];
    let cable = format!(
        "ip link add cable type veth peer cable netns {}",
        processes[1]
    );
    run_on_host_of(processes[0], &cable)?;
    for (host, process) in processes.into_iter().enumerate() {
        let (v4, v6) = (IPV4[host], IPV6[host].trim_matches(['[', ']']));
        let script = format!(
            "ip address add {v4}/24 dev cable
            ip address add {v6}/64 dev cable nodad
            ip link set lo up
            ip link set cable up"
        );
        run_on_host_of(process, &script)?;
    }
    Ok(keeper)
}

/// Has the host of a process drop all TCP that comes over the cable, without a word to the sender.
pub fn deafen_host_of(process: u32) -> Result<()> {
    let script = "nft add table inet cut
        nft 'add chain inet cut input { type filter hook input priority 0; }'
        nft add rule inet cut input iifname cable meta l4proto tcp drop";
    run_on_host_of(process, script)
}
