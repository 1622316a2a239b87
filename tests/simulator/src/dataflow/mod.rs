//! Random programs of ops, placeholders and transfers over several engines.
//!
//! A program's statements only use the values of earlier ones, so it can also be evaluated in order.
//! Whatever the order of readiness, each value must end as that evaluation allows.

mod calls;
mod kernel;
mod reference;

use std::cell::RefCell;
use std::rc::Rc;

use tensorway_core::dataflow::{Arena, Capacity, Exchange, Flow, Promise, Source, Value};
use tensorway_core::{BLOCK_BYTES, Limits, Peer, RequestId};

use crate::cluster::{TURNS_MAX, Turn};
use crate::simulation::draw_model;
use crate::{Choices, Cluster, Coverage, Heap, Simulated};
use calls::Call;
use kernel::{Receives, Shared};
use reference::{Cancelled, Outcome, Statement};

/// Runs the dataflow that `choices` describe, and panics if it breaks a promise.
pub fn simulate_dataflow(choices: Choices) -> Coverage {
    let mut run = Run::configure(Cluster::new(choices));
    for _ in 0..run.cluster.choices.pick(&[10, 40, 150]) {
        let living: Vec<_> = (0..run.nodes.len())
            .filter(|&it| run.is_alive(it))
            .collect();
        let choices = &mut run.cluster.choices;
        let Some(node) = choices.any(&living).filter(|_| !choices.is_spent()) else {
            break;
        };
        let call = choices.pick(&run.menu);
        run.call(node, call);
        run.take_turns();
    }
    run.check_reports();
    run.heal();
    run.check()
}

struct Run {
    cluster: Cluster,
    nodes: Vec<Node>,
    menu: Vec<Call>,
    turns_max: usize,
    /// One op in so many has a fault, or none with zero.
    faults: usize,
    /// Each defines the value of the same number.
    program: Vec<Entry>,
    shared: Rc<RefCell<Shared>>,
    coverage: Coverage,
}

struct Node {
    flow: Flow<Simulated>,
    capacity: Capacity,
    /// None once it has been killed.
    exchange: Option<Exchange<Simulated>>,
    /// What it calls each node.
    peers: Vec<Peer>,
    placeholders: Vec<(usize, Promise<Simulated>)>,
    /// The value that its next effect follows.
    chain: Option<usize>,
    /// Probes that use up the engine's room.
    hogs: Vec<RequestId>,
}

struct Entry {
    node: usize,
    statement: Statement,
    cancelled: Cancelled,
    /// Void once the program has let go of it.
    handle: Value<Simulated>,
    /// How it had ended by then, if it had.
    seen: Option<Outcome>,
}

thread_local! {
    /// A flow's memory is lent for good, so each run uses the empty flows that earlier ones left.
    /// The order of their free records, and what those still hold, can change how a run goes.
    static SPARE: RefCell<Vec<(Capacity, Flow<Simulated>)>> = const { RefCell::new(Vec::new()) };
}

impl Arena for Heap {
    fn lend<T: 'static>(
        &mut self,
        count: usize,
    ) -> Option<&'static mut [std::mem::MaybeUninit<T>]> {
        Some(Box::leak(Box::new_uninit_slice(count)))
    }
}

fn empty_flow(capacity: Capacity) -> Flow<Simulated> {
    let spare = SPARE.with_borrow_mut(|all| all.extract_if(.., |it| it.0 == capacity).next());
    let new =
        || Flow::reserve(capacity, Receives::default(), &mut Heap).expect("the heap has room");
    spare.map_or_else(new, |(_, flow)| flow)
}

