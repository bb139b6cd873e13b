//! The file format: messages and the tensors in them.

pub(crate) mod proto;
mod tensors;
mod values;

use axlane_tensor::SharedBytes;
use prost::{Message, bytes::Bytes};
pub(crate) use tensors::{Opened, STRING, Tensors, element_type};
pub(crate) use values::datum;

use crate::error::Result;

/// Parses a whole file as one message. `what` is how errors name it.
pub(crate) fn decode<M: Message + Default>(bytes: &SharedBytes, what: &str) -> Result<M> {
    ensure!(!bytes.is_empty(), "the file is empty");
    M::decode(Bytes::from_owner(bytes.clone())).map_err(|error| {
        let detail = error.to_string();
        if let Some(format) = other_format(bytes) {
            failure!("it is not an ONNX {what} but {format}")
        } else if bytes[0] == FIRST_FIELD && detail.contains("buffer underflow") {
            failure!(
                "the file is truncated or damaged: its {} bytes end in the middle of the ONNX {what}; copy or \
                 download it again",
                bytes.len()
            )
        } else {
            // The path of fields before the cause is as long as the file nests deep.
            let cause = detail.split(": ").skip(1).skip_while(|part| !part.contains(' '));
            failure!("it is not an ONNX {what}, or is damaged ({})", Vec::from_iter(cause).join(": "))
        }
    })
}

/// Writers put the IR version of a model, or the sizes of a tensor, first.
const FIRST_FIELD: u8 = 0x08;

/// Recognises the files that people pass by mistake.
pub(crate) fn other_format(bytes: &[u8]) -> Option<&'static str> {
    let text = axlane_files::text::decode_lossily(&bytes[..bytes.len().min(256)]);
    let text = text.as_bytes().trim_ascii_start();
    Some(match bytes {
        _ if text.starts_with(b"version https://git-lfs") => "a Git LFS pointer; fetch the file with `git lfs pull`",
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => "a safetensors file, which holds tensors without a graph",
        [b'P', b'K', 3, 4, ..] => "a zip archive, such as a PyTorch checkpoint; unpack it, or export the model to ONNX",
        [0x80, 2..=5, ..] => "a Python pickle, such as a PyTorch checkpoint; export the model to ONNX",
        [0x1f, 0x8b, ..] => "a gzip archive; unpack it",
        [b'G', b'G', b'U', b'F', ..] => "a GGUF file",
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => "a NumPy array",
        [0x89, b'H', b'D', b'F', ..] => "an HDF5 file, such as a Keras model; export the model to ONNX",
        [_, _, _, _, b'T', b'F', b'L', b'3', ..] => "a TensorFlow Lite model",
        [_, _, _, _, b'O', b'R', b'T', b'M', ..] => "a model in onnxruntime's own .ort format",
        _ if text.starts_with(b"<") => "an HTML or XML page; a download may have saved the web page about the file",
        _ if text.starts_with(b"{") => "JSON text",
        _ if text.iter().all(|byte| byte.is_ascii_whitespace() || !byte.is_ascii_control()) => {
            "text; a program in JSON starts with `{`, and has no comments"
        }
        _ => return None,
    })
}
