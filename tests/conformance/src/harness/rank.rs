//! What a scenario's process has: its endpoint, and ways to stop and kill the job's other ranks.

use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, getpid, kill_process};
use tensorway::{
    Address, Cause, Completion, Config, Endpoint, Error, Member, Memory, MemoryKind, Method,
    Outgoing, Paths, Pattern, Peer, Request, RequestId, Wait,
};

use super::{Connect, Link, Meeting, Outcome};

/// The harness's own messages stay out of the scenarios' way.
const CONTEXT: u32 = u32::MAX;

/// A deadline that only a hang reaches.
pub fn soon() -> Instant {
    super::guard(Duration::from_secs(30))
}

/// The error of a request whose peer has gone.
pub fn lost(peer: Peer, cause: Cause) -> Error {
    Error::PeerLost { peer, cause }
}

/// A rank that has not joined yet.
pub struct Role {
    /// The link under test.
    pub link: &'static Link,
    /// Its place among the processes.
    pub member: Member,
}

impl Role {
    /// The settings that it would join with.
    pub fn config(&self) -> Config {
        let mut config = Config::with_key(self.member.key().unwrap().clone());
        // The scenarios are about links, and expect every rank to be connected.
        config.wiring.connect_at_join = true;
        (self.link.configure)(&mut config);
        config
    }

    /// This rank as it joins: on two hosts, by meeting rank 0 at an address.
    pub fn joining(&self) -> Result<Member> {
        let (Some([first, _]), member) = (self.link.hosts, &self.member) else {
            return Ok(self.member.clone());
        };
        let (address, key) = (format!("tcp:{first}:7000").parse()?, member.key().cloned());
        Ok(Member::at(address, member.rank(), member.size(), key))
    }

    /// Where `rank` can listen once it has joined.
    pub fn spare_address(&self, rank: u32) -> Result<Address> {
        Ok(match self.link.hosts {
            Some(hosts) => format!("tcp:{}:7001", hosts[rank as usize % 2]).parse()?,
            None => self.member.address_of(rank),
        })
    }

    /// Connects to every other rank.
    pub fn join(&self) -> Result<Rank> {
        self.join_with(|_| {})
    }

    /// The same with other settings.
    pub fn join_with(&self, change: impl FnOnce(&mut Config)) -> Result<Rank> {
        let mut config = self.config();
        change(&mut config);
        let (endpoint, ranks) = match self.link.connect {
            Some(connect) => self.meet_all(config, connect)?,
            None => {
                let endpoint = Endpoint::join_as(&self.joining()?, config)?;
                let ranks = (0..endpoint.size()).map(|it| endpoint.peer(it)).collect();
                (endpoint, ranks)
            }
        };
        let number = self.member.rank();
        let mut rank = Rank {
            report: endpoint.paths(ranks[(number as usize + 1) % ranks.len()])?,
            endpoint,
            number,
            ranks,
            link: self.link,
            processes: Vec::new(),
        };
        assert_eq!(rank.report.link, self.link.reported);
        rank.processes = rank.gather(getpid().as_raw_pid())?;
        if rank.size() > 2 {
            rank.report_to_first()?;
        }
        while rank.next_event().is_some() {}
        Ok(rank)
    }

    /// Each rank meets the others in rising order, so a `connect` that waits cannot deadlock.
    fn meet_all(&self, mut config: Config, connect: Connect) -> Result<(Endpoint, Vec<Peer>)> {
        config.limits.links += self.member.size();
        let mut endpoint = Endpoint::new(config)?;
        let ranks = (0..self.member.size()).map(|other| match other == self.member.rank() {
            true => Ok(endpoint.me()),
            false => connect(&mut endpoint, &Meeting::new(&self.member, other)),
        });
        let ranks = ranks.collect::<Result<_>>()?;
        Ok((endpoint, ranks))
    }
}

/// A rank that is connected to all others. It dereferences to its endpoint.
pub struct Rank {
    /// Its end of those connections.
    pub endpoint: Endpoint,
    /// The paths to the other rank, kept because it may leave before they are looked at.
    pub report: Paths,
    /// The link under test.
    pub link: &'static Link,
    number: u32,
    ranks: Vec<Peer>,
    processes: Vec<i32>,
}

impl Rank {
    /// This process's rank. On a foreign link the endpoint is in no job, and does not know it.
    pub fn rank(&self) -> u32 {
        self.number
    }

    /// How many ranks play the scenario.
    pub fn size(&self) -> u32 {
        self.ranks.len() as u32
    }

    /// The peer that has `rank`.
    pub fn peer(&self, rank: u32) -> Peer {
        self.ranks[rank as usize]
    }

    /// The rank that `peer` has.
    pub fn rank_of(&self, peer: Peer) -> Result<u32> {
        let rank = (0..self.size()).find(|&rank| self.peer(rank) == peer);
        rank.with_context(|| format!("{peer} is no rank"))
    }

    /// Rank 0, which is the one that sends signals.
    pub fn is_first(&self) -> bool {
        self.rank() == 0
    }

    /// In a job of one, the first is also the last.
    pub fn is_last(&self) -> bool {
        self.rank() == self.size() - 1
    }

    /// The next rank: the other of two, or the only one.
    pub fn other(&self) -> Peer {
        self.report.peer
    }