impl Run {
    fn configure(mut cluster: Cluster) -> Self {
        let (count, model) = (
            1 + cluster.choices.below(3),
            draw_model(&mut cluster.choices),
        );
        let mut nodes = Vec::new();
        for _ in 0..count {
            let choices = &mut cluster.choices;
            let capacity = Capacity {
                values: choices.pick(&[6, 20, 600, 600]),
                ops: choices.pick(&[1, 5, 300, 300]),
                inputs: choices.pick(&[3, 900, 900]),
                transfers: choices.pick(&[2, 6, 24]),
            };
            let limits = Limits {
                peers: count as u32,
                links: 1,
                devices: 0,
                requests: 400,
                descriptions: capacity.transfers + 1,
                unexpected_messages: choices.pick(&[0, 1, 4, 64]),
                unexpected_bytes: choices.pick(&[0, 3, 256]) * BLOCK_BYTES as u32,
            };
            cluster.add_node(limits, &[], &[model]);
            nodes.push(Node {
                flow: empty_flow(capacity),
                capacity,
                exchange: Exchange::reserve(capacity.transfers, &mut Heap).ok(),
                peers: vec![Peer::from_bits(0); count],
                placeholders: Vec::new(),
                chain: None,
                hogs: Vec::new(),
            });
        }
        for first in 0..count {
            for second in first..count {
                let [there, back] = cluster.connect([first, second], 0).expect("there is room");
                (nodes[first].peers[second], nodes[second].peers[first]) = (there.peer, back.peer);
            }
        }
        let choices = &mut cluster.choices;
        let mut menu = Vec::new();
        for (call, weights) in Call::WEIGHTS {
            menu.extend(std::iter::repeat_n(call, choices.pick(&weights)));
        }
        Self {
            menu,
            turns_max: choices.pick(&[0, 2, 10, 40]),
            faults: choices.pick(&[0, 0, 30, 6]),
            cluster,
            nodes,
            program: Vec::new(),
            shared: Rc::default(),
            coverage: Coverage::new(),
        }
    }

    fn is_alive(&self, node: usize) -> bool {
        self.nodes[node].exchange.is_some()
    }

    fn take_turns(&mut self) {
        for _ in 0..self.cluster.choices.below(self.turns_max + 1) {
            if let Some(Turn::Poll(node)) = self.cluster.turn(&[])
                && !self.cluster.choices.one_in(4)
            {
                self.advance(node);
            }
        }
    }

    fn advance(&mut self, node: usize) -> bool {
        let Node { flow, exchange, .. } = &mut self.nodes[node];
        let Some(exchange) = exchange else {
            return false;
        };
        let is_busy = exchange.advance(flow, self.cluster.sleeper(node));
        self.coverage
            .extend(exchange.is_stalled().then_some("engine full"));
        if is_busy {
            self.cluster.engine(node);
        }
        is_busy
    }

    /// Each flow can say what every pending value will come from, and what every op waits for.
    fn check_reports(&self) {
        for entry in self.program.iter().filter(|it| !it.handle.is_void()) {
            assert_eq!(entry.handle.source().is_some(), entry.handle.is_pending());
        }
        for node in &self.nodes {
            let sources = Vec::from_iter(node.flow.sources());
            assert_eq!(node.flow.jobs().count() as u32, node.flow.usage().ops);
            for job in node.flow.jobs() {
                let awaited = job.awaited().map(|it| it.slot);
                assert_eq!(awaited.is_some(), job.missing() > 0);
                assert!(awaited.is_none_or(|slot| sources.iter().any(|it| it.0 == slot)));
            }
            for (_, source) in sources {
                if let (Source::Transfer(number), Some(exchange)) = (source, &node.exchange) {
                    assert!(exchange.waits_for(number).is_some());
                }
            }
        }
    }

    /// Settles every promise, and lets everything run until nothing is left to do.
    fn heal(&mut self) {
        for _ in 0..TURNS_MAX {
            let mut is_busy = false;
            for node in 0..self.nodes.len() {
                self.unhog(node);
                is_busy |= self.settle_placeholder(node) | self.finish_kernel(node);
                is_busy |= self.nodes[node].flow.run_next() | self.advance(node);
            }
            if self.cluster.turn(&[]).is_none() && !is_busy {
                return;
            }
        }
        panic!("the dataflow never came to rest");
    }

    fn check(mut self) -> Coverage {
        for value in 0..self.program.len() {
            let handle = &self.program[value].handle;
            assert!(
                handle.is_void() || !handle.is_pending(),
                "value {value} never settled"
            );
            self.release(value);
        }
        self.compare();
        for node in self.nodes {
            let transfers = node.exchange.map_or(0, |exchange| exchange.transfers());
            let Capacity {
                values,
                ops,
                inputs,
                ..
            } = node.flow.usage();
            assert_eq!(
                [values, ops, inputs, transfers],
                [0; 4],
                "slots have leaked"
            );
            node.flow.store.0.take();
            SPARE.with_borrow_mut(|all| all.push((node.capacity, node.flow)));
        }
        assert_eq!(Rc::strong_count(&self.shared), 1, "an op has leaked");
        self.coverage.extend(self.shared.take().coverage);
        self.coverage
    }
}
