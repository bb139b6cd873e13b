//! Files that hold one value: a tensor, a sequence or an optional value.

use axlane_ir::{Datum, Structure};
use axlane_tensor::SharedBytes;

use super::{Tensors, decode, proto};
use crate::error::Result;

/// The values of `elem_type` in a sequence or an optional value.
const UNDEFINED: i32 = 0;
const TENSOR: i32 = 1;
const SEQUENCE: i32 = 3;

/// The bytes do not say which message they are, so `structure` does.
pub(crate) fn datum(bytes: &SharedBytes, tensors: &Tensors, structure: Structure) -> Result<Datum> {
    let tensor = |tensor: &proto::Tensor| Result::Ok(tensors.constant(tensor)?.to_tensor()?);
    let sequence = |sequence: &proto::Sequence| {
        ensure!(matches!(sequence.elem_type, UNDEFINED | TENSOR), "the sequence does not hold dense tensors");
        sequence.tensor_values.iter().map(tensor).collect::<Result<_>>().map(Datum::Sequence)
    };
    match structure {
        Structure::Tensor => tensor(&decode(bytes, "tensor")?).map(Datum::Tensor),
        Structure::Sequence => sequence(&decode(bytes, "sequence")?),
        Structure::Maps => bail!("a file of maps cannot be read"),
        _ => match decode(bytes, "optional value")? {
            proto::Optional { tensor_value: Some(content), .. } => tensor(&content).map(Datum::Tensor),
            proto::Optional { sequence_value: Some(content), .. } => sequence(&content),
            proto::Optional { elem_type: UNDEFINED | TENSOR | SEQUENCE, .. } => Ok(Datum::Absent),
            _ => bail!("the optional value holds neither a dense tensor nor a sequence"),
        },
    }
}
