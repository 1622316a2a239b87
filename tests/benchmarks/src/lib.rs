//! What the benchmarks share: two ranks, stamped payloads, and a gauge of the cores' distance.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use memmap2::MmapRaw;
use tensorway::{Address, Config, Endpoint, Event, Key, Peer};

/// The tag of acknowledgements and barriers, above every tag that a pattern uses.
pub const CONTROL: u64 = 1 << 30;

/// Ranks 0 and 1 of a job. Any others stay connected and idle.
pub struct Pair {
    /// This rank's endpoint.
    pub endpoint: Endpoint,
    /// The other of the two.
    pub peer: Peer,
    /// Whether this is rank 0, which sends and prints.
    pub is_sender: bool,
    lines: MmapRaw,
    sequence: u64,
}

impl Pair {
    /// Joins the job. A rank above 1 gets nothing, once rank 0 has gone.
    pub fn join() -> Result<Option<Self>> {
        let mut endpoint = Endpoint::join()?;
        ensure!(
            endpoint.size() >= 2,
            "run this under `tensorway run -n 2 --bind core`"
        );
        if endpoint.rank() > 1 {
            let _ = endpoint.receive::<u8>(endpoint.peer(0), &mut []);
            return Ok(None);
        }
        let (is_sender, peer) = (endpoint.rank() == 0, endpoint.peer(1 - endpoint.rank()));
        let file = if is_sender {
            let file = tempfile::NamedTempFile::new_in("/dev/shm")?;
            file.as_file().set_len(4096)?;
            endpoint.send((peer, CONTROL), file.path().to_string_lossy().as_bytes())?;
            endpoint.receive::<u8>((peer, CONTROL), &mut [])?;
            file.into_file()
        } else {
            let mut path = [0; 256];
            let length = endpoint.receive((peer, CONTROL), &mut path)?.length as usize;
            let file = std::fs::File::options()
                .read(true)
                .write(true)
                .open(str::from_utf8(&path[..length])?)?;
            endpoint.send::<u8>((peer, CONTROL), &[])?;
            file
        };
        Ok(Some(Self {
            endpoint,
            peer,
            is_sender,
            lines: MmapRaw::map_raw(&file)?,
            sequence: 0,
        }))
    }

    /// Rank 1 tells rank 0 that it has come this far.
    pub fn acknowledge(&mut self) -> Result<()> {
        self.signal(!self.is_sender)
    }

    /// One rank tells the other that it has come this far.
    pub fn signal(&mut self, is_from_here: bool) -> Result<()> {
        if is_from_here {
            self.endpoint.send::<u8>((self.peer, CONTROL), &[])?;
        } else {
            self.endpoint.receive::<u8>((self.peer, CONTROL), &mut [])?;
        }
        Ok(())
    }

    fn barrier(&mut self) -> Result<()> {
        self.signal(self.is_sender)?;
        self.acknowledge()
    }

    /// After a warm-up round, prints "name value unit line" for each of five rounds, where `line` is
    /// the nanoseconds that a bare cache line then took between the two cores.
    pub fn report(
        &mut self,
        name: &str,
        unit: &str,
        mut round: impl FnMut(&mut Self) -> Result<f64>,
    ) -> Result<()> {
        for index in 0..=5 {
            self.barrier()?;
            let value = round(self)?;
            self.barrier()?;
            let line = self.line_latency();
            if self.is_sender && index > 0 {
                println!("{name:24} {value:10.2} {unit:4} {line:6.1}");
            }
        }
        Ok(())
    }

    /// The nanoseconds that a bare cache line takes between the two cores. Both ranks call it.
    pub fn line_latency(&mut self) -> f64 {
        const COUNT: u32 = 1000;
        #[allow(unsafe_code)]
        // SAFETY: the mapping is a page that both processes use only as atomics.
        let words = unsafe { &*self.lines.as_ptr().cast::<[AtomicU64; 64]>() };
        let (mine, theirs) = if self.is_sender {
            (&words[0], &words[32])
        } else {
            (&words[32], &words[0])
        };
        let mut exchange = |count| {
            let start = Instant::now();
            for _ in 0..count {
                self.sequence += 1;
                if self.is_sender {
                    mine.store(self.sequence, Release);
                }
                while theirs.load(Acquire) < self.sequence {
                    std::hint::black_box(());
                }
                mine.store(self.sequence, Release);
            }
            start.elapsed().as_secs_f64()
        };
        exchange(COUNT / 10);
        exchange(COUNT) / f64::from(COUNT) / 2.0 * 1e9
    }
}

/// Rank 0's text, on both ranks.
pub fn broadcast(pair: &mut Pair, text: String) -> Result<String> {
    if pair.is_sender {
        pair.endpoint.send((pair.peer, CONTROL), text.as_bytes())?;
        return Ok(text);
    }
    let mut bytes = [0; 256];
    let status = pair.endpoint.receive((pair.peer, CONTROL), &mut bytes)?;
    Ok(str::from_utf8(&bytes[..status.length as usize])?.into())
}

/// A second connection between the ranks, over the same link, which a handle or a flow can own.
pub fn connect(pair: &mut Pair) -> Result<(Endpoint, Peer)> {
    let key = Key::new(broadcast(pair, format!("{:x}", fastrand::u128(..)))?)?;
    let mut endpoint = Endpoint::new(Config::with_key(key))?;
    if pair.is_sender {
        endpoint.listen(&match pair.endpoint.paths(pair.peer)?.link {
            "shm" => Address::random(),
            _ => "tcp:127.0.0.1:0".parse()?,
        })?;
    }
    let listening = endpoint.listening().first().map(Address::to_string);
    let address = broadcast(pair, listening.unwrap_or_default())?.parse()?;
    if !pair.is_sender {
        endpoint.start_connect(&address)?;
    }
    match endpoint.wait_event(None)? {
        Event::Joined(peer) => Ok((endpoint, peer)),
        Event::Lost(peer, cause) => bail!("{peer} did not join: {cause}"),
    }
}

/// Writes `value` at both ends of a payload of at least 8 bytes.
#[inline]
pub fn stamp(payload: &mut [u8], value: usize) {
    let (length, bytes) = (payload.len(), (value as u64).to_ne_bytes());
    payload[..8].copy_from_slice(&bytes);
    payload[length - 8..].copy_from_slice(&bytes);
}

/// Checks what [`stamp`] wrote.
#[inline]
pub fn check(payload: &[u8], value: usize) {
    let bytes = (value as u64).to_ne_bytes();
    assert!(
        payload.first_chunk() == Some(&bytes) && payload.last_chunk() == Some(&bytes),
        "wrong payload"
    );
}
