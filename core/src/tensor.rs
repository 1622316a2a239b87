//! What is known of a tensor apart from its bytes: a dtype, a shape and a place.

use core::fmt;

use crate::Error;

/// The most dimensions that a shape has.
pub const DIMENSIONS_MAX: usize = 8;

/// The type of a tensor's elements. The discriminants are its wire codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum DType {
    F64 = 1,
    F32,
    F16,
    BF16,
    F8E4M3,
    F8E5M2,
    I64,
    I32,
    I16,
    I8,
    U64,
    U32,
    U16,
    U8,
    Bool,
}

impl DType {
    /// Every dtype, in order of wire code.
    pub const ALL: [Self; 15] = {
        use DType::*;
        [
            F64, F32, F16, BF16, F8E4M3, F8E5M2, I64, I32, I16, I8, U64, U32, U16, U8, Bool,
        ]
    };

    /// The size of one element.
    pub const fn bytes(self) -> u64 {
        match self {
            Self::F64 | Self::I64 | Self::U64 => 8,
            Self::F32 | Self::I32 | Self::U32 => 4,
            Self::F16 | Self::BF16 | Self::I16 | Self::U16 => 2,
            Self::F8E4M3 | Self::F8E5M2 | Self::I8 | Self::U8 | Self::Bool => 1,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NAMES: [&str; DType::ALL.len()] = [
            "f64", "f32", "f16", "bf16", "f8e4m3", "f8e5m2", "i64", "i32", "i16", "i8", "u64",
            "u32", "u16", "u8", "bool",
        ];
        f.pad(NAMES[*self as usize - 1])
    }
}

/// Whose memory a tensor is in. A dataflow's embedder numbers its devices from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place(pub u8);

impl Place {
    /// Memory that the processor reads.
    pub const HOST: Self = Self(0);

    /// Writes what follows the shape of a tensor that is here.
    pub(crate) fn write_suffix(self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::HOST => Ok(()),
            Self(number) => write!(f, " on device {number}"),
        }
    }
}

/// A tensor's dtype, shape and place. Its elements are contiguous, with the last dimension innermost.
#[derive(Clone, Copy, Eq)]
#[repr(C)]
pub struct Meta {
    /// The dtype's wire code, the rank and the place, a byte each. Whole words are copied with no
    /// stall, and separate bytes would not be.
    form: u64,
    bytes: u64,
    /// Zero beyond the rank.
    dimensions: [u64; DIMENSIONS_MAX],
}

impl Meta {
    /// No bytes, which is what a chain holds.
    pub const EMPTY: Self = Self::vector(DType::U8, 0);

    /// A tensor on the host. An empty shape is a scalar.
    #[inline]
    pub fn new(dtype: DType, shape: &[u64]) -> Result<Self, Error> {
        if shape.len() > DIMENSIONS_MAX {
            return Err(Error::TooManyDimensions(shape.len()));
        }
        Ok(Self {
            form: dtype as u64 | (shape.len() as u64) << 8,
            bytes: (shape.iter().copied()).fold(dtype.bytes(), u64::saturating_mul),
            dimensions: core::array::from_fn(|at| shape.get(at).copied().unwrap_or(0)),
        })
    }

    /// One element on the host.
    #[inline]
    pub const fn scalar(dtype: DType) -> Self {
        Self {
            form: dtype as u64,
            bytes: dtype.bytes(),
            dimensions: [0; DIMENSIONS_MAX],
        }
    }

    /// One dimension on the host.
    #[inline]
    pub const fn vector(dtype: DType, length: u64) -> Self {
        Self {
            form: dtype as u64 | 1 << 8,
            bytes: length.saturating_mul(dtype.bytes()),
            dimensions: [length, 0, 0, 0, 0, 0, 0, 0],
        }
    }

    /// The same in another place.
    #[inline]
    pub const fn on(self, place: Place) -> Self {
        let form = self.form & 0xffff | (place.0 as u64) << 16;
        Self { form, ..self }
    }

    /// The same with other dimensions.
    #[inline]
    pub fn with_shape(self, shape: &[u64]) -> Result<Self, Error> {
        Self::new(self.dtype(), shape).map(|meta| meta.on(self.place()))
    }

    /// The element type.
    #[inline]
    pub const fn dtype(&self) -> DType {
        DType::ALL[self.form as u8 as usize - 1]
    }

    /// Whether that is `dtype`.
    #[inline(always)]
    pub const fn holds(&self, dtype: DType) -> bool {
        self.form as u8 == dtype as u8
    }

    /// The dimensions, outermost first.
    #[inline]
    pub fn shape(&self) -> &[u64] {
        &self.dimensions[..usize::from((self.form >> 8) as u8).min(DIMENSIONS_MAX)]
    }

    /// Where the elements are.
    #[inline(always)]
    pub const fn place(&self) -> Place {
        Place((self.form >> 16) as u8)
    }

    /// How many elements it has, saturated.
    #[inline]
    pub fn elements(&self) -> u64 {
        self.shape().iter().copied().fold(1, u64::saturating_mul)
    }

    /// How many bytes it has, saturated.
    #[inline(always)]
    pub const fn bytes(&self) -> u64 {
        self.bytes
    }
}

/// With no call of `memcmp`, which would cost more than a dispatch.
impl PartialEq for Meta {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        const USUAL: usize = 3;
        let agree = |range: core::ops::Range<usize>| {
            range.fold(0, |sum, at| {
                sum | self.dimensions[at] ^ other.dimensions[at]
            }) == 0
        };
        self.form == other.form
            && agree(0..USUAL)
            && (self.shape().len() <= USUAL || agree(USUAL..DIMENSIONS_MAX))
    }
}

impl core::hash::Hash for Meta {
    fn hash<H: core::hash::Hasher>(&self, state: &mut H) {
        (self.form, self.shape()).hash(state);
    }
}

impl fmt::Display for Meta {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype(), self.shape())?;
        self.place().write_suffix(f)
    }
}

impl fmt::Debug for Meta {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
