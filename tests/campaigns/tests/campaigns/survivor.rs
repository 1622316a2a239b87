//! The process that outlives its guests. After each it must have all that it had before, and
//! nothing more. Its traffic with a bystander goes on throughout, and must never fail.

use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use tempfile::TempDir;
use tensorway::{Address, CloseError, Endpoint, Key, Peer, Transport};

use crate::guest::{Manner, NOTICED};
use crate::holdings::Holdings;
use crate::process::{HANG, Outcome, Part, Process, config, first_seed, name_of, scale};
use crate::traffic::{Node, Tally, Trust};

/// How many messages go each way between it and the bystander for each guest.
const MESSAGES: u64 = 12;
/// Room for lists whose capacities depend on timing.
const SLACK_BYTES: i64 = 16 << 10;

pub struct Survivor {
    node: Node,
    key: Key,
    pub folder: TempDir,
    bystander: (Process, Peer),
    seed: u64,
    /// How much the heap has grown since the first guest came, as each left.
    heap_bytes: Vec<i64>,
}

impl Survivor {
    /// Its bystander is on `link`, and the `worst` guest decides what memory they can use.
    pub fn new(link: Transport, worst: Manner) -> Result<Self> {
        let (key, seed, folder) = (Key::random(), first_seed()?, TempDir::new()?);
        let remote = Some(link).filter(|&it| it == Transport::Verbs);
        let config = config(Some(key.clone()), remote.or(Some(Transport::Tcp)));
        let mut node = Node::new(Endpoint::new(config)?, seed)?;
        node.is_arena_safe = worst != Manner::Vandal;
        node.endpoint.listen(&Address::random())?;
        node.endpoint.listen(&"tcp:127.0.0.1:0".parse()?)?;
        let process = start(&node, &key, &folder, (link, Manner::Bystander, seed))?;
        let deadline = Instant::now() + HANG;
        while node.streams.is_empty() {
            ensure!(Instant::now() < deadline, "the bystander never came");
            node.step(Duration::from_millis(5))?;
        }
        let (&peer, stream) = node.streams.iter_mut().next().context("it has left")?;
        stream.end = scale(MESSAGES);
        let used = node.endpoint.paths(peer)?.link;
        ensure!(used == name_of(link), "the bystander is on {used}");
        Ok(Self {
            node,
            key,
            folder,
            bystander: (process, peer),
            seed,
            heap_bytes: Vec::new(),
        })
    }

    pub fn tally(&self) -> &Tally {
        &self.node.tally
    }

    /// Serves one guest, until it and all that came with it have gone.
    pub fn host(&mut self, link: Transport, manner: Manner) -> Outcome {
        self.seed += 1;
        let mut outcome = Ok(());
        let growth = allocation_counter::measure(|| outcome = self.serve(link, manner));
        let before = self.heap_bytes.last().copied().unwrap_or(0);
        self.heap_bytes.push(before + growth.bytes_current);
        outcome.with_context(|| format!("a {manner:?} guest with seed {} on {link:?}", self.seed))
    }

    /// Does other work, whose use of the heap counts with the last guest's.
    pub fn meanwhile<E>(&mut self, work: impl FnOnce() -> Result<(), E>) -> Result<(), E> {
        let mut outcome = Ok(());
        let growth = allocation_counter::measure(|| outcome = work());
        (self.heap_bytes.last_mut().into_iter()).for_each(|it| *it += growth.bytes_current);
        outcome
    }

    fn serve(&mut self, link: Transport, manner: Manner) -> Outcome {
        let (node, before) = (&mut self.node, Holdings::now()?);
        node.trust = match manner {
            Manner::Vandal => Trust::None,
            _ => Trust::Full,
        };
        let bystander = node.streams.get_mut(&self.bystander.1);
        bystander.context("the bystander is lost")?.end += scale(MESSAGES);
        let mut guest = start(node, &self.key, &self.folder, (link, manner, self.seed))?;
        let (deadline, mut ending) = (Instant::now() + HANG, None);
        // A guest that is killed early may still be in the listener's backlog.
        let mut quiet_steps = 0;
        while quiet_steps < 2 {
            node.step(Duration::from_millis(2))?;
            ending = ending.map_or_else(|| guest.0.try_wait(), |it| Ok(Some(it)))?;
            let is_over = ending.is_some() && node.streams.len() == 1 && node.is_at_rest();
            if is_over {
                let _ = node.endpoint.prepare_sleep();
            }
            match is_over && Holdings::now()? == before {
                true => quiet_steps += 1,
                false => quiet_steps = 0,
            }
            ensure!(
                Instant::now() < deadline,
                "a hang or a leak: the guest has ended with {ending:?}; {}{:?}, and before {before:?}",
                node.state(),
                Holdings::now()?
            );
        }
        let is_right = ending.is_some_and(|it| match manner {
            Manner::Killed => it.signal() == Some(Signal::KILL.as_raw()),
            Manner::Vandal => matches!(it.code(), Some(0 | NOTICED)),
            _ => it.success(),
        });
        ensure!(is_right, "it ended with {ending:?}");
        node.tally.violations += u64::from(ending.and_then(|it| it.code()) == Some(NOTICED));
        node.check_rest()
    }

    pub fn finish(mut self) -> Outcome {
        let (early, late) = self.heap_bytes.split_at(self.heap_bytes.len() / 4 + 1);
        let growth = late.iter().max().zip(early.iter().max());
        let growth = growth.map_or(0, |(late, early)| late - early);
        let (guests, tally) = (self.heap_bytes.len(), &self.node.tally);
        println!("{guests} guests, {tally:?}, the heap grew by {growth} bytes");
        ensure!(growth <= SLACK_BYTES, "the heap has grown");
        let has_withdrawn = tally.withdrawn > 0 || tally.messages < 1000;
        ensure!(has_withdrawn, "no cancellation ever succeeded");
        let closed = self.node.endpoint.close();
        ensure!(matches!(closed, Ok(()) | Err(CloseError::Undelivered(_))));
        let status = self.bystander.0.wait(Instant::now() + HANG)?;
        ensure!(status.success(), "the bystander ended with {status}");

        let own = std::fs::read_dir(&self.folder)?.map(|it| Ok(it?.path()));
        let mut left = own.collect::<Result<Vec<_>>>()?;
        let shared = std::fs::read_dir("/dev/shm")
            .into_iter()
            .flatten()
            .flatten();
        let shared = shared.map(|it| it.path());
        left.extend(shared.filter(|it| it.to_string_lossy().contains("tensorway")));
        ensure!(left.is_empty(), "files are left: {left:?}");
        Ok(())
    }
}

fn start(
    node: &Node,
    key: &Key,
    folder: &TempDir,
    who: (Transport, Manner, u64),
) -> Result<Process> {
    let (link, manner, seed) = who;
    let address = &node.endpoint.listening()[usize::from(link != Transport::Shm)];
    let words: [&dyn ToString; 3] = [&(manner as usize), &seed, address];
    let mut command = Part::command("guest", &words, folder.path());
    command.env(
        "TENSORWAY_KEY",
        key.reveal().context("a random key is text")?,
    );
    command.env("TENSORWAY_LINK", name_of(link));
    Ok(Process(command.spawn()?))
}
