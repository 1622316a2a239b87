//! Times the same calls through the Rust API and through `libtensorway.so`, in turns, in one
//! process. Messages are 8 bytes to oneself, so that no other core adds noise.

use std::hint::black_box;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use libloading::Library;
use tensorway::{Config, Endpoint, Peer, Scattered};

const ROUNDS: u64 = 20_000;
const TURNS: usize = 201;

/// The Rust side of each pattern in `loops.c`.
struct Loops {
    endpoint: Endpoint,
    me: Peer,
}

type Loop = fn(&mut Loops, u64) -> Result<()>;

/// Each pattern's name in `loops.c`, and its calls in a round.
const PATTERNS: [(&str, u32, Loop); 8] = [
    ("idle_poll", 1, Loops::idle_poll),
    ("unfinished_take", 1, Loops::unfinished_take),
    ("send_receive", 2, Loops::send_receive),
    ("with_deadline", 2, Loops::with_deadline),
    ("post_wait", 4, Loops::post_wait),
    ("post_layout", 3, Loops::post_layout),
    ("completion_queue", 4, Loops::completion_queue),
    ("claim_receive", 3, Loops::claim_receive),
];

impl Loops {
    fn idle_poll(&mut self, rounds: u64) -> Result<()> {
        for _ in 0..rounds {
            black_box(self.endpoint.poll());
        }
        Ok(())
    }

    fn unfinished_take(&mut self, rounds: u64) -> Result<()> {
        let mut request = self.endpoint.post_receive((self.me, 0), vec![0_u64])?;
        for _ in 0..rounds {
            ensure!(self.endpoint.take(black_box(&mut request))?.is_none());
        }
        self.endpoint.cancel(request.id())?;
        Ok(self.endpoint.detach(request)?)
    }

    fn send_receive(&mut self, rounds: u64) -> Result<()> {
        let (sent, mut received) = ([0_u64], [0_u64]);
        for _ in 0..rounds {
            self.endpoint.send((self.me, 0), &sent)?;
            black_box(&self.endpoint.receive((self.me, 0), &mut received)?);
        }
        Ok(())
    }

    fn with_deadline(&mut self, rounds: u64) -> Result<()> {
        let (sent, mut received) = ([0_u64], [0_u64]);
        let (from, deadline) = ((self.me, 0), Instant::now() + Duration::from_secs(60));
        for _ in 0..rounds {
            self.endpoint.send_until((self.me, 0), &sent, deadline)?;
            black_box(&self.endpoint.receive_until(from, &mut received, deadline)?);
        }
        Ok(())
    }

    fn post_layout(&mut self, rounds: u64) -> Result<()> {
        let mut layout = Scattered::runs(vec![0_u64], Some(0..1))?;
        for _ in 0..rounds {
            let mut receive = self.endpoint.post_receive((self.me, 0), layout)?;
            ensure!(self.endpoint.try_send((self.me, 0), &[0_u64]));
            layout = self.endpoint.wait(&mut receive)?.into_result()?.0;
        }
        Ok(())
    }

    fn post_wait(&mut self, rounds: u64) -> Result<()> {
        let (mut sent, mut received) = (vec![0_u64], vec![0_u64]);
        for _ in 0..rounds {
            let mut receive = self.endpoint.post_receive((self.me, 0), received)?;
            let mut send = self.endpoint.post_send((self.me, 0), sent)?;
            sent = self.endpoint.wait(&mut send)?.into_result()?.0;
            received = self.endpoint.wait(&mut receive)?.into_result()?.0;
        }
        Ok(())
    }

    fn completion_queue(&mut self, rounds: u64) -> Result<()> {
        let mut received = vec![0_u64];
        for _ in 0..rounds {
            let receive = self.endpoint.post_receive((self.me, 0), received)?;
            self.endpoint.enqueue(receive, 1)?;
            ensure!(self.endpoint.try_send((self.me, 0), &[0_u64]));
            let (buffer, _) = self
                .endpoint
                .wait_completion(None)?
                .completion
                .into_result()?;
            received = buffer.downcast().expect("it was posted as a vector");
        }
        Ok(())
    }

    fn claim_receive(&mut self, rounds: u64) -> Result<()> {
        let (sent, mut received) = ([0_u64], [0_u64]);
        for _ in 0..rounds {
            self.endpoint.send((self.me, 0), &sent)?;
            let claim = self.endpoint.claim((self.me, 0))?;
            black_box(&self.endpoint.receive_claimed(claim, &mut received)?);
        }
        Ok(())
    }
}

/// `loops.c`, compiled against the library that was built beside this program.
struct Compiled {
    loops: Library,
    _tensorway: Library,
}

#[allow(unsafe_code)]
impl Compiled {
    fn load() -> Result<Self> {
        let library = std::env::current_exe()?.with_file_name("libtensorway.so");
        ensure!(
            library.exists(),
            "build it first: cargo build --release -p tensorway-ffi"
        );
        let folder = tempfile::tempdir()?;
        let loops = folder.path().join("loops.so");
        let status = Command::new("cc")
            .current_dir(Path::new(env!("CARGO_MANIFEST_DIR")))
            .args([
                "-O2",
                "-shared",
                "-fPIC",
                "-I../../ffi/include",
                "call-cost/loops.c",
                "-o",
            ])
            .args([&loops, &library])
            .status()?;
        ensure!(status.success(), "loops.c does not compile");
        // SAFETY: both are this project's, and `set_up` has this signature. The library is loaded
        // first, so that the loader knows it by its soname.
        unsafe {
            let (_tensorway, loops) = (Library::new(library)?, Library::new(loops)?);
            loops.get::<extern "C" fn()>(b"set_up")?();
            Ok(Self { loops, _tensorway })
        }
    }

    fn run(&self, pattern: &str, rounds: u64) -> Result<()> {
        // SAFETY: every pattern has this signature.
        unsafe { self.loops.get::<extern "C" fn(u64)>(pattern.as_bytes())?(rounds) };
        Ok(())
    }
}

fn nanoseconds_a_round(run: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    run()?;
    Ok(start.elapsed().as_nanos() as f64 / ROUNDS as f64)
}

fn main() -> Result<()> {
    let (compiled, endpoint) = (Compiled::load()?, Endpoint::new(Config::default())?);
    let me = endpoint.me();
    let mut loops = Loops { endpoint, me };
    println!("Median nanoseconds a call, of {TURNS} turns of {ROUNDS} rounds");
    println!(
        "{:<18}{:>6}{:>8}{:>8}{:>8}",
        "pattern", "calls", "Rust", "C", "more"
    );
    for (name, calls, pattern) in PATTERNS {
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..TURNS {
            times[0].push(nanoseconds_a_round(|| pattern(&mut loops, ROUNDS))?);
            times[1].push(nanoseconds_a_round(|| compiled.run(name, ROUNDS))?);
        }
        let [rust, c] = times.map(|mut times| {
            times.sort_by(f64::total_cmp);
            times[TURNS / 2] / f64::from(calls)
        });
        println!("{name:<18}{calls:>6}{rust:>8.1}{c:>8.1}{:>+8.1}", c - rust);
    }
    Ok(())
}
