//! What matching compares: a context, a source and a tag, of which the last two may be open.

/// A class is a set of these two bits: 1 for any tag, 2 for any source.
pub(super) const WILDCARD_CLASSES: usize = 4;
/// The class in which a message is filed under its sender's request id, to be found by a cancel.
pub(super) const TICKET_CLASS: usize = 4;

const CLASS_SHIFT: u32 = 29;
const ANY_TAG: u32 = 1 << CLASS_SHIFT;
const ANY_SOURCE: u32 = 2 << CLASS_SHIFT;

/// Open fields are zero, and the class is in the top bits of `source`, so that equal patterns are
/// equal keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Key {
    tag: u64,
    pub context: u32,
    source: u32,
}

impl Key {
    #[inline(always)]
    pub fn message(context: u32, source: u32, tag: u64) -> Self {
        Self {
            tag,
            context,
            source,
        }
    }

    #[inline(always)]
    pub fn pattern(context: u32, source: Option<u32>, tag: Option<u64>) -> Self {
        let source = source.unwrap_or(ANY_SOURCE) | if tag.is_none() { ANY_TAG } else { 0 };
        Self {
            tag: tag.unwrap_or(0),
            context,
            source,
        }
    }

    pub(super) fn ticket(source: u32, ticket: u64) -> Self {
        Self {
            tag: ticket,
            context: 0,
            source: source | (TICKET_CLASS as u32) << CLASS_SHIFT,
        }
    }

    #[inline(always)]
    pub fn source(self) -> Option<u32> {
        (self.source & ANY_SOURCE == 0).then_some(self.source & !ANY_TAG)
    }

    #[inline(always)]
    pub fn tag(self) -> Option<u64> {
        (self.source & ANY_TAG == 0).then_some(self.tag)
    }

    #[inline(always)]
    pub(super) fn class(self) -> usize {
        (self.source >> CLASS_SHIFT) as usize % WILDCARD_CLASSES
    }

    /// The one pattern of `class` that takes this message.
    #[inline(always)]
    pub(super) fn widened(self, class: usize) -> Self {
        let tag = if class & 1 == 0 { self.tag } else { 0 };
        let source = if class & 2 == 0 { self.source } else { 0 };
        Self {
            tag,
            context: self.context,
            source: source | (class as u32) << CLASS_SHIFT,
        }
    }

    /// The key under which an entry with `stamp` is filed in `class`.
    #[inline(always)]
    pub(super) fn filed(self, class: usize, stamp: u64) -> Self {
        if class == TICKET_CLASS {
            Self::ticket(self.source, stamp)
        } else {
            self.widened(class)
        }
    }

    /// Whether this pattern takes `message`.
    #[inline(always)]
    pub fn fits(self, message: Self) -> bool {
        self == message || self == message.widened(self.class())
    }

    /// Whether this pattern takes any message from `source`.
    pub fn listens_to(self, source: u32) -> bool {
        self.source().is_none_or(|own| own == source)
    }

    /// Seeded, so that a peer cannot choose tags that collide.
    #[inline(always)]
    pub(super) fn hash(self, seed: u64) -> u32 {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        let fold = |a: u64, b: u64| {
            let product = u128::from(a) * u128::from(b);
            product as u64 ^ (product >> 64) as u64
        };
        let rest = u64::from(self.context) << 32 | u64::from(self.source);
        fold(fold(self.tag ^ seed, ODD) ^ rest, ODD) as u32
    }
}
