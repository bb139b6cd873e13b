//! The derivative of a contraction: two more contractions.

use axlane_ir::{Axis, Contraction, Op};

use super::Step;
use crate::{Result, tape::Tape};

pub(super) fn contract(tape: &mut Tape, Step { operands, g, .. }: Step<'_>, labels: &Contraction) -> Result<()> {
    let sides = [(operands[0], &labels.lhs), (operands[1], &labels.rhs)];
    for [(own, own_labels), (other, other_labels)] in [sides, [sides[1], sides[0]]] {
        tape.give_summed(own, |w| {
            // A batch axis that was broadcast from size 1 is summed within the product.
            let was_repeated = |axis: usize| {
                let place = labels.out.iter().position(|&label| label == own_labels[axis]);
                w.size(own, axis).is(1) && place.is_some_and(|place| !w.size(g, place).is(1))
            };
            let (repeated, kept): (Vec<_>, Vec<_>) = (0..own_labels.len()).partition(|&axis| was_repeated(axis));
            let out = kept.iter().map(|&axis| own_labels[axis]).collect();
            // The other factor is on the right, where the runtime packs it ahead if it is a stored weight.
            let backward = Contraction { lhs: labels.out.clone(), rhs: other_labels.clone(), out };
            let product = w.apply(Op::Contract(backward), &[g, other])?;
            let mut axes = w.axes(product);
            repeated.into_iter().for_each(|axis| axes.insert(axis, Axis::from(1)));
            w.reshape(product, axes)
        })?;
    }
    Ok(())
}
