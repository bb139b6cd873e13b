//! Writes small models. The field numbers are those of `onnx.proto`.

use axlane_ir::Program;
use axlane_onnx::{Error, Options};
use prost::encoding::encode_varint;

pub(crate) const FLOAT: i64 = 1;
pub(crate) const INT64: i64 = 7;
pub(crate) const BOOL: i64 = 9;

/// An encoded protobuf message.
#[derive(Clone, Default)]
pub(crate) struct Message(pub(crate) Vec<u8>);

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Message {
    pub(crate) fn int(mut self, tag: u64, value: i64) -> Self {
        [tag << 3, value as u64].into_iter().for_each(|number| encode_varint(number, &mut self.0));
        self
    }

    pub(crate) fn bytes(mut self, tag: u64, value: impl AsRef<[u8]>) -> Self {
        [tag << 3 | 2, value.as_ref().len() as u64].into_iter().for_each(|number| encode_varint(number, &mut self.0));
        self.0.extend(value.as_ref());
        self
    }

    pub(crate) fn each(self, tag: u64, values: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        values.into_iter().fold(self, |message, value| message.bytes(tag, value))
    }

    /// A node with one more attribute.
    pub(crate) fn with(self, name: &str, value: Message) -> Self {
        self.bytes(5, value.bytes(1, name))
    }

    /// A graph with one more initializer.
    pub(crate) fn weight(self, tensor: Message) -> Self {
        self.bytes(5, tensor)
    }

    pub(crate) fn import(&self) -> Result<Program, Error> {
        axlane_onnx::from_bytes(self.0.clone().into(), &Options::default())
    }
}

pub(crate) fn new() -> Message {
    Message::default()
}

pub(crate) fn int(value: i64) -> Message {
    new().int(3, value).int(20, 2)
}

pub(crate) fn body(graph: Message) -> Message {
    new().bytes(6, graph).int(20, 5)
}

/// From text such as `y = com.example.Op a b`. The node is named after its first output.
pub(crate) fn node(text: &str) -> Message {
    let (outputs, call) = text.split_once(" = ").unwrap();
    let (mut outputs, mut words) = (outputs.split(' ').peekable(), call.split(' '));
    let operator = words.next().unwrap();
    let (domain, operator) = operator.rsplit_once('.').unwrap_or(("", operator));
    new().bytes(3, outputs.peek().unwrap()).each(1, words).each(2, outputs).bytes(4, operator).bytes(7, domain)
}

/// A declaration whose sizes are numbers, names, or `_` for neither.
pub(crate) fn input(name: &str, element_type: i64, sizes: &str) -> Message {
    let dimension = |size: &str| match size.parse() {
        Ok(size) => new().int(1, size),
        Err(_) => new().bytes(2, size.trim_matches('_')),
    };
    let shape = new().each(1, sizes.split_whitespace().map(dimension));
    new().bytes(1, name).bytes(2, new().bytes(1, new().int(1, element_type).bytes(2, shape)))
}

/// A tensor without its data.
pub(crate) fn tensor(name: &str, element_type: i64, shape: &[i64]) -> Message {
    shape.iter().fold(new(), |tensor, &size| tensor.int(1, size)).int(2, element_type).bytes(8, name)
}

pub(crate) fn integers(name: &str, values: &[i64]) -> Message {
    values.iter().fold(tensor(name, INT64, &[values.len() as i64]), |tensor, &value| tensor.int(7, value))
}

pub(crate) fn floats(name: &str, shape: &[i64], values: &[f32]) -> Message {
    tensor(name, FLOAT, shape).bytes(9, values.iter().flat_map(|value| value.to_le_bytes()).collect::<Vec<_>>())
}

pub(crate) fn graph(inputs: &[Message], nodes: &[Message], outputs: &str) -> Message {
    new().each(1, nodes).each(11, inputs).each(12, outputs.split(' ').map(|name| new().bytes(1, name)))
}

pub(crate) fn opset(version: i64) -> Message {
    new().int(2, version)
}

pub(crate) fn model(graph: Message) -> Message {
    new().int(1, 10).bytes(7, graph).bytes(8, opset(18))
}

/// A model with one more function, in the domain `local`.
pub(crate) fn with_function(model: Message, name: &str, inputs: &str, nodes: &[Message], header: Message) -> Message {
    let signature = header.bytes(1, name).each(4, inputs.split(' ')).bytes(5, "result").bytes(10, "local");
    model.bytes(25, signature.each(7, nodes).bytes(9, opset(18)))
}