    fn gather(&mut self, value: i32) -> Result<Vec<i32>> {
        let peers = self.ranks.clone();
        let mut sends = Vec::new();
        for &peer in &peers {
            sends.push(self.post_send(Outgoing::new(peer, 0).context(CONTEXT), vec![value])?);
        }
        let mut values = vec![0; peers.len()];
        for (peer, value) in peers.into_iter().zip(values.chunks_mut(1)) {
            self.receive_until(Pattern::from(peer).context(CONTEXT), value, soon())?;
        }
        for send in sends {
            self.finish(send)?.result()?;
        }
        Ok(values)
    }

    /// Holds rank 0 until every rank has called this. One that it killed sooner could fail a third
    /// rank's part in the last `gather`.
    fn report_to_first(&mut self) -> Outcome {
        if !self.is_first() {
            let to = Outgoing::new(self.peer(0), 0).context(CONTEXT);
            return Ok(self.send_until(to, b"", soon())?);
        }
        for other in 1..self.size() {
            let from = Pattern::from(self.peer(other)).context(CONTEXT);
            self.receive_until::<u8>(from, &mut [], soon())?;
        }
        Ok(())
    }

    /// Waits until every rank has called this.
    pub fn barrier(&mut self) -> Outcome {
        self.gather(0).map(drop)
    }

    /// Waits for a request, and says what it waits for if that hangs.
    pub fn finish<M: Memory>(&mut self, mut request: Request<M>) -> Result<Completion<M>> {
        self.wait_until(&mut request, soon()).with_context(|| {
            let pending = self.pending().find(|it| it.id == request.id());
            format!("{pending:?}")
        })
    }

    /// Polls until a request waits for `wanted`.
    pub fn poll_until(&mut self, id: RequestId, wanted: Wait) -> Outcome {
        let deadline = soon();
        while !self
            .pending()
            .any(|it| (it.id, it.waits_for) == (id, wanted))
        {
            ensure!(Instant::now() < deadline, "it never waits for {wanted}");
            self.poll();
            std::thread::yield_now();
        }
        Ok(())
    }

    /// The method that the path report gives for a message between this rank and the other.
    pub fn promised(&self, (from, to): (MemoryKind, MemoryKind), length: usize) -> Result<Method> {
        let paths = &self.report;
        let path = paths.large.iter().find(|it| (it.from, it.to) == (from, to));
        let path = path.context("the report lacks a path")?;
        let is_large = length > path.above_bytes as usize;
        Ok(if is_large { path.method } else { Method::Eager })
    }

    /// Stops this process, which then cannot poll, until rank 0 thaws it.
    pub fn freeze(&self) -> Outcome {
        Ok(kill_process(getpid(), Signal::STOP)?)
    }

    /// Signals a rank's process.
    pub fn signal(&self, rank: u32, signal: Signal) -> Outcome {
        let process = Pid::from_raw(self.processes[rank as usize]).context("no process")?;
        Ok(kill_process(process, signal)?)
    }

    /// Waits until a rank is frozen, and lets it go on.
    pub fn thaw(&self, rank: u32) -> Outcome {
        self.await_frozen(rank)?;
        self.signal(rank, Signal::CONT)
    }

    /// Kills a rank, and waits until it is dead.
    pub fn kill(&self, rank: u32) -> Outcome {
        self.signal(rank, Signal::KILL)?;
        self.await_exit(rank)
    }

    /// Waits, with no poll, until a rank is stopped.
    pub fn await_frozen(&self, rank: u32) -> Outcome {
        self.await_state(rank, 'T')
    }

    /// Waits, with no poll, until a rank sleeps in the kernel.
    pub fn await_asleep(&self, rank: u32) -> Outcome {
        self.await_state(rank, 'S')
    }

    /// Waits, with no poll, until a rank has ended.
    pub fn await_exit(&self, rank: u32) -> Outcome {
        self.await_state(rank, 'Z')
    }

    /// For a rank that exits once it has heard what a full link has yet to tell it.
    pub fn poll_until_exit(&mut self, rank: u32) -> Outcome {
        let deadline = soon();
        while !self.is_in_state(rank, 'Z')? {
            ensure!(Instant::now() < deadline, "rank {rank} never exits");
            self.poll();
            std::thread::yield_now();
        }
        Ok(())
    }

    /// A rank's process id.
    pub fn process(&self, rank: u32) -> u32 {
        self.processes[rank as usize] as u32
    }

    /// The kernel's directory about a rank's process.
    pub fn directory(&self, rank: u32) -> String {
        format!("/proc/{}", self.processes[rank as usize])
    }

    fn is_in_state(&self, rank: u32, state: char) -> Result<bool> {
        let status = std::fs::read_to_string(self.directory(rank) + "/status")?;
        Ok(status.contains(&format!("State:\t{state}")))
    }

    fn await_state(&self, rank: u32, state: char) -> Outcome {
        let deadline = soon();
        while !self.is_in_state(rank, state)? {
            ensure!(Instant::now() < deadline, "rank {rank} is never {state}");
            std::thread::sleep(Duration::from_micros(200));
        }
        Ok(())
    }

    /// Polls until rank 0 kills this process.
    pub fn await_death(&mut self) -> Outcome {
        loop {
            self.wait_completion(soon()).map(drop)?;
        }
    }

    /// Closes, with every request collected and every send confirmed.
    pub fn close(self) -> Outcome {
        assert_eq!(self.pending().next(), None);
        Ok(self.endpoint.close()?)
    }
}

impl Deref for Rank {
    type Target = Endpoint;

    fn deref(&self) -> &Endpoint {
        &self.endpoint
    }
}

impl DerefMut for Rank {
    fn deref_mut(&mut self) -> &mut Endpoint {
        &mut self.endpoint
    }
}
