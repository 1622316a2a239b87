//! Connected engines, and the few verbs that the scenarios are written in.

use tensorway_core::link::Methods;
use tensorway_core::{
    Completion, Engine, Envelope, Error, Limits, Outgoing, Pattern, RequestId, Status, Wait,
};
use tensorway_simulator::{Choices, Cluster, Contact, GpuModel, Memory, Model, Simulated, Traits};

use crate::ledger::{Ledger, bytes};

pub const LIMITS: Limits = Limits {
    peers: 2,
    links: 2,
    devices: 2,
    requests: 64,
    descriptions: 4,
    unexpected_messages: 16,
    unexpected_bytes: 1 << 14,
};
/// Every send is held.
pub const NO_CREDIT: Limits = Limits {
    unexpected_messages: 0,
    unexpected_bytes: 0,
    ..LIMITS
};
pub const MOVES: Model = Model {
    methods: Methods::all(),
    ..Model::FRAMES
};
pub const ONE_FRAME: Model = Model {
    frames_max: 1,
    ..Model::FRAMES
};
/// A length above the small limit of each model.
pub const LARGE: usize = 10_000;

/// A request, and whose it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Posted {
    pub node: usize,
    pub id: RequestId,
    number: Number,
}

/// Its place in the ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Number {
    Message(usize),
    Receive(usize),
}

pub struct Scene {
    pub cluster: Cluster,
    pub ledger: Ledger,
    limits: Limits,
    gpus: Vec<GpuModel>,
    models: [Model; 2],
}

impl Scene {
    /// Two connected nodes, with each one's contact to the other. A second link has moves.
    pub fn pair(limits: Limits, model: Model) -> (Self, Contact, Contact) {
        Self::with_gpus(limits, model, &[GpuModel::STAGING])
    }

    /// The same, where each node has these devices.
    pub fn with_gpus(limits: Limits, model: Model, gpus: &[GpuModel]) -> (Self, Contact, Contact) {
        let cluster = Cluster::new(Choices::seeded(1));
        let mut scene = Self {
            cluster,
            ledger: Ledger::default(),
            limits,
            gpus: gpus.to_vec(),
            models: [model, MOVES],
        };
        let first = scene.cluster.add_node(limits, gpus, &scene.models);
        let [a, b] = scene.add_peer_of(first, 0);
        (scene, a, b)
    }

    /// Connects a new node to `node`, and returns the contact of `node` and then the new one's.
    pub fn add_peer_of(&mut self, node: usize, link: usize) -> [Contact; 2] {
        let new = self.cluster.add_node(self.limits, &self.gpus, &self.models);
        let contacts = self.cluster.connect([node, new], link).unwrap();
        self.settle();
        contacts
    }

    pub fn engine(&mut self, of: Contact) -> &mut Engine<Simulated> {
        self.cluster.engine(of.node)
    }

    pub fn settle(&mut self) {
        self.cluster.settle();
    }

    pub fn send(&mut self, by: Contact, tag: u64, length: usize) -> Posted {
        self.send_as(by, Outgoing::new(by.peer, tag), length, Traits::HOST)
    }

    pub fn send_as(&mut self, by: Contact, to: Outgoing, length: usize, traits: Traits) -> Posted {
        self.send_in(by, to, length, |_, bytes| Memory::holding(bytes, traits))
    }

    /// Sends a new message, in the buffer that `hold` makes of its bytes.
    pub fn send_in(
        &mut self,
        by: Contact,
        to: Outgoing,
        length: usize,
        hold: impl FnOnce(&mut Self, Vec<u8>) -> Memory,
    ) -> Posted {
        let message = self.ledger.add_message(by, &to, length);
        let memory = hold(self, bytes(message, length));
        Posted {
            node: by.node,
            id: self.engine(by).send(&to, memory).unwrap(),
            number: Number::Message(message),
        }
    }

    pub fn receive(&mut self, by: Contact, pattern: impl Into<Pattern>) -> Posted {
        self.receive_into(by, pattern, Memory::blank(LARGE, Traits::HOST))
    }

    pub fn receive_into(
        &mut self,
        by: Contact,
        pattern: impl Into<Pattern>,
        memory: Memory,
    ) -> Posted {
        Posted {
            node: by.node,
            id: self.engine(by).receive(pattern.into(), memory).unwrap(),
            number: Number::Receive(self.ledger.add_receive()),
        }
    }

    /// Claims a message from the peer, and waits for its envelope.
    pub fn claim(&mut self, by: Contact) -> (Posted, Envelope) {
        let id = self.engine(by).claim(by.peer.into()).unwrap();
        let (node, number) = (by.node, Number::Receive(self.ledger.add_receive()));
        self.settle();
        (
            Posted { node, id, number },
            self.engine(by).take_envelope(id).unwrap().unwrap(),
        )
    }

    pub fn cancel(&mut self, request: Posted) {
        self.cluster
            .engine(request.node)
            .cancel(request.id)
            .unwrap();
    }

    pub fn waits_for(&mut self, request: Posted) -> Wait {
        self.cluster
            .engine(request.node)
            .describe(request.id)
            .unwrap()
            .waits_for
    }

    /// Collects a request that has finished by now.
    pub fn take(&mut self, request: Posted) -> Completion<Memory> {
        self.cluster
            .engine(request.node)
            .take(request.id)
            .unwrap()
            .expect("it has finished")
    }

    /// Lets everything happen that can, and collects a request. After a success, its bytes are right.
    pub fn finish(&mut self, request: Posted) -> Result<Status, Error> {
        self.settle();
        let (buffer, status) = self.take(request).into_result()?;
        let allocation = buffer.allocation();
        let got = &allocation.bytes()[..status.length as usize];
        match request.number {
            Number::Message(message) => assert!(got == bytes(message, got.len())),
            Number::Receive(receive) => {
                let sender = self.cluster.far_side(request.node, status.peer).unwrap();
                self.ledger.check(receive, sender, status, got);
            }
        }
        Ok(status)
    }

    /// The same, for the length of a request that must succeed.
    pub fn length(&mut self, request: Posted) -> usize {
        self.finish(request).unwrap().length as usize
    }
}
