//! Element types and stored tensors, as the file has them.

use axlane_ir::{Constant, DType};
use axlane_tensor::SharedBytes;

use crate::{
    error::Result,
    file::{element_type, proto},
};

/// The first opset in which Cast takes this type; `None` if onnxruntime cannot cast it.
pub(super) fn first_opset(dtype: DType) -> Option<i64> {
    match dtype {
        _ if !dtype.is_narrow() => Some(1),
        DType::F8E4M3FN | DType::F8E4M3FNUZ | DType::F8E5M2 | DType::F8E5M2FNUZ => Some(19),
        DType::I4 | DType::U4 => Some(21),
        DType::F8E8M0 => Some(24),
        DType::I2 | DType::U2 => Some(25),
        _ => None,
    }
}

/// The value of `TensorProto.DataType` for an element type.
pub(super) fn element_code(dtype: DType) -> Result<i32> {
    let code = (1..=26).find(|&code| element_type(code.into()).is_ok_and(|found| found == dtype));
    code.filter(|_| first_opset(dtype).is_some()).ok_or_else(|| failure!("values of {dtype} cannot be written"))
}

/// A stored tensor without its elements.
pub(super) fn tensor_header(name: &str, constant: &Constant) -> Result<proto::Tensor> {
    let dims = constant.shape().iter().map(|&size| size as i64).collect();
    Ok(proto::Tensor { dims, data_type: element_code(constant.dtype())?, name: name.to_owned(), ..Default::default() })
}

/// The elements, with those of 2 or 4 bits several to a byte, the first lowest.
pub(super) fn packed(constant: &Constant) -> Result<SharedBytes> {
    let (bytes, bits) = (constant.bytes(), constant.dtype().bits());
    if bits >= 8 {
        return Ok(bytes.clone());
    }
    let byte = |codes: &[u8]| codes.iter().rfold(0u8, |byte, code| byte << bits | code & ((1 << bits) - 1));
    Ok(bytes.chunks(8 / bits).map(byte).collect::<Vec<_>>().into())
}
