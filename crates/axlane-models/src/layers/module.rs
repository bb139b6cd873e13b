//! A place among a checkpoint's modules, and the layers that read their weights from there.

use std::fmt::Display;

use axlane_ir::{Builder, Constant, DType, Error, NormKind, Op, Over, Real, UnaryFn, Var};

use super::Result;
use crate::{Family, Fields, Head};

/// The name and size of an axis.
pub type Axis = (&'static str, usize);

/// Gives the weight with this name, which must have this shape, or nothing if the model is only described.
type Take<'a> = dyn Fn(&str, &[usize]) -> Result<Option<Constant>> + 'a;

pub(crate) struct Source<'a> {
    pub(crate) take: &'a Take<'a>,
    pub(crate) has: &'a dyn Fn(&str) -> bool,
    pub(crate) is_gguf: bool,
}

/// One of transformers' modules. A layer's `name` is that of a module within it.
#[derive(Clone)]
pub struct Module<'a> {
    /// Its lines lie in this module.
    pub b: Builder,
    /// The model's settings.
    pub settings: &'a Fields,
    path: String,
    outside: &'a Builder,
    family: &'a Family,
    head: Head,
    source: &'a Source<'a>,
}

impl<'a> Module<'a> {
    pub(crate) fn root(
        b: &'a Builder,
        settings: &'a Fields,
        family: &'a Family,
        head: Head,
        source: &'a Source<'a>,
    ) -> Self {
        Self { b: b.clone(), settings, path: String::new(), outside: b, family, head, source }
    }

    /// The module with this name, which may have dots, within this one.
    #[must_use]
    pub fn at(&self, name: impl Display) -> Self {
        let path = self.whole(&name.to_string());
        Self { b: self.outside.scope(&path), path, ..self.clone() }
    }

    /// From the root, the module that holds all but the head.
    #[must_use]
    pub fn base(&self) -> Self {
        if self.head == Head::Bare { self.clone() } else { self.at(self.family.base) }
    }

