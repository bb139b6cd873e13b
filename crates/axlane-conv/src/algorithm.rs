//! The algorithms, and the geometries that each can compute.

use std::fmt;

use axlane_simd::Isa;
use serde::{Deserialize, Serialize};

use crate::geometry::Shape;
use crate::{Error, Geometry, cost, depthwise, direct, winograd};

/// A way to compute a convolution.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Algorithm {
    /// A matrix product that reads each tap through a table of pointers. Computes any geometry.
    Direct,
    /// A plain matrix product, for an unpadded 1x1 filter at any stride.
    Pointwise,
    /// A matrix product that reads each filter row as one run, for few input channels.
    Stem,
    /// Vectors of channels, for one input and one output channel in each group.
    Depthwise,
    /// The depthwise kernel with inputs repeated across lanes, for filters three wide and narrow groups.
    Grouped,
    /// Winograd's F(2,3): 2.25 times fewer multiplications than direct, with 1.78 times the weights.
    Winograd23,
    /// Winograd's F(4,3): 4 times fewer multiplications than direct, with 4 times the weights.
    Winograd43,
}

/// Whether the Winograd algorithms may be chosen. They round differently, and a few times more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Winograd {
    /// Where they are expected to be faster.
    #[default]
    On,
    /// Never.
    Off,
}

impl Algorithm {
    /// Among equal costs, the earlier is preferred.
    const ALL: [Self; 7] =
        [Self::Depthwise, Self::Pointwise, Self::Direct, Self::Stem, Self::Grouped, Self::Winograd23, Self::Winograd43];

    /// The algorithm that is expected to be fastest within a network, on any number of threads.
    ///
    /// # Errors
    /// If the geometry is invalid.
    pub fn choose(geometry: &Geometry, isa: Isa, winograd: Winograd) -> Result<Self, Error> {
        Ok(Self::candidates(geometry, isa, winograd)?[0])
    }

    /// Every algorithm that can compute `geometry`, fastest first by the same estimate. Never empty.
    ///
    /// # Errors
    /// If the geometry is invalid.
    pub fn candidates(geometry: &Geometry, isa: Isa, winograd: Winograd) -> Result<Vec<Self>, Error> {
        let shape = Shape::new(geometry)?;
        let allowed = |algorithm: &Self| winograd == Winograd::On || !algorithm.is_winograd();
        let mut legal: Vec<_> = Self::ALL.into_iter().filter(allowed).filter(|a| a.check(&shape).is_ok()).collect();
        legal.sort_by(|&a, &b| cost::with_packing(a, &shape, isa).total_cmp(&cost::with_packing(b, &shape, isa)));
        Ok(legal)
    }

    /// The name used in kernel names and when serialised.
    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Pointwise => "pointwise",
            Self::Stem => "stem",
            Self::Depthwise => "depthwise",
            Self::Grouped => "grouped",
            Self::Winograd23 => "winograd23",
            Self::Winograd43 => "winograd43",
        }
    }

    /// Whether this is one of Winograd's algorithms.
    pub fn is_winograd(self) -> bool {
        matches!(self, Self::Winograd23 | Self::Winograd43)
    }

    /// Whether the kernel works on strips of pixels, every channel at a time.
    pub(crate) fn is_depthwise(self) -> bool {
        matches!(self, Self::Depthwise | Self::Grouped)
    }

    pub(crate) fn check(self, shape: &Shape) -> Result<(), Error> {
        let [_, columns] = shape.window;
        let (legal, needs) = match self {
            Self::Direct => return Ok(()),
            Self::Pointwise => {
                (shape.window.iter().all(|w| w.size == 1 && w.pads == [0; 2]), "a 1x1 filter without padding")
            }
            Self::Stem => (
                shape.groups == 1
                    && columns.dilation == 1
                    && (1..=direct::MAX_DEPTH).contains(&(columns.size * shape.in_channels)),
                "one group, and undilated filter rows of 1 to 576 weights",
            ),
            Self::Depthwise => (
                shape.group_inputs() == 1 && shape.group_outputs() == 1,
                "one input and one output channel in each group",
            ),
            Self::Grouped => (
                (columns.size, columns.dilation) == (3, 1)
                    && columns.stride <= 2
                    && shape.groups > 1
                    && shape.group_inputs() > 0
                    && matches!(shape.group_outputs(), 1 | 2 | 4 | 8 | 16 | 32),
                "undilated filter rows of 3 taps at stride 1 or 2, and several groups of 1, 2, 4, 8, 16 or 32 output channels",
            ),
            Self::Winograd23 | Self::Winograd43 => (
                shape.window.iter().all(|w| w.size == 3 && w.stride == 1)
                    && shape.in_channels.min(shape.out_channels) >= winograd::MIN_CHANNELS,
                "a 3x3 filter of stride 1, with at least 16 input and 16 output channels",
            ),
        };
        if legal { Ok(()) } else { Err(Error::Algorithm { algorithm: self, needs }) }
    }

    /// The level that the kernel runs at when `isa` is asked for.
    pub(crate) fn level(self, shape: &Shape, isa: Isa) -> Isa {
        if self.is_depthwise() { depthwise::fitting_level(shape, self, isa) } else { isa }
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
