//! Recognition alone, for a program that is yet to be differentiated.

use axlane_ir::Program;

use crate::{Allowance, Options, Result, rewriter::Rewriter, rules, select};

/// A program with the same bindings and outputs, in which activations, norms, rotary embeddings and attention are
/// single operations however they were spelled.
///
/// Unlike [`optimize`](crate::optimize), this never reads a bank's stored tensor, so any bank may still be replaced or
/// trained. Composites are inlined, and the names of intermediates are dropped.
pub fn canonicalize(program: &Program) -> Result<Program> {
    let outputs: Vec<_> = program.outputs().iter().map(|output| (output.name.clone(), output.value)).collect();
    let banks = program.bindings().iter().filter(|binding| binding.stored().is_some());
    let opaque = select(program, &outputs, &banks.map(|bank| bank.name.clone()).collect::<Vec<_>>())?;
    let allowance = Allowance::of(&opaque);
    let options = Options { allowance: Some(&allowance), ..Options::default() };
    let recognized = Rewriter::sweep(&Rewriter::sweep(&opaque, &options, rules::ALL)?, &options, &[])?;

    let (mut asm, copies) = select::copy_with(&recognized, &mut |position, _| program.bindings()[position].clone())?;
    asm.metadata_mut().clone_from(program.metadata());
    recognized.outputs().iter().try_for_each(|output| asm.output(&output.name, copies.get(output.value)?))?;
    Ok(asm.finish())
}
