//! Buffers whose kind is chosen at run time, and what they are filled with.

use std::ops::{Deref, DerefMut};

use tensorway::MemoryKind::{self, Mappable, Ordinary};
use tensorway::Scattered;

/// The kinds of host memory.
pub const KINDS: [MemoryKind; 2] = [Ordinary, Mappable];

/// The sender's and the receiver's kinds: one pair for each method of a large transfer.
pub const PAIRS: [(MemoryKind, MemoryKind); 4] = [
    (Ordinary, Ordinary),
    (Ordinary, Mappable),
    (Mappable, Ordinary),
    (Mappable, Mappable),
];

/// How one side of a transfer gives its bytes to the endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    /// As a slice of this kind, to a blocking call.
    Borrowed(MemoryKind),
    /// As a buffer of this kind that is posted.
    Owned(MemoryKind),
}

impl Storage {
    /// Each way, with each kind.
    pub const ALL: [Self; 4] = [
        Self::Borrowed(Ordinary),
        Self::Borrowed(Mappable),
        Self::Owned(Ordinary),
        Self::Owned(Mappable),
    ];

    /// `bytes` in memory of its kind.
    pub fn hold(self, bytes: Vec<u8>) -> Held {
        let (Self::Borrowed(kind) | Self::Owned(kind)) = self;
        Held::new(kind, bytes)
    }

    /// What the path report counts it as.
    pub fn reported(self) -> MemoryKind {
        match self {
            Self::Borrowed(_) => Ordinary,
            Self::Owned(kind) => kind,
        }
    }
}

/// A buffer of either kind.
pub enum Held {
    /// On the heap.
    Ordinary(Vec<u8>),
    /// Where peers on the host can map it.
    Mappable(tensorway::Mappable<u8>),
}

impl Held {
    /// One that holds `bytes`.
    pub fn new(kind: MemoryKind, bytes: Vec<u8>) -> Self {
        match kind {
            Mappable => Self::Mappable(tensorway::Mappable::from_slice(&bytes).unwrap()),
            _ => Self::Ordinary(bytes),
        }
    }

    /// One of zeros.
    pub fn zeroed(kind: MemoryKind, length: usize) -> Self {
        Self::new(kind, vec![0; length])
    }

    /// One of [`noise`].
    pub fn noise(kind: MemoryKind, seed: u64, length: usize) -> Self {
        Self::new(kind, noise(seed, length))
    }
}

impl Deref for Held {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Ordinary(bytes) => bytes,
            Self::Mappable(bytes) => bytes,
        }
    }
}

impl DerefMut for Held {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Ordinary(bytes) => bytes,
            Self::Mappable(bytes) => bytes,
        }
    }
}

impl std::fmt::Debug for Held {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Held({} bytes)", self.len())
    }
}

/// Seeded bytes.
pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// A message of 120 GiB in one MiB of memory, which is still under way whenever a test looks.
pub fn endless(kind: MemoryKind, fill: u8) -> Scattered<Held> {
    let memory = Held::new(kind, vec![fill; 1 << 20]);
    Scattered::strided(memory, 0, &[120 << 10, 1 << 20], &[0, 1]).unwrap()
}

/// Names the first difference, where `assert_eq!` would print megabytes.
#[track_caller]
pub fn assert_same(actual: &[u8], expected: &[u8], case: impl std::fmt::Debug) {
    if actual != expected {
        let at = std::iter::zip(actual, expected).position(|(a, b)| a != b);
        let lengths = (actual.len(), expected.len());
        panic!("{case:?}: {lengths:?} bytes differ at {at:?}");
    }
}
