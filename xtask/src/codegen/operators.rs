//! The page that lists the ONNX operators.

use std::fmt::Write;

use crate::Result;

pub(super) fn generate() -> Result<String> {
    let operators = axlane_onnx::operators();
    let mut page = format!(
        "<!-- Written by `cargo xtask codegen` from crates/axlane-onnx/src/ops/table.rs. -->\n\n\
         # ONNX operators\n\n\
         axlane imports these {} operators. [ONNX import](onnx.md) has the limits that they share.\n\n\
         | Operator | Opsets | Limits |\n|---|---|---|\n",
        operators.len()
    );
    for operator in operators {
        let (first, last) = operator.opsets().into_inner();
        let opsets = if first == last { first.to_string() } else { format!("{first} to {last}") };
        writeln!(page, "| {} | {opsets} | {} |", operator.name(), operator.notes())?;
    }
    Ok(page)
}
