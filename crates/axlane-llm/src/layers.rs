//! The parts that a model is written in: stored modules, positions and attention.

use std::{cell::RefCell, collections::HashMap};

use axlane_ir::{
    BinaryFn, Builder, Combine, Comparison, DType, EmptyRows, Error, NormKind, Op, Program, Real, Reduction, UnaryFn,
    Var,
};
use axlane_tensor::{Constant, Tensor};

use crate::{Config, cache};

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Writes one of a model's programs.
pub(crate) type Writer<'a> = &'a dyn Fn(&Modules<'_>) -> Result<()>;

/// Gives the weight with this name, which must have this shape.
type Source<'a> = dyn FnMut(&str, &[usize]) -> Result<Constant> + 'a;

/// The name and size of an axis.
pub(crate) type Axis = (&'static str, usize);

/// A checkpoint's modules, as lines of a program. Each bank and each projection's node keeps its checkpoint name.
pub(crate) struct Modules<'a> {
    pub(crate) b: &'a Builder,
    pub(crate) config: &'a Config,
    source: RefCell<&'a mut Source<'a>>,
}

impl Modules<'_> {
    pub(crate) fn write(config: &Config, write: Writer<'_>, source: &mut Source<'_>) -> Result<Program> {
        let b = Builder::new();
        write(&Modules { b: &b, config, source: RefCell::new(source) })?;
        Ok(b.finish())
    }

    /// A bank in the type that it is stored in.
    pub(crate) fn bank(&self, name: &str, axes: &[Axis]) -> Result<Var> {
        let (axes, shape): (Vec<_>, Vec<_>) = axes.iter().copied().unzip();
        self.b.bank(name, &axes, self.source.borrow_mut()(name, &shape)?)
    }

    /// A bank as `f32`. Products read a 16-bit one as it is, so the cast costs no memory.
    pub(crate) fn weight(&self, name: &str, axes: &[Axis]) -> Result<Var> {
        self.b.cast(self.bank(name, axes)?, DType::F32)
    }

    /// The axis of the residual stream.
    pub(crate) fn embed(&self) -> Axis {
        ("embed", self.config.hidden_size)
    }

    /// `x W^T`, plus a bias if the module has one. The axis `from` of `x` becomes `to`.
    pub(crate) fn linear(&self, module: &str, x: Var, [from, to]: [Axis; 2], has_bias: bool) -> Result<Var> {
        let weight = self.weight(&format!("{module}.weight"), &[to, from])?;
        let product = self.b.node(module).contract(x, weight, from.0)?;
        if has_bias { self.b.add(product, self.weight(&format!("{module}.bias"), &[to])?) } else { Ok(product) }
    }

    /// `x[batch, time, embed]` over its root mean square along `embed`, times a gain.
    pub(crate) fn rms_norm(&self, module: &str, x: Var) -> Result<Var> {
        let gain = self.weight(&format!("{module}.weight"), &[self.embed()])?;
        let norm = Op::Norm { kind: NormKind::Rms, axis: 2, epsilon: Real(self.config.norm_epsilon) };
        Ok(self.b.node(module).apply(norm, &[x, gain])?[0])
    }

    /// `x[batch, time, heads]` as `[batch, axis, time, dim]`.
    pub(crate) fn split_heads(&self, x: Var, axis: &str, count: usize) -> Result<Var> {
        let x = self.b.split(x, "heads", &[&format!("{axis}={count}"), &format!("dim={}", self.config.head_dim)])?;
        self.b.permute(x, &["batch", axis, "time", "dim"])
    }

    /// `x[batch, head, time, dim]` as `[batch, time, heads]`.
    pub(crate) fn merge_heads(&self, x: Var) -> Result<Var> {
        self.b.merge(self.b.permute(x, &["batch", "time", "head", "dim"])?, &["head", "dim"], "heads")
    }
}

/// Where the tokens stand, and so how they are rotated and which keys they see.
pub(crate) struct Sequence<'a> {
    b: &'a Builder,
    config: &'a Config,
    /// `i64[time]`.
    positions: Var,
    cos: Var,
    sin: Var,
    /// The element type of the cache, if there is one.
    cache: Option<DType>,
    /// `i64[batch, time]`, which is 0 for the tokens that none may see. Only without a cache.
    attention_mask: Option<Var>,
    /// By window. Layers share them.
    views: HashMap<Option<usize>, View>,
}

/// What the layers with one window have in common.
#[derive(Clone, Default)]
struct View {
    /// The tokens' places in the cache.
    slots: Option<Var>,
    /// Attention's operands after the values. It reads none of a cache's spare slots.
    masks: Vec<Var>,
}

impl<'a> Sequence<'a> {
    /// With a cache, earlier keys and values are inputs, and these tokens' join them at `positions`.
    pub(crate) fn new(b: &'a Builder, config: &'a Config, positions: Var, cache: Option<DType>) -> Result<Self> {
        let frequencies = Tensor::from_slice(&[config.head_dim], &config.rope.frequencies(config.head_dim))?;
        let table = ["batch=1", "head=1", "time", &format!("dim={}", config.head_dim)];
        let angles = b.mul(b.broadcast(b.cast(positions, DType::F32)?, &table)?, b.literal(&["dim"], frequencies)?)?;
        let (cos, sin) = (b.map(UnaryFn::Cos, angles)?, b.map(UnaryFn::Sin, angles)?);
        Ok(Self { b, config, positions, cos, sin, cache, attention_mask: None, views: HashMap::new() })
    }

