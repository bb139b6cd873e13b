//! The weights of the classes, cut into the blocks that a cross-entropy takes in turn.

use std::{ops::Range, slice};

use axlane_simd::Isa;
use axlane_threads::Pool;

use axlane_contract::{
    EncodedRows, Error, PackedWeights, Strides, WeightSource, WeightType, ensure,
    layout::{even_size, pieces},
    micro::{MAX_NR, Microkernels},
    pack,
};

/// A block's logits for a few hundred rows stay in L3, and a product over it is long enough to share among threads.
const MAX_BLOCK: usize = 2304;

/// The classes in each block but the last.
pub(super) fn block_len(classes: usize) -> usize {
    even_size(classes, MAX_BLOCK, MAX_NR)
}

pub(super) fn blocks(classes: usize) -> impl Iterator<Item = Range<usize>> {
    pieces(0..classes, block_len(classes))
}

/// Which of a cross-entropy's two products a packing serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ClassProduct {
    /// The one that sums over the width, and gives the logits.
    Logits,
    /// The one that sums over the classes, and gives the gradient.
    Gradient,
}

/// A matrix of `classes` by `width`, packed for one product of a [`CrossEntropy`](crate::CrossEntropy).
#[derive(Debug)]
pub struct PackedClasses {
    pub(super) blocks: Vec<PackedWeights>,
    pub(super) product: ClassProduct,
    pub(super) sizes: [usize; 2],
    pub(super) element: WeightType,
}

impl PackedClasses {
    /// Packs row-major little-endian elements at any alignment. They keep their type.
    ///
    /// # Errors
    /// If `bytes` is not of that size, or memory runs out.
    pub fn pack(
        isa: Isa,
        bytes: &[u8],
        element: WeightType,
        sizes @ [classes, width]: [usize; 2],
        product: ClassProduct,
        pool: &Pool,
    ) -> Result<Self, Error> {
        let needed = Strides::row_major(width).extent("the weights", classes, width)? * element.size();
        ensure!(bytes.len() == needed, "the weights have {} bytes, but {classes} x {width} need {needed}", bytes.len());
        let pack = |block: Range<usize>| {
            let (depth, cols, strides) = match product {
                ClassProduct::Logits => (width, block.len(), Strides::col_major(width)),
                ClassProduct::Gradient => (block.len(), width, Strides::row_major(width)),
            };
            let source = WeightSource::new(&bytes[block.start * width * element.size()..], element, cols, strides);
            PackedWeights::pack(isa, depth, &[source], pool)
        };
        Ok(Self { blocks: blocks(classes).map(pack).collect::<Result<_, _>>()?, product, sizes, element })
    }

    /// The memory that the weights take.
    pub fn size_in_bytes(&self) -> usize {
        self.blocks.iter().map(PackedWeights::size_in_bytes).sum()
    }

    /// Copies out the weights of one class, from a packing for the gradient.
    pub(super) fn read_class(&self, class: usize, out: &mut [f32]) {
        let len = block_len(self.sizes[0]);
        let (block, row) = (&self.blocks[class / len], class % len);
        assert!(row < block.depth() && out.len() == block.cols());
        let (nr, mut wide) = (Microkernels::of(block.isa()).nr(), [0.0; MAX_NR]);
        for (panel, out) in out.chunks_mut(nr).enumerate() {
            let start = block.panels(row, panel * nr).start;
            // SAFETY: the row exists, and a row of a panel holds `nr` aligned elements, padding included.
            unsafe {
                match self.element {
                    WeightType::F32 => wide[..nr].copy_from_slice(slice::from_raw_parts(start.cast(), nr)),
                    half => pack::widen(block.isa(), half, slice::from_raw_parts(start.cast(), nr), &mut wide[..nr]),
                }
            }
            out.copy_from_slice(&wide[..out.len()]);
        }
    }
}

/// The weights of a [`CrossEntropy`](crate::CrossEntropy), `classes` by `width`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum ClassWeights<'a> {
    /// Row-major, for weights that change.
    Dense(&'a [f32]),
    /// Packed for the logits, and also for the gradient if that is wanted.
    Packed(&'a PackedClasses, Option<&'a PackedClasses>),
    /// A row for each class, decoded as it is needed.
    Encoded(EncodedRows<'a>),
}

impl ClassWeights<'_> {
    pub(super) fn read_class(self, class: usize, out: &mut [f32]) {
        match self {
            Self::Dense(values) => out.copy_from_slice(&values[class * out.len()..][..out.len()]),
            Self::Encoded(rows) => rows.decode(class, 0, out),
            Self::Packed(_, packed) => packed.expect("the gradient's product has read it").read_class(class, out),
        }
    }
}
