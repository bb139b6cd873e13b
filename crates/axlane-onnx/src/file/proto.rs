//! The part of `onnx.proto` that is read and written. Other fields are skipped.
//!
//! Free text is `Bytes`, because proto2 does not promise UTF-8. `Bytes` fields point into the file.

use prost::{Message, bytes::Bytes};

/// One line for each field: its protobuf options, name and Rust type.
macro_rules! messages {
    ($($message:ident { $([$($options:tt)*] $field:ident: $rust:ty,)* })*) => {$(
        #[derive(Clone, Message)]
        pub(crate) struct $message {
            $(#[prost($($options)*)] pub(crate) $field: $rust,)*
        }
    )*};
}

messages! {
    Model {
        [int64, tag = "1"] ir_version: i64,
        [bytes = "bytes", tag = "2"] producer_name: Bytes,
        [bytes = "bytes", tag = "3"] producer_version: Bytes,
        [bytes = "bytes", tag = "4"] domain: Bytes,
        [int64, tag = "5"] model_version: i64,
        [bytes = "bytes", tag = "6"] doc_string: Bytes,
        [message, optional, tag = "7"] graph: Option<Graph>,
        [message, repeated, tag = "8"] opset_import: Vec<OperatorSet>,
        [message, repeated, tag = "14"] metadata_props: Vec<Entry>,
        [message, repeated, tag = "25"] functions: Vec<Function>,
    }

    OperatorSet {
        [string, tag = "1"] domain: String,
        [int64, tag = "2"] version: i64,
    }

    Entry {
        [bytes = "bytes", tag = "1"] key: Bytes,
        [bytes = "bytes", tag = "2"] value: Bytes,
    }

    Graph {
        [message, repeated, tag = "1"] node: Vec<Node>,
        [bytes = "bytes", tag = "2"] name: Bytes,
        [message, repeated, tag = "5"] initializer: Vec<Tensor>,
        [bytes = "bytes", tag = "10"] doc_string: Bytes,
        [message, repeated, tag = "11"] input: Vec<ValueInfo>,
        [message, repeated, tag = "12"] output: Vec<ValueInfo>,
        [message, repeated, tag = "13"] value_info: Vec<ValueInfo>,
        [message, repeated, tag = "15"] sparse_initializer: Vec<SparseTensor>,
    }

    Function {
        [string, tag = "1"] name: String,
        [string, repeated, tag = "4"] input: Vec<String>,
        [string, repeated, tag = "5"] output: Vec<String>,
        [string, repeated, tag = "6"] attribute: Vec<String>,
        [message, repeated, tag = "7"] node: Vec<Node>,
        [message, repeated, tag = "9"] opset_import: Vec<OperatorSet>,
        [string, tag = "10"] domain: String,
        [message, repeated, tag = "11"] attribute_proto: Vec<Attribute>,
        [string, tag = "13"] overload: String,
    }

    Node {
        [string, repeated, tag = "1"] input: Vec<String>,
        [string, repeated, tag = "2"] output: Vec<String>,
        [string, tag = "3"] name: String,
        [string, tag = "4"] op_type: String,
        [message, repeated, tag = "5"] attribute: Vec<Attribute>,
        [bytes = "bytes", tag = "6"] doc_string: Bytes,
        [string, tag = "7"] domain: String,
        [string, tag = "8"] overload: String,
        [message, repeated, tag = "9"] metadata_props: Vec<Entry>,
    }

    Attribute {
        [string, tag = "1"] name: String,
        [float, optional, tag = "2"] f: Option<f32>,
        [int64, optional, tag = "3"] i: Option<i64>,
        [bytes = "bytes", optional, tag = "4"] s: Option<Bytes>,
        [message, optional, boxed, tag = "5"] t: Option<Box<Tensor>>,
        [message, optional, boxed, tag = "6"] g: Option<Box<Graph>>,
        [float, repeated, packed = "false", tag = "7"] floats: Vec<f32>,
        [int64, repeated, packed = "false", tag = "8"] ints: Vec<i64>,
        [bytes = "bytes", repeated, tag = "9"] strings: Vec<Bytes>,
        [message, optional, boxed, tag = "14"] tp: Option<Box<Type>>,
        [int32, tag = "20"] kind: i32,
        [string, tag = "21"] ref_attr_name: String,
    }

    Tensor {
        [int64, repeated, packed = "false", tag = "1"] dims: Vec<i64>,
        [int32, tag = "2"] data_type: i32,
        // A packed run of floats is their little-endian bytes, so these too can stay in the file.
        [bytes = "bytes", repeated, tag = "4"] float_data: Vec<Bytes>,
        [int32, repeated, tag = "5"] int32_data: Vec<i32>,
        [bytes = "bytes", repeated, tag = "6"] string_data: Vec<Bytes>,
        [int64, repeated, tag = "7"] int64_data: Vec<i64>,
        [string, tag = "8"] name: String,
        [bytes = "bytes", tag = "9"] raw_data: Bytes,
        [bytes = "bytes", repeated, tag = "10"] double_data: Vec<Bytes>,
        [uint64, repeated, tag = "11"] uint64_data: Vec<u64>,
        [message, repeated, tag = "13"] external_data: Vec<Entry>,
        [int32, tag = "14"] data_location: i32,
        [message, repeated, tag = "16"] metadata_props: Vec<Entry>,
    }

    SparseTensor {
        [message, optional, boxed, tag = "1"] values: Option<Box<Tensor>>,
    }

    ValueInfo {
        [string, tag = "1"] name: String,
        [message, optional, tag = "2"] declared: Option<Type>,
        [message, repeated, tag = "4"] metadata_props: Vec<Entry>,
    }

    Type {
        [message, optional, tag = "1"] tensor_type: Option<TensorType>,
        [message, optional, boxed, tag = "4"] sequence_type: Option<Box<Wrapper>>,
        [message, optional, boxed, tag = "9"] optional_type: Option<Box<Wrapper>>,
    }

    Wrapper {
        [message, optional, boxed, tag = "1"] elem_type: Option<Box<Type>>,
    }

    Sequence {
        [int32, tag = "2"] elem_type: i32,
        [message, repeated, tag = "3"] tensor_values: Vec<Tensor>,
    }

    Optional {
        [int32, tag = "2"] elem_type: i32,
        [message, optional, tag = "3"] tensor_value: Option<Tensor>,
        [message, optional, tag = "5"] sequence_value: Option<Sequence>,
    }

    TensorType {
        [int32, tag = "1"] elem_type: i32,
        [message, optional, tag = "2"] shape: Option<Shape>,
    }

    Shape {
        [message, repeated, tag = "1"] dim: Vec<Dimension>,
    }

    Dimension {
        [int64, optional, tag = "1"] dim_value: Option<i64>,
        [string, tag = "2"] dim_param: String,
        [bytes = "bytes", tag = "3"] denotation: Bytes,
    }
}

/// The values of `AttributeProto.AttributeType`.
pub(crate) mod kind {
    pub(crate) const FLOAT: i32 = 1;
    pub(crate) const INT: i32 = 2;
    pub(crate) const STRING: i32 = 3;
    pub(crate) const TENSOR: i32 = 4;
    pub(crate) const GRAPH: i32 = 5;
    pub(crate) const FLOATS: i32 = 6;
    pub(crate) const INTS: i32 = 7;
    pub(crate) const STRINGS: i32 = 8;
    pub(crate) const TYPE: i32 = 13;
}

pub(crate) fn text(bytes: &[u8]) -> String {
    // Exporters attach kilobytes of notes to each node, and the strict check is many times faster.
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes).into_owned(), str::to_owned)
}

pub(crate) fn notes(entries: &[Entry]) -> axlane_ir::Metadata {
    entries.iter().map(|entry| (text(&entry.key), text(&entry.value))).collect()
}
