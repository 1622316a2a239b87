//! Dimensions that may depend on a run's parameters.

use core::fmt;
use core::ops::{Add, Sub};

use crate::{DIMENSIONS_MAX, DType, Meta, Place};

/// How many run-time parameters a graph can have.
pub const PARAMETERS_MAX: usize = 4;

/// The values of a run's parameters.
pub type Parameters = [u32; PARAMETERS_MAX];

/// A length or a position: a number, or a sum of parameters and a number.
///
/// Sizes are equal if they are the same sum, whatever their bounds.
#[derive(Clone, Copy, Default)]
pub struct Size {
    pub(super) constant: i64,
    pub(super) factors: [u16; PARAMETERS_MAX],
    bound: u64,
}

impl Size {
    /// One parameter of a run. Memory is planned for its being `bound`. There is none from
    /// [`PARAMETERS_MAX`] on.
    pub fn parameter(index: usize, bound: u32) -> Option<Self> {
        let mut size = Self::default();
        (*size.factors.get_mut(index)?, size.bound) = (1, bound.into());
        Some(size)
    }

    /// `constant`, plus each parameter times its factor. With no factor, `bound` is not used.
    pub fn from_terms(constant: i64, factors: [u16; PARAMETERS_MAX], bound: u64) -> Self {
        let is_fixed = factors == [0; PARAMETERS_MAX];
        Self {
            constant,
            factors,
            bound: if is_fixed {
                constant.max(0) as u64
            } else {
                bound
            },
        }
    }

    /// Its constant, and the factor of each parameter.
    pub fn terms(&self) -> (i64, [u16; PARAMETERS_MAX]) {
        (self.constant, self.factors)
    }

    /// Whether it depends on no parameter.
    pub fn is_fixed(&self) -> bool {
        self.factors == [0; PARAMETERS_MAX]
    }

    /// The most that it can be.
    pub fn bound(&self) -> u64 {
        self.bound
    }

    /// The same with a bound of at most `bound`, unless it is fixed.
    pub(super) fn at_most(mut self, bound: u64) -> Self {
        if !self.is_fixed() {
            self.bound = self.bound.min(bound);
        }
        self
    }

    /// Its value in a run. It is not negative if the parameters have been checked.
    #[inline]
    pub fn at(&self, parameters: &Parameters) -> i64 {
        let terms = self.factors.iter().zip(parameters);
        let sum = terms.map(|(&factor, &value)| i64::from(factor) * i64::from(value));
        self.constant.saturating_add(sum.sum())
    }

    /// How many of the parameters a run has to give for it.
    pub fn parameters(&self) -> usize {
        let last = self.factors.iter().rposition(|&factor| factor != 0);
        last.map_or(0, |index| index + 1)
    }

    /// Whether a sum has had more terms than it can count.
    pub(super) fn has_overflowed(&self) -> bool {
        self.factors.contains(&u16::MAX)
    }

    pub(super) fn is_one(&self) -> bool {
        *self == Self::from(1)
    }
}

impl From<u64> for Size {
    fn from(bound: u64) -> Self {
        Self {
            constant: bound.try_into().unwrap_or(i64::MAX),
            factors: [0; PARAMETERS_MAX],
            bound,
        }
    }
}

impl PartialEq for Size {
    fn eq(&self, other: &Self) -> bool {
        (self.constant, self.factors) == (other.constant, other.factors)
    }
}

impl<T: Into<Size>> Add<T> for Size {
    type Output = Self;

    fn add(self, other: T) -> Self {
        let other: Self = other.into();
        Self::from_terms(
            self.constant.saturating_add(other.constant),
            core::array::from_fn(|it| self.factors[it].saturating_add(other.factors[it])),
            self.bound.saturating_add(other.bound),
        )
    }
}

impl Sub<u64> for Size {
    type Output = Self;

    fn sub(mut self, other: u64) -> Self {
        self.constant = self.constant.saturating_sub_unsigned(other);
        self.bound = self.bound.saturating_sub(other);
        self
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut plus = "";
        for (index, factor) in self.factors.iter().enumerate() {
            match factor {
                0 => continue,
                1 => write!(f, "{plus}p{index}")?,
                _ => write!(f, "{plus}{factor}p{index}")?,
            }
            plus = "+";
        }
        match self.constant {
            constant if plus.is_empty() => write!(f, "{constant}"),
            0 => Ok(()),
            constant => write!(f, "{constant:+}"),
        }
    }
}

impl fmt::Debug for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A [`Meta`] whose dimensions are [`Size`]s. It becomes one [`at`](Self::at) a run's parameters.
#[derive(Clone, Copy, PartialEq)]
pub struct Shape {
    /// The element type.
    pub dtype: DType,
    /// Where the elements are.
    pub place: Place,
    rank: u8,
    /// Zero beyond the rank.
    sizes: [Size; DIMENSIONS_MAX],
}

impl Shape {
    /// The same with other dimensions, if there are at most [`DIMENSIONS_MAX`].
    pub fn with_sizes(&self, sizes: impl IntoIterator<Item = Size>) -> Option<Self> {
        let mut shape = Self::scalar(self.dtype, self.place);
        for size in sizes {
            *shape.sizes.get_mut(usize::from(shape.rank))? = size;
            shape.rank += 1;
        }
        Some(shape)
    }

    /// One element.
    pub fn scalar(dtype: DType, place: Place) -> Self {
        let (rank, sizes) = (0, [Size::default(); DIMENSIONS_MAX]);
        Self {
            dtype,
            place,
            rank,
            sizes,
        }
    }

    /// The dimensions, outermost first.
    #[inline]
    pub fn sizes(&self) -> &[Size] {
        &self.sizes[..self.rank()]
    }

    pub(super) fn sizes_mut(&mut self) -> &mut [Size] {
        &mut self.sizes[..self.rank.into()]
    }

    /// How many dimensions it has.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank.into()
    }

    /// Whether no dimension depends on a parameter.
    pub fn is_fixed(&self) -> bool {
        self.sizes().iter().all(Size::is_fixed)
    }

    /// Whether its strides are the same in every run, as a tensor from or for the outside needs.
    pub fn has_fixed_strides(&self) -> bool {
        let sizes = self.sizes().iter().skip_while(|it| it.is_one());
        sizes.skip(1).all(Size::is_fixed)
    }

    /// What it is in a run whose parameters have been checked.
    pub fn at(&self, parameters: &Parameters) -> Meta {
        self.meta(|size| size.at(parameters) as u64)
    }

    /// What it is at most.
    pub fn bound(&self) -> Meta {
        self.meta(Size::bound)
    }

    fn meta(&self, value: impl Fn(&Size) -> u64) -> Meta {
        let dimensions = self.sizes.each_ref().map(value);
        let meta = Meta::new(self.dtype, &dimensions[..self.rank()]);
        meta.expect("both have the same limit").on(self.place)
    }
}

impl Default for Shape {
    fn default() -> Self {
        Self::scalar(DType::F32, Place::HOST)
    }
}

impl From<Meta> for Shape {
    fn from(meta: Meta) -> Self {
        let sizes = meta.shape().iter().map(|&it| it.into());
        let shape = Self::scalar(meta.dtype(), meta.place()).with_sizes(sizes);
        shape.expect("both have the same limit")
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.sizes())?;
        self.place.write_suffix(f)
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
