//! Each atom's typing rule, which also checks its attributes.

use crate::{
    Result,
    atom::{Atom, Kind},
    references,
    types::{Axes, Element, Size, TensorType},
};

impl Atom {
    /// The type of the result.
    pub(crate) fn infer(&self, operands: &[&TensorType]) -> Result<TensorType> {
        let count = self.kind.operand_count();
        ensure!(operands.len() == count, "expected {count} operands, found {}", operands.len());
        self.widens()?;
        let (x, y) = (operands[0], operands[1.min(count - 1)]);
        let axis = || x.position(self.axis("axis")?);
        match self.kind {
            Kind::Contract => return self.contract(x, y),
            Kind::Scale => {
                alike(x, y)?;
                among(y, x, "")?;
                ensure!(self.axes("factor_axes")? == y.names(), "factor_axes must be the axes of {y}");
            }
            Kind::Add => identical(x, y)?,
            Kind::OrderedSum => return self.choice("mode", &["sum"]).and(replaced(x, axis()?, &[])),
            Kind::Reduce => {
                self.choice("mode", &["sum", "mean", "amax", "logsumexp"]).and(float(x))?;
                return replaced(x, axis()?, &[]);
            }
            Kind::Map1 | Kind::Map2 => {
                let modes: Vec<_> = self.kind.functions().iter().map(|function| function.name()).collect();
                self.choice("mode", &modes).and(float(x))?;
            }
            Kind::MaskedSoftmax => axis().and(float(x)).and(holds(y, Element::BOOL)).and(stretches(y, x))?,
            Kind::Cast => {
                ensure!(self.float_type()? != Element::FLOATING, "dtype: expected a concrete float type");
                return float(x).and(Ok(x.with_element(self.float_type()?)));
            }
            Kind::Reshape => {
                let result = x.with_axes(self.sized_axes()?)?;
                let may_fit = !x.is_fixed() || !result.is_fixed() || x.fixed_count() == result.fixed_count();
                ensure!(may_fit, "{x} and {result} have different numbers of elements");
                return Ok(result);
            }
            Kind::Permute => return self.ordered(x, x.axes.clone()),
            Kind::Broadcast => {
                let result = x.with_axes(self.sized_axes()?)?;
                return stretches(x, &result).map(|()| result);
            }
            Kind::Slice => return self.slice(x, axis()?),
            Kind::Concat => return concat(x, y, axis()?),
            Kind::Select => {
                holds(x, Element::BOOL).and(identical(y, operands[2])).and(stretches(x, y))?;
                return Ok(y.clone());
            }
            Kind::Window => return self.window(x, axis()?),
            Kind::Gather1 | Kind::Gather2 | Kind::Fold => return self.picked(x, y),
            Kind::Scatter | Kind::Unfold => {
                self.choice("mode", &["replace"]).and(identical(&self.picked(x, y)?, operands[2]))?;
            }
            Kind::ScatterAdd => {
                self.choice("mode", &["add"]).and(float(x)).and(identical(&self.picked(x, y)?, operands[2]))?;
            }
            Kind::Lookup => {
                float(x).and(holds(y, Element::INT))?;
                return self.ordered(x, replaced(x, x.position(self.axis("table_axis")?)?, &y.axes)?.axes);
            }
            Kind::Segment => return self.segment(x, y, operands[2], axis()?),
            Kind::AxisIndex => return x.with_element(Element::INT).with_axes(vec![x.axes[axis()?].clone()]),
            Kind::Compare => {
                let modes = ["eq", "ne", "lt", "le", "gt", "ge"];
                self.choice("mode", if x.element == Element::BOOL { &modes[..2] } else { &modes })?;
                return identical(x, y).map(|()| x.with_element(Element::BOOL));
            }
            Kind::Logic => {
                self.choice("mode", &["and", "or", "xor"]).and(holds(x, Element::BOOL)).and(identical(x, y))?
            }
            Kind::Not => holds(x, Element::BOOL)?,
            Kind::Sinusoidal => {
                self.number_above("base", 1.0).and(coordinates(x))?;
                let feature = (self.axis("feature_axis")?.into(), Size::Fixed(self.integer("feature_size", 1)?));
                return x.with_element(self.float_type()?).with_axes([&x.axes[..], &[feature]].concat());
            }
            Kind::Relative => return coordinates(x).and(alike(x, y)).and(x.with_axes(union(&x.axes, &y.axes)?)),
            Kind::Rotary => {
                let feature = self.axis("feature_axis")?;
                self.number_above("base", 1.0).and(float(x)).and(coordinates(y)).and(among(y, x, feature))?;
                let width = x.axes[x.position(feature)?].1.fixed();
                ensure!(width.is_some_and(|width| width % 2 == 0), "axis {feature} of {x} needs a fixed, even size");
                ensure!(x.domain == y.domain, "expected one domain, found {x} and {y}");
            }
            Kind::ObserveIdentity | Kind::ObserveAffine | Kind::ObserveFourier => return self.observe(operands),
        }
        Ok(x.clone())
    }

