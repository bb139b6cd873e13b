//! Programs as text for people.

use std::fmt;

use crate::{BindingKind, Op, Program, Value, printable};

/// A name, quoted unless it is an identifier.
pub(crate) struct Name<'a>(pub(crate) &'a str);

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let plain = self.0.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && self.0.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '.');
        if plain { f.write_str(self.0) } else { write!(f, "{:?}", self.0) }
    }
}

/// Items separated by commas.
pub(crate) struct Listed<'a, T>(pub(crate) &'a [T]);

impl<T: fmt::Display> fmt::Display for Listed<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().enumerate().try_for_each(|(index, item)| write!(f, "{}{item}", if index > 0 { ", " } else { "" }))
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let settings = match self {
            Self::Constant(constant) => format!("{constant:?}"),
            Self::Sizes(dims) => Listed(dims).to_string(),
            Self::Iota(axis) => axis.to_string(),
            Self::Cast(dtype) | Self::BitCast(dtype) => dtype.to_string(),
            Self::Decode { encoding, block, byte_activations, .. } => {
                let blocks = if *block > 0 { format!(" in blocks of {block}") } else { String::new() };
                format!("{encoding}{blocks}{}", if *byte_activations { ", byte activations" } else { "" })
            }
            Self::Recurrent { cell, activations, clip } => format!("{cell:?}, {activations:?}, clip {clip:?}"),
            Self::Reduce { axes, keep, .. } => format!("axes {axes:?}{}", if *keep { ", keep" } else { "" }),
            Self::CumulativeSum(axis) | Self::Concat(axis) | Self::Gather(axis) | Self::LogSoftmax(axis) => {
                format!("axis {axis}")
            }
            Self::Contract(labels) | Self::IntegerContract(labels) => format!("{labels:?}"),
            Self::Conv { windows, groups } => format!("{windows:?}, groups {groups}"),
            Self::Pool { kind, windows } => format!("{kind:?}, {windows:?}"),
            Self::Reshape(axes) | Self::Broadcast(axes) => Listed(axes).to_string(),
            Self::Permute(order) => Listed(order).to_string(),
            Self::Slice { axis, start, length, step } => format!("axis {axis}, {length} from {start} by {step}"),
            Self::Pad(padding) => format!("{padding:?}"),
            Self::Forest { combine, targets } => format!("{targets} targets, {combine:?}"),
            Self::Scatter { axis, combine } => format!("axis {axis}, {combine:?}"),
            Self::ArgSort { axis, descending } => {
                format!("axis {axis}{}", if *descending { ", descending" } else { "" })
            }
            Self::Softmax { axis, empty_rows } => format!("axis {axis}, empty rows {empty_rows:?}"),
            Self::SoftmaxBackward(axis) | Self::LogSoftmaxBackward(axis) => format!("axis {axis}"),
            Self::Norm { axis, epsilon, .. } | Self::NormBackward { axis, epsilon, .. } => {
                format!("from axis {axis}, epsilon {epsilon:?}")
            }
            Self::Attention { scale, causal, empty_rows } | Self::AttentionBackward { scale, causal, empty_rows } => {
                format!("scale {scale:?}{}, empty rows {empty_rows:?}", if *causal { ", causal" } else { "" })
            }
            Self::Composite(composite) if !composite.attributes.is_empty() => format!("{:?}", composite.attributes),
            Self::Custom(custom) if !custom.attributes.is_empty() => format!("{:?}", custom.attributes),
            Self::ReadSizes(_) | Self::NonZero(_) | Self::If { .. } | Self::Loop { .. } => {
                Listed(self.defined_symbols()).to_string()
            }
            _ => String::new(),
        };
        f.write_str(&printable(self.name()))?;
        if settings.is_empty() { Ok(()) } else { write!(f, "<{settings}>") }
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut labels: Vec<_> = (0..self.value_count()).map(|index| format!("%{index}")).collect();
        let binding_names = self.bindings.iter().map(|binding| (binding.name.as_str(), binding.value));
        for (name, value) in self.names().chain(binding_names) {
            labels[value.index()] = Name(name).to_string();
        }
        let declared = |value: &Value| format!("{}: {}", labels[value.index()], self.type_of(*value));
        for binding in &self.bindings {
            let kind = if binding.kind == BindingKind::Input { "input" } else { "bank" };
            writeln!(f, "{kind} {}", declared(&binding.value))?;
        }
        for instruction in &self.instructions {
            let results: Vec<_> = instruction.results.iter().map(declared).collect();
            let operands: Vec<_> = instruction.operands.iter().map(|operand| &labels[operand.index()]).collect();
            let equals = if results.is_empty() { "" } else { " = " };
            writeln!(f, "{}{equals}{}({})", Listed(&results), instruction.op, Listed(&operands))?;
            let titles: &[_] = match instruction.op {
                Op::If { .. } => &["then", "else"],
                Op::Loop { .. } => &["body"],
                _ => &[],
            };
            for (title, body) in titles.iter().zip(instruction.op.bodies()) {
                writeln!(f, "  {title}:")?;
                body.to_string().lines().try_for_each(|line| writeln!(f, "    {line}"))?;
            }
        }
        self.outputs
            .iter()
            .try_for_each(|output| writeln!(f, "output {} = {}", Name(&output.name), labels[output.value.index()]))
    }
}
