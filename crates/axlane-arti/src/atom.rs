//! The table of atoms, and checked access to their attributes.

use std::collections::BTreeMap;

use axlane_ir::{Attribute, Error, UnaryFn};

use crate::{
    Result,
    json::Json,
    references,
    types::{Axes, Element, Size, identifier},
};

pub(crate) const ACCUMULATION: &str = "accumulation_dtype";

macro_rules! atoms {
    ($($kind:ident $name:literal $operands:literal [$($key:expr),*];)*) => {
        /// A pure atom.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Kind { $($kind),* }

        impl Kind {
            const ALL: &[Self] = &[$(Self::$kind),*];

            /// The short reference.
            pub(crate) fn reference(self) -> &'static str {
                match self { $(Self::$kind => $name),* }
            }

            pub(crate) fn operand_count(self) -> usize {
                match self { $(Self::$kind => $operands),* }
            }

            /// Sorted, as ARTI writes them.
            pub(crate) fn keys(self) -> &'static [&'static str] {
                match self { $(Self::$kind => &[$($key),*]),* }
            }
        }
    };
}

atoms! {
    Contract "arti/formula-atom-contract@1" 2 [ACCUMULATION, "output_axes", "reduce_axes"];
    Scale "arti/formula-atom-scale@1" 2 [ACCUMULATION, "factor_axes"];
    Add "arti/formula-atom-add@1" 2 [ACCUMULATION];
    OrderedSum "arti/formula-atom-reduce@1" 1 [ACCUMULATION, "axis", "mode"];
    Reduce "arti/formula-atom-reduce@2" 1 [ACCUMULATION, "axis", "mode"];
    Map1 "arti/formula-atom-scalar-map@1" 1 ["mode"];
    Map2 "arti/formula-atom-scalar-map@2" 1 [ACCUMULATION, "mode"];
    MaskedSoftmax "arti/formula-atom-masked-softmax@1" 2 [ACCUMULATION, "axis"];
    Cast "arti/formula-atom-cast@1" 1 ["dtype"];
    Reshape "arti/formula-atom-reshape@1" 1 ["output_axes", "output_sizes"];
    Permute "arti/formula-atom-permute@1" 1 ["output_axes"];
    Broadcast "arti/formula-atom-broadcast@1" 1 ["output_axes", "output_sizes"];
    Slice "arti/formula-atom-slice@1" 1 ["axis", "start", "step", "stop"];
    Concat "arti/formula-atom-concat@1" 2 ["axis"];
    Select "arti/formula-atom-select@1" 3 [];
    Window "arti/formula-atom-window@1" 1
        ["axis", "dilation", "kernel_size", "output_axis", "output_size", "padding", "stride", "window_axis"];
    Gather1 "arti/formula-atom-gather@1" 2 ["axis", "index_axis"];
    Gather2 "arti/formula-atom-gather@2" 2 ["axis", "index_axis"];
    Scatter "arti/formula-atom-scatter@1" 3 ["axis", "index_axis", "mode"];
    ScatterAdd "arti/formula-atom-scatter@2" 3 [ACCUMULATION, "axis", "index_axis", "mode"];
    Lookup "arti/formula-atom-lookup@1" 2 ["output_axes", "table_axis"];
    Segment "arti/formula-atom-segment@1" 3 [ACCUMULATION, "axis", "mode", "num_segments", "segment_axis"];
    AxisIndex "arti/formula-atom-axis-index@1" 1 ["axis"];
    Compare "arti/formula-atom-compare@1" 2 ["mode"];
    Logic "arti/formula-atom-boolean-binary@1" 2 ["mode"];
    Not "arti/formula-atom-boolean-not@1" 1 [];
    Sinusoidal "arti/formula-atom-position-sinusoidal@1" 1 ["base", "dtype", "feature_axis", "feature_size"];
    Relative "arti/formula-atom-position-relative@1" 2 [];
    Rotary "arti/formula-atom-position-rotary@1" 2 ["base", "feature_axis"];
    ObserveIdentity "arti/formula-atom-observe-identity@1" 4 [];
    ObserveAffine "arti/formula-atom-observe-affine@1" 6 ["scale"];
    ObserveFourier "arti/formula-atom-observe-fourier@1" 4
        ["compile_policy", "direction_epsilon", "spatial_shape", "state_mode"];
    Fold "arti/fold@2" 2 ["axis", "index_axis", "record_schema_ref", "state_schema_ref"];
    Unfold "arti/unfold@2" 3 ["axis", "index_axis", "mode", "record_schema_ref"];
}

impl Kind {
    /// The atom that a short or full reference names.
    pub(crate) fn named(reference: &str) -> Result<Self> {
        let short = references::short(reference).unwrap_or_default();
        ensure!(
            !short.contains("neural-plasticity"),
            "{short} is an effect atom: it changes state outside the program, and only pure atoms are supported"
        );
        let Some(&kind) = Self::ALL.iter().find(|kind| kind.reference() == short) else {
            bail!("arti-fit 3.3.0 has no atom {reference:?}");
        };
        Ok(kind)
    }