    /// `axes` in the order of `output_axes`.
    fn ordered(&self, x: &TensorType, axes: Axes) -> Result<TensorType> {
        let (all, order) = (x.with_axes(axes)?, self.axes("output_axes")?);
        let found: Axes = order.iter().filter_map(|&name| Some((name.into(), all.size(name)?.clone()))).collect();
        let complete = found.len() == order.len() && found.len() == all.axes.len();
        ensure!(complete, "output_axes must be an ordering of {:?}, found {order:?}", all.names());
        x.with_axes(found)
    }

    fn contract(&self, a: &TensorType, b: &TensorType) -> Result<TensorType> {
        let [p, q] = self.summed()?;
        let (in_a, in_b) = (a.position(p)?, b.position(q)?);
        alike(a, b).and(compatible(p, &a.axes[in_a].1, &b.axes[in_b].1))?;
        let clashes = p != q && (b.size(p).is_some() || a.size(q).is_some());
        ensure!(!clashes, "{p} is summed against {q}, so each must be in one operand only");
        ensure!(a.element != Element::BOOL || self.widens()?, "booleans need the accumulation_dtype \"float32\"");
        self.ordered(a, union(&replaced(a, in_a, &[])?.axes, &replaced(b, in_b, &[])?.axes)?)
    }

    fn slice(&self, x: &TensorType, axis: usize) -> Result<TensorType> {
        let (start, step) = (self.integer("start", 0)?, self.integer("step", 1)?);
        let stop = self.has("stop").then(|| self.integer("stop", 0)).transpose()?;
        let (name, size) = &x.axes[axis];
        let Some(size) = size.fixed() else {
            ensure!(
                (start, stop, step) == (0, None, 1),
                "axis {name} has a symbolic size, so it can only be taken whole"
            );
            return Ok(x.clone());
        };
        let stop = stop.map_or(size, |stop| stop.min(size));
        ensure!(start < stop, "the slice of axis {name} of {x} is empty");
        replaced(x, axis, &[(name.clone(), Size::Fixed((stop - start - 1) / step + 1))])
    }

    fn window(&self, x: &TensorType, axis: usize) -> Result<TensorType> {
        let (kernel, [before, after]) = (self.integer("kernel_size", 1)?, self.integer_pair("padding", 0)?);
        let (stride, dilation) = (self.integer("stride", 1)?, self.integer("dilation", 1)?);
        let declared = self.has("output_size").then(|| self.size("output_size")).transpose()?;
        let size = match (x.axes[axis].1.fixed(), declared) {
            (None, Some(declared)) => declared,
            (None, None) => bail!("output_size must be given, since the axis has a symbolic size"),
            (Some(length), declared) => {
                let padded: i128 = [length, before, after].map(i128::from).iter().sum();
                let travel = padded - i128::from(dilation) * i128::from(kernel - 1) - 1;
                ensure!(travel >= 0, "the window does not fit the padded length {padded}");
                let count = Size::Fixed(i64::try_from(travel / i128::from(stride) + 1).unwrap_or(i64::MAX));
                declared.map_or(Ok(count.clone()), |size| {
                    compatible(self.axis("output_axis")?, &count, &size).and(Ok(size))
                })?
            }
        };
        let (positions, taps) = (self.axis("output_axis")?.into(), self.axis("window_axis")?.into());
        replaced(x, axis, &[(positions, size), (taps, Size::Fixed(kernel))])
    }

