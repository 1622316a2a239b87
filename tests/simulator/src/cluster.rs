//! Engines and their hardware, and the scheduler that gives them turns.

use std::cell::{RefCell, RefMut};
use std::rc::Rc;

use tensorway_core::device::DeviceId;
use tensorway_core::link::Progress;
use tensorway_core::{Engine, Error, Limits, LinkId, Peer, Storage, Time};

use crate::gpu::Job;
use crate::network::{Chore, Network};
use crate::{Choices, GpuModel, Gpus, Heap, Model, Simulated, SimulatedDevice, SimulatedLink};

/// Far more turns than any run needs to come to rest.
pub(crate) const TURNS_MAX: usize = 2_000_000;

/// One node's side of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Contact {
    /// Whose side it is.
    pub node: usize,
    /// What that node calls the other side.
    pub peer: Peer,
    pub(crate) end: usize,
}

#[derive(Clone, Copy)]
pub(crate) enum Turn {
    Poll(usize),
    Gpu(Job),
    Network(Chore),
}

/// Nodes, numbered from 0. One that has said `Idle` sleeps until it is signalled or called.
pub struct Cluster {
    /// Decides every turn.
    pub choices: Choices,
    gpus: Rc<RefCell<Gpus>>,
    pub(crate) network: Rc<RefCell<Network>>,
    engines: Vec<Option<Engine<Simulated>>>,
    links: Vec<Vec<LinkId>>,
    connections: Vec<[Contact; 2]>,
    /// Each node and peer that was disconnected at once, because the other node had no slot.
    pub(crate) turned_away: Vec<(usize, Peer)>,
    turns: Vec<Turn>,
    now: Time,
}

impl Cluster {
    /// A cluster with no nodes.
    pub fn new(mut choices: Choices) -> Self {
        Self {
            gpus: Rc::new(RefCell::new(Gpus::new(choices.below(256) as u64))),
            choices,
            network: Rc::default(),
            engines: Vec::new(),
            links: Vec::new(),
            connections: Vec::new(),
            turned_away: Vec::new(),
            turns: Vec::new(),
            now: Time(0),
        }
    }

    /// Adds an engine with a device and a link of each model.
    pub fn add_node(&mut self, limits: Limits, gpus: &[GpuModel], models: &[Model]) -> usize {
        let node = self.engines.len();
        let storage = Storage::reserve(limits, &mut Heap).expect("the limits are valid");
        let seed = self.choices.below(1 << 16) as u64;
        let mut engine = Engine::new(storage, seed);
        for (&model, id) in gpus.iter().zip((0..).map(DeviceId)) {
            let device = SimulatedDevice::new(&self.gpus, node, id, model);
            assert_eq!(engine.add_device(device), Ok(id));
        }
        let links = models
            .iter()
            .map(|&model| SimulatedLink::new(&self.network, node, model));
        let links = links.map(|link| engine.add_link(link).expect("the limits allow the links"));
        self.links.push(links.collect());
        self.engines.push(Some(engine));
        self.network.borrow_mut().is_awake.push(true);
        node
    }

    /// Adds two nodes as each other's peers on their link of number `link`, or one as its own.
    /// The hardware connects them in some later turn.
    pub fn connect(&mut self, nodes: [usize; 2], link: usize) -> Result<[Contact; 2], Error> {
        let first = self.attach(nodes[0], link)?;
        if nodes[0] == nodes[1] {
            self.connections.push([first, first]);
            return Ok([first, first]);
        }
        let second = self.attach(nodes[1], link).inspect_err(|_| {
            self.engine(first.node)
                .disconnect(first.peer)
                .expect("the peer was just added");
            self.turned_away.push((first.node, first.peer));
        })?;
        self.network.borrow_mut().join(first.end, second.end);
        self.connections.extend([[first, second], [second, first]]);
        Ok([first, second])
    }

    /// The far side of the connection that `node` calls `peer`.
    pub fn far_side(&self, node: usize, peer: Peer) -> Option<Contact> {
        let mut all = self.connections.iter();
        let [_, far] = all.find(|[near, _]| (near.node, near.peer) == (node, peer))?;
        Some(*far)
    }

    fn attach(&mut self, node: usize, link: usize) -> Result<Contact, Error> {
        let link = self.links[node][link];
        let engine = self.engine(node);
        let peer = engine.add_peer(link)?;
        Ok(Contact {
            node,
            peer,
            end: engine.link_mut(link).attach(peer.slot()),
        })
    }

