//! From the names of axes to their positions.

use crate::{Assembler, Axis, Dim, Type, Value, error::Result, print::Name};

pub(super) fn position(axes: &[Axis], name: &str) -> Option<usize> {
    axes.iter().position(|axis| axis.name.as_deref() == Some(name))
}

pub(super) fn find(ty: &Type, name: &str) -> Result<usize> {
    check_distinct(&ty.axes)?;
    let Some(found) = position(&ty.axes, name) else {
        names(ty)?;
        bail!("{ty} has no axis {}", Name(name));
    };
    Ok(found)
}

/// The positions of distinct axes.
pub(super) fn find_all(ty: &Type, names: &[impl AsRef<str>]) -> Result<Vec<usize>> {
    let mut found = Vec::new();
    for name in names.iter().map(AsRef::as_ref) {
        let axis = find(ty, name)?;
        ensure!(!found.contains(&axis), "axis {} is listed twice", Name(name));
        found.push(axis);
    }
    Ok(found)
}

/// The name of every axis.
pub(super) fn names(ty: &Type) -> Result<Vec<&str>> {
    check_distinct(&ty.axes)?;
    let Some(names) = ty.axes.iter().map(|axis| axis.name.as_deref()).collect() else {
        bail!("{ty} has axes without names; name them with `with_axes`");
    };
    Ok(names)
}

pub(super) fn check_distinct(axes: &[Axis]) -> Result<()> {
    for (index, name) in axes.iter().enumerate().filter_map(|(index, axis)| Some((index, axis.name.as_deref()?))) {
        ensure!(position(axes, name) == Some(index), "{axes:?} has two axes named {}", Name(name));
    }
    Ok(())
}

/// `ty` with these names for its axes.
pub(super) fn named(ty: &Type, names: &[&str]) -> Result<Type> {
    ensure!(names.len() == ty.rank(), "{ty} has {} axes, but the names are {names:?}", ty.rank());
    let ty = Type::new(ty.dtype, names.iter().zip(ty.sizes()).map(|(name, size)| Axis::named(name, size)));
    check_distinct(&ty.axes).map(|()| ty)
}

pub(super) fn parse_type(text: &str) -> Result<Type> {
    let mut ty: Type = text.parse()?;
    for (index, axis) in ty.axes.iter_mut().enumerate().filter(|(_, axis)| axis.name.is_none()) {
        let Some(symbol) = axis.size.as_symbol() else {
            bail!("axis {index} of {text:?} needs a name, as in D={axis}")
        };
        axis.name = Some(symbol.name().into());
    }
    Ok(ty)
}

/// `name=size`, and that name.
pub(super) fn parse_new(text: &str) -> Result<(String, Axis)> {
    match text.parse::<Axis>() {
        Ok(axis) if axis.name.is_some() => Ok((axis.name.as_deref().unwrap_or_default().to_owned(), axis)),
        _ => bail!("expected a name and a size, as in K=10, found {text:?}"),
    }
}

/// Each item is the name of an axis of `x`, or `name=size`.
pub(super) fn parse_axes(asm: &Assembler, x: Value, items: &[&str]) -> Result<Vec<Axis>> {
    let ty = asm.type_of(x);
    let parse = |item: &&str| {
        if !item.contains('=') || position(&ty.axes, item).is_some() {
            return Ok(ty.axes[find(ty, item)?].clone());
        }
        let axis: Axis = item.parse()?;
        check_known(asm, &axis.size).map(|()| axis)
    };
    let axes = items.iter().map(parse).collect::<Result<Vec<_>>>()?;
    check_distinct(&axes).map(|()| axes)
}

pub(super) fn check_known(asm: &Assembler, size: &Dim) -> Result<()> {
    ensure!(size.is_valid(), "a size overflows, divides by zero or is too complex to track");
    let mut unknown = None;
    size.for_each_symbol(&mut |symbol| unknown = unknown.take().or((!asm.knows(symbol)).then(|| symbol.clone())));
    unknown.map_or(Ok(()), |symbol| bail!("no input has the size {symbol}"))
}

/// `x` with exactly these axes, in this order.
pub(super) fn reorder(asm: &mut Assembler, x: Value, order: &[impl AsRef<str>]) -> Result<Value> {
    let ty = asm.type_of(x);
    let positions = find_all(ty, order)?;
    if let Some(missing) = (0..ty.rank()).find(|axis| !positions.contains(axis)) {
        bail!("the order leaves out {} of {ty}", ty.axes[missing].label(missing));
    }
    asm.permute(x, &positions)
}

fn same_names(a: &Type, b: &Type) -> bool {
    a.axes.iter().map(|axis| &axis.name).eq(b.axes.iter().map(|axis| &axis.name))
}

/// `x` with its axes in the order of those of `target`, and size 1 along those that it lacks.
///
/// A scalar stays one, and axes without names match by position if both sides are alike.
pub(super) fn align(asm: &mut Assembler, x: Value, target: &Type) -> Result<Value> {
    let ty = asm.type_of(x).clone();
    if ty.rank() == 0 || same_names(&ty, target) {
        return Ok(x);
    }
    let wanted = names(target)?;
    if let Some(extra) = names(&ty)?.into_iter().find(|name| !wanted.contains(name)) {
        bail!("{ty} has axis {}, which {target} lacks; rename or broadcast one of them", Name(extra));
    }
    let present: Vec<_> = wanted.iter().filter(|name| position(&ty.axes, name).is_some()).collect();
    let x = reorder(asm, x, &present)?;
    let axis = |name: &&str| position(&ty.axes, name).map_or_else(|| Axis::named(name, 1), |at| ty.axes[at].clone());
    asm.reshape(x, wanted.iter().map(axis))
}

/// Aligns operands to the first of the highest rank.
pub(super) fn align_all(asm: &mut Assembler, operands: &[Value]) -> Result<Vec<Value>> {
    let widest = operands.iter().rev().map(|&x| asm.type_of(x)).max_by_key(|ty| ty.rank()).cloned();
    widest.map_or(Ok(Vec::new()), |widest| operands.iter().map(|&x| align(asm, x, &widest)).collect())
}

/// `x` with exactly the type `wanted`: by name if both name all their axes, and otherwise by position.
pub(crate) fn conform(asm: &mut Assembler, x: Value, wanted: &Type) -> Result<Value> {
    let found = asm.type_of(x).clone();
    let x = match (names(&found), names(wanted)) {
        (Ok(_), Ok(order)) => reorder(asm, x, &order).ok(),
        _ => Some(x),
    };
    match x.filter(|&x| found.dtype == wanted.dtype && asm.type_of(x).same_sizes(wanted)) {
        Some(x) => asm.reshape(x, wanted.axes.clone()),
        None => bail!("expected {wanted}, found {found}"),
    }
}

/// The permutation that undoes `order`.
pub(super) fn inverse(order: &[usize]) -> Vec<usize> {
    let mut inverse: Vec<_> = (0..order.len()).collect();
    inverse.sort_by_key(|&place| order[place]);
    inverse
}