    pub(crate) fn with_attention_mask(self, attention_mask: Var) -> Self {
        Self { attention_mask: Some(attention_mask), ..self }
    }

    /// Turns each pair of elements of `x[batch, heads, time, dim]` by an angle that grows with its position.
    pub(crate) fn rotate(&self, x: Var) -> Result<Var> {
        Ok(self.b.apply(Op::Rotary, &[x, self.cos, self.sin])?[0])
    }

    /// `softmax(q k / sqrt(dim)) v`, over the keys up to each query's own. Query heads share key heads in groups.
    pub(crate) fn attend(&mut self, layer: usize, q: Var, k: Var, v: Var) -> Result<Var> {
        let (b, window, names) = (self.b, self.config.windows[layer], cache::names(layer));
        let past = self
            .cache
            .map(|dtype| Ok::<_, Error>([self.past(&names[0], dtype, window)?, self.past(&names[1], dtype, window)?]));
        let past = past.transpose()?;
        let causal = past.is_none() && window.is_none() && self.attention_mask.is_none();
        if !self.views.contains_key(&window) {
            let view = match past {
                Some([keys, _]) => self.cached_view(keys, window)?,
                None if causal => View::default(),
                None => View { slots: None, masks: vec![self.mask(b.positions(k, "time")?, window)?] },
            };
            self.views.insert(window, view);
        }
        let (View { slots, masks }, mut operands) = (&self.views[&window], vec![q, k, v]);
        if let Some(((past, slots), dtype)) = past.zip(*slots).zip(self.cache) {
            for ((new, past), names) in operands[1..].iter_mut().zip(past).zip(&names) {
                // It is an output too, so a caller can donate it.
                let present = b.scatter(past, "slot", slots, b.cast(*new, dtype)?, Combine::Replace)?;
                b.output(&names.output, present)?;
                *new = b.cast(present, DType::F32)?;
            }
        }
        operands.extend(masks);
        let scale = Real((self.config.head_dim as f64).sqrt().recip());
        // Padding at the start of a row sees nothing, and a NaN there would reach the tokens after it.
        let empty_rows = if self.attention_mask.is_some() { EmptyRows::Zero } else { EmptyRows::Nan };
        Ok(b.apply(Op::Attention { scale, causal, empty_rows }, &operands)?[0])
    }

    fn past(&self, names: &cache::Names, dtype: DType, window: Option<usize>) -> Result<Var> {
        let (Config { key_value_heads, head_dim, .. }, slots) = (self.config, cache::slots_name(window));
        self.b.input(&names.input, &format!("{dtype}[batch, group={key_value_heads}, slot={slots}, dim={head_dim}]"))
    }

    /// With a window, the slots are a ring, and each holds the latest position that falls on it.
    fn cached_view(&self, keys: Var, window: Option<usize>) -> Result<View> {
        let (b, slots) = (self.b, self.b.positions(keys, "slot")?);
        let last = b.reduce(Reduction::Max, self.positions, "time")?;
        let so_far = b.add(last, 1.0)?;
        let Some(width) = window else {
            return Ok(View { slots: Some(self.positions), masks: vec![self.mask(slots, None)?, so_far] });
        };
        let count = b.apply(Op::Reshape(Vec::new()), &b.apply(Op::Sizes(vec![b.size(keys, "slot")?]), &[])?)?[0];
        let binary = |function, x, y| Ok::<_, Error>(b.apply(Op::Binary(function), &[x, y])?[0]);
        let seen = b.add(b.sub(last, b.reduce(Reduction::Min, self.positions, "time")?)?, width as f64)?;
        let has_room = b.compare(Comparison::GreaterEqual, count, binary(BinaryFn::Min, seen, so_far)?)?;
        let too_few = format!("the cache has too few slots for these positions and a window of {width}");
        let count = b.apply(Op::Require(too_few), &[count, has_room])?[0];
        let held = b.sub(last, binary(BinaryFn::Mod, b.sub(last, slots)?, count)?)?;
        let masks = vec![self.mask(held, window)?, binary(BinaryFn::Min, so_far, count)?];
        Ok(View { slots: Some(binary(BinaryFn::Mod, self.positions, count)?), masks })
    }

    /// 0 where a query sees a key, and negative infinity elsewhere.
    fn mask(&self, key_positions: Var, window: Option<usize>) -> Result<Var> {
        let b = self.b;
        let keys = b.with_axes(key_positions, &["key"])?;
        let rows = self.attention_mask.map_or(Ok(1.into()), |mask| b.size(mask, "batch"))?;
        let grid = [&format!("batch={rows}"), "head=1", "time", &format!("key={}", b.size(keys, "key")?)];
        let mut age = b.sub(b.broadcast(self.positions, &grid)?, keys)?;
        if let Some(mask) = self.attention_mask {
            let grid = ["batch", "head=1", &format!("time={}", b.size(mask, "time")?), "key"];
            let mask = b.broadcast(b.rename(mask, "time", "key")?, &grid)?;
            age = b.select(b.compare(Comparison::Equal, mask, 0.0)?, -1.0, age)?;
        }
        let shown = b.scalar(DType::F32, 0.0)?;
        let mask = b.select(b.compare(Comparison::GreaterEqual, age, 0.0)?, shown, f64::NEG_INFINITY)?;
        let Some(window) = window else { return Ok(mask) };
        b.select(b.compare(Comparison::Less, age, window as f64)?, mask, f64::NEG_INFINITY)
    }
}
