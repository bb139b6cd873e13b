//! Edits of an ONNX model that keep its lengths right.

use crate::Dice;

/// The kinds of message that hold others.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Model,
    Function,
    Graph,
    Node,
    Attribute,
    Tensor,
    /// A value's declaration and its parts, whose first field is a name only at the top.
    Declaration,
    Type,
    Shape,
    Plain,
}

impl Kind {
    /// The field numbers are those of `onnx.proto`.
    fn of_field(self, number: u64) -> Option<Self> {
        Some(match (self, number) {
            (Self::Model, 7) | (Self::Attribute, 6) => Self::Graph,
            (Self::Model, 25) => Self::Function,
            (Self::Graph, 1) | (Self::Function, 7) => Self::Node,
            (Self::Node, 5) => Self::Attribute,
            (Self::Graph, 5) | (Self::Attribute, 5) => Self::Tensor,
            (Self::Graph, 11 | 12) => Self::Declaration,
            (Self::Declaration, 2) | (Self::Type, 1) => Self::Type,
            (Self::Type, 2) => Self::Shape,
            (Self::Model, 8) | (Self::Shape, 1) => Self::Plain,
            _ => return None,
        })
    }
}

/// One field. Those of a nested message follow it, one level deeper.
#[derive(Clone)]
struct Field {
    depth: usize,
    within: Kind,
    number: u64,
    content: Content,
}

#[derive(Clone)]
enum Content {
    Integer(u64),
    Float(f32),
    Bytes(Vec<u8>),
    Message,
}

fn read_varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = 1 + bytes.iter().take(10).position(|byte| byte & 0x80 == 0)?;
    Some(bytes.split_off(..length)?.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}

fn write_varint(mut value: u64, bytes: &mut Vec<u8>) {
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
}

fn decode(mut bytes: &[u8], within: Kind, depth: usize, fields: &mut Vec<Field>) -> Option<()> {
    while !bytes.is_empty() {
        let key = read_varint(&mut bytes)?;
        let mut add = |content| fields.push(Field { depth, within, number: key >> 3, content });
        match key & 7 {
            0 => add(Content::Integer(read_varint(&mut bytes)?)),
            5 => add(Content::Float(f32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?))),
            2 => {
                let length = read_varint(&mut bytes)? as usize;
                let inner = bytes.split_off(..length)?;
                let kind = within.of_field(key >> 3);
                add(kind.map_or_else(|| Content::Bytes(inner.to_vec()), |_| Content::Message));
                kind.map_or(Some(()), |kind| decode(inner, kind, depth + 1, fields))?;
            }
            _ => return None,
        }
    }
    Some(())
}

/// The first field, with those nested in it.
fn subtree(fields: &[Field]) -> &[Field] {
    &fields[..1 + fields[1..].iter().take_while(|field| field.depth > fields[0].depth).count()]
}

fn encode(mut fields: &[Field]) -> Vec<u8> {
    let mut bytes = Vec::new();
    while let [field, ..] = fields {
        let (tree, mut payload) = (subtree(fields), Vec::new());
        let wire_type = match &field.content {
            Content::Integer(value) => {
                write_varint(*value, &mut payload);
                0
            }
            Content::Float(value) => {
                payload = value.to_le_bytes().into();
                5
            }
            Content::Bytes(content) => {
                payload.clone_from(content);
                2
            }
            Content::Message => {
                payload = encode(&tree[1..]);
                2
            }
        };
        write_varint(field.number << 3 | wire_type, &mut bytes);
        if wire_type == 2 {
            write_varint(payload.len() as u64, &mut bytes);
        }
        bytes.extend(payload);
        fields = &fields[tree.len()..];
    }
    bytes
}

fn float(dice: &mut Dice) -> f32 {
    [0.0, -1.0, 0.5, 3.0, 1e-30, 1e9, 1e30, f32::INFINITY, f32::NAN][dice.below(9)]
}

/// Changes one to three fields: a number, a name, an operator or an element, or how often the field occurs.
pub fn edit(model: &[u8], dice: &mut Dice) -> Option<Vec<u8>> {
    let mut fields = Vec::new();
    decode(model, Kind::Model, 0, &mut fields)?;
    for _ in 0..=dice.below(3) {
        let place = dice.below(fields.len().max(1));
        let field = fields.get(place)?.clone();
        if matches!(field.content, Content::Message) || dice.below(5) == 0 {
            let tree = subtree(&fields[place..]).to_vec();
            fields.splice(place..place + tree.len(), vec![tree; 2 * dice.below(2)].concat());
            continue;
        }
        fields[place].content = match (field.within, field.number, field.content) {
            (Kind::Plain, 1, _) if dice.below(4) == 0 => {
                fields[place].number = 2;
                Content::Bytes(vec![b"NM"[dice.below(2)]])
            }
            (_, _, Content::Integer(old)) => Content::Integer(dice.integer(old as i64) as u64),
            (_, _, Content::Float(_)) => Content::Float(float(dice)),
            (Kind::Node, 4, _) => {
                Content::Bytes(dice.pick(axlane::onnx::operators())?.name().rsplit('.').next()?.into())
            }
            (Kind::Tensor, 4 | 9, Content::Bytes(mut data)) => {
                let element = [dice.integer(0).to_le_bytes().to_vec(), float(dice).to_le_bytes().into()];
                let element = dice.pick(&element)?;
                let position = dice.below(data.len() / element.len() + 1);
                data.chunks_exact_mut(element.len()).nth(position)?.copy_from_slice(element);
                Content::Bytes(data)
            }
            (within, ..) => {
                let mut peers = fields.clone();
                peers.retain(|peer| peer.within == within && matches!(peer.content, Content::Bytes(_)));
                dice.pick(&peers)?.content.clone()
            }
        };
    }
    Some(encode(&fields))
}
