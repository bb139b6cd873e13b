//! From values to the bytes of an encoding.

mod blocks;
mod fit;

use axlane_tensor::{Encoding, f16};

/// Why values could not be encoded.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum EncodeError {
    /// There is no encoder for this encoding.
    #[error("writing {0} is not implemented")]
    NoEncoder(Encoding),
    /// A value is a NaN or an infinity.
    #[error("it holds {0}, but weights must be finite")]
    NotFinite(f32),
    /// A value is beyond the reach of the encoding's 16-bit scales.
    #[error("it holds {value:e}, but {encoding} can store no more than {largest:e}")]
    #[expect(missing_docs, reason = "the message explains the fields")]
    TooLarge { value: f32, encoding: Encoding, largest: f32 },
}

/// Fills `bytes` with the nearest to `values` that `encoding` can store. [`Encoding::decode`] is the way back.
///
/// There are encoders for `F32`, `F16`, `Q4_0`, `Q5_0`, `Q5_1`, `Q8_0`, `Q4K`, `Q5K` and `Q6K`.
///
/// ```
/// use axlane_gguf::tensor::Encoding;
///
/// let values: [f32; 32] = std::array::from_fn(|at| (at % 16) as f32 - 8.0);
/// let (mut bytes, mut decoded) = ([0; 18], [0.0; 32]);
/// axlane_gguf::encode(Encoding::Q4_0, &values, &mut bytes)?;
/// Encoding::Q4_0.decode(&bytes, 0, &mut decoded);
/// assert_eq!(decoded, values);
/// # Ok::<(), axlane_gguf::EncodeError>(())
/// ```
///
/// # Panics
/// Unless the values are whole blocks, and `bytes` has the [length](Encoding::byte_count) for them.
pub fn encode(encoding: Encoding, values: &[f32], bytes: &mut [u8]) -> Result<(), EncodeError> {
    assert_eq!(encoding.byte_count(values.len()), Some(bytes.len()), "expected the bytes of whole blocks");
    let job = Job { encoding, values, bytes };
    // The most that multiplies a block's scale, or its offset, for a value of either sign.
    let reach = |multiple: u16| f16::MAX.to_f32() * f32::from(multiple);
    match encoding {
        Encoding::F32 => job.each(f32::MAX, |[value], bytes| bytes.copy_from_slice(&value.to_le_bytes())),
        Encoding::F16 => {
            job.each(reach(1), |[value], bytes| bytes.copy_from_slice(&f16::from_f32(*value).to_le_bytes()))
        }
        Encoding::Q4_0 => job.each(reach(7), blocks::q4_0),
        Encoding::Q5_0 => job.each(reach(15), blocks::q5_0),
        Encoding::Q5_1 => job.each(reach(1), blocks::q5_1),
        Encoding::Q8_0 => job.each(reach(127), blocks::q8_0),
        Encoding::Q4K => job.each(reach(63), blocks::q4_k),
        Encoding::Q5K => job.each(reach(63), blocks::q5_k),
        Encoding::Q6K => job.each(reach(31 * 127), blocks::q6_k),
        _ => Err(EncodeError::NoEncoder(encoding)),
    }
}

struct Job<'a> {
    encoding: Encoding,
    values: &'a [f32],
    bytes: &'a mut [u8],
}

impl Job<'_> {
    /// `block` gets zeroed bytes, and values of a magnitude up to `largest`.
    fn each<const N: usize>(self, largest: f32, block: fn(&[f32; N], &mut [u8])) -> Result<(), EncodeError> {
        let Self { encoding, values, bytes } = self;
        match values.iter().find(|value| value.is_nan() || value.abs() > largest) {
            Some(&value) if value.is_finite() => return Err(EncodeError::TooLarge { value, encoding, largest }),
            Some(&value) => return Err(EncodeError::NotFinite(value)),
            None => bytes.fill(0),
        }
        let blocks = values.as_chunks().0.iter().zip(bytes.chunks_exact_mut(encoding.block_bytes()));
        blocks.for_each(|(values, bytes)| block(values, bytes));
        Ok(())
    }
}
