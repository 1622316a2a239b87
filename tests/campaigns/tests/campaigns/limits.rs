//! Starts a job again and again, with one rank under a limit that rises from nothing to enough.
//!
//! That rank must say which limit is in its way, keep nothing, and work once the limit is lifted.
//! No rank may abort or hang.

use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use rustix::process::{self, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use tempfile::TempDir;
use tensorway::{Endpoint, Handle, Job, Transport};

use crate::holdings::{Holdings, status_bytes};
use crate::process::{HANG, Outcome, Part, Process, config, first_seed, name_of, size};

const RANKS: u32 = 3;
const MESSAGE_BYTES: usize = 300 << 10;
/// The exit status of a rank that was refused as it should be.
const REFUSED: i32 = 3;
/// What a process keeps for life once it has tried to make an endpoint.
const KEPT_BYTES: i64 = 4096;
const KEPT_BLOCKS: i64 = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resource {
    Descriptors,
    Addresses,
    Data,
    Locked,
}

impl Resource {
    const ALL: [Self; 4] = [Self::Descriptors, Self::Addresses, Self::Data, Self::Locked];

    /// The steps of a full sweep and of a short one.
    fn steps(self) -> [u64; 2] {
        match self {
            Self::Descriptors => [1, 3],
            Self::Addresses => [128 << 10, 16 << 20],
            Self::Data => [16 << 10, 1 << 20],
            Self::Locked => [128 << 10, 3 << 20],
        }
    }

    fn is_named_in(self, error: &str) -> bool {
        let names: &[&str] = match self {
            Self::Descriptors => &["open files"],
            Self::Addresses | Self::Data => &["ulimit -v", "ulimit -f, -v", "allocate memory"],
            Self::Locked => &["ulimit -l"],
        };
        names.iter().any(|name| error.contains(name))
    }

    /// Runs `work` with only so much more than the process has now.
    fn within<T>(self, more: u64, work: impl FnOnce() -> T) -> Result<T> {
        let (resource, used) = match self {
            // One is that of the listing.
            Self::Descriptors => {
                let used = Holdings::now()?.descriptors.len() - 1;
                (process::Resource::Nofile, used as u64)
            }
            Self::Addresses => (process::Resource::As, status_bytes("VmSize")?),
            Self::Data => (process::Resource::Data, status_bytes("VmData")?),
            Self::Locked => {
                let mut sets = capabilities(None)?;
                sets.effective -= CapabilitySet::IPC_LOCK;
                set_capabilities(None, sets)?;
                (process::Resource::Memlock, 0)
            }
        };
        let (before, current) = (getrlimit(resource), Some(used + more));
        setrlimit(resource, Rlimit { current, ..before })?;
        let result = work();
        setrlimit(resource, before)?;
        Ok(result)
    }
}

pub fn sweep(link: Transport, resource: Resource) -> Outcome {
    let (folder, mut random) = (TempDir::new()?, Rng::with_seed(first_seed()?));
    let [full, short] = resource.steps();
    let (mut more, mut jobs) = (0, 0);
    // Ranks need different amounts, so each has to have had enough.
    let mut wanting = Vec::from_iter(0..RANKS);
    while !wanting.is_empty() {
        let is_each = size(false, resource == Resource::Descriptors);
        random.shuffle(&mut wanting);
        let tried = wanting[..if is_each { wanting.len() } else { 1 }].to_vec();
        for starved in tried {
            let trial = run_job(link, (resource, more), starved, &folder);
            if trial.with_context(|| format!("rank {starved} with {more} more"))? {
                wanting.retain(|&it| it != starved);
            }
            jobs += 1;
        }
        ensure!(
            more > 0 || wanting.len() == RANKS as usize,
            "nothing was enough"
        );
        ensure!(more < full * 4096, "nothing is ever enough");
        more += size(random.u64(1..=short), full);
    }
    println!("{jobs} jobs, until {more} more were enough");
    Ok(())
}

/// Says whether the starved rank had enough.
fn run_job(
    link: Transport,
    limit: (Resource, u64),
    starved: u32,
    folder: &TempDir,
) -> Result<bool> {
    let job = Job::new(RANKS)?;
    let words: [&dyn ToString; 3] = [&starved, &(limit.0 as usize), &limit.1];
    let start = |rank| {
        let mut command = Part::command("rank", &words, folder.path());
        command.env("TENSORWAY_LINK", name_of(link));
        Ok(Process(
            command.envs(job.member(rank).environment()).spawn()?,
        ))
    };
    let mut ranks = (0..RANKS).map(start).collect::<Result<Vec<_>>>()?;
    let (deadline, mut had_enough) = (Instant::now() + HANG, false);
    let (mut running, mut obituaries) = (Vec::from_iter(0..RANKS), Vec::new());
    // The starved rank must end by itself. The others' ends are then announced, as by a launcher.
    running.swap(0, starved as usize);
    for rank in running {
        let status = ranks[rank as usize].wait(deadline);
        let status = status.with_context(|| format!("rank {rank}"))?;
        match status.code() {
            Some(0) => had_enough |= rank == starved,
            Some(REFUSED) if !had_enough => {}
            _ => bail!("rank {rank} ended with {status}"),
        }
        obituaries.push(job.announce_end(rank)?);
    }
    Ok(had_enough)
}

/// Joins, shares the endpoint, swaps a message with each rank, and closes.
fn take_part(buffers: &mut Vec<Vec<u8>>) -> Outcome {
    static MESSAGE: [u8; MESSAGE_BYTES] = [7; _];
    let handle = Handle::new(Endpoint::join_with(config(None, None))?)?;
    let (mut endpoint, mut requests) = (handle.lock(), Vec::new());
    for rank in 0..endpoint.size() {
        let (peer, buffer) = (endpoint.peer(rank), buffers.pop().unwrap_or_default());
        let request = endpoint.post_receive(peer, buffer);
        requests.push(request.map_err(|it| it.reason)?);
        let request = endpoint.post_send((peer, 0), &MESSAGE[..]);
        endpoint.detach(request.map_err(|it| it.reason)?)?;
    }
    // Another rank may give up because of this one, so every loss is heard out.
    let mut failures = String::new();
    for mut request in requests {
        let completion = endpoint.wait(&mut request)?;
        match completion.result() {
            Ok(_) => assert!(completion.buffer == MESSAGE),
            Err(error) => failures += &format!("{error}; "),
        }
        buffers.push(completion.buffer);
    }
    ensure!(failures.is_empty(), failures);
    Ok(endpoint.close_in_place(None)?)
}

pub fn play_rank(part: &Part) -> Outcome {
    let resource = Resource::ALL[part.word::<usize>(1)?];
    let rank = tensorway::Member::from_env()?
        .context("it is in no job")?
        .rank();
    let (is_starved, more) = (rank == part.word::<u32>(0)?, part.word(2)?);
    let mut buffers = vec![vec![0; MESSAGE_BYTES]; RANKS as usize];
    let (before, mut outcome) = (Holdings::now()?, Ok(Ok(())));
    let heap = allocation_counter::measure(|| {
        let mut work = || take_part(&mut buffers).map_err(|it| it.to_string());
        outcome = match is_starved {
            true => resource.within(more, work),
            false => Ok(work()),
        };
    });
    let (outcome, mut after) = (outcome?, Holdings::now()?);
    // The one that stands in for a forked child's sockets is kept for life.
    let mut all = after.descriptors.iter();
    if let Some(index) = all.position(|it| it.contains("eventfd")) {
        after.descriptors.remove(index);
    }
    ensure!(after == before, "{outcome:?} leaves {after:#?}");
    // An allocation that fails is counted too.
    let may_fail = matches!(resource, Resource::Addresses | Resource::Data);
    let is_small = heap.bytes_current <= KEPT_BYTES || may_fail;
    ensure!(
        is_small && heap.count_current <= KEPT_BLOCKS,
        "{outcome:?}: {heap:?}"
    );
    if let Err(message) = outcome {
        ensure!(!is_starved || resource.is_named_in(&message), message);
        let mut endpoint = Endpoint::new(config(None, None)).context("with no limit")?;
        endpoint.send((endpoint.me(), 0), b"again")?;
        std::process::exit(REFUSED);
    }
    Ok(())
}
