//! The types of values.

use std::{fmt, sync::Arc};

use crate::{
    DType, Dim,
    error::Result,
    print::{Listed, Name},
};

/// The most axes that a value may have.
pub const MAX_RANK: usize = 32;

/// One axis of a value.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Axis {
    /// What the axis means. Operations address axes by position, and pass names on to their results.
    pub name: Option<Arc<str>>,
    /// Its length.
    pub size: Dim,
}

impl Axis {
    /// An axis with a name.
    pub fn named(name: &str, size: impl Into<Dim>) -> Self {
        Self { name: Some(name.into()), size: size.into() }
    }

    /// The same name with another size.
    #[must_use]
    pub fn resized(&self, size: impl Into<Dim>) -> Self {
        Self { name: self.name.clone(), size: size.into() }
    }

    /// How messages refer to this axis, which is at `position`.
    pub(crate) fn label(&self, position: usize) -> String {
        self.name.as_deref().map_or_else(|| format!("axis {position}"), |name| format!("axis {}", Name(name)))
    }
}

impl<T: Into<Dim>> From<T> for Axis {
    fn from(size: T) -> Self {
        Self { name: None, size: size.into() }
    }
}

/// An element type and a list of axes.
#[derive(Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Type {
    /// The type of the elements.
    pub dtype: DType,
    /// The axes, outermost first. A scalar has none.
    pub axes: Vec<Axis>,
}

impl Type {
    /// A tensor type. The axes may be given as [`Axis`], [`Dim`] or plain numbers.
    pub fn new(dtype: DType, axes: impl IntoIterator<Item = impl Into<Axis>>) -> Self {
        Self { dtype, axes: axes.into_iter().map(Into::into).collect() }
    }

    /// The type of a tensor with this shape.
    pub fn fixed(dtype: DType, shape: &[usize]) -> Self {
        Self::new(dtype, shape.iter().copied())
    }

    /// The same axes with another element type.
    #[must_use]
    pub fn with_dtype(&self, dtype: DType) -> Self {
        Self { dtype, ..self.clone() }
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.axes.len()
    }

    /// The size of one axis. Panics if there is no such axis.
    pub fn size(&self, axis: usize) -> &Dim {
        &self.axes[axis].size
    }

    /// The sizes of the axes.
    pub fn sizes(&self) -> impl DoubleEndedIterator<Item = &Dim> + ExactSizeIterator + Clone {
        self.axes.iter().map(|axis| &axis.size)
    }

    /// The sizes, if all are known.
    pub fn shape(&self) -> Option<Vec<usize>> {
        self.sizes().map(Dim::as_size).collect()
    }

    /// The number of elements.
    pub fn element_count(&self) -> Dim {
        self.sizes().product()
    }

    /// Whether the sizes are the same, whatever the axes' names and the element types.
    pub fn same_sizes(&self, other: &Self) -> bool {
        self.sizes().eq(other.sizes())
    }

    /// The same type with every size passed through `map`.
    #[must_use]
    pub fn map_dims(&self, map: &mut dyn FnMut(&Dim) -> Dim) -> Self {
        Self::new(self.dtype, self.axes.iter().map(|axis| axis.resized(map(&axis.size))))
    }

    pub(crate) fn validate(&self) -> Result<()> {
        ensure!(self.rank() <= MAX_RANK, "a value has {} axes, and at most {MAX_RANK} are supported", self.rank());
        let mut known_bytes = self.dtype.size() as i64;
        for (position, axis) in self.axes.iter().enumerate() {
            ensure!(
                axis.size.is_valid(),
                "the size of {} overflows, divides by zero or is too complex to track",
                axis.label(position)
            );
            let Some(size) = axis.size.as_fixed() else { continue };
            ensure!(size >= 0, "{} would have the negative size {size}", axis.label(position));
            let Some(bytes) = known_bytes.checked_mul(size.max(1)) else { bail!("{self} has too many elements") };
            known_bytes = bytes;
        }
        Ok(())
    }
}

impl fmt::Display for Axis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "{}={}", Name(name), self.size),
            None => self.size.fmt(f),
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]", self.dtype, Listed(&self.axes))
    }
}

impl fmt::Debug for Axis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Debug for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
