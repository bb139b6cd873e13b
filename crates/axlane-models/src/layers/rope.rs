//! Rotary position embedding.

use std::f64::consts::TAU;

use axlane_ir::{BinaryFn, Builder, Comparison, DType, Op, UnaryFn, Var};
use axlane_tensor::Tensor;
use serde_json::{Map, Value};

use super::Result;
use crate::{Fields, error};

const ORIGINAL: &str = "original_max_position_embeddings";
/// The kinds of layer that may have frequencies of their own.
const KINDS: [&str; 2] = ["full_attention", "sliding_attention"];

/// The frequencies at which the pairs of a head's elements turn.
#[derive(Clone, Debug, PartialEq)]
pub struct Rope {
    pub(crate) base: f64,
    /// The first elements of a head, which are those that turn. Element `i` pairs with `i + dim / 2`.
    pub(crate) dim: usize,
    pub(crate) scaling: Scaling,
    /// Multiplies the elements that turn.
    pub(crate) gain: f64,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Scaling {
    /// Every frequency is divided by this.
    Linear(f64),
    /// Each is divided by its own number.
    Each(Vec<f64>),
    /// YaRN, which comes down to the same.
    Yarn { factor: f64, original: usize, divisors: Vec<f64> },
    /// The same, by other numbers in a sequence of more than `original` tokens.
    Long { original: usize, divisors: [Vec<f64>; 2] },
    /// The base grows with a sequence of more than `original` tokens.
    Dynamic { factor: f64, original: usize },
}

/// The cosines and sines of a [`Rope`] at some positions.
#[derive(Clone, Copy, Debug)]
pub struct Turns([Var; 2]);

impl Turns {
    /// Turns each pair of elements of `x[batch, heads, time, dim]` by an angle that grows with its position.
    pub fn apply(self, b: &Builder, x: Var) -> Result<Var> {
        let (Self([cos, sin]), whole) = (self, b.size(x, "dim")?);
        let turned = b.size(cos, "dim")?;
        if turned == whole {
            return Ok(b.apply(Op::Rotary, &[x, cos, sin])?[0]);
        }
        b.concat(&[self.apply(b, b.slice(x, "dim", 0, &turned, 1)?)?, b.slice(x, "dim", turned, whole, 1)?], "dim")
    }
}

impl Rope {
    /// Reads `rope_theta` with `rope_scaling`, or the newer `rope_parameters` that holds both. All of a head turns.
    pub fn read(settings: &Fields, head_dim: usize) -> error::Result<Self> {
        Self::whole(settings, parameters(settings)?, head_dim)
    }

    /// The same for a family that turns only the share `partial_rotary_factor` of a head.
    pub fn partial(settings: &Fields, head_dim: usize) -> error::Result<Self> {
        Self::parse(settings, &parameters(settings)?, head_dim)
    }

    /// That of the layers with full attention, and that of those with a window, after [`Fields::rope_by_kind`].
    pub fn by_kind(settings: &Fields, head_dim: usize) -> error::Result<[Self; 2]> {
        let all = parameters(settings)?;
        let of_kind = |kind| all.object(kind)?.ok_or_else(|| all.refuse(kind, "expected an object"));
        let [full, sliding] = KINDS.map(|kind| Self::whole(settings, of_kind(kind)?, head_dim));
        Ok([full?, sliding?])
    }

    fn whole(settings: &Fields, own: Fields, head_dim: usize) -> error::Result<Self> {
        [&own, settings].into_iter().try_for_each(|fields| fields.only("partial_rotary_factor", 1.0))?;
        Self::parse(settings, &own, head_dim)
    }

    /// The only one, or that of the layers with full attention.
    pub(crate) fn main(settings: &Fields, head_dim: usize) -> error::Result<Self> {
        let all = parameters(settings)?;
        Self::parse(settings, &all.object(KINDS[0])?.filter(|own| !own.map.is_empty()).unwrap_or(all), head_dim)
    }

    /// The longest sequence; the length past which earlier tokens turn in another way; and that past which each length has its own.
    pub(crate) fn reach(
        settings: &Fields,
        stated: usize,
        head_dim: usize,
    ) -> error::Result<(usize, Option<usize>, Option<usize>)> {
        if parameters(settings)?.map.is_empty() {
            return Ok((stated, None, None));
        }
        let stretched =
            |factor: f64, original: usize| stated.max((original as f64 * factor).min(i32::MAX.into()) as usize);
        Ok(match Self::main(settings, head_dim)?.scaling {
            Scaling::Yarn { factor, original, .. } => (stretched(factor, original), None, None),
            Scaling::Dynamic { factor, original } => (stretched(factor, original), None, Some(original)),
            Scaling::Long { original, .. } => (stated, Some(original), None),
            Scaling::Linear(_) | Scaling::Each(_) => (stated, None, None),
        })
    }

