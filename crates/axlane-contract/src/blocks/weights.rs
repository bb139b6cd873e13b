//! Quantised weights, rearranged into panels. They keep their size, give or take a few bits of scales.

use std::fmt;

use axlane_simd::Isa;
use axlane_tensor::{Constant, Encoding, Group, Storage};
use axlane_threads::Pool;

use super::form::{FACTORED_GROUPS, Form, STEPS, VECTORS, pieces};
use crate::{
    EncodedRows, Error,
    layout::allocate,
    micro::Microkernels,
    weights::{PARALLEL_BYTES, WAVE_BYTES},
};

/// Any deeper, and one chain of `f32` sums would lose digits.
const MAX_DEPTH: usize = 1 << 16;

/// Quantised weights laid out for a [`BlockGemm`](crate::BlockGemm). Each of the source's rows is one column of B.
pub struct PackedBlocks {
    storage: Storage,
    pub(super) isa: Isa,
    pub(super) encoding: Encoding,
    pub(super) form: Form,
    pub(super) depth: usize,
    pub(super) cols: usize,
    /// The columns in a panel.
    pub(super) width: usize,
}

impl PackedBlocks {
    /// Whether these rows have a packed form. [`Gemm::encoded`](crate::Gemm::encoded) takes any.
    pub fn suit(rows: EncodedRows<'_>) -> bool {
        Self::form(rows).is_some()
    }

    fn form(rows: EncodedRows<'_>) -> Option<Form> {
        let mut form = Form::of(rows.encoding)?;
        for part in rows.parts.iter().filter(|_| rows.encoding.is_bare()) {
            let scales =
                part.scales().filter(|own| own.block_len.is_multiple_of(Group::LEN) && own.blocks.is_none())?;
            form.has_offset |= scales.zero_points.is_some();
        }
        ((1..=MAX_DEPTH).contains(&rows.len) && rows.len.is_multiple_of(Group::LEN)).then_some(form)
    }

    /// Packs `rows`. Those in a mapped file leave resident memory as they are read.
    ///
    /// # Errors
    /// If they do not [suit](Self::suit), or memory runs out.
    pub fn pack(isa: Isa, rows: EncodedRows<'_>, pool: &Pool) -> Result<Self, Error> {
        let EncodedRows { encoding, len: depth, count: cols, .. } = rows;
        let Some(form) = Self::form(rows) else {
            return Err(Error::Invalid(format!("these rows of {depth} in {encoding} have no packed form")));
        };
        let width = VECTORS * Microkernels::of(isa).lanes();
        let panel_bytes = width * form.column_bytes(depth / Group::LEN);
        let bytes = cols.div_ceil(width) * panel_bytes;
        let (mut storage, pool) = (allocate(bytes)?, if bytes < PARALLEL_BYTES { Pool::serial() } else { pool });
        let wave_panels = WAVE_BYTES.div_ceil(panel_bytes);
        for (wave, panels) in storage.as_mut_slice::<u8>().chunks_mut(wave_panels * panel_bytes).enumerate() {
            pool.for_each_chunk(panels, panel_bytes, |panel, target| {
                let first = (wave * wave_panels + panel) * width;
                for lane in 0..width.min(cols - first) {
                    pack_column(encoding, form, rows.locate(first + lane), target, lane, width);
                }
            });
            rows.release();
        }
        Ok(Self { storage, isa, encoding, form, depth, cols, width })
    }

    /// The memory that the weights take.
    pub fn size_in_bytes(&self) -> usize {
        self.storage.as_slice::<u8>().len()
    }

    /// The panel that starts at column `col`.
    pub(super) fn panel(&self, col: usize) -> *const u8 {
        self.storage.as_slice::<u8>()[col * self.form.column_bytes(self.depth / Group::LEN)..].as_ptr()
    }
}

fn pack_column(encoding: Encoding, form: Form, row: (&Constant, usize), panel: &mut [u8], lane: usize, width: usize) {
    // A copy of the loop for each encoding, in which its layout is known.
    macro_rules! specialised {
        ($($name:ident)*) => {
            match encoding {
                $(Encoding::$name => pack_groups(Encoding::$name, form.has_offset, row, panel, lane, width),)*
                _ => unreachable!("{encoding} has no packed form"),
            }
        };
    }
    specialised!(Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 Q3K Q4K Q5K Q6K Iq4Nl Iq4Xs Int2 Uint2 Int4 Uint4 Int8 Uint8);
}

#[inline(always)]
fn pack_groups(
    encoding: Encoding,
    has_offset: bool,
    (matrix, row): (&Constant, usize),
    mut panel: &mut [u8],
    lane: usize,
    width: usize,
) {
    #[inline(always)]
    fn put<const N: usize>(panel: &mut &mut [u8], lane: usize, width: usize, bytes: [u8; N]) {
        panel.split_off_mut(..N * width).expect("the panel has every group").as_chunks_mut().0[lane] = bytes;
    }

    let form = Form::of(encoding).expect("it was checked");
    let (bytes, groups) = (matrix.stored_row(row), matrix.shape()[1] / Group::LEN);
    let groups_per_block = matrix.scales().map_or(1, |scales| scales.block_len / Group::LEN);
    let [mut scales, mut zeros] =
        [0; 2].map(|_| vec![0.0; if form.is_wide { groups.div_ceil(groups_per_block) } else { 0 }]);
    if form.is_wide {
        matrix.decode_scales(row, 0, &mut scales, &mut zeros);
    }
    for index in 0..groups {
        let group = encoding.group(bytes, index);
        if form.is_wide {
            let block = if groups_per_block == 1 { index } else { index / groups_per_block };
            put(&mut panel, lane, width, scales[block].to_le_bytes());
            if has_offset {
                let zero = zeros[block] + f32::from(form.middle() - encoding.usual_zero_point());
                put(&mut panel, lane, width, zero.to_le_bytes());
            }
        } else if !form.is_factored || index.is_multiple_of(FACTORED_GROUPS) {
            put(&mut panel, lane, width, group.scale.to_le_bytes());
            if let Some(offset) = group.offset {
                put(&mut panel, lane, width, offset.to_le_bytes());
            }
        }
        if form.is_factored {
            let second = if form.has_offset { group.offset_factors[0] } else { group.factors[1] };
            put(&mut panel, lane, width, [group.factors[0] as u8, second as u8]);
        }
        let (steps, mut words): ([u32; STEPS], _) = (bytemuck::cast(group.codes), [0u32; STEPS]);
        for (step, codes) in steps.into_iter().enumerate() {
            for piece in pieces(form.bits, step) {
                words[piece.word] |= (codes & piece.mask) << piece.shift;
            }
        }
        for word in &words[..form.bits] {
            put(&mut panel, lane, width, word.to_le_bytes());
        }
    }
}

impl fmt::Debug for PackedBlocks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PackedBlocks({} x {} of {}, {})", self.depth, self.cols, self.encoding, self.isa)
    }
}