    /// A builder whose lines lie in no module, for what several share.
    pub fn outside(&self) -> &'a Builder {
        self.outside
    }

    fn whole(&self, name: &str) -> String {
        if self.path.is_empty() { name.to_owned() } else { format!("{}.{name}", self.path) }
    }

    /// Gives `x` this module's name.
    pub fn result(&self, x: Var) -> Result<Var> {
        self.b.name(x, &self.path)
    }

    /// Whether the checkpoint has a weight that is optional.
    pub fn has(&self, name: &str) -> bool {
        (self.source.has)(&self.whole(name))
    }

    /// The last axis of `x`, under another name.
    pub fn width(&self, x: Var, name: &'static str) -> Result<Axis> {
        let ty = self.b.type_of(x)?;
        let size = ty.axes.last().and_then(|axis| axis.size.as_size());
        size.map(|size| (name, size))
            .ok_or_else(|| Error::new(format_args!("the last axis of {ty} needs a fixed size")))
    }

    fn last_axis(&self, x: Var) -> Result<(String, usize)> {
        let name = self.b.type_of(x)?.axes.last().and_then(|axis| axis.name.as_deref().map(str::to_owned));
        Ok((name.unwrap_or_default(), self.width(x, "")?.1))
    }

    /// A bank in the type that it is stored in.
    fn bank(&self, name: &str, axes: &[(&str, usize)]) -> Result<Var> {
        let ((names, shape), whole): ((Vec<_>, Vec<_>), _) = (axes.iter().copied().unzip(), self.whole(name));
        match (self.source.take)(&whole, &shape)? {
            Some(stored) => self.outside.bank(&whole, &names, stored),
            None => {
                let axes = Vec::from_iter(axes.iter().map(|(name, size)| format!("{name}={size}")));
                self.outside.empty_bank(&whole, &format!("f32[{}]", axes.join(", ")))
            }
        }
    }

    /// A weight as `f32`. Products read a 16-bit one as it is, so the cast costs no memory.
    pub fn weight(&self, name: &str, axes: &[(&str, usize)]) -> Result<Var> {
        self.outside.cast(self.bank(name, axes)?, DType::F32)
    }

    /// The rows that `ids` name, in a table of `rows` and `width`.
    pub fn embedding(&self, name: &str, ids: Var, rows: Axis, width: Axis) -> Result<Var> {
        let m = self.at(name);
        m.result(m.b.cast(m.b.gather(m.bank("weight", &[rows, width])?, rows.0, ids)?, DType::F32)?)
    }

    /// `x W^T`, plus a bias if the module has one. The last axis of `x` becomes `to`.
    pub fn linear(&self, name: &str, x: Var, to: Axis, has_bias: bool) -> Result<Var> {
        self.at(name).project(x, to, has_bias, false)
    }

    /// `x W + bias`, for the weights of transformers' `Conv1D`, which are stored the other way round.
    pub fn transposed_linear(&self, name: &str, x: Var, to: Axis) -> Result<Var> {
        // GGUF has turned them.
        self.at(name).project(x, to, true, !self.source.is_gguf)
    }

    fn project(&self, x: Var, to: Axis, has_bias: bool, is_transposed: bool) -> Result<Var> {
        let (from, width) = self.last_axis(x)?;
        let summed = (if from == to.0 { "input" } else { &*from }, width);
        let weight = self.weight("weight", &if is_transposed { [summed, to] } else { [to, summed] })?;
        let over = Over::default().pair(&from, summed.0);
        // GGUF has no setting for biases.
        if !if self.source.is_gguf { self.has("bias") } else { has_bias } {
            return self.b.node(&self.path).contract(x, weight, over);
        }
        self.b.add(self.b.contract(x, weight, over)?, self.weight("bias", &[to])?)
    }

    /// From the root, the name and the `[vocab, embed]` weights of the output layer: its own, or the table's if tied.
    pub fn output_weights(&self, x: Var) -> Result<(&'a str, Var)> {
        let ([head, table], vocab) = (self.family.tied, self.settings.count("vocab_size", None)?);
        if self.settings.flag("tie_word_embeddings")? {
            return Ok((
                head,
                self.b.cast(self.b.value(&format!("{}.{table}.weight", self.family.base))?, DType::F32)?,
            ));
        }
        Ok((head, self.at(head).weight("weight", &[("vocab", vocab), self.width(x, "embed")?])?))
    }

    /// The last axis of `x` less its mean, over its deviation, times a gain, plus a bias if the module has one.
    pub fn layer_norm(&self, name: &str, x: Var, epsilon: f64, has_bias: bool) -> Result<Var> {
        let (m, (axis, width)) = (self.at(name), self.last_axis(x)?);
        let weights =
            ["weight", "bias"][..1 + usize::from(has_bias)].iter().map(|name| m.weight(name, &[(&axis, width)]));
        m.norm(NormKind::Layer, x, &weights.collect::<Result<Vec<_>>>()?, epsilon)
    }

    /// The last axis of `x` over its root mean square, times a gain that is stored less `offset`.
    pub fn rms_norm(&self, name: &str, x: Var, epsilon: f64, offset: f64) -> Result<Var> {
        let (m, (axis, width)) = (self.at(name), self.last_axis(x)?);
        let stored = m.weight("weight", &[(&axis, width)])?;
        m.norm(NormKind::Rms, x, &[if offset == 0.0 { stored } else { self.outside.add(stored, offset)? }], epsilon)
    }

    fn norm(&self, kind: NormKind, x: Var, weights: &[Var], epsilon: f64) -> Result<Var> {
        let norm = Op::Norm { kind, axis: self.b.type_of(x)?.rank() - 1, epsilon: Real(epsilon) };
        Ok(self.b.node(&self.path).apply(norm, &[&[x], weights].concat())?[0])
    }

    /// The activation that the setting `key` names.
    pub fn activate(&self, key: &str, x: Var) -> Result<Var> {
        let function = match self.settings.text(key)?.as_deref() {
            Some("gelu" | "gelu_python") => UnaryFn::Gelu,
            Some("gelu_new" | "gelu_fast" | "gelu_pytorch_tanh" | "gelu_python_tanh") => UnaryFn::GeluTanh,
            Some("relu") => UnaryFn::Relu,
            Some("silu" | "swish") => UnaryFn::Silu,
            Some("tanh") => UnaryFn::Tanh,
            _ => Err(self.settings.refuse(key, "only gelu, its tanh forms, relu, silu and tanh are implemented"))?,
        };
        self.b.map(function, x)
    }

    /// The last axis of `x` in pieces of these widths.
    pub fn chunks<const N: usize>(&self, x: Var, widths: [usize; N]) -> Result<[Var; N]> {
        let (axis, mut start, mut pieces) = (self.last_axis(x)?.0, 0, [x; N]);
        for (piece, width) in pieces.iter_mut().zip(widths) {
            (*piece, start) = (self.b.slice(x, &axis, start, start + width, 1)?, start + width);
        }
        Ok(pieces)
    }

    /// `x[batch, time, heads]` as `[batch, heads.0, time, dim]`.
    pub fn split_heads(&self, x: Var, (axis, count): Axis) -> Result<Var> {
        let parts = [format!("{axis}={count}"), format!("dim={}", self.width(x, "")?.1 / count)];
        self.b.permute(self.b.split(x, "heads", &[&parts[0], &parts[1]])?, &["batch", axis, "time", "dim"])
    }

    /// A [`linear`](Self::linear) layer whose result is split into heads of width `dim`.
    pub fn heads(&self, name: &str, x: Var, heads: Axis, dim: usize, has_bias: bool) -> Result<Var> {
        self.split_heads(self.linear(name, x, ("heads", heads.1 * dim), has_bias)?, heads)
    }

    /// `x[batch, head, time, dim]` as `[batch, time, heads]`.
    pub fn merge_heads(&self, x: Var) -> Result<Var> {
        self.b.merge(self.b.permute(x, &["batch", "time", "head", "dim"])?, &["head", "dim"], "heads")
    }
}
