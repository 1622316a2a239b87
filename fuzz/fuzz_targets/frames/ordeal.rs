//! Forged frames from a peer, amid honest traffic. The engine must not panic, spin, leave a buffer's
//! bounds or misuse its devices, and when the peer dies every buffer must come back.

use tensorway_core::link::Methods;
use tensorway_core::{Description, Engine, Limits, Outgoing, Pattern, Peer, RequestId, Wait};
use tensorway_simulator::{Choices, Cluster, Contact, GpuModel, Memory, Model, Simulated, Traits};

pub const REQUESTS: u32 = 24;
/// More receives than the engine matches one at a time.
const DEEP: u32 = 1040;
pub const LENGTHS: [usize; 5] = [0, 8, 200, 1500, 3000];

const CALLS: usize = 16;

/// What a target chooses.
pub struct Ordeal {
    pub gpus: Vec<GpuModel>,
    pub memories: &'static [Traits],
    pub calls_per_failure: usize,
    pub frame: fn(&mut Choices) -> Vec<u8>,
}

impl Ordeal {
    pub fn run(&self, input: &mut Choices) {
        let mut cluster = Cluster::new(Choices::seeded(input.below(256) as u64));
        cluster.gpus().calls_per_failure = self.calls_per_failure;
        let methods = input.pick(&[Methods::empty(), Methods::all()]);
        let (frames_max, can_revoke) = (input.pick(&[64, 1]), input.one_in(2));
        let model = Model {
            methods,
            frames_max,
            can_revoke,
            bridges: input.pick(&[None, Some(true)]),
            ..Model::FRAMES
        };
        let depth = if input.one_in(256) { DEEP } else { 0 };
        let nodes = [false, true].map(|is_liar| {
            let (unexpected_messages, unexpected_bytes) =
                input.pick(&[(4, 4096), (1, 256), (0, 0)]);
            let limits = Limits {
                peers: 1,
                links: 1,
                devices: 2,
                requests: REQUESTS + depth,
                descriptions: 4,
                unexpected_messages,
                unexpected_bytes,
            };
            // Reading an offer that it has denied in a forged frame would be the liar's own fault.
            let gpus = self.gpus.iter().map(|&gpu| GpuModel {
                lends: gpu.lends && !is_liar,
                ..gpu
            });
            cluster.add_node(limits, &gpus.collect::<Vec<_>>(), &[model])
        });
        let [victim, liar] = cluster.connect(nodes, 0).expect("each has a slot");
        let mut buffers = Vec::new();
        let mut post = |cluster: &mut Cluster, by: Contact, kind, input: &mut Choices| {
            let mut traits = input.pick(self.memories);
            if by == liar {
                traits.methods -= Methods::READ | Methods::SHARED;
            }
            let memory = Memory::blank(input.pick(&LENGTHS), traits);
            if traits.residence.is_some() && input.one_in(4) {
                cluster.gpus().launch_kernel(by.node, &memory);
            }
            buffers.extend((by == victim).then(|| memory.allocation()));
            call(cluster.engine(by.node), by.peer, kind, memory, input);
        };
        for kind in 0..5 {
            post(&mut cluster, victim, kind, input);
        }
        for number in 0..depth {
            // The first two never match, so that the others are looked up in the index.
            let from = (victim.peer, if number < 2 { 2 } else { number as u64 % 2 });
            let memory = Memory::blank(8, Traits::HOST);
            _ = cluster.engine(victim.node).receive(from.into(), memory);
        }
        while !input.is_spent() {
            match input.below(9) {
                0 => post(&mut cluster, victim, input.below(CALLS), input),
                // Honest traffic reaches states that forged frames alone would take long to find.
                1 => post(&mut cluster, liar, input.below(CALLS), input),
                2 => cluster.settle(),
                3 => cluster.settle_without(&[liar.node]),
                4 => cluster.take_turns(input.below(32)),
                5 => check_reports(cluster.engine(victim.node), victim.peer),
                _ => cluster.forge(victim, &(self.frame)(input)),
            }
        }
        cluster.settle_without(&[liar.node]);
        cluster.kill(liar.node, true);
        cluster.settle();

        let engine = cluster.engine(victim.node);
        let loss = engine.has_joined(victim.peer).expect_err("it is dead");
        assert!(loss.to_string().starts_with(&victim.peer.to_string()));
        assert_eq!(
            (engine.peers().next(), engine.is_transferring()),
            (None, false)
        );
        assert_eq!(
            engine.has_untold_death(),
            engine.take_untold_death().is_some()
        );
        engine.close();
        for pending in engine.pending().collect::<Vec<_>>() {
            assert!(
                matches!(pending.waits_for, Wait::Collection | Wait::Decision),
                "{pending}"
            );
            engine.detach(pending.id).expect("it is pending");
        }
        assert_eq!(engine.pending().next(), None);
        assert!(buffers.iter().all(|buffer| buffer.is_released()));
        assert!(!cluster.gpus().has_outbox(victim.node));
    }
}

/// Whatever the peer has sent, the engine can say what it is doing, and does not contradict itself.
fn check_reports(engine: &Engine<Simulated>, peer: Peer) {
    for pending in engine.pending().take(REQUESTS as usize) {
        assert!(pending.to_string().contains("waits for"));
        let is_detached = engine.describe(pending.id).is_none();
        assert_eq!(engine.moved(pending.id).is_err(), is_detached);
        let is_open = pending.waits_for == Wait::Message && pending.pattern.source.is_none();
        assert!(!is_open || engine.awaits_any_source());
    }
    assert!(engine.device_paths(peer).count() <= 9);
    assert!(engine.has_joined(peer) != Ok(true) || engine.has_ever_joined(peer));
}

/// Refusals are as good as successes here, so results are dropped.
fn call(
    engine: &mut Engine<Simulated>,
    peer: Peer,
    kind: usize,
    memory: Memory,
    input: &mut Choices,
) {
    let tag = input.below(2) as u64;
    let to = Outgoing::new(peer, tag);
    let from = input.pick(&[
        Pattern::from((peer, tag)),
        Pattern::from(peer),
        Pattern::ANY,
    ]);
    let pending: Vec<_> = engine.pending().map(|pending| pending.id).collect();
    let id = input.any(&pending).unwrap_or(RequestId::from_bits(0));
    match kind {
        0 => _ = engine.send(&to, memory),
        1 => _ = engine.send(&to.synchronous().described(&Description::default()), memory),
        2 => _ = engine.probe(from),
        3 => _ = engine.claim(from),
        4 => _ = engine.receive(from, memory),
        5 => _ = engine.try_probe(from),
        6 => _ = engine.cancel(id),
        7 => _ = engine.abandon(id).and_then(|()| engine.take(id)),
        8 => _ = (engine.take_envelope(id), engine.receive_claimed(id, memory)),
        9 => _ = engine.detach(id),
        10 => _ = engine.reject(id),
        11 => _ = engine.send(&to.failed(7), memory),
        12 => _ = engine.try_send_unless_gathered(&to, &[0; 8]),
        13 => _ = engine.discard_plain(id),
        14 => {
            let may_come_back = engine.can_take(id);
            let taken = engine.take(id).ok().flatten();
            assert!(taken.is_none() || may_come_back);
            if let Some(Err(error)) = taken.map(|it| it.result()) {
                assert!(!error.to_string().is_empty());
            }
        }
        _ => engine.close(),
    }
}
