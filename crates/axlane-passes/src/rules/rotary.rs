//! Rotary position embedding in its half-split form.

use axlane_ir::{
    BinaryFn::{Add, Mul},
    Op,
    UnaryFn::Neg,
    Value,
};

use crate::rewriter::{Rewriter, either_order};

pub(super) fn recognize(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    let (Op::Binary(Add), &[a, b]) = (op, operands) else { return None };
    let factors = |product: Value| rw.operands_of(&Op::Binary(Mul), product).map(either_order);
    let [x, cos, sin] = either_order([a, b]).find_map(|[along, across]| {
        let (x, sin) = factors(across)?.find_map(|[turned, sin]| Some((unturned(rw, turned)?, sin)))?;
        let [_, cos] = factors(along)?.find(|&[first, _]| first == x)?;
        let is_full_width = |table: Value| rw.type_of(table).sizes().last() == rw.type_of(x).sizes().last();
        (rw.same_sizes(along, x) && rw.same_sizes(across, x) && is_full_width(cos) && is_full_width(sin))
            .then_some([x, cos, sin])
    })?;
    rw.emit(Op::Rotary, &[x, cos, sin])
}

/// `x`, if `turned` is `concat(-x[half..], x[..half])` along the last axis.
fn unturned(rw: &Rewriter<'_>, turned: Value) -> Option<Value> {
    let axis = rw.type_of(turned).rank().checked_sub(1)?;
    let half = rw.type_of(turned).size(axis).floor_div(2);
    let [negated, front] = rw.operands_of(&Op::Concat(axis), turned)?;
    let [back] = rw.operands_of(&Op::Unary(Neg), negated)?;
    let source = |part, start| rw.operands_of::<1>(&Op::Slice { axis, start, length: half.clone(), step: 1 }, part);
    let [x] = source(front, 0.into())?;
    (source(back, half.clone())? == [x] && rw.same_sizes(x, turned)).then_some(x)
}
