//! What is particular to CUDA, through endpoints. The device suite has what all devices share.

#![allow(unsafe_code)]

mod costs;
#[cfg(feature = "verbs")]
mod direct;
mod failures;
mod paths;
mod refusals;
mod streams;

use std::sync::Arc;
use std::time::{Duration, Instant};

use tensorway::cuda::cudarc::driver::{CudaContext, CudaStream, sys};
use tensorway::cuda::{Pointer, Stream};
use tensorway::{
    Address, Completion, Config, Endpoint, Error, Event, Key, Memory, Method, Peer, Scattered, cuda,
};
use tensorway_libcuda_support::stand_in::StandIn;
use tensorway_libcuda_support::*;

/// Of both the staging slots and the outbox's.
const SLOT_BYTES: usize = 128 << 10;
const LARGE: usize = 5 * SLOT_BYTES + 3;

fn soon() -> Instant {
    Instant::now() + Duration::from_secs(60)
}

fn payload(seed: u64, bytes: usize) -> Vec<u8> {
    let mut payload = vec![0; bytes];
    fastrand::Rng::with_seed(seed).fill(&mut payload);
    payload
}

fn sizes(outbox_slots: u32) -> cuda::Config {
    cuda::Config {
        outbox_slots,
        outbox_slot_bytes: SLOT_BYTES,
        ..Default::default()
    }
}

fn new_endpoint() -> Endpoint {
    let mut config = Config::with_key(Key::new("test").unwrap());
    config.staging.slot_bytes = SLOT_BYTES;
    Endpoint::new(config).unwrap()
}

fn pointer(address: u64, bytes: usize, stream: &CudaStream) -> Pointer {
    // SAFETY: the tests free none of this memory, and post it while its stream exists.
    unsafe { Pointer::new::<u8>(address, bytes, Stream::from_raw(stream.cu_stream().cast())) }
        .unwrap()
}

/// An endpoint with one GPU, and a peer.
struct Side {
    endpoint: Endpoint,
    peer: Peer,
    stream: Arc<CudaStream>,
}

impl Side {
    /// An endpoint whose peer is itself.
    fn alone(ordinal: usize, outbox_slots: u32) -> Self {
        let mut endpoint = new_endpoint();
        endpoint
            .add_cuda_with(ordinal, &sizes(outbox_slots))
            .unwrap();
        let stream = CudaContext::new(ordinal).unwrap().new_stream().unwrap();
        Self {
            peer: endpoint.me(),
            endpoint,
            stream,
        }
    }

    fn accept(&mut self, partner: &mut Partner) {
        if self.endpoint.listening().is_empty() {
            self.endpoint.listen(&Address::random()).unwrap();
        }
        partner.tell(self.endpoint.listening()[0].to_string().as_bytes());
        self.peer = loop {
            match self.endpoint.wait_event(soon()).unwrap() {
                Event::Joined(peer) if peer != self.endpoint.me() => break peer,
                _ => {}
            }
        };
    }

    fn dial(&mut self, partner: &mut Partner) {
        let address = String::from_utf8(partner.hear()).unwrap();
        self.peer = self.endpoint.connect(&address.parse().unwrap()).unwrap();
    }

    fn connect(&mut self, partner: &mut Partner, is_first: bool) {
        match is_first {
            true => self.accept(partner),
            false => self.dial(partner),
        }
    }

    /// New GPU memory that holds `bytes`.
    fn upload(&self, bytes: &[u8]) -> Pointer {
        let address = raw::allocate(self.stream.context(), bytes.len());
        raw::upload(&self.stream, address, bytes);
        pointer(address, bytes.len(), &self.stream)
    }

    fn download(&self, memory: &Pointer) -> Vec<u8> {
        raw::download(&self.stream, memory.address(), memory.bytes() as usize)
    }

    fn send<M: Memory>(&mut self, memory: M) -> Completion<M> {
        let mut request = self
            .endpoint
            .post_send((self.peer, 1), memory)
            .map_err(|it| it.reason)
            .unwrap();
        self.endpoint.wait_until(&mut request, soon()).unwrap()
    }

    fn receive<M: Memory>(&mut self, memory: M) -> Completion<M> {
        let mut request = self
            .endpoint
            .post_receive((self.peer, 1), memory)
            .map_err(|it| it.reason)
            .unwrap();
        self.endpoint.wait_until(&mut request, soon()).unwrap()
    }

    /// Waits, polling, until the peer has come this far too.
    fn meet(&mut self) {
        self.endpoint.send::<u8>((self.peer, 0), &[]).unwrap();
        self.endpoint
            .receive::<u8>((self.peer, 0), &mut [])
            .unwrap();
    }

    /// Polls for long enough that a request which could finish would, unless the machine is busy.
    fn linger(&mut self) {
        _ = self
            .endpoint
            .wait_completion(Instant::now() + Duration::from_millis(30));
    }
}

/// The way that a request took, which has succeeded.
fn method<M>(completion: Completion<M>) -> Method {
    assert_eq!(completion.error, None);
    completion.status.unwrap().method
}

/// Runs `body` in two connected processes on GPU 0. Its second argument is true in the first.
fn both(outbox_slots: u32, body: impl Fn(&mut Side, bool)) {
    both_with([&[]; 2], [0; 2], outbox_slots, body);
}

fn both_with(
    variables: [&[(&str, &str)]; 2],
    ordinals: [usize; 2],
    outbox_slots: u32,
    body: impl Fn(&mut Side, bool),
) {
    let run = |partner: &mut Partner, is_first: bool| {
        let mut side = Side::alone(ordinals[usize::from(!is_first)], outbox_slots);
        side.connect(partner, is_first);
        body(&mut side, is_first);
        side.meet();
        side.endpoint.close().unwrap();
    };
    in_two_processes(variables, |it| run(it, true), |it| run(it, false));
}

/// Sends a large message from the first process's GPU to the second's, and says how it went.
fn pass_large(side: &mut Side, is_sender: bool, seed: u64) -> Method {
    if is_sender {
        return method(side.send(side.upload(&payload(seed, LARGE))));
    }
    let target = side.upload(&vec![0; LARGE]);
    let method = method(side.receive(target));
    assert!(side.download(&target) == payload(seed, LARGE));
    method
}

#[test]
fn the_benchmarks_run_and_check_their_bytes() {
    let program =
        std::env::var_os("CUDA_BENCHMARKS").unwrap_or(env!("CARGO_BIN_EXE_cuda-benchmarks").into());
    let output = std::process::Command::new(program)
        .arg("--quick")
        .envs(environment())
        .output()
        .unwrap();
    let [said, errors] = [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    assert!(
        output.status.success() && errors.is_empty(),
        "{said}{errors}"
    );
    assert_eq!(said.matches("GB/s").count(), 10, "{said}");
}