    fn picked(&self, x: &TensorType, index: &TensorType) -> Result<TensorType> {
        for (key, schema) in [("record_schema_ref", "arti/fold-record@1"), ("state_schema_ref", "arti/fold-state@1")] {
            if self.kind.keys().contains(&key) {
                self.choice(key, &[&references::full(schema)])?;
            }
        }
        let takes_integers = self.kind == Kind::Gather2;
        ensure!(takes_integers || x.element != Element::INT, "expected data that is not int64, found {x}");
        let (axis, index_axis) = (self.axis("axis")?, self.axis("index_axis")?);
        ensure!(x.size(index_axis).is_none(), "{x} already has the index_axis {index_axis}");
        let at = index.position(index_axis)?;
        holds(index, Element::INT).and(among(&replaced(index, at, &[])?, x, axis))?;
        replaced(x, x.position(axis)?, &index.axes[at..=at])
    }

    fn segment(&self, x: &TensorType, groups: &TensorType, mask: &TensorType, axis: usize) -> Result<TensorType> {
        float(x).and(holds(groups, Element::INT)).and(holds(mask, Element::BOOL))?;
        stretches(groups, x).and(stretches(mask, x))?;
        let (name, size) = &x.axes[axis];
        ensure!(groups.size(name) == Some(size), "the groups {groups} need the axis {name}={size}");
        let (segments, count) = (self.axis("segment_axis")?, self.integer("num_segments", 1)?);
        ensure!(x.size(segments).is_none(), "{x} already has the segment_axis {segments}");
        match self.choice("mode", &["sum", "mean", "amax", "softmax"])? {
            "softmax" => Ok(x.clone()),
            _ => replaced(x, axis, &[(segments.into(), Size::Fixed(count))]),
        }
    }

    fn observe(&self, operands: &[&TensorType]) -> Result<TensorType> {
        let [x, state, mask, gate] = [0, 1, 2, 3].map(|index| operands[index]);
        let ([batch, places, depth], [state_batch, time, channels]) = (&x.axes[..], &state.axes[..]) else {
            bail!("expected data [B, N, D] and a state [B, T, C], found {x} and {state}");
        };
        float(x).and(float(state)).and(holds(mask, Element::BOOL))?;
        ensure!(batch == state_batch, "{x} and {state} must have the same first axis");
        ensure!(mask.axes == x.axes[..2], "the mask {mask} must have the first two axes of {x}");
        ensure!(gate.axes == state.axes[..2], "the gate {gate} must have the first two axes of {state}");
        ensure!(gate.element != Element::INT, "expected a boolean or float gate, found {gate}");
        if let [_, _, _, _, weight, bias] = operands {
            self.number_above("scale", 0.0).and(float(weight)).and(float(bias))?;
            let rows = depth.1.fixed().zip(channels.1.fixed()).and_then(|(depth, _)| depth.checked_mul(2));
            let Some(rows) = rows else { bail!("the last axes of {x} and {state} need fixed sizes") };
            let fits = matches!(&weight.axes[..], [(_, size), last] if size.fixed() == Some(rows) && last == channels);
            ensure!(
                fits,
                "expected a weight of {rows} rows and the axis {}={}, found {weight}",
                channels.0,
                channels.1
            );
            ensure!(bias.axes == weight.axes[..1], "the bias {bias} must have just the first axis of {weight}");
        } else if self.kind == Kind::ObserveFourier {
            self.choice("compile_policy", &["safe_training", "fullgraph_forward"])?;
            self.number_above("direction_epsilon", 0.0)?;
            let [height, width] = self.integer_pair("spatial_shape", 1)?;
            let fits = height.checked_mul(width).is_some_and(|count| places.1 == Size::Fixed(count));
            ensure!(fits, "the second axis of {x} must have the fixed size {height} * {width}");
            let count = if self.choice("state_mode", &["cartesian", "polar"])? == "polar" { 3 } else { 2 };
            ensure!(channels.1 == Size::Fixed(count), "the last axis of {state} must have the size {count}");
        }
        x.with_axes([batch, time, places, depth].map(Clone::clone).into())
    }
}

