//! Each operation's name and keys in a file. They are part of the format: never change one.

use std::sync::Arc;

use super::{
    fields::Field,
    node::Object,
    read::Reader,
    write::{Entries, Writer, quoted},
};
use crate::{BinaryFn, Composite, Custom, Op, Reduction, UnaryFn, error::Result};

macro_rules! table {
    ($($name:literal $variant:ident $(($only:ident))? $({$($key:ident),*})?;)*) => {
        pub(super) fn write(op: &Op, writer: &mut Writer) -> Result<Entries> {
            match op {
                $(Op::$variant $(($only))? $({$($key),*})? => entries($name, &[
                    $((stringify!($only), $only as &dyn Setting))? $($((stringify!($key), $key as &dyn Setting)),*)?
                ], writer),)*
                Op::Unary(_) | Op::Binary(_) => entries(op.name(), &[], writer),
                Op::Reduce { axes, keep, .. } => entries(op.name(), &[("axes", axes), ("keep", keep)], writer),
                Op::Composite(composite) => {
                    let Composite { name, attributes, body } = &**composite;
                    entries("composite", &[("name", name), ("attributes", attributes), ("body", body)], writer)
                }
                Op::Custom(custom) => {
                    let Custom { name, attributes, results } = &**custom;
                    entries("custom", &[("name", name), ("attributes", attributes), ("results", results)], writer)
                }
            }
        }

        fn read_listed(name: &str, keys: &mut Object, reader: &Reader) -> Result<Option<Op>> {
            Ok(Some(match name {
                $($name => Op::$variant
                    $((reader.field(keys, stringify!($only))?))?
                    $({$($key: reader.field(keys, stringify!($key))?),*})?,)*
                _ => return Ok(None),
            }))
        }
    };
}

table! {
    "constant" Constant(value);
    "sizes" Sizes(sizes);
    "iota" Iota(axis);
    "select" Select;
    "cast" Cast(to);
    "cumulative_sum" CumulativeSum(axis);
    "contract" Contract(labels);
    "conv" Conv { windows, groups };
    "pool" Pool { kind, windows };
    "reshape" Reshape(axes);
    "permute" Permute(order);
    "broadcast" Broadcast(axes);
    "slice" Slice { axis, start, length, step };
    "concat" Concat(axis);
    "pad" Pad(padding);
    "gather" Gather(axis);
    "scatter" Scatter { axis, combine };
    "arg_sort" ArgSort { axis, descending };
    "bit_cast" BitCast(to);
    "recurrent" Recurrent { cell, activations, clip };
    "suppress_overlaps" SuppressOverlaps;
    "forest" Forest { combine, targets };
    "decode" Decode { encoding, len, block, byte_activations };
    "softmax" Softmax { axis, empty_rows };
    "log_softmax" LogSoftmax(axis);
    "norm" Norm { kind, axis, epsilon };
    "attention" Attention { scale, causal, empty_rows };
    "rotary" Rotary;
    "softmax_backward" SoftmaxBackward(axis);
    "log_softmax_backward" LogSoftmaxBackward(axis);
    "norm_backward" NormBackward { kind, axis, epsilon };
    "attention_backward" AttentionBackward { scale, causal, empty_rows };
    "projected_cross_entropy" ProjectedCrossEntropy;
    "dynamic_quantize" DynamicQuantize;
    "quantize" Quantize;
    "dequantize" Dequantize;
    "integer_contract" IntegerContract(labels);
    "cast_like" CastLike { widen };
    "require" Require(message);
    "barrier" Barrier;
    "read_sizes" ReadSizes(defines);
    "non_zero" NonZero(count);
    "if" If { results, defines, branches };
    "loop" Loop { carried, results, defines, body };
}

/// A [`Field`] of any type, for writing.
trait Setting {
    fn text(&self, writer: &mut Writer) -> Result<String>;
}

impl<T: Field> Setting for T {
    fn text(&self, writer: &mut Writer) -> Result<String> {
        self.write(writer)
    }
}

fn entries(op: &str, settings: &[(&'static str, &dyn Setting)], writer: &mut Writer) -> Result<Entries> {
    let settings = settings.iter().map(|&(key, setting)| Ok((key, setting.text(writer)?)));
    [Ok(("op", quoted(op)))].into_iter().chain(settings).collect()
}

pub(super) fn read(keys: &mut Object, reader: &Reader) -> Result<Op> {
    let node = keys.required("op")?;
    let name = node.string()?;
    if let Some(op) = UnaryFn::from_name(&name).map(Op::Unary).or(BinaryFn::from_name(&name).map(Op::Binary)) {
        Ok(op)
    } else if let Some(reduction) = Reduction::from_name(&name) {
        Ok(Op::Reduce { reduction, axes: reader.field(keys, "axes")?, keep: reader.field(keys, "keep")? })
    } else if name == "composite" {
        let (name, attributes) = (reader.field(keys, "name")?, reader.field_or_empty(keys, "attributes")?);
        Ok(Op::Composite(Arc::new(Composite { name, attributes, body: reader.field(keys, "body")? })))
    } else if name == "custom" {
        let (name, attributes) = (reader.field(keys, "name")?, reader.field_or_empty(keys, "attributes")?);
        Ok(Op::Custom(Arc::new(Custom { name, attributes, results: reader.field(keys, "results")? })))
    } else {
        read_listed(&name, keys, reader)?.ok_or_else(|| node.error(format_args!("there is no operation {name:?}")))
    }
}