    fn parse(settings: &Fields, own: &Fields, head_dim: usize) -> error::Result<Self> {
        if let Some((key, _)) = own.map.iter().find(|(_, value)| value.is_object()) {
            return Err(own.refuse(key, "this family has no settings for each kind of layer"));
        }
        let either = |key, default| own.positive(key, Some(settings.positive(key, Some(default))?));
        let dim = (head_dim as f64 * either("partial_rotary_factor", 1.0)?) as usize;
        if !dim.is_multiple_of(2) || !(2..=head_dim).contains(&dim) {
            let key = if dim == head_dim { "head_dim" } else { "partial_rotary_factor" };
            return Err(settings.refuse(key, &format!("rotary embedding needs an even width within a head, not {dim}")));
        }
        let mut rope = Self { base: either("rope_theta", 10_000.0)?, dim, scaling: Scaling::Linear(1.0), gain: 1.0 };
        let context = settings.count("max_position_embeddings", None)?;
        let original = || settings.count(ORIGINAL, Some(own.count(ORIGINAL, Some(context))?));
        let stretch = || own.positive("factor", Some(context as f64 / original()? as f64));
        let divisors = |key: &str| {
            let expected = format!("{} positive numbers", dim / 2);
            let fits = |all: &Vec<f64>| all.len() == dim / 2 && all.iter().all(|&divisor| divisor > 0.0);
            own.get(key, &expected)?.filter(fits).ok_or_else(|| own.refuse(key, &format!("expected {expected}")))
        };
        let type_key = if own.value("rope_type").is_some() { "rope_type" } else { "type" };
        rope.scaling = match own.text(type_key)?.as_deref() {
            None | Some("default") => Scaling::Linear(1.0),
            Some("linear") => Scaling::Linear(own.positive("factor", None)?),
            // A GGUF file stores Llama 3's scaling so.
            Some("gguf") => Scaling::Each(divisors("divisors")?),
            Some("llama3") => Scaling::Each(rope.llama3(own, original()?)?),
            Some("dynamic") if dim > 2 => Scaling::Dynamic { factor: own.positive("factor", None)?, original: context },
            Some("yarn") => {
                let (factor, original) = (stretch()?, original()?);
                let gain = |weight: f64| 1.0 + 0.1 * weight * factor.max(1.0).ln();
                let weights = [own.get("mscale", "a number")?, own.get("mscale_all_dim", "a number")?];
                let usual = match weights {
                    [Some(above), Some(below)] if above != 0.0 && below != 0.0 => gain(above) / gain(below),
                    _ => gain(1.0),
                };
                rope.gain = own.positive("attention_factor", Some(usual))?;
                Scaling::Yarn { factor, original, divisors: rope.yarn(own, factor, original)? }
            }
            Some("longrope") => {
                let original = original()?;
                let usual = (1.0 + stretch()?.max(1.0).ln() / (original.max(2) as f64).ln()).sqrt();
                rope.gain = own.positive("attention_factor", Some(usual))?;
                Scaling::Long { original, divisors: [divisors("short_factor")?, divisors("long_factor")?] }
            }
            Some(_) => {
                return Err(
                    own.refuse(type_key, "only default, linear, llama3, dynamic, yarn and longrope are implemented")
                );
            }
        };
        Ok(rope)
    }

    /// Waves that turn fewer than `low` times in the original context are slowed, those that turn more than `high`
    /// times stay, and those between are blended.
    fn llama3(&self, own: &Fields, original: usize) -> error::Result<Vec<f64>> {
        let (low, high) = (own.positive("low_freq_factor", None)?, own.positive("high_freq_factor", None)?);
        if high < low {
            return Err(own.refuse("high_freq_factor", "expected at least low_freq_factor"));
        }
        let factor = own.positive("factor", None)?;
        let turns = (0..self.dim / 2).map(|pair| original as f64 * self.plain(pair) / TAU);
        let kept = turns.map(|turns| if turns >= high { 1.0 } else { ((turns - low) / (high - low)).max(0.0) });
        Ok(kept.map(|kept| blended(kept, factor)).collect())
    }

    /// The same idea, with the blend linear in the pair's number.
    pub(crate) fn yarn(&self, own: &Fields, factor: f64, original: usize) -> error::Result<Vec<f64>> {
        let pair_of = |turns: f64| self.dim as f64 * (original as f64 / (turns * TAU)).ln() / (2.0 * self.base.ln());
        let mut ends =
            [pair_of(own.positive("beta_fast", Some(32.0))?), pair_of(own.positive("beta_slow", Some(1.0))?)];
        if own.get("truncate", "true or false")? != Some(false) {
            ends = [ends[0].floor(), ends[1].ceil()];
        }
        let (low, high) = (ends[0].max(0.0), ends[1].min(self.dim as f64 - 1.0));
        let span = if high == low { 0.001 } else { high - low };
        Ok((0..self.dim / 2).map(|pair| blended(1.0 - ((pair as f64 - low) / span).clamp(0.0, 1.0), factor)).collect())
    }

