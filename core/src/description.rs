//! What a message says of itself ahead of its bytes, and the form of that on the wire.

use crate::{DIMENSIONS_MAX, DType, Error, Meta};

/// The most bytes that a name or user header has.
pub const HEADER_BYTES_MAX: usize = 512;

pub(crate) const ENCODED_BYTES_MAX: usize = 2 + 8 * DIMENSIONS_MAX + HEADER_BYTES_MAX;

/// What travels ahead of a message's bytes: a dtype with a shape, a header, both or neither.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Description {
    dtype: Option<DType>,
    shape: heapless::Vec<u64, DIMENSIONS_MAX>,
    header: heapless::Vec<u8, HEADER_BYTES_MAX>,
}

impl Description {
    /// Describes a tensor. An empty shape is a scalar.
    pub fn tensor(dtype: DType, shape: &[u64]) -> Result<Self, Error> {
        let too_many = Error::TooManyDimensions(shape.len());
        let shape = heapless::Vec::from_slice(shape).or(Err(too_many))?;
        Ok(Self {
            dtype: Some(dtype),
            shape,
            ..Self::default()
        })
    }

    /// The same with a name, or with any other bytes as its header.
    pub fn named(self, header: impl AsRef<[u8]>) -> Result<Self, Error> {
        let too_long = Error::HeaderTooLong(header.as_ref().len());
        let header = heapless::Vec::from_slice(header.as_ref()).or(Err(too_long))?;
        Ok(Self { header, ..self })
    }

    /// The element type, if the message is a tensor.
    pub fn dtype(&self) -> Option<DType> {
        self.dtype
    }

    /// The dimensions, outermost first.
    pub fn shape(&self) -> &[u64] {
        &self.shape
    }

    /// The dtype and shape, on the host, if the message is a tensor.
    #[inline]
    pub fn meta(&self) -> Option<Meta> {
        Meta::new(self.dtype?, &self.shape).ok()
    }

    /// The header's bytes.
    pub fn header(&self) -> &[u8] {
        &self.header
    }

    /// The header, if it is UTF-8.
    pub fn name(&self) -> Option<&str> {
        core::str::from_utf8(&self.header).ok()
    }

    /// Checks that a message of `length` bytes is the tensor described.
    pub(crate) fn check(&self, length: u64) -> Result<(), Error> {
        check(self.dtype, self.shape.iter().copied(), length)
    }

    /// Fills exactly [`encoded_bytes`](Self::encoded_bytes).
    pub(crate) fn encode(&self, room: &mut [u8]) {
        room[0] = self.dtype.map_or(0, |dtype| dtype as u8);
        room[1] = self.shape.len() as u8;
        let (shape, header) = room[2..].split_at_mut(8 * self.shape.len());
        for (bytes, dimension) in shape.as_chunks_mut().0.iter_mut().zip(&self.shape) {
            *bytes = dimension.to_le_bytes();
        }
        header.copy_from_slice(&self.header);
    }

    pub(crate) fn encoded_bytes(&self) -> usize {
        2 + 8 * self.shape.len() + self.header.len()
    }

    /// Decodes bytes that are [`valid`](Encoded::is_valid).
    pub(crate) fn decode(&mut self, bytes: &[u8]) {
        let encoded = Encoded::parse(bytes).expect("a description is checked as it arrives");
        self.set(encoded.dtype, encoded.shape(), encoded.header);
    }

    pub(crate) fn assign(&mut self, other: &Self) {
        self.set(other.dtype, other.shape.iter().copied(), &other.header);
    }

    /// Describes a tensor, or no tensor, under a header that is known to fit.
    pub(crate) fn assign_parts(&mut self, meta: Option<&Meta>, header: &[u8]) {
        let shape = meta.map_or(&[][..], Meta::shape);
        self.set(meta.map(Meta::dtype), shape.iter().copied(), header);
    }

    /// Works in place, because a description is large for a firmware's stack.
    fn set(&mut self, dtype: Option<DType>, shape: impl Iterator<Item = u64>, header: &[u8]) {
        self.dtype = dtype;
        self.shape.clear();
        self.shape.extend(shape);
        self.header.clear();
        let fits = self.header.extend_from_slice(header).is_ok();
        debug_assert!(fits);
    }
}

/// A view of a description's bytes on the wire.
#[derive(Default)]
pub(crate) struct Encoded<'a> {
    dtype: Option<DType>,
    shape: &'a [[u8; 8]],
    header: &'a [u8],
}

impl<'a> Encoded<'a> {
    /// Whether `bytes` describe a message of `length` bytes.
    pub fn is_valid(bytes: &'a [u8], length: u64) -> bool {
        Self::parse(bytes).is_some_and(|it| check(it.dtype, it.shape(), length).is_ok())
    }

    /// No bytes at all are the empty description.
    fn parse(bytes: &'a [u8]) -> Option<Self> {
        if bytes.is_empty() {
            return Some(Self::default());
        }
        let (&[code, dimensions], rest) = bytes.split_first_chunk()?;
        let (shape, header) = rest.split_at_checked(8 * usize::from(dimensions))?;
        let dtype = match (code, dimensions) {
            (0, 0) => None,
            _ => Some(*DType::ALL.get(usize::from(code).checked_sub(1)?)?),
        };
        let shape = shape.as_chunks().0;
        let fits = shape.len() <= DIMENSIONS_MAX && header.len() <= HEADER_BYTES_MAX;
        fits.then_some(Self {
            dtype,
            shape,
            header,
        })
    }

    fn shape(&self) -> impl Iterator<Item = u64> {
        self.shape.iter().copied().map(u64::from_le_bytes)
    }
}

fn check(dtype: Option<DType>, shape: impl Iterator<Item = u64>, length: u64) -> Result<(), Error> {
    match dtype.map(|dtype| shape.fold(dtype.bytes(), u64::saturating_mul)) {
        Some(described) if described != length => Err(Error::ShapeMismatch { described, length }),
        _ => Ok(()),
    }
}
