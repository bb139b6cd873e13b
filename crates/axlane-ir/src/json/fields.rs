//! How each kind of setting is written and read.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    node::Node,
    read::Reader,
    tensors,
    write::{Writer, list, object, quoted},
};
use crate::{
    Attribute, Axis, Cell, Combine, Constant, Contraction, DType, Dim, EmptyRows, Encoding, NormKind, PoolKind,
    Program, Real, Symbol, Type, UnaryFn, Window, error::Result, parse,
};

pub(super) trait Field: Sized {
    fn write(&self, writer: &mut Writer) -> Result<String>;
    fn read(node: &Node, reader: &Reader) -> Result<Self>;
}

macro_rules! fields {
    ($($ty:ty: |$value:ident| $write:expr, |$node:ident| $read:expr;)*) => {$(
        impl Field for $ty {
            fn write(&self, _: &mut Writer) -> Result<String> {
                let $value = self;
                Ok($write)
            }

            fn read($node: &Node, _: &Reader) -> Result<Self> {
                $read
            }
        }
    )*};
}

fields! {
    bool: |flag| flag.to_string(), |node| node.parse("true or false");
    u8: |number| number.to_string(), |node| node.parse("a whole number from 0 to 255");
    usize: |number| number.to_string(), |node| node.parse("a whole number that is not negative");
    i64: |number| number.to_string(), |node| node.parse("a whole number");
    String: |text| quoted(text), |node| node.string();
    Real: |real| tensors::float_text(DType::F64, real.0.to_bits()),
        |node| tensors::float_bits(DType::F64, node).map(|bits| Real(f64::from_bits(bits)));
    DType: |dtype| quoted(dtype.name()), |node| node.check(parse::dtype(&node.string()?));
    Encoding: |encoding| quoted(encoding.name()), |node| node.check(parse::encoding(&node.string()?));
    UnaryFn: |function| quoted(function.name()),
        |node| UnaryFn::from_name(&node.string()?).ok_or_else(|| node.expected("a function of one element"));
    Type: |ty| quoted(&ty.to_string()), |node| node.check(node.string()?.parse());
    Dim: |dim| size_text(dim)?, |node| read_size(node);
    Axis: |axis| if axis.name.is_some() { quoted(&axis.to_string()) } else { size_text(&axis.size)? },
        |node| read_size(node);
    Symbol: |symbol| quoted(&symbol.to_string()),
        |node| read_size::<Dim>(node)?.as_symbol().cloned().ok_or_else(|| node.expected("one symbol"));
}

fn size_text(dim: &Dim) -> Result<String> {
    ensure!(dim.is_valid(), "a size overflows, divides by zero or is too complex to track");
    Ok(dim.as_fixed().map_or_else(|| quoted(&dim.to_string()), |size| size.to_string()))
}

fn read_size<T: From<i64> + std::str::FromStr<Err = crate::Error>>(node: &Node) -> Result<T> {
    match node.if_string() {
        Some(text) => node.check(text.parse()),
        None => node.parse::<i64>("a whole number or a size in quotes").map(T::from),
    }
}

macro_rules! choices {
    ($($ty:ident { $($variant:ident $name:literal),* })*) => {
        fields! {$(
            $ty: |choice| quoted(match choice { $($ty::$variant => $name),* }),
                |node| match node.string()?.as_str() {
                    $($name => Ok($ty::$variant),)*
                    _ => Err(node.expected(format_args!("one of {:?}", [$($name),*]))),
                };
        )*}
    };
}

choices! {
    PoolKind { Max "max", Average "average", AverageWithPadding "average_with_padding" }
    Combine { Replace "replace", Add "add", Mul "mul", Max "max", Min "min" }
    EmptyRows { Nan "nan", Zero "zero", ZeroIfUndefined "zero_if_undefined" }
    Cell { Plain "plain", Gru "gru", GruResetAfter "gru_reset_after", Lstm "lstm", CoupledLstm "coupled_lstm" }
    NormKind { Layer "layer", Rms "rms" }
}

impl Field for Window {
    fn write(&self, writer: &mut Writer) -> Result<String> {
        let Self { size, stride, dilation, padding, round_up } = self;
        Ok(object(&[
            ("size", size.write(writer)?),
            ("stride", stride.write(writer)?),
            ("dilation", dilation.write(writer)?),
            ("padding", padding.write(writer)?),
            ("round_up", round_up.write(writer)?),
        ]))
    }

    fn read(node: &Node, reader: &Reader) -> Result<Self> {
        let keys = &mut node.object()?;
        let window = Self {
            size: reader.field(keys, "size")?,
            stride: reader.field(keys, "stride")?,
            dilation: reader.field(keys, "dilation")?,
            padding: reader.field(keys, "padding")?,
            round_up: reader.field(keys, "round_up")?,
        };
        keys.finish().map(|()| window)
    }
}