    /// The devices of all nodes.
    pub fn gpus(&self) -> RefMut<'_, Gpus> {
        self.gpus.borrow_mut()
    }

    /// A living node's engine, for a call after which it must poll.
    pub fn engine(&mut self, node: usize) -> &mut Engine<Simulated> {
        self.network.borrow_mut().is_awake[node] = true;
        self.sleeper(node)
    }

    /// A living node's engine, for a call that gives it nothing new to do.
    pub(crate) fn sleeper(&mut self, node: usize) -> &mut Engine<Simulated> {
        self.engines[node].as_mut().expect("the node is alive")
    }

    /// Ends a node's process. Unless `is_flushed`, its frames that had not arrived are lost.
    pub fn kill(&mut self, node: usize, is_flushed: bool) {
        self.network.borrow_mut().kill(node, is_flushed);
        self.engines[node] = None;
    }

    /// Sends `to` any bytes as a frame from its peer.
    pub fn forge(&mut self, to: Contact, frame: &[u8]) {
        self.network.borrow_mut().push_frame(to.end, frame.to_vec());
    }

    /// How many frames the engines have sent.
    pub fn frames_sent(&self) -> u64 {
        self.network.borrow().frames_sent
    }

    /// Gives out turns until nothing is left to do.
    pub fn settle(&mut self) {
        self.settle_without(&[]);
    }

    /// The same, while the `stalled` nodes and their devices stand still.
    pub fn settle_without(&mut self, stalled: &[usize]) {
        let rests = (0..TURNS_MAX).any(|_| self.turn(stalled).is_none());
        assert!(rests, "the engines never came to rest");
    }

    /// Gives out that many turns, unless everything comes to rest before.
    pub fn take_turns(&mut self, count: usize) {
        for _ in 0..count {
            self.turn(&[]);
        }
    }

    /// Lets the devices do all that they can, while everything else stands still.
    pub fn run_gpus(&mut self) {
        let mut job = None;
        loop {
            self.gpus().list_jobs(&[], |it| job = Some(it));
            let Some(job) = job.take() else { return };
            self.run_job(job);
        }
    }

    fn run_job(&mut self, job: Job) {
        if let Some(node) = self.gpus.borrow_mut().run(job, &mut self.choices) {
            self.network.borrow_mut().is_awake[node] = true;
        }
    }

    /// Like [`settle`](Self::settle), in rounds in which every device, wire and engine acts.
    /// It tries few orders, but a round takes no longer than drawing one turn does.
    pub fn settle_in_rounds(&mut self) {
        let mut chores = Vec::new();
        for _ in 0..TURNS_MAX {
            self.run_gpus();
            self.network
                .borrow()
                .list_chores(|chore| chores.push(chore));
            if chores.is_empty() && !self.network.borrow().is_awake.contains(&true) {
                return;
            }
            for chore in chores.drain(..) {
                self.network.borrow_mut().run(chore, &mut self.choices);
            }
            (0..self.engines.len()).for_each(|node| self.poll(node));
        }
        panic!("the engines never came to rest");
    }

    /// Lets one engine, device or wire act, if any has something to do.
    pub(crate) fn turn(&mut self, stalled: &[usize]) -> Option<Turn> {
        self.turns.clear();
        let network = self.network.borrow();
        network.list_chores(|chore| self.turns.push(Turn::Network(chore)));
        let gpus = self.gpus.borrow();
        gpus.list_jobs(stalled, |job| self.turns.push(Turn::Gpu(job)));
        drop(gpus);
        for (node, engine) in self.engines.iter().enumerate() {
            if engine.is_some() && network.is_awake[node] && !stalled.contains(&node) {
                self.turns.push(Turn::Poll(node));
            }
        }
        drop(network);
        let turn = self.choices.any(&self.turns)?;
        match turn {
            Turn::Poll(node) => self.poll(node),
            Turn::Network(chore) => self.network.borrow_mut().run(chore, &mut self.choices),
            Turn::Gpu(job) => self.run_job(job),
        }
        Some(turn)
    }

    /// Polls a node once. If it was asleep, it must find nothing to do.
    pub fn poll(&mut self, node: usize) {
        let was_awake = std::mem::take(&mut self.network.borrow_mut().is_awake[node]);
        self.now.0 += 1000;
        let (now, frames_sent) = (self.now, self.frames_sent());
        let is_busy = self.sleeper(node).poll(now) == Progress::Busy;
        let has_acted = is_busy || self.frames_sent() != frames_sent;
        assert!(
            was_awake || !has_acted,
            "node {node} said that it was idle, and had work to do"
        );
        let is_awaited = self.gpus().is_awaited(node);
        assert_eq!(
            self.sleeper(node).awaits_devices(),
            is_awaited,
            "node {node} misjudges its devices"
        );
        self.gpus().check_flushed(node);
        self.network.borrow_mut().is_awake[node] |= is_busy;
    }
}
