//! The typing rule of a loop.

use super::composites::{call, may_match};
use crate::{DType, Dim, Program, Symbol, Type, error::Result};

pub(super) fn repeat(
    operands: &[&Type],
    body: &Program,
    carried: usize,
    results: &[Type],
    defines: &[Symbol],
) -> Result<Vec<Type>> {
    let [limit, proceed, rest @ ..] = operands else { bail!("expected a limit and a condition") };
    let (count, flag) = (Type::fixed(DType::I64, &[]), Type::fixed(DType::Bool, &[]));
    ensure!(may_match(limit, &count) && may_match(proceed, &flag), "expected an {count} limit and a {flag} condition");
    ensure!(carried <= rest.len().min(results.len()), "expected an operand and a result for {carried} carried values");
    let outputs = call(body, &[&[&count], rest].concat())?;
    let fits = outputs.len() == 1 + results.len() && may_match(&outputs[0], &flag);
    ensure!(fits, "the body gives {outputs:?}, expected {flag} and one value for each of {results:?}");
    for (position, (output, result)) in outputs[1..].iter().zip(results).enumerate() {
        if position < carried {
            // A symbol of the loop's own has another value in the next iteration.
            let mut next = output.clone();
            for (axis, size) in next.axes.iter_mut().zip(result.sizes()) {
                if size.as_symbol().is_some_and(|symbol| defines.contains(symbol)) {
                    axis.size = size.clone();
                }
            }
            let fits = may_match(rest[position], result) && may_match(&next, result);
            ensure!(fits, "a carried value goes from {} to {output}, expected {result}", rest[position]);
        } else {
            let mut joined = output.clone();
            ensure!(joined.rank() > 0, "the body gives a scalar, which has no axis to be joined along");
            joined.axes[0].size = result.sizes().next().cloned().unwrap_or(Dim::fixed(0));
            ensure!(may_match(&joined, result), "the body gives {output}, which cannot be joined into {result}");
        }
    }
    Ok(results.to_vec())
}
