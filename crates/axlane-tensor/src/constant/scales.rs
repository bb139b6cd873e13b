//! Constants made of codes, with their scales and zero points in tensors of their own.

use std::sync::Arc;

use super::{Constant, Encoded};
use crate::{DType, Encoding, Error, Tensor, byte_count, shape::Shape};

/// Blocks whose scales are decoded at a time.
const BLOCKS_AT_ONCE: usize = 32;

/// What turns [bare](Encoding::is_bare) codes into values: `(code - zero point) * scale`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scales {
    /// `f32`, with a row for each row of codes, and in it a value for each block.
    pub scales: Constant,
    /// The same. Without them, each is [the usual one](Encoding::usual_zero_point).
    pub zero_points: Option<Constant>,
    /// The values in a block. A row's last block may have fewer.
    pub block_len: usize,
    /// The block of each place in a row, where blocks are not runs of neighbours.
    pub blocks: Option<Vec<usize>>,
}

impl Constant {
    /// The `f32` rows of `len` values that the rows of `codes` begin with.
    ///
    /// `codes` is either `u8`, whose bytes are shared, or has a [code](Encoding::code_type) in each element.
    pub fn from_codes(encoding: Encoding, len: usize, codes: &Self) -> Result<Self, Error> {
        let unfit = || Error::Codes(format!("{codes:?} does not hold rows of {len} in {encoding}"));
        let (&stored_len, leading) = codes.shape.split_last().ok_or_else(unfit)?;
        let (shape, per_byte) = ([leading, &[len]].concat(), encoding.block_len());
        let (stored, row_bytes) = match codes.dtype {
            DType::U8 if !encoding.is_bare() => return Self::encoded(encoding, &shape, codes.stored.clone()),
            DType::U8 => (codes.stored.clone(), stored_len),
            dtype if Some(dtype) != encoding.code_type() || stored_len < len => return Err(unfit()),
            DType::I8 => (codes.stored.clone(), stored_len),
            _ => (packed(codes, per_byte)?.into(), stored_len.div_ceil(per_byte)),
        };
        byte_count(DType::F32, &shape)?;
        if row_bytes < len.div_ceil(per_byte) {
            return Err(unfit());
        }
        let encoded = Some(Arc::new(Encoded { padded_bytes: Some(row_bytes), ..Encoded::new(encoding) }));
        Ok(Self { dtype: DType::F32, shape: Shape::from_slice(&shape), stored, encoded })
    }

    /// These bare codes, with scales. Nothing is copied.
    pub fn scaled(&self, mut scales: Scales) -> Result<Self, Error> {
        let is_bare = |encoded: &&Arc<Encoded>| encoded.encoding.is_bare() && encoded.scales.is_none();
        let Some(encoded) = self.encoded.as_ref().filter(is_bare).filter(|encoded| encoded.places.is_none()) else {
            return Err(Error::Codes(format!("only bare codes take scales, and {self:?} is something else")));
        };
        let (len, block_len) = (self.row_len(), scales.block_len);
        let count = len.div_ceil(block_len.max(1));
        let shape = [&self.shape[..self.shape.len().saturating_sub(1)], &[count]].concat();
        let is_unfit = |part: &&Self| part.dtype != DType::F32 || part.shape() != shape || block_len == 0;
        if let Some(part) = [&scales.scales].into_iter().chain(&scales.zero_points).find(is_unfit) {
            return Err(Error::Codes(format!("blocks of {block_len} in {self:?} need f32{shape:?}, not {part:?}")));
        }
        if scales.blocks.as_ref().is_some_and(|all| all.len() != len || all.iter().any(|&block| block >= count)) {
            return Err(Error::Codes(format!("expected one of {count} blocks for each of {len} places in a row")));
        }
        scales.blocks.take_if(|all| all.iter().enumerate().all(|(place, &block)| block == place / block_len));
        Ok(self.with_form(Encoded { scales: Some(scales), ..encoded.undecoded() }))
    }

    /// What it was [scaled](Self::scaled) by.
    #[inline]
    pub fn scales(&self) -> Option<&Scales> {
        self.encoded.as_ref()?.scales.as_ref()
    }

    /// Fills the two slices with the scales and the zero points of a row's blocks, from the one at `first` on.
    ///
    /// # Panics
    /// If it has no scales, or no such blocks.
    pub fn decode_scales(&self, row: usize, first: usize, scales: &mut [f32], zero_points: &mut [f32]) {
        let (own, encoding) = self.scales().zip(self.encoding()).expect("the constant has scales");
        own.scales.decode_row(self.place(row), first, scales);
        match &own.zero_points {
            Some(stored) => stored.decode_row(self.place(row), first, zero_points),
            None => zero_points.fill(encoding.usual_zero_point().into()),
        }
    }

    /// Turns a row's codes, from the one at `first` on, into its values.
    pub(super) fn scale_row(&self, own: &Scales, row: usize, first: usize, mut values: &mut [f32]) {
        if let Some(blocks) = &own.blocks {
            let [mut scales, mut zeros] = [0; 2].map(|_| vec![0.0; own.scales.row_len()]);
            self.decode_scales(row, 0, &mut scales, &mut zeros);
            return values.iter_mut().zip(&blocks[first..]).for_each(|(x, &at)| *x = (*x - zeros[at]) * scales[at]);
        }
        let (mut skipped, end) = (first % own.block_len, (first + values.len()).div_ceil(own.block_len));
        for start in (first / own.block_len..end).step_by(BLOCKS_AT_ONCE) {
            let ([mut scales, mut zeros], count) = ([[0.0; BLOCKS_AT_ONCE]; 2], BLOCKS_AT_ONCE.min(end - start));
            self.decode_scales(row, start, &mut scales[..count], &mut zeros[..count]);
            for (scale, zero) in scales.into_iter().zip(zeros).take(count) {
                let block = values.split_off_mut(..values.len().min(own.block_len - skipped));
                block.unwrap_or_default().iter_mut().for_each(|x| *x = (*x - zero) * scale);
                skipped = 0;
            }
        }
    }
}

/// Rows of a code in each byte, as rows with several in each, the first lowest.
fn packed(codes: &Constant, per_byte: usize) -> Result<Tensor, Error> {
    let (len, bits) = (codes.row_len().max(1), 8 / per_byte);
    let mut packed = Tensor::zeros(DType::U8, &[codes.element_count() / len, len.div_ceil(per_byte)])?;
    for (row, codes) in packed.bytes_mut().chunks_mut(len.div_ceil(per_byte)).zip(codes.stored.chunks(len)) {
        for (byte, codes) in row.iter_mut().zip(codes.chunks(per_byte)) {
            *byte = codes.iter().rfold(0, |byte, code| byte << bits | code & ((1 << bits) - 1));
        }
    }
    Ok(packed)
}