    /// The name in messages, such as `reduce@2`.
    pub(crate) fn name(self) -> &'static str {
        self.reference().trim_start_matches("arti/").trim_start_matches("formula-atom-")
    }

    /// The functions of a scalar map, whose modes are their names.
    pub(crate) fn functions(self) -> &'static [UnaryFn] {
        use UnaryFn::*;
        let all =
            &[Gelu, Relu, Rsqrt, Sigmoid, Silu, Tanh, Abs, Exp, Expm1, Log, Log1p, Reciprocal, Sin, Cos, Softplus];
        if self == Self::Map1 { &all[..6] } else { all }
    }
}

/// An atom and its attributes, of which those that are `null` are left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Atom {
    pub(crate) kind: Kind,
    pub(crate) attributes: BTreeMap<String, Attribute>,
}

impl Atom {
    /// The attribute `key`, as `read` understands it.
    fn get<'a, T>(&'a self, key: &str, what: &str, read: impl FnOnce(&'a Attribute) -> Option<T>) -> Result<T> {
        let attribute = self.attributes.get(key);
        let found = || Json::from(attribute).compact().chars().take(80).collect::<String>();
        attribute.and_then(read).ok_or_else(|| Error::new(format_args!("{key}: expected {what}, found {}", found())))
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        self.attributes.contains_key(key)
    }

    pub(crate) fn choice(&self, key: &str, choices: &[&str]) -> Result<&str> {
        self.get(key, &format!("one of {choices:?}"), |value| text(value).filter(|text| choices.contains(text)))
    }

    /// The mode of an atom that has been typed.
    pub(crate) fn mode(&self) -> Result<&str> {
        self.get("mode", "a string", text)
    }

    pub(crate) fn axis(&self, key: &str) -> Result<&str> {
        self.get(key, "the name of an axis", axis)
    }

    pub(crate) fn axes(&self, key: &str) -> Result<Vec<&str>> {
        self.get(key, "a list of axis names", |value| items(value)?.iter().map(axis).collect())
    }

    pub(crate) fn integer(&self, key: &str, least: i64) -> Result<i64> {
        self.get(key, &format!("a whole number of at least {least}"), |value| integer(value, least))
    }

    pub(crate) fn integer_pair(&self, key: &str, least: i64) -> Result<[i64; 2]> {
        self.get(key, &format!("two whole numbers of at least {least}"), |value| pair(value, |n| integer(n, least)))
    }

    pub(crate) fn number_above(&self, key: &str, bound: f64) -> Result<f64> {
        self.get(key, &format!("a number above {bound}"), |value| {
            let number = if let Attribute::Float(real) = value { real.0 } else { integer(value, i64::MIN)? as f64 };
            (number > bound && number.is_finite()).then_some(number)
        })
    }

    pub(crate) fn float_type(&self) -> Result<Element> {
        self.get("dtype", "a float type", |value| Element::named(text(value)?).ok().filter(|ty| ty.is_float()))
    }

    /// The two axes that a contraction sums over.
    pub(crate) fn summed(&self) -> Result<[&str; 2]> {
        self.get("reduce_axes", "exactly one pair of axis names", |value| match items(value)? {
            [only] => pair(only, axis),
            _ => None,
        })
    }

    pub(crate) fn size(&self, key: &str) -> Result<Size> {
        self.get(key, "a size of at least 1 or a symbol", |value| Size::from_attribute(value).ok())
    }

    /// `output_axes` with `output_sizes`.
    pub(crate) fn sized_axes(&self) -> Result<Axes> {
        let names = self.axes("output_axes")?;
        self.get("output_sizes", &format!("{} sizes of at least 1 or symbols", names.len()), |value| {
            let sizes = items(value).filter(|sizes| sizes.len() == names.len())?.iter();
            names.iter().zip(sizes).map(|(&name, size)| Some((name.into(), Size::from_attribute(size).ok()?))).collect()
        })
    }

    /// Whether it computes in at least `f32`.
    pub(crate) fn widens(&self) -> Result<bool> {
        let applies = self.kind.keys().contains(&ACCUMULATION);
        Ok(applies && self.choice(ACCUMULATION, &["float32", "activation"])? == "float32")
    }

    pub(crate) fn attributes_to_json(&self) -> Json {
        Json::Object(self.kind.keys().iter().map(|&key| (key, self.attributes.get(key).into())).collect())
    }
}

fn text(value: &Attribute) -> Option<&str> {
    if let Attribute::Text(text) = value { Some(text) } else { None }
}

fn axis(value: &Attribute) -> Option<&str> {
    identifier(text(value)?).ok()
}

fn integer(value: &Attribute, least: i64) -> Option<i64> {
    if let &Attribute::Int(number) = value { (number >= least).then_some(number) } else { None }
}

fn items(value: &Attribute) -> Option<&[Attribute]> {
    if let Attribute::List(items) = value { Some(items) } else { None }
}

fn pair<'a, T>(value: &'a Attribute, read: impl Fn(&'a Attribute) -> Option<T>) -> Option<[T; 2]> {
    let [first, second] = items(value)? else { return None };
    Some([read(first)?, read(second)?])
}