/// `"mk,kn->mn"` where the labels are letters, and three lists of numbers otherwise.
impl Field for Contraction {
    fn write(&self, writer: &mut Writer) -> Result<String> {
        let lists = [self.lhs.clone(), self.rhs.clone(), self.out.clone()];
        if !lists.iter().flatten().all(u8::is_ascii_alphabetic) {
            return lists.write(writer);
        }
        let [lhs, rhs, out] = lists.map(|labels| labels.into_iter().map(char::from).collect::<String>());
        Ok(format!("\"{lhs},{rhs}->{out}\""))
    }

    fn read(node: &Node, reader: &Reader) -> Result<Self> {
        let Some(text) = node.if_string() else {
            return Field::read(node, reader).map(|[lhs, rhs, out]: [_; 3]| Self { lhs, rhs, out });
        };
        let text = text.replace(' ', "");
        let parts = text.split_once("->").and_then(|(operands, out)| Some((operands.split_once(',')?, out)));
        let labels = parts.map(|((lhs, rhs), out)| Self::new(lhs, rhs, out));
        let letters = |Self { lhs, rhs, out }: &Self| lhs.iter().chain(rhs).chain(out).all(u8::is_ascii_alphabetic);
        labels.filter(letters).ok_or_else(|| node.expected("labels such as \"mk,kn->mn\""))
    }
}

impl Field for Attribute {
    fn write(&self, writer: &mut Writer) -> Result<String> {
        match self {
            Self::Int(number) => number.write(writer),
            Self::Text(text) => text.write(writer),
            Self::List(items) => writer.nested(|writer| items.write(writer)),
            // Some tools rewrite 1.0 as 1, and a string would read as text.
            Self::Float(real) => Ok(object(&[("float", real.write(writer)?)])),
            Self::Tensor(tensor) => tensor.write(writer),
        }
    }

    fn read(node: &Node, reader: &Reader) -> Result<Self> {
        match node.text.as_bytes()[0] {
            b'"' => node.string().map(Self::Text),
            b'[' => Field::read(node, reader).map(Self::List),
            b'{' => match &mut node.object()? {
                keys if keys.has("float") => {
                    let real = reader.field(keys, "float")?;
                    keys.finish().map(|()| Self::Float(real))
                }
                _ => Field::read(node, reader).map(Self::Tensor),
            },
            _ => node.parse("a whole number, a string, a list, a tensor or {\"float\": 0.5}").map(Self::Int),
        }
    }
}

impl Field for Constant {
    fn write(&self, writer: &mut Writer) -> Result<String> {
        writer.literal(self)
    }

    fn read(node: &Node, reader: &Reader) -> Result<Self> {
        let keys = &mut node.object()?;
        let ty = reader.field(keys, "type")?;
        let tensor = reader.tensor(keys, &ty)?;
        keys.finish()?;
        tensor.ok_or_else(|| node.error("expected the key \"values\" or \"tensor\""))
    }
}

impl Field for Arc<Program> {
    fn write(&self, writer: &mut Writer) -> Result<String> {
        writer.body(self)
    }

    fn read(node: &Node, reader: &Reader) -> Result<Self> {
        reader.program(node.object()?).map(Arc::new)
    }
}

impl<T: Field> Field for Vec<T> {
    fn write(&self, writer: &mut Writer) -> Result<String> {
        write_all(self, writer)
    }

    fn read(node: &Node, reader: &Reader) -> Result<Self> {
        node.items()?.iter().map(|item| T::read(item, reader)).collect()
    }
}

impl<T: Field, const N: usize> Field for [T; N] {
    fn write(&self, writer: &mut Writer) -> Result<String> {
        write_all(self, writer)
    }

    fn read(node: &Node, reader: &Reader) -> Result<Self> {
        let wrong_length = |items: Vec<T>| node.error(format_args!("expected {N} items, found {}", items.len()));
        Vec::read(node, reader)?.try_into().map_err(wrong_length)
    }
}

fn write_all<T: Field>(items: &[T], writer: &mut Writer) -> Result<String> {
    items.iter().map(|item| item.write(writer)).collect::<Result<Vec<_>>>().map(list)
}

impl<T: Field> Field for BTreeMap<String, T> {
    fn write(&self, writer: &mut Writer) -> Result<String> {
        let entries = self.iter().map(|(key, value)| Ok((key.as_str(), value.write(writer)?)));
        Ok(object(&entries.collect::<Result<Vec<_>>>()?))
    }

    fn read(node: &Node, reader: &Reader) -> Result<Self> {
        node.object()?.entries.into_iter().map(|(key, value)| Ok((key, T::read(&value, reader)?))).collect()
    }
}
