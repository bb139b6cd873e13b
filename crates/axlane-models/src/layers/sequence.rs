//! A decoder's positions, masks and cache.

use std::collections::HashMap;

use axlane_ir::{
    BinaryFn, Builder, Combine, Comparison, DType, EmptyRows, Error, Op, PAGE, Pages, Real, Reduction, Var,
};

use super::{Module, Result, Rope, Turns};
use crate::Config;

/// What a step program calls one tensor of its cache.
#[derive(Clone, Debug)]
pub struct CacheNames {
    /// The input.
    pub input: String,
    /// The output.
    pub output: String,
}

impl CacheNames {
    /// For one layer's keys, then its values.
    pub fn of_layer(layer: usize) -> [Self; 2] {
        ["keys", "values"]
            .map(|part| Self { input: format!("past.{layer}.{part}"), output: format!("present.{layer}.{part}") })
    }

    /// The inputs that give each token its pages, and its number of keys in them, in the layers with this window.
    pub fn of_pages(window: Option<usize>) -> [String; 2] {
        ["pages", "lengths"].map(|name| window.map_or_else(|| name.into(), |window| format!("{name}_{window}")))
    }

    /// The size that counts the slots of layers with this window.
    pub fn slots(window: Option<usize>) -> String {
        window.map_or_else(|| "slot".into(), |window| format!("slots_{window}"))
    }
}

/// Where the tokens stand, and so how they are rotated and which keys they see.
pub struct Sequence<'a> {
    /// The decoder's sizes.
    pub config: &'a Config,
    /// `i64[time]`.
    pub positions: Var,
    b: &'a Builder,
    /// The element type of the cache, if there is one.
    cache: Option<DType>,
    /// Whether the tokens are from many texts, and the cache is in pages.
    is_paged: bool,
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
    /// Rows that start at position 0.
    pub(crate) fn whole(b: &'a Builder, config: &'a Config, tokens: Var, attention_mask: Option<Var>) -> Result<Self> {
        Ok(Self {
            b,
            config,
            positions: b.positions(tokens, "time")?,
            cache: None,
            is_paged: false,
            attention_mask,
            views: HashMap::new(),
        })
    }

    /// Earlier keys and values are inputs, and these tokens' join them at `positions`.
    pub(crate) fn cached(b: &'a Builder, config: &'a Config, positions: Var, cache: DType, is_paged: bool) -> Self {
        Self { b, config, positions, cache: Some(cache), is_paged, attention_mask: None, views: HashMap::new() }
    }

    /// How far each token is turned.
    pub fn turns(&self, rope: &Rope) -> Result<Turns> {
        let b = self.b;
        rope.at(b, self.positions, &mut || match self.cache {
            // A step may read only a part of a prompt.
            Some(_) => {
                b.input("length", if self.is_paged { "i64[time]" } else { "i64[]" }).or_else(|_| b.value("length"))
            }
            None => b.add(b.reduce(Reduction::Max, self.positions, "time")?, 1.0),
        })
    }

    /// `softmax(scale q k) v` over the keys that this layer shows each query, with the heads merged. Query heads share
    /// key heads in groups. The scale is by default one over the root of a head's width.
    pub fn attend(&mut self, m: &Module<'_>, layer: usize, [q, k, v]: [Var; 3], scale: Option<f64>) -> Result<Var> {
        let (b, window, names) = (self.b, self.config.windows[layer], CacheNames::of_layer(layer));
        let scale = Real(scale.unwrap_or((self.config.head_dim as f64).sqrt().recip()));
        if let Some(dtype) = self.cache.filter(|_| self.is_paged) {
            let [result, keys, values] = m.b.attend_to_pages([q, k, v], self.pages(&names, dtype, window)?, scale.0)?;
            names.iter().zip([keys, values]).try_for_each(|(names, present)| b.output(&names.output, present))?;
            return m.merge_heads(m.b.with_axes(result, &["batch", "head", "time", "dim"])?);
        }
        let past = self
            .cache
            .map(|dtype| Ok::<_, Error>([self.past(&names[0], dtype, window)?, self.past(&names[1], dtype, window)?]));
        let past = past.transpose()?;
        let causal = past.is_none() && window.is_none() && self.attention_mask.is_none();
        if !self.views.contains_key(&window) {
            let view = match past {
                Some([keys, _]) => self.cached_view(keys, window)?,
                None if causal => View::default(),
                None => View { slots: None, masks: vec![self.mask(self.positions, window)?] },
            };
            self.views.insert(window, view);
        }
        let (View { slots, masks }, mut operands) = (&self.views[&window], vec![q, k, v]);
        if let Some(((past, slots), dtype)) = past.zip(*slots).zip(self.cache) {
            for ((new, past), names) in operands[1..].iter_mut().zip(past).zip(&names) {
                // It is an output too, so a caller can donate it.
                let present = m.b.scatter(past, "slot", slots, m.b.cast(*new, dtype)?, Combine::Replace)?;
                b.output(&names.output, present)?;
                *new = m.b.cast(present, DType::F32)?;
            }
        }
        operands.extend(masks);
        // Padding at the start of a row sees nothing, and a NaN there would reach the tokens after it.
        let empty_rows = if self.attention_mask.is_some() { EmptyRows::Zero } else { EmptyRows::Nan };
        m.merge_heads(m.b.apply(Op::Attention { scale, causal, empty_rows }, &operands)?[0])
    }

    /// A token lists its pages from the first that its window reaches.
    fn pages(&self, names: &[CacheNames; 2], dtype: DType, window: Option<usize>) -> Result<Pages<Var>> {
        let (b, Config { key_value_heads, head_dim, .. }, [table, lengths]) =
            (self.b, self.config, CacheNames::of_pages(window));
        let shared = |name: &str, ty: &str| b.value(name).or_else(|_| b.input(name, ty));
        let outer = format!("{dtype}[page=all_{table}, group={key_value_heads}");
        let keys = b.input(&names[0].input, &format!("{outer}, dim={head_dim}, slot={PAGE}]"))?;
        let stored = [keys, b.input(&names[1].input, &format!("{outer}, slot={PAGE}, dim={head_dim}]"))?];
        let (table, lengths) =
            (shared(&table, &format!("i64[time, page=listed_{table}]"))?, shared(&lengths, "i64[time]")?);
        let hide_older = |window: usize| {
            let grid = ["time", "head=1", "query=1", &format!("key={}", b.size(table, "page")? * PAGE)];
            let lengths = b.broadcast(lengths, &grid)?;
            let is_shown =
                b.compare(Comparison::LessEqual, b.sub(lengths, b.positions(lengths, "key")?)?, window as f64)?;
            b.select(is_shown, b.scalar(DType::F32, 0.0)?, f64::NEG_INFINITY)
        };
        Ok(Pages { stored, table, places: b.sub(lengths, 1.0)?, lengths, bias: window.map(hide_older).transpose()? })
    }

    fn past(&self, names: &CacheNames, dtype: DType, window: Option<usize>) -> Result<Var> {
        let (Config { key_value_heads, head_dim, .. }, slots) = (self.config, CacheNames::slots(window));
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