fn concat(a: &TensorType, b: &TensorType, axis: usize) -> Result<TensorType> {
    alike(a, b)?;
    let name = &a.axes[axis].0;
    let fits = a.names() == b.names() && replaced(a, axis, &[])? == replaced(b, axis, &[])?;
    ensure!(fits, "{a} and {b} must differ only in the size of axis {name}");
    let Some((first, second)) = a.axes[axis].1.fixed().zip(b.axes[axis].1.fixed()) else {
        bail!("axis {name} needs fixed sizes, found {a} and {b}");
    };
    replaced(a, axis, &[(name.clone(), Size::Fixed(first.saturating_add(second)))])
}

fn replaced(x: &TensorType, axis: usize, with: &[(String, Size)]) -> Result<TensorType> {
    x.with_axes([&x.axes[..axis], with, &x.axes[axis + 1..]].concat())
}

/// The axes of `a`, then those that only `b` has.
fn union(a: &Axes, b: &Axes) -> Result<Axes> {
    let mut axes = a.clone();
    for (name, size) in b {
        match a.iter().find(|(other, _)| other == name) {
            Some((_, own)) => compatible(name, own, size)?,
            None => axes.push((name.clone(), size.clone())),
        }
    }
    Ok(axes)
}

fn compatible(axis: &str, a: &Size, b: &Size) -> Result<()> {
    ensure!(a == b || a.fixed().is_none() || b.fixed().is_none(), "axis {axis} has the sizes {a} and {b}");
    Ok(())
}

/// Every axis of `part` is one of `whole` other than `except`, with a compatible size.
fn among(part: &TensorType, whole: &TensorType, except: &str) -> Result<()> {
    part.axes.iter().try_for_each(|(name, size)| {
        ensure!(name != except, "{part} must not have the axis {name}");
        compatible(name, &whole.axes[whole.position(name)?].1, size)
    })
}

/// Every axis of `part` is one of `whole`, with the size 1 or literally the same.
fn stretches(part: &TensorType, whole: &TensorType) -> Result<()> {
    part.axes.iter().try_for_each(|(name, size)| {
        let wanted = &whole.axes[whole.position(name)?].1;
        ensure!(size == wanted || *size == Size::ONE, "axis {name} has the size {size}, expected 1 or {wanted}");
        Ok(())
    })
}

fn identical(a: &TensorType, b: &TensorType) -> Result<()> {
    ensure!(a == b, "expected identical types, found {a} and {b}");
    Ok(())
}

fn alike(a: &TensorType, b: &TensorType) -> Result<()> {
    ensure!((a.element, &a.domain) == (b.element, &b.domain), "expected one dtype and domain, found {a} and {b}");
    Ok(())
}

fn holds(x: &TensorType, element: Element) -> Result<()> {
    ensure!(x.element == element, "expected {}, found {x}", element.name());
    Ok(())
}

fn float(x: &TensorType) -> Result<()> {
    ensure!(x.element.is_float(), "expected floats, found {x}");
    Ok(())
}

fn coordinates(x: &TensorType) -> Result<()> {
    let fits = ![Element::FLOATING, Element::BOOL].contains(&x.element);
    ensure!(fits, "expected coordinates of int64 or a concrete float type, found {x}");
    Ok(())
}