    /// In `f32`, as the models were trained: far into a sequence, the last bit of a frequency shows.
    fn plain(&self, pair: usize) -> f64 {
        (self.base as f32).powf(self.exponent(pair)).recip().into()
    }

    fn exponent(&self, pair: usize) -> f32 {
        (2 * pair) as f32 / self.dim as f32
    }

    /// Its turns at `positions: i64[time]`. `length` gives the count of the tokens so far, if that matters.
    pub fn at(&self, b: &Builder, positions: Var, length: &mut dyn FnMut() -> Result<Var>) -> Result<Turns> {
        let by_pair = |value: &dyn Fn(usize) -> f32| {
            let values: Vec<_> = (0..self.dim).map(|element| value(element % (self.dim / 2))).collect();
            b.literal(&["dim"], Tensor::from_slice(&[self.dim], &values)?)
        };
        let divided = |divisors: &[f64]| by_pair(&|pair| (self.plain(pair) / divisors[pair % divisors.len()]) as f32);
        let table =
            ["batch=1", "head=1", &format!("time={}", b.size(positions, "time")?), &format!("dim={}", self.dim)];
        let mut length = || b.broadcast(length()?, &table);
        let frequencies = match &self.scaling {
            Scaling::Linear(factor) => divided(&[*factor])?,
            Scaling::Each(divisors) | Scaling::Yarn { divisors, .. } => divided(divisors)?,
            Scaling::Long { original, divisors: [short, long] } => {
                b.select(b.compare(Comparison::Greater, length()?, *original as f64)?, divided(long)?, divided(short)?)?
            }
            &Scaling::Dynamic { factor, original } => {
                let length = b.zip(BinaryFn::Max, b.cast(length()?, DType::F32)?, original as f64)?;
                let growth = b.sub(b.div(b.mul(length, factor)?, original as f64)?, factor - 1.0)?;
                let base = b.mul(b.zip(BinaryFn::Pow, growth, self.dim as f64 / (self.dim - 2) as f64)?, self.base)?;
                b.div(1.0, b.zip(BinaryFn::Pow, base, by_pair(&|pair| self.exponent(pair))?)?)?
            }
        };
        let angles = b.mul(b.broadcast(b.cast(positions, DType::F32)?, &table)?, frequencies)?;
        let scaled =
            |function| b.map(function, angles).and_then(|x| if self.gain == 1.0 { Ok(x) } else { b.mul(x, self.gain) });
        Ok(Turns([scaled(UnaryFn::Cos)?, scaled(UnaryFn::Sin)?]))
    }
}

/// What divides a frequency of which the share `kept` stays, and the rest is divided by `factor`.
fn blended(kept: f64, factor: f64) -> f64 {
    ((1.0 - kept) / factor + kept).recip()
}

fn parameters(settings: &Fields) -> error::Result<Fields> {
    let older = settings.object("rope_scaling")?.filter(|older| !older.map.is_empty());
    Ok(older.or(settings.object("rope_parameters")?).unwrap_or_else(|| Fields::new(settings.path(), Map::new())))
}

impl Fields {
    /// Gives each kind of layer its `rope_parameters`, full attention first. `kinds` has the older key of its base, that
    /// key's default, and whether `rope_scaling` applies to it. The older key then holds the base too.
    pub fn rope_by_kind(&mut self, kinds: [(&str, f64, bool); 2]) -> error::Result<()> {
        let scaling: Map<_, _> = self.get("rope_scaling", "an object")?.unwrap_or_default();
        let mut all = self.object("rope_parameters")?.unwrap_or_else(|| Self::new(self.path(), Map::new()));
        for (kind, (key, default, is_scaled)) in KINDS.into_iter().zip(kinds) {
            let mut own: Map<_, _> = all.get(kind, "an object")?.unwrap_or_default();
            own.extend(scaling.clone().into_iter().filter(|_| is_scaled));
            let base = own.entry("rope_theta").or_insert(self.positive(key, Some(default))?.into()).clone();
            self.set(key, base);
            all.set(kind, own);
        }
        if let Some(key) = all.map.keys().find(|key| !KINDS.contains(&key.as_str())) {
            return Err(all.refuse(key, "expected settings for each kind of layer"));
        }
        self.set("rope_scaling", Value::Null);
        self.set("rope_parameters", all.map);
        Ok(())
    }
}
