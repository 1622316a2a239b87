//! The messages of a stream, and the buffers of every kind that they travel in.

use std::sync::LazyLock;

use anyhow::{Result, anyhow, ensure};
use fastrand::Rng;
use tensorway::{Buffer, Lease, Mappable, Memory, Pool, Scattered};

pub const LAYERS: usize = 2;
pub const PAGE_BYTES: usize = 4096;
pub const BYTES_MAX: usize = 640 << 10;
const UNIT: usize = LAYERS * PAGE_BYTES;
const GAP_BYTES: usize = 64;
const UNTOUCHED: u8 = 0xa5;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; BYTES_MAX + (64 << 10)];
    Rng::with_seed(0).fill(&mut noise);
    noise
});

/// Both ends work out the bytes of message `number` in the stream that `salt` names.
pub fn message(salt: u64, number: u64) -> &'static [u8] {
    let mut random = Rng::with_seed(salt ^ number.wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let length = match random.u8(..10) {
        0..3 => random.usize(..64),
        3 => random.usize(..4096),
        4 => random.usize(..70_000),
        5 => random.usize(..BYTES_MAX),
        6 | 7 => UNIT * random.usize(1..8),
        _ => UNIT * random.usize(1..=BYTES_MAX / UNIT),
    };
    &NOISE[random.usize(..NOISE.len() - BYTES_MAX)..][..length]
}

#[derive(Debug)]
pub enum Cargo {
    Ordinary(Vec<u8>),
    Mappable(Mappable<u8>),
    Paged(Lease<u8>),
    /// Pages with a gap before, between and after them.
    Strided(Scattered<Vec<u8>>),
}

impl Cargo {
    /// A buffer of any kind that can have this length. With no pool, it is not mappable.
    pub fn new(length: usize, pool: Option<&Pool<u8>>, random: &mut Rng) -> Result<Self> {
        let is_pages = length > 0 && length.is_multiple_of(UNIT);
        let mut cargo = match (random.u8(..if is_pages { 5 } else { 2 }), pool) {
            (1, Some(_)) => Self::Mappable(Mappable::zeroed(length)?),
            (2 | 3, Some(pool)) => Self::Paged(pool.lease(length / UNIT)?),
            (0 | 1, _) => Self::Ordinary(vec![0; length]),
            _ => {
                let (pages, stride) = (length / PAGE_BYTES, PAGE_BYTES + GAP_BYTES);
                let memory = vec![UNTOUCHED; GAP_BYTES + pages * stride];
                let (shape, strides) = ([pages, PAGE_BYTES], [stride as isize, 1]);
                Self::Strided(Scattered::strided(memory, GAP_BYTES, &shape, &strides)?)
            }
        };
        cargo.for_each_run(|_, run| run.fill(UNTOUCHED));
        Ok(cargo)
    }

    /// Shows each run with its position in the message.
    pub fn for_each_run(&mut self, mut visit: impl FnMut(usize, &mut [u8])) {
        match self {
            Self::Ordinary(bytes) => visit(0, bytes),
            Self::Mappable(bytes) => visit(0, bytes),
            Self::Paged(lease) => {
                let pages = lease.pages().len();
                for run in 0..LAYERS * pages {
                    visit(run * PAGE_BYTES, lease.page_mut(run / pages, run % pages));
                }
            }
            Self::Strided(view) => {
                let runs = view.elements_mut(0)[GAP_BYTES..].chunks_mut(PAGE_BYTES + GAP_BYTES);
                for (number, run) in runs.enumerate() {
                    visit(number * PAGE_BYTES, &mut run[..PAGE_BYTES]);
                }
            }
        }
    }

    pub fn holds(&mut self, bytes: &[u8]) -> bool {
        let mut is_same = true;
        self.for_each_run(|at, run| is_same &= *run == bytes[at..][..run.len()]);
        is_same
    }

    /// Tells it from any other buffer that is out at the same time, unless it is empty.
    pub fn address(&mut self) -> usize {
        let mut last = 0;
        self.for_each_run(|_, run| last = run.as_ptr().addr());
        last
    }

    /// The buffer of a completion. Nothing may have been written between its runs.
    pub fn from_buffer(buffer: Buffer) -> Result<Self> {
        fn take<M: Memory>(buffer: Buffer, wrap: fn(M) -> Cargo) -> Result<Cargo, Buffer> {
            buffer.downcast().map(wrap)
        }
        let cargo = take(buffer, Self::Ordinary)
            .or_else(|it| take(it, Self::Mappable))
            .or_else(|it| take(it, Self::Paged))
            .or_else(|it| take(it, Self::Strided))
            .map_err(|_| anyhow!("a buffer came back with another type"))?;
        if let Self::Strided(view) = &cargo {
            let mut parts = view.allocations()[0].chunks(PAGE_BYTES + GAP_BYTES);
            let is_intact = parts.all(|it| it[..GAP_BYTES] == [UNTOUCHED; GAP_BYTES]);
            ensure!(is_intact, "bytes outside a layout were written");
        }
        Ok(cargo)
    }
}
